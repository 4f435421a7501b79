"""The thousands of simple terms that the scan tries at every site: monomials, alone or times one curve."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.constructors import (
    ONE,
    make_monomial,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
    scale_terms,
)
from probgram.expression.tree import Free, Term
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.device import GridTermMatrix, ProductGrid
from probgram.inference.search.scan import PenalizedValues, TermMatrix
from probgram.inference.search.shapes import (
    BINOMIAL_SHAPES,
    MONOMIAL_SHAPES,
    OSCILLATIONS,
    Shape,
    compute_statistics,
    list_default_shapes,
)
from probgram.inference.search.subsample import Subsample

# A column's exponents, each with its penalty beyond the column's, in nats.
EXPONENT_PENALTIES = {1: 0.0, -1: 0.3, 2: 1.2, -2: 1.5, 0.5: 2.6, -0.5: 2.8, 3: 3.0, -3: 3.2, 4: 4.2, -4: 4.4}


class _Binomial(NamedTuple):
    """(x[first]**power + sign * x[second]**power) * x[third]**third_power"""

    first: int
    second: int
    sign: float
    power: float
    third: int = 0
    third_power: float = 0.0

    def compute_values(self, x: Floats) -> Floats:
        bracket = x[self.first] ** self.power + self.sign * x[self.second] ** self.power
        return bracket * x[self.third] ** self.third_power

    def build_terms(self, names: Sequence[str]) -> list[Term]:
        first = make_term(1.0, [make_variable(names[self.first], self.power)])
        second = make_term(self.sign, [make_variable(names[self.second], self.power)])
        if not self.third_power:
            return [first, second]
        bracket = make_power(make_sum([first, *scale_terms([second], Free(1.0))]))
        return [make_product(bracket, make_term(1.0, [make_variable(names[self.third], self.third_power)]))]


# A shape, its penalty, and the indices of the arguments to which it is applied.
type _CurveFamily = tuple[Shape, float, NDArray[np.intp]]


class TermLibrary:
    """The terms with the lowest penalties. These are jittered, so each local search has other rare terms.

    A term is a curve times a monomial; curve 0 and monomial 0 are both 1. `matrix` holds first the
    `monomial_count` monomials, then products up to `common_count`, and last the rare terms: curves alone.
    `breadth`, from 0 to 1, sets the jitter and the number of curves.
    """

    def __init__(self, sample: Subsample, rng: Generator, breadth: float) -> None:
        config = self.config = sample.config
        self.sample = sample
        self._names = list(sample.columns)
        self._x = np.array(list(sample.columns.values())).reshape(len(self._names), sample.row_count)
        self._column_penalty = config.column_penalty + math.log(len(self._names) + 1)
        self._exponents, monomial_penalties = self._select_monomials(rng, breadth)
        monomials = PenalizedValues(_evaluate_monomials(self._exponents, self._x), monomial_penalties)
        self.monomial_count = len(monomial_penalties)

        # A curve's argument is one of the first monomials, or a binomial.
        count = self._monomial_argument_count = min(self.monomial_count, config.argument_monomial_count)
        binomial_penalties = _enumerate_binomials(len(self._names), self._column_penalty, config)
        self._binomials = list(binomial_penalties)
        values = np.vstack([monomials.values[:count], *(b.compute_values(self._x) for b in self._binomials)])
        penalties = np.concatenate([monomial_penalties[:count], list(binomial_penalties.values())])
        families = self._select_curve_families(penalties, rng, breadth)
        self._curves, curves = _evaluate_curves(families, PenalizedValues(values, penalties))

        curve_indices, monomial_indices = self._select_products(curves, monomials, rng, breadth)
        self.common_count = self.monomial_count + len(curve_indices)
        rare_curves = np.setdiff1d(np.arange(1, len(curves.values)), curve_indices[monomial_indices == 0])
        index_pairs = np.hstack([
            [np.zeros(self.monomial_count, int), np.arange(self.monomial_count)],
            [curve_indices, monomial_indices],
            [rare_curves, np.zeros_like(rare_curves)],
        ])  # fmt: skip
        if sample.problem.device == "cpu":
            self.matrix = TermMatrix(index_pairs.shape[1], sample.row_count)
        else:
            grid = ProductGrid(sample.problem.device, curves, monomials, config)
            self.matrix = GridTermMatrix(index_pairs.shape[1], grid)
        self.matrix.append_products(curves, monomials, index_pairs)
        self._term_cache: dict[int, Term] = {}

    def build_term(self, term_index: int, scale_factor: float = 1.0) -> Term:
        """Return the term at `term_index` times `scale_factor`, with a free coefficient."""
        if term_index not in self._term_cache:
            curve_index, monomial_index = self.matrix.index_pairs[:, term_index].tolist()
            multipliers = self._build_monomial(monomial_index), self._build_curve(curve_index)
            self._term_cache[term_index] = make_product(*multipliers)
        cached = self._term_cache[term_index]
        return replace_coefficient(cached, Free(scale_factor * cached.coefficient))

    def build_normalized_terms(self, term_indices: list[int], coefficients: Floats) -> list[Term]:
        """Return the terms whose values are `coefficients` times their normalized rows of `matrix`."""
        scale_factors = coefficients / self.matrix.norms[term_indices]
        return list(map(self.build_term, term_indices, scale_factors.tolist(), strict=True))

    def list_polynomial_terms(self, names: Sequence[str], max_term_count: int) -> list[int]:
        """List the terms of the largest full polynomial in `names` that has at most `max_term_count`."""
        is_natural = (self._exponents >= 0) & (self._exponents % 1 == 0)
        is_allowed = is_natural & (np.isin(self._names, names) | (self._exponents == 0))
        degrees = np.where(is_allowed.all(axis=1), self._exponents.sum(axis=1), np.inf)
        options = range(1, self.config.max_polynomial_degree + 1)
        degree = max((option for option in options if np.sum(degrees <= option) <= max_term_count), default=0)
        return np.flatnonzero(degrees <= degree).tolist()

    def _select_monomials(self, rng: Generator, breadth: float) -> tuple[Floats, Floats]:
        """Return the monomials' exponents, one row each, and penalties, by a beam search over the columns."""
        grammar, jitter = self.sample.problem.grammar, self.config.monomial_jitter
        has_roots = (
            grammar.log_prior(make_sum([make_term(1.0, [make_variable(grammar.names[0], 0.5)])])) > -math.inf
        )
        exponents, penalties, jittered = np.zeros((1, 0)), np.zeros(1), np.zeros(1)
        for column in self._x:
            allows_root = has_roots and column.min() >= 0
            allows_division = column.all()
            options: dict[float, float] = {0.0: 0.0}
            for exponent, penalty in EXPONENT_PENALTIES.items():
                if (exponent.is_integer() or allows_root) and (exponent > 0 or allows_division):
                    options[exponent] = self._column_penalty + penalty
            option_penalties = np.array(list(options.values()))
            noise = breadth * rng.uniform(-jitter, jitter, len(options))
            noise[0] = 0.0
            grid = np.add.outer(jittered, option_penalties + noise)
            old, new = _find_smallest_cells(grid, self.config.monomial_count)
            exponents = np.column_stack([exponents[old], np.array(list(options))[new]])
            penalties = penalties[old] + option_penalties[new]
            jittered = grid[old, new]
        return exponents, penalties

    def _select_curve_families(self, penalties: Floats, rng: Generator, breadth: float) -> list[_CurveFamily]:
        """Give each allowed shape the arguments with which it is among the curves of lowest penalty."""
        config, grammar = self.config, self.sample.problem.grammar
        fraction = config.min_curve_fraction + (1 - config.min_curve_fraction) * breadth
        monomials = np.arange(1, self._monomial_argument_count)
        binomials = np.arange(self._monomial_argument_count, len(penalties))
        noise = config.oscillation_jitter * breadth * rng.gumbel(size=len(monomials))
        order = np.argsort(penalties[monomials] + noise)
        selected = monomials[order[: int(fraction * config.oscillation_argument_count)]]

        tabulated = [(shape, penalty, monomials) for shape, penalty in MONOMIAL_SHAPES.items()]
        tabulated += [(shape, penalty, binomials) for shape, penalty in BINOMIAL_SHAPES.items()]
        tabulated = [family for family in tabulated if family[0].is_allowed(grammar)]
        defaults = [(s, config.default_shape_penalty, monomials) for s in list_default_shapes(grammar)]
        jittered = penalties + breadth * rng.gumbel(size=len(penalties))
        totals = [jittered[indices] + p for shape, p, indices in tabulated + defaults for _ in shape.scales]
        cutoff = np.sort(np.concatenate(totals))[: int(fraction * config.curve_count)].max(initial=0.0)

        def apply_cutoff(families: list[_CurveFamily]) -> list[_CurveFamily]:
            return [(shape, p, indices[jittered[indices] + p <= cutoff]) for shape, p, indices in families]

        sinusoids = [(s, config.oscillation_penalty, selected) for s in OSCILLATIONS if s.is_allowed(grammar)]
        return [*apply_cutoff(tabulated), *sinusoids, *apply_cutoff(defaults)]

    def _select_products(
        self, curves: PenalizedValues, monomials: PenalizedValues, rng: Generator, breadth: float
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the curve indices and the monomial indices of the products with the lowest penalties."""
        jittered = curves.penalties + breadth * rng.gumbel(size=len(curves.penalties))
        best_curves = 1 + np.argsort(jittered[1:])[: self.config.product_curve_count]
        grid = np.add.outer(jittered[best_curves], monomials.penalties[: self.config.product_monomial_count])
        ranks, monomial_indices = _find_smallest_cells(grid, self.config.product_count)
        return best_curves[ranks], monomial_indices

    def _build_monomial(self, index: int) -> Term:
        return make_monomial(self._names, self._exponents[index].tolist())

    def _build_curve(self, index: int) -> Term:
        if not index:
            return ONE
        shape, argument_index, scale = self._curves[index - 1]
        if argument_index < self._monomial_argument_count:
            return shape.apply_to([self._build_monomial(argument_index)], scale)
        binomial = self._binomials[argument_index - self._monomial_argument_count]
        return shape.apply_to(binomial.build_terms(self._names), scale)


def _enumerate_binomials(count: int, column_penalty: float, config: SearchConfig) -> dict[_Binomial, float]:
    """Return the binomials in `count` columns with their penalties. Only differences get a third column."""
    penalties = {}
    product_penalty = 3 * column_penalty + config.binomial_factor_penalty
    third_columns = range(count if count <= config.max_binomial_factor_column_count else 0)
    for i, j in itertools.combinations(range(count), 2):
        for sign, sign_penalty in ((-1.0, 0.0), (1.0, config.binomial_sum_penalty)):
            for power, power_penalty in ((1.0, 0.0), (2.0, config.binomial_square_penalty)):
                penalties[_Binomial(i, j, sign, power)] = 2 * column_penalty + sign_penalty + power_penalty
        for k, power in itertools.product(third_columns, (1.0, -1.0)):
            if k not in (i, j):
                penalties[_Binomial(i, j, -1.0, 1.0, k, power)] = product_penalty
    return penalties


def _find_smallest_cells(grid: Floats, count: int) -> tuple[NDArray[np.intp], ...]:
    """Return the row and column indices of the `count` smallest values in `grid`, in ascending order."""
    values = grid.ravel()
    indices = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
    return np.unravel_index(indices[np.argsort(values[indices], kind="stable")], grid.shape)


def _evaluate_monomials(exponents: Floats, x: Floats) -> Floats:
    values = np.exp(exponents @ np.log(np.maximum(np.abs(x), 1e-300)))
    if (x < 0).any():
        negative_counts = (exponents % 2 == 1).astype(np.float32) @ (x < 0).astype(np.float32)
        values *= 1 - 2 * (negative_counts.astype(np.int8) & 1)
    return values


def _evaluate_curves(
    families: Sequence[_CurveFamily], arguments: PenalizedValues
) -> tuple[list[tuple[Shape, int, float]], PenalizedValues]:
    """Return each curve's shape, argument index and scale; and their values, preceded by the constant 1."""
    count = 1 + sum(len(shape.scales) * len(indices) for shape, _, indices in families)
    values, penalties = np.ones((count, arguments.values.shape[1])), np.zeros(count)
    statistics = compute_statistics(arguments.values)
    curves: list[tuple[Shape, int, float]] = []
    for shape, penalty, argument_indices in families:
        statistic_indices, multiples = zip(*shape.scales, strict=True)
        scales = (np.array(multiples) / statistics[argument_indices][:, statistic_indices]).ravel()
        indices = np.repeat(argument_indices, len(multiples))
        span = slice(1 + len(curves), 1 + len(curves) + len(scales))
        values[span] = shape.compute_values(scales[:, None] * arguments.values[indices])
        is_defined = np.isfinite(values[span].sum(axis=1))
        penalties[span] = np.where(is_defined, arguments.penalties[indices] + penalty, np.inf)
        curves += zip(itertools.repeat(shape), indices.tolist(), scales.tolist())
    return curves, PenalizedValues(values, penalties)
