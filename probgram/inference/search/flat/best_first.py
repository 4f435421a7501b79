"""Best-first search over flat trees, with one queue for each bin of penalties."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.inference.search.flat.guidance import Guide, insert_best_operand, linearize_tree
from probgram.inference.search.flat.mutation import (
    BUFFER_LENGTH,
    PROBE_ROW_COUNT,
    draw_index,
    initialize_parameters,
    mutate_tree,
)
from probgram.inference.search.flat.site_fit import Site, Workspace, fit_tree
from probgram.inference.search.flat.tree import (
    KIND,
    MAX_NODE_COUNT,
    MAX_TAPE_LENGTH,
    VALUE,
    NodeChoices,
    has_parameter,
    summarize_tree,
)
from probgram.kernels.autodiff import FIRST, build_node_table
from probgram.runtime.compilation import compile_kernel

ATTEMPT_TABLE_SIZE = 1 << 20
# The columns of `Population.records`.
LOG_ERROR, PENALTY, LENGTH, HASH, VISIT_COUNT, PRIORITY = range(6)


class Policy(NamedTuple):
    """How parents are selected. `SearchConfig` documents each field."""

    bin_width: float
    penalty_scale: float
    visit_penalty: float
    child_count: int
    guided_count: int
    equivalent_log_error: float


class Population(NamedTuple):
    trees: Floats  # by bin and slot
    records: Floats  # by bin and slot; an empty slot has an infinite error
    attempt_counts: NDArray[np.uint8]  # by hash

    @classmethod
    def allocate(cls, bin_count: int, slot_count: int) -> Population:
        trees = np.zeros((bin_count, slot_count, MAX_NODE_COUNT, 2))
        records = np.full((bin_count, slot_count, PRIORITY + 1), np.inf)
        return cls(trees, records, np.zeros(ATTEMPT_TABLE_SIZE, np.uint8))


@compile_kernel
def expand_population(
    population: Population,
    starts: Floats,
    start_lengths: NDArray[np.intp],
    site: Site,
    workspace: Workspace,
    guide: Guide,
    choices: NodeChoices,
    policy: Policy,
    rng: Generator,
    proposal_count: int,
) -> int:
    """Fit the trees in `starts`, then `proposal_count` mutations but for repeats. Return the fit count."""
    trees, records, attempt_counts = population
    child, scratch = np.empty((BUFFER_LENGTH, 2)), np.empty((3, MAX_NODE_COUNT))
    probe = np.empty((MAX_TAPE_LENGTH, PROBE_ROW_COUNT))
    parent, donor, odds = np.empty((MAX_NODE_COUNT, 2)), np.empty((MAX_NODE_COUNT, 2)), np.empty(len(trees))
    nodes = donor_nodes = build_node_table(parent[:0])
    fit_count, parameter_count = 0, -1
    for index in range(-len(starts), proposal_count):
        root = child_root = -1
        if index < 0:
            length = _copy_tree(starts[index], float(start_lengths[index]), child)
        else:
            if index % policy.child_count == 0:
                if not _fill_bin_odds(records, site.min_error, policy, odds):
                    break
                nodes = build_node_table(parent[: _select_parent(population, odds, policy, rng, parent)])
                donor_nodes = build_node_table(donor[: _select_donor(population, odds, rng, donor)])
                parameter_count = linearize_tree(parent, len(nodes), site, guide.workspace)
            if index % policy.child_count < policy.guided_count and parameter_count >= 0:
                length = insert_best_operand(parent, nodes, parameter_count, site, guide, rng, child)
            else:
                length, root, child_root = mutate_tree(
                    parent, nodes, donor, donor_nodes, len(site.x), choices, rng, child
                )
        if not 0 < length <= MAX_NODE_COUNT:
            continue
        child_nodes = build_node_table(child[:length])
        tree_hash, penalty = summarize_tree(child, child_nodes, choices, scratch)
        bin_index = int(penalty / policy.bin_width)
        if bin_index >= len(trees) or not _admit_attempt(attempt_counts, tree_hash, child, length, rng):
            continue
        if root >= 0:
            replaced = parent[nodes[root, FIRST] : root + 1]
            initialize_parameters(child, child_nodes, child_root, replaced, site.x, workspace, probe, rng)
        slot = _find_evicted_slot(records, bin_index)
        max_log_error = records[bin_index, slot, PRIORITY]
        log_error = np.log(fit_tree(child, length, site, workspace, np.exp(max_log_error)))
        fit_count += 1
        if log_error < max_log_error:
            _store_tree(population, bin_index, slot, child, length, tree_hash, log_error, penalty, policy)
    return fit_count


@compile_kernel
def _copy_tree(source: Floats, length: float, destination: Floats) -> int:
    for k in range(int(length)):
        destination[k, KIND], destination[k, VALUE] = source[k, KIND], source[k, VALUE]
    return int(length)


@compile_kernel
def _admit_attempt(
    attempt_counts: NDArray[np.uint8], tree_hash: int, tree: Floats, length: int, rng: Generator
) -> bool:
    """A tree with parameters is fitted again from other values, ever more rarely."""
    index = tree_hash % len(attempt_counts)
    count = attempt_counts[index]
    if count:
        is_parametric = False
        for k in range(length):
            is_parametric |= has_parameter(tree[k, KIND])
        if not is_parametric or count == 255 or rng.random() * count > 1:
            return False
    attempt_counts[index] += 1
    return True


@compile_kernel
def _fill_bin_odds(records: Floats, min_error: float, policy: Policy, odds: Floats) -> bool:
    """Write the cumulative odds of the bins, and return whether any has a tree.

    A bin's odds fall with its penalty, and are small unless it improves on the simpler bins.
    """
    total, lowest = 0.0, np.inf
    for bin_index in range(len(records)):
        log_error = records[bin_index, 0, LOG_ERROR]
        if log_error < np.inf and lowest > np.log(min_error):
            total += np.exp(
                min(lowest - log_error, 0.0) - bin_index * policy.bin_width / policy.penalty_scale
            )
        lowest = min(lowest, log_error)
        odds[bin_index] = total
    return total > 0


@compile_kernel
def _draw_best_slot(records: Floats, odds: Floats, rng: Generator) -> tuple[int, int]:
    draw, bin_index, best = rng.random() * odds[-1], 0, 0
    while odds[bin_index] <= draw:
        bin_index += 1
    for slot in range(records.shape[1]):
        if records[bin_index, slot, PRIORITY] < records[bin_index, best, PRIORITY]:
            best = slot
    return bin_index, best


@compile_kernel
def _select_parent(population: Population, odds: Floats, policy: Policy, rng: Generator, out: Floats) -> int:
    """Copy the next tree of a random bin to `out`, and return its length. Each visit lowers its priority."""
    bin_index, slot = _draw_best_slot(population.records, odds, rng)
    record = population.records[bin_index, slot]
    record[VISIT_COUNT] += 1
    record[PRIORITY] = record[LOG_ERROR] + policy.visit_penalty * np.log1p(record[VISIT_COUNT])
    return _copy_tree(population.trees[bin_index, slot], record[LENGTH], out)


@compile_kernel
def _select_donor(population: Population, odds: Floats, rng: Generator, out: Floats) -> int:
    records = population.records
    bin_index, slot = _draw_best_slot(records, odds, rng)
    other = draw_index(rng, records.shape[1])
    slot = other if records[bin_index, other, LOG_ERROR] < np.inf else slot
    return _copy_tree(population.trees[bin_index, slot], records[bin_index, slot, LENGTH], out)


@compile_kernel
def _find_evicted_slot(records: Floats, bin_index: int) -> int:
    """Find the slot of the lowest priority. Slot 0, which has the bin's lowest error, is never evicted."""
    worst = 1
    for slot in range(2, records.shape[1]):
        if records[bin_index, slot, PRIORITY] > records[bin_index, worst, PRIORITY]:
            worst = slot
    return worst


