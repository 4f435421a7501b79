"""Prints formulas as text in conventional notation: `m*v/sqrt(1 - v**2/c**2)`."""

import itertools
import keyword
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from probgram.data.indicators import Indicator
from probgram.expression.exact_numbers import find_exact_number
from probgram.expression.operators import get_call_name
from probgram.expression.parameters import get_named_parameters, index_parameters
from probgram.expression.tokens import BACKTICKED_PATTERN, WORD_PATTERN, add_backticks
from probgram.expression.tree import (
    BRACKET,
    NAMED_PARAMETER,
    VARIABLE,
    VARIABLE_MARK,
    Factor,
    Formula,
    Free,
    Term,
    is_divisor,
    is_fixed_at,
    is_fixed_integer,
)

Ratio = tuple[list[str], list[str]]  # the printed factors of a numerator and of a denominator


def format_with_values(formula: Formula, digits: int = 17) -> str:
    """Format `formula` with its parameters' values, to `digits` significant digits."""
    return TextPrinter(lambda value: format_decimal(value, digits)).format_sum(extract_signs(formula))


def format_with_names(formula: Formula, columns: Collection[str] = ()) -> str:
    """Format `formula` with a name for each parameter. Generated names differ from `columns`."""
    names = get_parameter_names(formula, columns)
    printer = TextPrinter(lambda index: quote_name(names[int(index)]), uses_names=True)
    return printer.format_sum(index_parameters(formula))


class _FormulaWithColumns(Formula):
    columns: Collection[str] = ()

    def __str__(self) -> str:
        return format_with_names(self, self.columns)


def reserve_column_names(formulas: list[Formula], columns: Collection[str]) -> list[Formula]:
    """Return equal formulas whose str() names no parameter after one of `columns`, even an unused one."""
    if not any(re.fullmatch(r"c\d+", name) for name in columns):
        return formulas
    copies = [_FormulaWithColumns(*formula) for formula in formulas]
    for copy in copies:
        copy.columns = columns
    return list(copies)


def get_parameter_names(formula: Formula, columns: Collection[str] = ()) -> list[str]:
    """Return the name of each entry of the parameter vector. Generated names count up in printing order."""
    names = dict(enumerate(get_named_parameters(formula)))
    reserved = {*columns, *formula.variables, *names.values()}
    unused_names = (name for i in itertools.count(1) if (name := f"c{i}") not in reserved)

    def assign_name(index: float) -> str:
        names[int(index)] = next(unused_names)
        return ""

    TextPrinter(assign_name, uses_names=True).format_sum(index_parameters(formula))
    return [names[index] for index in range(len(names))]


def choose_unused_name(name: str, reserved: Collection[str]) -> str:
    """Append "_" to `name` until it is not `reserved`."""
    return choose_unused_name(name + "_", reserved) if name in reserved else name


def quote_name(name: str) -> str:
    """Return `name`, in backticks unless the parser reads it without them."""
    if indicator := Indicator.from_name(name):
        return indicator.format_comparison(quote_name)
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)
    return (
        name
        if is_plain and name not in ("pi", "π") and re.fullmatch(WORD_PATTERN, name)
        else add_backticks(name)
    )


def format_decimal(number: float, digits: int = 17) -> str:
    """Return the shortest text for `number` rounded to `digits` significant digits."""
    rounded = float(f"{number:.{digits}g}")
    if 1e6 <= abs(rounded) < 1e16 and digits < 17:
        return f"{rounded:.{digits}g}".replace("e+0", "e").replace("e+", "e")
    return repr(rounded).removesuffix(".0").replace("e+", "e").replace("e-0", "e-")


def extract_signs(formula: Formula) -> Formula:
    """Move each named parameter's sign to its term's coefficient, so that x + (-2) prints as x - 2."""
    terms = []
    for term in formula.terms:
        coefficient = term.coefficient
        factors = []
        for factor in term.factors:
            if factor.kind == NAMED_PARAMETER and factor.value < 0 and is_fixed_integer(factor.power):
                coefficient *= (-1) ** int(factor.power % 2)
                factor = factor._replace(value=-factor.value)
            factors.append(factor._replace(args=tuple(map(extract_signs, factor.args))))
        terms.append(term._replace(coefficient=coefficient, factors=tuple(factors)))
    return formula._replace(terms=tuple(terms))


