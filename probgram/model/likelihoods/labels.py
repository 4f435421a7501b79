import math
from typing import Any, Self

import numpy as np
from scipy import special
lazy import jax
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.kernels.labels import LOG_ODDS_SCALE, MAX_ERROR_RATE, estimate_error_rate, expand_probabilities
from probgram.model.likelihoods.base import LABELS, Likelihood, Scales
from probgram.runtime.errors import InputError


class LabelLikelihood(Likelihood):
    """Bernoulli labels with label noise: y is 1 in one of `class_count` classes, and 0 in the others.

    The prediction is that class's log odds, and the level is the fraction of labels that are wrong.
    """

    name = LABELS
    kernel_code = kernel.LABELS
    level_name = "outlier_rate"
    is_discrete = True
    is_binary = True

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales, class_count: int = 2) -> Self:
        if not np.isin(data.y, (0, 1)).all():
            raise InputError(
                f"Column {data.target!r} must hold 0 and 1. For other labels, use SymbolicClassifier."
            )
        return cls(np.ones(len(data)), cls.pack_settings(shape=1 / (class_count - 1)))

    @classmethod
    def compute_response(cls, y: Floats, class_count: int = 2) -> Floats:
        """Return typical log odds for each label. Their mean is zero if the classes are balanced."""
        return np.where(y > 0, LOG_ODDS_SCALE, -LOG_ODDS_SCALE / (class_count - 1))

    @classmethod
    def decode_response(cls, response: Floats) -> tuple[Floats, dict[str, Any]]:
        y = (response > 0).astype(float)
        class_count = max(1 + round(LOG_ODDS_SCALE / abs(float(response.min()) or 1.0)), 2)
        if not np.array_equal(cls.compute_response(y, class_count), response):
            raise ValueError("the target does not hold labels")
        return y, {"class_count": class_count}

    @property
    def level_bounds(self) -> tuple[float, float]:
        return 0.0, MAX_ERROR_RATE

    def log_prob(self, y: Floats, predictions: Floats, level: Any) -> Floats:
        probability = self._add_label_noise(special.expit(predictions), level)
        return np.log(np.where(y > 0, probability, 1 - probability))

    def sample(self, rng: np.random.Generator, predictions: Floats, level: Any) -> Floats:
        return self.quantile(1 - rng.random(predictions.shape), predictions, level)

    def quantile(self, probability: Any, predictions: Floats, level: Any) -> Floats:
        return (probability > 1 - self._add_label_noise(special.expit(predictions), level)).astype(float)

    def to_numpyro(self, predictions: Any, level: Any) -> distributions.Distribution:
        return distributions.Bernoulli(
            self._add_label_noise(jax.nn.sigmoid(predictions), level), validate_args=False
        )

    def make_level_prior(self) -> distributions.Distribution:
        return distributions.Uniform(*self.level_bounds)

    def profile_level(
        self, y: Floats, work: Floats, sigma: float, pivots: Floats, node_count: int, half_width: float
    ) -> Floats:
        """Approximate it by Student's t, as the error rate trades against a soft boundary."""
        intercept, slope = expand_probabilities(self.settings[kernel.SHAPE], y, work[kernel.PREDICTION])
        rate, logit_std = estimate_error_rate(intercept, slope)
        z = np.linspace(-half_width, half_width, node_count)
        return np.array([math.log(rate) + logit_std * z, (1 + z**2 / 4) ** -2])

    def describe(self, level: Any) -> str:
        return f"{level.to_percent()} % of the labels are wrong"

    def _add_label_noise(self, class_probability: Any, error_rate: Any) -> Any:
        """Return the probability that y is 1."""
        false_positive_rate = error_rate * self.settings[kernel.SHAPE]
        return false_positive_rate + (1 - error_rate - false_positive_rate) * class_probability
