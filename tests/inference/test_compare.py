import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit, least_squares

import probgram as pg

S = np.tile([0.1, 0.2, 0.5, 1, 2, 5, 10, 20], 3)
V = 2.3 * S / (1.2 + S) + np.random.default_rng(0).normal(0, 0.03, len(S))


def get_values(equation):
    return {name: estimate.value for name, estimate in equation.constants.items()}


def test_estimates_match_curve_fit():
    expected, covariance = curve_fit(lambda s, km, vmax: vmax * s / (km + s), S, V, xtol=1e-14, ftol=1e-14)
    errors = np.sqrt(np.diag(covariance))
    fit = pg.fit("Vmax*S/(Km + S)", {"S": S}, V)
    assert fit.form == "Vmax*S/(Km + S)"
    assert [c.value for c in fit.constants.values()] == pytest.approx(expected, rel=1e-6)
    assert [c.error for c in fit.constants.values()] == pytest.approx(errors, rel=1e-5)
    assert fit.correlations.loc["Km", "Vmax"] == pytest.approx(covariance[0, 1] / errors.prod(), rel=1e-5)


def test_sigma_determines_standard_errors():
    x = np.arange(1.0, 6)
    fit = pg.fit("a + b*x + c*x**2", {"x": x}, x**2, sigma=10)
    assert [c.error for c in fit.constants.values()] == pytest.approx([21.4, 16.3, 2.67], rel=3e-3)


@pytest.mark.parametrize(
    ("formula", "truth", "low", "high"),
    [
        ("k*exp(-k*x)", {"k": 0.7}, 0, 8),
        ("a*(b + x)**(-1/n)", {"a": -250, "b": 4, "n": 0.9}, 1, 30),
        ("A*exp(-E/(8.314*x))", {"A": 3e11, "E": 8e4}, 280, 400),
        ("lo + (hi - lo)/(1 + (x/K)^n)", {"lo": 5, "hi": 95, "K": 3e-8, "n": 1.7}, 1e-9, 2e-7),
        ("A*sin(w*x + p)*exp(-k*x)", {"A": 3, "w": 17, "p": 2, "k": 0.2}, 0, 10),
        (
            "a*exp(-(x - m)^2/s^2) + b*exp(-(x - n)^2/t^2)",
            {"a": 1, "m": 520, "s": 6, "b": 3, "n": 590, "t": 15},
            400,
            700,
        ),
    ],
)
def test_no_start_is_needed(formula, truth, low, high):
    X = {"x": np.linspace(low, high, 200)}
    text = formula.replace("^", "**")
    y = eval(text, {"exp": np.exp, "sin": np.sin}, X | truth)
    assert get_values(pg.fit(formula, X, y)) == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("noise", ["constant", "relative", "mixed", "robust"])
@pytest.mark.parametrize("heights", [(1, 3), (3, 1), (1, 9), (9, 1)])
def test_peaks_are_named_in_ascending_order_under_any_noise(noise, heights):
    x, (a, b) = np.linspace(480, 640, 200), heights
    y = a * np.exp(-((x - 520) ** 2) / 6**2) + b * np.exp(-((x - 590) ** 2) / 15**2)
    y *= np.random.default_rng(0).normal(1, 0.01, 200)
    fit = pg.fit("a*exp(-(x - m)^2/s^2) + b*exp(-(x - n)^2/t^2)", {"x": x}, y, noise=noise)
    assert get_values(fit) == pytest.approx({"a": a, "m": 520, "s": 6, "b": b, "n": 590, "t": 15}, rel=0.02)


@pytest.mark.parametrize("outlier", [1e3, 1e6])
def test_outlier_does_not_make_distinct_curves_equivalent(outlier):
    x = np.linspace(400, 700, 200)
    y = 3 * np.exp(-((x - 520) ** 2) / 20**2) + np.random.default_rng(0).normal(0, 0.01, 200)
    y[-1] = outlier
    fit = pg.fit("a*exp(-(x - m)^2/s^2)", {"x": x}, y, start={"a": 2, "m": 510, "s": 15})
    assert get_values(fit) == pytest.approx({"a": 3, "m": 520, "s": 20}, rel=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_columns_does_not_matter(scale):
    plain, scaled = (pg.fit("Vmax*S/(Km + S)", {"S": S * k}, V / k) for k in (1, scale))
    assert scaled.constants["Km"].value / scale == pytest.approx(plain.constants["Km"].value, rel=1e-6)
    assert scaled.constants["Vmax"].error * scale == pytest.approx(plain.constants["Vmax"].error, rel=1e-6)


def test_a_start_chooses_between_equal_fits_but_does_not_trap_the_fit():
    x = np.linspace(0, 10, 80)
    y = 2 * np.exp(-0.3 * x) + 5 * np.exp(-2 * x)
    fit = pg.fit("a*exp(-j*x) + b*exp(-k*x)", {"x": x}, y, start={"j": 3, "k": 0.1})
    assert get_values(fit) == pytest.approx({"a": 5, "j": 2, "b": 2, "k": 0.3})
    assert get_values(pg.fit("sin(w*x)", {"x": x}, np.sin(4 * x), start={"w": 1})) == pytest.approx({"w": 4})


def test_bounds_hold_and_are_reported():
    expected = least_squares(lambda c: c[1] * S / (c[0] + S) - V, [3, 1], bounds=([2, 0], np.inf), xtol=1e-14)
    fit = pg.fit("Vmax*S/(Km + S)", {"S": S}, V, bounds={"Km": (2, None)}, noise="constant")
    assert list(get_values(fit).values()) == pytest.approx(expected.x, rel=1e-6)
    assert "At a bound: Km" in fit.summary()


def test_a_cubic_in_calendar_years_keeps_its_precision():
    x = np.arange(1990.0, 2021)
    y = 0.01 * (x - 2000) ** 3 + np.random.default_rng(1).normal(0, 0.3, len(x))
    centred, covariance = np.polyfit(x - 2000, y, 3, cov=True)
    fit = pg.fit("a + b*x + c*x^2 + d*x^3", {"x": x}, y, noise="constant")
    assert fit.constants["d"].value == pytest.approx(centred[0], rel=1e-5)
    assert fit.constants["d"].error == pytest.approx(np.sqrt(covariance[0, 0]), rel=1e-4)
    low, high = fit.interval({"x": [2000.0]}, 0.68, sigma=0)
    assert (high - low) / 2 == pytest.approx(np.sqrt(covariance[3, 3]), rel=0.03)


def test_unidentifiable_parameters_have_infinite_errors():
    fit = pg.fit("a*b*S + c", {"S": S}, V)
    assert [np.isinf(c.error) for c in fit.constants.values()] == [True, True, False]
    assert "do not determine a and b" in fit.summary()


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("Vmax*S/(Km + s)", "the column 'S'"),
        ("a*S + Temp", "the column 'temp'"),
        ("a - e^(-k*S)", "write exp"),
    ],
)
def test_misspelled_name_fitted_as_parameter_is_reported(formula, advice):
    assert advice in " ".join(pg.fit(formula, {"S": S, "temp": S + 20}, V).notes)


