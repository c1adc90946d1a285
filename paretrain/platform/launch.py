"""Start the actors of a prepared job, and take it from its checkpoint to its summary."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from paretrain.actors.frontier import FrontierActor
from paretrain.actors.learners import Learners
from paretrain.actors.pools import Pools
from paretrain.algorithms.evaluation import summarise
from paretrain.core import Group, Prompted, Target, TrainingError
from paretrain.models.export import save_format
from paretrain.models.spec import Precision
from paretrain.models.support import TOLERANCE
from paretrain.platform.arms import HYBRID_ARMS, run_arms
from paretrain.platform.checkpoints import Checkpoint
from paretrain.platform.cluster import connected, fetch_weights
from paretrain.platform.files import atomically, write_json
from paretrain.platform.job import Job, eval_sampling
from paretrain.platform.loop import Loop, Position
from paretrain.platform.progress import Progress
from paretrain.platform.run_folder import RunFolder
from paretrain.platform.samples import write_samples
from paretrain.platform.watch import check_budget

PROBE_TOKENS = 64


def launch(
    job: Job, run: RunFolder, checkpoint: Checkpoint | None, trained_on: Iterable[str], progress: Progress
) -> dict[str, Any]:
    recipe = job.recipe
    fetch_weights(job.chat.source, progress)
    progress.stage("starting")
    with connected(recipe.learner.workers, recipe.rollout.workers, recipe.scorer.workers) as placement:
        precision = placement.precision(recipe.learner.precision)
        run.begin(
            recipe,
            job.chat.source.revision,
            job.fingerprints,
            trained_on,
            checkpoint.state["logs"] if checkpoint else {},
        )
        with (
            closing(Pools(placement, recipe.rollout.cache_gb)) as pools,
            closing(FrontierActor(recipe)) as frontier,
            Learners(job.spec(precision), recipe.learner, placement, run.marker) as learners,
        ):
            tolerance = recipe.rollout.max_logprob_gap or TOLERANCE[precision]
            loop = Loop(job, run, pools, frontier, learners, progress, tolerance, Position(job.warmup_steps))
            if checkpoint:
                progress.say(f"resuming from {checkpoint.path.name}")
                progress.notices[:] = dict.fromkeys(checkpoint.state["notices"] + progress.notices)
                loop.restore(checkpoint)
            elif recipe.method.token_share:
                groups = _untouched(job, pools, job.validation, precision, progress)
                tokens = np.mean([len(candidate.tokens) for group in groups for candidate in group.candidates])
                frontier.set_budget(budget := float(recipe.method.token_share * tokens))
                progress.notify(f"the untouched model takes {tokens:.1f} tokens, so the budget is {budget:.1f}")
            pools.load(job.spec(precision), job.task, job.chat.reader())
            if loop.at.step is None:
                loop.warm_up()
            loop.train()

            arms = run_arms(HYBRID_ARMS, pools, job.test, recipe, progress, version=recipe.steps)
            progress.stage("exporting")
            export_gap = _export(job, run, learners, arms["think"][0], TOLERANCE[precision])
            arms = {"before": _untouched(job, pools, job.test, precision, progress), **arms}
            budget = frontier.state()["budget"]["tokens"]
    results = summarise(arms)
    check_budget(results["eval"]["hybrid"]["tokens"], budget, progress.notify)
    write_samples(run.eval_samples, arms)
    summary = {
        "format": 1,
        "method": recipe.method.name,
        "steps": recipe.steps,
        "warmup_steps": loop.at.warmup_end,
        "budget": budget,
        **results,
        "test_fingerprint": job.test_fingerprint(),
        "export_logprob_gap": export_gap,
        "notices": progress.notices,
    }
    write_json(run.summary, summary)
    return summary


def _untouched(
    job: Job, pools: Pools, problems: list[Prompted], precision: Precision, progress: Progress
) -> list[Group]:
    """The model as the user gave it: its own weights, its own template, and no modes that it did not have."""
    pools.load(job.untouched.spec(precision), job.task, job.untouched.reader())
    plain = [problem for problem, _ in problems]
    prompted = list(zip(plain, job.untouched.prompts([problem.prompt for problem in plain]), strict=True))
    return run_arms({"before": None}, pools, prompted, job.recipe, progress)["before"]


def _export(job: Job, run: RunFolder, learners: Learners, group: Group, tolerance: float) -> float:
    """The model takes its place only once plain transformers has given the learner's log-probs from it."""
    response = group.candidates[0].tokens[:PROBE_TOKENS]
    probe = Target(group.prompt, response, np.arange(len(response)), np.ones(len(response)), "think")
    with atomically(run.model) as folder:
        gap = learners.export(run.checkpoints.of_step(job.recipe.steps), folder, probe)
        if not gap <= tolerance:
            raise TrainingError(f"the exported model's log-probs differ from the learner's by {gap:.2g} on average")
        save_format(job.chat, eval_sampling(job.recipe), folder)
    return gap
