"""Encodes a table's columns as numeric inputs, with indicators for the labels of categorical columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probgram.data.columns import Floats, to_finite_floats
from probgram.data.frames import check_row_order, to_array
from probgram.data.indicators import Indicator
from probgram.data.labels import (
    MAX_LABEL_COUNT,
    Labels,
    has_repeated_labels,
    is_categorical,
    list_distinct_labels,
    match_label,
    parse_numeric_label,
    validate_labels,
)
from probgram.runtime.errors import InputError, make_unknown_name_error

type ValidatedColumns = dict[str, Floats | Labels]


class InputSelection(NamedTuple):
    """How an engine and the user's formulas use the columns of a table."""

    indicators: Sequence[Indicator] = ()  # that the formulas name
    numeric_names: Collection[str] | None = None  # the only other inputs; None selects every column
    allows_groups: bool = False  # whether a categorical column may become the groups


ALL_COLUMNS = InputSelection()


@dataclass(frozen=True, eq=False)
class Encoding:
    """How the inputs derive from a table that has categorical columns."""

    column_names: tuple[str, ...]  # in the order of an array's columns
    labels: Mapping[str, tuple[str, ...]]  # of each categorical column; empty for numbers with an indicator

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Encoding:
        """Load what `dataclasses.asdict` returned."""
        labels = {str(name): tuple(map(str, labels)) for name, labels in stored["labels"].items()}
        return cls(tuple(map(str, stored["column_names"])), labels)

    def find_indicator(self, input_name: str) -> Indicator | None:
        """Return the indicator that `input_name` denotes, or None if it is a column of the table."""
        indicator = Indicator.from_name(input_name)
        return indicator if indicator and indicator.column in self.labels else None

    def get_column_name(self, input_name: str) -> str:
        """Return the name of the column from which an input derives."""
        indicator = self.find_indicator(input_name)
        return indicator.column if indicator else input_name

    def add_indicators(self, columns: Mapping[str, Any], input_names: Collection[str]) -> dict[str, Any]:
        """Return `columns` with the indicators among `input_names`. A single label stands for all rows."""
        absent = [name for name in input_names if name not in columns]
        indicators = list(filter(None, map(self.find_indicator, absent)))
        sources = dict.fromkeys(indicator.column for indicator in indicators)
        for name in sources.keys() - columns.keys():
            raise make_unknown_name_error("column", name, columns)
        used = [column for name, column in columns.items() if name in sources or name in input_names]
        check_row_order(used)
        values = {name: self._read_column(name, columns[name]) for name in sources}
        shape = max(map(np.shape, used), default=())
        encoded = dict(columns)
        for indicator in indicators:
            matches = self.compare_rows(indicator, values[indicator.column])
            is_scalar = to_array(columns[indicator.column]).ndim == 0
            encoded[indicator.name] = np.full(shape, matches[0]) if is_scalar else matches
        return encoded

    def check_labels(self, columns: Mapping[str, Any], names: Collection[str]) -> None:
        """Refuse a label that no fitted row has, in those of the columns `names` that are categorical."""
        for name in names:
            if name in columns and name in self.labels:
                self._read_column(name, columns[name])

    def compare_rows(self, indicator: Indicator, values: Floats | Labels) -> Floats:
        """Compute `indicator` from the validated `values` of its column."""
        if known_labels := self.labels[indicator.column]:
            label = match_label(indicator.label, known_labels, f"Column {indicator.column!r}")
            return (values == label).astype(np.float64)
        return (values == parse_numeric_label(indicator.label)).astype(np.float64)

    def decode_row(self, row: Mapping[str, float], used_names: Collection[str]) -> dict[str, Any]:
        """Return the table's cells from which the inputs `used_names` of an encoded `row` derive."""
        indicators = {each: row[name] for name in row if (each := self.find_indicator(name))}
        cells: dict[str, Any] = {}
        for column in dict.fromkeys(self.get_column_name(name) for name in row if name in used_names):
            own = {each.label: value for each, value in indicators.items() if each.column == column}
            reference = (label for label in self.labels.get(column, ()) if label not in own)
            active = next((label for label in own if own[label]), None) or next(reference, "any other")
            cells[column] = row.get(column, active)
        return cells

    def _read_column(self, name: str, column: Any) -> Floats | Labels:
        if not self.labels[name]:
            return to_finite_floats(column, name)
        labels = validate_labels(column, name)
        for label in dict.fromkeys(label for label in labels if label not in self.labels[name]):
            rows = labels == label
            labels[rows] = match_label(label, self.labels[name], f"Column {name!r}, row {rows.argmax() + 1}")
        return labels


