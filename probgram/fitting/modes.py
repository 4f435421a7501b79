"""Sums the evidence of a formula with named parameters over its modes."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.fitting.bounded_solver import BoundedSolver
from probgram.fitting.fit import Fit, Optimum
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.phases import find_periods
from probgram.fitting.symmetry import canonicalize_parameters, find_symmetries

MAX_LOSS_GAP = 8.0  # nats behind the fit, within which another local optimum is examined
MAX_EXAMINED_COUNT = 6
MIN_ODDS = 0.01  # of an optimum that is kept, against the fit's own
LOSS_TOLERANCE = 0.01  # nats within which two optima are equally good
MAGNITUDE_TOLERANCE = 0.02  # relative; such optima with the same magnitudes are images of each other


def count_modes(evidence: MarginalLikelihood, fit: Fit, others: Iterable[Fit] = ()) -> Fit:
    """Add the symmetric modes and the optima `others` to the evidence, as the fit's likelihood has them."""
    if not math.isfinite(fit.log_evidence):
        return fit
    optima = [Optimum(other.parameters, other.log_evidence - fit.log_evidence) for other in others]
    optima = sorted(
        (each for each in optima if each.log_odds > math.log(MIN_ODDS)), key=lambda each: -each[1]
    )
    log_factor = float(np.logaddexp.reduce([0.0, *(optimum.log_odds for optimum in optima)]))
    log_factor += find_symmetries(evidence, fit).log_laplace_factor
    return replace(fit, log_evidence=fit.log_evidence + log_factor, other_optima=tuple(optima))


def find_distinct_optima(
    solver: BoundedSolver, evidence: MarginalLikelihood, fit: Fit, starts: Floats, user_start: Floats
) -> list[Fit]:
    """Return `fit`, then the good optima near `starts` that are no images of it or of each other."""
    periods = find_periods(evidence.compiler, fit.formula, evidence.data.x)
    is_compared = ~solver.is_linear & (periods == 0)
    losses = solver.minimize_losses(fit.likelihood, evidence.data, starts, 0)[1]
    optima, examined = [fit], [(fit.loss, np.sort(np.abs(fit.parameters[is_compared])))]
    for index in np.argsort(losses, kind="stable"):
        loss, start = losses[index], starts[index]
        if not loss < fit.loss + MAX_LOSS_GAP or len(examined) > MAX_EXAMINED_COUNT:
            break
        magnitudes = np.sort(np.abs(start[is_compared]))
        is_image = (
            abs(loss - other_loss) < LOSS_TOLERANCE
            and (np.abs(magnitudes - other) <= MAGNITUDE_TOLERANCE * other).all()
            for other_loss, other in examined
        )
        if any(is_image) or not _is_separate(start, np.zeros(len(start)), optima, is_compared):
            continue
        examined.append((loss, magnitudes))
        new = solver.fit_from_start(evidence, fit.likelihood, start)
        if not (
            math.isfinite(new.log_evidence) and _is_separate(new.parameters, new.errors, optima, is_compared)
        ):
            continue
        # The fit is the image that is nearest the user's start, so every other image of it converges to it.
        point = canonicalize_parameters(solver, fit.likelihood, evidence, new.parameters, user_start)
        new = new if point is new.parameters else solver.fit_from_start(evidence, fit.likelihood, point)
        if math.isfinite(new.log_evidence) and _is_separate(new.parameters, new.errors, optima, is_compared):
            optima.append(new)
    return optima


def _is_separate(point: Floats, errors: Floats, optima: list[Fit], is_compared: NDArray[np.bool_]) -> bool:
    """Whether the error bars of some magnitude separate `point` from each of `optima`. On a ridge none do."""
    return all(
        (np.abs(np.abs(point) - np.abs(optimum.parameters)) > errors + optimum.errors)[is_compared].any()
        for optimum in optima
    )
