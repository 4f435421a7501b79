"""The systems that a search has scored, and the tasks that build on the best of them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from probgram.config import RunConfig
from probgram.expression.tree import Formula
from probgram.ode.candidates import (
    SystemCandidate,
    name_generated_parameters,
    sort_candidates,
)
from probgram.ode.initialization import find_best_fits
from probgram.ode.library import guess_formulas
from probgram.ode.noise import NoiseModel
from probgram.ode.noise_kinds import fit_each_noise
from probgram.ode.prior import SystemPrior
from probgram.ode.proposals import (
    LOG_POSTERIOR_WINDOW,
    Method,
    ProposalTask,
    Scorer,
    propose_formulas,
)
from probgram.ode.residuals import check_lack_of_fit
from probgram.ode.segments import join_segments, measure_amplification
from probgram.ode.shooting import REFINEMENT, SCREENING, Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import System
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError
from probgram.runtime.workers import get_core_count

WINDOW_COUNTS = (32, 4)  # of the integral regressions, in each experiment
SEGMENT_COUNTS = (32, 8, 4, 2, 1)
MAX_AMPLIFICATION = 20.0  # of an error in a segment's start, beyond which proposals would not converge
FIRST_SYSTEM_COUNT = 2  # for each of the window counts
EARLIER_COUNT = 10  # right-hand sides of each state that are tried again in a new best system
MAX_UNCERTAIN_NOISE_ROWS = 50  # on more, the best system settles the kind of noise for its rivals
CLOSE_WINDOW = 5.0  # nats behind the best system, within which a rival could change the verdict
KEPT_COUNT, FINAL_COUNT = 80, 25
FINAL_WINDOW = 15.0  # nats behind the best system, within which coefficients are fixed and tied
ROW_WISE_TIME_FRACTION = 0.6  # of the remaining time, for one round


class SearchState:
    """Candidates are compared under fixed row weights, and on segments that suit the best of them."""

    def __init__(
        self,
        shooting: Shooting,
        models: Sequence[NoiseModel],
        template: System,
        prior: SystemPrior,
        run: RunConfig,
        deadline: Deadline,
    ) -> None:
        self._shooting, self._models, self._prior, self._run, self._deadline = (
            shooting,
            models,
            prior,
            run,
            deadline,
        )
        self._template = template
        self._smoothed = Reference.from_splines(shooting.series, shooting.states)
        self._scored_keys: set[tuple[str, ...]] = set()
        self._earlier: dict[int, list[Formula]] = {index: [] for index in prior.searched_indices}
        by_name = {model.name: model for model in models}
        self._model = by_name.get("relative" if self._smoothed.is_relative else "separate", models[0])
        self._scorer = self._make_scorer(shooting.max_segment_count)
        self._candidates = [self._find_first_system()]
        self._adapt_to_best()

    @property
    def best(self) -> SystemCandidate:
        return self._candidates[0]

    @property
    def fits_data(self) -> bool:
        return not check_lack_of_fit(self._shooting.series, self.best.fit)

    def plan_tasks(self, method: Method, round_index: int) -> list[ProposalTask]:
        indices, deadline = self._prior.searched_indices, self._deadline
        variants = (
            WINDOW_COUNTS
            if method is Method.INTEGRAL
            else range(1 + (method is Method.ROW_WISE and len(indices) == 1))
        )
        pairs = list(itertools.product(indices, variants))
        # Each task gets an equal part of the round's time, whichever of them run side by side.
        core_count = min(get_core_count(self._run.n_jobs), len(pairs))
        fraction = (ROW_WISE_TIME_FRACTION if method is Method.ROW_WISE else 1.0) / math.ceil(
            len(pairs) / core_count
        )
        reference = self._select_reference(method)
        return [
            ProposalTask(
                self._scorer,
                reference,
                index,
                method,
                variant,
                self._run.seed + 2 * round_index + variant,
                deadline.take_fraction(fraction * (position // core_count + 1)),
                self.best,
                self._earlier[index] if variant == variants[0] else (),
                frozenset(self._scored_keys),
            )
            for position, (index, variant) in enumerate(pairs)
        ]

    def add_results(self, tasks: Sequence[ProposalTask], results: Sequence[list[SystemCandidate]]) -> None:
        """Keep the tasks' systems, and try their improvements together."""
        base, found = self.best, {index: [self.best] for index in self._earlier}
        for task, candidates in zip(tasks, results, strict=False):
            found[task.index] += candidates
            self._add_candidates(candidates)
        for index, candidates in found.items():
            candidates.sort(key=attrgetter("score"), reverse=True)
            formulas = [one.system.formulas[index] for one in candidates] + self._earlier[index]
            self._earlier[index] = list(dict.fromkeys(formulas))[:EARLIER_COUNT]
        improved = [index for index, candidates in found.items() if candidates[0] is not base]
        for index in sorted(improved, key=lambda index: -found[index][0].score)[1:]:
            system = self.best.system.replace_formula(index, self._earlier[index][0])
            self._add_candidates([self._scorer.score_system(system, self.best.fit.trajectory)])
        self._add_candidates(
            self._scorer.simplify_system(self.best, self._prior.searched_indices, self._deadline)
        )
        if self.best is not base and not self._deadline.has_expired:
            self._adapt_to_best()

    def finish_candidates(self, deadline: Deadline) -> tuple[list[SystemCandidate], bool]:
        """Score the leading systems on whole experiments if the best can be, under the real likelihoods.

        Also return whether `deadline` left time for every close rival, without which none can be `decided`.
        """
        working, models, indices = self._scorer.shooting, self._models, self._prior.searched_indices
        min_score, own_deadline = self.best.score - FINAL_WINDOW, deadline.take_fraction(0.4)
        for candidate in self._candidates[:FINAL_COUNT]:
            if candidate.score > min_score:
                self._add_candidates(self._scorer.simplify_system(candidate, indices, own_deadline, True))
        leading = [one for one in self._candidates if one.score > self.best.score - LOG_POSTERIOR_WINDOW]
        joined = join_segments(working, self.best.fit, REFINEMENT, deadline)
        whole = working.replace_options(working.count_segments(joined)) if joined else working
        finished: list[SystemCandidate] = []
        for candidate in self._candidates[: min(max(len(leading), 5), FINAL_COUNT)]:
            if finished and deadline.has_expired:
                return sort_candidates(finished), candidate.score < self.best.score - CLOSE_WINDOW
            if fit := whole.merge_segments(
                joined if joined and candidate is self.best else candidate.fit, REFINEMENT, deadline
            ):
                named = replace(fit, system=name_generated_parameters(fit.system))
                if final := fit_each_noise(whole, named, models, REFINEMENT, deadline):
                    finished.append(SystemCandidate(final, candidate.log_prior, fit.system))
                    if len(finished) == 1 and len(self._shooting.series) > MAX_UNCERTAIN_NOISE_ROWS:
                        # The rivals are scored under the best system's kind alone, as if it held for all.
                        alone = fit_each_noise(whole, final, [final.noise], REFINEMENT, deadline) or final
                        weight = final.noise.prior_probability * math.exp(
                            final.log_evidence - alone.log_evidence
                        )
                        models = [replace(final.noise, prior_probability=weight)]
        if not finished:
            raise InputError("No system was found that can be integrated over the times. Check the table.")
        return sort_candidates(finished), True

    def _select_reference(self, method: Method) -> Reference:
        """Return the best system's trajectory, or the splines where `method` does better with them."""
        fitted, smoothed = self._fitted, self._smoothed
        if method is Method.RESPONSE:
            return fitted
        is_smoothed = ~np.isnan(smoothed.values) & (method is Method.INTEGRAL or not self.fits_data)
        values = np.where(is_smoothed, smoothed.values, fitted.values)
        return replace(smoothed, values=values, slopes=np.where(is_smoothed, smoothed.slopes, fitted.slopes))

    def _make_scorer(self, segment_count: int) -> Scorer:
        surrogate = self._model.make_surrogate(self._smoothed.compute_magnitudes(self._shooting.observations))
        return Scorer(self._shooting.replace_options(segment_count, surrogate), self._prior)

    def _add_candidates(self, candidates: Sequence[SystemCandidate | None]) -> None:
        new = list(filter(None, candidates))
        self._scored_keys.update(one.system.key for one in new)
        self._candidates = sort_candidates([*self._candidates, *new])[:KEPT_COUNT]

    def _find_first_system(self) -> SystemCandidate:
        """Combine the equations' leading proposals, or else take constants, and return the best."""
        scorer, template, candidates = self._scorer, self._template, []
        if np.isnan(self._smoothed.values).any():  # no spline follows a hidden state
            guesses = [
                guess_formulas(template, self._earlier, self._prior, uses_flows)
                for uses_flows in (True, False)
            ]
            candidates = [self._fit_first_system(formulas) for formulas in guesses]
        for window_count in WINDOW_COUNTS if not candidates else ():
            for index in self._earlier:
                task = ProposalTask(
                    scorer, self._smoothed, index, Method.INTEGRAL, window_count, 0, self._deadline
                )
                self._earlier[index] = propose_formulas(task)[:EARLIER_COUNT] or self._earlier[index]
            for position in range(FIRST_SYSTEM_COUNT):
                if not (any(candidates) and self._deadline.has_expired):
                    formulas = {
                        index: found[position] for index, found in self._earlier.items() if found[position:]
                    }
                    candidates.append(self._fit_first_system(formulas))
        if first := max(
            filter(None, candidates), key=attrgetter("score"), default=None
        ) or self._fit_first_system({}):
            return first
        raise InputError("The known equations cannot be integrated over the times. Check them.")

    def _fit_first_system(self, formulas: Mapping[int, Formula]) -> SystemCandidate | None:
        """Fit the template with `formulas`. A state without one stays constant."""
        shooting, system = self._scorer.shooting, self._template
        for index, formula in formulas.items():
            system = system.replace_formula(index, formula)
        near = self._smoothed.trajectory
        if any(system.parameter_names) or np.isnan(near).any():
            deadline = self._deadline.take_fraction(0.15)
            if not (
                fits := find_best_fits(shooting.replace_options(1), system, self._smoothed, {}, deadline)
            ):
                return None
            system, near = fits[0].system, fits[0].trajectory
        return self._scorer.score_system(system, near)

    def _adapt_to_best(self) -> None:
        """Choose the segments and the reference trajectory that suit the best system."""
        scorer, fit = self._scorer, self.best.fit
        segment_count = scorer.shooting.segment_count
        for count in [count for count in SEGMENT_COUNTS if count < segment_count]:
            coarser = scorer.shooting.replace_options(count)
            if not measure_amplification(coarser, fit) < MAX_AMPLIFICATION:
                break
            merged = coarser.fit_system(fit.system, fit.trajectory, SCREENING)
            if not merged or merged.log_evidence < fit.log_evidence:
                break
            segment_count, fit = count, merged
        if segment_count != scorer.shooting.segment_count:
            self._scorer, earlier = (
                replace(scorer, shooting=scorer.shooting.replace_options(segment_count)),
                self._candidates[1:FINAL_COUNT],
            )
            self._candidates, self._scored_keys = [SystemCandidate(fit, self.best.log_prior)], set()
            min_score = self.best.score - LOG_POSTERIOR_WINDOW
            self._add_candidates(
                [
                    self._scorer.score_system(one.system, fit.trajectory, min_score)
                    for one in earlier
                    if not self._deadline.has_expired
                ]
            )
        self._fitted = Reference.from_fit(self._scorer.shooting, self.best.fit)
