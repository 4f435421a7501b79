"""All four estimators in scikit-learn's own checks and tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import probgram as pg

ESTIMATORS = [
    pg.SymbolicRegressor(functions=[], max_size=3, n_jobs=1),
    pg.SymbolicClassifier(functions=[], max_size=3, n_jobs=1),
    pg.PolynomialTreeRegressor(max_nodes=4),
    pg.PolynomialTreeClassifier(max_nodes=3),
]
TABLE = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (120, 4)), columns=list("abcd"))
TARGET = TABLE["a"] * TABLE["b"] + TABLE["c"]


def list_expected_failures(estimator):
    reason = "sample_weight is a relative precision, and does not count a row several times"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=list_expected_failures)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    ("estimator", "parameter", "too_small", "sufficient"),
    [
        (pg.SymbolicRegressor(grammar=pg.Grammar.arithmetic(list("abcd"))), "max_size", 1, 9),
        (pg.SymbolicClassifier(functions=[]), "max_size", 3, 9),
        (pg.PolynomialTreeRegressor(), "max_nodes", 1, 6),
        (pg.PolynomialTreeClassifier(), "max_nodes", 1, 6),
    ],
    ids=["symbolic regressor", "symbolic classifier", "polynomial regressor", "polynomial classifier"],
)
def test_a_pipeline_in_a_parallel_grid_search(estimator, parameter, too_small, sufficient):
    y = np.where(TARGET > 0, "up", "down") if is_classifier(estimator) else TARGET
    pipeline = Pipeline([("scale", MaxAbsScaler().set_output(transform="pandas")), ("model", estimator)])
    grid = {f"model__{parameter}": [too_small, sufficient]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(TABLE, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.85
    assert cross_val_score(clone(search.best_estimator_), TABLE, y, cv=2).mean() == search.best_score_
    assert (pickle.loads(pickle.dumps(search)).predict(TABLE) == search.predict(TABLE)).all()
