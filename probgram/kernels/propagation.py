"""Solves a linear recurrence for many forcing terms at once: a trajectory's response to changed equations."""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel


@compile_kernel
def propagate_forcings(
    transitions: Floats, gains: Floats, forcings: Floats, starts: Floats, is_start: NDArray[np.bool_]
) -> Floats:
    """Return z, shape (points, states, columns), given `forcings` of shape (points, columns).

    z[k] is `starts` where `is_start[k]`, and else transitions[k] @ z[k - 1] plus the outer product of
    gains[k] and forcings[k - 1] + forcings[k].
    """
    point_count, state_count = gains.shape
    z = np.empty((point_count, state_count, forcings.shape[1]))
    for k in range(point_count):
        for i in range(state_count):
            for column in range(z.shape[2]):
                z[k, i, column] = (
                    starts[i, column]
                    if is_start[k]
                    else gains[k, i] * (forcings[k - 1, column] + forcings[k, column])
                )
            for j in range(0 if is_start[k] else state_count):
                for column in range(z.shape[2]):
                    z[k, i, column] += transitions[k, i, j] * z[k - 1, j, column]
    return z
