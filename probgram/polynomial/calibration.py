"""Platt scaling: calibrates the class scores on held-out rows."""

import numpy as np
from scipy.special import log_softmax
lazy from scipy.optimize import minimize

from probgram.data.columns import Floats, Indices

PRIOR_PRECISION = 4.0  # shrinks slopes to 1 and offsets to 0 when there are few rows
MIN_SLOPE = 0.01  # keeps each score's direction


def compute_log_probabilities(scores: Floats) -> Floats:
    """Apply log-softmax to `scores` of shape (classes, rows). Of two classes only the second has a score."""
    return log_softmax(np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores, axis=0)


def fit_calibration(scores: Floats, labels: Indices, weights: Floats) -> tuple[Floats, Floats]:
    """Fit the maximum a posteriori slope and offset of each class's score."""
    count = len(scores)
    one_hot = labels == np.arange(max(count, 2))[:, None]
    prior_mean = np.repeat([1.0, 0.0], count)

    def evaluate_objective(values: Floats) -> tuple[float, Floats]:
        log_probabilities = compute_log_probabilities(values[:count, None] * scores + values[count:, None])
        errors = weights * (np.exp(log_probabilities) - one_hot)[-count:]
        prior_gradient = PRIOR_PRECISION * (values - prior_mean)
        gradient = np.concatenate([(errors * scores).sum(axis=1), errors.sum(axis=1)]) + prior_gradient
        return prior_gradient @ (values - prior_mean) / 2 - (weights * log_probabilities)[
            one_hot
        ].sum(), gradient

    bounds = [(MIN_SLOPE, None)] * count + [(None, None)] * count
    optimum = minimize(evaluate_objective, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds).x
    return optimum[:count], optimum[count:]
