"""A shared forest of derivations, and the formulas that they build."""

import numpy as np

from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.tree import Formula
from probgram.grammar.rules import RuleSet

MAX_CACHED_FORMULAS = 300_000


class Forest:
    """A node is a rule index and the node indices of two children. Node 0 means no child."""

    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules.rules
        self._nodes = np.zeros((1024, 3), np.int32)
        self.node_count = 1
        self.cache: dict[int, Formula | None] = {}

    def add_nodes(self, nodes: np.ndarray) -> None:
        start = self.node_count
        self.node_count += len(nodes)
        if self.node_count > len(self._nodes):
            self._nodes = np.resize(self._nodes, (self.node_count * 3 // 2, 3))
        self._nodes[start : self.node_count] = nodes

    def build_formula(self, node: int) -> Formula | None:
        """Build the formula of `node`, or return None if it is undefined, as x/(x - x) is."""
        return self._apply_rule(*self._nodes[node].tolist())

    def build_formulas(self, nodes: np.ndarray) -> list[Formula | None]:
        return list(map(self._apply_rule, *self._nodes[nodes].T.tolist(), strict=True))

    def _apply_rule(self, rule_index: int, left: int, right: int) -> Formula | None:
        rule, cache = self._rules[rule_index], self.cache
        a = left and (cache.get(left) or self.get_formula(left))
        b = right and (cache.get(right) or self.get_formula(right))
        if a is None or b is None:
            return None
        try:
            return rule.apply(a, b) if a and b else rule.apply(a) if a else rule.apply()
        except UNDEFINED_ERRORS:
            return None

    def get_formula(self, node: int) -> Formula | None:
        """Return the formula of `node` from the cache, building it if necessary."""
        if len(self.cache) > MAX_CACHED_FORMULAS:
            self.cache.clear()
        formula = self.cache[node] = self.cache.get(node) or self.build_formula(node)
        return formula
