import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import sympy
from scipy import stats

import probgram as pg
from probgram.config import RunConfig
from probgram.inference.result import Termination
from probgram.ode.engines import SeriesOptions, score_user_systems
from probgram.ode.results.assembly import build_ode_posterior


@pytest.fixture(scope="module")
def closed_form(decay_table):
    return pg.fit("x0*exp(-k*t)", decay_table, decay_table["x"], noise="constant")


def test_estimates_match_a_fit_of_the_closed_form(decay, closed_form):
    for estimate, name in [(decay.constants["k"], "k"), (decay.initial["x"], "x0")]:
        expected = closed_form.constants[name]
        assert type(estimate) is pg.Estimate
        assert estimate.value == pytest.approx(expected.value, rel=1e-5)
        assert estimate.error == pytest.approx(expected.error, rel=2e-3)
    assert decay.rss == pytest.approx(closed_form.deviance, rel=1e-6)


def test_intervals_are_students_and_the_level_is_chi_squared(decay):
    k, sigma = decay.constants["k"], math.sqrt(decay.rss / 10)
    assert k.interval(0.9) == pytest.approx(stats.t(10, k.value, k.error).interval(0.9), rel=1e-4)
    expected = sigma * np.sqrt(10 / stats.chi2(10).ppf([0.95, 0.05]))
    assert decay.noise.kind == "constant"
    assert decay.noise.sigmas["x"].value == pytest.approx(sigma, rel=1e-3)
    assert decay.noise.sigmas["x"].interval(0.9) == pytest.approx(expected, rel=1e-3)


def test_known_sigma_gives_normal_intervals(decay_table):
    system = pg.fit_ode({"x": "-k*x"}, decay_table, time="t", sigma=0.2)
    k = system.constants["k"]
    expected = pg.fit("x0*exp(-k*t)", decay_table, decay_table["x"], sigma=0.2, noise="constant")
    assert k.error == pytest.approx(expected.constants["k"].error, rel=2e-3)
    assert k.interval(0.9) == pytest.approx(stats.norm(k.value, k.error).interval(0.9))
    assert system.noise.sigmas["x"].value == pytest.approx(0.2)


def test_right_side_converts_to_sympy_and_latex(decay):
    x, k = sympy.Symbol("x"), decay.constants["k"].value
    assert decay.equations["x"].sympy() == -k * x
    assert decay.equations["x"].latex() == rf"-{k:.4f} \, x"
    assert (decay.form, str(decay)) == ("x' = -k*x", f"x' = -{k:.4g}*x")


def test_second_order_equation_keeps_its_form(oscillator):
    assert oscillator.states == ("x", "x'") and oscillator.form == "x'' = -c*x' - k*x"
    equation = oscillator.equations["x"]
    assert list(oscillator.equations) == ["x"] and equation.order == 2
    assert float(equation.sympy().coeff(sympy.Symbol("x'"))) == pytest.approx(-0.2, abs=0.01)
    assert r"\dot{x}" in equation.latex() and r"\frac{d^{2}\,x}{d\,t^{2}}" in oscillator.latex()
    assert oscillator.derive("x'(t=0)").value == pytest.approx(oscillator.initial["x'"].value)


def test_initial_values_are_by_group_and_given_ones_are_exact(absorption):
    assert absorption.initial["G"] == {"a": pg.Estimate(3.0, 0.0), "b": pg.Estimate(6.0, 0.0)}
    assert absorption.constants["ke"].value == pytest.approx(0.25, abs=0.005)


def test_derive_propagates_errors_and_transforms_intervals(decay, closed_form):
    k, half_life = decay.constants["k"], decay.derive("log(2)/k")
    assert half_life.value == pytest.approx(math.log(2) / k.value)
    assert half_life.error == pytest.approx(half_life.value * k.error / k.value, rel=1e-4)
    expected = math.log(2) / np.array(k.interval(0.9))[::-1]
    assert half_life.interval(0.9) == pytest.approx(expected, abs=0.08 * half_life.error)
    state, expected = decay.derive("x(t=2.5)"), closed_form.derive("y(t=2.5)")
    assert (state.value, state.error) == pytest.approx((expected.value, expected.error), rel=2e-3)


def test_derive_gives_states_by_group_and_constants_once(absorption):
    by_group, ka = absorption.derive("G(t=1)"), absorption.constants["ka"].value
    assert {label: one.value for label, one in by_group.items()} == pytest.approx(
        {"a": 3 * math.exp(-ka), "b": 6 * math.exp(-ka)}
    )
    assert absorption.derive("G(t=1)", group="b") == by_group["b"]
    assert absorption.derive("1/ka").value == pytest.approx(1 / ka)


def test_only_the_product_of_redundant_constants_is_determined(decay_table, decay):
    system = pg.fit_ode({"x": "-a*b*x"}, decay_table, time="t", noise="constant")
    assert (
        system.constants["a"].interval() == (-math.inf, math.inf) and system.derive("a/b").error == math.inf
    )
    assert any("do not determine a and b" in note for note in system.notes)
    assert system.derive("a*b").interval() == pytest.approx(decay.constants["k"].interval(), rel=3e-3)


