"""The constructors of formulas. They normalize, so that `x*c`, `c*x` and `x/c` are equal nodes.

None of them changes a formula's value where it is defined, or renames a named parameter.
They raise one of `UNDEFINED_ERRORS` when a number in the result would not be real and finite.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter

from probgram.expression.operators import OPERATORS
from probgram.expression.tree import (
    BRACKET,
    CALL,
    FREE_MARK,
    NAMED_PARAMETER,
    NAMED_PARAMETER_MARK,
    VARIABLE,
    VARIABLE_MARK,
    Factor,
    Formula,
    Free,
    NamedPrior,
    Term,
    is_fixed_at,
    is_fixed_integer,
)

UNDEFINED_ERRORS = (ArithmeticError, ValueError)

# A term with no factors has this shape, which sorts last.
_NO_FACTORS = "~~"
_get_key = itemgetter(0)
_get_shape_and_key = itemgetter(1, 0)
_new_node = tuple.__new__  # twice as fast as a named tuple's constructor


def make_variable(name: str, power: float = 1.0) -> Factor:
    return _make_factor(_format_name_key(VARIABLE_MARK, name), VARIABLE, name, (), power)


def make_named_parameter(name: str, value: float = 1.0, prior: NamedPrior | None = None) -> Factor:
    """Make a fitted parameter. All occurrences of `name` in a formula are one parameter."""
    base = _format_name_key(NAMED_PARAMETER_MARK, name)
    return _make_factor(base, NAMED_PARAMETER, name, (), 1.0, value, prior)


def make_term(coefficient: float, factors: Sequence[Factor] = ()) -> Term:
    """Make the product of `coefficient` and `factors`, with equal bases merged."""
    if len(factors) > 1:
        factors = sorted(factors, key=_get_key)
        first = factors[0]
        for i, second in enumerate(factors[1:]):
            if first.name == second.name and (merged := _merge_factors(first, second)):
                return make_term(
                    coefficient * merged.coefficient, [*factors[:i], *merged.factors, *factors[i + 2 :]]
                )
            first = second
        shape = "*".join([factor.key for factor in factors])
    else:
        shape = factors[0].key if factors else _NO_FACTORS
    return _new_node(Term, (_format_number_key(coefficient) + shape, shape, coefficient, tuple(factors)))


def make_monomial(names: Iterable[str], powers: Iterable[float]) -> Term:
    return make_term(
        1.0, [make_variable(name, power) for name, power in zip(names, powers, strict=True) if power]
    )


def replace_coefficient(summand: Term, coefficient: float) -> Term:
    _, shape, _, factors = summand
    return _new_node(Term, (_format_number_key(coefficient) + shape, shape, coefficient, factors))


def scale_terms(terms: Iterable[Term], multiplier: float) -> list[Term]:
    """Multiply each term by `multiplier`. If that is free, each coefficient becomes a separate parameter."""
    return [replace_coefficient(summand, summand.coefficient * multiplier) for summand in terms]


def make_product(*terms: Term) -> Term:
    return make_term(math.prod([t.coefficient for t in terms]), [f for t in terms for f in t.factors])


def make_sum(terms: Iterable[Term]) -> Formula:
    """Make the sum of `terms`, with like terms merged and redundant brackets removed."""
    terms = _expand_brackets(terms)
    if len(terms) == 1 and terms[0].coefficient:
        return _new_node(Formula, (terms[0].key, tuple(terms)))
    terms.sort(key=_get_shape_and_key)
    kept: list[Term] = []
    last_shape = ""
    has_merged = False
    for summand in terms:
        shape = summand.shape
        if shape == last_shape and FREE_MARK not in shape:
            summand = replace_coefficient(summand, summand.coefficient + kept.pop().coefficient)
            has_merged = True
        if summand.coefficient or type(summand.coefficient) is Free:
            kept.append(summand)
            last_shape = shape
        elif has_merged:
            last_shape = kept[-1].shape if kept else ""
    if has_merged:  # a merged coefficient can make a bracket redundant, as in (x + a)/2 + (x + a)/2
        return make_sum(kept)
    return _new_node(Formula, ("+".join([summand.key for summand in kept]), tuple(kept)))


def make_power(base: Formula, power: float = 1.0) -> Term:
    """Make `base` to `power`, in a bracket if it needs one."""
    if is_fixed_at(power, 0):
        return ONE
    if (number := to_number(base)) is not None:
        return make_term(_compute_power(number, power))
    first_term = base.terms[0]
    if len(base.terms) == 1 and is_fixed_integer(power):
        products = [
            rebuild_factor(factor, factor.args, factor.power * power) for factor in first_term.factors
        ]
        return make_product(make_term(_compute_power(first_term.coefficient, power)), *products)
    if type(first_term.coefficient) is Free and all(type(t.coefficient) is Free for t in base.terms):
        scale, (normalized,) = _extract_scale((base,), keep_sign=not is_fixed_integer(power))
        normalized_power = make_power(normalized, power)
        return replace_coefficient(
            normalized_power, Free(math.pow(scale, power)) * normalized_power.coefficient
        )
    if len(base.terms) == len(first_term.factors) == 1 and first_term.coefficient == 1:
        factor = first_term.factors[0]
        if not _is_even(factor.power):
            return rebuild_factor(factor, factor.args, factor.power * power)
    if _is_even(power) and _has_negative_sign(base):
        base = make_sum(scale_terms(base.terms, -1.0))
    return make_term(1.0, [_make_factor(f"~({base.key})", BRACKET, "", (base,), power)])


def make_call(name: str, *args: Formula, power: float = 1.0) -> Term:
    """Make a call of the operator `name`, raised to `power`."""
    operator = OPERATORS[name]
    if is_fixed_at(power, 0):
        return ONE
    if name == "pow" and (exponent := to_number(args[1])) is not None:
        return make_power(make_sum([make_power(args[0], exponent)]), power)
    keys = ",".join([argument.key for argument in args])
    if VARIABLE_MARK not in keys and NAMED_PARAMETER_MARK not in keys:
        value = operator.evaluate(*map(to_number, args))
        return make_term(_compute_power(Free(value) if FREE_MARK in keys else float(value), power))
    if name == "exp":
        exponents = (
            [make_product(make_term(power), make_power(args[0]))]
            if type(power) is Free
            else scale_terms(args[0].terms, power)
        )
        return _make_exponential(make_sum(exponents))
    if name == "log":
        inner = _match_call(args[0].terms, "exp")
        if inner and is_fixed_at(args[0].terms[0].coefficient, 1):
            return make_power(inner, power)
    if operator.parity and _has_negative_sign(args[0]) and (operator.parity > 0 or is_fixed_integer(power)):
        negated = make_call(name, make_sum(scale_terms(args[0].terms, -1.0)), power=power)
        return replace_coefficient(negated, negated.coefficient * math.pow(operator.parity, power))
    if operator.arity > 1 and operator.degree:
        args = tuple(sorted(args, key=lambda argument: [t.shape for t in argument.terms] + [argument.key]))
    if operator.degree and all(type(t.coefficient) is Free for a in args for t in a.terms):
        scale, args = _extract_scale(args, keep_sign=True)
        multiplier = Free(math.pow(operator.evaluate(*[scale] * operator.arity), power))
        return make_product(make_term(multiplier), make_call(name, *args, power=power))
    return _make_raw_call(name, args, power)


def rebuild_factor(factor: Factor, args: Sequence[Formula], power: float) -> Term:
    """Make `factor` anew with `args` and `power`."""
    if factor.kind == BRACKET:
        return make_power(args[0], power)
    if factor.kind == CALL:
        return make_call(factor.name, *args, power=power)
    if is_fixed_at(power, 0):
        return ONE
    leaf = _make_factor(factor.base, factor.kind, factor.name, (), power, factor.value, factor.prior)
    return make_term(1.0, [leaf])


def make_clipped(formula: Formula, low: float, high: float) -> Formula:
    """Limit `formula` to the finite ones of these bounds. It stays as it is, with its parameters' order."""
    for name, bound in (("max", low), ("min", high)):
        if math.isfinite(bound):
            formula = make_sum([_make_raw_call(name, (make_sum([make_term(float(bound))]), formula), 1.0)])
    return formula


