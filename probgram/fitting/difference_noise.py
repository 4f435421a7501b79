"""The noise level without a formula: from replicates, or else from each row's nearest neighbours.

Either way it is the mean square of contrasts: sums of nearby rows in which a smooth trend cancels. With one
input, the neighbours' is close to that of Gasser, Sroka and Jennen-Steinmetz (1986).
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri
lazy from scipy import sparse
lazy from scipy.spatial import KDTree

from probgram.data.columns import Floats
from probgram.fitting.estimate import Estimate
from probgram.runtime.blas import limit_blas_threads

MIN_REPLICATE_COUNT = 4
MAX_CONTRAST_COUNT = 500
MAX_BATCH_ELEMENTS = 2**19  # floats in one batch of QR factors, which bounds the peak memory
MAX_QUADRATIC_INPUTS = 3  # with more, a quadratic needs neighbours too far away to help


@dataclass(frozen=True)
class DifferenceNoise(Estimate):
    """A standard deviation. Neighbours overstate it where the law curves between them."""

    source: Literal["replicates", "neighbours"]
    degrees_of_freedom: float

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return self.value * np.sqrt(self.degrees_of_freedom / chdtri(self.degrees_of_freedom, probabilities))


def estimate_difference_noise(x: Floats, y: Floats, weights: Floats) -> DifferenceNoise | None:
    """Estimate the deviation of `y * weights` about a smooth function of `x`. None with too few rows."""
    rows = select_informative_rows(x, y)
    x, y, weights = x[:, rows], y[rows], weights[rows]
    # From here y holds the weights. Both are at most 1, so that their squares stay within range.
    scale = float(np.abs(y * weights).max()) or 1.0
    y, weights = y * weights / scale, weights / weights.max()
    is_new = _mark_new_inputs(x)
    if (replicate_count := len(y) - int(is_new.sum())) >= MIN_REPLICATE_COUNT:
        group = np.cumsum(is_new) - 1
        means = np.bincount(group, y * weights) / (np.bincount(group, weights**2) + np.finfo(float).tiny)
        level = scale * math.sqrt(np.sum((y - means[group] * weights) ** 2) / replicate_count)
        return DifferenceNoise(level, level / math.sqrt(2 * replicate_count), "replicates", replicate_count)
    if (contrasts := _build_contrasts(x[np.ptp(x, axis=1) > 0], weights)) is None:
        return None
    # Contrasts that share rows are correlated, which Satterthwaite's degrees of freedom allow for.
    degrees_of_freedom = float(contrasts.shape[0] ** 2 / ((contrasts @ contrasts.T) ** 2).sum())
    level = scale * math.sqrt(np.mean((contrasts @ y) ** 2))
    return DifferenceNoise(level, level / math.sqrt(2 * degrees_of_freedom), "neighbours", degrees_of_freedom)


def select_informative_rows(x: Floats, y: Floats) -> NDArray[np.intp]:
    """Select rows, in order of their inputs, keeping just one of any replicates that all agree.

    Those share one rounding error, so they say nothing about the noise, and their residuals must correlate.
    """
    order = np.lexsort(x[::-1])
    is_new, y = _mark_new_inputs(x[:, order]), y[order]
    group = np.cumsum(is_new) - 1
    has_scatter = np.bincount(group, y != y[is_new][group]) > 0
    return order[is_new | has_scatter[group]]


def _mark_new_inputs(sorted_x: Floats) -> NDArray[np.bool_]:
    return np.r_[True, (sorted_x[:, 1:] != sorted_x[:, :-1]).any(axis=0)]


@limit_blas_threads()  # threads slow thousands of small factorizations badly on busy cores
def _build_contrasts(x: Floats, weights: Floats) -> sparse.csr_array | None:
    """Build unit rows, each a point's residual from the polynomial fitted to it and its neighbours."""
    input_count, row_count = x.shape
    is_quadratic = input_count <= MAX_QUADRATIC_INPUTS and row_count >= 20 * input_count**2
    pairs = np.triu_indices(input_count if is_quadratic else 0)
    neighbour_count = 1 + input_count + len(pairs[0]) + input_count
    if not input_count or row_count < neighbour_count + 2:
        return None
    points = ((x - x.min(axis=1, keepdims=True)) / np.ptp(x, axis=1, keepdims=True)).T
    centres = np.linspace(0, row_count - 1, min(row_count, MAX_CONTRAST_COUNT)).astype(int)
    neighbours = KDTree(points).query(points[centres], k=neighbour_count)[1]
    rows = np.empty(neighbours.shape)
    batch_size = max(MAX_BATCH_ELEMENTS // neighbour_count**2, 1)
    for start in range(0, len(centres), batch_size):
        batch = slice(start, start + batch_size)
        offsets = points[neighbours[batch]] - points[centres[batch], None]
        offsets /= np.abs(offsets).max(axis=(1, 2), keepdims=True) + 1e-300
        products = offsets[..., pairs[0]] * offsets[..., pairs[1]]
        design = np.dstack([np.ones(offsets.shape[:2]), offsets, products])
        design *= weights[neighbours[batch], None]
        basis = np.linalg.qr(design, mode="complete").Q[..., design.shape[2] :]
        rows[batch] = np.einsum("cij,cj->ci", basis, basis[:, 0] + 1e-12)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    starts = np.arange(len(centres) + 1) * neighbour_count
    return sparse.csr_array((rows.ravel(), neighbours.ravel(), starts), shape=(len(centres), row_count))
