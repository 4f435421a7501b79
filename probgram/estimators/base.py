"""Input validation for all estimators: that of `search`, plus scikit-learn's conventions."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from probgram.data.columns import Floats, check_row_count, get_named_columns, is_empty_cell, to_finite_floats
from probgram.data.dataset import Dataset
from probgram.data.frames import check_row_order, find_labeled_columns, get_column_name, to_array
from probgram.data.labels import is_categorical, is_text_column, validate_labels
from probgram.data.missing import find_empty_cells
from probgram.data.targets import select_target_options, split_targets
from probgram.data.validation import MIN_ROW_COUNT
from probgram.polynomial.labels import encode_labels
from probgram.runtime.errors import InputError
lazy from probgram.results.equation import Equation

MAX_QUOTED_LENGTH = 200  # characters of scikit-learn's message that an error repeats


class InvalidArrayError(InputError, TypeError):
    """An array that both validations reject. scikit-learn's callers expect a ValueError or a TypeError."""


class TableEstimator(BaseEstimator):
    missing: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def _get_options(self) -> dict[str, Any]:
        """Return the parameters under the names that the engines use."""
        options = self.get_params(deep=False)
        options["seed"] = options.pop("random_state")
        return options

    def _validate_training_data(self, X: Any, y: Any, sample_weight: Any = None) -> None:
        is_multi_output = self.__sklearn_tags__().target_tags.multi_output

        def read_datasets() -> list[Dataset]:
            targets = (is_multi_output and split_targets(X, y)) or {"y": y}
            options = {"sample_weight": sample_weight, "missing": self.missing}
            return [
                Dataset.from_user_input(X, column, **select_target_options(options, name, list(targets)))
                for name, column in targets.items()
            ]

        checks = {"y": _fill_empty_targets(y), "multi_output": is_multi_output}
        for data in self._validate_input(X, read_datasets, ensure_min_samples=MIN_ROW_COUNT, **checks):
            self._record_columns(X, data)

    def _record_columns(self, X: Any, data: Dataset) -> None:
        """Keep one complete row, whose cells stand in for empty ones when predicting."""
        columns, row = get_named_columns(X), data.table_indices[0]
        self._complete_row = {name: to_array(column).ravel()[row] for name, column in columns.items()}
        self._label_names = {name for name, column in columns.items() if is_categorical(column)}
        if data.dropped and data.dropped.sparse_input:  # an estimator prints no summary
            warnings.warn(" ".join(data.dropped.describe()), stacklevel=2)

    def _predict_rows(
        self, X: Any, predict: Callable[[Any], Floats], used_names: Collection[str], default: Any = np.nan
    ) -> Floats:
        """Apply `predict` to `X`. A row that has an empty cell in one of `used_names` gets `default`."""
        columns = self._validate_input(X, lambda: self._read_new_columns(X), reset=False)
        is_empty = {name: find_empty_cells(values) for name, values in columns.items()}
        for name, values in columns.items():
            values[is_empty[name]] = self._complete_row.get(name, 0.0)
        predictions = predict(columns)
        for name in used_names:
            predictions[is_empty[name]] = default
        return predictions

    def _evaluate_equation(self, equation: Equation, X: Any) -> Floats:
        used_names = equation.evidence.data.get_column_names(equation.formula.variables)
        return self._predict_rows(X, equation.predict, used_names)

    def _read_new_columns(self, X: Any) -> dict[str, Any]:
        columns, names = get_named_columns(X), list(self._complete_row)
        check_row_order(columns.values())
        if columns.keys() != set(names) and len(columns) == len(names):
            columns = dict(zip(names, columns.values(), strict=True))
        validated = {}
        for name, column in columns.items():
            validate = validate_labels if name in self._label_names else to_finite_floats
            validated[name] = validate(column, name, self.missing == "drop")
            first_name = next(iter(validated))
            check_row_count(name, len(validated[name]), first_name, len(validated[first_name]))
        return validated

    def _validate_input[T](self, X: Any, read: Callable[[], T], reset: bool = True, **array_checks: Any) -> T:
        """Record or check the features of `X` as scikit-learn does, and return `read()`.

        `read` validates the original arguments, since scikit-learn's conversion drops indexes and masks.
        """
        labeled_columns = find_labeled_columns(X)
        if labeled_columns is not None:
            has_names = any(isinstance(label, str) for label, _ in labeled_columns)
            header = pd.DataFrame(
                columns=list(get_named_columns(X)) if has_names else range(len(labeled_columns))
            )
            validate_data(self, header, reset=reset, skip_check_array=True)
            return read()
        finiteness = "allow-nan" if self.missing == "drop" else True
        try:
            validate_data(
                self,
                _blank_text_cells(X),
                reset=reset,
                dtype=np.float64,
                ensure_all_finite=finiteness,
                **array_checks,
            )
        except (ValueError, TypeError) as sklearn_error:
            # One message names the column and the row; programs match on the other.
            try:
                read()
            except InputError as error:
                quoted = str(sklearn_error).splitlines()[0][:MAX_QUOTED_LENGTH]
                raise InvalidArrayError(f"{error} ({quoted})") from None
            raise
        return read()


