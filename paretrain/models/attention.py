"""Attention over a prefix tree, plugged into any model through transformers' attention interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from paretrain.models.tree import Run, Tree

IMPLEMENTATION = "paretrain"

BLOCK_TOKENS = {"cpu": 128, "cuda": 1024}
"""Runs up to this long share one masked call; a longer one gets a causal call of its own."""

Attend = Callable[[nn.Module, Tensor, Tensor, Tensor, float | None], Tensor]
"""(layer, query, key, value, scale), each tensor (batch, heads, tokens, size), to (batch, heads, tokens, size)."""


def _dispatch(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attend: Attend,
    scaling: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """Each forward pass brings its own `attend`, so recomputed layers see the same tree."""
    return attend(module, query, key, value, scaling).transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)
# cuDNN plans anew for each shape, and nearly every call of ours has a new one.
torch.backends.cuda.enable_cudnn_sdp(False)


@dataclass(frozen=True)
class _Block:
    queries: int
    keys: int
    mask: Tensor | None


class TreeAttention:
    """Lets each token see its ancestors alone.

    The layout is cut into blocks of whole runs. Whatever a block's tokens can see before the block is an ancestor of
    its first token, so its keys are those ancestors and itself, however much else is packed beside it.
    """

    def __init__(self, tree: Tree, device: torch.device, dtype: torch.dtype) -> None:
        limit = BLOCK_TOKENS[device.type]
        self._blocks: list[_Block] = []
        gathered = []
        for run in _merged(tree.runs, limit):
            queries = np.arange(run.start, run.stop)
            keys = np.concatenate([run.ancestors, queries])
            mask = None
            # Without a mask from us, the CPU would build and keep one in every layer for a run after a long prefix.
            if len(queries) <= limit or (device.type == "cpu" and not _mostly_new(len(queries), len(keys))):
                visible = (keys <= queries[:, None]) & (queries[:, None] < tree.subtree_ends[keys])
                mask = torch.from_numpy(np.where(visible, np.float32(0), np.float32("-inf"))).to(device, dtype)
            self._blocks.append(_Block(len(queries), len(keys), mask))
            gathered.append(keys)
        self._keys = torch.from_numpy(np.concatenate(gathered)).to(device)

    def __call__(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        # One gather and one split: a slice for each block would cost a full-size gradient for each block.
        def cut(states: Tensor, sizes: list[int]) -> list[Tensor]:
            return [part.transpose(0, 1)[None] for part in states.split(sizes)]

        query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
        key_sizes = [block.keys for block in self._blocks]
        queries = cut(query, [block.queries for block in self._blocks])
        keys, values = (cut(states.index_select(0, self._keys), key_sizes) for states in (key, value))
        outputs = [
            _attend(q, k, v, block.mask, scale).transpose(1, 2)
            for q, k, v, block in zip(queries, keys, values, self._blocks, strict=True)
        ]
        return torch.cat(outputs, dim=1).transpose(1, 2)


def _merged(runs: list[Run], limit: int) -> list[Run]:
    merged = runs[:1]
    for run in runs[1:]:
        if run.stop - merged[-1].start <= limit:
            merged[-1] = Run(merged[-1].ancestors, merged[-1].start, run.stop)
        else:
            merged.append(run)
    return merged


def _mostly_new(queries: int, keys: int) -> bool:
    return keys <= 2 * queries


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    queries, keys = query.shape[2], key.shape[2]
    if query.is_cuda:
        # Of CUDA's fused kernels, the one that takes masks and fp32 does not take grouped heads.
        key, value = (states.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for states in (key, value))
    attend = partial(scaled_dot_product_attention, scale=scale, enable_gqa=not query.is_cuda)
    if mask is None and _mostly_new(queries, keys):
        # `is_causal` aligns its mask top left. Idle queries in front cost less than a stored mask.
        return attend(pad(query, (0, 0, keys - queries, 0)), key, value, is_causal=True)[:, :, keys - queries :]
    return attend(query, key, value, causal_lower_right(queries, keys) if mask is None else mask)
