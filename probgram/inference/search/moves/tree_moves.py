"""Moves that run the compiled search for one subexpression: a term, a factor, or a part of a formula."""

import contextlib
import itertools
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial

import numpy as np

from probgram.expression.constructors import (
    ONE,
    UNDEFINED_ERRORS,
    make_power,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
)
from probgram.expression.cursor import Move, make_free_product
from probgram.expression.tree import Formula, Term
from probgram.inference.search.moves.insertion_moves import draw_insertions
from probgram.inference.search.moves.stepwise import list_regressions, shuffle_tail
from probgram.inference.search.moves.tree_regressions import TreeRegression, list_polynomial_terms
from probgram.inference.search.moves.tree_sites import SiteSearcher
from probgram.inference.search.sensitivities import NodeSensitivities

# The degrees of the polynomial in a sum, the usual one first. Repeats are weights.
PRECISE_DEGREES, ROUGH_DEGREES = (3, 3, 2, 2, 1, 1, 0), (2, 0, 0, 0, 1, 1)
KNOWN_PART_COUNTS = (0, 1, 1, 1, 2)
MAX_SEPARABLE_DEGREE = 8  # of the powers of one column that stand for any function of it


class Context(Enum):
    """What a regression has beside the subexpression."""

    PLAIN = auto()  # a polynomial in a sum, or a power law in a product
    RANDOM = auto()  # also some known parts, high powers or exponentials, or an outer function
    FOLLOW_UP = auto()  # also the simplest nonlinear term of the parent, which is the likeliest to be exact


