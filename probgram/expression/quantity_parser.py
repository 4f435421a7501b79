"""Parses the expression of a derived quantity, such as `Vmax[a]/Km` or `y(S=2) - y(S=0)`."""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

from probgram.expression.parameters import get_named_parameters
from probgram.expression.parser import MAX_TEXT_LENGTH, parse_formula
from probgram.expression.tokens import NAME_PATTERN, NUMBER_PATTERN, add_backticks, remove_backticks
from probgram.expression.tree import Formula
from probgram.runtime.errors import InputError

_QUOTED_LABEL = "'[^'`]*'|\"[^\"`]*\""
_ASSIGNMENT = re.compile(
    rf"\s*({NAME_PATTERN})\s*=\s*(?:([-+]?(?:{NUMBER_PATTERN}|inf))|(?P<label>{_QUOTED_LABEL}))\s*"
)
# A number is matched too, so that the exponent of 1e3 is not taken for a name.
_OPERAND = re.compile(
    rf"{NUMBER_PATTERN}|(?P<name>{NAME_PATTERN})"
    rf"(?:\[(?P<label>[^\]]*)\]|"
    rf"(?P<primes>'*)\s*\((?P<arguments>\s*(?:{NAME_PATTERN})\s*=(?:`[^`]*`|[^`()])*)\)|(?P<call>\s*\())?"
)


class CurveCall(NamedTuple):
    """The curve at some inputs, as in `y(S=2)`."""

    target: str
    inputs: dict[str, float | str]  # a str is a label

    @property
    def limit_names(self) -> list[str]:
        """The inputs that are infinite."""
        return [name for name, value in self.inputs.items() if value in (math.inf, -math.inf)]


class Quantity(NamedTuple):
    """A formula whose variables are the fit's constants and the keys of `calls`."""

    formula: Formula
    calls: dict[str, CurveCall]

    @property
    def constant_names(self) -> list[str]:
        return sorted(self.formula.variables.difference(self.calls))


def parse_quantity(text: str, functions: Collection[str] = ()) -> Quantity:
    """Parse `text`, whatever the fit. `functions` are the user's own definitions."""
    names: list[str] = []
    calls: dict[str, CurveCall] = {}

    def replace_operand(match: re.Match[str]) -> str:
        if match["name"] == "y" and match["call"]:
            raise InputError("Name each input of the curve and give it a number, as in y(S=2, T=300).")
        if not match["name"] or match["call"] or match[0] in ("pi", "π"):
            return match[0]
        name = remove_backticks(match["name"])
        if match["arguments"]:
            calls[match[0]] = CurveCall(name + match["primes"], _parse_assignments(match["arguments"]))
            name = match[0]
        elif match["label"] is not None:
            name += f"[{match['label'].strip().strip('\'"')}]"
        names.append(name)
        return match[0] if match[0] == match["name"] else add_backticks(name)

    is_readable = isinstance(text, str) and len(text) <= MAX_TEXT_LENGTH  # or the parser rejects it
    formula = parse_formula(_OPERAND.sub(replace_operand, text) if is_readable else text, names, functions)
    if get_named_parameters(formula):
        raise InputError(f"{text[:60]!r} calls a standard curve. For the fitted curve, write y(S=2).")
    return Quantity(formula, {key: call for key, call in calls.items() if key in formula.variables})


def _parse_assignments(text: str) -> dict[str, float | str]:
    matches = list(_ASSIGNMENT.finditer(text))
    inputs: dict[str, float | str] = {
        remove_backticks(match[1]): match["label"][1:-1] if match["label"] else float(match[2])
        for match in matches
    }
    if ",".join(match[0] for match in matches) != text or len(inputs) < len(matches):
        raise InputError(
            f"Cannot read the inputs {text[:60]!r}. Give each one number or quoted label,"
            " as in y(S=2, sex='F')."
        )
    return inputs
