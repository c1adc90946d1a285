"""Responses as Parquet, a row each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from paretrain.core import Group
from paretrain.platform.files import PARTIAL


def write_samples(path: Path, arms: Mapping[str, Sequence[Group]]) -> None:
    rows = [
        {
            "arm": arm,
            "version": group.version,
            "problem": group.problem.id,
            "prompt": group.problem.prompt,
            "answer": group.problem.answer,
            "mode": score.mode,
            "response": text,
            "token_ids": candidate.tokens,
            "truncated": candidate.truncated,
            "outcome": score.outcome,
            "confidence": score.confidence,
            **score.objectives,
        }
        for arm, groups in arms.items()
        for group in groups
        for candidate, score, text in zip(group.candidates, group.scores, group.texts, strict=True)
    ]
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    pq.write_table(pa.Table.from_pylist(rows), partial, compression="zstd")
    partial.replace(path)