class TableClassifier(ClassifierMixin, TableEstimator, ABC):
    def _validate_labeled_data(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> tuple[dict[str, Any], pd.Series]:
        """Return the input columns and the labels, paired by position. Set `classes_`."""
        options = {"sample_weight": sample_weight, "missing": self.missing}

        def read_columns() -> dict[str, Any]:
            values, columns = to_array(y), get_named_columns(X)
            if values.dtype.kind in "biuf":
                Dataset.from_user_input(X, y, **options)
            else:
                check_row_order([*columns.values(), y])
                placeholders = np.where(np.vectorize(is_empty_cell, otypes=[bool])(values), np.nan, 0.0)
                to_finite_floats(placeholders, get_column_name(y) or "y", self.missing == "drop")
                Dataset.from_user_input(X, placeholders, **options)
            return columns

        columns = self._validate_input(
            X, read_columns, y=_fill_empty_targets(y), ensure_min_samples=MIN_ROW_COUNT
        )
        labels = pd.Series(column_or_1d(to_array(y)), name=get_column_name(y))
        check_classification_targets(
            labels[~labels.map(is_empty_cell).astype(bool)].infer_objects().to_numpy()
        )
        data, _ = encode_labels(columns, labels, **options)  # validates the number of classes
        self._record_columns(X, data)
        self.classes_ = np.unique(labels.iloc[data.table_indices].infer_objects())
        self._class_frequencies = np.bincount(data.y.astype(np.intp), data.sample_weight)
        self._class_frequencies = self._class_frequencies / self._class_frequencies.sum()
        return columns, labels

    @abstractmethod
    def predict_proba(self, X: Any) -> Floats: ...

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : data frame, dict of columns or array-like of shape (n_samples, n_features)
            The inputs, with the columns given to `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _fill_empty_targets(y: Any) -> Any:
    """Hide the empty cells of `y` from scikit-learn, which cannot drop rows."""
    if isinstance(y, Mapping):
        return np.zeros(np.size(next(iter(y.values()), ())))
    values = to_array(y)
    has_empty = values.ndim and values.dtype.kind in "fO" and pd.isna(values).any()
    return np.zeros(values.shape) if has_empty else y


def _blank_text_cells(X: Any) -> Any:
    """Hide the labels in an array from scikit-learn, which converts it to floats."""
    cells = to_array(X)
    if cells.ndim != 2 or cells.dtype.kind not in "OUT":
        return X
    cells = cells.astype(object)
    cells[:, [is_text_column(column) for column in cells.T]] = 0.0
    return np.where(np.vectorize(is_empty_cell, otypes=[bool])(cells), 0.0, cells)
