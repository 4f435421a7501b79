"""The default prior in closed form: sums of products, with functions and with free or fixed numbers.

    Sum     -> Term | Term + Sum
    Term    -> Number | Coefficient * Product
    Product -> Factor | Factor * Product
    Factor  -> Base ^ Exponent
    Base    -> Variable | (Sum) | Function(Sum)

The weights are round numbers, each with its reason. A sum contains 0.6 inner sums on average, so
every derivation terminates. Names that start with P_ are probabilities.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from probgram.expression.constructors import make_sum, make_term, make_variable
from probgram.expression.exact_numbers import ExactNumber
from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, CALL, VARIABLE, Factor, Formula, Free, Term, is_divisor
from probgram.grammar.rules import MAX_CACHE_SIZE


class NumberPrior(NamedTuple):
    p_number: float  # that a term is only a number
    p_free: float  # the probability that such a number is fitted


P_NEXT_TERM = 0.3
P_NEXT_FACTOR = 0.5  # laws multiply more often than they add
UNBRACKETED = NumberPrior(0.2, 0.9)  # a lone number is an offset in the user's units,
BRACKETED = NumberPrior(0.3, 0.5)  # but in a bracket it is often the 1 of a correction
BASES = {VARIABLE: 0.75, BRACKET: 0.125, CALL: 0.125}

P_FREE_EXPONENT = 0.05
# A variable's fixed exponents. Most quantities multiply or divide; squares and roots follow.
EXPONENTS = {1.0: 0.45, -1.0: 0.2, 2.0: 0.1, -2.0: 0.05, 0.5: 0.04, -0.5: 0.03, 3.0: 0.015, -3.0: 0.015}
EXPONENTS |= {sign * power: 0.006 for power in (4.0, 1.5) for sign in (1, -1)}
EXPONENTS |= {sign * p: 0.013 / 7 for p in (5, 6, 2.5, 1 / 3, 2 / 3, 1 / 4, 3 / 4) for sign in (1.0, -1.0)}
# A function seldom has an exponent, and a sum is bracketed mostly as a divisor or under a root.
EXPONENT_OVERRIDES = {
    CALL: {1.0: 0.75, 2.0: 0.1},
    BRACKET: {1.0: 0.25, -1.0: 0.25, 2.0: 0.1, 0.5: 0.1, -0.5: 0.1},
}
LEADING_DIVISOR_WEIGHT = 0.05  # of a product's first factor in a bracket: nested fractions are avoided

P_FREE_COEFFICIENT = 0.45
P_NEGATIVE_COEFFICIENT = 0.3  # given that it is fixed
P_NEGATIVE_NUMBER = 0.25  # the same for a lone number: lower, as 1 - u is preferred to 1/u - 1
P_UNIT_MAGNITUDE = 0.8  # that a fixed number is 1 or -1
# Other fixed magnitudes are p/q times a power of pi, from circles, spheres and Gaussian integrals.
SMALL_INTEGERS = (1, 2, 3, 4, 5, 6, 8, 10)
# The weight of each (power of pi, whether the number is under a square root).
PI_WEIGHTS = {(0, False): 0.67, (1, False): 0.12, (-1, False): 0.12, (2, False): 0.01, (-2, False): 0.01}
PI_WEIGHTS |= {(0, True): 0.01, (1, True): 0.03, (-1, True): 0.03}
MIN_CUTOFF_SIZE = 7  # a smaller `max_size` gets the `min_log_prior` of this size


def _normalize_weights[Key](weights: Mapping[Key, float], mass: float = 1.0) -> dict[Key, float]:
    weight_sum = sum(weights.values())
    return {key: mass * weight / weight_sum for key, weight in weights.items()}


def _tabulate_magnitudes() -> dict[float, float]:
    """Tabulate the probability of each fixed magnitude, which decreases with its integers."""
    fractions = [(p, q) for p in SMALL_INTEGERS for q in SMALL_INTEGERS if math.gcd(p, q) == 1]
    weights = {
        ExactNumber(p, q, pi_power, under_root).value: weight / (p * q) ** 1.5
        for (pi_power, under_root), weight in PI_WEIGHTS.items()
        for p, q in fractions
        if p * q <= (3 if under_root else 24) and (p * q > 1 or pi_power)
    }
    return {1.0: P_UNIT_MAGNITUDE} | _normalize_weights(weights, 1 - P_UNIT_MAGNITUDE)


def _tabulate_exponents(overrides: Mapping[float, float]) -> list[tuple[float, float]]:
    """Divide the mass that `overrides` leave among the other exponents, in a variable's proportions."""
    others = [(Free(1.0), P_FREE_EXPONENT), *(item for item in EXPONENTS.items() if item[0] not in overrides)]
    scale = (1 - sum(overrides.values())) / sum(weight for _, weight in others)
    return [*overrides.items(), *((power, scale * weight) for power, weight in others)]


def _make_exponent_key(power: float) -> str:
    return "free" if type(power) is Free else f"{power:.12g}"


FIXED_MAGNITUDES = _tabulate_magnitudes()
FIXED_COEFFICIENTS = {
    sign * magnitude: p_sign * p_magnitude
    for magnitude, p_magnitude in FIXED_MAGNITUDES.items()
    for sign, p_sign in ((1.0, 1 - P_NEGATIVE_COEFFICIENT), (-1.0, P_NEGATIVE_COEFFICIENT))
}
EXPONENTS_BY_KIND = {kind: _tabulate_exponents(EXPONENT_OVERRIDES.get(kind, {})) for kind in BASES}
_LOG_P_MAGNITUDE = {f"{magnitude:.12g}": math.log(p) for magnitude, p in FIXED_MAGNITUDES.items()}
_LOG_P_EXPONENT = {
    (kind, _make_exponent_key(power)): math.log(p) for kind in BASES for power, p in EXPONENTS_BY_KIND[kind]
}


