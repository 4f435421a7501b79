"""A bottom-up chart of all derivations within some bounds, built with array operations.

Level n holds the derivations of n productions. A derivation is pruned, and so never becomes part of a
longer one, if one of an equal formula from the same symbol dominates it in cost, size and depth.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.expression.equivalence import compute_equivalence_key
from probgram.grammar.fingerprints import Fingerprints, Hashes, compute_fingerprints
from probgram.grammar.forest import Forest
from probgram.grammar.rules import Rule, RuleSet
from probgram.runtime.deadline import Deadline

Integers = NDArray[np.int64]

NAT = 2**40  # costs are fixed-point numbers, so that their sums do not depend on the order
UNBOUNDED = 2**60
COST, SIZE, DEPTH = range(3)
MAX_LEVELS = 600  # productions in one derivation
MAX_LEVEL_CANDIDATES = 25_000_000  # derivations in one level, before pruning


class ChartOverflowError(Exception):
    """The bounds admit more derivations than fit in memory."""


class Level(NamedTuple):
    measures: Integers  # rows COST, SIZE and DEPTH
    nodes: Integers  # rows of the rule index and both children; once in the forest, one row of node indices
    fingerprints: Fingerprints

    def take(self, indices: Integers) -> Level:
        fingerprints = Fingerprints._make(column[indices] for column in self.fingerprints)
        return Level(self.measures.take(indices, axis=1), self.nodes.take(indices, axis=1), fingerprints)


def compute_cost(rule: Rule) -> int:
    return round(-math.log(rule.probability) * NAT)


class Chart:
    """`roots` are the start symbol's nodes in `forest`, in order of their `costs`. Some are equivalent.

    `limits` bound the cost, size and depth. The first `max_built` derivations are parts of all the others,
    so it pays to build their formulas and deduplicate them by equivalence key.
    """

    def __init__(
        self, rules: RuleSet, limits: tuple[int, int, int], max_built: int, deadline: Deadline
    ) -> None:
        self.rules, self._max_built, self._deadline = rules, max_built, deadline
        self.forest = Forest(rules)
        self.min_excluded_cost = UNBOUNDED  # a lower bound for derivations that exceed only the cost limit
        self._limits = np.array(limits)
        outside_costs = rules.compute_minima(compute_cost).outside
        outside_sizes = rules.compute_minima(lambda rule: rule.size).outside
        self._budgets = {
            symbol: (self._limits - np.array([cost, outside_sizes[symbol], 0])).astype(np.int64)
            for symbol, cost in outside_costs.items()
            if cost < math.inf
        }
        self._levels: dict[str, dict[int, Level]] = {symbol: {} for symbol in self._budgets}
        self._fingerprint_fronts = {symbol: _ParetoFronts() for symbol in self._budgets}
        self._key_fronts = {symbol: _ParetoFronts() for symbol in self._budgets}
        self._candidate_count = 0
        max_length = 0
        for length in itertools.count(1):
            if length > 2 * max_length + 1:
                break
            if max_length > MAX_LEVELS:
                raise ChartOverflowError
            for symbol in self._budgets:
                if level := self._build_level(symbol, length):
                    self._levels[symbol][length] = level
                    max_length = length
        levels = list(self._levels[rules.start].values())
        del self._levels, self._fingerprint_fronts, self._key_fronts
        self.costs, self.roots = _sort_roots(levels)

    def _build_level(self, symbol: str, length: int) -> Level | None:
        self._candidate_count = 0
        batches = [
            self._apply_rule(rule_index, children, self._budgets[symbol])
            for rule_index in self.rules.by_symbol[symbol]
            for children in self._get_child_levels(self.rules.rules[rule_index], length - 1)
        ]
        level = _concatenate_levels([batch for batch in batches if batch])
        del batches  # to lower the peak memory
        if not level:
            return None
        level = level.take(self._fingerprint_fronts[symbol].insert(level.fingerprints.terms, level.measures))
        # A unit production shares its child's node.
        is_new = level.nodes[0] >= 0
        nodes = np.where(is_new, self.forest.node_count + np.cumsum(is_new) - 1, level.nodes[1])
        self.forest.add_nodes(level.nodes[:, is_new].T)
        level = level._replace(nodes=nodes[None])
        if self.forest.node_count <= self._max_built and len(nodes):
            level = self._prune_equivalents(symbol, level)
        return level.take(np.argsort(level.measures[COST], kind="stable")) if level.nodes.size else None

    def _prune_equivalents(self, symbol: str, level: Level) -> Level:
        keys = {}
        for index, (node, cost) in enumerate(np.stack([level.nodes[0], level.measures[COST]], 1).tolist()):
            self._deadline.raise_if_expired()
            formula = self.forest.get_formula(node)
            if formula and self.rules.is_admissible(symbol, formula, -cost / NAT):
                keys[index] = compute_equivalence_key(formula)
        level = level.take(np.fromiter(keys, np.int64))
        hashes = np.fromiter(keys.values(), np.int64).view(np.uint64)
        return level.take(self._key_fronts[symbol].insert(hashes, level.measures))

    def _get_child_levels(self, rule: Rule, length: int) -> list[tuple[Level, ...]]:
        """Return each tuple of levels of the rule's children whose lengths sum to `length`."""
        match [self._levels[child] for child in rule.children]:
            case [left, right]:
                return [(level, right[length - n]) for n, level in left.items() if length - n in right]
            case [only]:
                return [(only[length],)] if length in only else []
        return [] if length else [()]

    def _apply_rule(self, rule_index: int, children: tuple[Level, ...], budget: Integers) -> Level | None:
        self._deadline.raise_if_expired()
        rule = self.rules.rules[rule_index]
        increment = np.array([compute_cost(rule), rule.size, rule.depth if budget[DEPTH] < UNBOUNDED else 0])
        indices = self._find_feasible_pairs([child.measures for child in children], budget - increment)
        if not len(indices[0]):
            return None
        children = tuple(map(Level.take, children, indices, strict=False))
        measures = increment[:, None] + sum(child.measures for child in children)
        if len(children) == 2:
            measures[DEPTH] -= np.minimum(children[0].measures[DEPTH], children[1].measures[DEPTH])
        nodes = np.zeros((3, measures.shape[1]), np.int64)
        nodes[0] = -1 if rule.operation == "same" else rule_index
        for row, child in enumerate(children, 1):
            nodes[row] = child.nodes[0]
        return Level(measures, nodes, compute_fingerprints(rule, *[child.fingerprints for child in children]))

    def _find_feasible_pairs(self, children: list[Integers], budget: Integers) -> tuple[Integers, Integers]:
        """Return the indices of all pairs of children within `budget`. Levels are sorted by cost."""
        absent = np.zeros((3, 1), np.int64)
        left, right = [*children, absent, absent][:2]
        left, right = self._truncate_level(left, right, budget), self._truncate_level(right, left, budget)
        if not (left.size and right.size):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        lefts, rights = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        feasible = np.flatnonzero((left[SIZE:] <= budget[SIZE:, None]).all(axis=0))
        sizes = left[SIZE, feasible] if budget[SIZE] < UNBOUNDED // 2 else np.zeros_like(feasible)
        for size in np.flatnonzero(np.bincount(sizes)).tolist():
            left_indices = feasible[sizes == size]
            right_indices = np.flatnonzero((right[SIZE:] <= (budget[SIZE:] - [size, 0])[:, None]).all(axis=0))
            slack, costs = budget[COST] - left[COST, left_indices], right[COST, right_indices]
            counts = np.searchsorted(costs, slack, "right")
            is_truncated = counts < len(costs)
            if is_truncated.any():
                self._record_excess(int((costs[counts[is_truncated]] - slack[is_truncated]).min()))
            self._candidate_count += int(counts.sum())
            if self._candidate_count > MAX_LEVEL_CANDIDATES:
                raise ChartOverflowError
            lefts.append(np.repeat(left_indices, counts))
            rights.append(right_indices[_concatenate_ranges(counts)])
        return np.concatenate(lefts), np.concatenate(rights)

    def _truncate_level(self, measures: Integers, partners: Integers, budget: Integers) -> Integers:
        """Drop the columns of `measures` that exceed the cost in `budget` beside the cheapest partner."""
        slack = int(budget[COST] - partners[COST, 0])
        count = measures[COST].searchsorted(slack, "right")
        if count < measures.shape[1]:
            self._record_excess(int(measures[COST, count]) - slack)
        return measures[:, :count]

    def _record_excess(self, excess: int) -> None:
        self.min_excluded_cost = min(self.min_excluded_cost, int(self._limits[COST]) + excess)


