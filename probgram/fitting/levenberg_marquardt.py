"""Levenberg-Marquardt: the parameters that minimize a likelihood's loss, from a good start."""

from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels import autodiff
from probgram.kernels.autodiff import (
    FALSE,
    FIRST,
    LEFT,
    OPERATION,
    SLOT,
    TRUE,
    NodeTable,
    backpropagate,
    evaluate_block,
)
from probgram.kernels.likelihood import ADAPTS_STEP, PREDICTION, RESIDUAL, WEIGHT, linearize
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky
from probgram.kernels.parameter_prior import MAXIMUM, MEAN, MINIMUM, SIZE, find_named_exponent
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, IndexVector, Matrix, Vector

# Dampings are relative to the diagonal of JᵀJ, in which an exponent's entry has a floor.
INITIAL_DAMPING = 1e-6
MIN_DAMPING = 1e-14
MIN_RETRY_DAMPING = 1e-9  # after a rejected step
MAX_DAMPING = 1e12  # enough to shorten a step that overflows
DAMPING_DECREASE = 20  # divisor after an accepted step
RETRY_DAMPING_DECREASE = 3  # the same if the step before it was rejected
DAMPING_INCREASE = 12  # factor after a rejected step
MAX_RETRY_LENGTH = 0.5  # as a fraction of the rejected step; a longer step is not evaluated
# An exponent is damped as if a change of 1 moved each row by at least this many sigmas. Otherwise the step
# would overflow once its power is negligible, as in x**-30, and the other parameters would stall.
MIN_EXPONENT_EFFECT = 0.1
EXTRAPOLATED_STEPS = 8  # a fit stops if this many more steps like the last would not reach `loss_cutoff`
MIN_STEP_LENGTH = 0.1  # as a fraction of the full step

Workspace = tuple[Matrix, Matrix, Matrix, Matrix]  # one block's values, adjoints and Jacobian; and `work`


class Mode(NamedTuple):
    """The end point of a fit, with what Laplace's method needs there."""

    loss: float
    sigma: float
    parameters: Vector
    units: Vector  # the size of each parameter, which keeps `normal_matrix` within the range of floats
    normal_matrix: Matrix  # JᵀJ, in those units
    coefficient_slots: IndexVector  # for each parameter in an exponent, its term's coefficient; else -1
    statistics: Matrix  # of each node over the rows, as `accumulate_node_statistics` fills them
    value: Matrix  # of each node, on the last block of rows
    adjoint: Matrix
    work: Matrix  # as `linearize` fills it


@compile_separate_kernel
def minimize_loss(
    tape: Matrix,
    nodes: IndexMatrix,
    start: Vector,
    x: Matrix,
    y: Vector,
    weights: Vector,
    settings: Vector,
    max_steps: int,
    tolerance: float,
    loss_cutoff: float,
) -> Mode:
    """Stop after `max_steps`, on a decrease under `tolerance` nats, or on a stall above `loss_cutoff`."""
    m, n, node_count = len(start), len(y), len(tape)
    workspace = allocate_fit_workspace(node_count, m, n)
    value, adjoint, jacobian, work = workspace
    parameters, units, gradient = start.copy(), np.ones(m), np.zeros(m)
    statistics, normal_matrix = np.zeros((4, node_count)), np.zeros((m, m))
    coefficient_slots = find_coefficient_slots(nodes, m)
    limits = max_steps, tolerance, loss_cutoff
    loss, sigma = optimize_parameters(
        tape, nodes, coefficient_slots, parameters, (x, y, weights, settings), limits, workspace, FALSE, TRUE
    )
    value, adjoint = value[:node_count], adjoint[:node_count]
    if loss < np.inf:
        for j in range(m):
            units[j] = abs(parameters[j])
        for first_row in range(0, n, value.shape[1]):
            row_count = fill_jacobian(tape, nodes, parameters, x, first_row, workspace, TRUE)
            residual = work[RESIDUAL, first_row:]
            accumulate_normal_equations(jacobian, units, residual, row_count, normal_matrix, gradient)
            accumulate_node_statistics(nodes, value, first_row, row_count, n, statistics)
    return Mode(
        loss, sigma, parameters, units, normal_matrix, coefficient_slots, statistics, value, adjoint, work
    )


