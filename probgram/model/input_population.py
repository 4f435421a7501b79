"""Estimates the population of an input's true values by deconvolution, and from it each row's true value.

The log density is a quadratic plus a penalized linear spline (after Efron's g-modelling, 2016), so it is
normal unless the data show otherwise. Inputs that correlate with this one tilt it, row by row.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.true_inputs import RowPosteriors, TrueInput
from probgram.runtime.blas import limit_blas_threads
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

KNOT_QUANTILES = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2  # denser in the tails, where a design ends
ROUGHNESS_STD = 0.7  # a priori, of the second differences of the spline's coefficients
COEFFICIENT_STD = 30.0  # a priori, of every coefficient, on standardized values
# The prior is the population's variance to this power. It offsets the bias of a maximum likelihood variance.
VARIANCE_EXPONENT = 0.75
SUPPORT_MARGIN = 4.0  # errors, by which the support extends beyond the recorded values
WINDOW_HALF_WIDTH = 5.0  # errors, about a recorded value
WINDOW_POINTS = (np.arange(32) + 0.5) / 32
POINTS_PER_INTERVAL = 5  # between two knots, for the normalizing constant
NODE_COUNT = 4  # of each row's Gaussian quadrature
POSITIVE_LOG_ODDS = 0.5  # a priori, of a positive population against one of either sign
MAX_POSITIVE_LOSS = 8.0  # nats by which it may fit worse, and still serve logarithms and powers
MAX_COVARIATE_COUNT = 6
MAX_EVALUATIONS = 100  # of the loss, in Newton's method
LOSS_TOLERANCE = 1e-4  # nats
MAX_ROW_COUNT = 10_000  # to which the population is fitted, and in memory at a time


def calibrate_inputs(data: Dataset) -> Dataset:
    """Return `data` with each input of `x_sigma` replaced by the posterior mean of its true value."""
    if not data.x_sigma or data.true_inputs:
        return data
    if data.trials is not None or data.exposure is not None:
        raise InputError("x_sigma= needs a continuous target, so it cannot go with trials= or exposure=.")
    x, true_inputs = data.x.copy(), {}
    for name, errors in data.x_sigma.items():
        index = data.names.index(name)
        recorded, spread = data.x[index], float(np.ptp(data.x[index]))
        std = spread and spread * float(np.std(recorded / spread, ddof=1))
        if (typical_error := float(np.median(errors))) >= std:
            raise InputError(
                f"x_sigma of {name!r} is {typical_error:.3g}, but the column's own standard deviation is only"
                f" {std:.3g}, so its true values could all be equal. Check the unit of x_sigma."
            )
        covariates = _select_covariates(recorded, np.delete(data.x, index, axis=0))
        with limit_blas_threads():
            x[index], true_inputs[name] = _estimate_true_input(recorded, errors, covariates, std)
    return replace(data, x=x, true_inputs=true_inputs)


@dataclass(frozen=True)
class _Rows:
    """Standardized measurements."""

    values: Floats
    errors: Floats
    covariates: Floats  # shape (rows, covariates)

    def select_rows(self, indices: np.ndarray) -> _Rows:
        return _Rows(self.values[indices], self.errors[indices], self.covariates[indices])


class _Population:
    """The population that fits `rows` best between `low` and `high`."""

    def __init__(self, rows: _Rows, low: float, high: float) -> None:
        quantiles = np.quantile(rows.values[rows.values > low], KNOT_QUANTILES)
        self._knots = knots = np.unique([low, *quantiles, high])
        points, weights = np.polynomial.legendre.leggauss(POINTS_PER_INTERVAL)
        widths = np.diff(knots)[:, None] / 2
        self._grid = (knots[:-1, None] + widths * (points + 1)).ravel()
        self._log_grid_weights = np.log(widths * weights).ravel()
        covariates = rows.covariates if rows.covariates.size else rows.covariates[:1]
        self._grid_features = self._compute_features(np.tile(self._grid, (len(covariates), 1)), covariates)
        _, self._log_window_weights, self._window_features = self._make_windows(rows)

        count = self._grid_features.shape[2]
        differences = np.diff(np.eye(count)[: len(knots)], 2, axis=0) / ROUGHNESS_STD
        self._precision = differences.T @ differences + np.eye(count) / COEFFICIENT_STD**2
        start = np.zeros(count)
        start[len(knots) + 1] = -0.5  # a standard normal
        self.loss, self._coefficients, self._covariance_root = self._minimize_loss(start)

    def _minimize_loss(self, point: Floats) -> tuple[float, Floats, Floats]:
        """Run Newton's method. Return the loss, the optimum, and a root of its covariance."""
        loss, gradient, hessian = self._compute_loss(point)
        step = None
        for _ in range(MAX_EVALUATIONS):
            if step is None:
                eigenvalues, vectors = np.linalg.eigh(hessian)
                root = vectors / np.sqrt(np.maximum(np.abs(eigenvalues), COEFFICIENT_STD**-2))
                step = -root @ (gradient @ root)
            if -gradient @ step < LOSS_TOLERANCE:
                break
            trial = self._compute_loss(point + step)
            if trial[0] < loss:
                point, step, (loss, gradient, hessian) = point + step, None, trial
            else:
                step = step / 3
        return loss, point, root

    def compute_posteriors(self, rows: _Rows) -> RowPosteriors:
        """Compute the true values' posteriors, in errors from the recorded values."""
        batches = np.array_split(np.arange(len(rows.values)), math.ceil(len(rows.values) / MAX_ROW_COUNT))
        parts = [self._compute_batch_posteriors(rows.select_rows(batch)) for batch in batches]
        return RowPosteriors(*map(np.hstack, zip(*parts, strict=True)))

    def _compute_batch_posteriors(self, rows: _Rows) -> RowPosteriors:
        shifts, log_weights, features = self._make_windows(rows)
        probabilities = softmax(log_weights + features @ self._coefficients, axis=1)
        means = np.sum(probabilities * shifts, axis=1)
        offsets = shifts - means[:, None]
        squares = probabilities * offsets**2
        variance_slopes = (
            squares / (squares.sum(axis=1, keepdims=True) + np.finfo(float).tiny) - probabilities
        )
        loadings = (
            np.stack([probabilities * offsets, variance_slopes], axis=1) @ features @ self._covariance_root
        )
        nodes, node_probabilities = _compute_gaussian_quadrature(offsets, probabilities)
        return RowPosteriors(means + nodes, node_probabilities, *loadings.transpose(1, 2, 0))

    def _make_windows(self, rows: _Rows) -> tuple[Floats, Floats, Floats]:
        """Return a grid of true values for each row, in errors from the recorded one, for its integrals."""
        ends = (self._knots[[0, -1], None] - rows.values) / rows.errors
        low, high = np.clip(ends, -WINDOW_HALF_WIDTH, WINDOW_HALF_WIDTH)[..., None]
        width = np.maximum(high - low, np.finfo(float).eps)
        shifts = low + width * WINDOW_POINTS
        features = self._compute_features(
            rows.values[:, None] + rows.errors[:, None] * shifts, rows.covariates
        )
        return shifts, np.log(width) - shifts**2 / 2, features

    def _compute_features(self, values: Floats, covariates: Floats) -> Floats:
        splines = [np.interp(values, self._knots, row) for row in np.eye(len(self._knots))]
        return np.stack([*splines, values, values**2, *(values * covariates.T[..., None])], axis=2)

    def _compute_loss(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        """Return the negative log posterior, its gradient, and its Hessian without the variance's prior."""
        row_count = len(self._window_features)
        gradient, hessian = self._precision @ coefficients, self._precision.copy()
        loss = coefficients @ gradient / 2
        for factor, log_weights, features in (
            (-1.0, self._log_window_weights, self._window_features),
            (row_count / len(self._grid_features), self._log_grid_weights, self._grid_features),
        ):
            exponents = log_weights + features @ coefficients
            peaks = exponents.max(axis=1, keepdims=True)
            probabilities = np.exp(exponents - peaks)
            totals = probabilities.sum(axis=1, keepdims=True)
            probabilities /= totals
            means = (probabilities[:, None] @ features)[:, 0]
            weighted = (features * np.sqrt(probabilities)[..., None]).reshape(-1, len(coefficients))
            loss += factor * np.sum(peaks + np.log(totals))
            gradient += factor * means.sum(axis=0)
            hessian += factor * (weighted.T @ weighted - means.T @ means)
        squares = probabilities * (self._grid - (probabilities @ self._grid)[:, None]) ** 2
        variances = squares.sum(axis=1, keepdims=True) + np.finfo(float).tiny
        loss -= VARIANCE_EXPONENT * np.log(variances).mean()
        gradient -= VARIANCE_EXPONENT * (((squares / variances)[:, None] @ features)[:, 0] - means).mean(
            axis=0
        )
        return float(loss), gradient, hessian


def _estimate_true_input(
    recorded: Floats, errors: Floats, covariates: Floats, std: float
) -> tuple[Floats, TrueInput]:
    center = float(np.mean(recorded / std))
    rows = _Rows(recorded / std - center, errors / std, covariates)
    sample = rows.select_rows(np.sort(make_rng(0).permutation(len(recorded))[:MAX_ROW_COUNT]))
    margins = SUPPORT_MARGIN * np.minimum(rows.errors, 1.0)
    low, high = float(np.min(rows.values - margins)), float(np.max(rows.values + margins))
    populations = [_Population(sample, low, high)]
    if low < -center < sample.values.max() and np.all(recorded > -SUPPORT_MARGIN * errors):
        positive = _Population(sample, -center, high)
        if positive.loss < populations[0].loss + POSITIVE_LOG_ODDS:
            populations = [positive]
        elif positive.loss < populations[0].loss + MAX_POSITIVE_LOSS:
            populations.append(positive)
    posteriors = [population.compute_posteriors(rows) for population in populations]
    shifts = np.sum(posteriors[-1].probabilities * posteriors[-1].offsets, axis=0)
    scaled = [
        one._replace(offsets=errors * (one.offsets - shifts), loadings=errors * one.loadings)
        for one in posteriors
    ]
    return recorded + errors * shifts, TrueInput(recorded, tuple(scaled))


def _select_covariates(column: Floats, others: Floats) -> Floats:
    """Select the inputs that predict `column`, by forward selection under the extended BIC."""

    def standardize_rows(x: Floats) -> Floats:
        x = x / np.ptp(x, axis=1, keepdims=True)
        return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)

    candidates = standardize_rows(others[np.ptp(others, axis=1) > 0])
    residuals, row_count = standardize_rows(column[None])[0], len(column)
    selected = np.empty((row_count, 0))
    for _ in range(min(MAX_COVARIATE_COUNT, len(candidates), row_count // 4)):
        squares = np.sum(candidates**2, axis=1) + np.finfo(float).eps * row_count
        explained = (candidates @ residuals) ** 2 / squares
        best = int(explained.argmax())
        min_fraction = -math.expm1(-math.log(row_count * len(candidates) ** 2) / row_count)
        if explained[best] <= min_fraction * (residuals @ residuals):
            break
        direction = candidates[best] / math.sqrt(squares[best])
        selected = np.column_stack([selected, direction * math.sqrt(row_count)])
        residuals = residuals - (residuals @ direction) * direction
        candidates = candidates - np.outer(candidates @ direction, direction)
    return selected


def _compute_gaussian_quadrature(points: Floats, probabilities: Floats) -> tuple[Floats, Floats]:
    """Reduce each row's distribution to a few nodes within its support (Golub and Welsch, 1969)."""
    # Orthonormal polynomials turn multiplication by the variable into the Jacobi matrix.
    powers = np.sqrt(probabilities)[..., None] * points[..., None] ** np.arange(NODE_COUNT)
    basis = np.linalg.qr(powers).Q
    nodes, vectors = np.linalg.eigh(basis.mT @ (points[..., None] * basis))
    return nodes.T, vectors[:, 0].T ** 2
