"""The measures of the thesis's section 2.4: accuracy, and the agreement of a ranking with accuracy."""

from collections.abc import Hashable, Sequence

import numpy as np

from probgram.data.columns import Floats

MIN_ACCURACY_GAP = 0.01  # keeps M from dividing by zero


def compute_accuracy(predictions: Floats, y: Floats, tolerance: float | None = None) -> Floats:
    """Compute the fraction of rows (the last axis) within `tolerance` of `y`, or by default with its sign."""
    if tolerance is None:
        return np.asarray((np.isfinite(predictions) & ((predictions > 0) == (y > 0))).mean(axis=-1))
    return np.asarray((np.abs(predictions - y) <= tolerance).mean(axis=-1))


def compute_agreement(
    by_accuracy: Sequence[Hashable], accuracies: Sequence[float], by_posterior: Sequence[Hashable]
) -> tuple[float, float]:
    """Compute M and Mmax of equations 2.16 to 2.18. Both rankings start with their best formula."""
    overlaps = [len(set(by_accuracy[:i]) & set(by_posterior[:i])) / i for i in range(1, len(by_accuracy) + 1)]
    gaps = np.maximum(accuracies[0] - np.asarray(accuracies), MIN_ACCURACY_GAP)
    weights = gaps[-1] / gaps
    return float(weights @ overlaps), float(weights.sum())
