"""What each role asks of the cluster, settled before any model loads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from paretrain.core import UserError
from paretrain.models.spec import Precision


@dataclass(frozen=True)
class Placement:
    learners: int
    rollouts: int
    scorers: int
    gpu_share: float
    """Of a GPU, for each learner rank and each rollout worker."""
    cores: int | None
    """Of the one machine, when the run has a Ray of its own."""
    scratch: Path | None = None
    """A folder that all workers see, when the run has a Ray of its own."""

    @property
    def cpus(self) -> int:
        return self.learners + self.rollouts + self.scorers

    def precision(self, asked: Precision | Literal["auto"]) -> Precision:
        return resolve_precision(asked, bool(self.gpu_share))

    def threads(self, workers: int) -> int | None:
        """Sampling and learning take turns, so each role may use every core."""
        return max(1, self.cores // workers) if self.cores and not self.gpu_share else None


def resolve_precision(asked: Precision | Literal["auto"], gpu: bool) -> Precision:
    return asked if asked != "auto" else "bf16" if gpu else "fp32"


def gpu_share(learners: int, rollouts: int, gpus: float) -> float:
    """A GPU each; a single learner and a single rollout worker can share one."""
    if not gpus:
        return 0
    if learners + rollouts <= gpus:
        return 1
    if (learners, rollouts) == (1, 1):
        return 0.5
    raise UserError(
        f"the learner needs {learners} GPUs and the rollout workers {rollouts}, but there are {gpus:g} in all; "
        "lower learner.workers or rollout.workers"
    )
