"""Adaptive importance sampling of one formula's posterior, for tables too short for Laplace's method.

Only the nonlinear parameters need an adaptive proposal. Given them, sigma and the linear parameters are drawn
from nearly their exact distribution, which follows a curved ridge such as that of Vmax*S/(Km + S).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.expression.parameters import replace_parameter_values
from probgram.fitting.adaptive_proposal import AdaptiveProposal
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import is_shrunk
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.phases import wrap_phases
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws
from probgram.fitting.projection import evaluate_points, solve_linear_parameters
from probgram.fitting.quasi_random import make_uniforms, sample_truncated_normal
from probgram.fitting.random_starts import find_linear_parameters
from probgram.fitting.symmetry import Symmetries, compute_log_period_factors, find_symmetries
from probgram.fitting.truncation import truncate_posterior
from probgram.kernels import likelihood as kernel
from probgram.model.likelihoods.propagated import PropagatedLikelihood

MAX_ROW_COUNT = 100  # beyond which Laplace's method is kept
MAX_NONLINEAR_COUNT = 6  # parameters that the proposal can adapt to
MAX_PARAMETER_COUNT = 20
ROUND_SIZES = (128, 128, 256)  # draws; the proposal adapts after each round
MIN_EFFECTIVE_COUNT = 10.0  # of the draws, below which they are less reliable than Laplace's method
PROBE_DISTANCE = 2.0  # standard errors from the optimum, at which the formula's linearity is tested
MAX_RELATIVE_CURVATURE = 0.1  # a prediction's departure from linearity there, in its own standard errors
MIN_ODDS = 0.02  # of another optimum that is sampled
# The conditional proposals are wider than their targets, so that no weight is large.
LINEAR_INFLATION = 1.2
SIGMA_DEGREES_FRACTION = 0.6


class WeightedDraws(NamedTuple):
    parameters: Floats  # shape (draws, parameters)
    sigma: Floats  # in the kernels' unit
    log_weights: Floats  # the sum of their exponentials estimates the evidence under the fit's likelihood


def is_eligible(evidence: MarginalLikelihood, fit: Fit) -> bool:
    """Whether importance sampling is affordable for `fit`, and could differ from Laplace's method."""
    if is_shrunk(fit):  # the sampler knows only independent priors
        return False
    if len(evidence.data) > MAX_ROW_COUNT or len(fit.parameters) > MAX_PARAMETER_COUNT:
        return False
    if fit.likelihood.is_binary or fit.is_within_resolution or not math.isfinite(fit.log_evidence):
        return False
    if isinstance(fit.likelihood, PropagatedLikelihood):  # the proposals know only exact inputs
        return False
    nonlinear_count = int(np.count_nonzero(~find_linear_parameters(fit.initial_formula)))
    has_noise_estimate = fit.degrees_of_freedom > 0 or fit.likelihood.has_fixed_sigma
    may_be_skewed = bool(nonlinear_count or fit.bounds or (fit.likelihood.is_skewed and len(fit.parameters)))
    return has_noise_estimate and nonlinear_count <= MAX_NONLINEAR_COUNT and may_be_skewed


@np.errstate(all="ignore")
def is_nearly_normal(posterior: ConditionalPosterior, x: Floats) -> bool:
    """Whether no bound is near, and the predictions at the columns of x are linear over the posterior."""
    if posterior.fit.likelihood.is_skewed:
        return False
    point, steps = posterior.fit.parameters, PROBE_DISTANCE * posterior.level * posterior.covariance_root.T
    values = evaluate_points(*posterior.program, np.array([point, *(point + steps), *(point - steps)]), x)
    forward, backward = np.split(values[1:] - values[0], 2)
    errors = np.hypot.reduce(forward - backward, axis=0) / (2 * PROBE_DISTANCE)
    is_linear = np.abs(forward + backward) / 2 <= MAX_RELATIVE_CURVATURE * errors
    return bool(is_linear[:, np.isfinite(values[0])].all()) and truncate_posterior(posterior) is None


def compute_evidence_correction(evidence: MarginalLikelihood, fit: Fit) -> float:
    """Return the nats by which importance sampling changes the fit's log evidence.

    The ratio under the fit's own likelihood stands for all likelihoods.
    """
    if not is_eligible(evidence, fit):
        return 0.0
    posterior = ConditionalPosterior(evidence, fit)
    if is_nearly_normal(posterior, evidence.data.x) or (draws := sample_by_importance(posterior)) is None:
        return 0.0
    log_evidence = float(np.logaddexp.reduce(draws.log_weights)) + _compute_evidence_surplus(posterior)
    correction = log_evidence - (fit.log_evidence - fit.combination_gain)
    return correction if math.isfinite(correction) else 0.0


