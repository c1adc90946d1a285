"""What the learner is given in these tests, and what plain PyTorch makes of it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from paretrain.actors.updates import Lesson
from paretrain.algorithms.losses import ClippedLoss, supervised_loss
from paretrain.algorithms.mago import Weighting
from paretrain.algorithms.targets import policy_targets, warmup_targets
from paretrain.core import MODES, Candidate, Group
from paretrain.settings import WarmupSettings
from tests.models import plain

SUPERVISED = Lesson(supervised_loss, lr=1e-3, mode_lr=3e-3, weight_decay=0.1)
CLIPPED = Lesson(ClippedLoss(0.2), lr=1e-3, mode_lr=3e-3, weight_decay=0.1, temperature=0.7, needs_reference=True)

STAGES = [0, 1, 2, 3]
KINDS = ["full", "lora"]


def matrix(*axes, quick):
    """Every combination. Those not listed in `quick` are slow."""
    cases = list(product(*axes))
    assert set(quick) <= set(cases)
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def policies(folder, kind, precision="fp32"):
    """A policy and a reference that differs from it."""
    spec = plain.spec_of(folder, kind == "lora", precision)
    return plain.moved(spec, seed=1), plain.moved(spec, seed=2)


def warmup(modes, seed=0):
    """Eight responses of very uneven lengths."""
    pairs = [plain.group(modes, 6, lengths, seed + i) for i, lengths in enumerate([(60, 1), (9, 2), (3, 3), (25, 1)])]
    encoded = [(pair[0].prompt, {target.mode: target.response for target in pair}) for pair in pairs]
    return [target for unit in warmup_targets(encoded, modes.choice, WarmupSettings(short_weight=2)) for target in unit]


@torch.no_grad()
def rollouts(policy, seed=0):
    """Eight responses, from a sampler so far from the policy that some ratios are clipped on either side."""
    modes, random, batch = policy.spec.modes, np.random.default_rng(seed), []
    for index, (lengths, control_weight) in enumerate([((60, 1, 9, 2), 0.4), ((3, 3, 25, 1), None)]):
        targets, candidates = plain.group(modes, 6, lengths, seed + index), []
        for target in targets:
            logprobs = np.zeros(len(target.response), dtype=np.float32)
            logprobs[target.positions] = plain.forward(policy, [target], CLIPPED.temperature)[0].numpy()
            logprobs += random.normal(0, 0.2, len(logprobs))
            candidates.append(Candidate(target.response, logprobs, logprobs, target.mode, truncated=False))
        group = Group(None, targets[0].prompt, candidates, 0, [], [])
        batch.append((group, Weighting(np.array([0.9, -0.6, -0.7, 0.4]), control_weight)))
    return policy_targets(batch, modes.choice, {mode: len(modes.prefix(mode)) for mode in MODES}, kl=0.3)


def dealt(targets, size, ranks):
    """Micro-batches of `size` responses for each rank."""
    batches = [targets[start : start + size] for start in range(0, len(targets), size)]
    batches += [[]] * (-len(batches) % ranks)
    return [batches[rank::ranks] for rank in range(ranks)]


def weightless(targets):
    return [replace(target, weights=0 * target.weights, kl_weight=0) for target in targets]


def plain_loss(policy, reference, targets, lesson):
    logprobs = plain.forward(policy, targets, lesson.temperature)[0]
    if lesson.loss is supervised_loss:
        return plain.weighted(targets, logprobs)
    with torch.no_grad():
        anchors = plain.forward(reference, targets, lesson.temperature)[0]
    sizes, loss, clip = [len(target.positions) for target in targets], 0, lesson.loss.clip
    for target, ours, anchor in zip(targets, logprobs.split(sizes), anchors.split(sizes), strict=True):
        ratio = (ours - torch.from_numpy(target.sampler_logprobs)).exp()
        ratio = ratio.clamp(max=1 + clip) if target.advantage > 0 else ratio.clamp(min=1 - clip)
        loss -= target.advantage * (torch.from_numpy(target.weights).float() * ratio).sum()
        loss += target.kl_weight * ((anchor - ours).exp() - (anchor - ours) - 1).sum()
    return loss


def plain_optimizer(policy, lesson):
    rest = [parameter for parameter in policy.trainable().values() if parameter is not policy.head.mode_rows]
    groups = [{"params": rest}, {"params": [policy.head.mode_rows], "lr": lesson.mode_lr}]
    return torch.optim.AdamW(groups, lr=lesson.lr, weight_decay=lesson.weight_decay)
