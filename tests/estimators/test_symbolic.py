import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import probgram as pg

TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 3, (80, 2)), columns=["mass", "speed"])
ENERGY = (TABLE["mass"] * TABLE["speed"] ** 2 / 2).rename("energy")


@pytest.fixture(scope="module")
def model():
    return pg.SymbolicRegressor(n_jobs=1).fit(TABLE, ENERGY)


def test_the_posterior_keeps_the_names(model):
    assert str(model.posterior_).startswith("energy = mass*speed**2/2\n")


def test_predict_is_the_best_equation_also_after_pickling(model):
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(TABLE * 10), ENERGY * 1000)


def test_cross_validation_scores_are_perfect(model):
    assert cross_val_score(clone(model), TABLE, ENERGY, cv=2) == pytest.approx([1, 1])


def test_invalid_cell_is_reported():
    with pytest.raises(pg.InputError, match="Column 'speed', row 4"):
        pg.SymbolicRegressor(missing="error").fit(TABLE.mask(TABLE.iloc[3, 1] == TABLE), ENERGY)


def test_score_compares_counts_on_the_scale_of_the_predictions():
    x, exposure = np.arange(1.0, 9.0)[:, None], np.tile([100, 300], 4)
    counts = np.random.default_rng(0).poisson(2 * x[:, 0] * exposure)
    model = pg.SymbolicRegressor(max_size=3, n_jobs=1).fit(x, counts, exposure=exposure)
    assert model.score(x, counts, exposure=exposure) > 0.99
    with pytest.raises(pg.InputError, match="score needs exposure="):
        model.score(x, counts)
