"""Finds the parameter vectors that give the same curve, as under label switching or a sign flip."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.parameters import (
    get_named_parameters,
    get_parameter_values,
    index_parameters,
    replace_parameter_values,
)
from probgram.expression.tree import Formula
from probgram.fitting.bounded_solver import COARSE_TOLERANCE, BoundedSolver
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.phases import find_periods, wrap_phases
from probgram.fitting.posterior_draws import ConditionalPosterior
from probgram.fitting.random_starts import is_periodic
from probgram.kernels.autodiff import BLOCK_SIZE
from probgram.kernels.mode_count import compute_log_wrap_factors
from probgram.model.likelihoods.base import Likelihood

MAX_TRANSFORMATIONS = 30  # applied in sequence
LOSS_TOLERANCE = 1e-3  # nats within which two curves are equal, at noise of RELATIVE_SIGMA
RELATIVE_SIGMA = 1e-5  # a fraction of the curve's magnitude
MAX_SQUARED_LOG_RATIO = 400  # caps a parameter's distance from its start
SIGN_PENALTY = 4  # added to that distance if their signs differ
MAX_COMPENSATION_STEPS = 100  # of Levenberg-Marquardt, after a swap
MAX_SWAPPED_COUNT = 4  # nonlinear parameters of a term that is swapped with another
RELATIVE_TOLERANCE = 1e-3  # within which two values of a parameter are equal


class Symmetries(NamedTuple):
    """The images of an optimum. They generate a group, whose other members are not listed."""

    images: Floats  # under one sign flip or one swap each
    log_factor: float  # by which the group, apart from the periods, multiplies the posterior mass
    periods: Floats  # of each parameter that is a phase, with the linear ones solved for again; else 0
    log_laplace_factor: float  # the same with the periods, less the modes' overlap in Laplace's method
    alternatives: Floats  # the images that are more than a change of signs or of labels


def canonicalize_parameters(
    solver: BoundedSolver, likelihood: Likelihood, evidence: MarginalLikelihood, point: Floats, start: Floats
) -> Floats:
    """Find the equivalent point nearest `start`, then with the fewest negatives, then ascending by name."""
    names = list(get_named_parameters(solver.formula))
    nonlinear = sorted(np.flatnonzero(~solver.is_linear).tolist(), key=lambda i: (len(names[i]), names[i]))
    curve = _Curve(solver, likelihood, evidence, point)
    has_start = ~np.isnan(start)
    phases = nonlinear if is_periodic(solver.formula) else []
    periods = find_periods(
        evidence.compiler, replace_parameter_values(solver.formula, point), evidence.data.x
    )
    angles = np.flatnonzero(np.isclose(periods, math.tau)).tolist()

    def compute_sort_key(values: Floats) -> tuple[float, ...]:
        logs = np.log(np.abs([values[has_start], start[has_start]]) + np.finfo(float).tiny)
        distance = np.minimum((logs[0] - logs[1]) ** 2, MAX_SQUARED_LOG_RATIO).sum()
        distance += SIGN_PENALTY * np.count_nonzero(values * start < 0)
        return round(distance, 4), float(np.count_nonzero(values < 0)), *np.abs(values[nonlinear])

    for _ in range(MAX_TRANSFORMATIONS if nonlinear else 0):
        flips = list(_generate_flips(point, nonlinear))
        variants = [*flips, *_generate_swaps(solver.formula, point, nonlinear)]
        for flip, index, shift in itertools.product(flips, angles, (0.0, math.pi)):
            if flip[index] != point[index]:  # a negated phase becomes positive in the same step
                variants.append(np.where(np.arange(len(point)) == index, (flip + shift) % math.tau, flip))
        for index, period, shift in itertools.product(phases, (math.pi, math.tau), (0.0, math.pi)):
            variants.append(np.where(np.arange(len(point)) == index, point[index] % period + shift, point))
        best = min([point, *curve.select_equivalents(point, variants)[0]], key=compute_sort_key)
        if best is point:
            break
        point = best
    return point


@np.errstate(all="ignore")
def find_symmetries(evidence: MarginalLikelihood, fit: Fit) -> Symmetries:
    """Find the images of the fit's optimum within its bounds, and weigh each by its Laplace evidence."""
    point, solver = fit.parameters, BoundedSolver(evidence, fit.initial_formula, fit.bound_array)
    subset = evidence.subsample_rows(BLOCK_SIZE)
    likelihood = fit.likelihood if subset is evidence else subset.likelihoods[fit.likelihood.name]
    periods = find_periods(evidence.compiler, fit.formula, subset.data.x) * ~solver.is_linear
    is_compared = ~solver.is_linear & (periods == 0)
    nonlinear = np.flatnonzero(~solver.is_linear).tolist()
    if not nonlinear:
        return Symmetries(np.empty((0, len(point))), 0.0, periods, 0.0, np.empty((0, len(point))))
    curve = _Curve(solver, likelihood, subset, point)

    def find_images(variants: list[Floats]) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the equivalent variants, and for each the parameters other than phases that it changes."""
        images = curve.select_equivalents(point, [wrap_phases(v, periods, solver.bounds) for v in variants])[
            0
        ]
        is_changed = ~_is_close(images, point) & is_compared
        return images[is_changed.any(axis=1)], is_changed[is_changed.any(axis=1)]

    half_shifts = list(np.diag(periods / 2)[periods > 0])
    flips = list(_generate_flips(point, nonlinear))
    flips += [
        flip + shift for flip in flips for shift in half_shifts
    ]  # where a bound fixes the amplitude's sign
    # The group's order is a product over a chain of stabilizers: here, by the last parameter that is moved.
    cosets: dict[tuple[str, int], dict[bytes, Floats]] = {}
    for image, is_changed in zip(*find_images(flips), strict=True):
        cosets.setdefault(("flip", np.flatnonzero(is_changed)[-1]), {}).setdefault(b"", image)
    for image, is_changed in zip(
        *find_images(list(_generate_swaps(solver.formula, point, nonlinear))), strict=True
    ):
        cosets.setdefault(("swap", np.flatnonzero(is_changed)[-1]), {}).setdefault(
            is_changed.tobytes(), image
        )

    def compute_log_evidence(values: Floats) -> float:
        return solver.fit_from_start(subset, likelihood, values, 0, COARSE_TOLERANCE).log_evidence

    reference = compute_log_evidence(point) if cosets else 0.0
    log_factor = log_laplace_factor = 0.0
    images, alternatives = [], []
    for (kind, _), coset in cosets.items():
        total = separate_total = 1.0
        for image in coset.values():
            odds = float(np.nan_to_num(np.exp(compute_log_evidence(image) - reference), posinf=0.0))
            distance = np.nan_to_num(np.abs(image - point) / fit.errors)[is_compared].max()
            total += odds
            separate_total += odds * math.erf(distance / math.sqrt(8))
            images.append(image)
            magnitudes = np.sort(np.abs([image[periods == 0], point[periods == 0]]))
            if kind == "swap" and not _is_close(*magnitudes).all():
                alternatives.append(image)
        log_factor += math.log(total)
        log_laplace_factor += math.log(separate_total)
    if half_shifts:
        shifted = [wrap_phases(point + shift, periods, solver.bounds) for shift in half_shifts]
        periods[np.flatnonzero(periods)[curve.select_equivalents(point, shifted)[1]]] /= 2
        log_laplace_factor += _compute_log_period_factor(ConditionalPosterior(evidence, fit), periods)
    shape = (-1, len(point))
    return Symmetries(
        np.reshape(images, shape), log_factor, periods, log_laplace_factor, np.reshape(alternatives, shape)
    )


@np.errstate(all="ignore")
def find_compensated_swaps(evidence: MarginalLikelihood, fit: Fit, bounds: Floats) -> list[Floats]:
    """Find the points that give the fit's curve by a swap for which other parameters compensate."""
    point, solver = fit.parameters, BoundedSolver(evidence, fit.initial_formula, bounds)
    swaps = list(_generate_swaps(solver.formula, point, np.flatnonzero(~solver.is_linear).tolist()))
    curve, images = _Curve(solver, fit.likelihood, evidence, point), [point]
    for image, index in zip(*curve.select_equivalents(point, swaps, MAX_COMPENSATION_STEPS), strict=True):
        is_swap = _is_close(image, swaps[index])[
            swaps[index] != point
        ].all()  # not a drift along a flat ridge
        magnitudes = np.sort(np.abs([image, *images]))
        if is_swap and not _is_close(magnitudes[1:], magnitudes[0]).all(axis=1).any():
            images.append(image)
    return images[1:]


