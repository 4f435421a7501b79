"""Constraints as a factor of a NumPyro model. Its walls are steep but smooth, so that it has a gradient."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from probgram.export.jax_function import Array
from probgram.model.constraints.constraint_set import ConstraintSet

WALL_WIDTH = 0.01  # of the noise level


def compute_constraint_factor(
    constraints: ConstraintSet, predict_rows: Callable[[Any], Array], noise: float
) -> Array:
    """Compute the log factor on the coarse grid. A limit at infinity, which would overflow, is left out."""
    grid = constraints.coarse
    is_finite = np.array([all(map(math.isfinite, one.point.values())) for one in constraints.constraints])
    rows = np.flatnonzero(is_finite[grid.constraint_indices])
    if not len(rows):
        return jnp.zeros(())
    # A formula may be undefined at a point itself, so the last step of its approach stands for it.
    points, indices = np.unique(grid.indices[rows] - grid.is_at_point[rows, None], return_inverse=True)
    values = predict_rows(grid.x[:, points].T)
    margins = (grid.weights[rows] * values[indices]).sum(axis=1) - np.maximum(grid.offsets[rows], -1e30)
    violations = jnp.where(grid.is_equality[rows], margins, jnp.minimum(margins, 0.0))
    return -jnp.sum((violations / (WALL_WIDTH * noise)) ** 2) / 2
