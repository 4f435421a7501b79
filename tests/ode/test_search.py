"""The search for systems, its prior, and the linearization on which its proposals rest."""

import itertools
import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import probgram as pg
from probgram.expression.constructors import make_monomial
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.grammar.grammar import resolve_grammar
from probgram.ode import prior, search_state
from probgram.ode.linearization import Linearization
from probgram.ode.proposals import Method
from probgram.ode.shooting import FINAL, Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import System
from probgram.runtime.deadline import Deadline


@pytest.fixture
def library_search(monkeypatch):
    """Skip the row-wise rounds, which take most of the time and have their own test."""
    plan_tasks = search_state.SearchState.plan_tasks
    monkeypatch.setattr(
        search_state.SearchState,
        "plan_tasks",
        lambda self, method, index: [] if method is Method.ROW_WISE else plan_tasks(self, method, index),
    )
    return lambda table, **options: pg.search_ode(table, time="t", n_jobs=1, **options)


def make_table(function, start, end, row_count=60, noise=0.01):
    t = np.linspace(0, end, row_count)
    states = solve_ivp(function, (0, end), list(start.values()), "LSODA", t, rtol=1e-11, atol=1e-14).y
    errors = np.random.default_rng(0).standard_normal(states.shape) * states.std(axis=1, keepdims=True)
    return dict(zip(start, states + noise * errors, strict=True), t=t)


def make_epidemic_table():
    return make_table(
        lambda t, z: [-0.002 * z[0] * z[1], (0.002 * z[0] - 0.4) * z[1]], {"S": 500, "I": 2}, 30
    )


def list_shapes(system):
    """List each equation's terms without their constants."""
    return {
        name: {str(term.as_coeff_Mul()[1]) for term in equation.sympy().as_ordered_terms()}
        for name, equation in system.equations.items()
    }


def test_flow_between_states_shares_its_constant(library_search):
    posterior = library_search(make_epidemic_table())
    assert list_shapes(posterior.best) == {"S": {"I*S"}, "I": {"I*S", "I"}}
    values = sorted(estimate.value for estimate in posterior.best.constants.values())
    assert values == pytest.approx([0.002, 0.4], rel=0.02)


@pytest.mark.parametrize("is_observed", [True, False])
def test_known_equation_is_kept(library_search, is_observed):
    table = {name: column for name, column in make_epidemic_table().items() if is_observed or name != "S"}
    best = library_search(table, known={"S": "-b*S*I"}, initial={"S": 500}).best
    assert list_shapes(best) == {"S": {"I*S"}, "I": {"I*S", "I"}}
    assert best.constants["b"].value == pytest.approx(0.002, rel=0.1)


def test_second_order_equation(library_search):
    table = make_table(lambda t, z: [z[1], -2.3 * np.sin(z[0]) - 0.2 * z[1]], {"x": 2.5, "v": 0}, 20, 80)
    assert list_shapes(library_search(table, states=["x"], order=2).best) == {"x": {"sin(x)", "x'"}}


def test_relative_noise_over_many_decades_adds_no_term(library_search):
    table = make_table(
        lambda t, z: [-0.9 * z[0] * z[1], (0.9 * z[0] - 0.2) * z[1]], {"S": 4, "I": 1}, 8, 400, 0
    )
    rng = np.random.default_rng(0)
    table |= {name: table[name] * rng.normal(1, 0.01, 400) for name in "SI"}
    assert list_shapes(library_search(table).best) == {"S": {"I*S"}, "I": {"I*S", "I"}}


def test_exact_data_and_a_constant_state(library_search):
    t = np.linspace(0, 10, 30)
    best = library_search({"t": t, "x": 5 * np.exp(-0.8 * t), "y": np.zeros(30)}).best
    assert best.form == "x' = -c1*x; y' = 0"


def test_row_wise_round_finds_a_term_outside_the_library():
    table = make_table(lambda t, z: [-2 * z[0] ** 1.7], {"x": 20}, 1, 80, 0)
    table["x"] *= np.random.default_rng(0).normal(1, 0.002, 80)
    equation = pg.search_ode(table, time="t", functions=[], n_jobs=1).best.equations["x"].sympy()
    assert float(equation.as_coeff_exponent(*equation.free_symbols)[1]) == pytest.approx(1.7, abs=0.01)


