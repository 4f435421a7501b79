"""Fits a flat tree at a site, with its coefficient and the site's nuisance directions projected out.

The rest of the formula costs only a projection, and a tree is tested against every combination of the
nuisance directions at once. In double precision the right tree shows even where they leave a millionth.
"""

from typing import Any, NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.inference.search.flat.tree import (
    KIND,
    MAX_NODE_COUNT,
    MAX_TAPE_LENGTH,
    VALUE,
    has_parameter,
    write_tape,
)
from probgram.kernels.autodiff import (
    ABS,
    FALSE,
    FIRST_ROW,
    LOG,
    NodeTable,
    backpropagate,
    build_node_table,
    evaluate_block,
)
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky
from probgram.runtime.compilation import compile_kernel

MAX_STEPS = 30
MAX_REJECTED_STEPS = 2  # in a row
MIN_DECREASE = 0.03  # of the squared error, as a fraction, below which a fit has converged
EXTRAPOLATED_STEPS = 3  # a fit stops if this many more steps like the last would not reach the cutoff
INITIAL_DAMPING, DAMPING_FACTOR = 1e-6, 100.0
STEP_SHRINKAGE = 0.3  # after a rejected step
MIN_PROJECTED_FRACTION = 1e-22  # of a squared norm; a smaller remainder is rounding error
# The last rows of `Workspace.columns`. Numba would compile a callee again for each literal int.
FITTED: Any = np.int64(MAX_NODE_COUNT)
RESIDUALS: Any = FITTED + 1


class Site(NamedTuple):
    """The regression of `target` on `direction` times a tree, orthogonally to the rows of `basis`."""

    x: Floats
    direction: Floats
    target: Floats  # of unit norm, and orthogonal to `basis`
    basis: Floats  # orthonormal
    is_logarithmic: bool  # whether the regression is on the logarithm of the tree's absolute value
    target_norm: float  # by which `target` was divided
    min_error: float  # the squared error that rounding leaves


class Workspace(NamedTuple):
    tape: Floats
    value: Floats
    adjoint: Floats
    columns: Floats  # the projected Jacobian, then the rows FITTED and RESIDUALS
    vectors: Floats  # rows as long as the parameter vector

    @classmethod
    def allocate(cls, row_count: int) -> Workspace:
        value, adjoint = np.zeros((2, MAX_TAPE_LENGTH, row_count))
        columns = np.zeros((MAX_NODE_COUNT + 2, row_count))
        return cls(np.zeros((MAX_TAPE_LENGTH, 2)), value, adjoint, columns, np.zeros((4, MAX_NODE_COUNT)))


@compile_kernel
def fit_tree(tree: Floats, length: int, site: Site, workspace: Workspace, cutoff: float) -> float:
    """Optimize the parameters of `tree` in place, and return the squared error, which is at most 1."""
    columns, vectors = workspace.columns, workspace.vectors
    trial, step, gradient, diagonal = vectors[0], vectors[1], vectors[2], vectors[3]
    tape, m = write_site_tape(tree, length, site, workspace)
    nodes = build_node_table(tape)
    matrices = np.empty((2, m, m))
    normal_matrix, factor = matrices[0], matrices[1]
    error, damping, step_length, rejected_count = np.inf, INITIAL_DAMPING, 1.0, 0
    for step_index in range(MAX_STEPS):
        trial_error, coefficient = fill_residuals(tape, nodes, site, workspace, step_index > 0)
        if step_index == 0 and not coefficient:
            return trial_error
        if trial_error < error:
            ratio, error, rejected_count = trial_error / error, trial_error, 0
            slot = 0
            for k in range(length):
                if has_parameter(tree[k, KIND]):
                    tree[k, VALUE] = trial[slot]
                    slot += 1
            has_stalled = step_index > 1 and error * ratio**EXTRAPOLATED_STEPS > cutoff
            if m == 0 or error < site.min_error or ratio > 1 - MIN_DECREASE * step_length or has_stalled:
                break
            fill_jacobian(tape, nodes, m, coefficient, site, workspace, FALSE)
            for j in range(m):
                gradient[j] = dot_rows(columns, j, columns, RESIDUALS)
                for k in range(j + 1):
                    normal_matrix[j, k] = dot_rows(columns, j, columns, k)
            damping /= DAMPING_FACTOR
            step_length = min(2 * step_length, 1.0)
        else:
            rejected_count += 1
            if rejected_count > MAX_REJECTED_STEPS:
                break
            damping = max(damping, INITIAL_DAMPING) * DAMPING_FACTOR
            step_length *= STEP_SHRINKAGE
        for j in range(m):
            diagonal[j] = damping * normal_matrix[j, j]
        factorize_cholesky(normal_matrix, diagonal, factor)
        solve_cholesky(factor, gradient, step)
        predicted_decrease, slot = 0.0, 0
        for k in range(length):
            if has_parameter(tree[k, KIND]):
                predicted_decrease += step[slot] * gradient[slot]
                trial[slot] = tree[k, VALUE] + step_length * step[slot]
                slot += 1
        if not predicted_decrease > MIN_DECREASE * error:
            break
        if step_index > 0 and error - predicted_decrease > cutoff and predicted_decrease < error / 2:
            break
    return max(error, site.min_error)


