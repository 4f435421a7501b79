"""A trajectory on a fine grid, from splines through the observations or from a fitted system.

It gives starting values and proposals. No likelihood depends on it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy import interpolate

from probgram.data.columns import Floats, Indices
from probgram.model.likelihoods.base import compute_small_magnitude
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import REFINEMENT, Shooting, SystemFit
from probgram.ode.system import PRIME
from probgram.runtime.seeds import make_rng

GRID_SIZE = 1024  # points in an experiment, at least
MAX_SPLINE_ROWS = 1024  # of an experiment; neighbours are averaged beyond that
MAX_DEGREE = 5
KNOT_PENALTY = 1.3  # on the degrees of freedom in generalized cross-validation, which otherwise undersmooths
MAX_KNOT_FRACTION = 0.7  # of the rows
ERROR_DRAW_COUNT = 12
MAX_MISMATCH = 1.3  # the factor between an observation and the magnitude that sets its weight
RELATIVE_FLOOR = 0.1  # of a state's smallest magnitudes, under which its noise does not shrink further


class Smooth(NamedTuple):
    spline: interpolate.BSpline
    noise_spline: interpolate.BSpline  # through draws of pure noise: its columns sample the spline's error
    loss: float = 0.0  # the negative log likelihood of its kind of noise, but for a constant


@dataclass(frozen=True, eq=False)
class Reference:
    """Arrays of shape (points, states) are NaN for a state of which nothing is known yet."""

    times: Floats
    points: Indices  # the point of each row of the series
    inputs: Floats  # shape (inputs, points)
    values: Floats
    slopes: Floats
    slope_errors: Floats
    is_relative: bool  # whether the noise seems proportional to the values

    @classmethod
    def from_splines(cls, series: TimeSeries, states: tuple[str, ...]) -> Reference:
        times, points, inputs = _refine_times(series)
        arrays = np.full((2, 3, len(times), len(states)), np.nan)
        losses = np.zeros(2)
        for first, end in series.experiments.tolist():
            grid = slice(points[first], points[end - 1] + 1)
            for name, column in series.observations.items():
                for kind, smooth in enumerate(
                    _smooth_under_each_noise(series.times[first:end], column[first:end])
                ):
                    losses[kind] += smooth.loss
                    for index, state in enumerate(states):
                        if state == name + PRIME * (order := len(state) - len(name)):
                            errors = smooth.noise_spline(times[grid], order + 1).std(axis=1)
                            derivatives = (
                                smooth.spline(times[grid], order),
                                smooth.spline(times[grid], order + 1),
                            )
                            arrays[kind, :, grid, index] = *derivatives, errors
        is_relative = bool(losses[1] < losses[0]) and not series.sigma
        values, slopes, errors = arrays[int(is_relative)]
        return cls(times, points, inputs, values, slopes, errors, is_relative)

    @classmethod
    def from_fit(cls, shooting: Shooting, fit: SystemFit) -> Reference:
        """Integrate `fit` on the grid. A segment runs on to the start of the next."""
        times, points, inputs = _refine_times(shooting.series)
        firsts, system = points[fit.lanes[:, 0]], fit.system
        lanes = np.column_stack([firsts, np.append(firsts[1:], len(times))])
        tolerances = shooting.make_tolerances(REFINEMENT.relative_error)
        values = system.integrate(
            system.parameters, times, inputs, lanes, fit.starts, tolerances, REFINEMENT.max_steps
        )[:, :, 0]
        # A segment that fails after its last row stays at that row.
        values = np.where(
            np.isnan(values), np.repeat(fit.trajectory, np.diff(points, append=len(times)), 0), values
        )
        slopes = system.evaluate_slopes(np.vstack([values.T, times, inputs])).T
        return cls(times, points, inputs, values, slopes, np.zeros_like(values), False)

    @property
    def x(self) -> Floats:
        """The columns of a system, shape (columns, points)."""
        return np.ascontiguousarray(np.vstack([self.values.T, self.times, self.inputs]))

    @property
    def trajectory(self) -> Floats:
        """The values at the rows of the series."""
        return self.values[self.points]

    def compute_magnitudes(self, observations: Floats) -> Floats:
        """Return what relative noise is proportional to at each row, allowing for this trajectory's error.

        Among the smallest values, the `observations` are relatively more accurate than a smooth curve is.
        """
        values, sizes = np.nan_to_num(self.trajectory), np.abs(observations)
        limited = np.copysign(np.abs(values).clip(sizes / MAX_MISMATCH, sizes * MAX_MISMATCH), observations)
        return np.apply_along_axis(_estimate_magnitudes, 0, np.where(sizes > 0, limited, values))


def _estimate_magnitudes(values: Floats) -> Floats:
    # Where a curve crosses zero, its value is no better known than a fraction of its change between rows.
    changes = np.abs(np.gradient(values)) if len(values) > 1 else 0.0
    return np.abs(values) + 0.3 * changes + RELATIVE_FLOOR * compute_small_magnitude(values)


def _refine_times(series: TimeSeries) -> tuple[Floats, Indices, Floats]:
    """Divide each gap between rows evenly, the longer into more parts. Return `times`, `points`, `inputs`."""
    gaps = np.diff(series.times, append=0.0)
    gaps[series.experiments[:, 1] - 1] = 0.0
    size = max(GRID_SIZE // len(series.experiments), GRID_SIZE // 8)
    counts = np.maximum(np.rint(gaps / series.duration * size), 1).astype(np.intp)
    points = np.cumsum(counts) - counts
    rows = np.repeat(np.arange(len(series)), counts)
    positions = np.arange(len(rows))
    inputs = np.reshape([np.interp(positions, points, one) for one in series.input_matrix], (-1, len(rows)))
    return series.times[rows] + (positions - points[rows]) / counts[rows] * gaps[rows], points, inputs


def _smooth_under_each_noise(times: Floats, values: Floats) -> list[Smooth]:
    """Smooth under constant and under relative noise. Without any value the list is empty."""
    is_known = ~np.isnan(values)
    if not is_known.any():
        return []
    _, bins = np.unique(times[is_known], return_inverse=True)
    bins //= bins.max() // MAX_SPLINE_ROWS + 1
    counts = np.bincount(bins)
    t, y = (np.bincount(bins, one[is_known]) / counts for one in (times, values))
    weights = np.sqrt(counts), np.sqrt(counts) / _estimate_magnitudes(y)
    smooths = [_fit_spline(t, y, one) for one in weights]
    # Under the wrong weights a spline interpolates the noisiest rows, so both are judged on the plainer one.
    residuals = y - min((one.spline for one in smooths), key=lambda spline: len(spline.t))(t)
    losses = [
        len(t) / 2 * np.log(np.sum((one * residuals) ** 2) + 1e-300) - np.log(one).sum() for one in weights
    ]
    return [smooth._replace(loss=loss) for smooth, loss in zip(smooths, losses, strict=True)]


def _fit_spline(t: Floats, y: Floats, weights: Floats) -> Smooth:
    """Add knots where the residuals are largest, and keep the number that cross-validates best."""
    if len(t) == 1:
        t, y, weights = t + np.array([-1.0, 1.0]), np.repeat(y, 2), np.repeat(weights, 2)
    degree = int(np.clip(len(t) // 2 - 1, 1, MAX_DEGREE))
    weights = weights / (np.abs(y * weights).max() or 1.0)
    best = math.inf, np.repeat(t[[0, -1]], degree + 1), 1.0
    for knots in interpolate.generate_knots(t, y, w=weights, k=degree, s=1e-24):
        if (count := len(knots) - degree - 1) > max(MAX_KNOT_FRACTION * len(t), degree + 1):
            break
        squares = (
            np.sum((weights * (interpolate.make_lsq_spline(t, y, knots, degree, weights)(t) - y)) ** 2)
            + 1e-24
        )
        residual_fraction = max(1 - KNOT_PENALTY * count / len(t), 0.5 * (1 - count / len(t)), 0.01)
        criterion = len(t) / 2 * math.log(squares / residual_fraction**2)
        if criterion < best[0]:
            best = criterion, knots, math.sqrt(squares / max(len(t) - count, 1))
        elif count > 4 * len(best[1]) + 16 and criterion < best[0] + count:
            break
    _, knots, level = best
    noise = level * make_rng(0).standard_normal((len(t), ERROR_DRAW_COUNT)) / weights[:, None]
    spline, noise_spline = (interpolate.make_lsq_spline(t, one, knots, degree, weights) for one in (y, noise))
    return Smooth(spline, noise_spline)
