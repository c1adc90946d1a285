"""The torch sampler: one prefill for all prompts, then a token a step for the rows that are still going."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from paretrain.core import MODES, Candidate, Mode
from paretrain.models.cache import Cache
from paretrain.models.engine import Request, Sampling
from paretrain.models.frozen import freeze_linear_layers
from paretrain.models.policy import Policy
from paretrain.models.tree import Tree


@dataclass
class _Row:
    prompt: list[int]
    """With whatever the two modes' prefixes have in common."""
    random: np.random.Generator
    tokens: list[int]
    logprobs: list[float]
    top_probs: list[float]
    mode: Mode | None = None
    forced: list[int] = field(default_factory=list)
    """What is left of the chosen mode's prefix."""


class TorchSampler:
    def __init__(self, policy: Policy, cache_gb: float = 4.0) -> None:
        self.policy = policy.eval()
        self._modes, self._stops = policy.spec.modes, set(policy.spec.stop_ids)
        self._cache_tokens = cache_gb * 2**30 / _cache_bytes_per_token(policy)
        self._stale = True

    def assign(self, weights: dict[str, Tensor]) -> None:
        self.policy.assign(weights.items())
        self._stale = True

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[Candidate]]:
        if self._stale:
            freeze_linear_layers(self.policy.whole)
            self._stale = False
        lead = self._modes.think[: self._modes.choice] if self._modes else []
        groups = [
            [
                _Row(request.prompt + lead, np.random.default_rng(seed), [*lead], [0.0] * len(lead), [1.0] * len(lead))
                for seed in request.seeds
            ]
            for request in requests
        ]
        for rows in self._turns([row for group in groups for row in group], sampling.max_tokens):
            self._complete(rows, sampling)
        return [[self._candidate(row) for row in group] for group in groups]

    def _turns(self, rows: list[_Row], max_tokens: int) -> Iterator[list[_Row]]:
        """As many rows at a time as the cache holds, with prompts of like length together."""
        rows = sorted(rows, key=lambda row: -len(row.prompt))
        start = 0
        while start < len(rows):
            count = max(1, int(self._cache_tokens / (len(rows[start].prompt) + max_tokens)))
            yield rows[start : start + count]
            start += count

    def _complete(self, rows: list[_Row], sampling: Sampling) -> None:
        policy, device = self.policy, self.policy.device
        how = policy.distribution(sampling.temperature or 1.0)
        tree = Tree.of([row.prompt for row in rows])
        cache = Cache(policy.tree_attention(tree), tree.paths, sampling.max_tokens, device)
        hidden = policy.tree_hidden(tree, cache.fill)[[int(path[-1]) for path in tree.paths]]
        choosing = torch.arange(len(rows) if self._modes else 0, device=device)
        while True:
            logits = policy.whole.get_output_embeddings()(hidden)
            logprobs = how.log_softmax(logits, policy.head.mode_shift(hidden), choosing)
            self._append(rows, logprobs, sampling, bool(len(choosing)))
            choosing = choosing[:0]
            alive = [
                i for i, row in enumerate(rows) if not self._stopped(row) and len(row.tokens) < sampling.max_tokens
            ]
            if not alive:
                return
            if len(alive) < len(rows):
                rows = [rows[i] for i in cache.keep(np.array(alive))]
            cache.advance()
            lead = self._modes.choice if self._modes else 0
            last = torch.tensor([(row.tokens[-1], len(row.prompt) + len(row.tokens) - lead - 1) for row in rows])
            last = last.to(device)
            hidden = policy.hidden(last[:, :1], last[:, 1:], cache.extend)[:, 0]

    def _append(self, rows: list[_Row], logprobs: Tensor, sampling: Sampling, is_choice: bool) -> None:
        probs = logprobs.exp()
        # The choice is drawn even when it is then forced, so that a seed gives the same response in the same mode.
        top_p = 1.0 if is_choice else sampling.top_p
        tokens = _draw(probs, [row.random for row in rows], top_p) if sampling.temperature else probs.argmax(-1)
        modes = self._modes if is_choice else None
        if modes and sampling.mode:
            tokens.fill_(modes.prefix(sampling.mode)[modes.choice])
        picked = logprobs.gather(1, tokens[:, None])[:, 0]
        for row, token, logprob, top in zip(
            rows, tokens.tolist(), picked.tolist(), probs.amax(-1).tolist(), strict=True
        ):
            if row.forced:
                token, logprob, top = row.forced.pop(0), 0.0, 1.0
            elif modes:
                row.mode = MODES[modes.choice_ids.index(token)]
                row.forced = modes.prefix(row.mode)[modes.choice + 1 :]
            row.tokens.append(token)
            row.logprobs.append(logprob)
            row.top_probs.append(top)

    def _stopped(self, row: _Row) -> bool:
        return row.tokens[-1] in self._stops

    def _candidate(self, row: _Row) -> Candidate:
        logprobs, top_probs = (np.array(values, dtype=np.float32) for values in (row.logprobs, row.top_probs))
        return Candidate(row.tokens, logprobs, top_probs, row.mode, truncated=not self._stopped(row))


def _draw(probs: Tensor, randoms: list[np.random.Generator], top_p: float) -> Tensor:
    """A token a row, by the inverse of its distribution function, from that row's own random numbers.

    A token outside the nucleus is drawn again, which is exact and spares a sort of the vocabulary.
    """
    totals = probs.cumsum(-1)
    tokens = torch.empty(len(probs), dtype=torch.long, device=probs.device)
    waiting = torch.arange(len(probs), device=probs.device)
    while True:
        # In (0, 1], so the first total to reach it belongs to a token that has some probability.
        uniform = torch.tensor([1 - randoms[row].random() for row in waiting.tolist()], device=probs.device)
        drawn = torch.searchsorted(totals, uniform[:, None] * totals[:, -1:]).clamp_(max=probs.shape[1] - 1)
        tokens[waiting] = drawn[:, 0]
        if top_p == 1:
            return tokens
        chance = probs.gather(1, drawn)
        outside = probs.where(probs > chance, 0).sum(-1) >= top_p
        if not outside.any():
            return tokens
        # Tokens no likelier than one outside the nucleus are outside too; without them few draws are needed.
        probs, waiting = probs.where(probs > chance, 0)[outside], waiting[outside]
        totals = probs.cumsum(-1)


def _cache_bytes_per_token(policy: Policy) -> int:
    config = policy.whole.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * heads * size * policy.head.weight.element_size())
