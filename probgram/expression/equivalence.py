"""One key for equivalent forms that the constructors keep distinct, such as `x*(y + z)` and `x*y + x*z`.

A formula with parameters is a family of functions. Its parts are evaluated at probe points,
where sums and products are plain arithmetic and any other function is an unrelated random vector:

    family = fixed + the span of the terms with only a free coefficient + the nonlinear terms

The first two are an affine space, which its nearest point to a probe identifies whatever its basis.
Equal keys mean equal families. The converse fails for identities of functions (sin² + cos² = 1),
and for some that move a parameter out of a bracket, such as (x + c)/(x + c) = 1 + c/(x + c).
Formulas that differ only where an input is negative, such as x**c and (x**2)**c, are different.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
)
from probgram.expression.probe_points import (
    ONES,
    ZEROS,
    Vector,
    add_vectors,
    generate_vector,
    hash_affine_space,
    hash_power_product,
    hash_text,
    is_in_span,
    is_well_scaled,
    multiply_vectors,
    raise_vector,
)
from probgram.expression.tree import (
    BRACKET,
    FREE_MARK,
    NAMED_PARAMETER_MARK,
    Factor,
    Formula,
    Free,
    Term,
    is_divisor,
    is_fixed_at,
    is_fixed_integer,
)

MAX_PARAMETER_COUNT = 12  # with more, spans would fill too many of the probe points' dimensions
MAX_CACHE_SIZE = 100_000  # terms, or factors


@dataclass(slots=True)
class NonlinearTerm:
    """A term with parameters inside its factors."""

    key: int
    values: Vector  # of the factors with no parameters
    is_free: bool  # whether its coefficient is
    bases: tuple[Vector, ...]  # raised to free powers
    other_keys: tuple[int, ...]  # the keys of the other factors


@dataclass(slots=True)
class FactorAnalysis:
    """At most one of the first three fields is set. With none, the factor is nonlinear."""

    simplified: Term | None = None  # the preferred equivalent form
    values: Vector | None = None  # if it has no parameters
    bases: tuple[Vector, ...] = ()  # if it is a product of their free powers
    # The results of `_analyze_nonlinear_factor` beside a fixed and a free coefficient, once computed.
    beside_fixed: tuple[int, Vector] | None = None
    beside_free: tuple[int, Vector] | None = None


# The fixed part, the spans and the nonlinear terms. A plain tuple is several times faster to create.
type Family = tuple[Vector | None, tuple[Vector, ...], tuple[NonlinearTerm, ...]]

_term_cache: dict[str, Family] = {}
_factor_cache: dict[str, FactorAnalysis] = {}


def compute_equivalence_key(formula: Formula) -> int:
    """Hash `formula` so that equivalent forms agree, in every process. Parameters' names are significant."""
    key = formula.key
    if NAMED_PARAMETER_MARK in key or key.count(FREE_MARK) > MAX_PARAMETER_COUNT:
        return hash_text(key)
    return _hash_family(_analyze_sum(formula))


def _hash_family(family: Family) -> int:
    fixed, spans, nonlinear = family
    if len(nonlinear) == 1:
        return hash((hash_affine_space(fixed, spans), nonlinear[0].key))
    return hash((hash_affine_space(fixed, spans), *sorted([summand.key for summand in nonlinear])))


def _analyze_sum(formula: Formula) -> Family:
    terms = formula.terms
    if len(terms) == 1:  # not cached, as most single terms do not recur
        return _term_cache.get(formula.key) or _analyze_term(terms[0])
    fixed: Vector | None = None
    spans: tuple[Vector, ...] = ()
    nonlinear: tuple[NonlinearTerm, ...] = ()
    for summand in terms:
        term_fixed, term_spans, term_nonlinear = _term_cache.get(summand.key) or _cache_term(summand)
        if term_fixed:
            fixed = add_vectors(fixed, term_fixed) if fixed else term_fixed
        spans += term_spans
        nonlinear += term_nonlinear
    return fixed, spans, nonlinear


def _cache_term(summand: Term) -> Family:
    if len(_term_cache) > MAX_CACHE_SIZE:
        _term_cache.clear()
    family = _term_cache[summand.key] = _analyze_term(summand)
    return family


