"""Widens the constants' errors by the uncertainty of the fixed numbers beside them.

In pi*S/(1 + c1*S), c1 is only as well known as the alternative in which pi is a fitted constant allows.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.expression.constructors import (
    make_named_parameter,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
)
from probgram.expression.grouping import name_parameters
from probgram.expression.parameters import get_named_parameters, list_parameters
from probgram.expression.printing import get_parameter_names
from probgram.expression.structure import get_structure_key, have_same_structure
from probgram.expression.tree import BRACKET, NAMED_PARAMETER, NAMED_PARAMETER_MARK, Factor, Formula, Term
from probgram.fitting.fit import Fit
from probgram.inference.include import get_grammar_form
from probgram.inference.problem import Candidate

MAX_FIT_STEPS = 20


def compute_release_probabilities(
    candidates: Sequence[Candidate], probabilities: Sequence[float]
) -> list[float]:
    """For each candidate, compute the probability, given its structure, that more coefficients are fitted."""
    forms = [get_grammar_form(candidate.formula) for candidate in candidates]
    keys = list(map(get_structure_key, forms))
    counts = [sum(not parameter.is_exponent for parameter in list_parameters(form)) for form in forms]
    results = []
    for candidate, key, count, probability in zip(candidates, keys, counts, probabilities, strict=True):
        freer = sum(
            other_probability
            for other_key, other_count, other_probability in zip(keys, counts, probabilities, strict=True)
            if other_count > count and have_same_structure(key, other_key)
        )
        is_generated = NAMED_PARAMETER_MARK not in candidate.fit.formula.key
        results.append(freer / (freer + probability) if freer and is_generated else 0.0)
    return results


def compute_errors(equation: FittedFormula) -> Floats:
    """Compute each parameter's root mean square error, over fixing the other numbers and fitting them."""
    fit, probability = equation.fit, equation.release_probability
    if not len(fit.parameters) or (other := fit_released_numbers(equation)) is None:
        return fit.errors
    names = list(get_named_parameters(other.formula))
    indices = [names.index(name) for name in get_parameter_names(fit.formula, equation.evidence.data.names)]
    other_errors = np.hypot(other.errors[indices], other.parameters[indices] - fit.parameters)
    return np.hypot(np.sqrt(1 - probability) * fit.errors, np.sqrt(probability) * other_errors)


def fit_released_numbers(equation: FittedFormula) -> Fit | None:
    """Fit the alternative, whose parameters keep their names. None if it is improbable or undetermined."""
    fit, evidence = equation.fit, equation.evidence
    if not equation.release_probability:
        return None
    released = _release_numbers(name_parameters(fit.formula, evidence.data.names), itertools.count())
    other = evidence.fit_with_likelihood(fit.likelihood, released, MAX_FIT_STEPS)
    return None if other.rank < len(other.parameters) or other.degrees_of_freedom < 1 else other


def _release_numbers(
    formula: Formula, indices: itertools.count[int], has_free_scale: bool = False
) -> Formula:
    """Multiply each term that has no parameter by one. A bracket keeps one fixed term as its scale."""

    def release_factor(factor: Factor) -> Term:
        if factor.function == "pow":
            args = [_release_numbers(factor.args[0], indices, True), factor.args[1]]
        else:
            args = [_release_numbers(argument, indices, factor.kind == BRACKET) for argument in factor.args]
        return rebuild_factor(factor, args, factor.power)

    fixed = [term for term in formula.terms if all(factor.kind != NAMED_PARAMETER for factor in term.factors)]
    terms = []
    for term in formula.terms:
        is_released = term in fixed[has_free_scale:]
        multipliers = [make_named_parameter(f"multiplier {next(indices)}")] if is_released else []
        terms.append(
            make_product(make_term(term.coefficient, multipliers), *map(release_factor, term.factors))
        )
    return make_sum(terms)