@dataclass(frozen=True)
class ScientificPrior:
    """The log prior of `ScientificGrammar`."""

    names: tuple[str, ...]
    functions: tuple[str, ...] = ()
    _term_cache: dict[str, float] = field(default_factory=dict, init=False, repr=False, compare=False)
    _factor_cache: dict[str, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    def log_prior(self, formula: Formula) -> float:
        if not formula.terms:
            return -math.inf
        cache = self._term_cache
        if len(cache) > MAX_CACHE_SIZE:
            cache.clear()
            self._factor_cache.clear()
        log_prior = math.log((1 - P_NEXT_TERM) / P_NEXT_TERM)
        for summand in formula.terms:
            log_prior += cache.get(summand.key) or cache.setdefault(summand.key, self._score_term(summand))
        return log_prior

    def compute_min_log_prior(self, max_size: int) -> float:
        """Compute the enumeration's cutoff: the log prior of x - y - z - ... of size `max_size`.

        With its fixed numbers and nested functions, the grammar has tens of millions of formulas of size 7.
        """
        first = make_sum([make_term(1.0, [make_variable(self.names[0])])])
        increment = self._score_term(make_term(-1.0, first.terms[0].factors))
        return self.log_prior(first) + (max(max_size, MIN_CUTOFF_SIZE) - 1) / 2 * increment - 1e-6

    @cached_property
    def bases(self) -> dict[tuple[int, str], float]:
        """The probability of each (kind, name) of base."""
        calls = {(CALL, name): OPERATORS[name].weight for name in self.functions}
        variables = {(VARIABLE, name): BASES[VARIABLE] / len(self.names) for name in self.names}
        return _normalize_weights(
            variables | {(BRACKET, ""): BASES[BRACKET]} | _normalize_weights(calls, BASES[CALL])
        )

    @cached_property
    def leading_weights(self) -> tuple[float, float]:
        """The relative weights of a multiplier and of a divisor as a product's first factor in a bracket."""
        p_divisor = sum(
            p_base * p_exponent
            for (kind, _), p_base in self.bases.items()
            for power, p_exponent in EXPONENTS_BY_KIND[kind]
            if power < 0
        )
        normalizer = 1 - p_divisor * (1 - LEADING_DIVISOR_WEIGHT)
        return 1 / normalizer, LEADING_DIVISOR_WEIGHT / normalizer

    def score_inner_sum(self, factor: Factor, inner: Formula) -> float:
        """Compute the log probability of `inner` as the content or an argument of `factor`."""
        ratios = map(self._compute_bracket_ratio, inner.terms) if factor.kind == BRACKET else ()
        return self.log_prior(inner) + sum(map(math.log, ratios))

    def _score_term(self, summand: Term) -> float:
        p_number, coefficient = UNBRACKETED.p_number, summand.coefficient
        if not summand.factors:
            log_prior = math.log(P_NEXT_TERM * p_number)
            return log_prior + _score_number(coefficient, UNBRACKETED.p_free, P_NEGATIVE_NUMBER)
        log_prior = math.log(P_NEXT_TERM * (1 - p_number) * (1 - P_NEXT_FACTOR) / P_NEXT_FACTOR)
        cache = self._factor_cache
        for factor in summand.factors:
            log_prior += cache.get(factor.key) or cache.setdefault(factor.key, self._score_factor(factor))
        return log_prior + _score_number(coefficient, P_FREE_COEFFICIENT, P_NEGATIVE_COEFFICIENT)

    def _score_factor(self, factor: Factor) -> float:
        if (p_base := self.bases.get((factor.kind, factor.name))) is None:
            return -math.inf
        log_prior = math.log(P_NEXT_FACTOR * p_base)
        log_prior += sum(self.score_inner_sum(factor, inner) for inner in factor.args)
        return log_prior + _LOG_P_EXPONENT.get((factor.kind, _make_exponent_key(factor.power)), -math.inf)

    def _compute_bracket_ratio(self, summand: Term) -> float:
        """Compute the ratio of a term's probability in a bracket to its probability elsewhere."""
        inner, outer = BRACKETED, UNBRACKETED
        if summand.factors:
            weight = self.leading_weights[all(map(is_divisor, summand.factors))]
            return weight * (1 - inner.p_number) / (1 - outer.p_number)
        if type(summand.coefficient) is Free:
            return inner.p_number * inner.p_free / (outer.p_number * outer.p_free)
        return inner.p_number * (1 - inner.p_free) / (outer.p_number * (1 - outer.p_free))


def get_number_prior(factor: Factor) -> NumberPrior:
    """Return the prior of a lone number in an inner sum of `factor`."""
    return BRACKETED if factor.kind == BRACKET else UNBRACKETED


def _score_number(number: float, p_free: float, p_negative: float) -> float:
    if type(number) is Free:
        return math.log(p_free)
    p_sign = p_negative if number < 0 else 1 - p_negative
    return math.log((1 - p_free) * p_sign) + _LOG_P_MAGNITUDE.get(f"{abs(number):.12g}", -math.inf)
