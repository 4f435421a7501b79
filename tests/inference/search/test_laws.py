"""Recovery of known laws by a search with default options."""

import numpy as np
import pytest

import probgram as pg


def run_search(X, y, **options):
    return pg.search(X, y, n_jobs=1, **options)


def draw_uniform(low, high, column_count, row_count, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (column_count, row_count))


def draw_normal(row_count, seed=1):
    return np.random.default_rng(seed).normal(size=row_count)


@pytest.mark.parametrize(
    ("law", "low", "high", "expected"),
    [
        (lambda x: 3 * x**2 - 2 * x + 1, -3, 3, "3*x**2 - 2*x + 1"),
        (lambda x: x**0.6, 0.5, 20, "x**0.6"),
        (lambda x: 2 * np.exp(np.sin(x)), -3, 3, "2*exp(sin(x))"),
        (lambda x: 1 / (np.exp(x) - 1), 0.2, 4, "1/(exp(x) - 1)"),
        (lambda x: 7.3 * np.sin(11.2 * x), 0, 3, "7.3*sin(11.2*x)"),
    ],
)
def test_noiseless_law_is_recovered_exactly(law, low, high, expected):
    (x,) = draw_uniform(low, high, 1, 100)
    post = run_search({"x": x}, law(x))
    assert (str(post.best), post.verdict.status) == (expected, "decided")


def test_min_is_recovered_when_in_functions():
    (x,) = draw_uniform(0.5, 20, 1, 100)
    assert str(run_search({"x": x}, np.minimum(x, 8), functions=["default", "min"]).best) == "min(x, 8)"


def test_exponential_spanning_forty_decades_is_recovered():
    x = np.arange(100)
    assert str(run_search({"x": x}, np.exp(x)).best) == "exp(x)"


def test_line_is_recovered_from_six_rows():
    x = np.arange(1, 7)
    assert str(run_search({"x": x}, x + 1).best) == "x + 1"


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-30, 1e30), (1e-7, 1e11), (1e30, 1e-30), (1e30, 1e30)])
def test_line_is_recovered_at_any_column_scale(x_unit, y_unit):
    (x,) = draw_uniform(0.5, 20, 1, 50)
    best = run_search({"x": x * x_unit}, 0.01 * (2 * x + 1) * y_unit).best
    line = best.sympy().expand().as_poly()
    assert list(map(float, line.all_coeffs())) == pytest.approx(
        [0.02 * y_unit / x_unit, 0.01 * y_unit], rel=1e-9, abs=0
    )


def test_gravitation_is_recovered_at_si_magnitudes():
    m1, m2, r = 10 ** (draw_uniform(0, 4, 3, 200) + np.array([[22], [20], [7]]))
    assert (
        str(run_search({"m1": m1, "m2": m2, "r": r}, 6.674e-11 * m1 * m2 / r**2).best)
        == "6.674e-11*m1*m2/r**2"
    )


def test_power_law_is_recovered_under_large_relative_noise():
    a, b, c = draw_uniform(1, 10, 3, 300)
    post = run_search({"a": a, "b": b, "c": c}, 13.08 * a**1.56 * b / c**1.76 * (1 + 0.4 * draw_normal(300)))
    powers = post.best.sympy().as_powers_dict()
    exponents = {str(base): float(power) for base, power in powers.items() if base.is_Symbol}
    assert exponents == pytest.approx({"a": 1.56, "b": 1, "c": -1.76}, abs=0.13)  # three standard errors
    assert post.noise.kind == "relative"
    assert post.noise.sigma.value == pytest.approx(0.4, abs=0.05)


def test_sum_with_rational_term_is_recovered():
    z, v = draw_uniform(1, 10, 2, 300)
    best = run_search({"z": z, "v": v}, 14.7 * z**2 / (z + 1) + 1.5 * v**2).best
    assert str(best) == "3*v**2/2 + 14.7*z**2/(1 + z)"


def test_linear_law_of_seven_columns_has_exactly_seven_terms():
    X = np.random.default_rng(0).normal(size=(300, 7))
    best = run_search(X, X @ [1.3, -2.2, 0.6, 3.1, -0.45, 1.9, 0.83] + 0.1 * draw_normal(300)).best
    terms = best.sympy().expand().args
    assert sorted(str(term.as_independent(*term.free_symbols)[1]) for term in terms) == [
        f"x{i}" for i in range(7)
    ]


