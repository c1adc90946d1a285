"""What each step trains on, and how fast. Both follow from the step's number, so a resumed run needs no cursor."""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from typing import TypeVar

import numpy as np

from paretrain.core import Ints, stable_hash

T = TypeVar("T")

RISE, FALL = 0.05, 0.3
"""The shares of the warm-up over which its learning rate rises and falls."""


@lru_cache(maxsize=4)
def _order(count: int, seed: int, epoch: int) -> Ints:
    return np.random.default_rng(stable_hash(seed, "order", epoch)).permutation(count)


def batch_at(items: Sequence[T], size: int, step: int, seed: int) -> list[T]:
    """The batch of `step`, counted from 1, in an endless stream of epochs that are each shuffled anew."""
    places = (divmod(place, len(items)) for place in range((step - 1) * size, step * size))
    return [items[_order(len(items), seed, epoch)[index]] for epoch, index in places]


def warmup_rate(step: int, planned: int, last: int) -> float:
    """The share of the peak learning rate at `step`, in a warm-up that was `planned` and now ends at `last`."""
    return min(step / ceil(RISE * planned), falling_rate(step, last, FALL))


def falling_rate(step: int, last: int, share: float) -> float:
    """1 at first, and then in a straight line towards 0 over the last `share` of the steps."""
    return min(1.0, (last - step + 1) / max(1, ceil(share * last)))


def early_end(step: int) -> int:
    """The last step of a warm-up whose learning rate starts to fall now."""
    return ceil(step / (1 - FALL))