def _compute_evidence_surplus(posterior: ConditionalPosterior) -> float:
    """Return the nats, at the optimum, of what the evidence models and the joint density does not."""
    mode, y, settings = posterior.mode, posterior.evidence.data.y, posterior.fit.likelihood.settings
    plain, rows = settings.copy(), (y, posterior.fit.likelihood.weights, mode.work)
    plain[kernel.ROUNDING] = 0.0
    with_rounding, without_rounding = (
        kernel.integrate_level(each, *rows, mode.loss, mode.sigma, posterior.pivots)
        for each in (settings, plain)
    )
    # With sigma fixed and no loss, only the remaining terms are left, such as that of gross errors.
    plain[[kernel.MIN_SIGMA, kernel.MAX_SIGMA]] = mode.sigma
    remainder = kernel.integrate_level(plain, *rows, 0.0, mode.sigma, np.empty(0))
    return with_rounding - without_rounding + remainder


@np.errstate(all="ignore")
def sample_by_importance(posterior: ConditionalPosterior, effort: int = 1) -> WeightedDraws | None:
    """Draw from every mode of an eligible fit, or return None if the weights are too uneven.

    `effort` multiplies the number of draws.
    """
    evidence, fit = posterior.evidence, posterior.fit
    points = [
        fit.parameters,
        *(each.parameters for each in fit.other_optima if each.log_odds > math.log(MIN_ODDS)),
    ]
    samples = []
    for index, point in enumerate(points):
        if index:
            formula = replace_parameter_values(fit.initial_formula, point)
            other = replace(evidence.fit_with_likelihood(fit.likelihood, formula, 0), bounds=fit.bounds)
            posterior = ConditionalPosterior(evidence, other)
        neighbors = points[:index] + points[index + 1 :]
        try:
            sampler = _ModeSampler(posterior, find_symmetries(evidence, posterior.fit), neighbors)
            samples.append(sampler.sample_draws(effort))
        except np.linalg.LinAlgError:  # the curvature overflowed
            return None
    draws = WeightedDraws(*map(np.concatenate, zip(*samples, strict=True)))
    if not 1 / np.sum(special.softmax(draws.log_weights) ** 2) >= MIN_EFFECTIVE_COUNT:
        return None
    return draws


