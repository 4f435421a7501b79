"""The latent choice of units, as a weight on the scientific grammar's prior.

arbitrary  Each column has a unit of its own. A formula needs a free coefficient wherever a change of unit
           would change a number. Those coefficients are no choice, so they cost no prior.
coherent   The columns are in one system of units, as a textbook's are. The grammar applies as it is.
complete   They are, and every quantity of the law is a column. No number is fitted, at no cost either.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, FREE_MARK, VARIABLE, Formula, Free, Term
from probgram.grammar.rules import MAX_CACHE_SIZE
from probgram.grammar.scientific import (
    BRACKETED,
    P_FREE_COEFFICIENT,
    P_NEGATIVE_COEFFICIENT,
    P_NEGATIVE_NUMBER,
    P_UNIT_MAGNITUDE,
    UNBRACKETED,
    NumberPrior,
    get_number_prior,
)

# A coherent law has a column for each of its quantities, which a table of two columns seldom does.
P_ARBITRARY_COHERENT_COMPLETE = (0.4, 0.35, 0.25)
P_FOR_SINGLE_INPUT = (0.94, 0.05, 0.01)
MAX_LOG_ODDS = 700.0  # whose exponential is finite

type Dimension = frozenset[tuple[str, float]]  # the power of each column's unit
DIMENSIONLESS: Dimension = frozenset()
TARGET_DIMENSION: Dimension = frozenset({("", 1.0)})


class _Analysis(NamedTuple):
    dimension: Dimension
    log_odds: float  # of the prior under arbitrary units, against the grammar's; -inf if a unit matters
    needs_offset: bool = False  # whether it is the logarithm of a quantity that has a dimension


_cache: dict[str, _Analysis] = {}  # by the shape of a term


def compute_units_log_weight(formula: Formula, input_count: int) -> float:
    """Compute the log ratio of the prior, summed over the kinds of unit, to the grammar's."""
    if len(_cache) > MAX_CACHE_SIZE:
        _cache.clear()
    log_odds = _analyze_sum(formula.terms, TARGET_DIMENSION, UNBRACKETED).log_odds
    p_arbitrary, weight, p_complete = P_ARBITRARY_COHERENT_COMPLETE if input_count > 1 else P_FOR_SINGLE_INPUT
    weight += p_arbitrary * math.exp(min(log_odds, MAX_LOG_ODDS))
    if FREE_MARK not in formula.key:
        weight += p_complete * math.exp(min(-score_fixed_numbers(formula, UNBRACKETED), MAX_LOG_ODDS))
    return math.log(weight)


def score_fixed_numbers(formula: Formula, numbers: NumberPrior) -> float:
    """Compute the log probability that the grammar fixes every coefficient of `formula`."""
    return sum(
        math.log1p(-P_FREE_COEFFICIENT if term.factors else -numbers.p_free)
        + sum(
            score_fixed_numbers(argument, get_number_prior(factor))
            for factor in term.factors
            for argument in factor.args
        )
        for term in formula.terms
    )


def _analyze_sum(terms: Sequence[Term], required: Dimension | None, numbers: NumberPrior) -> _Analysis:
    """Without a `required` dimension, the sum takes that of its first term with a fixed coefficient."""
    parts = [_cache.get(term.shape) or _analyze_term(term) for term in terms]
    log_odds = sum(part.log_odds for part in parts)
    if required is None:
        pivot = next((i for i, term in enumerate(terms) if type(term.coefficient) is not Free), None)
        required = DIMENSIONLESS if pivot is None else parts[pivot].dimension
        if pivot is not None and any(part.dimension != required for part in parts):
            log_odds += _score_pivot(terms[pivot], numbers)
    has_offset = any(not term.factors and type(term.coefficient) is Free for term in terms)
    for term, part in zip(terms, parts, strict=True):
        if part.needs_offset and not (has_offset and len(term.factors) == 1):
            log_odds = -math.inf
        elif part.dimension != required:
            p_free = P_FREE_COEFFICIENT if term.factors else numbers.p_free
            log_odds -= math.log(p_free) if type(term.coefficient) is Free else math.inf
    return _Analysis(required, log_odds)


def _analyze_term(term: Term) -> _Analysis:
    powers: Counter[str] = Counter()
    log_odds, needs_offset = 0.0, False
    for factor in term.factors:
        inner = [summand for argument in factor.args for summand in argument.terms]
        if factor.kind == VARIABLE:
            base = _Analysis(frozenset({(factor.name, 1.0)}), 0.0)
        elif factor.kind == BRACKET:
            base = _analyze_sum(inner, None, BRACKETED)
        elif (operator := OPERATORS[factor.name]).is_homogeneous:
            base = _analyze_sum(inner, None, UNBRACKETED)
        elif operator.is_logarithm and any(type(summand.coefficient) is not Free for summand in inner):
            base = _analyze_sum(inner, None, UNBRACKETED)
            needs_offset |= bool(base.dimension)
            log_odds -= math.inf if base.dimension and factor.power != 1 else 0.0
            base = base._replace(dimension=DIMENSIONLESS)
        else:
            base = _analyze_sum(inner, DIMENSIONLESS, UNBRACKETED)
        log_odds += base.log_odds
        for name, power in base.dimension:  # a fitted power of a unit is a unit of its own
            powers.update({f"{name}^": power} if type(factor.power) is Free else {name: power * factor.power})
    dimension = frozenset((name, power) for name, power in powers.items() if power)
    return _cache.setdefault(term.shape, _Analysis(dimension, log_odds, needs_offset))


def _score_pivot(term: Term, numbers: NumberPrior) -> float:
    """One coefficient of a bracket with free ones is redundant, so fixing it at 1 is no choice either."""
    if term.coefficient != 1:
        return 0.0
    if term.factors:
        return -math.log((1 - P_FREE_COEFFICIENT) * (1 - P_NEGATIVE_COEFFICIENT) * P_UNIT_MAGNITUDE)
    return -math.log((1 - numbers.p_free) * (1 - P_NEGATIVE_NUMBER) * P_UNIT_MAGNITUDE)
