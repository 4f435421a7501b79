"""Groups equations into structure classes."""

from collections.abc import Sequence

from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.expression.structure import group_by_structure


def group_equations[T: FittedFormula](equations: Sequence[T]) -> list[list[T]]:
    """Group the equations by structure, the most probable class first."""
    classes = group_by_structure([eq.grammar_form for eq in equations], [eq.probability for eq in equations])
    return [[equations[index] for index in members] for members in classes]


def sum_probabilities(equations: Sequence[FittedFormula]) -> float:
    return min(sum(equation.probability for equation in equations), 1.0)
