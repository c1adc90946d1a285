"""Stable train, validation and test splits for tasks that come from files."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable

from paretrain.core import Problem, UserError, stable_hash
from paretrain.envs.tables import Row
from paretrain.envs.task import Splits

TEST_PERCENT = 10
VALIDATION_PERCENT = 5
_LISTED = 20


class UnusableRow(Exception):
    """Leaves a row out. The message groups such rows in a notice, as in "left out 2 rows with MESSAGE"."""


def problem_id(question: str) -> str:
    """The same for a question in any letter case and spacing."""
    plain = " ".join(unicodedata.normalize("NFC", question).casefold().split())
    return f"{stable_hash(plain):016x}"


def load_splits(
    data: str | None, eval_data: str | None, read: Callable[[str], list[Row]], parse: Callable[[Row], Problem]
) -> Splits:
    """Read and split either file or both. `parse` must spell equal answers alike, or repeats look like conflicts."""
    notices: list[str] = []
    problems = [problem for problem, _ in _distinct(read(data), parse, 3, notices)] if data else []
    train, validation, test = _divide(problems, hold_out_test=not eval_data)
    if eval_data:
        seen = {problem.id for problem in problems}
        given = _distinct(read(eval_data), parse, 1, notices)
        test = [problem for problem, _ in given if problem.id not in seen]
        if not test:
            raise UserError(f"Every problem of {eval_data} is also in {data}: give other problems to evaluate on.")
        if shared := [row for problem, row in given if problem.id in seen]:
            notices.append(_left_out(shared, f"a question that is also in {data}"))
    return Splits(train, validation, test, notices)


def _distinct(
    rows: list[Row], parse: Callable[[Row], Problem], at_least: int, notices: list[str]
) -> list[tuple[Problem, Row]]:
    """The file's usable problems, once each and sorted by id. Adds a notice for each kind of row left out."""
    copies: dict[str, list[tuple[Problem, Row]]] = defaultdict(list)
    unused: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        try:
            problem = parse(row)
            copies[problem.id].append((problem, row))
        except UnusableRow as reason:
            unused[str(reason)].append(row)

    kept = []
    for _, group in sorted(copies.items()):
        if len({problem.answer for problem, _ in group}) > 1:
            unused["conflicting answers to one question"] += [row for _, row in group]
            continue
        if len(group) > 1:
            # By content, so that which copy stays does not depend on the order of rows.
            group.sort(key=lambda copy: (copy[0].worked is None, repr(copy[0])))
            unused["a repeated question, which is kept once"] += [row for _, row in group[1:]]
        kept.append(group[0])

    found = [_left_out(group, reason) for reason, group in unused.items()]
    if len(kept) < at_least:
        message = f"{rows[0].path} has too few distinct, usable problems ({len(kept)}): it needs at least {at_least}."
        raise UserError(" ".join([message, *found]))
    notices += found
    return kept


def _divide(problems: list[Problem], hold_out_test: bool) -> tuple[list[Problem], list[Problem], list[Problem]]:
    train: list[Problem] = []
    validation: list[Problem] = []
    test: list[Problem] = []
    for problem in problems:
        bucket = int(problem.id, 16) % 100
        if bucket < VALIDATION_PERCENT:
            validation.append(problem)
        elif bucket < VALIDATION_PERCENT + TEST_PERCENT and hold_out_test:
            test.append(problem)
        else:
            train.append(problem)
    # Chance can leave a split of a small file empty.
    wanted = [train, validation, test] if hold_out_test else [train, validation]
    for split in wanted:
        if problems and not split:
            split.append(max(wanted, key=len).pop())
    return train, validation, test


def _left_out(rows: list[Row], reason: str) -> str:
    in_order = sorted((row.place for row in rows), key=lambda place: (len(place), place))
    places = ", ".join(in_order[:_LISTED]) + (f" and {len(rows) - _LISTED} more" if len(rows) > _LISTED else "")
    return f"{rows[0].path}: left out {len(rows)} row{'s' * (len(rows) > 1)} with {reason} ({places})."