def compute_log_period_factors(
    posterior: ConditionalPosterior, index: int, period: float, phases: Floats
) -> Floats:
    """Return the logarithm of the factor by which whole periods multiply the prior of parameter `index`."""
    center, scale = posterior.prior_centers[index], posterior.prior_scales[index]
    low, high = posterior.bounds[:, index] - center
    return compute_log_wrap_factors(phases - center, scale, period, low, high)


def _compute_log_period_factor(posterior: ConditionalPosterior, periods: Floats) -> float:
    """Sum over the phases' periods. Only the part of Laplace's integral within one period is repeated."""
    errors = posterior.level * np.hypot.reduce(posterior.covariance_root, axis=1)
    total = 0.0
    for index in np.flatnonzero(periods).tolist():
        log_factor = compute_log_period_factors(
            posterior, index, periods[index], posterior.fit.parameters[[index]]
        )
        total += np.fmax(log_factor[0] + np.log(math.erf(periods[index] / errors[index] / math.sqrt(8))), 0.0)
    return total if math.isfinite(total) else 0.0


class _Curve:
    """The predictions at one point. Variants are fitted to them, so that no outlier masks a difference."""

    def __init__(
        self, solver: BoundedSolver, likelihood: Likelihood, evidence: MarginalLikelihood, point: Floats
    ) -> None:
        self._solver, self._likelihood, self._evidence, self._point = solver, likelihood, evidence, point

    @cached_property
    def _target(self) -> tuple[Likelihood, Dataset]:
        curve = self._evidence.compute_predictions(
            replace_parameter_values(self._solver.formula, self._point)
        )
        weights = self._likelihood.compute_row_weights(curve)
        weights = weights / (np.abs(curve * weights).max() or 1.0)
        likelihood = Likelihood.from_weights("constant", curve, weights, (RELATIVE_SIGMA, 1.0))
        return likelihood, replace(self._evidence.data, y=curve)

    def select_equivalents(
        self, point: Floats, variants: list[Floats], max_steps: int = 0
    ) -> tuple[Floats, NDArray[np.intp]]:
        """Return the variants other than `point` that give this curve, and their indices.

        Each variant first takes one linear solve, and up to `max_steps` nonlinear steps.
        """
        bounds, points = self._solver.bounds, np.array([point, *variants])
        indices = np.flatnonzero(((bounds[0] <= points) & (points <= bounds[1])).all(axis=1))
        if len(indices) < 2:
            return points[:0], indices[:0]
        points, losses = self._solver.minimize_losses(
            *self._target, points[indices], max_steps, LOSS_TOLERANCE / 100
        )
        is_kept = ~_is_close(points, point).all(axis=1) & (np.abs(losses - losses[0]) < LOSS_TOLERANCE)
        is_kept[0] = False
        return points[is_kept], indices[is_kept] - 1


