"""A system's variables, noise and data as a NumPyro model: the density that the evidence integrates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions

from probgram.data.columns import Indices
from probgram.export.jax_function import Array, check_target_precision
from probgram.expression.printing import choose_unused_name
from probgram.ode.results.diffrax_solver import DiffraxSolver
from probgram.ode.results.fitted_system import FittedSystem


@dataclass(frozen=True, eq=False)
class SystemModel:
    """`model()` observes the fitted data, and `model(is_observed=False)` samples them.

    Its sites are the constants by name; `x_0`, the fitted starts of a state x in each experiment or segment;
    `sigma` and `y`, or `sigma_x` and `y_x` if the states have their own noise levels; and `trajectory`.
    """

    system: FittedSystem

    @cached_property
    def variable_sites(self) -> dict[str, Indices]:
        """Each site's indices in `fit.variables`. That of a single variable is a scalar."""
        names = self.system.fit.system.parameter_names
        sites = {name: np.array(names.index(name)) for name in self.system.constants}
        for state, indices in zip(self.system.states, self.system.start_indices.T, strict=True):
            if (indices >= 0).any():
                sites[choose_unused_name(f"{state}_0", sites)] = indices[indices >= 0].squeeze()
        return sites

    def _name_block_sites(self, stem: str) -> list[str]:
        blocks = self.system.fit.noise.blocks
        names = [stem] if len(blocks) == 1 else [f"{stem}_{block.states[0]}" for block in blocks]
        return [choose_unused_name(name, self.variable_sites) for name in names]

    @cached_property
    def noise_sites(self) -> list[str]:
        """Of each block of the noise. One whose level is fixed is not sampled."""
        return self._name_block_sites("sigma")

    @property
    def fitted_values(self) -> dict[str, Any]:
        fit = self.system.fit
        values: dict[str, Any] = {
            name: fit.variables[indices] for name, indices in self.variable_sites.items()
        }
        for name, block, sigma in zip(self.noise_sites, fit.noise.blocks, fit.sigmas, strict=True):
            values |= {name: sigma * block.likelihood.sigma_unit} if block.likelihood.has_level else {}
        return values

    @cached_property
    def _solver(self) -> DiffraxSolver:
        return DiffraxSolver(self.system.series, self.system.fit)

    def integrate_variables(self, variables: Array) -> Array:
        """Return the states at the rows, for a vector like `fit.variables`."""
        fit = self.system.fit
        count = len(fit.system.parameters)
        starts = jnp.asarray(fit.starts).at[np.nonzero(fit.is_free)].set(variables[count:])
        return self._solver.integrate(variables[:count], starts)

    def __call__(self, is_observed: bool = True) -> None:
        fit = self.system.fit
        variables = jnp.zeros(len(fit.variables))
        for name, indices in self.variable_sites.items():
            variables = variables.at[indices].set(numpyro.sample(name, self._make_prior(indices)))
        trajectory = self.integrate_variables(variables)
        numpyro.deterministic(choose_unused_name("trajectory", self.variable_sites), trajectory)
        sites = zip(self.noise_sites, self._name_block_sites("y"), self._name_block_sites("row"), strict=True)
        for (_, cells, y, likelihood), (noise_site, data_site, plate) in zip(
            fit.noise.blocks, sites, strict=True
        ):
            check_target_precision(y, [bound * likelihood.sigma_unit for bound in likelihood.level_bounds])
            level: Any = likelihood.level_bounds[0]
            if likelihood.has_level:
                level = numpyro.sample(noise_site, likelihood.make_level_prior()) / likelihood.sigma_unit
            observed = jnp.asarray(y, dtype=int if likelihood.is_discrete else float) if is_observed else None
            with numpyro.plate(plate, len(y)):
                numpyro.sample(
                    data_site, likelihood.to_numpyro(trajectory.ravel()[cells], level), obs=observed
                )

    def _make_prior(self, indices: Indices) -> distributions.Distribution:
        cauchy = distributions.Cauchy(0.0, self.system.fit.prior_scales[indices])
        if indices.ndim:  # only a constant has bounds
            return cauchy.to_event(1)
        low, high = (
            end if np.isfinite(end) else None for end in self.system.uncertainty.bound_array[:, indices]
        )
        return distributions.TruncatedDistribution(cauchy, low=low, high=high, validate_args=False)
