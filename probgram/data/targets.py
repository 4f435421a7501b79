"""Splits a `y` with several columns, and the options that go with it, by target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from probgram.data.columns import get_named_columns
from probgram.data.frames import check_row_order, find_labeled_columns, get_column_name, to_array
from probgram.data.validation import ROW_FIELDS
from probgram.runtime.errors import InputError, make_unknown_name_error


@dataclass(frozen=True, eq=False)
class NamedColumn:
    """A column with a name, for those who do not use pandas."""

    name: str
    cells: NDArray[Any]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.cells, dtype=dtype, copy=copy)


def split_targets(X: Any, y: Any) -> dict[str, Any]:
    """Return the columns of `y` by name. An array's are y0, y1, ... It is empty for a plain column."""
    columns = _split_columns(y)
    if len(columns) < 2 and not isinstance(y, Mapping):
        return {}
    check_row_order([*get_named_columns(X).values(), *columns.values()])
    return {
        name: column if get_column_name(column) == name else NamedColumn(name, to_array(column))
        for name, column in columns.items()
    }


def select_target_options(options: Mapping[str, Any], target: str, targets: Sequence[str]) -> dict[str, Any]:
    """Return the `options` for one of `targets`. A per-row option may have a column for each target."""
    selected = dict(options)
    for option in filter(options.__contains__, ROW_FIELDS):
        columns = _split_columns(options[option])
        if len(columns) < 2 and not isinstance(options[option], Mapping):
            continue
        if columns.keys() <= set(targets):
            selected[option] = columns.get(target)
        elif len(columns) == len(targets) and not isinstance(options[option], Mapping):
            selected[option] = list(columns.values())[targets.index(target)]
        else:
            raise InputError(
                f"{option} takes one column for all targets, or one for each of {', '.join(targets)}."
            )
    if isinstance(constraints := options.get("constraints"), Mapping):
        for name in constraints.keys() - set(targets):
            raise make_unknown_name_error("target", name, targets)
        selected["constraints"] = constraints.get(target)
    if isinstance(units := options.get("units"), Mapping):
        selected["units"] = {name: units[name] for name in units if name == target or name not in targets}
    return selected


def _split_columns(table: Any) -> dict[str, Any]:
    labeled_columns = find_labeled_columns(table)
    if labeled_columns is None:
        array = to_array(table)
        labeled_columns = list(enumerate(array.T)) if array.ndim == 2 else []
    return {
        f"y{label}" if isinstance(label, int | np.integer) else str(label): column
        for label, column in labeled_columns
    }
