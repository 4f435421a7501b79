"""The NumPyro distributions that the likelihoods need and NumPyro lacks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions


class Rounded(distributions.Distribution):
    """A distribution about `base.loc`, whose values never count as nearer to it than `floor`."""

    pytree_data_fields = ("base", "floor")
    support = distributions.constraints.real

    def __init__(self, base: distributions.Normal | distributions.StudentT, floor: Any) -> None:
        self.base, self.floor = base, floor
        super().__init__(base.batch_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.base.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.base.log_prob(self.base.loc + jnp.hypot(value - self.base.loc, self.floor))


class CustomDistribution(distributions.Distribution):
    """`base` with another log density. `record(values, uniforms)` changes its samples to match."""

    pytree_data_fields = ("base",)
    pytree_aux_fields = ("compute_log_prob", "record")

    def __init__(
        self,
        base: distributions.Distribution,
        compute_log_prob: Callable[[Any], Any],
        record: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.base, self.compute_log_prob, self.record = base, compute_log_prob, record
        super().__init__(base.batch_shape)

    @property
    def support(self) -> Any:
        return self.base.support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        value_key, uniform_key = jax.random.split(key)
        values = self.base.sample(value_key, sample_shape)
        return self.record(values, jax.random.uniform(uniform_key, values.shape)) if self.record else values

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.compute_log_prob(value)
