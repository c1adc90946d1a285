"""The training loop. It runs in the driver, and holds no model.

    problems -> rollout workers -> scorer pool -> frontier actor -> learner
                      ^                                                |
                      +------------------ new weights -----------------+

It waits on one role at a time. The learner's ranks wait for it at their mailbox, never inside a collective.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain

import numpy as np

from paretrain.actors.frontier import FrontierActor
from paretrain.actors.learners import Learners
from paretrain.actors.pools import Pools
from paretrain.actors.updates import Lesson, Update, token_means
from paretrain.algorithms.losses import ClippedLoss, supervised_loss
from paretrain.algorithms.mago import Weighting
from paretrain.algorithms.schedule import batch_at, early_end, falling_rate, warmup_rate
from paretrain.algorithms.targets import policy_targets, warmup_targets
from paretrain.core import MODES, Group, Metrics, mean, stable_hash
from paretrain.models.engine import Sampling
from paretrain.platform.arms import sample_arm
from paretrain.platform.checkpoints import Checkpoint
from paretrain.platform.files import atomically
from paretrain.platform.job import Job
from paretrain.platform.progress import Progress
from paretrain.platform.run_folder import RunFolder
from paretrain.platform.samples import write_samples
from paretrain.platform.watch import Watch


@dataclass
class Position:
    warmup_end: int
    warmup_step: int = 0
    step: int | None = None
    """None until the warm-up has ended."""


@dataclass
class Loop:
    job: Job
    run: RunFolder
    pools: Pools
    frontier: FrontierActor
    learners: Learners
    progress: Progress
    gap_tolerance: float
    at: Position
    watch: Watch = field(default_factory=Watch)
    _seconds: Metrics = field(default_factory=dict)

    def train(self) -> None:
        recipe, rollout = self.job.recipe, self.job.recipe.rollout
        assert self.at.step is not None
        sampling = Sampling(rollout.max_tokens, rollout.temperature)
        self.progress.stage(recipe.method.name, recipe.steps, self.at.step)
        self._send_weights()
        for step in range(self.at.step + 1, recipe.steps + 1):
            problems = batch_at(self.job.train, rollout.prompts, step, recipe.seed)
            with self._timed("rollout"):
                sampled = self.pools.sample(
                    problems, rollout.samples, sampling, stable_hash(recipe.seed, "train", step)
                )
            with self._timed("score"):
                groups = self.pools.score(problems, sampled, version=step - 1)
            with self._timed("weigh"):
                weightings, metrics = self.frontier.weigh(groups, step)
            with self._timed("learn"):
                learnt = self._learn(list(zip(groups, weightings, strict=True)), step)
            with self._timed("send_weights"):
                self._send_weights()
            row = {"step": step, **learnt, **metrics, **self._describe(groups)}
            self.at.step = step
            write_samples(self.run.samples / f"step-{step:06}.parquet", {"train": groups})
            self._record("metrics", row)
            self.watch.check_rollouts(row, self.gap_tolerance, self.progress.notify)
            self.watch.check_gradients(row, self.progress.notify)
            if step % recipe.checkpoint.every == 0 or step == recipe.steps:
                self._save()

    def warm_up(self) -> None:
        recipe, settings, at = self.job.recipe, self.job.recipe.warmup, self.at
        if at.warmup_end:
            self.progress.stage("warm-up", at.warmup_end, at.warmup_step)
        while at.warmup_step < at.warmup_end:
            at.warmup_step = step = at.warmup_step + 1
            pairs = batch_at(self.job.pairs, settings.batch, step, recipe.seed)
            lr = settings.lr * warmup_rate(step, self.job.warmup_steps, at.warmup_end)
            with self._timed("learn"):
                units = warmup_targets(pairs, self.job.modes.choice, settings)
                updates = self.learners.train([units], Lesson(supervised_loss, lr, lr, settings.weight_decay))
            row = {"step": step, **_summary(updates), "lr": lr, **self._validate(step)}
            self._record("warmup", row)
            self.watch.check_gradients(row, self.progress.notify)
            if step % recipe.checkpoint.every == 0 and step < at.warmup_end:
                self._save()
        with atomically(self.run.checkpoints.reference) as folder:
            self.learners.fix_reference(folder)
        at.step = 0
        self._save()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Every actor goes back to the checkpoint, whatever it has seen since."""
        self.at, self.watch = Position(**checkpoint.state["position"]), Watch(**checkpoint.state["watch"])
        self.frontier.restore(checkpoint.state["frontier"])
        self.learners.load(checkpoint.path, None if self.at.step is None else self.run.checkpoints.reference)

    def _save(self) -> None:
        at, checkpoints = self.at, self.run.checkpoints
        path = checkpoints.of_step(at.warmup_step, "warmup") if at.step is None else checkpoints.of_step(at.step)
        state = {
            "position": asdict(self.at),
            "watch": asdict(self.watch),
            "frontier": self.frontier.state(),
            "logs": self.run.log_sizes(),
            "notices": self.progress.notices,
        }
        with self._timed("checkpoint"), checkpoints.writing(path, state, self.job.recipe.checkpoint.keep) as folder:
            self.learners.save(folder)

    def _learn(self, batch: list[tuple[Group, Weighting]], step: int) -> Metrics:
        recipe, modes, learner = self.job.recipe, self.job.modes, self.job.recipe.learner
        prefix_lengths = {mode: len(modes.prefix(mode)) for mode in MODES}
        parts = [batch[index :: learner.mini_batches] for index in range(learner.mini_batches)]
        targets = [policy_targets(part, modes.choice, prefix_lengths, recipe.method.kl) for part in parts]
        units = [[[target] for target in part] for part in targets if part]
        rate = falling_rate(step, recipe.steps, learner.lr_fall)
        lesson = Lesson(
            ClippedLoss(recipe.method.clip),
            rate * learner.lr,
            rate * (learner.mode_lr or learner.lr),
            learner.weight_decay,
            recipe.rollout.temperature,
            needs_reference=recipe.method.kl > 0,
        )
        updates = self.learners.train(units, lesson) if units else []
        trained = sum(bool(weighting.advantages.any()) for _, weighting in batch)
        # Only the first update meets the weights that sampled.
        measures = token_means(updates, "kl") | token_means(updates[:1], "logprob_gap")
        return _summary(updates) | measures | {"lr": lesson.lr, "trained_groups": trained}

    def _validate(self, step: int) -> Metrics:
        """Bring the end of the warm-up forward once short mode is good enough."""
        settings = self.job.recipe.warmup
        if (
            settings.until_short_accuracy is None
            or step % settings.check_every
            or early_end(step) >= self.at.warmup_end
        ):
            return {}
        with self._timed("validate"):
            self._send_weights()
            groups = [*chain(*sample_arm("short", self.pools, self.job.validation, self.job.recipe))]
        accuracy = float(np.mean([score.objectives["accuracy"] for group in groups for score in group.scores]))
        if accuracy >= settings.until_short_accuracy:
            self.at.warmup_end = early_end(step)
            self.progress.resize(self.at.warmup_end)
        return {"short/accuracy": accuracy}

    def _describe(self, groups: Sequence[Group]) -> Metrics:
        candidates = [candidate for group in groups for candidate in group.candidates]
        known = len(self.job.chat.tokenizer)
        return {
            "think_probability": mean(candidate.think_probability(self.job.modes.choice) for candidate in candidates),
            "truncated": mean(candidate.truncated for candidate in candidates),
            "unknown_tokens": sum(token >= known for candidate in candidates for token in candidate.tokens),
        }

    def _send_weights(self) -> None:
        self.learners.send_weights(self.pools.weight_sink())

    def _record(self, log: str, row: Metrics) -> None:
        self.run.append(log, row)
        self.run.append(
            "timings", {"stage": "warmup" if log == "warmup" else "train", "step": row["step"], **self._seconds}
        )
        self.progress.advance(1, row, self._seconds)
        self._seconds = {}

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[phase] = round(time.perf_counter() - start, 5)


def _summary(updates: Sequence[Update]) -> Metrics:
    applied = [update for update in updates if math.isfinite(update.grad_norm)]
    return {
        "loss": mean(update.loss for update in applied) or 0.0,
        "grad_norm": mean(update.grad_norm for update in applied),
        "skipped_updates": len(updates) - len(applied),
        **token_means(applied, "entropy"),
    }
