"""Fits a system under each kind of noise, and averages over the kinds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from probgram.ode.noise import NoiseModel
from probgram.ode.shooting import DESCENT, REFINEMENT, Effort, Shooting, SystemFit
from probgram.runtime.deadline import Deadline

MAX_NOISE_DEFICIT = 30.0  # nats behind the best kind of noise, at which the fit of another is abandoned


def fit_each_noise(
    shooting: Shooting, fit: SystemFit, models: Sequence[NoiseModel], effort: Effort, deadline: Deadline
) -> SystemFit | None:
    """Return the fit under the most probable kind, with `effort`. Its evidence and errors allow for all."""
    shooting = shooting.replace_options(shooting.count_segments(fit))
    fits: list[SystemFit] = []
    for model in sorted(models, key=lambda model: model.linearize(fit.trajectory).loss):
        near = fit
        if model.name != fit.noise.name:
            surrogate = shooting.replace_options(noise=model.make_surrogate())
            near = surrogate.fit_system(fit.system, fit.trajectory, DESCENT, deadline=deadline) or fit
        cutoff = min((one.loss for one in fits), default=math.inf) + MAX_NOISE_DEFICIT
        own = shooting.replace_options(noise=model).fit_system(
            near.system, near.trajectory, REFINEMENT, cutoff, deadline
        )
        if own:
            fits.append(replace(own, log_evidence=own.log_evidence + math.log(model.prior_probability)))
    if not fits:
        return None
    total = float(np.logaddexp.reduce([one.log_evidence for one in fits]))
    best, *others = sorted(fits, key=attrgetter("log_evidence"), reverse=True)
    if effort is not REFINEMENT:
        polished = shooting.replace_options(noise=best.noise)
        best = polished.fit_system(best.system, best.trajectory, effort, deadline=deadline) or best
    return _widen_covariance(replace(best, log_evidence=total), others)


def _widen_covariance(best: SystemFit, others: Sequence[SystemFit]) -> SystemFit:
    """Give `best`, whose evidence is the total, the second moments of the mixture about its own optimum."""
    scales, matrix = best.prior_scales[:, None], best.normal_matrix
    own_root, excess = best.covariance_root / scales, np.zeros_like(matrix)
    for other in others:
        root = np.column_stack([other.covariance_root, other.variables - best.variables]) / scales
        excess += math.exp(other.log_evidence - best.log_evidence) * (root @ root.T - own_root @ own_root.T)
    # The inverse of (the inverse of `matrix`) + excess, in a form that keeps undetermined directions so.
    norms = np.sqrt(np.diag(matrix)) + 1e-150
    values, vectors = np.linalg.eigh(matrix / norms / norms[:, None])
    half = norms[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
    widened = half @ np.linalg.pinv(np.eye(len(matrix)) + half.T @ excess @ half, hermitian=True) @ half.T
    return replace(best, normal_matrix=(widened + widened.T) / 2) if others else best
