"""Chooses the columns of a file that hold a time series, and says which defaults were applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from probgram.data.error_bars import is_uncertainty_column
from probgram.data.numerals import PLAIN_NUMERAL
from probgram.data.readers.table import SourceTable
from probgram.data.roles import (
    Note,
    describe_similar_labels,
    explain_non_numeric,
    read_labels,
    resolve_name,
    split_column_names,
)
from probgram.runtime.errors import make_unknown_name_error


@dataclass(frozen=True, eq=False)
class SeriesColumns:
    """The arguments of the functions for differential equations, with full column names."""

    table: pd.DataFrame
    time: str
    groups: list[str] | None
    initial: dict[str, Any]
    sigma: Any
    notes: tuple[Note, ...]

    def resolve_names(self, names: Iterable[str]) -> list[str]:
        return _resolve_columns(names, self.table)

    def select_states(self, text: str | None, inputs: Iterable[str]) -> tuple[list[str], list[Note]]:
        """Return the columns that `text` lists, or else all that have no role and hold measurements."""
        if text is not None:
            return self.resolve_names(split_column_names(text, self.table)), []
        sigmas = self.sigma.values() if isinstance(self.sigma, Mapping) else [self.sigma]
        starts = [column for name, column in self.initial.items() if column != name]
        assigned = {self.time, *(self.groups or ()), *inputs, *sigmas, *starts}
        reasons = {name: _explain_exclusion(self.table[name]) for name in self.table if name not in assigned}
        states = [name for name, reason in reasons.items() if reason is None]
        notes = [
            Note(f"Column {name!r} is left out: {reason.fact}", reason.advice)
            for name, reason in reasons.items()
            if reason
        ]
        listed = ", ".join(map(repr, states))
        fact = f"The states are {listed}." if len(states) > 1 else f"The state is {listed}."
        return states, [Note(fact, "Choose with --states and --inputs."), *notes]


def assign_series_roles(
    file: SourceTable, time: str, groups: str | None, initial: Mapping[str, str], sigma: Any
) -> SeriesColumns:
    """Each value of `initial`, and `sigma` or each of its values, is a column's name or a numeral."""
    table = file.values.copy(deep=False)
    group_names = _resolve_columns(split_column_names(groups or "", table), table)
    for name in group_names:
        table[name] = read_labels(file, name)
    (time,) = _resolve_columns([time], table)

    def read_value(text: str) -> Any:
        is_number = text not in table and PLAIN_NUMERAL.fullmatch(text)
        return float(text) if is_number else _resolve_columns([text], table)[0]

    def read_by_state(texts: Mapping[str, str]) -> dict[str, Any]:
        by_column = {resolve_name(name, table): text for name, text in texts.items()}
        return {name: text if name == time else read_value(text) for name, text in by_column.items()}

    sigma = read_by_state(sigma) if isinstance(sigma, Mapping) else sigma and read_value(sigma)
    notes = tuple(note for name in group_names for note in describe_similar_labels(table[name]))
    return SeriesColumns(table, time, group_names or None, read_by_state(initial), sigma, notes)


def _resolve_columns(names: Iterable[str], table: pd.DataFrame) -> list[str]:
    resolved = [resolve_name(name, table) for name in names]
    for name in resolved:
        if name not in table:
            raise make_unknown_name_error("column", name, table)
    return resolved


def _explain_exclusion(column: pd.Series) -> Note | None:
    if is_uncertainty_column(column):
        return Note("it looks like error bars.", "Use it so with --sigma.")
    reason = explain_non_numeric(column)
    return Note("it holds words.", reason.advice) if reason and "words" in reason.fact else reason
