"""Initial formulas from stepwise regression: prefactor * outer_function(sum of library terms)."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.constructors import ONE, make_call, make_power, make_sum, make_term, make_variable
from probgram.expression.cursor import Move, make_free_product
from probgram.expression.tree import Formula, Free, Term
from probgram.inference.links import find_link
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig
from probgram.inference.search.elimination import eliminate_terms
from probgram.inference.search.scan import ScanSite
from probgram.inference.search.screening import list_usable_columns
from probgram.inference.search.subsample import Subsample
from probgram.inference.search.term_library import TermLibrary

# The outer powers, each with the floor on the normalized target that keeps its weights finite.
OUTER_POWER_FLOORS = {0.5: 0.05, -1.0: 0.0, -0.5: 0.0, 2.0: 0.0}
MIN_INVERSE_SLOPE = 0.1  # keeps the weights finite where sin or cos is flat
MAX_LOG_TARGET = 30.0  # |y| up to which exp(y) is well scaled
MAX_ANGLE_TARGET = 1.05 * math.pi  # |y| up to which y may be a noisy angle


@dataclass
class StepwiseRegression:
    """Least squares for y = prefactor * outer_function(sum), linearized by inverting `outer_function`."""

    prefactor: Term
    outer_function: Callable[[Formula], Term]
    target: Floats  # the value that the sum must have, times `weights`
    weights: Floats
    term_indices: list[int] = field(default_factory=list)  # in the library

    def make_design(self, library: TermLibrary) -> Floats:
        return library.matrix.values[self.term_indices] * self.weights

    def prune_terms(self, library: TermLibrary, is_forward: bool) -> Move:
        """Drop terms by backward elimination, and return the move that builds the resulting formula."""
        penalties = library.matrix.penalties[self.term_indices] + library.config.coefficient_penalty
        min_benefit = library.config.min_loss_decrease_per_row * len(self.target) if is_forward else 0.0
        design = self.make_design(library)
        kept, coefficients = eliminate_terms(design, self.target, penalties, min_benefit, is_forward)
        indices = self.term_indices = [self.term_indices[i] for i in kept]
        return lambda: self.wrap_sum(make_sum(library.build_normalized_terms(indices, coefficients)))

    def balance_weights(self) -> StepwiseRegression:
        """Weight the rows by the size of the sum itself, so that a pole of y cannot dominate them."""
        values = np.nan_to_num(self.target / self.weights, posinf=0, neginf=0)
        weights = (self.weights > 0) / (np.abs(values) + np.median(np.abs(values)))
        return replace(self, target=values * weights, weights=weights)

    def wrap_sum(self, inner: Formula) -> Formula:
        return make_sum([make_free_product(1.0, self.prefactor, self.outer_function(inner))])


def fit_linear_model(problem: Problem, config: SearchConfig = DEFAULT_CONFIG) -> Formula | None:
    """Fit a pruned linear model to a table that is too wide for any one local search, or return None."""
    data = problem.data
    columns = list_usable_columns(problem)
    max_count = min(len(data) // config.min_rows_per_initial_term, config.max_linear_column_count)
    if not config.max_column_count < len(columns) <= max_count:
        return None
    x = data.x[columns]
    means, ranges = x.mean(axis=1), np.ptp(x, axis=1)
    y = problem.evidence.response
    y_scale = np.abs(y).max()
    penalty = math.log(len(x)) + config.linear_column_penalty + config.coefficient_penalty
    design = (x - means[:, None]) / ranges[:, None]
    kept, slopes = eliminate_terms(design, (y - y.mean()) / y_scale, np.full(len(x), penalty))
    slopes *= y_scale / ranges[kept]
    terms = [
        make_term(Free(c), [make_variable(data.names[columns[i]])]) for i, c in zip(kept, slopes, strict=True)
    ]
    return make_sum([*terms, make_term(Free(y.mean() - slopes @ means[kept]))])


def generate_forward_selections(
    library: TermLibrary, prefactors: Sequence[Term], rng: np.random.Generator, regression_count: int
) -> Iterator[Move]:
    """Extend the first regression and random others by one term at a time, and yield every stage."""
    sample, config = library.sample, library.config
    regressions = [r for prefactor in prefactors for r in list_regressions(sample, prefactor)]
    regressions = shuffle_tail(regressions, rng)[:regression_count]
    is_restricted = rng.random() < config.stepwise_monomial_probability
    term_count = library.monomial_count if is_restricted else library.common_count
    for _ in range(min(config.max_stepwise_term_count, sample.row_count // config.min_rows_per_term)):
        sites = [ScanSite(r.weights, r.target, r.make_design(library)) for r in regressions]
        site_results = library.matrix.scan_sites(sites, 1, term_count)
        for regression, results in zip(regressions, site_results, strict=True):
            if results:
                regression.term_indices = [*regression.term_indices, results[0].term_index]
                yield regression.prune_terms(library, is_forward=True)


def generate_pruned_polynomials(library: TermLibrary, prefactor: Term) -> Iterator[Move]:
    """Yield, for each outer function, what backward elimination leaves of a full polynomial."""
    sample, config = library.sample, library.config
    prefactor_names = {factor.name for factor in prefactor.factors}
    names = [name for name in sample.columns if name not in prefactor_names]
    max_count = min(sample.row_count // config.min_rows_per_initial_term, config.max_polynomial_term_count)
    term_indices = library.list_polynomial_terms(names, max_count)
    for regression in list_regressions(sample, prefactor):
        regression.term_indices = term_indices
        move = regression.prune_terms(library, is_forward=False)
        if len(regression.term_indices) <= config.max_pruned_term_count:
            yield move


def shuffle_tail(regressions: list[StepwiseRegression], rng: np.random.Generator) -> list[StepwiseRegression]:
    """Return the first regression, which has a link or no outer function, then the others at random."""
    tail = regressions[1:]
    return regressions[:1] + [tail[i] for i in rng.permutation(len(tail))]


def list_regressions(sample: Subsample, prefactor: Term) -> list[StepwiseRegression]:
    """List an empty regression for each outer function that can be inverted on the target."""
    regressions = _generate_regressions(sample, prefactor)
    return [r for r in regressions if 0 < (r.target @ r.target) * (r.weights @ r.weights) < np.inf]


def _generate_regressions(sample: Subsample, prefactor: Term) -> Iterator[StepwiseRegression]:
    """Weight each row by the outer function's slope, so that the error approximates that in y."""
    y = sample.evidence.response
    function_names = sample.problem.grammar.functions
    prefactor_values = sample.evaluate_terms(prefactor)
    quotient = y / prefactor_values
    row_weights = sample.noise.weights * np.abs(prefactor_values)
    if prefactor == ONE and "exp" in function_names and (link := find_link(sample.evidence)):
        weights = row_weights * link.slopes
        yield StepwiseRegression(ONE, link.apply_inverse, link.response * weights, weights)
    yield StepwiseRegression(prefactor, make_power, quotient * row_weights, row_weights)

    scale = float(np.median(np.abs(quotient)) or 1.0) * (1.0 if np.median(quotient) >= 0 else -1.0)
    scaled_prefactor = make_free_product(scale, prefactor)
    scaled_weights = row_weights * abs(scale)
    normalized = quotient / scale
    if np.mean(normalized > 0) < sample.config.min_same_sign_fraction:
        weights = scaled_weights * normalized**2
        yield StepwiseRegression(
            scaled_prefactor, partial(make_power, power=-1.0), weights / normalized, weights
        )
    else:
        positive = np.maximum(normalized, 1e-30)
        for power, floor in OUTER_POWER_FLOORS.items():
            weights = scaled_weights * np.maximum(positive, floor) ** (1 - 1 / power)
            target = positive ** (1 / power) * weights
            yield StepwiseRegression(scaled_prefactor, partial(make_power, power=power), target, weights)
        if "exp" in function_names:
            weights = scaled_weights * positive
            target = np.log(positive) * weights
            yield StepwiseRegression(scaled_prefactor, partial(make_call, "exp"), target, weights)
    if prefactor == ONE:
        for name, argument, slope in _invert_functions(y):
            if name in function_names:
                weights = row_weights * slope
                yield StepwiseRegression(ONE, partial(make_call, name), argument * weights, weights)


def _invert_functions(y: Floats) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield the name, the inverse at `y` and the slope of each function whose range may hold `y`."""
    if np.abs(y).max() < MAX_LOG_TARGET:
        yield "log", np.exp(y), np.exp(-y)
    if np.abs(y).max() < MAX_ANGLE_TARGET:
        yield "asin", np.sin(y), 1 / (np.abs(np.cos(y)) + MIN_INVERSE_SLOPE)
        yield "acos", np.cos(y), 1 / (np.abs(np.sin(y)) + MIN_INVERSE_SLOPE)
        yield "atan", np.tan(y), np.cos(y) ** 2
