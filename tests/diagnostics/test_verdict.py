from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import probgram as pg
from probgram.fitting import residuals as residual_tests

RNG = np.random.default_rng(0)
X = {"x": RNG.uniform(1, 5, 300)}
Z = RNG.normal(size=300)
LINES = ["a*x", "a*x + b", "a*x**2"]


def test_true_law_with_gaussian_noise_is_decided(posterior_of):
    assert posterior_of(LINES, X, 2 * X["x"] + 0.1 * Z).verdict.status == "decided"


def test_engine_disagreement_is_unconverged(posterior_of):
    post = replace(posterior_of(LINES, X, 2 * X["x"] + 0.1 * Z), disagreement="its runs differ")
    assert str(post.verdict) == "Unconverged: its runs differ; give it more time."


def test_indistinguishable_alternatives_are_undecided(posterior_of):
    x = {"x": X["x"] / 1000}
    assert posterior_of(["a*x", "a*sin(x)"], x, x["x"] + 1e-4 * Z).verdict.status == "undecided"


@pytest.mark.parametrize(
    ("residuals", "options", "expected_reason"),
    [
        (0.06 * np.sin(3 * X["x"]) + 0.1 * Z, {}, "similar inputs"),
        (np.convolve(Z, np.ones(5) / 20, "same"), {}, "before and after"),
        (0.1 * Z, {"sigma": 0.05}, "times the given noise level"),
        (0.1 * Z + 9.0 * np.sign(Z) * (abs(X["x"] - 3) < 0.17), {"noise": "robust"}, "by far have similar"),
        (0.1 * Z + 9.0 * np.sign(Z) * (np.arange(300) % 6 == 0), {"noise": "robust"}, "of the rows by far"),
    ],
)
def test_lack_of_fit_is_approximate(posterior_of, residuals, options, expected_reason):
    verdict = posterior_of(LINES, X, 2 * X["x"] + residuals, **options).verdict
    assert verdict.status == "approximate"
    assert expected_reason in verdict.reason


def test_redundant_abs_joins_the_best_class(posterior_of):
    post = posterior_of(["a*x", "a*abs(x)"], X, 3 * X["x"] + 0.1 * Z)
    assert (post.best.probability, post.verdict.status) == (pytest.approx(0.5, abs=0.01), "decided")


@pytest.mark.parametrize(("levels", "status"), [((1, 2), "undecided"), ((0, 1), "decided")])
def test_two_valued_column_is_unidentifiable(posterior_of, levels, status):
    columns = X | {"run": np.resize(levels, 300)}
    post = posterior_of(["a*x*run", "a*x"], columns, 2 * X["x"] * columns["run"] + 0.1 * Z)
    assert post.verdict.status == status


def test_narrow_column_is_unidentifiable_unless_prescribed(posterior_of, tmp_path):
    lines, years, y = ["a*year + b", "a*year"], {"year": 2000 + 7 * X["x"]}, X["x"] + 0.1 * Z
    assert posterior_of(lines, years, y).verdict.status == "undecided"
    pg.compare(lines, years, y).save(tmp_path / "run.json")
    assert pg.load(tmp_path / "run.json").verdict.status == "decided"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"groups": "run"}, "undecided"),
        ({"template": "a*?(x, T)"}, "undecided"),
        ({"template": "T**3*?(x)"}, "decided"),
    ],
)
def test_only_prescribed_columns_are_exempt_from_identifiability(options, status):
    columns = X | {"T": np.resize([2, 3], 300)}
    y = 1.7 * X["x"] * columns["T"] ** 3 + 0.1 * Z
    if "groups" in options:
        columns["run"] = np.repeat(["a", "b"], 150)
        y = y * np.repeat([1, 1.5], 150)
    assert pg.search(columns, y, max_size=9, seed=0, n_jobs=1, **options).verdict.status == status


def test_overestimated_sigma_reports_no_lack_of_fit(posterior_of):
    assert posterior_of(LINES, X, 2 * X["x"] + 0.1 * Z, sigma=0.4).verdict.status == "decided"


@pytest.mark.parametrize("flip_count", [0, 4])
def test_discrete_target_is_undecided(posterior_of, flip_count):
    classes = np.sign(X["x"] - 3) * np.where(np.arange(300) < flip_count, -1, 1)
    post = posterior_of(["a*tanh(1e9*(x - 3))", "a*x + b"], X, classes, noise="auto")
    assert post.verdict.status == "undecided"
    assert "takes only 2 values" in post.verdict.reason


def test_single_formula_is_undecided():
    verdict = pg.compare(["a*x"], X, 2 * X["x"] + 0.1 * Z).verdict
    assert str(verdict) == "Undecided: no check finds a misfit, but no other formula was weighed."


def test_residual_tests_run_once_per_fit(monkeypatch):
    run_tests = Mock(wraps=residual_tests._run_residual_tests)
    monkeypatch.setattr(residual_tests, "_run_residual_tests", run_tests)
    post = pg.compare(LINES, X, np.exp(X["x"]))
    assert post.verdict.status == "approximate"
    assert "Approximate" in post.best.summary()
    assert run_tests.call_count == 1


def test_equal_replicates_count_in_the_check_for_lack_of_fit():
    x = np.repeat(np.arange(1.0, 11), 10)
    y = np.round(2.13 * x + 0.4 + 0.8 * np.sin(x) + np.random.default_rng(1).normal(0, 0.4, 100))
    assert pg.compare(["a*x + b"], {"x": x}, y, noise="constant").verdict.status == "approximate"


def test_replicates_that_all_agree_report_no_lack_of_fit():
    x = np.repeat(np.arange(1.0, 21), 5)
    assert (
        pg.compare(["a*x + b"], {"x": x}, np.round(2.381 * x), noise="constant").verdict.status == "undecided"
    )
