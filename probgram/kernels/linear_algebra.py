"""Small symmetric systems. LAPACK's call overhead would outweigh the work at these sizes."""

import numpy as np

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel

RANK_TOLERANCE = 1e-13  # a pivot below this fraction of its diagonal entry is rounding error


@compile_kernel
def factorize_cholesky(matrix: Floats, diagonal: Floats, factor: Floats) -> int:
    """Write the lower factor of matrix + diag(diagonal), and return its rank.

    A row that depends on earlier ones keeps only its `diagonal` part, so rounding error never makes a pivot.
    """
    rank = 0
    for j in range(len(matrix)):
        for k in range(j + 1):
            remainder = matrix[j, k]
            for i in range(k):
                remainder -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = remainder / factor[k, k] if factor[k, k] > 0 else 0.0
            elif remainder + diagonal[j] > RANK_TOLERANCE * matrix[j, j]:
                factor[j, j] = np.sqrt(max(remainder, 0.0) + diagonal[j])
                rank += 1
            else:
                factor[j, j] = 0.0
    return rank


@compile_kernel
def solve_cholesky(factor: Floats, right_side: Floats, out: Floats) -> None:
    """Solve with a factor from `factorize_cholesky`. Dependent unknowns are left at zero."""
    size = len(factor)
    for j in range(size):
        remainder = right_side[j]
        for k in range(j):
            remainder -= factor[j, k] * out[k]
        out[j] = remainder / factor[j, j] if factor[j, j] > 0 else 0.0
    for j in range(size - 1, -1, -1):
        remainder = out[j]
        for k in range(j + 1, size):
            remainder -= factor[k, j] * out[k]
        out[j] = remainder / factor[j, j] if factor[j, j] > 0 else 0.0
