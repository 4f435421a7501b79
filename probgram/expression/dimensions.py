"""Dimensional analysis: the dimension of each parameter of a formula, from those of its variables.

A dimension is a vector of exponents over any basis, such as base units or the columns themselves.
A condition is a vector that must equal zero: coefficients of the parameters' unknowns, then a known part.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import UNDEFINED_ERRORS, to_number
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    index_parameters,
    replace_parameter_values,
)
from probgram.expression.tree import BRACKET, NAMED_PARAMETER, VARIABLE, Factor, Formula, Free, Term

EXPONENT_DECIMALS = 9  # an exponent that rounds to zero at this precision is zero


class DimensionalAnalysis(NamedTuple):
    parameter_dimensions: Floats  # the dimension of each parameter, of shape (parameter_count, basis_size)
    is_consistent: bool  # whether every sum, every argument and the result are then consistent


def infer_dimensions(
    formula: Formula, variables: Mapping[str, Floats], result: Floats
) -> DimensionalAnalysis:
    """Infer the parameters' dimensions. Those left undetermined, as in a*b*x, are dimensionless."""
    values = get_parameter_values(formula)
    collector = _ConditionCollector(values, variables, len(result))
    terms = collector.visit_terms(index_parameters(formula))
    # Each term is equated with the result, so in x + b the parameter has the target's unit.
    padded_result = np.concatenate([np.zeros(len(values)), result])
    required = np.array([*collector.required, *(term - padded_result for term in terms)])
    dimensions = _solve_conditions([*required, *collector.preferred], len(values))
    residuals = required[:, : len(values)] @ dimensions + required[:, len(values) :]
    # 20*log10(x) and 10**(x/20) convert to and from decibels, the first entry of a unit's dimension vector.
    if any(factor.function in ("log10", "pow") for factor in formula.iter_factors()):
        residuals = residuals[:, 1:]
    return DimensionalAnalysis(
        dimensions.round(EXPONENT_DECIMALS), not residuals.round(EXPONENT_DECIMALS).any()
    )


def find_absolute_parameters(
    formula: Formula, columns: Collection[str], is_result_absolute: bool
) -> list[bool]:
    """Mark the parameters that are values on a scale with an arbitrary origin, and not differences.

    `columns` are on that scale. An expression's weight is how far it moves when the origin moves by 1:
    1 for a value and 0 for a difference. Weights add in a sum, and factors and arguments have none.
    """
    parameter_count = len(get_parameter_values(formula))
    basis = np.eye(parameter_count + 1)
    zero = np.zeros(parameter_count + 1)
    conditions: list[Floats] = []

    def weigh_sum(expression: Formula) -> Floats:
        return sum(map(weigh_term, expression.terms), zero)

    def weigh_term(term: Term) -> Floats:
        weights = [weigh_factor(factor) for factor in term.factors]
        is_free = type(term.coefficient) is Free
        if is_free:
            weights.append(basis[int(term.coefficient)])
        if len(weights) == 1 and all(
            type(each.power) is not Free and each.power == 1 for each in term.factors
        ):
            return weights[0] if is_free else term.coefficient * weights[0]
        conditions.extend(weights)
        return zero

    def weigh_factor(factor: Factor) -> Floats:
        if factor.kind == VARIABLE:
            return basis[-1] if factor.name in columns else zero
        if factor.kind == NAMED_PARAMETER:
            return basis[int(factor.value)]
        arguments = [weigh_sum(argument) for argument in factor.args]
        weight = zero
        if factor.kind == BRACKET or factor.function in ("min", "max"):
            weight = max(arguments, key=np.count_nonzero)
        conditions.extend(argument - weight for argument in arguments)
        return weight

    indexed = index_parameters(formula)
    result_condition = weigh_sum(indexed) - (basis[-1] if is_result_absolute else zero)
    is_absolute = _solve_conditions([result_condition, *conditions], parameter_count)[:, 0] != 0
    # If no term supplies the result's origin, as in a*exp(-t) + b*(1 - exp(-t)), the coefficients do.
    if is_result_absolute and np.array_equal(result_condition, -basis[-1]):
        for term in indexed.terms:
            is_absolute[[int(factor.value) for factor in term.factors if factor.kind == NAMED_PARAMETER]] = (
                True
            )
            if type(term.coefficient) is Free:
                is_absolute[int(term.coefficient)] = True
    return is_absolute.tolist()


def _solve_conditions(conditions: Sequence[Floats], unknown_count: int) -> Floats:
    """Solve by Gauss-Jordan elimination in order, skipping each condition that contradicts earlier ones."""
    pivots: dict[int, Floats] = {}
    for condition in conditions:
        for index, row in pivots.items():
            condition = condition - condition[index] * row
        nonzero = np.flatnonzero(condition[:unknown_count].round(EXPONENT_DECIMALS))
        if len(nonzero):
            pivot = int(nonzero[0])
            condition = condition / condition[pivot]
            pivots = {index: row - row[pivot] * condition for index, row in pivots.items()}
            pivots[pivot] = condition
    solution = np.zeros((unknown_count, len(conditions[0]) - unknown_count))
    for index, row in pivots.items():
        solution[index] = -row[unknown_count:]
    return solution


class _ConditionCollector:
    """Visits a formula from `index_parameters`. Each visit returns the dimension of its subexpression."""

    def __init__(self, values: list[float], variables: Mapping[str, Floats], basis_size: int) -> None:
        self._values = values
        self._variables = variables
        self._zero = np.zeros(len(values) + basis_size)
        self.required: list[Floats] = []
        self.preferred: list[Floats] = []

    def visit_terms(self, formula: Formula) -> list[Floats]:
        return [self._visit_term(term) for term in formula.terms] or [self._zero]

    def _require_equal(self, dimensions: list[Floats]) -> Floats:
        self.required += [dimension - dimensions[0] for dimension in dimensions[1:]]
        return dimensions[0]

    def _visit_term(self, term: Term) -> Floats:
        dimension = self._visit_parameter(term.coefficient) if type(term.coefficient) is Free else self._zero
        for factor in term.factors:
            power = self._values[int(factor.power)] if type(factor.power) is Free else factor.power
            dimension = dimension + float(power) * self._visit_base(factor)
        return dimension

    def _visit_base(self, factor: Factor) -> Floats:
        if factor.kind == VARIABLE:
            return np.concatenate([np.zeros(len(self._values)), self._variables[factor.name]])
        if factor.kind == NAMED_PARAMETER:
            return self._visit_parameter(factor.value)
        arguments = [self._require_equal(self.visit_terms(argument)) for argument in factor.args]
        if factor.kind == BRACKET or OPERATORS[factor.name].is_homogeneous:
            root = 1 if factor.kind == BRACKET else round(1 / OPERATORS[factor.name].degree)
            return self._require_equal(arguments) / root
        if factor.name == "pow" and (power := self._evaluate_constant(factor.args[1])) is not None:
            self.required.append(arguments[1])
            self.preferred.append(arguments[0])
            return float(power) * arguments[0]
        # A change of unit only shifts a logarithm, as in a pH or a magnitude.
        (self.preferred if OPERATORS[factor.name].is_logarithm else self.required).extend(arguments)
        return self._zero

    def _visit_parameter(self, index: float) -> Floats:
        return np.eye(1, len(self._zero), int(index))[0]

    def _evaluate_constant(self, formula: Formula) -> float | None:
        values = [self._values[int(index)] for index in get_parameter_values(formula)]
        try:
            return to_number(erase_parameter_names(replace_parameter_values(formula, values)))
        except UNDEFINED_ERRORS:
            return None