@compile_separate_kernel
def optimize_parameters(
    tape: Matrix,
    nodes: IndexMatrix,
    coefficient_slots: IndexVector,
    parameters: Vector,
    rows: tuple[Matrix, Vector, Vector, Vector],
    limits: tuple[int, float, float],
    workspace: Workspace,
    reuse: bool,
    needs_values: bool,
) -> tuple[float, float]:
    """Run the iterations of `minimize_loss` on `parameters`, in place. Return the loss and sigma.

    `rows` and `limits` group its arguments, and `reuse` is that of `fill_predictions`. With `needs_values`,
    or if the start is undefined, `workspace` is left with the values and residuals at `parameters`.
    """
    x, y, weights, settings = rows
    max_steps, tolerance, loss_cutoff = limits
    value, _, jacobian, work = workspace
    m, n = len(parameters), len(y)
    scratch = np.empty((2 * m + 6, m))  # one allocation costs less than eight
    trial, units, gradient = scratch[0], scratch[1], scratch[2]
    scales, diagonal, step = scratch[3], scratch[4], scratch[5]
    normal_matrix, factor = scratch[6 : 6 + m], scratch[6 + m :]
    for j in range(m):
        trial[j] = parameters[j]
    loss = sigma = np.inf
    damping = INITIAL_DAMPING
    step_length = 1.0
    predicted_decrease = squared_norm = 0.0
    remaining_steps = max_steps
    is_first, is_last, is_retry = True, max_steps == 0 or m == 0, False
    while True:
        fill_predictions(tape, nodes, trial, x, value, work, reuse or not is_first)
        trial_loss, trial_sigma = linearize(settings, y, weights, work)
        if is_first and not trial_loss < np.inf:
            break
        decrease = loss - trial_loss
        if settings[ADAPTS_STEP] and not (is_first or is_last):
            # Use the length that would have been optimal for this step.
            curvature = max(2 * predicted_decrease - decrease, predicted_decrease / 4)
            step_length = min(max(step_length * predicted_decrease / curvature, MIN_STEP_LENGTH), 1.0)
            decrease = max(decrease, predicted_decrease / 2)
        if trial_loss < loss or is_last:
            remaining_steps -= 1
            loss, sigma = trial_loss, trial_sigma
            for j in range(m):
                parameters[j] = trial[j]
                units[j] = abs(trial[j])
                gradient[j] = 0.0
                for k in range(m):
                    normal_matrix[j, k] = 0.0
            has_stalled = loss - EXTRAPOLATED_STEPS * decrease > loss_cutoff
            if is_last or remaining_steps < 0 or decrease < tolerance or has_stalled:
                break
            if not is_first:
                divisor = RETRY_DAMPING_DECREASE if is_retry else DAMPING_DECREASE
                damping = max(damping / divisor, MIN_DAMPING)
            for first_row in range(0, n, value.shape[1]):
                row_count = fill_jacobian(tape, nodes, parameters, x, first_row, workspace, FALSE)
                residual = work[RESIDUAL, first_row:]
                accumulate_normal_equations(jacobian, units, residual, row_count, normal_matrix, gradient)
            for j in range(m):
                scales[j] = normal_matrix[j, j]
            for k in range(len(nodes)):
                if nodes[k, OPERATION] == autodiff.FREE_POWER:
                    j = nodes[k, SLOT]
                    scales[j] = max(scales[j], n * (MIN_EXPONENT_EFFECT * sigma * units[j]) ** 2)
            is_first = is_retry = False
        else:
            is_retry = True
        # A small increase of the damping hardly changes a rejected step, so continue until it is shorter.
        max_squared_norm = MAX_RETRY_LENGTH**2 * squared_norm
        while True:
            if is_retry:
                damping = max(damping * DAMPING_INCREASE, MIN_RETRY_DAMPING)
            for j in range(m):
                diagonal[j] = damping * scales[j]
            factorize_cholesky(normal_matrix, diagonal, factor)
            solve_cholesky(factor, gradient, step)
            predicted_decrease = squared_norm = 0.0
            for j in range(m):
                step[j] *= step_length
                predicted_decrease += step[j] * gradient[j] / 2
                squared_norm += step[j] ** 2 * scales[j]
            if not (is_retry and squared_norm > max_squared_norm) or damping > MAX_DAMPING:
                break
        predicted_decrease /= sigma**2
        is_last = damping > MAX_DAMPING or not predicted_decrease > tolerance / 10
        if not is_last:
            _apply_step(parameters, step, units, normal_matrix, coefficient_slots, trial)
        elif is_retry and needs_values:
            for j in range(m):
                trial[j] = parameters[j]
        else:
            break
    return loss, sigma


