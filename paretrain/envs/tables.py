"""The one reader of users' tables: JSONL, JSON, CSV, TSV and Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from paretrain.core import UserError

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
HEADER_WITHIN = 20
"""How many rows of a CSV file are searched for the header."""

_DELIMITERS = ",;\t|"
_JSON_VALUE = re.compile(r"\S")
_SURROGATE = re.compile("[\ud800-\udfff]")

_Records = Iterator[tuple[str, Sequence[tuple[str, object]]]]
"""A place in the file, and the names and values found there. Not a dict, which would hide a repeated name."""


@dataclass(frozen=True)
class Column:
    name: str
    aliases: tuple[str, ...] = ()
    """Other accepted names, in lower case. If a file has several of them, the earliest here is read."""
    required: bool = True


@dataclass(frozen=True)
class Row:
    path: str
    place: str
    """Such as "line 3" or "row 3"."""
    cells: dict[str, str]
    """The stripped text for every `Column.name`; empty for a null, and for an optional column that is absent."""

    @property
    def where(self) -> str:
        return f"{self.path}, {self.place}"


def read_rows(path: str, columns: Sequence[Column]) -> list[Row]:
    """Every row that is not blank, in order. A row that cannot be read is an error, never skipped."""
    file = Path(path).expanduser() if path.startswith("~/") else Path(path)
    rows: list[Row] = []
    try:
        for place, fields in _records(file, path, columns):
            if len(rows) == MAX_ROWS:
                raise _too_large(path)
            if any(value not in (None, "") for _, value in fields):
                rows.append(Row(path, place, _cells(f"{path}, {place}", fields, columns)))
    except FileNotFoundError:
        raise UserError(f"{path} does not exist: check the path, which is relative to {Path.cwd()}.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}): check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply: write one flat object for each row.") from None
    if not rows:
        raise _empty(path)
    return rows


def _records(file: Path, path: str, columns: Sequence[Column]) -> _Records:
    size, suffix = file.stat().st_size, file.suffix.lower()
    if not file.is_file():
        raise UserError(f"{path} is a folder or a device: give the path of one file.")
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"):
        raise UserError(f"{path} has an unknown extension: save it as .jsonl, .json, .csv, .tsv or .parquet.")
    if size > MAX_BYTES:
        raise _too_large(path)
    if size and suffix == ".parquet":
        return _parquet_records(file, path, columns)
    text = file.read_text(encoding="utf-8-sig")
    if not text or text.isspace():
        raise _empty(path)
    return _csv_records(text, path, columns) if suffix in (".csv", ".tsv") else _json_records(text, path)


def _json_records(text: str, path: str) -> _Records:
    """Lines of objects and an array of objects alike, because tools write either under either extension."""
    # Numbers stay as they were typed: a float would round a long one.
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    line, start, end = 1, 0, 0
    while found := _JSON_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that lacks its closing brace is only noticed at the start of the next one.
            unclosed = text[start] == "{" and error.colno == 1 and error.lineno == line + 1
            raise UserError(
                f"{path}, line {line if unclosed else error.lineno}: not valid JSON ({error.msg.removesuffix(' at')}); "
                "check the quotes, commas, backslashes and brackets there."
            ) from None
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"row {number}" if isinstance(value, list) else f"line {line}"
            if not isinstance(item, tuple):
                raise UserError(f'{path}, {place}: not a JSON object; write each row as {{"column": "value", ...}}.')
            yield place, item


def _csv_records(text: str, path: str, columns: Sequence[Column]) -> _Records:
    delimiter, header_line, header = _find_header(text, path, columns)
    width = max(index for index, name in enumerate(header, 1) if name)
    needed = max((index for column in columns if column.required for index in _find(column, header)), default=0) + 1
    for line, cells in _csv_lines(text, path, delimiter):
        if cells == header or not any(cells):
            continue
        where = f"{path}, line {line}"
        if line < header_line:
            if width > 1 and sum(map(bool, cells)) >= width:
                raise UserError(f"{where}: a full row stands above the header; move it below, or delete it.")
        elif len(cells) < needed or any(cells[width:]):
            raise UserError(
                f"{where}: the header has {width} cells and this row has {len(cells)}; "
                f"fill in the row, and put double quotes around text that holds {delimiter!r} or a line break."
            )
        else:
            yield f"line {line}", list(zip(header, cells, strict=False))


def _find_header(text: str, path: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter and row that name the most columns. Counting delimiters instead would be misled by prose."""
    candidates = []
    for delimiter in _DELIMITERS:
        # The wrong delimiter makes good quotes look broken; the right one reports bad quotes in the full pass.
        with suppress(UserError):
            for line, cells in islice(_csv_lines(text, path, delimiter), HEADER_WITHIN):
                if any(cells):
                    named = sum(bool(_find(column, cells)) for column in columns)
                    candidates.append(((named, -line, len(cells)), (delimiter, line, cells)))
    best = max(candidates, key=lambda candidate: candidate[0])[1] if candidates else (",", 1, [])
    _require(f"{path}, line {best[1]}", best[2], columns)
    return best


