"""Variable projection within bounds, for fits that may start far from the optimum.

After each Levenberg-Marquardt step in the nonlinear parameters, the linear ones are solved for again
(Golub and Pereyra's method, with Kaufman's Jacobian). So they need no initial values, and the fit
follows valleys in which `minimize_loss` stalls.
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.fitting.levenberg_marquardt import (
    Workspace,
    accumulate_normal_equations,
    allocate_workspace,
    fill_jacobian,
    fill_predictions,
)
from probgram.kernels.autodiff import FALSE, NodeTable, build_node_table
from probgram.kernels.likelihood import RESIDUAL, linearize
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Mask, Matrix, Vector

# Dampings are relative to the recent maximum of the diagonal of JᵀJ.
INITIAL_DAMPING = 1e-3
MIN_DAMPING = 1e-16
MIN_RETRY_DAMPING = 1e-12  # after a rejected step
MAX_DAMPING = 1e10
DAMPING_DECREASE = 5  # divisor after an accepted step
DAMPING_INCREASE = 8  # factor after a rejected step
CURVATURE_DECAY = 4  # divisor of that recent maximum, at each accepted step
Rows = tuple[Matrix, Vector, Vector, Vector]  # x, y, and a likelihood's weights and settings


@compile_separate_kernel
def minimize_separable_loss(
    tape: Matrix,
    points: Matrix,
    is_linear: Mask,
    bounds: Matrix,
    rows: Rows,
    max_steps: int,
    tolerance: float,
) -> Vector:
    """Minimize the loss from each row of `points`, in place, and return the losses."""
    nodes = build_node_table(tape)
    m = points.shape[1]
    workspace = allocate_workspace(len(tape), m, len(rows[1]))
    # A system is JᵀJ with the gradient as one more row.
    system, trial_system = np.empty((m + 1, m)), np.empty((m + 1, m))
    scratch = np.empty((2 * m + 2, m))
    trial, units, diagonal, max_curvature = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    losses = np.empty(len(points))
    has_linear = False
    for j in range(m):
        has_linear = has_linear or is_linear[j]
    for index in range(len(points)):
        point = points[index]
        for j in range(m):
            trial[j] = point[j]
            units[j] = abs(point[j])
            max_curvature[j] = 0.0
        loss = sigma = np.inf
        damping = INITIAL_DAMPING
        for _ in range(max_steps + 1):
            trial_loss, trial_sigma = _fill_system(tape, nodes, trial, units, rows, workspace, trial_system)
            if has_linear and trial_loss < np.inf:
                for j in range(m):
                    diagonal[j] = 0.0 if is_linear[j] else np.inf
                decrease = _take_step(trial_system, diagonal, units, bounds, scratch, trial)
                if decrease > tolerance * trial_sigma**2:
                    trial_loss, trial_sigma = _fill_system(
                        tape, nodes, trial, units, rows, workspace, trial_system
                    )
            if trial_loss < loss:
                loss, sigma = trial_loss, trial_sigma
                damping = max(damping / DAMPING_DECREASE, MIN_DAMPING)
                system, trial_system = trial_system, system
                for j in range(m):
                    point[j] = trial[j]
                    # Moré's scaling: a parameter whose effect vanishes must not diverge.
                    max_curvature[j] = max(max_curvature[j] / CURVATURE_DECAY, system[j, j])
            elif loss == np.inf or damping > MAX_DAMPING:
                break
            else:
                damping = max(damping * DAMPING_INCREASE, MIN_RETRY_DAMPING)
            # The undamped step tests for convergence; the damped one is taken.
            for j in range(m):
                trial[j] = point[j]
                diagonal[j] = 0.0
            if not _take_step(system, diagonal, units, bounds, scratch, trial) > tolerance * sigma**2:
                break
            for j in range(m):
                trial[j] = point[j]
                diagonal[j] = 0.0 if is_linear[j] else damping * max_curvature[j]
            if not _take_step(system, diagonal, units, bounds, scratch, trial) > tolerance * sigma**2 / 1000:
                break
        losses[index] = loss
    return losses


@compile_kernel
def _fill_system(
    tape: Floats,
    nodes: NodeTable,
    parameters: Floats,
    units: Floats,
    rows: Rows,
    workspace: Workspace,
    system: Floats,
) -> tuple[float, float]:
    """Return the loss and sigma at `parameters`. Fill `system` if the loss is finite."""
    x, y, weights, settings = rows
    value, _, jacobian, work = workspace
    m = len(parameters)
    fill_predictions(tape, nodes, parameters, x, value, work, FALSE)
    loss, sigma = linearize(settings, y, weights, work)
    if loss < np.inf:
        for j in range(m + 1):
            for k in range(m):
                system[j, k] = 0.0
        for first_row in range(0, len(y), value.shape[1]):
            row_count = fill_jacobian(tape, nodes, parameters, x, first_row, workspace, FALSE)
            residual = work[RESIDUAL, first_row:]
            accumulate_normal_equations(jacobian, units, residual, row_count, system[:m], system[m])
    return loss, sigma


@compile_kernel
def _take_step(
    system: Floats, diagonal: Floats, units: Floats, bounds: Floats, scratch: Floats, point: Floats
) -> float:
    """Move `point`, and return about half the predicted decrease in the sum of squares.

    A parameter stays fixed if its entry of `diagonal` is infinite, or if its bound is active.
    """
    m = len(point)
    matrix, factor, damping, step = scratch[:m], scratch[m : 2 * m], scratch[2 * m], scratch[2 * m + 1]
    for j in range(m):
        is_fixed = diagonal[j] == np.inf or point[j] == bounds[1 if system[m, j] > 0 else 0, j]
        damping[j] = -1.0 if is_fixed or not system[j, j] < np.inf else diagonal[j]
    has_active_set_changed = True
    while has_active_set_changed:
        for j in range(m):
            for k in range(j + 1):
                matrix[j, k] = system[j, k] if damping[j] >= 0 and damping[k] >= 0 else 0.0
        factorize_cholesky(matrix, damping, factor)
        solve_cholesky(factor, system[m], step)
        has_active_set_changed = False
        for j in range(m):
            if step[j] and damping[j] >= 0 and point[j] == bounds[1 if step[j] > 0 else 0, j]:
                damping[j] = -1.0
                has_active_set_changed = True
    # The whole step is shortened to stop at the first bound, so that it stays a descent direction.
    step_length = 1.0
    predicted_decrease = 0.0
    for j in range(m):
        if step[j]:
            distance = bounds[1 if step[j] > 0 else 0, j] - point[j]
            step_length = min(step_length, distance / (step[j] * units[j]))
            predicted_decrease += step[j] * system[m, j] / 2
    if step_length < 1:
        step_length *= 1 + 1e-9  # so that clipping puts the parameter exactly on its bound
    for j in range(m):
        point[j] = min(max(point[j] + step_length * step[j] * units[j], bounds[0, j]), bounds[1, j])
    return predicted_decrease
