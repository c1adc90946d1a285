"""The driver's handle on the learner: a Ray Train run whose ranks pull their work from a mailbox."""

import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from paretrain.actors.mailbox import Mailbox
from paretrain.actors.placement import Placement
from paretrain.actors.pools import results
from paretrain.actors.rank import FileRendezvous, Rank
from paretrain.actors.updates import Lesson, Update
from paretrain.core import Target, TrainingError
from paretrain.models.packing import pack
from paretrain.models.spec import ModelSpec
from paretrain.settings import LearnerSettings

STOP_SECONDS = 30


class Learners:
    def __init__(self, spec: ModelSpec, settings: LearnerSettings, placement: Placement, marker: Path) -> None:
        """`marker` is a file in the run folder, which every rank must be able to see."""
        self._ranks, self._budget = settings.workers, settings.micro_batch_tokens
        self._mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote(self._ranks)
        # Ray Train resumes a run whose name it has seen, but only our own checkpoints may do that.
        name = f"paretrain-{uuid.uuid4().hex[:12]}"
        rendezvous = (placement.scratch / f"{name}.meet").as_uri() if placement.scratch else None
        gpu = bool(placement.gpu_share)
        rank = Rank(spec, settings, self._mailbox, gpu, placement.threads(self._ranks), rendezvous, marker)
        self._trainer = TorchTrainer(
            rank.serve,
            torch_config=FileRendezvous() if rendezvous else None,
            scaling_config=ScalingConfig(
                num_workers=self._ranks,
                use_gpu=gpu,
                resources_per_worker={"CPU": 1} | ({"GPU": placement.gpu_share} if gpu else {}),
            ),
            run_config=RunConfig(name=name, storage_path=str(placement.scratch or marker.parent / "ray")),
        )
        self._failure: BaseException | None = None
        self._fit = threading.Thread(target=self._run, daemon=True)
        self._fit.start()

    def _run(self) -> None:
        try:
            self._trainer.fit()
        except BaseException as error:
            self._failure = error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self._mailbox.post.remote([None] * self._ranks)
            self._fit.join(STOP_SECONDS)
        ray.kill(self._mailbox)  # a rank that is still there fails at its next pull, and Ray Train ends the rest
        self._fit.join(STOP_SECONDS if isinstance(error, Exception) else 0)

    def train(self, updates: Sequence[Sequence[Sequence[Target]]], lesson: Lesson) -> list[Update]:
        """One optimizer update for each list of units. `pack` says what a unit is."""
        packed = [pack(units, self._budget, self._ranks) for units in updates]
        replies = self._call(
            [("train", ([batches[rank] for batches in packed], lesson)) for rank in range(self._ranks)]
        )
        return [Update.merged(ranks) for ranks in zip(*replies, strict=True)]

    def send_weights(self, send: Callable[[bytes], None]) -> None:
        self._all("send_weights", send)

    def fix_reference(self, folder: Path) -> None:
        self._all("fix_reference", folder)

    def save(self, folder: Path) -> None:
        self._all("save", folder)

    def load(self, folder: Path, reference: Path | None) -> None:
        self._all("load", folder, reference)

    def export(self, checkpoint: Path, folder: Path, probe: Target) -> float:
        gap: float = self._all("export", checkpoint, folder, probe)[0]
        return gap

    def _all(self, method: str, *arguments: object) -> list[Any]:
        return self._call([(method, arguments)] * self._ranks)

    def _call(self, calls: list[tuple[str, tuple[Any, ...]]]) -> list[Any]:
        reply = self._mailbox.call.remote(calls)
        while not ray.wait([reply], timeout=0.5)[0]:
            if not self._fit.is_alive():
                raise TrainingError(
                    f"the learner stopped: {str(self._failure).strip().splitlines()[-1]}"
                ) from self._failure
        return list(results("the learner", [reply])[0])
