import math
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import probgram as pg
from probgram.expression.parameters import get_named_parameters
from probgram.expression.standard_curves import CURVES
from probgram.fitting import curve_priors
from probgram.inference.problem import Problem
from probgram.inference.standard_curves.engine import CurveScorer
from probgram.runtime.deadline import NO_DEADLINE

X = np.linspace(0.25, 10, 40)
# Each curve written out again in NumPy, with the values that its parameters must get.
EXAMPLES = {
    "line": (lambda x, slope, intercept: slope * x + intercept, (2.1, -3)),
    "quadratic": (lambda x, a, b, c: np.polyval([a, b, c], x), (0.3, -2, 5)),
    "cubic": (lambda x, a, b, c, d: np.polyval([a, b, c, d], x), (0.1, -1.3, 4, 2)),
    "power_law": (lambda x, a, n: a * x**n, (3, -0.7)),
    "offset_power_law": (lambda x, a, n, c: a * x**n + c, (3, 1.7, 40)),
    "logarithmic": (lambda x, a, b: a * np.log(x) + b, (2, 7)),
    "reciprocal": (lambda x, a, b: a / x + b, (2, 7)),
    "exponential": (lambda x, A, k: A * np.exp(k * x), (5, -0.4)),
    "offset_growth": (lambda x, A, k, baseline: A * np.exp(k * x) + baseline, (0.2, 0.5, 9)),
    "exponential_rise": (lambda x, A, k: A * (1 - np.exp(-k * x)), (8, 0.6)),
    "exponential_approach": (lambda x, y0, y_inf, k: y_inf + (y0 - y_inf) * np.exp(-k * x), (90, 21, 0.3)),
    "biexponential": (
        lambda x, A1, k1, A2, k2: A1 * np.exp(-k1 * x) + A2 * np.exp(-k2 * x),
        (3, 0.1, 9, 1.5),
    ),
    "bateman": (lambda x, A, k1, k2: A * (np.exp(-k1 * x) - np.exp(-k2 * x)), (6, 0.2, 1.4)),
    "stretched_exponential": (lambda x, A, tau, beta: A * np.exp(-((x / tau) ** beta)), (4, 3, 0.6)),
    "arrhenius": (lambda x, A, B: A * np.exp(-B / x), (900, 22)),
    "antoine": (lambda x, A, B, C: A * np.exp(-B / (x + C)), (900, 60, 7)),
    "ricker": (lambda x, A, k: A * x * np.exp(-k * x), (3, 0.45)),
    "gamma_variate": (lambda x, A, n, k: A * x**n * np.exp(-k * x), (3, 2.5, 0.8)),
    "michaelis_menten": (lambda x, Vmax, Km: Vmax * x / (Km + x), (12, 1.3)),
    "offset_saturation": (lambda x, y0, y_inf, K: y0 + (y_inf - y0) * x / (K + x), (20, 4, 2.2)),
    "substrate_inhibition": (lambda x, Vmax, Km, Ki: Vmax * x / (Km + x + x * x / Ki), (9, 1.1, 4)),
    "hyperbola": (lambda x, A, B: A / (x + B), (-30, -12)),
    "shifted_power_law": (lambda x, A, B, n: A * (1 + x / B) ** n, (5, 1.5, -1.6)),
    "hill": (lambda x, Vmax, K, n: Vmax * x**n / (K**n + x**n), (7, 3.3, 2.8)),
    "logistic3": (lambda x, y0, EC50, n: y0 / (1 + (x / EC50) ** n), (7, 3.3, 2.8)),
    "logistic4": (lambda x, y0, y_inf, EC50, n: y_inf + (y0 - y_inf) / (1 + (x / EC50) ** n), (1, 9, 4, 3)),
    "logistic5": (
        lambda x, y0, y_inf, C, n, s: y_inf + (y0 - y_inf) / (1 + (x / C) ** n) ** s,
        (9, 1, 3, 4, 0.5),
    ),
    "weibull": (lambda x, A, tau, beta: A * (1 - np.exp(-((x / tau) ** beta))), (5, 4, 2.3)),
    "chapman_richards": (lambda x, A, k, n: A * (1 - np.exp(-k * x)) ** n, (5, 0.5, 3.1)),
    "logistic": (lambda x, K, r, midpoint: K / (1 + np.exp(-r * (x - midpoint))), (50, 1.2, 6)),
    "boltzmann": (
        lambda x, left, right, midpoint, width: right + (left - right) / (1 + np.exp((x - midpoint) / width)),
        (-2, 5, 3.5, 0.4),
    ),
    "gompertz": (lambda x, K, r, inflection: K * np.exp(-np.exp(-r * (x - inflection))), (50, 0.7, 3)),
    "richards": (lambda x, K, r, location, s: K / (1 + np.exp(-r * (x - location))) ** s, (50, 1.5, 6, 0.4)),
    "resonance": (lambda x, A, w0, gamma: A / np.hypot(w0**2 - x**2, gamma * x), (20, 5, 0.9)),
    "linear_plateau": (
        lambda x, plateau, slope, knot: plateau + slope * np.minimum(x - knot, 0),
        (9, 1.2, 6.1),
    ),
    "quadratic_plateau": (
        lambda x, plateau, a, knot: plateau + a * np.minimum(x - knot, 0) ** 2,
        (9, -0.2, 6.1),
    ),
    "gaussian": (lambda x, A, center, width: A * np.exp(-((x - center) ** 2) / (2 * width**2)), (4, 7, 0.5)),
    "lorentzian": (lambda x, A, center, width: A / (1 + ((x - center) / width) ** 2), (-4, 3, 0.6)),
    "lognormal_peak": (
        lambda x, A, center, s: A * np.exp(-(np.log(x / center) ** 2) / (2 * s**2)),
        (4, 2.5, 0.5),
    ),
    "sinusoid": (lambda x, A, period, phase: A * np.sin(2 * np.pi * x / period + phase), (2, 1.7, 0.9)),
    "damped_sinusoid": (
        lambda x, A, k, period, phase: A * np.exp(-k * x) * np.sin(2 * np.pi * x / period + phase),
        (2, 0.3, 2.6, -1.1),
    ),
    "hinge": (lambda x, gain, knot: gain * np.maximum(x - knot, 0), (3, 4.4)),
    "logit": (lambda x, r, midpoint: special.expit(r * (x - midpoint)), (-1.2, 6)),
    "probit": (lambda x, r, midpoint: special.ndtr(r * (x - midpoint)), (0.6, 4)),
    "cloglog": (lambda x, r, location: -np.expm1(-np.exp(r * (x - location))), (0.6, 4)),
    "log_logistic": (lambda x, ED50, n: special.expit(n * np.log(x / ED50)), (3, -2.5)),
    "log_probit": (lambda x, ED50, n: special.ndtr(n * np.log(x / ED50)), (3, 1.5)),
    "weibull_cdf": (lambda x, tau, n: -np.expm1(-((x / tau) ** n)), (4, 2.3)),
    "abbott": (lambda x, background, ED50, n: 1 - (1 - background) / (1 + (x / ED50) ** n), (0.15, 3, 2.5)),
    "one_hit": (lambda x, k: -np.expm1(-k * x), (0.3,)),
    "survival": (lambda x, k: np.exp(-k * x), (0.3,)),
}


