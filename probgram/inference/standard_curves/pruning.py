"""Decides which standard curves need no fit, and which fits reduce to simpler curves."""

import math
from collections.abc import Iterable

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import get_named_parameters, get_named_priors
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.residuals import check_lack_of_fit
from probgram.inference.problem import Candidate
from probgram.inference.standard_curves.proposals import Proposal

PLAUSIBLE_WINDOW = 8.0  # nats behind the best formula, within which a curve's optimistic score must lie


def select_plausible(
    evidence: MarginalLikelihood, proposals: Iterable[Proposal], best: Candidate
) -> Iterable[Proposal]:
    """Where `best` leaves only noise, a curve can gain about one nat for each parameter and no more."""
    if check_lack_of_fit(evidence, best.fit):
        return proposals
    penalty = _estimate_parameter_penalty(best.fit, evidence.response)
    min_score = best.log_prior - penalty * best.fit.rank - PLAUSIBLE_WINDOW
    return (
        one
        for one in proposals
        if one.log_prior - penalty * len(get_named_parameters(one.formula)) > min_score
    )


def _estimate_parameter_penalty(fit: Fit, response: Floats) -> float:
    """Estimate, on the low side, the nats of evidence that one more parameter costs at this noise level."""
    weights = fit.likelihood.compute_row_weights(response)
    signal_to_noise = float(np.std((response - response.mean()) * weights)) / fit.sigma
    return max(math.log1p(signal_to_noise) - 1, 0.0)


def is_degenerate(evidence: MarginalLikelihood, fit: Fit) -> bool:
    """A curve is a simpler one if a parameter is redundant or at zero, or if a knot lies beyond the rows."""
    for factor in fit.formula.iter_factors():
        if factor.function in ("min", "max"):
            first, second = map(evidence.compute_predictions, factor.args)
            if (first <= second).all() or (first >= second).all():
                return True
    priors = get_named_priors(fit.initial_formula)
    is_at_zero = any(
        prior and prior.is_positive and not value > 0
        for prior, value in zip(priors, fit.parameters, strict=True)
    )
    return is_at_zero or fit.rank < len(priors)
