"""The scan: a score test of every library term at every site of a formula, as one matrix product.

Inserting c times a term t at a site changes the weighted predictions by c * direction * t. With the
formula's other parameters projected out, the best c and the remaining error follow from three kinds of
inner product with t, so thousands of linearized fits cost one matrix product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.kernels.elementary import fill_log
from probgram.runtime.compilation import compile_kernel

Float32s = NDArray[np.float32]
# Smaller values are flushed to zero, since subnormal numbers slow a matrix product a hundredfold.
FLUSH_THRESHOLD = 1e-9
RESOLUTION = 1e-6  # the fraction of a sum of squares that single precision can distinguish from zero
RANK_TOLERANCE = 1e-8  # relative norm below which a nuisance direction depends on the earlier ones


class ScanSite(NamedTuple):
    """The regression of `target` on `direction` times a term, and on the rows of `nuisance`."""

    direction: Floats
    target: Floats
    nuisance: Floats  # the derivatives by the parameters that are refitted with the term


class ScanResult(NamedTuple):
    penalized_loss: float  # the predicted loss plus the term's penalty, up to a constant
    term_index: int
    coefficient: float


class PenalizedValues(NamedTuple):
    values: Floats  # one row for each expression
    penalties: Floats  # in nats


class Probes(NamedTuple):
    """What the terms' values and their squares are multiplied by, for several sites."""

    vectors: Float32s  # site i has the rows from offsets[i] to offsets[i + 1]
    squared_directions: Float32s  # one row for each site
    offsets: list[int]
    norms: list[tuple[float, float]]  # of each site's residual (L2) and direction (L1)


class TermMatrix:
    """The values of many terms, one row each and divided by its L1 norm, with their penalties in nats."""

    def __init__(self, capacity: int, row_count: int) -> None:
        self.values, self.squares = np.empty((2, capacity, row_count), np.float32)
        self.norms, self.penalties = np.empty((2, capacity))
        self.index_pairs = np.empty((2, capacity), np.intp)
        self.term_count = 0

    @classmethod
    def from_values(cls, terms: PenalizedValues) -> TermMatrix:
        term_count, row_count = terms.values.shape
        matrix = TermMatrix(term_count, row_count)
        one = PenalizedValues(np.ones((1, row_count)), np.zeros(1))
        matrix.append_products(terms, one, np.array([np.arange(term_count), np.zeros(term_count, np.intp)]))
        return matrix

    def append_products(self, left: PenalizedValues, right: PenalizedValues, pairs: NDArray[np.intp]) -> None:
        """Append the term left[i] * right[j] for each column (i, j) of `pairs`."""
        span = slice(self.term_count, self.term_count + pairs.shape[1])
        pairs = np.ascontiguousarray(pairs)
        _write_products(
            left.values, right.values, pairs, self.values[span], self.squares[span], self.norms[span]
        )
        self.penalties[span] = left.penalties[pairs[0]] + right.penalties[pairs[1]]
        self.index_pairs[:, span] = pairs
        self.term_count = span.stop

    def scan_sites(
        self,
        sites: Sequence[ScanSite],
        result_count: int,
        term_count: int | None = None,
        penalty_weight: float = 1.0,
    ) -> list[list[ScanResult]]:
        """Return for each site the best `result_count` of the first `term_count` terms, best first."""
        if not sites or not result_count:
            return [[] for _ in sites]
        term_count = min(term_count or self.term_count, self.term_count)
        row_count = self.values.shape[1]
        vectors, squared_directions, offsets, site_norms = make_probes(sites, row_count)
        products = vectors[: offsets[-1]] @ self.values[:term_count].T
        squared_norms = squared_directions @ self.squares[:term_count].T
        penalties = penalty_weight * self.penalties[:term_count]
        results = []
        for i, norms in enumerate(site_norms):
            site_products = products[offsets[i] : offsets[i + 1]]
            best = _select_best_terms(
                site_products, squared_norms[i], penalties, self.norms, row_count, *norms, result_count
            )
            results.append([ScanResult(loss, int(t), c) for loss, t, c in best.tolist() if loss < np.inf])
        return results


def make_probes(sites: Sequence[ScanSite], row_count: int) -> Probes:
    vectors = np.empty((sum(len(site.nuisance) + 1 for site in sites), row_count), np.float32)
    squared_directions = np.empty((len(sites), row_count), np.float32)
    offsets = [0]
    norms = []
    for site, squared_direction in zip(sites, squared_directions, strict=True):
        count, residual_norm, direction_norm = _write_probes(*site, vectors[offsets[-1] :], squared_direction)
        offsets.append(offsets[-1] + count)
        norms.append((residual_norm, direction_norm))
    return Probes(vectors, squared_directions, offsets, norms)


@compile_kernel
def compute_score_test(
    residual_product: Any, nuisance_squares: Any, squared_norm: Any
) -> tuple[Any, Any, Any]:
    """Return a term's squared norm orthogonal to the nuisance directions, the fraction of the squared error
    that it leaves, and whether single precision resolves them. JAX runs this too, on whole arrays.
    """
    orthogonal = squared_norm * (1 + 2 * RESOLUTION) - nuisance_squares
    is_resolved = orthogonal > 10 * RESOLUTION * squared_norm + 1e-30
    return orthogonal, 1 - residual_product * residual_product / orthogonal, is_resolved


