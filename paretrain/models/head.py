"""The output layer: log-probs of chosen tokens, a few rows of logits at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

CHUNK_LOGITS = {"cpu": 2**24, "cuda": 2**27}
"""The most logits that exist at once."""

BANNED = -1e30
"""Finite, so that probability times log-probability is 0 and not NaN."""


@dataclass(frozen=True)
class Distribution:
    """How logits become probabilities. The sampler and the learner both go through this."""

    temperature: float
    mode_ids: Tensor
    """The think token and the short token; empty for a model without modes."""

    def log_softmax(self, logits: Tensor, mode_shift: Tensor | None, choosing: Tensor) -> Tensor:
        """Overwrites `logits`. The rows listed in `choosing` get the two-way softmax over the mode tokens."""
        logits = logits.float()
        if mode_shift is not None:
            logits.index_add_(1, self.mode_ids, mode_shift.float())
        if len(choosing):
            pairs = logits[choosing[:, None], self.mode_ids]
            logits[choosing] = BANNED
            logits[choosing[:, None], self.mode_ids] = pairs
        return logits.div_(self.temperature).log_softmax(-1)


class Head(nn.Module):
    """Shares the model's own output weights. It is a module so that ZeRO-3 gathers them around its passes."""

    def __init__(self, output: nn.Linear, own_mode_rows: bool) -> None:
        super().__init__()
        self.weight, self.bias = output.weight, output.bias
        self.mode_rows = nn.Parameter(output.weight.new_zeros(2, output.in_features)) if own_mode_rows else None
        """Added to the rows of dedicated mode tokens, which LoRA would leave frozen and tying would hold back."""

    def mode_shift(self, hidden: Tensor) -> Tensor | None:
        return None if self.mode_rows is None else hidden @ self.mode_rows.T

    def forward(self, hidden: Tensor, tokens: Tensor, is_choice: Tensor, how: Distribution) -> tuple[Tensor, Tensor]:
        """The log-prob of each token, and the entropy (without gradient) of the distribution that it came from."""
        shift = self.mode_shift(hidden)
        apply: Callable[..., tuple[Tensor, Tensor]] = _LogProbs.apply
        return apply(hidden, shift, self.weight, self.bias, tokens, is_choice, how)


def _chunks(
    hidden: Tensor, shift: Tensor | None, weight: Tensor, bias: Tensor | None, is_choice: Tensor, how: Distribution
) -> Iterator[tuple[slice, Tensor]]:
    size = max(1, CHUNK_LOGITS[hidden.device.type] // len(weight))
    for start in range(0, len(hidden), size):
        rows = slice(start, start + size)
        logits = linear(hidden[rows], weight, bias)
        yield rows, how.log_softmax(logits, None if shift is None else shift[rows], is_choice[rows].nonzero()[:, 0])


def _slopes(probs: Tensor, tokens: Tensor, how: Distribution) -> Tensor:
    """Turns probabilities, in place, into the derivative of each token's log-prob by the logits."""
    probs[torch.arange(len(tokens), device=probs.device), tokens] -= 1
    return probs.div_(-how.temperature)


class _LogProbs(torch.autograd.Function):
    """Autograd would keep every chunk of logits. This keeps none.

    With frozen weights, the forward pass already finds each row's gradient up to a factor, so the backward pass needs
    no logits. With trained weights, the backward pass computes them again.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        shift: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        tokens: Tensor,
        is_choice: Tensor,
        how: Distribution,
    ) -> tuple[Tensor, Tensor]:
        picked, entropy = (hidden.new_empty(len(hidden), dtype=torch.float32) for _ in range(2))
        ctx.how, ctx.frozen = how, not weight.requires_grad
        ahead = ctx.frozen and hidden.requires_grad
        by_hidden, by_shift = torch.empty_like(hidden), hidden.new_empty(len(hidden), len(how.mode_ids))
        for rows, logprobs in _chunks(hidden, shift, weight, bias, is_choice, how):
            picked[rows] = logprobs.gather(1, tokens[rows, None])[:, 0]
            probs = logprobs.exp()
            entropy[rows] = -logprobs.mul_(probs).sum(-1)
            if ahead:
                slopes = _slopes(probs, tokens[rows], how).to(weight.dtype)
                by_hidden[rows], by_shift[rows] = slopes @ weight, slopes[:, how.mode_ids]
        saved = (by_hidden, by_shift) if ctx.frozen else (hidden, shift, weight, bias, tokens, is_choice)
        ctx.save_for_backward(*saved)
        ctx.mark_non_differentiable(entropy)
        return picked, entropy

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        by_weight = by_bias = None
        if ctx.frozen:
            by_hidden, by_shift = ((slope * grad[:, None]).to(slope.dtype) for slope in ctx.saved_tensors)
        else:
            hidden, shift, weight, bias, tokens, is_choice = ctx.saved_tensors
            by_hidden, by_shift = torch.empty_like(hidden), hidden.new_empty(len(hidden), len(ctx.how.mode_ids))
            by_weight = torch.zeros_like(weight, dtype=torch.float32)
            by_bias = None if bias is None else torch.zeros_like(bias, dtype=torch.float32)
            for rows, logprobs in _chunks(hidden, shift, weight, bias, is_choice, ctx.how):
                slopes = _slopes(logprobs.exp_(), tokens[rows], ctx.how).mul_(grad[rows, None]).to(weight.dtype)
                by_hidden[rows], by_shift[rows] = slopes @ weight, slopes[:, ctx.how.mode_ids]
                by_weight += slopes.T @ hidden[rows]
                if by_bias is not None:
                    by_bias += slopes.sum(0)
        return by_hidden, by_shift if ctx.needs_input_grad[1] else None, by_weight, by_bias, None, None, None
