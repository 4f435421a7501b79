"""Many curves tabulated along one input: their limits, and the inputs at which they reach a level."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats, Indices

INNER_NODE_COUNT = 33  # evenly spaced over the measured range, and as many at the rows' quantiles
# The distances of further nodes from the measured range, as multiples of its width.
OUTER_DISTANCES = np.append(np.geomspace(1 / 32, 1e3, 31), [1e4, 1e5, 1e6, 1e8, 1e11, 1e15, 1e20, 1e30, 1e60])
LIMIT_TOLERANCE = 1e-3  # of a curve's variation: it has converged if its two outermost values differ by less
MIN_TREND_FRACTION = 0.5  # of a curve's measured variation, by which its ends differ if it has a trend
BISECTION_COUNT = 16  # before a final secant step

type CurveEvaluator = Callable[[Indices, Floats], Floats]  # those curves, each at its own input


@dataclass(frozen=True, eq=False)
class Grid:
    """Ascending values of an input from one end of `bounds` to the other, dense where it was measured."""

    nodes: Floats
    bounds: tuple[float, float]
    first_measured: int  # index into `nodes`
    last_measured: int

    @classmethod
    @np.errstate(over="ignore")
    def from_column(cls, column: Floats, bounds: tuple[float, float]) -> Grid:
        start, stop = np.clip([column.min(), column.max()], *bounds)
        distances = (np.ptp(column) or abs(start) or 1.0) * OUTER_DISTANCES
        fractions = np.linspace(0, 1, INNER_NODE_COUNT)
        parts = [np.linspace(start, stop, INNER_NODE_COUNT), np.quantile(np.unique(column), fractions)]
        parts += [start - distances, stop + distances, np.array(bounds)]
        if bounds[0] == 0:  # a curve in log(dose) approaches its value at zero only geometrically
            smallest = column[column > 0].min(initial=distances[0])
            parts.append(smallest / OUTER_DISTANCES[OUTER_DISTANCES > 1])
        nodes = np.unique(np.clip(np.concatenate(parts), *bounds))
        nodes = nodes[np.isfinite(nodes)]
        return cls(nodes, bounds, *np.searchsorted(nodes, [start, stop]).tolist())

    def refine_extrema(self, values: Floats) -> Grid:
        """Add nodes around the highest and the lowest of one curve's `values`, at its turning points."""
        is_finite = np.isfinite(values)
        extrema = np.argmax(np.where(is_finite, [values, -values], -np.inf), axis=1)
        added = [
            np.linspace(self.nodes[index - 1], self.nodes[index + 1], INNER_NODE_COUNT - 1)
            for index in extrema.tolist()
            if 0 < index < len(values) - 1 and 0 < abs(values[index] - values[index + 1]) < math.inf
        ]
        nodes = np.unique(np.concatenate([self.nodes, *added]))
        measured_range = self.nodes[[self.first_measured, self.last_measured]]
        return Grid(nodes, self.bounds, *np.searchsorted(nodes, measured_range).tolist())

    def make_inputs(self, row: Floats, input_index: int) -> Floats:
        """Repeat `row`, a column in the layout of `Dataset.x`, with one input at each node in turn."""
        x = np.repeat(row, len(self.nodes), axis=1)
        x[input_index] = self.nodes
        return x

    def compute_variations(self, values: Floats) -> Floats:
        """Compute each curve's range over the measured inputs. `values` has a row for each curve."""
        measured = values[:, self.first_measured : self.last_measured + 1]
        return np.fmax.reduce(measured, axis=1) - np.fmin.reduce(measured, axis=1)

    @np.errstate(all="ignore")
    def find_limits(self, values: Floats) -> tuple[Floats, Floats]:
        """Find each curve's limit at either bound: infinite if it diverges, and NaN if it has none."""
        variations = self.compute_variations(values)
        return (
            _find_limit(values[:, ::-1], values[:, self.first_measured], variations, self.bounds[0]),
            _find_limit(values, values[:, self.last_measured], variations, self.bounds[1]),
        )

    @np.errstate(all="ignore")
    def find_roots(self, values: Floats, levels: Floats, evaluate: CurveEvaluator | None = None) -> Floats:
        """Find where each curve reaches its level, on the same branch as the first curve.

        That branch is the first crossing among the measured inputs, or else the nearest to them. A curve
        that misses its level gets infinity on the side toward which it approaches that level, or NaN if
        it has no trend. Without `evaluate` the curves are linear between nodes.
        """
        gaps = values - levels[:, None]
        is_crossing = self._mark_crossings(gaps)
        cells = np.arange(is_crossing.shape[1])
        distances = np.maximum(self.first_measured - cells, cells + 1 - self.last_measured).clip(0)
        if is_crossing[0].any():
            distances = np.abs(cells - np.argmin(np.where(is_crossing[0], distances, np.inf)))
        chosen = np.argmin(np.where(is_crossing, distances, len(cells) + 1), axis=1)
        has_root = is_crossing.any(axis=1)
        roots = np.empty(len(values))
        rows = np.flatnonzero(has_root)
        roots[rows] = self._refine_roots(gaps, levels, rows, chosen[rows], evaluate)
        first, last = gaps[:, self.first_measured], gaps[:, self.last_measured]
        has_trend = np.abs(last - first) > MIN_TREND_FRACTION * self.compute_variations(values)
        sides = np.where(has_trend, np.sign(np.abs(first) - np.abs(last)) * np.inf, np.nan)
        roots[~has_root] = sides[~has_root]
        return roots

    @np.errstate(all="ignore")
    def list_measured_roots(self, values: Floats, level: float, evaluate: CurveEvaluator) -> Floats:
        """List every root of the first curve among the measured inputs."""
        gaps = values[:1] - level
        cells = np.flatnonzero(self._mark_crossings(gaps)[0])
        cells = cells[(self.first_measured <= cells) & (cells < self.last_measured)]
        roots = self._refine_roots(gaps, np.array([level]), np.zeros_like(cells), cells, evaluate)
        return roots[np.isfinite(roots)]

    def _mark_crossings(self, gaps: Floats) -> NDArray[np.bool_]:
        """Mark the cells between nodes in which `gaps` changes sign or first reaches zero."""
        signs = np.sign(gaps)
        if (is_zero := signs == 0).any():
            # Far from the rows, a curve equals its asymptote through rounding alone.
            is_exact = np.isin(self.nodes, self.bounds)
            is_exact[self.first_measured : self.last_measured + 1] = True
            signs = np.where(is_zero & is_exact, -np.hstack([signs[:, 1:2], signs[:, :-1]]), signs)
        return signs[:, :-1] * signs[:, 1:] < 0

    def _refine_roots(
        self, gaps: Floats, levels: Floats, rows: Indices, cells: Indices, evaluate: CurveEvaluator | None
    ) -> Floats:
        """Find the root of each of the curves `rows` in its cell. It is NaN if the cell holds a pole."""
        low, high = self.nodes[cells], self.nodes[cells + 1]
        low_gap, high_gap = gaps[rows, cells], gaps[rows, cells + 1]
        initial_jump = np.abs(high_gap - low_gap)
        if evaluate and len(rows):
            for _ in range(BISECTION_COUNT):
                middle = low / 2 + high / 2
                gap = evaluate(rows, middle) - levels[rows]
                is_low = np.sign(gap) == np.sign(low_gap)
                low, low_gap = np.where(is_low, middle, low), np.where(is_low, gap, low_gap)
                high, high_gap = np.where(is_low, high, middle), np.where(is_low, high_gap, gap)
        roots = low + (high - low) * np.nan_to_num(low_gap / (low_gap - high_gap), nan=0.5)
        return np.where(np.abs(high_gap - low_gap) <= 2 * initial_jump, roots, np.nan)


def _find_limit(values: Floats, measured_values: Floats, variations: Floats, bound: float) -> Floats:
    """Find the limit toward the last column. The outermost values can be NaN, as exp(x)/(1 + exp(x)) is."""
    is_finite, rows = np.isfinite(values), np.arange(len(values))
    last = values.shape[1] - 1 - np.argmax(is_finite[:, ::-1], axis=1)
    limits, previous = values[rows, last], values[rows, last - 1]
    tolerances = LIMIT_TOLERANCE * np.fmax(variations, np.abs(limits - measured_values))
    has_converged = (np.abs(limits - previous) <= tolerances) | (math.isfinite(bound) & is_finite[:, -1])
    finite_values = np.where(is_finite, values, np.nan)
    is_highest = (limits > previous) & (limits == np.fmax.reduce(finite_values, axis=1))
    is_lowest = (limits < previous) & (limits == np.fmin.reduce(finite_values, axis=1))
    return np.select([has_converged, is_highest, is_lowest], [limits, np.inf, -np.inf], np.nan)
