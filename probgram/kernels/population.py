"""The linear algebra of a law whose parameters vary between groups about their populations' means.

An array of shape (parameters, groups + 1) has each group's values, and the means last. A shared parameter has
a spread of zero, and one value in all columns. A parameter is measured in its entry of `units`, or on a log
scale if that is zero. Groups interact only through the means, so the cost is linear in their number.
"""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.kernels.linear_algebra import factorize_cholesky, solve_cholesky
from probgram.runtime.compilation import compile_kernel

# A spread's prior is log-logistic. Its median is in the parameter's unit, and its density in the log of the
# spread falls with the power SPREAD_SHAPE on either side.
MEDIAN_SPREAD = 1.0
SPREAD_SHAPE = 0.5
MAX_LOG_STEP = 2.0  # of a parameter on a log scale
MIN_SPREAD_RATIO = 1e-3  # of one update


@compile_kernel
def accumulate_group_systems(
    adjoint: Floats,
    parameter_nodes: NDArray[np.intp],
    values: Floats,
    units: Floats,
    codes: NDArray[np.intp],
    residual: Floats,
    systems: Floats,
) -> None:
    """Add a block of rows to each group's JᵀJ, with the gradient as one more row.

    The two rows of `parameter_nodes` hold the node and the parameter of each occurrence in the tape.
    """
    m = len(units)
    slopes = np.empty(m)
    for i, group in enumerate(codes):
        for j in range(m):
            slopes[j] = 0.0
        for k in range(parameter_nodes.shape[1]):
            slopes[parameter_nodes[1, k]] += adjoint[parameter_nodes[0, k], i]
        for j in range(m):
            # NaN is zero times infinity, where no parameter affects the value.
            slopes[j] = slopes[j] * (units[j] or values[j, group]) if slopes[j] == slopes[j] else 0.0
        for j in range(m):
            systems[group, m, j] += slopes[j] * residual[i]
            for k in range(m):
                systems[group, j, k] += slopes[j] * slopes[k]


@compile_kernel
def standardize_values(values: Floats, units: Floats, spreads: Floats) -> Floats:
    """Return each group's distance from the mean in spreads, with shape (parameters, groups)."""
    scores = np.zeros((len(values), values.shape[1] - 1))
    for j in range(len(values)):
        for group in range(scores.shape[1] if spreads[j] else 0):
            value, mean = values[j, group], values[j, -1]
            scores[j, group] = ((value - mean) / units[j] if units[j] else np.log(value / mean)) / spreads[j]
    return scores


@compile_kernel
def move_values(values: Floats, steps: Floats, units: Floats, bounds: Floats, max_log_step: float) -> Floats:
    """Return `values` after `steps`, which are shortened to `max_log_step`, and clipped to `bounds`."""
    length = 1.0
    for j in range(len(values)):
        for group in range(0 if units[j] else values.shape[1]):
            length = min(length, max_log_step / abs(steps[j, group]))
    moved = np.empty_like(values)
    for j in range(len(values)):
        for group in range(values.shape[1]):
            step = length * steps[j, group]
            value = values[j, group] + step * units[j] if units[j] else values[j, group] * np.exp(step)
            moved[j, group] = min(max(value, bounds[0, j]), bounds[1, j])
    return moved


