"""The Nelder-Mead method, on a formula's absolute error or on its count of misclassified labels."""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.autodiff import FALSE, FIRST_ROW, NodeTable, evaluate_block
from probgram.runtime.compilation import compile_kernel

MAX_STEPS_PER_PARAMETER = 100
TOLERANCE = 1e-7  # the range of the vertices' errors, as a fraction of the lowest


@compile_kernel
def compute_error(
    tape: Floats, nodes: NodeTable, parameters: Floats, x: Floats, y: Floats, value: Floats, by_sign: bool
) -> float:
    """Return inf if the formula is undefined at a row. Leave the predictions in the last row of `value`."""
    evaluate_block(tape, nodes, parameters, x, FIRST_ROW, value, FALSE)
    absolute_error = mismatch_count = 0.0
    for i in range(len(y)):
        absolute_error += abs(y[i] - value[-1, i])
        mismatch_count += (value[-1, i] > 0) != (y[i] > 0)
    if not absolute_error < np.inf:
        return np.inf
    return mismatch_count if by_sign else absolute_error


@compile_kernel
def minimize_error(
    tape: Floats,
    nodes: NodeTable,
    start: Floats,
    relative_step: float,
    x: Floats,
    y: Floats,
    value: Floats,
    by_sign: bool,
) -> tuple[float, Floats]:
    """Return the lowest error and its parameters. The first simplex spans `relative_step` times `start`."""
    m = len(start)
    vertices, errors = np.empty((m + 1, m)), np.empty(m + 1)
    centroid = np.empty(m)
    trials = np.empty((2, m))  # the reflection; then the expansion or contraction
    for k in range(m + 1):
        for j in range(m):
            vertices[k, j] = start[j] + (relative_step * (start[j] or 1.0) if j == k else 0.0)
        errors[k] = compute_error(tape, nodes, vertices[k], x, y, value, by_sign)
    for _ in range(MAX_STEPS_PER_PARAMETER * m):
        best, worst = errors.argmin(), errors.argmax()
        if not errors[worst] - errors[best] > TOLERANCE * errors[best]:
            break
        second_worst_error = -np.inf
        for k in range(m + 1):
            if k != worst:
                second_worst_error = max(second_worst_error, errors[k])
        for j in range(m):
            centroid[j] = -vertices[worst, j] / m
            for k in range(m + 1):
                centroid[j] += vertices[k, j] / m
            trials[0, j] = 2 * centroid[j] - vertices[worst, j]
        chosen = 0
        error = compute_error(tape, nodes, trials[0], x, y, value, by_sign)
        is_contracting = not error < second_worst_error
        if is_contracting or error < errors[best]:
            factor = 2.0 if not is_contracting else 0.5 if error < errors[worst] else -0.5
            for j in range(m):
                trials[1, j] = centroid[j] + factor * (trials[0, j] - centroid[j])
            other_error = compute_error(tape, nodes, trials[1], x, y, value, by_sign)
            if other_error < min(error, errors[worst]):
                chosen = 1
                error = other_error
        if error < errors[worst] and not (is_contracting and chosen == 0):
            errors[worst] = error
            for j in range(m):
                vertices[worst, j] = trials[chosen, j]
            continue
        for k in range(m + 1):
            if k != best:
                for j in range(m):
                    vertices[k, j] = (vertices[k, j] + vertices[best, j]) / 2
                errors[k] = compute_error(tape, nodes, vertices[k], x, y, value, by_sign)
    return errors.min(), vertices[errors.argmin()]
