"""What new rows take from the measured ones: noise levels, trials, exposures and the range of the inputs."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.data.row_values import validate_row_values
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.errors import InputError
from probgram.runtime.seeds import make_rng

NEARBY_STEP = 0.25  # the largest fraction of the way towards another row, or away from it
DISTANT_POINT_COUNT = 512
DISTANT_DECADES = 6.0  # by which such a point's distance from a row exceeds the input's range, at most


def find_nearest_values(data: Dataset, values: Floats, x: Floats, used: Collection[str]) -> Floats:
    """Give each column of x the value of the row that is nearest in the `used` inputs. It broadcasts."""
    columns = [i for i, name in enumerate(data.names) if name in used and np.ptp(data.x[i])]
    if not columns or not np.ptp(values):
        return np.quantile(values, [0.5], method="lower")
    spans = np.ptp(data.x[columns], axis=1)
    return values[KDTree(data.x[columns].T / spans).query(x[columns].T / spans)[1]]


def validate_denominators(
    likelihood: Likelihood, options: Mapping[str, Any], row_count: int
) -> Floats | None:
    """Return the new rows' trials or exposures from `options`, or None if the user gave neither."""
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option != likelihood.denominator_option:
            raise InputError(
                f"The noise of this result is {likelihood.name!r}, which has no {option}. Drop {option}=."
            )
    return next((validate_row_values(*item, "X", row_count) for item in given.items()), None)


def find_nearest_denominators(data: Dataset, x: Floats, used: Collection[str]) -> Floats:
    if data.denominators is None:
        return np.ones(x.shape[1])
    return np.broadcast_to(find_nearest_values(data, data.denominators, x, used), x.shape[1])


@np.errstate(all="ignore")
def make_nearby_inputs(data: Dataset, point_count: int) -> Floats:
    """Return fixed points among and just beyond the rows. In half of them the inputs vary independently."""
    rng, count = make_rng(0), len(data.input_names)
    points = data.x[:, rng.integers(len(data), size=point_count)]
    inputs, half = points[:count], point_count // 2
    others = data.x[:count, rng.integers(len(data), size=point_count)]
    inputs += rng.uniform(-NEARBY_STEP, NEARBY_STEP, point_count) * (others - inputs)
    inputs[:, half:] = rng.permuted(inputs[:, half:], axis=1)
    minima = data.x[:count].min(axis=1, keepdims=True)
    points[:count] = np.maximum(inputs, np.where(minima < 0, -np.inf, minima / 2))
    return np.ascontiguousarray(points)


@np.errstate(all="ignore")
def make_distant_inputs(data: Dataset) -> Floats:
    """Return fixed points between and far beyond the rows. An input that is never negative stays so."""
    rng, count = make_rng(0), len(data.input_names)
    points = data.x[:, rng.integers(len(data), size=DISTANT_POINT_COUNT)]
    shape = count, DISTANT_POINT_COUNT
    steps = rng.integers(-1, 2, shape) * 10 ** rng.uniform(-2, DISTANT_DECADES, shape)
    moved = points[:count] + steps * np.ptp(data.x[:count], axis=1, keepdims=True)
    points[:count] = np.maximum(moved, np.where(data.x[:count].min(axis=1, keepdims=True) < 0, -np.inf, 0.0))
    return np.ascontiguousarray(points)
