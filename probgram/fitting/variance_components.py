"""Divides the variance of residuals between y's own noise and what the inputs' errors propagate."""

import math
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.model.likelihoods.base import Likelihood

MAX_LEVEL_STEPS = 30
LEVEL_TOLERANCE = 1e-3  # relative
MAX_LOG_VARIANCE_STEP = 1.0  # of any row, in one update


class VarianceComponents(NamedTuple):
    """Levels and residuals are in the unit of the level of y's own likelihood."""

    own_level: float
    variances: Floats  # the propagated ones
    coordinates: Floats  # standard normal: the population's uncertain effect on those variances
    information: Floats  # the coordinates' posterior precision
    level_fraction: float  # of the information on the level, that remains when they are integrated out

    @property
    def totals(self) -> Floats:
        return self.own_level**2 + self.variances

    @property
    def log_factor(self) -> float:
        """What integrating out the coordinates contributes to the evidence."""
        return -float(self.coordinates @ self.coordinates + np.linalg.slogdet(self.information)[1]) / 2


def update_components(
    own: Likelihood, residuals: Floats, variances: Floats, loadings: Floats, start: VarianceComponents | None
) -> VarianceComponents:
    """Estimate the level, and take one step of Fisher scoring on the coordinates.

    `variances` are the propagated ones at coordinates of zero, and `loadings` the slopes of their logarithms.
    """
    squares = residuals**2 + own.floor
    coordinates = start.coordinates if start else np.zeros(len(loadings))
    current = variances * np.exp(coordinates @ loadings)
    level = _estimate_own_level(own, squares, current, start.own_level if start else None)
    totals = level**2 + current
    slopes = loadings * (current / totals)
    scores = squares / totals * compute_outlier_discounts(own, squares / totals) - 1
    information = np.eye(len(loadings)) + own.sigma_information / 2 * slopes @ slopes.T
    step = np.linalg.solve(information, slopes @ scores / 2 - coordinates)
    coordinates = coordinates + step / max(np.abs(step @ loadings).max() / MAX_LOG_VARIANCE_STEP, 1.0)
    level_slopes = level**2 / totals
    coupling = own.sigma_information / 2 * slopes @ level_slopes
    confounded = coupling @ np.linalg.solve(information, coupling) / (own.sigma_information / 2)
    fraction = 1 - confounded / (level_slopes @ level_slopes + np.finfo(float).tiny)
    return VarianceComponents(
        level, variances * np.exp(coordinates @ loadings), coordinates, information, float(fraction)
    )


def compute_outlier_discounts(likelihood: Likelihood, squares: Floats) -> Floats | float:
    """Return the factors on the rows' precisions that turn Student's t into least squares."""
    nu = likelihood.degrees_of_freedom
    return (nu + 1) / (nu + squares) if likelihood.has_heavy_tails else 1.0


def _estimate_own_level(own: Likelihood, squares: Floats, variances: Floats, start: float | None) -> float:
    """Run Fisher scoring. As a posterior mean would, the estimate stays clear of zero."""
    low, high = own.level_bounds
    if low == high:
        return low
    variance = min(max(start**2 if start else float(squares.mean()), low**2), high**2)
    for _ in range(MAX_LEVEL_STEPS):
        totals = variance + variances
        weights = (variance / totals) ** 2
        information = weights.sum() + np.finfo(float).tiny
        excess = squares * compute_outlier_discounts(own, squares / totals) - variances
        estimate, error = float(weights @ excess / information), variance * math.sqrt(2 / information)
        previous, variance = variance, min(max((estimate + math.hypot(estimate, error)) / 2, low**2), high**2)
        if abs(variance - previous) < LEVEL_TOLERANCE * previous:
            break
    return math.sqrt(variance)
