"""The driver's handle on the frontier actor, which holds the weighting state of whichever method runs."""

from collections.abc import Sequence
from typing import Any

import ray

from paretrain.actors.pools import results
from paretrain.algorithms.mago import Mago, Weighting
from paretrain.core import Group, Metrics
from paretrain.settings import Recipe


class FrontierActor:
    def __init__(self, recipe: Recipe) -> None:
        self._actor: Any = ray.remote(num_cpus=0)(Mago).remote(recipe.method, recipe.rollout.max_tokens, recipe.seed)

    def close(self) -> None:
        ray.kill(self._actor)

    def weigh(self, groups: Sequence[Group], step: int) -> tuple[list[Weighting], Metrics]:
        version = min(group.version for group in groups)
        weightings, metrics = self._get(self._actor.weigh.remote([group.scores for group in groups], step, version))
        return weightings, metrics

    def set_budget(self, tokens: float) -> None:
        self._get(self._actor.set_budget.remote(tokens))

    def state(self) -> dict[str, Any]:
        return dict(self._get(self._actor.state.remote()))

    def restore(self, state: dict[str, Any]) -> None:
        self._get(self._actor.restore.remote(state))

    @staticmethod
    def _get(reference: Any) -> Any:
        return results("the frontier actor", [reference])[0]
