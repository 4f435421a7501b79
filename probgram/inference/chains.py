"""A sampler's draws and their convergence diagnostics."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from arviz_stats.base import array_stats

from probgram.data.columns import Floats

MIN_DRAWS_PER_CHAIN = 4  # ArviZ's minimum for R-hat and the effective sample size


@dataclass(frozen=True, eq=False)
class Chains:
    """The raw draws of `sample` and their convergence diagnostics, as `post.chains`.

    Attributes
    ----------
    equations : array of shape (n_chains, n_draws)
        The index in the posterior of each draw's equation.
    accepted : array of shape (n_chains, n_draws)
        The fraction of proposals accepted since the previous draw.
    acceptance : dict of str to float
        The acceptance rate of each move, in the cold replicas.
    swap_rates : tuple of float
        The acceptance rate of swaps between each temperature and the next, coldest first.
    proposals : int
        The number of proposals, including those of the warm-up and the hot replicas.
    r_hat, effective_draws, error : float
        Split R-hat, effective sample size and Monte Carlo error. Each is the worst over these events:
        a draw is in a leading structure class; its size is above the median; its score is below it.

    Examples
    --------
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> post = pg.sample(x, y, grammar="arithmetic", max_size=3, draws=50, chains=2, n_jobs=1)
    >>> post.chains.equations.shape
    (2, 50)
    """

    equations: NDArray[np.intp]
    accepted: Floats
    acceptance: dict[str, float]
    swap_rates: tuple[float, ...]
    proposals: int
    r_hat: float
    effective_draws: float
    error: float

    @classmethod
    def from_dict(cls, plain: dict[str, Any], equation_count: int) -> Chains:
        """Invert `dataclasses.asdict`, for a posterior with `equation_count` equations."""
        indices = np.array(plain["equations"], dtype=np.intp)
        if indices.ndim != 2 or not 0 <= indices.min() <= indices.max() < equation_count:
            raise ValueError(f"the chains' draws must be a matrix of indices below {equation_count}")
        return cls(
            indices,
            np.array(plain["accepted"], dtype=float).reshape(indices.shape),
            {str(move): float(rate) for move, rate in dict(plain["acceptance"]).items()},
            tuple(map(float, plain["swap_rates"])),
            int(plain["proposals"]),
            float(plain["r_hat"]),
            float(plain["effective_draws"]),
            float(plain["error"]),
        )

    def __str__(self) -> str:
        chain_count, draw_count = self.equations.shape
        moves = ", ".join(f"{move} {rate:.2%}" for move, rate in self.acceptance.items())
        swaps = ", ".join(f"{rate:.0%}" for rate in self.swap_rates)
        noun = "chain" if chain_count == 1 else "chains"
        return (
            f"Sampling: {chain_count} {noun} of {draw_count:,} draws, R-hat {self.r_hat:.3f},"
            f" effective sample size {self.effective_draws:,.0f}, Monte Carlo error {self.error:.1%}."
            f" Accepted: {moves}. Swaps: {swaps or 'none'}."
        )

    __repr__ = __str__


def compute_mixing(values: Floats) -> tuple[float, float]:
    """Compute split R-hat and the effective sample size of one quantity (Vehtari et al. 2021).

    Chains that all stay at one value agree, where ArviZ's R-hat is NaN.
    """
    half = values.shape[1] // 2
    if half < MIN_DRAWS_PER_CHAIN:
        return math.inf, 0.0
    # The split is done here because ArviZ's own split R-hat refuses a single chain.
    halves = np.vstack([values[:, :half], values[:, -half:]]).astype(float)
    if not np.ptp(halves):
        return 1.0, float(halves.size)
    with np.errstate(divide="ignore"):  # chains stuck at different values have an infinite R-hat
        r_hat = array_stats.rhat(halves, method="identity")
    return float(r_hat), float(array_stats.ess(halves, method="identity"))
