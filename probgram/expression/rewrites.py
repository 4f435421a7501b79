"""Rewrites of a formula into equivalent forms, which may be shorter or enable other moves."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from probgram.expression.constructors import (
    make_monomial,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
)
from probgram.expression.cursor import Move, SumCursor, drop_factors, walk_sums
from probgram.expression.tree import BRACKET, VARIABLE, Factor, Formula, Free, Term, is_fixed_integer

type Exponents = dict[str, float]  # of a monomial, by variable name


def generate_rewrites(formula: Formula, positive_names: Collection[str]) -> Iterator[Move]:
    """Yield factorizations and expansions. Only variables in `positive_names` move in or out of a root."""
    for cursor in walk_sums(formula):
        yield from _generate_factorizations(cursor)
        for i, summand in enumerate(cursor.terms):
            for j, factor in enumerate(summand.factors):
                if factor.kind != BRACKET or type(factor.power) is Free:
                    continue
                if factor.power in (1, 2):
                    yield partial(_expand_bracket, cursor, i, j)
                for exponents in _list_extractable_monomials(summand, factor):
                    if all(
                        name in positive_names or (is_fixed_integer(factor.power) and exponent.is_integer())
                        for name, exponent in exponents.items()
                    ):
                        yield partial(_extract_monomial, cursor, i, j, exponents)


def _generate_factorizations(cursor: SumCursor) -> Iterator[Move]:
    """Yield one factorization for each set of terms that have a base in common."""
    indices_by_base: dict[tuple[str, bool], list[int]] = {}
    for i, summand in enumerate(cursor.terms):
        for signed_base in dict.fromkeys((factor.base, factor.power < 0) for factor in summand.factors):
            indices_by_base.setdefault(signed_base, []).append(i)
    for term_indices in dict.fromkeys(map(tuple, indices_by_base.values())):
        if len(term_indices) > 1:
            yield partial(_extract_common_factors, cursor, term_indices)


def _extract_common_factors(cursor: SumCursor, term_indices: Sequence[int]) -> Formula:
    """Rewrite a*f + b*f as f*(a + b). Factors that differ only in their parameters are merged."""
    summands = [cursor.terms[i] for i in term_indices]
    common_factors = []
    for factor in summands[0].factors:
        indices = [_find_matching_factor(summand, factor) for summand in summands]
        matches = [(summand, j) for summand, j in zip(summands, indices, strict=True) if j is not None]
        if len(matches) == len(summands):
            common = min((summand.factors[j] for summand, j in matches), key=lambda f: abs(f.power))
            common_factors.append(common)
            summands = [_divide_factor(summand, j, common) for summand, j in matches]
    return cursor.replace_terms(
        term_indices, make_product(make_term(1.0, common_factors), make_power(make_sum(summands)))
    )


def _find_matching_factor(summand: Term, factor: Factor) -> int | None:
    """Return the index of the first factor of `summand` with the base and the exponent's sign of `factor`."""
    for j, other in enumerate(summand.factors):
        if other.base == factor.base and other.power * factor.power > 0:
            return j
    return None


def _divide_factor(summand: Term, factor_index: int, divisor: Factor) -> Term:
    factor = summand.factors[factor_index]
    rest = drop_factors(summand, factor_index)
    if factor.key == divisor.key:
        return rest
    # Adding the negative keeps a free exponent free, which subtraction does not.
    return make_product(rest, rebuild_factor(factor, factor.args, factor.power + -divisor.power))


def _expand_bracket(cursor: SumCursor, term_index: int, factor_index: int) -> Formula:
    bracket = cursor.terms[term_index].factors[factor_index]
    rest = drop_factors(cursor.terms[term_index], factor_index)
    combinations = itertools.product(bracket.args[0].terms, repeat=int(bracket.power))
    return cursor.replace_terms(
        [term_index], *(make_product(rest, *combination) for combination in combinations)
    )


def _list_extractable_monomials(summand: Term, bracket: Factor) -> list[Exponents]:
    """List divisors for the terms of `bracket`: their monomials, and those that cancel an outer variable."""
    options = [_get_fixed_exponents(inner) for inner in bracket.args[0].terms]
    options += [{name: power} for option in options if len(option) > 1 for name, power in option.items()]
    options += [{name: -power / bracket.power} for name, power in _get_fixed_exponents(summand).items()]
    return list({tuple(option.items()): option for option in options if option}.values())


def _get_fixed_exponents(summand: Term) -> Exponents:
    return {f.name: f.power for f in summand.factors if f.kind == VARIABLE and type(f.power) is not Free}


def _extract_monomial(cursor: SumCursor, term_index: int, factor_index: int, exponents: Exponents) -> Formula:
    """Rewrite (a + b)**p as m**p * (a/m + b/m)**p, where m has `exponents`."""
    bracket = cursor.terms[term_index].factors[factor_index]
    reciprocal = make_monomial(exponents, [-power for power in exponents.values()])
    inner = make_sum(make_product(summand, reciprocal) for summand in bracket.args[0].terms)
    extracted = make_monomial(exponents, [power * bracket.power for power in exponents.values()])
    return cursor.replace_factor(term_index, factor_index, extracted, make_power(inner, bracket.power))
