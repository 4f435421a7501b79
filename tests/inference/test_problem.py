"""Every engine reports the log prior and log evidence that `Problem.score` computes."""

from functools import partial

import numpy as np
import pytest

import probgram as pg
from probgram.grammar.curve_prior import P_SUM
from probgram.inference.problem import Problem

RNG = np.random.default_rng(0)
X = {"t": RNG.uniform(1, 5, 20)}
Y = 1.37 * X["t"] ** 2 + RNG.normal(0, 0.5, 20)
UNITS = {"t": "s", "y": "m"}
ENGINES = {
    "search": pg.search,
    "rank": pg.rank,
    "sample": partial(pg.sample, draws=30, chains=2),
    "empty include": partial(pg.search, include=[]),
    "include": partial(pg.search, include=["a*exp(b*t)"]),
}


@pytest.mark.parametrize("units", [None, UNITS], ids=["no units", "units"])
@pytest.mark.parametrize("engine", ENGINES)
def test_engine_reports_log_prior_and_log_evidence_of_problem_score(engine, units):
    posterior = ENGINES[engine](X, Y, units=units, max_size=5, seed=0, n_jobs=1)
    problem = Problem.from_user_input(X, Y, units=units, max_size=5)
    (equation,) = (equation for equation in posterior if equation.form == "c1*t**2")
    expected = problem.score(equation.formula)
    assert equation.log_prior == pytest.approx(expected.log_prior, abs=1e-9)
    assert equation.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)


@pytest.mark.parametrize("units", [None, UNITS], ids=["no units", "units"])
def test_included_formula_has_same_score_as_its_form_in_grammar(units):
    options = {"units": units, "max_size": 5}
    included = pg.search(X, Y, include=["a*t**2"], n_jobs=1, **options).best
    ranked = pg.rank(X, Y, n_jobs=1, **options).best
    expected = Problem.from_user_input(X, Y, **options).score(ranked.formula)
    assert (included.form, ranked.form) == ("a*t**2", "c1*t**2")
    assert included.log_prior == pytest.approx(expected.log_prior, abs=1e-9)
    assert included.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)


def test_units_change_log_prior_but_not_log_evidence():
    formula = pg.rank(X, Y, max_size=5, n_jobs=1).best.formula
    without_units = Problem.from_user_input(X, Y).score(formula)
    with_units = Problem.from_user_input(X, Y, units=UNITS).score(formula)
    expected = (
        P_SUM * np.exp(pg.Grammar.scientific(X).log_prior(formula)) / 30
    )  # for one constant with a unit
    assert with_units.log_prior == pytest.approx(np.log(expected))
    assert with_units.log_evidence == without_units.log_evidence
