from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import probgram as pg

X = np.linspace(0, 10, 21)


def add_noise(values, sigma=0.02):
    return values + np.random.default_rng(0).normal(0, sigma, len(values))


def fit_curve(formula, x, values, sigma=0.02):
    return pg.fit(formula, {"x": x}, add_noise(values, sigma), noise="constant")


@pytest.fixture(scope="module")
def dose_response():
    dose = np.repeat([0, 1, 2, 4, 8, 16, 32], 3)
    y = add_noise(0.5 + 7 / (1 + (dose / 3) ** 2), 0.3)
    return pg.fit("logistic4(dose)", {"dose": dose}, y, noise="constant", units={"dose": "mM"})


@pytest.fixture(scope="module")
def peak():
    return fit_curve("gaussian(x)", X, 3 * np.exp(-((X - 4.1) ** 2) / 2))


def test_effective_doses_match_their_closed_forms(dose_response):
    half, tenth = dose_response.solve("dose", fraction=[0.5, 0.1])
    for estimate, text in ((half, "EC50"), (tenth, "EC50*9**(-1/n)")):
        expected = dose_response.derive(text)
        assert (estimate.value, estimate.error) == pytest.approx((expected.value, expected.error), rel=1e-5)
        assert estimate.interval(0.95) == pytest.approx(expected.interval(0.95), rel=1e-6)
    assert (half.input_name, half.unit, half.group, half.undefined_probability) == ("dose", "mM", None, 0)
    assert half.target_value == pytest.approx(dose_response.derive("(y0 + y_inf)/2").value)


@pytest.mark.parametrize(
    ("formula", "x", "curve", "expected"),
    [
        ("a/(1 + exp((m - log(x))/s))", X[1:], lambda x: 3 * x / (2 + x), "exp(m)"),
        ("a/(1 + exp(m - x))", X, lambda x: 3 / (1 + np.exp(2 - x)), "m"),
        ("a/(1 + exp(m - x))", X - 8, lambda x: 3 / (1 + np.exp(-2 - x)), "m"),
        ("exp(a + b*x)/(1 + exp(a + b*x))", X, lambda x: 1 / (1 + np.exp(5 - x)), "-a/b"),
        ("a*tanh(x/b)", X, lambda x: 3 * np.tanh(x / 2), "b*log(3)/2"),
        ("a*exp(-k*x)", X + 1, lambda x: 3 * np.exp(-x / 2), "log(2)/k"),
        ("a*sqrt(c - x)", X, lambda x: np.sqrt(12 - x), "0.75*c"),
    ],
)
def test_midpoint_lies_between_the_limits(formula, x, curve, expected):
    eq = fit_curve(formula, x, curve(x))
    assert eq.solve("x", fraction=0.5).interval() == pytest.approx(eq.derive(expected).interval(), rel=1e-5)


def test_calibration_line_matches_fieller():
    y = add_noise(2 * X + 3, 0.5)
    eq, line = pg.fit("a*x + b", {"x": X}, y, noise="constant"), stats.linregress(X, y)
    variance = np.sum((y - line.slope * X - line.intercept) ** 2) / 19
    margin, spread = stats.t.ppf(0.975, 19) ** 2 * variance, np.sum((X - 5) ** 2)
    for level, replicates in ((0, None), (15, 2)):
        gap, offset = level - y.mean(), 1 / 21 + (1 / replicates if replicates else 0)
        roots = np.roots([line.slope**2 - margin / spread, -2 * line.slope * gap, gap**2 - margin * offset])
        estimate = eq.solve("x", y=level, replicates=replicates)
        assert estimate.interval(0.95) == pytest.approx(5 + np.sort(roots), abs=0.15 * estimate.error)
        expected_error = np.sqrt(variance * (offset + (estimate.value - 5) ** 2 / spread)) / line.slope
        assert estimate.error == pytest.approx(expected_error, rel=1e-4)


def test_solution_beside_a_pole_is_found_and_the_other_branch_is_not():
    eq = fit_curve("a/(x - c)", X + 1, 3 / (X + 0.5))
    assert eq.solve("x", y=1000).value == pytest.approx(eq.derive("c + a/1000").value, rel=1e-5)
    with pytest.raises(pg.InputError, match="between 0 and inf"):
        eq.solve("x", y=-10)


def test_several_solutions_need_a_range(peak):
    with pytest.raises(pg.InputError, match=r"more than once, at x = 2\.9\d*, 5\.2"):
        peak.solve("x", y=1.5)
    expected = peak.derive("center + width*sqrt(2*log(A/1.5))")
    assert peak.solve("x", y=1.5, within=(4.1, None)).interval() == pytest.approx(expected.interval())
    assert peak.solve("x", y=peak.constants["A"].value - 0.002, within=(0, 4.1)).value > 4
    with pytest.raises(pg.InputError, match="returns to the value"):
        peak.solve("x", fraction=0.5)