class _ParetoFronts:
    """For each formula hash, the derivations of one symbol that no earlier derivation dominates."""

    def __init__(self) -> None:
        self._runs: list[tuple[Hashes, Integers]] = []  # the sorted hashes and the measures of each insertion

    def insert(self, hashes: Hashes, measures: Integers) -> Integers:
        """Insert the non-dominated derivations and return their indices. Ties go to the earliest."""
        indices = _find_front(hashes, measures)
        hashes, measures = hashes[indices], measures.take(indices, axis=1)
        is_optimal = np.ones(len(indices), bool)
        for old_hashes, old_measures in self._runs:
            new, old = _match_sorted(hashes, old_hashes)
            is_optimal[new[(old_measures[:, old] <= measures[:, new]).all(axis=0)]] = False
        if is_optimal.any():
            self._runs.append((hashes[is_optimal], measures[:, is_optimal]))
        return np.sort(indices[is_optimal])


def _find_front(hashes: Hashes, measures: Integers) -> Integers:
    """Return the indices, by increasing hash, of the derivations that none of the same hash dominates."""
    order = np.argsort(hashes)
    sorted_hashes = hashes[order]
    is_repeat = np.zeros(len(order) + 1, bool)
    is_repeat[1:-1] = sorted_hashes[1:] == sorted_hashes[:-1]
    remaining = order[is_repeat[1:] | is_repeat[:-1]]
    is_optimal = np.ones(len(order), bool)
    is_optimal[remaining] = False
    while len(remaining):
        # In each group the derivation with the least sum is optimal, and eliminates those it dominates.
        sorted_hashes, values = hashes[remaining], measures.take(remaining, axis=1)
        is_first = np.concatenate([[True], sorted_hashes[1:] != sorted_hashes[:-1]])
        starts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        sums = values.sum(axis=0)
        is_least = sums == np.minimum.reduceat(sums, starts)[group]
        best = np.minimum.reduceat(np.where(is_least, remaining, len(order)), starts)
        is_optimal[best] = True
        remaining = remaining[(values < measures.take(best[group], axis=1)).any(axis=0)]
    return order[is_optimal[order]]