def add_noise(y, fraction=0.02, seed=0):
    return y + fraction * y.std() * np.random.default_rng(seed).normal(size=len(y))


def score_curves(x, y, **options):
    problem = Problem.from_user_input({"x": x}, y, **options)
    scorer = CurveScorer(problem)
    scorer.score_single_input(NO_DEADLINE)
    return scorer.score_on_rows(problem, None, NO_DEADLINE)


@pytest.mark.parametrize("name", CURVES)
def test_fit_by_name_recovers_parameters(name):
    function, values = EXAMPLES[name]
    equation = pg.fit(f"{name}(x)", {"x": X}, add_noise(function(X, *values), 1e-5), noise="constant")
    expected = dict(zip(function.__code__.co_varnames[1:], values, strict=True))
    assert {key: one.value for key, one in equation.constants.items()} == pytest.approx(expected, rel=2e-3)
    assert equation.name == CURVES[name].title


def test_probability_curves_are_scored_for_proportions_only():
    dose = np.array([0, 0.5, 1, 2, 4, 8, 16, 32])
    killed = np.random.default_rng(0).binomial(2000, dose**2 / (9 + dose**2))
    best = score_curves(dose, killed, trials=2000).best
    assert get_named_parameters(best.formula) == pytest.approx({"ED50": 3, "n": 2}, rel=0.05)
    assert not any("erf" in one.key for one in score_curves(dose, killed / 2000))


