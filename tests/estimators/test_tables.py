"""The estimators on tables with empty cells, labels, weights and several targets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier

import probgram as pg

RNG = np.random.default_rng(0)
X = pd.DataFrame({"state": ["off", "on"] * 20, "x": RNG.uniform(1, 2, 40)})
IS_ON = (X.state == "on").to_numpy()
SYMBOLIC_OPTIONS = {"functions": [], "max_size": 5, "n_jobs": 1}
ESTIMATORS = [
    pg.SymbolicRegressor(**SYMBOLIC_OPTIONS),
    pg.SymbolicClassifier(**SYMBOLIC_OPTIONS),
    pg.PolynomialTreeRegressor(max_nodes=2),
    pg.PolynomialTreeClassifier(max_nodes=2),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_labels_and_empty_cells_fit_and_predict(estimator):
    quantity = (1 + IS_ON) * X.x.to_numpy() + RNG.normal(0, 0.01, 40)
    y = pd.Series(np.where(IS_ON, "yes", "no") if is_classifier(estimator) else quantity)
    incomplete = X.assign(state=X.state.mask(X.index == 2))
    fitted = clone(estimator).fit(incomplete.to_numpy(), y.mask(y.index == 5))
    result = fitted.model_ if hasattr(fitted, "model_") else fitted.posterior_
    assert result.dropped_rows.tolist() == [2, 5]
    assert fitted.score(X.to_numpy(), y) > 0.99
    if is_classifier(estimator):
        assert fitted.predict_proba(incomplete.to_numpy())[2] == pytest.approx([0.5, 0.5])
    else:
        assert np.flatnonzero(np.isnan(fitted.predict(incomplete.to_numpy()))).tolist() == [2]
    with pytest.raises(pg.InputError, match="'of'"):
        fitted.predict([["of", 1.0]])


def test_saved_polynomial_model_keeps_labels_and_dropped_rows(tmp_path):
    model = pg.PolynomialTreeRegressor(max_nodes=2).fit(X, (IS_ON * X.x).mask(X.index == 3).to_numpy()).model_
    model.save(tmp_path / "model.json")
    loaded = pg.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert "'y' is empty in row 4" in loaded.summary()


def test_regressor_predicts_several_targets():
    y = np.outer(X.x, [2, 3])
    regressor = pg.SymbolicRegressor(functions=[], max_size=3, n_jobs=1).fit(X[["x"]], y)
    np.testing.assert_allclose(regressor.predict(X[["x"]]), y)


def test_polynomial_weights_give_weighted_least_squares():
    x = np.tile(np.linspace(-1, 1, 50), 2)[:, None]
    y, weights = x[:, 0] + np.repeat([0, 1], 50), np.repeat([3.0, 1.0], 50)
    regressor = pg.PolynomialTreeRegressor(max_nodes=1).fit(x, y, sample_weight=weights)
    assert regressor.predict([[0.0]]) == pytest.approx([0.25], abs=0.01)
    classifier = pg.PolynomialTreeClassifier(max_nodes=1).fit(x, np.repeat([0, 1], 50), sample_weight=weights)
    assert classifier.predict_proba([[0.0]])[0] == pytest.approx([0.75, 0.25], abs=0.03)
    with pytest.raises(pg.InputError, match="Omit sample_weight"):
        pg.PolynomialTreeRegressor(method="paper").fit(x, y, sample_weight=weights)


def test_sparse_input_warns():
    with pytest.warns(UserWarning, match="'pH' costs the most rows"):
        pg.PolynomialTreeRegressor(max_nodes=1).fit(X.assign(pH=X.x.where(X.index < 10)), IS_ON * 1.0)


@pytest.mark.parametrize("estimator_type", [pg.SymbolicRegressor, pg.SymbolicClassifier])
def test_model_options_survive_clone(estimator_type):
    options = {"constraints": ["y >= 0"], "missing": "error"}
    parameters = clone(estimator_type(**options)).get_params()
    assert options.items() <= parameters.items() and "varying" not in parameters
