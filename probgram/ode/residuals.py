"""Checks whether a fitted system leaves only noise."""

import math

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import SystemFit

SIGNIFICANCE = 1e-3  # over all states and tests
BLOCK_LENGTHS = (1, 4, 16)  # rows whose residuals are averaged; the longer see a smaller, smoother misfit
MIN_PAIR_COUNT = 8
MAX_SCORE = 4.0  # noise levels, to which a residual is clipped
EXACT_FRACTION = 1e-5  # of a state's size, below which residuals may be the integrator's error


def standardize_residuals(fit: SystemFit) -> Floats:
    """Return the residuals in noise levels, shape (rows, states), with NaN at a cell without observation."""
    scores, values = np.full(fit.trajectory.size, np.nan), fit.trajectory.ravel()
    for block, sigma in zip(fit.noise.blocks, fit.sigmas, strict=True):
        scores[block.cells] = block.likelihood.standardize(block.y, values[block.cells], sigma)
    return scores.reshape(fit.trajectory.shape)


def measure_unexplained_fraction(series: TimeSeries, fit: SystemFit) -> float:
    """Return the fraction of the variance that the residuals keep, averaged over the states that vary."""
    fractions = [
        np.nanmean((values - fit.trajectory[:, fit.system.states.index(name)]) ** 2) / np.nanvar(values)
        for name, values in series.observations.items()
        if np.nanvar(values)
    ]
    return float(np.mean(fractions)) if fractions else 0.0


def check_lack_of_fit(series: TimeSeries, fit: SystemFit) -> str | None:
    """Say why the residuals are not noise, if they are not."""
    scores, states = standardize_residuals(fit), fit.system.states
    threshold = -special.ndtri(SIGNIFICANCE / len(series.observations) / len(BLOCK_LENGTHS))
    for name, values in series.observations.items():
        index = states.index(name)
        own = scores[:, index][is_known := ~np.isnan(scores[:, index])]
        if np.abs(values - fit.trajectory[:, index])[is_known].max() < EXACT_FRACTION * np.nanmax(
            np.abs(values)
        ):
            continue
        if series.sigma and special.chdtrc(len(own), own @ own) < SIGNIFICANCE / len(series.observations):
            return f"the residuals of {name!r} are {math.sqrt(np.mean(own**2)):.2g} times its sigma"
        for length in BLOCK_LENGTHS:
            means = (
                own[: len(own) // length * length]
                .clip(-MAX_SCORE, MAX_SCORE)
                .reshape(-1, length)
                .mean(axis=1)
            )
            if len(means) > MIN_PAIR_COUNT and means[1:] @ means[:-1] > threshold * (
                means @ means
            ) / math.sqrt(len(means)):
                return f"the residuals of {name!r} follow a curve in time"
    return None