def _match_sorted(first: Hashes, second: Hashes) -> tuple[Integers, Integers]:
    """Return the indices of all pairs of equal hashes in two sorted arrays."""
    if len(first) > len(second):
        return _match_sorted(second, first)[::-1]
    starts = second.searchsorted(first)
    indices = np.flatnonzero(second.take(starts, mode="clip") == first)
    counts = second.searchsorted(first[indices], "right") - starts[indices]
    return indices.repeat(counts), starts[indices].repeat(counts) + _concatenate_ranges(counts)


def _concatenate_ranges(counts: Integers) -> Integers:
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def _sort_roots(levels: list[Level]) -> tuple[Integers, Integers]:
    """Return the costs and nodes of each fingerprint's cheapest derivation, by cost and then by size."""
    if not levels:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    columns = [(*level.measures[:DEPTH], level.nodes[0], level.fingerprints.terms) for level in levels]
    levels.clear()  # to lower the peak memory
    costs, sizes, nodes, hashes = map(np.concatenate, zip(*columns, strict=True))
    del columns
    order = np.lexsort((sizes, costs))
    order = order[np.sort(_find_front(hashes[order], np.zeros((1, len(order)), np.int8)))]
    return costs[order], nodes[order]


def _concatenate_levels(levels: list[Level]) -> Level | None:
    if not levels:
        return None
    measures, nodes, fingerprints = zip(*levels, strict=True)
    columns = map(np.concatenate, zip(*fingerprints, strict=True))
    return Level(np.concatenate(measures, axis=1), np.concatenate(nodes, axis=1), Fingerprints(*columns))
