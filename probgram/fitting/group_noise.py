"""A noise level for each group.

The groups' precisions are gamma distributed about a common one, so that a group of few rows borrows its
level from the others, as in a moderated t test. The gamma distribution's degrees of freedom are unknown.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.fitting.group_solver import GroupMode
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.base import Likelihood

PRIOR_DEGREES_OF_FREEDOM = (1.0, 4.0, 16.0)  # equally probable
LEVEL_NODE_COUNT = 128  # of the quadrature over the log of the common variance
LEVEL_MARGIN = 4.0  # of that quadrature, beyond the groups' own log variances


class GroupNoise(NamedTuple):
    """Each group's noise level as a multiple of a fit's. The last entries are those of a new group."""

    ratios: Floats  # their geometric mean over the rows is 1
    degrees_of_freedom: Floats  # with which each level is known

    def weight_likelihood(self, likelihood: Likelihood, codes: NDArray[np.intp]) -> Likelihood:
        """Return `likelihood`, which has one level, with these ratios on the rows of the groups `codes`."""
        return replace(likelihood, weights=likelihood.weights / self.ratios[codes])


def accepts_group_noise(likelihood: Likelihood, data: Dataset) -> bool:
    """Whether the noise is normal with one unknown level, which the residuals alone show."""
    return likelihood.is_least_squares and not (likelihood.has_fixed_sigma or data.x_sigma)


def estimate_group_noise(
    mode: GroupMode, likelihood: Likelihood, codes: NDArray[np.intp], ratios: Floats
) -> tuple[GroupNoise, float]:
    """Estimate the levels from the residuals of `mode`, which was fitted with the groups' `ratios`.

    Also return the log Bayes factor of unknown levels against those ratios.
    """
    group_count = len(mode.effective_ranks)
    row_counts = np.bincount(codes, minlength=group_count)
    floor = likelihood.floor + likelihood.resolution + likelihood.settings[kernel.ROUNDING]
    squares = np.bincount(codes, mode.work[kernel.STANDARDIZED] ** 2, group_count) * ratios**2
    squares += floor * row_counts
    dof = np.maximum(row_counts - mode.effective_ranks, 1e-3)
    log_variances = np.log(squares[row_counts > 0] / dof[row_counts > 0])
    grid = np.linspace(
        log_variances.min() - LEVEL_MARGIN, log_variances.max() + LEVEL_MARGIN, LEVEL_NODE_COUNT
    )
    prior_dof = np.array(PRIOR_DEGREES_OF_FREEDOM)[:, None, None]
    prior_squares = prior_dof * np.exp(grid)[:, None]
    log_joints = np.sum(
        _integrate_precision(prior_dof + dof, prior_squares + squares)
        - _integrate_precision(prior_dof, prior_squares),
        axis=2,
    )
    log_odds = np.logaddexp.reduce(log_joints.ravel()) + math.log((grid[1] - grid[0]) / len(prior_dof))
    log_odds -= _integrate_precision(dof.sum(), np.sum(squares / ratios**2)) - dof @ np.log(ratios)

    best = np.unravel_index(log_joints.argmax(), log_joints.shape)
    total_dof = np.append(dof, 0.0) + PRIOR_DEGREES_OF_FREEDOM[best[0]]
    log_levels = np.log((np.append(squares, 0.0) + prior_squares[best]) / total_dof) / 2
    return GroupNoise(np.exp(log_levels - log_levels[codes].mean()), total_dof), float(log_odds)


def _integrate_precision(dof: Floats | float, squares: Floats | float) -> Floats:
    """Return the log of the integral of p**(dof/2) * exp(-p*squares/2) over log p."""
    return gammaln(dof / 2) - dof / 2 * np.log(squares / 2)
