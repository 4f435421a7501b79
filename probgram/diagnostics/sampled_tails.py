"""The quantiles of new measurements under draws of an equation's parameters and noise.

Sorting every draw at every row is slow. As functions of the inputs the draws span few dimensions, so a few
of them, the skeleton, determine the others' mean and variance at any row. The standardized quantiles then
vary little, and are regressed on the skeleton's values. That surrogate is fitted and validated at probes
that depend on the data alone, and a row unlike any validated probe sorts all the draws.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.new_rows import make_nearby_inputs
from probgram.diagnostics.predictive import (
    BATCH_ROWS,
    Predictive,
    compute_noise_scale,
    compute_predictive,
    get_noise_degrees_of_freedom,
    is_multiplicative,
    validate_sigma,
)
from probgram.diagnostics.student_mixture import compute_student_quantile
from probgram.fitting.fit import Fit
from probgram.fitting.posterior_draws import Draws
from probgram.fitting.projection import evaluate_points
from probgram.fitting.quasi_random import make_uniforms
from probgram.kernels.autodiff import build_node_table
from probgram.runtime.seeds import make_rng

MIN_TAIL_DRAWS = 8  # a quantile with fewer draws beyond it is extrapolated
NEGLIGIBLE_ERROR = 0.1  # of a prediction, relative to the noise, whose distribution then sets the interval
SORTED_BATCH_ROWS = 128  # so that their draws stay in the cache
PROBE_COUNT = 256
SKETCH_SIZE = 32  # random combinations of the probes, from which the skeleton is selected
MAX_SKELETON_SIZE = 20
RANK_TOLERANCE = 2e-3  # a draw's pivot, relative to the first, below which it does not join the skeleton
MAX_STANDARD_ERRORS = 2.0  # of a sample quantile, by which the surrogate may miss it at a probe
PEELED_FRACTION = 0.05  # of the probes, those of highest leverage, that are dropped while any is missed
MIN_VALIDATED_COUNT = 96  # probes
RIDGE = 1e-4  # of the regression on unit vectors
LEVERAGE_MARGIN = 1.5  # times the validated probes' largest leverage, up to which a row is like them

type Indices = NDArray[np.intp]


class MeasurementSampler:
    """Simulates a measurement at new rows for each of `draws`, with quasi-random noise."""

    def __init__(self, equation: FittedFormula, draws: Draws) -> None:
        self.equation, self.draws = equation, draws
        self._tape = equation.evidence.compiler.compile_tape(equation.fit.formula)
        self._nodes = build_node_table(self._tape)
        self._noise_by_dof: dict[float, Floats] = {}

    def simulate_rows(self, x: Floats, sigma: Any = None, indices: Indices | slice = slice(None)) -> Floats:
        """Return the shape (draws, rows), for the draws at `indices`."""
        equation, levels = self.equation, self.draws.sigma[indices, None]
        x = np.ascontiguousarray(x)
        values = evaluate_points(self._tape, self._nodes, self.draws.parameters[indices], x)
        dofs, dof_indices = np.unique(get_noise_degrees_of_freedom(equation, x), return_inverse=True)
        noise = np.column_stack([self._get_noise(dof)[indices] for dof in dofs.tolist()])
        noise = noise[:, dof_indices] if len(dofs) > 1 else noise
        if is_multiplicative(equation, sigma):
            noise = noise * special.exprel(noise * levels)
        values += noise * compute_noise_scale(equation, x, values, levels, sigma)
        return values

    def _get_noise(self, dof: float) -> Floats:
        if dof not in self._noise_by_dof:
            self._noise_by_dof[dof] = special.stdtrit(dof, make_uniforms(len(self.draws.sigma), 1)[:, 0])
        return self._noise_by_dof[dof]


def select_quantiles(values: Floats, probabilities: Floats) -> Floats:
    """Return the shape (probabilities, rows) from `values` of shape (draws, rows), ignoring NaN."""
    ordered = values.T.copy()
    ordered.sort(axis=1)  # NaN is last
    counts = np.full(len(ordered), len(values))
    has_nan = np.isnan(ordered[:, -1])
    counts[has_nan] -= np.isnan(ordered[has_nan]).sum(axis=1)
    return ordered[np.arange(len(ordered)), np.outer(probabilities, counts).astype(int)]


class Skeleton(NamedTuple):
    """The draws at `indices`, whose values at a row give the mean and the deviations of all the draws."""

    indices: Indices
    mean_weights: Floats
    deviation_root: Floats  # to orthonormal coordinates, whose norm is the standard deviation

    @classmethod
    def from_values(cls, values: Floats) -> Skeleton:
        """Compute an interpolative decomposition of `values`, of shape (draws, probes)."""
        values = values / np.sqrt(np.einsum("ij,ij->j", values, values))
        sketch = values @ make_rng(0).standard_normal((values.shape[1], SKETCH_SIZE))
        triangle, order = linalg.qr(sketch.T, mode="r", pivoting=True, check_finite=False)
        pivots = np.abs(np.diag(triangle)[:MAX_SKELETON_SIZE])
        indices = order[: np.count_nonzero(pivots > RANK_TOLERANCE * pivots[0])]
        weights = values @ np.linalg.pinv(values[indices])
        means = weights.mean(axis=0)
        return cls(indices, means, np.linalg.qr(weights - means, mode="r") / math.sqrt(len(values)))

    def describe_rows(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """From the skeleton's `values`, return each row's mean, standard deviation and regressors."""
        coordinates = self.deviation_root @ values
        std = np.sqrt(np.einsum("ij,ij->j", coordinates, coordinates))
        return self.mean_weights @ values, std, np.vstack([np.ones(len(std)), coordinates / std])


@dataclass(frozen=True, eq=False)
class QuantileSurrogate:
    """Predicts the quantiles of a row's draws. Values are in the units of its linearized distribution."""

    skeleton: Skeleton
    coefficients: Floats  # of the standardized quantiles, on the regressors
    leverage_root: Floats  # maps the regressors of a row that is like the probes into the unit ball

    def predict_quantiles(self, values: Floats) -> Floats:
        """Return the shape (probabilities, rows), with NaN for rows that are unlike the probes."""
        mean, std, regressors = self.skeleton.describe_rows(values)
        whitened = self.leverage_root @ regressors
        mean[np.einsum("ij,ij->j", whitened, whitened) > 1] = np.nan
        return mean + std * (self.coefficients @ regressors)


