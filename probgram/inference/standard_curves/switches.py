"""Switches: one polynomial below a threshold of a column, and another above it.

The likelihood is constant between two rows, so the threshold is a discrete choice: a fixed number whose prior
is its gap's fraction of the column's range.
"""

import heapq
import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    make_call,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.printing import choose_unused_name
from probgram.expression.standard_curves import Role
from probgram.expression.tree import Formula, NamedPrior, Term
from probgram.grammar.curve_prior import P_SWITCH, SWITCH_DEGREES
from probgram.inference.problem import Problem
from probgram.inference.standard_curves.proposals import Proposal

PROPOSAL_COUNT = 3  # pairs of degrees
MAX_SCANNED_GAP_COUNT = 512  # at a time; the scan then narrows around the best
COEFFICIENT_NAMES = "abc"  # by power
RIDGE = 1e-13  # for each row, with the column scaled to [-1, 1]
MIN_UNEXPLAINED_FRACTION = 1e-11  # of the sum of squares, below which cumulative sums are rounding error


def propose_switches(problem: Problem, name: str, reserved: Collection[str]) -> Iterator[Proposal]:
    """Propose the most promising pairs of degrees, each at its best threshold."""
    data = problem.data
    column = data.x[data.names.index(name)]
    order = np.argsort(column)
    u, y = column[order], data.y[order]
    gaps = np.flatnonzero(np.diff(u) > 0)  # each by the index of the row before it
    if not (len(gaps) and np.ptp(y) > 0):
        return
    sigma = data.relative_sigma
    weights = np.ones(len(u)) if sigma is None else (sigma.min() / sigma[order]) ** 2
    scan = _ThresholdScan(2 * (u - u[0]) / np.ptp(u) - 1, (y - y.mean()) / np.ptp(y), weights)
    choices = []
    for degrees in itertools.product(range(len(SWITCH_DEGREES)), repeat=2):
        # Each side has a distinct value more than it has parameters.
        if len(allowed := gaps[degrees[0] + 1 : len(gaps) - degrees[1] - 1]):
            gap, unexplained = scan.find_best_gap(allowed, degrees)
            probability = (
                math.prod(SWITCH_DEGREES[degree] for degree in degrees) * (u[gap + 1] - u[gap]) / np.ptp(u)
            )
            log_prior = math.log(P_SWITCH * probability / len(problem.grammar.names))
            score = (
                log_prior
                - (len(u) - sum(degrees) - 2) / 2 * math.log(unexplained)
                - sum(degrees) * math.log(len(u)) / 2
            )
            choices.append((score, log_prior, degrees, gap))
    for _, log_prior, degrees, gap in heapq.nlargest(PROPOSAL_COUNT, choices):
        yield Proposal(
            _make_switch(name, _round_within_gap(u[gap], u[gap + 1]), degrees, reserved), log_prior
        )


class _ThresholdScan:
    """Fits both sides of many thresholds from cumulative sums over the sorted rows."""

    def __init__(self, u: Floats, y: Floats, weights: Floats) -> None:
        powers = np.vander(u, 2 * len(SWITCH_DEGREES) - 1, increasing=True) * weights[:, None]
        self._moments = np.cumsum(powers, axis=0)
        self._projections = np.cumsum(powers[:, : len(SWITCH_DEGREES)] * y[:, None], axis=0)
        self._squares = float(weights @ y**2)

    def find_best_gap(self, gaps: NDArray[np.intp], degrees: tuple[int, ...]) -> tuple[int, float]:
        """Return the best of `gaps`, and the fraction of the sum of squares that it leaves."""
        stride = math.ceil(len(gaps) / MAX_SCANNED_GAP_COUNT)
        moments, projections = self._moments[gaps[::stride]], self._projections[gaps[::stride]]
        explained = self._explain_squares(moments, projections, degrees[0])
        explained += self._explain_squares(
            self._moments[-1] - moments, self._projections[-1] - projections, degrees[1]
        )
        best = int(explained.argmax()) * stride
        if stride > 1:
            return self.find_best_gap(gaps[max(best - stride, 0) : best + stride], degrees)
        return int(gaps[best]), max(1 - explained[best] / self._squares, MIN_UNEXPLAINED_FRACTION)

    def _explain_squares(self, moments: Floats, projections: Floats, degree: int) -> Floats:
        indices = np.arange(degree + 1)
        matrices = moments[:, indices[:, None] + indices] + RIDGE * len(self._moments) * np.eye(degree + 1)
        projections = projections[:, indices]
        return np.sum(np.linalg.solve(matrices, projections[..., None])[..., 0] * projections, axis=1)


def _round_within_gap(low: float, high: float) -> float:
    """Return the shortest decimal in the middle half of the gap."""
    middle = float(low + (high - low) / 2)
    roundings = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next(number for number in (0.0, *roundings) if abs(number - middle) <= (high - low) / 4)


def _make_switch(name: str, threshold: float, degrees: tuple[int, ...], reserved: Collection[str]) -> Formula:
    prior = NamedPrior(0.0, math.nan, False, "switch" if any(degrees) else "step", Role.COEFFICIENT)

    def make_monomial(coefficient_name: str, power: int = 0) -> Term:
        coefficient = make_named_parameter(choose_unused_name(coefficient_name, reserved), 1.0, prior)
        return make_term(1.0, [coefficient, make_variable(name, float(power))] if power else [coefficient])

    def make_indicator(sign: float) -> Term:
        return make_call(
            "heaviside", make_sum([make_term(sign, [make_variable(name)]), make_term(-sign * threshold)])
        )

    if not any(degrees):
        return make_sum([make_monomial("baseline"), make_product(make_monomial("jump"), make_indicator(1.0))])
    sides = []
    for index, (degree, sign) in enumerate(zip(degrees, (-1.0, 1.0), strict=True), 1):
        polynomial = make_sum(
            make_monomial(f"{COEFFICIENT_NAMES[power]}{index}", power) for power in range(degree + 1)
        )
        sides.append(make_product(make_power(polynomial), make_indicator(sign)))
    return make_sum(sides)
