"""Carries a search's candidates from the rows on which they were compared to all rows."""

import contextlib

from probgram.expression.parameters import free_coefficients
from probgram.fitting.constrained import satisfies_constraints
from probgram.inference.candidates import (
    LOG_POSTERIOR_WINDOW,
    SINGLE_STEP_SECONDS_PER_ROW,
    CandidateSet,
    deduplicate_candidates,
)
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Problem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.refinement import (
    FIT_TOLERANCE,
    refine_candidates,
    score_formula,
    select_likelihoods,
)
from probgram.inference.search.snapping import ConstantSnapper
from probgram.runtime.deadline import Deadline, DeadlineExceeded
from probgram.runtime.timeout import call_with_deadline

MIN_FINISHED_COUNT = 2  # candidates whose fits to a short table are finished even after the deadline


def score_on_all_rows(
    problem: Problem, candidates: CandidateSet, config: SearchConfig, seed: int, deadline: Deadline
) -> tuple[CandidateSet, bool]:
    """Return the candidates scored on all rows of `problem`, and whether there was time to finish that."""
    if not candidates:
        return candidates, True
    if candidates.evidence is problem.evidence:
        return _finish_fits(problem, candidates, config, deadline), True
    deadline = deadline.subtract_seconds(SINGLE_STEP_SECONDS_PER_ROW * len(problem.data))
    subsample = problem.subsample_rows(config.max_snapping_row_count, seed)
    first_deadline = deadline if subsample is problem else deadline.take_fraction(0.5)
    rescored = CandidateSet(problem.evidence)
    with contextlib.suppress(DeadlineExceeded):
        rescored = _rescore_and_snap(subsample, candidates, config, first_deadline)
    is_complete = not first_deadline.has_expired
    stages = [rescored, candidates]
    if subsample is not problem:
        rescored = CandidateSet(problem.evidence)
        with contextlib.suppress(DeadlineExceeded):
            rescored = _rescore_long_table(problem, subsample, stages[0] or candidates, config, deadline)
    for stage in stages:
        rescored = rescored or stage.rescore_single_step(problem)
    return rescored, is_complete and not deadline.has_expired


def _finish_fits(
    problem: Problem, candidates: CandidateSet, config: SearchConfig, deadline: Deadline
) -> CandidateSet:
    if deadline.has_expired:
        problem = select_likelihoods(problem, candidates.best.formula)
    finished = []
    for index, candidate in enumerate(candidates):
        if index < MIN_FINISHED_COUNT or not deadline.has_expired:
            finished.append(score_formula(problem, candidate.formula, config.final_max_steps))
        elif satisfies_constraints(problem.evidence, candidate.fit):
            finished.append(candidate)
    return deduplicate_candidates(candidates.evidence, finished)


def _rescore_and_snap(
    problem: Problem, candidates: CandidateSet, config: SearchConfig, deadline: Deadline
) -> CandidateSet:
    restricted = call_with_deadline(deadline, select_likelihoods, problem, candidates.best.formula)
    rescored = _rescore_affordable(restricted, candidates, config, config.refinement_max_steps, deadline)
    if rescored:  # more rows may refute a fixed number, so all those of the best candidate are snapped again
        with contextlib.suppress(DeadlineExceeded):
            formulas = [free_coefficients(rescored.best.formula)]
            return rescored.merge(
                call_with_deadline(deadline, refine_candidates, problem, formulas, config, deadline)
            )
    return rescored


def _rescore_long_table(
    problem: Problem, subsample: Problem, candidates: CandidateSet, config: SearchConfig, deadline: Deadline
) -> CandidateSet:
    """Fit few candidates with few steps, under the likelihoods that suit the best one on `subsample`."""
    best, max_steps = candidates.best, config.full_data_max_steps
    plausible = call_with_deadline(deadline, select_likelihoods, subsample, best.formula).evidence
    names = {
        *plausible.likelihoods,
        *problem.evidence.list_plausible_likelihoods(plausible.fit_formula(best.formula, max_steps)),
    }
    problem = problem.restrict_likelihoods(names)
    rescored = CandidateSet(
        problem.evidence, [call_with_deadline(deadline, score_formula, problem, best.formula, max_steps)]
    )
    with contextlib.suppress(DeadlineExceeded):
        free_formula, free = free_coefficients(best.formula), rescored.best
        if free_formula != best.formula:
            free = call_with_deadline(deadline, score_formula, problem, free_formula, max_steps)
        is_snap_in_doubt = (
            free is not rescored.best and free.score > rescored.best.score - LOG_POSTERIOR_WINDOW / 2
        )
        others = CandidateSet(candidates.evidence, candidates[1:])
        rescored = rescored.merge([free, *_rescore_affordable(problem, others, config, max_steps, deadline)])
        if is_snap_in_doubt:  # the other fixed numbers may still be right
            snapper = ConstantSnapper(problem, ())
            call_with_deadline(deadline, snapper.snap_parameters, free, False)
            snapped = CandidateSet(problem.evidence, snapper.candidates.values())
            close = [one for one in snapped if one.score > snapped.best.score - LOG_POSTERIOR_WINDOW / 2]
            snapped = CandidateSet(problem.evidence, close)
            rescored = rescored.merge(_rescore_affordable(problem, snapped, config, max_steps, deadline))
    return rescored.merge([])


def _rescore_affordable(
    problem: Problem, candidates: CandidateSet, config: SearchConfig, max_steps: int, deadline: Deadline
) -> CandidateSet:
    max_count = max(config.rescoring_row_budget // len(problem.data), config.min_rescored_count)
    return candidates.rescore(
        problem, FitConfig(max_steps=max_steps, tolerance=FIT_TOLERANCE), deadline, max_count
    )