@pytest.mark.parametrize(
    ("option", "sample"),
    [
        ("trials", lambda rng, eta: rng.binomial(500, special.expit(eta))),
        ("exposure", lambda rng, eta: rng.poisson(500 * np.exp(eta))),
    ],
)
def test_linear_predictor_selects_inputs_and_logarithms(option, sample):
    rng = np.random.default_rng(0)
    x, z, unused = rng.uniform(0.2, 4, (3, 40))
    y = sample(rng, 0.5 + 1.5 * np.log(x) - 0.8 * z)
    problem = Problem.from_user_input({"x": x, "unused": unused, "z": z}, y, **{option: 500})
    scorer = CurveScorer(problem)
    scorer.score_single_input(NO_DEADLINE)
    best = scorer.score_on_rows(problem, None, NO_DEADLINE).best
    assert get_named_parameters(best.formula) == pytest.approx({"b0": 0.5, "b1": 1.5, "b2": -0.8}, abs=0.15)


def test_parameter_names_avoid_columns_target_and_each_other():
    y = add_noise(4 * np.exp(-((X - 3) ** 2)) + 2 * np.exp(-((X - 7) ** 2) / 2))
    equation = pg.fit("center = gaussian(x) + gaussian(x)", {"x": X}, y)
    centers = sorted(equation.constants[name].value for name in ("center_2", "center_3"))
    assert centers == pytest.approx([3, 7], abs=0.05)


def test_curve_by_name_refuses_further_arguments():
    with pytest.raises(pg.InputError, match="takes 1 argument"):
        pg.fit("logistic(x, 3)", {"x": X}, X)


def test_evidence_of_curves_does_not_depend_on_units():
    y = add_noise(12 * X / (1.3 + X))
    first, second = score_curves(X, y, noise="constant"), score_curves(1e3 * X, 0.017 * y, noise="constant")
    assert [one.key for one in first[:3]] == [one.key for one in second[:3]]
    assert first.scores[:3] - second.scores[:3] == pytest.approx(len(X) * math.log(0.017), abs=0.05)


@pytest.mark.parametrize(
    ("title", "y"),
    [
        ("Gaussian peak + line", 3 * np.exp(-2 * (X - 6) ** 2) + 0.4 * X + 1),
        ("sinusoid + exponential", 2 * np.exp(0.3 * X) + 3 * np.sin(4 * X)),
        ("hinge + line", 1 + 2 * X - 5 * np.maximum(X - 6.1, 0)),
        ("step", np.where(X < 3.1, 2.0, 5.0)),
        ("switch", np.where(X < 5.1, X**2, 30 - 2 * X)),
    ],
)
def test_curves_combine(title, y):
    best = score_curves(X, add_noise(y)).best
    titles = {factor.prior.curve_title for factor in best.formula.iter_factors() if factor.prior}
    assert titles == set(title.split(" + "))


def test_threshold_is_exact_on_long_table():
    x = np.random.default_rng(0).uniform(0, 10, 6000)
    y = np.where(x < 3.7, 1 + x, 9 - x)
    best = score_curves(x, y).best
    assert Problem.from_user_input({"x": x}, y).evidence.compute_predictions(best.formula) == pytest.approx(y)