@compile_kernel
def _store_tree(
    population: Population,
    bin_index: int,
    slot: int,
    tree: Floats,
    length: int,
    tree_hash: int,
    log_error: float,
    penalty: float,
    policy: Policy,
) -> None:
    """Store `tree` in `slot`, or in that of its earlier fit, unless an equivalent form is as simple."""
    trees, records, _ = population
    visit_count = 0.0
    for other_bin in range(bin_index + 1):
        for other in range(records.shape[1]):
            gain = records[other_bin, other, LOG_ERROR] - log_error
            is_same_tree = records[other_bin, other, HASH] == tree_hash
            # Near an error of 1 unrelated trees have similar errors.
            tolerance = policy.equivalent_log_error * min(-log_error, 1.0)
            if abs(gain) < tolerance or (is_same_tree and gain <= 0):
                if records[other_bin, other, PENALTY] <= penalty:
                    return
                is_same_tree = True
            if is_same_tree and other_bin == bin_index:
                slot, visit_count = other, records[other_bin, other, VISIT_COUNT]
    if slot and log_error < records[bin_index, 0, LOG_ERROR]:
        for field in range(records.shape[2]):
            records[bin_index, slot, field] = records[bin_index, 0, field]
        _copy_tree(trees[bin_index, 0], float(MAX_NODE_COUNT), trees[bin_index, slot])
        slot = 0
    _copy_tree(tree, float(length), trees[bin_index, slot])
    record = records[bin_index, slot]
    record[LOG_ERROR], record[PENALTY], record[LENGTH], record[HASH] = log_error, penalty, length, tree_hash
    record[VISIT_COUNT], record[PRIORITY] = (
        visit_count,
        log_error + policy.visit_penalty * np.log1p(visit_count),
    )
