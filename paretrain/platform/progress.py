"""Progress on standard error: a live display on a terminal, and a line now and then in a log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, TaskID, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.table import Table
from rich.text import Text

from paretrain.core import MODES, Metrics

LOG_SECONDS = 10
BY_MODE = ("accuracy", "efficiency", "calibration", "tokens", "kl", "entropy", "logprob_gap")
OVERALL = ("loss", "grad_norm", "think_share", "think_penalty", "control_weight")


class Progress:
    def __init__(self) -> None:
        self.notices: list[str] = []
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = TextColumn("{task.description:12}"), BarColumn(), MofNCompleteColumn()
        self._bars = Bars(*columns, TimeElapsedColumn(), TimeRemainingColumn(), console=self._console)
        self._bar: TaskID | None = None
        self._row: Metrics = {}
        self._seconds: Metrics = {}
        self._logged = 0.0
        self._live = Live(console=self._console, get_renderable=self._render, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._live.stop()

    def notify(self, message: str) -> None:
        """Tell the user something that the summary keeps too."""
        if message not in self.notices:
            self.notices.append(message)
        self.say(f"note: {message}")

    def say(self, message: str) -> None:
        self._console.print(message)

    def stage(self, name: str, total: int | None = None, done: int = 0) -> None:
        if self._bar is not None:
            self._bars.remove_task(self._bar)
        self._bar = self._bars.add_task(name, total=total, completed=done)
        self._row, self._seconds, self._logged = {}, {}, 0.0
        if total is None and not self._console.is_terminal:
            self.say(name)

    def resize(self, total: int) -> None:
        assert self._bar is not None
        self._bars.update(self._bar, total=total)

    def advance(self, count: int, row: Metrics | None = None, seconds: Metrics | None = None) -> None:
        assert self._bar is not None
        self._bars.advance(self._bar, count)
        self._row, self._seconds = row or {}, seconds or {}
        task = self._bars.tasks[0]
        if not self._console.is_terminal and (task.finished or time.monotonic() - self._logged >= LOG_SECONDS):
            self._logged = time.monotonic()
            figures = _listed({name: self._row.get(name) for name in ("accuracy", "tokens", *OVERALL)})
            self.say(f"{task.description} {task.completed:.0f}/{task.total}  {figures}".rstrip())

    def _render(self) -> RenderableType:
        row, seconds = self._row, self._seconds
        parts: list[RenderableType] = [self._bars]
        if "accuracy" in row:
            table = Table("", *BY_MODE, box=None)
            for label, prefix in (("all", ""), *((mode, f"{mode}/") for mode in MODES)):
                table.add_row(label, *(_shown(row.get(prefix + name)) for name in BY_MODE))
            parts.append(table)
        weights = {name.removeprefix("weight/"): value for name, value in row.items() if name.startswith("weight/")}
        lines = {"": {name: row.get(name) for name in OVERALL}, "weights: ": weights, "seconds: ": seconds}
        return Group(*parts, *(Text(label + text) for label, values in lines.items() if (text := _listed(values))))


def _shown(value: object) -> str:
    return "-" if value is None else f"{value:.3g}" if isinstance(value, float) and abs(value) < 999 else f"{value:.0f}"


def _listed(values: Metrics) -> str:
    return "  ".join(f"{name} {_shown(value)}" for name, value in values.items() if value is not None)
