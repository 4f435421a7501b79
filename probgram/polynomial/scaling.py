"""Standardizes columns, so that the fit does not depend on their units."""

from dataclasses import dataclass

import numpy as np

from probgram.data.columns import Floats
from probgram.polynomial.tree import compute_limits


@dataclass(frozen=True, eq=False)
class Scaling:
    """(value - centre)/scale, clipped to `limits`, which are on the new scale."""

    centres: Floats
    scales: Floats
    limits: Floats

    @classmethod
    def from_columns(cls, x: Floats) -> Scaling:
        """Standardize `x`, of shape (columns, rows). A column with only rounding noise becomes zeros."""
        magnitudes = np.abs(x).max(axis=1)
        magnitudes[magnitudes == 0] = 1
        normalized = x / magnitudes[:, None]  # whose squares cannot overflow
        means, deviations = normalized.mean(axis=1), normalized.std(axis=1)
        is_constant = np.ptp(normalized, axis=1) < 1e-15
        deviations[is_constant] = 1
        limits = (compute_limits(normalized) - means[:, None]) / deviations[:, None]
        limits[is_constant] = 0
        return cls(means * magnitudes, deviations * magnitudes, limits)

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (x - self.centres[:, None]) / self.scales[:, None]
        return np.clip(scaled, self.limits[:, :1], self.limits[:, 1:], out=scaled)
