"""The validated measurements that every engine works on."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.config import ModelConfig
from probgram.data.columns import (
    Floats,
    find_named_columns,
    get_named_columns,
    match_columns,
    to_float,
    to_input_matrix,
)
from probgram.data.encoding import (
    ALL_COLUMNS,
    Encoding,
    InputSelection,
    encode_columns,
    select_group_columns,
)
from probgram.data.frames import choose_column_name, get_column_name, to_array
from probgram.data.groups import NEW_GROUP, Groups, merge_group_columns
from probgram.data.missing import DroppedRows
from probgram.data.row_weights import compute_sample_weights, normalize_weights
from probgram.data.true_inputs import TrueInput
from probgram.data.units import check_units_unambiguous, validate_units
from probgram.data.validation import ROW_FIELDS, CompleteRows
from probgram.runtime.errors import InputError, make_unknown_name_error


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated measurements. `x` has shape (len(names), row_count)."""

    names: tuple[str, ...]
    x: Floats
    y: Floats  # on the scale of the formula: counts are divided by `trials` or `exposure`
    target: str = "y"
    sigma: Floats | None = None  # each row's known noise standard deviation
    groups: Groups | None = None  # their indicators are the last entries of `names` and `x`
    units: Mapping[str, str] | None = None  # of each input, and optionally of the target
    counted: NDArray[np.bool_] | None = None  # which rows of the user's table these are; None if all
    sample_weight: Floats | None = None  # each row's relative precision
    trials: Floats | None = None
    exposure: Floats | None = None
    x_sigma: Mapping[str, Floats] | None = None  # each row's known error, for some of the inputs
    true_inputs: Mapping[str, TrueInput] | None = None  # of those inputs, once `x` holds their means
    dropped: DroppedRows | None = None  # why rows are not `counted`; in an old file, they were duplicates
    encoding: Encoding | None = None  # if the table has categorical columns

    @classmethod
    def from_user_input(
        cls, X: Any, y: Any, sigma: Any = None, groups: Any = None, units: Any = None, **options: Any
    ) -> Dataset:
        """Validate `X` and `y` with options of `ModelConfig`."""
        return cls.from_model_config(X, y, ModelConfig(sigma=sigma, groups=groups, units=units, **options))

    @classmethod
    def from_model_config(
        cls, X: Any, y: Any, model: ModelConfig, selection: InputSelection = ALL_COLUMNS
    ) -> Dataset:
        """Validate the data arguments of `search`, keep the complete rows, and encode the labels."""
        columns = get_named_columns(X)
        groups, group_columns = merge_group_columns(model.groups, columns)
        group_name, group_labels = _pop_group_column(groups, columns)
        if not columns:
            raise InputError("There are no input columns. Give at least one besides the target.")
        rows = CompleteRows.from_columns(columns, y, (group_name, group_labels), model, selection)
        group_labels = rows.group_labels
        label_columns = select_group_columns(rows.columns, selection) if group_labels is None else {}
        inputs, encoding = encode_columns(rows.columns, selection, label_columns)
        if label_columns:
            group_name, group_columns = merge_group_columns(dict(label_columns), label_columns)
            group_labels = label_columns[group_name]
        row_values: dict[str, Any] = rows.row_values | {"sample_weight": normalize_weights(rows.row_values)}
        data = cls(
            tuple(inputs),
            np.array(list(inputs.values())),
            rows.y,
            rows.target,
            units=_validate_input_units(model.units, tuple(inputs), columns.keys() - inputs, rows.target),
            counted=rows.dropped.kept_mask if rows.dropped else None,
            x_sigma={name: errors for name, errors in rows.x_sigma.items() if name in inputs} or None,
            dropped=rows.dropped,
            encoding=encoding,
            **row_values,
        )
        if group_labels is None:
            return data
        return data.add_groups(Groups.from_labels(group_name, group_labels, len(data), group_columns))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of the inputs, without the groups' indicators."""
        return self.names[: -len(self.groups.labels)] if self.groups else self.names

    @property
    def denominators(self) -> Floats | None:
        """The trials or the exposures, by which the target's counts were divided."""
        return self.exposure if self.trials is None else self.trials

    @property
    def counts(self) -> Floats:
        """The target as the user gave it."""
        return self.y if self.denominators is None else np.rint(self.y * self.denominators)

    @property
    def relative_sigma(self) -> Floats | None:
        """Each row's noise up to a common factor, if `sigma` or `sample_weight` gives it."""
        return self.sigma if self.sample_weight is None else self.sample_weight**-0.5

    @property
    def recorded(self) -> Dataset:
        """The dataset with the inputs as the user gave them."""
        if not self.true_inputs:
            return self
        x = self.x.copy()
        for name, true_input in self.true_inputs.items():
            x[self.names.index(name)] = true_input.recorded
        return replace(self, x=x, true_inputs=None)

    def rescale_noise(self, factors: Floats) -> dict[str, Any]:
        """Return the fields `sigma` and `sample_weight` for a target that is multiplied by `factors`."""
        if self.sample_weight is None:
            return {"sigma": None if self.sigma is None else self.sigma * np.abs(factors)}
        return {"sample_weight": compute_sample_weights(self.sample_weight**-0.5 * np.abs(factors))}

    @property
    def table_indices(self) -> NDArray[np.intp]:
        """The index of each row in the user's table."""
        return np.arange(len(self)) if self.counted is None else np.flatnonzero(self.counted)

    @property
    def dropped_rows(self) -> NDArray[np.intp]:
        """The indices of the rows of the user's table that have an empty cell or a zero weight."""
        return self.dropped.indices if self.dropped else np.empty(0, np.intp)

    def get_column_names(self, input_names: Collection[str]) -> set[str]:
        """Return the names of the table's columns from which `input_names` derive."""
        names = {name for name in self.input_names if name in input_names}
        group_names = set(self.groups.column_names if self.groups and len(names) < len(input_names) else ())
        return group_names | (set(map(self.encoding.get_column_name, names)) if self.encoding else names)

    def decode_inputs(self, values: Mapping[str, float]) -> dict[str, Any]:
        """Return the cells of the user's table that give these inputs' `values`."""
        return self.encoding.decode_row(values, values) if self.encoding else dict(values)

    def add_groups(self, groups: Groups) -> Dataset:
        """Return the dataset with `groups` and their indicator columns."""
        if len(groups.labels) == 1:
            return self
        if collisions := set(groups.indicator_names) & set(self.names):
            raise InputError(f"The name {min(collisions)!r} is needed for a group. Rename that column.")
        x = np.vstack([self.x, groups.indicators])
        return replace(self, names=self.names + groups.indicator_names, x=x, groups=groups)

    def drop_groups(self) -> Dataset:
        """Return the same rows without groups."""
        return replace(self, names=self.input_names, x=self.x[: len(self.input_names)], groups=None)

    def select_rows(self, indices: NDArray[np.intp] | slice) -> Dataset:
        """Return the dataset of the rows at `indices`. Its `table_indices` refer to itself."""
        row_values: dict[str, Any] = {
            name: values[indices] for name in ROW_FIELDS if (values := getattr(self, name)) is not None
        }
        x_sigma = self.x_sigma and {name: values[indices] for name, values in self.x_sigma.items()}
        if self.true_inputs:
            row_values["true_inputs"] = {
                name: one.select_rows(indices) for name, one in self.true_inputs.items()
            }
        groups = self.groups and replace(self.groups, codes=self.groups.codes[indices])
        x = np.ascontiguousarray(self.x[:, indices])
        y = self.y[indices].copy()
        return replace(self, x=x, y=y, groups=groups, x_sigma=x_sigma, counted=None, **row_values)

    def prepare_inputs(self, X: Any, required_names: Collection[str]) -> Floats:
        """Convert `X` to the layout of `x`. In an array, the group labels are the last column."""
        required_inputs = [name for name in self.input_names if name in required_names]
        if self.encoding:
            table_names, group_names = (
                self.encoding.column_names,
                self.groups.column_names if self.groups else (),
            )
            X = match_columns(X, table_names, [name for name in group_names if name not in table_names])
            X = self.encoding.add_indicators(X, required_inputs)
            self.encoding.check_labels(X, group_names)
        if self.groups is None:
            return to_input_matrix(X, self.names, required_inputs)
        columns = match_columns(X, self.input_names, self.groups.column_names)
        x = to_input_matrix(columns, self.input_names, required_inputs)
        is_required = not set(self.groups.indicator_names).isdisjoint(required_names)
        return np.vstack([x, self.groups.encode_rows(columns, x.shape[1], is_required)])

    def decode_groups(self, x: Floats) -> NDArray[np.intp]:
        """Return the group's code, or NEW_GROUP, for each column of x from `prepare_inputs`."""
        indicators = x[len(self.input_names) :]
        return np.where(indicators.max(axis=0) == 1, indicators.argmax(axis=0), NEW_GROUP)

    def find_new_group_rows(self, x: Floats) -> NDArray[np.bool_]:
        return self.decode_groups(x) == NEW_GROUP if self.groups else np.zeros(x.shape[1], dtype=bool)

    def encode_groups(self, X: Any, required_names: Collection[str] = ()) -> Any:
        """Replace the labels of `X` by indicators. Numbers are not converted, as JAX may trace them."""
        columns = find_named_columns(X, self.input_names)
        if columns is None:
            return X
        if self.encoding:
            columns = self.encoding.add_indicators(columns, required_names)
        if self.groups and (labels := self.groups.find_labels(columns)) is not None:
            indicators = self.groups.assign_rows(labels).indicators
            label_names = {self.groups.name, *self.groups.columns}
            columns = {name: column for name, column in columns.items() if name not in label_names}
            columns |= zip(self.groups.indicator_names, indicators, strict=True)
        labels_by_column = self.encoding.labels if self.encoding else {}
        return {name: column for name, column in columns.items() if not labels_by_column.get(name)}