@compile_kernel
def allocate_workspace(node_count: int, parameter_count: int, row_count: int) -> Workspace:
    block_size = min(row_count, autodiff.BLOCK_SIZE)
    value, adjoint = np.empty((node_count, block_size)), np.empty((node_count, block_size))
    return value, adjoint, np.empty((parameter_count, block_size)), np.empty((4, row_count))


@compile_kernel
def allocate_fit_workspace(node_count: int, parameter_count: int, row_count: int) -> Workspace:
    """Allocate a workspace with the further rows in which `evaluate_block` caches logarithms."""
    return allocate_workspace(node_count + parameter_count + 1, parameter_count, row_count)


@compile_kernel
def fill_predictions(
    tape: Floats, nodes: NodeTable, parameters: Floats, x: Floats, value: Floats, work: Floats, reuse: bool
) -> None:
    """Fill `work[PREDICTION]`. With `reuse`, `value` is left from other parameters on the same rows."""
    n, block_size = x.shape[1], value.shape[1]
    for first_row in range(0, n, block_size):
        row_count = evaluate_block(tape, nodes, parameters, x, first_row, value, reuse and n == block_size)
        predictions, root = work[PREDICTION, first_row:], value[len(tape) - 1]
        for i in range(row_count):
            predictions[i] = root[i]


@compile_kernel
def fill_jacobian(
    tape: Floats,
    nodes: NodeTable,
    parameters: Floats,
    x: Floats,
    first_row: int,
    workspace: Workspace,
    all_nodes: bool,
) -> int:
    """After `linearize`, fill the weighted Jacobian of the block from `first_row`. Return its row count."""
    value, adjoint, jacobian, work = workspace
    row_count = x.shape[1]
    if row_count != value.shape[1]:
        row_count = evaluate_block(tape, nodes, parameters, x, first_row, value, FALSE)
    root, weights = adjoint[len(tape) - 1], work[WEIGHT, first_row:]
    for i in range(row_count):
        root[i] = weights[i]
    backpropagate(tape, nodes, parameters, value, row_count, adjoint, jacobian, all_nodes)
    return row_count


@compile_kernel
def accumulate_normal_equations(
    jacobian: Floats, units: Floats, residual: Floats, row_count: int, normal_matrix: Floats, gradient: Floats
) -> None:
    """Add one block's part of JᵀJ and of the gradient. A unit of zero is first set from the block."""
    for j in range(len(units)):
        row = jacobian[j]
        unit = units[j] = units[j] or _choose_unit(row, row_count)
        for i in range(row_count):
            # NaN is zero times infinity, as in 1/(1 + k/x) at x = 0, where no parameter affects the value.
            row[i] = row[i] * unit if row[i] == row[i] else 0.0
        projection = 0.0
        for i in range(row_count):
            projection += row[i] * residual[i]
        gradient[j] += projection
        for k in range(j + 1):
            other = jacobian[k]
            dot = 0.0
            for i in range(row_count):
                dot += row[i] * other[i]
            normal_matrix[j, k] = normal_matrix[k, j] = normal_matrix[j, k] + dot


@compile_kernel
def _choose_unit(slopes: Floats, row_count: int) -> float:
    """For a parameter at zero, return the change that moves no weighted prediction by more than 1."""
    max_slope = 0.0
    for i in range(row_count):
        max_slope = abs(slopes[i]) if abs(slopes[i]) > max_slope else max_slope
    return 1 / max_slope if 0 < 1 / max_slope < np.inf else 1.0


