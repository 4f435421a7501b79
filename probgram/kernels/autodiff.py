"""Evaluates a tape, and differentiates it in reverse mode, on one block of rows at a time.

A tape lists a formula in postfix, one row of (operation, number) per node. A node's last operand
is the row before it, so a tape is position-independent and tapes can be concatenated.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.kernels.elementary import fill_exp, fill_log, fill_sin
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import IndexMatrix, Matrix, Vector

NodeTable = NDArray[np.int64]

# No operand. The number is the column, the value, the named parameter's slot, or, in the body of a
# user's function, how far back the argument is.
COLUMN, NUMBER, NAMED, ARGUMENT = range(4)
# Two operands. APPLY has an argument and a body, and gives the body's value.
ADD, MULTIPLY, MIN, MAX, POW, APPLY = range(4, 10)
# One operand. SCALE and POWER use the number; COEFFICIENT and FREE_POWER take the next free slot.
SCALE, POWER, COEFFICIENT, FREE_POWER = range(10, 14)
EXP, LOG, LOG10, SIN, COS, TAN, TANH, ASIN, ACOS, ATAN, ABS, CBRT, SINH, COSH, HEAVISIDE, ERF = range(14, 30)

# The columns of a node table.
OPERATION, LEFT, SLOT, FIRST, HAS_PARAMETERS = range(5)

BLOCK_SIZE = 512  # rows, so that a block's values stay in the processor's cache
# For calls between kernels: Numba compiles a callee again for each Python literal that it is passed.
FALSE: Any = np.False_
TRUE: Any = np.True_
FIRST_ROW: Any = np.int64(0)
LN10 = float(np.log(10))


@compile_kernel
def build_node_table(tape: Floats) -> NodeTable:
    """Tabulate each node's first operand, its parameter's slot, and the index where its subtree starts."""
    nodes = np.zeros((len(tape), 5), np.int64)
    next_slot = 0
    for k in range(len(tape)):
        if tape[k, 0] == NAMED:
            next_slot = max(next_slot, int(tape[k, 1]) + 1)
    for k in range(len(tape)):
        operation = int(tape[k, 0])
        if operation < ADD:
            left = k
        elif operation < SCALE:
            left = nodes[k - 1, FIRST] - 1
        else:
            left = k - 1
        nodes[k, OPERATION], nodes[k, LEFT] = operation, left
        nodes[k, FIRST] = k if operation < ADD else nodes[left, FIRST]
        if operation == ARGUMENT:
            nodes[k, SLOT] = k - int(tape[k, 1])
            nodes[k, HAS_PARAMETERS] = nodes[nodes[k, SLOT], HAS_PARAMETERS]
        elif operation < ADD:
            nodes[k, SLOT] = 0 if operation == NUMBER else int(tape[k, 1])
            nodes[k, HAS_PARAMETERS] = operation == NAMED
        elif operation in (COEFFICIENT, FREE_POWER):
            nodes[k, SLOT], nodes[k, HAS_PARAMETERS] = next_slot, 1
            next_slot += 1
        else:
            nodes[k, HAS_PARAMETERS] = nodes[left, HAS_PARAMETERS] | nodes[k - 1, HAS_PARAMETERS]
    return nodes


@compile_separate_kernel
def evaluate_block(
    tape: Matrix,
    nodes: IndexMatrix,
    parameters: Vector,
    x: Matrix,
    first_row: int,
    value: Matrix,
    reuse: bool,
) -> int:
    """Fill `value` with each node's values on the block from `first_row`, and return its row count.

    With `reuse`, `value` holds this block for other parameters, so parameter-free nodes are skipped.
    If `value` has `len(parameters) + 1` further rows, they cache the logarithms of free powers' bases.
    """
    n = min(value.shape[1], x.shape[1] - first_row)
    for k in range(len(tape)):
        if reuse and not nodes[k, HAS_PARAMETERS]:
            continue
        operation, slot, number = nodes[k, OPERATION], nodes[k, SLOT], tape[k, 1]
        out, a, b = value[k], value[nodes[k, LEFT]], value[k - 1]
        if operation in (NAMED, COEFFICIENT, FREE_POWER):
            number = parameters[slot]
        if operation in (COLUMN, ARGUMENT, APPLY):
            column = (
                x[slot, first_row:] if operation == COLUMN else value[slot] if operation == ARGUMENT else b
            )
            for i in range(n):
                out[i] = column[i]
        elif operation < ADD:
            for i in range(n):
                out[i] = number
        elif operation == ADD:
            for i in range(n):
                out[i] = a[i] + b[i]
        elif operation == MULTIPLY:
            for i in range(n):
                out[i] = a[i] * b[i]
        elif operation in (SCALE, COEFFICIENT):
            for i in range(n):
                out[i] = number * a[i]
        elif operation == POWER and abs(number) <= 8 and 2 * number == int(2 * number):
            _fill_small_power(a, number, out, n)
        elif operation == FREE_POWER or (operation == POWER and number != np.rint(number)):
            is_cached = operation == FREE_POWER and len(value) > len(tape) + len(parameters)
            logarithms = value[len(tape) + slot] if is_cached else out
            exponents = value[-1] if is_cached else np.empty(n)  # a loop in place would not vectorize
            if not (is_cached and reuse) or nodes[k - 1, HAS_PARAMETERS]:
                fill_log(a, logarithms, n)
            for i in range(n):
                exponents[i] = logarithms[i] * number if number else 0.0 if a[i] >= 0 else np.nan
            fill_exp(exponents, out, n)
        elif operation == EXP:
            fill_exp(a, out, n)
        elif operation == LOG:
            fill_log(a, out, n)
        elif operation in (SIN, COS):
            fill_sin(a, out, n, 0.0 if operation == SIN else 0.5)
        else:
            for i in range(n):
                out[i] = _evaluate_scalar(operation, a[i], number if operation == POWER else b[i])
    return n


@compile_kernel
def _fill_small_power(a: Floats, power: float, out: Floats, n: int) -> None:
    has_root = power != int(power)
    for i in range(n):
        out[i] = np.sqrt(a[i]) if has_root else a[i]
    for _ in range(int(abs(power)) if has_root else int(abs(power)) - 1):
        for i in range(n):
            out[i] *= a[i]
    if power < 0:
        for i in range(n):
            out[i] = 1 / out[i]


@compile_kernel
def _evaluate_scalar(operation: int, a: float, b: float) -> float:
    if operation in (POW, POWER):
        return a**b
    if operation in (MIN, MAX):
        return a if a != a or (a <= b if operation == MIN else a >= b) else b
    if operation == LOG10:
        return np.log10(a)
    if operation == TAN:
        return np.tan(a)
    if operation == TANH:
        return np.tanh(a)
    if operation == ASIN:
        return np.arcsin(a)
    if operation == ACOS:
        return np.arccos(a)
    if operation == ATAN:
        return np.arctan(a)
    if operation == ABS:
        return abs(a)
    if operation == CBRT:
        return np.cbrt(a)
    if operation == HEAVISIDE:
        return (1 + np.sign(a)) / 2
    if operation == ERF:
        return math.erf(a)
    return np.sinh(a) if operation == SINH else np.cosh(a)


@compile_kernel
def _differentiate_scalar(operation: int, a: float, b: float, result: float) -> float:
    """Return the derivative in the first operand, or 0 where it is infinite."""
    if operation == POW:
        return b * result / a if a else 0.0
    if operation in (MIN, MAX):
        return 1.0 if result == a else 0.0
    if operation == LOG10:
        return 1 / (a * LN10)
    if operation == TAN:
        return 1 + result * result
    if operation == TANH:
        return 1 - result * result
    if operation in (ASIN, ACOS):
        return (1.0 if operation == ASIN else -1.0) / np.sqrt(1 - a * a) if abs(a) < 1 else 0.0
    if operation == ATAN:
        return 1 / (1 + a * a)
    if operation == ABS:
        return np.sign(a)
    if operation == CBRT:
        return result / (3 * a) if a else 0.0
    if operation == HEAVISIDE:
        return 0.0
    if operation == ERF:
        return 2 / math.sqrt(math.pi) * np.exp(-a * a)
    return np.cosh(a) if operation == SINH else np.sinh(a)


@compile_separate_kernel
def backpropagate(
    tape: Matrix,
    nodes: IndexMatrix,
    parameters: Vector,
    value: Matrix,
    n: int,
    adjoint: Matrix,
    jacobian: Matrix,
    all_nodes: bool,
) -> None:
    """Propagate the root's adjoint, which the caller has set, to the rows of `jacobian`.

    Subtrees with no parameters are skipped unless `all_nodes`.
    """
    for slot in range(len(jacobian)):
        for i in range(n):
            jacobian[slot, i] = 0.0
    for k in range(len(tape) - 1, -1, -1):
        if not (all_nodes or nodes[k, HAS_PARAMETERS]):
            continue
        operation, slot, number = nodes[k, OPERATION], nodes[k, SLOT], tape[k, 1]
        upstream, result, a, b = adjoint[k], value[k], value[nodes[k, LEFT]], value[k - 1]
        adjoint_a, adjoint_b = adjoint[nodes[k, LEFT]], adjoint[k - 1]
        if operation == NAMED:
            for i in range(n):
                jacobian[slot, i] += upstream[i]
        elif operation == ARGUMENT:
            for i in range(n):
                adjoint[slot, i] += upstream[i]
        elif operation == COEFFICIENT:
            number = parameters[slot]
            for i in range(n):
                jacobian[slot, i] = upstream[i] * a[i]
        elif operation == FREE_POWER:
            number = parameters[slot]
            is_cached = len(value) > len(tape) + len(parameters)
            logarithms = value[len(tape) + slot] if is_cached else adjoint_a
            if not is_cached:
                fill_log(a, logarithms, n)
            for i in range(n):
                jacobian[slot, i] = upstream[i] * result[i] * logarithms[i] if a[i] else 0.0
        if operation < ADD or (operation >= SCALE and not (all_nodes or nodes[k - 1, HAS_PARAMETERS])):
            continue
        if operation == ADD:
            for i in range(n):
                adjoint_a[i] = adjoint_b[i] = upstream[i]
        elif operation == MULTIPLY:
            for i in range(n):
                adjoint_a[i], adjoint_b[i] = upstream[i] * b[i], upstream[i] * a[i]
        elif operation in (SCALE, COEFFICIENT):
            for i in range(n):
                adjoint_a[i] = upstream[i] * number
        elif operation in (POWER, FREE_POWER):
            for i in range(n):
                adjoint_a[i] = upstream[i] * result[i] * number / a[i] if a[i] else 0.0
        elif operation == APPLY:
            for i in range(n):
                adjoint_a[i], adjoint_b[i] = 0.0, upstream[i]
        elif operation == EXP:
            for i in range(n):
                adjoint_a[i] = upstream[i] * result[i]
        elif operation == LOG:
            for i in range(n):
                adjoint_a[i] = upstream[i] / a[i]
        elif operation in (SIN, COS):
            fill_sin(a, adjoint_a, n, 0.5 if operation == SIN else 1.0)
            for i in range(n):
                adjoint_a[i] *= upstream[i]
        else:
            for i in range(n):
                adjoint_a[i] = upstream[i] * _differentiate_scalar(operation, a[i], b[i], result[i])
                if operation == POW:
                    adjoint_b[i] = upstream[i] * result[i] * np.log(a[i]) if a[i] > 0 else 0.0
                elif operation < SCALE:
                    adjoint_b[i] = upstream[i] - adjoint_a[i]
