"""Summarise arms that answered the same problems, with paired 95% intervals."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from paretrain.algorithms.calibration import calibration_errors
from paretrain.core import Floats, Group

MEASURES = ("accuracy", "tokens", "think_share")
RESAMPLES = 2000
COMPARISONS = (("hybrid", "before"), ("hybrid", "think"), ("hybrid", "short"), ("hybrid", "random"))


def summarise(arms: dict[str, list[Group]]) -> dict[str, Any]:
    """Intervals come from a bootstrap over distinct problems, with the same resamples for every arm."""
    counts, estimates = {}, {}
    for name, groups in arms.items():
        totals = _totals(groups)
        counts[name], estimates[name] = len(totals), _resampled(totals)
    problems = min(counts.values())
    if {"hybrid", "think", "short"} <= estimates.keys():
        estimates["random"] = _random_routing(estimates["hybrid"], estimates["think"], estimates["short"])
    means = {name: _means(values) for name, values in estimates.items()}
    for name, groups in arms.items():
        means[name] |= calibration_errors([score for group in groups for score in group.scores])
    differences = {f"{a}-{b}": estimates[a] - estimates[b] for a, b in COMPARISONS if {a, b} <= estimates.keys()}
    return {
        "problems": problems,
        "eval": means,
        "intervals": {name: _intervals(values, problems, lowest=0) for name, values in estimates.items()},
        "differences": {
            name: {"mean": _means(values), "interval": _intervals(values, problems, lowest=-1)}
            for name, values in differences.items()
        },
        "by_difficulty": {name: _by_difficulty(groups) for name, groups in arms.items()},
    }


def _totals(groups: Sequence[Group]) -> Floats:
    """For each distinct problem, the sum of each measure and then the number of responses."""
    totals: dict[str, Floats] = defaultdict(lambda: np.zeros(len(MEASURES) + 1))
    for group in groups:
        for score in group.scores:
            totals[group.problem.id] += (
                score.objectives["accuracy"],
                score.objectives["tokens"],
                score.mode == "think",
                1,
            )
    return np.array([totals[id_] for id_ in sorted(totals)])


def _resampled(totals: Floats) -> Floats:
    """The means over the problems as they are, and then over each resample."""
    random, count = np.random.default_rng(0), len(totals)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    sums = np.array([totals.sum(axis=0), *(times @ totals for times in draws)])
    return sums[:, :-1] / sums[:, -1:]


def _random_routing(hybrid: Floats, think: Floats, short: Floats) -> Floats:
    """What a coin would score, if it chose to think just often enough to spend the hybrid arm's tokens."""
    span = think[:, 1] - short[:, 1]
    share = np.divide(hybrid[:, 1] - short[:, 1], span, out=hybrid[:, 2].copy(), where=span != 0).clip(0, 1)
    mixed: Floats = short + share[:, None] * (think - short)
    return mixed


def _means(values: Floats) -> dict[str, float]:
    return dict(zip(MEASURES, values[0].tolist(), strict=True))


def _intervals(values: Floats, problems: int, lowest: float) -> dict[str, list[float]]:
    bounds = np.quantile(values[1:], [0.025, 0.975], axis=0).T
    if bounds[0, 0] == bounds[0, 1]:
        # When every problem has the same accuracy the bootstrap sees no doubt. Wilson's bound for no events does.
        doubt = 1.96**2 / (problems + 1.96**2)
        bounds[0] = np.clip(bounds[0] + (-doubt, doubt), lowest, 1)
    return dict(zip(MEASURES, bounds.tolist(), strict=True))


def _by_difficulty(groups: Sequence[Group]) -> dict[str, dict[str, float]]:
    levels = sorted({group.problem.difficulty for group in groups if group.problem.difficulty is not None})
    sums = [_totals([group for group in groups if group.problem.difficulty == level]).sum(axis=0) for level in levels]
    return {str(level): _means(total[None, :-1] / total[-1]) for level, total in zip(levels, sums, strict=True)}
