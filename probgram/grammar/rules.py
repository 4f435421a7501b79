"""A grammar in binary normal form: each rule applies one operation to at most two symbols."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from probgram.expression.constructors import (
    make_call,
    make_power,
    make_sum,
    make_term,
    make_variable,
    replace_coefficient,
    to_number,
)
from probgram.expression.tree import Formula, Free, Term
from probgram.runtime.errors import InputError

MAX_DERIVATION_LENGTH = 2000  # productions; a critical grammar has an infinite mean length
MAX_OVERLONG_DRAWS = 20  # consecutive draws that may exceed that length
MAX_NEWTON_ITERATIONS = 60  # for the termination probabilities
MAX_CACHE_SIZE = 200_000  # entries in a prior's cache, above which it is cleared

# The value is a placeholder. It is not 1, so that `c*x - x` is a valid divisor.
FREE_NUMBER = make_sum([make_term(Free(1.1))])


class Rule(NamedTuple):
    symbol: str
    operation: str  # "leaf", a key of OPERATIONS, or a function's name
    children: tuple[str, ...]
    probability: float
    leaf: Formula | None = None
    size: int = 0  # added to the sizes of the children
    depth: int = 1  # 0 for an auxiliary rule of a longer production

    def apply(self, *children: Formula) -> Formula:
        """Build the formula. An undefined or too deeply nested one raises an error of `UNDEFINED_ERRORS`."""
        if self.leaf is not None:
            return self.leaf
        operate = OPERATIONS.get(self.operation)
        formula = operate(*children) if operate else make_sum([make_call(self.operation, *children)])
        if formula.is_too_deep:
            raise OverflowError("the formula nests too deep")
        return formula


class Minima(NamedTuple):
    """For each symbol, the minimum of an additive measure."""

    inside: dict[str, float]  # over derivations from the symbol
    outside: dict[str, float]  # over the contexts of the symbol in derivations from the start symbol


def make_number_rule(symbol: str, number: float, probability: float, size: int = 1) -> Rule:
    leaf = FREE_NUMBER if type(number) is Free else make_sum([make_term(number)])
    return Rule(symbol, "leaf", (), probability, leaf, size)


def make_variable_rule(symbol: str, name: str, probability: float) -> Rule:
    return Rule(symbol, "leaf", (), probability, make_sum([make_term(1.0, [make_variable(name)])]), 1)


def negate_terms(formula: Formula) -> list[Term]:
    """Negate the fixed coefficients. A free coefficient absorbs the sign."""
    return [
        t if type(t.coefficient) is Free else replace_coefficient(t, -t.coefficient) for t in formula.terms
    ]


def to_term(formula: Formula) -> Term:
    return formula.terms[0] if len(formula.terms) == 1 else make_power(formula)


# Enumeration divides by the same few formulas repeatedly, and never reads their parameters' values.
@lru_cache(maxsize=20_000)
def _invert_formula(formula: Formula) -> Term:
    return make_power(formula, -1.0)


def _multiply_pair(a: Term, b: Term) -> Formula:
    return make_sum([make_term(a.coefficient * b.coefficient, a.factors + b.factors)])


def _apply_exponent(base: Formula, exponent: Formula) -> Formula:
    number = to_number(exponent)
    return make_sum([make_call("pow", base, exponent) if number is None else make_power(base, number)])


OPERATIONS: dict[str, Callable[..., Formula]] = {
    "same": lambda a: a,
    "negate": lambda a: make_sum(negate_terms(a)),
    "add": lambda a, b: make_sum(a.terms + b.terms),
    "subtract": lambda a, b: make_sum([*a.terms, *negate_terms(b)]),
    "multiply": lambda a, b: _multiply_pair(to_term(a), to_term(b)),
    "divide": lambda a, b: _multiply_pair(to_term(a), _invert_formula(b)),
    "pow": _apply_exponent,
}


@dataclass(frozen=True, eq=False)
class RuleSet:
    """The first rule's symbol is the start symbol. A derivation is a list of rule indices, in preorder."""

    rules: tuple[Rule, ...]
    # Whether enumeration may use a formula that was derived from this symbol with this log probability.
    is_admissible: Callable[[str, Formula, float], bool] = lambda *_: True

    @property
    def start(self) -> str:
        return self.rules[0].symbol

    @cached_property
    def by_symbol(self) -> dict[str, list[int]]:
        """The indices of each symbol's rules."""
        indices: dict[str, list[int]] = {}
        for index, rule in enumerate(self.rules):
            indices.setdefault(rule.symbol, []).append(index)
        return indices

    def compute_minima(self, measure: Callable[[Rule], float]) -> Minima:
        inside = dict.fromkeys(self.by_symbol, math.inf)
        outside = inside | {self.start: 0}
        previous = None
        while previous != (inside, outside):
            previous = inside.copy(), outside.copy()
            for rule in self.rules:
                value = measure(rule) + sum(inside[child] for child in rule.children)
                inside[rule.symbol] = min(inside[rule.symbol], value)
                for child in rule.children if value < math.inf else ():
                    outside[child] = min(outside[child], outside[rule.symbol] + value - inside[child])
        return Minima(inside, outside)

    @cached_property
    def termination_probabilities(self) -> dict[str, float]:
        """The probability that a derivation from each symbol terminates: the least fixed point of q = g(q).

        Newton's method from zero converges to it, even for a critical grammar, where plain iteration stalls.
        """
        indices = {symbol: index for index, symbol in enumerate(self.by_symbol)}
        q = np.zeros(len(indices))
        for _ in range(MAX_NEWTON_ITERATIONS):
            residual, jacobian = -q, np.eye(len(indices))
            for rule in self.rules:
                row, columns = indices[rule.symbol], [indices[child] for child in rule.children]
                residual[row] += rule.probability * math.prod(q[columns])
                for i, column in enumerate(columns):
                    jacobian[row, column] -= rule.probability * math.prod(q[columns[:i] + columns[i + 1 :]])
            if np.abs(residual).max() < 1e-15:
                break
            q = np.minimum(q + np.linalg.solve(jacobian, residual), 1.0)
        return dict(zip(indices, q.tolist(), strict=True))

    @cached_property
    def conditional_probabilities(self) -> tuple[float, ...]:
        """Each rule's probability, given that the derivation terminates."""
        q = self.termination_probabilities
        return tuple(
            rule.probability * math.prod(q[child] for child in rule.children) / q[rule.symbol]
            for rule in self.rules
        )

    @cached_property
    def _cumulative_probabilities(self) -> dict[str, list[float]]:
        return {
            symbol: list(itertools.accumulate(self.conditional_probabilities[index] for index in indices))[
                :-1
            ]
            for symbol, indices in self.by_symbol.items()
        }

    def sample_derivation(self, rng: np.random.Generator, root: str | None = None) -> list[int]:
        """Sample a derivation from `root`, by default the start symbol, conditional on termination."""
        for _ in range(MAX_OVERLONG_DRAWS):
            derivation: list[int] = []
            stack = [root or self.start]
            while stack and len(derivation) < MAX_DERIVATION_LENGTH:
                symbol = stack.pop()
                choice = bisect.bisect(self._cumulative_probabilities[symbol], rng.random())
                derivation.append(self.by_symbol[symbol][choice])
                stack += reversed(self.rules[derivation[-1]].children)
            if not stack:
                return derivation
        raise InputError(f"The grammar's derivations need over {MAX_DERIVATION_LENGTH} steps. Shorten them.")

    def compute_log_probability(self, derivation: Sequence[int]) -> float:
        return sum(math.log(self.rules[index].probability) for index in derivation)

    def build_formula(self, derivation: Sequence[int]) -> Formula:
        stack: list[Formula] = []
        for index in reversed(derivation):
            rule = self.rules[index]
            stack.append(rule.apply(*[stack.pop() for _ in rule.children]))
        return stack[0]

    def compute_mass(self, max_size: int) -> float:
        """Compute a tight lower bound on the total probability of the derivations up to `max_size`."""
        mass = {symbol: np.zeros(max_size + 1) for symbol in self.by_symbol}  # by size
        for _ in range(10 * max_size):  # each pass adds deeper derivations
            for symbol, indices in reversed(self.by_symbol.items()):
                symbol_mass = np.zeros(max_size + 1)
                for rule in map(self.rules.__getitem__, indices):
                    rule_mass = np.array([0.0] * rule.size + [rule.probability])
                    for child in rule.children:
                        rule_mass = np.convolve(rule_mass, mass[child])
                    symbol_mass[: len(rule_mass)] += rule_mass[: max_size + 1]
                mass[symbol] = symbol_mass
        return float(mass[self.start].sum())
