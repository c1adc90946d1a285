import numpy as np
from hypothesis import settings

from paretrain.core import Candidate, Group, Problem, Score

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def score(mode="short", right=1, tokens=3, confidence=0.5):
    outcome = "correct" if right else "wrong"
    return Score({"accuracy": float(right), "tokens": float(tokens)}, mode, outcome, confidence)


def group(scores, problem="p", difficulty=None):
    """Every token has a log-prob of -1."""
    lengths = [int(s.objectives["tokens"]) for s in scores]
    candidates = [
        Candidate([7] * n, -np.ones(n), np.ones(n), s.mode, False) for s, n in zip(scores, lengths, strict=True)
    ]
    return Group(Problem(problem, "?", "1", difficulty), [1, 2], candidates, 0, list(scores), [""] * len(scores))
