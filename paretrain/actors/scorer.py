"""A member of the scorer pool: it reads responses and grades their final answers."""

from collections.abc import Sequence

from paretrain.core import Candidate, Problem, Score, Verdict
from paretrain.envs.task import Task
from paretrain.models.reader import Reader


class Scorer:
    def load(self, task: Task, reader: Reader) -> None:
        self._task, self._reader = task, reader

    def score(self, groups: Sequence[tuple[Problem, list[Candidate]]]) -> list[list[tuple[Score, str]]]:
        """The score and the text of every candidate. A grader that raises stops the run; it never becomes a zero."""
        return [[self._score(problem, candidate) for candidate in candidates] for problem, candidates in groups]

    def _score(self, problem: Problem, candidate: Candidate) -> tuple[Score, str]:
        reading = self._reader.read(candidate)
        verdict = Verdict("no_answer") if reading.answer is None else self._task.grade(problem, reading.answer)
        confidence = 0.0
        if reading.answer_start is not None and verdict.end is not None:
            # Eq 9, at the answer's last token. At the stop token the model is always sure.
            last = self._reader.token_at(candidate, reading.text, reading.answer_start + verdict.end)
            confidence = float(candidate.top_probs[last])
        objectives = {"accuracy": float(verdict.outcome == "correct"), "tokens": float(len(candidate.tokens))}
        return Score(objectives, reading.mode, verdict.outcome, confidence), reading.text
