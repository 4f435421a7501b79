"""A posterior's prediction: the mean over its equations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.intervals import compute_row_probabilities
from probgram.diagnostics.predictive import compute_predictive

MAX_BATCH_PREDICTIONS = 2**22
TAIL_PROBABILITY = 0.05  # on either side, that is winsorized
CLIP_SCALES = 3.0  # the margin beyond that quantile, in predictive scales of the best equation


def average_predictions(equations: Sequence[FittedFormula], X: Any) -> Floats:
    """Average the predictions at each row of `X`, weighted by the equations' probabilities.

    When extrapolating, an improbable equation can diverge and dominate the mean, so the tails are winsorized.
    """
    best, weights = equations[0], np.array([equation.probability for equation in equations])
    x = best.evidence.data.prepare_inputs(X, frozenset().union(*(eq.formula.variables for eq in equations)))
    means = []
    for batch in np.array_split(x, len(equations) * x.shape[1] // MAX_BATCH_PREDICTIONS + 1, axis=1):
        batch = np.ascontiguousarray(batch)
        values = np.array([equation.evaluate_rows(batch) for equation in equations])
        probabilities = compute_row_probabilities(weights, values)
        values = np.where(np.isfinite(values), values, np.nan)
        if len(equations) > 1:
            _winsorize(values, probabilities, compute_predictive(best, batch).scale)
        means.append(np.sum(probabilities * np.nan_to_num(values), axis=0))
    return best.fit.likelihood.clip_predictions(np.concatenate(means))


@np.errstate(over="ignore")
def _winsorize(values: Floats, probabilities: Floats, scale: Floats) -> None:
    margin = CLIP_SCALES * np.nan_to_num(scale)
    rows = np.flatnonzero(np.fmax.reduce(values) - margin > np.fmin.reduce(values))
    order = np.argsort(values[:, rows], axis=0)
    cdf = np.cumsum(probabilities[order, rows], axis=0)
    low, high = (
        values[order[np.argmax(cdf >= q, axis=0), range(len(rows))], rows]
        for q in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
    )
    values[:, rows] = np.clip(values[:, rows], low - margin[rows], high + margin[rows])
