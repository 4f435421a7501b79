"""Random mutations of a flat tree, and initial values for the parameters that they add."""

from typing import Any

import numpy as np
from numpy.random import Generator

from probgram.data.columns import Floats
from probgram.inference.search.flat.site_fit import Workspace
from probgram.inference.search.flat.tree import (
    KIND,
    MAX_NODE_COUNT,
    VALUE,
    NodeChoices,
    has_parameter,
    write_tape,
)
from probgram.kernels.autodiff import (
    ADD,
    COLUMN,
    COS,
    EXP,
    FALSE,
    FIRST,
    FIRST_ROW,
    FREE_POWER,
    LEFT,
    MULTIPLY,
    POWER,
    SIN,
    NodeTable,
    build_node_table,
    evaluate_block,
)
from probgram.runtime.compilation import compile_kernel

BUFFER_LENGTH = 4 * MAX_NODE_COUNT  # holds any mutation of a tree, which is then rejected if too long
PROBE_ROW_COUNT = 4  # on which the size of a subtree is estimated
# Cumulative probabilities that a mutation starts from the subtree itself, from one of its operands, or from
# a column. Otherwise it starts from a copy of another subtree.
P_KEEP, P_OPERAND, P_COLUMN = 0.58, 0.80, 0.94
P_ROOT = 0.15  # that it applies to the whole tree, beyond the root's chance as a node
P_EXTENSION, P_FURTHER_EXTENSION = 0.55, 0.3  # that it adds an operation to another start, and one more
P_BINARY, P_MULTIPLY, P_DIVIDE = 0.55, 0.62, 0.35  # each given the one before
P_COPIED_OPERAND = 0.25
P_WRAPPED_OPERAND, P_FURTHER_WRAPPED_OPERAND = 0.5, 0.4
P_NATURAL_UNITS = 0.3  # that new coefficients start at small round numbers, and not at the data's scale
P_RESET = 0.4  # that the old ones are then reset too
NATURAL_MAGNITUDES = (1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 0.5)
INITIAL_EXPONENTS = (1.0, 1.0, 0.4, -0.6, 1.7)
RECIPROCAL: Any = np.float64(-1.0)


@compile_kernel
def draw_index(rng: Generator, count: int) -> int:
    return int(rng.random() * count)


@compile_kernel
def mutate_tree(
    parent: Floats,
    nodes: NodeTable,
    donor: Floats,
    donor_nodes: NodeTable,
    column_count: int,
    choices: NodeChoices,
    rng: Generator,
    child: Floats,
) -> tuple[int, int, int]:
    """Write to `child` a tree with one subtree replaced. Its new parameters are NaN.

    Return its length, and the root of that subtree in `parent` and in `child`.
    """
    root = len(nodes) - 1 if rng.random() < P_ROOT else draw_index(rng, len(nodes))
    length = append_nodes(parent, FIRST_ROW, nodes[root, FIRST], child, FIRST_ROW)
    draw = rng.random()
    if draw < P_KEEP:
        length = append_nodes(parent, nodes[root, FIRST], root + 1, child, length)
    elif draw < P_OPERAND and parent[root, KIND] != COLUMN:
        operand = nodes[root, LEFT] if rng.random() < 0.5 else root - 1
        length = append_nodes(parent, nodes[operand, FIRST], operand + 1, child, length)
    else:
        is_copy = draw >= P_COLUMN
        length = _append_operand(parent, nodes, donor, donor_nodes, column_count, is_copy, rng, child, length)
    probability = 1.0 if draw < P_KEEP else P_EXTENSION
    while rng.random() < probability and length <= MAX_NODE_COUNT:
        probability = P_FURTHER_EXTENSION
        if rng.random() >= P_BINARY:
            length = _append_unary_node(choices, rng, child, length)
            continue
        is_copy = rng.random() < P_COPIED_OPERAND
        length = _append_operand(parent, nodes, donor, donor_nodes, column_count, is_copy, rng, child, length)
        wrap_probability = P_WRAPPED_OPERAND
        while rng.random() < wrap_probability and length <= MAX_NODE_COUNT:
            length = _append_unary_node(choices, rng, child, length)
            wrap_probability = P_FURTHER_WRAPPED_OPERAND
        is_product = rng.random() < P_MULTIPLY
        if is_product and rng.random() < P_DIVIDE:
            length = append_power(RECIPROCAL, child, length)
        child[length, KIND], child[length, VALUE] = MULTIPLY if is_product else ADD, np.nan
        length += 1
    return append_nodes(parent, root + 1, len(nodes), child, length), root, length - 1


@compile_kernel
def append_nodes(source: Floats, start: int, stop: int, tree: Floats, length: int) -> int:
    for k in range(stop - start):
        tree[length + k, KIND], tree[length + k, VALUE] = source[start + k, KIND], source[start + k, VALUE]
    return length + stop - start


