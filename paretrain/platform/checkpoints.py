"""A run's checkpoints. Each appears whole, by one rename, and an old one goes only after the new one is there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paretrain.core import UserError
from paretrain.platform.files import PARTIAL, atomically, read_json, remove, write_json

STATE = "state.json"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.reference = folder / "reference"
        """The weights after the warm-up. All later checkpoints share them."""

    def all(self) -> list[Path]:
        """Oldest first."""
        return [*sorted(self._folder.glob("warmup-*")), *sorted(self._folder.glob("step-*"))]

    def of_step(self, step: int, stage: str = "step") -> Path:
        return self._folder / f"{stage}-{step:06}"

    @contextmanager
    def writing(self, path: Path, state: dict[str, Any], keep: int) -> Iterator[Path]:
        """Yields the folder for the learner's files."""
        for left in self._folder.glob(f".*{PARTIAL}"):
            remove(left)
        with atomically(path) as partial:
            partial.mkdir()
            yield partial
            write_json(partial / STATE, {"format": 1, **state, "files": _sizes(partial)})
        for old in self.all()[: self.all().index(path) + 1][:-keep]:
            remove(old.rename(old.with_name(f".{old.name}{PARTIAL}")))

    def newest(self, notify: Callable[[str], None]) -> Checkpoint | None:
        """The newest one that is whole."""
        for path in reversed(self.all()):
            try:
                state = read_json(path / STATE)
            except (OSError, ValueError):
                state = None
            if state and state["files"].items() <= _sizes(path).items():
                return Checkpoint(path, state)
            notify(f"checkpoint {path.name} is damaged and is passed over")
        if self.all():
            raise UserError(f"every checkpoint in {self._folder} is damaged; restore one, or give another --out")
        return None


def _sizes(folder: Path) -> dict[str, int]:
    return {str(file.relative_to(folder)): file.stat().st_size for file in sorted(folder.rglob("*")) if file.is_file()}
