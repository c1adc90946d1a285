"""The types that travel between the layers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Mode = Literal["think", "short"]
MODES: tuple[Mode, Mode] = ("think", "short")
OPEN, CLOSE, SHORT = "<think>", "</think>", "<short>"
Outcome = Literal["correct", "wrong", "no_answer"]

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Metrics = dict[str, float | str | None]


class UserError(Exception):
    """A mistake that the user can mend. The message is one line: the cause, then the fix."""


class TrainingError(Exception):
    """A run was stopped because going on would give a wrong result."""


def stable_hash(*parts: object) -> int:
    """A 63-bit number that depends only on the parts, in any process. Seeds and splits come from it."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def mean(values: Iterable[float]) -> float | None:
    """The mean, or None for no values, so that a metric is never NaN."""
    array = np.fromiter(values, dtype=float)
    return float(array.mean()) if array.size else None


@dataclass(frozen=True)
class Pair:
    """One prompt answered both ways, for the warm-up."""

    prompt: str
    reasoning: str
    long_answer: str
    """What follows the reasoning in think mode."""
    short_answer: str


@dataclass(frozen=True)
class Problem:
    id: str
    """Equal for equal questions, whichever file they came from."""
    prompt: str
    answer: str
    difficulty: int | None = None
    worked: Pair | None = None


Prompted = tuple[Problem, list[int]]
"""A problem with the token ids of its prompt."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    answer: str | None = None
    end: int | None = None
    """Where the extracted answer ends in the graded text, as in `text[:end]`."""


@dataclass(frozen=True)
class Score:
    """What the scorer found in one response. Only a method may fold `objectives` into one number."""

    objectives: dict[str, float]
    mode: Mode
    outcome: Outcome
    confidence: float


@dataclass
class Candidate:
    """One response, as the token ids that were sampled, from its mode prefix to its stop token."""

    tokens: list[int]
    logprobs: Floats
    """One a token, under the distribution that it was drawn from; 0 where the mode prefix forced it."""
    top_probs: Floats
    """The probability of the likeliest token at each position."""
    mode: Mode | None
    """None if it was sampled without mode prefixes."""
    truncated: bool

    def think_probability(self, choice: int) -> float:
        """What the two-way softmax at the mode token gave to thinking."""
        chance = math.exp(self.logprobs[choice])
        return chance if self.mode == "think" else 1 - chance


@dataclass
class Group:
    """One prompt and its candidates: the thing that travels from the rollout workers to the learner."""

    problem: Problem
    prompt: list[int]
    candidates: list[Candidate]
    version: int
    """How many training steps the weights that sampled it had taken."""
    scores: list[Score]
    texts: list[str]
    """Like `scores`, one a candidate once the group is scored. For people to read; never encoded again."""


@dataclass(frozen=True)
class Target:
    """One response to learn from. Its weights are final, so no way of batching it can change the loss."""

    prompt: list[int]
    response: list[int]
    positions: Ints
    """The indices into `response` that are in the loss. The arrays below have one entry for each."""
    weights: Floats
    mode: Mode
    choice: int | None = None
    """The index of the mode token, if its probability is the two-way one."""
    advantage: float = 0.0
    sampler_logprobs: Floats | None = None
    kl_weight: float = 0.0
