"""Detects a pole that lies between the rows although the data show none."""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels import autodiff
from probgram.kernels.autodiff import OPERATION, NodeTable
from probgram.runtime.compilation import compile_kernel

MIN_AFFECTED_ROWS = 6  # on which a real pole has a significant effect
MIN_EFFECT = 2.0  # sigmas


@compile_kernel
def has_hidden_pole(tape: Floats, nodes: NodeTable, value: Floats, adjoint: Floats, sigma: float) -> bool:
    """Whether a divisor changes sign across the rows, while its quotient affects only a few of them."""
    row_count = value.shape[1]
    for k in range(len(tape)):
        is_tangent = nodes[k, OPERATION] == autodiff.TAN
        if not (is_tangent or (nodes[k, OPERATION] == autodiff.POWER and tape[k, 1] < 0)):
            continue
        crossing_count = affected_count = 0
        for i in range(row_count):
            operand, first = value[k - 1, i], value[k - 1, 0]
            if is_tangent:
                crossing_count += np.rint(operand / np.pi) != np.rint(first / np.pi)
            else:
                crossing_count += (operand < 0) != (first < 0)
            affected_count += abs(adjoint[k, i] * value[k, i]) > MIN_EFFECT * sigma
        if crossing_count and affected_count < min(MIN_AFFECTED_ROWS, row_count):
            return True
    return False
