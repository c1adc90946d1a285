import csv
import io
import json
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretrain.core import UserError
from paretrain.envs import tables
from paretrain.envs.tables import Column, read_rows

COLUMNS = [Column("question", ("problem", "the_prompt")), Column("answer"), Column("note", required=False)]
CLEAN = [{"question": "One, two; café?", "answer": "3", "note": ""}, {"question": "A\nb", "answer": "2.5", "note": ""}]
JSON_ROWS = ['{"question": "One, two; café?", "answer": 3}', '{" Problem": "A\\r\\nb", "ANSWER": 2.5, "note": null}']
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def read(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(str(folder / name), COLUMNS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'question,answer\n"One, two; café?",3\n"A\nb",2.5'),
        ("a.CSV", '\ufeff Question ;ANSWER;;\r\n\r\n"One, two; café?";3;;\r\n;;;\r\n"A\r\nb";2.5;;\r\n'),
        ("a.csv", 'My questions, with answers\n\n,answer,The Prompt\n0, 3, "One, two;\u00a0café?"\n1,2.5,"A\nb"\n'),
        ("a.csv", 'sep=|\nquestion|answer|note\nOne, two; café?|3\nquestion|answer|note\n"A\nb"|2.5|\n'),
        ("a.tsv", 'problem\tquestion\tanswer\nx\tOne, two; café?\t3\ny\t"A\nb"\t2.5\n'),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(JSON_ROWS)),
        ("a.json", "\n".join(JSON_ROWS)),
        ("a.json", f"[{', '.join(JSON_ROWS)}]"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert [row.cells for row in read(tmp_path, name, content)] == CLEAN


def test_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    table = {"Problem": ["a", "b"], "answer": [2.5, float("nan")], "other": [[1], [2]]}
    pyarrow.parquet.write_table(pyarrow.table(table), path)
    rows = read_rows(str(path), COLUMNS)
    assert [(row.place, *row.cells.values()) for row in rows] == [("row 1", "a", "2.5", ""), ("row 2", "b", "", "")]
    with pytest.raises(UserError, match="no column 'short'"):
        read_rows(str(path), [Column("short")])


def test_rows_know_their_lines(tmp_path):
    rows = read(tmp_path, "a.csv", 'Title\nquestion,answer\n"a\nb",1\n\nc,2\n')
    assert [row.where for row in rows] == [f"{tmp_path / 'a.csv'}, line {line}" for line in (3, 6)]
    assert [row.place for row in read(tmp_path, "a.jsonl", "\n" + "\n\n".join(JSON_ROWS))] == ["line 2", "line 4"]


def test_long_fields_and_long_numbers_are_kept_whole(tmp_path):
    assert len(read(tmp_path, "a.csv", f"question,answer\n{'x' * 200_000},1")[0].cells["question"]) == 200_000
    number = "9" * 5000 + ".10"
    assert read(tmp_path, "a.jsonl", f'{{"question": "q", "answer": {number}}}')[0].cells["answer"] == number


MISTAKES = [
    ("a.xlsx", "x", "unknown extension"),
    ("a.csv", " \n", "has no rows"),
    ("a.csv", "question,answer\n", "has no rows"),
    ("a.json", "[]", "has no rows"),
    ("a.parquet", "", "has no rows"),
    ("a.parquet", "text", "not a readable Parquet"),
    ("a.csv", b"question,answer\ncaf\xe9,1", "line 2: the text is not UTF-8"),
    ("a.csv", "question,answer".encode("utf-16"), "not UTF-8"),
    ("a.csv", "question;gold\nq;1", r"line 1: no column 'answer' among \['question', 'gold'\]"),
    ("a.csv", "question,answer,Answer\nq,1,2", "'answer' appears 2 times"),
    ("a.csv", "question,answer,\nq,1,000", "line 2: the header has 2 cells and this row has 3"),
    ("a.csv", "question,answer\nfirst half\nsecond half,1", "line 2: the header has 2 cells and this row has 1"),
    ("a.csv", 'question,answer\nq,1\nr,"2\ns,3', "line 3: a quote is unclosed"),
    ("a.csv", "a,1\nquestion,answer\nz,2", "line 1: a full row stands above the header"),
    ("a.jsonl", JSON_ROWS[0] + '\n{"question": "q"}', "line 2: no column 'answer'"),
    ("a.jsonl", '{"question": "q"\n' + JSON_ROWS[0], "line 1: not valid JSON"),
    ("a.jsonl", '{"question": "q", "answer": 1, "answer": 2}', "'answer' appears 2 times"),
    ("a.jsonl", '{"question": [{"role": "user"}], "answer": 1}', "line 1: 'question' holds nested"),
    ("a.jsonl", '{"question": "\\ud83d", "answer": 1}', "line 1: 'question' holds half"),
    ("a.json", f"[{JSON_ROWS[0]}, 7]", "row 2: not a JSON object"),
    ("a.json", "[" * 100_000, "nested too deeply"),
]


@pytest.mark.parametrize(("name", "content", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_mistakes_name_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as caught:
        read(tmp_path, name, content)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_rows(str(tmp_path / "a.csv"), COLUMNS)
    with pytest.raises(UserError, match="is a folder"):
        read_rows(str(tmp_path), COLUMNS)


def test_a_large_file_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="over the limit"):
        read(tmp_path, "a.csv", b"\xff" * 101)


def test_the_limit_counts_parquet_unpacked(tmp_path, monkeypatch):
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"question": ["x" * 100_000], "answer": [1]}), path, compression="zstd")
    monkeypatch.setattr(tables, "MAX_BYTES", 2 * path.stat().st_size)
    with pytest.raises(UserError, match="over the limit"):
        read_rows(str(path), COLUMNS)


def test_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    assert len(read(tmp_path, "a.csv", "question,answer\n" + "q,1\n" * 2)) == 2
    with pytest.raises(UserError, match="over the limit"):
        read(tmp_path, "a.csv", "question,answer\n" + "q,1\n" * 3)


def test_pyarrow_is_imported_only_for_parquet():
    code = "import sys, paretrain.envs.gsm8k, paretrain.envs.pairs; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


cell = st.text("ab1,;|\t\n\"' \\é\u2028{", min_size=1).map(str.strip).filter(bool)


@seeded
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_is_written_is_read_back(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("question", "answer"), *rows])
    lines = "\n".join(json.dumps({"question": left, "answer": right}, ensure_ascii=False) for left, right in rows)
    for name, content in [("a.csv", text.getvalue()), ("a.jsonl", lines)]:
        found = read(tmp_path_factory.getbasetemp(), name, content)
        assert [(row.cells["question"], row.cells["answer"]) for row in found] == rows


@seeded
@given(st.lists(st.sampled_from(["question,answer\n", JSON_ROWS[0], *'{}[]",;:\n\r\x001a'])).map("".join))
def test_damage_gives_rows_or_one_line(tmp_path_factory, content):
    for name in ("a.csv", "a.jsonl"):
        try:
            assert read(tmp_path_factory.getbasetemp(), name, content)
        except UserError as error:
            (_,) = str(error).splitlines()
