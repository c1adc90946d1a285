"""The function that Ray Train runs on each worker: join the process group, then serve the driver's calls."""

import logging
import os
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.backend import Backend

from paretrain.actors.process import settle
from paretrain.core import TrainingError, UserError
from paretrain.models.spec import ModelSpec
from paretrain.settings import LearnerSettings


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class FileRendezvous(ray.train.torch.TorchConfig):
    """On one machine the ranks meet through a file. Torch's usual meeting point listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


@dataclass(frozen=True)
class Rank:
    spec: ModelSpec
    settings: LearnerSettings
    mailbox: Any
    gpu: bool
    threads: int | None
    rendezvous: str | None
    """The file where the ranks meet. None if Ray Train has made the process group."""
    marker: Path

    def serve(self) -> None:
        context = ray.train.get_context()
        rank, size = context.get_world_rank(), context.get_world_size()
        if not self.marker.exists():  # its checkpoints would land on a disk that nobody reads
            problem = f"learner rank {rank} cannot see {self.marker.parent}; put --out on storage that all nodes share"
            ray.get(self.mailbox.pull.remote(rank, [UserError(problem)]))
            return
        settle(self.threads)
        os.environ["DS_ACCELERATOR"] = "cuda" if self.gpu else "cpu"
        os.environ["LOCAL_RANK"] = str(torch.cuda.current_device() if self.gpu else context.get_local_rank())
        if self.rendezvous:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
            dist.init_process_group("nccl" if self.gpu else "gloo", self.rendezvous, world_size=size, rank=rank)
        from paretrain.actors.learner import Learner  # DeepSpeed reads the variables above as it is imported

        logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
        learner = Learner(self.spec, self.settings)
        replies: list[Any] = []
        while call := ray.get(self.mailbox.pull.remote(rank, replies)):
            method, arguments = call
            try:
                replies = [getattr(learner, method)(*arguments)]
            except Exception as error:
                traceback.print_exc()
                replies = [TrainingError(f"learner rank {rank} failed in {method}: {type(error).__name__}: {error}")]
