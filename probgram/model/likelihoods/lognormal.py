from typing import Any, Self

import numpy as np
from scipy import special
lazy import jax.numpy as jnp
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.base import ALL_ROWS, RELATIVE_ROUNDING, Likelihood, RowIndex, Scales
from probgram.model.likelihoods.constant import ConstantLikelihood
from probgram.model.likelihoods.resolution import compute_resolution, compute_rounding

MAX_SIGMA_FACTOR = 5.0  # on the upper bound of a relative sigma, which keeps normal noise near one sign
MIN_MEDIAN = 1e-305  # stands for a prediction that is not positive


class LognormalLikelihood(Likelihood):
    """Normal noise in log y. The prediction is the median of y."""

    name = "lognormal"
    kernel_code = kernel.LOGNORMAL
    is_skewed = True
    is_heteroscedastic = True

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        (low, high), y = scales.relative_sigma, data.y
        settings = cls.pack_settings((low, MAX_SIGMA_FACTOR * high), RELATIVE_ROUNDING**2, -np.log(y).sum())
        settings[kernel.RESOLUTION] = compute_resolution(y, 1 / y)
        settings[kernel.ROUNDING] = compute_rounding(y, 1 / y)
        return cls(np.ones(len(data)), settings)

    @classmethod
    def find_data_conflict(cls, data: Dataset) -> str | None:
        if data.denominators is not None or data.y.min() > 0:
            return super().find_data_conflict(data)
        row = int(np.argmax(data.y <= 0))
        return (
            f"Column {data.target!r}, row {data.table_indices[row] + 1}: noise={cls.name!r} needs values"
            f" above zero, not {data.y[row]:g}. Use noise='relative', or 'censored_relative' for a detection"
            " limit."
        )

    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        squares = self.standardize(y, predictions, level) ** 2 + self.floor / level**2
        return kernel.LOG_NORMAL_PEAK - squares / 2 - np.log(level * y)

    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        return self.clip_predictions(predictions) * np.exp(level * rng.standard_normal(predictions.shape))

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        return self.clip_predictions(predictions) * np.exp(level * special.ndtri(probability))

    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        return distributions.LogNormal(jnp.log(predictions), level, validate_args=False)

    def standardize(self, y: Floats, predictions: Floats, sigma: float) -> Floats:
        return (np.log(y) - np.log(np.maximum(predictions, MIN_MEDIAN))) / sigma

    def stabilize_variance(self, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return np.log(y), np.ones(len(y))

    def compute_row_weights(self, predictions: Floats, rows: RowIndex = ALL_ROWS) -> Floats:
        return 1 / np.maximum(np.abs(predictions), MIN_MEDIAN)

    @property
    def prediction_bounds(self) -> tuple[float, float]:
        return 0.0, np.inf

    def convert_interval(self, low: Floats, high: Floats, tail: float) -> tuple[Floats, Floats]:
        return self.clip_predictions(low), self.clip_predictions(high)

    def make_surrogate(self, y: Floats) -> Likelihood:
        return self.from_weights(ConstantLikelihood.name, y, 1 / y, self.level_bounds)

    def describe(self, level: Any) -> str:
        return f"log-normal, sigma = {level} in the natural logarithm; the formula is the median"