class _ModeSampler:
    """Samples the part of the parameter space that is nearer one optimum than its images or `neighbors`.

    The proposal's coordinates are the nonlinear parameters on a logarithmic scale, which straightens ridges
    of constant ratio. A phase's coordinate is instead what remains of it after regression on the others.
    """

    def __init__(
        self, posterior: ConditionalPosterior, symmetries: Symmetries, neighbors: list[Floats]
    ) -> None:
        fit = posterior.fit
        self._posterior, self._symmetries, self._bounds = posterior, symmetries, posterior.bounds
        is_linear, is_phase = find_linear_parameters(fit.initial_formula), symmetries.periods > 0
        self._linear, self._phases = np.flatnonzero(is_linear), np.flatnonzero(is_phase)
        self._scaled = np.flatnonzero(~is_linear & ~is_phase)
        self._periods = symmetries.periods[self._phases]
        self._neighbors = np.reshape([*symmetries.images, *neighbors], (-1, len(is_linear)))[:, self._scaled]

        # A periodic prior does not confine a phase.
        prior_scales = np.where(is_phase, np.inf, posterior.prior_scales)
        root = posterior.level * posterior.compute_covariance_root(prior_scales)
        center = fit.parameters
        # Below its conditional standard error a parameter's scale is linear, so that it can change sign.
        conditional_errors = posterior.level * fit.parameter_units / np.sqrt(np.diag(fit.normal_matrix))
        self._units = np.fmin(conditional_errors, posterior.prior_scales)[self._scaled]
        self._slopes = np.linalg.lstsq((root[self._scaled] / self._units[:, None]).T, root[self._phases].T)[0]
        phase_root = root[self._phases] - self._slopes.T @ (root[self._scaled] / self._units[:, None])
        if truncation := truncate_posterior(posterior):
            draws, weights = truncation.sample_draws(ROUND_SIZES[0])
            center = weights @ draws
            root = np.sqrt(weights) * (draws - center).T
        scaled_root = root[self._scaled] / np.hypot(self._units, center[self._scaled])[:, None]
        covariance = np.zeros((len(self._scaled) + len(self._phases),) * 2)
        count = len(self._scaled)
        covariance[:count, :count] = scaled_root @ scaled_root.T
        covariance[count:, count:] = np.diag(np.fmin(np.sum(phase_root**2, axis=1) / self._periods**2, 1.0))
        mean = np.append(np.arcsinh(center[self._scaled] / self._units), np.zeros(len(self._phases)))
        self._proposal = AdaptiveProposal(mean, covariance, self._sample_prior, self._compute_log_prior)

    def sample_draws(self, effort: int) -> WeightedDraws:
        """Weigh all rounds' draws against the mixture of all rounds' proposals."""
        dimension = len(self._posterior.fit.parameters) + 3
        uniforms = make_uniforms(effort * sum(ROUND_SIZES), dimension)
        split = dimension - len(self._linear) - 1
        draws, log_targets, log_weights = [], np.empty(0), np.empty(0)
        for block in np.split(uniforms, effort * np.cumsum(ROUND_SIZES[:-1])):
            coordinates = self._proposal.sample_points(block[:, :split], log_weights)
            round_draws, round_targets = self._complete_draws(coordinates, block[:, split:])
            draws.append(round_draws)
            log_targets = np.append(log_targets, round_targets)
            log_weights = log_targets - self._proposal.compute_log_intensities()
            log_weights[~np.isfinite(log_weights)] = -np.inf
        parameters, sigma = map(np.concatenate, zip(*draws, strict=True))
        return WeightedDraws(parameters, sigma, log_weights + self._symmetries.log_factor)

    def _sample_prior(self, uniforms: Floats) -> Floats:
        """Draw coordinates from the parameters' priors as they are at the optimum."""
        posterior, count = self._posterior, len(self._scaled)
        cauchy = np.tan(np.pi * (uniforms[:, :count] - 0.5))
        values = posterior.prior_centers[self._scaled] + posterior.prior_scales[self._scaled] * cauchy
        return np.hstack([np.arcsinh(values / self._units), uniforms[:, count:] - 0.5])

    def _compute_log_prior(self, coordinates: Floats) -> Floats:
        scaled, scales = coordinates[:, : len(self._scaled)], self._posterior.prior_scales[self._scaled]
        z = (self._units * np.sinh(scaled) - self._posterior.prior_centers[self._scaled]) / scales
        return np.log(self._units / scales * np.cosh(scaled) / (np.pi * (1 + z * z))).sum(axis=1)

    def _complete_draws(self, coordinates: Floats, uniforms: Floats) -> tuple[Draws, Floats]:
        """Draw the other unknowns. Return them, with unbiased estimates of the coordinates' log density."""
        posterior, optimum = self._posterior, self._posterior.fit.parameters
        scaled, turns = np.split(coordinates, [len(self._scaled)], axis=1)
        points = np.tile(optimum, (len(coordinates), 1))
        points[:, self._scaled] = values = self._units * np.sinh(scaled)
        points[:, self._phases] += (
            turns * self._periods + (values - optimum[self._scaled]) / self._units @ self._slopes
        )
        points = wrap_phases(points, self._symmetries.periods, self._bounds)
        log_targets = np.log(self._units * np.cosh(scaled)).sum(axis=1) + np.log(self._periods).sum()
        for index, period in zip(self._phases.tolist(), self._periods.tolist(), strict=True):
            log_targets += compute_log_period_factors(posterior, index, period, points[:, index].copy())
        # Each boundary is mapped onto itself by the symmetry that gives the image.
        own = optimum[self._scaled]
        sizes = np.abs(own) + np.abs(self._neighbors) + np.finfo(float).tiny
        sides = (values[:, None] - (own + self._neighbors) / 2) / sizes * ((own - self._neighbors) / sizes)
        is_inside = (sides.sum(axis=2) >= 0).all(axis=1) & (np.abs(turns) <= 0.5).all(axis=1)
        draws, log_proposals = self._draw_conditionals(points, uniforms)
        log_targets += posterior.compute_log_density(draws) - log_proposals
        return draws, np.where(is_inside, log_targets, -np.inf)

    def _draw_conditionals(self, points: Floats, uniforms: Floats) -> tuple[Draws, Floats]:
        """Draw sigma and the linear parameters by weighted least squares, and return their log density."""
        posterior, likelihood, work = (
            self._posterior,
            self._posterior.fit.likelihood,
            self._posterior.mode.work,
        )
        weights, bounds = work[kernel.WEIGHT], self._bounds[:, self._linear]
        response = work[kernel.PREDICTION] + np.where(weights > 0, work[kernel.RESIDUAL] / weights, 0.0)
        squares, roots = solve_linear_parameters(
            *posterior.program, points, self._linear, posterior.evidence.data.x, response, weights
        )
        means, log_densities = points[:, self._linear], np.zeros(len(points))
        sigma = np.full(len(points), posterior.fit.sigma)
        if likelihood.has_level:
            errors = np.hypot.reduce(roots, axis=2, initial=0.0)
            squares += np.max(((np.clip(means, *bounds) - means) / errors) ** 2, axis=1, initial=0.0)
            residual_count = max(len(weights) - len(self._linear), 1)
            typical = np.sqrt((squares + len(weights) * likelihood.floor) / residual_count)
            shape = SIGMA_DEGREES_FRACTION * likelihood.sigma_information * residual_count / 2
            gamma = special.gammaincinv(shape, uniforms[:, 0])
            sigma = np.clip(typical, *likelihood.level_bounds) * np.sqrt(shape / gamma)
            log_densities += math.log(2) + shape * np.log(gamma) - gamma - math.lgamma(shape)
        roots *= LINEAR_INFLATION / math.sqrt(likelihood.information) * sigma[:, None, None]
        sample = sample_truncated_normal(means, roots, bounds, uniforms[:, 1:])
        points[:, self._linear] = sample.values
        return Draws(points, sigma), log_densities + sample.log_densities
