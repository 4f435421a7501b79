"""Prints formulas as LaTeX, in the order of their text, with each parameter rounded to its uncertainty."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from probgram.data.indicators import Indicator
from probgram.expression.operators import OPERATORS, get_call_name, is_user_defined
from probgram.expression.parameters import get_parameter_values
from probgram.expression.printing import Ratio, TextPrinter, extract_signs
from probgram.expression.rounding import round_to_uncertainty
from probgram.expression.tree import (
    BRACKET,
    CALL,
    NAMED_PARAMETER,
    VARIABLE,
    Factor,
    Formula,
    Term,
    is_fixed_at,
)

_GREEK = re.compile(
    "alpha|beta|[gG]amma|[dD]elta|epsilon|zeta|eta|[tT]heta|iota|kappa|[lL]ambda|mu|nu|[xX]i|Pi|rho|[sS]igma"
    "|tau|[uU]psilon|[pP]hi|chi|[pP]si|[oO]mega"
)
# Only math-mode commands, on which LaTeX and the typesetters of notebooks agree.
_ESCAPES = {sign: "\\" + sign for sign in "#$%&_{} "} | {sign: "{" + sign + "}" for sign in "<>=+-*,:"}
_ESCAPES |= {"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}", "°": r"{}^{\circ}", "±": r"{\pm}"}
_ESCAPES |= {"'": r"{\prime}", "²": "{}^{2}", "³": "{}^{3}", "π": r"\pi ", "·": r"{\cdot}"}


def format_latex(formula: Formula, errors: Sequence[float] | None = None) -> str:
    """Format `formula`. `errors` are the standard errors of its parameter vector."""
    return LatexPrinter(make_parameter_formatter(formula, errors)).format_sum(extract_signs(formula))


def make_parameter_formatter(formula: Formula, errors: Sequence[float] | None) -> Callable[[float], str]:
    """Make the function that rounds the magnitude of a parameter of `formula` to its entry of `errors`."""
    magnitudes = list(map(abs, get_parameter_values(formula)))
    error_by_magnitude = {} if errors is None else dict(zip(magnitudes, errors, strict=True))

    def format_parameter(magnitude: float) -> str:
        return _format_numeral(round_to_uncertainty(magnitude, error_by_magnitude.get(magnitude, math.nan)))

    return format_parameter


def format_latex_name(name: str) -> str:
    """Format a name like `T_0`, `x1` or `lambda` as a symbol, and any other as escaped upright text."""
    if indicator := Indicator.from_name(name):  # as a factor it gets brackets, which makes Iverson's notation
        label = "".join(map(_escape_character, indicator.label))
        return rf"{format_latex_name(indicator.column)} = \mathrm{{{label}}}"
    match = re.fullmatch("([A-Za-z]+)(?:_([A-Za-z0-9]+)|([0-9]+))?", name)
    if not match or not (len(match[1]) == 1 or _GREEK.fullmatch(match[1])):
        return r"\mathrm{" + "".join(map(_escape_character, name)) + "}"
    symbol = match[1] if len(match[1]) == 1 else "\\" + match[1]
    subscript = match[2] or match[3]
    if not subscript:
        return symbol
    return f"{symbol}_{{{subscript if subscript.isdigit() else format_latex_name(subscript)}}}"


def _format_numeral(numeral: str) -> str:
    mantissa, _, exponent = numeral.partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isascii() or not character.isprintable():
        return character if character.isprintable() else r"\ "
    letter = unicodedata.normalize("NFKC", character)[0]
    command = unicodedata.name(letter, "").rpartition(" ")[2].replace("LAMDA", "LAMBDA").lower()
    command = command.title() if letter.isupper() else command
    return f"\\{command} " if _GREEK.fullmatch(command) else rf"\text{{{character}}}"


class LatexPrinter(TextPrinter):
    pi_powers = (r"\pi", r"\pi^{{{}}}")

    def format_term(self, term: Term) -> str:
        parameters_first = sorted(term.factors, key=lambda factor: factor.kind != NAMED_PARAMETER)
        return super().format_term(term._replace(factors=tuple(parameters_first)))

    def format_factor(self, factor: Factor, power: float) -> str:
        base = self.format_base(factor)
        if is_fixed_at(power, 1):
            return base
        if is_fixed_at(power, 0.5):
            return rf"\sqrt{{{_strip_parentheses(base)}}}"
        numerator, denominator = self.split_number(power)
        exponent = ("-" if power < 0 else "") + join_factors(numerator)
        if denominator:
            exponent += "/" + parenthesize_latex(join_factors(denominator), len(denominator) > 1)
        if factor.kind == CALL and OPERATORS[factor.name].is_trigonometric and power > 0:
            return base.replace(r"\left(", rf"^{{{exponent}}}\left(", 1)
        is_undelimited_call = factor.kind == CALL and (factor.name == "pow" or not base.startswith(r"\left"))
        is_scientific = factor.kind == NAMED_PARAMETER and factor.value >= 0 and r"\times" in base
        return f"{parenthesize_latex(base, is_undelimited_call or is_scientific)}^{{{exponent}}}"

    def format_base(self, factor: Factor) -> str:
        if factor.kind == VARIABLE:
            # A name such as `T (K)` or `a-b` must read as one symbol.
            symbol = format_latex_name(factor.name)
            return rf"\left[{symbol}\right]" if re.search(r"\W", factor.name) else symbol
        if factor.kind == NAMED_PARAMETER:
            magnitude = self.format_parameter(abs(factor.value))
            return parenthesize_latex("-" + magnitude) if factor.value < 0 else magnitude
        args = [self.format_sum(argument, factor.kind == BRACKET) for argument in factor.args]
        if factor.kind == BRACKET:
            return parenthesize_latex(args[0])
        if factor.name == "pow":
            is_compound = not re.fullmatch(r"[\d.]+|\\?[A-Za-z]+|\\mathrm\{\w+\}|[A-Za-z]_\{\d+\}", args[0])
            return f"{parenthesize_latex(args[0], is_compound)}^{{{_strip_parentheses(args[1])}}}"
        if is_user_defined(factor.name):
            return format_latex_name(get_call_name(factor.name)) + parenthesize_latex(", ".join(args))
        command = OPERATORS[factor.name].exports.get("latex", "\\" + factor.name)
        return command.format(*args) if "{0}" in command else command + parenthesize_latex(", ".join(args))

    def split_decimal(self, magnitude: float) -> Ratio:
        numerator, denominator = super().split_decimal(magnitude)
        return list(map(_format_numeral, numerator)), list(map(_format_numeral, denominator))

    def split_root(self, numerator: list[str], denominator: list[str]) -> Ratio:
        top, bottom = ([rf"\sqrt{{{join_factors(s)}}}"] if s else [] for s in (numerator, denominator))
        return top, bottom

    def format_ratio(self, numerator: Sequence[str], denominator: Sequence[str]) -> str:
        top = join_factors(numerator)
        if not denominator:
            return top
        return rf"\frac{{{_strip_parentheses(top)}}}{{{_strip_parentheses(join_factors(denominator))}}}"


def join_factors(factors: Sequence[str]) -> str:
    """Juxtapose `factors`, with a dot before any that starts with a digit."""
    first, *others = factors or ["1"]
    return first + "".join((r" \cdot " if factor[0].isdigit() else r" \, ") + factor for factor in others)


def _strip_parentheses(source: str) -> str:
    """Remove a pair of parentheses that encloses all of `source`."""
    depth = 0
    for delimiter in re.finditer(r"\\left\(|\\right\)", source):
        depth += 1 if delimiter[0] == r"\left(" else -1
        if depth == 0:
            is_enclosed = source.startswith(r"\left(") and delimiter.end() == len(source)
            return source[len(r"\left(") : delimiter.start()] if is_enclosed else source
    return source


def parenthesize_latex(source: str, is_needed: bool = True) -> str:
    return rf"\left({source}\right)" if is_needed else source
