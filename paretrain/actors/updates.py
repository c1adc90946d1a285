"""What the learner is asked to do and what it answers. Importing this does not import DeepSpeed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from paretrain.algorithms.losses import Loss
from paretrain.core import MODES, Metrics


@dataclass(frozen=True)
class Lesson:
    """How to learn from a step's targets."""

    loss: Loss
    lr: float
    mode_lr: float
    weight_decay: float
    temperature: float = 1.0
    needs_reference: bool = False


@dataclass(frozen=True)
class Update:
    """What one optimizer update found, on one rank or on all."""

    loss: float
    grad_norm: float
    sums: Counter[tuple[str, str]]
    """By mode and measure, the sum over tokens. The measure `tokens` counts them."""

    @classmethod
    def merged(cls, ranks: Sequence["Update"]) -> "Update":
        return cls(sum(rank.loss for rank in ranks), ranks[0].grad_norm, _added(ranks))


def token_means(updates: Sequence[Update], measure: str) -> Metrics:
    """A measure's mean over all tokens, and over each mode's. None where it was not taken."""
    sums = _added(updates)

    def over(modes: Sequence[str]) -> float | None:
        tokens = sum(sums[mode, "tokens"] for mode in modes if (mode, measure) in sums)
        return sum(sums[mode, measure] for mode in modes) / tokens if tokens else None

    return {measure: over(MODES), **{f"{mode}/{measure}": over([mode]) for mode in MODES}}


def _added(updates: Sequence[Update]) -> Counter[tuple[str, str]]:
    total: Counter[tuple[str, str]] = Counter()
    for update in updates:
        total.update(update.sums)
    return total