def _analyze_term(summand: Term) -> Family:
    _, _, coefficient, factors = summand
    is_free = type(coefficient) is Free
    values = ONES if is_free else _evaluate_number(coefficient)
    bases: tuple[Vector, ...] = ()
    nonlinear_factors = []
    for factor in factors:
        analysis = _factor_cache.get(factor.key) or _cache_factor(factor)
        if analysis.values:
            values = multiply_vectors(values, analysis.values)
        elif analysis.bases:
            bases += analysis.bases
        elif analysis.simplified:
            others = [other for other in factors if other is not factor]
            return _analyze_sum(make_sum([make_product(make_term(coefficient, others), analysis.simplified)]))
        else:
            nonlinear_factors.append((factor, analysis))
    if not nonlinear_factors:
        if bases:
            return None, (), (_make_nonlinear_term(values, is_free, bases, ()),)
        return (None, (values,), ()) if is_free else (values, (), ())
    first = nonlinear_factors[0][0]
    if not bases and len(nonlinear_factors) == 1 and first.kind == BRACKET and is_fixed_at(first.power, 1):
        inner = _analyze_sum(first.args[0])
        if not is_free or _count_fixed_components(inner) <= 1:  # else several terms share the coefficient
            return _multiply_family(inner, values, is_free)
    other_keys = []
    for factor, analysis in nonlinear_factors:
        if is_free:
            result = analysis.beside_free = analysis.beside_free or _analyze_nonlinear_factor(factor, True)
        else:
            result = analysis.beside_fixed = analysis.beside_fixed or _analyze_nonlinear_factor(factor, False)
        other_keys.append(result[0])
        values = multiply_vectors(values, result[1])
    other_keys.sort()
    return None, (), (_make_nonlinear_term(values, is_free, bases, tuple(other_keys)),)


def _cache_factor(factor: Factor) -> FactorAnalysis:
    if factor.args and len(factor.args[0].terms) == 1 and (simplified := _simplify_factor(factor)):
        analysis = FactorAnalysis(simplified)
    elif FREE_MARK not in factor.key:
        analysis = FactorAnalysis(None, _evaluate_factor(factor))
    else:
        analysis = FactorAnalysis(None, None, _list_power_bases(factor) if type(factor.power) is Free else ())
    if len(_factor_cache) > MAX_CACHE_SIZE:
        _factor_cache.clear()
    _factor_cache[factor.key] = analysis
    return analysis


@lru_cache(maxsize=4096)
def _evaluate_number(number: float) -> Vector:
    if 1e-3 < abs(number) < 1e3:
        return ONES if number == 1 else Vector(number * ONES.values)
    return Vector(math.copysign(1, number) * generate_vector(f"{abs(number):.12g}").values)


def _evaluate_factor(factor: Factor) -> Vector:
    """Evaluate a factor whose base has no parameters. A free power is taken as 1."""
    power = 1.0 if type(factor.power) is Free else factor.power
    if factor.kind == BRACKET:
        inner = _analyze_sum(factor.args[0])
        name = str(_hash_family(inner))
        values = inner[0] or ZEROS
    else:
        name = _encode_base(factor)
        values = generate_vector(name)
    values = raise_vector(values, math.floor(power))
    if not power.is_integer():
        values = multiply_vectors(values, generate_vector(f"{name} {power % 1:.12f}"))
    return values if is_well_scaled(values) else generate_vector(f"{name} {power:.12g}")


def _encode_base(factor: Factor) -> str:
    return f"{factor.kind}{factor.name!a}{[_hash_family(_analyze_sum(argument)) for argument in factor.args]}"


def _simplify_factor(factor: Factor) -> Term | None:
    """Return the preferred equivalent form of a factor whose argument is one term, if it differs."""
    try:
        if factor.kind == BRACKET and is_divisor(factor):  # 1/sqrt(y/x) is sqrt(x/y)
            inverted = make_power(make_sum([make_power(factor.args[0], -1.0)]), -factor.power)
            return None if any(f.kind == BRACKET and is_divisor(f) for f in inverted.factors) else inverted
        return _expand_logarithm(factor) if factor.function == "log" else None
    except UNDEFINED_ERRORS:
        return None


