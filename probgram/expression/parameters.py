"""A formula's parameter vector, and the rewrites that change it. Named parameters precede free numbers."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from probgram.expression.constructors import (
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    to_number,
)
from probgram.expression.tree import (
    FREE_MARK,
    NAMED_PARAMETER,
    NAMED_PARAMETER_MARK,
    Factor,
    Formula,
    Free,
    NamedPrior,
    Term,
    is_fixed_at,
)

NumberMap = Callable[[float], float]


class Parameter(NamedTuple):
    """One entry of a formula's parameter vector, whether the user named it or a grammar generated it."""

    value: float
    name: str  # empty for a generated parameter
    is_exponent: bool  # whether it is a generated exponent


def list_parameters(formula: Formula) -> list[Parameter]:
    """List the parameters of `formula` in the order of its parameter vector."""
    names = list(get_named_parameters(formula))
    factors = index_parameters(formula).iter_factors()
    exponent_indices = {int(factor.power) for factor in factors if type(factor.power) is Free}
    return [
        Parameter(float(value), names[index] if index < len(names) else "", index in exponent_indices)
        for index, value in enumerate(get_parameter_values(formula))
    ]


def index_parameters(formula: Formula) -> Formula:
    """Return `formula` with each parameter's value replaced by its index in the parameter vector."""
    return replace_parameter_values(formula, itertools.count())


def get_named_parameters(formula: Formula) -> dict[str, float]:
    """Return the value of each named parameter, in the order of the parameter vector."""
    if NAMED_PARAMETER_MARK not in formula.key:
        return {}
    return {factor.name: factor.value for factor in formula.iter_factors() if factor.kind == NAMED_PARAMETER}


def get_named_priors(formula: Formula) -> list[NamedPrior | None]:
    """Return each named parameter's own prior, in the order of the parameter vector."""
    if NAMED_PARAMETER_MARK not in formula.key:
        return []
    return list({f.name: f.prior for f in formula.iter_factors() if f.kind == NAMED_PARAMETER}.values())


def get_parameter_values(formula: Formula) -> list[float]:
    values = list(get_named_parameters(formula).values())
    _collect_free_numbers(formula, values)
    return values


def replace_parameter_values(formula: Formula, values: Iterable[float]) -> Formula:
    """Return `formula`, with the same key, holding `values` as its parameter vector."""
    remaining = iter(values)
    named = {name: float(next(remaining)) for name in get_named_parameters(formula)}
    return _fill_sum(formula, remaining, named)


def map_factors(formula: Formula, change: Callable[[Factor, list[Formula]], Term]) -> Formula:
    """Rebuild `formula` from the leaves up. `change(factor, new_arguments)` replaces each factor."""
    return make_sum(
        make_product(
            make_term(t.coefficient),
            *(change(f, [map_factors(a, change) for a in f.args]) for f in t.factors),
        )
        for t in formula.terms
    )


def map_numbers(formula: Formula, coefficient: NumberMap, power: NumberMap = lambda power: power) -> Formula:
    """Rebuild `formula` with each coefficient and exponent mapped. A term fixed at zero is dropped."""

    def map_factor(factor: Factor) -> Term:
        return rebuild_factor(
            factor, [map_numbers(a, coefficient, power) for a in factor.args], power(factor.power)
        )

    return make_sum(
        make_product(make_term(new_coefficient), *map(map_factor, summand.factors))
        for summand in formula.terms
        if not is_fixed_at(new_coefficient := coefficient(summand.coefficient), 0)
    )


def free_coefficients(formula: Formula) -> Formula:
    """Make every coefficient a parameter, except where that is redundant."""
    return map_numbers(formula, Free)


def fix_parameter(formula: Formula, index: int, value: float) -> Formula:
    """Fix the generated parameter at `index` of the parameter vector at `value`."""
    values = get_parameter_values(formula)
    values[index] = value
    named_values = list(get_named_parameters(formula).values())
    indexed = replace_parameter_values(formula, [*named_values, *range(len(named_values), len(values))])

    def restore_value(number: float) -> float:
        return values[int(number)] if type(number) is Free else number

    return map_numbers(indexed, restore_value, restore_value)


def erase_parameter_names(formula: Formula) -> Formula:
    """Convert `formula` to a grammar's form: each occurrence of a named parameter becomes a free number."""

    def erase_name(factor: Factor, args: list[Formula]) -> Term:
        if factor.kind == NAMED_PARAMETER:
            return make_term(Free(factor.value**factor.power))
        if factor.function == "log10":
            return make_power(
                make_sum([make_product(make_term(Free(math.log10(math.e))), make_call("log", *args))]),
                factor.power,
            )
        if factor.function == "pow" and to_number(args[1]) is None:
            base = to_number(args[0])
            logarithm = make_call("log", args[0] if base is None else make_sum([make_term(Free(base))]))
            return make_call(
                "exp", make_sum([make_product(logarithm, make_power(args[1]))]), power=factor.power
            )
        return rebuild_factor(factor, args, factor.power)

    return map_factors(formula, erase_name)


def _collect_free_numbers(formula: Formula, values: list[float]) -> None:
    # Innermost first, which is the order of the tape.
    for summand in formula.terms:
        if FREE_MARK in summand.shape:
            for factor in summand.factors:
                for argument in factor.args:
                    _collect_free_numbers(argument, values)
                if type(factor.power) is Free:
                    values.append(factor.power)
        if type(summand.coefficient) is Free:
            values.append(summand.coefficient)


def _fill_sum(formula: Formula, values: Iterator[float], named: Mapping[str, float]) -> Formula:
    terms = []
    for key, shape, coefficient, factors in formula.terms:
        if named or FREE_MARK in shape:
            factors = tuple([_fill_factor(factor, values, named) for factor in factors])
        terms.append(
            Term(key, shape, Free(next(values)) if type(coefficient) is Free else coefficient, factors)
        )
    return Formula(formula.key, tuple(terms))


def _fill_factor(factor: Factor, values: Iterator[float], named: Mapping[str, float]) -> Factor:
    if not named and FREE_MARK not in factor.key:
        return factor
    key, base, kind, name, args, power, _, prior = factor
    args = tuple([_fill_sum(argument, values, named) for argument in args])
    power = Free(next(values)) if type(power) is Free else power
    return Factor(key, base, kind, name, args, power, named[name] if kind == NAMED_PARAMETER else 0.0, prior)
