"""`solve`: the input at which the curve reaches a level, or a fraction of the way between its limits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.curve_grid import Grid
from probgram.diagnostics.curve_inputs import (
    compute_inclusion,
    get_input_index,
    list_group_labels,
    make_input_row,
    split_group_label,
)
from probgram.diagnostics.curve_solver import CurveSolver, Solution, SolveRequest
from probgram.diagnostics.distribution import FittedResult
from probgram.diagnostics.mixture import (
    MIN_DEFINED_PROBABILITY,
    DerivedEstimate,
    Mixture,
    is_defined,
    make_derived_estimate,
)
from probgram.diagnostics.parameter_sample import (
    add_catch_all,
    make_stratified_uniforms,
    sample_catch_all,
    sample_result,
)
from probgram.runtime.errors import InputError


def solve_for_input(result: FittedResult, request: SolveRequest) -> Any:
    """Solve at each level in each group."""
    samples, catch_all = sample_result(result)
    equation = samples[0].equation
    data, name = equation.evidence.data, request.input_name
    input_index = get_input_index(data, name)
    if compute_inclusion(samples, name) < MIN_DEFINED_PROBABILITY:
        raise InputError(f"The curve {equation.form} does not depend on {name!r}. Solve for another input.")
    if request.replicates and equation.fit.likelihood.is_discrete:
        raise InputError("replicates needs a continuous target, not counts or labels. Leave it out.")
    own_label, at = split_group_label(data, request.at)
    if own_label is not None and request.group is not None:
        raise InputError(
            f"The group is given twice: as {own_label!r} and as group={request.group!r}. Drop one."
        )
    request = replace(request, at=at, group=own_label or request.group)
    results = {}
    for label in list_group_labels(data, request.group):
        row = make_input_row(samples, request.at, label, name)
        curves = [CurveSolver(sample, request, row, input_index) for sample in samples]
        x = curves[0].grid.make_inputs(row, input_index)
        catch_all_curves = None if catch_all is None else sample_catch_all(catch_all, x)
        estimates = [
            _estimate_root(curves, catch_all_curves, level, label) for level in request.levels.tolist()
        ]
        results[label] = estimates[0] if request.is_scalar else estimates
    return results if data.groups and request.group is None else results.popitem()[1]


def _estimate_root(
    curves: Sequence[CurveSolver],
    catch_all: Sequence[tuple[float, Floats]] | None,
    level: float,
    label: str | None,
) -> DerivedEstimate:
    solutions = [each.solve_level(level) for each in curves]
    _check_solutions(curves, solutions, catch_all is not None, label)
    grid, request = curves[0].grid, curves[0].request
    components, targets = [each.root for each in solutions], [each.target for each in solutions]
    if catch_all:
        components = add_catch_all(components, _solve_catch_all(grid, catch_all, solutions))
    is_averaged = catch_all is not None
    return replace(
        make_derived_estimate(components, is_averaged, grid.bounds),
        unit=(curves[0].data.units or {}).get(request.input_name),
        group=label,
        input_name=request.input_name,
        target_value=make_derived_estimate(targets, is_averaged).value if request.is_fraction else level,
    )


def _solve_catch_all(
    grid: Grid, catch_all: Sequence[tuple[float, Floats]], solutions: Sequence[Solution]
) -> list[tuple[float, Floats]]:
    """A Gaussian process has no limits, so each draw takes those of a listed equation, if it has any."""
    targets = Mixture.from_components([solution.target for solution in solutions])
    listed_roots = np.concatenate([solution.root.draws for solution in solutions])
    order, median = np.argsort(targets.draws), targets.compute_defined_quantiles(np.array([0.5]))
    cdf, results = np.cumsum(targets.weights[order]), []
    for probability, values in catch_all:
        indices = order[np.searchsorted(cdf, make_stratified_uniforms(len(values) - 1, 2))]
        roots = grid.find_roots(values, np.append(median, targets.draws[indices]))
        roots[1:] = np.where(np.isnan(targets.draws[indices]), listed_roots[indices], roots[1:])
        results.append((probability, roots))
    return results


def _check_solutions(
    curves: Sequence[CurveSolver], solutions: Sequence[Solution], is_averaged: bool, label: str | None
) -> None:
    """Raise InputError unless the fit has exactly one solution, or enough of a posterior's fits do."""
    subject = "the curve" if label is None else f"the curve of group {label!r}"
    roots = [solution.root for solution in solutions]
    if not is_defined(roots, is_averaged):
        index = next(index for index, root in enumerate(roots) if not math.isfinite(root.value))
        raise InputError(curves[index].describe_failure(subject, solutions[index].target.value))
    ambiguous = [solution for solution in solutions if len(solution.measured_roots) > 1]
    if sum(solution.root.weight for solution in ambiguous) > 0.5:
        first, name = ambiguous[0], curves[0].request.input_name
        values = ", ".join(f"{root:.4g}" for root in first.measured_roots[:6])
        raise InputError(
            f"{subject[0].upper()}{subject[1:]} reaches {first.target.value:.4g} more than once, at {name} ="
            f" {values}. Choose one with within, a range of {name} that holds no other."
        )
