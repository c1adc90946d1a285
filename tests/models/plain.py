"""The slow and obvious way to get log-probs, against which the fast one is tested, and what to try it on."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from paretrain.core import MODES, Target
from paretrain.models.attention import IMPLEMENTATION
from paretrain.models.chat import Chat
from paretrain.models.policy import Policy
from paretrain.models.source import locate

LORA_RANK, LORA_ALPHA = 4, 12


def open_chat(folder, use_template=True):
    chat = Chat(locate(str(folder)), use_template)
    chat.add_modes()
    return chat


def spec_of(folder, lora=False, precision="fp32"):
    spec = open_chat(folder).spec(precision)
    return replace(spec, lora_rank=LORA_RANK, lora_alpha=LORA_ALPHA) if lora else spec


def moved(spec, seed=0, size=0.03):
    """A policy as if after training. A fresh one has zeros in LoRA's B and in the mode rows, which hide faults."""
    policy = Policy(spec)
    generator = torch.Generator().manual_seed(seed)
    for parameter in policy.trainable().values():
        parameter.data += size * torch.randn(parameter.shape, generator=generator)
    return policy


def weights_of(policy):
    return {name: parameter.detach().clone() for name, parameter in policy.trainable().items()}


def group(modes, prompt_length, response_lengths, seed=0):
    """Random responses to a random prompt, in each mode by turns. All prompts start alike, as chat prompts do."""
    random = np.random.default_rng(seed)
    prompt = [1, 2, 3, *random.integers(256, size=prompt_length).tolist()][:prompt_length]
    targets = []
    for index, length in enumerate(response_lengths):
        mode = MODES[index % 2]
        prefix = modes.prefix(mode)
        response = prefix + random.integers(256, size=length).tolist()
        positions = np.array([modes.choice, *range(len(prefix), len(response))])
        weights = random.uniform(0.5, 1.5, len(positions)) / len(positions)
        targets.append(Target(prompt, response, positions, weights, mode, modes.choice))
    return targets


def sampled_target(prompt, candidate, modes):
    """A sampled response as the learner gets it."""
    positions = np.array([modes.choice, *range(len(modes.prefix(candidate.mode)), len(candidate.tokens))])
    weights = np.full(len(positions), 1 / len(positions))
    logprobs = candidate.logprobs[positions]
    return Target(prompt, candidate.tokens, positions, weights, candidate.mode, modes.choice, 1.0, logprobs)


def logits(policy, sequences, attention="eager"):
    """From the model's own forward pass over a padded batch, with the mode rows added."""
    rows = [torch.tensor(sequence, device=policy.device) for sequence in sequences]
    tokens, mask = (pad_sequence(parts, batch_first=True) for parts in (rows, [torch.ones_like(row) for row in rows]))
    policy.whole.set_attn_implementation(attention)
    output = policy.whole(input_ids=tokens, attention_mask=mask, use_cache=False, output_hidden_states=True)
    policy.whole.set_attn_implementation(IMPLEMENTATION)
    if policy.head.mode_rows is None:
        return output.logits.float()
    ids = torch.tensor(policy.spec.modes.choice_ids, device=policy.device)
    return output.logits.float().index_add(2, ids, (output.hidden_states[-1] @ policy.head.mode_rows.T).float())


def forward(policy, targets, temperature, attention="eager"):
    """What `Policy.forward` must give."""
    scaled = logits(policy, [target.prompt + target.response for target in targets], attention) / temperature
    logprobs, entropy = [], []
    for rows, target in zip(scaled, targets, strict=True):
        rows = rows[len(target.prompt) - 1 : len(target.prompt) - 1 + len(target.response)]
        if target.choice is not None:
            banned = torch.zeros_like(rows, dtype=torch.bool)
            banned[target.choice] = True
            banned[target.choice, list(policy.spec.modes.choice_ids)] = False
            rows = rows.masked_fill(banned, -torch.inf)
        distribution = torch.distributions.Categorical(logits=rows, validate_args=False)
        positions = target.positions.tolist()
        logprobs.append(distribution.log_prob(torch.tensor(target.response, device=rows.device))[positions])
        entropy.append(distribution.entropy()[positions].detach())
    return torch.cat(logprobs), torch.cat(entropy)


def weighted(targets, logprobs):
    return -(torch.from_numpy(np.concatenate([target.weights for target in targets])).to(logprobs) * logprobs).sum()


def gradient(policy, loss):
    parameters = policy.trainable()
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def flat(tensors):
    return torch.cat([tensors[name].double().flatten() for name in sorted(tensors)])


def error(ours, theirs):
    """The largest relative error of any named tensor, so that a small one cannot hide behind a large one."""
    assert ours.keys() == theirs.keys()
    errors = [(ours[name] - value).norm() / value.norm().clamp(min=1e-30) for name, value in theirs.items()]
    return torch.stack(errors).max().item()


def same(ours, theirs):
    return torch.equal(flat(ours), flat(theirs))
