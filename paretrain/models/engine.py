"""What a sampler is asked, and what it must do. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from paretrain.core import Candidate, Mode

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    seeds: list[int]
    """One response is sampled for each."""


@dataclass(frozen=True)
class Sampling:
    """All that decides the distribution. The model's own generation_config.json has no say."""

    max_tokens: int
    temperature: float
    top_p: float = 1.0
    mode: Mode | None = None
    """Force this mode. By default the model chooses."""


class Engine(Protocol):
    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[Candidate]]:
        """The candidates of each request. Each depends on its prompt, its seed and the weights, not on the batch."""

    def assign(self, weights: "dict[str, Tensor]") -> None:
        """Overwrite some of the trained parameters, named as the learner names them."""
