import html
import re

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.integrate import solve_ivp

import probgram as pg
from probgram.ode.results.diffrax_solver import DiffraxSolver

approx = pytest.approx
UNUSUAL_NAME, UNUSUAL_LABEL = '<b>$x_{\\bad} """ #', "$\\bad$'\nraise SystemExit"


@pytest.fixture(autouse=True)
def offscreen_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def unusually_named(decay_table):
    t, x = np.tile(decay_table["t"], 2), np.tile(decay_table["x"], 2)
    table = {"lambda": t, UNUSUAL_NAME: x, "np": np.repeat(["a", UNUSUAL_LABEL], 12)}
    equations = {UNUSUAL_NAME: f"-k*`{UNUSUAL_NAME}`", "state": "`lambda`"}
    return pg.fit_ode(equations, table, time="lambda", groups="np", initial={"state": 0}, noise="constant")


def run_code(system):
    namespace = {}
    exec(system.code(), namespace)
    return namespace["equation"], namespace["START_TIME"], namespace["INITIAL_STATE"]


def solve_to_end(equation, start_time, start, *inputs):
    return solve_ivp(equation, (start_time, 8), start, args=inputs, rtol=1e-10, atol=1e-12).y[:, -1]


def test_code_runs_in_solve_ivp(oscillator):
    assert solve_to_end(*run_code(oscillator)) == approx(oscillator.simulate([8]).loc[8].to_numpy(), abs=1e-7)


def test_code_takes_each_input_as_a_function_of_time(driven):
    expected = driven.simulate([8], inputs={"u": 2})["x"].to_numpy()
    assert solve_to_end(*run_code(driven), lambda t: 2) == approx(expected)


def test_names_and_labels_stay_text_in_code(unusually_named):
    equation, start_times, starts = run_code(unusually_named)
    expected = unusually_named.simulate([8], group=UNUSUAL_LABEL).loc[8].to_numpy()
    assert solve_to_end(equation, start_times[UNUSUAL_LABEL], starts[UNUSUAL_LABEL]) == approx(expected)
    assert expected[1] == approx(32)


def test_names_and_labels_stay_text_in_the_report(unusually_named, tmp_path):
    unusually_named.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<b>" not in page and html.escape(UNUSUAL_NAME) in page
    assert r"\bad" not in unusually_named.latex()


def test_report_of_a_posterior_lists_its_systems(decay_posterior, tmp_path):
    decay_posterior.report(tmp_path / "page.html")
    page = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert re.findall('class="maths" role="img" title="(.*?)"', page)[1:] == list(map(str, decay_posterior))
    assert str(decay_posterior.verdict) in page and decay_posterior.best.code() in page


def test_plot_draws_the_trajectory_the_data_and_both_bands(decay, decay_table):
    (ax,) = decay.plot("trajectories").axes
    curve, points = ax.lines
    assert curve.get_ydata() == approx(decay.simulate(curve.get_xdata())["x"].to_numpy())
    assert points.get_xydata() == approx(decay_table.to_numpy())
    peaks = [band.get_paths()[0].vertices[:, 1].max() for band in ax.collections]
    assert peaks == approx([decay.interval([0], sigma=sigma)[1]["x"][0] for sigma in (0, None)])


def test_plot_has_a_panel_for_each_state_and_a_curve_for_each_group(absorption):
    figure = absorption.plot()
    assert [ax.get_ylabel() for ax in figure.axes] == ["G (unobserved)", "C", "C"]
    assert [line.get_ydata()[0] for line in figure.axes[0].lines[::2]] == [3, 6]
    assert [text.get_text() for text in figure.legends[0].get_texts()][:2] == ["a", "b"]
    _, ax = plt.subplots()
    assert absorption.plot("trajectories", ax, group="b") is ax.figure
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["G", "C"]


