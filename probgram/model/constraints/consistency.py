"""Refuses constraints that no curve can satisfy together, by a linear program along each input."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
lazy from scipy.optimize import linprog

from probgram.data.columns import Floats
from probgram.expression.constructors import to_number
from probgram.model.constraints.domain import Domain
from probgram.model.constraints.grid import compute_difference_weights
from probgram.model.constraints.statements import Constraint, Order, Range
from probgram.runtime.errors import InputError

MIN_SLACK = 1e-7  # of the largest bound; with less, only a constant or a straight line is left
EVERYWHERE = (-math.inf, math.inf)


def check_consistency(constraints: Sequence[Constraint], domain: Domain) -> None:
    """Raise an error that names a minimal set of contradictory constraints, if there is one."""
    numeric = [one for one in constraints if one.bound is not None and not one.bound.variables]
    for name in domain.names:
        contexts = [{key: value for key, value in one.point.items() if key != name} for one in numeric]
        for context in map(dict, {tuple(context.items()) for context in contexts}):
            conflict = [one for one in numeric if _applies_along(one, name, context)]
            if _is_feasible(conflict, name, domain):
                continue
            for constraint in list(conflict):
                others = [one for one in conflict if one is not constraint]
                conflict = conflict if _is_feasible(others, name, domain) else others
            *texts, last = dict.fromkeys(repr(one.text) for one in conflict)
            if not texts:
                raise InputError(f"The constraint {last} contradicts itself. Correct it.")
            raise InputError(
                f"The constraints {', '.join(texts)} and {last} contradict each other."
                f' Drop one, or limit it to a range by adding "for {name} in [low, high]".'
            )


def _applies_along(constraint: Constraint, name: str, context: dict[str, float]) -> bool:
    """Whether `constraint` holds on the line along `name` where the other inputs are those of `context`."""
    is_on_line = all(key == name or context.get(key) == value for key, value in constraint.point.items())
    is_on_line &= not constraint.point or name in constraint.point
    is_in_range = all(
        key == name or low <= context.get(key, math.nan) <= high
        for key, (low, high) in constraint.ranges.items()
    )
    return is_on_line and is_in_range and constraint.variable in (None, name)


def _is_feasible(constraints: Sequence[Constraint], name: str, domain: Domain) -> bool:
    """Whether some values satisfy `constraints`, each inequality over a range strictly somewhere."""
    ranges = [_get_range(one, name, domain) for one in constraints]
    ends = np.unique([*domain.ranges[name], *(end for pair in ranges for end in pair)])
    ends = np.clip(ends, *domain.get_range(name, {name: EVERYWHERE}))
    nodes = np.unique([*ends, *(ends[1:] / 2 + ends[:-1] / 2)])
    scale = max([abs(to_number(one.bound) or 0.0) for one in constraints if one.bound], default=0.0) or 1.0
    # The last unknown is the least slack, and the last column the offset.
    rows = [
        row
        for constraint, pair in zip(constraints, ranges, strict=True)
        for row in _generate_rows(constraint, nodes, np.clip(pair, nodes[0], nodes[-1]), scale)
    ]
    if not rows:
        return True
    table, objective = np.array(rows), -np.eye(len(nodes) + 1)[-1]
    bounds = [(None, None)] * len(nodes) + [(None, 1.0)]
    solution = linprog(objective, A_ub=-table[:, :-1], b_ub=-table[:, -1], bounds=bounds)
    return bool(solution.success and solution.x[-1] > MIN_SLACK)


def _get_range(constraint: Constraint, name: str, domain: Domain) -> Range:
    """A bound or a direction also extends to the points that other constraints name."""
    if constraint.point:
        return constraint.point[name], constraint.point[name]
    default = domain.ranges[name] if constraint.order is Order.CURVATURE else EVERYWHERE
    return constraint.ranges.get(name, default)


def _generate_rows(constraint: Constraint, nodes: Floats, ends: Floats, scale: float) -> Iterator[Floats]:
    """Yield the weights of the values and of the slack, then the least value of their sum."""
    assert constraint.bound is not None
    inside = np.flatnonzero((ends[0] <= nodes) & (nodes <= ends[1]))
    stencils = inside[np.arange(len(inside) - constraint.order)[:, None] + np.arange(constraint.order + 1)]
    if not len(stencils):
        return
    rows = np.zeros((len(stencils), len(nodes) + 2))
    weights = compute_difference_weights(nodes[stencils]) if constraint.order else 1.0
    np.put_along_axis(rows, stencils, weights, axis=1)
    rows[:, -1] = (to_number(constraint.bound) or 0.0) / scale
    for sign in [constraint.sign] if constraint.sign else [1, -1]:
        yield from sign * rows
    if not constraint.point:
        yield constraint.sign * rows.sum(axis=0) - np.eye(len(nodes) + 2)[-2]