def validate_columns(
    columns: Mapping[str, Any], selection: InputSelection, allows_empty: bool
) -> ValidatedColumns:
    """Convert each column to floats, with NaN for an empty cell, or to labels."""
    validated: ValidatedColumns = {}
    compared_names = {indicator.column for indicator in selection.indicators}
    for name, column in columns.items():
        is_numeric = selection.numeric_names is not None and name in selection.numeric_names
        if is_numeric or not is_categorical(column):
            validated[name] = to_finite_floats(column, name, allows_empty)
            continue
        validated[name] = labels = validate_labels(column, name, allows_empty)
        if name not in compared_names and not has_repeated_labels(labels):
            raise InputError(
                f"Column {name!r} holds text, with {len(set(filter(None, labels))):,} distinct labels in"
                f" {len(labels):,} rows. A categorical input has at most {MAX_LABEL_COUNT} labels, which"
                " repeat. Leave the column out, or give it as the groups."
            )
    return validated


def select_group_columns(columns: ValidatedColumns, selection: InputSelection) -> dict[str, Any]:
    """Select the categorical columns, if they can serve as the groups: any parameter may then differ."""
    labeled = {name: values for name, values in columns.items() if values.dtype == object}
    is_compared = any(indicator.column in labeled for indicator in selection.indicators)
    if not selection.allows_groups or is_compared or len(labeled) == len(columns):
        return {}
    combinations = np.array(list(map(repr, zip(*labeled.values(), strict=True))), dtype=object)
    return labeled if len(set(combinations)) > 1 and has_repeated_labels(combinations) else {}


def encode_columns(
    columns: ValidatedColumns, selection: InputSelection, group_names: Collection[str] = ()
) -> tuple[dict[str, Floats], Encoding | None]:
    """Return the inputs by name, without the columns `group_names`, and their encoding if there is any."""
    labels = {
        name: list_distinct_labels(values) if values.dtype == object else ()  # type: ignore[arg-type]
        for name, values in columns.items()
        if values.dtype == object or any(each.column == name for each in selection.indicators)
    }
    encoding = Encoding(tuple(columns), labels)
    inputs: dict[str, Any] = {}
    for name, values in columns.items():
        indicators = [indicator for indicator in selection.indicators if indicator.column == name]
        if values.dtype != object and (selection.numeric_names is None or name in selection.numeric_names):
            inputs[name] = values
        elif selection.numeric_names is None and name not in group_names:
            indicators = _complete_indicators(name, labels[name], indicators)
        for indicator in indicators:
            inputs[indicator.name] = encoding.compare_rows(indicator, values)
            if not inputs[indicator.name].any():
                raise InputError(f"Column {name!r} holds numbers, and none of them is {indicator.label!r}.")
    return inputs, encoding if labels else None


def _complete_indicators(column: str, labels: Sequence[str], named: list[Indicator]) -> list[Indicator]:
    """Of two labels, one indicator determines the other. Of more, any may be the one that differs."""
    if len(labels) == 2:
        return named or [Indicator(column, labels[1])]
    defaults = labels if len(labels) <= MAX_LABEL_COUNT else ()
    return list(dict.fromkeys([*named, *(Indicator(column, label) for label in defaults)]))
