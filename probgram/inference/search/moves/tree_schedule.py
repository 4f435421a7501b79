"""Selects the columns and the kind of site for each step of the compiled search."""

import math
from collections.abc import Iterator

import numpy as np

from probgram.expression.constructors import ONE, make_monomial
from probgram.expression.cursor import Move
from probgram.expression.tree import Term
from probgram.inference.search.moves.decompositions import compute_elasticities
from probgram.inference.search.moves.tree_moves import Context, TreeProposer
from probgram.inference.search.moves.tree_sites import SiteSearcher
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.deadline import Deadline

SUM, PRODUCT, INSERTION = range(3)


class TreeSchedule:
    def __init__(
        self, library: TermLibrary, step_count: int, deadline: Deadline, rng: np.random.Generator
    ) -> None:
        self._library, self._step_count, self._deadline, self._rng = library, step_count, deadline, rng
        self._sample, self._config = library.sample, library.config
        self._proposers: dict[tuple[object, ...], TreeProposer] = {}
        self._tolerance = math.exp(rng.uniform(*np.log(self._config.separability_tolerances)))
        self._plain_sites: set[tuple[int, TreeProposer]] = set()  # already searched

    def generate_moves(self, best: NodeSensitivities, parent: NodeSensitivities) -> Iterator[Move]:
        """Search at one site: a plain sum and a plain product first, then random ones about `parent`."""
        config, rng = self._config, self._rng
        proposer = self._select_proposer(best)
        proposal_count = round(math.exp(rng.uniform(*np.log(config.tree_proposal_counts))))
        untried = [kind for kind in (SUM, PRODUCT) if (kind, proposer) not in self._plain_sites]
        is_close = self._sample.compute_relative_sigma(best.fit) < config.max_imitation_sigma
        probabilities = config.tree_site_probabilities if is_close else config.poor_fit_site_probabilities
        kind = untried[0] if untried else int(rng.choice(3, p=probabilities))
        self._plain_sites.add((kind, proposer))
        context = Context.PLAIN if untried else Context.RANDOM
        if kind == INSERTION:
            return proposer.generate_insertion_moves(parent, proposal_count)
        generate = proposer.generate_sum_moves if kind == SUM else proposer.generate_product_moves
        return generate(parent, context, proposal_count)

    def generate_follow_up_moves(self, best: NodeSensitivities) -> Iterator[Move]:
        """On precise data, keep one term of `best` and try the enumerated trees for the rest of the sum."""
        proposer = self._select_proposer(best, may_separate=False)
        if proposer.searcher.is_precise:
            yield from proposer.generate_sum_moves(best, Context.FOLLOW_UP, self._config.follow_up_count)

    def _select_proposer(self, best: NodeSensitivities, may_separate: bool = True) -> TreeProposer:
        """The more columns there are, the more often those that seem separable are left out."""
        config, sample = self._config, self._sample
        names, prefactor = list(sample.columns), ONE
        sigma = sample.compute_relative_sigma(best.fit)
        probability = 1 - min(config.unseparated_column_count / len(names), 1.0)
        if may_separate and sigma < config.max_imitation_sigma and self._rng.random() < probability:
            names, prefactor = self._separate_columns(best)
        # Beside a polynomial only the last digits of a term show, which noise or a poor imitation hides.
        is_precise = sigma < config.max_precise_sigma and not sample.oracle_error
        key = (*names, prefactor, is_precise)
        if key not in self._proposers:
            searcher = SiteSearcher(
                self._library, names, is_precise, self._step_count, self._deadline, self._rng
            )
            self._proposers[key] = TreeProposer(searcher, prefactor, self._rng)
        return self._proposers[key]

    def _separate_columns(self, imitation: NodeSensitivities) -> tuple[list[str], Term]:
        """Return the columns to search among, and the power law in the others.

        An imitation has nearly the law's slopes, so a column with a constant elasticity in it is a factor.
        How constant is drawn at random, as the error of those slopes is unknown.
        """
        sample = self._sample
        names, means, deviations = compute_elasticities(imitation)
        sizes = np.linalg.norm(deviations, axis=1)
        is_separable = sizes < self._tolerance * sizes.max(initial=0.0)
        varying = [name for name, flag in zip(names, is_separable, strict=True) if not flag]
        if not (varying := [name for name in varying if name in sample.columns]):
            return list(sample.columns), ONE
        denominators = np.where([name in sample.log_columns for name in names], 2, 1)
        exponents = is_separable * np.round(denominators * means) / denominators
        return varying, make_monomial(names, exponents.tolist())
