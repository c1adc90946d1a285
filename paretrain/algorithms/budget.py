"""Meet a token budget by moving the think penalty."""

from dataclasses import dataclass

import numpy as np

from paretrain.settings import MAX_THINK_PENALTY, MethodSettings

SMOOTHING = 0.8

MAX_BONUS = 0.1
"""How far damping may take the penalty below 0. Without it nothing would undo a swing to too little thinking."""


@dataclass
class Budget:
    """Dual ascent on mean tokens / budget - 1.

    The policy itself adds up the penalty over steps, so ascent alone swings around the budget. A term in proportion
    to the recent overspend damps it.
    """

    tokens: float | None
    multiplier: float
    overspend: float = 0.0

    def penalty(self, mean_tokens: float, settings: MethodSettings) -> float:
        """Take in a batch's mean length, and give the think penalty for that batch."""
        if self.tokens is None:
            return self.multiplier
        # Underspend cannot pass -1; bounding overspend alike keeps one far-off start from winding the penalty up.
        error = min(mean_tokens / self.tokens - 1, 1.0)
        self.overspend = SMOOTHING * self.overspend + (1 - SMOOTHING) * error
        self.multiplier = float(np.clip(self.multiplier + settings.budget_rate * error, 0, MAX_THINK_PENALTY))
        return float(np.clip(self.multiplier + settings.budget_damping * self.overspend, -MAX_BONUS, MAX_THINK_PENALTY))
