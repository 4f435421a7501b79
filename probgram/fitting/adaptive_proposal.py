"""A proposal for importance sampling in a few dimensions, which adapts to the weights of earlier rounds.

Each round is a mixture of a prior and Student's t kernels. All rounds' points are weighed against the sum
of all rounds' mixtures, as in adaptive multiple importance sampling.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats

KERNEL_COUNT = 16
KERNEL_DEGREES_OF_FREEDOM = 2.0  # for which chi-square is exponential
PRIOR_FRACTIONS = (0.25, 0.125)  # of the first round's points, and of each later one's
BANDWIDTH = 0.6  # of a kernel, relative to the spread of the weighted points
RELATIVE_JITTER = 1e-14  # added to a covariance's diagonal, against rounding error
INITIAL_COVARIANCE_WEIGHT = 1e-3  # keeps the covariance positive definite if one point has all the weight


class _Round(NamedTuple):
    centers: Floats
    root: Floats  # of each kernel's scale matrix
    kernel_draw_count: int


class AdaptiveProposal:
    """Starts from one kernel at `mean`. `sample_prior` maps uniform numbers to points."""

    def __init__(
        self,
        mean: Floats,
        covariance: Floats,
        sample_prior: Callable[[Floats], Floats],
        compute_log_prior: Callable[[Floats], Floats],
    ) -> None:
        self._mean, self._covariance = mean, covariance
        self._sample_prior, self._compute_log_prior = sample_prior, compute_log_prior
        self._rounds: list[_Round] = []
        self._points = np.empty((0, len(mean)))
        self._intensities = np.empty(0)  # of the earlier rounds, at their points

    def sample_points(self, uniforms: Floats, log_weights: Floats) -> Floats:
        """Draw a point for each row of `uniforms`, which has two more columns. Weights are of all so far."""
        centers, covariance = self._mean[None], self._covariance
        if np.isfinite(log_weights).any():
            centers, covariance = self._fit_kernels(log_weights)
        prior_fraction = PRIOR_FRACTIONS[bool(self._rounds)]
        is_prior = uniforms[:, 0] < prior_fraction
        new = _Round(centers, _factorize_covariance(covariance), int(np.count_nonzero(~is_prior)))
        kernels = (
            ((uniforms[:, 0] - prior_fraction) / (1 - prior_fraction) * len(centers)).clip(0).astype(int)
        )
        steps = special.ndtri(uniforms[:, 1:-1]) / np.sqrt(-np.log(uniforms[:, -1:]))
        points = np.where(
            is_prior[:, None], self._sample_prior(uniforms[:, 1:-1]), centers[kernels] + steps @ new.root.T
        )
        earlier = sum(
            (_compute_kernel_intensities(each, points) for each in self._rounds), np.zeros(len(points))
        )
        self._rounds.append(new)
        self._points = np.vstack([self._points, points])
        self._intensities = np.append(self._intensities, earlier) + _compute_kernel_intensities(
            new, self._points
        )
        return points

    def compute_log_intensities(self) -> Floats:
        """Return, at every point so far, the logarithm of the expected number of draws per unit volume."""
        prior_count = len(self._points) - sum(each.kernel_draw_count for each in self._rounds)
        return np.log(self._intensities + prior_count * np.exp(self._compute_log_prior(self._points)))

    def _fit_kernels(self, log_weights: Floats) -> tuple[Floats, Floats]:
        """Resample the kernels' centers, and estimate their scale matrix."""
        finite = np.flatnonzero(np.isfinite(log_weights))
        points, weights = self._points[finite], np.exp(log_weights[finite] - log_weights.max())
        weights = np.minimum(weights, weights.sum() / math.sqrt(len(weights)))  # so that no point dominates
        weights /= weights.sum()
        order = np.argsort(points[:, :1].sum(axis=1), kind="stable")
        quantiles = (np.arange(KERNEL_COUNT) + 0.5) / KERNEL_COUNT
        centers = points[order[np.searchsorted(np.cumsum(weights[order]), quantiles)]]
        deviations = points - weights @ points
        covariance = (deviations.T * weights) @ deviations
        return centers, BANDWIDTH**2 * covariance + INITIAL_COVARIANCE_WEIGHT * self._covariance


def _factorize_covariance(covariance: Floats) -> Floats:
    return np.linalg.cholesky(covariance + RELATIVE_JITTER * np.diag(np.diag(covariance)))


def _compute_kernel_intensities(proposal: _Round, points: Floats) -> Floats:
    nu, dimension = KERNEL_DEGREES_OF_FREEDOM, points.shape[1]
    inverse = np.linalg.inv(proposal.root).T
    whitened, centers = (
        (points - proposal.centers[0]) @ inverse,
        (proposal.centers - proposal.centers[0]) @ inverse,
    )
    squares = (whitened**2).sum(axis=1)[:, None] - 2 * whitened @ centers.T + (centers**2).sum(axis=1)
    peak = math.gamma((nu + dimension) / 2) / math.gamma(nu / 2) / (nu * math.pi) ** (dimension / 2)
    densities = ((1 + squares / nu) ** (-(nu + dimension) / 2)).mean(axis=1)
    return proposal.kernel_draw_count * peak / np.prod(np.diag(proposal.root)) * densities
