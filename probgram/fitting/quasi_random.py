"""Deterministic quasi-random samples, of the unit cube and of normal distributions within a box."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.kernels.likelihood import LOG_NORMAL_PEAK


class TruncatedSample(NamedTuple):
    values: Floats  # shape (draws, dimensions)
    log_masses: Floats  # the mean of their exponentials estimates the probability of the box
    log_densities: Floats  # with which the values were drawn


@lru_cache(maxsize=64)
def make_uniforms(count: int, dimension: int) -> Floats:
    """Return the first `count` points of Halton's sequence, with fixed permutations of the digits."""
    rng = np.random.default_rng(0)
    points = np.zeros((count, dimension))
    base = 1
    for column in points.T:
        base += 1
        while any(base % divisor == 0 for divisor in range(2, base)):
            base += 1
        weight = 1
        while weight < count:
            column += rng.permutation(base)[np.arange(count) // weight % base] / (weight * base)
            weight *= base
        column += 0.5 / weight
    points.flags.writeable = False
    return points


def sample_truncated_normal(
    means: Floats, roots: Floats, bounds: Floats, uniforms: Floats
) -> TruncatedSample:
    """Draw each coordinate within its bounds, given the later ones: the GHK simulator.

    `roots` are upper triangular with a positive diagonal. They and `means` may differ between the draws.
    """
    values = np.broadcast_to(means, uniforms.shape).copy()
    log_masses, log_densities = np.zeros((2, len(uniforms)))
    for j in reversed(range(uniforms.shape[1])):
        scale = roots[..., j, j]
        if np.isinf(bounds[:, j]).all():
            z = special.ndtri(uniforms[:, j])
        else:
            low, high = (bounds[:, j, None] - values[:, j]) / scale
            signs = np.where(low > -high, -1.0, 1.0)  # only the lower tail is accurate
            log_low, log_high = special.log_ndtr(np.sort([signs * low, signs * high], axis=0))
            log_mass = log_high + np.log(-np.expm1(log_low - log_high))
            z = signs * special.ndtri_exp(np.logaddexp(log_low, log_mass + np.log(uniforms[:, j])))
            log_masses += log_mass
        values += roots[..., j] * z[:, None]
        log_densities += LOG_NORMAL_PEAK - z * z / 2 - np.log(scale)
    return TruncatedSample(np.clip(values, *bounds), log_masses, log_densities - log_masses)


def triangularize_root(root: Floats) -> Floats:
    """Return the upper triangular C with a positive diagonal for which CCᵀ = `root` times its transpose."""
    upper = np.linalg.qr(root[::-1].T, mode="r").T[::-1, ::-1]
    return upper * np.where(np.diag(upper) < 0, -1.0, 1.0)
