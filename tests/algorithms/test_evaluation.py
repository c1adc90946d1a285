import numpy as np
import pytest

from paretrain.algorithms.evaluation import summarise
from tests.algorithms.helpers import group, score


def arm(rights, mode="short", tokens=3, repeats=1):
    return [group([score(mode, right, tokens)], f"p{i}", i % 2) for i, right in enumerate(rights)] * repeats


def test_an_interval_is_about_two_standard_errors_wide_on_each_side():
    summary = summarise({"plain": arm([1, 0] * 200)})
    assert summary["intervals"]["plain"]["accuracy"] == pytest.approx([0.451, 0.549], abs=0.006)
    assert [level["accuracy"] for level in summary["by_difficulty"]["plain"].values()] == [1, 0]


def test_pairing_shows_a_gain_that_the_arms_own_intervals_hide():
    before = np.arange(200) < 100
    summary = summarise({"before": arm(before)[::-1], "hybrid": arm(np.arange(200) < 110)})
    assert summary["intervals"]["hybrid"]["accuracy"][0] < summary["intervals"]["before"]["accuracy"][1]
    assert summary["differences"]["hybrid-before"]["mean"]["accuracy"] == pytest.approx(0.05)
    assert summary["differences"]["hybrid-before"]["interval"]["accuracy"][0] > 0.01


def test_asking_the_same_problems_again_does_not_narrow_the_interval():
    once, often = (summarise({"plain": arm([1, 0] * 10, repeats=repeats)}) for repeats in (1, 50))
    assert often["problems"] == 20
    assert often["intervals"] == once["intervals"]


def test_no_right_answers_is_not_reported_as_certain():
    assert summarise({"plain": arm([0] * 20)})["intervals"]["plain"]["accuracy"] == pytest.approx([0, 0.161], abs=1e-3)


def test_random_routing_spends_the_hybrid_arms_tokens():
    think, short = arm([1] * 8, "think", 23), arm([0, 0] + [1] * 6)
    summary = summarise({"hybrid": think[:2] + short[2:], "think": think, "short": short})
    assert summary["eval"]["random"] == pytest.approx({"accuracy": 0.8125, "tokens": 8, "think_share": 0.25})
    assert summary["differences"]["hybrid-random"]["mean"]["accuracy"] == pytest.approx(0.1875)