class TreeProposer:
    """Proposes `prefactor` times formulas whose new parts `searcher` finds."""

    def __init__(self, searcher: SiteSearcher, prefactor: Term, rng: np.random.Generator) -> None:
        sample = self._sample = searcher.sample
        self.searcher = searcher
        self._config, self._prefactor, self._rng = sample.config, prefactor, rng
        self._max_regressor_count = min(sample.row_count, sample.config.tree_row_count) // 2
        self._outer_regressions = shuffle_tail(list_regressions(sample, prefactor), rng)
        self._outer_indices = itertools.count()
        # The parts that earlier searches found, by whether they were factors.
        self._found_parts: dict[bool, list[Term]] = {False: [], True: []}

    def generate_sum_moves(
        self, parent: NodeSensitivities, context: Context, proposal_count: int
    ) -> Iterator[Move]:
        config, rng, names = self._config, self._rng, self.searcher.names
        if not (outers := self._outer_regressions):
            return
        is_random = context is Context.RANDOM
        outer, terms = outers[0], []
        if is_random and len(outers) > 1 and rng.random() < config.tree_outer_function_probability:
            outer = outers[1 + next(self._outer_indices) % (len(outers) - 1)]
            if not self._sample.oracle_error and rng.random() < config.tree_reweighting_probability:
                outer = outer.balance_weights()
        elif context is not Context.PLAIN:
            terms = self._select_known_parts(parent, context, is_factor=False)
        degrees = PRECISE_DEGREES if self.searcher.is_precise else ROUGH_DEGREES
        degree = degrees[rng.integers(len(degrees)) if is_random else 0]
        max_count = self._max_regressor_count - config.tree_reserved_regressor_count * len(terms)
        terms = [*list_polynomial_terms(names, degree, max_count), *terms]
        may_separate = is_random and self.searcher.is_precise and len(names) > 1
        if may_separate and rng.random() < config.tree_separability_probability:
            terms += self._draw_separable_terms(max_count - len(terms))
        regression = TreeRegression.for_sum(self._sample, outer, list(dict.fromkeys(terms)))
        found = self._search_regression(regression, parent, context, proposal_count)
        if outer is outers[0]:
            self._found_parts[False] += [part for each in found for part in regression.list_parts(each)]
        yield from _list_regression_moves(regression, found)

    def generate_product_moves(
        self, parent: NodeSensitivities, context: Context, proposal_count: int
    ) -> Iterator[Move]:
        factors = [make_term(1.0, [make_variable(name)]) for name in self._sample.columns]
        rates = []
        if context is not Context.PLAIN:
            factors += self._select_known_parts(parent, context, is_factor=True)
            if "exp" in self._sample.problem.grammar.functions:
                degree, max_count = int(self._rng.integers(3)), self._max_regressor_count - 2 * len(factors)
                rates = list_polynomial_terms(self.searcher.names, degree, max_count)[1:]
        regression = TreeRegression.for_product(self._sample, factors, rates)
        found = self._search_regression(regression, parent, context, proposal_count)
        self._found_parts[True] += [part for each in found for part in regression.list_parts(each)]
        yield from _list_regression_moves(regression, found)

    def generate_insertion_moves(self, parent: NodeSensitivities, proposal_count: int) -> Iterator[Move]:
        """Search for a subexpression to insert at a random site of `parent`."""
        (insertion,) = draw_insertions(parent, 1, self._rng)
        site = insertion.make_site()
        for subexpression in self.searcher.search_site(site, False, parent.fit.formula, [], proposal_count):
            values = self._sample.evidence.compute_predictions(subexpression)
            design = np.vstack([site.nuisance, site.direction * values])
            norms = np.linalg.norm(design, axis=1) + 1e-300
            with contextlib.suppress(*UNDEFINED_ERRORS):
                if np.isfinite(norms).all():
                    coefficient = np.linalg.lstsq(design.T / norms, site.target)[0][-1] / norms[-1]
                    term = make_free_product(float(coefficient), make_power(subexpression))
                    yield from insertion.make_moves(term, float(np.abs(coefficient * values).max()))

    def _search_regression(
        self, regression: TreeRegression, parent: NodeSensitivities, context: Context, proposal_count: int
    ) -> list[Formula]:
        count = self._config.tree_library_start_count
        hints = [part for parts in self._found_parts.values() for part in parts[-count:]]
        return self.searcher.search_site(
            regression.make_site(),
            regression.is_logarithmic,
            parent.fit.formula,
            hints,
            proposal_count,
            context is Context.RANDOM,
        )

    def _select_known_parts(self, parent: NodeSensitivities, context: Context, is_factor: bool) -> list[Term]:
        """Select the nonlinear terms or factors to keep: all but one of `parent`, or a few of any."""
        config, rng, formula = self._config, self._rng, parent.fit.formula
        parts = [make_term(1.0, [f]) for f in make_power(formula).factors] if is_factor else [*formula.terms]
        parts = parts if is_factor or self._prefactor == ONE else []
        is_random = context is Context.RANDOM
        is_replacement = is_random and len(parts) > 1 and rng.random() < config.tree_replacement_probability
        parts += [] if is_replacement else self._found_parts[is_factor]
        by_shape = {part.shape: part for part in parts if any(f.args or f.power % 1 for f in part.factors)}
        parts = [replace_coefficient(part, 1.0) for part in by_shape.values()]
        # A part of the law tends to be shorter than one that only imitates, but longer than a lone power.
        log_priors = np.array([self._sample.problem.log_prior(make_sum([part])) for part in parts])
        if not is_random:
            is_lone = np.array([len(part.factors) == 1 for part in parts])
            return [parts[i] for i in np.lexsort([-log_priors, is_lone])[:1]]
        order = np.argsort(-log_priors / config.known_part_scale - rng.gumbel(size=len(parts)))
        return [parts[i] for i in order[: -1 if is_replacement else rng.choice(KNOWN_PART_COUNTS)]]

    def _draw_separable_terms(self, max_count: int) -> list[Term]:
        """Draw the powers that can stand for any function of one column, for each of a few columns."""
        names = self._rng.permutation(self.searcher.names).tolist()
        names = names[: self._rng.integers(1, len(names) + 1)]
        degree = min(max_count // len(names) + 1, MAX_SEPARABLE_DEGREE)
        return [make_term(1.0, [make_variable(n, float(k))]) for n in names for k in range(1, degree + 1)]


def _list_regression_moves(regression: TreeRegression, subexpressions: list[Formula]) -> list[Move]:
    """Without a subexpression the regression may be exact already."""
    return [partial(regression.build_formula, each) for each in subexpressions or [make_sum([ONE])]]
