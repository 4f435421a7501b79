"""Merges rounds of restarts until they agree. A seed and a `width` give one result on any cores."""

import itertools
import math
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from probgram.expression.tree import Formula
from probgram.fitting.residuals import check_lack_of_fit, compute_unexplained_fraction, is_exact
from probgram.inference.candidates import CandidateSet, is_same_structure
from probgram.inference.curves import is_same_curve
from probgram.inference.problem import Candidate, Problem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.moves.similarity_forms import scan_similarity_forms
from probgram.inference.search.moves.stepwise import fit_linear_model
from probgram.inference.search.planning import RoundPlanner, compute_complexity
from probgram.inference.search.refinement import prune_candidates, refine_candidates, score_formula
from probgram.inference.search.restart import RestartTask
from probgram.runtime.deadline import Deadline


class SearchState:
    """The candidates so far, and the record of which restarts found them."""

    def __init__(
        self,
        problem: Problem,
        config: SearchConfig,
        seed: int,
        starts: Sequence[Formula] = (),
        curve_score: float = -math.inf,
    ) -> None:
        self.problem = problem
        self.candidates = CandidateSet(problem.evidence)
        self._config = config
        self._curve_score = curve_score
        self._total_work = 0
        self._scanned: list[Candidate] = []  # the best similarity forms
        self._starts = tuple(starts)
        # A resumed run must not repeat the restarts that led to its starts.
        self._seed = seed + sum(zlib.crc32(formula.key.encode()) for formula in starts)
        self._independent_results: deque[list[Candidate]] = deque(maxlen=config.max_remembered_restarts)
        self._unbeaten_work = 0  # since the best candidate's structure took the lead
        self._check_lack_of_fit = partial(check_lack_of_fit, problem.evidence)

    def generate_rounds(self, deadline: Deadline) -> Iterator[list[RestartTask]]:
        config = self._config
        planner = RoundPlanner(self.problem, config, self._seed, self._starts, deadline)
        for index in itertools.count():
            if index == config.linear_model_round and (formula := fit_linear_model(self.problem, config)):
                self._add_candidates([score_formula(self.problem, formula, config.final_max_steps)])
            if index == config.similarity_round and self._has_weak_data():
                self._add_similarity_forms(deadline)
            if self.is_solved():
                yield planner.plan_simplifications(self.candidates)
            else:
                yield planner.plan_round(index, self.candidates)

    def record_result(self, task: RestartTask, candidates: list[Candidate]) -> None:
        if not candidates:
            return
        self._unbeaten_work += task.work
        self._total_work += task.work
        if task.is_independent:
            min_score = candidates[0].score - self._config.agreement_window
            leading = candidates[: self._config.agreement_candidate_count]
            self._independent_results.append(
                [candidate for candidate in leading if candidate.score > min_score]
            )
        self._add_candidates(candidates)

    def count_agreeing_restarts(self) -> int:
        """Count the independent restarts that ended at the best candidate's structure, or at its equal."""
        return sum(any(map(self._agrees_with_best, result)) for result in self._independent_results)

    def is_confirmed(self) -> bool:
        """Return whether two restarts found the best candidate, or the scan did, or none could fit better."""
        return (
            self.is_solved()
            or self.count_agreeing_restarts() >= 2
            or any(map(self._agrees_with_best, self._scanned))
        )

    def has_converged(self) -> bool:
        """Return whether more work is unlikely to change the best structure."""
        if self.candidates and self._curve_score > self.candidates.best.score:
            return self._total_work >= self._config.leading_curve_work
        if not self.candidates or self._unbeaten_work < self._compute_required_work():
            return False
        is_long_unbeaten = self._unbeaten_work >= self._config.width * self._config.lack_of_fit_work
        return is_long_unbeaten or not self._check_lack_of_fit(self.candidates.best.fit)

    def is_limited_by_noise(self) -> bool:
        """Return whether the rows are few, and some formula leaves only noise in them."""
        if len(self.problem.data) > self._config.few_row_count or not self.candidates:
            return False
        best = self.candidates.best
        return self._curve_score > best.score or not self._check_lack_of_fit(best.fit)

    def is_solved(self) -> bool:
        """Return whether the best candidate matches many values to all digits, and is short too."""
        if not (self.candidates and is_exact(fit := self.candidates.best.fit)):
            return False
        is_short = self.candidates.best.log_prior > -self._config.max_solved_neg_log_prior
        has_many_values = self._distinct_target_count > self._config.few_row_count
        return is_short and has_many_values and not self._check_lack_of_fit(fit)

    @cached_property
    def _distinct_target_count(self) -> int:
        return len(np.unique(self.problem.data.y))

    def _has_weak_data(self) -> bool:
        has_few_rows = len(self.problem.data) <= self._config.few_row_count
        if not (has_few_rows and self.candidates):
            return False
        return not (is_exact(fit := self.candidates.best.fit) or fit.likelihood.is_binary)

    def _add_similarity_forms(self, deadline: Deadline) -> None:
        evidence, best = self.problem.evidence, self.candidates.best
        weights = best.fit.likelihood.compute_row_weights(evidence.get_fitted_values(best.fit))
        formulas = scan_similarity_forms(self.problem, weights, self._config)
        if formulas := [formula for formula in formulas if self.problem.log_prior(formula) > -math.inf]:
            config = replace(self._config, snapping_budget=self._config.similarity_snapping_budget)
            if candidates := refine_candidates(self.problem, formulas, config, deadline, best.score):
                self._scanned = candidates[: config.agreement_candidate_count]
                self._add_candidates(list(candidates))

    def _compute_required_work(self) -> float:
        config, best = self._config, self.candidates.best
        agreeing_count = self.count_agreeing_restarts()
        complexity = compute_complexity(best, config)
        exponent = min(
            (complexity - config.base_complexity) / config.complexity_scale, config.max_work_exponent
        )
        work = config.base_work * math.exp(exponent)
        if self.is_solved():
            return min(work, config.solved_work)
        if is_exact(best.fit):
            work = min(work, config.max_exact_fit_work)
        elif (
            len(self.problem.data) <= config.few_row_count
            or compute_unexplained_fraction(self.problem.evidence, best.fit) > config.poor_fit_residual
        ):
            is_unanimous = agreeing_count == len(self._independent_results)
            work = max(work, config.unanimous_weak_data_work if is_unanimous else config.weak_data_work)
        elif self._has_close_alternative():
            work = max(work, config.alternative_work)
        if not self.is_confirmed():
            return max(config.unconfirmed_work_factor * work, config.min_unconfirmed_work)
        return work

    def _add_candidates(self, candidates: list[Candidate]) -> None:
        if not self.candidates or (
            candidates[0].score > self.candidates.best.score + self._config.agreement_window / 2
            and not self._agrees_with_best(candidates[0])
        ):
            self._unbeaten_work = 0
        self.candidates = prune_candidates(self.candidates.merge(candidates), self._config)

    def _agrees_with_best(self, candidate: Candidate) -> bool:
        best = self.candidates.best
        return (
            0 <= best.score - candidate.score < self._config.agreement_window
            or is_same_structure(candidate, best)
            or is_same_curve(self.problem.evidence, best.fit, candidate.fit)
        )

    def _has_close_alternative(self) -> bool:
        best = self.candidates.best
        min_score = best.score - self._config.agreement_window
        close = itertools.takewhile(lambda candidate: candidate.score > min_score, self.candidates)
        return not all(is_same_structure(candidate, best) for candidate in close)
