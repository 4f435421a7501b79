import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

import probgram as pg


def test_iris_by_cross_validation():
    assert cross_val_score(pg.PolynomialTreeClassifier(), *load_iris(return_X_y=True)).mean() > 0.94


@pytest.mark.parametrize("method", ["grow", "paper"])
def test_column_names_are_kept_after_pickling(method):
    columns = {"load": np.linspace(0, 1, 30), "speed": np.cos(np.arange(30))}
    wear = pd.Series(columns["load"] * columns["speed"], name="wear")
    fitted = pg.PolynomialTreeRegressor(method=method).fit(columns, wear)
    copy = pickle.loads(pickle.dumps(fitted))
    assert "\nwear = " in str(copy.model_) and copy.model_.used == ("load", "speed")
    assert copy.predict(columns) == pytest.approx(wear, abs=0.01)


@pytest.mark.parametrize("estimator", [pg.PolynomialTreeRegressor(), pg.PolynomialTreeClassifier()])
@pytest.mark.parametrize("cell", [np.nan, np.inf, "n/a"])
def test_invalid_cell_is_reported(estimator, cell):
    with pytest.raises(pg.InputError, match="Column 'b', row 3"):
        estimator.set_params(missing="error").fit(
            pd.DataFrame({"a": [1, 2, 3, 4], "b": [1, 2, cell, 4]}), [0, 1, 0, 1]
        )
