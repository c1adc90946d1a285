"""DeepSpeed, behind the few operations that the learner needs, the same under every ZeRO stage."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as fragments
from torch import Tensor

from paretrain.models.policy import Policy
from paretrain.settings import LearnerSettings

WEIGHTS = "weights"
MOMENTS = ("exp_avg", "exp_avg_sq")


class Zero:
    """All ranks must make the same calls in the same order."""

    def __init__(self, policy: Policy, settings: LearnerSettings) -> None:
        self.parameters = policy.trainable()
        bf16 = policy.spec.precision == "bf16"
        # Stage 0 would sum bf16 gradients in bf16. Stage 1 computes the same update, in fp32.
        self._stage = max(settings.zero, 1) if bf16 else settings.zero
        mode_rows = policy.head.mode_rows
        groups = [{"params": [p for p in self.parameters.values() if p is not mode_rows]}]
        groups += [{"params": [mode_rows]}] if mode_rows is not None else []
        # With torch's optimizer and without the shared-memory extension, DeepSpeed compiles nothing.
        self._adam = torch.optim.AdamW(groups, fused=True)
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        # Without this, ZeRO-3 on CPUs runs `numactl` at every reduction, and fails if PATH has a folder it cannot read.
        os.environ.setdefault("LOCAL_SIZE", "1")
        bucket = min(sum(p.numel() for p in self.parameters.values()) + 1, 200_000_000)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": settings.max_grad_norm,
            "bf16": {"enabled": bf16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "communication_data_type": "fp32",
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": self._stage,
                "overlap_comm": False,
                "reduce_bucket_size": bucket,
                **({"offload_optimizer": {"device": "cpu"}} if settings.offload else {}),
            },
        }
        self.engine: Any = deepspeed.initialize(model=policy, optimizer=self._adam, config=config)[0]

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed averages over ranks, but each rank's loss is already its part of the whole.
        self.engine.backward(loss * dist.get_world_size())

    def step(self, lr: float, mode_lr: float, weight_decay: float) -> float:
        """Apply the gradients, and give their norm before clipping. If it is not finite, nothing was applied."""
        for group, rate in zip(self._adam.param_groups, (lr, mode_lr), strict=False):
            group["lr"], group["weight_decay"] = rate, weight_decay
        if self._stage == 0 and not self._gradients_are_finite():  # the other stages check for themselves
            self.engine.zero_grad()
            return math.inf
        self.engine.step()
        return float(self.engine.get_global_grad_norm())

    def _gradients_are_finite(self) -> bool:
        norm = torch.nn.utils.get_total_norm([p.grad for p in self.parameters.values() if p.grad is not None])
        dist.all_reduce(norm)
        return bool(norm.isfinite())

    def gather(self, kind: str) -> Iterator[tuple[str, Tensor]]:
        """The whole fp32 master weights, or one of Adam's moments, a parameter at a time."""
        for name, parameter in self.parameters.items():
            if self._stage == 0:
                yield name, parameter.data if kind == WEIGHTS else self._adam.state[parameter][kind]
            elif kind == WEIGHTS:
                yield name, fragments.safe_get_full_fp32_param(parameter)
            else:
                yield name, fragments.safe_get_full_optimizer_state(parameter, kind)

    def scatter(self, kind: str, name: str, value: Tensor) -> None:
        """Set what `gather` gives. New master weights reach the model with the next `step`."""
        parameter = self.parameters[name]
        value = value.to(self.engine.device)
        if self._stage == 0:
            (parameter.data if kind == WEIGHTS else self._adam.state[parameter][kind]).copy_(value)
        elif kind == WEIGHTS:
            fragments.safe_set_full_fp32_param(parameter, value)
        else:
            fragments.safe_set_full_optimizer_state(parameter, value, kind)

    @property
    def updates(self) -> int:
        """Adam's own count, on which its bias correction rests."""
        return int(next(iter(self._adam.state.values()))["step"])

    def reset_optimizer(self, updates: int = 0) -> None:
        """Call this after the first step, and before the moments are gathered or scattered."""
        if self._stage in (1, 2):
            # By itself, DeepSpeed makes only the first parameter group's moments reachable.
            self.engine.optimizer._relink_hp_params_optimizer_state()
        for state in self._adam.state.values():
            state["step"].fill_(updates)
            for kind in MOMENTS:
                state[kind].zero_()

    def snapshot(self) -> list[Tensor]:
        """This rank's part of the trained weights, in host memory."""
        return [shard.to("cpu", copy=True) for shard in self._shards()]

    @contextmanager
    def rewound(self, snapshot: list[Tensor]) -> Iterator[None]:
        """Run the model as it was, which spares the device a second model."""
        current = self.snapshot()
        self._overwrite(snapshot)
        try:
            yield
        finally:
            self._overwrite(current)

    def _overwrite(self, snapshot: list[Tensor]) -> None:
        if self._stage == 3:
            self.engine.optimizer.empty_partition_cache()  # small parameters stay gathered between passes
        for shard, value in zip(self._shards(), snapshot, strict=True):
            shard.copy_(value)

    def _shards(self) -> list[Tensor]:
        return [getattr(parameter, "ds_tensor", parameter).data for parameter in self.parameters.values()]
