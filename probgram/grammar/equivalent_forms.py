"""Equivalent forms of a formula: brackets expanded or negated, and common factors extracted."""

import contextlib
from collections.abc import Iterable, Iterator

from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    scale_terms,
)
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    map_factors,
    replace_parameter_values,
)
from probgram.expression.tree import BRACKET, NAMED_PARAMETER, Factor, Formula, Free, Term, is_fixed_integer
from probgram.runtime.seeds import make_rng

MAX_FORMS = 100  # the search stops once it has this many
MAX_REWRITTEN_SIZE = 60  # a larger formula is not rewritten
MAX_VALUE_ATTEMPTS = 30  # draws of parameter values at which the formula may be defined


def generate_equivalent_forms(formula: Formula) -> list[Formula]:
    """List forms without named parameters. A nowhere defined formula has none."""
    return close_under_rewrites(_generate_unnamed_forms(formula))


def close_under_rewrites(formulas: Iterable[Formula]) -> list[Formula]:
    """Search breadth-first for the forms of `formulas`. They keep their parameters' values."""
    forms = list(dict.fromkeys(formulas))
    keys = set(map(compute_equivalence_key, forms))
    for form in forms:  # the list is also the queue
        if len(forms) >= MAX_FORMS or form.size > MAX_REWRITTEN_SIZE:
            break
        with contextlib.suppress(*UNDEFINED_ERRORS):
            rewrites = dict.fromkeys(_rewrite_once(form))
            known = set(forms)
            # Expanding a bracket may duplicate a parameter, which gives a different formula.
            forms += [new for new in rewrites if new not in known and compute_equivalence_key(new) in keys]
    return forms


def _generate_unnamed_forms(formula: Formula) -> Iterator[Formula]:
    """Any parameter values will do that keep subexpressions such as 1/(a - b) and acos(a) defined."""
    rng, count = make_rng(0), len(get_parameter_values(formula))
    for convert in (erase_parameter_names, lambda named: map_factors(named, _erase_name)):
        for _ in range(MAX_VALUE_ATTEMPTS):
            with contextlib.suppress(*UNDEFINED_ERRORS):
                yield convert(replace_parameter_values(formula, rng.lognormal(size=count)))
                break


def _erase_name(factor: Factor, args: list[Formula]) -> Term:
    """Make a named parameter free, but keep x**y and log10, which a `TextGrammar` may derive."""
    return (
        make_term(Free(factor.value))
        if factor.kind == NAMED_PARAMETER
        else rebuild_factor(factor, args, factor.power)
    )


def _rewrite_once(formula: Formula) -> Iterator[Formula]:
    for i, summand in enumerate(formula.terms):
        others = formula.terms[:i] + formula.terms[i + 1 :]
        for j, factor in enumerate(summand.factors):
            cofactor = make_term(summand.coefficient, summand.factors[:j] + summand.factors[j + 1 :])
            if factor.kind == BRACKET and is_fixed_integer(factor.power) and factor.power > 0:
                multiplier = make_product(cofactor, make_power(factor.args[0], factor.power - 1))
                yield make_sum(
                    [*others, *(make_product(multiplier, inner) for inner in factor.args[0].terms)]
                )
            if factor.kind == BRACKET and is_fixed_integer(factor.power) and factor.power % 2:
                negated = make_power(make_sum(scale_terms(factor.args[0].terms, -1.0)), factor.power)
                yield make_sum([*others, make_product(make_term(-1.0), cofactor, negated)])
            if type(factor.power) is not Free:
                yield _extract_factor(formula, factor)
            for k, argument in enumerate(factor.args):
                for new in _rewrite_once(argument):
                    args = (*factor.args[:k], new, *factor.args[k + 1 :])
                    yield make_sum(
                        [*others, make_product(cofactor, rebuild_factor(factor, args, factor.power))]
                    )


def _extract_factor(formula: Formula, common: Factor) -> Formula:
    """Extract `common` from each term that has its base with an exponent of the same sign."""
    inside, outside = [], []
    for summand in formula.terms:
        if any(factor.base == common.base and factor.power * common.power > 0 for factor in summand.factors):
            inside.append(make_product(summand, rebuild_factor(common, common.args, -common.power)))
        else:
            outside.append(summand)
    return make_sum([*outside, make_product(make_term(1.0, [common]), make_power(make_sum(inside)))])