def test_large_table_is_fitted_on_all_rows():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 5, 20_000)
    y = 3 * np.exp(-0.4 * x) + rng.normal(0, 0.1, len(x))
    expected, _ = curve_fit(lambda x, a, k: a * np.exp(-k * x), x, y, xtol=1e-14, ftol=1e-14)
    assert list(get_values(pg.fit("a*exp(-k*x)", {"x": x}, y)).values()) == pytest.approx(expected, rel=1e-7)


def test_relative_noise_is_selected_over_thirty_decades():
    x = np.linspace(0, 70, 100)
    fit = pg.fit("A*exp(k*x)", {"x": x}, 3 * np.exp(x) * np.random.default_rng(3).normal(1, 0.1, 100))
    assert fit.noise.kind == "relative"
    assert get_values(fit) == pytest.approx({"A": 3, "k": 1}, rel=0.06)


def test_unused_columns_are_not_validated():
    table = pd.DataFrame({"note": "ok", "S (mM)": S, "gaps": np.nan, "v": V})
    fit = pg.fit("v = Vmax*`S (mM)`/(Km + `S (mM)`)", table, table["v"])
    assert fit.predict(table) == pytest.approx(V, abs=0.1)


def test_column_name_without_unit_is_reported():
    fit = pg.fit("a*x + S", {"x": V, "S (mM)": S}, V + S)
    assert "'S' was fitted as a constant. Did you mean the column 'S (mM)'?" in fit.notes


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Vmax*s/(Km + s)", {}, "uses no column. Did you mean 'S' for 's'"),
        ("a*exq(S)", {}, "no function 'exq'. Did you mean 'exp'"),
        ("a(S + 1)", {}, r"write \* before"),
        ("a*S + v", {}, "'v', which is the target"),
        ("rate = a*S", {}, "for 'rate', but the target is 'v'"),
        ("a*log(S - 1)", {}, "undefined at row 1"),
        ("a*S", {"start": {"A": 1}}, "no constant 'A'. Did you mean 'a'"),
        ("a*S", {"start": [1]}, "takes a dict"),
        ("a*S", {"bounds": {"a": (2, 1)}}, "below the upper"),
        ("a*S", {"bounds": {"a": (0, 1)}, "start": {"a": 5}}, "within its bounds"),
    ],
)
def test_invalid_input_raises_input_error(formula, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit(formula, {"S": S}, pd.Series(V, name="v"), **options)


def test_compare_prefers_the_law_to_underfitting_and_overparameterized_formulas():
    posterior = pg.compare(["a", "a*S", "V*S^n/(K^n + S^n)", "Vmax*S/(Km + S)", "a*sqrt(S - 1)"], {"S": S}, V)
    assert [eq.form for eq in posterior.top(2)] == ["Vmax*S/(Km + S)", "V*S**n/(K**n + S**n)"]
    assert sum(eq.probability for eq in posterior) == pytest.approx(1)
    assert posterior.verdict.status == "decided"
    assert "a*sqrt(S - 1) is undefined" in str(posterior).replace("-1 + S", "S - 1")


def test_one_formula_alone_is_never_decided_and_a_wrong_one_is_approximate():
    assert pg.compare(["Vmax*S/(Km + S)"], {"S": S}, V).verdict.status == "undecided"
    assert pg.compare(["a*S", "a*S + b"], {"S": S}, V).verdict.status == "approximate"


def test_equivalent_forms_count_once():
    posterior = pg.compare(["Vmax*S/(Km + S)", "a*S/(1 + b*S)", "a*S"], {"S": S}, V)
    assert [eq.form for eq in posterior] == ["Vmax*S/(Km + S)", "a*S"]
    assert "same curve" in posterior.notes[0]
