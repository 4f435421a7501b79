"""Parses constraints from text. Nothing in the text is ever executed."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from probgram.expression.constructors import make_sum, to_number
from probgram.expression.parameters import get_named_parameters
from probgram.expression.parser import MAX_TEXT_LENGTH, parse_formula
from probgram.expression.tokens import BACKTICKED_PATTERN, add_backticks, remove_backticks
from probgram.expression.tree import Formula
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_CONSTRAINT_COUNT = 50
EXAMPLES = '"y >= 0", "increasing(x)", "concave(x)", "y(x=0) == 1" or "y(x=inf) < inf"'

type Range = tuple[float, float]


class Order(IntEnum):
    """The derivative of the curve that a constraint bounds."""

    VALUE = 0
    SLOPE = 1
    CURVATURE = 2


SHAPES = {
    "increasing": (Order.SLOPE, 1),
    "decreasing": (Order.SLOPE, -1),
    "convex": (Order.CURVATURE, 1),
    "concave": (Order.CURVATURE, -1),
}
SIGNS = {">=": 1, ">": 1, "\u2265": 1, "<=": -1, "<": -1, "\u2264": -1, "==": 0, "=": 0}
INFINITIES = {"inf": math.inf, "+inf": math.inf, "-inf": -math.inf}


class Constraint(NamedTuple):
    """sign * (derivative - bound) >= 0. A sign of 0 stands for an equality."""

    text: str  # the statement that it comes from, which may hold two
    order: Order
    sign: int
    bound: Formula | None  # None only requires a finite value
    variable: str | None  # of the derivative
    point: dict[str, float]  # the inputs that are fixed
    ranges: dict[str, Range]  # those that replace the measured ones


def parse_constraints(texts: Any, inputs: Sequence[str], target: str) -> list[Constraint]:
    """Parse the option `constraints`, which may also be one text."""
    texts = [texts] if isinstance(texts, str) or not np.iterable(texts) else list(texts)
    if not all(isinstance(text, str) and len(text) <= MAX_TEXT_LENGTH for text in texts):
        raise InputError(f"constraints takes a list of short texts, such as {EXAMPLES}.")
    if len(texts) > MAX_CONSTRAINT_COUNT:
        raise InputError(f"There are {len(texts):,} constraints. The limit is {MAX_CONSTRAINT_COUNT}.")
    statements = dict.fromkeys(text.strip() for text in texts)
    return [one for text in statements for one in _StatementParser(text, inputs, target).parse_statement()]


class _StatementParser:
    def __init__(self, text: str, inputs: Sequence[str], target: str) -> None:
        self._text, self._inputs = text, inputs
        self._target_names = [target, add_backticks(target), *({"y"} - set(inputs))]

    def parse_statement(self) -> Iterator[Constraint]:
        body, *clauses = self._split_text(self._text, r"\sfor\s")[::2]
        ranges = dict(
            self._parse_range(part) for clause in clauses for part in self._split_text(clause, ",")[::2]
        )
        parts = self._split_text(body, "|".join(SIGNS))
        if len(parts) == 1:
            yield self._parse_shape(parts[0], ranges)
        for left, operator, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            yield self._parse_comparison(left, SIGNS[operator], right, ranges)

    def _parse_shape(self, text: str, ranges: dict[str, Range]) -> Constraint:
        if not (match := re.fullmatch(r"(\w+)\s*\((.*)\)", text, re.DOTALL)):
            raise self._make_error(f"Write it like {EXAMPLES}")
        if match[1] not in SHAPES:
            raise make_unknown_name_error("constraint", match[1], SHAPES)
        order, sign = SHAPES[match[1]]
        return Constraint(self._text, order, sign, make_sum([]), self._parse_input(match[2]), {}, ranges)

    def _parse_comparison(self, left: str, sign: int, right: str, ranges: dict[str, Range]) -> Constraint:
        if (point := self._parse_target(left)) is None:
            point, sign, right = self._parse_target(right), -sign, left
        if point is None:
            name = self._target_names[0]
            raise self._make_error(
                f"One side must be the target, {name!r}, or its value at a point."
                " To limit a constant, give bounds"
            )
        if right in INFINITIES:
            if not sign * INFINITIES[right] < 0:
                raise self._make_error('A value can only be required to be finite, as in "y(x=inf) < inf"')
            return Constraint(self._text, Order.VALUE, 1, None, None, point, ranges)
        if not (sign or point):
            raise self._make_error('An equality needs a point, as in "y(x=0) == 1"')
        bound = parse_formula(right, self._inputs)
        for name in get_named_parameters(bound):
            raise make_unknown_name_error("input", name, self._inputs)
        return Constraint(self._text, Order.VALUE, sign, bound, None, point, ranges)

    def _parse_target(self, text: str) -> dict[str, float] | None:
        """Parse `y` or `y(x=0)` to the inputs that it fixes. Return None for any other text."""
        for name in self._target_names:
            if text == name:
                return {}
            if match := re.fullmatch(rf"{re.escape(name)}\s*\((.*)\)", text, re.DOTALL):
                point = dict(map(self._parse_coordinate, self._split_text(match[1], ",")[::2]))
                if sum(map(math.isinf, point.values())) > 1:
                    raise self._make_error("Only one input can be infinite")
                return point
        return None

    def _parse_coordinate(self, text: str) -> tuple[str, float]:
        match self._split_text(text, "==?"):
            case [name, _, value]:
                return self._parse_input(name), self._parse_number(value)
            case [value] if len(self._inputs) == 1:
                return self._inputs[0], self._parse_number(value)
        raise self._make_error(f'Name the input of the point, as in "y({self._inputs[0]}=0)"')

    def _parse_range(self, text: str) -> tuple[str, Range]:
        match = re.fullmatch(r"(.+)\sin\s*[(\[](.*),(.*)[)\]]", text, re.DOTALL)
        ends = match and (self._parse_number(match[2]), self._parse_number(match[3]))
        if not (match and ends and ends[0] < ends[1]):
            raise self._make_error('Write a range like "for x in [0, 10]", with its lower end first')
        return self._parse_input(match[1]), ends

    def _parse_input(self, text: str) -> str:
        name = text.strip()
        name = remove_backticks(name) if re.fullmatch(BACKTICKED_PATTERN, name) else name
        if name not in self._inputs:
            raise make_unknown_name_error("input", name, self._inputs)
        return name

    def _parse_number(self, text: str) -> float:
        text = text.strip()
        number = INFINITIES[text] if text in INFINITIES else to_number(parse_formula(text, ()))
        if number is None:
            raise self._make_error(f"{text[:40]!r} must be a number")
        return float(number)

    def _split_text(self, text: str, separator: str) -> list[str]:
        """Split at each `separator` outside brackets and backticks, and keep it at the odd indices."""
        depth, cuts = 0, [0]
        for match in re.finditer(rf"{BACKTICKED_PATTERN}|([(\[])|([)\]])|({separator})", text):
            depth += bool(match[1]) - bool(match[2])
            if match[3] and not depth:
                cuts += match.span()
        parts = [text[start:end].strip() for start, end in itertools.pairwise([*cuts, len(text)])]
        if not all(parts):
            raise self._make_error(f"Write it like {EXAMPLES}")
        return parts

    def _make_error(self, advice: str) -> InputError:
        return InputError(f"Cannot read the constraint {self._text[:80]!r}. {advice}.")
