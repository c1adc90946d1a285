import json
import pickle
from pathlib import Path

import pytest

from paretrain.core import Pair, UserError
from paretrain.envs.gsm8k import Gsm8k

TRAIN = Path(__file__).parents[3] / "shared" / "data" / "gsm8k" / "train.jsonl"


def load(folder, *rows):
    path = folder / "a.jsonl"
    path.write_text("\n".join(json.dumps({"question": question, "answer": answer}) for question, answer in rows))
    return Gsm8k().load(None, str(path))


def test_a_worked_solution(tmp_path):
    task = pickle.loads(pickle.dumps(Gsm8k()))
    (problem,) = load(tmp_path, ("How many?", "Each has 500.\n\nSo 2*500 = <<2*500=1000>>1,000.\n#### 1,000")).test
    assert (problem.id, problem.answer, problem.difficulty) == (task.identify("how  many?"), "1000", 2)
    assert problem.prompt == task.prompt("How many?") == "How many?\nGive the final number after ####."
    assert problem.worked == Pair(problem.prompt, "Each has 500.\nSo 2*500 = 1,000.", "#### 1000", "#### 1000")
    assert [task.grade(problem, text).outcome for text in ("#### 1,000", "#### 1")] == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("given", "gold"), [(72, "72"), (72.0, "72"), (1e-7, "0.0000001"), ("#### $2.50", "2.5"), ("2/6", "1/3"), (0, "0")]
)
def test_a_bare_number(tmp_path, given, gold):
    (problem,) = load(tmp_path, ("q", given)).test
    assert (problem.answer, problem.difficulty, problem.worked) == (gold, None, None)


def test_difficulty_is_capped(tmp_path):
    assert load(tmp_path, ("q", "step\n" * 12 + "#### 1")).test[0].difficulty == 8


def test_equal_golds_are_no_conflict_and_the_worked_copy_stays(tmp_path):
    (problem,) = load(tmp_path, ("Q", 1000.0), ("q", "Count.\n#### 1,000")).test
    assert problem.worked.reasoning == "Count."


def test_unusable_rows_are_listed(tmp_path):
    splits = load(tmp_path, ("a", 1), ("b", "many"), ("c", "So it is 5"), ("d", None), ("e", "99e99"), ("", 1))
    assert [problem.answer for problem in splits.test] == ["1"]
    assert "not a number" in splits.notices[0]
    assert "(line 2, line 3, line 4, line 5)" in splits.notices[0]
    assert "an empty question (line 6)" in splits.notices[1]


@pytest.mark.parametrize(("doubt", "sign"), [("1,125", "2,5"), ("1.250", "1.234.567")])
def test_decimal_commas_are_not_guessed(tmp_path, doubt, sign):
    with pytest.raises(UserError, match=f"line 1: {doubt} is ambiguous, because line 2 has {sign}"):
        load(tmp_path, ("a", doubt), ("b", sign))


def test_no_data():
    with pytest.raises(UserError, match=r"set task\.data .*grade-school-math"):
        Gsm8k().load(None, None)


@pytest.mark.skipif(not TRAIN.exists(), reason="needs GSM8K")
def test_every_published_gold_passes_as_its_own_answer():
    task = Gsm8k()
    splits = task.load(str(TRAIN), None)
    problems = splits.train + splits.validation + splits.test
    assert (len(problems), splits.notices) == (4502, [])
    for problem in problems:
        assert "<<" not in problem.worked.reasoning
        assert task.grade(problem, problem.worked.short_answer).outcome == "correct"
        assert task.grade(problem, "").outcome == "no_answer"
