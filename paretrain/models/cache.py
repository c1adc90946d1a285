"""The sampler's key-value cache: allocated once, filled from one prefill, and shrinking as rows finish."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from paretrain.core import Ints
from paretrain.models.attention import Attend


class Cache:
    """Rows are (row, key-value head, column, size). Prompts end in the same column, so a step writes one column."""

    def __init__(self, prefill: Attend, paths: list[Ints], new_tokens: int, device: torch.device) -> None:
        self._prefill = prefill
        self._used = max(map(len, paths))
        self._capacity = self._used + new_tokens
        sources = np.zeros((len(paths), self._used), dtype=np.int64)
        visible = np.ones((len(paths), 1, 1, self._capacity), dtype=bool)
        for row, path in enumerate(paths):
            sources[row, self._used - len(path) :] = path
            visible[row, ..., : self._used - len(path)] = False
        self._sources = torch.from_numpy(sources).to(device)
        self._visible = torch.from_numpy(visible).to(device)
        self._layers: dict[nn.Module, list[Tensor]] = {}

    def fill(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Attend over the tree of prompts, and give each row a copy of its prompt's keys and values."""
        self._layers[layer] = []
        for states in (key, value):
            stored = states.new_empty(len(self._sources), states.shape[1], self._capacity, states.shape[3])
            stored[:, :, : self._used] = states[0][:, self._sources].transpose(0, 1)
            self._layers[layer].append(stored)
        return self._prefill(layer, query, key, value, scale)

    def advance(self) -> None:
        self._used += 1

    def extend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Attend from one new token a row."""
        rows, heads, _, size = query.shape
        keys, values = (stored[:rows, :, : self._used] for stored in self._layers[layer])
        keys[:, :, -1:], values[:, :, -1:] = key, value
        # Heads that share keys go in as several queries of one head, so the keys are read once and never repeated.
        grouped = query.reshape(rows, key.shape[1], -1, size)
        output = scaled_dot_product_attention(
            grouped, keys, values, self._visible[:rows, ..., : self._used], scale=scale
        )
        return output.reshape(rows, heads, 1, -1)

    def keep(self, alive: Ints) -> Ints:
        """Drop all rows but these (sorted), and return them in their new order. Only rows that fill a gap move."""
        moved = alive[alive >= len(alive)]
        gaps = np.setdiff1d(np.arange(len(alive)), alive, assume_unique=True)
        if len(moved):
            to, source = (torch.from_numpy(rows).to(self._visible.device) for rows in (gaps, moved))
            self._visible[to] = self._visible[source]
            for layer in self._layers.values():
                for stored in layer:
                    stored[to, :, : self._used] = stored[source, :, : self._used]
        order = np.arange(len(alive))
        order[gaps] = moved
        return order
