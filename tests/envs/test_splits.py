import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretrain.core import Problem, UserError
from paretrain.envs.splits import UnusableRow, load_splits, problem_id
from paretrain.envs.tables import Row


def parse(row):
    if not row.cells["answer"]:
        raise UnusableRow("no answer")
    return Problem(problem_id(row.cells["question"]), row.cells["question"], row.cells["answer"])


def load(data, eval_data=None):
    def read(path):
        rows = enumerate(data if path == "data" else eval_data, 1)
        return [Row(path, f"line {line}", {"question": left, "answer": right}) for line, (left, right) in rows]

    return load_splits(data and "data", eval_data and "eval", read, parse)


def numbered(start, stop):
    return [(f"q{number}", "1") for number in range(start, stop)]


def parts(splits):
    return splits.train, splits.validation, splits.test


def test_ids_ignore_case_and_spacing_only():
    assert problem_id(" Café\u00a0au\nLAIT ") == problem_id("cafe\u0301 au lait")
    assert problem_id("1 2") != problem_id("12")


def test_ids_do_not_change_between_releases():
    assert problem_id("Ann has 3 pens, and buys 4. How many?") == "5b78e736b7b4d540"


def test_shares_and_growth():
    small, large = load(numbered(0, 1000)), load(numbered(0, 4000))
    assert [len(part) / 4000 for part in parts(large)] == pytest.approx([0.85, 0.05, 0.10], abs=0.015)
    assert all(set(before) < set(after) for before, after in zip(parts(small), parts(large), strict=True))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sets(st.integers(0, 999), min_size=3, max_size=30), st.data())
def test_splits_are_a_sorted_partition_whatever_the_order(numbers, data):
    rows = [(f"{letter}{number}", "1") for number in sorted(numbers) for letter in "qQ"]
    splits = parts(load(rows))
    assert splits == parts(load(data.draw(st.permutations(rows))))
    ids = [[problem.id for problem in split] for split in splits]
    assert all(split and split == sorted(split) for split in ids)
    assert sorted(each for split in ids for each in split) == sorted(problem_id(f"q{number}") for number in numbers)


def test_every_row_left_out_is_reported():
    splits = load([*numbered(0, 4), ("q0", "1"), ("Q1", "2"), ("r", "")])
    assert {problem.prompt for part in parts(splits) for problem in part} == {"q0", "q2", "q3"}
    assert sorted(splits.notices) == [
        "data: left out 1 row with a repeated question, which is kept once (line 5).",
        "data: left out 1 row with no answer (line 7).",
        "data: left out 2 rows with conflicting answers to one question (line 2, line 6).",
    ]


def test_a_long_list_is_cut_but_counted():
    (notice,) = load(numbered(0, 3) + [("r", "")] * 25).notices
    assert "25 rows" in notice
    assert notice.endswith("line 23 and 5 more).")


def test_eval_data_is_the_test_split_less_what_is_in_data():
    splits = load(numbered(0, 200), numbered(199, 203))
    assert {problem.prompt for problem in splits.test} == {"q200", "q201", "q202"}
    assert len(splits.train) + len(splits.validation) == 200
    assert splits.validation == load(numbered(0, 200)).validation
    assert splits.notices == ["eval: left out 1 row with a question that is also in data (line 1)."]


def test_eval_data_alone():
    assert [len(part) for part in parts(load(None, numbered(0, 1)))] == [0, 0, 1]


def test_too_little_is_refused():
    with pytest.raises(UserError, match=r"too few .*\(2\).*no answer \(line 3\)"):
        load([*numbered(0, 2), ("r", "")])
    with pytest.raises(UserError, match="Every problem of eval is also in data"):
        load(numbered(0, 5), numbered(0, 2))
