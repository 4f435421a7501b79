from typing import Any

import numpy as np
lazy from numpyro import distributions

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import MIN_FLEXIBLE_ROWS, Scales


class RobustLikelihood(AdditiveLikelihood):
    """Student's t noise, which tolerates outliers."""

    name = "robust"
    kernel_code = kernel.STUDENT
    prior_weight = 0.15
    degrees_of_freedom = kernel.STUDENT_DEGREES_OF_FREEDOM
    information = (degrees_of_freedom + 1) / (degrees_of_freedom + 3)
    sigma_information = degrees_of_freedom / (degrees_of_freedom + 3)

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        return len(data) >= MIN_FLEXIBLE_ROWS

    def describe(self, level: Any) -> str:
        return f"heavy-tailed, sigma = {level}" if self.has_level else "as given, with heavy tails"

    def _compute_standard_log_prob(self, squares: Floats) -> Floats:
        nu = self.degrees_of_freedom
        return kernel.LOG_STUDENT_PEAK - (nu + 1) / 2 * np.log1p(squares / nu)

    def _sample_standard(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_t(self.degrees_of_freedom, shape)

    def _make_distribution(self, location: Any, scale: Any) -> Any:
        return distributions.StudentT(self.degrees_of_freedom, location, scale, validate_args=False)
