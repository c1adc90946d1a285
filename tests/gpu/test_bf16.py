"""Nothing here imports Ray, DeepSpeed or pydantic, so a machine with only torch, transformers and peft can run it.

Rounding in bf16 depends on the kernels, so the yardstick is the plain forward pass's own distance from fp32.
"""

import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load

from paretrain.actors.updates import Lesson, token_means
from paretrain.algorithms.losses import ClippedLoss, supervised_loss
from paretrain.models.attention import BLOCK_TOKENS
from paretrain.models.engine import Request, Sampling
from paretrain.models.packing import pack
from paretrain.models.policy import Policy
from paretrain.models.sampler import TorchSampler
from paretrain.models.support import check_forward
from tests.learner.ranks import Ranks
from tests.models import plain

TEMPERATURE = 0.6
MAX_GAP = 0.05
kinds = pytest.mark.parametrize("kind", ["full", "lora"])


def measured(device, work):
    """The result, the seconds it took, and the peak of GPU memory in GiB."""
    cuda = device == "cuda"
    if cuda:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    result = work()
    if cuda:
        torch.cuda.synchronize()
    return result, time.perf_counter() - start, torch.cuda.max_memory_allocated() / 2**30 if cuda else None


def report(what, tokens, seconds, peak):
    print(f"\n{what}: {tokens / seconds:,.0f} tokens/s" + ("" if peak is None else f", peak {peak:.1f} GiB"), end=" ")


def count(targets):
    """Tokens as a plain forward pass reads them, without its padding."""
    return sum(len(target.prompt) + len(target.response) for target in targets)


def trained(bench, kind):
    return plain.moved(plain.spec_of(bench.folder, kind == "lora", "bf16"), size=0.005)


