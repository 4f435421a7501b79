"""Puts `sample_weight` on one scale, so that no result depends on the user's."""

from collections.abc import Mapping

import numpy as np

from probgram.data.columns import Floats
from probgram.runtime.errors import InputError

MIN_RELATIVE_WEIGHT = 1e-200  # of the largest, which keeps a row's noise within the range of floats


def normalize_weights(row_values: Mapping[str, Floats]) -> Floats | None:
    """Return the `sample_weight` of `row_values` with a mean of 1, or None if all weights are equal."""
    weights = row_values.get("sample_weight")
    if weights is None or not np.ptp(weights):
        return None
    for option in ("sigma", "trials", "exposure"):
        if row_values.get(option) is not None:
            raise InputError(f"{option}= already sets each row's precision. Drop sample_weight=.")
    return _divide_by_mean(weights)


def compute_sample_weights(sigma: Floats) -> Floats:
    """Return the weights of rows whose noise is proportional to `sigma`."""
    return _divide_by_mean((sigma.min() / sigma) ** 2)


def _divide_by_mean(weights: Floats) -> Floats:
    weights = np.maximum(weights / weights.max(), MIN_RELATIVE_WEIGHT)
    return weights / weights.mean()
