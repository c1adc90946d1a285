"""Geometry of the simplex of objective weights."""

from itertools import combinations_with_replacement

import numpy as np

from paretrain.core import Floats


def lattice(objectives: int, parts: int) -> Floats:
    """Every weight vector whose entries are multiples of 1 / parts."""
    picks = combinations_with_replacement(range(objectives), parts)
    return np.array([np.bincount(pick, minlength=objectives) for pick in picks]) / parts


def project_to_simplex(point: Floats) -> Floats:
    """The nearest vector of non-negative weights that sum to 1."""
    descending = np.sort(point)[::-1]
    shifts = (np.cumsum(descending) - 1) / np.arange(1, len(point) + 1)
    projected: Floats = np.maximum(point - shifts[descending > shifts][-1], 0)
    return projected


def diversity(weights: Floats) -> float:
    """The mean distance over all ordered pairs, a vector with itself included (D in Eq 20)."""
    return float(np.linalg.norm(weights[:, None] - weights, axis=-1).mean())


def correlations(scores: Floats) -> Floats:
    """Pearson's correlation between the columns (Eq 16). A constant column has 0 with every other."""
    centred = np.where(np.ptp(scores, axis=0) > 1e-12, scores - scores.mean(axis=0), 0)
    lengths = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(lengths > 0, lengths, 1)
    matrix: Floats = unit.T @ unit
    return matrix
