import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretrain.core import Pair, UserError
from paretrain.envs.gsm8k import Gsm8k
from paretrain.envs.pairs import read_pairs

TASK = Gsm8k()
GOOD = {"question": "q", "long": "why", "short": "7"}


def read(folder, *rows):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return read_pairs(str(folder / "a.jsonl"), TASK)


def test_other_names_and_reasoning_alone(tmp_path):
    pairs = read(tmp_path, {"Prompt": "q", "think": "why", "short": 7}, GOOD)
    assert pairs == [(TASK.identify("q"), Pair(TASK.prompt("q"), "why", "7", "7"))] * 2


words = st.text("ab7 #<>/\n", min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(words, words, words, st.sampled_from(["", "<think>", " <think>\n"]), st.sampled_from(["", "<short>\n"]))
def test_tags_are_taken_off(tmp_path_factory, reasoning, answer, short, opening, prefix):
    row = {"question": "q", "long": f"{opening}{reasoning}\n</think>\n\n{answer}", "short": prefix + short}
    ((_, pair),) = read(tmp_path_factory.getbasetemp(), row)
    assert pair == Pair(TASK.prompt("q"), reasoning, answer, short)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"long": "<think>why"}, "the reasoning in 'long' is never closed"),
        ({"long": "<think> </think>7"}, "the reasoning in 'long' is empty"),
        ({"long": None}, "the reasoning in 'long' is empty"),
        ({"long": "why</think>"}, "the answer after </think> in 'long' is empty"),
        ({"long": "So <think>why"}, "the reasoning in 'long' holds a stray <think>"),
        ({"long": "why</think>7</think>8"}, "the answer .* holds a stray </think>"),
        ({"short": "<short>"}, "'short' is empty"),
        ({"short": "<think>why</think>7"}, "'short' holds a stray <think>"),
        ({"question": " "}, "'question' is empty"),
    ],
)
def test_mistakes_name_the_row(tmp_path, change, message):
    with pytest.raises(UserError, match=rf"a\.jsonl, line 2: {message}"):
        read(tmp_path, GOOD, GOOD | change)
