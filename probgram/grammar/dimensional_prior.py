"""A prior weight that penalizes each dimensional mismatch in a formula.

No formula is excluded: a spring constant has a unit, and a constant that is 1 in the given units is hidden.
"""

import math
from collections.abc import Mapping, Sequence

from probgram.data.units import to_dimension_vectors
from probgram.expression.operators import OPERATORS
from probgram.expression.tree import BRACKET, VARIABLE, Factor, Formula, Free, Term
from probgram.grammar.rules import MAX_CACHE_SIZE

# A user who gives units has usually listed the relevant quantities, so few parameters need a unit.
LOG_WEIGHT_DIMENSIONED = math.log(1 / 30)  # per parameter that has a dimension
LOG_WEIGHT_MISMATCH = math.log(1e-6)  # per mismatch that no parameter absorbs

# A dimension vector of the data's units, or None if it depends on a fitted exponent.
Dimension = tuple[float, ...] | None
Analysis = tuple[Dimension, float]  # a subexpression's dimension and log weight


class DimensionalPrior:
    def __init__(self, units: Mapping[str, str], target: str) -> None:
        self._columns = {name: tuple(vector.tolist()) for name, vector in to_dimension_vectors(units).items()}
        self._target = self._columns.get(target)
        self._dimensionless = (0.0,) * len(next(iter(self._columns.values())))
        self._cache: dict[str, Analysis] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_cache": {}}

    def compute_log_weight(self, formula: Formula) -> float:
        """Return 0 if `formula`, which has no named parameters, balances with dimensionless numbers."""
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache.clear()
        return self._analyze_sum(formula.terms, self._target)[1]

    def _analyze_sum(self, terms: Sequence[Term], required: Dimension) -> Analysis:
        """Without a `required` dimension, the sum takes that of the term which minimizes the penalty."""
        parts = [(type(term.coefficient) is Free, *self._analyze_term(term)) for term in terms]
        inner_weight = sum(weight for _, _, weight in parts)
        choices = [required] if required else [actual for _, actual, _ in parts] or [self._dimensionless]
        weights = [sum(_weigh_mismatch(actual, c, is_free) for is_free, actual, _ in parts) for c in choices]
        return choices[weights.index(max(weights))], max(weights) + inner_weight

    def _analyze_term(self, term: Term) -> Analysis:
        if cached := self._cache.get(term.shape):
            return cached
        dimension: Dimension = self._dimensionless
        weight = 0.0
        for factor in term.factors:
            base, inner_weight = self._analyze_base(factor)
            weight += inner_weight
            if base is None or dimension is None:
                dimension = None
            elif type(factor.power) is not Free:
                dimension = tuple(a + factor.power * b for a, b in zip(dimension, base, strict=True))
            elif not _is_close(base, self._dimensionless):
                dimension = None
        return self._cache.setdefault(term.shape, (dimension, weight))

    def _analyze_base(self, factor: Factor) -> Analysis:
        if factor.kind == VARIABLE:
            return self._columns[factor.name], 0.0
        terms = [term for argument in factor.args for term in argument.terms]
        if factor.kind == BRACKET or OPERATORS[factor.name].is_homogeneous:
            dimension, weight = self._analyze_sum(terms, None)
            root = 1 if factor.kind == BRACKET else round(1 / OPERATORS[factor.name].degree)
            return dimension and tuple(power / root for power in dimension), weight
        if OPERATORS[factor.name].is_logarithm:  # log(x) stands for log(x/x0)
            dimension, weight = self._analyze_sum(terms, None)
            return self._dimensionless, weight + _weigh_mismatch(dimension, self._dimensionless, True)
        return self._dimensionless, self._analyze_sum(terms, self._dimensionless)[1]


def _weigh_mismatch(actual: Dimension, required: Dimension, is_free: bool) -> float:
    if actual is None or required is None:
        return LOG_WEIGHT_DIMENSIONED if is_free or required is None else LOG_WEIGHT_MISMATCH
    if is_free:  # a free coefficient absorbs the last component, the unit's scale, without a penalty
        return 0.0 if _is_close(actual[:-1], required[:-1]) else LOG_WEIGHT_DIMENSIONED
    return 0.0 if _is_close(actual, required) else LOG_WEIGHT_MISMATCH


def _is_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return math.dist(first, second) <= 1e-9
