"""Poisson and binomial counts. The prediction is a rate or a probability, and y a count over its denominator.

`log_prob` is the probability of the count. `to_numpyro` and `compute_cdf` are on the scale of the counts,
and every other method on that of y.
"""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy from jax.scipy import special as jax_special
lazy from numpyro import distributions
lazy from scipy import stats

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.row_values import find_count_error
from probgram.kernels import likelihood as kernel
from probgram.kernels.dispersion import MIN_MEAN
from probgram.model.likelihoods.base import ALL_ROWS, Likelihood, RowIndex, Scales
from probgram.model.likelihoods.constant import ConstantLikelihood
lazy from probgram.model.likelihoods.distributions import CustomDistribution

# The `min_variance` of `kernels.counts`, summed over the rows. At this value Laplace's method gives a mean
# that is zero on every row about its true posterior width.
TOTAL_MIN_VARIANCE = 0.2
ROUNDING_VARIANCE = 1 / 12  # the floor where a normal distribution stands in for that of a count
SURROGATE_SIGMA_BOUNDS = (1e-3, 1e9)
MAX_COUNT = 1e9  # above which the terms of the log probability cancel to too few digits
MAX_RATE = 1e15  # of a count that is sampled
MIN_TAIL = 1e-15  # the least tail probability that the complement of a CDF resolves


