"""Proposes formulas for inputs with errors on a problem that takes the calibrated inputs as exact.

The row weights and the curvature correction of that surrogate come from the best formula of a preview.
Every proposal is then scored with its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from probgram.data.row_weights import compute_sample_weights
from probgram.expression.parameters import free_coefficients
from probgram.expression.tree import Formula
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.inference.candidates import CandidateSet
from probgram.inference.forward.base import FitConfig
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.inference.surrogates.proposals import (
    Proposer,
    replace_candidates,
    screen_then_rescore,
    select_proposals,
)
from probgram.model.likelihoods.propagated import PropagatedLikelihood, subtract_offsets
from probgram.runtime.deadline import Deadline

PREVIEW_TIME_FRACTION = 0.25
SEARCH_TIME_FRACTION = 0.8  # of the time that is left; the rest is for scoring the proposals
PREVIEW_COUNT = 8  # of the preview's best candidates that are scored, and start the search
FREED_COUNT = 3  # leading proposals whose fixed numbers are fitted too, as the surrogate is too precise
PROPOSAL_FIT = FitConfig(tolerance=1e-4)


def make_calibrated_evidence(evidence: MarginalLikelihood, fit: Fit | None = None) -> MarginalLikelihood:
    """Return the surrogate of `evidence`, with the row weights of `fit` and an inferred noise level."""
    data = evidence.data
    if not data.true_inputs:
        return evidence
    data = replace(data, x_sigma=None, true_inputs=None, sigma=None)
    if fit and isinstance(fit.likelihood, PropagatedLikelihood):
        weights = compute_sample_weights(1 / fit.likelihood.weights)
        data = replace(data, y=subtract_offsets(data.y, fit.likelihood), sample_weight=weights)
    elif evidence.data.sigma is not None:
        data = replace(data, sample_weight=compute_sample_weights(evidence.data.sigma))
    surrogate = evidence.replace_data(data)
    surrogate.constraints = evidence.constraints
    return surrogate


def search_with_input_errors(
    preview: Proposer, search: Proposer, problem: Problem, starts: Sequence[Formula], deadline: Deadline
) -> InferenceResult:
    """Run `search` on `problem`, through the surrogate if its inputs have errors."""
    if not problem.data.true_inputs:
        return search(problem, starts, deadline)

    def screen_rows(problem: Problem, deadline: Deadline) -> InferenceResult:
        surrogate = replace(problem, evidence=make_calibrated_evidence(problem.evidence))
        previewed = preview(surrogate, starts, deadline.take_fraction(PREVIEW_TIME_FRACTION)).candidates
        formulas = [candidate.formula for candidate in previewed[:PREVIEW_COUNT]]
        scored = _add_proposals(problem, CandidateSet(problem.evidence), formulas, deadline)
        evidence = make_calibrated_evidence(problem.evidence, scored.best.fit if scored else None)
        result = search(
            replace(problem, evidence=evidence),
            [*starts, *formulas],
            deadline.take_fraction(SEARCH_TIME_FRACTION),
        )
        proposals = [candidate.formula for candidate in select_proposals(result.candidates)]
        proposals[FREED_COUNT:FREED_COUNT] = map(free_coefficients, proposals[:FREED_COUNT])
        return replace_candidates(result, _add_proposals(problem, scored, proposals, deadline))

    return screen_then_rescore(screen_rows, problem, deadline)


def _add_proposals(
    problem: Problem, candidates: CandidateSet, formulas: Sequence[Formula], deadline: Deadline
) -> CandidateSet:
    """Score `formulas`, at least until one is defined."""
    scored = {candidate.key: candidate for candidate in candidates}
    for index, formula in enumerate(formulas):
        if index and deadline.has_expired and any(one.score > -math.inf for one in scored.values()):
            break
        if formula.key not in scored:
            scored[formula.key] = problem.score(formula, PROPOSAL_FIT)
    return CandidateSet(problem.evidence).merge(scored.values())
