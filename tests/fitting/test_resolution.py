import numpy as np
import pytest

import probgram as pg
from probgram.inference.curves import is_same_family

X = np.linspace(1, 5, 400)
NOISE = np.random.default_rng(0).normal(size=400)
ERRORS = np.sin(9 * X) + NOISE
SHORT = "a*x + b"
LONG = "a*x + b + k*sin(9*x)"


@pytest.mark.parametrize("noise", ["constant", "auto"])
@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (3 * X + 1 + 1e-10 * ERRORS, SHORT),
        (3 * X + 1 + 1e-7 * ERRORS, LONG),
        (3 * X + 1 + 1e-8 * np.sin(9 * X) + 1e-10 * ERRORS, LONG),
        (3 * X + 1.7e9 + 1e-2 * ERRORS, LONG),
    ],
    ids=["lost digits", "precise measurements", "a real term", "timestamps"],
)
def test_term_gains_no_evidence_from_rounding_error_alone(y, expected, noise):
    best = pg.compare([SHORT, LONG], {"x": X}, y, noise=noise).best
    assert ("sin" in best.form) == (expected == LONG)


def test_ranking_ignores_rounding_error():
    grammar = pg.Grammar.from_text("E -> c*x + c | c*x + c + c*sin(9*x)")
    posterior = pg.rank({"x": X}, 3 * X + 1 + 1e-10 * ERRORS, grammar=grammar, count=2, n_jobs=1)
    assert ["sin" in equation.form for equation in posterior] == [False, True]


def test_forms_that_round_differently_are_one_curve():
    u = np.geomspace(1e-5, 1, 400)
    forms = ["x*(exp(u) - 1)/u", "x*exp(u)/u - x/u"]
    first, second = (pg.fit(form, {"u": u, "x": X}, X * (np.exp(u) - 1) / u) for form in forms)
    assert abs(first.fit.loss - second.fit.loss) > 1
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=0.05)
    assert is_same_family(first.evidence, first.fit, second.fit)


def test_given_sigma_overrides_resolution():
    assert "sin" in pg.compare([SHORT, LONG], {"x": X}, 3 * X + 1 + 1e-10 * ERRORS, sigma=1e-10).best.form


@pytest.mark.parametrize(("offset", "sigma"), [(1.0, 2e-10), (1.7e9, 0.1)])
def test_fit_uses_digits_below_resolution(offset, sigma):
    y = 3 * X + offset + sigma * NOISE
    (slope_change, _), covariance = np.polyfit(X, sigma * NOISE, 1, cov=True)
    equation = pg.fit(SHORT, {"x": X}, y, noise="constant")
    slope = equation.constants["a"]
    assert slope.value - 3 == pytest.approx(slope_change, rel=0.01, abs=0)
    assert slope.error == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.01, abs=0)
    assert equation.noise.sigma.value == pytest.approx(sigma, rel=0.05, abs=0)
