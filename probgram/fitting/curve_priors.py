"""The priors of standard curves' parameters on the scale of the data, and starting values from them."""

import itertools
import math
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from probgram.data.columns import Floats
from probgram.expression.parameters import (
    get_named_parameters,
    get_named_priors,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.standard_curves import Role
from probgram.expression.tree import NAMED_PARAMETER_MARK, Formula, NamedPrior
from probgram.fitting.bounded_solver import BoundedSolver
from probgram.fitting.fit import Fit
from probgram.fitting.initialization import PRIMES
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.modes import count_modes
from probgram.fitting.multistart import ParameterHints
from probgram.fitting.truncation import apply_bounds
from probgram.kernels.autodiff import BLOCK_SIZE
from probgram.kernels.parameter_prior import EXPONENT_SCALE
from probgram.model.likelihoods.base import Likelihood

WIDTH_FRACTION = 0.15  # of the argument's range
PERIOD_FRACTION = 0.4
ACTIVATION_RATIO = 6.0  # to the argument's typical size
PHASE_SCALE = 2.0  # at which the density near zero is that of a uniform phase
SHAPE_CENTER, SHAPE_SCALE = 1.0, 1.2
LEVEL_ROLES = (Role.LIMIT, Role.LEVEL)

DRAW_COUNT = 12  # starts for one nonlinear parameter; each further one multiplies it by DRAW_GROWTH
DRAW_GROWTH = 2.5
LOCATION_DRAW_FACTOR = 2  # a narrow feature must be hit
MAX_DRAW_COUNT = 1024
LOG_DRAW_STD = 1.4  # about the prior's scale
STARTS_PER_CYCLE = 6  # of a periodic curve, for each number of cycles across the rows
MAX_CYCLE_COUNT = 120
DESCENT_COUNT = 2  # starts that are optimized, plus one for each nonlinear parameter
DESCENT_STEP_COUNT = 25
MAX_LOG_CORRECTION = 20.0  # nats by which bounds and symmetric modes can raise a curve's evidence
NEGLIGIBLE_LOG_RATIO = 20.0  # nats behind the best likelihood, beyond which another adds nothing to it


def resolve_curve_priors(evidence: MarginalLikelihood, formula: Formula) -> Formula:
    """Return `formula` with the center and scale of each standard curve's parameter set from the data."""
    priors = dict(zip(get_named_parameters(formula), get_named_priors(formula), strict=True))
    resolved = {
        name: _resolve_prior(evidence, prior)
        for name, prior in priors.items()
        if prior and not prior.scale > 0
    }
    if any(prior.role in LEVEL_ROLES for prior in resolved.values()):
        resolved |= _resolve_levels(evidence, formula, {**priors, **resolved})
    return formula.replace_factors(
        lambda factor: (
            factor._replace(prior=resolved.get(factor.name, factor.prior)) if factor.prior else factor
        )
    )


@np.errstate(all="ignore")
def prepare_curves(
    evidence: MarginalLikelihood, formula: Formula, hints: ParameterHints
) -> tuple[Formula, ParameterHints]:
    """Give the standard curves in a user's formula their priors, and default bounds and starts."""
    priors = get_named_priors(formula)
    if not any(priors):
        return formula, hints
    formula = resolve_curve_priors(evidence, formula)
    bounds = np.where(
        np.isinf(hints.bounds).all(axis=0) & ~(hints.start <= 0), get_prior_bounds(formula), hints.bounds
    )
    solver, rows = BoundedSolver(evidence, formula, bounds), evidence.subsample_rows(BLOCK_SIZE)
    if not (np.isnan(hints.start).all() and all(itertools.compress(priors, ~solver.is_linear))):
        return formula, ParameterHints(hints.start, bounds)
    start, loss = find_curve_start(
        solver, rows, next(iter(rows.likelihoods.values())).make_surrogate(rows.data.y)
    )
    return formula, ParameterHints(start if loss < math.inf else hints.start, bounds)


def get_prior_bounds(formula: Formula) -> Floats:
    """Return the lower and the upper bounds that the named parameters' own priors set."""
    lows = [0.0 if prior and prior.is_positive else -math.inf for prior in get_named_priors(formula)]
    return np.array([lows, [math.inf] * len(lows)])


def fit_curve(
    evidence: MarginalLikelihood,
    formula: Formula,
    max_steps: int,
    tolerance: float,
    min_log_evidence: float = -math.inf,
) -> Fit:
    """Fit like `MarginalLikelihood.fit_formula`, within the bounds that the parameters' priors set.

    An evidence that cannot reach `min_log_evidence` is not corrected for the bounds and the modes.
    """
    solver, start = (
        BoundedSolver(evidence, formula, get_prior_bounds(formula)),
        np.array(get_parameter_values(formula)),
    )
    likelihoods = evidence.likelihoods.values()
    fits = [
        solver.fit_without_truncation(evidence, each, start, max_steps, tolerance) for each in likelihoods
    ]
    best = max(fit.log_evidence for fit in fits)
    if best + MAX_LOG_CORRECTION < min_log_evidence:
        return evidence.combine_fits(fits)
    cutoff = best - MAX_LOG_CORRECTION - NEGLIGIBLE_LOG_RATIO
    fits = [fit if fit.log_evidence < cutoff else apply_bounds(evidence, fit, solver.bounds) for fit in fits]
    return count_modes(evidence, evidence.combine_fits(fits))


def find_curve_start(
    solver: BoundedSolver,
    evidence: MarginalLikelihood,
    likelihood: Likelihood,
    fitted_names: Collection[str] = (),
) -> tuple[Floats, float]:
    """Descend from the best few of many draws from the priors. Return the best optimum and its loss.

    Parameters in `fitted_names`, and nonlinear ones without their own prior, start at their values.
    """
    formula = solver.formula
    names, priors = get_named_parameters(formula), get_named_priors(formula)
    drawn = {
        index: prior
        for index, (name, prior) in enumerate(zip(names, priors, strict=True))
        if prior and prior.argument and name not in fitted_names and not solver.is_linear[index]
    }
    starts = _draw_starts(evidence, np.where(solver.is_linear, 0.0, get_parameter_values(formula)), drawn)
    starts = np.clip(starts, *solver.bounds)
    points, losses = solver.minimize_losses(likelihood, evidence.data, starts, 0)
    points = points[np.argsort(losses, kind="stable")[: DESCENT_COUNT + len(drawn)]]
    points, losses = solver.minimize_losses(likelihood, evidence.data, points, DESCENT_STEP_COUNT)
    best = points[np.argmin(losses)]
    is_phase = [prior is not None and prior.role == Role.PHASE for prior in priors]
    return np.where(is_phase, (best + math.pi) % math.tau - math.pi, best), float(losses.min())


def _resolve_prior(evidence: MarginalLikelihood, prior: NamedPrior) -> NamedPrior:
    if prior.role in (Role.COEFFICIENT, Role.AMPLITUDE, *LEVEL_ROLES):
        return prior
    if not prior.argument or NAMED_PARAMETER_MARK in prior.argument.key:  # its scale is not known yet
        return prior
    u = evidence.compute_predictions(prior.argument)
    low, high = float(u.min()), float(u.max())
    span, center = high - low, 0.0
    match prior.role:
        case Role.LOCATION:
            center, scale = low + span / 2, span / 2
        case Role.WIDTH:
            scale = WIDTH_FRACTION * span
        case Role.PERIOD:
            scale = PERIOD_FRACTION * span
        case (
            Role.SCALE | Role.SHIFT | Role.ACTIVATION
        ):  # a geometric mean suits both even and logarithmic designs
            scale = math.exp(np.log(np.abs(u[u != 0])).mean()) if u.any() else 0.0
            scale *= ACTIVATION_RATIO if prior.role == Role.ACTIVATION else 1.0
        case Role.RATE | Role.DECAY:
            scale = 1 / float(np.mean(u - low) or math.inf)
        case Role.STEEPNESS:
            scale = 1 / (WIDTH_FRACTION * span or math.inf)
        case Role.LOG_STEEPNESS:
            log_span = float(np.ptp(np.log(u[u > 0]))) if high > 0 else 0.0
            scale = 1 / (WIDTH_FRACTION * log_span or math.inf)
        case Role.SHAPE:
            center, scale = SHAPE_CENTER, SHAPE_SCALE
        case Role.PHASE:
            scale = PHASE_SCALE
        case _:
            scale = EXPONENT_SCALE
    return prior._replace(center=center, scale=scale) if 0 < scale < math.inf else prior


def _resolve_levels(
    evidence: MarginalLikelihood, formula: Formula, priors: dict[str, NamedPrior | None]
) -> dict[str, NamedPrior]:
    """A curve's two levels have the priors of an offset and an effect, in units of whatever multiplies it."""
    levels = {name: prior for name, prior in priors.items() if prior and prior.role in LEVEL_ROLES}
    values = get_named_parameters(formula)
    values |= {
        name: prior.center or prior.scale for name, prior in priors.items() if prior and prior.scale > 0
    }
    without, with_levels = (
        evidence.compute_predictions(
            replace_parameter_values(formula, (values | dict.fromkeys(levels, level)).values())
        )
        for level in (0.0, 1.0)
    )
    multipliers = with_levels - without
    with np.errstate(all="ignore"):
        size = float(np.sqrt(np.mean(multipliers**2)))
        center = float(np.mean(evidence.response * (multipliers / size)) / size)
    if not math.isfinite(center):
        return {}
    target_scale, spread = (evidence.prior_table[0] / size).tolist()
    return {
        name: prior._replace(center=center, scale=spread)
        if prior.role == Role.LEVEL
        else prior._replace(scale=target_scale)
        for name, prior in levels.items()
    }


def _draw_starts(evidence: MarginalLikelihood, values: Floats, priors: dict[int, NamedPrior]) -> Floats:
    roles = {prior.role: prior for prior in priors.values()}
    count = DRAW_COUNT * DRAW_GROWTH ** (len(priors) - 1) if priors else 1
    count *= LOCATION_DRAW_FACTOR if Role.LOCATION in roles else 1
    if period := roles.get(Role.PERIOD):
        assert period.argument
        u = np.unique(evidence.compute_predictions(period.argument))
        span = float(np.ptp(u)) or 1.0
        # On a regular grid, every frequency above Nyquist's is an alias of one below it.
        cycle_count = min(span / np.diff(u).min(initial=span) / 2, len(u), MAX_CYCLE_COUNT)
        count = STARTS_PER_CYCLE * cycle_count * DRAW_GROWTH ** (len(priors) - 2)
    starts = np.tile(values, (min(int(count), MAX_DRAW_COUNT), 1))
    uniforms, normals = (table[:, : len(starts)] for table in _tabulate_draws())
    for dimension, (index, prior) in enumerate(priors.items()):
        uniform, normal = uniforms[dimension % len(uniforms)], normals[dimension % len(normals)]
        scale = prior.scale if prior.scale > 0 else 1.0
        if prior.role == Role.PERIOD:
            starts[:, index] = span / np.linspace(0.3, cycle_count, len(starts))
        elif prior.role == Role.PHASE:  # successive frequencies are close, so they share the quadrants
            starts[:, index] = math.tau * (np.arange(len(starts)) * (3 - math.sqrt(5)) / 2 % 1)
        elif prior.role == Role.LOCATION:
            starts[:, index] = prior.center + scale * (2.1 * uniform - 1.05)
        elif prior.role in (Role.SHAPE, Role.EXPONENT):
            starts[:, index] = np.exp(normal / 1.5) * (1 if prior.is_positive else _alternate_signs(uniform))
        else:
            starts[:, index] = (
                scale
                * np.exp(LOG_DRAW_STD * normal)
                * (1 if prior.is_positive else _alternate_signs(uniform))
            )
    return starts


def _alternate_signs(uniform: Floats) -> Floats:
    """Take the signs from late digits, which are independent of the magnitudes."""
    return np.where(uniform * 97 % 1 < 0.5, -1.0, 1.0)


@cache
def _tabulate_draws() -> tuple[Floats, Floats]:
    """Tabulate a low-discrepancy sequence in several dimensions, uniform and as normal quantiles."""
    uniforms: Any = (0.5 + np.sqrt(PRIMES)[:, None] * np.arange(MAX_DRAW_COUNT)) % 1
    return uniforms, ndtri(uniforms)
