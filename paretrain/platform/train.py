"""`paretrain train`: check everything that is quick to check, and only then import torch and start Ray."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from paretrain.core import Pair, UserError
from paretrain.envs.pairs import read_pairs
from paretrain.envs.registry import TASKS
from paretrain.envs.task import Splits, Task
from paretrain.models.source import Source, locate
from paretrain.platform import recipe as recipes
from paretrain.platform.files import atomically, read_json
from paretrain.platform.progress import Progress
from paretrain.platform.run_folder import RunFolder, model_folder, run_of
from paretrain.settings import Recipe

SCRATCH = "scratch"


def train(recipe: str | Path, *overrides: str, out: str | Path) -> dict[str, Any]:
    """Train a model into the folder `out`, or resume the run that is there, and return its summary."""
    settings = resolved(recipes.load(recipe, overrides))
    run = RunFolder(out)
    with run.claimed(), Progress() as progress:
        run.check_recipe(settings)
        checkpoint = run.checkpoints.newest(progress.notify)
        if checkpoint and (done := checkpoint.state["position"]["step"] or 0) > settings.steps:
            raise UserError(
                f"{run.path} has already taken {done} steps; set steps to that or more, or give another --out"
            )
        source = None if settings.model == SCRATCH else locate(settings.model, run.revision())
        parent = None if source is None else run_of(settings.model)
        inherited = parent.trained_on() if parent else set()
        task, splits, from_file = _read_data(settings, inherited, progress)

        progress.stage("preparing")
        from paretrain.actors.process import settle
        from paretrain.platform.job import prepare

        settle()
        pairs = None if from_file is None else [pair for _, pair in from_file]
        job = prepare(settings, source or _scratch(run, settings.seed), task, splits, pairs, progress.notify)
        run.check_inputs(job.fingerprints)
        if run.is_finished(settings, job.test_fingerprint()):
            progress.say(f"{run.path} is finished already")
            return dict(read_json(run.summary))
        if checkpoint is None and run.has_progress():
            raise UserError(f"{run.path} holds a model but no checkpoint to go on from; give another --out")

        from paretrain.platform.launch import launch

        trained_on = [*inherited, *(problem.id for problem in splits.train), *(id_ for id_, _ in from_file or [])]
        return launch(job, run, checkpoint, trained_on, progress)


def resolved(recipe: Recipe) -> Recipe:
    """With absolute paths, which mean the same in every process and from any folder."""

    def absolute(path: str | None) -> str | None:
        return path and str(Path(path).expanduser().resolve())

    values = recipe.model_dump()
    for section, key in (("task", "data"), ("task", "eval_data"), ("warmup", "data")):
        values[section][key] = absolute(values[section][key])
    if recipe.model != SCRATCH and Path(recipe.model).expanduser().is_dir():
        values["model"] = absolute(model_folder(recipe.model))
    return Recipe.model_validate(values)


def load_task(recipe: Recipe, trained_on: set[str], progress: Progress) -> tuple[Task, Splits]:
    """Problems that an earlier run trained this model on are not among the test problems."""
    task = TASKS[recipe.task.name]()
    splits = task.load(recipe.task.data, recipe.task.eval_data)
    for notice in splits.notices:
        progress.notify(notice)
    unseen = [problem for problem in splits.test if problem.id not in trained_on]
    if not unseen:
        raise UserError("the model's run trained on every one of the test problems; give a file of others to test on")
    if left_out := len(splits.test) - len(unseen):
        progress.notify(f"{left_out} of {len(splits.test)} test problems are left out: the model's run trained on them")
    return task, replace(splits, test=unseen)


def _read_data(
    recipe: Recipe, inherited: set[str], progress: Progress
) -> tuple[Task, Splits, list[tuple[str, Pair]] | None]:
    task, splits = load_task(recipe, inherited, progress)
    if not splits.train:
        raise UserError("there are no problems to train on; set task.data to a file")
    if recipe.warmup.data is None:
        return task, splits, None
    pairs = read_pairs(recipe.warmup.data, task)
    held_out = {problem.id for problem in splits.validation + splits.test}
    kept = [(id_, pair) for id_, pair in pairs if id_ not in held_out]
    if len(kept) < len(pairs):
        progress.notify(
            f"{len(pairs) - len(kept)} of {len(pairs)} warm-up pairs are left out: their problems are held out"
        )
    return task, splits, kept


def _scratch(run: RunFolder, seed: int) -> Source:
    from paretrain.models.scratch import create

    if not run.has_progress():
        with atomically(run.base) as folder:
            create(folder, seed)
    return locate(str(run.base))
