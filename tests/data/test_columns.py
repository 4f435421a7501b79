import numpy as np
import pandas as pd
import pytest

from probgram import InputError
from probgram.data.columns import to_input_matrix
from probgram.data.dataset import Dataset

TABLE = {"a": [1, 2, 3], "b": [4.0, 5.0, 6.0]}
Y = [7, 8, 9]


@pytest.mark.parametrize(
    ("X", "names"),
    [(TABLE, ("a", "b")), (pd.DataFrame(TABLE), ("a", "b")), (pd.DataFrame(TABLE).to_numpy(), ("x0", "x1"))],
)
def test_dict_frame_and_array_give_equal_columns(X, names):
    data = Dataset.from_user_input(X, Y)
    assert (data.names, data.x.tolist(), data.y.tolist()) == (names, [[1, 2, 3], [4, 5, 6]], Y)


def test_single_column_target_is_flattened():
    assert Dataset.from_user_input(TABLE, np.array(Y)[:, None]).y.tolist() == Y
    assert Dataset.from_user_input(TABLE, pd.DataFrame({"v": Y})).target == "v"


def test_scalar_sigma_is_broadcast():
    assert Dataset.from_user_input(TABLE, Y, sigma=0.5).select_rows(slice(2)).sigma.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ({"a": [1, None, 3]}, Y, "'a', row 2: the cell is empty"),
        ({"a": pd.array([1, None, 3], dtype="Int64")}, Y, "'a', row 2: the cell is empty"),
        (np.ma.masked_equal([1, 2, 3], 2), Y, "'x0', row 2: the cell is empty"),
        ({"a": [1, 2, "three"]}, Y, "'a', row 3: 'three'"),
        ({"a": [1, 2, 3j]}, Y, "not a real number"),
        ({"a": pd.date_range("2024-01-01", periods=3)}, Y, "dates"),
        (TABLE, [7, np.inf, 9], "'y', row 2: the value is infinite"),
        (TABLE, [7, 8], "'y' has 2 rows, but 'a' has 3"),
        (TABLE, np.ones((3, 2)), "one number for each row"),
        ([[1, 2], [3], [5, 6]], Y, "Row 2 has 1 values"),
        ({"a": [1]}, [2], "one row"),
        ({}, Y, "no input columns"),
    ],
)
def test_invalid_input_reports_column_and_row(X, y, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_user_input(X, y, missing="error")


def test_new_rows_are_matched_by_name_or_else_by_position():
    assert to_input_matrix({"b": [2], "note": ["wet"], "a": [1]}, ["a", "b"]).tolist() == [[1], [2]]
    assert to_input_matrix([[1, 2]], ["a", "b"]).tolist() == [[1], [2]]
    assert to_input_matrix({"b": [2]}, ["a", "b"], required_names=["b"]).tolist() == [[0], [2]]
    with pytest.raises(InputError, match="no column 'a'"):
        to_input_matrix({"b": [2]}, ["a", "b"])


@pytest.mark.parametrize("labels", [("x0", "x1"), (0, 1)])
def test_columns_called_x0_and_x1_are_matched_by_name_too(labels):
    assert to_input_matrix(pd.DataFrame([[10, 20]], columns=labels), ["x1", "x0"]).tolist() == [[20], [10]]


def test_named_column_is_never_matched_by_position():
    assert to_input_matrix(pd.DataFrame({"x0": [7]}), ["x0", "x1"], required_names=["x0"]).tolist() == [
        [7],
        [0],
    ]
    with pytest.raises(InputError, match="no column 'x1'"):
        to_input_matrix(pd.Series([7], name="x0"), ["x1"])


def test_a_structured_array_has_named_columns():
    records = pd.DataFrame(TABLE).to_records(index=False)
    assert Dataset.from_user_input(records, Y).names == ("a", "b")
    assert to_input_matrix(records, ["b", "a"]).tolist() == [[4, 5, 6], [1, 2, 3]]


def test_the_target_never_has_the_name_or_the_unit_of_an_input():
    table = pd.DataFrame(TABLE)
    data = Dataset.from_user_input(table, table.a**2, units={"a": "m"})
    assert (data.target, data.units) == ("y", {"a": "m", "b": ""})
    assert Dataset.from_user_input({"x": Y, "y": Y}, Y).target == "z"


def test_input_remains_when_groups_are_derived_from_it():
    table = pd.DataFrame(TABLE | {"run": [1, 1, 2]})
    data = Dataset.from_user_input(table, Y, groups=table.a > 1)
    assert (data.input_names, data.groups.name) == (("a", "b", "run"), "group")
    data = Dataset.from_user_input(table, Y, groups=table.run)
    assert (data.input_names, data.groups.name) == (("a", "b"), "run")
    data = Dataset.from_user_input(
        table.assign(run=["A", "a", "b"]), Y, groups=pd.Series(list("aab"), name="run")
    )
    assert (data.input_names, data.groups.labels) == (("a", "b"), ("a", "b"))


def test_permuted_index_is_rejected():
    table = pd.DataFrame(TABLE)
    with pytest.raises(InputError, match="'a' and 'b' have the same row labels in different orders"):
        Dataset.from_user_input(table[["a"]].iloc[::-1], table.b)
    assert Dataset.from_user_input(table.iloc[1:], pd.Series([8, 9])).y.tolist() == [8, 9]


def test_column_name_as_sigma_is_rejected():
    with pytest.raises(InputError, match=r"sigma takes numbers, not a name: give table\['b'\]"):
        Dataset.from_user_input(TABLE, Y, sigma="b")


def test_series_indexed_by_input_names_is_a_row():
    assert to_input_matrix(pd.DataFrame(TABLE).iloc[1], ["b"]).tolist() == [[5]]
    assert to_input_matrix(pd.Series([4, 5], index=["first", "second"]), ["b"]).tolist() == [[4, 5]]
    assert to_input_matrix(2.5, ["b"]).tolist() == [[2.5]]


def test_a_list_of_dicts_is_a_table():
    assert to_input_matrix([{"a": 1, "b": 2}, {"b": 4, "a": 3}], ["b", "a"]).tolist() == [[2, 4], [1, 3]]
    with pytest.raises(InputError, match="'b', row 2: the cell is empty"):
        to_input_matrix([{"a": 1, "b": 2}, {"a": 3}], ["b"])


def test_default_labels_match_by_name_or_position():
    assert to_input_matrix(pd.DataFrame([[10, 20]]), ["x1"]).tolist() == [[20]]
    assert to_input_matrix(pd.DataFrame([[10, 20]]), ["a", "b"]).tolist() == [[10], [20]]


def test_target_among_inputs_is_rejected():
    table = pd.DataFrame(TABLE)
    with pytest.raises(InputError, match=r"X.drop\(columns='b'\)"):
        Dataset.from_user_input(table, table["b"])
    assert Dataset.from_user_input(table, 3 * table["b"]).target == "y"
