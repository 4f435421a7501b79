"""Fitted systems whose solutions have closed forms."""

import numpy as np
import pandas as pd
import pytest

import probgram as pg
from probgram.ode.candidates import SystemCandidate
from probgram.ode.engines import ScoredSystems
from probgram.ode.noise import NoiseModel
from probgram.ode.results.assembly import build_ode_posterior
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import FINAL, Shooting

TIMES = np.arange(12.0)


def make_noise(sigma, shape=TIMES.shape):
    return np.random.default_rng(0).normal(0, sigma, shape)


@pytest.fixture(scope="session")
def decay_table():
    return pd.DataFrame({"t": TIMES, "x": 8 * np.exp(-0.3 * TIMES) + make_noise(0.1)})


@pytest.fixture(scope="session")
def decay(decay_table):
    return pg.fit_ode({"x": "-k*x"}, decay_table, time="t", noise="constant")


@pytest.fixture(scope="session")
def decay_posterior(decay_table):
    systems = ["x' = -k*x**n", "x' = -k*x", "x' = c - k*x"]
    return pg.compare_ode(systems, decay_table, time="t", noise="constant")


@pytest.fixture(scope="session")
def absorption():
    """Two doses pass through the unobserved G into C, at the rates 1 and 0.25."""
    table = pd.DataFrame({"subject": np.repeat(["a", "b"], 12), "dose": np.repeat([3.0, 6.0], 12)})
    table["t"] = t = np.tile(TIMES, 2)
    table["C"] = table["dose"] / 0.75 * (np.exp(-0.25 * t) - np.exp(-t)) + make_noise(0.02, 24)
    equations, initial = "G' = -ka*G; C' = ka*G - ke*C", {"G": "dose", "C": 0}
    return pg.fit_ode(equations, table, time="t", groups="subject", initial=initial, noise="constant")


@pytest.fixture(scope="session")
def driven():
    """x' = 2*u - x/2, where u steps from 0 to 1 at the repeated time 5."""
    t, u = np.r_[TIMES[:6], TIMES[5:11]], np.repeat([0.0, 1.0], 6)
    x = np.exp(-t / 2) + 4 * u * (1 - np.exp(-(t - 5) / 2)) + make_noise(0.01)
    return pg.fit_ode("x' = a*u - k*x", {"t": t, "u": u, "x": x}, time="t", sigma=0.01)


@pytest.fixture(scope="session")
def oscillator():
    t = np.linspace(0, 9, 30)
    table = {"t": t, "x": np.exp(-0.1 * t) * np.cos(t) + make_noise(0.01, 30)}
    return pg.fit_ode("x'' = -k*x - c*x'", table, time="t", noise="constant")


@pytest.fixture(scope="session")
def dated(decay_table):
    dates = pd.date_range("2024-02-27", periods=12)
    table = pd.DataFrame({"date": dates, "x": decay_table["x"]}).sample(frac=1, random_state=0)
    return pg.fit_ode({"x": "-k*x"}, table, time="date", noise="constant")


@pytest.fixture(scope="session")
def segmented(decay):
    """A decay that is topped up half way, fitted in two segments as a chaotic system is."""
    x = 8 * np.exp(-0.3 * (TIMES % 6)) + make_noise(0.02)
    series = TimeSeries.from_user_input({"t": TIMES, "x": x}, "t", ["x"])
    shooting = Shooting(series, ("x",), NoiseModel.from_name("constant", series, ["x"]), 2)
    fit = shooting.fit_system(decay.fit.system, x[:, None], FINAL)
    return build_ode_posterior(ScoredSystems(series, [SystemCandidate(fit, 0.0)], {}), ["t", "x"]).best
