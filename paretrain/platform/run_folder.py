"""The run folder: who may write to it, and what lies where. docs/run-folder.md describes the files."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from paretrain.core import Metrics, UserError
from paretrain.platform import recipe as recipes
from paretrain.platform.checkpoints import Checkpoints
from paretrain.platform.files import read_json, remove, sync, write_json, write_text
from paretrain.settings import Recipe

MARKER = ".paretrain-run"
"""Tells a run folder from a folder of the user's that has files of the same names. It is also the lock."""

LOGS = ("warmup", "metrics", "timings")

MAY_CHANGE = (
    *("steps", "checkpoint.", "eval.", "scorer.", "rollout.workers", "rollout.cache_gb", "rollout.max_logprob_gap"),
    *("learner.workers", "learner.zero", "learner.offload", "learner.micro_batch_tokens"),
    *("learner.activation_checkpointing", "task.data", "task.eval_data", "warmup.data"),
)
"""What does not alter the steps already taken. A data file may move, since its contents are compared instead."""


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.model = self.path / "model"
        self.base = self.path / "base"
        self.summary = self.path / "summary.json"
        self.samples = self.path / "samples"
        self.eval_samples = self.samples / "eval.parquet"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.marker = self.path / MARKER
        self._inputs = self.path / "inputs.json"
        self._trained = self.path / "trained_on.json"

    def exists(self) -> bool:
        return self.marker.is_file()

    def recipe(self) -> Recipe:
        """From our own copy, since people edit recipe.yaml and train with it again."""
        return Recipe.model_validate(read_json(self._inputs)["recipe"])

    def revision(self) -> str | None:
        """The hub's commit that the run was started from."""
        return read_json(self._inputs)["revision"] if self.has_progress() else None

    def trained_on(self) -> set[str]:
        return set(read_json(self._trained))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other commands. If we made it and then never begin, it goes again."""
        try:
            made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            if not made and not self.exists() and (self.path.is_file() or any(self.path.iterdir())):
                raise UserError(f"{self.path} holds something that is not a run; give --out a new or empty folder")
            self.path.mkdir(parents=True, exist_ok=True)
            self.marker.touch()
            lock = FileLock(self.marker, timeout=0)
            lock.acquire()
        except Timeout:
            raise UserError(f"another command is running in {self.path}; wait for it, or give another --out") from None
        except OSError as error:
            raise UserError(f"cannot write to {self.path} ({error.strerror}); give another --out") from None
        try:
            yield
        finally:
            if set(self.path.iterdir()) <= {self.base, self.marker}:
                for ours in (self.base, self.marker):
                    remove(ours)
                for folder in made:
                    with suppress(OSError):  # another command may have put something there since
                        folder.rmdir()
            lock.release()

    def has_progress(self) -> bool:
        return bool(self.checkpoints.all()) or self.model.exists()

    def check_recipe(self, recipe: Recipe) -> None:
        """Only a run that has saved nothing yet can start again with any recipe."""
        if not self.has_progress():
            return
        old, new = (dict(recipes.flatten(each.model_dump())) for each in (self.recipe(), recipe))
        for key, value in old.items():
            if new[key] != value and not key.startswith(MAY_CHANGE):
                raise UserError(
                    f"{self.path} was started with {key}={value}, not {new[key]}; "
                    "resume with the same recipe, or give another --out"
                )

    def check_inputs(self, inputs: dict[str, str]) -> None:
        if self.has_progress():
            for name, fingerprint in read_json(self._inputs)["fingerprints"].items():
                if inputs[name] != fingerprint:
                    raise UserError(f"{name} changed since {self.path} was started; restore it, or give another --out")

    def is_finished(self, recipe: Recipe, test_fingerprint: str) -> bool:
        if not self.summary.exists() or read_json(self.summary)["test_fingerprint"] != test_fingerprint:
            return False
        old = self.recipe()
        return (old.steps, old.eval) == (recipe.steps, recipe.eval)

    def begin(
        self,
        recipe: Recipe,
        revision: str | None,
        inputs: dict[str, str],
        trained_on: Iterable[str],
        logs: dict[str, int],
    ) -> None:
        """Record what is about to run, and cut the logs back to the sizes that they had at the checkpoint."""
        self._set_aside_results()
        write_json(self._inputs, {"recipe": recipe.model_dump(), "revision": revision, "fingerprints": inputs})
        write_json(self._trained, sorted(set(trained_on)))
        write_text(self.path / "recipe.yaml", yaml.safe_dump(recipe.model_dump(), sort_keys=False))
        for name in LOGS:
            self._log(name).touch()
            os.truncate(self._log(name), min(logs.get(name, 0), self._log(name).stat().st_size))

    def _set_aside_results(self) -> None:
        """A run that goes on keeps what it had reached, with whatever the user has put beside the model."""
        if results := [path for path in (self.summary, self.eval_samples, self.model) if path.exists()]:
            folders = (self.path / "earlier" / str(number) for number in count(1))
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir(parents=True)
            for path in results:
                path.rename(folder / path.name)

    def append(self, log: str, row: Metrics) -> None:
        plain: dict[str, Any] = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
        }
        with self._log(log).open("a", encoding="utf-8") as file:
            file.write(json.dumps(plain) + "\n")

    def log_sizes(self) -> dict[str, int]:
        for name in LOGS:
            sync(self._log(name))
        return {name: self._log(name).stat().st_size for name in LOGS}

    def _log(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"


def run_of(model: str) -> RunFolder | None:
    """The run that `model` is, or whose exported model it is."""
    run = RunFolder(model)
    if run.exists():
        return run
    parent = RunFolder(run.path.parent)
    return parent if parent.exists() and parent.model == run.path else None


def model_folder(model: str) -> str:
    """A run stands for the model that it exported. Anything else is left as it is."""
    run = RunFolder(model)
    if not run.exists():
        return model
    if not run.model.exists():
        raise UserError(f"the run in {model} has no model yet; finish it with the command that started it")
    return str(run.model)
