"""A rollout worker: a model, and the engine that samples from it."""

from collections.abc import Sequence

from paretrain.actors.process import settle
from paretrain.core import Candidate
from paretrain.models.engine import Engine, Request, Sampling
from paretrain.models.spec import ModelSpec


class RolloutWorker:
    def __init__(self, gpu: bool, threads: int | None, cache_gb: float) -> None:
        settle(threads)
        self._device, self._cache_gb = "cuda" if gpu else "cpu", cache_gb
        self._engine: Engine | None = None

    def load(self, spec: ModelSpec) -> None:
        from paretrain.models.policy import Policy
        from paretrain.models.sampler import TorchSampler
        from paretrain.models.support import check_forward

        self._engine = None  # free the old model before the new one takes its place
        policy = Policy(spec).to(self._device).eval()
        check_forward(policy)
        self._engine = TorchSampler(policy, self._cache_gb)

    def assign(self, bucket: bytes) -> None:
        from safetensors.torch import load

        assert self._engine is not None
        self._engine.assign(load(bucket))

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[Candidate]]:
        assert self._engine is not None
        return self._engine.generate(requests, sampling)
