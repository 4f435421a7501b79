"""Normal noise under which y = 0 is no measurement: it is below a detection limit, or it was lost."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy from jax.scipy import special as jax_special
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.printing import format_decimal
from probgram.expression.rounding import format_percent
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import Likelihood, Scales, compute_small_magnitude, has_repeated_zeros
from probgram.model.likelihoods.constant import ConstantLikelihood
from probgram.model.likelihoods.relative import OFFSET_FRACTION, RelativeLikelihood
from probgram.runtime.errors import InputError
lazy from probgram.model.likelihoods.distributions import CustomDistribution

MIN_MEASURED_ROWS = 3  # under noise="auto"


@dataclass(frozen=True, eq=False)
class ZeroMassLikelihood(AdditiveLikelihood):
    """A mixin for a normal likelihood, whose values are then recorded as zero with some probability."""

    zeros_code: ClassVar[int]  # see `kernel.ZEROS`
    accepts_sigma = False
    has_zero_mass = True
    is_least_squares = False

    zero_count: int = 0

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        likelihood = super().from_data(data, scales)
        likelihood.settings[kernel.ZEROS] = cls.zeros_code
        likelihood.settings[kernel.ZERO_PARAMETER] = cls._estimate_zero_parameter(data.y)
        return replace(likelihood, zero_count=int(np.count_nonzero(data.y == 0)))

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        # Zeros beside one other value are a class, which the formula must explain.
        measured = data.y[data.y != 0]
        return has_repeated_zeros(data.y) and len(measured) >= MIN_MEASURED_ROWS and bool(np.ptp(measured))

    @classmethod
    @abstractmethod
    def _estimate_zero_parameter(cls, y: Floats) -> float: ...

    @abstractmethod
    def _compute_zero_log_prob(self, predictions: Any, scale: Any, functions: Any) -> Any:
        """Return log P(y = 0) for noise of that scale, with SciPy's or JAX's special `functions`."""

    @property
    def _log_measured_fraction(self) -> float:
        """The logarithm of the factor on the density of a value other than zero."""
        return 0.0

    @property
    def _log_zero_resolution(self) -> float:
        return float(np.log(self.settings[kernel.ZERO_RESOLUTION] / self._zero_weight))

    @property
    def measured_row_count(self) -> int:
        return len(self.weights) - self.zero_count

    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        zero = self._compute_zero_log_prob(
            predictions, level / self.compute_row_weights(predictions), special
        )
        measured = super().log_prob(y, predictions, level) + self._log_measured_fraction
        return np.where(y == 0, zero - self._log_zero_resolution, measured)

    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        return self._record_values(super().sample(rng, predictions, level), rng.random(predictions.shape))

    @abstractmethod
    def _record_values(self, values: Any, uniforms: Any) -> Any:
        """Return `values` with those that are recorded as zero replaced, in NumPy or JAX."""

    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        base = super().to_numpyro(predictions, level)
        scale = level * self._compute_row_scales(predictions)
        zero = self._compute_zero_log_prob(predictions, scale, jax_special) - self._log_zero_resolution
        return CustomDistribution(
            base,
            lambda y: jnp.where(y == 0, zero, base.log_prob(y) + self._log_measured_fraction),
            self._record_values,
        )

    def make_surrogate(self, y: Floats) -> Likelihood:
        surrogate = super().make_surrogate(y)
        surrogate.settings[kernel.ZERO_RESOLUTION :] = self.settings[kernel.ZERO_RESOLUTION :]
        return surrogate


class Censoring(ZeroMassLikelihood):
    """A value short of the detection limit, or of the other sign, is recorded as zero."""

    zeros_code = kernel.CENSORED

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        return super().is_applicable(data, scales) and not data.y.min() < 0 < data.y.max()

    @classmethod
    def _estimate_zero_parameter(cls, y: Floats) -> float:
        """Extrapolate the limit from the two smallest magnitudes (Robson and Whitlock's estimator)."""
        if y.min() < 0 < y.max():
            raise InputError(f"noise={cls.name!r} needs a target of one sign, with 0 for a censored value.")
        first, second = np.r_[np.unique(np.abs(y[y != 0])), np.inf, np.inf][:2]
        magnitude = max(first - (second - first), first / 2) if y.any() else 1.0
        return float(-magnitude if y.min() < 0 else magnitude)

    @property
    def limit(self) -> float:
        return float(self.settings[kernel.ZERO_PARAMETER])

    def _compute_zero_log_prob(self, predictions: Any, scale: Any, functions: Any) -> Any:
        return functions.log_ndtr(np.sign(self.limit) * (self.limit - predictions) / scale)

    def _record_values(self, values: Any, uniforms: Any = None) -> Any:
        return values * (values / self.limit >= 1) + 0.0  # the sum turns -0.0 into 0.0

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        return self._record_values(super().quantile(probability, predictions, level))

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        """Return the residuals. That of a zero is its expectation, given that it is censored."""
        z, sign = super().standardize(y, predictions, sigma), np.sign(self.limit)
        deviates = sign * super().standardize(np.full(len(y), self.limit), predictions, sigma)
        return np.where(y == 0, -sign * np.sqrt(2 / np.pi) / special.erfcx(-deviates / np.sqrt(2)), z)

    @property
    def prediction_bounds(self) -> tuple[float, float]:
        return (0.0, np.inf) if self.limit > 0 else (-np.inf, 0.0)

    def convert_interval(self, low: Floats, high: Floats, tail: float) -> tuple[Floats, Floats]:
        return self._record_values(low), self._record_values(high)

    def describe_zeros(self) -> str:
        side = "below" if self.limit > 0 else "above"
        return f"a value {side} {format_decimal(self.limit, 2)} is recorded as 0"


class Dropouts(ZeroMassLikelihood):
    """A fraction of the values is recorded as zero, whatever the inputs."""

    zeros_code = kernel.DROPOUTS
    has_random_zeros = True

    @classmethod
    def _estimate_zero_parameter(cls, y: Floats) -> float:
        return (np.count_nonzero(y == 0) + 0.5) / (len(y) + 1)  # the posterior mean under Jeffreys' prior

    @property
    def rate(self) -> float:
        return float(self.settings[kernel.ZERO_PARAMETER])

    @property
    def _log_measured_fraction(self) -> float:
        return float(np.log1p(-self.rate))

    def _compute_zero_log_prob(self, predictions: Any, scale: Any, functions: Any) -> Any:
        return np.log(self.rate)

    def _record_values(self, values: Any, uniforms: Any) -> Any:
        return values * (uniforms >= self.rate) + 0.0  # the sum turns -0.0 into 0.0

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        tails = (np.clip(p / (1 - self.rate), 0, 1) for p in (probability, 1 - probability))
        lower, upper = (special.ndtri(tail) * level / self.compute_row_weights(predictions) for tail in tails)
        return np.minimum(predictions + lower, np.maximum(predictions - upper, 0.0))

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        return np.where(y == 0, 0.0, super().standardize(y, predictions, sigma))

    def convert_interval(self, low: Floats, high: Floats, tail: float) -> tuple[Floats, Floats]:
        return (np.minimum(low, 0.0), np.maximum(high, 0.0)) if self.rate > tail else (low, high)

    def describe_zeros(self) -> str:
        return f"{format_percent(self.rate)} of the values drop out to 0"


class CensoredLikelihood(Censoring, ConstantLikelihood):
    name = "censored"
    prior_weight = 0.1


class CensoredRelativeLikelihood(Censoring, RelativeLikelihood):
    name = "censored_relative"
    prior_weight = 0.05


class DropoutLikelihood(Dropouts, ConstantLikelihood):
    name = "dropouts"
    prior_weight = 0.02


class DropoutRelativeLikelihood(Dropouts, RelativeLikelihood):
    name = "dropouts_relative"
    prior_weight = 0.01

    @classmethod
    def _choose_offset(cls, y: Floats, scales: Scales) -> float:
        return OFFSET_FRACTION * compute_small_magnitude(y)
