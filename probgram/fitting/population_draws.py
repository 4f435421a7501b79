"""Draws from the posterior of a population model that is linearized at its mode.

The spreads and the noise level are sampled by importance. Given those, all other unknowns are normal.
"""

import math
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.fitting.group_solver import GroupSolver, compute_spread_curvatures, compute_spread_log_prior
from probgram.fitting.grouped_fit import GroupedFit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.quasi_random import make_uniforms
from probgram.kernels.population import move_values, solve_group_systems, standardize_values
from probgram.runtime.seeds import make_rng

ROUND_SIZES = (256, 512, 1024)  # draws; the proposal adapts after each round
DRAW_COUNT = 4096
PROPOSAL_DEGREES_OF_FREEDOM = 4.0  # of Student's t on each axis
INITIAL_COVARIANCE_WEIGHT = 10.0  # in effective draws, when the proposal adapts
MAX_LOG_SPREAD_RATIO = 12.0  # to the mode, beyond which the linear algebra loses its digits

_draw_cache: WeakKeyDictionary[GroupedFit, PopulationDraws] = WeakKeyDictionary()


class PopulationDraws(NamedTuple):
    """Equally weighted draws, along the first axis of each array."""

    values: Floats  # shape (draws, parameters, groups + 1), with the means last
    spreads: Floats
    sigma: Floats  # in the kernels' unit
    new_values: Floats  # of a group that was not fitted


class LinearizedPopulation:
    """A point holds the log of each spread, and of any unknown noise level, relative to its mode."""

    def __init__(self, evidence: MarginalLikelihood, fit: GroupedFit) -> None:
        self.fit, self.mode = fit, fit.get_group_values(evidence.data)
        indices = fit.index_parameters(evidence.data)
        solver = GroupSolver(evidence, fit.law, fit.bound_array[:, indices[:, 0]])
        self.bounds = solver.bounds
        self.prior = solver.compute_prior(self.mode, fit.likelihood)
        self.systems = solver.linearize(self.mode.values, self.prior.units, fit.likelihood).systems
        self.is_varying = self.mode.spreads > 0
        # Like the kernels', these are in the prior's units.
        self.spreads = self.mode.spreads / np.where(self.mode.is_logarithmic, 1.0, self.prior.units)
        self.scores = standardize_values(self.mode.values, self.prior.units, self.spreads)

    def solve_systems(self, spread_ratios: Floats, sigma: float, normals: Floats) -> tuple:
        """Call `solve_group_systems` with the spreads at `spread_ratios` times their mode."""
        scores, spreads = self.scores / spread_ratios[:, None], self.spreads * spread_ratios
        information = self.fit.likelihood.information
        return solve_group_systems(
            self.systems, sigma**-2, information, scores, spreads, self.prior.ridge, 0.0, normals
        )

    def compute_point_stds(self) -> Floats:
        """Compute the standard deviation of each coordinate of a point, by Laplace's method."""
        fit, ones = self.fit, np.ones(len(self.spreads))
        resolutions = self.solve_systems(ones, fit.unbiased_sigma, np.zeros(self.mode.values.shape))[3]
        curvatures = compute_spread_curvatures(resolutions[self.is_varying])
        if not fit.likelihood.has_fixed_sigma:
            curvatures = np.append(curvatures, 2 * fit.degrees_of_freedom * fit.likelihood.sigma_information)
        return curvatures**-0.5

    def unpack_points(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each point's ratios of the spreads to their mode, and its sigma."""
        ratios = np.ones((len(points), len(self.spreads)))
        ratios[:, self.is_varying] = np.exp(points[:, : self.is_varying.sum()])
        log_ratios = np.zeros(len(points)) if self.fit.likelihood.has_fixed_sigma else points[:, -1]
        return ratios, self.fit.unbiased_sigma * np.exp(log_ratios)

    def compute_log_densities(self, points: Floats) -> Floats:
        """Compute the marginal posterior density of `points`, up to a constant."""
        fit, (ratios, sigmas) = self.fit, self.unpack_points(points)
        solve = partial(self.solve_systems, normals=np.zeros(self.mode.values.shape))
        decreases, log_determinants = np.array(
            [one[1:3] for one in map(solve, ratios, sigmas, strict=True)]
        ).T
        log_densities = decreases - (log_determinants + ratios**-2 @ np.sum(self.scores**2, axis=1)) / 2
        log_densities += compute_spread_log_prior(np.log(ratios * self.spreads)[:, self.is_varying]).sum(1)
        if not fit.likelihood.has_fixed_sigma:
            row_count = fit.likelihood.measured_row_count
            log_densities -= row_count * (np.log(sigmas) + (fit.sigma / sigmas) ** 2 / 2)
        is_valid = np.isfinite(log_densities) & (np.abs(points) < MAX_LOG_SPREAD_RATIO).all(axis=1)
        return np.where(is_valid, log_densities, -np.inf)

    def sample_points(self, count: int) -> Floats:
        """Resample, by importance, a proposal that has adapted to the posterior."""
        stds = self.compute_point_stds()
        mean, covariance = np.zeros(len(stds)), np.diag(stds**2)
        for size in ROUND_SIZES:
            t = special.stdtrit(PROPOSAL_DEGREES_OF_FREEDOM, make_uniforms(size, len(stds)))
            points = mean + t @ np.linalg.cholesky(covariance).T
            log_proposal = np.log1p(t**2 / PROPOSAL_DEGREES_OF_FREEDOM).sum(axis=1)
            log_proposal *= -(PROPOSAL_DEGREES_OF_FREEDOM + 1) / 2
            weights = special.softmax(self.compute_log_densities(points) - log_proposal)
            if not np.isfinite(weights).all():
                return np.zeros((count, len(stds)))
            mean = weights @ points
            fraction = 1 / (1 + INITIAL_COVARIANCE_WEIGHT * weights @ weights)
            covariance = fraction * (weights * (points - mean).T) @ (points - mean)
            covariance += (1 - fraction) * np.diag(stds**2)
        return points[np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)]

    @np.errstate(all="ignore")
    def sample_draws(self, count: int, rng: np.random.Generator) -> PopulationDraws:
        ratios, sigmas = self.unpack_points(rng.permutation(self.sample_points(count)))
        parameter_count, column_count = self.mode.values.shape
        normals = rng.standard_normal((count, parameter_count, column_count))
        # The means and the new group set the reported quantiles, so they take quasi-random numbers.
        quasi_random = special.ndtri(make_uniforms(count, 2 * parameter_count))
        normals[:, :, -1] = quasi_random[:, ::2]
        steps = np.array([one[0] for one in map(self.solve_systems, ratios, sigmas, normals, strict=True)])
        new_steps = steps[:, :, -1] + ratios * self.spreads * quasi_random[:, 1::2]
        move = partial(move_values, units=self.prior.units, bounds=self.bounds, max_log_step=math.inf)
        values = move(np.tile(self.mode.values, count), np.hstack(list(steps)))
        values = values.reshape(parameter_count, count, column_count).swapaxes(0, 1)
        new_values = move(np.tile(self.mode.values[:, -1:], count), new_steps.T.copy()).T.copy()
        return PopulationDraws(values, ratios * self.mode.spreads, sigmas, new_values)


def get_population_draws(evidence: MarginalLikelihood, fit: GroupedFit) -> PopulationDraws:
    """Return draws that are the same on every call. They are cached, so do not modify them."""
    if fit not in _draw_cache:
        _draw_cache[fit] = LinearizedPopulation(evidence, fit).sample_draws(DRAW_COUNT, make_rng(0))
    return _draw_cache[fit]
