"""Enumerates a grammar's distinct formulas in order of decreasing prior."""

import math
from array import array
from bisect import bisect
from collections.abc import Iterator, Sized
from functools import partial

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.printing import format_decimal
from probgram.expression.tree import FREE_MARK, VARIABLE_MARK, Formula
from probgram.grammar.bounds import MAX_FORMULAS, Bounds, estimate_count, estimate_growth_rate
from probgram.grammar.chart import NAT, UNBOUNDED, ChartOverflowError, Integers, compute_cost
from probgram.grammar.forest import Forest
from probgram.grammar.rules import RuleSet
from probgram.runtime.errors import InputError

MAX_STORED_FORMULAS = 30_000  # later ones are rebuilt on access
BATCH_SIZE = 500  # derivations that are built and deduplicated together
RUN_LENGTH_RATIO = 8  # the least between consecutive arrays of a `_KeySet`
MAX_REDUNDANCY = 100  # derivations per distinct formula
FIRST_BAND_WIDTH = 4 * NAT  # in cost, above the cheapest derivation
COUNT_OVERSHOOT = 1.5  # the last chart aims at this multiple of `count`
MAX_BAND_GROWTH = 30  # factor by which a chart may have more formulas than its predecessor
LAST_BAND_GROWTH = 12  # factor that is reserved for the last chart, as each chart repeats earlier work
ADVICE = "Lower the bound, give count= for the most probable formulas, or use search or sample."


class FormulaEnumerator:
    """Iterates over formulas, each with the log probability of its best derivation within the bounds.

    The formulas enumerated so far can be indexed. Only the first ones are stored, because a million
    formulas would fill the memory and slow the garbage collector.
    """

    def __init__(self, rules: RuleSet, bounds: Bounds) -> None:
        self.log_priors = array("d")
        self.leaf_counts = array("i")  # each formula's number of variables and free parameters
        self._stored: list[Formula] = []
        self._nodes = array("i")
        self._forests: list[Forest] = []
        self._forest_starts: list[int] = []  # the index of each forest's first formula
        self._batches = self._generate_batches(rules, bounds)

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, index: int) -> Formula:
        if index < len(self._stored):
            return self._stored[index]
        formula = self._forests[bisect(self._forest_starts, index) - 1].build_formula(self._nodes[index])
        assert formula
        return formula

    def __iter__(self) -> Iterator[tuple[Formula, float]]:
        index = 0
        while batch := [self[index]] if index < len(self) else next(self._batches, None):
            yield from zip(batch, self.log_priors[index : index + len(batch)], strict=True)
            index += len(batch)

    def _generate_batches(self, rules: RuleSet, bounds: Bounds) -> Iterator[list[Formula]]:
        keys, is_admissible = _KeySet(), partial(rules.is_admissible, rules.start)
        for forest, roots, log_priors in _generate_bands(rules, bounds, self._nodes):
            self._forests.append(forest)
            self._forest_starts.append(len(self))
            start = 0
            while start < len(roots) and len(self) != bounds.count:
                stop = start + min(BATCH_SIZE, (bounds.count or UNBOUNDED) - len(self))
                nodes, values = roots[start:stop], log_priors[start:stop]
                start = stop
                built = enumerate(zip(forest.build_formulas(nodes), values.tolist(), strict=True))
                formulas = {i: f for i, (f, value) in built if f and is_admissible(f, value)}
                new_keys = np.fromiter(map(compute_equivalence_key, formulas.values()), np.int64)
                indices = np.fromiter(formulas, np.intp)[keys.insert(new_keys)]
                if batch := list(map(formulas.__getitem__, indices.tolist())):
                    self._nodes.extend(nodes[indices].tolist())
                    self.log_priors.extend(values[indices].tolist())
                    self.leaf_counts.extend(
                        [f.key.count(VARIABLE_MARK) + f.key.count(FREE_MARK) for f in batch]
                    )
                    self._stored += batch[: MAX_STORED_FORMULAS - len(self._stored)]
                    yield batch
            forest.cache.clear()


class _KeySet:
    """Sorted arrays of decreasing length. A `set` would need eight times the memory."""

    def __init__(self) -> None:
        self._runs: list[Integers] = []

    def insert(self, keys: Integers) -> Integers:
        """Insert `keys`, and return the increasing indices of the first occurrences of those that are new."""
        keys, indices = np.unique(keys, return_index=True)
        for run in self._runs:
            is_new = run.take(run.searchsorted(keys), mode="clip") != keys
            keys, indices = keys[is_new], indices[is_new]
        if len(keys):
            while self._runs and len(self._runs[-1]) <= RUN_LENGTH_RATIO * len(keys):
                keys = np.sort(np.concatenate([self._runs.pop(), keys]), kind="stable")
            self._runs.append(keys)
        return np.sort(indices)


def _generate_bands(
    rules: RuleSet, bounds: Bounds, listed: Sized
) -> Iterator[tuple[Forest, Integers, Floats]]:
    """Yield derivations and log priors in bands of cost, until the caller's `listed` reach the count."""
    expected_count = 0.0 if bounds.count else estimate_count(rules, bounds)
    if expected_count > MAX_FORMULAS:
        size = f"roughly {format_decimal(expected_count, 1)}" if expected_count < 1e30 else "over 1e30"
        raise InputError(f"That space has {size} formulas, and the limit is {MAX_FORMULAS:,}. {ADVICE}")
    previous_max_cost, max_cost = -1, UNBOUNDED
    if bounds.count:
        max_cost = int(rules.compute_minima(compute_cost).inside[rules.start]) + FIRST_BAND_WIDTH
    while True:
        try:
            chart = bounds.build_chart(rules, max_cost, expected_count)
        except ChartOverflowError:
            raise InputError(f"That space has too many derivations to list. {ADVICE}") from None
        is_new = chart.costs > previous_max_cost
        yield chart.forest, chart.roots[is_new], -chart.costs[is_new] / NAT
        if not bounds.count or len(listed) == bounds.count or chart.min_excluded_cost == UNBOUNDED:
            return
        if chart.forest.node_count > MAX_REDUNDANCY * max(len(listed), 1000):
            raise InputError(
                t"After {len(listed):,} formulas, nearly all derivations are duplicates or undefined."
                t" Lower {'count=':option}, or give {'max_size=':option} too."
            )
        growth = COUNT_OVERSHOOT * bounds.count / max(len(listed), 1)
        if growth >= MAX_BAND_GROWTH:
            growth = min(growth / LAST_BAND_GROWTH, MAX_BAND_GROWTH)
        expected_count = growth * len(listed)
        band_width = int(math.log(growth) / estimate_growth_rate(chart, max_cost) * NAT)
        previous_max_cost = max_cost
        max_cost = max(max_cost + band_width, chart.min_excluded_cost)
