"""What the surrogates share: selecting proposals, and carrying a result to all rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from probgram.expression.tree import Formula
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, SINGLE_STEP_SECONDS_PER_ROW, CandidateSet
from probgram.inference.forward.base import WARM_FIT
from probgram.inference.problem import Candidate, Problem
from probgram.inference.result import Convergence, InferenceResult
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError

# Runs an engine on a problem, building on some formulas, until a deadline at the latest.
type Proposer = Callable[[Problem, Sequence[Formula], Deadline], InferenceResult]

PROPOSAL_COUNT = 30  # of a result's best candidates, and as many from its Pareto front
MAX_SCREENING_ROW_COUNT = 4000  # on which proposals are compared; the best are then scored on all
MIN_RESCORED_COUNT, MAX_RESCORED_COUNT = 3, 8
RESCORING_SECONDS_PER_ROW = 1e-5


def select_proposals(candidates: CandidateSet) -> list[Candidate]:
    indices = [*range(min(PROPOSAL_COUNT, len(candidates))), *candidates.find_pareto_front()[:PROPOSAL_COUNT]]
    return [candidates[index] for index in dict.fromkeys(indices)]


def replace_candidates(result: InferenceResult, candidates: CandidateSet) -> InferenceResult:
    """Return a surrogate's result with the real problem's `candidates` in place of its own."""
    if not candidates:
        raise InputError("No formula was found that is defined on every row. Allow more, or larger ones.")
    return InferenceResult(candidates, result.termination, result.convergence)


def screen_then_rescore(
    screen: Callable[[Problem, Deadline], InferenceResult], problem: Problem, deadline: Deadline
) -> InferenceResult:
    """Run `screen` on a subsample of the rows, and score those of its candidates that could lead on all."""
    subsample, row_count = problem.subsample_rows(MAX_SCREENING_ROW_COUNT), len(problem.data)
    result = screen(subsample, deadline.reserve_seconds(RESCORING_SECONDS_PER_ROW * row_count))
    if subsample is problem:
        return result
    candidates = result.candidates
    close_count = int((candidates.scores > candidates.best.score - LOG_POSTERIOR_WINDOW).sum())
    count = min(max(close_count, MIN_RESCORED_COUNT), MAX_RESCORED_COUNT)
    restricted = problem.restrict_likelihoods(
        problem.evidence.list_plausible_likelihoods(candidates.best.fit)
    )
    deadline = deadline.subtract_seconds(SINGLE_STEP_SECONDS_PER_ROW * row_count)
    rescored = candidates.rescore(restricted, WARM_FIT, deadline, count)
    if deadline.has_expired:
        result = replace(result, convergence=Convergence.NOT_RESCORED)
    rescored = rescored or candidates.rescore_single_step(problem)
    return replace_candidates(result, CandidateSet(problem.evidence, rescored))
