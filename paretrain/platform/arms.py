"""Run the arms of an evaluation on the rollout workers. Every arm gets the same problems and the same seeds."""

from collections.abc import Sequence
from dataclasses import replace

from paretrain.actors.pools import Pools
from paretrain.core import Group, Mode, Prompted, stable_hash
from paretrain.platform.job import eval_sampling
from paretrain.platform.progress import Progress
from paretrain.settings import Recipe

HYBRID_ARMS: dict[str, Mode | None] = {"hybrid": None, "think": "think", "short": "short"}

CHUNK = 1024
"""Problems a call to each worker, so that progress shows and no reply is huge."""


def run_arm(
    pools: Pools,
    problems: Sequence[Prompted],
    recipe: Recipe,
    mode: Mode | None = None,
    version: int = 0,
    progress: Progress | None = None,
) -> list[Group]:
    sampling = replace(eval_sampling(recipe), mode=mode)
    size = CHUNK * recipe.rollout.workers
    groups: list[Group] = []
    for start in range(0, len(problems), size):
        chunk = problems[start : start + size]
        sampled = pools.sample(chunk, recipe.eval.samples, sampling, stable_hash(recipe.seed, "eval"), start)
        groups += pools.score(chunk, sampled, version)
        if progress:
            progress.advance(len(chunk))
    return groups
