"""Converts formulas to and from SymPy expressions. Symbols are constructed, never parsed from text."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import sympy

from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_call,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.definitions import inline_definitions
from probgram.expression.exact_numbers import find_exact_number
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_parameter_values, index_parameters
from probgram.expression.tree import BRACKET, NAMED_PARAMETER, VARIABLE, Factor, Formula, Free
from probgram.runtime.errors import InputError

# The largest |log| of a number that SymPy may factor out of a power or an exponential. What remains
# is as far from the result, so it could overflow in floating point.
MAX_LOG_EXTRACTED_FACTOR = 50
_OPERATOR_NAMES = {operator.get_export_name("sympy"): name for name, operator in OPERATORS.items()}


class Held(sympy.UnevaluatedExpr):
    """An UnevaluatedExpr that supports `diff`, and that becomes a number when `subs` leaves no symbol."""

    is_commutative = True

    def __new__(cls, content: sympy.Expr, **options: Any) -> sympy.Expr:
        return super().__new__(cls, content, **options) if content.free_symbols else content

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return self.args[0].diff(symbol)


def to_sympy(formula: Formula, constants: Sequence[sympy.Expr] | None = None) -> sympy.Expr:
    """Convert `formula`, with `constants` in place of its parameter vector; by default the fitted values."""
    if constants is None:
        constants = [sympy.Float(float(value)) for value in get_parameter_values(formula)]
    inlined = inline_definitions(index_parameters(formula))
    try:
        expression = _convert_sum(inlined, constants)
    except UNDEFINED_ERRORS:
        expression = sympy.nan
    if expression.has(sympy.nan, sympy.zoo):
        raise InputError("A part of this formula is not a finite number, so it cannot be exported.")
    return expression


def from_sympy(expression: sympy.Expr, variable_names: Mapping[sympy.Symbol, str]) -> Formula:
    """Convert `expression`. Each Float becomes a named parameter, which the constructors leave as it is."""
    if expression.is_Symbol:
        return make_sum([make_term(1.0, [make_variable(variable_names[expression])])])
    if expression.is_Float:
        return make_sum([make_term(1.0, [make_named_parameter(repr(float(expression)), float(expression))])])
    if not expression.args:
        return make_sum([make_term(float(expression))])
    args = [from_sympy(argument, variable_names) for argument in expression.args]
    if expression.is_Add:
        return make_sum(summand for argument in args for summand in argument.terms)
    if expression.is_Mul:
        return make_sum([make_product(*map(make_power, args))])
    name = "pow" if expression.is_Pow else _OPERATOR_NAMES[type(expression).__name__]
    if len(args) == 1:
        return make_sum([make_call(name, *args)])
    return reduce(lambda left, right: make_sum([make_call(name, left, right)]), args)


def _convert_sum(formula: Formula, parameters: Sequence[sympy.Expr]) -> sympy.Expr:
    summands = []
    for summand in formula.terms:
        factors = [
            _make_power(_convert_base(factor, parameters), _convert_number(factor.power, parameters))
            for factor in summand.factors
        ]
        summands.append(sympy.Mul(_convert_number(summand.coefficient, parameters), *factors))
    return sympy.Add(*summands)


def _convert_base(factor: Factor, parameters: Sequence[sympy.Expr]) -> sympy.Expr:
    if factor.kind == VARIABLE:
        return sympy.Symbol(factor.name)
    if factor.kind == NAMED_PARAMETER:
        return parameters[int(factor.value)]
    args = [_convert_sum(argument, parameters) for argument in factor.args]
    if factor.kind == BRACKET:
        return args[0]
    match factor.name:  # the operators that SymPy lacks, or rewrites unsafely
        case "exp" if abs(args[0].as_coeff_Add()[0]) > MAX_LOG_EXTRACTED_FACTOR:
            return sympy.exp(Held(args[0]))
        case "pow":
            return _make_power(*args)
        case "log10":
            return sympy.log(args[0]) / sympy.log(10)
        case "heaviside":  # SymPy's own cannot be differentiated to an ordinary function
            return (1 + sympy.sign(args[0], evaluate=False)) / 2
        case "cbrt":
            return _make_real_cube_root(args[0])
    # SymPy's evaluation assumes complex arguments, and gives forms such as exp(re(x)).
    return getattr(sympy, OPERATORS[factor.name].get_export_name("sympy"))(*args, evaluate=False)


def _convert_number(number: float, parameters: Sequence[sympy.Expr]) -> sympy.Expr:
    if type(number) is Free:
        return parameters[int(number)]
    exact = find_exact_number(abs(number))
    if exact is None:
        return sympy.Float(number)
    magnitude = sympy.Rational(exact.numerator, exact.denominator) * sympy.pi**exact.pi_power
    return (-1 if number < 0 else 1) * (sympy.sqrt(magnitude) if exact.is_square_root else magnitude)


def _make_power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """Make base**exponent, and hold `base` if SymPy's simplification would change the result."""
    if exponent == 1:
        return base
    power = base**exponent
    extracted = abs(power.as_coeff_Mul()[0])  # K**-m of (x/K)**m
    is_in_range = math.exp(-MAX_LOG_EXTRACTED_FACTOR) < extracted < math.exp(MAX_LOG_EXTRACTED_FACTOR)
    inner_exponents = [factor.exp for factor in sympy.Mul.make_args(base) if factor.is_Pow]
    # sqrt(x)**2 is undefined for a negative x, which x is not.
    cancels_root = any(_is_integer(inner * exponent) and not _is_integer(inner) for inner in inner_exponents)
    return power if is_in_range and not cancels_root else Held(base) ** exponent


def _is_integer(exponent: sympy.Expr) -> bool:
    return bool(exponent.is_Number) and float(exponent).is_integer()


def _make_real_cube_root(radicand: sympy.Expr) -> sympy.Expr:
    """Make the real cube root. SymPy's own is complex for a negative `radicand`."""
    real_symbols = {symbol: sympy.Dummy(nonzero=True) for symbol in radicand.free_symbols}
    if radicand.xreplace(real_symbols).is_nonnegative:
        return sympy.cbrt(radicand)
    root = sympy.cbrt(sympy.Abs(radicand, evaluate=False), evaluate=False)
    return sympy.sign(radicand, evaluate=False) * root
