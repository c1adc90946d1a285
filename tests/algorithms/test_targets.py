import math

import numpy as np
import pytest
import torch

from paretrain.algorithms.losses import ClippedLoss
from paretrain.algorithms.mago import Weighting
from paretrain.algorithms.schedule import batch_at, early_end, warmup_rate
from paretrain.algorithms.targets import policy_targets, warmup_targets
from paretrain.settings import WarmupSettings
from tests.algorithms.helpers import group, score

ONE_TOKEN = {"think": 1, "short": 1}
MIXED = group([score("think", 1, 8), score("short", 0, 6)]), Weighting(np.array([1.0, -1.0]), 0.5)
LEVEL = group([score(), score()]), Weighting(np.zeros(2), 0.5)


def test_a_group_without_advantage_costs_nothing_but_counts_in_the_mean():
    alone, beside = (policy_targets(batch, 0, ONE_TOKEN, 0.1) for batch in ([MIXED], [MIXED, LEVEL]))
    assert len(beside) == 2
    assert beside[0].weights == pytest.approx(alone[0].weights / 2)
    assert beside[0].kl_weight == pytest.approx(alone[0].kl_weight / 2)
    assert policy_targets([LEVEL], 0, ONE_TOKEN, 0.1) == []


def test_the_forced_part_of_a_mode_prefix_is_not_in_the_loss():
    think, short = policy_targets([MIXED], 1, {"think": 2, "short": 4}, 0)
    assert (think.positions.tolist(), short.positions.tolist()) == ([1, 2, 3, 4, 5, 6, 7], [1, 4, 5])
    assert short.weights == pytest.approx([0.25, 0.25, 0.25])


@pytest.mark.parametrize(("ratio", "moving"), [(1.3, "short"), (0.7, "think")])
def test_clipping_stops_only_the_side_that_has_gone_far_enough(ratio, moving):
    logprobs = torch.full((14,), -1 + math.log(ratio), requires_grad=True)
    ClippedLoss(0.2)(policy_targets([MIXED], 0, ONE_TOKEN, 0), logprobs, None).backward()
    think, short = logprobs.grad.split([8, 6])
    assert (bool(think.any()), bool(short.any())) == (moving == "think", moving == "short")


def test_the_kl_term_is_the_mean_k3_of_each_response():
    targets, logprobs = policy_targets([MIXED], 0, ONE_TOKEN, 0.1), torch.full((14,), -1.0)
    with_kl, without = (ClippedLoss(0.2)(targets, logprobs, reference) for reference in (logprobs + 0.5, None))
    assert (with_kl - without).item() == pytest.approx(0.1 * (math.exp(0.5) - 1.5), rel=1e-4)


@pytest.mark.parametrize(("keep", "think", "short"), [(True, [0, 1, 2, 3], [0, 1, 2]), (False, [1, 2, 3], [1, 2])])
def test_warmup_weights_are_a_weighted_mean_with_or_without_the_mode_token(keep, think, short):
    settings = WarmupSettings(short_weight=2, train_mode_token=keep)
    [[long, brief]] = warmup_targets([([1], {"think": [5, 7, 7, 9], "short": [6, 7, 9]})], 0, settings)
    assert (long.positions.tolist(), brief.positions.tolist()) == (think, short)
    assert long.weights.sum() + brief.weights.sum() == pytest.approx(1)
    assert brief.weights[0] == pytest.approx(2 * long.weights[0])


def test_batches_cover_each_epoch_once_in_a_new_order():
    stream = [item for step in range(1, 11) for item in batch_at(range(15), 3, step, seed=1)]
    assert sorted(stream[:15]) == sorted(stream[15:]) == list(range(15))
    assert stream[:15] != stream[15:]
    assert batch_at(range(15), 15, 1, seed=2) != stream[:15]


def test_an_early_end_lets_the_rate_fall_from_where_it_is():
    rates = [warmup_rate(step, 1000, early_end(350)) for step in range(350, early_end(350) + 1)]
    assert rates[0] == 1
    assert rates == sorted(rates, reverse=True)
    assert 0 < rates[-1] < 0.01
