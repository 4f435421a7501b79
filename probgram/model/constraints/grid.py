"""Writes constraints as linear inequalities in the curve's values at a finite set of points.

Slopes and curvatures are divided differences along lines. Unlike derivatives, they also see jumps and poles.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats, Indices
from probgram.kernels.margins import measure_violations, sum_stencils, take_limits
from probgram.kernels.tape import TapeCompiler
from probgram.model.constraints.domain import Domain
from probgram.model.constraints.statements import Constraint, Order

# Fractions of the target's size.
INEQUALITY_TOLERANCE = 1e-12  # rounding error
EQUALITY_TOLERANCE = 1e-9
LIMIT_TOLERANCE = 1e-3  # between the last two values on the way to a limit
# A point is approached through these, and the last at which the formula is defined gives its value there.
INFINITE_APPROACH = 10.0 ** np.array([0, 0.15, 0.3, 0.6, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128])
FINITE_APPROACH = np.array([1e-9, 1e-13, 0.0])  # fractions of the distance to the middle of the range
# Of the distance to the next node, on alternate lines. The first sees fine ripples, the second slight bends.
NEIGHBOR_FRACTIONS = (3e-4, 0.05)
END_FRACTIONS = (0.0, 0.01, 0.03)  # of the outermost gaps, since a derivative is often extreme at an end
JUMP_FRACTION = 1e-7  # of the range, on either side of a jump
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
NO_BOUND = -1e300
STENCIL_SIZE = max(Order) + 1


class Resolution(NamedTuple):
    single_node_count: int  # along the only continuous input
    node_count: int  # along each line, with several
    line_count: int
    has_neighbors: bool  # whether each node has two close neighbours; else differences span all distances


COARSE = Resolution(32, 8, 8, has_neighbors=False)
DENSE = Resolution(1024, 16, 256, has_neighbors=True)


class _Rows(NamedTuple):
    """Each row is a weighted sum of the values at some points, less an offset."""

    indices: Indices  # shape (rows, points in a row)
    weights: Floats
    offsets: Floats

    def pad_stencils(self) -> _Rows:
        padding = (0, 0), (0, STENCIL_SIZE - self.indices.shape[1])
        return _Rows(np.pad(self.indices, padding, "edge"), np.pad(self.weights, padding), self.offsets)


@dataclass(frozen=True, eq=False)
class ConstraintGrid:
    """Each row's margin is a weighted sum of values less an offset: at least zero, or zero if `is_equality`.

    The weights of a row have a total magnitude of 1, so a margin is in the target's unit.
    """

    x: Floats  # shape (columns, points)
    indices: Indices  # of points, shape (rows, STENCIL_SIZE)
    weights: Floats  # of the same shape
    offsets: Floats
    is_equality: NDArray[np.bool_]
    is_at_point: NDArray[np.bool_]  # whether the row's constraint names a point
    constraint_indices: Indices  # of each row
    approaches: Indices  # the start and the end of each range of points that leads to a limit
    scale: float  # the target's size

    @classmethod
    def from_constraints(
        cls, constraints: Sequence[Constraint], domain: Domain, resolution: Resolution, scale: float
    ) -> ConstraintGrid:
        builder = _GridBuilder(domain, resolution)
        blocks = [
            (index, rows) for index, one in enumerate(constraints) for rows in builder.generate_rows(one)
        ]
        constraint_indices = np.concatenate([np.full(len(rows.offsets), index) for index, rows in blocks])
        indices, weights, offsets = map(
            np.concatenate, zip(*(rows.pad_stencils() for _, rows in blocks), strict=True)
        )
        return cls(
            np.ascontiguousarray(np.hstack(builder.points)),
            indices,
            weights,
            offsets,
            np.array([not constraint.sign for constraint in constraints])[constraint_indices],
            np.array([bool(constraint.point) for constraint in constraints])[constraint_indices],
            constraint_indices,
            np.array(builder.approaches, np.intp).reshape(-1, 2),
            scale,
        )

    def select_rows(self, rows: Indices) -> ConstraintGrid:
        """Return the grid of `rows`, with only the points that they need."""
        approaches = self.approaches[np.isin(self.approaches[:, 1] - 1, self.indices[rows, 0])]
        points = np.unique(
            np.concatenate([self.indices[rows].ravel(), *itertools.starmap(np.arange, approaches)])
        )
        return ConstraintGrid(
            np.ascontiguousarray(self.x[:, points]),
            np.searchsorted(points, self.indices[rows]),
            self.weights[rows],
            self.offsets[rows],
            self.is_equality[rows],
            self.is_at_point[rows],
            self.constraint_indices[rows],
            np.searchsorted(points, approaches),
            self.scale,
        )

    def compute_margins(self, values: Floats) -> Floats:
        """Map `values`, shape (curves, points), to shape (curves, rows), with NaN for an undefined margin.

        Limits replace some of `values` in place.
        """
        take_limits(values, self.approaches, self._max_changes)
        return sum_stencils(values, self.indices, self.weights, self.offsets)

    def compute_violations(self, margins: Floats) -> Floats:
        """Return by how much each margin misses its constraint: zero if it does not, inf if it is NaN."""
        return measure_violations(margins, *self._margin_bounds)

    @cached_property
    def _margin_bounds(self) -> tuple[Floats, Floats]:
        tolerances = np.where(self.is_equality, EQUALITY_TOLERANCE, INEQUALITY_TOLERANCE) * self.scale
        return -tolerances, np.where(self.is_equality, tolerances, np.inf)

    @cached_property
    def _max_changes(self) -> Floats:
        is_infinite = np.diff(self.approaches).ravel() == len(INFINITE_APPROACH)
        return np.where(is_infinite, LIMIT_TOLERANCE * self.scale, np.inf)


class _GridBuilder:
    def __init__(self, domain: Domain, resolution: Resolution) -> None:
        self.points: list[Floats] = []
        self.approaches: list[tuple[int, int]] = []
        self._domain, self._resolution = domain, resolution
        self._compiler = TapeCompiler(domain.names)
        self._lines: dict[object, tuple[Floats, Floats, Indices]] = {}

    def generate_rows(self, constraint: Constraint) -> Iterator[_Rows]:
        if constraint.point:
            yield self._bound_values(constraint, *self._add_approaches(constraint))
        elif constraint.variable is None:
            # Two directions cover the edges of a rectangle. Beyond that the lines are many anyway.
            for name in [*constraint.ranges, *self._domain.continuous_names][:2] or self._domain.names[:1]:
                _, x, indices = self._add_lines(name, constraint)
                yield self._bound_values(constraint, x, indices.ravel())
        else:
            nodes, _, indices = self._add_lines(constraint.variable, constraint)
            positions = self._list_stencils(nodes.shape[1], constraint.order)
            stencils = indices[:, positions].reshape(-1, positions.shape[1])
            nodes = nodes[:, positions].reshape(stencils.shape)
            is_distinct = np.diff(nodes).all(axis=1)
            weights = constraint.sign * compute_difference_weights(nodes[is_distinct])
            yield _Rows(stencils[is_distinct], weights, np.zeros(len(weights)))

    def _bound_values(self, constraint: Constraint, x: Floats, indices: Indices) -> _Rows:
        sign = constraint.sign or 1
        offsets = np.full(len(indices), NO_BOUND)
        if constraint.bound is not None:
            offsets = sign * self._compiler.evaluate_formula(constraint.bound, np.ascontiguousarray(x))
        return _Rows(indices[:, None], np.full((len(indices), 1), float(sign)), offsets)

    def _add_lines(self, name: str, constraint: Constraint) -> tuple[Floats, Floats, Indices]:
        """Return each line's nodes along `name`, the points of all lines, and their indices by line."""
        key, resolution = (name, *constraint.ranges.items()), self._resolution
        if key not in self._lines:
            lines = self._domain.make_lines({name}, constraint.ranges, resolution.line_count)
            budget = max(resolution.single_node_count, resolution.node_count * resolution.line_count // 2)
            count = int(
                np.clip(budget // lines.shape[1], resolution.node_count, resolution.single_node_count)
            )
            nodes = self._domain.make_nodes(name, constraint.ranges, count)
            nodes = self._stagger_nodes(name, nodes, lines.shape[1])
            nodes = _add_neighbors(nodes) if resolution.has_neighbors else nodes
            self._lines[key] = nodes, *self._add_points(lines, name, nodes)
        return self._lines[key]

    def _stagger_nodes(self, name: str, nodes: Floats, line_count: int) -> Floats:
        """Shift the inner nodes of each line differently, and add two around each jump of the curve."""
        shifts = (GOLDEN_RATIO * np.arange(line_count)[:, None] % 1 - 0.5) * np.diff(nodes)[:-1].clip(
            max=np.diff(nodes)[1:]
        )
        sides = np.add.outer(
            self._domain.jumps.get(name, ()), JUMP_FRACTION * np.ptp(nodes) * np.array([-1, 1])
        )
        ends = nodes[[0, -1]] + np.outer(END_FRACTIONS, nodes[[1, -2]] - nodes[[0, -1]])
        ends = ends if self._resolution.has_neighbors else ends[0]
        shared = np.tile(np.append(ends, sides.clip(nodes[0], nodes[-1])), (line_count, 1))
        return np.sort(np.hstack([nodes[1:-1] + shifts, shared]))

    def _add_approaches(self, constraint: Constraint) -> tuple[Floats, Indices]:
        """Return the point of `constraint` for values of the other inputs, and the indices of those."""
        domain, point = self._domain, constraint.point
        lines = domain.make_lines(set(point), constraint.ranges, self._resolution.line_count)
        for name, value in point.items():
            lines[domain.names.index(name)] = value
        name = max(point, key=lambda name: math.isinf(point[name]))
        if math.isinf(point[name]):
            nodes = math.copysign(max(map(abs, domain.ranges[name])) or 1.0, point[name]) * INFINITE_APPROACH
        else:
            nodes = point[name] + (sum(domain.ranges[name]) / 2 - point[name]) * FINITE_APPROACH
        _, indices = self._add_points(lines, name, nodes)
        self.approaches += zip(indices[:, 0], indices[:, -1] + 1, strict=True)
        return lines, indices[:, -1]

    def _add_points(self, lines: Floats, name: str, nodes: Floats) -> tuple[Floats, Indices]:
        node_count = nodes.shape[-1]
        x = np.repeat(lines, node_count, axis=1)
        x[self._domain.names.index(name)] = np.broadcast_to(nodes, (lines.shape[1], node_count)).ravel()
        first_index = sum(points.shape[1] for points in self.points)
        self.points.append(x)
        return x, first_index + np.arange(x.shape[1]).reshape(-1, node_count)

    def _list_stencils(self, node_count: int, order: Order) -> Indices:
        strides = (1, 3) if self._resolution.has_neighbors else (1, 2, 4, 8, 15, 31)
        return np.vstack(
            [np.arange(node_count - order * step)[:, None] + step * np.arange(order + 1) for step in strides]
        )


def compute_difference_weights(nodes: Floats) -> Floats:
    """Return the weights of the divided difference over each row of `nodes`, with a total magnitude of 1."""
    gaps = (nodes[:, :, None] - nodes[:, None]) / (nodes[:, -1] - nodes[:, 0])[:, None, None]
    weights = 1 / np.prod(gaps + np.eye(nodes.shape[1]), axis=2)
    return weights / np.abs(weights).sum(axis=1, keepdims=True)


def _add_neighbors(nodes: Floats) -> Floats:
    steps = np.resize(NEIGHBOR_FRACTIONS, (len(nodes), 1)) * np.diff(nodes, append=nodes[:, -2:-1])
    return np.sort(np.hstack([nodes, nodes + steps, nodes + 2 * steps]))
