"""One rank of the learner. It needs a torch process group and nothing of Ray."""

import json
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from paretrain.actors.updates import Lesson, Update
from paretrain.actors.zero import MOMENTS, WEIGHTS, Zero
from paretrain.algorithms.losses import kl_estimate
from paretrain.core import MODES, Target
from paretrain.models import tensors
from paretrain.models.export import reloaded_logprobs, save_model
from paretrain.models.packing import MicroBatch
from paretrain.models.policy import DTYPES, Policy
from paretrain.models.spec import ModelSpec
from paretrain.settings import LearnerSettings

IDLE = [Target([0, 0], [0], np.arange(1), np.zeros(1), "short")]
"""Stands in for an empty micro-batch, so that a rank with nothing to do still joins every collective."""


class Learner:
    def __init__(self, spec: ModelSpec, settings: LearnerSettings) -> None:
        self._spec = spec
        policy = Policy(spec)
        if settings.activation_checkpointing:
            policy.recompute_activations()
        self.zero = Zero(policy, settings)
        self._reference: list[Tensor] = []
        self._idle_step()
        self.zero.reset_optimizer()

    def train(self, updates: Sequence[Sequence[MicroBatch]], lesson: Lesson) -> list[Update]:
        """Make one optimizer update from each list of micro-batches."""
        references: list[list[Tensor | None]] = [[None] * len(batches) for batches in updates]
        if lesson.needs_reference:
            with self.zero.rewound(self._reference):
                references = [[self.logprobs(batch, lesson.temperature) for batch in batches] for batches in updates]
        return [self._update(*update, lesson) for update in zip(updates, references, strict=True)]

    @torch.no_grad()
    def logprobs(self, batch: MicroBatch, temperature: float) -> Tensor:
        logprobs: Tensor = self.zero.engine(batch or IDLE, temperature)[0].cpu()
        return logprobs

    def _update(self, batches: Sequence[MicroBatch], references: list[Tensor | None], lesson: Lesson) -> Update:
        total = 0.0
        sums: Counter[tuple[str, str]] = Counter()
        for batch, stored in zip(batches, references, strict=True):
            if not batch:
                self._idle_pass()
                continue
            logprobs, entropy = self.zero.engine(batch, lesson.temperature)
            loss = lesson.loss(batch, logprobs, None if stored is None else stored.to(logprobs.device))
            self.zero.backward(loss)
            total += loss.item()
            sums.update(_measure(batch, logprobs.detach().cpu(), entropy.cpu(), stored))
        return Update(total, self.zero.step(lesson.lr, lesson.mode_lr, lesson.weight_decay), sums)

    def _idle_pass(self) -> None:
        self.zero.backward(self.zero.engine(IDLE, 1.0)[0].sum() * 0)

    def _idle_step(self) -> None:
        """Moves no weight, but makes the optimizer's state exist and copies the master weights into the model."""
        self._idle_pass()
        self.zero.step(0, 0, 0)

    def send_weights(self, send: Callable[[bytes], None]) -> None:
        """Rank 0 sends the trained parameters, in the model's precision, a bucket at a time."""
        dtype = DTYPES[self._spec.precision]
        weights = ((name, value.to(dtype)) for name, value in self.zero.gather(WEIGHTS) if dist.get_rank() == 0)
        for bucket in tensors.buckets(weights):
            send(safetensors.torch.save(bucket))

    def fix_reference(self, folder: Path) -> None:
        """End the warm-up: the weights as they stand become the reference, and the optimizer starts afresh."""
        self._reference = self.zero.snapshot()
        self.zero.reset_optimizer()
        self._write(WEIGHTS, folder)

    def save(self, folder: Path) -> None:
        """Whole tensors, so that any number of ranks and any ZeRO stage can load them."""
        for kind in (WEIGHTS, *MOMENTS):
            self._write(kind, folder)
        if dist.get_rank() == 0:
            (folder / "optimizer.json").write_text(json.dumps({"updates": self.zero.updates}), "utf-8")

    def load(self, folder: Path, reference: Path | None) -> None:
        if reference is not None:
            self._read(WEIGHTS, reference)
            self._idle_step()
            self._reference = self.zero.snapshot()
        self._read(WEIGHTS, folder)
        self._idle_step()
        self.zero.reset_optimizer(json.loads((folder / "optimizer.json").read_text("utf-8"))["updates"])
        for kind in MOMENTS:
            self._read(kind, folder)

    def export(self, checkpoint: Path, folder: Path, probe: Target) -> float | None:
        """Rank 0 writes the model, and gives its mean log-prob gap from the learner once transformers has loaded it."""
        ours = self.logprobs([probe], 1.0)
        if dist.get_rank() != 0:
            return None
        save_model(self._spec, checkpoint / WEIGHTS, folder)
        return (ours - reloaded_logprobs(folder, probe)).abs().mean().item()

    def _write(self, kind: str, folder: Path) -> None:
        if dist.get_rank() == 0:
            tensors.write(self.zero.gather(kind), folder / kind)
        else:
            deque(self.zero.gather(kind), maxlen=0)  # every rank takes part in gathering

    def _read(self, kind: str, folder: Path) -> None:
        for name, value in tensors.read(folder / kind, self.zero.parameters):
            self.zero.scatter(kind, name, value)


def _measure(
    batch: MicroBatch, logprobs: Tensor, entropy: Tensor, reference: Tensor | None
) -> dict[tuple[str, str], float]:
    measures = {"tokens": np.ones(len(logprobs)), "entropy": entropy.numpy()}
    if reference is not None:
        measures["kl"] = kl_estimate(logprobs, reference).numpy()
    if sampled := [target.sampler_logprobs for target in batch if target.sampler_logprobs is not None]:
        measures["logprob_gap"] = np.abs(logprobs.numpy() - np.concatenate(sampled))
    modes = np.repeat([target.mode for target in batch], [len(target.positions) for target in batch])
    return {(mode, name): float(values[modes == mode].sum()) for mode in MODES for name, values in measures.items()}
