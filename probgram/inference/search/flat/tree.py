"""Flat trees: subexpressions in postfix, one row of (kind, number) for each node.

    COLUMN      the column `number`         POWER, FREE_POWER   u**number
    MULTIPLY    u*v                         OFFSET              1 + number*u
    ADD         u + number*v                a function f        f(number*u), but log(u) and abs(u)

A tree stands for any multiple of itself, and so does each subtree. So every tree has just the parameters
that a change of units needs, and a mutation cannot make one redundant. Logarithms and fractional powers
take the absolute value of u. The kinds are opcodes of the tape, with the same operands.
"""

from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels import autodiff
from probgram.kernels.autodiff import (
    ABS,
    ADD,
    COEFFICIENT,
    COLUMN,
    FIRST,
    FREE_POWER,
    LEFT,
    LOG,
    MULTIPLY,
    NUMBER,
    POWER,
    NodeTable,
)
from probgram.kernels.tape import evaluate_tape
from probgram.runtime.compilation import compile_kernel

OFFSET = autodiff.SCALE
KIND, VALUE = range(2)  # the columns of a tree
MAX_NODE_COUNT = 36
MAX_TAPE_LENGTH = 3 * MAX_NODE_COUNT + 2
HASH_BITS = 30  # of a node's hash, so that sums of their multiples are exact in floats
HASH_MULTIPLIER = 0x2545F4914F6CDD1D
PRODUCT_HASH, SUM_HASH, PENALTY = range(3)  # the rows of the scratch array of `summarize_tree`


class NodeChoices(NamedTuple):
    """The distribution from which mutations draw nodes. A tree's penalty is its negative log probability."""

    unary_nodes: Floats  # rows of a tree
    unary_cumulative: Floats  # their cumulative probabilities
    penalties: Floats  # by kind, in nats, with that of any parameter
    exponent_penalties: Floats  # of a POWER, by twice its absolute exponent
    repeat_penalty: float  # of a subtree that has occurred before


@compile_kernel
def has_parameter(kind: float) -> bool:
    return kind not in (COLUMN, MULTIPLY, POWER, LOG, ABS)


@compile_kernel
def write_tape(tree: Floats, start: int, stop: int, tape: Floats, parameters: Floats) -> tuple[int, int]:
    """Write the tape and the parameters of `tree[start:stop]`, and return their lengths."""
    length = parameter_count = 0
    for k in range(start, stop):
        kind, number = tree[k, KIND], tree[k, VALUE]
        if has_parameter(kind):
            parameters[parameter_count] = number
            parameter_count += 1
            if kind != FREE_POWER:
                tape[length, 0] = COEFFICIENT
                length += 1
        if kind == OFFSET:
            tape[length, 0], tape[length, 1] = NUMBER, 1.0
            length += 1
        elif kind in (LOG, FREE_POWER) or (kind == POWER and number != np.rint(number)):
            tape[length, 0] = ABS
            length += 1
        tape[length, 0], tape[length, 1] = ADD if kind == OFFSET else kind, number
        length += 1
    return length, parameter_count


def evaluate_tree(tree: Floats, x: Floats) -> Floats:
    tape, parameters = np.zeros((3 * len(tree), 2)), np.zeros(len(tree))
    tape = tape[: write_tape(tree, 0, len(tree), tape, parameters)[0]]
    return evaluate_tape(tape, autodiff.build_node_table(tape), parameters, x)


@compile_kernel
def summarize_tree(
    tree: Floats, nodes: NodeTable, choices: NodeChoices, scratch: Floats
) -> tuple[int, float]:
    """Return a hash that ignores parameters and the order of terms and factors, and the tree's penalty.

    Hashes add in a product and are multiplied by an exponent, so `(x*y)**2/x` and `x*y**2` have one hash.
    """
    for k in range(len(nodes)):
        kind, number, left = int(tree[k, KIND]), tree[k, VALUE], nodes[k, LEFT]
        penalty = choices.penalties[kind]
        if kind != COLUMN:
            penalty += scratch[PENALTY, k - 1] + (scratch[PENALTY, left] if left != k - 1 else 0.0)
        sum_hash = 0.0
        if kind == COLUMN:
            product_hash = _mix_hash(number + 1, kind)
        elif kind == MULTIPLY:
            product_hash = scratch[PRODUCT_HASH, left] + scratch[PRODUCT_HASH, k - 1]
        elif kind == POWER:
            product_hash = number * scratch[PRODUCT_HASH, left]
            penalty += choices.exponent_penalties[
                min(int(2 * abs(number)), len(choices.exponent_penalties) - 1)
            ]
        elif kind in (ADD, OFFSET):
            sum_hash = scratch[SUM_HASH, k - 1] + (scratch[SUM_HASH, left] if kind == ADD else 1.0)
            product_hash = _mix_hash(sum_hash, ADD)
        else:
            product_hash = _mix_hash(scratch[PRODUCT_HASH, left], kind)
        if penalty > choices.repeat_penalty:
            for earlier in range(nodes[k, FIRST]):
                if scratch[PRODUCT_HASH, earlier] == product_hash:
                    # Its parameters are fitted again, so they still cost.
                    repeat_penalty = choices.repeat_penalty
                    for inner in range(nodes[k, FIRST], k + 1):
                        repeat_penalty += choices.penalties[COEFFICIENT] * has_parameter(tree[inner, KIND])
                    penalty = min(penalty, repeat_penalty)
        scratch[PRODUCT_HASH, k], scratch[PENALTY, k] = product_hash, penalty
        scratch[SUM_HASH, k] = sum_hash or _mix_hash(product_hash, MULTIPLY)
    root = len(nodes) - 1
    return int(scratch[SUM_HASH, root]), scratch[PENALTY, root]


@compile_kernel
def _mix_hash(value: float, kind: float) -> float:
    bits = (np.int64(value * 64) * 31 + np.int64(kind)) * HASH_MULTIPLIER
    bits = (bits ^ (bits >> 29)) * HASH_MULTIPLIER
    return float(((bits >> 32) & ((1 << HASH_BITS) - 1)) + 1)
