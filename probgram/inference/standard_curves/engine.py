"""Scores the standard curves on a problem: on a few hundred rows first, then the plausible ones on all."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np

from probgram.expression.grouping import name_parameters
from probgram.expression.parameters import get_named_parameters, get_named_priors, replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.bounded_solver import BoundedSolver
from probgram.fitting.curve_priors import find_curve_start, get_prior_bounds, resolve_curve_priors
from probgram.fitting.residuals import check_lack_of_fit, is_exact
from probgram.grammar.curve_prior import P_CURVE, P_LINEAR_PREDICTOR, P_SUM, Rest, allows_functions
from probgram.grammar.scientific import ScientificPrior
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet, deduplicate_candidates
from probgram.inference.forward.base import ROW_WISE, FitConfig
from probgram.inference.links import find_link
from probgram.inference.problem import Candidate, Problem
from probgram.inference.standard_curves.bindings import bind_column, select_bindings, select_residual_columns
from probgram.inference.standard_curves.linear_predictors import propose_linear_predictors
from probgram.inference.standard_curves.proposals import (
    NO_PREFACTOR,
    Addend,
    Proposal,
    propose_curves,
    propose_signals,
)
from probgram.inference.standard_curves.pruning import is_degenerate, select_plausible
from probgram.inference.standard_curves.switches import propose_switches
from probgram.inference.surrogates.groups import align_groups
from probgram.model.likelihoods.base import Likelihood
from probgram.model.likelihoods.counts import find_count_likelihood
from probgram.runtime.deadline import NO_DEADLINE, Deadline

SCREENING_ROW_COUNT = 256  # on which every curve is fitted
COMPARISON_ROW_COUNT = 4000  # on which the best of those are compared
MAX_RESCORED_COUNT = 8  # on more rows, or across groups
LEADING_COUNT = 10  # formulas of an engine that suggest arguments and prefactors
ADDEND_COUNT = 2  # leading curves to which a signal is added
MAX_ADDEND_PARAMETER_COUNT = 6
TIME_FRACTION, MAX_RESERVED_SECONDS = 0.06, 0.5  # of a time limit, left to the curves after an engine
GROUPED_TIME_FACTOR = 7  # on those two, as with groups no curve is scored before the engine
MIN_DEGREES_OF_FREEDOM = 2  # with fewer, one of so many curves would pass through the rows by chance
CURVE_FIT = FitConfig(max_steps=40, tolerance=1e-4)


class CurveScorer:
    """Collects the curves' candidates for one problem. It has none if the prior has no curves."""

    def __init__(self, problem: Problem) -> None:
        # The curves have their own origins.
        self._problem = problem = problem if problem.data.groups else replace(problem, forward_model=ROW_WISE)
        self._screening = problem.subsample_rows(SCREENING_ROW_COUNT)
        data = self._screening.data
        distinct_row_count = np.unique([*data.x, data.y], axis=1).shape[1] if np.ptp(data.y) else 0
        self._max_parameter_count = distinct_row_count - MIN_DEGREES_OF_FREEDOM
        self._reserved = {*problem.data.names, problem.data.target}
        counts = find_count_likelihood(problem.evidence.likelihoods.values())
        self._is_proportion = bool(counts and counts.is_probability)
        self._link = find_link(self._screening.evidence) if len(problem.grammar.names) > 1 else None
        self._candidates: dict[str, Candidate | None] = {}  # on the screening rows, by key
        self._single_keys: set[str] = set()  # of those that are one curve alone
        self._scored_columns: set[str] = set()  # whose curves and switches have all been scored
        self._resumed: list[Candidate] = []
        self._best: Candidate | None = None

    def score_single_input(self, deadline: Deadline) -> None:
        """Score the curves that need no engine's formulas: those of the only input or a linear predictor."""
        problem = self._problem
        if not problem.has_standard_curves or problem.data.groups:
            return
        self._score_linear_predictors(deadline)
        if len(problem.grammar.names) == 1:
            self._score_column(problem.grammar.names[0], deadline)
            self._score_signals(None, deadline)

    def resume_from(self, earlier: Sequence[Candidate]) -> None:
        """Refit the leading curves of an earlier result, for the case that there is no time to find them."""
        problem = self._screening
        curves = [one for one in earlier if any(get_named_priors(one.formula)) and not one.is_user_formula]
        if problem.has_standard_curves and not problem.data.groups:
            usable = [
                one
                for one in curves
                if one.formula.variables <= set(problem.grammar.names) and self._is_allowed(one.formula)
            ]
            problem = _assign_log_priors(problem, usable)
            self._resumed = [problem.score(one.formula, CURVE_FIT) for one in usable[:MAX_RESCORED_COUNT]]

    def score_around(self, found: CandidateSet, deadline: Deadline) -> CandidateSet:
        """Score the curves that could compete with an engine's candidates, and return all on all rows."""
        problem = self._problem
        if not problem.has_standard_curves or deadline.has_expired:
            return self.score_on_rows(problem, found.best, deadline)
        if problem.data.groups:
            return self._score_across_groups(found, deadline)
        best = self._refit_on_screening_rows(found.best)
        self._best = self._best or best
        if len(problem.grammar.names) == 1:
            self._score_column(problem.grammar.names[0], deadline)
        else:
            self._score_linear_predictors(deadline)
            self._score_bindings(best, [one.formula for one in found[:LEADING_COUNT]], deadline)
        if found.best.structure is None:
            self._score_signals(best, deadline)
        return self.score_on_rows(problem, found.best, deadline)

    def score_on_rows(self, problem: Problem, rival: Candidate | None, deadline: Deadline) -> CandidateSet:
        """Carry the curves to the rows of `problem`, except those far behind the best or `rival`."""
        by_key = {one.key: one for one in self._resumed} | self._candidates
        curves = deduplicate_candidates(self._screening.evidence, filter(None, by_key.values()))
        if len(problem.data) == len(self._screening.data):
            return CandidateSet(problem.evidence, curves)
        for rows in (problem.subsample_rows(COMPARISON_ROW_COUNT), problem):
            if not curves or len(curves.evidence.data) == len(rows.data):
                continue
            best_score = curves.best.score
            if rival:
                rival_fit = curves.evidence.fit_formula(
                    rival.fit.formula, CURVE_FIT.max_steps, CURVE_FIT.tolerance
                )
                best_score = max(best_score, rival.log_prior + rival_fit.log_evidence)
            close = CandidateSet(
                curves.evidence, (one for one in curves if one.score > best_score - LOG_POSTERIOR_WINDOW)
            )
            rows = _assign_log_priors(rows, close)
            if close and len(rows.data) > COMPARISON_ROW_COUNT:
                rows = rows.restrict_likelihoods(rows.evidence.list_plausible_likelihoods(close.best.fit))
            curves = close.rescore(rows, CURVE_FIT, deadline, MAX_RESCORED_COUNT)
        return CandidateSet(problem.evidence, curves)

    def _score_across_groups(self, found: CandidateSet, deadline: Deadline) -> CandidateSet:
        """Score the curves on the groups aligned onto one, and the best of them on the groups."""
        problem = self._problem
        aligned = problem.make_surrogate(align_groups(problem.evidence, found.best.fit.formula), ROW_WISE)
        aligned = aligned.subsample_rows(SCREENING_ROW_COUNT)
        starts = CandidateSet(aligned.evidence, (aligned.score(one.formula) for one in found[:LEADING_COUNT]))
        curves = CurveScorer(aligned).score_around(starts, deadline.take_fraction(0.5))
        close = [
            one for one in curves[:MAX_RESCORED_COUNT] if one.score > starts.best.score - LOG_POSTERIOR_WINDOW
        ]
        problem, config = _assign_log_priors(problem, close), FitConfig(deadline=deadline)
        scored = [problem.score(one.formula, config) for one in close if not deadline.has_expired]
        return deduplicate_candidates(problem.evidence, scored)

    def _refit_on_screening_rows(self, candidate: Candidate) -> Candidate:
        if self._screening is self._problem:
            return candidate
        formula = candidate.fit.formula
        return replace(self._screening, explicit_log_priors={formula: candidate.log_prior}).score(
            formula, CURVE_FIT
        )

    def _score_column(self, name: str, deadline: Deadline) -> None:
        if name in self._scored_columns:
            return
        for binding in bind_column(self._problem, name):
            self._score_proposals(
                propose_curves(binding, self._reserved, self._is_proportion), deadline, are_single=True
            )
        if not deadline.has_expired:
            self._score_proposals(propose_switches(self._problem, name, self._reserved), deadline)
        if deadline.remaining_seconds > 0:
            self._scored_columns.add(name)

    def _score_linear_predictors(self, deadline: Deadline) -> None:
        if self._link:
            evidence, names = self._screening.evidence, self._problem.grammar.names
            self._score_proposals(
                propose_linear_predictors(evidence, self._link, names, self._reserved), deadline
            )

    def _score_bindings(self, best: Candidate, leading: list[Formula], deadline: Deadline) -> None:
        evidence = self._screening.evidence
        for binding in select_bindings(self._screening, best.fit, leading):
            if binding.prefactor == NO_PREFACTOR and binding.argument.size == 1 and not is_exact(best.fit):
                self._score_column(min(binding.argument.variables), deadline)
            else:
                proposals = propose_curves(binding, self._reserved, self._is_proportion)
                self._score_proposals(select_plausible(evidence, proposals, best), deadline, are_single=True)

    def _score_signals(self, best: Candidate | None, deadline: Deadline) -> None:
        """Add each signal to the leading curves, and to the best formula of the grammar."""
        evidence = self._screening.evidence
        leader = max(filter(None, (best, self._best)), key=attrgetter("score"), default=None)
        if not leader or is_exact(leader.fit):
            return
        if len(self._problem.grammar.names) > 1 and not check_lack_of_fit(evidence, leader.fit):
            return
        names = select_residual_columns(self._screening, leader.fit)
        bindings = [binding for name in names for binding in bind_column(self._problem, name)]
        for addend, binding in itertools.product(
            self._list_addends(best if best is leader else None), bindings
        ):
            proposals = propose_signals(addend, binding, self._reserved, self._is_proportion)
            self._score_proposals(select_plausible(evidence, proposals, leader), deadline)

    def _list_leading_singles(self) -> list[Candidate]:
        singles = filter(None, map(self._candidates.get, sorted(self._single_keys)))
        return CandidateSet(self._screening.evidence, singles)[:ADDEND_COUNT]

    def _list_addends(self, best: Candidate | None) -> list[Addend]:
        curves = self._list_leading_singles()
        addends = [Addend(one.formula, one.log_prior - math.log(P_CURVE), Rest.CURVE) for one in curves]
        if best:
            named = name_parameters(best.formula, self._reserved)
            addends.append(Addend(named, best.log_prior - math.log(P_SUM), Rest.SUM))
        return [
            one for one in addends if len(get_named_parameters(one.formula)) <= MAX_ADDEND_PARAMETER_COUNT
        ]

    def _score_proposals(
        self, proposals: Iterable[Proposal], deadline: Deadline, are_single: bool = False
    ) -> None:
        for proposal in proposals:
            if deadline.has_expired:
                return
            key = proposal.formula.key
            if key in self._candidates:
                continue
            candidate = self._candidates[key] = self._score_proposal(
                proposal, self._find_min_score(are_single)
            )
            if are_single:
                self._single_keys.add(key)
            if candidate and (self._best is None or candidate.score > self._best.score):
                self._best = candidate

    def _find_min_score(self, is_single: bool) -> float:
        """Return the score below which a curve neither passes the screening nor becomes an addend."""
        if self._best is None or self._screening is self._problem:
            return -math.inf
        min_score = self._best.score - LOG_POSTERIOR_WINDOW
        if not is_single:
            return min_score
        leading = self._list_leading_singles()
        return min(min_score, leading[-1].score) if len(leading) == ADDEND_COUNT else -math.inf

    @np.errstate(all="ignore")
    def _score_proposal(self, proposal: Proposal, min_score: float) -> Candidate | None:
        problem, formula = self._screening, proposal.formula
        evidence = problem.evidence
        if not self._is_allowed(formula):
            return None
        formula = resolve_curve_priors(evidence, formula)
        solver = BoundedSolver(evidence, formula, get_prior_bounds(formula))
        scored = []
        for likelihood in self._generate_start_likelihoods():
            start, loss = find_curve_start(solver, evidence, likelihood, proposal.fitted_names)
            if not loss < math.inf:
                break
            fitted = replace_parameter_values(formula, start)
            log_prior = proposal.log_prior + problem.compute_curve_log_odds(fitted)
            if self._link and not proposal.is_linear_predictor:
                log_prior += math.log(1 - P_LINEAR_PREDICTOR)
            config = replace(CURVE_FIT, min_log_evidence=min_score - log_prior)
            candidate = replace(problem, explicit_log_priors={formula: log_prior}).score(fitted, config)
            if candidate.score > -math.inf and not is_degenerate(evidence, candidate.fit):
                scored.append(candidate)
        return max(scored, key=attrgetter("score"), default=None)

    def _is_allowed(self, formula: Formula) -> bool:
        grammar, max_size = self._problem.grammar, self._problem.max_size or math.inf
        assert isinstance(grammar, ScientificPrior)
        is_small = (
            formula.size <= max_size and len(get_named_parameters(formula)) <= self._max_parameter_count
        )
        return is_small and allows_functions(grammar, formula)

    def _generate_start_likelihoods(self) -> Iterator[Likelihood]:
        """Relative noise or outliers can favour another optimum than least squares does."""
        evidence = self._screening.evidence
        leading_names = [self._best.fit.likelihood.name] if self._best else []
        for name in dict.fromkeys([next(iter(evidence.likelihoods)), *leading_names]):
            yield evidence.likelihoods[name].make_surrogate(evidence.data.y)


def reserve_curve_time(problem: Problem, deadline: Deadline) -> Deadline:
    """Return the deadline of an engine after which the curves are scored."""
    seconds = min(TIME_FRACTION * max(deadline.remaining_seconds, 0), MAX_RESERVED_SECONDS)
    return deadline.reserve_seconds(seconds * (GROUPED_TIME_FACTOR if problem.data.groups else 1))


@cache
def load_curve_kernels() -> None:
    """Compile the kernels that scoring the curves calls, or load them from the cache."""
    problem = Problem.from_user_input([1.0, 2.0, 3.0, 4.0, 5.0], [1.0, 3.0, 4.0, 4.4, 4.5], max_size=7)
    CurveScorer(problem).score_single_input(NO_DEADLINE)


def _assign_log_priors(problem: Problem, curves: Iterable[Candidate]) -> Problem:
    return replace(problem, explicit_log_priors={curve.formula: curve.log_prior for curve in curves})
