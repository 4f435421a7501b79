"""One equation's curve along one input at each point of a sample, up to the singularities beside the rows."""

import math
from functools import cached_property

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.diagnostics.curve_grid import LIMIT_TOLERANCE, CurveEvaluator, Grid
from probgram.diagnostics.parameter_sample import ParameterSample
from probgram.expression.constructors import make_term, make_variable, rebuild_factor
from probgram.expression.grouping import name_parameters
from probgram.expression.parameters import map_factors
from probgram.expression.printing import get_parameter_names
from probgram.expression.tree import NAMED_PARAMETER, Factor, Formula, Term
from probgram.kernels.tape import TapeCompiler

EDGE_BISECTION_COUNT = 44  # the curve diverges at an edge if the second half of these still changes its value


class CurveTable:
    """`values` has a row for each point of `sample`, and a column for each node of `grid`.

    Beyond a pole or the edge of the formula's domain, a curve keeps the value that it tends to there.
    """

    def __init__(
        self, sample: ParameterSample, row: Floats, input_index: int, bounds: tuple[float, float]
    ) -> None:
        self._sample, self._row, self._input_index = sample, row, input_index
        grid = Grid.from_column(sample.equation.evidence.data.x[input_index], bounds)
        self.grid = grid.refine_extrema(sample.evaluate_curves(grid.make_inputs(row, input_index), 1)[0])
        self.values = sample.evaluate_curves(self.grid.make_inputs(row, input_index))
        self._edges: list[tuple[int, Floats, Floats]] = []  # a direction, and each curve's input and value
        self._extend_from_edge(1, self.grid.last_measured)
        self._extend_from_edge(-1, len(self.grid.nodes) - 1 - self.grid.first_measured)

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        return self.grid.find_limits(self.values)

    def evaluate_curves(self, indices: Indices, inputs: Floats) -> Floats:
        """Evaluate the curves at `indices`, each at its own input."""
        values = self._evaluate_formula(indices, inputs)
        for direction, edges, edge_values in self._edges:
            values = np.where(direction * inputs > direction * edges[indices], edge_values[indices], values)
        return values

    @cached_property
    def _evaluate_formula(self) -> CurveEvaluator:
        """With the parameters as columns, one pass of the tape evaluates every point at its own input."""
        formula, columns = self._sample.equation.clipped_formula, self._sample.equation.evidence.data.names
        compiler = TapeCompiler([*columns, *get_parameter_names(formula, columns)])
        evaluate = compiler.make_evaluator(
            map_factors(name_parameters(formula, columns), _convert_to_variable)
        )
        table = np.vstack([np.repeat(self._row, len(self.values), axis=1), self._sample.points.T])

        def evaluate_at_inputs(indices: Indices, inputs: Floats) -> Floats:
            x = table.take(indices, axis=1)
            x[self._input_index] = inputs
            return evaluate(x)

        return evaluate_at_inputs

    @np.errstate(all="ignore")
    def _extend_from_edge(self, direction: int, outermost_measured: int) -> None:
        """Find each curve's first singularity in `direction`, from a node that is indexed in that order."""
        start = max(outermost_measured - 1, 0)
        nodes, values = self.grid.nodes[::direction][start:], self.values[:, ::direction][:, start:]
        if len(nodes) < 3:
            return
        variations = self.grid.compute_variations(self.values)
        steps = np.diff(values, append=np.nan)
        before, step, after = steps[:, :-2], steps[:, 1:-1], steps[:, 2:]
        is_pole = (step * before < 0) & (step * after < 0) & (np.abs(step) > np.abs(before))
        # A curve that has converged becomes undefined only through overflow.
        is_moving = np.isfinite(before) & (np.abs(before) > LIMIT_TOLERANCE * variations[:, None])
        is_singular = is_moving & (is_pole | np.isnan(step))
        if not len(rows := np.flatnonzero(is_singular.any(axis=1))):
            return
        cells = is_singular[rows].argmax(axis=1) + 1
        inner, outer, value = nodes[cells], nodes[cells + 1], values[rows, cells]
        trend, history = np.sign(steps[rows, cells - 1]), []
        for _ in range(EDGE_BISECTION_COUNT):
            middle = inner / 2 + outer / 2
            new_value = self._evaluate_formula(rows, middle)
            is_inner = trend * (new_value - value) >= 0
            inner, outer = np.where(is_inner, middle, inner), np.where(is_inner, outer, middle)
            history.append(value := np.where(is_inner, new_value, value))
        has_converged = np.abs(value - history[len(history) // 2]) <= LIMIT_TOLERANCE * variations[rows]
        is_edge = ~has_converged | np.isnan(steps[rows, cells])  # an oscillation can look like a pole
        edges, edge_values = np.full((2, len(values)), direction * math.inf)
        edges[rows[is_edge]] = inner[is_edge]
        edge_values[rows] = np.where(has_converged, value, trend * math.inf)
        values[:] = np.where(direction * nodes > direction * edges[:, None], edge_values[:, None], values)
        self._edges.append((direction, edges, edge_values))


def _convert_to_variable(factor: Factor, args: list[Formula]) -> Term:
    if factor.kind == NAMED_PARAMETER:
        return make_term(1.0, [make_variable(factor.name, factor.power)])
    return rebuild_factor(factor, args, factor.power)
