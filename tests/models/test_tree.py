from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from paretrain.core import Target
from paretrain.models import attention
from paretrain.models.packing import pack
from paretrain.models.tree import Tree, inputs_of

seeded = settings(derandomize=True, database=None, deadline=None)

# Three symbols make shared prefixes, duplicates and sequences inside other sequences common.
tokens = st.lists(st.integers(0, 2), min_size=1, max_size=9)
sequences = st.lists(tokens, min_size=1, max_size=8)
targets = st.builds(
    lambda prompt, response: Target(prompt, response, np.arange(1), np.ones(1), "think"), tokens, tokens
)
units = st.lists(st.lists(targets, min_size=1, max_size=3), min_size=1, max_size=12)


def size(batch):
    return len(Tree.of([inputs_of(target) for target in batch]).tokens)


@seeded
@given(sequences)
def test_each_path_spells_its_sequence(given_sequences):
    tree = Tree.of(given_sequences)
    for sequence, path in zip(given_sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == sequence
        assert tree.depths[path].tolist() == list(range(len(sequence)))


@seeded
@given(sequences)
def test_each_prefix_is_laid_out_once(given_sequences):
    prefixes = {tuple(sequence[: end + 1]) for sequence in given_sequences for end in range(len(sequence))}
    tree = Tree.of(given_sequences)
    assert len(tree.tokens) == len(prefixes)
    assert [index for run in tree.runs for index in range(run.start, run.stop)] == list(range(len(prefixes)))


@seeded
@given(sequences)
def test_a_subtree_holds_exactly_the_descendants(given_sequences):
    tree = Tree.of(given_sequences)
    related = {(j, i) for path in tree.paths for depth, i in enumerate(path) for j in path[: depth + 1]}
    assert related == {(j, i) for j, end in enumerate(tree.subtree_ends) for i in range(j, end)}


@seeded
@given(sequences, st.integers(1, 12))
def test_tokens_attend_to_their_ancestors_alone_at_any_block_size(given_sequences, block):
    tree = Tree.of(given_sequences)
    generator = torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(1, heads, len(tree.tokens), 8, generator=generator) for heads in (4, 2, 2))
    with patch.dict(attention.BLOCK_TOKENS, cpu=block):
        output = attention.TreeAttention(tree, query.device, query.dtype)(None, query, key, value, 0.3)
    for path in tree.paths:
        states = (states[:, :, path] for states in (query, key, value))
        alone = scaled_dot_product_attention(*states, is_causal=True, scale=0.3, enable_gqa=True)
        torch.testing.assert_close(output[:, :, path], alone)


@seeded
@given(units, st.integers(1, 60), st.integers(1, 4))
def test_packing_keeps_units_whole_and_the_budget_and_deals_evenly(given_units, budget, ranks):
    dealt = pack(given_units, budget, ranks)
    assert len(dealt) == ranks
    assert len({len(batches) for batches in dealt}) == 1
    batches = [batch for batches in dealt for batch in batches if batch]
    assert sorted(id(t) for batch in batches for t in batch) == sorted(id(t) for unit in given_units for t in unit)
    home = {id(target): index for index, batch in enumerate(batches) for target in batch}
    homes = [{home[id(target)] for target in unit} for unit in given_units]
    assert all(len(places) == 1 for places in homes)
    for index, batch in enumerate(batches):
        assert size(batch) <= budget or homes.count({index}) == 1


def responses(prompt, count, length):
    return [[Target(prompt, [first] * (length + 1), np.arange(1), np.ones(1), "think")] for first in range(count)]


def test_a_shared_prompt_counts_once_against_the_budget():
    first, second = responses([1] * 50, 5, 10), responses([2] * 50, 5, 10)
    shuffled = [unit for pair in zip(first, second, strict=True) for unit in pair]
    assert [size(batch) for batch in pack(shuffled, 100, 1)[0]] == [100, 100]


def test_work_that_fits_one_micro_batch_is_still_shared_between_ranks():
    dealt = pack(responses([1], 8, 10), 1000, 2)
    assert [[len(batch) for batch in batches] for batches in dealt] == [[4], [4]]
