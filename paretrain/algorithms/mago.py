"""From a batch's scores to its advantages and mode-token weights: MAGO, and DeGRPO and GRPO as its special cases."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from paretrain.algorithms.budget import Budget
from paretrain.algorithms.calibration import CalibrationTable, calibration_errors
from paretrain.algorithms.frontier import Frontier
from paretrain.core import MODES, Floats, Metrics, Score, mean
from paretrain.settings import MethodSettings

OBJECTIVES = ("accuracy", "efficiency", "calibration")


@dataclass(frozen=True)
class Weighting:
    """What a method decides about one group."""

    advantages: Floats
    control_weight: float | None
    """The weight of the mode token, m(x) in Eq 4. None weighs it like any other token (Eq 2)."""


def reward(score: Score, think_penalty: float) -> float:
    """Eq 23."""
    return 1 - think_penalty * (score.mode == "think") if score.objectives["accuracy"] else -1.0


def advantages(rewards: Floats) -> Floats:
    """Reward less the group's mean. Dividing by the deviation would blow the small think penalty up to full size."""
    known = np.isfinite(rewards)
    if not known.any() or np.ptp(rewards[known]) == 0:
        return np.zeros(len(rewards))  # exactly: the mean of equal fractions leaves a rounding residue
    return np.where(known, rewards - rewards[known].mean(), 0.0)


def objectives(scores: Sequence[Score], calibrated: Floats, max_tokens: int) -> Floats:
    """A row a response, whose mean over a group is Eq 6, 7 and 8."""
    right, tokens = (np.array([score.objectives[name] for score in scores]) for name in ("accuracy", "tokens"))
    return np.stack([right, 1 - tokens / max_tokens, 1 - np.abs(calibrated - right)], axis=1)


class Mago:
    """The state that weighs batches. It lives in the frontier actor and sees scores, never tokens."""

    def __init__(self, settings: MethodSettings, max_tokens: int, seed: int) -> None:
        self._settings, self._max_tokens = settings, max_tokens
        self.table = CalibrationTable(settings.calibration_bins, settings.calibration_decay)
        self.frontier = Frontier(len(OBJECTIVES), settings, seed)
        self.budget = Budget(settings.mean_tokens, settings.think_penalty)

    def weigh(self, groups: Sequence[Sequence[Score]], step: int, version: int) -> tuple[list[Weighting], Metrics]:
        flat = [score for group in groups for score in group]
        values = objectives(flat, self.table.calibrated(flat), self._max_tokens)
        self.table.update(flat)
        by_prompt = np.array([rows.mean(axis=0) for rows in np.split(values, np.cumsum([len(g) for g in groups])[:-1])])
        control_weights, metrics = self._control_weights(by_prompt, step, version)
        penalty = self.budget.penalty(float(np.mean([s.objectives["tokens"] for s in flat])), self._settings)
        rewards = [np.array([reward(score, penalty) for score in group]) for group in groups]
        weightings = [Weighting(advantages(r), m) for r, m in zip(rewards, control_weights, strict=True)]
        metrics |= {"think_penalty": penalty, "reward": mean(np.concatenate(rewards))}
        return weightings, _describe(flat, values) | metrics

    def _control_weights(self, by_prompt: Floats, step: int, version: int) -> tuple[Sequence[float | None], Metrics]:
        if self._settings.name != "mago":
            constant = self._settings.control_weight if self._settings.name == "degrpo" else None
            return [constant] * len(by_prompt), {"control_weight": constant}
        weights = self.frontier.choose(by_prompt, step, version)
        adaptive = (by_prompt @ weights).tolist()  # Eq 5
        metrics: Metrics = {f"weight/{name}": value for name, value in zip(OBJECTIVES, weights.tolist(), strict=True)}
        metrics |= {"control_weight": mean(adaptive), "frontier_size": len(self.frontier.non_dominated())}
        return adaptive, metrics

    def set_budget(self, tokens: float) -> None:
        self.budget.tokens = tokens

    def state(self) -> dict[str, Any]:
        return {"table": self.table.accuracy.tolist(), "frontier": self.frontier.state(), "budget": asdict(self.budget)}

    def restore(self, state: dict[str, Any]) -> None:
        self.table.accuracy = np.array(state["table"])
        self.frontier.restore(state["frontier"])
        self.budget = Budget(**state["budget"])


def _describe(scores: Sequence[Score], values: Floats) -> Metrics:
    """Each objective, over all responses and over those of each mode."""
    columns = dict(zip(OBJECTIVES, values.T, strict=True))
    columns["tokens"] = np.array([score.objectives["tokens"] for score in scores])
    columns["no_answer"] = np.array([score.outcome == "no_answer" for score in scores])
    modes = np.array([score.mode for score in scores])
    metrics: Metrics = {name: mean(column) for name, column in columns.items()}
    metrics |= {"think_share": mean(modes == "think"), **calibration_errors(scores)}
    return metrics | {
        f"{mode}/{name}": mean(column[modes == mode]) for mode in MODES for name, column in columns.items()
    }