@compile_kernel
def _write_products(
    left: Floats, right: Floats, pairs: NDArray[np.intp], values: Float32s, squares: Float32s, norms: Floats
) -> None:
    row_count = values.shape[1]
    buffer = np.empty(row_count)
    for k in range(len(values)):
        first, second = left[pairs[0, k]], right[pairs[1, k]]
        norm = 0.0
        for i in range(row_count):
            buffer[i] = first[i] * second[i]
            norm += abs(buffer[i])
        norms[k] = norm
        inverse = 1 / norm if 1e-300 < norm < np.inf else 0.0
        for i in range(row_count):
            value = buffer[i] * inverse
            values[k, i] = value if abs(value) > FLUSH_THRESHOLD else 0.0
        for i in range(row_count):
            squares[k, i] = values[k, i] * values[k, i]


@compile_kernel
def _write_probes(
    direction: Floats, target: Floats, nuisance: Floats, vectors: Float32s, squared_direction: Float32s
) -> tuple[int, float, float]:
    """Write `direction` times the unit residual of `target`, then times an orthonormal basis of `nuisance`.

    Return the number of vectors written, the residual's L2 norm and the L1 norm of `direction`.
    """
    row_count = len(direction)
    direction_norm = 0.0
    for i in range(row_count):
        direction_norm += abs(direction[i])
    basis = np.empty((len(nuisance) + 1, row_count))
    count = 0
    residual_norm = 0.0
    for j in range(len(nuisance) + 1):
        source = nuisance[j] if j < len(nuisance) else target
        vector = basis[count]
        source_norm = 0.0
        for i in range(row_count):
            source_norm += abs(source[i])
        for i in range(row_count):
            vector[i] = source[i] / source_norm
        residual_norm = _orthonormalize_row(basis, count)
        if j == len(nuisance) or residual_norm > RANK_TOLERANCE:
            count += 1
        residual_norm *= source_norm
    for j in range(count):
        source = basis[j - 1 if j else count - 1]
        for i in range(row_count):
            value = source[i] * direction[i] / direction_norm
            vectors[j, i] = value if abs(value) > FLUSH_THRESHOLD**2 else 0.0
    for i in range(row_count):
        value = (direction[i] / direction_norm) ** 2
        squared_direction[i] = value if value > FLUSH_THRESHOLD**2 else 0.0
    return count, residual_norm, direction_norm


@compile_kernel
def _orthonormalize_row(basis: Floats, index: int) -> float:
    """Apply a Gram-Schmidt step to `basis[index]`, and return its norm before normalization."""
    vector = basis[index]
    for k in range(index + 1):
        other = basis[k]
        dot = 0.0
        for i in range(len(vector)):
            dot += vector[i] * other[i]
        if k < index:
            for i in range(len(vector)):
                vector[i] -= dot * other[i]
    norm = np.sqrt(dot)
    for i in range(len(vector)):
        vector[i] *= 1 / norm
    return norm


@compile_kernel
def _select_best_terms(
    products: Float32s,
    squared_norms: Float32s,
    penalties: Floats,
    term_norms: Floats,
    row_count: int,
    residual_norm: float,
    direction_norm: float,
    result_count: int,
) -> Floats:
    """Return the fields of the best `ScanResult`s at one site, one row each, by insertion sort."""
    term_count = len(squared_norms)
    nuisance_squares, orthogonal = np.empty(term_count), np.empty(term_count)
    error_fractions, log_fractions = np.empty(term_count), np.empty(term_count)
    for t in range(term_count):
        nuisance_squares[t] = 0.0
    for j in range(1, len(products)):
        for t in range(term_count):
            nuisance_squares[t] += np.float64(products[j, t]) ** 2
    for t in range(term_count):
        orthogonal[t], fraction, is_resolved = compute_score_test(
            np.float64(products[0, t]), nuisance_squares[t], squared_norms[t]
        )
        error_fractions[t] = max(fraction, RESOLUTION) if is_resolved else np.inf
    fill_log(error_fractions, log_fractions, term_count)
    best = np.empty((result_count, 3))
    for rank in range(result_count):
        best[rank, 0] = np.inf
    cutoff = np.inf
    current_loss = row_count * np.log(residual_norm)
    for t in range(term_count):
        penalized_loss = row_count / 2 * log_fractions[t] + penalties[t] + current_loss
        if penalized_loss < cutoff:
            rank = result_count - 1
            while rank and penalized_loss < best[rank - 1, 0]:
                for field in range(3):
                    best[rank, field] = best[rank - 1, field]
                rank -= 1
            best[rank, 0] = penalized_loss
            best[rank, 1] = t
            best[rank, 2] = products[0, t] / orthogonal[t] * (residual_norm / direction_norm) / term_norms[t]
            cutoff = best[result_count - 1, 0]
    return best
