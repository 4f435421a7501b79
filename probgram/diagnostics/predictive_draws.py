"""Draws of an equation's parameters, for the intervals of predictions, constants and derived quantities."""

import math
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import special

from probgram.data.columns import Floats
from probgram.fitting.constrained import LocalPosterior
from probgram.fitting.fit import Fit
from probgram.fitting.importance import is_eligible, is_nearly_normal, sample_by_importance
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.new_group import NewGroupFit, sample_new_group
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws
from probgram.fitting.quasi_random import make_uniforms
from probgram.fitting.truncation import find_truncation
from probgram.runtime.seeds import make_rng

DRAW_COUNT = 512  # per unit of effort
MAX_EFFORT = 4  # for an equation that has at least half of the probability
BOUNDARY_FACTOR = 2  # times as many draws, of which constraints then reject some
PINNED_FRACTION = 1e-4  # of a free error, below which an equality determines the value
EXTRAPOLATION = 2.0  # each probe is this much further from the mean of the inputs than its row

_draw_cache: WeakKeyDictionary[Fit, dict[int, Draws | None]] = WeakKeyDictionary()


def sample_parameters(
    evidence: MarginalLikelihood, fit: Fit, probability: float, is_required: bool = False
) -> Draws | None:
    """Return equally weighted draws, more of them for a higher `probability`. Every interval starts here.

    Where importance sampling is unnecessary or does not apply, and no bound or constraint is near, the
    posterior is the linearization's Student's t. The result is then None, for the caller to use that
    distribution in closed form, unless draws are required. A `probability` of zero skips importance sampling.
    """
    effort = int(np.clip(2 * MAX_EFFORT * probability, probability > 0, MAX_EFFORT))
    count = max(effort, 1) * DRAW_COUNT
    cached = _draw_cache.setdefault(fit, {})
    if effort not in cached:
        cached[effort] = _draw_parameters(evidence, fit, effort, count)
    return cached[effort] or (_draw_from_linearization(evidence, fit, count) if is_required else None)


def _draw_parameters(evidence: MarginalLikelihood, fit: Fit, effort: int, count: int) -> Draws | None:
    draws = None
    if not fit.is_on_boundary:
        draws = _draw_by_importance(evidence, fit, effort) or _draw_within_bounds(evidence, fit, count)
    return (
        draw_within_constraints(evidence, fit, count, draws) if is_restricted(evidence, fit, draws) else draws
    )


@np.errstate(all="ignore")
def is_restricted(evidence: MarginalLikelihood, fit: Fit, draws: Draws | None = None) -> bool:
    """Whether constraints exclude any of `draws`, which by default are from the linearized posterior."""
    if (
        fit.is_on_boundary
        or not (evidence.constraints and len(fit.parameters))
        or isinstance(fit, NewGroupFit)
    ):
        return fit.is_on_boundary
    points = (draws or _draw_from_linearization(evidence, fit, DRAW_COUNT)).parameters
    return not LocalPosterior(evidence, fit).check_draws(evidence.constraints.coarse, points).all()


@np.errstate(all="ignore")
def draw_within_constraints(
    evidence: MarginalLikelihood, fit: Fit, count: int, free: Draws | None = None
) -> Draws:
    """Draw from the part of the posterior that satisfies the constraints. `free` are draws of the whole."""
    assert evidence.constraints
    posterior, grid = LocalPosterior(evidence, fit), evidence.constraints.coarse
    points, sigma = free or _draw_from_linearization(evidence, fit, BOUNDARY_FACTOR * count)
    if fit.is_on_boundary:
        sigma = make_rng(0).permutation(sigma)
        points, _ = posterior.sample_draws(grid, len(sigma), sigma / posterior.level)
    is_inside = posterior.check_draws(grid, points)
    points, sigma = (
        np.vstack([fit.parameters, points[is_inside]]),
        np.append(posterior.level, sigma[is_inside]),
    )
    indices = _resample(np.full(len(sigma), 1 / len(sigma)), points, count)
    return Draws(points[indices], sigma[indices])


def measure_boundary_error(deviations: Floats, free_error: float) -> float:
    """Return the root mean square of the draws' `deviations` from a value that constraints restrict."""
    error = float(np.sqrt(np.nanmean(np.append(deviations, 0.0) ** 2)))
    return 0.0 if error < PINNED_FRACTION * free_error < math.inf else error


def get_student_degrees_of_freedom(fit: Fit) -> float:
    """Return the degrees of freedom of the linearized posterior, which is normal if sigma is known."""
    return math.inf if fit.likelihood.has_fixed_sigma else max(fit.degrees_of_freedom, 1)


@np.errstate(all="ignore")
def _draw_from_linearization(evidence: MarginalLikelihood, fit: Fit, count: int) -> Draws:
    """Draw from the multivariate Student's t, in antithetic pairs."""
    posterior, dof = ConditionalPosterior(evidence, fit), get_student_degrees_of_freedom(fit)
    uniforms = make_uniforms(count // 2, len(fit.parameters) + 1)
    sigma = np.full(len(uniforms), posterior.level)
    if math.isfinite(dof):
        sigma *= np.sqrt(dof / special.chdtri(dof, uniforms[:, 0]))
    steps = sigma[:, None] * special.ndtri(uniforms[:, 1:]) @ posterior.covariance_root.T
    return Draws(np.clip(fit.parameters + np.vstack([steps, -steps]), *posterior.bounds), np.tile(sigma, 2))


def _draw_by_importance(evidence: MarginalLikelihood, fit: Fit, effort: int) -> Draws | None:
    if isinstance(fit, NewGroupFit):
        return sample_new_group(evidence, fit)
    if not (effort and is_eligible(evidence, fit)):
        return None
    # Linearity is tested at fixed probes, so that no interval depends on which other rows are requested.
    posterior, x, count = ConditionalPosterior(evidence, fit), evidence.data.x, len(evidence.data.input_names)
    beyond = x.copy()
    beyond[:count] += EXTRAPOLATION * (x - x.mean(axis=1, keepdims=True))[:count]
    if not fit.other_optima and is_nearly_normal(posterior, np.hstack([x, beyond])):
        return None
    if (draws := sample_by_importance(posterior, effort)) is None:
        return None
    indices = _resample(special.softmax(draws.log_weights), draws.parameters, effort * DRAW_COUNT)
    return Draws(draws.parameters[indices], draws.sigma[indices])


def _draw_within_bounds(evidence: MarginalLikelihood, fit: Fit, count: int) -> Draws | None:
    """Draw from the truncated normal approximation, which costs two passes over the rows."""
    truncation = find_truncation(evidence, fit) if np.isfinite(fit.unbiased_sigma) else None
    if truncation is None:
        return None
    parameters, weights = truncation.sample_draws(count)
    if not np.isfinite(weights).all():
        return None
    parameters = parameters[_resample(weights, parameters, count)]
    return Draws(parameters, np.full(len(parameters), fit.unbiased_sigma))


def _resample(weights: Floats, parameters: Floats, count: int) -> NDArray[np.intp]:
    """Return systematically resampled indices. In the order of a parameter, they also stratify the noise."""
    order = np.argsort(parameters[:, 0], kind="stable")
    return order[np.searchsorted(np.cumsum(weights[order]), (np.arange(count) + 0.5) / count)]
