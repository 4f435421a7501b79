"""Finds the rows that are outliers under an equation."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.orthogonal_distance import compute_orthogonal_distances
from probgram.fitting.grouped_fit import is_shrunk
from probgram.model.likelihoods.base import RELATIVE_ROUNDING
from probgram.model.likelihoods.propagated import PropagatedLikelihood

FALSE_POSITIVE_RATE = 0.01  # the probability that a table without outliers has any row reported
MAX_OUTLIER_FRACTION = 0.2  # of the rows
MAX_LEVERAGE_ROWS = 2000  # in a larger table hardly any row has appreciable leverage


def find_outliers(equation: FittedFormula) -> NDArray[np.intp]:
    """Return the sorted indices of the outliers among the fitted rows.

    The k worst rows are outliers for the largest k at which the k-th deviates from the rest, which prevents
    masking (after Rosner's generalized extreme studentized deviate).
    """
    fit, data = equation.fit, equation.evidence.data
    measured_rows = fit.likelihood.find_measured_rows(data.y)
    count = min(max(int(MAX_OUTLIER_FRACTION * len(measured_rows)), 1), fit.degrees_of_freedom - 2)
    if count < 1 or fit.likelihood.is_binary:
        return np.empty(0, np.intp)
    predictions = equation.evidence.get_fitted_values(fit)
    weights = fit.likelihood.compute_row_weights(predictions) / fit.sigma
    errors = np.zeros(len(data))
    errors[measured_rows] = np.abs(data.y - predictions)[measured_rows]
    z = fit.likelihood.compute_deviates(data.y, predictions, fit.sigma) * (errors > 0)
    deviates = z / np.sqrt(1 - _compute_leverages(equation, weights))
    typical = 0.0 if fit.likelihood.is_heteroscedastic else np.median(np.abs(data.y))
    deviates[errors <= 1000 * RELATIVE_ROUNDING * (np.abs(data.y) + typical)] = 0
    order = np.argpartition(-deviates, count - 1)
    order[:count] = order[np.lexsort((order[:count], -deviates[order[:count]]))]
    # The sum of squares without the k worst rows, and without the influence of the k-th on the fit.
    trimmed_squares = np.cumsum(z[order[::-1]] ** 2)[::-1][:count] - deviates[order[:count]] ** 2
    dof = fit.degrees_of_freedom - np.arange(1, count + 1)
    level = np.sqrt(np.maximum(trimmed_squares, 0) / dof)
    # Trimming shrinks the level, so each further row must pass a stricter test.
    alphas = FALSE_POSITIVE_RATE / (2 * len(data)) / np.arange(1, count + 1) ** 2 / 1.6
    cutoffs = -level * (special.stdtrit(dof, alphas) if len(data) < 5000 else special.ndtri(alphas))
    if fit.likelihood.has_fixed_sigma or fit.likelihood.is_discrete:
        cutoffs = np.maximum(cutoffs, -special.ndtri(alphas))
    rows = np.sort(order[: np.flatnonzero(deviates[order[:count]] > cutoffs).max(initial=-1) + 1])
    if len(rows) and isinstance(fit.likelihood, PropagatedLikelihood):
        return rows[compute_orthogonal_distances(equation, rows) > -special.ndtri(alphas[0])]
    return rows


def to_table_indices(data: Dataset, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Map fitted rows to the user's rows. They differ in saved files that omit duplicate rows."""
    return indices if data.counted is None else np.flatnonzero(data.counted)[indices]


def _compute_leverages(equation: FittedFormula, weights: Floats) -> Floats | float:
    fit, data = equation.fit, equation.evidence.data
    if len(data) > MAX_LEVERAGE_ROWS or not fit.rank or fit.likelihood.has_heavy_tails:
        return 0.0
    jacobian = equation.evidence.compiler.differentiate_formula(fit.formula, data.x, weights).jacobian
    if is_shrunk(fit):
        norms, values, vectors = fit.decompose_jacobian()
        scores = (vectors / values).T @ (jacobian * (fit.sigma * fit.parameter_units / norms)[:, None])
        return np.minimum(np.sum(scores**2, axis=0), 0.999)
    jacobian = np.nan_to_num(jacobian / (np.abs(jacobian).max(axis=1, keepdims=True) + np.finfo(float).tiny))
    return np.minimum(np.sum(np.linalg.svd(jacobian, full_matrices=False)[2][: fit.rank] ** 2, axis=0), 0.999)
