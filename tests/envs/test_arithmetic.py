import re
from collections import Counter

import pytest

from paretrain.core import Problem, UserError
from paretrain.envs.arithmetic import Arithmetic, Sums


@pytest.fixture(scope="module", params=[Arithmetic, Sums])
def loaded(request):
    return request.param(), request.param().load(None, None)


def test_no_problem_is_in_two_splits(loaded):
    train, validation, test = (
        {p.id for p in split} for split in (loaded[1].train, loaded[1].validation, loaded[1].test)
    )
    assert not train & validation
    assert not (train | validation) & test


def test_every_split_has_the_same_mix_of_difficulty(loaded):
    task, splits = loaded
    for split in (splits.train, splits.validation, splits.test):
        times = len(split) // len(task.difficulties)
        assert Counter(problem.difficulty for problem in split) == Counter(task.difficulties * times)


def test_answers_and_worked_solutions_are_right(loaded):
    task, splits = loaded
    for problem in splits.test:
        total = sum(map(int, re.findall(r"[+-]?\d+", problem.id)))
        assert int(problem.answer) == (total % 10 if isinstance(task, Arithmetic) else total)
        assert problem.worked.reasoning.endswith(problem.answer)
        assert task.grade(problem, problem.worked.short_answer).outcome == "correct"


@pytest.mark.parametrize(
    ("text", "outcome"), [(" 2\n", "correct"), ("3", "wrong"), ("", "no_answer"), ("2+0=2", "no_answer")]
)
def test_arithmetic_takes_one_digit_so_short_mode_cannot_smuggle_in_reasoning(text, outcome):
    assert Arithmetic().grade(Problem("", "0+3-1=", "2"), text).outcome == outcome


def test_a_file_is_refused_and_not_ignored():
    with pytest.raises(UserError, match="reads no file"):
        Arithmetic().load("mine.jsonl", None)
