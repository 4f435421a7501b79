import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.fitting.marginal_likelihood import LARGE_TABLE_ROWS


def make_line_data(rows, sigma=0.1, seed=0):
    x = np.linspace(1, 5, rows)
    return {"x": x}, 2 * x + 1 + np.random.default_rng(seed).normal(0, sigma, rows)


@pytest.mark.parametrize("rows", [5, 8, 20, 1000])
def test_linear_fit_matches_analytic_sigma_posterior(posterior_of, rows):
    X, y = make_line_data(rows)
    squares = np.polyfit(X["x"], y, 1, full=True)[1][0]
    sigma = posterior_of(["a*x + b"], X, y).noise.sigma
    assert sigma.value == pytest.approx(np.sqrt(squares / (rows - 2)), rel=0.015)
    assert sigma.interval(0.9) == pytest.approx(
        np.sqrt(squares / stats.chi2.ppf([0.95, 0.05], rows - 2)), rel=5e-3
    )
    assert sigma.error == pytest.approx(np.diff(sigma.interval(0.6827))[0] / 2)


@pytest.mark.parametrize("kind", ["constant", "relative", "robust"])
def test_normal_approximation_matches_full_integral(kind, monkeypatch):
    X, y = make_line_data(LARGE_TABLE_ROWS)
    y += np.random.default_rng(1).standard_t(3, len(y)) * (kind == "robust")
    approximate = pg.fit("a*x + b", X, y, noise=kind).noise.sigma
    monkeypatch.setattr("probgram.diagnostics.noise.LARGE_TABLE_ROWS", np.inf)
    reference = pg.fit("a*x + b", X, y, noise=kind).noise.sigma
    assert approximate.interval(0.9) == pytest.approx(reference.interval(0.9), abs=0.05 * reference.error)


def test_interval_has_nominal_coverage_on_five_rows(posterior_of):
    covered = plugged_in = 0
    for seed in range(300):
        post = posterior_of(["a*x + b"], *make_line_data(5, seed=seed))
        low, high = post.noise.sigma.interval(0.9)
        covered += low < 0.1 < high
        guess = post.best.fit.sigma * post.best.fit.likelihood.sigma_unit
        plugged_in += abs(guess - 0.1) < 1.645 * guess / np.sqrt(10)
    assert 0.86 < covered / 300 < 0.94
    assert plugged_in / 300 < 0.65


def test_noise_is_averaged_over_equations(posterior_of):
    X, y = make_line_data(6, sigma=0.3, seed=5)
    texts = ["a*x + b", "a*x"]
    post = posterior_of(texts, X, y)
    assert post[1].probability > 0.1
    low = post.noise.sigma.interval(0.8)[0]
    components = [pg.Posterior([equation]).noise.sigma for equation in post]
    cdf = [np.interp(np.log(low), part.log_levels, part.cdf) for part in components]
    assert np.dot(cdf, [equation.probability for equation in post]) == pytest.approx(0.1, abs=2e-3)
    assert np.ptp(cdf) > 0.05


@pytest.mark.parametrize("kind", ["constant", "relative", "robust"])
def test_noise_kind_and_level_are_recovered(posterior_of, kind):
    rng, x = np.random.default_rng(0), np.linspace(1, 20, 400)
    z = rng.standard_t(3, 400) if kind == "robust" else rng.normal(size=400)
    y = 3 * x + 0.05 * z * (3 * x if kind == "relative" else 1)
    noise = posterior_of(["a*x"], {"x": x}, y, "auto").noise
    assert noise.kind == kind
    assert noise.kinds[kind] > 0.99
    assert sum(noise.kinds.values()) == pytest.approx(1)
    low, high = noise.sigma.interval(0.99)
    assert 0.04 < low < 0.05 < high < 0.06


def test_given_sigma_and_exact_data_are_described(posterior_of):
    X, y = make_line_data(10)
    given = posterior_of(["a*x + b"], X, y, sigma=0.1).noise
    assert (str(given), given.sigma.interval()) == ("as given", pytest.approx((0.1, 0.1)))
    assert "rounding" in str(posterior_of(["a*x + b"], X, 2 * X["x"] + 1).noise)
    with pytest.raises(pg.InputError, match="between 0 and 1"):
        given.sigma.interval(90)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_level_scales_with_the_target(posterior_of, unit):
    X, y = make_line_data(12)
    reference, scaled = (posterior_of(["a*x + b"], X, y * u).noise for u in (1, unit))
    assert scaled.sigma.value / unit == pytest.approx(reference.sigma.value, rel=1e-3)
    assert scaled.formula_free.value / unit == pytest.approx(reference.formula_free.value)


def test_a_given_level_is_reported_in_the_targets_unit():
    x = np.linspace(1, 5, 200)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.1, 200)
    noise = pg.compare(["a*x"], {"x": x}, y, sigma=0.1).noise
    assert (noise.sigma.value, noise.sigma.error) == (0.1, 0)
    assert noise.formula_free.value == pytest.approx(0.1, rel=0.2)


def test_level_respects_active_bounds():
    x = np.linspace(1, 5, 60)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.01, 60)
    post = pg.compare(["a*x + b"], {"x": x}, y, bounds={"a": (None, 1.8)})
    spread = np.std(y - post.best.predict({"x": x}))
    assert post.noise.sigma.value * (y.mean() if post.noise.kind == "relative" else 1) > spread / 2


@pytest.mark.parametrize("slope", [0.0, 0.02])
def test_subsample_selects_the_same_noise_as_all_rows(slope, monkeypatch):
    X, y = make_line_data(100_000, sigma=0.1 + slope * np.linspace(0, 8, 100_000))
    approximate = pg.fit("a*x + b", X, y).noise
    monkeypatch.setattr("probgram.diagnostics.noise.SUBSAMPLE_ROWS", len(y))
    reference = pg.fit("a*x + b", X, y).noise
    assert approximate.kinds == pytest.approx(reference.kinds) and approximate.kind == (
        "relative" if slope else "constant"
    )
    assert approximate.sigma.interval() == pytest.approx(reference.sigma.interval(), rel=1e-5)
