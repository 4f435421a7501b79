import itertools
import time

import numpy as np
import pytest
from scipy.special import expit

from probgram import InputError
from probgram.polynomial import validation
from probgram.polynomial.calibration import fit_calibration
from probgram.polynomial.evolution import Evolution
from probgram.polynomial.fitting import PolynomialConfig, fit_classification_model, fit_regression_model

METHODS = [PolynomialConfig(), PolynomialConfig("paper")]


@pytest.fixture(autouse=True)
def limit_generations(monkeypatch):
    monkeypatch.setattr(Evolution, "max_rounds", 15)


def make_friedman(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 8))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
    return X, y + rng.normal(size=rows)


def compute_r_squared(model, X, y):
    return 1 - np.mean((model.predict(X) - y) ** 2) / y.var()


def test_growth_approaches_noise_floor_and_held_out_score_matches_test_score():
    grown, evolved = (fit_regression_model(*make_friedman(500), config) for config in METHODS)
    new = make_friedman(3000, 1)  # the best possible R² is 0.96
    assert compute_r_squared(grown, *new) > 0.94 and compute_r_squared(evolved, *new) > 0.8
    assert grown.held_out_score == pytest.approx(compute_r_squared(grown, *new), abs=0.02)


@pytest.mark.parametrize(
    ("law", "steps"),
    [(lambda x: 3 * x[0] + 1, 1), (lambda x: x[0] - 2 * x[1] + x[2], 2), (lambda x: x[1] * x[3], 2)],
)
def test_noiseless_polynomial_is_recovered(law, steps):
    X, new = np.random.default_rng(0).uniform(-1, 1, size=(2, 60, 4))
    model = fit_regression_model(X, law(X.T), PolynomialConfig())
    assert model.predict(0.8 * new) == pytest.approx(law(0.8 * new.T), abs=1e-6)
    assert model.nodes <= steps + 1


def test_pure_interaction_is_found_among_300_columns():
    X = np.random.default_rng(0).normal(size=(600, 300))
    model = fit_regression_model(
        X[:300], X[:300, 7] * X[:300, 250] + 0.1 * X[300:, 0], PolynomialConfig(max_nodes=6)
    )
    assert {"x7", "x250"} <= set(model.used) and model.held_out_score > 0.9


@pytest.mark.parametrize("curve", [lambda x: np.sin(2 * x), lambda x: np.tanh(3 * x)])
def test_odd_functions_are_fitted(curve):
    x = np.linspace(-2, 2, 200)
    assert (
        compute_r_squared(
            fit_regression_model(x, curve(x), PolynomialConfig()), x[1:] - 0.01, curve(x[1:] - 0.01)
        )
        > 0.999
    )


def test_a_wide_table_may_use_all_its_columns():
    X = np.random.default_rng(0).normal(size=(300, 40))
    assert len(fit_regression_model(X, X.sum(axis=1), PolynomialConfig()).used) == 40


def test_pure_noise_gives_nearly_constant_predictions():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 200, 10))
    assert fit_regression_model(X, rng.normal(size=200), PolynomialConfig()).predict(new).std() < 0.2
    assert (
        fit_classification_model(X, rng.integers(2, size=200), PolynomialConfig()).predict_proba(new).std()
        < 0.1
    )


@pytest.mark.parametrize("config", METHODS)
def test_fit_is_invariant_to_units(config):
    X, y = make_friedman(200)
    other = X * np.logspace(-200, 200, 8) + [0, 0, 0, 0, 1e30, 0, 0, 0]
    plain, converted = (
        fit_regression_model(X, y, config),
        fit_regression_model(other, 1e-9 * y + 1e-6, config),
    )
    assert (converted.predict(other) - 1e-6) * 1e9 == pytest.approx(plain.predict(X), abs=1e-3)


@pytest.mark.parametrize("config", METHODS)
def test_extrapolation_is_bounded(config):
    X, y = make_friedman(200)
    corners = np.array(list(itertools.product([-1.0, 1.0], repeat=8)))
    predicted = fit_regression_model(X, y, config).predict(
        np.vstack([0.5 + corners * r for r in (0.6, 5, 1e308)])
    )
    assert np.abs(predicted - (y.max() + y.min()) / 2).max() <= 0.6001 * np.ptp(y)


