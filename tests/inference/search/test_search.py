"""Invariants of a search's result that hold for any data."""

import itertools
import signal

import numpy as np
import pytest
import sympy
import threadpoolctl

import probgram as pg
from probgram.inference.problem import Problem
from probgram.inference.search import row_wise

RNG = np.random.default_rng(0)
X = dict(zip("ab", RNG.uniform(1, 4, (2, 120)), strict=True))
Y = 1.7 * X["a"] * np.exp(-0.37 * X["b"]) + 0.4 + 0.05 * RNG.normal(size=120)


def summarize_equations(post):
    return [(equation.form, equation.probability, str(equation)) for equation in post]


@pytest.fixture(scope="module")
def post():
    return pg.search(X, Y, n_jobs=1)


def test_probability_is_proportional_to_prior_times_evidence(post):
    problem = Problem.from_user_input(X, Y)
    top_equations = [equation for equation in post if not equation.name][:8]
    priors = np.array([problem.log_prior(equation.formula) for equation in top_equations])
    scores = priors + [equation.log_evidence for equation in top_equations]
    np.testing.assert_allclose(
        np.log([eq.probability for eq in top_equations]) - scores,
        np.log(post.best.probability) - post.best.score,
    )
    assert sum(equation.probability for equation in post) == pytest.approx(1)
    assert list(scores) == sorted(scores, reverse=True)


def test_predict_matches_sympy_expression(post):
    for equation in post.top(30):
        expected = sympy.lambdify(sympy.symbols("a b"), equation.sympy())(X["a"], X["b"])
        np.testing.assert_allclose(equation.predict(X), expected, rtol=1e-9)


def test_top_equations_have_distinct_predictions(post):
    for first, second in itertools.combinations(post.top(25), 2):
        assert np.abs(first.predict(X) - second.predict(X)).max() > 1e-6


def test_pareto_front_loss_decreases_with_size(post):
    sizes, losses = zip(*((equation.size, equation.fit.loss) for equation in post.front), strict=True)
    assert len(sizes) > 3
    assert list(sizes) == sorted(set(sizes))
    assert list(losses) == sorted(losses, reverse=True)


def test_column_vector_target_gives_same_result_as_flat_target(post):
    assert summarize_equations(pg.search(X, Y[:, None], n_jobs=1)) == summarize_equations(post)


def test_search_restores_thread_and_numpy_settings():
    before = threadpoolctl.threadpool_info(), np.geterr()
    pg.search(X, X["a"], n_jobs=1)
    assert (threadpoolctl.threadpool_info(), np.geterr()) == before


@pytest.mark.parametrize("options", [{"grammar": "arithmetic"}, {"functions": ["sin"]}, {"max_size": 5}])
def test_formulas_respect_grammar_functions_and_max_size(options):
    posterior = pg.search(X, Y, n_jobs=1, max_time=1, **options)
    allowed = set(
        options.get("functions", pg.Grammar.scientific(X).functions if "max_size" in options else ())
    )
    for equation in posterior:
        assert {factor.function for factor in equation.formula.iter_factors()} <= {"", "pow", *allowed}
        assert equation.size <= options.get("max_size", np.inf)


def test_timeout_is_noted_and_verdict_is_not_decided():
    timed_out = pg.search(X, Y, n_jobs=1, max_time=1e-3)
    assert "max_time" in timed_out.notes[0]
    assert timed_out.verdict.status != "decided"


def test_interrupted_search_returns_unconverged_result(monkeypatch):
    row_wise.load_search_kernels()
    run_restart = row_wise.run_restart

    def run_restart_with_interrupt(task):
        if task.index:
            signal.raise_signal(signal.SIGINT)
        return run_restart(task)

    monkeypatch.setattr(row_wise, "run_restart", run_restart_with_interrupt)
    partial = pg.search(X, np.random.default_rng(0).normal(X["a"] * X["b"], 0.01), n_jobs=1)
    assert (str(partial.best), partial.verdict.status) == ("a*b", "unconverged")
    assert "interrupted" in partial.notes[0]


def test_resume_from_saved_result_keeps_best_formula(post, tmp_path):
    post.save(tmp_path / "run.json")
    resumed = pg.search(X, Y, n_jobs=1, max_time=1e-3, resume=pg.load(tmp_path / "run.json"))
    assert resumed.best.form == post.best.form


def test_long_table_is_scored_on_all_rows():
    x = np.random.default_rng(1).uniform(1, 4, 60_000)
    y = 2.0007 * x + 0.05 * np.random.default_rng(2).normal(size=60_000)  # a few thousand rows would give 2
    slope = pg.search({"x": x}, y, n_jobs=1).best.constants["c1"]
    assert slope.error == pytest.approx(0.05 / np.linalg.norm(x), rel=0.02)
    assert slope.value == pytest.approx(x @ y / (x @ x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"functions": ["sine"]}, "Did you mean 'sin"),
        ({"noise": "gaussian"}, "no kind of noise"),
        ({"grammar": "science"}, "Did you mean 'scientific'"),
        ({"max_time": 0}, "max_time"),
        ({"max_size": 0}, "max_size"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"resume": "run.json"}, "load"),
    ],
)
def test_invalid_option_raises_input_error_that_names_it(options, message):
    with pytest.raises(pg.InputError, match=message):
        pg.search(X, Y, **options)
