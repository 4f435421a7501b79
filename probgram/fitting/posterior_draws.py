"""The posterior of one formula's parameters and noise level, under one likelihood."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from probgram.data.columns import Floats
from probgram.fitting import laplace
from probgram.fitting.density import compute_log_densities
from probgram.fitting.fit import Fit
from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.input_quadrature import compute_log_density_ratios
from probgram.fitting.levenberg_marquardt import minimize_loss
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.population_draws import LinearizedPopulation
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.parameter_prior import measure_named_effects
from probgram.model.likelihoods.propagated import PropagatedLikelihood, subtract_offsets

PROFILE_NODE_COUNT = 200  # grid points in log sigma
PROFILE_HALF_WIDTH = 6.0  # that grid's half-width, in standard deviations
NEGLIGIBLE_FRACTION = 1e-12  # of a parameter's unit
MIN_WALKERS = 64
MAX_SWEEPS = 40  # Metropolis steps of each walker
MAX_ROW_EVALUATIONS = (
    2e7  # row evaluations in those steps; with many rows Laplace's method needs little correction
)


class Draws(NamedTuple):
    parameters: Floats  # shape (draws, parameters), in the order of `Fit.parameters`
    sigma: Floats  # in the kernels' unit; for labels, the error rate


def draw_posterior(evidence: MarginalLikelihood, fit: Fit, count: int, rng: np.random.Generator) -> Draws:
    if isinstance(fit, GroupedFit) and fit.spreads:
        draws, parameters = (
            LinearizedPopulation(evidence, fit).sample_draws(count, rng),
            np.empty((count, len(fit.parameters))),
        )
        parameters[:, fit.index_parameters(evidence.data)] = draws.values[:, :, :-1]
        order = rng.permutation(count)
        return Draws(parameters[order], draws.sigma[order])
    return ConditionalPosterior(evidence, fit).sample_draws(count, rng)


class ConditionalPosterior:
    """p(parameters, sigma | y, formula), around the mode of `fit`.

    A point in its whitened coordinates holds the standardized parameters, then log sigma.
    """

    def __init__(self, evidence: MarginalLikelihood, fit: Fit) -> None:
        self.fit = fit
        self.evidence = evidence
        tape = evidence.compiler.compile_tape(fit.initial_formula)
        self._nodes = build_node_table(tape)
        self.program = tape, self._nodes
        y = subtract_offsets(evidence.data.y, fit.likelihood)
        self._data = evidence.data.x, y, fit.likelihood.weights, fit.likelihood.settings
        self.bounds = fit.bound_array
        self.mode = minimize_loss(*self.program, fit.parameters, *self._data, 0, 0.0, math.inf)
        self._prior_table = evidence.get_prior_table(fit.initial_formula)
        prior = laplace.compute_prior_at_mode(self.mode, self._nodes, self._prior_table)
        self.prior_centers, self.prior_scales, _ = prior

    @cached_property
    def named_scales(self) -> Floats:
        """`prior_scales` times `measure_named_effects`: what stays fixed away from the mode."""
        mode = self.mode
        if not mode.parameters.all():  # the effect of a coefficient at zero is a limit
            point = np.where(mode.parameters == 0, NEGLIGIBLE_FRACTION * mode.units, mode.parameters)
            mode = minimize_loss(*self.program, point, *self._data, 0, 0.0, math.inf)
        return self.prior_scales * measure_named_effects(self._nodes, mode.statistics, mode.parameters)

    @property
    def level(self) -> float:
        """A typical sigma: the unbiased estimate, if there is one."""
        return self.fit.unbiased_sigma if self.fit.degrees_of_freedom > 0 else self.fit.sigma

    @cached_property
    def log_prior_mass(self) -> float:
        """The logarithm of the probability that the parameters' priors give to their bounds."""
        with np.errstate(all="ignore"):
            low, high = (self.bounds - self.prior_centers) / self.prior_scales
            signs = np.where(low < -high, -1.0, 1.0)  # only the upper tail is accurate
            log_masses = np.log(np.abs(np.arctan2(1, signs * low) - np.arctan2(1, signs * high)) / np.pi)
        return float(log_masses[np.isfinite(log_masses)].sum())

    @cached_property
    def pivots(self) -> Floats:
        """Each parameter's ratio of data precision to prior precision."""
        settings = self.fit.likelihood.settings
        return laplace.compute_pivots(self.mode, self._nodes, settings, self._prior_table)[0]

    @cached_property
    def profile(self) -> Floats:
        """Two rows: a uniform grid of log sigma, and each point's probability by Laplace's method."""
        likelihood = self.fit.likelihood
        log_sigmas, densities = likelihood.profile_level(
            self.evidence.data.y,
            self.mode.work,
            self.mode.sigma,
            self.pivots,
            PROFILE_NODE_COUNT,
            PROFILE_HALF_WIDTH,
        )
        if not densities.any():  # the residuals are far above sigma's upper bound
            densities[-1] = 1.0
        return np.array([log_sigmas, densities / densities.sum()])

    @cached_property
    def covariance_root(self) -> Floats:
        """R such that the parameters are approximately their mode + sigma * R @ Normal(0, I)."""
        return self.compute_covariance_root(self.prior_scales)

    def compute_covariance_root(self, prior_scales: Floats) -> Floats:
        """Compute `covariance_root` with the `prior_scales` that are to bound unidentified directions."""
        widths = math.sqrt(math.pi / 2) * np.hypot(prior_scales, self.fit.parameters)
        units = self.fit.parameter_units
        precision = math.sqrt(self.fit.likelihood.information)
        regularization = self.mode.sigma * units / widths / precision
        norms, singular_values, axes = self.fit.decompose_jacobian(regularization)
        return (units / norms)[:, None] * axes / singular_values / precision

    def compute_log_density(self, draws: Draws) -> Floats:
        """Compute log p(y, parameters, log sigma) exactly."""
        arrays = np.ascontiguousarray(draws.parameters), np.ascontiguousarray(draws.sigma)
        densities = compute_log_densities(
            *self.program, *arrays, *self._data, self._prior_table, self.named_scales
        )
        if isinstance(likelihood := self.fit.likelihood, PropagatedLikelihood):
            densities += compute_log_density_ratios(
                self.evidence.data, self.fit.initial_formula, likelihood, *arrays
            )
        is_inside = ((self.bounds[0] <= draws.parameters) & (draws.parameters <= self.bounds[1])).all(axis=1)
        return np.where(is_inside, densities - self.log_prior_mass, -np.inf)

    def sample_draws(self, count: int, rng: np.random.Generator) -> Draws:
        """Resample Laplace's approximation by importance, then move every draw by Metropolis steps.

        The steps are differential evolution (ter Braak 2006), which follows a curved or skewed posterior.
        """
        size = max(count, MIN_WALKERS)
        points, log_proposal = self._propose_points(size, rng)
        log_density = self._score_points(points)
        if not np.isfinite(log_density).any():  # the mode lies on the boundary of the formula's domain
            return Draws(np.tile(self.fit.parameters, (count, 1)), np.exp(points[:count, -1]))
        cdf = np.cumsum(softmax(log_density - log_proposal))
        resampled = rng.permutation(np.searchsorted(cdf, (np.arange(size) + rng.random()) / size * cdf[-1]))
        points, log_density = points[resampled], log_density[resampled]
        halves = np.array_split(np.arange(size), 2)
        for _ in range(min(MAX_SWEEPS, count, int(MAX_ROW_EVALUATIONS / (size * len(self.evidence.data))))):
            for active, complement in (halves, halves[::-1]):
                first, second = points[rng.choice(complement, (2, len(active)))]
                step_sizes = rng.uniform(0.1, 2.5, (len(active), 1)) / math.sqrt(2 * points.shape[1])
                proposals = points[active] + step_sizes * (first - second)
                new_log_density = self._score_points(proposals)
                accepted = new_log_density - log_density[active] > -rng.exponential(size=len(active))
                points[active[accepted]] = proposals[accepted]
                log_density[active[accepted]] = new_log_density[accepted]
        return self._to_draws(points[:count])

    def _propose_points(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Sample a Student's t version of Laplace's approximation, with its unnormalized log density."""
        grid, masses = self.profile
        dimension = len(self.fit.parameters)
        dof = max(self.fit.degrees_of_freedom / 2, 3)
        nodes = rng.choice(len(grid), count, p=masses)
        log_sigma = grid[nodes] + (grid[1] - grid[0]) * rng.uniform(-0.5, 0.5, count)
        z = rng.standard_normal((count, dimension)) * np.sqrt(dof / rng.chisquare(dof, (count, 1)))
        log_density = np.log(masses[nodes]) - (dof + dimension) / 2 * np.log1p((z**2).sum(axis=1) / dof)
        return np.column_stack([z, log_sigma]), log_density

    def _to_draws(self, points: Floats) -> Draws:
        sigma = np.exp(points[:, -1])
        scale = 1.0 if self.fit.likelihood.has_fixed_sigma else sigma[:, None]
        return Draws(self.fit.parameters + scale * points[:, :-1] @ self.covariance_root.T, sigma)

    def _score_points(self, points: Floats) -> Floats:
        """Compute the log density in whitened coordinates, up to a constant."""
        log_scale = 0.0 if self.fit.likelihood.has_fixed_sigma else points[:, -1]
        return self.compute_log_density(self._to_draws(points)) + len(self.fit.parameters) * log_scale
