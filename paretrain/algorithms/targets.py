"""A weight for every token that is learnt from. All normalising happens here, before anything is batched."""

from collections.abc import Sequence

import numpy as np

from paretrain.algorithms.mago import Weighting
from paretrain.core import MODES, Group, Mode, Target
from paretrain.settings import WarmupSettings

EncodedPair = tuple[list[int], dict[Mode, list[int]]]
"""A prompt, and its response in each mode."""


def policy_targets(
    batch: Sequence[tuple[Group, Weighting]], choice: int, prefix_lengths: dict[Mode, int], kl: float
) -> list[Target]:
    """The terms of Eq 2 or Eq 22 for one update. A group with no advantage yields none, but counts in the mean."""
    targets = []
    for group, weighting in batch:
        if not weighting.advantages.any():
            continue
        share = 1 / (len(batch) * len(group.candidates))
        for candidate, advantage in zip(group.candidates, weighting.advantages.tolist(), strict=True):
            assert candidate.mode is not None
            # The rest of a mode's prefix was forced, not sampled, so it is no part of the policy.
            positions = np.array([choice, *range(prefix_lengths[candidate.mode], len(candidate.tokens))])
            weights = np.full(len(positions), share / len(positions))
            if weighting.control_weight is not None:
                weights[0], weights[1:] = share * weighting.control_weight, share / max(1, len(positions) - 1)
            targets.append(
                Target(
                    group.prompt,
                    candidate.tokens,
                    positions,
                    weights,
                    candidate.mode,
                    choice,
                    advantage,
                    candidate.logprobs[positions],
                    kl_weight=kl * share / len(positions),
                )
            )
    return targets


def warmup_targets(pairs: Sequence[EncodedPair], choice: int, settings: WarmupSettings) -> list[list[Target]]:
    """A weighted mean over the batch's response tokens. Each pair stays together, to share its prompt."""
    weight = {"think": 1.0, "short": settings.short_weight}
    left_out = 0 if settings.train_mode_token else 1
    total = sum(weight[mode] * (len(responses[mode]) - left_out) for _, responses in pairs for mode in MODES)

    def target(prompt: list[int], response: list[int], mode: Mode) -> Target:
        positions = np.concatenate([np.arange(choice), np.arange(choice + left_out, len(response))])
        return Target(prompt, response, positions, np.full(len(positions), weight[mode] / total), mode)

    return [[target(prompt, responses[mode], mode) for mode in MODES] for prompt, responses in pairs]
