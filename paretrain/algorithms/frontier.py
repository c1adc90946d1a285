"""MAGO's frontier of weight vectors (Eq 14 to 21). docs/mago.md says where and why it departs from the paper."""

from dataclasses import asdict, dataclass
from typing import Any

import moocore
import numpy as np

from paretrain.algorithms.pareto import correlations, diversity, lattice, project_to_simplex
from paretrain.core import Floats, stable_hash
from paretrain.settings import MethodSettings

AVERAGE_DECAY = 0.9


def preference(weights: Floats, averages: Floats, correlation: Floats, penalty: float) -> Floats:
    """Psi for each row of weights (Eq 17)."""
    imbalance = np.abs(weights[:, :, None] - weights[:, None, :]) * np.triu(np.abs(correlation), 1)
    psi: Floats = weights @ averages - penalty * imbalance.sum(axis=(1, 2))
    return psi


def step_size(weights: Floats, settings: MethodSettings) -> float:
    """Eq 20."""
    return float(settings.exploration * np.exp(-diversity(weights) / settings.diversity_target))


@dataclass
class Member:
    weights: list[float]
    credit: list[float]
    """The scores that followed its last update, less their moving average (Eq 14)."""
    tried: int = -1


@dataclass
class Use:
    """Weights that made an update whose effect has not been seen yet."""

    step: int
    weights: list[float]
    parent: list[float]


class Frontier:
    def __init__(self, objectives: int, settings: MethodSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self.members = [Member(weights, [0.0] * objectives) for weights in lattice(objectives, 5).tolist()]
        self._pending: list[Use] = []
        self._averages: Floats | None = None
        self._prune()

    def choose(self, scores: Floats, step: int, version: int) -> Floats:
        """The weights for `step`, given a row of scores for each prompt, sampled after `version` steps."""
        averages = self._observe(scores.mean(axis=0), version)
        front = self.non_dominated()
        weights = np.array([member.weights for member in front])
        psi = preference(weights, averages, correlations(scores), self._settings.correlation_penalty)
        parent = front[int(psi.argmax())]  # Eq 18
        if step % 4 == 0:
            # Scores are noisy, so every second trial goes to the member that has waited longest, dominated or not.
            parent = min(self.members, key=lambda member: member.tried)
        chosen: Floats = np.array(parent.weights)
        if step % 2 == 0:
            chosen = project_to_simplex(chosen + step_size(weights, self._settings) * self._direction(step))  # Eq 19
        parent.tried = step
        self._pending.append(Use(step, chosen.tolist(), parent.weights))
        return chosen

    def non_dominated(self) -> list[Member]:
        """Eq 15."""
        keep = moocore.is_nondominated([member.credit for member in self.members], maximise=True, keep_weakly=True)
        return [member for member, kept in zip(self.members, keep, strict=True) if kept]

    def _observe(self, means: Floats, version: int) -> Floats:
        """A batch says nothing about the weights chosen for it; it shows the updates made before it was sampled."""
        before = means if self._averages is None else self._averages
        for use in self._pending:
            if use.step <= version:
                self._admit(use, means - before)
        self._pending = [use for use in self._pending if use.step > version]
        self._averages = AVERAGE_DECAY * before + (1 - AVERAGE_DECAY) * means
        return self._averages

    def _admit(self, use: Use, credit: Floats) -> None:
        """Eq 21: a vector joins if it keeps its distance from the others, and may displace its parent alone."""
        newcomer = Member(use.weights, credit.tolist(), use.step)
        distances = np.linalg.norm(np.array([member.weights for member in self.members]) - use.weights, axis=1)
        if distances.min() == 0:
            self.members[int(distances.argmin())] = newcomer
            return
        near = np.flatnonzero(distances < self._settings.spacing)
        if not len(near):
            self.members.append(newcomer)
            self._prune()
        elif len(near) == 1 and (parent := self.members[near[0]]).weights == use.parent:
            dominated = np.all(parent.credit >= credit) and np.any(parent.credit > credit)
            self.members[near[0]] = parent if dominated else newcomer

    def _prune(self) -> None:
        """Of the two members that point most alike, the one with less credit goes."""
        while len(self.members) > self._settings.frontier_size:
            weights = np.array([member.weights for member in self.members])
            unit = weights / np.linalg.norm(weights, axis=1, keepdims=True)
            pair = divmod(int((unit @ unit.T - 2 * np.eye(len(unit))).argmax()), len(unit))
            del self.members[min(pair, key=lambda index: sum(self.members[index].credit))]

    def _direction(self, step: int) -> Floats:
        """Uniform among unit vectors whose entries sum to 0."""
        normal = np.random.default_rng(stable_hash(self._seed, "trial", step)).normal(size=len(self.members[0].weights))
        normal -= normal.mean()
        return normal / np.linalg.norm(normal)

    def state(self) -> dict[str, Any]:
        return {
            "members": [asdict(member) for member in self.members],
            "pending": [asdict(use) for use in self._pending],
            "averages": None if self._averages is None else self._averages.tolist(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.members = [Member(**member) for member in state["members"]]
        self._pending = [Use(**use) for use in state["pending"]]
        self._averages = None if state["averages"] is None else np.array(state["averages"])
