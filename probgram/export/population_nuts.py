"""NUTS on a population model, in coordinates that remove the funnel between a spread and its values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.infer.util import log_density

from probgram.export.jax_function import Array
from probgram.export.nuts import BoundedSteps, WhiteningTransform, run_nuts
from probgram.export.population_model import PopulationModel
from probgram.expression.grouping import format_group_parameter_name
from probgram.expression.parameters import get_named_parameters
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws


def run_population_nuts(
    model: PopulationModel, posterior: ConditionalPosterior, chain_count: int, draw_count: int, seed: int
) -> tuple[Draws, dict[str, NDArray], dict[str, NDArray], NDArray]:
    """Return what `run_nuts` does, the draws of the model's further sites, and each row's noise ratio."""
    transform = _PopulationTransform(model, posterior)
    draws, statistics = run_nuts(transform, chain_count, draw_count, seed)
    count, groups, fit = len(model.constant_sites), model.data.groups, model.population.fit
    assert groups
    sites = dict(zip(transform.population_sites, draws.parameters[:, count:].T, strict=False))
    ratios = np.ones((len(draws.sigma), 1))
    if fit.group_noise:
        precisions = draws.parameters[:, -len(fit.group_noise.ratios) :]
        with jax.enable_x64(True):
            ratios = np.asarray(jax.vmap(model.compute_noise_ratios)(precisions))
        levels = ratios.T * draws.sigma * fit.likelihood.sigma_unit
        names = (format_group_parameter_name(model.noise_site, label) for label in groups.labels)
        sites |= zip(names, levels, strict=False)
        ratios = (ratios / fit.group_noise.ratios)[:, groups.codes]  # the fit's likelihood has those
    return Draws(draws.parameters[:, :count], draws.sigma), statistics, sites, ratios


class _PopulationTransform(WhiteningTransform):
    """A point holds the standardized constants, log spreads and log noise precisions, and then sigma.

    Its parameters are the constants, each population's mean and spread, and the precisions.
    """

    def __init__(self, model: PopulationModel, posterior: ConditionalPosterior) -> None:
        super().__init__(model, posterior)
        self._population_model, population = model, model.population
        fit = population.fit
        if fit.spreads:  # this class places the constants, and leaves only sigma to its base
            self._steps = BoundedSteps(np.empty(0), np.empty((0, 0)), np.empty((2, 0)))
        self._varying = np.flatnonzero(population.is_varying)
        names = np.array(list(get_named_parameters(fit.law)))[self._varying]
        self.population_sites = [site for name in names for site in model.population_sites[name]]
        self._noise_count = len(fit.group_noise.ratios) if fit.group_noise else 0
        self.dimension += len(self.population_sites) + self._noise_count
        self._indices = fit.index_parameters(model.data)
        if fit.spreads:
            ones, zeros = np.ones(len(self._indices)), np.zeros(population.mode.values.shape)
            variances, axes = np.linalg.eigh(population.solve_systems(ones, fit.unbiased_sigma, zeros)[4])
            self._mean_root = axes * np.sqrt(np.abs(variances))
            self._log_spread_stds = population.compute_point_stds()[: len(self._varying)]

    def constrain_point(self, point: Array) -> tuple[Any, Array, Array]:
        parameters, sigma, log_jacobian = super().constrain_point(point)
        if len(self._varying):
            parameters, log_slope = self._constrain_population(point, sigma)
            log_jacobian += log_slope
        if noise := self._population_model.population.fit.group_noise:
            normals = point[-self._noise_count - 1 : -1]
            log_precisions = 2 * np.log(noise.ratios[-1] / noise.ratios)
            log_precisions = normals * np.sqrt(2 / noise.degrees_of_freedom) + log_precisions
            parameters = jnp.concatenate([parameters, jnp.exp(log_precisions)])
            log_jacobian += log_precisions.sum()
        return parameters, sigma, log_jacobian

    def compute_potential(self, point: Array) -> Array:
        model = self._population_model
        parameters, sigma, log_jacobian = self.constrain_point(point)
        values = dict(zip([*model.constant_sites, *self.population_sites], parameters, strict=False))
        values[model.noise_site] = sigma * model.likelihood.sigma_unit
        if self._noise_count:
            values[model.precision_site] = parameters[-self._noise_count :]
        constants, (low, high) = parameters[: len(model.constant_sites)], model.population.fit.bound_array
        potential = -log_density(model, (), {}, values)[0] - log_jacobian
        return jnp.where(((low <= constants) & (constants <= high)).all(), potential, jnp.inf)

    def _constrain_population(self, point: Array, sigma: Array) -> tuple[Array, Array]:
        """Place each group's values as the linearized model would, given the means, spreads and sigma."""
        population, varying = self._population_model.population, self._varying
        (mode, _, is_logarithmic), information = population.mode, population.fit.likelihood.information
        parameter_count, group_count = self._indices.shape
        ends = np.cumsum([parameter_count, len(varying), len(varying) * group_count])
        mean_normals, spread_normals, group_normals, _ = jnp.split(point, ends)
        mean_steps = jnp.asarray(self._mean_root) @ mean_normals
        spread_ratios = jnp.exp(spread_normals * self._log_spread_stds)
        spreads = spread_ratios * population.spreads[varying]

        curvatures = population.systems[:, varying] * information / sigma**2
        deviations = (population.scores * population.spreads[:, None])[varying].T
        gradients = population.systems[:, -1, varying] / sigma**2
        gradients -= curvatures @ (mean_steps * ~population.is_varying)
        gradients += (mean_steps[varying] - deviations) / spreads**2
        factors = jnp.linalg.cholesky(curvatures[:, :, varying] + jnp.diag(spreads**-2))
        whitened = jax.scipy.linalg.solve_triangular(factors, gradients[..., None], lower=True)
        whitened += group_normals.reshape(whitened.shape)
        group_steps = jax.scipy.linalg.solve_triangular(factors, whitened, trans=1, lower=True)[..., 0]

        steps = jnp.tile(mean_steps[:, None], group_count + 1).at[varying, :-1].set(group_steps.T)
        log_steps = steps * is_logarithmic[:, None]
        values = mode * jnp.exp(log_steps) + steps * population.prior.units[:, None]
        constants = jnp.zeros(self._indices.max() + 1).at[self._indices[varying]].set(values[varying, :-1])
        shared = ~population.is_varying
        constants = constants.at[self._indices[shared, 0]].set(values[shared, 0])
        pairs = jnp.stack([values[varying, -1], spread_ratios * population.mode.spreads[varying]], axis=1)
        log_slope = log_steps.sum() + jnp.log(spread_ratios).sum()
        log_slope -= jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum()
        return jnp.concatenate([constants, pairs.ravel()]), log_slope
