"""Parses a formula from text. Nothing in the text is ever executed."""

import ast
import itertools
import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from probgram.expression.comparisons import replace_comparisons
from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_call,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
    scale_terms,
)
from probgram.expression.operators import OPERATOR_ALIASES, OPERATORS, get_call_name
from probgram.expression.parameters import get_named_parameters, map_factors
from probgram.expression.standard_curves import ARGUMENT_NAME, CURVES, POSITIVE_ROLES, Role, StandardCurve
from probgram.expression.tokens import (
    BACKTICKED_PATTERN,
    NAME_PATTERN,
    NUMBER_PATTERN,
    WORD_PATTERN,
    add_backticks,
    parse_number,
    remove_backticks,
)
from probgram.expression.tree import (
    MAX_NESTING_DEPTH,
    NAMED_PARAMETER,
    VARIABLE,
    Factor,
    Formula,
    NamedPrior,
    Term,
)
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_TEXT_LENGTH = 10_000
MAX_LEAF_COUNT = 1000

_TOKEN = re.compile(
    rf"(?P<name>{NAME_PATTERN})|(?P<number>{NUMBER_PATTERN})|(?P<sign>[-+*/^(),\s])|(?P<other>.)", re.DOTALL
)
_LEFT_SIDE = re.compile(rf"\s*({NAME_PATTERN})\s*=")
_HOLE = re.compile(
    rf"(?P<name>{NAME_PATTERN})|\?(?:\s*\((?P<inside>\s*(?:{NAME_PATTERN})(?:\s*,\s*(?:{NAME_PATTERN}))*)\s*\))?"
)
_TOO_DEEP_MESSAGE = f"The formula is nested more than {MAX_NESTING_DEPTH} deep. Simplify it."


def parse_formula(
    text: str, columns: Collection[str], functions: Collection[str] = (), reserved: Collection[str] = ()
) -> Formula:
    """Parse `text`. A name is pi, else one of `columns`, else a named parameter. Numbers are fixed.

    Besides Python's syntax it accepts `^`, `ln`, `log10`, and any column name in backticks.
    `functions` are a grammar's, which may include the user's own. A standard curve is written out, with
    parameters whose names differ from the columns, from the other names in `text`, and from `reserved`.
    """
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as 'a*x + b', not {type(text).__name__}.")
    _check_length(text)
    text, _ = replace_comparisons(text)
    return _parse_text(_quote_column_names(text, columns, functions), columns, functions, reserved)


def expand_curve(curve: StandardCurve, argument: Formula, reserved: Collection[str]) -> Formula:
    """Write out `curve` of `argument`. Its parameters share a numeric suffix if any name is `reserved`."""
    body = _parse_curve(curve.text)
    suffixes = ("" if index == 1 else f"_{index}" for index in itertools.count(1))
    names = get_named_parameters(body)
    suffix = next(suffix for suffix in suffixes if not any(name + suffix in reserved for name in names))

    def bind_factor(factor: Factor, args: list[Formula]) -> Term:
        if factor.kind == VARIABLE:
            return make_power(argument, factor.power)
        if factor.kind == NAMED_PARAMETER:
            role = curve.roles.get(factor.name, Role.COEFFICIENT)
            prior = NamedPrior(0.0, math.nan, role in POSITIVE_ROLES, curve.title, role, argument)
            return rebuild_factor(make_named_parameter(factor.name + suffix, 1.0, prior), (), factor.power)
        return rebuild_factor(factor, args, factor.power)

    return map_factors(body, bind_factor)


@cache
def _parse_curve(text: str) -> Formula:
    return _parse_text(text, [ARGUMENT_NAME], ())


