import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from paretrain.models import head
from paretrain.models.attention import BLOCK_TOKENS
from paretrain.models.policy import Policy
from tests.models import plain

BLOCK = BLOCK_TOKENS["cpu"]
LENGTHS = {
    "short runs": [(9, [1, 5, 20, 7]), (4, [30, 2])],
    "long responses": [(20, [BLOCK + 30, BLOCK + 50, 3])],
    "long responses to a longer prompt": [(BLOCK + 70, [BLOCK + 5, BLOCK + 9, 4]), (5, [6, 6])],
}


def batch(modes, lengths="short runs"):
    return [target for seed, shape in enumerate(LENGTHS[lengths]) for target in plain.group(modes, *shape, seed)]


def assert_matches_plain(policy, targets, temperature=0.7):
    ours, theirs = policy(targets, temperature), plain.forward(policy, targets, temperature)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = [plain.gradient(policy, plain.weighted(targets, logprobs)) for logprobs, _ in (ours, theirs)]
    assert all(value.any() for value in gradients[1].values())
    assert plain.error(*gradients) < 1e-4


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_logprobs_entropy_and_gradient_equal_the_padded_forward(model, architecture, tied, lora, lengths):
    folder = model(architecture, "qwen3" if architecture == "qwen3" else "chatml", tied=tied, spare_rows=13)
    policy = plain.moved(plain.spec_of(folder, lora))
    assert_matches_plain(policy, batch(policy.spec.modes, lengths))


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("rows", [1, 7])
def test_chunks_of_logits_give_what_dense_logits_give(model, monkeypatch, rows, lora):
    policy = plain.moved(plain.spec_of(model("phi"), lora))
    assert policy.head.bias is not None
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", rows * len(policy.head.weight))
    assert_matches_plain(policy, batch(policy.spec.modes))


def test_responses_that_repeat_or_contain_one_another_each_count(model):
    policy = plain.moved(plain.spec_of(model()))
    [target] = plain.group(policy.spec.modes, 6, [9])
    cut = replace(target, response=target.response[:4], positions=np.arange(4), weights=np.ones(4))
    assert_matches_plain(policy, [target, cut, target, replace(target, choice=None)])


@torch.no_grad()
def test_a_response_scores_the_same_alone_and_beside_any_neighbour(model):
    policy = plain.moved(plain.spec_of(model()))
    modes = policy.spec.modes
    [target] = plain.group(modes, 10, [12], seed=9)
    alone = policy([target], 1.0)[0]
    for seed in range(4):
        packed = policy([target, *plain.group(modes, 10, [5, 40], seed)], 1.0)[0]
        torch.testing.assert_close(packed[: len(alone)], alone, atol=1e-5, rtol=0)


def test_shared_tokens_pass_through_the_model_once(model):
    policy = Policy(plain.spec_of(model()))
    seen = []
    policy.whole.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    policy(plain.group(policy.spec.modes, 50, [10, 10]), 1.0)
    assert seen == [50 + 10 + 10]


def test_long_responses_to_a_long_prompt_keep_no_mask_for_each_layer(model):
    policy = Policy(plain.spec_of(model(num_hidden_layers=4)))
    targets = plain.group(policy.spec.modes, 4 * BLOCK, [2 * BLOCK, 2 * BLOCK])
    masks = set()

    def note(tensor):
        if tensor.shape[-2:] == (2 * BLOCK, 6 * BLOCK):
            masks.add(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        logprobs, _ = policy(targets, 1.0)
    assert logprobs.requires_grad
    assert len(masks) <= 1


@pytest.mark.parametrize(
    ("architecture", "noise"),
    [("phi", {"resid_pdrop": 0.3, "attention_dropout": 0.3}), ("mixtral", {"router_jitter_noise": 0.3})],
)
def test_a_pass_that_learns_has_no_dropout_or_other_noise(model, architecture, noise):
    policy = Policy(plain.spec_of(model(architecture, **noise)))
    targets = batch(policy.spec.modes)
    expected = plain.gradient(policy, plain.weighted(targets, plain.forward(policy, targets, 1.0)[0]))
    policy.recompute_activations()
    assert plain.error(plain.gradient(policy, plain.weighted(targets, policy(targets, 1.0)[0])), expected) < 1e-4


def test_weights_under_a_name_that_is_not_trained_are_refused(model):
    policy = Policy(plain.spec_of(model(), lora=True))
    with pytest.raises(KeyError, match="embed_tokens"):
        policy.assign([("body.embed_tokens.weight", torch.zeros(1))])


LONG_PASS = """
import json, resource, sys
from paretrain.models.policy import Policy
from tests.models import plain

policy = Policy(plain.spec_of(sys.argv[1], lora=sys.argv[2] == "lora"))
targets = plain.group(policy.spec.modes, 16, [int(sys.argv[3]) - 17])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
norm = plain.flat(plain.gradient(policy, plain.weighted(targets, policy(targets, 1.0)[0]))).norm().item()
growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(json.dumps({"norm": norm, "gib": growth / (2**30 if sys.platform == "darwin" else 2**20)}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "lora"])
def test_a_long_response_never_holds_all_its_logits(model, kind):
    """One fp32 copy of 24,576 x 151,936 logits is 13.9 GiB."""
    folder = model(vocab_size=151_936, num_hidden_layers=1)
    command = [sys.executable, "-c", LONG_PASS, str(folder), kind, "24576"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    found = json.loads(output.splitlines()[-1])
    print(f"{kind}: the peak grew by {found['gib']:.2f} GiB")
    assert 0 < found["norm"] < float("inf")
    assert found["gib"] < 1


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_no_logits_are_kept_for_the_backward_pass(model, lora):
    policy = Policy(plain.spec_of(model(vocab_size=20_000), lora))
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        logprobs, _ = policy(plain.group(policy.spec.modes, 8, [500]), 1.0)
    assert 0 < sum(kept.values()) < len(logprobs) * 20_000 * 4 / 4
