"""The proposal distribution of new sums, terms and factors: its sampler and its log probability."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import accumulate
from random import Random
from typing import Any

from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, CALL, VARIABLE, Factor, Formula, Free, Term
from probgram.grammar.grammar import Grammar
from probgram.grammar.scientific import EXPONENTS, FIXED_COEFFICIENTS, P_FREE_COEFFICIENT, P_FREE_EXPONENT
from probgram.inference.mcmc import exact_constructors as exact

# Upper bounds on probabilities. A sum then has at most 0.6 inner sums on average, so sampling terminates.
MAX_P_NEXT_TERM = 0.3  # that a sum has one more term
MAX_P_NEXT_FACTOR = 0.4  # that a term has one more factor
MAX_P_NO_FACTORS = 0.3  # that a term is a number
MAX_P_ARGUMENTS = 0.25  # that a factor has arguments, times the largest arity
MIN_PROBABILITY = 0.05  # the lower bound on each of those
P_EMPTY_SUM = 0.002  # some grammars derive 0
EMPIRICAL_WEIGHT = 0.8  # the mixture weight of the frequencies in the examples
MAX_CACHED_TERMS = 5000


class Categorical:
    """A mixture of `base_weights` and the frequencies in `observed`, if there are any."""

    def __init__(self, base_weights: Mapping[Any, float], observed: Iterable[Hashable] = ()) -> None:
        counts = Counter(observed)
        total = sum(base_weights.values())
        weights = {value: (1 - EMPIRICAL_WEIGHT) * weight / total for value, weight in base_weights.items()}
        for value, count in counts.items():
            weights[value] = weights.get(value, 0.0) + EMPIRICAL_WEIGHT * count / counts.total()
        self._values = list(weights)
        self._cdf = list(accumulate(weights.values()))
        self._log_probs = {value: math.log(weight / self._cdf[-1]) for value, weight in weights.items()}

    def sample_value(self, rng: Random) -> Any:
        return self._values[bisect(self._cdf, rng.random() * self._cdf[-1], hi=len(self._cdf) - 1)]

    def log_prob(self, value: Any) -> float:
        return self._log_probs.get(value, -math.inf)


class NumberCategorical(Categorical):
    """Fixed numbers and the free parameter. Two numbers are equal here if they are in a formula's key."""

    def __init__(self, p_free: float, fixed: Mapping[float, float], observed: list[float]) -> None:
        weights = {"free": p_free} | {_make_key(number): (1 - p_free) * p for number, p in fixed.items()}
        super().__init__(weights, map(_make_key, observed))
        first_by_key = {_make_key(number): number for number in reversed([Free(1.0), *fixed, *observed])}
        self._values = [first_by_key[key] for key in self._values]

    def log_prob(self, value: float) -> float:
        return super().log_prob(_make_key(value))


class SubtreeProposal:
    """The scientific grammar's rules, with weights adapted to `examples` from the grammar being sampled.

    It need not match the prior: a formula outside the grammar is rejected.
    """

    def __init__(self, grammar: Grammar, examples: list[Formula]) -> None:
        self._term_cache: dict[str, float] = {}
        factors = [factor for formula in examples for factor in formula.iter_factors()]
        sums = examples + [argument for factor in factors for argument in factor.args]
        terms = [term for formula in sums for term in formula.terms]
        numbers = [term.coefficient for term in terms]
        self.coefficients = NumberCategorical(P_FREE_COEFFICIENT, FIXED_COEFFICIENTS, numbers)
        self.exponents = NumberCategorical(P_FREE_EXPONENT, EXPONENTS, [factor.power for factor in factors])
        self.variables = Categorical({(VARIABLE, name): 1.0 for name in grammar.names})
        wrappers = {(CALL, name): 1 / len(grammar.functions) for name in grammar.functions}
        wrappers[BRACKET, ""] = 1.0
        observed_wrappers = [exact.get_base(factor) for factor in factors if factor.args]
        self.wrappers = Categorical(wrappers, observed_wrappers)
        product_count = sum(bool(term.factors) for term in terms)
        self._p_next_term = _clip_frequency(len(terms) - len(sums), len(terms), MAX_P_NEXT_TERM)
        self._p_next_factor = _clip_frequency(len(factors) - product_count, len(factors), MAX_P_NEXT_FACTOR)
        self._p_no_factors = _clip_frequency(len(terms) - product_count, len(terms), MAX_P_NO_FACTORS)
        max_arity = max(map(get_arity, wrappers))
        self._p_arguments = _clip_frequency(len(observed_wrappers), len(factors), MAX_P_ARGUMENTS / max_arity)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_term_cache": {}}

    def sample_sum(self, rng: Random) -> Formula:
        count = _sample_count(rng, P_EMPTY_SUM, self._p_next_term)
        return exact.make_unmerged_sum([self.sample_term(rng) for _ in range(count)])

    def sample_term(self, rng: Random) -> Term:
        count = _sample_count(rng, self._p_no_factors, self._p_next_factor)
        coefficient = self.coefficients.sample_value(rng)
        return exact.make_unmerged_term(coefficient, [self.sample_factor(rng) for _ in range(count)])

    def sample_factor(self, rng: Random) -> Factor:
        base = (self.wrappers if rng.random() < self._p_arguments else self.variables).sample_value(rng)
        args = [self.sample_sum(rng) for _ in range(get_arity(base))]
        return exact.make_factor(base, args, self.exponents.sample_value(rng))

    def score_sum(self, formula: Formula) -> float:
        """Compute the log probability that `sample_sum` returns `formula`. Likewise for the next two."""
        log_prob = _score_count(len(formula.terms), P_EMPTY_SUM, self._p_next_term)
        log_prob += exact.compute_log_permutations(formula.terms)
        return log_prob + sum(map(self.score_term, formula.terms))

    def score_term(self, term: Term) -> float:
        if term.key not in self._term_cache:
            if len(self._term_cache) > MAX_CACHED_TERMS:
                self._term_cache.clear()
            log_prob = _score_count(len(term.factors), self._p_no_factors, self._p_next_factor)
            log_prob += exact.compute_log_permutations(term.factors)
            log_prob += self.coefficients.log_prob(term.coefficient)
            self._term_cache[term.key] = log_prob + sum(map(self.score_factor, term.factors))
        return self._term_cache[term.key]

    def score_factor(self, factor: Factor) -> float:
        base = exact.get_base(factor)
        log_exponent = self.exponents.log_prob(factor.power)
        if not factor.args:
            return math.log(1 - self._p_arguments) + self.variables.log_prob(base) + log_exponent
        log_arguments = exact.compute_log_permutations(factor.args) + sum(map(self.score_sum, factor.args))
        return math.log(self._p_arguments) + self.wrappers.log_prob(base) + log_exponent + log_arguments


def get_arity(base: exact.Base) -> int:
    return OPERATORS[base[1]].arity if base[0] == CALL else int(base[0] == BRACKET)


def _clip_frequency(count: int, total: int, max_probability: float) -> float:
    return min(max(count / max(total, 1), MIN_PROBABILITY), max_probability)


def _sample_count(rng: Random, p_zero: float, p_next: float) -> int:
    """Sample from a zero-modified geometric distribution."""
    count = 0 if rng.random() < p_zero else 1
    while count and rng.random() < p_next:
        count += 1
    return count


def _score_count(count: int, p_zero: float, p_next: float) -> float:
    return math.log((1 - p_zero) * (1 - p_next) * p_next ** (count - 1) if count else p_zero)


def _make_key(number: float) -> str:
    return "free" if type(number) is Free else f"{number:.14g}"
