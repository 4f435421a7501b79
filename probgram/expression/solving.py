"""Solves an equation for one variable: by inverse functions, and where it is linear or quadratic."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from probgram.expression.constructors import (
    ONE,
    UNDEFINED_ERRORS,
    make_call,
    make_power,
    make_product,
    make_sum,
    make_term,
    scale_terms,
)
from probgram.expression.cursor import invert_term
from probgram.expression.tree import BRACKET, VARIABLE, Factor, Formula, Free, Term, is_fixed_integer

type Polynomial = dict[float, Formula]  # the coefficient of each power of the unknown

RATE_TOLERANCE = 0.05  # within which the rates of two exponentials are taken to be in a whole ratio
MAX_TERM_COUNT = 40  # of a coefficient, beyond which the solution would be of no use
_UNIT = make_sum([ONE])


class UnsolvableError(ValueError):
    """The equation has no solution in closed form that this module can find."""


def generate_solutions(left: Formula, right: Formula, name: str) -> Iterator[Formula]:
    """Yield a formula for `name` in `left` = `right`, for each branch. `right` counts as known throughout.

    Each copy of a free number becomes a separate parameter. A branch may be undefined, or no solution.
    """
    with contextlib.suppress(*UNDEFINED_ERRORS):
        unknown = _select_unknown(left, name)
        numerator, denominator = _expand_sum(left, unknown, name)
        equation = _add(numerator, _multiply(denominator, {0.0: _negate(right)}))
        for value in _generate_roots(equation):
            if unknown.kind == VARIABLE:
                yield value
                continue
            (argument,) = unknown.args
            invert = _INVERSES.get(unknown.function)
            for inner in [value] if unknown.kind == BRACKET else invert(value) if invert else []:
                yield from generate_solutions(argument, inner, name)


def _depends_on(factor: Factor, name: str) -> bool:
    return factor.name == name if factor.kind == VARIABLE else any(name in a.variables for a in factor.args)


def _select_unknown(formula: Formula, name: str) -> Factor:
    """Select the outermost base of which `formula` may be a ratio of polynomials."""
    factors = [f for summand in formula.terms for f in summand.factors if _depends_on(f, name)]
    if not factors:
        raise UnsolvableError(f"the formula does not have {name!r}")
    if len({factor.base for factor in factors}) == 1:
        return factors[0]
    if atoms := [f for f in factors if not (f.kind == BRACKET and is_fixed_integer(f.power))]:
        return atoms[0]
    return _select_unknown(make_sum(t for factor in factors for t in factor.args[0].terms), name)


def _expand_sum(formula: Formula, unknown: Factor, name: str) -> tuple[Polynomial, Polynomial]:
    """Return the numerator and the denominator of `formula`, as polynomials in the base of `unknown`."""
    total: Polynomial = {}
    common = {0.0: _UNIT}
    for summand in formula.terms:
        known = [factor for factor in summand.factors if not _depends_on(factor, name)]
        numerator, denominator = {0.0: make_sum([make_term(summand.coefficient, known)])}, {0.0: _UNIT}
        for factor in summand.factors:
            if factor in known:
                continue
            if (power := _match_power(factor, unknown)) is not None:
                numerator = _multiply(numerator, {power: _UNIT})
                continue
            if factor.kind != BRACKET or not is_fixed_integer(factor.power):
                raise UnsolvableError(f"{name!r} occurs in two kinds of factor")
            top, bottom = _expand_sum(factor.args[0], unknown, name)[:: 1 if factor.power > 0 else -1]
            for _ in range(int(abs(factor.power))):
                numerator, denominator = _multiply(numerator, top), _multiply(denominator, bottom)
        total = _add(_multiply(total, denominator), _multiply(numerator, common))
        common = _multiply(common, denominator)
    return total, common


def _match_power(factor: Factor, unknown: Factor) -> float | None:
    """Return the power of the base of `unknown` that `factor` is, or None."""
    if factor.function == unknown.function == "exp":
        terms, unknown_terms = factor.args[0].terms, unknown.args[0].terms
        if [t.shape for t in terms] != [t.shape for t in unknown_terms]:
            return None
        ratio = float(terms[0].coefficient) / float(unknown_terms[0].coefficient)
        return round(2 * ratio) / 2 if abs(round(2 * ratio) / 2 - ratio) < RATE_TOLERANCE else None
    return factor.power if factor.base == unknown.base else None


def _add(first: Polynomial, second: Polynomial) -> Polynomial:
    terms = defaultdict[float, list[Term]](list)
    for power, coefficient in (*first.items(), *second.items()):
        terms[power] += coefficient.terms
    return _collect_terms(terms)


def _multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    terms = defaultdict[float, list[Term]](list)
    for power, coefficient in first.items():
        for other_power, other in second.items():
            terms[power + other_power] += [make_product(a, b) for a in coefficient.terms for b in other.terms]
    return _collect_terms(terms)


def _collect_terms(terms: dict[float, list[Term]]) -> Polynomial:
    if any(len(summands) > MAX_TERM_COUNT for summands in terms.values()):
        raise UnsolvableError("the expanded equation is too long")
    return {power: total for power, summands in terms.items() if (total := make_sum(summands)).terms}


def _generate_roots(equation: Polynomial) -> Iterator[Formula]:
    """Solve an equation that is linear or quadratic in some power of the unknown."""
    if len(equation) not in (2, 3):
        return
    low, *middle, high = sorted(equation)
    step = (high + -low) / (len(middle) + 1)  # adding the negative keeps a free exponent free
    constant = _divide(equation[low], equation[high])
    if not middle:
        values = [_negate(constant)]
    elif math.isclose(middle[0] - low, step):
        half = make_sum(scale_terms(_divide(equation[middle[0]], equation[high]).terms, -0.5))
        root = make_power(make_sum([make_power(half, 2.0), *_negate(constant).terms]), 0.5)
        values = [make_sum([*half.terms, *scale_terms([root], sign)]) for sign in (1.0, -1.0)]
    else:
        return
    exponent = Free(1 / step) if type(step) is Free else 1 / step
    for value in values:
        if is_fixed_integer(exponent):
            yield make_sum([make_power(value, exponent)])
            continue
        is_odd = step % 2 == 1
        yield (root_value := make_sum([make_power(value, exponent)]))
        yield _negate(make_sum([make_power(_negate(value), exponent)]) if is_odd else root_value)


def _divide(numerator: Formula, denominator: Formula) -> Formula:
    return make_sum([make_product(make_power(numerator), invert_term(make_power(denominator)))])


def _negate(formula: Formula) -> Formula:
    return make_sum(scale_terms(formula.terms, -1.0))


def _call(name: str, argument: Formula, sign: float = 1.0, half_turns: int = 0) -> Formula:
    return make_sum([*scale_terms([make_call(name, argument)], sign), make_term(half_turns * math.pi)])


def _invert_tanh(value: Formula) -> list[Formula]:
    ratio = _divide(make_sum([ONE, *value.terms]), make_sum([ONE, *_negate(value).terms]))
    return [_call("log", ratio, 0.5)]


# The branches of each function's inverse, for arguments from about -pi to 2*pi.
_INVERSES: dict[str, Callable[[Formula], list[Formula]]] = {
    "exp": lambda v: [_call("log", v)],
    "log": lambda v: [_call("exp", v)],
    "sin": lambda v: [_call("asin", v), _call("asin", v, -1.0, 1)],
    "cos": lambda v: [_call("acos", v), _call("acos", v, -1.0), _call("acos", v, -1.0, 2)],
    "tan": lambda v: [_call("atan", v), _call("atan", v, 1.0, 1)],
    "asin": lambda v: [_call("sin", v)],
    "acos": lambda v: [_call("cos", v)],
    "atan": lambda v: [_call("tan", v)],
    "tanh": _invert_tanh,
    "abs": lambda v: [v, _negate(v)],
    "cbrt": lambda v: [make_sum([make_power(v, 3.0)])],
}
