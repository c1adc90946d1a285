"""Losses. Each is a sum over tokens whose weights are already final, so micro-batches simply add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from paretrain.core import Floats, Target

MAX_LOG_RATIO = 20.0
"""A ratio beyond this would overflow on its way to the gradient."""


class Loss(Protocol):
    def __call__(self, targets: Sequence[Target], logprobs: Tensor, reference: Tensor | None) -> Tensor:
        """`logprobs` and `reference` hold every target's `positions`, joined end to end."""


def supervised_loss(targets: Sequence[Target], logprobs: Tensor, reference: Tensor | None) -> Tensor:
    return -(_joined([target.weights for target in targets], logprobs) * logprobs).sum()


@dataclass(frozen=True)
class ClippedLoss:
    """The negative of Eq 22: PPO's clipped term, against the sampler's log-probs, less the KL term."""

    clip: float

    def __call__(self, targets: Sequence[Target], logprobs: Tensor, reference: Tensor | None) -> Tensor:
        weights = _joined([target.weights for target in targets], logprobs)
        advantage = _joined([np.full(len(target.positions), target.advantage) for target in targets], logprobs)
        sampled = _joined([t.sampler_logprobs for t in targets if t.sampler_logprobs is not None], logprobs)
        ratio = (logprobs - sampled).clamp(max=MAX_LOG_RATIO).exp()
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage)
        loss = -(weights * gain).sum()
        if reference is None:
            return loss
        kl_weights = _joined([np.full(len(target.positions), target.kl_weight) for target in targets], logprobs)
        return loss + (kl_weights * kl_estimate(logprobs, reference)).sum()


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The k3 estimator of KL(policy || reference), a token at a time."""
    log_ratio = (reference - logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


def _joined(arrays: list[Floats], like: Tensor) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays)).to(like)
