"""Every small flat tree whose numbers are 1, 2 or 1/2, and an exhaustive test of these and of their pairs.

Mutations seldom reach a nested law, such as sin(log(1 + x)), since none of its parts resembles it. Without
parameters a tree needs no fit, so one matrix product tests them all.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.operators import OPERATORS, RARE_WEIGHT
from probgram.inference.search.flat.conversion import OPCODES
from probgram.inference.search.flat.guidance import Operands
from probgram.inference.search.flat.site_fit import MIN_PROJECTED_FRACTION, Site
from probgram.inference.search.flat.tree import MAX_NODE_COUNT, OFFSET, evaluate_tree, has_parameter
from probgram.kernels.autodiff import (
    ADD,
    COLUMN,
    EXP,
    FREE_POWER,
    LOG,
    MULTIPLY,
    POWER,
)

# Trees are listed up to their sign, in the order of an integer cost.
NATS_PER_COST = 1.3
COLUMN_COST = 2
BINARY_COSTS = {(MULTIPLY, 1.0): 1, (ADD, 1.0): 2, (ADD, -1.0): 2}
UNARY_COSTS = {(POWER, -1.0): 1, (POWER, 2.0): 2, (POWER, 0.5): 2, (POWER, 3.0): 4}
UNARY_COSTS |= {(OFFSET, sign * size): 2 if size == 1 else 5 for size in (1.0, 2.0, 0.5) for sign in (1, -1)}
FUNCTION_COST, RARE_FUNCTION_COST, FUNCTION_SCALE_COST = 3, 5, 2
MAX_COST = 30
MAX_MAGNITUDE = 1e100
KEY_SHIFT = 16  # low bits of a float that may differ between equivalent trees
PARALLEL_TOLERANCE = 1e-6  # between the keys of two projected trees that may be parallel
MAX_PAIR_ERROR = 1e-6  # as a fraction of the better tree's own error; a larger one is a chance match


class _Block(NamedTuple):
    """The trees that apply one node to the trees at `left`, and for a binary node at `right`."""

    node: tuple[int, float]
    left: NDArray[np.intp]
    right: NDArray[np.intp] | None = None


class TreeTable:
    """The values on `x` of about `capacity` distinct trees. Those of the highest cost are a random sample.

    The leaves are the columns and `parts`: trees that were found once, and so cost no more than a column.
    """

    def __init__(
        self,
        x: Floats,
        function_names: tuple[str, ...],
        capacity: int,
        rng: np.random.Generator,
        parts: Sequence[Floats] = (),
    ) -> None:
        self._rng = rng
        self._unary_costs = UNARY_COSTS | _tabulate_function_costs(function_names)
        self._leaves = [*parts, *(np.array([[COLUMN, index]], float) for index in range(len(x)))]
        leaf_count = len(self._leaves)
        self._values = np.empty((capacity + leaf_count, x.shape[1]))
        self._nodes = np.empty((len(self._values), 2))
        self._operands = np.full((len(self._values), 2), -1)
        self._values[:leaf_count] = [evaluate_tree(leaf, x) for leaf in self._leaves]
        self._probe = rng.standard_normal((x.shape[1],))
        self._keys = self._compute_keys(self._values[:leaf_count])
        self._levels = {COLUMN_COST: np.arange(leaf_count)}  # the indices of the trees, by cost
        for cost in range(COLUMN_COST + 1, MAX_COST):
            if not self._add_level(cost):
                break

    def __len__(self) -> int:
        return len(self._keys)

    def find_trees(self, site: Site, count_per_cost: int, pair_count: int) -> list[Floats]:
        """Find the trees of each cost that leave the least error at `site`, and pairs that leave none."""
        values = self._log_values if site.is_logarithmic else self._values[: len(self)]
        # An orthonormal basis of all rows: the nuisance directions, the target, and the rest.
        rank = len(site.basis)
        rotation = np.linalg.qr(np.vstack([site.basis, site.target]).T, mode="complete")[0]
        coordinates = values @ (site.direction[:, None] * rotation)
        along, across = coordinates[:, rank], coordinates[:, rank + 1 :]
        across_squares = np.vecdot(across, across)
        squares = along**2 + across_squares
        is_resolved = squares > MIN_PROJECTED_FRACTION * np.vecdot(coordinates, coordinates)
        errors = np.where(is_resolved, across_squares / squares, np.inf)
        trees = [
            self._list_nodes(index)
            for indices in self._levels.values()
            for index in _select_distinct_minima(errors[indices], count_per_cost, indices)
        ]
        pairs = _find_exact_pairs(along, across, np.sqrt(across_squares), errors)
        for first, second, ratio in pairs[:pair_count]:
            join = [(FREE_POWER, ratio), (MULTIPLY, 0.0)] if site.is_logarithmic else [(ADD, ratio)]
            trees.append([*self._list_nodes(first), *self._list_nodes(second), *join])
        return [np.array(nodes, float) for nodes in trees if len(nodes) <= MAX_NODE_COUNT]

    def make_operands(self, count: int) -> Operands:
        """Pack the `count` simplest trees for guided mutations."""
        node_lists = [self._list_nodes(index) for index in range(min(count, len(self)))]
        costs = [cost for cost, indices in self._levels.items() for _ in indices[:count]][: len(node_lists)]
        values = self._values[: len(node_lists)]
        return Operands(
            np.array([node for nodes in node_lists for node in nodes], float),
            np.cumsum([0, *map(len, node_lists)]),
            np.array([values, _apply_node((LOG, 1.0), values)]),
            NATS_PER_COST * np.array(costs),
        )

    @cached_property
    def _log_values(self) -> Floats:
        return _apply_node((LOG, 1.0), self._values[: len(self)])

    def _list_nodes(self, index: int) -> list[tuple[float, float]]:
        if index < len(self._leaves):
            return self._leaves[index].tolist()
        operands = [operand for operand in self._operands[index].tolist() if operand >= 0]
        kind, number = self._nodes[index].tolist()
        return [*(node for operand in operands for node in self._list_nodes(operand)), (kind, number)]

    def _generate_blocks(self, cost: int) -> Iterator[_Block]:
        for node, node_cost in self._unary_costs.items():
            if cost - node_cost in self._levels:
                yield _Block(node, self._levels[cost - node_cost])
        for node, node_cost in BINARY_COSTS.items():
            for left_cost, left in self._levels.items():
                right_cost = cost - node_cost - left_cost
                if right_cost >= left_cost and (right := self._levels.get(right_cost)) is not None:
                    left, right = np.repeat(left, len(right)), np.tile(right, len(left))
                    yield _Block(node, left[left < right], right[left < right])

    def _add_level(self, cost: int) -> bool:
        """Add the trees of `cost`, and return whether all of them had room."""
        blocks = list(self._generate_blocks(cost))
        start = stop = len(self)
        fraction = (len(self._values) - start) / max(sum(len(block.left) for block in blocks), 1)
        for node, left, right in blocks:
            kept = (
                self._rng.permutation(len(left))[: int(fraction * len(left))] if fraction < 1 else slice(None)
            )
            span = slice(stop, stop := stop + len(left[kept]))
            self._nodes[span], self._operands[span, 0] = node, left[kept]
            self._operands[span, 1] = -1 if right is None else right[kept]
            operands = self._values[left[kept]]
            if right is None:
                self._values[span] = _apply_node(node, operands)
            elif node[0] == MULTIPLY:
                np.multiply(operands, self._values[right[kept]], out=self._values[span])
            else:
                (np.add if node[1] > 0 else np.subtract)(
                    operands, self._values[right[kept]], self._values[span]
                )
        values = self._values[start:stop]
        keys = np.concatenate([self._keys, self._compute_keys(values)])
        new = np.sort(np.unique(keys, return_index=True)[1])
        new = new[new >= start]
        constant_keys = _quantize_magnitudes(self._values[new, 0] * self._probe.sum())
        is_varying = np.abs(keys[new] - constant_keys) > 1
        new = new[is_varying & (keys[new] < _quantize_magnitudes(np.array([MAX_MAGNITUDE])))]
        for array in (self._values, self._nodes, self._operands):
            array[start : start + len(new)] = array[new]
        self._keys = np.concatenate([self._keys, keys[new]])
        self._levels[cost] = np.arange(start, len(self))
        return fraction >= 1

    def _compute_keys(self, values: Floats) -> NDArray[np.int64]:
        return _quantize_magnitudes(values @ self._probe)


def _quantize_magnitudes(values: Floats) -> NDArray[np.int64]:
    """The results are in the order of the magnitudes, and highest for NaN."""
    return np.abs(values).view(np.int64) >> KEY_SHIFT


def _tabulate_function_costs(function_names: tuple[str, ...]) -> dict[tuple[int, float], int]:
    costs = {}
    for name in filter(OPCODES.__contains__, function_names):
        kind = OPCODES[name]
        cost = RARE_FUNCTION_COST if OPERATORS[name].weight == RARE_WEIGHT else FUNCTION_COST
        for scale in (1.0, 2.0, 0.5) if has_parameter(float(kind)) else (1.0,):
            for sign in (1, -1) if kind == EXP else (1,):
                costs[kind, sign * scale] = cost + FUNCTION_SCALE_COST * (scale != 1)
    return costs


def _apply_node(node: tuple[int, float], operands: Floats) -> Floats:
    return evaluate_tree(np.array([(COLUMN, 0.0), node]), operands.reshape(1, -1)).reshape(operands.shape)


def _select_distinct_minima(errors: Floats, count: int, indices: NDArray[np.intp]) -> list[int]:
    """Trees that differ by a nuisance direction have one error, and count once."""
    lowest = np.argpartition(errors, 8 * count)[: 8 * count] if len(errors) > 8 * count else slice(None)
    log_errors, first = np.unique(np.log(errors[lowest]).round(6), return_index=True)
    return list(indices[lowest][first][log_errors < np.inf][:count].tolist())


def _find_exact_pairs(
    along: Floats, across: Floats, norms: Floats, errors: Floats
) -> list[tuple[int, int, float]]:
    """Find each (i, j, ratio) for which tree i plus `ratio` times tree j is parallel to the target.

    Their parts `across` the target are then parallel, so sorting by one direction cosine finds them.
    """
    indices = np.flatnonzero((errors < np.inf) & (norms > 0))
    keys = np.rint(np.abs(across[indices, 0]) / norms[indices] / PARALLEL_TOLERANCE).astype(np.int64)
    _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
    first, second = indices[leaders[groups]], indices
    # Equal errors indicate forms of one tree.
    is_distinct = np.abs(errors[first] - errors[second]) > 1e-4 * (errors[first] * (1 - errors[first]))
    first, second = first[is_distinct], second[is_distinct]
    ratios = -np.vecdot(across[first], across[second]) / norms[second] ** 2
    remainders = across[first] + ratios[:, None] * across[second]
    pair_errors = np.vecdot(remainders, remainders) / (along[first] + ratios * along[second]) ** 2
    is_exact = pair_errors < MAX_PAIR_ERROR * np.minimum(errors[first], errors[second])
    found = np.flatnonzero(is_exact)
    found = found[np.argsort(first[found] * second[found].astype(float))]  # the simplest first
    return list(zip(first[found].tolist(), second[found].tolist(), ratios[found].tolist(), strict=True))
