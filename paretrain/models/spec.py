"""What any process needs to build the same model and speak its format. Importing this does not import torch."""

from dataclasses import dataclass, field
from typing import Literal

from paretrain.core import Mode
from paretrain.models.tree import shared_length

Precision = Literal["fp32", "bf16"]


@dataclass(frozen=True)
class Modes:
    """A mode is a token prefix. The model chooses between the two at the first token where they differ."""

    think: list[int]
    short: list[int]
    close: str
    """The text between the reasoning and the answer."""
    dedicated: bool
    """The prefixes are one token each, used for nothing else."""

    def prefix(self, mode: Mode) -> list[int]:
        return self.think if mode == "think" else self.short

    @property
    def choice(self) -> int:
        return shared_length(self.think, self.short)

    @property
    def choice_ids(self) -> tuple[int, int]:
        return self.think[self.choice], self.short[self.choice]


@dataclass(frozen=True)
class ModelSpec:
    source: str
    """A folder or a hub id."""
    stop_ids: list[int]
    modes: Modes | None = None
    new_tokens: dict[int, list[int]] = field(default_factory=dict)
    """The id of each token that we added, and the pieces that used to spell it."""
    precision: Precision = "fp32"
    lora_rank: int | None = None
    lora_alpha: float | None = None
    seed: int = 0
    revision: str | None = None
    """The hub's commit, so that every worker and every resume loads the same weights."""
