"""The names of indicator inputs, such as `(state == 'treated')`."""

import re
from collections.abc import Callable
from typing import NamedTuple

_UNQUOTED_LABEL = r"-?[0-9]+(?:\.[0-9]+)?|True|False"
LITERAL_PATTERN = rf"""'(?:[^']|'')*'|"(?:[^"]|"")*"|{_UNQUOTED_LABEL}"""
_INDICATOR_NAME = re.compile(rf"\((.*?) == ({LITERAL_PATTERN})\)", re.DOTALL)


class Indicator(NamedTuple):
    """An input that is 1 in the rows where `column` has `label`, and 0 in the others."""

    column: str
    label: str

    @classmethod
    def from_literal(cls, column: str, literal: str) -> Indicator:
        """Make the indicator for a match of LITERAL_PATTERN, in which a doubled quote stands for one."""
        quote = literal[0]
        return cls(column, literal[1:-1].replace(2 * quote, quote) if quote in "'\"" else literal)

    @classmethod
    def from_name(cls, name: str) -> Indicator | None:
        """Parse the `name` of an indicator. Return None for any other name."""
        match = _INDICATOR_NAME.fullmatch(name)
        indicator = cls.from_literal(*match.groups()) if match else None
        return indicator if indicator and indicator.name == name else None

    @property
    def name(self) -> str:
        """The name of its variable."""
        return self.format_comparison(str)

    def format_comparison(self, format_column: Callable[[str], str]) -> str:
        is_unquoted = re.fullmatch(_UNQUOTED_LABEL, self.label)
        literal = self.label if is_unquoted else "'" + self.label.replace("'", "''") + "'"
        return f"({format_column(self.column)} == {literal})"
