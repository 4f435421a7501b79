from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import probgram as pg
from probgram.expression.parameters import free_coefficients
from probgram.expression.parser import parse_formula
from probgram.inference.candidates import CandidateSet
from probgram.inference.problem import Problem
from probgram.inference.result import InferenceResult
from probgram.results.assembly import build_posterior

X = np.linspace(1, 5, 60)
NO_LAW = 3 * X + 0.014 * X**2 + 0.022 * np.sin(9 * X)


def build_plain_and_checked(columns, y, *texts, noise="constant"):
    problem = Problem.from_user_input(columns, y, noise=noise)
    candidates = [problem.score(free_coefficients(parse_formula(text, list(columns)))) for text in texts]
    result = InferenceResult(CandidateSet(problem.evidence, candidates))
    return build_posterior(result, checks_fit=False), build_posterior(result)


def get_scores(posterior):
    return {equation.form: (equation.log_prior, equation.log_evidence) for equation in posterior}


def test_approximation_is_not_lengthened_for_a_small_gain():
    plain, checked = build_plain_and_checked({"x": X}, NO_LAW, "x + 1", "x + x**2 + 1")
    assert (plain.best.form, checked.best.form) == ("c1*x**2 + c2*x + c3", "c1*x + c2")
    assert checked.verdict.status == "approximate"
    assert checked.is_approximate and not checked.disagreement
    assert "4 times" in checked.notes[0]
    assert len(checked.front) == 2
    assert sum(equation.probability for equation in checked) == pytest.approx(1)
    assert get_scores(checked) == get_scores(plain)


def test_approximate_flag_overrides_the_checks_and_is_saved(tmp_path):
    y = 3 * X + 1 + np.random.default_rng(0).normal(0, 0.01, 60)
    _, law = build_plain_and_checked({"x": X}, y, "x + 1")
    replace(law, is_approximate=True).save(tmp_path / "run.json")
    assert (law.verdict.status, pg.load(tmp_path / "run.json").verdict.status) == ("decided", "approximate")


def test_law_keeps_its_probabilities():
    y = 3 * X + 0.002 * X**2 + np.random.default_rng(0).normal(0, 0.01, 60)
    plain, checked = build_plain_and_checked({"x": X}, y, "x + 1", "x + x**2 + 1")
    assert plain.to_frame().equals(checked.to_frame()) and not checked.is_approximate


def test_approximation_undefined_next_to_the_rows_is_listed_last():
    gap = np.random.default_rng(0).uniform(0, 1, 60) ** 3
    y = np.sqrt(gap) + 0.05 * np.sin(9 * X)
    plain, checked = build_plain_and_checked({"a": X + gap, "b": X}, y, "sqrt(a - b)", "a - b + 1")
    assert "sqrt" in plain.best.form
    assert [(eq.form, eq.probability) for eq in checked] == [("c1*a + c2*b + c3", 1), (plain.best.form, 0)]
    compared = pg.compare(["k*sqrt(a - b)", "k*a"], {"a": X + gap, "b": X}, y, noise="constant")
    assert (compared.best.form, compared.verdict.status) == ("k*sqrt(a - b)", "approximate")


@pytest.mark.parametrize("engine", [pg.rank, partial(pg.sample, draws=200), partial(pg.search, include=[])])
def test_every_engine_flags_an_approximation_and_keeps_the_grammars_prior(engine):
    posterior = engine({"x": X}, NO_LAW, grammar="arithmetic", max_size=5, noise="constant", n_jobs=1)
    assert posterior.verdict.status == "approximate"
    assert posterior.is_approximate or len(posterior) == 1
    expected = pg.Grammar.arithmetic(["x"]).log_prior(posterior.best.formula)
    assert posterior.best.log_prior == pytest.approx(expected, abs=0.01)


def test_approximation_is_not_lengthened_to_fit_a_tiny_smooth_error():
    y = 3 * X + 1e-5 * X**2 + 1e-8 * np.sin(9 * X)
    plain, checked = build_plain_and_checked({"x": X}, y, "x", "x + x**2")
    assert (plain.best.form, checked.best.form) == ("c1*x**2 + c2*x", "c1*x")


def test_tiny_smooth_error_is_not_fitted_by_taking_its_remainder_for_gross_errors():
    x = np.random.default_rng(0).uniform(1, 5, 600)
    y = 3 * x + 1e-4 * x**2 + 1e-9 * np.sin(9 * x) + 1e-4 * np.maximum(x - 4.6, 0)
    plain, checked = build_plain_and_checked({"x": x}, y, "3*x", "3*x + 1e-4*x**2", noise="robust")
    assert plain.best.log_evidence > -plain.best.fit.loss
    assert (plain.best.form, checked.best.form) == ("c1*x**2 + c2*x", "c1*x")
