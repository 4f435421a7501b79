"""Equivalent forms of a fitted formula that are easier to snap to round numbers, or to read."""

import math
from collections.abc import Collection, Iterator
from functools import partial

from probgram.expression.constructors import (
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    replace_coefficient,
    scale_terms,
)
from probgram.expression.cursor import Move, SumCursor, drop_factors, walk_sums
from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, CALL, VARIABLE, Factor, Formula, Free, is_fixed_integer

SINUSOIDS = ("sin", "cos")
QUARTER_TURN_DIGITS = 9  # decimals to which a fixed phase must be a multiple of pi/2


def generate_bracket_normalizations(formula: Formula) -> Iterator[Move]:
    """Yield each choice of a bracket's unit coefficient, which decides whether the others are round."""
    for cursor in walk_sums(formula):
        if cursor.parent_factor and cursor.parent_factor.kind == BRACKET:
            for i, summand in enumerate(cursor.terms):
                if type(summand.coefficient) is Free:
                    yield partial(normalize_bracket, cursor, i)


def normalize_bracket(cursor: SumCursor, term_index: int) -> Formula:
    """Give the bracket's term at `term_index` the coefficient 1: a/(1 + b*x) becomes c/(d + x)."""
    assert cursor.parent_link and cursor.parent_factor
    power = cursor.parent_factor.power
    coefficient = cursor.terms[term_index].coefficient
    number_type = Free if Free in (type(coefficient), type(power)) else float
    divisor = float(coefficient) if is_fixed_integer(power) else abs(coefficient)
    inner = scale_terms(cursor.terms, number_type(1 / divisor))
    inner[term_index] = replace_coefficient(inner[term_index], float(coefficient) / divisor)
    multiplier = make_term(number_type(math.pow(divisor, power)))
    parent_cursor, i, j, _ = cursor.parent_link
    return parent_cursor.replace_factor(i, j, multiplier, make_power(make_sum(inner), power))


def generate_simplifications(formula: Formula, positive_names: Collection[str]) -> Iterator[Move]:
    """Yield forms with fewer numbers, minus signs or roots. As moves of a search they would hinder it."""
    for cursor in walk_sums(formula):
        is_bracket = cursor.parent_factor and cursor.parent_factor.kind == BRACKET
        for i, summand in enumerate(cursor.terms):
            if is_bracket and type(summand.coefficient) is not Free and abs(summand.coefficient) != 1:
                yield partial(normalize_bracket, cursor, i)
            root_indices = [j for j, f in enumerate(summand.factors) if _is_square_root(f, positive_names)]
            if len(root_indices) > 1:
                yield partial(_merge_square_roots, cursor, i, root_indices)
            for j, factor in enumerate(summand.factors):
                if not is_fixed_integer(factor.power):
                    continue
                if _get_parity(factor):
                    yield partial(_negate_argument, cursor, i, j)
                phase = _get_phase(factor)
                if phase is not None and type(phase) is not Free:
                    quarter_turns = round(phase / (math.pi / 2), QUARTER_TURN_DIGITS)
                    if quarter_turns.is_integer():
                        yield partial(_remove_phase, cursor, i, j, int(quarter_turns))


def _is_square_root(factor: Factor, names: Collection[str]) -> bool:
    is_half_power = type(factor.power) is not Free and abs(factor.power) == 0.5
    return is_half_power and factor.kind == VARIABLE and factor.name in names


def _get_parity(factor: Factor) -> int:
    """Return -1 if the base of `factor` is odd in its argument, 1 if it is even, else 0."""
    if factor.kind == CALL:
        return OPERATORS[factor.name].parity
    return -1 if factor.kind == BRACKET else 0


def _get_phase(factor: Factor) -> float | None:
    """Return the constant term in the argument of a sinusoid, or None."""
    if factor.function not in SINUSOIDS or factor.args[0].terms[-1].factors:
        return None
    return factor.args[0].terms[-1].coefficient


def _remove_phase(cursor: SumCursor, term_index: int, factor_index: int, quarter_turns: int) -> Formula:
    """Each quarter turn takes sin to cos, and cos to -sin."""
    factor = cursor.terms[term_index].factors[factor_index]
    half_turns, sinusoid_index = divmod(SINUSOIDS.index(factor.name) + quarter_turns, 2)
    sinusoid = make_call(SINUSOIDS[sinusoid_index], make_sum(factor.args[0].terms[:-1]), power=factor.power)
    sign = make_term(math.pow(-1, half_turns * factor.power))
    return cursor.replace_factor(term_index, factor_index, sign, sinusoid)


def _merge_square_roots(cursor: SumCursor, term_index: int, factor_indices: list[int]) -> Formula:
    summand = cursor.terms[term_index]
    roots = [summand.factors[j] for j in factor_indices]
    power = 0.5 if any(root.power > 0 for root in roots) else -0.5
    radicand = make_sum([make_product(*(rebuild_factor(root, (), root.power / power) for root in roots))])
    return cursor.replace_terms(
        [term_index], make_product(drop_factors(summand, *factor_indices), make_power(radicand, power))
    )


def _negate_argument(cursor: SumCursor, term_index: int, factor_index: int) -> Formula:
    factor = cursor.terms[term_index].factors[factor_index]
    negated = rebuild_factor(factor, [make_sum(scale_terms(factor.args[0].terms, -1.0))], factor.power)
    sign = make_term(math.pow(_get_parity(factor), factor.power))
    return cursor.replace_factor(term_index, factor_index, sign, negated)


def normalize_signs(formula: Formula) -> Formula:
    """Rewrite sin(-2*x) as -sin(2*x) and wrap phases into [-pi, pi], changing only free parameters."""
    terms = []
    for summand in formula.terms:
        multipliers = [make_term(summand.coefficient)]
        for factor in summand.factors:
            arguments = [normalize_signs(argument) for argument in factor.args]
            if factor.kind == CALL and is_fixed_integer(factor.power) and _get_parity(factor):
                sign = math.pow(_get_parity(factor), factor.power)
                inner = arguments[0].terms
                is_sign_absorbed = sign == 1 or type(summand.coefficient) is Free
                is_all_free = all(type(t.coefficient) is Free for t in inner)
                if is_sign_absorbed and is_all_free and inner[0].coefficient < 0:
                    arguments = [make_sum(scale_terms(inner, -1.0))]
                    multipliers.append(make_term(sign))
            if factor.function in SINUSOIDS:
                *varying, last = arguments[0].terms
                if not last.factors and type(last.coefficient) is Free:
                    arguments = [
                        make_sum([*varying, make_term(Free(math.remainder(last.coefficient, math.tau)))])
                    ]
            multipliers.append(rebuild_factor(factor, arguments, factor.power))
        terms.append(make_product(*multipliers))
    return make_sum(terms)