def _expand_logarithm(factor: Factor) -> Term | None:
    """log(c*u) is c + log(u), and log(u**p) is p*log(u) unless p is even."""
    _, _, coefficient, factors = factor.args[0].terms[0]
    if type(coefficient) is Free:
        summands = [make_term(coefficient), make_call("log", make_sum([make_term(1.0, factors)]))]
    elif coefficient == len(factors) == 1 and not (
        is_fixed_integer(power := factors[0].power) and power % 2 == 0
    ):
        if is_fixed_at(power, 1):
            return None
        summands = [
            make_product(
                make_term(power),
                make_call("log", make_sum([rebuild_factor(factors[0], factors[0].args, 1.0)])),
            )
        ]
    else:
        return None
    return make_power(make_sum(summands), factor.power)


def _list_power_bases(factor: Factor) -> tuple[Vector, ...]:
    """List the bases if `factor` is a product of free powers of fixed bases, as (x*y**c)**c is."""
    if FREE_MARK not in factor.base:
        return (_evaluate_factor(factor),)
    if factor.kind != BRACKET:
        return ()
    fixed, spans, nonlinear = _analyze_sum(factor.args[0])
    if fixed or spans or len(nonlinear) > 1 or nonlinear[0].other_keys or nonlinear[0].is_free:
        return ()
    return (*nonlinear[0].bases, nonlinear[0].values)


def _analyze_nonlinear_factor(factor: Factor, is_free: bool) -> tuple[int, Vector]:
    """Return the key of a factor with parameters inside, and the values that were factored out of it."""
    if factor.kind == BRACKET and type(factor.power) is Free:
        reciprocal = make_sum([make_power(factor.args[0], -1.0)])
        key = min(_hash_family(_analyze_sum(factor.args[0])), _hash_family(_analyze_sum(reciprocal)))
        return hash((key,)), ONES
    if factor.kind != BRACKET or not is_fixed_integer(factor.power) or abs(factor.power) > 8:
        power = FREE_MARK if type(factor.power) is Free else f"{factor.power:.12g}"
        return hash_text(_encode_base(factor) + power), ONES
    # Divide by one part, and choose it by the result: then x + c*y, 1 + c*y/x and x/y + c all agree.
    fixed, spans, nonlinear = inner = _analyze_sum(factor.args[0])
    is_free = is_free and _count_fixed_components(inner) <= 1
    summands = [summand for summand in nonlinear if is_free or not summand.is_free]
    components = [fixed, *(spans if is_free else ()), *[t.values for t in summands if not t.bases]]
    # The values beside a free power differ between equivalent forms: x*x**c is x**c.
    components = components if any(components) else [summand.values for summand in summands]
    divisors = [c for c in components if c and is_well_scaled(c)] or [ONES]
    keys = [_hash_family(_multiply_family(inner, raise_vector(divisor, -1), is_free)) for divisor in divisors]
    key = min(keys)
    # Twice the power, because hash(-1) equals hash(-2).
    return hash((key, 2 * factor.power)), raise_vector(divisors[keys.index(key)], int(factor.power))


def _count_fixed_components(family: Family) -> int:
    fixed, spans, nonlinear = family
    is_fixed = fixed is not None and not is_in_span(fixed, spans)
    return is_fixed + sum([not summand.is_free for summand in nonlinear])


def _multiply_family(family: Family, values: Vector, is_free: bool) -> Family:
    """Multiply each component by `values`, and give it its own free coefficient if `is_free`."""
    fixed, spans, nonlinear = family
    fixed = fixed and multiply_vectors(fixed, values)
    spans = tuple([multiply_vectors(span, values) for span in spans])
    if is_free and fixed:
        spans += () if is_in_span(fixed, ()) else (fixed,)
        fixed = None
    products = [
        _make_nonlinear_term(multiply_vectors(t.values, values), t.is_free or is_free, t.bases, t.other_keys)
        for t in nonlinear
    ]
    return fixed, spans, tuple(products)


def _make_nonlinear_term(
    values: Vector, is_free: bool, bases: tuple[Vector, ...], other_keys: tuple[int, ...]
) -> NonlinearTerm:
    key = hash((hash_power_product(values, is_free, bases), other_keys))
    return NonlinearTerm(key, values, is_free, bases, other_keys)
