"""The prior of Hajizadeh's thesis (2012, figure 2.1) in closed form. All productions are equally likely.

The grammar has no numbers, so `x**2` is derived as `x*x`, `2*x` as `x + x`, and `1` as `x/x`.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from probgram.expression.constructors import replace_coefficient
from probgram.expression.tree import (
    BRACKET,
    FREE_MARK,
    VARIABLE,
    Factor,
    Formula,
    Free,
    Term,
    is_divisor,
    is_fixed_integer,
)
from probgram.grammar.rule_parser import parse_rules
from probgram.grammar.rules import MAX_CACHE_SIZE, RuleSet, make_variable_rule

RULES = """
E -> F | -F | E + F | E - F
F -> T | F * T | F / T
T -> V | c | V^c | (E) | (E)^c
V -> x
"""
LOG_P_TERM = math.log(1 / 4)  # one production of E
LOG_P_FACTOR = math.log(1 / 3 * 1 / 5)  # one production of F and one of T
MAX_REPETITIONS = 10**6  # copies of x that derive an integer coefficient or exponent

# A derivation's log probability (real part) and its size with the preceding operator (imaginary part).
# Both are additive, and one complex addition is much faster than adding pairs.
Measure = complex
IMPOSSIBLE = complex(-math.inf, 0)
PARAMETER = complex(LOG_P_FACTOR, 2)


@dataclass(frozen=True)
class ArithmeticPrior:
    """The rules, log prior and size of `ArithmeticGrammar`."""

    names: tuple[str, ...]
    _term_cache: dict[str, Measure] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def rules(self) -> RuleSet:
        rules = [rule for rule in parse_rules(RULES).rules if rule.symbol != "V"]
        return RuleSet((*rules, *(make_variable_rule("V", name, 1 / len(self.names)) for name in self.names)))

    def log_prior(self, formula: Formula) -> float:
        return self._measure_sum(formula).real

    def compute_size(self, formula: Formula) -> int:
        return round(self._measure_sum(formula).imag)

    @cached_property
    def _variable(self) -> Measure:
        return complex(LOG_P_FACTOR - math.log(len(self.names)), 2)

    def _measure_sum(self, formula: Formula) -> Measure:
        if not formula.terms:
            return 2 * (LOG_P_TERM + self._variable) - 1j
        cache = self._term_cache
        if len(cache) > MAX_CACHE_SIZE:
            cache.clear()
        measure, has_plus = 0j, False
        for term in formula.terms:
            measure += cache.get(term.key) or cache.setdefault(
                term.key, LOG_P_TERM + self._measure_term(term)
            )
            has_plus = has_plus or term.coefficient > 0 or type(term.coefficient) is Free
        return measure - 1j if has_plus else measure  # a leading plus is not written

    def _measure_term(self, term: Term) -> Measure:
        measure = sum(map(self._measure_factor, term.factors), 0j)
        if measure.real == -math.inf:
            return IMPOSSIBLE
        has_only_divisors = all(map(is_divisor, term.factors))
        if type(term.coefficient) is Free:
            absorbing_factors = () if has_only_divisors else term.factors
            return measure + _select_best([PARAMETER, *map(self._measure_absorption, absorbing_factors)])
        ratio = Fraction(abs(term.coefficient)).limit_denominator(MAX_REPETITIONS)
        if ratio > MAX_REPETITIONS or not math.isclose(ratio, abs(term.coefficient), rel_tol=1e-13):
            return IMPOSSIBLE
        # 3*x/(2*y) is (x + x + x)/(y + y). A side with no variable gains one: from x/x, or a free power.
        powers = [factor.power for factor in term.factors if factor.kind == VARIABLE]
        has_free_power = any(type(power) is Free for power in powers)
        padding = self._variable if has_free_power else 2 * self._variable
        has_numerator = any(is_fixed_integer(power) and power > 0 for power in powers)
        has_denominator = any(is_fixed_integer(power) and power < 0 for power in powers)
        if has_only_divisors or (ratio.denominator > 1 and not has_denominator):
            measure += padding
            has_numerator = has_numerator or not has_free_power
        measure += self._measure_multiple(ratio.denominator)
        if ratio.numerator == 1:
            return measure
        bracketed = measure + self._measure_multiple(ratio.numerator) + (0 if has_numerator else padding)
        repeated = ratio.numerator * (LOG_P_TERM + measure) - LOG_P_TERM
        return bracketed if FREE_MARK in term.shape else _select_best([bracketed, repeated])

    def _measure_absorption(self, factor: Factor) -> Measure:
        """Measure the increment for writing c*(c + 1/x)**c as (c + c/x)**c."""
        if factor.kind == BRACKET and (type(factor.power) is Free or abs(factor.power) == 1):
            fixed = [term for term in factor.args[0].terms if type(term.coefficient) is not Free]
            if len(fixed) == 1 and all(map(is_divisor, fixed[0].factors)):
                return self._measure_term(replace_coefficient(fixed[0], Free(1))) - self._measure_term(
                    fixed[0]
                )
        return IMPOSSIBLE

    def _measure_multiple(self, count: int) -> Measure:
        """Measure the increment for writing (x + x + ...) in place of x."""
        return LOG_P_FACTOR + count * (LOG_P_TERM + self._variable) - self._variable if count > 1 else 0j

    def _measure_factor(self, factor: Factor) -> Measure:
        if factor.kind == BRACKET:
            base = LOG_P_FACTOR + 1j + self._measure_sum(factor.args[0])
        elif factor.kind == VARIABLE and factor.name in self.names:
            base = self._variable
        else:
            return IMPOSSIBLE
        if type(factor.power) is Free:
            return base + 2j
        # Each copy of a bracket would have its own parameters.
        is_repeatable = abs(factor.power) == 1 or (
            is_fixed_integer(factor.power) and FREE_MARK not in factor.base
        )
        is_possible = is_repeatable and abs(factor.power) <= MAX_REPETITIONS and base.real > -math.inf
        return abs(factor.power) * base if is_possible else IMPOSSIBLE


def _select_best(measures: list[Measure]) -> Measure:
    """Combine the highest log probability with the smallest size."""
    possible = [measure for measure in measures if measure.real > -math.inf]
    return complex(max(measure.real for measure in possible), min(measure.imag for measure in possible))