def _quote_column_names(text: str, columns: Collection[str], functions: Collection[str]) -> str:
    """Add backticks around each column name that cannot be parsed as a formula, such as `T (K)`."""

    def is_formula(name: str) -> bool:
        try:
            return bool(_parse_text(name, columns, functions))
        except InputError:
            return False

    unparsable_names = [
        name for name in columns if name in text and re.match(WORD_PATTERN, name) and not is_formula(name)
    ]
    if not unparsable_names:
        return text
    choices = "|".join(map(re.escape, sorted(unparsable_names, key=len, reverse=True)))
    pattern = rf"{BACKTICKED_PATTERN}|(?<![\w.])({choices})(?!\w)"
    return re.sub(pattern, lambda match: add_backticks(match[1]) if match[1] else match[0], text)


def _parse_text(
    text: str, columns: Collection[str], functions: Collection[str], reserved: Collection[str] = ()
) -> Formula:
    parser = _Parser(columns, {get_call_name(name): name for name in functions}, {}, {*columns, *reserved})
    source = _TOKEN.sub(parser.replace_token, text).strip()
    try:
        formula = parser.parse_sum(ast.parse(source, mode="eval").body)
    except InputError:
        raise
    except SyntaxError as error:
        if "nested" in error.msg:
            raise InputError(_TOO_DEEP_MESSAGE) from None
        raise InputError(
            f"Cannot read the formula {text[:60]!r}. Check its brackets, write * for every product,"
            " and put a column name with spaces in `backticks`."
        ) from None
    except RecursionError, MemoryError:  # the second is how Python's parser reports a full stack
        raise InputError(_TOO_DEEP_MESSAGE) from None
    except UNDEFINED_ERRORS:
        raise InputError(
            f"The formula {text[:60]!r} works out to a number that is not real, or is not within"
            " 1e-308 to 1e308 in size. Check its numbers and powers."
        ) from None
    if formula.is_too_deep:
        raise InputError(_TOO_DEEP_MESSAGE)
    return formula


def replace_template_holes(template: str, placeholder: str) -> tuple[str, list[list[str]]]:
    """Replace each `?(a, b)` by `placeholder`, and list each hole's names. A bare `?` has none."""
    _check_length(template)
    holes = []

    def replace_hole(match: re.Match[str]) -> str:
        if match["name"]:
            return match[0]
        holes.append(list(map(remove_backticks, re.findall(NAME_PATTERN, match["inside"] or ""))))
        return f" {add_backticks(placeholder)} "

    return _HOLE.sub(replace_hole, template), holes


def split_equation(text: str) -> tuple[str | None, str]:
    """Split `name = formula` into its sides. The name is None if `text` has no such left side."""
    if not (isinstance(text, str) and (left := _LEFT_SIDE.match(text, endpos=MAX_TEXT_LENGTH))):
        return None, text
    return remove_backticks(left[1]), text[left.end() :]


def _multiply_terms(operands: list[Term]) -> Term:
    """Multiply by divide and conquer, as each product sorts all of its factors."""
    if len(operands) == 1:
        return operands[0]
    half = (len(operands) + 1) // 2
    first, second = _multiply_terms(operands[:half]), _multiply_terms(operands[half:])
    result = make_product(first, second)
    if not result.coefficient and first.coefficient and second.coefficient:
        raise FloatingPointError("underflow")
    return result


def _check_length(text: str) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"The formula has {len(text):,} characters. The limit is {MAX_TEXT_LENGTH:,}.")