@compile_kernel
def _append_operand(
    parent: Floats,
    nodes: NodeTable,
    donor: Floats,
    donor_nodes: NodeTable,
    column_count: int,
    is_copy: bool,
    rng: Generator,
    tree: Floats,
    length: int,
) -> int:
    """Append a column, or with `is_copy` a subtree of `parent`, which then repeats, or of `donor`."""
    if not is_copy:
        tree[length, KIND], tree[length, VALUE] = COLUMN, draw_index(rng, column_count)
        return length + 1
    if rng.random() < 0.5:
        parent, nodes = donor, donor_nodes
    root = draw_index(rng, len(nodes))
    if parent[root, KIND] == COLUMN:  # half of all nodes are
        root = draw_index(rng, len(nodes))
    return append_nodes(parent, nodes[root, FIRST], root + 1, tree, length)


@compile_kernel
def _append_unary_node(choices: NodeChoices, rng: Generator, tree: Floats, length: int) -> int:
    draw, index = rng.random(), 0
    while choices.unary_cumulative[index] < draw:
        index += 1
    if choices.unary_nodes[index, KIND] == POWER:
        return append_power(choices.unary_nodes[index, VALUE], tree, length)
    tree[length, KIND], tree[length, VALUE] = choices.unary_nodes[index, KIND], np.nan
    return length + 1


@compile_kernel
def append_power(exponent: float, tree: Floats, length: int) -> int:
    if tree[length - 1, KIND] == POWER:
        length -= 1
        exponent *= tree[length, VALUE]
    tree[length, KIND], tree[length, VALUE] = POWER, exponent
    return length + (exponent != 1)


@compile_kernel
def initialize_parameters(
    tree: Floats,
    nodes: NodeTable,
    root: int,
    replaced: Floats,
    x: Floats,
    workspace: Workspace,
    probe: Floats,
    rng: Generator,
) -> None:
    """Draw the parameters that are NaN, and scale the subtree at `root` like `replaced`, which it replaces.

    `probe` is scratch space for a tape's values on PROBE_ROW_COUNT rows.
    """
    is_natural = rng.random() < P_NATURAL_UNITS
    resets = is_natural and rng.random() < P_RESET
    row = draw_index(rng, x.shape[1] - PROBE_ROW_COUNT + 1)
    for k in range(len(nodes)):
        kind, number = tree[k, KIND], tree[k, VALUE]
        if not has_parameter(kind):
            continue
        if number == number:
            if resets and kind != FREE_POWER:
                tree[k, VALUE] = 1.0 if number > 0 else -1.0
            continue
        sign = -1.0 if rng.random() < (0.65 if kind == EXP else 0.45) else 1.0
        if kind == FREE_POWER:
            tree[k, VALUE] = INITIAL_EXPONENTS[draw_index(rng, len(INITIAL_EXPONENTS))]
        elif is_natural:
            tree[k, VALUE] = sign * NATURAL_MAGNITUDES[draw_index(rng, len(NATURAL_MAGNITUDES))]
        else:
            size, spread = _measure_subtree(tree, nodes[k - 1, FIRST], k, x, row, workspace, probe)
            uniform = rng.random()
            if kind == ADD:
                left = nodes[k, LEFT]
                left_size, _ = _measure_subtree(tree, nodes[left, FIRST], left + 1, x, row, workspace, probe)
                magnitude = np.exp(4 * uniform - 3) * abs(left_size / size)
            elif kind in (SIN, COS):
                magnitude = (0.3 + 20 * uniform**3) / spread
            else:
                magnitude = np.exp(3.5 * uniform - 2) / (spread if kind == EXP and uniform > 0.5 else size)
            tree[k, VALUE] = sign * magnitude
    if is_natural or root == len(nodes) - 1:
        return
    new_size, _ = _measure_subtree(tree, nodes[root, FIRST], root + 1, x, row, workspace, probe)
    old_size, _ = _measure_subtree(replaced, FIRST_ROW, len(replaced), x, row, workspace, probe)
    scale_subtree(tree, nodes, root, old_size / new_size)


@compile_kernel
def _measure_subtree(
    tree: Floats, start: int, stop: int, x: Floats, row: int, workspace: Workspace, probe: Floats
) -> tuple[float, float]:
    """Return the mean absolute value, with the sign of the mean, and the range, on the rows from `row`."""
    parameters = workspace.vectors[0]
    length, _ = write_tape(tree, start, stop, workspace.tape, parameters)
    tape = workspace.tape[:length]
    evaluate_block(tape, build_node_table(tape), parameters, x, row, probe, FALSE)
    size = total = 0.0
    low, high = np.inf, -np.inf
    for i in range(PROBE_ROW_COUNT):
        value = probe[length - 1, i]
        size += abs(value) / PROBE_ROW_COUNT
        total += value
        low, high = min(low, value), max(high, value)
    return size if total > 0 else -size, high - low


@compile_kernel
def scale_subtree(tree: Floats, nodes: NodeTable, root: int, scale_factor: float) -> None:
    """Multiply the subtree at `root` by `scale_factor`, through the coefficients above it."""
    for k in range(root + 1, len(nodes)):
        if nodes[k, FIRST] > root:
            continue
        kind, number = tree[k, KIND], tree[k, VALUE]
        if kind in (POWER, FREE_POWER):
            scale_factor = (scale_factor if number == np.rint(number) else abs(scale_factor)) ** number
        elif kind == ADD and root != k - 1:
            tree[k, VALUE] = number / scale_factor
        elif kind != MULTIPLY:
            tree[k, VALUE] = number * scale_factor  # which a logarithm ignores
            return
        root = k