@dataclass(frozen=True, eq=False, kw_only=True)
class CountLikelihood(Likelihood):
    """`kernels.counts` describes the loss of a prediction outside the range of the mean."""

    title: ClassVar[str]
    is_probability: ClassVar[bool] = False  # whether the prediction is at most 1
    is_discrete = True
    is_skewed = True
    is_heteroscedastic = True

    denominators: Floats  # each row's trials or exposure
    has_denominators: bool  # whether the user gave them

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        has_denominators = data.denominators is not None
        denominators = np.ones(len(data)) if data.denominators is None else data.denominators
        settings = cls.pack_settings(shape=TOTAL_MIN_VARIANCE / len(data))
        likelihood = cls(
            np.sqrt(denominators), settings, denominators=denominators, has_denominators=has_denominators
        )
        settings[kernel.SATURATED_LOSS] = -np.mean(likelihood._compute_log_mass(data.counts, data.y))
        return likelihood

    @classmethod
    def find_data_conflict(cls, data: Dataset) -> str | None:
        if conflict := super().find_data_conflict(data):
            return conflict
        if conflict := find_count_error(data.counts, data.target, data.table_indices):
            return f"{conflict} noise={cls.name!r} takes counts, with {cls.denominator_option}= beside them."
        if data.counts.max() > MAX_COUNT:
            return f"Column {data.target!r} has counts above 1e9. Divide it yourself, and use noise='auto'."
        return None

    def replace_denominators(self, denominators: Floats) -> Self:
        """Return it for new rows. The result has every distribution, but cannot be fitted."""
        return replace(self, weights=np.sqrt(denominators), denominators=denominators)

    @abstractmethod
    def _list_outcomes(self, counts: Any, predictions: Any) -> list[tuple[Any, Any]]:
        """List the count and the mean of each outcome of a row."""

    @abstractmethod
    def _compute_log_coefficient(self, counts: Any, functions: Any) -> Any:
        """Return log P(counts) less the sum of count * log(mean) - mean over the outcomes."""

    @abstractmethod
    def compute_variance(self, predictions: Floats, level: Any = 1.0) -> Floats:
        """Return the variance of each row's count, at predictions within their range."""

    @abstractmethod
    def compute_cdf(self, counts: Floats, predictions: Floats, level: Any) -> Floats:
        """Return the probability of at most `counts`, which may be negative."""

    @abstractmethod
    def _make_scipy_distribution(self, predictions: Floats, level: Any) -> Any: ...

    @abstractmethod
    def _make_distribution(self, predictions: Any, level: Any) -> distributions.Distribution: ...

    def _compute_log_mass(self, counts: Any, predictions: Any, xp: Any = np, functions: Any = special) -> Any:
        """Return log P(counts) without dispersion, with NumPy and SciPy's special `functions`, or JAX's."""
        total = self._compute_log_coefficient(counts, functions)
        for count, mean in self._list_outcomes(counts, predictions):
            log_mean = xp.log(xp.maximum(mean, MIN_MEAN)) + xp.minimum(mean / MIN_MEAN - 1, 0.0)
            variance = xp.where(count > 0, MIN_MEAN, self.settings[kernel.SHAPE])
            total = total + count * log_mean - mean - xp.minimum(mean, 0.0) ** 2 / (2 * variance)
        return total

    def _compute_log_prob(self, counts: Any, predictions: Any, level: Any, xp: Any, functions: Any) -> Any:
        return self._compute_log_mass(counts, predictions, xp, functions)

    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        return self._compute_log_prob(self.to_counts(y), predictions, level, np, special)

    def to_counts(self, y: Floats) -> Floats:
        return np.rint(y * self.denominators)

    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        return CustomDistribution(
            self._make_distribution(jnp.clip(predictions, *self.prediction_bounds), level),
            lambda counts: self._compute_log_prob(1.0 * counts, predictions, level, jnp, jax_special),
        )

    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        means = np.nan_to_num(self.clip_predictions(predictions))
        distribution = self._make_scipy_distribution(np.minimum(means, MAX_RATE / self.denominators), level)
        return distribution.rvs(means.shape, random_state=rng) / self.denominators

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        distribution = self._make_scipy_distribution(self.clip_predictions(predictions), level)
        return distribution.ppf(probability) / self.denominators

    def compute_noise_std(self, predictions: Floats, level: Any) -> Floats:
        """Return the standard deviation of y, for where a normal distribution stands in for its own."""
        variances = self.compute_variance(self.clip_predictions(predictions), level)
        return np.sqrt(np.maximum(variances, ROUNDING_VARIANCE)) / self.denominators

    def compute_row_weights(self, predictions: Floats, rows: RowIndex = ALL_ROWS) -> Floats:
        """Return the weights without dispersion. Divided by the level, they hold on a typical row."""
        return 1 / self.replace_denominators(self.denominators[rows]).compute_noise_std(predictions, 1.0)

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        """Return Pearson's residuals."""
        return (y - predictions) / self.compute_noise_std(predictions, sigma)

    def compute_deviance(self, y: Floats, predictions: Floats, sigma: float) -> float:
        saturated = self.log_prob(y, y, sigma)
        return max(
            2 * float(np.sum(saturated - self.log_prob(y, self.clip_predictions(predictions), sigma))), 0.0
        )

    def compute_deviates(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        """Return the normal deviates that have the probabilities of the counts' own tails."""
        counts, means = self.to_counts(y), self.clip_predictions(predictions)
        tails = np.minimum(
            self.compute_cdf(counts, means, sigma), 1 - self.compute_cdf(counts - 1, means, sigma)
        )
        return -special.ndtri(np.clip(tails, MIN_TAIL, 0.5))

    @property
    def prediction_bounds(self) -> tuple[float, float]:
        return 0.0, 1.0 if self.is_probability else np.inf

    @abstractmethod
    def smooth_response(self, y: Floats) -> Floats:
        """Return each row's posterior mean under a uniform prior, which is never at a bound."""

    def make_surrogate(self, y: Floats) -> Likelihood:
        weights = self.compute_row_weights(self.smooth_response(y))
        return self.from_weights(ConstantLikelihood.name, y, weights, SURROGATE_SIGMA_BOUNDS)

    @abstractmethod
    def _describe_prediction(self) -> str: ...

    def describe(self, level: Any) -> str:
        dispersion = f", dispersion = {level}" if self.has_level else ""
        return f"{self.title}{dispersion}; the formula is {self._describe_prediction()}"


class PoissonLikelihood(CountLikelihood):
    name = "poisson"
    title = "Poisson"
    kernel_code = kernel.POISSON
    prior_weight = 0.06
    denominator_option = "exposure"

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        return data.exposure is not None or bool(data.y.max() > max(data.y.min(), 1))

    def _list_outcomes(self, counts: Any, predictions: Any) -> list[tuple[Any, Any]]:
        return [(counts, predictions * self.denominators)]

    def _compute_log_coefficient(self, counts: Any, functions: Any) -> Any:
        return -functions.gammaln(counts + 1)

    def compute_variance(self, predictions: Floats, level: Any = 1.0) -> Floats:
        return predictions * self.denominators

    def compute_cdf(self, counts: Floats, predictions: Floats, level: Any) -> Floats:
        return np.where(counts < 0, 0.0, special.gammaincc(counts + 1, predictions * self.denominators))

    def _make_scipy_distribution(self, predictions: Floats, level: Any) -> Any:
        return stats.poisson(predictions * self.denominators)

    def _make_distribution(self, predictions: Any, level: Any) -> distributions.Distribution:
        return distributions.Poisson(predictions * self.denominators, validate_args=False)

    def smooth_response(self, y: Floats) -> Floats:
        return y + 1 / self.denominators

    def _describe_prediction(self) -> str:
        return "the rate per unit of exposure" if self.has_denominators else "the mean count"


class BinomialLikelihood(CountLikelihood):
    """Without `trials=`, each row is one trial."""

    name = "binomial"
    title = "binomial"
    kernel_code = kernel.BINOMIAL
    prior_weight = 10.0
    denominator_option = "trials"
    is_probability = True

    @classmethod
    def find_data_conflict(cls, data: Dataset) -> str | None:
        if data.denominators is None and data.y.min() >= 0 and not np.isin(data.y, (0, 1)).all():
            return (
                f"noise={cls.name!r} needs only 0 and 1 in column {data.target!r},"
                " or else counts of successes with trials=."
            )
        return super().find_data_conflict(data)

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        return data.trials is not None or bool(np.ptp(data.y))

    def _list_outcomes(self, counts: Any, predictions: Any) -> list[tuple[Any, Any]]:
        trials = self.denominators
        return [(counts, predictions * trials), (trials - counts, (1 - predictions) * trials)]

    def _compute_log_coefficient(self, counts: Any, functions: Any) -> Any:
        trials = self.denominators
        log_factorials = functions.gammaln(counts + 1) + functions.gammaln(trials - counts + 1)
        return special.gammaln(trials + 1) + trials * (1 - np.log(trials)) - log_factorials

    def compute_variance(self, predictions: Floats, level: Any = 1.0) -> Floats:
        return self.denominators * predictions * (1 - predictions)

    def compute_cdf(self, counts: Floats, predictions: Floats, level: Any) -> Floats:
        failures = self.denominators - counts
        inside = special.betainc(failures, counts + 1, 1 - predictions)
        return np.where(counts < 0, 0.0, np.where(failures > 0, inside, 1.0))

    def _make_scipy_distribution(self, predictions: Floats, level: Any) -> Any:
        return stats.binom(self.denominators.astype(np.int64), predictions)

    def _make_distribution(self, predictions: Any, level: Any) -> distributions.Distribution:
        return distributions.BinomialProbs(predictions, self.denominators.astype(int), validate_args=False)

    def smooth_response(self, y: Floats) -> Floats:
        return (y * self.denominators + 1) / (self.denominators + 2)

    def _describe_prediction(self) -> str:
        return f"the probability of a {'success' if self.has_denominators else 1}"


def find_count_likelihood(likelihoods: Iterable[Likelihood]) -> CountLikelihood | None:
    return next((each for each in likelihoods if isinstance(each, CountLikelihood)), None)


def round_counts(data: Dataset) -> Dataset:
    """Return derived `data` with y at the nearest counts that their trials or exposures allow."""
    if data.denominators is None:
        return data
    return replace(data, y=np.clip(data.counts, 0, data.trials) / data.denominators)
