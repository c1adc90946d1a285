import math

import numpy as np
import pytest
import torch

from paretrain.algorithms.losses import ClippedLoss
from paretrain.core import Target


def loss_and_slope(logprob, sampled, advantage, reference=None):
    target = Target([0], [0], np.arange(1), np.array([0.5]), "think", None, advantage, np.array([sampled]), 0.1)
    logprobs = torch.tensor([logprob], requires_grad=True)
    loss = ClippedLoss(0.2)([target], logprobs, None if reference is None else torch.tensor([reference]))
    loss.backward()
    return loss.item(), logprobs.grad.item()


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [
        (1.0, 2, (-1.0, -1.0)),
        (1.5, 2, (-1.2, 0)),
        (0.5, 2, (-0.5, -0.5)),
        (1.5, -2, (1.5, 1.5)),
        (0.5, -2, (0.8, 0)),
    ],
)
def test_clipping_stops_only_a_ratio_that_has_moved_with_its_advantage(ratio, advantage, expected):
    assert loss_and_slope(-3 + math.log(ratio), -3, advantage) == pytest.approx(expected, abs=1e-6)


def test_the_kl_term_pulls_towards_the_reference():
    assert loss_and_slope(-3.0, -3, 0, reference=-3.0) == (0, 0)
    assert loss_and_slope(-3.0, -3, 0, reference=-2.0) == pytest.approx((0.1 * (math.e - 2), 0.1 * (1 - math.e)))


@pytest.mark.parametrize("advantage", [-1, 0, 1])
@pytest.mark.parametrize(("logprob", "other"), [(-1.0, -201.0), (-201.0, -1.0)])
def test_a_log_ratio_of_200_leaves_loss_and_gradient_finite(logprob, other, advantage):
    assert np.isfinite(loss_and_slope(logprob, other, advantage, reference=other)).all()
