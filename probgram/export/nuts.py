"""NUTS on one formula's model, in coordinates that make its posterior nearly a standard normal."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.infer import NUTS
from numpyro.infer.util import log_density

from probgram.data.columns import Floats
from probgram.export.jax_function import Array
from probgram.export.numpyro_model import EquationModel
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws

MIN_WARM_UP_STEPS = 100
MAX_WARM_UP_STEPS = 500
NUTS_OPTIONS = {"step_size": 0.5, "target_accept_prob": 0.9, "max_tree_depth": 8}
UNBOUNDED = 1e30  # the distance to an infinite bound, in standard errors


class Transform(Protocol):
    """The coordinates in which NUTS runs."""

    dimension: int

    def constrain_point(self, point: Array) -> tuple[Any, Array, Array]: ...
    def compute_potential(self, point: Array) -> Array: ...


def run_nuts(
    transform: Transform, chain_count: int, draw_count: int, seed: int
) -> tuple[Draws, dict[str, NDArray]]:
    """Return the draws, chain after chain, and the sampler's statistics under ArviZ's names."""
    dimension = transform.dimension
    if dimension == 0:
        return Draws(np.empty((chain_count * draw_count, 0)), np.ones(chain_count * draw_count)), {}
    warm_up_count = min(max(draw_count, MIN_WARM_UP_STEPS), MAX_WARM_UP_STEPS)
    rng = np.random.default_rng(seed)
    keys = rng.integers(2**32, size=(chain_count, 2), dtype=np.uint32)
    starts = rng.uniform(-0.5, 0.5, (chain_count, dimension))
    with jax.enable_x64(True):
        kernel = NUTS(potential_fn=transform.compute_potential, **NUTS_OPTIONS)

        def take_step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            statistics = {
                "diverging": state.diverging,
                "energy": state.energy,
                "lp": -state.potential_energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
            }
            return state, (transform.constrain_point(state.z)[:2], statistics)

        def run_chain(key_and_start: tuple[Array, Array]) -> Any:
            state = kernel.init(key_and_start[0], warm_up_count, key_and_start[1])
            return jax.lax.scan(take_step, state, length=warm_up_count + draw_count)[1]

        # One program for all chains, as compilation takes most of the time. NumPyro's MCMC compiles more.
        result = jax.jit(lambda inputs: jax.lax.map(run_chain, inputs))((keys, starts))
    (parameters, sigma), statistics = jax.tree.map(lambda array: np.asarray(array)[:, warm_up_count:], result)
    return Draws(np.concatenate(parameters), sigma.ravel()), statistics


class WhiteningTransform:
    """A point holds the parameters in standard errors at its sigma, then the standardized logit of sigma."""

    def __init__(self, model: EquationModel, posterior: ConditionalPosterior) -> None:
        self._model = model
        self.dimension = len(model.constant_sites) + int(model.likelihood.has_level)
        bounds = np.reshape(
            [model.bounds.get(name, (-np.inf, np.inf)) for name in model.constant_sites], (-1, 2)
        )
        self._steps = BoundedSteps(posterior.fit.parameters, posterior.covariance_root, bounds.T)
        if model.likelihood.has_level:
            low, high = model.likelihood.level_bounds
            grid, masses = posterior.profile
            logits = np.log(np.exp(grid) - low) - np.log(np.maximum(high - np.exp(grid), high * 1e-3))
            self._logit_mean = masses @ logits
            self._logit_std = np.sqrt(masses @ (logits - self._logit_mean) ** 2)

    def constrain_point(self, point: Array) -> tuple[Any, Array, Array]:
        """Return the parameters, sigma, and the transform's log Jacobian up to a constant."""
        sigma, log_jacobian = jnp.ones(()), jnp.zeros(())
        if self._model.likelihood.has_level:
            low, high = self._model.likelihood.level_bounds
            logit = self._logit_mean + self._logit_std * point[-1]
            sigma = low + (high - low) * jax.nn.sigmoid(logit)
            log_jacobian = jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit)
        scale = 1.0 if self._model.likelihood.has_fixed_sigma else sigma
        parameters, log_slope = self._steps.move_from_mode(point, scale)
        return parameters, sigma, log_jacobian + log_slope

    def compute_potential(self, point: Array) -> Array:
        parameters, sigma, log_jacobian = self.constrain_point(point)
        values = dict(zip(self._model.constant_sites, parameters, strict=True))
        values[self._model.noise_site] = sigma * self._model.likelihood.sigma_unit
        return -log_density(self._model, (), {}, values)[0] - log_jacobian


class BoundedSteps:
    """Steps from `mode` along the axes of a covariance `root`, within `bounds` of shape (2, parameters)."""

    def __init__(self, mode: Floats, root: Floats, bounds: Floats) -> None:
        self._mode, self._bounded = mode, np.flatnonzero(np.isfinite(bounds).any(axis=0)).tolist()
        self._bounds = bounds.T[self._bounded]
        self._root = _triangularize_root(root, self._bounded) if self._bounded else root

    def move_from_mode(self, lengths: Array, scale: Any) -> tuple[Any, Array]:
        """Step along each axis by its entry of `lengths` times `scale`. Also return the log Jacobian."""
        root, count = scale * jnp.asarray(self._root), len(self._bounded)
        parameters, log_jacobian = (
            root[:, count:] @ lengths[count : len(self._mode)] + self._mode,
            len(self._mode) * jnp.log(scale),
        )
        if self._bounded:
            steps = jnp.array(self._bounded), root.T[:count], lengths[:count], self._bounds
            parameters, log_slopes = jax.lax.scan(_step_within_bounds, parameters, steps)
            log_jacobian += log_slopes.sum()
        return parameters, log_jacobian


def _triangularize_root(root: Floats, indices: list[int]) -> Floats:
    """Rotate `root` so that axis i increases parameter `indices[i]`, and changes none of `indices[:i]`."""
    rotation, triangle = np.linalg.qr(root[indices].T, mode="complete")
    rotated = root @ rotation
    rotated[indices] = triangle.T
    rotated[:, : len(indices)] *= np.sign(triangle.diagonal())
    return rotated


def _step_within_bounds(parameters: Array, step: Any) -> tuple[Array, Array]:
    """Move along an axis, saturating at one parameter's bounds. Also return the log derivative."""
    index, axis, length, bounds = step
    is_finite = jnp.isfinite(bounds)
    distances = (jnp.where(is_finite, bounds, 0.0) - parameters[index]) / axis[index]
    low, high = jnp.where(is_finite, distances, jnp.array([-UNBOUNDED, UNBOUNDED]))
    moved = parameters + axis * (length + jax.nn.softplus(low - length) - jax.nn.softplus(length - high))
    log_slope = jax.nn.log_sigmoid(length - low) + jax.nn.log_sigmoid(high - length)
    return moved.at[index].set(jnp.clip(moved[index], *bounds)), log_slope + jnp.log(-jnp.expm1(low - high))
