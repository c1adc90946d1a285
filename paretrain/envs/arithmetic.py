"""Generated problems whose difficulty is known, for seeing whether a model learns when to think."""

import random
import re
from abc import ABC, abstractmethod
from itertools import accumulate, cycle, islice

from paretrain.core import Pair, Problem, UserError, Verdict, stable_hash
from paretrain.envs.numbers import grade_number
from paretrain.envs.task import Splits


class Generated(ABC):
    """Each split is drawn, with repeats, from its own part of all the problems, and has the same mix of difficulty."""

    difficulties: tuple[int, ...]
    sizes: dict[str, int]

    @abstractmethod
    def draw(self, generator: random.Random, difficulty: int) -> tuple[str, str, int]:
        """A question, its reasoning and its answer."""

    def load(self, data: str | None, eval_data: str | None) -> Splits:
        if data is not None or eval_data is not None:
            raise UserError("this task generates its problems and reads no file; drop the file or set task.name=gsm8k")
        return Splits(self._split("train"), self._split("validation"), self._split("test"))

    def prompt(self, question: str) -> str:
        return question

    def identify(self, question: str) -> str:
        return re.sub(r"\s", "", question)

    def _split(self, name: str) -> list[Problem]:
        generator = random.Random(name)
        problems = []
        for difficulty in islice(cycle(self.difficulties), self.sizes[name]):
            while True:
                question, reasoning, answer = self.draw(generator, difficulty)
                id_ = self.identify(question)
                if {0: "test", 1: "test", 2: "validation"}.get(stable_hash(id_) % 20, "train") == name:
                    break
            prompt, gold = self.prompt(question), str(answer)
            problems.append(Problem(id_, prompt, gold, difficulty, Pair(prompt, reasoning, gold, gold)))
        return problems


class Arithmetic(Generated):
    """`0+3-1=`: a digit, then 1 to 8 steps of plus or minus 1 to 3, modulo 10. The reasoning is `0+3=3-1=2`."""

    difficulties = (1, 2, 3, 8, 2, 3, 4, 2, 3, 1, 7, 2, 3, 5, 2, 3, 1, 6, 2, 3)
    sizes = {"train": 48_000, "validation": 400, "test": 2000}  # noqa: RUF012

    def draw(self, generator: random.Random, difficulty: int) -> tuple[str, str, int]:
        start, steps = generator.randrange(10), generator.choices((-3, -2, -1, 1, 2, 3), k=difficulty)
        totals = [total % 10 for total in accumulate(steps, initial=start)][1:]
        reasoning = "".join(f"{step:+}={total}" for step, total in zip(steps, totals, strict=True))
        return f"{start}{''.join(f'{step:+}' for step in steps)}=", f"{start}{reasoning}", totals[-1]

    def grade(self, problem: Problem, text: str) -> Verdict:
        answer = text.strip()
        if not re.fullmatch(r"[0-9]", answer):
            return Verdict("no_answer")
        return Verdict("correct" if answer == problem.answer else "wrong", answer, len(text.rstrip()))


class Sums(Generated):
    """`19 + 7 - 2`: 2 to 5 terms, for a pretrained model. The reasoning is the running totals."""

    difficulties = (2, 3, 2, 4, 2, 5)
    sizes = {"train": 12_000, "validation": 300, "test": 1200}  # noqa: RUF012

    def draw(self, generator: random.Random, difficulty: int) -> tuple[str, str, int]:
        total = generator.randint(10, 60)
        question, lines = str(total), []
        for _ in range(difficulty - 1):
            term = generator.randint(1, 9)
            sign = generator.choice("+-") if term <= total else "+"
            after = total + term if sign == "+" else total - term
            question += f" {sign} {term}"
            lines.append(f"{total} {sign} {term} = {after}")
            total = after
        return question, "\n".join(lines), total

    def prompt(self, question: str) -> str:
        return f"What is {question.removeprefix('What is ').removesuffix('?')}?"

    def identify(self, question: str) -> str:
        return super().identify(question).removeprefix("Whatis").removesuffix("?")

    def grade(self, problem: Problem, text: str) -> Verdict:
        return grade_number(problem.answer, text)
