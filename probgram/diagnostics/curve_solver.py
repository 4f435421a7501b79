"""Solves one equation for an input, at its fit and at each draw of its parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats, to_finite_floats, to_float
from probgram.diagnostics.curve_grid import LIMIT_TOLERANCE, Grid
from probgram.diagnostics.curve_table import CurveTable
from probgram.diagnostics.mixture import (
    UNBOUNDED,
    Component,
)
from probgram.diagnostics.parameter_sample import (
    DIFFERENCE_STEP,
    ParameterSample,
    make_stratified_uniforms,
)
from probgram.diagnostics.predictive import compute_noise_scale
from probgram.runtime.errors import InputError, check_counts

MAX_SIGMOID_FRACTION = 0.25  # of its rise that a curve may have made by zero, to count as a sigmoid
MIN_LIMIT_SEPARATION = 0.1  # of the curve's measured variation; a peak's limits are closer than this
NEGLIGIBLE_FRACTION = 1e-6  # of that variation, below which a message shows a value as zero
LINEARITY_TOLERANCE = 1e-9  # relative


@dataclass(frozen=True, eq=False)
class SolveRequest:
    """The validated arguments of `solve`."""

    input_name: str
    levels: Floats  # values of the curve, or fractions
    is_fraction: bool
    is_scalar: bool
    at: Mapping[str, Any]
    group: Any
    within: tuple[float, float] | None
    replicates: int | None

    @classmethod
    def from_user_input(
        cls,
        name: str,
        y: Any = None,
        fraction: Any = None,
        at: Any = None,
        group: Any = None,
        within: Any = None,
        replicates: int | None = None,
    ) -> SolveRequest:
        if (y is None) == (fraction is None):
            raise InputError("Give either y, a value of the curve, or fraction, such as 0.5 for ED50.")
        is_fraction, given = y is None, fraction if y is None else y
        levels = to_finite_floats(given, "fraction" if is_fraction else "y")
        if is_fraction and not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"fraction must lie between 0 and 1, such as 0.5 for ED50, not {given!r}.")
        if at is not None and not hasattr(at, "items"):
            raise InputError("at takes a dict of the other inputs' values, such as {'T': 300}.")
        at = {} if at is None else dict(at.items())
        if isinstance(name, str) and name in at:
            raise InputError(f"{name!r} is the input to solve for, so it cannot have a value too.")
        if replicates is not None:
            check_counts(replicates=replicates)
            if is_fraction:
                raise InputError("replicates applies to a measured y, not to a fraction. Leave it out.")
        bounds = None if within is None else _validate_range(within)
        return cls(name, levels, is_fraction, np.ndim(given) == 0, at, group, bounds, replicates)


def _validate_range(within: Any) -> tuple[float, float]:
    ends = list(within) if np.iterable(within) and not isinstance(within, str) else []
    numbers = [limit if end is None else to_float(end) for end, limit in zip(ends, UNBOUNDED, strict=False)]
    if len(ends) != 2 or not numbers[0] < numbers[1]:
        raise InputError(f"within takes a low and a high end, such as (0, 10) or (5, None), not {within!r}.")
    return numbers[0], numbers[1]


class Solution(NamedTuple):
    root: Component
    target: Component  # the value of the curve at the root
    measured_roots: Floats  # all those of the fit among the measured inputs, if there are several


class CurveSolver:
    """One equation's curve along the input, for each of a sample's points."""

    def __init__(self, sample: ParameterSample, request: SolveRequest, row: Floats, input_index: int) -> None:
        self.sample, self.request, self._row, self._input_index = sample, request, row, input_index
        self.data = sample.equation.evidence.data
        self._column = self.data.x[input_index]
        self._table = CurveTable(sample, row, input_index, request.within or self._choose_bounds())
        self.grid, self._values = self._table.grid, self._table.values

    @np.errstate(all="ignore")
    def _choose_bounds(self) -> tuple[float, float]:
        """An input with no negative row starts at zero, except under a sigmoid in it or a straight line."""
        if self._column.min() < 0:
            return UNBOUNDED
        grid = Grid.from_column(np.append(self._column, 0.0), UNBOUNDED)
        values = self.sample.evaluate_curves(grid.make_inputs(self._row, self._input_index), 1)
        (low,), (high,) = grid.find_limits(values)
        progress = (values[0] - low) / (high - low)
        is_sigmoid = (
            np.isfinite(progress[0 : grid.first_measured]).any()
            and progress[grid.first_measured] < MAX_SIGMOID_FRACTION
            and (np.diff(progress[np.isfinite(progress)]) > -LIMIT_TOLERANCE).all()
        )
        slopes = np.delete((values[0] - values[0, grid.first_measured]) / grid.nodes, grid.first_measured)
        is_line = np.ptp(slopes) < LINEARITY_TOLERANCE * abs(slopes[0]) and not self.request.is_fraction
        return UNBOUNDED if is_sigmoid or is_line else (0.0, math.inf)

    @np.errstate(all="ignore")
    def solve_level(self, level: float) -> Solution:
        targets = np.full(len(self._values), level)
        if self.request.is_fraction:
            low, high = self._table.limits
            is_separated = np.abs(high - low) > MIN_LIMIT_SEPARATION * self.grid.compute_variations(
                self._values
            )
            targets = np.where(is_separated & np.isfinite(high - low), low + level * (high - low), np.nan)
        roots = self.grid.find_roots(self._values, targets, self._table.evaluate_curves)
        if self.request.is_fraction:  # any fraction of an infinite rise is reached only at that end
            roots[np.isinf(high) & np.isfinite(low)] = np.inf
            roots[np.isinf(low) & np.isfinite(high)] = -np.inf
        first_draw = self.sample.first_draw_index
        solution = Solution(
            self.sample.make_component(roots),
            Component(self.sample.weight, float(targets[0]), 0.0, targets[first_draw:]),
            self.grid.list_measured_roots(self._values, targets[0], self._table.evaluate_curves),
        )
        return (
            self._add_measurement_noise(solution, self.request.replicates)
            if self.request.replicates
            else solution
        )

    def _add_measurement_noise(self, solution: Solution, replicate_count: int) -> Solution:
        """Solve again, with the level as the mean of `replicate_count` noisy measurements."""
        equation, first_draw = self.sample.equation, self.sample.first_draw_index
        root, level = solution.root, solution.target.value
        x = self._row.copy()
        x[self._input_index] = np.clip(np.nan_to_num(root.value), self._column.min(), self._column.max())
        sigmas = np.append(equation.fit.unbiased_sigma, self.sample.sigmas)[:, None]
        scales = compute_noise_scale(equation, x, np.array([level]), sigmas) / math.sqrt(replicate_count)
        scales = np.broadcast_to(scales, sigmas.shape)[:, 0]
        uniforms = make_stratified_uniforms(len(root.draws), 3)
        targets = np.full(len(self._values), level)
        targets[0] += DIFFERENCE_STEP * scales[0]
        targets[first_draw:] += scales[1:] * special.stdtrit(
            equation.fit.likelihood.degrees_of_freedom, uniforms
        )
        roots = self.grid.find_roots(self._values, targets, self._table.evaluate_curves)
        error = math.hypot(root.error, (roots[0] - root.value) / DIFFERENCE_STEP)
        return solution._replace(
            root=root._replace(error=error, draws=roots[first_draw:]),
            target=solution.target._replace(draws=targets[first_draw:]),
        )

    def describe_failure(self, subject: str, target: float) -> str:
        """Say why the fitted curve has no solution, and which values it does reach."""
        name, limits = self.request.input_name, [limit[0] for limit in self._table.limits]
        reached = np.append(self._values[0], limits)
        reached[np.abs(reached) < NEGLIGIBLE_FRACTION * self.grid.compute_variations(self._values[:1])] = 0.0
        extent = "For {} from {:.4g} to {:.4g}, ".format(name, *self.grid.bounds) + subject
        if math.isfinite(target):
            return (
                f"{extent} never reaches {target:.6g}: it stays between {np.fmin.reduce(reached):.4g} and"
                f" {np.fmax.reduce(reached):.4g}. Choose a level in that range."
            )
        cause = (
            "returns to the value at which it starts" if np.isfinite(limits).all() else "has no finite limit"
        )
        return (
            f"{extent} {cause}, so a fraction of the way is undefined. Give y instead, or within, a range of"
            f" {name} whose ends stand for the limits."
        )