def test_level_near_the_limit_has_an_open_interval(dose_response):
    bottom = dose_response.constants["y_inf"]
    estimate = dose_response.solve("dose", y=bottom.interval(0.6)[1])
    assert estimate.undefined_probability == pytest.approx(0.2, abs=0.01)
    assert 0 < estimate.interval(0.9)[0] < estimate.value < estimate.interval(0.5)[1] < np.inf
    assert estimate.interval(0.9)[1] == np.inf and "undefined with probability" in str(estimate)


def test_other_inputs_and_groups():
    x, T, labels = np.tile(X, 2), np.resize([1.0, 2.0], 42), np.repeat([1, 2], 21)
    eq = pg.fit("a*x*T", {"x": x, "T": T}, add_noise(labels * x * T), groups=labels)
    roots = eq.solve("x", y=[6, 12], at={"T": 3})
    assert [each.value for each in roots["1"] + roots["2"]] == pytest.approx([2, 4, 1, 2], rel=0.01)
    assert eq.solve("x", y=6, at={"T": 3}, group=2) == roots["2"][0] and roots["2"][0].group == "2"
    with pytest.raises(pg.InputError, match="also depends on 'T'"):
        eq.solve("x", y=6)
    with pytest.raises(pg.InputError, match="curve of group '1' has no finite limit"):
        eq.solve("x", fraction=0.5, at={"T": 3})


def test_posterior_mixes_its_equations():
    x = X / 10
    post = pg.compare(["a*x/(b + x)", "a*(1 - exp(-k*x))"], {"x": x}, add_noise(2 * x / (0.8 + x), 0.04))
    post = replace(post, has_catch_all=False)
    estimate, levels = post.solve("x", fraction=0.5), np.linspace(0.001, 0.999, 200)
    assert 0.1 < post.best.probability < 0.95
    quantiles = [eq.solve("x", fraction=0.5).compute_quantiles(levels) for eq in post]
    for end, expected in zip(estimate.interval(0.9), (0.05, 0.95), strict=True):
        cdf = sum(eq.probability * np.interp(end, q, levels) for eq, q in zip(post, quantiles, strict=True))
        assert cdf == pytest.approx(expected, abs=0.01)


def test_posterior_reports_the_equations_with_no_limit():
    post = pg.compare(["a*x/(b + x)", "a*x**n"], {"x": X}, add_noise(3 * X / (20 + X), 0.05))
    (power_law,) = (eq for eq in post if "n" in eq.constants)
    estimate = post.solve("x", fraction=0.5)
    assert 0.06 < power_law.probability < 0.9
    listed = replace(post, has_catch_all=False).solve("x", fraction=0.5)
    assert listed.undefined_probability == pytest.approx(power_law.probability, abs=0.01)
    assert estimate.undefined_probability >= listed.undefined_probability
    assert 5 < estimate.interval(0.9)[0] < 20 and estimate.interval(0.9)[1] == np.inf


def test_catch_all_corrects_a_wrong_formula():
    post = pg.compare(["a*x + b", "a*x"], {"x": X}, add_noise(X + np.sin(X) / 2))
    assert post.catch_all_probability > 0.99
    low, high = post.solve("x", y=2 + np.sin(2) / 2).interval(0.99)
    assert low < 2 < high < post.best.solve("x", y=2 + np.sin(2) / 2).interval(0.9)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": 9}, r"never reaches 9: it stays between 0\.\d+ and 7\.\d+"),
        ({}, "either y"),
        ({"y": 1, "fraction": 0.5}, "either y"),
        ({"fraction": 50}, "between 0 and 1"),
        ({"y": np.nan}, "'y'"),
        ({"y": 4, "name": "dos"}, "Did you mean 'dose'"),
        ({"y": 4, "at": {"dose": 1}}, "input to solve for"),
        ({"y": 4, "at": {"T": 1}}, "no input 'T'"),
        ({"y": 4, "within": (3, 1)}, "within takes"),
        ({"y": 4, "group": "a"}, "no groups"),
        ({"y": 4, "replicates": 0}, "whole number"),
        ({"fraction": 0.5, "replicates": 1}, "not to a fraction"),
    ],
)
def test_invalid_request_is_rejected(dose_response, arguments, message):
    with pytest.raises(pg.InputError, match=message):
        dose_response.solve(**{"name": "dose"} | arguments)


def test_input_that_is_constant_within_groups_defaults_to_the_groups_value():
    table = {"t": np.tile(X, 2), "dose": np.repeat([1.0, 4.0], len(X)), "subject": np.repeat([1, 2], len(X))}
    y = add_noise(2 * table["dose"] * table["t"])
    equation = pg.fit("a*dose*t", table, y, groups="subject", noise="constant")
    times = equation.solve("t", y=8)
    assert [times[label].value for label in "12"] == pytest.approx([4, 1], rel=1e-3)
    assert equation.derive("y(t=1)", group=2).value == pytest.approx(8, rel=1e-3)
    assert equation.solve("t", y=8, at={"dose": 2}, group=2).value == pytest.approx(2, rel=1e-3)
