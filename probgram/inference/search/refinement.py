"""Scores the formulas that a restart selected, and adds their snapped forms."""

import contextlib
import math
from collections.abc import Sequence
from functools import partial

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.normalization import normalize_signs
from probgram.expression.tree import Formula
from probgram.fitting.residuals import is_exact
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet, deduplicate_candidates
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Candidate, Problem
from probgram.inference.search.config import SearchConfig
from probgram.inference.search.snapping import ConstantSnapper, estimate_snapping_gain
from probgram.runtime.deadline import Deadline

FIT_TOLERANCE = 1e-5  # nats
COARSE_FIT_STEPS, COARSE_FIT_TOLERANCE = 15, 0.1  # enough to rule out a likelihood
MIN_SNAPPED_COUNT = 3  # that are scored even after the deadline


def score_formula(problem: Problem, formula: Formula, max_steps: int) -> Candidate:
    """Score `formula` with the signs of its functions' arguments normalized."""
    with contextlib.suppress(*UNDEFINED_ERRORS):
        formula = normalize_signs(formula)
    return problem.score(formula, FitConfig(max_steps=max_steps, tolerance=FIT_TOLERANCE))


def select_likelihoods(problem: Problem, formula: Formula) -> Problem:
    """Drop the likelihoods that are implausible for a well-fitting `formula`: their fits are the slowest."""
    evidence = problem.evidence
    fits = [
        evidence.fit_with_likelihood(likelihood, formula, COARSE_FIT_STEPS, COARSE_FIT_TOLERANCE)
        for likelihood in evidence.likelihoods.values()
    ]
    # The loss cannot compare them, as only the evidence has a floor under the noise.
    threshold = max(fit.log_evidence for fit in fits) - LOG_POSTERIOR_WINDOW
    return problem.restrict_likelihoods(
        [fit.likelihood.name for fit in fits if fit.log_evidence >= threshold]
    )


def refine_candidates(
    problem: Problem,
    formulas: Sequence[Formula],
    config: SearchConfig,
    deadline: Deadline,
    best_known_score: float = -math.inf,
) -> CandidateSet:
    """Score `formulas`, the first even after the deadline, and snap those that could then lead."""
    score = partial(
        score_formula, select_likelihoods(problem, formulas[0]), max_steps=config.refinement_max_steps
    )
    scored = [
        score(formula) for index, formula in enumerate(formulas) if index == 0 or not deadline.has_expired
    ]
    candidates = deduplicate_candidates(problem.evidence, scored)
    best_score = max([best_known_score, *candidates.scores])

    data = problem.data
    snapper = ConstantSnapper(
        problem, [name for name, x in zip(data.names, data.x, strict=True) if x.min() >= 0]
    )
    expected_scores = {
        candidate: candidate.score + estimate_snapping_gain(candidate.fit) for candidate in candidates
    }
    budget = config.snapping_budget
    for index, candidate in enumerate(sorted(candidates, key=lambda candidate: -expected_scores[candidate])):
        is_hopeless = expected_scores[candidate] < best_score - LOG_POSTERIOR_WINDOW
        if is_hopeless or budget <= 0 or (index > 0 and deadline.has_expired):
            break
        parameter_count = len(candidate.fit.parameters)
        is_small = parameter_count <= config.max_thorough_parameter_count or is_exact(candidate.fit)
        snapper.snap_parameters(candidate, is_thorough=is_small and index < config.thorough_snapping_count)
        best_score = max([best_score, *(snapped.score for snapped in snapper.candidates.values())])
        budget -= 1 + parameter_count

    known_keys = {candidate.key for candidate in candidates}
    snapped = CandidateSet(
        problem.evidence, (c for c in snapper.candidates.values() if c.key not in known_keys)
    )
    return candidates.merge(
        score(candidate.formula)
        for index, candidate in enumerate(snapped[: config.max_snapped_count])
        if candidate.score > best_score - LOG_POSTERIOR_WINDOW
        and (index < MIN_SNAPPED_COUNT or not deadline.has_expired)
    )


def prune_candidates(candidates: CandidateSet, config: SearchConfig) -> CandidateSet:
    """Keep the best few, those that could matter, and the best fit at each size."""
    sizes = [candidate.size for candidate in candidates]
    lowest_losses: dict[int, float] = {}
    for candidate, size in zip(candidates, sizes, strict=True):
        lowest_losses[size] = min(lowest_losses.get(size, math.inf), candidate.fit.loss)
    kept = [
        candidate
        for index, candidate in enumerate(candidates)
        if index < config.min_kept_count
        or (index < config.max_kept_count and candidate.score > candidates.best.score - LOG_POSTERIOR_WINDOW)
        or candidate.fit.loss == lowest_losses[sizes[index]]
    ]
    return CandidateSet(candidates.evidence, kept)
