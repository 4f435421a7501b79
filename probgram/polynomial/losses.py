"""The losses for a numeric target and for a class. Both are deviances, -2 log likelihood."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from probgram.data.columns import Floats

MIN_VARIANCE = 1e-14  # of the noise, for a target scaled to variance 1


@dataclass(frozen=True, eq=False)
class SquaredLoss:
    """Gaussian noise."""

    y: Floats
    weights: Floats  # each row's relative precision, with a mean of about 1
    variance: float = 1.0
    prior_precision = 2.0  # of the coefficient of a term whose mean square is 1
    max_output = math.inf

    def fit_constant(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    def estimate_noise(self, output: Floats) -> SquaredLoss:
        """Return the loss whose variance is the mean squared residual of `output`."""
        return replace(
            self, variance=max(float(np.mean(self.weights * (self.y - output) ** 2)), MIN_VARIANCE)
        )

    def compute_deviances(self, output: Floats) -> Floats:
        return self.weights * (self.y - output) ** 2 / self.variance

    def linearize(self, output: Floats) -> tuple[Floats, Floats]:
        """Return each row's root weight and weighted residual in the local least-squares problem."""
        root_weights = np.sqrt(self.weights) * self.variance**-0.5
        return root_weights, (self.y - output) * root_weights


@dataclass(frozen=True, eq=False)
class LogisticLoss:
    """A target of zeros and ones, of which the output is the log odds."""

    y: Floats
    weights: Floats  # the power of each row's likelihood, with a mean of about 1
    prior_precision = 0.1

    @property
    def max_output(self) -> float:
        """The data cannot support odds much larger than the number of rows."""
        return math.log(10 * len(self.y))

    def fit_constant(self) -> float:
        return float(np.log((self.weights @ self.y + 0.5) / (self.weights @ (1 - self.y) + 0.5)))

    def estimate_noise(self, output: Floats) -> LogisticLoss:
        return self

    def compute_deviances(self, output: Floats) -> Floats:
        # Equivalent to np.logaddexp, which is several times slower.
        return (
            2 * self.weights * (np.log1p(np.exp(-np.abs(output))) + np.maximum(output, 0) - self.y * output)
        )

    def linearize(self, output: Floats) -> tuple[Floats, Floats]:
        probability = expit(output)
        root_weights = np.sqrt(self.weights * (probability * (1 - probability) + 1e-9))
        return root_weights, self.weights * (self.y - probability) / root_weights


Loss = SquaredLoss | LogisticLoss


def select_rows(loss: Loss, rows: NDArray[np.intp]) -> Loss:
    return type(loss)(loss.y[rows], loss.weights[rows])
