import json

import numpy as np
import pytest

from paretrain.algorithms.budget import Budget
from paretrain.algorithms.calibration import CalibrationTable, calibration_errors
from paretrain.algorithms.mago import Mago, advantages
from paretrain.settings import MethodSettings
from tests.algorithms.helpers import score


def random_batch(seed):
    random = np.random.default_rng(seed)
    return [
        [
            score(random.choice(["think", "short"]), random.integers(2), random.integers(3, 40), random.random())
            for _ in range(4)
        ]
        for _ in range(6)
    ]


@pytest.mark.parametrize("value", [0.3, 0.1, 0.7, 1 - 0.37])
@pytest.mark.parametrize("size", [1, 3, 6, 7, 8])
def test_equal_fractional_rewards_have_exactly_no_advantage(value, size):
    assert not advantages(np.full(size, value)).any()


def test_an_uneven_split_and_a_missing_score_stay_bounded():
    assert advantages(np.array([0.3] * 7 + [0.9])) == pytest.approx([-0.075] * 7 + [0.525])
    assert advantages(np.array([0.3, np.nan, 0.9])) == pytest.approx([-0.3, 0, 0.3])
    assert not advantages(np.array([np.nan, np.nan])).any()


def test_the_table_starts_at_midpoints_and_moves_once_to_each_cells_batch_mean():
    table = CalibrationTable(10, 0.95)
    batch = [score("short", 1, confidence=1.0), score("short", 0, confidence=0.91), score("think", 1, confidence=0.0)]
    assert table.calibrated(batch) == pytest.approx([0.95, 0.95, 0.05])
    table.update(batch)
    assert table.calibrated(batch) == pytest.approx([0.9275, 0.9275, 0.0975])
    assert table.calibrated([score("think", confidence=1.0)]) == pytest.approx([0.95])


def test_a_batch_is_scored_before_the_table_learns_from_it():
    batch = [[score(right=0, confidence=0.95)] * 2]
    mago = Mago(MethodSettings(), 100, 0)
    first, second = (mago.weigh(batch, step, step - 1)[1]["calibration"] for step in (1, 2))
    assert (first, second) == pytest.approx((0.05, 1 - 0.95**2))


def test_ece_and_brier():
    scores = [score(right=1, confidence=0.9), score(right=0, confidence=0.9), score(right=1, confidence=0.2)]
    assert calibration_errors(scores) == pytest.approx({"ece": (0.8 + 0.8) / 3, "brier": (0.01 + 0.81 + 0.64) / 3})


def test_each_prompt_gets_its_own_control_weight():
    batch = [[score("short", 1, 10, 0.95)] * 2, [score("think", 0, 50, 0.35)] * 2]
    weightings, metrics = Mago(MethodSettings(), 100, 0).weigh(batch, 1, 0)
    weights = [metrics[f"weight/{name}"] for name in ("accuracy", "efficiency", "calibration")]
    assert [w.control_weight for w in weightings] == pytest.approx(np.array([[1, 0.9, 0.95], [0, 0.5, 0.65]]) @ weights)
    assert (metrics["think/accuracy"], metrics["short/tokens"], metrics["think_share"]) == (0, 10, 0.5)


@pytest.mark.parametrize(("name", "expected"), [("degrpo", 0.001), ("grpo", None)])
def test_the_baselines_differ_from_mago_in_the_control_weight_alone(name, expected):
    ours, theirs = (Mago(MethodSettings(name=each), 100, 0).weigh(random_batch(0), 1, 0)[0] for each in ("mago", name))
    assert {weighting.control_weight for weighting in theirs} == {expected}
    assert np.array_equal([w.advantages for w in ours], [w.advantages for w in theirs])


def test_a_restored_method_goes_on_exactly_as_the_first_does():
    settings = MethodSettings(mean_tokens=15)
    first, second = Mago(settings, 100, 3), Mago(settings, 100, 3)
    for step in range(1, 20):
        first.weigh(random_batch(step), step, step - 1)
    second.restore(json.loads(json.dumps(first.state())))
    for step in range(20, 30):
        assert first.weigh(random_batch(step), step, step - 1)[1] == second.weigh(random_batch(step), step, step - 1)[1]


def test_without_a_budget_the_penalty_stays():
    budget = Budget(None, 0.1)
    assert {budget.penalty(tokens, MethodSettings()) for tokens in (1, 1000)} == {0.1}


@pytest.mark.parametrize(("tokens", "bound"), [(1000, 1.9), (1, -0.1)])
def test_a_budget_out_of_reach_leaves_the_penalty_at_its_bound(tokens, bound):
    budget = Budget(10, 0.4)
    assert [budget.penalty(tokens, MethodSettings()) for _ in range(500)][-1] == bound


def swing(damping):
    """How far from its budget a policy still strays, if its log-odds of thinking add up the gain from thinking."""
    budget, log_odds, errors = Budget(10, 0.1), 2.0, []
    for _ in range(400):
        tokens = 3 + 15 / (1 + np.exp(-log_odds))
        log_odds += 0.3 * (0.5 - budget.penalty(tokens, MethodSettings(budget_damping=damping)))
        errors.append(abs(tokens / 10 - 1))
    return max(errors[-100:])


def test_damping_settles_a_length_that_plain_ascent_leaves_swinging():
    assert swing(MethodSettings().budget_damping) < 0.02 < 0.2 < swing(0)
