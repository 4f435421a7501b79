import subprocess
import sys

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import probgram as pg
from probgram.data.dataset import Dataset

TABLE = pd.DataFrame({"a": [1, 2, 3, 4], "b": [4.0, 5.0, 7.0, 6.0], "run": list("ppqq")})
Y = pd.Series([7.0, 8.0, 9.0, 11.0], name="v")
CONVERTERS = {
    "pandas": lambda table: table,
    "xarray": lambda table: table.to_xarray(),
    "arrow table": pa.table,
    "arrow batch": pa.record_batch,
    "dask": lambda table: dd.from_pandas(table, npartitions=2),
    "narwhals": nw.from_native,
}
with_each_library = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


@with_each_library
def test_frames_are_read_by_name(convert):
    data = Dataset.from_user_input(convert(TABLE), Y, groups="run")
    assert data.names == ("a", "b", "run = p", "run = q")
    assert data.x.tolist() == [[1, 2, 3, 4], [4, 5, 7, 6], [1, 1, 0, 0], [0, 0, 1, 1]]
    reordered = convert(TABLE[["run", "b", "a"]])
    assert data.prepare_inputs(reordered, data.names).tolist() == data.x.tolist()


@with_each_library
def test_frames_fit_and_predict(convert):
    table = convert(TABLE)
    equation = pg.fit("k*b", table, 2 * TABLE.b)
    assert equation.predict(table) == pytest.approx([8, 10, 14, 12])


@with_each_library
def test_missing_value_is_reported(convert):
    with pytest.raises(pg.InputError, match="'b', row 3: the cell is empty"):
        Dataset.from_user_input(convert(TABLE[["a", "b"]].replace(7.0, np.nan)), Y, missing="error")


@pytest.mark.parametrize("y", [Y.to_xarray(), pa.table(Y.to_frame()), nw.from_native(Y, series_only=True)])
def test_target_keeps_its_name(y):
    data = Dataset.from_user_input(TABLE[["a"]], y)
    assert (data.target, data.y.tolist()) == ("v", Y.tolist())


def test_permuted_xarray_coordinate_is_rejected():
    with pytest.raises(pg.InputError, match="same row labels in different orders"):
        Dataset.from_user_input(TABLE[["a"]].to_xarray(), Y.to_xarray()[::-1])


@pytest.mark.parametrize(
    "groups",
    [
        np.ma.masked_equal([1, 1, 9999, 2], 9999),
        pa.chunked_array([["p", "p", None, "q"]]),
        pa.chunked_array([["p", "p", None, "q"]]).dictionary_encode(),
    ],
)
def test_missing_group_label_is_reported(groups):
    with pytest.raises(pg.InputError, match="row 3: the cell is empty"):
        Dataset.from_user_input(TABLE[["a"]], Y, groups=groups, missing="error")


@pytest.mark.parametrize("X", [TABLE[["a", "a"]], pa.table([[1, 2, 3, 4]] * 2, names=["a", "a"])])
def test_duplicate_column_names_are_rejected(X):
    with pytest.raises(pg.InputError, match=r"Two columns have the same name.*'a'"):
        Dataset.from_user_input(X, Y)


def test_array_with_extra_columns_is_rejected_with_groups():
    data = Dataset.from_user_input(TABLE[["a"]], Y, groups=[1, 1, 2, 2])
    assert data.prepare_inputs([[5, 2]], data.names).tolist() == [[5], [0], [1]]
    with pytest.raises(pg.InputError, match="X has 3 columns"):
        data.prepare_inputs([[5, 2, 1]], data.names)


def test_arrays_and_dicts_import_no_frame_library():
    program = """
import sys, numpy
from probgram.data.dataset import Dataset
for X in ({"x0": [1, 2, 3]}, numpy.arange(3.0)):
    Dataset.from_user_input(X, [1, 2, 4], sigma=0.1, groups=[1, 1, 2]).prepare_inputs(X, ["x0"])
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numpy", "narwhals", "pandas"} & set(modules) == {"numpy"}
