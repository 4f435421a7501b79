"""Chooses the input on the horizontal axis, and splits the rows into series that each have one curve."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.dataset import Dataset

MAX_SERIES_COUNT = 12  # if other inputs split the rows further than the groups do
MIN_SERIES_ROWS = 2  # on average


class Series(NamedTuple):
    """Rows that share a group and the value of each other input."""

    rows: NDArray[np.intp]
    group: str | None
    levels: dict[str, float]  # of the inputs that tell it from other series of its group


def choose_column(data: Dataset, inputs: Collection[str], preferred: Sequence[str] = ()) -> str | None:
    """Choose the first of `preferred`, or else the input with the most values, if it leaves few series."""
    names = [name for name in data.input_names if name in inputs] or list(preferred or data.input_names[:1])
    group_count = len(data.groups.labels) if data.groups else 1
    max_count = max(group_count, min(MAX_SERIES_COUNT, len(data) // MIN_SERIES_ROWS))
    counts = {name: _count_series(data, [name]) for name in names}
    for column in (*preferred, max(names, key=counts.__getitem__)):
        others = [name for name in names if name != column]
        if all(counts[name] <= max_count for name in others) and _count_series(data, others) <= max_count:
            return column
    return None


def split_series(data: Dataset, inputs: Collection[str]) -> list[Series]:
    """Split the rows by group and by the values of `inputs`."""
    group_count = _count_series(data, ())
    splitting = [
        name for name in data.input_names if name in inputs and _count_series(data, [name]) > group_count
    ]
    codes = _encode_series(data, splitting)
    series = []
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        group = data.groups.labels[data.groups.codes[rows[0]]] if data.groups else None
        levels = {name: float(data.x[data.names.index(name), rows[0]]) for name in splitting}
        series.append(Series(rows, group, levels))
    return series


def _count_series(data: Dataset, inputs: Collection[str]) -> int:
    return int(_encode_series(data, inputs).max()) + 1


def _encode_series(data: Dataset, inputs: Collection[str]) -> NDArray[np.intp]:
    """Give each row the rank of its combination of a group and the values of `inputs`."""
    codes = data.groups.codes if data.groups else np.zeros(len(data), np.intp)
    for name, values in zip(data.input_names, data.x, strict=False):
        if name in inputs:
            ranks = np.unique(values, return_inverse=True)[1]
            codes = np.unique(codes * len(data) + ranks, return_inverse=True)[1]
    return codes