def fit_surrogate(sampler: MeasurementSampler, probabilities: Floats) -> QuantileSurrogate | None:
    """Return None if too few probes' quantiles are reproduced to within their Monte Carlo error."""
    probes = make_nearby_inputs(sampler.equation.evidence.data, PROBE_COUNT)
    values = _standardize_values(sampler.simulate_rows(probes), compute_predictive(sampler.equation, probes))
    squares = np.einsum("ij,ij->j", values, values)
    if not (is_usable := (squares > 0) & (squares < math.inf)).all():
        values = values[:, is_usable]
    if values.shape[1] < MIN_VALIDATED_COUNT:
        return None
    margins = MAX_STANDARD_ERRORS * np.sqrt(probabilities * (1 - probabilities) / len(values))
    levels = probabilities + np.outer([-1, 0, 1], margins)
    quantiles = select_quantiles(values, levels.ravel()).reshape(*levels.shape, -1)
    skeleton = Skeleton.from_values(values)
    mean, std, regressors = skeleton.describe_rows(values[skeleton.indices])
    quantiles = (quantiles - mean) / std
    kept = np.flatnonzero(std > 0)
    while len(kept) >= MIN_VALIDATED_COUNT:
        design, (low, target, high) = regressors[:, kept], quantiles[..., kept]
        root = np.linalg.inv(np.linalg.cholesky(design @ design.T + RIDGE * np.eye(len(design))))
        whitened = root @ design
        coefficients, leverages = target @ whitened.T @ root, np.sum(whitened**2, axis=0)
        fitted = coefficients @ design
        if ((low <= fitted) & (fitted <= high)).all():
            return QuantileSurrogate(
                skeleton, coefficients, root / math.sqrt(LEVERAGE_MARGIN * leverages.max())
            )
        kept = kept[np.argsort(leverages)[: int((1 - PEELED_FRACTION) * len(kept))]]
    return None


def _standardize_values(
    values: Floats, linearized: Predictive, rows: Indices | slice = slice(None)
) -> Floats:
    values -= linearized.location[rows]
    values /= linearized.scale[rows]
    return values


# The last surrogate of each fit, with its draws and its tail probability
_surrogate_cache: WeakKeyDictionary[Fit, tuple[Draws, float, QuantileSurrogate | None]] = WeakKeyDictionary()


def _get_surrogate(sampler: MeasurementSampler, probabilities: Floats) -> QuantileSurrogate | None:
    draws, tail, surrogate = _surrogate_cache.get(sampler.equation.fit, (None, None, None))
    if draws is not sampler.draws or tail != probabilities[0]:
        surrogate = fit_surrogate(sampler, probabilities)
        _surrogate_cache[sampler.equation.fit] = sampler.draws, probabilities[0], surrogate
    return surrogate


def _split_batches(rows: Indices, size: int) -> list[Indices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@np.errstate(all="ignore")
def match_tails(
    equation: FittedFormula,
    draws: Draws,
    x: Floats,
    sigma: Any,
    tail: float,
    linearized: Predictive,
    fallback: tuple[Predictive, Predictive],
) -> tuple[Predictive, Predictive]:
    """For either tail, return the Student's t that has the median and the `tail` quantile of the draws."""
    tail = max(tail, MIN_TAIL_DRAWS / len(draws.sigma))
    sampler, probabilities = MeasurementSampler(equation, draws), np.array([tail, 0.5, 1 - tail])
    quantiles = np.full((3, x.shape[1]), np.nan)
    noise_scale = compute_noise_scale(equation, x, linearized.location, equation.fit.unbiased_sigma, sigma)
    is_sampled = linearized.scale > math.hypot(1, NEGLIGIBLE_ERROR) * noise_scale
    is_sampled &= np.isfinite(linearized.location)
    if sigma is None and is_sampled.any() and (surrogate := _get_surrogate(sampler, probabilities)):
        for start in range(0, x.shape[1], BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            values = sampler.simulate_rows(x[:, batch], None, surrogate.skeleton.indices)
            standardized = surrogate.predict_quantiles(_standardize_values(values, linearized, batch))
            quantiles[:, batch] = linearized.location[batch] + linearized.scale[batch] * standardized
    levels = None if sigma is None else np.broadcast_to(validate_sigma(sigma, x.shape[1]), x.shape[1])
    for rows in _split_batches(np.flatnonzero(is_sampled & ~np.isfinite(quantiles[1])), SORTED_BATCH_ROWS):
        values = sampler.simulate_rows(x[:, rows], None if levels is None else levels[rows])
        quantiles[:, rows] = select_quantiles(values, probabilities)
    is_matched = is_sampled & np.isfinite(quantiles).all(axis=0)
    location = np.where(is_matched, quantiles[1], linearized.location)
    scales = np.abs(quantiles[::2] - location) / -compute_student_quantile(linearized.dof, tail)
    low, high = (np.where(is_matched, scale, one.scale) for scale, one in zip(scales, fallback, strict=True))
    return Predictive(location, low, linearized.dof), Predictive(location, high, linearized.dof)
