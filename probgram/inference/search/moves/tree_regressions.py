"""Linear regressions to which the compiled search adds one subexpression: for a sum, and for a product.

Simple terms are in the regression from the start, so that a subexpression is judged only by what they
cannot imitate. High powers of single columns take up any additively separable part, and the columns'
logarithms any power law. Backward elimination then drops those that the subexpression makes redundant.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
    replace_coefficient,
)
from probgram.expression.cursor import make_free_product
from probgram.expression.tree import Formula, Free, Term
from probgram.grammar.scientific import EXPONENTS
from probgram.inference.search.elimination import eliminate_terms
from probgram.inference.search.flat.conversion import make_absolute
from probgram.inference.search.flat.engine import PRECISION
from probgram.inference.search.moves.stepwise import StepwiseRegression
from probgram.inference.search.scan import ScanSite
from probgram.inference.search.subsample import Subsample

EXPONENT_TOLERANCE = 1e-3  # within which an exponent is taken for one that the grammar has


class Regressor(NamedTuple):
    values: Floats
    build_term: Callable[[float], Term] | None  # from its coefficient; None for a derivative by a parameter


@dataclass(frozen=True, eq=False)
class TreeRegression:
    """A regression of `target` on terms or, if it `is_logarithmic`, on the logarithms of factors."""

    sample: Subsample
    target: Floats  # times `weights`
    weights: Floats
    is_logarithmic: bool
    assemble_formula: Callable[[list[Term]], Formula]
    regressors: Sequence[Regressor]

    @classmethod
    def for_sum(cls, sample: Subsample, outer: StepwiseRegression, terms: Sequence[Term]) -> TreeRegression:
        regressors = [regressor for term in terms for regressor in _list_term_regressors(sample, term)]
        return cls(
            sample,
            outer.target,
            outer.weights,
            False,
            lambda kept: outer.wrap_sum(make_sum(kept)),
            regressors,
        )

    @classmethod
    def for_product(cls, sample: Subsample, factors: Sequence[Term], rates: Sequence[Term]) -> TreeRegression:
        """The product has a power of each of `factors`, and an exponential of each of `rates`."""
        y = sample.evidence.response
        # As the noise would weight the rows, but no fewer than half of them count in full.
        weights = np.minimum(np.abs(y) * np.maximum(sample.noise.weights, 1 / np.median(np.abs(y))), 1.0)
        regressors = [Regressor(np.ones(len(y)), lambda _: ONE)]
        regressors += [
            regressor for factor in factors for regressor in _list_factor_regressors(sample, factor)
        ]
        regressors += [Regressor(sample.evaluate_terms(u), partial(_build_exponential, u)) for u in rates]
        target = np.log(np.abs(y), where=y != 0, out=np.zeros(len(y))) * weights
        return cls(sample, target, weights, True, partial(_scale_product, sample), regressors)

    def make_site(self) -> ScanSite:
        return ScanSite(self.weights, self.target, self._make_design(self.regressors)[1])

    def list_parts(self, subexpression: Formula) -> list[Term]:
        """List the terms of `subexpression`, or its factors if the regression is logarithmic."""
        if not self.is_logarithmic:
            return list(subexpression.terms)
        return [make_term(1.0, [factor]) for factor in make_power(subexpression).factors]

    def build_formula(self, subexpression: Formula) -> Formula:
        """Add `subexpression` to the regression, and build what backward elimination leaves."""
        sample, config = self.sample, self.sample.config
        list_regressors = _list_factor_regressors if self.is_logarithmic else _list_term_regressors
        added = [each for part in self.list_parts(subexpression) for each in list_regressors(sample, part)]
        regressors, design = self._make_design([*self.regressors, *added])
        if not regressors:
            raise ValueError("no regressor is defined on every row")
        # The later of two equivalent regressors is dropped, and a derivative before any term.
        penalties = config.tree_regressor_penalty * (1 + np.arange(len(regressors)) / 100)
        penalties[[regressor.build_term is None for regressor in regressors]] *= 2
        kept, coefficients = eliminate_terms(design, self.target, penalties, precision=PRECISION)
        builders = (regressors[index].build_term for index in kept)
        terms = [build(c) for build, c in zip(builders, coefficients.tolist(), strict=True) if build]
        if not 0 < len(terms) <= config.max_pruned_term_count:
            raise ValueError("the regression has no short solution")
        return self.assemble_formula(terms)

    def _make_design(self, regressors: Sequence[Regressor]) -> tuple[list[Regressor], Floats]:
        """Return the regressors that are defined on every row, and their weighted values."""
        design = np.array([each.values for each in regressors]).reshape(-1, len(self.weights)) * self.weights
        norms = np.vecdot(design, design)
        is_usable = (norms > 0) & (norms < np.inf)
        return list(itertools.compress(regressors, is_usable)), design[is_usable]


def list_polynomial_terms(names: Sequence[str], degree: int, max_count: int) -> list[Term]:
    """List the monomials of the largest full polynomial within `degree` and `max_count`."""
    while degree and math.comb(len(names) + degree, degree) > max_count:
        degree -= 1
    return [
        make_term(1.0, list(map(make_variable, combination)))
        for order in range(degree + 1)
        for combination in itertools.combinations_with_replacement(names, order)
    ]


def _differentiate_term(sample: Subsample, term: Term) -> tuple[Floats, Floats]:
    trace = sample.evidence.compiler.differentiate_formula(make_sum([term]), sample.evidence.data.x)
    return trace.value[-1], trace.jacobian


def _list_term_regressors(sample: Subsample, term: Term) -> list[Regressor]:
    term = replace_coefficient(term, 1.0)
    values, jacobian = _differentiate_term(sample, term)
    regressor = Regressor(values, lambda coefficient: make_free_product(coefficient, term))
    return [regressor, *(Regressor(row, None) for row in jacobian)]


def _list_factor_regressors(sample: Subsample, factor: Term) -> list[Regressor]:
    def build_power(exponent: float) -> Term:
        nearest = min(EXPONENTS, key=lambda power: abs(power - exponent))
        exponent = float(nearest) if abs(nearest - exponent) < EXPONENT_TOLERANCE else Free(exponent)
        has_both_signs = base_values.min() < 0 < base_values.max()
        if has_both_signs and abs(round(exponent) - exponent) < 0.1:
            return make_power(base, float(round(exponent)))
        return make_power(make_absolute(base, base_values), exponent)

    (only,) = factor.factors
    base = make_sum([rebuild_factor(only, only.args, 1.0)])
    base_values, jacobian = _differentiate_term(sample, make_power(base))
    if only.function == "exp":
        return [Regressor(np.log(base_values), partial(_build_exponential, make_power(only.args[0])))]
    derivatives = [Regressor(row / base_values, None) for row in jacobian]
    return [Regressor(np.log(np.abs(base_values)), build_power), *derivatives]


def _build_exponential(exponent: Term, coefficient: float) -> Term:
    return make_call("exp", make_sum([make_free_product(coefficient, exponent)]))


def _scale_product(sample: Subsample, factors: list[Term]) -> Formula:
    product = make_product(*factors)
    ratios = sample.evidence.response / sample.evaluate_terms(product)
    return make_sum([make_free_product(float(np.median(ratios)), product)])
