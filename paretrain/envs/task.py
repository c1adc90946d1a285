"""What a task is."""

from dataclasses import dataclass, field
from typing import Protocol

from paretrain.core import Problem, Verdict


@dataclass(frozen=True)
class Splits:
    """No problem is in two of these."""

    train: list[Problem]
    validation: list[Problem]
    test: list[Problem]
    notices: list[str] = field(default_factory=list)
    """What the user should know, such as rows that were left out and why."""


class Task(Protocol):
    def load(self, data: str | None, eval_data: str | None) -> Splits:
        """Read or generate the problems. The splits do not depend on the run's seed or on the order of rows.

        Test problems are all of `eval_data` if it is given, and otherwise held out from `data`.
        """

    def prompt(self, question: str) -> str:
        """The prompt for a bare question."""

    def identify(self, question: str) -> str:
        """The `Problem.id` that a bare question has."""

    def grade(self, problem: Problem, text: str) -> Verdict:
        """Judge a final answer. `text` never holds the reasoning."""
