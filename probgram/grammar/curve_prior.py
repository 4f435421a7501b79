"""The productions that put standard curves beside the scientific grammar's sums.

    Formula -> Sum | Prefactor * Curve(Argument) + Rest | Switch(Variable)
    Rest    -> nothing | Number | Curve(Argument) | Sum

A prefactor is 1 or a product, and an argument a variable or a product, as the grammar derives one.
Names that start with P_ are probabilities.
"""

import math
from enum import Enum, auto

from probgram.expression.operators import DEFAULT_FUNCTIONS, OPERATORS
from probgram.expression.standard_curves import CURVES, Family, StandardCurve
from probgram.expression.tree import Formula
from probgram.grammar.scientific import (
    P_FREE_COEFFICIENT,
    P_NEGATIVE_COEFFICIENT,
    P_NEXT_TERM,
    P_UNIT_MAGNITUDE,
    UNBRACKETED,
    ScientificPrior,
)

P_SUM, P_CURVE, P_SWITCH = 0.5, 0.49, 0.01
P_PROBABILITY_CURVE = 0.7  # that the curve of a proportion is of that family
P_LINEAR_PREDICTOR = 0.3  # that the curve of counts in several inputs is a generalized linear model
P_LOGARITHM = 0.3  # that an input enters it as its logarithm
P_VARIABLE_ARGUMENT = 0.7
P_NO_PREFACTOR = 0.6  # with several inputs; a single one leaves no other for a prefactor
SWITCH_DEGREES = (0.55, 0.35, 0.1)  # the probability that a side of a switch is a polynomial of each degree


class Rest(Enum):
    """What is added to a curve."""

    NOTHING = auto()
    NUMBER = auto()
    CURVE = auto()
    SUM = auto()


P_REST = {
    Family.TREND: {Rest.NOTHING: 1.0},
    Family.SHAPE: {Rest.NOTHING: 1.0},
    Family.PROBABILITY: {Rest.NOTHING: 1.0},
    Family.SIGNAL: {Rest.NOTHING: 0.3, Rest.NUMBER: 0.3, Rest.CURVE: 0.35, Rest.SUM: 0.05},
}
_PROBABILITY_WEIGHT = sum(curve.weight for curve in CURVES.values() if curve.family is Family.PROBABILITY)
_TOTAL_WEIGHT = sum(curve.weight for curve in CURVES.values()) - _PROBABILITY_WEIGHT
# The probability that a sum is one product with a coefficient of 1.
_P_LONE_PRODUCT = (
    math.prod(1 - p for p in (P_NEXT_TERM, UNBRACKETED.p_number, P_FREE_COEFFICIENT, P_NEGATIVE_COEFFICIENT))
    * P_UNIT_MAGNITUDE
)


def score_curve(curve: StandardCurve, is_proportion: bool, rest: Rest = Rest.NOTHING) -> float:
    """Compute the log probability of choosing `curve`, and of adding that kind of `rest` to it."""
    if curve.family is Family.PROBABILITY:
        return (
            math.log(P_PROBABILITY_CURVE * curve.weight / _PROBABILITY_WEIGHT) if is_proportion else -math.inf
        )
    p_family = 1 - P_PROBABILITY_CURVE if is_proportion else 1.0
    return math.log(p_family * curve.weight / _TOTAL_WEIGHT * P_REST[curve.family][rest])


def score_linear_predictor(input_count: int, term_count: int, logarithm_count: int) -> float:
    """Compute the log probability of such a model. Its number of inputs is uniform, from two to all."""
    choice_count = (input_count - 1) * math.comb(input_count, term_count)
    p_forms = P_LOGARITHM**logarithm_count * (1 - P_LOGARITHM) ** (term_count - logarithm_count)
    return math.log(P_CURVE * P_LINEAR_PREDICTOR * p_forms / choice_count)


def score_argument(grammar: ScientificPrior, argument: Formula) -> float:
    is_variable = argument.size == 1
    p_product = (1 - P_VARIABLE_ARGUMENT) * math.exp(grammar.log_prior(argument)) / _P_LONE_PRODUCT
    probability = p_product + is_variable * P_VARIABLE_ARGUMENT / len(grammar.names)
    return math.log(probability) if probability else -math.inf


def score_prefactor(grammar: ScientificPrior, prefactor: Formula) -> float:
    if not prefactor.variables:
        return math.log(P_NO_PREFACTOR) if len(grammar.names) > 1 else 0.0
    return math.log((1 - P_NO_PREFACTOR) / _P_LONE_PRODUCT) + grammar.log_prior(prefactor)


def allows_functions(grammar: ScientificPrior, formula: Formula) -> bool:
    """Whether `functions=` admits `formula`. The piecewise functions come with the default set."""
    has_defaults = set(DEFAULT_FUNCTIONS) <= set(grammar.functions)
    names = {factor.function for factor in formula.iter_factors()} - {"", "pow", *grammar.functions}
    return all(has_defaults and not OPERATORS[name].is_default for name in names)
