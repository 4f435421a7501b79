"""The scan on an accelerator, over the grid of all products of a curve and a monomial.

The products are never stored: their inner products with a probe p are the matrix (p * curves) @ monomialsᵀ.
The device only returns a shortlist for each site, which the CPU then scans as usual.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import jax
lazy import jax.numpy as jnp

from probgram.inference.search.config import SearchConfig
from probgram.inference.search.scan import (
    RESOLUTION,
    PenalizedValues,
    ScanResult,
    ScanSite,
    TermMatrix,
    compute_score_test,
    make_probes,
)
from probgram.runtime.errors import InputError

JAX_PLATFORMS = {"gpu": "gpu", "jax-cpu": "cpu"}
MIN_PROBE_COUNT = 4  # after padding


def get_jax_device(name: str) -> Any:
    if not isinstance(name, str) or name not in JAX_PLATFORMS:
        raise InputError(f"device must be 'cpu', 'gpu' or 'jax-cpu', not {name!r}.")
    try:
        return jax.devices(JAX_PLATFORMS[name])[0]
    except RuntimeError:
        raise InputError(
            f"JAX finds no {JAX_PLATFORMS[name].upper()}. Install JAX's build for it, or use device 'cpu'."
        ) from None


class ProductGrid:
    """The curves and the monomials with the lowest penalties, held on a device."""

    def __init__(
        self, device: str, curves: PenalizedValues, monomials: PenalizedValues, config: SearchConfig
    ) -> None:
        self.curves = curves
        self.monomials = monomials
        self._shortlist_size = config.device_shortlist_size
        self.indices = []
        arrays = []
        counts = (config.device_curve_count, config.device_monomial_count)
        for (values, penalties), count in zip((curves, monomials), counts, strict=True):
            peaks = np.abs(values).max(axis=1)
            usable = np.flatnonzero(np.isfinite(penalties + peaks) & (peaks > 0))
            indices = usable[np.argsort(penalties[usable], kind="stable")[:count]]
            self.indices.append(indices)
            arrays.append(_pad_rows(values[indices] / peaks[indices, None], self._shortlist_size))
            arrays.append(_pad_rows(penalties[indices], self._shortlist_size, np.inf))
        self._device_arrays = jax.device_put(arrays, get_jax_device(device))

    def __len__(self) -> int:
        return len(self.indices[0]) * len(self.indices[1])

    def select_shortlist(self, sites: Sequence[ScanSite], penalty_weight: float) -> NDArray[np.intp]:
        """Return the (curve, monomial) index pairs, one per column, that are among the best at any site."""
        vectors, squared_directions, offsets, _ = make_probes(sites, self.curves.values.shape[1])
        scan_grid = _compile_grid_scan(self._shortlist_size)
        # Every site is dispatched before the first result is awaited.
        probes = [_pad_rows(vectors[start:stop], MIN_PROBE_COUNT) for start, stop in pairwise(offsets)]
        pending = [
            scan_grid(p, squared_directions[i], penalty_weight, *self._device_arrays)
            for i, p in enumerate(probes)
        ]
        cells = np.concatenate([best[np.isfinite(scores)] for scores, best in jax.device_get(pending)])
        curve_rows, monomial_rows = np.divmod(np.unique(cells), len(self._device_arrays[-1]))
        return np.array([self.indices[0][curve_rows], self.indices[1][monomial_rows]])


class GridTermMatrix(TermMatrix):
    """A term matrix backed by a grid. A product from the grid is appended once a scan returns it."""

    def __init__(self, capacity: int, grid: ProductGrid) -> None:
        super().__init__(capacity, grid.curves.values.shape[1])
        self.grid = grid
        self._initial_count = capacity
        self._appended_indices: dict[tuple[int, int], int] = {}  # by index pair

    def scan_sites(
        self,
        sites: Sequence[ScanSite],
        result_count: int,
        term_count: int | None = None,
        penalty_weight: float = 1.0,
    ) -> list[list[ScanResult]]:
        """Scan the whole grid too, unless `term_count` restricts the scan to monomials."""
        results = super().scan_sites(sites, result_count, term_count or self._initial_count, penalty_weight)
        if not sites or (term_count and term_count <= len(self.grid.monomials.values)):
            return results
        index_pairs = self.grid.select_shortlist(sites, penalty_weight)
        if not index_pairs.size:
            return results
        shortlist = TermMatrix(index_pairs.shape[1], self.values.shape[1])
        shortlist.append_products(self.grid.curves, self.grid.monomials, index_pairs)
        grid_results = shortlist.scan_sites(sites, result_count, penalty_weight=penalty_weight)
        for site_results, additions in zip(results, grid_results, strict=True):
            known_pairs = {tuple(self.index_pairs[:, result.term_index]) for result in site_results}
            for result in additions:
                pair = tuple(index_pairs[:, result.term_index].tolist())
                if pair not in known_pairs:
                    site_results.append(result._replace(term_index=self._store_product(pair)))
        return [sorted(site_results)[:result_count] for site_results in results]

    def _store_product(self, pair: tuple[int, int]) -> int:
        """Return the term index of the grid's product `pair`, appending it on first use."""
        if pair not in self._appended_indices:
            if self.term_count == len(self.penalties):
                self._double_capacity()
            self._appended_indices[pair] = self.term_count
            self.append_products(self.grid.curves, self.grid.monomials, np.array([pair]).T)
        return self._appended_indices[pair]

    def _double_capacity(self) -> None:
        self.values, self.squares = np.tile(self.values, (2, 1)), np.tile(self.squares, (2, 1))
        self.norms, self.penalties = np.tile(self.norms, 2), np.tile(self.penalties, 2)
        self.index_pairs = np.tile(self.index_pairs, 2)


def _pad_rows(values: NDArray[Any], min_length: int, fill_value: float = 0.0) -> NDArray[np.float32]:
    """Pad `values` to a length that is a power of two, since JAX compiles again for each new shape."""
    length = max(min_length, 1 << (len(values) - 1).bit_length())
    padded = np.full((length, *values.shape[1:]), fill_value, np.float32)
    padded[: len(values)] = values
    return padded


@cache
def _compile_grid_scan(shortlist_size: int) -> Callable[..., Any]:
    def scan_grid(
        probes: Any,
        squares: Any,
        penalty_weight: Any,
        curves: Any,
        curve_penalties: Any,
        monomials: Any,
        monomial_penalties: Any,
    ) -> Any:
        # By default a GPU multiplies with three digits, far short of RESOLUTION.
        products = jnp.matmul(probes[:, None] * curves[None], monomials.T, precision="highest")
        squared_norms = jnp.matmul(squares[None] * curves**2, (monomials**2).T, precision="highest")
        _, error_fractions, is_resolved = compute_score_test.py_func(  # type: ignore[attr-defined]
            products[0], jnp.sum(products[1:] ** 2, axis=0), squared_norms
        )
        losses = len(squares) / 2 * jnp.log(jnp.maximum(error_fractions, RESOLUTION))
        penalized_losses = losses + penalty_weight * (curve_penalties[:, None] + monomial_penalties[None])
        return jax.lax.top_k(jnp.where(is_resolved, -penalized_losses, -jnp.inf).ravel(), shortlist_size)

    return jax.jit(scan_grid)
