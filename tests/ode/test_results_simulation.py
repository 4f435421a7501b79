import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probgram as pg

approx = pytest.approx


def test_simulate_follows_the_closed_form_at_unsorted_and_repeated_times(decay):
    times = np.array([30, 2.5, 0, 2.5])
    frame = decay.simulate(times)
    assert (frame.index.name, frame.index.tolist(), list(frame)) == ("t", times.tolist(), ["x"])
    expected = decay.initial["x"].value * np.exp(-decay.constants["k"].value * times)
    assert frame["x"].to_numpy() == approx(expected, abs=1e-7)


def test_new_start_holds_at_the_earliest_time_unless_one_is_given(decay):
    factor = np.exp(-decay.constants["k"].value)
    assert decay.simulate([-2, -3], initial={"x": 5})["x"].tolist() == approx([5 * factor, 5])
    assert decay.simulate([2], initial={"x": 5, "t": 0})["x"].tolist() == approx([5 * factor**2])


def test_groups_are_simulated_together_or_singly(absorption):
    ka, frame = absorption.constants["ka"].value, absorption.simulate([0, 1])
    assert frame.index.names == ["subject", "t"]
    assert frame["G"].tolist() == approx([3, 3 * np.exp(-ka), 6, 6 * np.exp(-ka)])
    pd.testing.assert_frame_equal(absorption.simulate([0, 1], group="b"), frame.loc["b"])
    assert absorption.simulate([0], initial={"C": 1}).to_numpy().tolist() == [[3, 1], [6, 1]]
    pd.testing.assert_frame_equal(absorption.simulate([0, 1], initial={"G": 6, "C": 0}), frame.loc["b"])


def test_dates_count_in_days(dated, decay):
    expected = decay.simulate([3.5, 20])["x"].tolist()
    assert dated.simulate(["2024-03-01T12:00", "2024-03-18"])["x"].tolist() == approx(expected)
    assert dated.simulate([3.5, 20])["x"].tolist() == approx(expected)
    assert dated.derive("x(date='2024-03-18')").value == approx(expected[1])
    assert "x(date='2024-02-27') = " in dated.summary()


def test_measured_input_keeps_its_step(driven):
    a, k, start = driven.constants["a"].value, driven.constants["k"].value, driven.initial["x"].value
    t = np.array([4.5, 7.25])
    expected = start * np.exp(-k * t) + a / k * (t > 5) * (1 - np.exp(-k * (t - 5)))
    assert driven.simulate(t)["x"].to_numpy() == approx(expected, rel=1e-6)


def test_new_inputs_replace_the_measured_ones(driven):
    a, k, t = driven.constants["a"].value, driven.constants["k"].value, np.array([20.0, 0.0, 3.0])
    constant = driven.simulate(t, initial={"x": 0}, inputs={"u": 3})["x"].to_numpy()
    ramp = driven.simulate(t, initial={"x": 0}, inputs=pd.DataFrame({"t": t, "u": t}))["x"].to_numpy()
    assert constant == approx(3 * a / k * (1 - np.exp(-k * t)), rel=1e-6)
    assert ramp == approx(a / k * (t - (1 - np.exp(-k * t)) / k), rel=1e-6)
    with pytest.raises(pg.InputError, match="'u' was measured from t = 0 to 10"):
        driven.simulate(t)


def test_each_time_is_integrated_from_its_own_segment(segmented):
    (first, second), k = segmented.fit.starts[:, 0], segmented.constants["k"].value
    expected = [first * np.exp(-5.5 * k), second, second * np.exp(-14 * k)]
    assert segmented.simulate([5.5, 6, 20])["x"].tolist() == approx(expected, rel=1e-6)
    assert segmented.simulate([0, 7], initial={"x": 1})["x"][7] == approx(np.exp(-7 * k))
    low, high = segmented.interval([0, 6], sigma=0)
    assert (high - low)["x"][6] == approx((high - low)["x"][0], rel=0.02)


def test_states_are_nan_after_a_blow_up():
    t = np.linspace(0, 0.5, 8)
    system = pg.fit_ode("x' = k*x**2", {"t": t, "x": (1 / (1 - t)).round(3)}, time="t", noise="constant")
    assert system.simulate([0.75, 2, 1e9])["x"].tolist() == approx([4, np.nan, np.nan], rel=0.01, nan_ok=True)
    assert system.interval([0.75, 2])[0]["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize("sigma", [None, 0])
def test_bands_match_linearized_least_squares(decay, decay_table, sigma):
    k, start, t = decay.constants["k"].value, decay.initial["x"].value, np.array([0.5, 4, 15])
    fitted, new = (
        np.exp(-k * one) * np.array([one**0, -start * one]) for one in (decay_table["t"].values, t)
    )
    leverages = np.sum(new * np.linalg.solve(fitted @ fitted.T, new), axis=0)
    widths = stats.t(10).ppf(0.9) * np.sqrt(decay.rss / 10 * (leverages + (sigma is None)))
    low, high = decay.interval(t, 0.8, sigma)
    assert (high - low)["x"].to_numpy() == approx(2 * widths, rel=2e-3)
    assert (high + low)["x"].to_numpy() == approx(2 * start * np.exp(-k * t), rel=1e-6)


def test_unobserved_state_has_no_noise(absorption):
    with_noise, without = (absorption.interval([2], sigma=sigma, group="a")[1] for sigma in (None, 0))
    assert with_noise["G"][2] == without["G"][2] and with_noise["C"][2] > without["C"][2] + 0.01


def test_band_of_counts_has_poisson_quantiles():
    t = np.repeat(np.arange(10.0), 20)
    table = {"t": t, "n": np.random.default_rng(0).poisson(50 * np.exp(-0.4 * t))}
    system = pg.fit_ode("n' = -k*n", table, time="t", noise="poisson")
    expected = stats.poisson(system.simulate([3, 9])["n"]).interval(0.9)
    assert [end["n"].tolist() for end in system.interval([3, 9])] == np.array(expected).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": []}, "times is empty"),
        ({"times": [1, None]}, "row 2: the cell is empty"),
        ({"times": [-1]}, "starts at t = 0, after the time -1"),
        ({"times": ["2024-01-01"]}, "not dates"),
        ({"initial": [1]}, "initial takes a dict"),
        ({"initial": {"X": 1}}, "Did you mean 'x'"),
        ({"inputs": {"u": 1}}, "has no inputs"),
        ({"group": "a"}, "has no groups"),
        ({"level": 90}, "between 0 and 1"),
        ({"sigma": -1}, "sigma must be one number"),
    ],
)
def test_invalid_arguments_are_rejected(decay, arguments, message):
    with pytest.raises(pg.InputError, match=message):
        decay.interval(**{"times": [1]} | arguments)
