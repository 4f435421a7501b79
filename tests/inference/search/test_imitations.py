"""Laws that a long formula imitates closely, or that are short only in other variables."""

from dataclasses import replace

import numpy as np
import pytest

import probgram as pg
from probgram.expression.parameters import free_coefficients
from probgram.expression.parser import parse_formula
from probgram.fitting.residuals import is_exact
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.elimination import eliminate_terms
from probgram.inference.search.flat import engine
from probgram.inference.search.flat.loading import load_tree_kernels
from probgram.inference.search.implicit import RECIPROCAL, ColumnExchange, TargetFunction
from probgram.inference.search.restart import RestartTask, run_restart
from probgram.inference.search.state import SearchState
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.runtime.deadline import NO_DEADLINE
from probgram.runtime.workers import Workers

RNG = np.random.default_rng(0)
A, B, C = RNG.uniform(1, 3, (3, 400))
COLUMNS = {"a": A, "b": B, "c": C}


def run_task(target, work=10, **fields):
    problem = Problem.from_user_input(COLUMNS, target)
    return run_restart(RestartTask(problem, DEFAULT_CONFIG, 256, index=1, work=work, **fields))


def test_elimination_in_double_precision_keeps_a_term_that_a_polynomial_nearly_equals():
    design = np.array([*(A**k for k in range(7)), np.exp(-0.2 * A)])
    kept, coefficients = eliminate_terms(design, 3 * A**2 + 2 * design[-1], np.full(8, 60.0), precision=1e-13)
    assert kept == [2, 7]
    assert coefficients == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("target", "max_size"),
    [(0.31 * A * B - 0.8 * np.cos(np.log(1 + B)), 14), (A**2 - 0.4 * A**3 + 1.7 * A * np.exp(-0.13 * A), 19)],
)
def test_compiled_search_finds_the_term_beside_a_polynomial(target, max_size):
    best = run_task(target, tree_fraction=1.0, temperature=8.0)[0]
    assert is_exact(best.fit)
    assert best.size <= max_size


@pytest.mark.parametrize(
    ("target", "relation"),
    [
        (A / (1 + B * np.cos(C)), TargetFunction(RECIPROCAL)),
        (np.sqrt(B**2 + A * C) - B, ColumnExchange("a")),
    ],
)
def test_implicit_relation_is_solved_for_the_target(target, relation):
    assert is_exact(run_task(target, relation=relation, tree_fraction=0.35)[0].fit)


def test_error_from_the_oracle_costs_as_much_as_on_all_rows():
    problem = Problem.from_user_input(COLUMNS, 2 * A * B + RNG.normal(0, 0.1, 400), noise="constant")
    best_fit = problem.score(free_coefficients(parse_formula("a*b", COLUMNS))).fit
    sample = Subsample.from_problem(problem, 200, Weighting.ORACLE, best_fit, np.random.default_rng(0))
    shifted = parse_formula(f"{1.003 * best_fit.parameters[0]}*a*b", COLUMNS)
    expected_increase = problem.score(shifted).fit.loss - best_fit.loss
    increase = sample.fit_formula(shifted, 0).loss - sample.fit_formula(best_fit.formula, 0).loss
    assert increase == pytest.approx(expected_increase, rel=0.15)


def test_width_multiplies_the_restarts_of_later_rounds():
    def count_restarts(width):
        problem = Problem.from_user_input(COLUMNS, np.sin(9 * A * B))
        state = SearchState(problem, replace(DEFAULT_CONFIG, width=width), 0)
        rounds = state.generate_rounds(NO_DEADLINE)
        state.record_result(next(rounds)[0], [problem.score(free_coefficients(parse_formula("a", COLUMNS)))])
        return [len(next(rounds)) for _ in range(3)]

    first, *later = count_restarts(1)
    assert count_restarts(4) == [first, *(4 * count for count in later)]


@pytest.mark.parametrize(("max_size", "expected"), [(5, False), (30, True), (None, True)])
def test_compiled_search_runs_only_if_its_formulas_are_allowed(max_size, expected):
    problem = Problem.from_user_input(COLUMNS, np.sin(A * B), max_size=max_size)
    tasks = next(SearchState(problem, DEFAULT_CONFIG, 0).generate_rounds(NO_DEADLINE))
    assert any(task.tree_fraction for task in tasks) == expected


def test_warm_up_reaches_the_compiled_search(monkeypatch):
    calls, expand_population = [], engine.expand_population
    monkeypatch.setattr(engine, "expand_population", lambda *a: calls.append(a) or expand_population(*a))
    load_tree_kernels.__wrapped__()
    assert calls


def test_restart_that_may_keep_its_initial_formulas_confirms_nothing():
    problem = Problem.from_user_input(COLUMNS, 2.3 * A * B + np.random.default_rng(1).normal(0, 0.1, 400))
    state = SearchState(problem, DEFAULT_CONFIG, 0)
    tasks = next(state.generate_rounds(NO_DEADLINE))
    for task in tasks:
        state.record_result(task, run_restart(task))
    assert (len(tasks), state.count_agreeing_restarts()) == (2, 1)


def test_search_has_a_result_when_no_worker_returns_in_time(monkeypatch):
    monkeypatch.setattr(Workers, "map", lambda *_: iter(()))
    assert str(pg.search(COLUMNS, A * B, max_time=1e-3).best)


def test_offset_does_not_make_a_constant_seem_precise():
    problem = Problem.from_user_input(COLUMNS, 300 + A * B)
    sample = Subsample.from_problem(problem, 200, Weighting.UNIFORM, None, np.random.default_rng(0))
    fit = sample.fit_formula(free_coefficients(parse_formula("300", COLUMNS)), 10)
    assert fit.sigma < 0.01 < 0.3 < sample.compute_relative_sigma(fit)
