"""Searches a column that lies far from zero, such as years or Unix times, from an origin too.

Over such a column all powers look alike to the moves, and c1*exp(c2*t) overflows. So one search sees
t - origin, and another sees t itself, whose zero may be real, as in kelvins.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.tree import Formula, Free
from probgram.inference.candidates import deduplicate_candidates
from probgram.inference.curves import is_same_family
from probgram.inference.forward.base import REUSED_FIT
from probgram.inference.forward.shifted import ShiftedModel, find_origins
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.inference.surrogates.proposals import Proposer, replace_candidates, select_proposals
from probgram.runtime.deadline import Deadline

SHIFTED_TIME_FRACTION = 0.6
START_COUNT = 8  # candidates that one search passes to the next


def shift_problem(problem: Problem) -> Problem:
    return replace(problem, forward_model=ShiftedModel(find_origins(problem.data)))


def search_with_origins(
    preview: Proposer, search: Proposer, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> InferenceResult:
    """Search from the origins, then without them: by `preview`, and by `search` if that finds more."""
    origins, shifted_problem = find_origins(problem.data), shift_problem(problem)
    surrogate = replace(problem, evidence=shifted_problem.forward_model.transform_evidence(problem.evidence))
    proposed = search(surrogate, starts, deadline.take_fraction(SHIFTED_TIME_FRACTION))
    scored = [
        shifted_problem.score(one.formula, REUSED_FIT, one) for one in select_proposals(proposed.candidates)
    ]
    result = shifted = replace_candidates(proposed, deduplicate_candidates(problem.evidence, scored))
    if proposed.candidates.best.formula.variables.isdisjoint(origins) or deadline.was_interrupted:
        return result
    # With free origins, most of these formulas are within the grammar.
    free_origins = ShiftedModel({name: Free(origin) for name, origin in origins.items()})
    starts = list(starts)
    for candidate in proposed.candidates[:START_COUNT]:
        with contextlib.suppress(*UNDEFINED_ERRORS):
            starts.append(free_origins.expand_formula(candidate.formula))
    for proposer in (preview, search):
        unshifted = proposer(problem, starts, deadline)
        best, shifted_best = unshifted.candidates.best, shifted.candidates.best
        is_better = best.score > shifted_best.score and not is_same_family(
            problem.evidence, best.fit, shifted_best.fit
        )
        result = replace_candidates(
            unshifted if is_better else shifted, result.candidates.merge(unshifted.candidates)
        )
        if not is_better or unshifted.has_converged or deadline.has_expired:
            break
        starts = [candidate.formula for candidate in unshifted.candidates[:START_COUNT]]
    return result
