from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paretrain.algorithms.frontier import Frontier
from paretrain.algorithms.pareto import correlations, lattice, project_to_simplex
from paretrain.settings import MethodSettings
from tests.algorithms.helpers import seeded


def constant(*means):
    return np.tile(means, (4, 1)).astype(float)


def test_the_frontier_starts_from_the_21_vectors_of_fifths():
    points = lattice(3, 5)
    assert len({tuple(point) for point in points}) == 21
    assert points.sum(axis=1) == pytest.approx(1)


@seeded
@given(arrays(float, st.integers(2, 6), elements=st.floats(-3, 3)))
def test_projection_gives_the_nearest_point_of_the_simplex(point):
    nearest = project_to_simplex(point)
    assert nearest.min() >= 0
    assert nearest.sum() == pytest.approx(1)
    assert ((np.eye(len(point)) - nearest) @ (point - nearest)).max() <= 1e-9  # no corner lies towards the point


@seeded
@given(st.integers(0, 1000), st.floats(0, 1))
def test_correlation_is_pearsons_and_zero_for_a_constant_objective(seed, value):
    scores = np.column_stack([np.random.default_rng(seed).random((7, 2)), np.full(7, value)])
    matrix = correlations(scores)
    assert matrix[0, 1] == pytest.approx(np.corrcoef(scores[:, :2].T)[0, 1])
    assert not matrix[2].any()


@seeded
@given(st.integers(0, 1000), st.integers(2, 5), st.sampled_from([0.05, 0.8]), st.integers(0, 1))
def test_members_keep_to_the_simplex_their_spacing_and_their_number(seed, objectives, exploration, lag):
    frontier = Frontier(objectives, MethodSettings(exploration=exploration), seed)
    random = np.random.default_rng(seed)
    for step in range(1, 40):
        chosen = frontier.choose(random.random((5, objectives)), step, step - 1 - lag)
        assert chosen.min() >= 0
        assert chosen.sum() == pytest.approx(1)
    assert len(frontier.members) <= 30
    assert min(np.linalg.norm(np.subtract(a.weights, b.weights)) for a, b in combinations(frontier.members, 2)) >= 0.2
    credits = np.array([member.credit for member in frontier.members])
    undominated = [c.tolist() for c in credits if not ((credits >= c).all(axis=1) & (credits > c).any(axis=1)).any()]
    assert [member.credit for member in frontier.non_dominated()] == undominated


@pytest.mark.parametrize("lag", [0, 1])
def test_weights_are_credited_with_the_first_batch_sampled_after_their_update(lag):
    frontier = Frontier(3, MethodSettings(), 0)
    chosen = frontier.choose(constant(0.9, 0.5, 0.5), step=1, version=0)
    assert chosen.tolist() == [1, 0, 0]
    if lag:
        frontier.choose(constant(0.9, 0.5, 0.5), step=2, version=0)
    frontier.choose(constant(0.8, 0.7, 0.5), step=2 + lag, version=1)
    [credited] = [member for member in frontier.members if any(np.abs(member.credit) > 1e-9)]
    assert credited.weights == [1, 0, 0]
    assert credited.credit == pytest.approx([-0.1, 0.2, 0])


def test_a_dominated_member_is_kept_but_not_chosen():
    frontier = Frontier(3, MethodSettings(), 0)
    frontier.choose(constant(0.9, 0.5, 0.5), step=1, version=0)
    chosen = frontier.choose(constant(0.8, 0.4, 0.4), step=3, version=1)
    assert chosen[0] == pytest.approx(0.8)
    assert [1, 0, 0] in [member.weights for member in frontier.members]


@pytest.mark.parametrize(("change", "displaced"), [(0.1, True), (-0.1, False)])
def test_a_trial_takes_its_parents_place_unless_the_parent_dominates_it(change, displaced):
    frontier = Frontier(3, MethodSettings(), 0)
    scores = np.array([[0.2] * 3, [0.8] * 3])  # fully correlated, so the parent is inside the simplex
    trial = frontier.choose(scores, step=2, version=1)
    assert 0 < np.linalg.norm(lattice(3, 5) - trial, axis=1).min() <= 0.05
    frontier.choose(scores + change, step=3, version=2)
    assert len(frontier.members) == 21
    assert (trial.tolist() in [member.weights for member in frontier.members]) == displaced


def test_every_member_gets_a_trial_in_time():
    frontier, random = Frontier(3, MethodSettings(), 0), np.random.default_rng(0)
    for step in range(1, 90):
        frontier.choose(random.random((5, 3)), step, step - 1)
    assert min(member.tried for member in frontier.members) > 0
