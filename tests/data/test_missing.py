"""Rows with an empty cell or a zero weight are dropped, and keep their numbers in every message."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import probgram as pg
from probgram.data.dataset import Dataset
from probgram.export.summary import build_json_summary

X_VALUES = np.arange(1.0, 21.0)
Y_VALUES = 2 * X_VALUES + np.random.default_rng(0).normal(0, 0.1, 20)
COLUMN = [1.0, 2.0, 3.0, 4.0]


def blank_rows(values, *indices):
    return np.where(np.isin(np.arange(len(values)), indices), np.nan, values)


@pytest.mark.parametrize(
    "column",
    [
        [1, np.nan, 3, 4],
        [1, None, 3, 4],
        ["1", " ", "3", "4"],
        [1, "NA", 3, 4],
        np.ma.masked_equal([1, 2, 3, 4], 2),
        pd.array([1, None, 3, 4], dtype="Int64"),
        pa.chunked_array([[1, None, 3, 4]]),
    ],
)
@pytest.mark.parametrize("role", ["input", "y", "sigma", "sample_weight", "exposure", "x_sigma"])
def test_empty_cell_drops_its_row(column, role):
    arguments = {"X": {"a": COLUMN}, "y": COLUMN}
    arguments |= {"input": {"X": {"a": column}}, "x_sigma": {role: {"a": column}}}.get(role, {role: column})
    data = Dataset.from_user_input(**arguments)
    assert (data.x.tolist(), data.dropped_rows.tolist()) == ([[1, 3, 4]], [1])
    with pytest.raises(pg.InputError, match="row 2: the cell is empty"):
        Dataset.from_user_input(**arguments, missing="error")


def test_empty_group_label_and_zero_weight_drop_their_rows():
    groups, weights = ["a", "a", None, "b", "b", "c"], [1, 1, 1, 1, 1, 0]
    data = Dataset.from_user_input(range(6), range(6), groups=groups, sample_weight=weights)
    assert (data.groups.labels, data.y.tolist()) == (("a", "b"), [0, 1, 3, 4])
    assert list(data.dropped.describe()) == [
        "Left out 2 of 6 rows: 'group' is empty in row 3; the weight is zero in row 6."
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [None, 2, "1.2.3", 4]}, "row 3: '1.2.3'"),
        ({"y": [None, 2, "<0.1", 4]}, "row 3: '<0.1'"),
        ({"y": [np.nan, 2, np.inf, 4]}, "row 3: the value is infinite"),
        ({"y": [np.nan, 2, 9, 4], "trials": 5}, "row 3: 9 successes"),
        ({"y": [np.nan, np.nan, np.nan, 4]}, "at least 2 complete rows.*'y' is empty in rows 1, 2 and 3"),
        ({"sigma": np.nan}, "'sigma', row 1"),
        ({"sample_weight": [1, -1, 1, 1]}, "row 2: a weight must be zero or more"),
        ({"missing": "impute"}, "'drop' or 'error'"),
    ],
)
def test_invalid_cell_remains_an_error(options, message):
    with pytest.raises(pg.InputError, match=message):
        Dataset.from_user_input({"a": COLUMN}, **{"y": COLUMN} | options)


def test_result_uses_the_row_numbers_of_the_table(tmp_path):
    x, y = blank_rows(X_VALUES, 1), blank_rows(Y_VALUES, 4)
    y[9] += 5
    posterior = pg.compare(["a*x"], {"x": x}, y)
    complete = ~np.isnan(x + y)
    assert posterior.best.log_evidence == pg.fit("a*x", {"x": x[complete]}, y[complete]).log_evidence
    posterior.save(tmp_path / "result.json")
    for result in (posterior, pg.load(tmp_path / "result.json")):
        assert (result.dropped_rows.tolist(), result.suspects.tolist()) == ([1, 4], [9])
        assert "'x' is empty in row 2; 'y' is empty in row 5" in result.best.summary()
        assert build_json_summary(result)["dropped_rows"] == [2, 5]
    with pytest.raises(pg.InputError, match="undefined at row 20"):
        pg.fit("a*log(20 - x)", {"x": x}, y)


def test_unused_column_drops_no_row():
    table = {"x0": X_VALUES, "x1": blank_rows(X_VALUES, 3)}
    for X in (table, np.column_stack(list(table.values()))):
        equation = pg.fit("a*x0", X, Y_VALUES, x_sigma={"x1": 0.1})
        assert len(equation.dropped_rows) == 0
        assert equation.predict(X) == pytest.approx(Y_VALUES, abs=0.5)


def test_sparse_input_is_named():
    data = Dataset.from_user_input({"x": X_VALUES, "pH": blank_rows(X_VALUES, *range(14))}, Y_VALUES)
    assert "Column 'pH' costs the most rows" in list(data.dropped.describe())[1]


def test_counts_with_a_dropped_row_can_be_fitted_on_a_subset_of_rows():
    x = np.arange(1.0, 601.0)
    counts = blank_rows(np.random.default_rng(0).poisson(2 * x), 3)
    equation = pg.fit("a*x**b", {"x": x}, counts, noise="poisson")
    assert equation.constants["b"].value == pytest.approx(1, abs=0.02)
    assert equation.dropped_rows.tolist() == [3]
    assert len(equation.evidence.select_rows(np.arange(5)).data.table_indices) == 5
