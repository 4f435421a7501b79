"""Derived inputs to mark on a curve, such as an ED50 with its interval."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from probgram.data.dataset import Dataset
from probgram.expression.rounding import round_to_uncertainty
from probgram.runtime.errors import InputError, make_unknown_name_error

MARK_LEVEL = 0.95
INTERVAL_WIDTH_IN_ERRORS = 3.92  # of a normal distribution at MARK_LEVEL
_ATTRIBUTES = ("value", "interval", "input_name", "target_value", "group")


class Mark(NamedTuple):
    name: str
    input_name: str
    value: float
    low: float
    high: float
    target_value: float  # the curve's value there
    group: str | None

    def format_label(self) -> str:
        """Format as `ED50 = 3.06 (95%: 2.70 to 3.49)`."""
        error = (self.high - self.low) / INTERVAL_WIDTH_IN_ERRORS
        value, low, high = (_format_number(number, error) for number in (self.value, self.low, self.high))
        name = self.name if self.group is None else f"{self.name}, {self.group}"
        return f"{name} = {value} ({MARK_LEVEL:.0%}: {low} to {high})"


def read_marks(marks: Mapping[str, Any] | None, data: Dataset) -> tuple[Mark, ...]:
    """Validate a mapping from names to estimates of `solve`, or to mappings of those by group."""
    if not isinstance(marks, Mapping | None):
        raise InputError("marks takes a dict, such as {'ED50': result.solve('dose', fraction=0.5)}.")
    return tuple(
        mark for name, value in (marks or {}).items() for mark in _read_entry(str(name), value, data)
    )


def _read_entry(name: str, entry: Any, data: Dataset) -> Iterator[Mark]:
    for estimate in entry.values() if isinstance(entry, Mapping) else [entry]:
        if not all(hasattr(estimate, attribute) for attribute in _ATTRIBUTES) or not estimate.input_name:
            raise InputError(f"marks[{name!r}] is not an estimate of an input. Give a result of solve().")
        if estimate.input_name not in data.input_names:
            raise make_unknown_name_error("input", estimate.input_name, data.input_names)
        low, high = map(float, estimate.interval(MARK_LEVEL))
        group = None if estimate.group is None else str(estimate.group)
        stem = name if group is None else name.removesuffix(f"[{group}]")  # `format_label` adds the group
        yield Mark(stem, estimate.input_name, estimate.value, low, high, estimate.target_value, group)


def _format_number(number: float, error: float) -> str:
    text = round_to_uncertainty(number, error) if math.isfinite(number) else str(number).replace("inf", "∞")
    return "\N{MINUS SIGN}" + text[1:] if text.startswith("-") else text
