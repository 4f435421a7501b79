"""An adaptive Runge-Kutta integrator with forward sensitivities, for a system's tape.

Lanes are independent initial value problems, such as experiments or shooting segments. Each has its own step
size, and they are the rows of one block of the tape. The method is Dormand and Prince's explicit 5(4) pair,
and once that proves stiff Hairer and Wanner's L-stable diagonally implicit 4(3) pair.
"""

from typing import Any, NamedTuple

import numpy as np

from probgram.data.columns import Floats, Indices
from probgram.kernels import autodiff
from probgram.kernels.autodiff import FALSE, FIRST_ROW, OPERATION, SLOT, TRUE, NodeTable
from probgram.runtime.compilation import compile_kernel

EXPLICIT, IMPLICIT = range(2)
# As NumPy integers, for which Numba does not compile a callee once more for each literal.
START_METHOD: Any = np.int64(EXPLICIT)
STIFF_METHOD: Any = np.int64(IMPLICIT)
FIRST_DERIVATIVE: Any = np.int64(1)
# In both tableaus the first stage is the last of the previous step, and the last one is the solution.
TABLEAUS = np.zeros((2, 7, 7))
TABLEAUS[EXPLICIT][np.tril_indices(7, -1)] = (
    *(1 / 5, 3 / 40, 9 / 40, 44 / 45, -56 / 15, 32 / 9),
    *(19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    *(9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    *(35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
TABLEAUS[IMPLICIT, 1:6, 1:6][np.tril_indices(5)] = (
    *(1 / 4, 1 / 2, 1 / 4, 17 / 50, -1 / 25, 1 / 4, 371 / 1360, -137 / 2720, 15 / 544, 1 / 4),
    *(25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4),
)
STAGE_COUNTS = np.array([7, 6])
STAGE_TIMES = TABLEAUS.sum(axis=2)
ERROR_WEIGHTS = np.array(
    [
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
        [0, -3 / 16, -27 / 32, 25 / 32, 0, 1 / 4, 0],
    ]
)
# Times (s(1 - s))², they raise Hermite's cubic interpolant to the explicit method's fourth order.
DENSE_WEIGHTS = np.zeros((2, 7))
DENSE_WEIGHTS[EXPLICIT] = (
    *(-12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072),
    *(701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423),
)
ERROR_EXPONENTS = np.array([-1 / 5, -1 / 4])
SAFETY_FACTOR, MIN_STEP_FACTOR, MAX_STEP_FACTOR = 0.85, 0.2, 6.0
MIN_STEP_FRACTION = 1e-14  # of a lane's duration
STABILITY_LIMIT = 2.5  # of the step times the dominant eigenvalue, near which stability sets an explicit step
STIFF_STEP_COUNT = 12  # at that limit, after which the implicit method takes over
MIN_STIFF_STEPS_LEFT = 150.0  # with fewer to go, the explicit method finishes
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 7, 0.02  # the latter as a fraction of the error tolerance


class SystemTape(NamedTuple):
    """The sum of all right-hand sides. Its columns are the states, the time, and then the inputs."""

    tape: Floats
    nodes: NodeTable
    roots: Indices  # the last node of each equation
    # For each of the tape's parameters: its equation, and the system's parameter of which it is a multiple.
    equation_indices: Indices
    parameter_indices: Indices
    multipliers: Floats


class Workspace(NamedTuple):
    parameters: Floats  # of the tape
    x: Floats  # shape (columns, lanes)
    value: Floats
    adjoint: Floats
    parameter_slopes: Floats  # shape (the tape's parameters, lanes)
    state_slopes: Floats  # shape (lanes, equations, states)


@compile_kernel
def integrate_lanes(
    system: SystemTape,
    parameters: Floats,
    times: Floats,
    inputs: Floats,
    lanes: Indices,
    initial: Floats,
    tolerances: Floats,
    max_steps: int,
    out: Floats,
) -> int:
    """Fill `out`, shape (rows, states, width), and return the number of steps. It is NaN where a lane fails.

    A lane covers the rows from `lanes[k, 0]` to before `lanes[k, 1]`, and starts at `initial[k]`. A width of
    1 gives the states. A greater one adds their derivatives in the parameters, then in the initial state.
    The rows of `tolerances` hold each state's relative and absolute tolerance, and its largest magnitude.
    `inputs` has shape (inputs, rows), and is linear between rows.
    """
    lane_count, (_, state_count, width) = len(lanes), out.shape
    work = _allocate_workspace(system, parameters, state_count + 1 + len(inputs), lane_count)
    z = np.zeros((lane_count, state_count, width))
    stage, slopes = z.copy(), np.zeros((7, lane_count, state_count, width))
    t, h, errors = np.empty(lane_count), np.zeros(lane_count), np.zeros(lane_count)
    next_rows, stiff_counts = lanes[:, 0].copy(), np.zeros(lane_count, np.int64)
    out.reshape(-1)[:] = np.nan
    for lane in range(lane_count):
        t[lane] = times[lanes[lane, 0]]
        for i in range(state_count):
            z[lane, i, 0] = initial[lane, i]
            if width > 1:
                z[lane, i, width - state_count + i] = 1.0
    _set_times(work.x, times, inputs, next_rows, t, h, 0.0)
    _solve_stage(system, work, z, h, 0.0, tolerances, slopes[0], errors)
    proposed = _choose_first_steps(z, slopes[0], times, lanes, tolerances)
    method, step_count = START_METHOD, 0
    for lane in range(lane_count):
        _write_rows(method, z, z, slopes, lane, t[lane], 0.0, t[lane], times, lanes, next_rows, out)
    while step_count < max_steps:
        is_active = False
        for lane in range(lane_count):
            h[lane] = errors[lane] = 0.0
            if next_rows[lane] < lanes[lane, 1]:
                # An input has a kink at each row, and a step must not pass over a pulse.
                end = times[next_rows[lane] if len(inputs) else lanes[lane, 1] - 1]
                h[lane], is_active = min(proposed[lane], end - t[lane]), True
        if not is_active:
            break
        step_count += 1
        last = STAGE_COUNTS[method] - 1
        for s in range(1, last + 1):
            _combine_stages(z, slopes, TABLEAUS[method, s], s, h, stage)
            _set_times(work.x, times, inputs, next_rows, t, h, STAGE_TIMES[method, s])
            _solve_stage(system, work, stage, h, TABLEAUS[method, s, s], tolerances, slopes[s], errors)
        next_method = method
        for lane in range(lane_count):
            if h[lane] == 0:
                continue
            error = errors[lane] + _measure_error(method, z, stage, slopes, work, lane, h[lane], tolerances)
            factor = SAFETY_FACTOR * max(error, 1e-10) ** ERROR_EXPONENTS[method] if error < np.inf else 0.0
            is_shortened = h[lane] < proposed[lane] and error <= 1
            new_step = h[lane] * min(max(factor, MIN_STEP_FACTOR), MAX_STEP_FACTOR)
            end = times[lanes[lane, 1] - 1]
            if error <= 1:
                target = times[next_rows[lane]] if len(inputs) else end
                new_time = target if h[lane] >= target - t[lane] else t[lane] + h[lane]
                _write_rows(
                    method, z, stage, slopes, lane, t[lane], h[lane], new_time, times, lanes, next_rows, out
                )
                if method == EXPLICIT and end - new_time > MIN_STIFF_STEPS_LEFT * h[lane]:
                    stiff_counts[lane] = max(
                        stiff_counts[lane]
                        + (1 if _is_at_stability_limit(slopes, lane, z, tolerances) else -1),
                        0,
                    )
                    next_method = STIFF_METHOD if stiff_counts[lane] > STIFF_STEP_COUNT else next_method
                t[lane] = new_time
                for i in range(state_count):
                    for k in range(width):
                        z[lane, i, k], slopes[0, lane, i, k] = stage[lane, i, k], slopes[last, lane, i, k]
                    new_step = new_step if abs(z[lane, i, 0]) < tolerances[2, i] else 0.0
            proposed[lane] = max(new_step, proposed[lane]) if is_shortened and new_step else new_step
            if proposed[lane] < MIN_STEP_FRACTION * (end - times[lanes[lane, 0]]):
                next_rows[lane] = lanes[lane, 1]
        method = next_method
    return step_count


@compile_kernel
def _allocate_workspace(
    system: SystemTape, parameters: Floats, column_count: int, lane_count: int
) -> Workspace:
    own = system.multipliers.copy()
    for slot in range(len(own)):
        own[slot] *= parameters[system.parameter_indices[slot]]
    shape, state_count = (len(system.tape), lane_count), len(system.roots)
    x, state_slopes = np.zeros((column_count, lane_count)), np.zeros((lane_count, state_count, state_count))
    return Workspace(own, x, np.empty(shape), np.empty(shape), np.empty((len(own), lane_count)), state_slopes)


@compile_kernel
def _choose_first_steps(
    z: Floats, slopes: Floats, times: Floats, lanes: Indices, tolerances: Floats
) -> Floats:
    steps = np.empty(len(lanes))
    for lane in range(len(lanes)):
        duration = times[lanes[lane, 1] - 1] - times[lanes[lane, 0]]
        rate = 1 / duration
        for i in range(z.shape[1]):
            size = abs(z[lane, i, 0]) + 1e3 * tolerances[1, i] / tolerances[0, i]
            rate = max(rate, abs(slopes[lane, i, 0]) / size)
        steps[lane] = max(0.1 / rate, 1e-6 * duration)
    return steps


@compile_kernel
def _combine_stages(z: Floats, slopes: Floats, weights: Floats, count: int, h: Floats, out: Floats) -> None:
    """Write the state that the first `count` stages give."""
    size = z.shape[1] * z.shape[2]
    start, result, stages = z.reshape(-1), out.reshape(-1), slopes.reshape(len(slopes), -1)
    for lane in range(len(h)):
        for k in range(lane * size, (lane + 1) * size):
            total = 0.0
            for s in range(count):
                total += weights[s] * stages[s, k]
            result[k] = start[k] + h[lane] * total


@compile_kernel
def _set_times(
    x: Floats, times: Floats, inputs: Floats, next_rows: Indices, t: Floats, h: Floats, fraction: float
) -> None:
    """Write the time and the inputs of each lane, `fraction` of the way through its step."""
    first = len(x) - len(inputs)
    for lane in range(len(t)):
        x[first - 1, lane] = time = t[lane] + fraction * h[lane]
        row = min(next_rows[lane], len(times) - 1)
        for k in range(len(inputs)):
            x[first + k, lane] = inputs[k, row]
            if time < times[row] and h[lane] > 0:
                weight = (times[row] - time) / (times[row] - times[row - 1])
                x[first + k, lane] += weight * (inputs[k, row - 1] - inputs[k, row])


@compile_kernel
def _evaluate_system(system: SystemTape, work: Workspace, needs_slopes: bool) -> None:
    """Evaluate the right-hand sides at `work.x`, and if needed their derivatives."""
    tape, nodes, lane_count = system.tape, system.nodes, work.x.shape[1]
    autodiff.evaluate_block(tape, nodes, work.parameters, work.x, FIRST_ROW, work.value, FALSE)
    if not needs_slopes:
        return
    adjoint, slopes = work.adjoint, work.state_slopes
    for lane in range(lane_count):
        adjoint[-1, lane] = 1.0
        for i in range(slopes.shape[1]):
            for j in range(slopes.shape[2]):
                slopes[lane, i, j] = 0.0
    autodiff.backpropagate(
        tape, nodes, work.parameters, work.value, lane_count, adjoint, work.parameter_slopes, TRUE
    )
    i = 0
    for k in range(system.roots[-1] + 1):
        i += k > system.roots[i]
        if nodes[k, OPERATION] == autodiff.COLUMN and nodes[k, SLOT] < slopes.shape[2]:
            for lane in range(lane_count):
                slopes[lane, i, nodes[k, SLOT]] += adjoint[k, lane] if abs(adjoint[k, lane]) < np.inf else 0.0


@compile_kernel
def _solve_stage(
    system: SystemTape,
    work: Workspace,
    z: Floats,
    h: Floats,
    diagonal: float,
    tolerances: Floats,
    out: Floats,
    errors: Floats,
) -> None:
    """Solve for the slopes `out` at z + h * diagonal * out, and move `z` there.

    A lane's entry of `errors` becomes infinite if Newton's method does not converge.
    """
    lane_count, state_count, width = z.shape
    x, value, state_slopes = work.x, work.value, work.state_slopes
    for lane in range(lane_count):
        for i in range(state_count):
            x[i, lane] = z[lane, i, 0]
    _evaluate_system(system, work, width > 1 or diagonal > 0)
    if diagonal > 0:
        _iterate_newton(system, work, z, h, diagonal, tolerances, errors)
    for lane in range(lane_count):
        for i in range(state_count):
            is_implicit = diagonal > 0 and h[lane] > 0
            out[lane, i, 0] = (
                (x[i, lane] - z[lane, i, 0]) / (h[lane] * diagonal)
                if is_implicit
                else value[system.roots[i], lane]
            )
            for k in range(1, width):
                total = 0.0
                for j in range(state_count):
                    total += state_slopes[lane, i, j] * z[lane, j, k]
                out[lane, i, k] = total
        for slot in range(len(work.parameters) if width > 1 else 0):
            slope = system.multipliers[slot] * work.parameter_slopes[slot, lane]
            out[lane, system.equation_indices[slot], 1 + system.parameter_indices[slot]] += (
                slope if slope == slope else 0.0
            )
        if diagonal > 0:
            _solve_shifted(state_slopes[lane], h[lane] * diagonal, out[lane], FIRST_DERIVATIVE)
            for i in range(state_count):
                for k in range(width):
                    z[lane, i, k] += h[lane] * diagonal * out[lane, i, k]


@compile_kernel
def _iterate_newton(
    system: SystemTape,
    work: Workspace,
    z: Floats,
    h: Floats,
    diagonal: float,
    tolerances: Floats,
    errors: Floats,
) -> None:
    x, change = work.x, np.empty((z.shape[1], 1))
    for iteration in range(MAX_NEWTON_STEPS):
        has_converged = True
        for lane in range(len(h)):
            if h[lane] == 0 or errors[lane] == np.inf:
                continue
            for i in range(len(change)):
                change[i, 0] = (
                    z[lane, i, 0] + h[lane] * diagonal * work.value[system.roots[i], lane] - x[i, lane]
                )
            _solve_shifted(work.state_slopes[lane], h[lane] * diagonal, change, FIRST_ROW)
            for i in range(len(change)):
                x[i, lane] += change[i, 0]
                if not abs(change[i, 0]) <= NEWTON_TOLERANCE * (
                    tolerances[0, i] * abs(x[i, lane]) + tolerances[1, i]
                ):
                    has_converged = False
                    errors[lane] = np.inf if iteration == MAX_NEWTON_STEPS - 1 else errors[lane]
        if has_converged:
            return
        _evaluate_system(system, work, TRUE)


@compile_kernel
def _solve_shifted(jacobian: Floats, step: float, columns: Floats, first_column: int) -> None:
    """Multiply `columns` from `first_column` on by the inverse of I - step * jacobian, with pivoting."""
    size = len(jacobian)
    matrix = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            matrix[i, j] = (i == j) - step * jacobian[i, j]
    for j in range(size):
        pivot = j
        for i in range(j + 1, size):
            pivot = i if abs(matrix[i, j]) > abs(matrix[pivot, j]) else pivot
        inverse = 1 / matrix[pivot, j]
        for k in range(j, size):
            matrix[pivot, k], matrix[j, k] = matrix[j, k], matrix[pivot, k] * inverse
        for k in range(first_column, columns.shape[1]):
            columns[pivot, k], columns[j, k] = columns[j, k], columns[pivot, k] * inverse
        for i in range(size):
            if i != j:
                factor = matrix[i, j]
                for k in range(j, size):
                    matrix[i, k] -= factor * matrix[j, k]
                for k in range(first_column, columns.shape[1]):
                    columns[i, k] -= factor * columns[j, k]


@compile_kernel
def _measure_error(
    method: int,
    z: Floats,
    new: Floats,
    slopes: Floats,
    work: Workspace,
    lane: int,
    h: float,
    tolerances: Floats,
) -> float:
    """Return the largest error of a state in its tolerances; infinite if one is undefined."""
    estimates = np.zeros((z.shape[1], 1))
    for i in range(len(estimates)):
        for s in range(STAGE_COUNTS[method]):
            estimates[i, 0] += h * ERROR_WEIGHTS[method, s] * slopes[s, lane, i, 0]
    if method == IMPLICIT:  # the embedded method does not damp the stiff components itself
        _solve_shifted(work.state_slopes[lane], h * TABLEAUS[IMPLICIT, 1, 1], estimates, FIRST_ROW)
    largest = 0.0
    for i in range(len(estimates)):
        size = max(abs(z[lane, i, 0]), abs(new[lane, i, 0]))
        error = abs(estimates[i, 0]) / (tolerances[0, i] * size + tolerances[1, i])
        largest = max(largest, error) if error < np.inf and size < np.inf else np.inf
    return largest


@compile_kernel
def _is_at_stability_limit(slopes: Floats, lane: int, z: Floats, tolerances: Floats) -> bool:
    """Estimate the step times the dominant eigenvalue from the last two stages, which share their time."""
    slope_squares = state_squares = 0.0
    for i in range(z.shape[1]):
        difference = 0.0
        for s in range(6):
            difference += (TABLEAUS[EXPLICIT, 6, s] - TABLEAUS[EXPLICIT, 5, s]) * slopes[s, lane, i, 0]
        unit = tolerances[0, i] * abs(z[lane, i, 0]) + tolerances[1, i]
        state_squares += (difference / unit) ** 2
        slope_squares += ((slopes[6, lane, i, 0] - slopes[5, lane, i, 0]) / unit) ** 2
    return slope_squares > STABILITY_LIMIT**2 * state_squares


@compile_kernel
def _write_rows(
    method: int,
    old: Floats,
    new: Floats,
    slopes: Floats,
    lane: int,
    start: float,
    h: float,
    end: float,
    times: Floats,
    lanes: Indices,
    next_rows: Indices,
    out: Floats,
) -> None:
    """Interpolate a step of size `h` from `start` at the lane's rows up to the time `end`."""
    last = STAGE_COUNTS[method] - 1
    first_row = end_row = next_rows[lane]
    while end_row < lanes[lane, 1] and times[end_row] <= end:
        end_row += 1
    next_rows[lane] = end_row
    for i in range(old.shape[1] if end_row > first_row else 0):
        for k in range(old.shape[2]):
            if h == 0:
                for row in range(first_row, end_row):
                    out[row, i, k] = old[lane, i, k]
                continue
            difference, quartic = new[lane, i, k] - old[lane, i, k], 0.0
            linear = h * slopes[0, lane, i, k] - difference
            cubic = difference - h * slopes[last, lane, i, k] - linear
            for s in range(last + 1):
                quartic += h * DENSE_WEIGHTS[method, s] * slopes[s, lane, i, k]
            for row in range(first_row, end_row):
                u = (times[row] - start) / h
                out[row, i, k] = old[lane, i, k] + u * (
                    difference + (1 - u) * (linear + u * (cubic + (1 - u) * quartic))
                )


@compile_kernel
def accumulate_lanes(
    solution: Floats,
    weights: Floats,
    residuals: Floats,
    lanes: Indices,
    variables: Indices,
    matrix: Floats,
    gradient: Floats,
) -> None:
    """Add the normal equations of `integrate_lanes`'s `solution`, whose weights have shape (rows, states).

    `variables` has each lane's index in `matrix` for each derivative, or -1 for one that is fixed.
    """
    size = variables.shape[1]
    for lane in range(len(lanes)):
        block, projections = np.zeros((size, size)), np.zeros(size)
        for row in range(lanes[lane, 0], lanes[lane, 1]):
            for i in range(weights.shape[1]):
                for j in range(size if weights[row, i] else 0):
                    slope = weights[row, i] * solution[row, i, 1 + j]
                    projections[j] += slope * residuals[row, i]
                    slope *= weights[row, i]
                    for k in range(size):
                        block[j, k] += slope * solution[row, i, 1 + k]
        for j in range(size):
            if variables[lane, j] >= 0:
                gradient[variables[lane, j]] += projections[j]
                for k in range(size):
                    if variables[lane, k] >= 0:
                        matrix[variables[lane, j], variables[lane, k]] += block[j, k]
