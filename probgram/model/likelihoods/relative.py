from typing import Any, Self

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import (
    ALL_ROWS,
    RELATIVE_ROUNDING,
    Likelihood,
    RowIndex,
    Scales,
    compute_small_magnitude,
    has_repeated_zeros,
)
from probgram.model.likelihoods.constant import ConstantLikelihood

OFFSET_FRACTION = 0.01  # of the smallest values of |y|


class RelativeLikelihood(AdditiveLikelihood):
    """Normal noise of standard deviation sigma * (|prediction| + offset), where the offset is small."""

    name = "relative"
    kernel_code = kernel.RELATIVE
    prior_weight = 0.25
    accepts_sigma = False
    is_heteroscedastic = True

    @classmethod
    def from_data(cls, data: Dataset, scales: Scales) -> Self:
        offset = cls._choose_offset(data.y, scales)
        settings = cls.pack_settings(scales.relative_sigma, RELATIVE_ROUNDING**2, shape=offset)
        return cls(np.ones(len(data)), settings)._add_floors(data.y)

    @classmethod
    def _choose_offset(cls, y: Floats, scales: Scales) -> float:
        # Repeated zeros, as among counts, are values below a detection limit rather than precise ones.
        return compute_small_magnitude(y) * (1.0 if has_repeated_zeros(y) else OFFSET_FRACTION)

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        return bool(data.y.any())

    @property
    def offset(self) -> float:
        return float(self.settings[kernel.SHAPE])

    def compute_row_weights(self, predictions: Floats, rows: RowIndex = ALL_ROWS) -> Floats:
        return 1 / self._compute_row_scales(predictions)

    def _compute_row_scales(self, predictions: Any) -> Any:
        return abs(predictions) + self.offset

    def make_surrogate(self, y: Floats) -> Likelihood:
        return self.from_weights(ConstantLikelihood.name, y, self.compute_row_weights(y), self.level_bounds)

    def describe(self, level: Any) -> str:
        return f"relative, sigma = {level.to_percent()} % of each value"
