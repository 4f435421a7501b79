import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import probgram as pg
from probgram.diagnostics.fixed_numbers import compute_errors
from probgram.expression.printing import get_parameter_names
from probgram.fitting.posterior_draws import ConditionalPosterior, Draws

LAW = "Vmax*S/(Km + S)"
S = np.array([0.1, 0.2, 0.4, 0.7, 1, 2, 3, 5])


def add_noise(values, sigma=0.05):
    return values + np.random.default_rng(0).normal(0, sigma, len(values))


@pytest.fixture(scope="module")
def saturation():
    return pg.fit(
        LAW, {"S": S}, add_noise(2 * S / (1.2 + S)), noise="constant", units={"S": "mM", "y": "mM/s"}
    )


@pytest.fixture(scope="module")
def grouped():
    substrates, labels = np.tile(S, 2), np.repeat(["wild type", "b"], len(S))
    v = add_noise(np.repeat([2, 4], len(S)) * substrates / (1.2 + substrates))
    return pg.fit(LAW, {"S": substrates}, v, groups=labels, noise="constant")


def test_linear_model_has_student_intervals():
    y = add_noise(2 * S + 1)
    eq, expected = pg.fit("a*S + b", {"S": S}, y, noise="constant"), stats.linregress(S, y)
    for level in (0.5, 0.95, 0.9999):
        interval = stats.t.interval(level, 6, expected.slope, expected.stderr)
        assert eq.constants["a"].interval(level) == pytest.approx(interval, rel=1e-6)
    value = eq.derive("y(S=0)")
    assert value.error == pytest.approx(expected.intercept_stderr, rel=1e-5)
    interval = stats.t.interval(0.95, 6, expected.intercept, expected.intercept_stderr)
    assert value.interval(0.95) == pytest.approx(interval, abs=0.1 * value.error)


def test_skewed_intervals_match_quadrature():
    y = add_noise(2 * S / (3 + S), 0.08)
    eq = pg.fit(LAW, {"S": S}, y, sigma=0.08, bounds={"Km": (0, 12), "Vmax": (0, 12)})
    posterior = ConditionalPosterior(eq.evidence, eq.fit)
    names = get_parameter_names(eq.formula)
    points = np.reshape(np.meshgrid(*[np.linspace(0.02, 12, 300)] * 2), (2, -1)).T
    draws = Draws(points, np.full(len(points), eq.fit.sigma))
    weights = np.exp(posterior.compute_log_density(draws))
    km, vmax = (points[:, names.index(name)] for name in ("Km", "Vmax"))
    for estimate, values in ((eq.constants["Km"], km), (eq.derive("Vmax/Km"), vmax / km)):
        expected = np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")
        assert estimate.interval(0.9) == pytest.approx(expected, rel=0.04)
    low, high = eq.constants["Km"].interval(0.9)
    assert high - eq.constants["Km"].value > 1.5 * (eq.constants["Km"].value - low)


def test_interval_respects_bounds():
    eq = pg.fit("a*S + b", {"S": S}, add_noise(2 * S - 0.01), bounds={"b": (0, None)})
    assert eq.constants["b"].value < eq.constants["b"].error
    assert 0 <= eq.constants["b"].interval(0.99999)[0] < eq.constants["b"].interval(0.9)[0]
    assert eq.derive("b").error == pytest.approx(eq.constants["b"].error, rel=1e-4)


def test_intervals_describe_the_reported_labelling():
    t = np.linspace(0, 10, 30)
    y = add_noise(3 * np.exp(-2 * t) + 2 * np.exp(-t / 3))
    constants = pg.fit("a*exp(-k*t) + b*exp(-l*t)", {"t": t}, y).constants
    slow, fast = sorted(constants[name].interval(0.99) for name in "kl")
    assert slow[0] < 1 / 3 < slow[1] < fast[0] < 2 < fast[1]


def test_only_determined_combinations_have_finite_intervals():
    eq = pg.fit("a*b*S", {"S": S}, add_noise(2 * S))
    assert eq.constants["a"].interval() == eq.derive("a/b").interval() == (-np.inf, np.inf)
    assert eq.derive("a*b").interval() == pytest.approx((2, 2), abs=0.03)


def test_intervals_survive_saving_and_pickling(saturation, tmp_path):
    expected = saturation.constants["Km"].interval()
    saturation.save(tmp_path / "fit.json")
    for copy in (pg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(saturation))):
        assert copy.constants["Km"].interval() == pytest.approx(expected)


def test_interval_includes_the_uncertainty_of_fixed_numbers(posterior_of):
    fixed = posterior_of(["2*S/(c + S)"], {"S": S}, add_noise(2 * S / (1.2 + S))).best
    released = replace(fixed, release_probability=0.5)
    assert np.ptp(released.constants["c1"].interval()) > 1.5 * np.ptp(fixed.constants["c1"].interval())
    assert released.derive("c1").error == pytest.approx(compute_errors(released)[0], rel=1e-3)


