"""Compiled loops over many parameter vectors of one formula."""

import numpy as np

from probgram.data.columns import Floats
from probgram.fitting.levenberg_marquardt import (
    accumulate_normal_equations,
    allocate_workspace,
    fill_jacobian,
    fill_predictions,
)
from probgram.kernels.autodiff import FALSE, TRUE, NodeTable
from probgram.kernels.likelihood import PREDICTION, RESIDUAL, WEIGHT
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, IndexVector, Matrix, MatrixStack, Vector


@compile_kernel
def evaluate_points(tape: Floats, nodes: NodeTable, points: Floats, x: Floats) -> Floats:
    """Evaluate the tape for each row of `points`, at each column of x."""
    value, _, _, work = allocate_workspace(len(tape), points.shape[1], x.shape[1])
    predictions = np.empty((len(points), x.shape[1]))
    for index in range(len(points)):
        fill_predictions(tape, nodes, points[index], x, value, work, index > 0)
        for i in range(x.shape[1]):
            predictions[index, i] = work[PREDICTION, i]
    return predictions


@compile_separate_kernel
def solve_linear_parameters(
    tape: Matrix,
    nodes: IndexMatrix,
    points: Matrix,
    slots: IndexVector,
    x: Matrix,
    y: Vector,
    weights: Vector,
) -> tuple[Vector, MatrixStack]:
    """Solve for the linear parameters `slots` of each row of `points` by weighted least squares, in place.

    Return each sum of squares, and each upper triangular C for which CCᵀ is the inverse of JᵀJ.
    C is not finite where J is singular.
    """
    m, size = points.shape[1], len(slots)
    workspace = allocate_workspace(len(tape), m, len(y))
    value, _, jacobian, work = workspace
    squares, roots = np.zeros(len(points)), np.zeros((len(points), size, size))
    basis, matrix, factor = np.empty((size, value.shape[1])), np.empty((size, size)), np.empty((size, size))
    units, gradient, step, zeros = np.empty(size), np.empty(size), np.empty(size), np.zeros(size)
    for index in range(len(points)):
        point = points[index]
        for j in range(size):
            point[slots[j]] = units[j] = gradient[j] = 0.0
            for k in range(size):
                matrix[j, k] = 0.0
        fill_predictions(tape, nodes, point, x, value, work, index > 0)
        for i in range(len(y)):
            work[WEIGHT, i] = weights[i]
            work[RESIDUAL, i] = (y[i] - work[PREDICTION, i]) * weights[i]
        for first_row in range(0, len(y) if size else 0, value.shape[1]):
            row_count = fill_jacobian(tape, nodes, point, x, first_row, workspace, FALSE)
            for j in range(size):
                for i in range(row_count):
                    basis[j, i] = jacobian[slots[j], i]
            accumulate_normal_equations(basis, units, work[RESIDUAL, first_row:], row_count, matrix, gradient)
        factorize_cholesky(matrix, zeros, factor)
        solve_cholesky(factor, gradient, step)
        root = roots[index]
        for j in range(size - 1, -1, -1):  # back substitution inverts the factor's transpose
            for k in range(j, size):
                remainder = 1.0 if k == j else 0.0
                for i in range(j + 1, k + 1):
                    remainder -= factor[i, j] * root[i, k]
                root[j, k] = remainder / factor[j, j]
        for j in range(size):
            point[slots[j]] = step[j] * units[j]
            for k in range(j, size):
                root[j, k] *= units[j]
        if size:  # subtracting the explained squares instead would lose the digits of a close fit
            fill_predictions(tape, nodes, point, x, value, work, TRUE)
        for i in range(len(y)):
            squares[index] += ((y[i] - work[PREDICTION, i]) * weights[i]) ** 2
    return squares, roots
