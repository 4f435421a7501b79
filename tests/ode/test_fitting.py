"""Fits without starting values, and their evidence."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import probgram as pg


def simulate(function, start, times):
    return solve_ivp(function, times[[0, -1]], start, "LSODA", times, rtol=1e-11, atol=1e-14).y


def add_noise(values, sigma):
    return values + np.random.default_rng(0).normal(0, sigma, values.shape)


def get_values(system):
    return {name: estimate.value for name, estimate in system.constants.items()}


def test_hidden_state_with_unscaled_constants_and_a_small_start():
    t = np.arange(14.0)
    _, sick = simulate(lambda t, z: [-0.0025 * z[0] * z[1], (0.0025 * z[0] - 0.5) * z[1]], [760, 1], t)
    table = {"t": t, "I": add_noise(sick, 4)}
    system = pg.fit_ode({"S": "-b*S*I", "I": "b*S*I - g*I"}, table, time="t", initial={"S": 760})
    assert get_values(system) == pytest.approx({"b": 0.0025, "g": 0.5}, rel=0.08)


def test_chaotic_series_is_fitted_in_segments():
    def compute_slopes(t, z):
        return [10 * (z[1] - z[0]), z[0] * (28 - z[2]) - z[1], z[0] * z[1] - 2.5 * z[2]]

    t = np.linspace(0, 25, 500)
    table = dict(zip("xyz", add_noise(simulate(compute_slopes, [1, 1, 20], t), 0.3), strict=True), t=t)
    equations = "x' = s*(y - x); y' = x*(r - z) - y; z' = x*y - b*z"
    system = pg.fit_ode(equations, table, time="t", noise="constant")
    assert get_values(system) == pytest.approx({"s": 10, "r": 28, "b": 2.5}, rel=0.005)
    assert system.segment_count > 1


def test_segments_do_not_hide_the_misfit_of_a_stable_system():
    t = np.linspace(0, 20, 80)
    (y,) = simulate(lambda t, z: [1.5 * np.sin(t) - 0.7 * z[0]], [3], t)
    system = pg.fit_ode("y' = -k*y", {"t": t, "y": add_noise(y, 0.02)}, time="t")
    assert (system.segment_count, system.verdict.status) == (1, "approximate")


def test_lowest_of_aliased_frequencies_is_reported():
    t = np.arange(12.0)
    system = pg.fit_ode("x'' = -k*x", {"t": t, "x": np.cos(t).round(2)}, time="t")
    assert system.constants["k"].value == pytest.approx(1, abs=0.005)


def test_interval_on_exact_data_allows_for_the_integrator():
    t = np.arange(12.0)
    low, high = (
        pg.fit_ode("x' = -k*x", {"t": t, "x": 8 * np.exp(-0.3 * t)}, time="t").constants["k"].interval()
    )
    assert 0.3 - 1e-5 < low < 0.3 < high < 0.3 + 1e-5


def test_row_order_dates_and_empty_cells_do_not_change_the_fit(decay_table):
    expected = pg.fit_ode("x' = -k*x", decay_table.drop(index=4), time="t", noise="constant")
    dates = pd.date_range("2024-02-25", periods=len(decay_table)).strftime("%Y-%m-%d")
    table = decay_table.assign(t=dates, x=decay_table["x"].mask(decay_table.index == 4))
    system = pg.fit_ode("x' = -k*x", table.sample(frac=1, random_state=0), time="t", noise="constant")
    assert get_values(system) == pytest.approx(get_values(expected), rel=1e-5)


def test_evidence_ratio_matches_quadrature():
    """With a known start and sigma, x' = c has one parameter, and x' = 0 has none."""
    t = np.linspace(0, 4, 9)
    x = add_noise(1 + 0.04 * t, 0.1)
    options = {"time": "t", "initial": {"x": 1}, "sigma": 0.1}
    posterior = pg.compare_ode(["x' = c", "x' = 0", "x' = 0"], {"t": t, "x": x}, **options)
    by_count = {len(system.constants): system for system in posterior.top(3)}
    scale, grid = by_count[1].fit.prior_scales[0], np.linspace(-0.2, 0.3, 5001)
    log_ratios = (np.sum((x - 1) ** 2) - np.sum((x - 1 - grid[:, None] * t) ** 2, axis=1)) / 0.02
    expected = np.trapezoid(np.exp(log_ratios) / (np.pi * scale * (1 + (grid / scale) ** 2)), grid)
    assert by_count[1].probability / by_count[0].probability == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("equations", "table", "options", "message"),
    [
        ("x' = x**2", {"t": [0, 1, 2, 3], "x": [5, 4, 3, 2]}, {"initial": {"x": 5}}, "blows up"),
        ("x' = a + b*x", {"t": [0, 1], "x": [5, 4]}, {}, "3 constants and initial values"),
        ("y' = -k*y", {"t": [0, 1, 2], "x": [5, 4, 3]}, {}, "None of the states"),
        ("x' = -k*x", {"t": [1, 1, 1], "x": [5, 4, 3]}, {}, "different times"),
        ("x' = -k*x", {"t": ["Mon", "Tue", "Wed"], "x": [5, 4, 3]}, {}, "neither numbers nor dates"),
        ("x' = -k*x", {"t": [0, 1, 2], "x": [5, 4, 3]}, {"initial": {"t": 1}}, "after the first row"),
    ],
)
def test_bad_input_is_refused(equations, table, options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.fit_ode(equations, table, time="t", **options)


def test_errors_allow_for_an_uncertain_kind_of_noise():
    t = np.linspace(0, 10, 10)
    table = {"t": t, "N": [7.9, 11.2, 27.1, 49.0, 76.2, 84.1, 97.9, 95.3, 102.0, 96.4]}
    auto, *kinds = (
        pg.fit_ode("N' = r*N*(1 - N/K)", table, time="t", noise=noise).constants["r"]
        for noise in ("auto", "constant", "relative")
    )
    chosen = min(kinds, key=lambda one: abs(one.value - auto.value))
    assert auto.value == pytest.approx(chosen.value) and auto.error > 1.05 * chosen.error


def test_exchangeable_rates_are_noted_and_follow_the_start():
    t = np.linspace(0, 12, 25)
    table = {"t": t, "C": add_noise(np.exp(-0.25 * t) - np.exp(-t), 0.003)}
    equations = "G' = -ka*G; C' = ka*G - ke*C"
    fit = partial(pg.fit_ode, equations, table, time="t", initial={"C": 0}, noise="constant")
    assert any(note.startswith("Another optimum fits equally well: ka = ") for note in fit().notes)
    for start in ({"ka": 1.0, "ke": 0.25}, {"ka": 0.25, "ke": 1.0}):
        assert get_values(fit(start=start)) == pytest.approx(start, rel=0.05)
