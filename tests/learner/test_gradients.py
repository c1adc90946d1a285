"""However the work is split, the learner finds the gradient and makes the update that plain PyTorch does."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from paretrain.actors.updates import Update, token_means
from paretrain.models import head
from tests import tiny
from tests.learner import lessons
from tests.learner.lessons import CLIPPED, KINDS, STAGES, SUPERVISED, dealt, matrix, policies
from tests.models import plain


def assert_plain_gradient(team, policy, reference, batches, lesson):
    targets = [target for own in batches for batch in own for target in batch]
    loss = lessons.plain_loss(policy, reference, targets, lesson)
    expected = plain.gradient(policy, loss)
    assert all(value.any() for value in expected.values())
    updates = team.train(batches, lesson)
    assert plain.error(team.gradient(), expected) < 1e-5
    assert Update.merged(updates).loss == pytest.approx(loss.item(), rel=1e-5)
    assert [u.grad_norm for u in updates] == pytest.approx([plain.flat(expected).norm().item()] * team.size, rel=1e-5)


@pytest.mark.parametrize("loss", ["supervised", "clipped"])
@pytest.mark.parametrize(
    ("ranks", "zero", "kind"),
    matrix(
        [1, 2], STAGES, KINDS, quick=[(1, 2, "lora"), (2, 0, "lora"), (2, 1, "full"), (2, 2, "full"), (2, 3, "lora")]
    ),
)
def test_the_gradient_does_not_depend_on_micro_batches_ranks_or_stage(teams, folder, ranks, zero, kind, loss):
    policy, reference = policies(folder, kind)
    lesson = SUPERVISED if loss == "supervised" else CLIPPED
    targets = lessons.warmup(policy.spec.modes) if loss == "supervised" else lessons.rollouts(policy)
    for size in (1, 3, len(targets)):
        teams[ranks].start_from(policy, reference, zero=zero)
        assert_plain_gradient(teams[ranks], policy, reference, dealt(targets, size, ranks), lesson)


@pytest.mark.parametrize(
    ("ranks", "zero", "offload", "kind"),
    matrix([1, 2], [0], [False], KINDS, quick=[(2, 0, False, "full")])
    + matrix(
        [1, 2],
        [1, 2, 3],
        [False, True],
        KINDS,
        quick=[(2, 1, True, "lora"), (2, 2, False, "full"), (2, 2, True, "full"), (2, 3, True, "full")],
    ),
)
def test_signal_in_the_first_micro_batch_survives_the_rest(teams, folder, ranks, zero, offload, kind):
    team, (policy, _) = teams[ranks], policies(folder, kind)
    team.start_from(policy, zero=zero, offload=offload, max_grad_norm=0.5)
    optimizer, start = lessons.plain_optimizer(policy, SUPERVISED), plain.flat(plain.weights_of(policy))
    for step, count in enumerate([4, 1, 3, 2]):
        targets = lessons.warmup(policy.spec.modes, seed=10 * step)
        signal, silence = targets[:1], lessons.weightless(targets[1 : count * ranks])
        updates = team.train(dealt(signal + silence, 1, ranks), SUPERVISED)
        optimizer.zero_grad()
        lessons.plain_loss(policy, None, signal, SUPERVISED).backward()
        norm = torch.nn.utils.clip_grad_norm_(policy.trainable().values(), 0.5).item()
        optimizer.step()
        assert norm > 0.5
        assert [update.grad_norm for update in updates] == pytest.approx([norm] * ranks, rel=1e-4)
    moments = {name: optimizer.state[parameter]["exp_avg"] for name, parameter in policy.trainable().items()}
    assert plain.error(team.state("exp_avg"), moments) < 1e-4
    ours, theirs = plain.flat(team.state("weights")), plain.flat(plain.weights_of(policy))
    assert (ours - theirs).norm() < 1e-3 * (theirs - start).norm()


@pytest.mark.parametrize(("zero", "kind"), matrix(STAGES, KINDS, quick=[(2, "lora"), (3, "full")]))
@pytest.mark.parametrize("counts", [(5, 1), (3, 0), (0, 3)])
def test_ranks_with_unequal_work_stay_in_step(teams, folder, zero, kind, counts):
    policy, reference = policies(folder, kind)
    targets = iter(lessons.rollouts(policy))
    batches = [[[next(targets)] if index < count else [] for index in range(max(counts))] for count in counts]
    teams[2].start_from(policy, reference, zero=zero)
    assert_plain_gradient(teams[2], policy, reference, batches, CLIPPED)


@pytest.mark.parametrize(("zero", "kind"), matrix(STAGES, KINDS, quick=[(2, "full"), (3, "lora")]))
def test_recomputed_activations_give_the_same_gradient(teams, folder, zero, kind):
    policy, reference = policies(folder, kind)
    teams[2].start_from(policy, reference, zero=zero, activation_checkpointing=True)
    assert_plain_gradient(teams[2], policy, reference, dealt(lessons.rollouts(policy), 3, 2), CLIPPED)
    assert teams[2].all(passes_through_a_layer, lessons.warmup(policy.spec.modes)) == [2, 2]


def passes_through_a_layer(rank, targets):
    passes = []
    rank.learner.zero.engine.module.body.layers[0].mlp.register_forward_pre_hook(lambda *_: passes.append(None))
    rank.learner.train([[targets]], SUPERVISED)
    return len(passes)


@pytest.mark.parametrize(("zero", "kind"), matrix([0, 2, 3], KINDS, quick=[(3, "full")]))
def test_a_mixture_of_experts_with_a_noisy_router_learns_the_plain_gradient(teams, tmp_path, zero, kind):
    policy, reference = policies(tiny.create(tmp_path, "mixtral", num_local_experts=4, router_jitter_noise=0.3), kind)
    teams[2].start_from(policy, reference, zero=zero, activation_checkpointing=True)
    assert_plain_gradient(teams[2], policy, reference, dealt(lessons.rollouts(policy), 3, 2), CLIPPED)


def treat_as_large(rank):
    """Chunk the logits, and have ZeRO-3 let go of every parameter after use, as it does only in a large model."""
    import deepspeed

    def initialize(*, config, initialize=deepspeed.initialize, **arguments):
        config["zero_optimization"] |= {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
        return initialize(config=config, **arguments)

    rank.patches = pytest.MonkeyPatch()
    rank.patches.setattr(deepspeed, "initialize", initialize)
    rank.patches.setitem(head.CHUNK_LOGITS, "cpu", 2000)


def treat_as_usual(rank):
    rank.patches.undo()


@pytest.mark.parametrize(
    ("kind", "tied", "recompute"),
    matrix(KINDS, [False, True], [False, True], quick=[("full", True, False), ("lora", False, True)]),
)
def test_partitioned_parameters_and_chunked_logits_give_the_dense_gradient(teams, tmp_path, kind, tied, recompute):
    policy, reference = policies(tiny.create(tmp_path, "qwen3", "qwen3", tied=tied), kind)
    teams[2].all(treat_as_large)
    try:
        teams[2].start_from(policy, reference, zero=3, activation_checkpointing=recompute)
        assert_plain_gradient(teams[2], policy, reference, dealt(lessons.rollouts(policy), 3, 2), CLIPPED)
    except BaseException:
        teams[2].close()
        raise
    teams[2].all(treat_as_usual)


@pytest.mark.parametrize(
    ("zero", "offload", "precision"),
    matrix([0], [False], ["fp32", "bf16"], quick=[(0, False, "fp32")])
    + matrix([1, 2, 3], [False, True], ["fp32", "bf16"], quick=[(2, False, "bf16"), (3, True, "bf16")]),
)
def test_a_nan_on_one_rank_skips_the_update_on_all_and_leaves_no_trace(teams, folder, zero, offload, precision):
    team, (policy, _) = teams[2], policies(folder, "full", precision)
    targets = lessons.warmup(policy.spec.modes)
    good = dealt(targets, 2, 2)
    bad = [good[0], [[replace(targets[2], weights=np.nan * targets[2].weights)], good[1][1]]]

    def state_after(*steps):
        team.start_from(policy, zero=zero, offload=offload, max_grad_norm=1)
        for batches in steps:
            assert np.isfinite([u.grad_norm for u in team.train(batches, SUPERVISED)]).tolist() == [batches is good] * 2
        return torch.cat([plain.flat(team.state(kind)) for kind in ("weights", "exp_avg", "exp_avg_sq")])

    assert torch.equal(state_after(good, bad), state_after(good))
    assert torch.equal(state_after(good, bad, good), state_after(good, good))


@torch.no_grad()
def test_measures_are_means_over_the_tokens_of_all_ranks(teams, folder):
    policy, reference = policies(folder, "full")
    targets = lessons.rollouts(policy)
    teams[2].start_from(policy, reference)
    update = Update.merged(teams[2].train(dealt(targets, 3, 2), CLIPPED))
    for prefix, modes in (("", {"think", "short"}), ("think/", {"think"}), ("short/", {"short"})):
        chosen = [target for target in targets if target.mode in modes]
        logprobs, entropy = plain.forward(policy, chosen, CLIPPED.temperature)
        log_ratio = plain.forward(reference, chosen, CLIPPED.temperature)[0] - logprobs
        gap = np.abs(logprobs.numpy() - np.concatenate([target.sampler_logprobs for target in chosen]))
        for name, values in {"entropy": entropy, "kl": log_ratio.exp() - log_ratio - 1, "logprob_gap": gap}.items():
            assert token_means([update], name)[prefix + name] == pytest.approx(values.mean().item(), rel=1e-4)
