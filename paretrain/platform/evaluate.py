"""`paretrain eval`: measure a run, a folder or a hub model on a task."""

from contextlib import closing
from pathlib import Path
from typing import Any

from paretrain.core import Mode, UserError
from paretrain.envs.registry import TASKS
from paretrain.models.source import locate
from paretrain.platform import recipe as recipes
from paretrain.platform.progress import Progress
from paretrain.platform.run_folder import model_folder, run_of
from paretrain.platform.train import load_task, resolved
from paretrain.settings import Recipe

KEYS = (
    "seed",
    "eval.",
    "modes.",
    "scorer.",
    "learner.precision",
    "rollout.max_",
    "rollout.workers",
    "rollout.cache_gb",
)
"""The recipe keys that bear on sampling from a model."""


def eval(model: str | Path, *overrides: str, task: str | None = None, data: str | Path | None = None) -> dict[str, Any]:
    """Evaluate on all of `data`, or else on the task's test problems. A run's own training problems never count."""
    run = run_of(str(model))
    recipe = resolved(sampling_recipe(str(model), overrides, task, data))
    source = locate(recipe.model)
    with Progress() as progress:
        grader, splits = load_task(recipe, run.trained_on() if run else set(), progress)

        progress.stage("starting")
        from paretrain.actors.pools import Pools
        from paretrain.algorithms.evaluation import summarise
        from paretrain.models.support import check_config
        from paretrain.platform.arms import HYBRID_ARMS, run_arms
        from paretrain.platform.cluster import connected, fetch_weights
        from paretrain.platform.job import encode, open_chat

        chat = open_chat(source, recipe)
        prompted = encode(chat, splits.test, recipe, "test", progress.notify)[: recipe.eval.problems]
        check_config(chat.config, max(len(prompt) for _, prompt in prompted) + recipe.rollout.max_tokens)
        fetch_weights(source, progress)
        modes: dict[str, Mode | None] = HYBRID_ARMS if chat.modes else {"plain": None}
        with (
            connected(0, recipe.rollout.workers, recipe.scorer.workers) as placement,
            closing(Pools(placement, recipe.rollout.cache_gb)) as pools,
        ):
            pools.load(chat.spec(placement.precision(recipe.learner.precision)), grader, chat.reader())
            arms = run_arms(modes, pools, prompted, recipe, progress)
        return {"format": 1, "task": recipe.task.name, **summarise(arms), "notices": progress.notices}


def sampling_recipe(model: str, overrides: tuple[str, ...], task: str | None, data: str | Path | None = None) -> Recipe:
    """A run brings its own task and settings; any other model gets the defaults."""
    run = run_of(model)
    values: dict[str, Any] = {}
    if run is not None:
        model_folder(model)  # raises if the run is not finished
        own = run.recipe()
        keys = (*KEYS, "task.") if task in (None, own.task.name) else KEYS
        values = {key: value for key, value in recipes.flatten(own.model_dump()) if key.startswith(keys)}
    elif task is None:
        raise UserError(f"give --task, one of {', '.join(TASKS)}")
    values |= {"model": model} | ({"task.name": task} if task else {})
    if data is not None:
        values |= {"task.data": None, "task.eval_data": str(data)}
    recipe = recipes.build(values, overrides)
    for override in overrides:
        if not override.startswith(KEYS):
            raise UserError(
                f"{override.partition('=')[0]} has no bearing on this command; docs/commands.md lists what has"
            )
    return recipe