def test_relativistic_momentum_prints_in_conventional_form():
    m, v, c = draw_uniform(1, 2, 3, 500) * [[2], [1], [3]]
    y = m * v / np.sqrt(1 - v**2 / c**2) * (1 + 0.001 * draw_normal(500))
    assert str(run_search({"m": m, "v": v, "c": c}, y).best) == "m*v/sqrt(1 - v**2/c**2)"


def test_constant_snaps_to_pi_only_when_data_support_it():
    q, v, r = draw_uniform(1, 5, 3, 500)
    X = {"q": q, "v": v, "r": r}
    assert str(run_search(X, q * v / (2 * np.pi * r) + 0.003 * draw_normal(500)).best) == "q*v/(2*pi*r)"
    assert str(run_search(X, 0.16 * q * v / r).best) == "0.16*q*v/r"


def test_three_percent_outliers_do_not_change_best_formula():
    (S,) = draw_uniform(0.5, 20, 1, 100)
    y = 2.73 * S / (3.4 + S) + 0.02 * draw_normal(100)
    clean = run_search({"S": S}, y)
    y[[5, 40, 77]] += [9, -6, 30]
    contaminated = run_search({"S": S}, y)
    assert clean.best.form == contaminated.best.form == "Vmax*S/(Km + S)"
    assert (clean.noise.kind, contaminated.noise.kind) == ("constant", "robust")


@pytest.mark.parametrize("seed", range(3))
def test_fit_of_smooth_peak_has_no_pole_between_rows(seed):
    t = np.linspace(0, 10, 19)
    best = run_search({"t": t}, 5 * np.exp(-((t - 4.6) ** 2) / 3) + 0.15 * draw_normal(19, seed)).best
    assert np.abs(best.predict({"t": np.linspace(0, 10, 20_001)})).max() < 6


def test_rows_near_true_poles_are_not_treated_as_outliers():
    x, y = draw_uniform(-3, 3, 2, 300)
    target = np.cos(x) / np.tan(y)
    post = run_search({"x": x, "y": y}, target + 0.01 * target.std() * draw_normal(300))
    assert str(post.best) == "cos(x)/tan(y)"


def test_four_random_rows_give_no_decided_verdict():
    assert run_search({"x": [1, 2, 3, 4]}, [3.1, -0.7, 8.2, 1.9]).verdict.status != "decided"


def test_two_rows_allow_at_most_one_parameter():
    post = run_search({"x": [1, 2]}, [3.1, 5.7])
    assert max(len(equation.constants) for equation in post) == 1
    assert post.verdict.status == "undecided"


def test_pure_noise_gives_constant_formula():
    post = run_search(draw_uniform(-2, 2, 3, 200).T, draw_normal(200))
    assert post.best.form == "c1"
    assert max(post.inclusion.values()) < 0.2


def test_duplicate_columns_give_undecided_verdict():
    (x,) = draw_uniform(1, 5, 1, 100)
    post = run_search({"x": x, "twin": x, "same": np.ones(100)}, 2.3 * x + 0.1 * draw_normal(100))
    assert post.verdict.status == "undecided"
    assert post.inclusion == pytest.approx({"x": 0.5, "twin": 0.5, "same": 0}, abs=0.05)


def test_random_walk_gives_approximate_verdict():
    x = np.linspace(0, 1, 400)
    post = run_search({"x": x}, np.cumsum(draw_normal(400)), max_size=9, max_time=2)
    assert post.verdict.status == "approximate"


def test_law_of_three_columns_is_recovered_among_fifty():
    X = draw_uniform(1, 5, 50, 1000)
    assert (
        str(run_search(X.T, X[7] * np.sin(X[21]) / X[40] + 0.005 * draw_normal(1000)).best)
        == "x7*sin(x21)/x40"
    )


@pytest.mark.parametrize("value", [0.0, 3.7, -1e200])
def test_constant_target_gives_its_value(value):
    best = run_search(draw_uniform(1, 5, 2, 30).T, np.full(30, value)).best
    assert float(str(best)) == pytest.approx(value)
