"""Rewrites a fitted polynomial about the point at which it is shortest: x**2 - 6*x + 9 as (x - 3)**2."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from probgram.expression.constructors import make_power, make_sum, make_term, make_variable
from probgram.expression.cursor import Move, SumCursor, make_free_product, walk_sums
from probgram.expression.tree import VARIABLE, Factor, Formula, Free, Term, is_fixed_integer

CANCELLATION = 1e-6  # the fraction of its parts below which a coefficient counts as zero

type Polynomials = dict[Term, dict[int, float]]  # by the rest of a term, the coefficient of each power


def generate_centerings(formula: Formula) -> Iterator[Move]:
    """Yield a move for each sum that is at least quadratic in some variable, and has the power below too."""
    for cursor in walk_sums(formula):
        names = sorted({f.name for summand in cursor.terms for f in summand.factors if _is_natural_power(f)})
        if names := [name for name in names if _find_center(_group_terms(cursor.terms, name))]:
            yield partial(_center_sum, cursor, names)


def _center_sum(cursor: SumCursor, names: Sequence[str]) -> Formula:
    terms = list(cursor.terms)
    for name in names:
        polynomials = _group_terms(terms, name)
        if not (center := _find_center(polynomials)):
            continue
        shifted = make_sum([make_term(1.0, [make_variable(name)]), make_term(Free(-center))])
        terms = []
        for rest, coefficients in polynomials.items():
            for order in range(max(coefficients) + 1):
                parts = [
                    c * math.comb(k, order) * center ** (k - order)
                    for k, c in coefficients.items()
                    if k >= order
                ]
                if abs(sum(parts)) > CANCELLATION * max(map(abs, parts)):
                    terms.append(make_free_product(sum(parts), rest, make_power(shifted, float(order))))
    return cursor.replace_sum(terms)


def _is_natural_power(factor: Factor) -> bool:
    return factor.kind == VARIABLE and is_fixed_integer(factor.power) and factor.power > 0


def _group_terms(terms: Sequence[Term], name: str) -> Polynomials:
    polynomials: Polynomials = defaultdict(dict)
    for summand in terms:
        powers = [factor for factor in summand.factors if factor.name == name and _is_natural_power(factor)]
        rest = make_term(1.0, [factor for factor in summand.factors if factor not in powers])
        order = int(powers[0].power) if powers else 0
        polynomials[rest][order] = polynomials[rest].get(order, 0.0) + float(summand.coefficient)
    return polynomials


def _find_center(polynomials: Polynomials) -> float:
    """Find the shift that removes the second term of the polynomial of highest degree. 0 if there is none."""
    coefficients = max(polynomials.values(), key=max)
    degree = max(coefficients)
    if degree < 2 or not coefficients[degree]:
        return 0.0
    return -coefficients.get(degree - 1, 0.0) / (degree * coefficients[degree])
