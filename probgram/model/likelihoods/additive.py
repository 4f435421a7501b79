"""The base of the likelihoods y = prediction + level * z / weight. By default z is standard normal."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.base import Likelihood, Scales, compute_small_magnitude
from probgram.model.likelihoods.resolution import compute_resolution, compute_rounding
from probgram.runtime.errors import InputError
lazy from probgram.model.likelihoods.distributions import Rounded


class AdditiveLikelihood(Likelihood):
    accepts_sigma = True

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        if data.sigma is not None:
            return cls.from_weights(cls.name, data.y, 1 / data.sigma, (1.0, 1.0))
        weights = np.full(len(data), 1 / scales.target)
        if data.sample_weight is not None:
            weights *= np.sqrt(data.sample_weight)
        bounds = (scales.sigma[0] / scales.target, scales.sigma[1] / scales.target)
        return cls.from_weights(cls.name, data.y, weights, bounds, scales.target)._add_floors(data.y)

    def _add_floors(self, y: Floats) -> Self:
        """Return it with the floors that the digits of `y` set under the noise."""
        weights, settings = self.compute_row_weights(y), self.settings.copy()
        settings[kernel.RESOLUTION] = compute_resolution(y, weights)
        settings[kernel.ROUNDING] = compute_rounding(y, weights)
        if self.has_zero_mass or (y.any() and not y.all()):
            # A zero has no significant digits, so only the smallest other values show its resolution.
            settings[kernel.ZERO_RESOLUTION] = compute_small_magnitude(y) * self._zero_weight
        return replace(self, settings=settings)

    @property
    def _zero_weight(self) -> float:
        """The weight of a typical row whose prediction is zero."""
        return float(np.median(self.compute_row_weights(np.zeros(1))))

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        return (y - predictions) * self.compute_row_weights(predictions) / sigma

    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        weights = self.compute_row_weights(predictions)
        squares = (((y - predictions) * weights) ** 2 + self.floor) / level**2
        return self._compute_standard_log_prob(squares) + np.log(weights / level)

    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        z = self._sample_standard(rng, predictions.shape)
        return predictions + level * z / self.compute_row_weights(predictions)

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        z = special.stdtrit(self.degrees_of_freedom, probability)
        return predictions + level * z / self.compute_row_weights(predictions)

    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        scale = self._compute_row_scales(predictions)
        return Rounded(self._make_distribution(predictions, level * scale), np.sqrt(self.floor) * scale)

    def _compute_row_scales(self, predictions: Any) -> Any:
        """Return 1 / `compute_row_weights`, in JAX and for rows that may be new."""
        if np.ptp(self.weights) == 0:
            return jnp.asarray(1 / self.weights[0])
        if len(self.weights) != len(predictions):
            raise InputError(
                "sigma= or sample_weight= gave each row its own noise, so X must have those same rows."
            )
        return jnp.asarray(1 / self.weights)

    def _compute_standard_log_prob(self, squares: Floats) -> Floats:
        return kernel.LOG_NORMAL_PEAK - squares / 2

    def _sample_standard(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_normal(shape)

    def _make_distribution(self, location: Any, scale: Any) -> Any:
        return distributions.Normal(location, scale, validate_args=False)
