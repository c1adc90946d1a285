"""The driver's handle on the rollout workers and the scorer pool: problems in, scored groups out."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from paretrain.actors.placement import Placement
from paretrain.actors.rollout import RolloutWorker
from paretrain.actors.scorer import Scorer
from paretrain.core import Candidate, Group, Prompted, TrainingError, UserError, stable_hash
from paretrain.envs.task import Task
from paretrain.models.engine import Request, Sampling
from paretrain.models.reader import Reader
from paretrain.models.spec import ModelSpec

T = TypeVar("T")


class Pools:
    def __init__(self, placement: Placement, cache_gb: float) -> None:
        worker: Any = ray.remote(num_cpus=1, num_gpus=placement.gpu_share)(RolloutWorker)
        scorer: Any = ray.remote(num_cpus=1)(Scorer)
        threads = placement.threads(placement.rollouts)
        self._workers = [worker.remote(bool(placement.gpu_share), threads, cache_gb) for _ in range(placement.rollouts)]
        self._scorers = [scorer.remote() for _ in range(placement.scorers)]

    def close(self) -> None:
        for actor in self._workers + self._scorers:
            ray.kill(actor)

    def load(self, spec: ModelSpec, task: Task, reader: Reader) -> None:
        scorers = [scorer.load.remote(task, reader) for scorer in self._scorers]
        results("a rollout worker", [worker.load.remote(spec) for worker in self._workers])
        results("a scorer", scorers)

    def weight_sink(self) -> Callable[[bytes], None]:
        """A function for the learner to call, so that weights go straight to the workers and not through the driver."""
        return partial(_broadcast, self._workers)

    def sample(
        self, problems: Sequence[Prompted], samples: int, sampling: Sampling, seed: int, first_place: int = 0
    ) -> list[list[Candidate]]:
        """Each response's own seed follows from `seed` and its place, whichever worker samples it."""
        requests = [
            Request(prompt, [stable_hash(seed, place, sample) for sample in range(samples)])
            for place, (_, prompt) in enumerate(problems, first_place)
        ]
        shares = zip(self._workers, _deal(requests, len(self._workers)), strict=True)
        return [
            *chain(*results("a rollout worker", [worker.generate.remote(part, sampling) for worker, part in shares]))
        ]

    def score(self, problems: Sequence[Prompted], sampled: list[list[Candidate]], version: int) -> list[Group]:
        work = [(problem, candidates) for (problem, _), candidates in zip(problems, sampled, strict=True)]
        shares = zip(self._scorers, _deal(work, len(self._scorers)), strict=True)
        scored = chain(*results("a scorer", [scorer.score.remote(part) for scorer, part in shares]))
        return [
            Group(problem, prompt, candidates, version, [score for score, _ in rows], [text for _, text in rows])
            for (problem, prompt), candidates, rows in zip(problems, sampled, scored, strict=True)
        ]


def results(role: str, references: list[Any]) -> list[Any]:
    """Wait for remote calls. A failure is told in one line that names the role."""
    try:
        return list(ray.get(references))
    except RayTaskError as error:
        if isinstance(error.cause, UserError | TrainingError):
            raise error.cause from None
        raise TrainingError(f"{role} failed: {type(error.cause).__name__}: {error.cause}") from error
    except RayError as error:
        raise TrainingError(f"{role} died: {' '.join(str(error).split())[:500]}") from error


def _broadcast(workers: list[Any], bucket: bytes) -> None:
    shared = ray.put(bucket)
    results("a rollout worker", [worker.assign.remote(shared) for worker in workers])


def _deal(items: list[T], parts: int) -> list[list[T]]:
    return [items[len(items) * part // parts : len(items) * (part + 1) // parts] for part in range(parts)]