def test_interval_ends_at_a_bound(decay_table):
    system = pg.fit_ode({"x": "-k*x"}, decay_table, time="t", noise="constant", bounds={"k": (0, 0.28)})
    low, high = system.constants["k"].interval()
    assert low < high == 0.28 and system.derive("2*k").interval()[1] == 0.56
    assert system.notes == ("At a bound: k. The intervals are one-sided there.",)


def test_exact_fit_of_two_rows_has_no_errors():
    system = pg.fit_ode({"x": "-k*x"}, {"t": [0, 1], "x": [2, 1]}, time="t")
    assert system.constants["k"] == pg.Estimate(pytest.approx(math.log(2)), math.inf)
    assert "nothing tests the system" in system.notes[0]


def test_mistyped_columns_get_a_note(decay_table):
    table = decay_table.assign(temperature=1.0, Product=0.0)
    notes = " ".join(pg.fit_ode("x' = -temp*x; product' = x", table, time="t", noise="constant").notes)
    assert "Did you mean the column 'temperature'?" in notes and "Did you mean the column 'Product'?" in notes


def test_posterior_orders_systems_by_their_evidence(decay_posterior):
    evidences = np.exp([system.log_evidence for system in decay_posterior])
    assert [one.probability for one in decay_posterior] == pytest.approx(evidences / evidences.sum())
    assert decay_posterior.top(1) == [decay_posterior.best] and decay_posterior[0].form == "x' = -k*x"
    assert decay_posterior.verdict == decay_posterior.best.verdict != decay_posterior[1].verdict


def test_posterior_averages_over_the_systems_that_have_a_name(decay_posterior):
    low, high = decay_posterior.derive("k").interval(0.99)
    own_low, own_high = decay_posterior.best.derive("k").interval(0.99)
    assert low < own_low < own_high < high
    (owner,) = [system for system in decay_posterior if "c" in system.constants]
    offset = decay_posterior.derive("c")
    assert offset.value == pytest.approx(owner.constants["c"].value)
    assert offset.undefined_probability == pytest.approx(1 - owner.probability)


def test_summaries_show_the_estimates_and_the_verdict(decay, decay_posterior):
    for text in (decay.summary(), str(decay_posterior)):
        assert text.startswith(f"x' = -k*x\n    k = {decay.constants['k']}")
        assert f"x(t=0) = {decay.initial['x']}" in text and f"squares: {decay.rss:.6g}" in text
    assert "no other system was weighed" in decay.summary()
    assert str(decay_posterior).count("x' = ") == 4
    assert decay_posterior._repr_html_().count("<svg") == 4


def test_segments_are_reported(segmented, decay):
    assert (segmented.segment_count, decay.segment_count) == (2, 1)
    assert "fitted in 2 segments" in segmented.summary()
    assert segmented.initial["x"].value == pytest.approx(8, abs=0.05)


def test_search_names_the_constants_of_its_systems(decay_table, decay):
    posterior = pg.search_ode(decay_table, time="t", noise="constant", functions=[], max_size=4, n_jobs=1)
    assert posterior.best.form == "x' = -c1*x"
    assert posterior.derive("c1").value == pytest.approx(decay.constants["k"].value, rel=1e-3)


def test_unconverged_run_is_reported_beside_a_misfit(decay_table):
    options = SeriesOptions("t", sigma=0.1)
    scored = score_user_systems(["x' = -k"], decay_table, options, None, None, RunConfig())
    posterior = build_ode_posterior(
        replace(scored, has_converged=False, termination=Termination.TIME_LIMIT), list(decay_table)
    )
    assert posterior.verdict.status == "approximate" and "max_time cut" in posterior.notes[0]
    assert not build_ode_posterior(scored, list(decay_table)).notes


def test_result_survives_pickling(decay):
    expected = decay.constants["k"].interval(), decay.noise.sigmas["x"].interval()
    copy = pickle.loads(pickle.dumps(decay))
    assert (copy.constants["k"].interval(), copy.noise.sigmas["x"].interval()) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x", r"not a constant of the system. For a state at a time, write x\(t=2\)"),
        ("K", "Did you mean 'k'"),
        ("z(t=1)", "no state 'z'"),
        ("x(t=inf)", "one finite time"),
        ("log(-k)", "not a finite number"),
    ],
)
def test_derive_rejects_invalid_expressions(decay_posterior, expression, message):
    with pytest.raises(pg.InputError, match=message):
        decay_posterior.derive(expression)


@pytest.mark.parametrize("systems", ["x' = -k*x", {"x": "-k*x"}, [], None])
def test_compare_needs_a_list_of_systems(decay_table, systems):
    with pytest.raises(pg.InputError, match="takes a list of systems"):
        pg.compare_ode(systems, decay_table, time="t")
