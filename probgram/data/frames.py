"""Access to the column labels and row indexes of the containers that users pass as data."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy import narwhals

from probgram.runtime.errors import InputError

type LabeledColumns = list[tuple[Hashable, Any]]


def find_labeled_columns(X: Any, input_names: Sequence[str] = ()) -> LabeledColumns | None:
    """Return the (label, column) pairs of `X`, or None if it has no labels. Columns keep their indexes.

    A series whose index contains one of `input_names` is a row, such as `table.iloc[0]`.
    """
    # A Series and a sparse dok_matrix have keys too, but also a shape.
    if hasattr(X, "keys") and not hasattr(type(X), "shape"):
        return list(dict(X).items())
    if isinstance(X, list | tuple):
        if not X or not all(isinstance(row, Mapping) for row in X):
            return None
        return [(key, [row.get(key) for row in X]) for key in dict.fromkeys(itertools.chain(*X))]
    if isinstance(X, np.ndarray):
        return [(field, X[field]) for field in X.dtype.names] if X.dtype.names else None
    if (frame := _to_frame(X)) is not None:
        return [(series.name, series.to_native()) for series in frame.iter_columns()]
    index = _get_row_index(X)
    if index is not None and index.dtype.kind == "O" and index.isin(input_names).any():
        return list(zip(index, to_array(X), strict=True))
    name = get_column_name(X)
    return [(name, X)] if name else None


def get_column_name(column: Any) -> str | None:
    """Return the name of a series or of a frame's first column, if it is a non-empty string."""
    frame = _to_frame(column)
    name = getattr(column, "name", None) if frame is None else next(iter(frame.columns), None)
    return name if isinstance(name, str) and name else None


def choose_column_name(column: Any, taken: Collection[str], *defaults: str) -> str:
    """Return the first name not in `taken`: the column's own, one of `defaults`, or a numbered default."""
    numbered = (f"{defaults[0]}_{number}" for number in itertools.count(2))
    names = itertools.chain([get_column_name(column)], defaults, numbered)
    return next(name for name in names if name and name not in taken)


def check_row_order(columns: Iterable[Any]) -> None:
    """Reject columns whose indexes are permutations of each other, since rows are paired by position."""
    indexed = [(column, index) for column in columns if (index := _get_row_index(column)) is not None]
    for column, index in indexed[1:]:
        first_column, first_index = indexed[0]
        if (
            not index.equals(first_index)
            and len(index) == len(first_index)
            and set(index) == set(first_index)
        ):
            names = " and ".join(repr(get_column_name(each) or "unnamed") for each in (first_column, column))
            raise InputError(
                f"Columns {names} have the same row labels in different orders."
                " Align them, as in y.loc[X.index], or pair them by position with y.to_numpy()."
            )


def to_array(values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Convert `values` to an array in which masked and null entries are None or NaN."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.array(values.tolist(), dtype=object)
    wrapped = _to_narwhals(values)
    if wrapped is not None and isinstance(wrapped, narwhals.Series) and wrapped.null_count():
        return np.array(wrapped.to_list(), dtype=object)  # np.asarray fills the nulls of Arrow dictionaries
    try:
        return np.asarray(values, dtype=dtype)
    except ValueError:
        lengths = [np.size(row) for row in values]
        row = next((index for index, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(
            f"Row {row + 1} has {lengths[row]} values, but row 1 has {lengths[0]}. Give rows of one length."
        ) from None


def _to_narwhals(values: Any) -> Any:
    """Wrap a frame or a series of any library that Narwhals supports. Return None for other values."""
    # These need no Narwhals, which is slow to import.
    if values is None or isinstance(values, np.ndarray | Real | Sequence | Mapping):
        return None
    try:
        wrapped = narwhals.from_native(values, pass_through=True, allow_series=True)
        if isinstance(wrapped, narwhals.DataFrame | narwhals.LazyFrame | narwhals.Series):
            return wrapped
        is_arrow_table = hasattr(values, "__arrow_c_stream__") and hasattr(values, "schema")
        return narwhals.from_arrow(values, backend="pyarrow") if is_arrow_table else None
    except narwhals.exceptions.DuplicateError as error:
        details = " ".join(str(error).split())
        raise InputError(f"Two columns have the same name. Rename one of them. ({details})") from None


def _to_frame(values: Any) -> narwhals.DataFrame[Any] | None:
    wrapped = _to_narwhals(values)
    if wrapped is None or isinstance(wrapped, narwhals.Series):
        return None
    return wrapped.collect() if isinstance(wrapped, narwhals.LazyFrame) else wrapped


def _get_row_index(column: Any) -> Any:
    """Return the pandas Index of a series, a frame or a one-dimensional xarray DataArray, or else None."""
    if hasattr(type(column), "indexes") and getattr(column, "ndim", None) == 1:
        return column.indexes.get(column.dims[0])
    wrapped = _to_narwhals(column)
    return None if wrapped is None else narwhals.maybe_get_index(wrapped)
