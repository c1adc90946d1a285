"""A user's warm-up file: each question answered once at length and once briefly."""

from paretrain.core import CLOSE, OPEN, SHORT, Pair, UserError
from paretrain.envs.tables import Column, Row, read_rows
from paretrain.envs.task import Task

COLUMNS = (Column("question", ("prompt", "problem")), Column("long", ("think",)), Column("short"))


def read_pairs(path: str, task: Task) -> list[tuple[str, Pair]]:
    """Each row's pair, in order, with its problem's id so that the caller can keep held-out problems out."""
    return [(task.identify(row.cells["question"]), _pair(row, task)) for row in read_rows(path, COLUMNS)]


def _pair(row: Row, task: Task) -> Pair:
    question, long = row.cells["question"], row.cells["long"]
    short = row.cells["short"].removeprefix(SHORT).strip()
    reasoning, closed, answer = (part.strip() for part in long.removeprefix(OPEN).partition(CLOSE))
    if long.startswith(OPEN) and not closed:
        raise UserError(f"{row.where}: the reasoning in 'long' is never closed; add {CLOSE} and the answer.")
    parts = {
        "'question'": question,
        "'short'": short,
        "the reasoning in 'long'": reasoning,
        f"the answer after {CLOSE} in 'long'": answer if closed else short,
    }
    for name, text in parts.items():
        if not text:
            raise UserError(f"{row.where}: {name} is empty; fill it in, or delete the row.")
        # A tag inside a response would be learnt as a change of mode.
        if name != "'question'" and (tag := next((tag for tag in (OPEN, CLOSE, SHORT) if tag in text), None)):
            raise UserError(f"{row.where}: {name} holds a stray {tag}; delete the tag.")
    return Pair(task.prompt(question), reasoning, answer or short, short)
