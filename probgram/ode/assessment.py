"""The probabilities of scored systems, the verdict on them, and the experiment that would tell them apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax

from probgram.data.columns import Floats
from probgram.diagnostics.verdict import (
    APPROXIMATE_PROBABILITY,
    DECISIVE_PROBABILITY,
    MIN_DEGREES_OF_FREEDOM,
    Verdict,
)
from probgram.expression.rounding import format_percent
from probgram.ode.candidates import SystemCandidate, is_same_structure
from probgram.ode.discrepancy import compute_catch_all_log_odds
from probgram.ode.engines import ScoredSystems
from probgram.ode.experiments import suggest_initial_state
from probgram.ode.residuals import check_lack_of_fit, measure_unexplained_fraction

MAX_UNEXPLAINED_FRACTION = 0.6  # of the variance; undersampled oscillations leave residuals that look white
MAX_CLASS_COUNT, MIN_CLASS_PROBABILITY = 3, 0.01  # of those that get a discrepancy of their own


@dataclass(frozen=True, eq=False)
class Assessment:
    probabilities: list[float]  # of each candidate, if one of them is the law
    class_indices: list[int]  # of each candidate's structure class, counted from the best candidate's
    catch_all_probability: float  # that none of them is
    verdict: Verdict
    suggested_initial: dict[str, float] | None  # by state; None if nothing is left to tell apart


@np.errstate(all="ignore")
def assess_systems(scored: ScoredSystems) -> Assessment:
    candidates = scored.candidates
    probabilities = softmax([one.score for one in candidates])
    leaders, class_indices = _group_structures(candidates)
    totals = np.bincount(class_indices, probabilities)
    catch_all = _compute_catch_all_probability(scored, leaders, totals)
    suggestion = None
    if totals[0] < DECISIVE_PROBABILITY:
        suggestion = suggest_initial_state(scored.series, [one.fit for one in leaders], totals)
    verdict = _determine_verdict(scored, totals.tolist(), catch_all, suggestion)
    return Assessment(probabilities.tolist(), class_indices, catch_all, verdict, suggestion)


def _compute_catch_all_probability(
    scored: ScoredSystems, leaders: Sequence[SystemCandidate], totals: Floats
) -> float:
    """Average the odds over the leading structure classes, which stand for the others too."""
    indices = [
        index for index in np.argsort(-totals)[:MAX_CLASS_COUNT] if totals[index] > MIN_CLASS_PROBABILITY
    ]
    log_odds = [compute_catch_all_log_odds(scored.series, leaders[index].fit) for index in indices]
    return float(expit(logsumexp(log_odds, b=totals[indices] / totals[indices].sum())))


def _group_structures(candidates: Sequence[SystemCandidate]) -> tuple[list[SystemCandidate], list[int]]:
    """Return the best candidate of each structure class, and each candidate's class."""
    leaders: list[SystemCandidate] = []
    indices = []
    for candidate in candidates:
        matches = (
            i for i, leader in enumerate(leaders) if is_same_structure(leader.system, candidate.system)
        )
        indices.append(index := next(matches, len(leaders)))
        if index == len(leaders):
            leaders.append(candidate)
    return leaders, indices


def _determine_verdict(
    scored: ScoredSystems, totals: list[float], catch_all: float, suggestion: dict[str, float] | None
) -> Verdict:
    fit, series = scored.candidates[0].fit, scored.series
    reason = check_lack_of_fit(series, fit)
    if not reason and catch_all >= APPROXIMATE_PROBABILITY:
        reason = "a further term that is not listed is far more probable"
    if reason:
        return Verdict("approximate", f"the best system is a fit, not a law: {reason}")
    if (fraction := measure_unexplained_fraction(series, fit)) > MAX_UNEXPLAINED_FRACTION:
        detail = "the rows may be too far apart to follow the dynamics, or mostly noise"
        return Verdict(
            "undecided", f"{format_percent(min(fraction, 1))} of the variance is unexplained: {detail}"
        )
    if not scored.has_converged:
        return Verdict(
            "unconverged", "the run ended while its best system could still change; give it more time"
        )
    if len(totals) == 1 and not scored.is_searched:
        return Verdict("undecided", "no check finds a misfit, but no other system was weighed")
    if totals[0] < DECISIVE_PROBABILITY:
        reason = (
            f"the data cannot tell several systems apart: the leading one holds {format_percent(totals[0])}"
            f" and the next {format_percent(max(totals[1:]))}"
        )
        if suggestion:
            state = ", ".join(f"{name} = {value:g}" for name, value in suggestion.items())
            reason += f". They differ most in an experiment that starts at {state}"
        return Verdict("undecided", reason)
    if series.observation_count - fit.rank < MIN_DEGREES_OF_FREEDOM:
        return Verdict("undecided", "there are too few rows to test any system")
    overall = format_percent(totals[0] * (1 - catch_all))
    if totals[0] * (1 - catch_all) < DECISIVE_PROBABILITY:
        detail = f"the leading one holds {format_percent(totals[0])} among them, and {overall} in all"
        return Verdict("undecided", f"the law may be none of the listed systems: {detail}")
    return Verdict("decided", f"one system holds {overall} of the probability")
