"""Sequences as a prefix tree, so that tokens they share are computed once.

Sorted sequences lay their tree out depth first: each adds one run of new tokens to what it shares with the one before.
Token j is then an ancestor of token i exactly when j <= i < subtree_end[j].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paretrain.core import Ints, Target


@dataclass(frozen=True)
class Run:
    """The tokens `start:stop` of the layout, which continue `ancestors`."""

    ancestors: Ints
    start: int
    stop: int


@dataclass(frozen=True)
class Tree:
    tokens: Ints
    depths: Ints
    subtree_ends: Ints
    runs: list[Run]
    paths: list[Ints]
    """For each sequence, in the order given, where its tokens lie in the layout."""

    @classmethod
    def of(cls, sequences: Sequence[list[int]]) -> "Tree":
        tokens: list[int] = []
        depths: list[int] = []
        ends = np.empty(sum(map(len, sequences)), dtype=np.int64)
        runs: list[Run] = []
        paths: dict[int, Ints] = {}
        previous: list[int] = []
        path: Ints = np.empty(0, dtype=np.int64)
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared, start = shared_length(previous, sequence), len(tokens)
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            if shared < len(sequence):
                runs.append(Run(path[:shared], start, len(tokens)))
                path = np.concatenate([path[:shared], np.arange(start, len(tokens))])
                ends[path] = len(tokens)
            previous, paths[index] = sequence, path
        in_order = [paths[index] for index in range(len(sequences))]
        return cls(np.array(tokens), np.array(depths), ends[: len(tokens)], runs, in_order)


def shared_length(first: list[int], second: list[int]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def inputs_of(target: Target) -> list[int]:
    """What the model reads to predict a response. Nothing is predicted from the last token."""
    return target.prompt + target.response[:-1]