@dataclass(frozen=True)
class TextPrinter:
    """The printer for plain text, and the base class of those for LaTeX and source code."""

    format_parameter: Callable[[float], str]  # formats the magnitude of a fitted value
    uses_names: bool = False  # whether named parameters print as their names
    pi_powers: ClassVar[tuple[str, str]] = ("pi", "pi**{}")

    def format_sum(self, formula: Formula, in_bracket: bool = False) -> str:
        if not formula.terms:
            return "0"
        terms = sorted(formula.terms, key=lambda term: _get_sort_key(term, in_bracket))
        # Start with a positive term if there is one: 1 - x, not -x + 1.
        first_positive = next((i for i, term in enumerate(terms) if term.coefficient >= 0), 0)
        terms.insert(0, terms.pop(first_positive))
        signed = "".join(
            (" - " if term.coefficient < 0 else " + ") + self.format_term(term) for term in terms
        )
        return ("-" if terms[0].coefficient < 0 else "") + signed[len(" + ") :]

    def format_term(self, term: Term) -> str:
        """Format `term` without its sign."""
        numerator, denominator = self.split_number(term.coefficient)
        factors = sorted(term.factors, key=_get_factor_sort_key)
        numerator += [self.format_factor(f, f.power) for f in factors if not is_divisor(f)]
        denominator += [self.format_factor(f, -f.power) for f in term.factors if is_divisor(f)]
        return self.format_ratio(numerator, denominator)

    def format_factor(self, factor: Factor, power: float) -> str:
        if is_fixed_at(power, 0.5):
            is_bracket = factor.kind == BRACKET
            return (
                f"sqrt({self.format_sum(factor.args[0], True) if is_bracket else self.format_base(factor)})"
            )
        base = self.format_base(_orient_square(factor))
        if is_fixed_at(power, 1):
            return base
        return (
            f"{f'({base})' if factor.function == 'pow' else base}**{parenthesize(self.format_number(power))}"
        )

    def format_base(self, factor: Factor) -> str:
        if factor.kind == NAMED_PARAMETER and not self.uses_names:
            magnitude = self.format_parameter(abs(factor.value))
            return f"(-{magnitude})" if factor.value < 0 else magnitude
        if factor.kind in (VARIABLE, NAMED_PARAMETER):
            return quote_name(factor.name)
        args = [self.format_sum(argument, factor.name in ("", "pow")) for argument in factor.args]
        if factor.name == "pow":
            return "**".join(map(parenthesize, args))
        return f"{get_call_name(factor.name)}({', '.join(args)})"

    def format_number(self, number: float) -> str:
        return ("-" if number < 0 else "") + self.format_ratio(*self.split_number(number))

    def split_number(self, number: float) -> Ratio:
        """Split the magnitude of a coefficient or exponent into numerator and denominator."""
        if type(number) is Free:
            return [self.format_parameter(abs(number))], []
        exact = find_exact_number(abs(number))
        if exact is None:
            return self.split_decimal(abs(number))
        numerator, denominator = ([str(n)] if n != 1 else [] for n in (exact.numerator, exact.denominator))
        if exact.pi_power:
            pi = (
                self.pi_powers[0]
                if abs(exact.pi_power) == 1
                else self.pi_powers[1].format(abs(exact.pi_power))
            )
            (numerator if exact.pi_power > 0 else denominator).append(pi)
        return self.split_root(numerator, denominator) if exact.is_square_root else (numerator, denominator)

    def split_decimal(self, magnitude: float) -> Ratio:
        """Put `magnitude` in the denominator if its reciprocal is the short decimal, as in x/8.314."""
        divisor = float(f"{1 / magnitude:.10g}") if 1e-300 < magnitude < 1e300 else math.inf
        is_reciprocal = 1 / divisor == magnitude != float(f"{magnitude:.12g}")
        return ([], [format_decimal(divisor)]) if is_reciprocal else ([format_decimal(magnitude)], [])

    def split_root(self, numerator: list[str], denominator: list[str]) -> Ratio:
        if not numerator:
            return [], [f"sqrt({'*'.join(denominator)})"]
        return [f"sqrt({self.format_ratio(numerator, denominator)})"], []

    def format_ratio(self, numerator: Sequence[str], denominator: Sequence[str]) -> str:
        top = "*".join(numerator) or "1"
        if not denominator:
            return top
        return f"{top}/{denominator[0]}" if len(denominator) == 1 else f"{top}/({'*'.join(denominator)})"


def parenthesize(operand: str) -> str:
    """Put `operand` in parentheses unless it is a single name or unsigned decimal."""
    return operand if re.fullmatch(rf"[\w.]*|{BACKTICKED_PATTERN}", operand) else f"({operand})"


def _orient_square(factor: Factor) -> Factor:
    """Print a standard curve's (center - x)**2 as (x - center)**2."""
    if factor.kind != BRACKET or not is_fixed_at(abs(factor.power), 2) or not _has_curve_parameter(factor):
        return factor
    terms = factor.args[0].terms
    if any(term.coefficient > 0 for term in terms if VARIABLE_MARK in term.shape):
        return factor
    negated = tuple(term._replace(coefficient=-term.coefficient) for term in terms)
    return factor._replace(args=(factor.args[0]._replace(terms=negated),))


def _has_curve_parameter(factor: Factor) -> bool:
    return any(inner.prior for argument in factor.args for inner in argument.iter_factors())


def _get_factor_sort_key(factor: Factor) -> int:
    """A standard curve's amplitude, such as (y0 - y_inf), comes first, and a switch's indicator last."""
    is_amplitude = factor.kind == BRACKET and VARIABLE_MARK not in factor.key and _has_curve_parameter(factor)
    return -1 if is_amplitude else int(factor.function == "heaviside")


def _get_sort_key(term: Term, in_bracket: bool) -> tuple[int, float]:
    """In a bracket, a constant is first and powers of one variable ascend. Elsewhere it is the reverse."""
    if VARIABLE_MARK not in term.shape:
        return (-1 if in_bracket else 1), 0.0
    powers = [factor.power for factor in term.factors if factor.kind != NAMED_PARAMETER]
    variables = [factor for factor in term.factors if factor.kind == VARIABLE]
    if len(powers) == len(variables) == 1 and type(powers[0]) is not Free and powers[0] > 1:
        return 0, powers[0] if in_bracket else -powers[0]
    return 0, 0.0
