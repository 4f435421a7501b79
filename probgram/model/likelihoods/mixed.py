from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.printing import format_decimal
from probgram.model.likelihoods.base import MIN_FLEXIBLE_ROWS, Scales
from probgram.model.likelihoods.relative import RelativeLikelihood

OFFSET_FRACTION = 0.2  # of the target's scale


class MixedLikelihood(RelativeLikelihood):
    """Relative noise with a large offset: nearly constant below the offset, and nearly relative above it."""

    name = "mixed"
    prior_weight = 0.15

    @classmethod
    def _choose_offset(cls, y: Floats, scales: Scales) -> float:
        return OFFSET_FRACTION * scales.target

    @classmethod
    def is_applicable(cls, data: Dataset, scales: Scales) -> bool:
        has_small_values = bool(np.abs(data.y).min() < cls._choose_offset(data.y, scales))
        return super().is_applicable(data, scales) and len(data) >= MIN_FLEXIBLE_ROWS and has_small_values

    def describe(self, level: Any) -> str:
        floor = format_decimal(level.value * self.offset, 2)
        return f"mixed, sigma = {level.to_percent()} % of each value, plus {floor}"