def _is_close(values: Floats, reference: Floats) -> NDArray[np.bool_]:
    return np.abs(values - reference) <= RELATIVE_TOLERANCE * np.abs(reference)


def _generate_flips(point: Floats, nonlinear: list[int]) -> Iterator[Floats]:
    """Yield the sign flips that may preserve the curve, given new linear parameters."""
    for flipped in [*itertools.combinations(nonlinear, 1), *itertools.combinations(nonlinear, 2)]:
        variant = point.copy()
        variant[list(flipped)] *= -1
        yield variant


def _generate_swaps(formula: Formula, point: Floats, nonlinear: list[int]) -> Iterator[Floats]:
    """Yield the swaps of two parameters, and of two terms' parameters."""
    terms = index_parameters(formula).terms if len(nonlinear) > 3 else ()
    indices_by_term = [
        [int(index) for index in get_parameter_values(Formula(term.key, (term,))) if index in nonlinear]
        for term in terms
    ]
    swaps = [([first], [second]) for first, second in itertools.combinations(nonlinear, 2)]
    for first, second in itertools.combinations(indices_by_term, 2):
        if 1 < len(first) == len(second) <= MAX_SWAPPED_COUNT:
            swaps += [(first, list(order)) for order in itertools.permutations(second)]
    for first, second in swaps:
        swapped = point.copy()
        swapped[first + second] = point[second + first]
        yield swapped