@pytest.mark.parametrize("config", METHODS)
def test_probabilities_are_calibrated(config):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_800, 6))
    y = rng.random(len(X)) < expit(1.5 * X[:, 0] + X[:, 1] * X[:, 2] - 1)
    predicted = fit_classification_model(X[:800], y[:800], config).predict_proba(X[800:])[:, 1]
    gaps = [predicted[rows].mean() - y[800:][rows].mean() for rows in np.array_split(predicted.argsort(), 10)]
    assert np.abs(gaps).mean() < 0.035


def test_calibration_inverts_affine_distortion():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 20_000))
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0)
    slopes, offsets = fit_calibration(
        scores * [[2], [1], [0.5]] + [[2], [0], [0]], labels, np.ones(len(labels))
    )
    assert slopes == pytest.approx([0.5, 1, 2], rel=0.06)
    assert offsets - offsets[1] == pytest.approx([-1, 0, 0], abs=0.08)


@pytest.mark.parametrize("config", METHODS)
def test_long_table_is_subsampled_then_refitted_on_all_rows(config, monkeypatch):
    monkeypatch.setattr(validation, "MAX_SEARCH_ROWS", 100)
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(20_000, 1))
    model = fit_regression_model(X, 3 * X[:, 0] + 0.3 * rng.normal(size=len(X)), config)
    assert model.predict([[0.2], [0.8]]) == pytest.approx([0.6, 2.4], abs=0.012)


def test_subsample_keeps_rare_class():
    strata = (np.arange(100_000) < 50).astype(int)
    assert strata[validation.Split.from_strata(strata, np.random.default_rng(0)).held_out].sum() == 50


@pytest.mark.parametrize("method", ["grow", "paper"])
def test_timeout_returns_model_marked_cut_short(method, monkeypatch):
    monkeypatch.setattr(time, "time", itertools.count().__next__)  # advances one second per call
    X, y = make_friedman(200)
    model = fit_regression_model(X, y, PolynomialConfig(method, max_time=30))
    assert model.cut_short and "time ran out" in str(model) and compute_r_squared(model, X, y) > 0.4


def test_seed_determines_the_model():
    first, repeated, other = (
        str(fit_regression_model(*make_friedman(80), PolynomialConfig("paper", seed=seed)))
        for seed in (1, 1, 2)
    )
    assert first == repeated != other


@pytest.mark.parametrize(
    "config", [*METHODS, PolynomialConfig("paper", ridge=0), PolynomialConfig("paper", ridge="bound")]
)
def test_degenerate_tables(config):
    column = np.arange(12.0)
    assert fit_regression_model({"a": column}, np.full(12, 7.0), config).predict({"a": [3]}) == pytest.approx(
        [7]
    )
    flat = fit_regression_model({"a": np.ones(12)}, column, config)
    assert flat.predict({"a": [1, 9]}) == pytest.approx([5.5, 5.5])
    assert np.isfinite(fit_regression_model([[0], [1]], [0, 1], config).predict([[0.5]])).all()
    singleton_class = fit_classification_model(
        {"a": column, "b": column}, ["x"] * 6 + ["y"] * 5 + ["z"], config
    )
    assert singleton_class.predict({"a": [1, 8], "b": [1, 8]}).tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (PolynomialConfig("papr"), "Did you mean 'paper'"),
        (PolynomialConfig(max_nodes=0), "max_nodes must"),
        (PolynomialConfig("paper", ridge=-1), "ridge must"),
        (PolynomialConfig(ridge=0), "setting of the method 'paper'"),
        (PolynomialConfig(max_time=0), "max_time must"),
    ],
)
def test_invalid_config_is_rejected(config, message):
    with pytest.raises(InputError, match=message):
        fit_regression_model(*make_friedman(20), config)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 3, "only one class"),
        (["a", None, "b"], "row 2: the cell is empty"),
        (range(101), "limit is 100"),
    ],
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(InputError, match=message):
        fit_classification_model(np.arange(len(labels)), labels, PolynomialConfig(missing="error"))
