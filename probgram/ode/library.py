"""The terms from which regressions assemble right-hand sides: monomials times simple functions."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_call,
    make_monomial,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
)
from probgram.expression.parameters import get_named_parameters, get_parameter_values
from probgram.expression.tree import FREE_MARK, VARIABLE, Formula, Free, Term
from probgram.ode.prior import SystemPrior
from probgram.ode.system import System

MAX_TERM_COUNT = 800
MAX_MONOMIAL_COUNT, MAX_DEGREE = 40, 5  # the degree is the highest that keeps to the count, and at least 2
MAX_PREFACTOR_COUNT = 10
MAX_SIMPLE_SIZE = 3  # of a function such as sin(x) or 1/x, by which those of fitted terms are multiplied
MAX_DENSE_COUNT = 4  # variables; with more, a function multiplies only its own and the state
MAX_ANGLE_RANGE = 100.0  # over a wider one, the sine of a variable is as good as random
SCALE_FACTORS = (0.015, 0.04, 0.1, 0.2, 0.35, 0.6, 1.2)  # of a variable's size, at which a saturation sets in
RATE_FACTORS = (-6.0, -2.0, 2.0)  # of the reciprocal of its range
PARAMETER_PENALTY = 3.0  # nats, for each parameter inside a term


class Family(IntEnum):
    """Nested libraries. In the largest, flexible terms crowd out the plain ones that only fit together."""

    MONOMIAL = 0
    FIXED = 1  # with functions that have no parameter
    FITTED = 2  # with those of the leading systems
    FLEXIBLE = 3


class LibraryTerm(NamedTuple):
    term: Term  # with a free coefficient of 1
    family: Family
    penalty: float  # nats


def build_library(
    columns: Mapping[str, Floats], prior: SystemPrior, state: str, fitted_terms: Iterable[Term] = ()
) -> list[LibraryTerm]:
    """List the most probable terms in the equation of `state`, with parameters on the scales of `columns`.

    The functions in `fitted_terms` join the standard ones, with the values that their parameters have.
    """
    names = list(columns)
    degree = max(
        d for d in range(2, MAX_DEGREE + 1) if d == 2 or math.comb(len(names) + d, d) <= MAX_MONOMIAL_COUNT
    )
    monomials = [
        make_monomial(names, [factors.count(name) for name in names])
        for order in range(degree + 1)
        for factors in itertools.combinations_with_replacement(names, order)
    ]
    prefactors = monomials[: math.comb(len(names) + 2, 2)]
    prefactors = prefactors if len(prefactors) <= MAX_PREFACTOR_COUNT else monomials[: len(names) + 1]
    entries = [(monomial, Family.MONOMIAL) for monomial in monomials]
    functions = list(_generate_functions(columns))
    simple = [
        term
        for term, _ in functions
        if FREE_MARK not in term.key and make_sum([term]).size <= MAX_SIMPLE_SIZE
    ]
    products = [
        (prefactor, function, family)
        for function, family in functions
        for prefactor in prefactors
        if len(names) <= MAX_DENSE_COUNT
        or make_sum([prefactor]).variables <= {state, *make_sum([function]).variables}
    ]
    for term in fitted_terms:
        if make_sum([term]).variables <= columns.keys() and not get_named_parameters(make_sum([term])):
            entries.append((term, Family.FITTED))
            if factors := [one for one in term.factors if one.kind != VARIABLE or one.power < 0]:
                products += [(one, make_term(1.0, factors), Family.FITTED) for one in (*prefactors, *simple)]
    for first, second, family in products:
        with contextlib.suppress(*UNDEFINED_ERRORS):
            entries.append((make_product(first, second), family))
    library: dict[object, LibraryTerm] = {}
    for term, family in entries:
        formula = make_sum([replace_coefficient(term, Free(1.0))])
        values = get_parameter_values(formula)
        if len(formula.terms) == 1 and (
            probability := prior.compute_term_probability(formula.terms[0], state)
        ):
            penalty = PARAMETER_PENALTY * (len(values) - 1) - math.log(probability)
            library.setdefault((formula.key, *values), LibraryTerm(formula.terms[0], family, penalty))
    return sorted(library.values(), key=lambda one: (one.family != Family.FITTED, one.penalty))[
        :MAX_TERM_COUNT
    ]


def _generate_functions(columns: Mapping[str, Floats]) -> Iterator[tuple[Term, Family]]:
    def make_argument(name: str, coefficient: float = 1.0, power: float = 1.0) -> Formula:
        return make_sum([make_term(coefficient, [make_variable(name, power)])])

    def invert_sum(term: Term) -> Term:
        return make_power(make_sum([make_term(1.0), term]), -1.0)

    angles = [name for name, values in columns.items() if np.ptp(values) < MAX_ANGLE_RANGE]
    waves = [make_call(function, make_argument(name)) for name in angles for function in ("sin", "cos")]
    pairs = itertools.combinations_with_replacement(waves, 2) if len(columns) <= MAX_DENSE_COUNT else ()
    fixed = waves + [make_product(*pair) for pair in pairs]
    for first, second in itertools.combinations(angles, 2):
        difference = make_sum([*make_argument(first).terms, *make_argument(second, -1.0).terms])
        fixed += [make_call(function, difference) for function in ("sin", "cos")]
    for name, values in columns.items():
        size, span = (
            float(one) if 1e-100 < one < 1e100 else 1.0 for one in (np.abs(values).max(), np.ptp(values))
        )
        fixed += [make_call("exp", make_argument(name, sign)) for sign in (-1.0, 1.0)]
        if values.min() > 0:
            fixed += [make_call("log", make_argument(name)), *make_argument(name, power=0.5).terms]
        fixed += (
            make_argument(name, power=-1.0).terms
            if values.min() * values.max() > 0
            else [make_call("abs", make_argument(name))]
        )
        flexible = [
            invert_sum(make_argument(name, Free((factor * size) ** -power), power).terms[0])
            for factor in SCALE_FACTORS
            for power in ((1.0, 2.0) if values.min() > -0.02 * size else (2.0,))
        ]
        for factor in RATE_FACTORS if np.abs(values).max() < 20 * span else ():
            exponential = make_call("exp", make_argument(name, Free(factor / span)))
            middle = Free(math.exp(-factor / span * (values.min() + span / 2)))
            flexible += [exponential, invert_sum(make_product(make_term(middle), exponential))]
        yield from ((term, Family.FLEXIBLE) for term in flexible)
    yield from ((term, Family.FIXED) for term in fixed)


def guess_formulas(
    template: System, indices: Iterable[int], prior: SystemPrior, uses_flows: bool
) -> dict[int, Formula]:
    """Give each equation its own decay, and as gains the known equations' losses or else the other states."""
    formulas = {}
    for index in indices:
        state = template.states[index]
        gains = prior.known_terms if uses_flows else [make_monomial([name], [1]) for name in template.states]
        terms = {
            term.shape: replace_coefficient(term, Free(1.0))
            for term in gains
            if prior.compute_term_probability(term, state)
        }
        decay = make_term(Free(-1.0), [make_variable(state)])
        formulas[index] = make_sum((terms | {decay.shape: decay}).values())
    return formulas