def to_number(formula: Formula) -> float | None:
    """Return the value of `formula` if it is only a number, else None."""
    if not formula.terms:
        return 0.0
    return None if formula.terms[0].factors else formula.terms[0].coefficient


def _make_factor(
    base: str,
    kind: int,
    name: str,
    args: tuple[Formula, ...],
    power: float,
    value: float = 0.0,
    prior: NamedPrior | None = None,
) -> Factor:
    key = f"{base}!{_format_number_key(power)}"
    return _new_node(Factor, (key, base, kind, name, args, power, value, prior))


def _make_raw_call(name: str, args: tuple[Formula, ...], power: float) -> Term:
    base = f"|{name}({','.join([argument.key for argument in args])})"
    return make_term(1.0, [_make_factor(base, CALL, name, args, power)])


def _extract_scale(sums: Sequence[Formula], keep_sign: bool) -> tuple[float, tuple[Formula, ...]]:
    """Return the first coefficient and `sums` divided by it. Fixing it at 1 removes a redundant parameter."""
    first_term = next(summand for formula in sums for summand in formula.terms)
    scale = abs(first_term.coefficient) if keep_sign else float(first_term.coefficient)
    return scale, tuple(
        make_sum(
            replace_coefficient(t, (float(t.coefficient) if t is first_term else t.coefficient) / scale)
            for t in f.terms
        )
        for f in sums
    )


