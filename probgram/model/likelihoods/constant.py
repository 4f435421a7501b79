from typing import Any

from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood


class ConstantLikelihood(AdditiveLikelihood):
    """Normal noise whose size does not depend on the prediction."""

    name = "constant"
    kernel_code = kernel.GAUSSIAN
    prior_weight = 0.6
    is_least_squares = True

    def describe(self, level: Any) -> str:
        return f"constant, sigma = {level}" if self.has_level else "as given"
