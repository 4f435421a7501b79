"""Whether to believe the best equation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from probgram.diagnostics.contradictions import check_constraint_cost
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.structure_classes import group_equations, sum_probabilities
from probgram.expression.constructors import UNDEFINED_ERRORS, make_power, rebuild_factor
from probgram.expression.parameters import map_factors
from probgram.expression.rounding import format_percent
from probgram.expression.structure import get_structure_key, have_same_structure
from probgram.expression.tree import Factor, Formula, Term
from probgram.fitting.residuals import check_lack_of_fit, is_exact

DECISIVE_PROBABILITY = 0.9  # that the best structure class needs
APPROXIMATE_PROBABILITY = 0.99  # of the catch-all hypothesis
MAX_LAW_SIZE = 30  # a larger formula that no second restart finds counts as an approximation
MIN_DEGREES_OF_FREEDOM = 2
MIN_ROW_COUNT = 3
MAX_DISCRETE_VALUES = 10  # a target with this few distinct values is a step function
MIN_RELATIVE_RANGE = 0.05  # over a narrower range, a column's powers and exponential are indistinguishable


@dataclass(frozen=True)
class Verdict:
    """Whether to believe the best equation. `str(verdict)` is a sentence.

    Attributes
    ----------
    status : {"approximate", "unconverged", "undecided", "decided"}
        The first that applies: the residuals are not noise, or the law is almost surely not listed;
        independent runs disagree; the data do not single out one structure; or one structure holds at least
        90% of the probability, counting the probability that the law is not listed.
    reason : str

    Examples
    --------
    >>> import probgram as pg
    >>> pg.compare(["a*x", "a*x**2"], {"x": [1, 2, 3, 4]}, [2.1, 3.9, 6.1, 7.9]).verdict.status
    'decided'
    """

    status: Literal["approximate", "unconverged", "undecided", "decided"]
    reason: str

    def __str__(self) -> str:
        return f"{self.status.capitalize()}: {self.reason}."


def determine_verdict(
    equations: Sequence[FittedFormula],
    catch_all_probability: float,
    disagreement: str | None,
    is_approximate: bool,
    is_only_formula: bool,
    contradiction: str | None = None,
) -> Verdict:
    """Judge the first of `equations`. `disagreement` is why the engine did not converge, if it did not."""
    best = equations[0]
    lack_of_fit = contradiction or check_equation(best)
    if not lack_of_fit and is_approximate:
        lack_of_fit = "even the closest fit leaves more than noise"
    if not lack_of_fit and catch_all_probability >= APPROXIMATE_PROBABILITY:
        lack_of_fit = "a smooth curve that is not listed is far more probable"
    if lack_of_fit:
        return Verdict("approximate", f"the best equation is a fit, not a law: {lack_of_fit}")
    if disagreement and best.size > MAX_LAW_SIZE and not is_exact(best.fit):
        return Verdict("approximate", "only long formulas fit, and each search finds another")
    if disagreement:
        return Verdict("unconverged", f"{disagreement}; give it more time")
    if is_only_formula:
        return Verdict("undecided", "no check finds a misfit, but no other formula was weighed")
    probabilities = _compute_merged_class_probabilities(group_equations(equations))
    probability = probabilities[0] * (1 - catch_all_probability)
    if probabilities[0] < DECISIVE_PROBABILITY:
        return Verdict("undecided", _describe_uncertainty(probabilities, catch_all_probability))
    if best.fit.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM or len(best.evidence.data) < MIN_ROW_COUNT:
        return Verdict("undecided", "there are too few rows to test any formula")
    if reason := _check_identifiability(best):
        return Verdict("undecided", reason)
    if probability < DECISIVE_PROBABILITY:
        return Verdict("undecided", _describe_uncertainty(probabilities, catch_all_probability))
    return Verdict("decided", f"one answer holds {format_percent(probability)} of the probability")


def check_equation(equation: FittedFormula) -> str | None:
    """Say why the equation is only approximate, if a check on its constraints or residuals finds so."""
    return check_constraint_cost(equation) or check_lack_of_fit(equation.evidence, equation.fit)


def _describe_uncertainty(class_probabilities: list[float], catch_all_probability: float) -> str:
    """Name the larger uncertainty: between the listed structure classes, or whether any is the law."""
    first, *others = class_probabilities
    if catch_all_probability > 1 - first:
        overall = format_percent(first * (1 - catch_all_probability))
        detail = f"the leading answer holds {format_percent(first)} among them, and {overall} in all"
        return f"the law may be none of the listed equations: {detail}"
    runner_up = f" and the next {format_percent(others[0])}" if others else ""
    detail = f"the leading answer holds {format_percent(first)}{runner_up}"
    return f"the data cannot tell several answers apart: {detail}"


def _check_identifiability(equation: FittedFormula) -> str | None:
    """Explain why the data cannot identify a column's functional form, so that the prior chose it.

    Forms that the user wrote and 0/1 indicators are exempt.
    """
    data = equation.evidence.data
    if not np.ptp(data.x, axis=1).any():
        return "no input varies, so the data cannot show what any of them does"
    value_count = len(np.unique(data.y)) if is_exact(equation.fit) else len(data)
    for name, column in zip(data.names, data.x, strict=True):
        if name not in equation.formula.variables or name in equation.candidate.prescribed:
            continue
        low, high = float(column.min()), float(column.max())
        if low == high:
            return f"{name!r} does not vary, so a number would do in its place"
        if low and high and low != -high and np.isin(column, [low, high]).all():
            return f"{name!r} takes only two values, so any curve of it would fit as well"
        if value_count <= MAX_DISCRETE_VALUES < len(np.unique(column)) / 2:
            return (
                f"{data.target!r} takes only {value_count} values, which any steep enough steps match."
                " If they are classes, use SymbolicClassifier"
            )
        if high - low < MIN_RELATIVE_RANGE * min(abs(low), abs(high)) and not is_exact(equation.fit):
            return (
                f"{name!r} varies by under {MIN_RELATIVE_RANGE:.0%}, where its powers look alike."
                " If its zero is arbitrary, subtract a base value from the column itself"
            )
    return None


def _compute_merged_class_probabilities(classes: list[list[FittedFormula]]) -> list[float]:
    """Sum each class, merging into the first those that differ from it only by a redundant abs()."""
    probabilities = [sum_probabilities(members) for members in classes]
    if probabilities[0] < DECISIVE_PROBABILITY:
        first = get_structure_key(_remove_redundant_abs(classes[0][0]))
        for i, members in enumerate(classes[1:], 1):
            if have_same_structure(first, get_structure_key(_remove_redundant_abs(members[0]))):
                probabilities[0], probabilities[i] = min(probabilities[0] + probabilities[i], 1.0), 0.0
    return [probabilities[0], *filter(None, probabilities[1:])]


def _remove_redundant_abs(equation: FittedFormula) -> Formula:
    """Remove each abs() whose argument has one sign on every row. Structure keys ignore that sign."""

    def simplify_factor(factor: Factor, args: list[Formula]) -> Term:
        if factor.function == "abs":
            values = equation.evidence.compute_predictions(factor.args[0])
            if values.min() >= 0 or values.max() <= 0:
                return make_power(args[0], factor.power)
        return rebuild_factor(factor, args, factor.power)

    if "abs" not in equation.formula.key:
        return equation.formula
    try:
        return map_factors(equation.formula, simplify_factor)
    except UNDEFINED_ERRORS:
        return equation.formula
