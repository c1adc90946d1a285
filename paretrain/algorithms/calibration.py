"""How far the model's confidence in an answer can be believed."""

from collections.abc import Sequence

import numpy as np

from paretrain.core import MODES, Floats, Ints, Score


def bins_of(confidence: Floats, bins: int) -> Ints:
    """Eq 10, with a confidence of 1 in the last bin."""
    return np.minimum((confidence * bins).astype(np.int64), bins - 1)


def _columns(scores: Sequence[Score]) -> tuple[Floats, Floats]:
    return np.array([s.confidence for s in scores]), np.array([s.objectives["accuracy"] for s in scores])


class CalibrationTable:
    """The recent accuracy of each mode in each confidence bin (Eq 11 to 13)."""

    def __init__(self, bins: int, decay: float) -> None:
        self._bins, self._decay = bins, decay
        self.accuracy: Floats = np.tile((np.arange(bins) + 0.5) / bins, (len(MODES), 1))

    def calibrated(self, scores: Sequence[Score]) -> Floats:
        return self.accuracy.ravel()[self._cells(scores)]

    def update(self, scores: Sequence[Score]) -> None:
        """Each cell moves once, towards its mean in the batch, so the order of the samples does not matter."""
        cells = self._cells(scores)
        counts = np.bincount(cells, minlength=self.accuracy.size).reshape(self.accuracy.shape)
        right = np.bincount(cells, _columns(scores)[1], self.accuracy.size).reshape(self.accuracy.shape)
        moved = self._decay * self.accuracy + (1 - self._decay) * right / np.maximum(counts, 1)
        self.accuracy = np.where(counts > 0, moved, self.accuracy)

    def _cells(self, scores: Sequence[Score]) -> Ints:
        rows = np.array([MODES.index(score.mode) for score in scores])
        cells: Ints = rows * self._bins + bins_of(_columns(scores)[0], self._bins)
        return cells


def calibration_errors(scores: Sequence[Score]) -> dict[str, float]:
    """The expected calibration error over ten bins, and the Brier score, of the model's own confidence."""
    confidence, correct = _columns(scores)
    gaps = np.bincount(bins_of(confidence, 10), confidence - correct)
    return {"ece": float(np.abs(gaps).sum() / len(scores)), "brier": float(np.mean((confidence - correct) ** 2))}