def _validate_input_units(
    units: Any, names: Sequence[str], label_names: Collection[str], target: str
) -> dict[str, str] | None:
    if units is None:
        return None
    if isinstance(units, Mapping):  # an indicator is a plain number, whatever the unit of its column
        units = {name: unit for name, unit in units.items() if name not in label_names}
    validated = validate_units(units, names, target)
    check_units_unambiguous(validated)
    return validated


def _pop_group_column(groups: Any, columns: dict[str, Any]) -> tuple[str, Any]:
    """Return the name and the labels of `groups`, and remove them from `columns` if they are there."""
    if isinstance(groups, str):
        if groups not in columns:
            raise make_unknown_name_error("column", groups, columns)
        return groups, columns.pop(groups)
    name = get_column_name(groups) or "group"
    if groups is not None and name in columns:
        cells = to_array(columns[name], dtype=object).ravel().tolist()
        labels = to_array(groups, dtype=object).ravel().tolist()
        varies_within_groups = len(set(zip(cells, labels, strict=False))) > len(set(labels))
        # pandas also gives the name x to `table.x > 3`, and x then remains an input.
        if not (varies_within_groups and all(math.isfinite(to_float(cell)) for cell in cells)):
            del columns[name]
    return choose_column_name(groups, columns, "group"), groups
