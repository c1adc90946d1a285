"""The reference, checkpoints, precision, and the weights on their way to the sampler and the export."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load

from paretrain.actors.updates import Update, token_means
from paretrain.algorithms.targets import warmup_targets
from paretrain.core import MODES, Pair
from paretrain.models.engine import Request, Sampling
from paretrain.models.export import reloaded_logprobs
from paretrain.models.packing import pack
from paretrain.models.policy import Policy
from paretrain.models.sampler import TorchSampler
from paretrain.settings import WarmupSettings
from tests import tiny
from tests.learner import lessons
from tests.learner.lessons import CLIPPED, KINDS, STAGES, SUPERVISED, dealt, matrix, policies
from tests.models import plain


def train(team, targets, lesson):
    return Update.merged(team.train(dealt(targets, 3, team.size), lesson))


def reference_as_seen_by_the_loss(rank, targets):
    seen = []

    def loss(_, logprobs, reference):
        seen.append(reference)
        return 0 * logprobs.sum()

    rank.learner.train([[targets]], replace(CLIPPED, loss=loss, lr=0, mode_lr=0))
    return seen[0]


def sampler_of(team, spec, sampler=None):
    sampler = sampler or TorchSampler(Policy(spec))
    first, *others = team.sent_weights()
    assert not any(others)
    for bucket in first:
        sampler.assign(load(bucket))
    return sampler


@pytest.mark.parametrize(
    ("zero", "kind", "precision"),
    matrix(STAGES, KINDS, ["fp32", "bf16"], quick=[(0, "full", "fp32"), (2, "lora", "bf16"), (3, "full", "fp32")]),
)
def test_the_reference_is_the_warmed_up_model_and_stays_so(teams, folder, tmp_path, zero, kind, precision):
    team, spec = teams[2], plain.spec_of(folder, kind == "lora", precision)
    targets = lessons.rollouts(Policy(spec))
    team.start(spec, zero=zero)
    train(team, lessons.warmup(spec.modes), replace(SUPERVISED, lr=0.01))
    team.call("fix_reference", tmp_path / "reference")
    assert not plain.flat(team.state("exp_avg")).any()
    warmed_up = team.call("logprobs", targets, CLIPPED.temperature)[0]

    divergences = [token_means([train(team, targets, CLIPPED)], "kl")["kl"] for _ in range(3)]
    assert divergences[0] == 0
    assert min(divergences[1:]) > 1e-4
    trained = team.call("logprobs", targets, CLIPPED.temperature)[0]
    team.call("save", tmp_path / "step")
    for resumed in (False, True):
        if resumed:
            team.start(spec, zero=zero)
            team.call("load", tmp_path / "step", tmp_path / "reference")
        assert all(torch.equal(seen, warmed_up) for seen in team.all(reference_as_seen_by_the_loss, targets))
        assert all(torch.equal(seen, trained) for seen in team.call("logprobs", targets, CLIPPED.temperature))


@pytest.mark.parametrize(
    ("saved", "loaded", "kind"),
    matrix(
        [(2, 0), (2, 2), (2, 3), (1, 1)],
        [(1, 0), (1, 2), (2, 1), (2, 3)],
        KINDS,
        quick=[((2, 3), (1, 2), "full"), ((2, 2), (1, 0), "lora"), ((1, 1), (2, 3), "lora")],
    ),
    ids=lambda value: "{} ranks at stage {}".format(*value) if isinstance(value, tuple) else None,
)
def test_a_checkpoint_resumes_on_other_ranks_under_another_stage(teams, folder, tmp_path, saved, loaded, kind):
    (policy, _), first, second = policies(folder, kind), teams[saved[0]], teams[loaded[0]]
    targets = lessons.rollouts(policy)
    first.start_from(policy, zero=saved[1])
    first.call("fix_reference", tmp_path / "reference")
    for _ in range(2):
        train(first, targets, CLIPPED)
    first.call("save", tmp_path / "step")
    before = first.state("weights")

    def next_update(team):
        train(team, lessons.rollouts(policy, seed=5), CLIPPED)
        moved = {name: value - before[name] for name, value in team.state("weights").items()}
        return moved, team.state("exp_avg"), team.state("exp_avg_sq")

    expected = next_update(first)
    second.start(policy.spec, zero=loaded[1], offload=loaded[1] == 2)
    second.call("load", tmp_path / "step", tmp_path / "reference")
    assert plain.same(second.state("weights"), before)
    for ours, theirs in zip(next_update(second), expected, strict=True):
        assert plain.error(ours, theirs) < 1e-4


@pytest.mark.parametrize(("zero", "kind"), matrix(STAGES, KINDS, quick=[(0, "full"), (2, "lora")]))
def test_small_steps_add_up_in_bf16_as_in_fp32_also_across_a_resume(teams, folder, tmp_path, zero, kind):
    team, (policy, _) = teams[1], policies(folder, kind, "bf16")
    lesson, start = replace(SUPERVISED, lr=1e-6, mode_lr=1e-6), plain.flat(plain.weights_of(policy))
    targets = lessons.warmup(policy.spec.modes)[2:4]
    team.start_from(policy, zero=zero)
    team.call("train", [[targets]] * 50, lesson)
    team.call("save", tmp_path / "step")
    team.start(policy.spec, zero=zero)
    team.call("load", tmp_path / "step", None)
    team.call("train", [[targets]] * 50, lesson)

    exact = Policy(replace(policy.spec, precision="fp32"))
    exact.assign(policy.trainable().items())
    optimizer = lessons.plain_optimizer(exact, lesson)
    for _ in range(100):
        optimizer.zero_grad()
        lessons.plain_loss(exact, None, targets, lesson).backward()
        optimizer.step()
    ours, theirs = plain.flat(team.state("weights")) - start, plain.flat(plain.weights_of(exact)) - start
    assert ours.norm().item() == pytest.approx(theirs.norm().item(), rel=0.02)
    assert torch.cosine_similarity(ours, theirs, dim=0) > 0.95


@pytest.mark.parametrize(
    ("zero", "offload"),
    matrix([0], [False], quick=[]) + matrix([1, 2, 3], [False, True], quick=[(2, False), (3, False)]),
)
def test_bf16_gradients_are_summed_in_fp32(teams, folder, zero, offload):
    """Summed in bf16, each small micro-batch would vanish beside the first."""
    team, (policy, _) = teams[1], policies(folder, "full", "bf16")
    large = lessons.warmup(policy.spec.modes)[2]
    small = replace(large, weights=large.weights / 1024)
    gradients = []
    for batches in ([[large]], [[large]] + [[small]] * 16):
        team.start_from(policy, zero=zero, offload=offload)
        team.train([batches], SUPERVISED)
        gradients.append(plain.flat(team.gradient()).norm().item())
    assert gradients[1] / gradients[0] == pytest.approx(1 + 16 / 1024, abs=2e-3)


def buffer_types(rank):
    return {name: buffer.dtype for name, buffer in rank.learner.zero.engine.module.named_buffers()}


@pytest.mark.parametrize("zero", [2, 3])
def test_rotary_frequencies_stay_in_fp32(teams, folder, zero):
    teams[1].start(plain.spec_of(folder, precision="bf16"), zero=zero)
    assert teams[1].all(buffer_types)[0]["body.rotary_emb.inv_freq"] == torch.float32


@pytest.mark.parametrize(
    ("zero", "kind", "precision"),
    matrix(STAGES, KINDS, ["fp32", "bf16"], quick=[(0, "lora", "fp32"), (2, "full", "bf16"), (3, "lora", "fp32")]),
)
def test_the_sampler_follows_the_learner_update_after_update(teams, folder, zero, kind, precision):
    team, spec = teams[2], plain.spec_of(folder, kind == "lora", precision)
    team.start(spec, zero=zero)
    sampler, last, request = TorchSampler(Policy(spec)), None, Request([1, 2, 3, 9], list(range(8)))
    for _ in range(4):
        [candidates] = sampler_of(team, spec, sampler).generate([request], Sampling(24, 0.7))
        assert last is None or np.abs(np.array([c.logprobs[1] for c in candidates]) - last).mean() > 0.05
        last = np.array([candidate.logprobs[1] for candidate in candidates])
        targets = [plain.sampled_target(request.prompt, candidate, spec.modes) for candidate in candidates]
        update = train(team, targets, replace(CLIPPED, lr=0.01, needs_reference=False))
        assert token_means([update], "logprob_gap")["logprob_gap"] < {"fp32": 1e-5, "bf16": 0.02}[precision]


@pytest.mark.parametrize(
    ("zero", "kind", "precision"),
    matrix([0, 2, 3], KINDS, ["fp32", "bf16"], quick=[(3, "full", "bf16"), (3, "lora", "fp32")]),
)
def test_the_export_is_the_trained_model(teams, folder, tmp_path, zero, kind, precision):
    team, spec = teams[2], plain.spec_of(folder, kind == "lora", precision)
    targets = lessons.warmup(spec.modes)
    team.start(spec, zero=zero)
    [untrained, _] = team.call("logprobs", targets[:1], 1.0)
    for _ in range(2):
        train(team, targets, replace(SUPERVISED, lr=0.01))
    team.call("save", tmp_path / "step")
    gap, nothing = team.call("export", tmp_path / "step", tmp_path / "model", targets[0])
    exported = reloaded_logprobs(tmp_path / "model", targets[0])
    assert nothing is None
    seen = (exported - team.call("logprobs", targets[:1], 1.0)[0]).abs().mean().item()
    assert max(gap, seen) < {"fp32": 1e-5, "bf16": 0.02}[precision]
    assert (exported - untrained).mean() > 0.2

    train(team, targets, replace(SUPERVISED, lr=0.01))
    assert team.call("export", tmp_path / "step", tmp_path / "stale", targets[0])[0] > 0.05


@pytest.mark.parametrize(
    ("style", "tied", "kind"),
    matrix(["chatml", "r1"], [False, True], KINDS, quick=[("chatml", True, "lora"), ("r1", False, "full")]),
)
def test_a_warm_up_teaches_both_modes_and_to_stop_where_padding_is_the_end_token(teams, tmp_path, style, tied, kind):
    folder = tiny.create(tmp_path / "base", "llama", style, tied=tied, spare_rows=13, initializer_range=0.4)
    team, chat, spec = teams[1], plain.open_chat(folder), plain.spec_of(folder, kind == "lora")
    assert chat.tokenizer.pad_token_id == chat.stop_ids[0]
    pair = Pair("6 * 7?", "hm", "42", "42")
    [prompt], responses = chat.prompts([pair.prompt]), {mode: chat.responses([pair], mode)[0] for mode in MODES}
    [unit] = warmup_targets([(prompt, responses)], spec.modes.choice, WarmupSettings())
    team.start(spec, max_grad_norm=1)
    for lr in (0.01, 0.002):
        team.call("train", pack([unit], 100, 1) * 40, replace(SUPERVISED, lr=lr, mode_lr=lr))
    [candidates] = sampler_of(team, spec).generate([Request(prompt, list(range(20)))], Sampling(30, 0.5))
    assert {candidate.mode for candidate in candidates} == set(MODES)
    assert all(candidate.tokens == responses[candidate.mode] and not candidate.truncated for candidate in candidates)

    team.call("save", tmp_path / "step")
    team.start(spec)
    team.call("load", tmp_path / "step", None)
    team.call("export", tmp_path / "step", tmp_path / "model", unit[0])
    chances = np.array([reloaded_logprobs(tmp_path / "model", t)[spec.modes.choice].exp().item() for t in unit])
    assert chances.min() > 0.2
    for target, chance in zip(unit, chances, strict=True):
        assert team.call("logprobs", [target], 1.0)[0][spec.modes.choice].exp() == pytest.approx(chance, abs=1e-4)
    odds = chances ** (1 / 0.5)
    assert candidates[0].think_probability(spec.modes.choice) == pytest.approx(odds[0] / odds.sum(), abs=1e-4)
