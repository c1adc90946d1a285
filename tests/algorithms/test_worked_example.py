"""One group and one frontier, against values worked out separately. docs/mago.md sets them out."""

import numpy as np
import pytest
import torch

from paretrain.algorithms.frontier import preference, step_size
from paretrain.algorithms.losses import ClippedLoss
from paretrain.algorithms.mago import Weighting, advantages, objectives, reward
from paretrain.algorithms.pareto import diversity
from paretrain.algorithms.targets import policy_targets
from paretrain.settings import MethodSettings
from tests.algorithms.helpers import group, score

SCORES = [score("short", 1, 10), score("short", 0, 12), score("think", 1, 60), score("think", 1, 78)]
ADVANTAGES = np.array([0.55, -1.45, 0.45, 0.45])


def derivatives(control_weight):
    """Of the objective by each response's log-probs, on-policy and without KL."""
    targets = policy_targets([(group(SCORES), Weighting(ADVANTAGES, control_weight))], 0, {"think": 1, "short": 1}, 0)
    logprobs = torch.full((160,), -1.0, dtype=torch.float64, requires_grad=True)
    (-ClippedLoss(0.2)(targets, logprobs, None)).backward()
    return logprobs.grad.split([10, 12, 60, 78])


def test_objectives_and_control_weight():
    means = objectives(SCORES, np.array([0.85, 0.35, 0.95, 0.75]), 100).mean(axis=0)
    assert means == pytest.approx([0.75, 0.60, 0.80])
    assert means @ [0.4, 0.4, 0.2] == pytest.approx(0.70)


def test_advantages_are_not_divided_by_the_deviation():
    assert advantages(np.array([reward(each, 0.1) for each in SCORES])) == pytest.approx(ADVANTAGES)


def test_derivative_at_the_mode_token_and_at_the_others():
    rows = derivatives(0.70)
    assert [row[0].item() for row in rows] == pytest.approx([0.09625, -0.25375, 0.07875, 0.07875])
    for row, expected in zip(rows, [0.015278, -0.032955, 0.001907, 0.001461], strict=True):
        assert row[1:].numpy() == pytest.approx(expected, abs=5e-7)


def test_grpo_weighs_the_mode_token_like_any_other():
    for row, advantage in zip(derivatives(None), ADVANTAGES, strict=True):
        assert row.numpy() == pytest.approx(advantage / (4 * len(row)))


def test_preference_diversity_and_step_size():
    frontier = np.array([[0.4, 0.4, 0.2], [0, 1, 0], [0.6, 0.2, 0.2]])
    correlation = np.array([[1, -0.6, 0.3], [-0.6, 1, 0.1], [0.3, 0.1, 1]])
    assert preference(frontier, np.array([0.7, 0.8, 0.75]), correlation, 0.1) == pytest.approx([0.742, 0.730, 0.694])
    assert diversity(frontier) == pytest.approx(0.455773, abs=5e-7)
    assert step_size(frontier, MethodSettings()) == pytest.approx(0.020095, abs=5e-7)
