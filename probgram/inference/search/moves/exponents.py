"""Frees a formula's exponents, so that one fit finds them all, and rounds them to half-integers again."""

import math
from collections.abc import Mapping

import numpy as np

from probgram.expression.constructors import (
    ONE,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
)
from probgram.expression.parameters import index_parameters
from probgram.expression.tree import VARIABLE, Formula, Free, Term
from probgram.fitting.fit import Fit
from probgram.grammar.scientific import EXPONENTS
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.subsample import Subsample

MIN_ERROR = 1e-9
MIN_VARIANCE = 1e-20  # after conditioning on other exponents


def relax_exponents(
    formula: Formula, names: list[str], probability: float, rng: np.random.Generator
) -> Formula:
    """Give each term, with `probability`, a free exponent on every column in `names`.

    A term with a fixed coefficient is skipped, as the term around its bracket can do the same.
    """
    free_monomial = make_term(1.0, [make_variable(name, Free(0.0)) for name in names])

    def relax_term(summand: Term) -> Term:
        nested = [rebuild_factor(f, list(map(relax_sum, f.args)), f.power) for f in summand.factors if f.args]
        leaves = make_term(summand.coefficient, [factor for factor in summand.factors if not factor.args])
        is_selected = type(summand.coefficient) is Free and rng.random() < probability
        return make_product(leaves, *nested, free_monomial if is_selected else ONE)

    def relax_sum(inner: Formula) -> Formula:
        return make_sum(map(relax_term, inner.terms))

    return relax_sum(formula)


def list_free_exponents(formula: Formula) -> list[Free]:
    return [factor.power for factor in formula.iter_factors() if type(factor.power) is Free]


def round_exponents(
    fit: Fit,
    sample: Subsample,
    confidence: float = 1.0,
    fraction: float = 1.0,
    max_distance: float = math.inf,
) -> Formula:
    """Fix `fraction` of the free exponents of `fit` at half-integers, the most precise first.

    Each rounding conditions the Gaussian posterior of the others. Standard errors are divided by
    `confidence`, since a misspecified formula understates them. An exponent stays free if it is more than
    `max_distance` standard errors from its half-integer, or if the grammar lacks that value.
    """
    config = sample.config
    indexed = index_parameters(fit.formula)
    indices = sorted(map(int, list_free_exponents(indexed)))
    means = fit.parameters[indices]
    errors = np.nan_to_num(fit.errors[indices] / confidence, nan=config.max_exponent_error)
    errors = np.clip(errors, MIN_ERROR, config.max_exponent_error)
    covariance = fit.correlations[np.ix_(indices, indices)] * np.outer(errors, errors)
    is_fixed, is_visited = np.zeros((2, len(indices)), bool)
    for _ in range(math.ceil(fraction * len(indices))):
        k = int(np.argmin(np.where(is_visited, np.inf, np.diag(covariance))))
        is_visited[k] = True
        variance = max(float(covariance[k, k]), MIN_VARIANCE)
        value = _select_round_value(float(means[k]), variance, config)
        if abs(value - means[k]) > max_distance * math.sqrt(variance) or (value and value not in EXPONENTS):
            continue
        shifts = covariance[k] / variance * (value - means[k])
        shifts = np.clip(shifts, -config.max_exponent_shift, config.max_exponent_shift)
        means = np.where(is_fixed, means, means + shifts)
        covariance = covariance - np.outer(covariance[k], covariance[k]) / variance
        means[k] = value
        is_fixed[k] = True
    exponents = {indices[k]: mean if is_fixed[k] else Free(mean) for k, mean in enumerate(means.tolist())}
    return _replace_exponents(fit.formula, indexed, exponents, sample.log_means)


def _select_round_value(mean: float, variance: float, config: SearchConfig) -> float:
    """Return the most probable of 0, the nearest integer and the nearest half-integer."""

    def compute_neg_log_posterior(value: float) -> float:
        loss = (value - mean) ** 2 / (2 * max(variance, config.min_exponent_variance))
        if value != 0:
            loss += config.nonzero_exponent_penalty
        if not value.is_integer():
            loss += config.half_exponent_penalty
        return loss

    return min((0.0, float(round(mean)), round(2 * mean) / 2), key=compute_neg_log_posterior)


def _replace_exponents(
    formula: Formula, indexed: Formula, exponents: Mapping[int, float], log_means: Mapping[str, float]
) -> Formula:
    """Set each free exponent to `exponents[index]`, where `indexed` is `index_parameters(formula)`.

    Each coefficient is adjusted so that its term keeps its value at the columns' geometric means.
    """
    terms = []
    for summand, indexed_term in zip(formula.terms, indexed.terms, strict=True):
        multipliers = [make_term(summand.coefficient)]
        for factor, indexed_factor in zip(summand.factors, indexed_term.factors, strict=True):
            is_free = type(factor.power) is Free
            power = exponents[int(indexed_factor.power)] if is_free else factor.power
            argument_pairs = zip(factor.args, indexed_factor.args, strict=True)
            arguments = [_replace_exponents(*pair, exponents, log_means) for pair in argument_pairs]
            multipliers.append(rebuild_factor(factor, arguments, power))
            if is_free and factor.kind == VARIABLE:
                log_correction = (float(factor.power) - float(power)) * log_means.get(factor.name, 0.0)
                multipliers.append(make_term(Free(math.exp(log_correction))))
        terms.append(make_product(*multipliers))
    return make_sum(terms)