def _make_exponential(exponent: Formula) -> Term:
    """Make exp(`exponent`), where exp(c + a*log(u) + v) becomes c*u**a*exp(v)."""
    kept = []
    products = []
    for summand in exponent.terms:
        if not summand.factors and (type(summand.coefficient) is Free or len(exponent.terms) == 1):
            products.append(make_term(_compute_power(math.e, summand.coefficient)))
        elif inner := _match_call([summand], "log"):
            products.append(make_power(inner, summand.coefficient))
        else:
            kept.append(summand)
    if products or not kept:
        return make_product(ONE, *products, *([_make_exponential(make_sum(kept))] if kept else []))
    return _make_raw_call("exp", (exponent,), 1.0)


def _match_call(terms: Sequence[Term], name: str) -> Formula | None:
    """Return the argument if `terms` are one number times a call of `name`."""
    if len(terms) == len(terms[0].factors) == 1:
        factor = terms[0].factors[0]
        if factor.function == name and is_fixed_at(factor.power, 1):
            return factor.args[0]
    return None


def _merge_factors(first: Factor, second: Factor) -> Term | None:
    if first.function == second.function == "exp":
        return _make_exponential(make_sum([*first.args[0].terms, *second.args[0].terms]))
    if first.base == second.base and FREE_MARK not in first.base:
        return rebuild_factor(first, first.args, first.power + second.power)
    return None


def _expand_brackets(terms: Iterable[Term]) -> list[Term]:
    """Expand each term that is only a bracket, unless several terms inside share its coefficient."""
    expanded = []
    for summand in terms:
        factors = summand.factors
        if len(factors) == 1 and factors[0].kind == BRACKET and is_fixed_at(factors[0].power, 1):
            inner = factors[0].args[0].terms
            if type(summand.coefficient) is Free:
                can_expand = sum(type(t.coefficient) is not Free for t in inner) == 1
            else:
                can_expand = abs(summand.coefficient) == 1
            if can_expand:
                expanded += _expand_brackets(scale_terms(inner, summand.coefficient))
                continue
        expanded.append(summand)
    return expanded


def _compute_power(base: float, power: float) -> float:
    value = math.pow(base, power)
    if type(base) is Free or type(power) is Free:
        return Free(value)
    if base and not value:  # (x/1000)**200 is not zero
        raise FloatingPointError("underflow")
    return value


def _is_even(power: float) -> bool:
    return is_fixed_integer(power) and power % 2 == 0


def _has_negative_sign(formula: Formula) -> bool:
    """Never true of both a sum and its negation, even when several terms have the first one's shape."""
    fixed_terms = [summand for summand in formula.terms if type(summand.coefficient) is not Free]
    return sum(summand.coefficient for summand in fixed_terms if summand.shape == fixed_terms[0].shape) < 0


def _format_number_key(number: float) -> str:
    return FREE_MARK if type(number) is Free else _format_fixed_key(number)


@lru_cache(maxsize=4096)
def _format_fixed_key(number: float) -> str:
    if not math.isfinite(number):
        raise OverflowError("a number in the formula is not finite")
    return f"{number:.14g}"


@lru_cache(maxsize=4096)
def _format_name_key(mark: str, name: str) -> str:
    return mark + (name if name.isidentifier() else "#" + name.encode(errors="surrogatepass").hex())


ONE = make_term(1.0)
