"""Judge a run's metrics: announce a collapsed mode or a missed budget, and stop a run that cannot be trusted."""

from collections.abc import Callable
from dataclasses import dataclass

from paretrain.core import Metrics, TrainingError

RARE = 0.02
"""A mode with less probability than this is hardly ever sampled, so nothing can teach the model to use it."""

PATIENCE = 10
MAX_SKIPPED = 3
BUDGET_TOLERANCE = 0.1


def check_budget(tokens: float, budget: float | None, notify: Callable[[str], None]) -> None:
    if budget is not None and abs(tokens / budget - 1) > BUDGET_TOLERANCE:
        notify(
            f"the budget of {budget:.1f} tokens was missed, at {tokens:.1f}; if it lies between the always-short and "
            "always-think lengths, train for more steps or raise method.budget_rate"
        )


@dataclass
class Watch:
    """Each count is of steps in a row, and is saved with the checkpoint."""

    non_finite: int = 0
    collapsed: int = 0
    idle: int = 0

    def check_gradients(self, row: Metrics, notify: Callable[[str], None]) -> None:
        self.non_finite = self.non_finite + 1 if row["skipped_updates"] else 0
        if self.non_finite >= MAX_SKIPPED:
            raise TrainingError(
                f"the gradient was not finite in {self.non_finite} steps in a row; lower the learning rate"
            )
        if self.non_finite:
            notify(f"step {row['step']}: the gradient was not finite, and the update was skipped")

    def check_rollouts(self, row: Metrics, tolerance: float, notify: Callable[[str], None]) -> None:
        step, gap, think = row["step"], row["logprob_gap"], row["think_probability"]
        if isinstance(gap, float) and not gap <= tolerance:
            raise TrainingError(
                f"step {step}: on equal weights, the sampler's and the learner's log-probs differ by {gap:.2g} on "
                f"average, above rollout.max_logprob_gap={tolerance:g}; the updates would be wrong"
            )
        assert isinstance(think, float)
        self.collapsed = 0 if RARE <= think <= 1 - RARE else self.collapsed + 1
        if self.collapsed == PATIENCE or self.collapsed == step == 1:
            mode, chance = ("think", think) if think < RARE else ("short", 1 - think)
            notify(f"step {step}: {mode} mode has collapsed; the model chooses it with probability {chance:.2g}")
        self.idle = 0 if row["trained_groups"] else self.idle + 1
        if self.idle == PATIENCE or self.idle == step == 1:
            notify(f"step {step}: no update, because no group has an advantage (accuracy {row['accuracy']:.2f})")
