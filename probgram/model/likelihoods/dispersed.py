"""Overdispersed counts. `kernels.dispersion` defines their dispersion, concentration and level."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy from numpyro import distributions
lazy from scipy import stats

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.kernels.dispersion import MIN_MEAN
from probgram.model.likelihoods.base import MIN_FLEXIBLE_ROWS, Scales
from probgram.model.likelihoods.counts import BinomialLikelihood, CountLikelihood, PoissonLikelihood

DISPERSION_NAME = "dispersion"  # in NumPyro and ArviZ
MIN_EXCESS_VARIANCE = 0.002  # sigma² - 1, as a fraction of its upper bound if that is below 1
MAX_SUMMED_COUNT = 200  # terms of a beta-binomial tail; a longer one is approximated by a beta distribution


class DispersedLikelihood(CountLikelihood):
    """A mixin for a count likelihood, whose mean then varies at random between rows."""

    max_dispersion: ClassVar[float]
    sigma_information = 0.5  # of sparse counts; it only widens proposals

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        likelihood = super().from_data(data, scales)
        typical_count = likelihood._compute_typical_count(data, scales)
        max_excess = cls.max_dispersion * typical_count
        bounds = np.sqrt([1 + MIN_EXCESS_VARIANCE * min(max_excess, 1.0), 1 + max_excess])
        likelihood.settings[[kernel.TYPICAL_COUNT, kernel.MIN_SIGMA, kernel.MAX_SIGMA]] = (
            typical_count,
            *bounds,
        )
        return likelihood

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        is_allowed = data.denominators is not None or len(data) >= MIN_FLEXIBLE_ROWS
        return is_allowed and bool(np.ptp(data.y)) and super().is_applicable(data, scales)

    @abstractmethod
    def _compute_typical_count(self, data: Dataset, scales: Scales) -> float: ...

    def compute_dispersion(self, level: Any) -> Any:
        return (level**2 - 1) / self.settings[kernel.TYPICAL_COUNT]


def _compute_log_rising_ratio(shape: Any, counts: Any, xp: Any, functions: Any) -> Any:
    """Return log(gamma(shape + counts) / gamma(shape) / shape**counts)."""
    return functions.gammaln(shape + counts) - functions.gammaln(shape) - counts * xp.log(shape)


class NegativeBinomialLikelihood(DispersedLikelihood, PoissonLikelihood):
    name = "negative_binomial"
    title = "negative binomial"
    prior_weight = 0.03
    max_dispersion = 100.0

    def _compute_typical_count(self, data: Dataset, scales: Scales) -> float:
        return float(data.counts.mean() or scales.target * self.denominators.mean())

    def _compute_log_prob(self, counts: Any, predictions: Any, level: Any, xp: Any, functions: Any) -> Any:
        means, shape = xp.maximum(predictions, 0.0) * self.denominators, 1 / self.compute_dispersion(level)
        log_ratio = _compute_log_rising_ratio(shape, counts, xp, functions)
        log_ratio = log_ratio + means - (counts + shape) * xp.log1p(means / shape)
        return self._compute_log_mass(counts, predictions, xp, functions) + log_ratio

    def compute_variance(self, predictions: Floats, level: Any = 1.0) -> Floats:
        means = predictions * self.denominators
        return means * (1 + self.compute_dispersion(level) * means)

    def _compute_parameters(self, predictions: Floats, level: Any) -> tuple[Any, Floats]:
        dispersion = self.compute_dispersion(level)
        return 1 / dispersion, 1 / (1 + dispersion * predictions * self.denominators)

    def compute_cdf(self, counts: Floats, predictions: Floats, level: Any) -> Floats:
        shape, probability = self._compute_parameters(predictions, level)
        return np.where(counts < 0, 0.0, special.betainc(shape, counts + 1, probability))

    def _make_scipy_distribution(self, predictions: Floats, level: Any) -> Any:
        return stats.nbinom(*self._compute_parameters(predictions, level))

    def _make_distribution(self, predictions: Any, level: Any) -> distributions.Distribution:
        means = jnp.maximum(predictions * self.denominators, MIN_MEAN)
        return distributions.NegativeBinomial2(means, 1 / self.compute_dispersion(level), validate_args=False)


class BetaBinomialLikelihood(DispersedLikelihood, BinomialLikelihood):
    name = "beta_binomial"
    title = "beta-binomial"
    prior_weight = 5.0
    max_dispersion = 0.95

    @classmethod
    def find_data_conflict(cls, data: Dataset) -> str | None:
        if data.exposure is None and (data.trials is None or data.trials.max() < 2):
            return f"noise={cls.name!r} needs trials= above 1. For single trials, use noise='binomial'."
        return super().find_data_conflict(data)

    def _compute_typical_count(self, data: Dataset, scales: Scales) -> float:
        return float(self.denominators.mean() - 1) or 1.0  # a subsample may have single trials only

    def _compute_shapes(self, predictions: Any, level: Any, xp: Any = np) -> list[Any]:
        """Return the two parameters of the beta distribution."""
        concentration = 1 / self.compute_dispersion(level) - 1
        fractions = predictions, 1 - predictions
        return [concentration * xp.clip(one, MIN_MEAN / self.denominators, 1.0) for one in fractions]

    def _compute_log_prob(self, counts: Any, predictions: Any, level: Any, xp: Any, functions: Any) -> Any:
        trials, (alpha, beta) = self.denominators, self._compute_shapes(predictions, level, xp)
        successes, failures, total = (
            _compute_log_rising_ratio(shape, count, xp, functions)
            for shape, count in ((alpha, counts), (beta, trials - counts), (alpha + beta, trials))
        )
        return self._compute_log_mass(counts, predictions, xp, functions) + successes + failures - total

    def compute_variance(self, predictions: Floats, level: Any = 1.0) -> Floats:
        inflation = 1 + self.compute_dispersion(level) * (self.denominators - 1)
        return super().compute_variance(predictions) * inflation

    @np.errstate(all="ignore")
    def compute_cdf(self, counts: Floats, predictions: Floats, level: Any) -> Floats:
        """Sum the shorter tail, as SciPy's own CDF loops over the rows in Python."""
        trials, (alpha, beta) = self.denominators, self._compute_shapes(predictions, level)
        is_upper = 2 * counts >= trials
        alpha, beta = np.where(is_upper, beta, alpha), np.where(is_upper, alpha, beta)
        last = np.where(is_upper, trials - counts - 1, counts)
        is_long, tail = last > MAX_SUMMED_COUNT, np.zeros(alpha.shape)
        log_mass = special.betaln(alpha, beta + trials) - special.betaln(alpha, beta)
        for k in range(int(last.max(where=~is_long, initial=-1)) + 1):
            tail += np.exp(log_mass, where=k <= last, out=np.zeros(tail.shape))
            log_mass += np.log((trials - k) * (alpha + k) / ((k + 1) * (beta + trials - k - 1)))
        if is_long.any():  # the beta distribution with the same mean and variance
            scale = (trials - 1) / (alpha + beta + trials)
            tail = np.where(
                is_long, special.betainc(scale * alpha, scale * beta, (last + 0.5) / trials), tail
            )
        return np.where(is_upper, 1 - tail, tail)

    def _make_scipy_distribution(self, predictions: Floats, level: Any) -> Any:
        return stats.betabinom(self.denominators.astype(np.int64), *self._compute_shapes(predictions, level))

    def _make_distribution(self, predictions: Any, level: Any) -> distributions.Distribution:
        alpha, beta = self._compute_shapes(predictions, level, jnp)
        return distributions.BetaBinomial(alpha, beta, self.denominators.astype(int), validate_args=False)


def make_dispersed_likelihood(
    likelihood: CountLikelihood, data: Dataset, scales: Scales
) -> DispersedLikelihood | None:
    """Return the overdispersed version of `likelihood`, or None if `data` have single trials only."""
    cls = BetaBinomialLikelihood if likelihood.is_probability else NegativeBinomialLikelihood
    return None if cls.find_data_conflict(data) else cls.from_data(data, scales)
