"""Quantiles of a mixture of Student's t distributions. Each array has the shape (components, rows)."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from probgram.data.columns import Floats

MAX_DEGREES_OF_FREEDOM = 1e12  # stands for infinity
# Hill's transformation has a relative error below 3e-4 where the square of its normal deviate is below
# both SQUARE_PER_DEGREE * (dof - MIN_TRANSFORMED_DEGREES_OF_FREEDOM) and MAX_TRANSFORMED_SQUARE.
MIN_TRANSFORMED_DEGREES_OF_FREEDOM, SQUARE_PER_DEGREE, MAX_TRANSFORMED_SQUARE = 2.6, 5.0, 20.0
QUANTILE_INTERVAL_COUNT = 4096  # of a table over 1/dof, from 0 to 1
TAIL_TOLERANCE = 1e-5  # the relative error of a tail probability
FINAL_STEP = 0.05  # of the narrowest component's scale; a shorter step leaves less than its square as error
MAX_NEWTON_STEPS = 200


def compute_student_cdf(dof: Floats, t: Floats) -> tuple[Floats, Floats]:
    """Return the cumulative probability, and the density to within 1% for dof >= 2.

    Hill's normalizing transformation is used where it is accurate, since it takes a tenth of the time.
    """
    dof = np.minimum(dof, MAX_DEGREES_OF_FREEDOM)
    shifted, logs = dof - 0.5, np.log1p(t * t / dof)
    squares, scale = shifted * logs, 48 * shifted**2
    series = (((4 * squares + 33) * squares + 240) * squares + 855) / (10 * scale + 8 * squares**2 + 1000)
    cdf = special.ndtr(np.copysign(np.sqrt(squares) * (1 + (squares + 3 - series) / scale), t))
    max_squares = SQUARE_PER_DEGREE * (dof - MIN_TRANSFORMED_DEGREES_OF_FREEDOM)
    if (is_exact := squares > np.minimum(max_squares, MAX_TRANSFORMED_SQUARE)).any():
        cdf[is_exact] = special.stdtr(np.broadcast_to(dof, t.shape)[is_exact], t[is_exact])
    return cdf, np.exp(logs * (-0.5 - dof / 2) - (0.25 / dof + math.log(2 * math.pi) / 2))


def compute_student_quantile(dof: Floats, tail: float) -> Floats:
    """Return `stdtrit(dof, tail)` for `tail` < 0.5. Where `dof` varies it is interpolated, to 7 digits."""
    dof = _collapse_rows(dof)
    if dof.shape[-1] == 1:
        return special.stdtrit(dof, tail)
    log_quantiles, slopes = _tabulate_quantiles(tail)
    positions = QUANTILE_INTERVAL_COUNT / dof
    indices = np.fmin(positions, QUANTILE_INTERVAL_COUNT - 1).astype(np.intp)
    quantiles = -np.exp(log_quantiles[indices] + (positions - indices) * slopes[indices])
    quantiles[dof < 1] = special.stdtrit(dof[dof < 1], tail)
    return quantiles


@lru_cache(maxsize=8)
@np.errstate(divide="ignore")
def _tabulate_quantiles(tail: float) -> tuple[Floats, Floats]:
    log_quantiles = np.log(-special.stdtrit(1 / np.linspace(0, 1, QUANTILE_INTERVAL_COUNT + 1), tail))
    return log_quantiles, np.diff(log_quantiles)


def _collapse_rows(values: Floats) -> Floats:
    """Return one row of `values`, which broadcasts, if all rows are equal."""
    return values[..., :1] if (values == values[..., :1]).all() else values


@np.errstate(all="ignore")
def solve_quantile(
    probabilities: Floats, location: Floats, scale: Floats, dof: Floats, tail: float
) -> Floats:
    """Solve for each row's `tail` quantile by Newton's method, bracketed by the components' quantiles.

    The steps are on the normal deviate of the cumulative probability, which is nearly linear.
    """
    dof = _collapse_rows(dof)
    quantiles = location + scale * compute_student_quantile(dof, tail)
    low, high = np.fmin.reduce(quantiles, axis=0), np.fmax.reduce(quantiles, axis=0)
    # The first guess is the quantile of a normal distribution with the mixture's mean and variance.
    mean, target = _average_components(probabilities, location), special.ndtri(tail)
    squares = (quantiles - location) ** 2 + (target * (location - mean)) ** 2
    guess = np.clip(mean - np.sqrt(_average_components(probabilities, squares)), low, high)
    guess[np.isnan(probabilities[0])] = np.nan
    rows = np.flatnonzero((low < high) & ~np.isnan(guess))
    max_final_steps = FINAL_STEP * np.fmin.reduce(scale, axis=0)
    for _ in range(MAX_NEWTON_STEPS):
        if not len(rows):
            break
        current = guess[rows]
        weights, centers, scales, nu = (
            one if one.shape[1] in (1, len(rows)) else one.take(rows, axis=1)
            for one in (probabilities, location, scale, dof)
        )
        cdfs, densities = compute_student_cdf(nu, (current - centers) / scales)
        cdf, density = _average_components(weights, cdfs), _average_components(weights, densities / scales)
        deviate = special.ndtri(cdf)
        slope = density * math.sqrt(2 * math.pi) * np.exp(deviate**2 / 2)
        step = current - (deviate - target) / slope
        low[rows], high[rows] = np.where(cdf < tail, (current, high[rows]), (low[rows], current))
        is_inside = (low[rows] < step) & (step < high[rows])
        step = np.where(is_inside, step, low[rows] / 2 + high[rows] / 2)
        has_converged = np.abs(cdf - tail) <= TAIL_TOLERANCE * tail
        guess[rows] = np.where(has_converged, current, step)
        is_final = is_inside & (np.abs(step - current) < max_final_steps[rows])
        rows = rows[~(has_converged | is_final) & (step != current)]
    return guess


def _average_components(probabilities: Floats, values: Floats) -> Floats:
    """Compute each row's weighted sum of `values`, in which NaN counts as zero."""
    sums = np.einsum("ij,ij->j", probabilities, values)
    if (has_nan := np.isnan(sums)).any():
        sums[has_nan] = np.nansum(probabilities[:, has_nan] * values[:, has_nan], axis=0)
    return sums
