"""Parsing of column names that end in a unit."""

import re
from collections.abc import Iterable

_TRAILING_UNIT = re.compile(r"(.*?) ?(?:\((.*)\)|\[(.*)\])", re.DOTALL)
_TRAILING_FUNCTION = re.compile(r"(?<![^\W_])(log\d*|ln|lg|exp|sqrt|sin|cos|tan)$", re.IGNORECASE)
_ARBITRARY_UNIT = re.compile(r"a\. ?u\.?|arb\b.*|arbitrary\b.*", re.IGNORECASE)


def split_name_and_unit(column: str) -> tuple[str, str | None]:
    """Split `P (kPa)` into `P` and `kPa`. Neither `signal (a.u.)` nor `log(c)` has a unit."""
    match = _TRAILING_UNIT.fullmatch(column)
    if not match or _TRAILING_FUNCTION.search(match[1]):
        return column, None
    unit = match[2] or match[3]
    return match[1], None if not unit or _ARBITRARY_UNIT.fullmatch(unit) else unit


def index_by_short_name(columns: Iterable[str]) -> dict[str, str]:
    """Map each column's lower-case name without its unit to its full name."""
    return {name: column for column in columns if (name := split_name_and_unit(column)[0].lower())}
