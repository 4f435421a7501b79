"""Lays out points over the whole range of the inputs, as lines along one of them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
lazy from scipy.stats import qmc

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.model.constraints.statements import Range

FACE_FRACTION = 0.15  # of the lines that lie on either end of another input's range
MIN_LOGARITHMIC_RATIO = 10.0  # of a range's ends, from which points are also spaced logarithmically
SMALLEST_FRACTION = 1e-4  # of a range from zero, at which logarithmic spacing starts
UNBOUNDED_FACTOR = 1e4  # an infinite end of a range stands for this multiple of the largest finite magnitude
MAX_COMBINATION_COUNT = 128


@dataclass(frozen=True, eq=False)
class Domain:
    """The measured ranges. Columns of two values, such as indicators, keep their measured combinations."""

    names: tuple[str, ...]
    ranges: dict[str, Range]
    discrete_names: tuple[str, ...]
    combinations: Floats  # shape (discrete names, combinations)
    jumps: Mapping[str, list[float]] = field(default_factory=dict)  # where one curve is discontinuous

    @classmethod
    def from_data(cls, data: Dataset) -> Domain:
        lows, highs = data.x.min(axis=1, keepdims=True), data.x.max(axis=1, keepdims=True)
        is_discrete = ((data.x == lows) | (data.x == highs)).all(axis=1)
        combinations = np.unique(data.x[is_discrete], axis=1) if is_discrete.any() else np.empty((0, 1))
        ranges = dict(zip(data.names, map(tuple, np.hstack([lows, highs]).tolist()), strict=True))
        step = math.ceil(combinations.shape[1] / MAX_COMBINATION_COUNT)
        return cls(
            data.names, ranges, tuple(itertools.compress(data.names, is_discrete)), combinations[:, ::step]
        )

    @property
    def continuous_names(self) -> list[str]:
        return [name for name in self.names if name not in self.discrete_names]

    def get_range(self, name: str, ranges: Mapping[str, Range]) -> Range:
        """Return the finite range of `name`: that in `ranges`, or else the measured one."""
        ends = ranges.get(name, self.ranges[name])
        largest = UNBOUNDED_FACTOR * max(
            abs(end) for end in (*ends, *self.ranges[name], 1e-300) if abs(end) < math.inf
        )
        return max(ends[0], -largest), min(ends[1], largest)

    def make_nodes(self, name: str, ranges: Mapping[str, Range], count: int) -> Floats:
        """Return about `count` ascending values of `name`, with both ends of its range."""
        low, high = self.get_range(name, ranges)
        measured = np.clip(self.ranges[name], low, high)
        fractions = np.linspace(0, 1, count // 2 + 1)
        # The second set falls between the points of the first, unless its range or spacing differs.
        nodes = [
            _spread_values(fractions, low, high, True),
            _spread_values(fractions + 0.5 / (count // 2), *measured),
        ]
        return np.unique(np.concatenate(nodes))

    def make_lines(
        self, fixed_names: Mapping[str, object] | set[str], ranges: Mapping[str, Range], count: int
    ) -> Floats:
        """Return about `count` columns of inputs over the range of all but `fixed_names`, corners first."""
        names = [name for name in self.names if name not in fixed_names]
        names = [name for name in names if name in ranges or name not in self.discrete_names]
        fractions = _sample_cube(len(names), count)
        combination_count = self.combinations.shape[1]
        if combination_count * len(fractions) > 2 * max(count, combination_count):
            # Each combination keeps the first corners, and shares the other lines.
            shared_count = max(2 * count // combination_count, 2)
            pairs = [*itertools.product(range(shared_count), range(combination_count))]
            pairs += [(index, index % combination_count) for index in range(shared_count, len(fractions))]
        else:
            pairs = [*itertools.product(range(len(fractions)), range(combination_count))]
        fraction_indices, combination_indices = np.transpose(pairs)
        columns = {name: np.full(len(pairs), self.ranges[name][0]) for name in self.names}
        columns |= zip(self.discrete_names, self.combinations[:, combination_indices], strict=True)
        for name, column in zip(names, fractions[fraction_indices].T, strict=True):
            low, high = self.get_range(name, ranges)
            columns[name] = np.where(
                fraction_indices % 2,
                _spread_values(column, low, high, True),
                _spread_values(column, low, high),
            )
        return np.array(list(columns.values()))


def _sample_cube(dimension: int, count: int) -> Floats:
    """Return corners of the unit cube, then points that favour its faces, where extremes usually lie."""
    if dimension <= 1:
        return np.roll(np.linspace(0, 1, count), 1)[:, None] if dimension else np.empty((1, 0))
    points = qmc.Halton(dimension, rng=0).random(count)
    if 2**dimension <= count:
        corners = np.array(list(itertools.product((0.0, 1.0), repeat=dimension)))
    else:
        corners = np.rint(points[: count // 2])
    return np.vstack(
        [corners, np.clip((points - FACE_FRACTION) / (1 - 2 * FACE_FRACTION), 0, 1)[len(corners) // 2 :]]
    )


def _spread_values(fractions: Floats, low: float, high: float, allows_logarithmic: bool = False) -> Floats:
    """Map `fractions` from [0, 1] onto a range, logarithmically if that is allowed and the range is wide."""
    smallest, largest = (0.0 if low <= 0 <= high else min(abs(low), abs(high))), max(abs(low), abs(high))
    if allows_logarithmic and largest > MIN_LOGARITHMIC_RATIO * smallest:
        unit = smallest or SMALLEST_FRACTION * largest
        values = unit * np.sinh(np.interp(fractions, (0, 1), np.arcsinh([low / unit, high / unit])))
    else:
        values = np.interp(fractions, (0, 1), (low, high))
    return np.where(fractions <= 0, low, np.where(fractions >= 1, high, np.clip(values, low, high)))
