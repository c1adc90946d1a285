import pytest

from paretrain.core import TrainingError
from paretrain.platform.watch import Watch, check_budget


def row(step, **changes):
    healthy = {
        "skipped_updates": 0,
        "logprob_gap": 1e-6,
        "think_probability": 0.5,
        "trained_groups": 3,
        "accuracy": 0.0,
    }
    return {"step": step} | healthy | changes


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"think_probability": 0.001}, "think mode has collapsed"),
        ({"think_probability": 0.999}, "short mode has collapsed"),
        ({"trained_groups": 0, "logprob_gap": None}, "no group has an advantage"),
    ],
)
def test_lasting_trouble_is_announced_once(change, words):
    watch, notices = Watch(), []
    for step in range(1, 50):
        watch.check_rollouts(row(step, **(change if step == 3 or step > 20 else {})), 1e-3, notices.append)
    assert len(notices) == 1
    assert notices[0].startswith("step 30")
    assert words in notices[0]


@pytest.mark.parametrize("gap", [0.002, float("nan")])
def test_a_gap_beyond_tolerance_stops_the_run(gap):
    with pytest.raises(TrainingError, match="log-probs differ"):
        Watch().check_rollouts(row(1, logprob_gap=gap), 1e-3, pytest.fail)


def test_three_skipped_updates_in_a_row_stop_the_run():
    watch, notices = Watch(), []
    for step, skipped in enumerate([1, 1, 0, 1, 1], 1):
        watch.check_gradients(row(step, skipped_updates=skipped), notices.append)
    assert len(notices) == 4
    with pytest.raises(TrainingError, match="3 steps in a row"):
        watch.check_gradients(row(6, skipped_updates=1), notices.append)


@pytest.mark.parametrize(("tokens", "budget", "count"), [(7.3, 6, 1), (5.0, 6, 1), (6.5, 6, 0), (99.0, None, 0)])
def test_a_missed_budget_is_announced(tokens, budget, count):
    notices = []
    check_budget(tokens, budget, notices.append)
    assert len(notices) == count
