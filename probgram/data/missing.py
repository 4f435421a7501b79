"""Selects the rows to fit, and records why the others were dropped."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Indices
from probgram.data.labels import EMPTY_LABEL
from probgram.runtime.errors import InputError

MAX_LISTED_ROWS = 12
MAX_LISTED_COLUMNS = 6
MIN_REPORTED_FRACTION = 0.25  # of the rows, from which an input that alone drops them is reported


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The rows of the user's table that were not fitted, as zero-based indices."""

    row_count: int  # of the whole table
    empty_cells: Mapping[str, Indices]  # by column
    zero_weights: Indices
    sparse_input: str | None = None  # an input whose empty cells alone drop many rows

    @classmethod
    def from_columns(
        cls, columns: Iterable[tuple[str, Any]], weights: Any, input_names: Collection[str]
    ) -> DroppedRows | None:
        """Find the empty cells of validated `columns`, and the zero `weights`. None if there is neither."""
        masks: dict[str, Any] = {}
        for name, values in columns:  # pandas gives the name y to `0.1 * table.y` too
            masks[name] = masks.get(name, False) | find_empty_cells(values)
        empty_cells = {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()}
        zero_weights = np.empty(0, np.intp) if weights is None else np.flatnonzero(weights == 0)
        if not empty_cells and not len(zero_weights):
            return None
        row_count = len(next(iter(masks.values())))
        cause_counts = np.bincount(np.concatenate([*empty_cells.values(), zero_weights]))
        costs = {name: np.sum(cause_counts[rows] == 1) for name, rows in empty_cells.items()}
        costliest = max(filter(costs.__contains__, input_names), key=costs.__getitem__, default="")
        is_sparse = len(input_names) > 1 and costs.get(costliest, 0) >= MIN_REPORTED_FRACTION * row_count
        return cls(row_count, empty_cells, zero_weights, costliest if is_sparse else None)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> DroppedRows:
        """Load what `dataclasses.asdict` returned."""
        row_count = int(stored["row_count"])

        def read_indices(values: Any) -> Indices:
            if not all(0 <= value < row_count for value in values):
                raise ValueError("a dropped row is out of range")
            return np.array(values, dtype=np.intp)

        empty_cells = {str(name): read_indices(rows) for name, rows in stored["empty_cells"].items()}
        sparse_input = stored["sparse_input"] and str(stored["sparse_input"])
        return cls(row_count, empty_cells, read_indices(stored["zero_weights"]), sparse_input)

    @property
    def indices(self) -> Indices:
        return np.unique(np.concatenate([*self.empty_cells.values(), self.zero_weights]))

    @property
    def kept_mask(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(self.row_count), self.indices)

    def describe(self) -> Iterator[str]:
        """Name the rows by their cause, the most frequent first."""
        causes = [(f"{name!r} is empty", rows) for name, rows in self.empty_cells.items()]
        causes += [("the weight is zero", self.zero_weights)] if len(self.zero_weights) else []
        causes.sort(key=lambda cause: -len(cause[1]))
        clauses = [f"{cause} in {format_row_numbers(rows)}" for cause, rows in causes[:MAX_LISTED_COLUMNS]]
        if len(causes) > MAX_LISTED_COLUMNS:
            clauses.append("further columns have empty cells")
        yield f"Left out {len(self.indices):,} of {self.row_count:,} rows: {'; '.join(clauses)}."
        if self.sparse_input:
            yield f"Column {self.sparse_input!r} costs the most rows. To keep them, leave that input out."


def is_dropping_enabled(missing: Any) -> bool:
    """Validate the option `missing`."""
    if not (isinstance(missing, str) and missing in ("drop", "error")):
        raise InputError(t"{'missing':option} must be 'drop' or 'error', not {missing!r}.")
    return missing == "drop"


def find_empty_cells(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the empty cells of a validated column of floats or labels."""
    return values == EMPTY_LABEL if values.dtype == object else np.isnan(values)


def format_row_numbers(indices: Indices) -> str:
    """Format zero-based `indices` as in "rows 2, 5 and 7", counting from 1."""
    numbers = [str(index + 1) for index in indices[:MAX_LISTED_ROWS]]
    if len(indices) > MAX_LISTED_ROWS:
        numbers.append(f"{len(indices) - MAX_LISTED_ROWS:,} more")
    *others, last = numbers
    return f"rows {', '.join(others)} and {last}" if others else f"row {last}"
