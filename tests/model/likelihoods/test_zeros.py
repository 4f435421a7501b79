import numpy as np
import pytest
from scipy import optimize, stats

import probgram as pg

X = np.linspace(0, 10, 60)
DECAY = 5 * np.exp(-0.4 * X)
NOISE = np.random.default_rng(0).normal(size=60)
IS_KEPT = np.random.default_rng(1).random(60) > 0.3


def censor_values(values, limit):
    return values * (values > limit)


TARGETS = {
    "censored": censor_values(DECAY + 0.05 * NOISE, 0.3),
    "censored_relative": censor_values(DECAY * (1 + 0.15 * NOISE), 0.15),
    "dropouts": (DECAY + 0.02 * NOISE) * IS_KEPT,
    "dropouts_relative": DECAY * (1 + 0.05 * NOISE) * IS_KEPT,
}


@pytest.mark.parametrize("kind", TARGETS)
def test_auto_identifies_the_zeros_and_is_unbiased(kind, tmp_path):
    equation = pg.fit("a*exp(-k*x)", {"x": X}, TARGETS[kind])
    rate = equation.constants["k"]
    assert equation.noise.kind == kind
    assert abs(rate.value - 0.4) < 2.5 * rate.error < 0.03
    assert str(pg.fit("a*exp(-k*x)", {"x": X}, TARGETS[kind], noise=kind)) == str(equation)
    equation.save(tmp_path / "equation.json")
    assert pg.load(tmp_path / "equation.json").summary() == equation.summary()


@pytest.mark.parametrize("sign", [1, -1])
def test_censored_fit_is_the_tobit_estimate(sign):
    y = censor_values(X - 5 + NOISE, 0)
    equation = pg.fit("a*x + b", {"x": X}, sign * y, noise="censored")
    limit = abs(equation.fit.likelihood.limit)

    def compute_loss(point):
        distribution = stats.norm(point[0] * X + point[1], np.exp(point[2]))
        return -np.where(y > 0, distribution.logpdf(y), distribution.logcdf(limit)).sum()

    expected = optimize.minimize(compute_loss, [1.0, -5.0, 0.0]).x[:2]
    assert [sign * equation.constants[name].value for name in "ab"] == pytest.approx(expected, rel=1e-4)
    assert equation.predict({"x": [0.0]}) == 0
    assert np.ravel(equation.interval({"x": [0.0]})).tolist() == [0, 0]


def test_dropouts_do_not_change_the_fit_to_the_other_rows():
    y = TARGETS["dropouts"]
    equation = pg.fit("a*exp(-k*x)", {"x": X}, y)
    expected = pg.fit("a*exp(-k*x)", {"x": X[IS_KEPT]}, y[IS_KEPT], noise="constant")
    assert equation.fit.parameters == pytest.approx(expected.fit.parameters)
    assert equation.fit.errors == pytest.approx(expected.fit.errors, rel=1e-4)
    low, high = equation.interval({"x": [0.0]})
    assert (low[0], high[0]) == pytest.approx((0, 5), abs=0.1)


def test_zeros_in_one_region_are_not_dropouts():
    y = (3 + X + 0.1 * NOISE) * (X > 3)
    assert "dropouts" in pg.compare(["a*x + b", "a"], {"x": X}, y, noise="dropouts").verdict.reason


def test_blanks_keep_least_squares():
    x = np.repeat([0.0, 1, 2, 3, 4], 3)
    y = np.round(2 * x + 0.1 * NOISE[:15], 2) * (x > 0)
    equation = pg.fit("a*x", {"x": x}, y)
    assert equation.noise.kind == "constant"
    assert equation.constants["a"].value == pytest.approx(x @ y / (x @ x))


def test_search_finds_the_law_behind_clipped_values():
    u = np.random.default_rng(2).uniform(0, 10, 60)
    posterior = pg.search({"x": X, "u": u}, censor_values(2.3 * X - 1.9 * u + 0.1 * NOISE, 0), n_jobs=1)
    assert posterior.verdict.status == "decided"
    assert posterior.predict({"x": [10, 0], "u": [10, 10]}) == pytest.approx([4, 0], abs=0.15)


def test_censoring_rejects_a_target_of_both_signs():
    with pytest.raises(pg.InputError, match="one sign"):
        pg.fit("a*x", {"x": X}, NOISE, noise="censored")
