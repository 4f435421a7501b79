"""Validates the columns of a call on all rows, so that errors have the row numbers of the user's table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probgram.config import ModelConfig
from probgram.data.columns import MAX_CELL_LENGTH, Floats, check_row_count, to_finite_floats, to_float
from probgram.data.encoding import InputSelection, ValidatedColumns, validate_columns
from probgram.data.frames import check_row_order, choose_column_name, get_column_name
from probgram.data.labels import Labels, validate_labels
from probgram.data.missing import DroppedRows, is_dropping_enabled
from probgram.data.row_values import divide_counts, validate_input_sigmas, validate_row_values
from probgram.runtime.errors import InputError

MIN_ROW_COUNT = 2  # one row cannot separate a constant from the noise
ROW_FIELDS = ("sigma", "sample_weight", "trials", "exposure")  # optional, with a positive number for each row


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The validated columns, without the rows that have an empty cell or a zero weight."""

    columns: ValidatedColumns
    target: str
    y: Floats  # divided by the trials or the exposure
    row_values: dict[str, Any]  # by those of ROW_FIELDS that were given
    x_sigma: dict[str, Floats]
    group_labels: Labels | None
    dropped: DroppedRows | None

    @classmethod
    def from_columns(
        cls,
        columns: Mapping[str, Any],
        y: Any,
        groups: tuple[str, Any],
        model: ModelConfig,
        selection: InputSelection,
    ) -> CompleteRows:
        """Validate the input `columns`, `y`, the name and labels of the `groups`, and the per-row options."""
        allows_empty, (group_name, group_labels) = is_dropping_enabled(model.missing), groups
        options = {name: value for name in ROW_FIELDS if (value := getattr(model, name)) is not None}
        input_errors = dict(model.x_sigma) if isinstance(model.x_sigma, Mapping) else {}
        _check_not_names({"y": y, **options})
        check_row_order([*columns.values(), y, *options.values(), *input_errors.values(), group_labels])
        inputs = validate_columns(columns, selection, allows_empty)
        target, y = _validate_target(y, inputs, allows_empty)
        values = {
            name: validate_row_values(name, value, target, len(y), allows_empty)
            for name, value in options.items()
        }
        x_sigma = {}
        if model.x_sigma is not None:
            names = [name for name, column in inputs.items() if column.dtype != object]
            x_sigma = validate_input_sigmas(model.x_sigma, names, target, len(y), allows_empty) or {}
        used = [*inputs.items(), (target, y)]
        used += [(get_column_name(options[name]) or name, values[name]) for name in values]
        used += [(get_column_name(input_errors.get(name)) or "x_sigma", x_sigma[name]) for name in x_sigma]
        if group_labels is not None:
            group_labels = _validate_group_labels(group_labels, group_name, len(y), allows_empty)
            used.append((group_name, group_labels))
        y = divide_counts(y, target, values.get("trials"), values.get("exposure"))
        dropped = DroppedRows.from_columns(used, values.get("sample_weight"), inputs)
        return cls(inputs, target, y, values, x_sigma, group_labels, dropped)._drop_rows()

    def _drop_rows(self) -> CompleteRows:
        if self.dropped is None:
            return self
        is_kept = self.dropped.kept_mask
        if is_kept.sum() < MIN_ROW_COUNT:
            causes = " ".join(self.dropped.describe())
            raise InputError(f"An equation needs at least {MIN_ROW_COUNT} complete rows. {causes}")

        def select_rows(columns: Mapping[str, Any]) -> dict[str, Any]:
            return {name: values[is_kept] for name, values in columns.items()}

        return replace(
            self,
            columns=select_rows(self.columns),
            y=self.y[is_kept],
            row_values=select_rows(self.row_values),
            x_sigma=select_rows(self.x_sigma),
            group_labels=None if self.group_labels is None else self.group_labels[is_kept],
        )


def _check_not_names(arguments: Mapping[str, Any]) -> None:
    for argument, value in arguments.items():
        if isinstance(value, str) and math.isnan(to_float(value)):
            raise InputError(
                f"{argument} takes numbers, not a name: give table[{value[:MAX_CELL_LENGTH]!r}]."
            )


def _validate_group_labels(column: Any, name: str, row_count: int, allows_empty: bool) -> Labels:
    labels = validate_labels(column, name, allows_empty)
    if len(labels) != row_count:
        raise InputError(f"groups has {len(labels)} labels for {row_count} rows. Give one for each row.")
    return labels


def _validate_target(y: Any, columns: ValidatedColumns, allows_empty: bool) -> tuple[str, Floats]:
    """Return the target's name and values, having checked that it and `columns` have one length."""
    first_name = next(iter(columns))
    for name, column in columns.items():
        check_row_count(name, len(column), first_name, len(columns[first_name]))
    # pandas also gives the name x to `3 * table.x`, so a shared name alone is not an error.
    series_name, target = get_column_name(y), choose_column_name(y, columns, "y", "z", "f")
    values = to_finite_floats(y, target, allows_empty)
    namesake = columns.get(series_name or "")
    if namesake is not None and namesake.dtype != object and np.array_equal(namesake, values, equal_nan=True):
        raise InputError(
            f"The target {series_name!r} is also an input. Give X.drop(columns={series_name!r}) as X."
        )
    check_row_count(target, len(values), first_name, len(columns[first_name]))
    if len(values) < MIN_ROW_COUNT:
        rows = "one row" if len(values) else "no rows"
        raise InputError(f"Column {target!r} has {rows}. An equation needs at least {MIN_ROW_COUNT}.")
    return target, values
