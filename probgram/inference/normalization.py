"""Turns scores into probabilities: the last step of every engine.

The evidence takes residuals for noise. Where the best candidate's are not, every added term keeps paying for
itself, and the most probable formula is merely the longest that there was time to build. The prior is then
raised to a power, the residuals get a floor, and formulas that are unstable next to the rows cannot lead.
Scores stay as they are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.residuals import check_lack_of_fit, standardize_residuals
from probgram.inference.candidates import LOG_POSTERIOR_WINDOW, CandidateSet
from probgram.inference.result import InferenceResult
from probgram.kernels.likelihood import compute_gross_error_log_ratio
from probgram.runtime.seeds import make_rng

SUFFICIENT_ERROR = 0.05  # of the target's standard deviation: a fit this close gains little from more terms
MAX_PRIOR_WEIGHT = 4.0
SYSTEMATIC_ERROR = 1e-3  # of the target's typical variation: the floor under residuals that are not noise
STABILITY_PROBE_COUNT = 2000
MAX_PROBE_STEP = 0.1  # a fraction of the way towards another row, or away from it
MAX_EXAMINED_COUNT = 2500  # of the most probable candidates: more than a search keeps


class Normalization(NamedTuple):
    order: NDArray[np.intp]  # the candidates' indices, the most probable first
    probabilities: Floats  # in that order
    is_approximate: bool = False  # whether the candidate with the highest weight lacks fit
    notes: tuple[str, ...] = ()


def normalize_posterior(result: InferenceResult, checks_fit: bool = True) -> Normalization:
    """Compute the candidates' probabilities. With `checks_fit`, favour short formulas if none is a law."""
    candidates, evidence = result.candidates, result.candidates.evidence
    log_weights = candidates.scores if result.log_weights is None else result.log_weights
    if log_weights.max() == -np.inf:  # only the user's own formulas are listed without any evidence
        log_weights = np.array([-candidate.fit.loss for candidate in candidates])
    best_index = int(log_weights.argmax())
    is_checked = checks_fit and len(candidates) > 1
    prior_weight = _choose_prior_weight(evidence, candidates[best_index].fit) if is_checked else None
    if prior_weight is None:
        return Normalization(*_sort_probabilities(log_weights))

    log_weights = _apply_residual_floor(candidates, log_weights + (prior_weight - 1) * candidates.log_priors)
    unstable_indices = _find_unstable_indices(candidates, log_weights)
    log_weights[unstable_indices] = -np.inf
    order, probabilities = _sort_probabilities(log_weights)
    if order[0] == best_index:
        return Normalization(order, probabilities, True)
    if best_index in unstable_indices:
        note = "No law was found. A formula that fits more closely diverges next to the rows, so it is last."
    else:
        note = (
            f"No law was found, so length costs {prior_weight:g} times the usual."
            " Longer formulas fit more closely."
        )
    return Normalization(order, probabilities, True, (note,))


def _sort_probabilities(log_weights: Floats) -> tuple[NDArray[np.intp], Floats]:
    order = np.argsort(-log_weights, kind="stable")
    return order, softmax(log_weights[order])


def _choose_prior_weight(evidence: MarginalLikelihood, fit: Fit) -> float | None:
    """Return the exponent of the prior, given the best fit. It is None if that passes for a law."""
    # Log odds have no residual scale or natural range.
    if fit.likelihood.is_binary or not check_lack_of_fit(evidence, fit):
        return None
    # Match how a floor of SUFFICIENT_ERROR under the residuals would shift the balance of length and fit.
    y = evidence.response
    relative_error = np.std((y - evidence.get_fitted_values(fit)) / np.ptp(y)) / np.std(y / np.ptp(y))
    return round(float(np.fmin(1 + (SUFFICIENT_ERROR / relative_error) ** 2, MAX_PRIOR_WEIGHT)), 1)


def _apply_residual_floor(candidates: CandidateSet, log_weights: Floats) -> Floats:
    """Return `log_weights` less the loss that a floor under its residuals adds to each candidate.

    A smooth error, such as that of differencing, can be fitted to any precision: no prior offsets it.
    """
    y = candidates.evidence.response
    # Geometric means, since the loss is that of the residuals' geometric mean, whatever the likelihood.
    sizes = [np.log(np.abs(values[values != 0])) for values in (y, y - np.median(y))]
    log_floor = np.log(SYSTEMATIC_ERROR) + min((size.mean() for size in sizes if len(size)), default=-np.inf)
    log_sigmas = candidates.losses / len(y) - (1 + np.log(2 * np.pi)) / 2
    log_sigma_ratios = np.logaddexp(0.0, 2 * (log_floor - log_sigmas)) / 2
    log_weights = log_weights - len(y) * log_sigma_ratios
    # A residual below the floor is no gross error. That only lowers a weight, so the leading ones suffice.
    best_log_weight = -np.inf
    for index in _list_leading_indices(log_weights):
        if log_weights[index] < best_log_weight - LOG_POSTERIOR_WINDOW:
            break
        if (fit := candidates[index].fit).likelihood.has_heavy_tails:
            z, settings = standardize_residuals(candidates.evidence, fit), fit.likelihood.settings
            log_weights[index] += compute_gross_error_log_ratio(settings, z, np.exp(log_sigma_ratios[index]))
            log_weights[index] -= compute_gross_error_log_ratio(settings, z, 1.0)
        best_log_weight = max(best_log_weight, log_weights[index])
    return log_weights


def _list_leading_indices(log_weights: Floats) -> list[int]:
    count = min(MAX_EXAMINED_COUNT, np.isfinite(log_weights).sum())
    return list(map(int, np.argsort(-log_weights, kind="stable")[:count]))


def _find_unstable_indices(candidates: CandidateSet, log_weights: Floats) -> list[int]:
    """Find those ahead of the first that the user wrote, or that stays near y's range next to the rows."""
    evidence = candidates.evidence
    probes, y = _draw_probes(evidence.data), evidence.response
    order = _list_leading_indices(log_weights)
    for position, candidate in enumerate(map(candidates.__getitem__, order)):
        values = evidence.compiler.evaluate_formula(candidate.fit.formula, probes)
        is_stable = np.all((y.min() - np.ptp(y) <= values) & (values <= y.max() + np.ptp(y)))
        if is_stable or candidate.is_user_formula:
            return order[:position]
    return []


def _draw_probes(data: Dataset) -> Floats:
    """Draw inputs such as the next measurement may have."""
    rng, input_count = make_rng(0), len(data.input_names)
    probes, others = (data.x[:, rng.integers(len(data), size=STABILITY_PROBE_COUNT)] for _ in range(2))
    steps = rng.uniform(-MAX_PROBE_STEP, MAX_PROBE_STEP, STABILITY_PROBE_COUNT)
    probes[:input_count] += steps * (others - probes)[:input_count]
    return np.ascontiguousarray(probes.clip(data.x.min(axis=1)[:, None], data.x.max(axis=1)[:, None]))
