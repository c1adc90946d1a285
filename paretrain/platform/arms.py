"""Run the arms of an evaluation on the rollout workers. Every arm gets the same problems and the same seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from paretrain.actors.pools import Pools
from paretrain.core import Group, Mode, Prompted, stable_hash
from paretrain.platform.job import eval_sampling
from paretrain.platform.progress import Progress
from paretrain.settings import Recipe

HYBRID_ARMS: dict[str, Mode | None] = {"hybrid": None, "think": "think", "short": "short"}

CHUNK = 1024
"""Problems a call to each worker, so that progress shows and no reply is huge."""


def run_arms(
    arms: dict[str, Mode | None],
    pools: Pools,
    problems: Sequence[Prompted],
    recipe: Recipe,
    progress: Progress,
    version: int = 0,
) -> dict[str, list[Group]]:
    """`arms` gives each arm's name and the mode that it forces."""
    results: dict[str, list[Group]] = {name: [] for name in arms}
    for name, mode in arms.items():
        progress.stage(f"eval {name}", len(problems))
        for groups in sample_arm(mode, pools, problems, recipe, version):
            results[name] += groups
            progress.advance(len(groups))
    return results


def sample_arm(
    mode: Mode | None, pools: Pools, problems: Sequence[Prompted], recipe: Recipe, version: int = 0
) -> Iterator[list[Group]]:
    sampling = replace(eval_sampling(recipe), mode=mode)
    size = CHUNK * recipe.rollout.workers
    for start in range(0, len(problems), size):
        chunk = problems[start : start + size]
        sampled = pools.sample(chunk, recipe.eval.samples, sampling, stable_hash(recipe.seed, "eval"), start)
        yield pools.score(chunk, sampled, version)