def test_phase_plane_of_one_state_shows_its_slope(decay):
    (ax,) = decay.plot("phase").axes
    x, slopes = ax.lines[0].get_data()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "x'")
    assert slopes == approx(-decay.constants["k"].value * x)


def test_plot_breaks_the_curve_between_segments_and_shows_dates(segmented, dated):
    times, values = segmented.plot("trajectories").axes[0].lines[0].get_data()
    assert times[np.isnan(values)].tolist() == [6]
    assert dated.plot("trajectories").axes[0].lines[0].get_xdata()[-1] == np.datetime64("2024-03-09")


@pytest.mark.parametrize("arguments", [{"kind": "fit"}, {"states": ["y"]}, {"yscale": "logit"}, {"group": 1}])
def test_plot_rejects_unknown_names(decay, arguments):
    with pytest.raises(pg.InputError, match="There is no"):
        decay.plot(**arguments)


def test_model_density_is_the_priors_times_the_likelihood_of_each_segment(segmented):
    fit, model, (k, first, second, sigma) = segmented.fit, segmented.model(), (0.31, 8.1, 7.9, 0.05)
    with jax.enable_x64(True):
        values = {"k": k, "x_0": np.array([first, second]), "sigma": sigma}
        actual, trace = log_density(model, (), {}, values)
    curve = np.outer([first, second], np.exp(-k * np.arange(6))).ravel()
    likelihood = fit.noise.blocks[0].likelihood
    expected = stats.norm(curve, sigma).logpdf(segmented.series.observations["x"]).sum()
    expected += stats.cauchy(0, fit.prior_scales).logpdf([k, first, second]).sum()
    expected += stats.loguniform(*np.multiply(likelihood.level_bounds, likelihood.sigma_unit)).logpdf(sigma)
    assert float(actual) == approx(expected, abs=1e-4)
    assert model.fitted_values.keys() == {
        name for name, site in trace.items() if site["type"] == "sample"
    } - {"y"}


def test_model_follows_a_step_in_an_input_and_samples_observations(driven):
    model = driven.model()
    with jax.enable_x64(True), handlers.seed(rng_seed=0), handlers.substitute(data=model.fitted_values):
        trace = handlers.trace(model).get_trace(is_observed=False)
    assert np.asarray(trace["trajectory"]["value"]) == approx(driven.fit.trajectory, abs=1e-6)
    assert 0.004 < np.std(np.asarray(trace["y"]["value"]) - driven.fit.trajectory[:, 0]) < 0.02


def test_stiff_system_is_solved_implicitly(decay_table, decay):
    equations, initial = "x' = -k*x; z' = 1e5*(x - z)", {"z": 0}
    system = pg.fit_ode(equations, decay_table, time="t", initial=initial, noise="constant", start={"k": 0.3})
    solver = DiffraxSolver(system.series, system.fit)
    with jax.enable_x64(True):
        trajectory = np.asarray(solver.integrate(system.fit.system.parameters, system.fit.starts))
    assert solver.is_stiff and not DiffraxSolver(decay.series, decay.fit).is_stiff
    assert trajectory[1:, 1] == approx(decay.fit.trajectory[1:, 0], rel=1e-4)


def test_arviz_draws_match_students_posterior(decay):
    tree = decay.to_arviz(draws=500, chains=2)
    estimates = {"k": decay.constants["k"], "x_0": decay.initial["x"], "sigma": decay.noise.sigmas["x"]}
    for name, estimate in estimates.items():
        quantiles = np.quantile(tree.posterior[name], [0.25, 0.75])
        assert quantiles == approx(estimate.interval(0.5), abs=0.25 * estimate.error)
    k, start, sigma = (float(tree.posterior[name][1, 7]) for name in estimates)
    curve = start * np.exp(-k * tree.constant_data["y_time"].to_numpy())
    expected = stats.norm(curve, sigma).logpdf(tree.observed_data["y"])
    assert tree.log_likelihood["y"][1, 7].to_numpy() == approx(expected, abs=1e-4)
