"""Initial formulas of the form prefactor * outer_function(P/Q), with short sums P and Q of library terms.

Written as P - z*Q = 0, the model z = P/Q is linear in every coefficient, so no step needs a nonlinear fit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import make_power, make_product, make_sum
from probgram.expression.cursor import Move
from probgram.expression.tree import Formula, Term
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.moves.stepwise import StepwiseRegression, list_regressions, shuffle_tail
from probgram.inference.search.scan import ScanSite
from probgram.inference.search.term_library import TermLibrary
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky

CONSTANT_TERM_INDEX = 0
RELATIVE_FLOOR = 1e-12  # of the normal matrix's diagonal, and of the target's sum of squares

type _Support = tuple[tuple[int, ...], tuple[int, ...]]  # the library indices of P's terms, and of Q's


class _RationalFit(NamedTuple):
    penalized_loss: float
    support: _Support
    coefficients: Floats  # of the library's normalized values: P's, then Q's
    values: Floats  # P/Q
    denominator_values: Floats


def generate_rational_starts(
    library: TermLibrary, prefactors: Sequence[Term], rng: np.random.Generator
) -> Iterator[Move]:
    """Yield, for each prefactor, ratios alone and under random outer functions."""
    sample, config = library.sample, library.config
    for prefactor in prefactors:
        regressions = list_regressions(sample, prefactor)
        names = sorted(sample.columns.keys() - make_sum([prefactor]).variables)
        if regressions and names:
            yield from _RationalRegression(regressions[0], library, config).prune_polynomials(names)
        for regression in shuffle_tail(regressions, rng)[: 1 + config.rational_outer_function_count]:
            yield from _RationalRegression(regression, library, config).generate_forward_stages()


@dataclass(frozen=True)
class _RationalRegression:
    linearization: StepwiseRegression  # gives the target z, its weights, the prefactor and the outer function
    library: TermLibrary
    config: SearchConfig

    def generate_forward_stages(self) -> Iterator[Move]:
        """Add one term at a time to P or Q, drop any that it makes redundant, and yield each stage."""
        fit = self._fit_support(((CONSTANT_TERM_INDEX,), (CONSTANT_TERM_INDEX,)))
        max_term_count = len(fit.values) // self.config.min_rows_per_term
        visited: set[_Support] = set()
        for _ in range(self.config.rational_step_count):
            if fit.penalized_loss == math.inf or len(fit.coefficients) > max_term_count:
                return
            supports = [support for support in self._list_extensions(fit) if support not in visited]
            if not supports:
                return
            fit = self._select_best_fit(supports, fit)
            visited.add(fit.support)
            fit = self._prune_terms(fit)
            if len(fit.support[1]) > 1 and fit.penalized_loss < math.inf:
                yield partial(self._build_formula, fit)

    def prune_polynomials(self, names: Sequence[str]) -> Iterator[Move]:
        """Yield what backward elimination leaves of a ratio of two full polynomials in `names`."""
        max_term_count = len(self.linearization.target) // (2 * self.config.min_rows_per_initial_term)
        max_term_count = min(max_term_count, self.config.max_rational_term_count)
        indices = tuple(self.library.list_polynomial_terms(names, max_term_count))
        if len(indices) > 1:
            fit = self._prune_terms(self._fit_support((indices, indices)))
            if fit.penalized_loss < math.inf:
                yield partial(self._build_formula, fit)

    def _prune_terms(self, fit: _RationalFit) -> _RationalFit:
        while fit.penalized_loss < math.inf:
            numerator, denominator = fit.support
            supports = [(subset, denominator) for subset in _list_maximal_subsets(numerator)]
            supports += [(numerator, subset) for subset in _list_maximal_subsets(denominator)]
            smaller = self._select_best_fit(supports, fit)
            if smaller.penalized_loss >= fit.penalized_loss:
                break
            fit = smaller
        return fit

    def _select_best_fit(self, supports: Iterable[_Support], previous: _RationalFit) -> _RationalFit:
        fits = (self._fit_support(support, previous.denominator_values) for support in supports)
        return min(fits, key=attrgetter("penalized_loss"), default=previous)

    def _list_extensions(self, fit: _RationalFit) -> list[_Support]:
        """List the supports with one more term that the scan ranks best."""
        config, matrix = self.config, self.library.matrix
        numerator, denominator = fit.support
        slope = self.linearization.weights / fit.denominator_values
        directions = (slope, slope * fit.values)  # the derivatives by P and, up to the sign, by Q
        nuisance = np.vstack([matrix.values[list(fit.support[k])] * directions[k] for k in (0, 1)])
        residuals = self.linearization.target - self.linearization.weights * fit.values
        sites = [ScanSite(direction, residuals, nuisance) for direction in directions]
        results = matrix.scan_sites(
            sites, config.rational_terms_per_step, self.library.common_count, config.high_temperature
        )
        supports = [(tuple(sorted({*numerator, r.term_index})), denominator) for r in results[0]]
        return supports + [(numerator, tuple(sorted({*denominator, r.term_index}))) for r in results[1]]

    def _fit_support(self, support: _Support, previous_denominator: Floats | float = 1.0) -> _RationalFit:
        """Minimize |(P - z*Q)/Q'| with the mean of Q/Q' held at 1: a Sanathanan-Koerner step from Q'."""
        target, weights = self.linearization.target, self.linearization.weights
        indices = [*support[0], *support[1]]
        split = len(support[0])
        term_values = self.library.matrix.values[indices].astype(float)
        design = np.vstack([term_values[:split] * weights, term_values[split:] * -target])
        design /= previous_denominator
        normal_matrix = design @ design.T
        constraint = (term_values / previous_denominator).mean(axis=1)
        constraint[:split] = 0.0
        cholesky_factor, coefficients = np.empty_like(normal_matrix), np.empty_like(constraint)
        factorize_cholesky(normal_matrix, RELATIVE_FLOOR * normal_matrix.diagonal(), cholesky_factor)
        solve_cholesky(cholesky_factor, constraint, coefficients)
        coefficients /= coefficients @ constraint
        denominator_values = coefficients[split:] @ term_values[split:]
        values = coefficients[:split] @ term_values[:split] / denominator_values
        error = np.sum((target - weights * values) ** 2) + RELATIVE_FLOOR * (target @ target)
        loss = len(values) / 2 * np.log(error) / self.config.high_temperature
        loss += np.sum(self.library.matrix.penalties[indices] + self.config.coefficient_penalty)
        loss = loss if np.isfinite(loss) else math.inf
        return _RationalFit(loss, support, coefficients, values, denominator_values)

    def _build_formula(self, fit: _RationalFit) -> Formula:
        split = len(fit.support[0])
        terms = self.library.build_normalized_terms([*fit.support[0], *fit.support[1]], fit.coefficients)
        ratio = make_product(make_power(make_sum(terms[:split])), make_power(make_sum(terms[split:]), -1.0))
        return self.linearization.wrap_sum(make_sum([ratio]))


def _list_maximal_subsets(indices: tuple[int, ...]) -> list[tuple[int, ...]]:
    """List the non-empty subsets of `indices` with one element fewer."""
    return [indices[:i] + indices[i + 1 :] for i in range(len(indices))] if len(indices) > 1 else []
