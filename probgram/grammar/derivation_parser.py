"""Finds a formula's best derivation in a context-free grammar, in any order of its terms and factors."""

import math
from typing import NamedTuple

from probgram.expression.tree import Formula
from probgram.grammar.operands import find_operands
from probgram.grammar.rules import MAX_CACHE_SIZE, Rule, RuleSet
from probgram.runtime.errors import InputError

MAX_GOALS = 100_000  # in one parse

Goal = tuple[str, Formula]  # to derive the formula from the symbol
Edge = tuple[Goal, Rule, list[Goal]]  # the rule derives the goal from these subgoals


class Parse(NamedTuple):
    log_prior: float = -math.inf
    size: float = math.inf  # of the shortest derivation, which need not be the most probable


class DerivationParser:
    """A Viterbi parser: expands goals from the top down, then relaxes the edges from the leaves up."""

    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._leaves = tuple(dict.fromkeys(rule.leaf for rule in rules.rules if rule.leaf))
        self._cache: dict[Goal, Parse] = {}

    def parse_formula(self, formula: Formula) -> Parse:
        root = self._rules.start, formula
        if cached := self._cache.get(root):
            return cached
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache.clear()
        parses, edges = self._expand_goals(root)
        has_changed = True
        while has_changed:  # rules such as E -> (E) form cycles
            has_changed = False
            for goal, rule, subgoals in reversed(edges):
                log_prior = math.log(rule.probability) + sum(parses[child].log_prior for child in subgoals)
                size = rule.size + sum(parses[child].size for child in subgoals)
                best = parses[goal]
                if log_prior > best.log_prior + 1e-12 or size < best.size:
                    parses[goal] = Parse(max(log_prior, best.log_prior), min(size, best.size))
                    has_changed = True
        self._cache.update(parses)
        return parses[root]

    def _expand_goals(self, root: Goal) -> tuple[dict[Goal, Parse], list[Edge]]:
        parses, edges, stack = {root: Parse()}, list[Edge](), [root]
        while stack:
            if len(parses) >= MAX_GOALS:
                raise InputError("The formula is too long to parse with this grammar. Use a shorter one.")
            symbol, formula = goal = stack.pop()
            for rule in map(self._rules.rules.__getitem__, self._rules.by_symbol[symbol]):
                if rule.leaf == formula:
                    edges.append((goal, rule, []))
                for operands in () if rule.leaf else find_operands(rule.operation, formula, self._leaves):
                    subgoals = list(zip(rule.children, operands, strict=True))
                    edges.append((goal, rule, subgoals))
                    for subgoal in subgoals:
                        if subgoal not in parses:
                            parses[subgoal] = self._cache.get(subgoal, Parse())
                            if subgoal not in self._cache:
                                stack.append(subgoal)
        return parses, edges
