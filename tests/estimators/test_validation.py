"""The estimators accept and reject the same data as `search`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import is_classifier

import probgram as pg

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": np.linspace(1, 3, 20), "z": RNG.normal(size=20), "sd": RNG.uniform(0.1, 0.2, 20)})
TABLE["y"] = (TABLE.x > 2).astype(int)
X = TABLE[["x", "z"]]
IS_THIRD_ROW = np.arange(20) == 2


@pytest.fixture(
    params=["SymbolicRegressor", "SymbolicClassifier", "PolynomialTreeRegressor", "PolynomialTreeClassifier"]
)
def estimator(request):
    options = (
        {"functions": [], "max_size": 5, "n_jobs": 1} if "Symbolic" in request.param else {"max_nodes": 2}
    )
    return getattr(pg, request.param)(**options)


@pytest.mark.parametrize(
    ("inputs", "y"),
    [
        (X, TABLE.y[::-1]),
        (X, TABLE[["y"]][::-1]),
        ({"x": X.x, "z": X.z[::-1]}, TABLE.y),
        (X, np.ma.array(TABLE.y, mask=IS_THIRD_ROW)),
        (np.ma.array(X[["x"]], mask=IS_THIRD_ROW), TABLE.y),
        (X.assign(z=pd.date_range("2024-01-01", periods=20)), TABLE.y),
        (X.assign(z=[f"1_{row}" for row in range(20)]), TABLE.y),
        (TABLE, TABLE.y),
        (X, TABLE.y[:10]),
    ],
    ids=[
        "reversed y",
        "reversed frame",
        "reversed x",
        "masked y",
        "masked x",
        "dates",
        "text",
        "y in X",
        "short y",
    ],
)
def test_invalid_data_give_the_error_of_search(estimator, inputs, y):
    with pytest.raises(pg.InputError) as expected:
        pg.search(inputs, y, missing="error")
    with pytest.raises(pg.InputError) as actual:
        estimator.set_params(missing="error").fit(inputs, y)
    assert str(actual.value) == str(expected.value)


def test_text_labels_are_validated_like_numbers():
    labels = TABLE.y.map({0: "low", 1: "high"})
    with pytest.raises(pg.InputError, match="different orders"):
        pg.PolynomialTreeClassifier().fit(X, labels[::-1])
    with pytest.raises(pg.InputError, match="'y', row 3: the cell is empty"):
        pg.PolynomialTreeClassifier(missing="error").fit(X, labels.mask(IS_THIRD_ROW))


def test_shuffled_frame_fits_and_every_container_predicts(estimator):
    shuffled = TABLE.sample(frac=1, random_state=0)
    estimator.fit(shuffled[["x", "z"]], shuffled.y.to_numpy())
    expected = estimator.predict(X)
    assert estimator.score(X, TABLE.y) > (0.9 if is_classifier(estimator) else 0.5)
    for table in (
        pa.table(X),
        X.to_xarray(),
        X.to_dict("list"),
        X.to_dict("records"),
        X.to_records(index=False),
    ):
        np.testing.assert_array_equal(estimator.predict(table), expected)
    with pytest.raises(pg.InputError, match="row 3: the cell is empty"):
        estimator.set_params(missing="error").predict({"x": np.ma.array(X.x, mask=IS_THIRD_ROW), "z": X.z})


def test_sigma_stays_with_its_rows_after_shuffling():
    shuffled = TABLE.sample(frac=1, random_state=0)
    regressor = pg.SymbolicRegressor(functions=[], max_size=3, n_jobs=1)
    data = regressor.fit(shuffled[["x"]], shuffled.y, sigma=shuffled.sd).posterior_.data
    assert (data.x[0].tolist(), data.sigma.tolist()) == (shuffled.x.tolist(), shuffled.sd.tolist())