@compile_kernel
def write_site_tape(tree: Floats, length: int, site: Site, workspace: Workspace) -> tuple[Floats, int]:
    """Return the tape of the regressor, and the number of its parameters, which go to `vectors[0]`."""
    tape = workspace.tape
    tape_length, parameter_count = write_tape(tree, FIRST_ROW, length, tape, workspace.vectors[0])
    if site.is_logarithmic:
        tape[tape_length, 0], tape[tape_length + 1, 0] = ABS, LOG
        tape_length += 2
    return tape[:tape_length], parameter_count


@compile_kernel
def fill_residuals(
    tape: Floats, nodes: NodeTable, site: Site, workspace: Workspace, reuse: bool
) -> tuple[float, float]:
    """Fill the rows FITTED, of unit norm, and RESIDUALS. Return the squared error and the coefficient.

    A tree within the span of the basis explains nothing, but can be a parent. Its coefficient is 0.
    """
    value, columns = workspace.value, workspace.columns
    evaluate_block(tape, nodes, workspace.vectors[0], site.x, FIRST_ROW, value, reuse)
    for i in range(len(site.target)):
        columns[FITTED, i] = value[len(tape) - 1, i] * site.direction[i]
    raw_squares = dot_rows(columns, FITTED, columns, FITTED)
    if not 0 < raw_squares < np.inf:
        return np.inf, 0.0
    project_row(columns, FITTED, site.basis, FIRST_ROW, len(site.basis))
    squares = dot_rows(columns, FITTED, columns, FITTED)
    if not squares > MIN_PROJECTED_FRACTION * raw_squares:
        return 1.0, 0.0
    inverse_norm, projection = 1 / np.sqrt(squares), 0.0
    for i in range(len(site.target)):
        columns[FITTED, i] *= inverse_norm
        projection += columns[FITTED, i] * site.target[i]
    for i in range(len(site.target)):
        columns[RESIDUALS, i] = site.target[i] - projection * columns[FITTED, i]
    return dot_rows(columns, RESIDUALS, columns, RESIDUALS), projection * inverse_norm


@compile_kernel
def fill_jacobian(
    tape: Floats,
    nodes: NodeTable,
    m: int,
    coefficient: float,
    site: Site,
    workspace: Workspace,
    all_nodes: bool,
) -> None:
    """After `fill_residuals`, fill the first `m` rows of `columns`, orthogonal to the basis and FITTED."""
    _, value, adjoint, columns, vectors = workspace
    for i in range(len(site.target)):
        adjoint[len(tape) - 1, i] = coefficient * site.direction[i]
    backpropagate(tape, nodes, vectors[0], value, len(site.target), adjoint, columns[:m], all_nodes)
    for j in range(m):
        project_row(columns, j, site.basis, FIRST_ROW, len(site.basis))
        project_row(columns, j, columns, FITTED, RESIDUALS)


@compile_kernel
def dot_rows(first: Floats, j: int, second: Floats, k: int) -> float:
    total = 0.0
    for i in range(first.shape[1]):
        total += first[j, i] * second[k, i]
    return total


@compile_kernel
def project_row(columns: Floats, j: int, basis: Floats, start: int, stop: int) -> None:
    """Make `columns[j]` orthogonal to the orthonormal rows `basis[start:stop]`."""
    for k in range(start, stop):
        overlap = dot_rows(columns, j, basis, k)
        for i in range(columns.shape[1]):
            columns[j, i] -= overlap * basis[k, i]