def test_ambiguous_trajectory_suggests_a_start_that_resolves_it(library_search):
    def measure(start):
        return make_table(lambda t, z: [0.9 * z[0] - 0.1 * z[0] ** 2], {"x": start}, 5, 25)

    first = measure(8.0)
    posterior = library_search(first)
    assert posterior.verdict.status == "undecided" and "starts at x = " in posterior.verdict.reason
    assert not 8 <= posterior.suggested_initial["x"] <= 9
    second = measure(posterior.suggested_initial["x"])
    both = {name: np.append(first[name], second[name]) for name in first}
    combined = library_search(both, groups=np.repeat(["first", "second"], 25))
    assert list_shapes(combined.best) == {"x": {"x", "x**2"}}


def test_noise_alone_is_not_explained(library_search):
    table = {"t": np.arange(20.0), "x": np.random.default_rng(1).normal(5, 1, 20)}
    assert "variance is unexplained" in library_search(table).verdict.reason


def test_too_few_rows_are_refused():
    with pytest.raises(pg.InputError, match="at least 5"):
        pg.search_ode({"t": [0, 1, 2], "x": [3, 2, 1]}, time="t")


def test_expired_time_limit_still_returns_a_system():
    posterior = pg.search_ode(make_epidemic_table(), time="t", max_time=1e-3, n_jobs=1)
    assert posterior.verdict.status != "decided" and "max_time" in " ".join(posterior.notes)


def make_prior(names, functions=None):
    return prior.SystemPrior(resolve_grammar("scientific", names, functions), tuple(range(len(names))))


def make_system(names, *texts):
    formulas = tuple(erase_parameter_names(parse_formula(text, names, ())) for text in texts)
    return System(tuple(names), formulas, (*names, "t"))


def test_monomials_have_their_stated_prior_mass():
    names = ["x", "y", "z"]
    system_prior, exponents = make_prior(names), itertools.product(range(6), repeat=3)
    total = sum(system_prior.compute_term_probability(make_monomial(names, one), "x") for one in exponents)
    standard_mass = prior.P_STANDARD * (1 - prior.P_NEXT_FUNCTION)
    assert standard_mass < total < standard_mass + (1 - prior.P_STANDARD)


def test_prior_favours_a_recurring_term_and_obeys_functions():
    names = ["x", "y", "z"]
    recurring, other = (make_system(names, "a*x*z", f"b*{name}*z", "c*z") for name in "xy")
    assert make_prior(names).log_prior(recurring) > make_prior(names).log_prior(other) + 1
    wave = make_system(["x"], "a*sin(x)")
    assert make_prior(["x"], ["exp"]).log_prior(wave) == -math.inf < make_prior(["x"]).log_prior(wave)


def test_response_to_a_term_matches_the_integrator():
    table = make_table(lambda t, z: [z[0] * (1 - z[1]), z[1] * (z[0] - 2)], {"x": 3, "y": 1}, 8)
    options = {"initial": {"x": 3, "y": 1}, "noise": "constant"}
    fitted = pg.fit_ode("x' = x - x*y + e*y**2; y' = x*y - 2*y", table, time="t", **options)
    fit, shooting = fitted.fit, Shooting.from_fit(fitted.series, fitted.fit)
    model = Linearization(shooting, Reference.from_fit(shooting, fit), fit.system)
    solution = shooting.integrate(fit.system, fit.system.parameters, fit.starts, FINAL, True)
    expected = solution[:, :, 1].ravel() / fit.sigmas[0] * fit.noise.blocks[0].likelihood.weights[0]
    responses = model.compute_responses(model.x[1:2] ** 2, 0)[:, 0]
    assert responses == pytest.approx(expected, abs=1e-3 * np.abs(expected).max())


def test_catch_all_sees_a_missing_term_and_spares_the_true_system():
    table = make_table(lambda t, z: [z[1], -z[0] - 0.02 * z[0] ** 3], {"x": 2, "v": 0}, 20, 200, 0.002)
    wrong, right = (
        pg.compare_ode([f"x' = v; v' = -k*x{extra}"], table, time="t").catch_all_probability
        for extra in ("", " - c*x**3")
    )
    assert wrong > 0.99 and right < 0.05


def test_huge_values_are_searched(library_search):
    table = make_table(lambda t, z: [-0.5 * z[0]], {"x": 3}, 8, 20)
    assert library_search(table | {"x": table["x"] * 1e120}).best.form == "x' = -c1*x"


def test_rivals_that_the_deadline_left_unscored_prevent_a_decision(library_search, monkeypatch):
    finish_candidates = search_state.SearchState.finish_candidates
    monkeypatch.setattr(
        search_state.SearchState, "finish_candidates", lambda self, _: finish_candidates(self, Deadline(0.0))
    )
    table = make_table(lambda t, z: [0.9 * z[0] - 0.1 * z[0] ** 2], {"x": 8}, 5, 25)
    assert library_search(table).verdict.status == "unconverged"
