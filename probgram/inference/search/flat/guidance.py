"""Guided mutations: a score test selects, among many small trees, the one to insert at a random node.

It is the scan of `search.scan` within the compiled loop, on few rows and in double precision.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from probgram.data.columns import Floats
from probgram.inference.search.flat.mutation import append_nodes, append_power, draw_index, scale_subtree
from probgram.inference.search.flat.site_fit import (
    FITTED,
    RESIDUALS,
    Site,
    Workspace,
    dot_rows,
    fill_jacobian,
    fill_residuals,
    project_row,
    write_site_tape,
)
from probgram.inference.search.flat.tree import KIND, MAX_NODE_COUNT, OFFSET, VALUE, write_tape
from probgram.kernels.autodiff import (
    ADD,
    EXP,
    FALSE,
    FIRST_ROW,
    FREE_POWER,
    MULTIPLY,
    TRUE,
    NodeTable,
    build_node_table,
)
from probgram.runtime.compilation import compile_kernel

# A subtree u becomes u + c*v, u*v**p, or u times a correction: (1 + c*v)**p or exp(c*v).
ADDITION, MULTIPLICATION, CORRECTION = range(3)
CORRECTION_POWERS = (1.0, 1.0, -1.0, -1.0, 0.5, -0.5, 0.0)  # 0 stands for exp
P_FREE_EXPONENT = 0.15
P_UNIT_EXPONENT = 0.6  # for an estimate below 2: one linear step tells little more than its sign
MAX_EXPONENT = 4.0
COST_JITTER = 3.0  # nats
MIN_ORTHOGONAL_FRACTION = 1e-13  # of a squared norm, that a difference of squares resolves


class Operands(NamedTuple):
    """Small trees, the simplest first. Tree i has the rows of `nodes` from offsets[i] to offsets[i + 1]."""

    nodes: Floats
    offsets: NodeTable
    values: Floats  # on the site's rows: as they are, and their logarithms
    penalties: Floats


class Guide(NamedTuple):
    operands: Operands
    workspace: Workspace  # holds the linearized parent
    scanned_count: int
    exchange_rate: float
    has_exponential: bool


@compile_kernel
def linearize_tree(tree: Floats, length: int, site: Site, workspace: Workspace) -> int:
    """Fill `workspace`, with an orthonormal Jacobian. Return the parameter count, or -1 without a fit."""
    tape, parameter_count = write_site_tape(tree, length, site, workspace)
    nodes = build_node_table(tape)
    _, coefficient = fill_residuals(tape, nodes, site, workspace, FALSE)
    if not coefficient:
        return -1
    fill_jacobian(tape, nodes, parameter_count, coefficient, site, workspace, TRUE)
    columns = workspace.columns
    for j in range(parameter_count):
        raw_squares = dot_rows(columns, j, columns, j)
        project_row(columns, j, columns, FIRST_ROW, j)
        squares = dot_rows(columns, j, columns, j)
        inverse_norm = 1 / np.sqrt(squares) if squares > MIN_ORTHOGONAL_FRACTION * raw_squares else 0.0
        for i in range(columns.shape[1]):
            columns[j, i] *= inverse_norm
    project_row(columns, RESIDUALS, columns, FIRST_ROW, parameter_count)
    return parameter_count


@compile_kernel
def insert_best_operand(
    parent: Floats,
    nodes: NodeTable,
    parameter_count: int,
    site: Site,
    guide: Guide,
    rng: Generator,
    child: Floats,
) -> int:
    """Write to `child` the linearized `parent` with an operand inserted. Return its length, or 0."""
    operands, workspace = guide.operands, guide.workspace
    root, mode = draw_index(rng, len(nodes)), draw_index(rng, CORRECTION + 1)
    tape_index = write_tape(parent, FIRST_ROW, root + 1, workspace.tape, workspace.vectors[1])[0] - 1
    direction = np.empty(len(site.target))
    for i in range(len(site.target)):
        multiplier = 1.0 if mode == ADDITION else workspace.value[tape_index, i]
        direction[i] = workspace.adjoint[tape_index, i] * multiplier
    best, coefficient = _scan_operands(direction, mode == MULTIPLICATION, parameter_count, site, guide, rng)
    if best < 0 or operands.offsets[best + 1] - operands.offsets[best] > MAX_NODE_COUNT:
        return 0
    length = append_nodes(parent, FIRST_ROW, root + 1, child, FIRST_ROW)
    length = append_nodes(operands.nodes, operands.offsets[best], operands.offsets[best + 1], child, length)
    scale_factor = 1.0
    if mode == MULTIPLICATION:
        power = min(max(np.rint(2 * abs(coefficient)) / 2, 0.5), MAX_EXPONENT)
        if power < 2 and rng.random() < P_UNIT_EXPONENT:
            power = 1.0
        power = power if coefficient > 0 else -power
        if rng.random() < P_FREE_EXPONENT:
            power = min(max(coefficient, -MAX_EXPONENT), MAX_EXPONENT)
            child[length, KIND], child[length, VALUE] = FREE_POWER, power
            length += 1
        else:
            length = append_power(power, child, length)
        typical = operands.values[0, best, draw_index(rng, len(site.target))]
        scale_factor = (typical if power == np.rint(power) else abs(typical)) ** -power
    elif mode == CORRECTION:
        power = CORRECTION_POWERS[draw_index(rng, len(CORRECTION_POWERS) - 1 + guide.has_exponential)]
        child[length, KIND], child[length, VALUE] = OFFSET if power else EXP, coefficient / (power or 1.0)
        length = append_power(power or 1.0, child, length + 1)
    child[length, KIND], child[length, VALUE] = ADD if mode == ADDITION else MULTIPLY, coefficient
    child_root, length = length, append_nodes(parent, root + 1, len(nodes), child, length + 1)
    if mode == MULTIPLICATION:
        scale_subtree(child, build_node_table(child[:length]), child_root, scale_factor)
    return length


@compile_kernel
def _scan_operands(
    direction: Floats, is_logarithmic: bool, parameter_count: int, site: Site, guide: Guide, rng: Generator
) -> tuple[int, float]:
    """Regress the residuals on `direction` times some operands. Draw a good one, with its coefficient."""
    operands, columns = guide.operands, guide.workspace.columns
    values, basis_count = operands.values[int(is_logarithmic)], len(site.basis)
    # The nuisance directions, and last the residuals. The tree's own values are one of the former.
    probes = np.empty((basis_count + parameter_count + 2, len(direction)))
    for k in range(len(probes)):
        j = k - basis_count
        source = (
            site.basis[k] if j < 0 else columns[j if j < parameter_count else j - parameter_count + FITTED]
        )
        for i in range(len(direction)):
            probes[k, i] = source[i] * direction[i]
    error = dot_rows(columns, RESIDUALS, columns, RESIDUALS)
    best, best_cost, best_coefficient = -1, np.inf, 0.0
    # The simplest operands, and a random block of the others.
    size = min(guide.scanned_count // 2, len(values))
    for start in (FIRST_ROW, min(size + int(len(values) * rng.random() ** 2), len(values) - size)):
        products = np.dot(values[start : start + size], probes.T)
        for index in range(start, start + size):
            raw_squares = 0.0
            for i in range(len(direction)):
                raw_squares += (direction[i] * values[index, i]) ** 2
            squares, product = raw_squares, products[index - start, -1]
            for k in range(len(probes) - 1):
                squares -= products[index - start, k] ** 2
            if squares > MIN_ORTHOGONAL_FRACTION * raw_squares:
                remainder = max(1 - product * product / squares / error, MIN_ORTHOGONAL_FRACTION)
                cost = operands.penalties[index] + guide.exchange_rate * np.log(remainder)
                if cost < best_cost and (cost := cost + COST_JITTER * rng.random()) < best_cost:
                    best, best_cost, best_coefficient = index, cost, product / squares
    return best, best_coefficient