def _csv_lines(text: str, path: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_BYTES)  # The default is shorter than a long reasoning trace.
    # Strict, or an unclosed quote would swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f"{path}, line {line}: a quote is unclosed or has text after it; "
            'put double quotes around the whole cell, and write each quote inside it as "".'
        ) from None


def _parquet_records(file: Path, path: str, columns: Sequence[Column]) -> _Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if table.metadata.num_rows > MAX_ROWS or sum(group.total_byte_size for group in groups) > MAX_BYTES:
                raise _too_large(path)
            names = table.schema_arrow.names
            _require(path, names, columns)
            data = table.read(columns=[names[index] for column in columns for index in _find(column, names)])
            values = [column.to_pylist() for column in data.columns]
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError):
        raise UserError(f"{path} is not a readable Parquet file: download or export it again.") from None
    for number, cells in enumerate(zip(*values, strict=True), 1):
        yield f"row {number}", list(zip(data.column_names, cells, strict=True))


def _find(column: Column, names: Sequence[str]) -> list[int]:
    """Where the column's best name stands among `names`."""
    plain = ["_".join(name.casefold().replace("-", " ").split()) for name in names]
    best = next((name for name in (column.name, *column.aliases) if name in plain), None)
    return [index for index, name in enumerate(plain) if name == best]


def _require(where: str, names: Sequence[str], columns: Sequence[Column]) -> None:
    for column in columns:
        found = _find(column, names)
        if len(found) > 1:
            raise UserError(f"{where}: the column {column.name!r} appears {len(found)} times; keep one.")
        if column.required and not found:
            accepted = " or ".join(map(repr, (column.name, *column.aliases)))
            seen = [name[:30] for name in names[:10]]
            raise UserError(f"{where}: no column {accepted} among {seen}; add it, or rename the one that holds it.")


def _cells(where: str, fields: Sequence[tuple[str, object]], columns: Sequence[Column]) -> dict[str, str]:
    names = [name for name, _ in fields]
    cells = {}
    for column in columns:
        found = _find(column, names)
        if len(found) != 1:
            _require(where, names, [column])
        value = fields[found[0]][1] if found else None
        if isinstance(value, list | tuple | dict | bytes):
            raise UserError(f"{where}: {column.name!r} holds nested or binary data; make it text or a number.")
        text = "" if value is None or value != value else str(value)  # NaN is how pandas writes a blank.
        if not text.isascii() and _SURROGATE.search(text):
            raise UserError(f"{where}: {column.name!r} holds half of a \\u escape pair; complete or delete it.")
        cells[column.name] = text.replace("\r\n", "\n").replace("\u00a0", " ").strip()
    return cells


def _empty(path: str) -> UserError:
    return UserError(f"{path} has no rows: add some, or give another file.")


def _too_large(path: str) -> UserError:
    return UserError(f"{path} is over the limit of {MAX_BYTES / 2**30:g} GiB or {MAX_ROWS:,} rows: use a part of it.")
