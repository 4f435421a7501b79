"""Times the scan on a GPU against all CPU cores: python examples/benchmarks/gpu.py.

It needs a GPU build of JAX, and 17 MB of memory per row for the CPU's copy of the products.
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.device import GridTermMatrix, ProductGrid
from probgram.inference.search.scan import ScanResult, ScanSite, TermMatrix
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.blas import limit_blas_threads

COLUMN_COUNT = 4
RESULT_COUNT = DEFAULT_CONFIG.insertion_terms_per_site
BLOCK_SIZES = (4096, 16_384, 65_536)  # products that one CPU thread scans at a time
REPEAT_COUNT = 5

type Scan = Callable[[], list[list[ScanResult]]]


def make_problem(row_count: int) -> Problem:
    rng = np.random.default_rng(0)
    a, b, c, d = x = rng.uniform(1, 3, (COLUMN_COUNT, row_count))
    y = 2.5 * a**2 / c * np.sin(b * d) + b
    return Problem.from_user_input(x.T, rng.normal(y, 0.01 * y.std()))


def make_grid(problem: Problem, device: str) -> ProductGrid:
    rng = np.random.default_rng(0)
    sample = Subsample.from_problem(
        replace(problem, device=device), len(problem.data), Weighting.UNIFORM, None, rng, DEFAULT_CONFIG
    )
    return TermLibrary(sample, rng, breadth=1.0).matrix.grid


def make_sites(problem: Problem) -> list[ScanSite]:
    """Make as many sites as one parent has, with 1 to 7 parameters and monomials for derivatives."""
    rng = np.random.default_rng(1)
    sites = []
    for index in range(DEFAULT_CONFIG.insertion_site_count):
        monomials = np.exp(rng.integers(-1, 2, (index % 7 + 2, COLUMN_COUNT)) @ np.log(problem.data.x))
        sites.append(ScanSite(monomials[0], problem.data.y, monomials[1:]))
    return sites


def prepare_jax_scan(grid: ProductGrid, sites: list[ScanSite]) -> Scan:
    matrix = GridTermMatrix(1, grid)
    matrix.append_products(grid.curves, grid.monomials, np.zeros((2, 1), np.intp))
    return partial(matrix.scan_sites, sites, RESULT_COUNT)


def prepare_numpy_scan(
    grid: ProductGrid, sites: list[ScanSite], pool: ThreadPoolExecutor, block_size: int
) -> Scan:
    """Store the products of `grid` in blocks, which the threads of `pool` scan as `device="cpu"` does."""

    def make_block(pairs: np.ndarray) -> TermMatrix:
        block = TermMatrix(pairs.shape[1], grid.curves.values.shape[1])
        block.append_products(grid.curves, grid.monomials, pairs)
        return block

    def scan_blocks() -> list[list[ScanResult]]:
        with limit_blas_threads():
            results = list(pool.map(lambda block: block.scan_sites(sites, RESULT_COUNT), blocks))
        return [sorted(itertools.chain(*at_site))[:RESULT_COUNT] for at_site in zip(*results, strict=True)]

    pairs = np.reshape(np.meshgrid(*grid.indices, indexing="ij"), (2, -1))
    blocks = list(pool.map(make_block, np.array_split(pairs, len(grid) // block_size + 1, axis=1)))
    return scan_blocks


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_scan(device: str, row_count: int) -> None:
    problem = make_problem(row_count)
    sites, grid = make_sites(problem), make_grid(problem, device)
    print(f"{row_count} rows, {len(grid):,} products, {len(sites)} sites, {os.cpu_count()} cores")
    expected_losses = None
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        scan_factories = {
            f"numpy, blocks of {size}": partial(prepare_numpy_scan, grid, sites, pool, size)
            for size in BLOCK_SIZES
        } | {name: partial(prepare_jax_scan, make_grid(problem, name), sites) for name in ("jax-cpu", device)}
        for name, prepare_scan in scan_factories.items():
            scan = prepare_scan()
            first_seconds, *seconds = [time_call(scan) for _ in range(1 + REPEAT_COUNT)]
            losses = np.array(scan())[..., 0]
            del scan  # frees the stored products
            if expected_losses is None:
                expected_losses = losses
            print(
                f"  {name:24} median {1000 * statistics.median(seconds):7.1f} ms, first call"
                f" {first_seconds:.2f} s, losses within {np.abs(losses - expected_losses).max():.2g} nats"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu", help="as in probgram.search (gpu)")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 256, 1000], help="(30 256 1000)")
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        for row_count in options.rows:
            measure_scan(options.device, row_count)


if __name__ == "__main__":
    main()
