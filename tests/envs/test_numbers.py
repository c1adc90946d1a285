import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretrain.core import UserError, Verdict
from paretrain.envs.numbers import grade_number, parse_number

DATA = Path(__file__).parents[3] / "shared" / "data"
seeded = settings(derandomize=True, database=None, deadline=None)


def stored(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs {name}")
    with (DATA / name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


@pytest.mark.parametrize(
    ("gold", "before", "answer", "after"),
    [
        ("72", "#### 15\nNo.\n#### ", "72", "\nCheck: 9 bags."),
        ("72", "####\n**$", "72.00", "** for 3 days"),
        ("72", "#### <", "72", ">"),
        ("72", "#### 70 + 2 = ", "72", ""),
        ("72", "#### 1. Add the 2 piles\nThat makes ", "72", "."),
        ("72", r"\boxed{5}, no: \boxed{\text{", "72", r" eggs}} in 3 days. Use \boxed{}."),
        ("72", r"\boxed{x = ", "72", r"^\circ} in 3 steps"),
        ("72", "The answer is: ", "72", ", counting 2 shelves."),
        ("72", "**Answer:** ", "72", " in 3 days"),
        ("72", "Answer:\n1. Add them to get ", "72", "."),
        ("72", "A: ", "72", "\n\nQ: Bob has 5"),
        ("72", "A: 9 bags of 8.\nThat is ", "72", ""),
        ("72", "She earns **$", "72", "** in 3 days."),
        ("72", "**9** bags.\nSo 9*8 = <<9*8=72>>", "72", " cm^2, or m2"),
        ("72", "80-8 => ", "72", "%"),
        ("3,480", "#### ", "3480", ""),
        ("3480", r"\boxed{\$", "3{,}480", "}"),
        ("3480", "So ", "3 480", ", of course."),
        ("-14", "So the answer is ", "\u221214", "."),
        ("-14", "The balance is ", "-$14", ""),
        ("0.5", "It is $", ".50", ""),
        ("0.5", r"\boxed{", r"\dfrac{1}{2}", "}"),
        ("5/2", "#### ", "2 1/2", " cups"),
        ("-2.5", r"\boxed{", r"-2\frac{1}{2}", "}"),
        ("1.5e6", "#### $", "1.5 million", ""),
    ],
)
def test_the_answer_and_where_it_ends(gold, before, answer, after):
    assert grade_number(gold, before + answer + after) == Verdict("correct", answer, len(before + answer))


@pytest.mark.parametrize(
    ("gold", "text"),
    [
        ("64", "#### 6.4"),
        ("35", "#### -35"),
        ("2", "#### 2 1/2"),
        ("1/3", "#### 0.333333333333333333"),
        ("9007199254740993", "#### 9007199254740992"),
        ("72", "It is 72.\n#### 27"),
    ],
)
def test_near_misses_are_wrong(gold, text):
    assert grade_number(gold, text).outcome == "wrong"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "####",
        "It is greater than 85.",
        "It is not 85.",
        "It is between 80 and 85.",
        "So 90 - 85",
        "#### >85",
        "#### <85",
        "#### 85 or 86",
        "#### 85, 86, 87",
        "#### 85,86",
        "#### 85-90",
        "#### 85/0",
        "#### 8:05",
        r"85, so \boxed{none}",
        r"\boxed{85\pi}",
        r"\boxed{85^2}",
        r"So \sqrt{85}",
        r"So \frac{x}{85}",
    ],
)
def test_bounds_hedges_and_parts_are_no_answer(text):
    assert grade_number("85", text) == Verdict("no_answer")


@pytest.mark.parametrize("gold", ["", "many", "1,5", "1 2", "1/0", "nan", "1e999999999", "3 eggs", "9" * 101])
def test_a_gold_that_is_no_number_is_never_scored(gold):
    with pytest.raises(UserError, match="not a number"):
        grade_number(gold, gold)


@pytest.mark.parametrize(
    ("piece", "times"), [("9", 10**6), ("{", 10**5), ("\\boxed{", 10**5), ("1,", 10**5), ("#### ", 10**4)]
)
def test_endless_repetition_is_no_answer(piece, times):
    assert grade_number("9", piece * times).outcome == "no_answer"


@seeded
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from(["{}", "{:,}"]),
    st.sampled_from(["@", "3 bags.\n#### @", r"\boxed{@} for 3", "The answer is **@**.", "A: @", "So 3 cost $@."]),
)
def test_a_number_matches_itself_and_not_its_neighbour(value, style, template):
    text = template.replace("@", style.format(value))
    assert parse_number(style.format(value)) == Fraction(value)
    assert grade_number(str(value), text).outcome == "correct"
    assert grade_number(str(Fraction(value) + Fraction(1, 1000)), text).outcome == "wrong"


@seeded
@given(st.lists(st.sampled_from(["####", r"\boxed{", r"\frac{", "}{", "answer is", "**", *"0127 .,/-e$}=\n٣²"])))
def test_any_text_gets_a_consistent_verdict(pieces):
    text = "".join(pieces)
    verdict = grade_number("7", text)
    if verdict.outcome != "no_answer":
        assert text[: verdict.end].endswith(verdict.answer)
        assert (parse_number(verdict.answer) == 7) == (verdict.outcome == "correct")


def test_model_labelled_cases():
    cases = [case for case in stored("grader_cases.jsonl") if case["task"] == "gsm8k"]
    verdicts = [grade_number(case["answer"], case["response"].rpartition("</think>")[2]) for case in cases]
    assert cases
    assert [verdict.outcome == "correct" for verdict in verdicts] == [case["correct"] for case in cases]


def test_agreement_with_published_labels():
    for row in stored("model_outputs/gsm8k_example_model_solutions.jsonl"):
        gold = row["ground_truth"].rpartition("A:")[2]
        for model in ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"):
            verdict = grade_number(gold, row[model]["solution"])
            assert (verdict.outcome == "correct") == row[model]["is_correct"], row[model]