@compile_kernel
def accumulate_node_statistics(
    nodes: NodeTable, value: Floats, first_row: int, row_count: int, total_rows: int, statistics: Floats
) -> None:
    """Add the block from `first_row` to each node's mean absolute value, mean, minimum and maximum.

    An infinite value, such as the logarithm of a zero dose inside a sigmoid, counts as zero.
    """
    for k in range(len(value)):
        size = total = 0.0
        low = statistics[MINIMUM, k] if first_row else _zero_infinity(value[k, 0])
        high = statistics[MAXIMUM, k] if first_row else _zero_infinity(value[k, 0])
        for i in range(row_count):
            size += abs(_zero_infinity(value[k, i]))
            total += _zero_infinity(value[k, i])
        # Only the ranges of terms with a generated or a named coefficient are read.
        is_named = (
            nodes[k, OPERATION] == autodiff.MULTIPLY and nodes[nodes[k, FIRST], OPERATION] == autodiff.NAMED
        )
        if is_named or (k + 1 < len(value) and nodes[k + 1, OPERATION] == autodiff.COEFFICIENT):
            for i in range(row_count):
                low, high = min(low, _zero_infinity(value[k, i])), max(high, _zero_infinity(value[k, i]))
        statistics[SIZE, k] += size / total_rows
        statistics[MEAN, k] += total / total_rows
        statistics[MINIMUM, k], statistics[MAXIMUM, k] = low, high


@compile_kernel
def _zero_infinity(value: float) -> float:
    return 0.0 if abs(value) == np.inf else value


@compile_kernel
def find_coefficient_slots(nodes: NodeTable, parameter_count: int) -> NodeTable:
    """For each parameter in an exponent, return the slot of its term's coefficient; for the others -1."""
    slots = np.full(parameter_count, -1)
    enclosing, in_exponent = np.full(len(nodes), -1), np.full(len(nodes), 0)
    for k in range(len(nodes) - 1, 0, -1):
        operation = nodes[k, OPERATION]
        if operation == autodiff.FREE_POWER or (operation == autodiff.COEFFICIENT and in_exponent[k]):
            slots[nodes[k, SLOT]] = enclosing[k]
        elif operation == autodiff.POW:
            slot = find_named_exponent(nodes, k)
            if slot >= 0 and slot != enclosing[k]:
                slots[slot] = enclosing[k]
        elif operation == autodiff.MULTIPLY and nodes[nodes[k, FIRST], OPERATION] == autodiff.NAMED:
            enclosing[k] = nodes[nodes[k, FIRST], SLOT]  # a product's named parameters come first
        if operation == autodiff.COEFFICIENT:
            enclosing[k - 1] = nodes[k, SLOT]
        elif operation == autodiff.EXP or operation == (
            autodiff.ADD if in_exponent[k] else autodiff.MULTIPLY
        ):
            enclosing[k - 1] = enclosing[nodes[k, LEFT]] = enclosing[k]
            in_exponent[k - 1] = in_exponent[nodes[k, LEFT]] = operation != autodiff.MULTIPLY
    return slots


@compile_kernel
def _apply_step(
    parameters: Floats,
    step: Floats,
    units: Floats,
    normal_matrix: Floats,
    coefficient_slots: NodeTable,
    trial: Floats,
) -> None:
    """Write the parameters after `step` to `trial`.

    When p changes in c*x**p, c must change exponentially to keep the term's size. Doing so follows
    the curved valley of the loss; to first order it is the same step.
    """
    for j in range(len(step)):
        growth = 0.0
        for k in range(len(step)):
            if coefficient_slots[k] == j and normal_matrix[j, j] > 0:
                growth += step[k] * normal_matrix[j, k] / normal_matrix[j, j] * np.sign(parameters[j])
        trial[j] = parameters[j] * (1 + growth) + step[j] * units[j]
        if growth:
            trial[j] *= np.exp(-growth)
