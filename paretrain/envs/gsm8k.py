"""Word problems with one numeric answer, in the layout of GSM8K."""

import re
from decimal import Decimal
from fractions import Fraction

from paretrain.core import Pair, Problem, UserError, Verdict
from paretrain.envs.numbers import grade_number, parse_number
from paretrain.envs.splits import UnusableRow, load_splits, problem_id
from paretrain.envs.tables import Column, Row, read_rows
from paretrain.envs.task import Splits

COLUMNS = (Column("question", ("problem", "prompt")), Column("answer"))
INSTRUCTION = "Give the final number after ####."
MAX_DIFFICULTY = 8
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_DECIMAL_COMMA = re.compile(r"-?(?:[\d.]+,(?:\d{1,2}|\d{4,})|\d{1,3}(?:\.\d{3}){2,})")
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


class Gsm8k:
    def load(self, data: str | None, eval_data: str | None) -> Splits:
        if not data and not eval_data:
            raise UserError(
                "The gsm8k task has no data: set task.data to a file with the columns question and answer, "
                "such as train.jsonl from https://github.com/openai/grade-school-math."
            )
        return load_splits(data, eval_data, _read, self._problem)

    def prompt(self, question: str) -> str:
        return f"{_bare(question)}\n{INSTRUCTION}"

    def identify(self, question: str) -> str:
        return problem_id(_bare(question))

    def grade(self, problem: Problem, text: str) -> Verdict:
        return grade_number(problem.answer, text)

    def _problem(self, row: Row) -> Problem:
        question = row.cells["question"]
        if not question:
            raise UnusableRow("an empty question")
        solution, _, gold = row.cells["answer"].rpartition("####")
        value = parse_number(gold)
        answer = "" if value is None else _spell(value)
        if parse_number(answer) is None:  # As the grader will read it: 1e99 is too long once written out.
            raise UnusableRow("an answer that is not a number such as 1234.5, alone or after ####")
        prompt = self.prompt(question)
        steps = [line.strip() for line in _CALCULATOR_NOTE.sub("", solution).split("\n") if line.strip()]
        worked = Pair(prompt, "\n".join(steps), f"#### {answer}", f"#### {answer}") if steps else None
        return Problem(self.identify(question), prompt, answer, min(len(steps), MAX_DIFFICULTY) or None, worked)


def _bare(question: str) -> str:
    """A prompt copied from a run's samples is the same problem as its question."""
    return question.strip().removesuffix(INSTRUCTION).strip()


def _read(path: str) -> list[Row]:
    """A gold of 2,5 is merely left out, but beside it a gold of 1.250 would be misread without a word."""
    rows = read_rows(path, COLUMNS)
    golds = {row.cells["answer"].rpartition("####")[2].strip(): row for row in rows}
    sign = next(filter(_DECIMAL_COMMA.fullmatch, golds), None)
    if sign and (doubt := next(filter(_EITHER_WAY.fullmatch, golds), None)):
        raise UserError(
            f"{golds[doubt].where}: {doubt} is ambiguous, because {golds[sign].place} has {sign[:30]}; "
            "write every answer with a decimal point and no thousands marks, as in 1234.5."
        )
    return rows


def _spell(value: Fraction) -> str:
    """One spelling for each value, so that 1,000 and 1000.0 are the same gold: a decimal if that is exact."""
    decimal = Decimal(value.numerator) / value.denominator
    return f"{decimal:f}" if decimal == value else str(value)