def every_branch(bench, modes):
    """Short runs, a long response to a short prompt, and long responses to a longer prompt."""
    block = BLOCK_TOKENS[bench.device]
    shapes = [(block // 8, [block // 4, 9, block + 13]), (block + 70, [block + 5, block + 9])]
    return [target for seed, shape in enumerate(shapes) for target in plain.group(modes, *shape, seed)]


def outcome(policy, targets, forward):
    logprobs = forward(targets, TEMPERATURE)[0]
    return logprobs.detach(), plain.gradient(policy, plain.weighted(targets, logprobs))


def plain_outcome(policy, targets):
    """A response at a time, since dense logits for all of them would fill the GPU."""
    logprobs, total = [], 0
    for target in targets:
        found, gradient = outcome(policy, [target], lambda *given: plain.forward(policy, *given, "sdpa"))
        logprobs.append(found)
        total = total + plain.flat(gradient).float()
    return torch.cat(logprobs), total


def in_fp32(policy):
    exact = Policy(replace(policy.spec, precision="fp32"))
    exact.load_state_dict(policy.state_dict())
    return exact.to(policy.device)


def distance(ours, theirs):
    return ((ours - theirs).double().norm() / theirs.double().norm()).item()


@kinds
def test_the_tree_forward_is_as_near_to_fp32_as_the_plain_one(bench, kind):
    policy = trained(bench, kind).to(bench.device)
    check_forward(policy)
    targets = every_branch(bench, policy.spec.modes)
    outcome(policy, targets, policy)  # the first pass loads the kernels
    (logprobs, gradient), *cost = measured(bench.device, lambda: outcome(policy, targets, policy))
    report(f"tree forward and backward, {kind}", count(targets), *cost)

    rounded_logprobs, rounded_gradient = plain_outcome(policy, targets)
    exact_logprobs, exact_gradient = plain_outcome(in_fp32(policy), targets)
    gaps = [(found - exact_logprobs).abs().mean().item() for found in (logprobs, rounded_logprobs)]
    errors = [distance(found, exact_gradient) for found in (plain.flat(gradient), rounded_gradient)]
    print("(from fp32, tree and plain: log-probs {:.4f} and {:.4f}, gradient {:.4f} and {:.4f})".format(*gaps, *errors))
    assert gaps[0] < min(2 * gaps[1], MAX_GAP)
    assert errors[0] < 2 * errors[1]


def rollouts(bench, sampler, top_p=1.0):
    modes = sampler.policy.spec.modes
    prompts = [plain.group(modes, 40 + 7 * seed, [1], seed)[0].prompt for seed in range(bench.prompts)]
    requests = [Request(prompt, list(range(8 * index, 8 * index + 8))) for index, prompt in enumerate(prompts)]
    groups = sampler.generate(requests, Sampling(bench.new_tokens, TEMPERATURE, top_p))
    return [
        plain.sampled_target(prompt, c, modes) for prompt, group in zip(prompts, groups, strict=True) for c in group
    ]


@kinds
@torch.no_grad()
def test_the_sampler_gives_the_learners_logprobs(bench, kind):
    policy = trained(bench, kind).to(bench.device)
    # So many stop ids that rows finish, and leave the cache, all along the way.
    policy.spec = replace(policy.spec, stop_ids=list(range(0, len(policy.head.weight), bench.new_tokens))[1:])
    sampler = TorchSampler(policy, cache_gb=8)
    nucleus = rollouts(bench, sampler, top_p=0.9)
    targets, *cost = measured(bench.device, lambda: rollouts(bench, sampler))
    report(f"sampler, {kind}, {len(targets)} rows", sum(len(target.response) for target in targets), *cost)
    assert len({len(target.response) for target in targets}) > 2
    for found in (nucleus, targets):
        sampled = np.concatenate([target.sampler_logprobs for target in found])
        gap = np.abs(policy(found, TEMPERATURE)[0].cpu().numpy() - sampled).mean()
        assert gap < MAX_GAP
    print(f"(log-prob gap {gap:.4f})")


@pytest.fixture(scope="module")
def team(bench, tmp_path_factory):
    if missing := [name for name in ("deepspeed", "pydantic") if find_spec(name) is None]:
        pytest.skip(f"the learner needs {' and '.join(missing)}")
    ranks = Ranks(1, tmp_path_factory.mktemp("ranks"), bench.device)
    yield ranks
    ranks.close()


def measured_update(rank, device, batches, lesson):
    return measured(device, lambda: rank.learner.train([batches], lesson))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("full", {"zero": 2}), ("lora", {"zero": 3, "activation_checkpointing": True})],
    ids=["full at stage 2", "lora at stage 3"],
)
def test_a_learner_step_finds_the_gradient_and_reaches_the_sampler(bench, team, tmp_path, kind, settings):
    team.close()  # a new process, so that the peak is this learner's alone
    spec = plain.spec_of(bench.folder, kind == "lora", "bf16")
    policy = Policy(spec).to(bench.device)
    targets = every_branch(bench, spec.modes)
    rounded, exact = (plain_outcome(model, targets)[1].cpu() for model in (policy, in_fp32(policy)))
    if bench.device == "cuda":
        torch.cuda.empty_cache()

    team.start(spec, **settings)
    team.train([[targets[:3], targets[3:]]], Lesson(supervised_loss, 1e-4, 1e-4, 0, TEMPERATURE))
    assert distance(plain.flat(team.gradient()), exact) < 2 * distance(rounded, exact)

    team.call("fix_reference", tmp_path / "reference")
    sampler, before = TorchSampler(policy, cache_gb=8), plain.weights_of(policy)
    for bucket in team.sent_weights()[0]:
        sampler.assign(load(bucket))
    assert not plain.same(plain.weights_of(policy), before)
    targets = rollouts(bench, sampler)
    [batches] = pack([[target] for target in targets], 8192, 1)
    lesson = Lesson(ClippedLoss(0.2), 1e-6, 1e-6, 0.01, TEMPERATURE, needs_reference=True)
    [(updates, *cost)] = team.all(measured_update, bench.device, batches, lesson)
    report(f"learner step with its reference pass, {kind}, ZeRO-{settings['zero']}", count(targets), *cost)
    assert 0 < updates[0].grad_norm < float("inf")
    assert token_means(updates, "kl")["kl"] < 1e-6
    assert token_means(updates, "logprob_gap")["logprob_gap"] < MAX_GAP


BARE = """
import sys, pytest
sys.modules.update(dict.fromkeys(["ray", "deepspeed", "pydantic"]))
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--basetemp", sys.argv[1], "-k", "cpu", "tests/gpu"]))
"""


@pytest.mark.slow
def test_these_checks_run_without_ray_deepspeed_and_pydantic(tmp_path):
    command = [sys.executable, "-c", BARE, str(tmp_path / "inner")]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert "4 passed, 2 skipped" in done.stdout, done.stdout + done.stderr