@dataclass(frozen=True)
class _Parser:
    columns: Collection[str]
    functions: dict[str, str]  # by call name
    leaves: dict[str, re.Match[str]]  # names and numbers, by their placeholders
    reserved: set[str]  # names that a standard curve's parameters cannot take

    def replace_token(self, token: re.Match[str]) -> str:
        """Give Python's parser a placeholder, so that `lambda` and `T (°C)` are names like any other."""
        if token["other"] == "=":
            raise InputError(
                "A formula cannot contain '=', but in an indicator such as (state == 'treated')."
            )
        if token["other"]:
            raise InputError(f"A formula cannot contain {token[0]!r}. Put a column name in `backticks`.")
        if token["sign"]:
            return "**" if token[0] == "^" else " " if token[0].isspace() else token[0]
        if len(self.leaves) == MAX_LEAF_COUNT:
            raise InputError(f"The formula is over the limit of {MAX_LEAF_COUNT:,} names and numbers.")
        placeholder = f"_{len(self.leaves)}"
        self.leaves[placeholder] = token
        self.reserved.add(remove_backticks(token[0]))
        return f" {placeholder} "

    def parse_sum(self, node: ast.expr) -> Formula:
        terms: list[Term] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            terms += scale_terms(
                [self.parse_product(node.right)], -1.0 if isinstance(node.op, ast.Sub) else 1.0
            )
            node = node.left
        return make_sum([self.parse_product(node), *reversed(terms)])

    def parse_product(self, node: ast.expr) -> Term:
        operands: list[Term] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            operand = self.parse_atom(node.right)
            operands.append(
                make_power(make_sum([operand]), -1.0) if isinstance(node.op, ast.Div) else operand
            )
            node = node.left
        return _multiply_terms([self.parse_atom(node), *reversed(operands)])

    def parse_atom(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=placeholder):
                token = self.leaves[placeholder]
                return make_term(parse_number(token[0])) if token["number"] else self.parse_name(token[0])
            case ast.UnaryOp(op=sign, operand=operand):
                return make_product(
                    make_term(-1.0 if isinstance(sign, ast.USub) else 1.0),
                    make_power(self.parse_sum(operand)),
                )
            case ast.BinOp(left=base, op=ast.Pow(), right=exponent):
                return make_call("pow", self.parse_sum(base), self.parse_sum(exponent))
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                return make_power(self.parse_sum(node))
            case ast.Call(func=ast.Name(id=placeholder), args=args, keywords=[]):
                return self.parse_call(
                    remove_backticks(self.leaves[placeholder][0]), [self.parse_sum(arg) for arg in args]
                )
        raise InputError("A formula is made of numbers, names, + - * / ^ and functions, such as a*exp(-k*t).")

    def parse_name(self, token: str) -> Term:
        name = remove_backticks(token)
        if token == "pi" or (token == "π" and name not in self.columns):
            return make_term(math.pi)
        if name in self.columns:
            return make_term(1.0, [make_variable(name)])
        if not re.fullmatch(WORD_PATTERN, name):
            raise make_unknown_name_error("column", name, self.columns)
        if re.search("[⁰¹²³⁴-⁹]", name):
            raise InputError(f"There is no column {name[:60]!r}. For a power, write x^2.")
        if not name.isascii():  # the micro sign and mu look alike
            for column in self.columns:
                if unicodedata.normalize("NFKC", column) == unicodedata.normalize("NFKC", name):
                    raise InputError(
                        f"{name!r} only looks like the column {column!r}. Copy that name exactly."
                    )
        return make_term(1.0, [make_named_parameter(name)])

    def parse_call(self, call_name: str, args: list[Formula]) -> Term:
        name = self.functions.get(call_name) or OPERATOR_ALIASES.get(call_name, call_name)
        if name in CURVES and call_name not in self.columns:
            if len(args) != 1:
                raise InputError(f"{name} takes 1 argument, not {len(args)}. Its constants are fitted.")
            curve = expand_curve(CURVES[name], args[0], self.reserved)
            self.reserved.update(get_named_parameters(curve))
            return make_power(curve)
        if name != "sqrt" and name not in OPERATORS and call_name not in self.functions:
            if call_name in self.columns or len(call_name) == 1 or re.fullmatch(NUMBER_PATTERN, call_name):
                raise InputError(
                    f"There is no function {call_name[:60]!r}. For a product, write * before the bracket."
                )
            raise make_unknown_name_error(
                "function", call_name, dict.fromkeys(["sqrt", *OPERATORS, *self.functions, *CURVES])
            )
        arity = 1 if name == "sqrt" else OPERATORS[name].arity
        if len(args) != arity:
            raise InputError(
                f"{call_name} takes {arity} argument{'s' if arity > 1 else ''}, not {len(args)}."
            )
        return make_power(args[0], 0.5) if name == "sqrt" else make_call(name, *args)