def test_ratio_has_the_delta_method_error(saturation):
    vmax, km, ratio = saturation.constants["Vmax"], saturation.constants["Km"], saturation.derive("Vmax/Km")
    a, b, correlation = vmax.error / vmax.value, km.error / km.value, saturation.correlations["Km"]["Vmax"]
    assert ratio.value == pytest.approx(vmax.value / km.value)
    assert ratio.error == pytest.approx(
        ratio.value * np.sqrt(a * a + b * b - 2 * correlation * a * b), rel=1e-4
    )


def test_curve_values_match_predictions_and_limits(saturation):
    value = saturation.derive("y(S=2)")
    assert value.value == pytest.approx(saturation.predict({"S": [2]})[0])
    band = np.ravel(saturation.interval({"S": [2]}, 0.9, sigma=0))
    assert value.interval(0.9) == pytest.approx(band, abs=0.1 * value.error)
    assert saturation.derive("y(S=inf)").interval() == pytest.approx(saturation.constants["Vmax"].interval())


@pytest.mark.parametrize(
    ("expression", "unit"),
    [("Vmax/Km", "1/s"), ("Km", "mM"), ("y(S=1e1)", "mM/s"), ("y(S=2)/Vmax", ""), ("Vmax + Km", None)],
)
def test_unit_follows_from_the_expression(saturation, expression, unit):
    assert saturation.derive(expression).unit == unit


def test_result_is_by_group_only_if_it_differs(grouped):
    values = {name: estimate.value for name, estimate in grouped.constants.items()}
    ratios = grouped.derive("Vmax/Km")
    assert [estimate.group for estimate in ratios.values()] == list(ratios) == ["wild type", "b"]
    assert ratios["b"].value == pytest.approx(values["Vmax[b]"] / values["Km"])
    assert grouped.derive("Vmax/Km", group="b") == ratios["b"]
    assert grouped.derive("Vmax[b]/Vmax[wild type]").value == pytest.approx(2, abs=0.1)
    assert grouped.derive("Km[b]").value == grouped.derive("Km").value == values["Km"]
    assert grouped.derive("y(S=inf)")["b"].value == pytest.approx(values["Vmax[b]"])


def test_posterior_constants_are_conditional_on_the_equations_that_have_them():
    x = S / 5
    post = pg.compare([LAW, "a*(1 - exp(-k*S))"], {"S": x}, add_noise(2 * x / (1.2 + x), 0.02))
    (law,) = (eq for eq in post if "Km" in eq.constants)
    assert 0.05 < law.probability < 0.95
    assert post.derive("Km").interval() == law.derive("Km").interval()
    assert post.derive("Km").undefined_probability == pytest.approx(1 - law.probability)
    far = post.derive("y(S=3)")
    band = np.ravel(post.interval({"S": [3]}, 0.9, sigma=0))
    assert far.interval(0.9) == pytest.approx(band, abs=0.05 * np.ptp(band))


def test_users_own_function_can_be_called():
    post = pg.load(Path(__file__).parents[1] / "saved/own_function.json")
    assert post.best.derive("hill(3)").value == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Vmax/km", "Did you mean 'Km'"),
        ("Vmax/S", r"write y\(S=2\)"),
        ("y(2)", "Name each input"),
        ("y(s=2)", "Did you mean 'S'"),
        ("y(S=Km)", "Give each one number"),
        ("v(S=2)", "no curve 'v'"),
        ("Vmax[a]", "no constant"),
        ("log(-Km)", "not a finite number"),
        ("Vmax/(Km", r"Cannot read the formula 'Vmax/\(Km'"),
        ("line(Km)", "standard curve"),
        ("Km.real", "cannot contain"),
        (3, "A formula is text"),
    ],
)
def test_invalid_expression_is_rejected(saturation, expression, message):
    with pytest.raises(pg.InputError, match=message):
        saturation.derive(expression)


@pytest.mark.parametrize(
    ("formula", "groups", "columns"),
    [
        ("(a + b*(sex == 'M'))*S", None, {}),
        ("a*S", "sex", {}),
        ("a*S", ["sex", "site"], {"site": 1}),
    ],
)
def test_curve_takes_a_label(formula, groups, columns):
    table = {"S": np.tile(S, 2), "sex": np.repeat(["F", "M"], len(S)), "site": np.repeat([1, 1], len(S))}
    y = add_noise(np.repeat([2, 6], len(S)) * table["S"], 0.001)
    equation = pg.fit(formula, table, y, groups=groups, noise="constant")
    suffix = "".join(f", {name}={value}" for name, value in columns.items())
    ratio = equation.derive(f"y(S=2, sex='M'{suffix})/y(S=2, sex=\"F\"{suffix})")
    assert ratio.value == pytest.approx(3, rel=1e-3)
    assert equation.solve("S", y=12, at={"sex": "M", **columns}).value == pytest.approx(2, rel=1e-3)