@compile_kernel
def solve_group_systems(
    systems: Floats,
    precision: float,
    information: float,
    scores: Floats,
    spreads: Floats,
    ridge: Floats,
    damping: float,
    normals: Floats,
) -> tuple[Floats, float, float, Floats, Floats]:
    """Condition the linearized model on the spreads and on the noise's `precision`.

    `scores` are from `standardize_values`, and `ridge` has the prior precisions of the means. Return:

    - the steps to the mode, or to a posterior draw if `normals` are standard normal and not zero;
    - the decrease of the negative log posterior at the mode;
    - the log determinant of the posterior precision, with the groups' values in spreads;
    - for each group's value, the fraction of its prior variance that the data remove;
    - the covariance matrix of the means.
    """
    m, group_count = scores.shape
    # Eliminating a group leaves its step as offset - coupling @ (the means' step).
    offsets, couplings = np.empty((group_count, m)), np.empty((group_count, m, m))
    factors = np.zeros((group_count, m, m))
    resolutions, steps = np.zeros((m, group_count)), np.zeros((m, group_count + 1))
    block, cross, schur = np.empty((m, m)), np.empty((m, m)), np.zeros((m, m))
    zeros, gradient, total_gradient = np.zeros(m), np.empty(m), np.zeros(m)
    basis, column = np.zeros(m), np.empty(m)
    decrease = log_determinant = 0.0
    for group in range(group_count):
        for j in range(m):
            for k in range(m):
                entry = systems[group, j, k] * precision * information * (1 + damping if j == k else 1.0)
                block[j, k] = entry if spreads[j] and spreads[k] else 0.0
                cross[k, j] = entry if spreads[j] and not spreads[k] else 0.0
                schur[j, k] += 0.0 if spreads[j] or spreads[k] else entry
            gradient[j] = systems[group, m, j] * precision
            if spreads[j]:
                block[j, j] += spreads[j] ** -2
                schur[j, j] += spreads[j] ** -2
                cross[j, j] = -(spreads[j] ** -2)
                gradient[j] -= scores[j, group] / spreads[j]
                total_gradient[j] += scores[j, group] / spreads[j]
            else:
                total_gradient[j] += gradient[j]
                gradient[j] = 0.0
        factor = factors[group]
        factorize_cholesky(block, zeros, factor)
        solve_cholesky(factor, gradient, offsets[group])
        for j in range(m):
            solve_cholesky(factor, cross[j], couplings[group, j])
            decrease += gradient[j] * offsets[group, j] / 2
            for i in range(m):
                total_gradient[j] -= cross[j, i] * offsets[group, i]
                for k in range(m):
                    schur[j, k] -= couplings[group, j, i] * cross[k, i]
            if spreads[j]:
                basis[j] = 1.0
                solve_cholesky(factor, basis, column)
                basis[j] = 0.0
                resolutions[j, group] = 1 - column[j] / spreads[j] ** 2
                log_determinant += 2 * np.log(max(factor[j, j] * spreads[j], 1.0))

    covariance, mean_step = np.empty((m, m)), np.empty(m)
    factorize_cholesky(schur, ridge, block)
    solve_cholesky(block, total_gradient, mean_step)
    for j in range(m):
        basis[j] = 1.0
        solve_cholesky(block, basis, covariance[j])
        basis[j] = 0.0
        decrease += total_gradient[j] * mean_step[j] / 2
        log_determinant += np.log(max(block[j, j] ** 2, ridge[j]))
    _perturb_step(block, normals, group_count, column, mean_step)
    for group in range(group_count):
        _perturb_step(factors[group], normals, group, column, offsets[group])
        for j in range(m):
            steps[j, group] = steps[j, -1] = mean_step[j]
            if spreads[j]:
                steps[j, group] = offsets[group, j]
                for k in range(m):
                    steps[j, group] -= couplings[group, k, j] * mean_step[k]
                    column[k] = (couplings[group, k, j] + (j == k)) / spreads[j]
                for k in range(m):
                    for i in range(m):
                        resolutions[j, group] -= column[k] * covariance[k, i] * column[i]
                resolutions[j, group] = max(resolutions[j, group], 0.0)
    return steps, decrease, log_determinant, resolutions, covariance


@compile_kernel
def _perturb_step(factor: Floats, normals: Floats, group: int, scratch: Floats, step: Floats) -> None:
    """Add to `step` a normal vector whose precision matrix has the Cholesky `factor`."""
    for j in range(len(step) - 1, -1, -1):
        remainder = normals[j, group]
        for k in range(j + 1, len(step)):
            remainder -= factor[k, j] * scratch[k]
        scratch[j] = remainder / factor[j, j] if factor[j, j] > 0 else 0.0
        step[j] += scratch[j]


@compile_kernel
def update_spreads(scores: Floats, resolutions: Floats, spreads: Floats) -> float:
    """Move each log spread towards its marginal mode, in place, by MacKay's rule. Return the largest move."""
    max_change = 0.0
    for j in range(len(spreads)):
        if not spreads[j]:
            continue
        squares = resolved_count = 0.0
        for group in range(scores.shape[1]):
            squares += scores[j, group] ** 2
            resolved_count += resolutions[j, group]
        # The prior's slope is upward_slope - downward_slope. Both ratios have the same fixed point.
        upward_slope = SPREAD_SHAPE / (1 + (spreads[j] / MEDIAN_SPREAD) ** SPREAD_SHAPE)
        resolved_count += SPREAD_SHAPE - upward_slope
        if resolved_count > 2 * upward_slope:
            variance_ratio = squares / (resolved_count - upward_slope)
        else:
            variance_ratio = (squares + upward_slope) / resolved_count
        ratio = max(np.sqrt(variance_ratio), MIN_SPREAD_RATIO)
        spreads[j] *= ratio
        max_change = max(max_change, abs(np.log(ratio)))
    return max_change
