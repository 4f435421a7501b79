"""NUTS draws of a system's constants, starts and noise levels, as an ArviZ DataTree."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import log_density

from probgram.export.inference_data import Variables, escape_names, make_data_tree, resolve_draw_count
from probgram.export.jax_function import Array
from probgram.export.nuts import BoundedSteps, run_nuts
from probgram.model.likelihoods.dispersed import DISPERSION_NAME, DispersedLikelihood
from probgram.ode.results.fitted_system import FittedSystem
from probgram.ode.results.numpyro_model import SystemModel
from probgram.runtime.seeds import Seed, make_rng, resolve_seed

MIN_LEVEL_MARGIN = (
    1e-3  # the relative distance from a bound of its prior, at which a level's coordinate is centered
)


def export_system_draws(system: FittedSystem, draws: int | None, chains: int, seed: Seed) -> Any:
    fit, seed = system.fit, resolve_seed(seed)
    shape = chains, resolve_draw_count(draws, chains, system.series.observation_count)
    model, rng = SystemModel(system), make_rng(seed)
    samples, statistics = run_nuts(_SystemTransform(model), *shape, seed)
    points, levels = samples.parameters, samples.sigma.reshape(len(samples.parameters), -1)
    levels = np.broadcast_to(levels, (len(points), len(fit.noise.blocks)))
    variables: Variables = {
        name: points[:, indices].reshape(*shape, *indices.shape)
        for name, indices in model.variable_sites.items()
    }
    for name, block, level in zip(model.noise_sites, fit.noise.blocks, levels.T, strict=True):
        if block.likelihood.has_level or not variables:
            variables[name] = level.reshape(shape) * block.likelihood.sigma_unit
        if isinstance(block.likelihood, DispersedLikelihood):
            dispersions = block.likelihood.compute_dispersion(level.reshape(shape))
            variables[name.replace("sigma", DISPERSION_NAME, 1)] = dispersions
    with jax.enable_x64(True):
        trajectories = np.asarray(jax.lax.map(model.integrate_variables, points)).reshape(len(points), -1)
    pointwise = [
        (
            likelihood.log_prob(y, f := trajectories[:, cells], level[:, None]),
            likelihood.sample(rng, f, level[:, None]),
        )
        for (_, cells, y, likelihood), level in zip(fit.noise.blocks, levels.T, strict=True)
    ]
    log_likelihood, predictive = np.concatenate(pointwise, axis=2).reshape(2, *shape, -1)
    constant_data = _describe_observations(system)
    groups = {
        "posterior": escape_names(variables),
        "sample_stats": statistics,
        "log_likelihood": {"y": log_likelihood},
        "posterior_predictive": {"y": predictive},
        "observed_data": {"y": np.concatenate([block.y for block in fit.noise.blocks])},
        "constant_data": constant_data,
    }
    return make_data_tree(groups, {}, {name: ["row"] for name in ("y", *constant_data)})


def _describe_observations(system: FittedSystem) -> Variables:
    """Return the time, the state and any group of each entry of `y`."""
    series, cells = system.series, np.concatenate([block.cells for block in system.fit.noise.blocks])
    rows, indices = np.divmod(cells, len(system.states))
    groups = {"y_group": np.array(series.labels)[series.codes[rows]]} if series.labels else {}
    return {"y_time": series.times[rows], "y_state": np.array(system.states)[indices], **groups}


class _SystemTransform:
    """A point holds the variables in standard errors at its noise levels, then each level's scaled logit."""

    def __init__(self, model: SystemModel) -> None:
        self._model, fit = model, model.system.fit
        likelihoods = [block.likelihood for block in fit.noise.blocks]
        self._steps = BoundedSteps(fit.variables, fit.covariance_root, model.system.uncertainty.bound_array)
        self._has_levels = likelihoods[0].has_level  # the blocks are of one kind
        self.dimension = len(fit.variables) + len(likelihoods) * self._has_levels
        self._sigmas, self._units = np.array(fit.sigmas), np.array([one.sigma_unit for one in likelihoods])
        self._low, self._high = np.transpose([one.level_bounds for one in likelihoods])
        self._counts = np.array([len(block.y) for block in fit.noise.blocks])

    def constrain_point(self, point: Array) -> tuple[Any, Array, Array]:
        """Return the variables, the levels, and the transform's log Jacobian up to a constant."""
        count = len(self._model.system.fit.variables)
        levels, scale, log_jacobian = jnp.asarray(self._sigmas), jnp.ones(()), jnp.zeros(())
        if self._has_levels:
            margins = np.maximum(
                [self._sigmas - self._low, self._high - self._sigmas], MIN_LEVEL_MARGIN * self._sigmas
            )
            logits = np.log(margins[0] / margins[1]) + point[count:] / np.sqrt(2 * self._counts)
            levels = self._low + (self._high - self._low) * jax.nn.sigmoid(logits)
            log_jacobian = jnp.sum(jax.nn.log_sigmoid(logits) + jax.nn.log_sigmoid(-logits))
            scale = jnp.exp(jnp.average(jnp.log(levels / self._sigmas), weights=self._counts))
        variables, log_slope = self._steps.move_from_mode(point[:count], scale)
        return variables, levels, log_jacobian + log_slope

    def compute_potential(self, point: Array) -> Array:
        variables, levels, log_jacobian = self.constrain_point(point)
        values = {name: variables[indices] for name, indices in self._model.variable_sites.items()}
        values |= zip(self._model.noise_sites, levels * self._units, strict=True)
        return -log_density(self._model, (), {}, values)[0] - log_jacobian
