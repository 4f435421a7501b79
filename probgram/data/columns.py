"""Validation of user input as named columns of finite floats."""

import datetime
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.frames import LabeledColumns, check_row_order, find_labeled_columns, to_array
from probgram.data.numerals import MISSING_VALUE_MARKERS
from probgram.runtime.errors import InputError, make_unknown_name_error

Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

MAX_CELL_LENGTH = 40  # characters of a cell that an error message quotes


def get_named_columns(X: Any) -> dict[str, Any]:
    """Return the unvalidated columns of `X` by name. Those of an array are named x0, x1, ..."""
    columns = find_labeled_columns(X)
    return _name_columns(_split_array(X) if columns is None else columns)


def find_named_columns(X: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """Return the columns of `X` by name, or None if they must be matched to `names` by position."""
    labeled_columns = find_labeled_columns(X, names)
    if labeled_columns is None:
        return None
    columns = _name_columns(labeled_columns)
    has_default_labels = [label for label, _ in labeled_columns] == list(range(len(columns)))
    return None if columns and has_default_labels and not columns.keys() >= set(names) else columns


def match_columns(X: Any, names: Sequence[str], optional_names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the columns of `X` by name. If it has no names, they are `names` and then `optional_names`."""
    if (columns := find_named_columns(X, names)) is not None:
        return columns
    values = get_named_columns(X).values()
    if not len(names) <= len(values) <= len(names) + len(optional_names):
        raise InputError(f"X has {len(values)} columns, but it needs {len(names)}: {', '.join(names)}.")
    return dict(zip([*names, *optional_names], values, strict=False))


def to_input_matrix(X: Any, names: Sequence[str], required_names: Sequence[str] | None = None) -> Floats:
    """Convert `X` to the layout of `Dataset.x`. Columns outside `required_names` are optional and zero."""
    columns = match_columns(X, names)
    required_names = names if required_names is None else required_names
    for name in required_names:
        if name not in columns:
            raise make_unknown_name_error("column", name, columns)
    if not required_names:
        return np.zeros((len(names), to_array(next(iter(columns.values()), 0)).size))
    check_row_order(columns[name] for name in required_names)
    required = stack_columns({name: columns[name] for name in required_names})
    x = np.zeros((len(names), required.shape[1]))
    x[[names.index(name) for name in required_names]] = required
    return x


def to_finite_floats(column: Any, name: str, allows_empty: bool = False) -> Floats:
    """Convert `column` to finite floats, and to NaN at the empty cells if it `allows_empty`."""
    cells = np.atleast_1d(to_array(column))
    check_one_dimensional(cells, name)
    cells = cells.ravel()
    if cells.dtype.kind in "mM":
        raise InputError(
            f"Column {name!r} holds dates or durations. Convert them to numbers, such as seconds."
        )
    if cells.dtype.kind in "biuf":
        values = cells.astype(np.float64)
    else:
        values = np.array([to_float(cell) for cell in cells.tolist()], dtype=np.float64)
    is_float_nan = np.isnan(values) & (allows_empty and cells.dtype.kind == "f")
    for row in np.flatnonzero(~np.isfinite(values) & ~is_float_nan).tolist():
        if not (allows_empty and _is_missing_number(cells.item(row))):
            raise make_cell_error(name, row, cells.item(row))
    return values


def check_one_dimensional(cells: NDArray[Any], name: str) -> None:
    if cells.size != len(cells):
        raise InputError(f"Column {name!r} has shape {cells.shape}. Give one number for each row.")


def is_empty_cell(cell: Any) -> bool:
    """Whether `cell` is blank, None, NaN, masked, or pandas' NA or NaT."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is np.ma.masked or str(cell).lower() in ("nan", "<na>", "nat")


def make_cell_error(name: str, row: int, cell: Any) -> InputError:
    """Make the error for the invalid `cell` at index `row`. It counts rows from 1, excluding any header."""
    return InputError(f"Column {name!r}, row {row + 1}: {_describe_invalid_cell(cell)}")


def to_float(cell: Any) -> float:
    """Convert `cell` to a float, which is NaN if it is not a number."""
    if isinstance(cell, str) and "_" in cell:  # float() parses the label 1_2 as 12
        return math.nan
    try:
        return float(cell)
    except TypeError, ValueError:
        return math.nan
    except OverflowError:
        return math.inf


def stack_columns(columns: Mapping[str, Any]) -> Floats:
    """Validate `columns` and stack them to shape (column_count, row_count)."""
    arrays = {name: to_finite_floats(column, name) for name, column in columns.items()}
    first_name = next(iter(arrays))
    for name, array in arrays.items():
        check_row_count(name, len(array), first_name, len(arrays[first_name]))
    return np.array(list(arrays.values()))


def check_row_count(name: str, row_count: int, reference_name: str, expected_count: int) -> None:
    if row_count != expected_count:
        raise InputError(
            f"Column {name!r} has {row_count} rows, but {reference_name!r} has {expected_count}:"
            f" row {min(row_count, expected_count) + 1} is incomplete. Give columns of one length."
        )


def _name_columns(labeled_columns: LabeledColumns) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for label, column in labeled_columns:
        name = f"x{label}" if isinstance(label, int | np.integer) else str(label)
        if name in columns:
            raise InputError(f"Two columns are named {name!r}. Rename one of them.")
        columns[name] = column
    return columns


def _split_array(X: Any) -> LabeledColumns:
    array = to_array([X] if isinstance(X, Real) else X)
    if array.ndim not in (1, 2):
        raise InputError("X must be a DataFrame, a dict of columns, or an array with a row per measurement.")
    return list(enumerate(np.atleast_2d(array.T)))


def _is_missing_number(cell: Any) -> bool:
    return is_empty_cell(cell) or (isinstance(cell, str) and cell.strip().lower() in MISSING_VALUE_MARKERS)


def _describe_invalid_cell(cell: Any) -> str:
    if math.isinf(to_float(cell)):
        return "the value is infinite. Correct it or remove the row."
    if _is_missing_number(cell):
        return "the cell is empty. Fill it in or remove the row."
    reason = "a date, not a number" if isinstance(cell, datetime.date) else "not a real number"
    return f"{str(cell)[:MAX_CELL_LENGTH]!r} is {reason}. Correct it or remove the row."