def test_search_applies_curve_to_product_with_prefactor():
    a, r, t = np.random.default_rng(1).uniform(1, 3, (3, 40))
    y = add_noise(a * 7 / (1 + np.exp(-1.9 * (r * t - 4))), 0.01)
    best = pg.search({"a": a, "r": r, "t": t}, y, n_jobs=1).best
    assert (best.name, best.form) == (
        "logistic",
        "K_2*a/(1 + exp(-r_2*(r*t - midpoint_2)))",
    )


def test_engines_agree_on_leading_curve(tmp_path):
    x = np.linspace(0.5, 10, 14)
    data = {"x": x}, add_noise(12 * x / (1.3 + x), 0.08)
    ranked = pg.rank(*data, count=1000, n_jobs=1)
    sampled = pg.sample(*data, draws=300, n_jobs=1)
    assert ranked.best.form == sampled.best.form == "Vmax*x/(Km + x)"
    assert sampled.best.probability == pytest.approx(ranked.best.probability, abs=0.08)
    assert "c1*x/(c2 + x)" not in [equation.form for equation in (*ranked.top(50), *sampled)]
    ranked.save(tmp_path / "run.json")
    loaded = pg.load(tmp_path / "run.json").best
    assert loaded.name == "Michaelis-Menten"
    assert np.array(loaded.interval({"x": [20]})) == pytest.approx(
        np.array(ranked.best.interval({"x": [20]}))
    )


def test_curves_respect_functions_size_and_grammar():
    y = add_noise(np.maximum(X - 4, 0))
    assert {
        factor.function
        for one in score_curves(X, y, functions=["exp"])
        for factor in one.formula.iter_factors()
    } == {
        "",
        "exp",
        "pow",
    }
    assert max(one.size for one in score_curves(X, y, max_size=7)) == 7
    assert not score_curves(X, y, grammar="arithmetic")


def test_included_probability_adds_to_prior():
    data = {"x": X[::4]}, add_noise(12 * X[::4] / (1.3 + X[::4]), 0.1)
    text = "a*atan(x/b)**3 + c"
    posterior = pg.search(*data, include={text: 0.3}, n_jobs=1)
    plain = {equation.form: equation.log_prior for equation in pg.search(*data, n_jobs=1)}
    log_priors = {equation.form: equation.log_prior for equation in posterior}
    assert log_priors[pg.fit(text, *data).form] == pytest.approx(math.log(0.3))
    assert log_priors["Vmax*x/(Km + x)"] - plain["Vmax*x/(Km + x)"] == pytest.approx(math.log(0.7), abs=0.03)


@pytest.mark.parametrize("include", [{"a*x": 0}, {"a*x": 0.6, "a*x**2": 0.4}, {"a*x": "half"}])
def test_invalid_included_probabilities_are_refused(include):
    with pytest.raises(pg.InputError, match="sum is below 1"):
        pg.search({"x": X}, X, include=include)


def test_manual_lists_every_curve():
    manual = (Path(__file__).parents[3] / "docs" / "curves.md").read_text()
    rows = [
        f"| `{curve.name}` | {curve.title} | `{curve.text}` | {curve.weight:g} |" for curve in CURVES.values()
    ]
    assert [row for row in rows if row not in manual] == []


@np.errstate(all="ignore")
def test_skipping_corrections_keeps_the_curves_of_a_long_table(monkeypatch):
    x = np.linspace(0.25, 10, 300)
    y = 3 * x / (2 + x) + np.random.default_rng(0).normal(0, 0.03, len(x))
    problem = Problem.from_user_input({"x": x}, y, max_size=11)

    def score_curves():
        scorer = CurveScorer(problem)
        scorer.score_single_input(NO_DEADLINE)
        return {one.key: one.score for one in scorer.score_on_rows(problem, None, NO_DEADLINE)}

    scores = score_curves()
    monkeypatch.setattr(curve_priors, "MAX_LOG_CORRECTION", math.inf)
    assert scores and scores == pytest.approx(score_curves(), abs=1e-6)
