"""Scores proposals on a grouped problem, with the full effort only for those that could lead."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    replace_coefficient,
)
from probgram.expression.cursor import SumCursor, drop_factors, walk_sums
from probgram.expression.parameters import free_coefficients, get_parameter_values
from probgram.expression.rewrites import generate_rewrites
from probgram.expression.tree import Formula, Free
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet, deduplicate_candidates
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Candidate, Problem
from probgram.runtime.deadline import Deadline

BEST_COUNT = 6  # candidates whose pooling and neighbours are always explored
MAX_PARAMETER_COUNT = 12
MAX_FREED_COUNT = 12  # of a round's proposals, which are also scored with every coefficient free
MAX_POOLING_GAIN = 2.0  # nats for each parameter: about what it costs to let it vary needlessly
COMPETITION_WINDOW = 5.0  # nats behind the best candidate


class GroupedCandidates:
    def __init__(self, problem: Problem, deadline: Deadline, explores_neighbours: bool) -> None:
        self._problem = problem
        self._deadline = deadline
        self._explores_neighbours = explores_neighbours
        self._candidates: dict[str, Candidate] = {}
        self._best: Candidate | None = None
        self._proposals: dict[str, Candidate] = {}  # which hold the values of a template's parameters
        self._explored_keys: set[str] = set()

    def add_proposals(self, proposals: Sequence[Candidate]) -> None:
        """Add a surrogate's candidates, best first."""
        for rank, proposal in enumerate(proposals):
            self._proposals.setdefault(proposal.key, proposal)
            self.add_formulas([proposal.formula])
            if self._explores_neighbours and rank < MAX_FREED_COUNT:
                self.add_formulas(_generate_free_forms(proposal.formula))
        if self._explores_neighbours:
            self.add_formulas(_generate_neighbours(proposals[0].formula))

    def add_formulas(self, formulas: Iterable[Formula]) -> None:
        """Score each new formula with its extreme poolings only."""
        for formula in formulas:
            if formula.key in self._candidates or (self._candidates and self._deadline.has_expired):
                continue
            if (
                len(get_parameter_values(formula)) <= MAX_PARAMETER_COUNT
                and self._problem.log_prior(formula) > -np.inf
            ):
                self._score_formula(formula, explores_pooling=False)

    def explore_best(self, deadline: Deadline) -> CandidateSet:
        """Explore the pooling and add the neighbours of the best candidates, until none is new."""
        expanded_keys: set[str] = set()
        while self._candidates and not (deadline.has_expired and self._explored_keys):
            ranked = CandidateSet(self._problem.evidence, self._candidates.values())
            unexplored = [
                one
                for rank, one in enumerate(ranked)
                if one.key not in self._explored_keys
                and (rank < BEST_COUNT or _could_compete(one, ranked.best))
            ]
            unexpanded = [one for one in ranked[:BEST_COUNT] if one.key not in expanded_keys]
            if unexplored:
                self._explored_keys.add(unexplored[0].key)
                self._score_formula(unexplored[0].formula, explores_pooling=True)
            elif unexpanded and self._explores_neighbours:
                expanded_keys.add(unexpanded[0].key)
                self.add_formulas(_generate_neighbours(unexpanded[0].formula))
            else:
                break
        return deduplicate_candidates(self._problem.evidence, self._candidates.values())

    def _score_formula(self, formula: Formula, explores_pooling: bool) -> None:
        likelihood = self._best.fit.likelihood.name if self._best else None
        min_score = self._best.score - LOG_POSTERIOR_WINDOW if self._best else -np.inf
        config = FitConfig(
            explores_choices=explores_pooling,
            first_likelihood=likelihood,
            min_log_evidence=min_score - self._problem.log_prior(formula),
            deadline=self._deadline,
        )
        candidate = self._problem.score(formula, config, self._proposals.get(formula.key))
        if candidate.law is not None:
            self._candidates[formula.key] = candidate
            if self._best is None or candidate.score > self._best.score:
                self._best = candidate


def _could_compete(candidate: Candidate, best: Candidate) -> bool:
    """Whether exploring its pooling could give `candidate` an appreciable probability."""
    gain = MAX_POOLING_GAIN * len(get_parameter_values(candidate.formula))
    return candidate.score + gain > best.score - COMPETITION_WINDOW


def _generate_free_forms(formula: Formula) -> Iterator[Formula]:
    """One group's coefficients may be round, or its offset zero, where another's are not."""
    with contextlib.suppress(*UNDEFINED_ERRORS):
        free_formula = free_coefficients(formula)
        yield free_formula
        yield make_sum([*free_formula.terms, make_term(Free(0.0))])


def _generate_neighbours(formula: Formula) -> Iterator[Formula]:
    """Free one number, add an offset, drop one term, or rewrite: each changes what groups can share."""
    moves = list(generate_rewrites(formula, ()))
    for cursor in walk_sums(formula):
        moves.append(partial(cursor.replace_terms, [], make_term(Free(0.0))))
        for index, part in enumerate(cursor.terms):
            if len(cursor.terms) > 1:
                moves.append(partial(cursor.replace_terms, [index]))
            moves.append(
                partial(cursor.replace_terms, [index], replace_coefficient(part, Free(part.coefficient)))
            )
            moves += [partial(_free_exponent, cursor, index, j) for j in range(len(part.factors))]
    for move in moves:
        with contextlib.suppress(*UNDEFINED_ERRORS):
            yield move()


def _free_exponent(cursor: SumCursor, term_index: int, factor_index: int) -> Formula:
    part = cursor.terms[term_index]
    factor = part.factors[factor_index]
    free_power = rebuild_factor(factor, factor.args, Free(factor.power))
    return cursor.replace_terms([term_index], make_product(drop_factors(part, factor_index), free_power))
