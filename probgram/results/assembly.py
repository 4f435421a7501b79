"""Builds the user's `Posterior` from an engine's result."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from probgram.inference.normalization import normalize_posterior
from probgram.inference.result import Convergence, EnumerationResult, InferenceResult, Termination
from probgram.results.posterior import Posterior
from probgram.results.ranking import LazyEquations, Ranking

SEARCH_NOTES = {
    Termination.TIME_LIMIT: "The search stopped at max_time, so another run may end differently.",
    Termination.INTERRUPTED: "The search was interrupted. These are the best equations that it had found.",
}
SAMPLER_NOTES = {
    Termination.TIME_LIMIT: "max_time cut the run short, so another may end differently.",
    Termination.INTERRUPTED: "Sampling was interrupted. These are the draws that it had made.",
}
_CONVERGENCE_CLAUSES = {
    Convergence.CONVERGED: "",
    Convergence.RESTARTS_DISAGREE: "no two independent searches ended at the leading answer",
    Convergence.NOT_RESCORED: "{cause} came before the best formulas were scored on all the rows",
    Convergence.SPACE_NOT_SCORED: "{cause} ended the run before the space was scored",
    Convergence.NO_DRAWS: "{cause} left the chains no time to draw",
    Convergence.TOO_FEW_DRAWS: "there are too few draws to judge the chains",
    Convergence.CHAINS_NOT_MIXED: (
        "the chains need more draws"
        " (R-hat {chains.r_hat:.2f}, effective sample size {chains.effective_draws:.0f})"
    ),
    Convergence.CHAINS_NOT_CONFIRMED: (
        "the chains agree, but no two independent runs found their leading answer"
    ),
}


def build_posterior(
    result: InferenceResult,
    termination_notes: Mapping[Termination, str] | None = None,
    checks_fit: bool = True,
) -> Posterior:
    """Normalize `result`, and put its termination and convergence into words."""
    order, probabilities, is_approximate, normalization_notes = normalize_posterior(result, checks_fit)
    cause = "Ctrl-C" if result.termination is Termination.INTERRUPTED else "max_time"
    disagreement = _CONVERGENCE_CLAUSES[result.convergence].format(cause=cause, chains=result.chains) or None
    termination_note = (termination_notes or {}).get(result.termination)
    notes = tuple(filter(None, (*result.notes, termination_note, *normalization_notes)))
    equations = LazyEquations(result.candidates, order, probabilities)
    if isinstance(result, EnumerationResult):
        space = (result.formula_count, result.coverage, result.dropped_mass)
        return Ranking(equations, disagreement, notes, None, is_approximate, *space, has_catch_all=checks_fit)
    chains = result.chains and replace(result.chains, equations=np.argsort(order)[result.chains.equations])
    return Posterior(list(equations), disagreement, notes, chains, is_approximate)
