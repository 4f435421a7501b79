"""The moves that take several steps at once: univariate curves, rational functions and linear models."""

import numpy as np
import pytest

from probgram.expression.constructors import ONE, make_sum
from probgram.expression.parameters import erase_parameter_names, free_coefficients, get_parameter_values
from probgram.expression.parser import parse_formula
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.moves.decompositions import generate_similarity_decompositions
from probgram.inference.search.moves.exponents import list_free_exponents, round_exponents
from probgram.inference.search.moves.rational import generate_rational_starts
from probgram.inference.search.moves.stepwise import fit_linear_model
from probgram.inference.search.moves.univariate_library import (
    compute_curve_penalties,
    fit_curves,
    list_curves,
)
from probgram.inference.search.moves.univariate_moves import UnivariateProposer
from probgram.inference.search.moves.wrapper_moves import WrapperProposer
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.deadline import Deadline, DeadlineExceeded

A, B, C = np.random.default_rng(0).uniform(0.3, 4, (3, 200))
NOISE = np.random.default_rng(1).normal(size=200)


@pytest.fixture(autouse=True)
def ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def make_sample(y):
    problem = Problem.from_user_input({"a": A, "b": B, "c": C}, y)
    return Subsample.from_problem(problem, 200, Weighting.UNIFORM, None, np.random.default_rng(0))


def fit_text(sample, text):
    return sample.fit_formula(free_coefficients(erase_parameter_names(parse_formula(text, "abc"))), 50)


def compute_error(sample, formula, expected):
    return np.std(sample.evidence.compute_predictions(formula) - expected)


def test_univariate_moves_replace_an_approximation_by_two_exponentials():
    expected = A * (6 * np.exp(-2.9 * B) + 2 * np.exp(-0.3 * B))
    sample = make_sample(expected + 1e-4 * NOISE)
    approximation = fit_text(sample, "5*a/(0.4 + b + 0.1*b**3) + 0.1*a*exp(-b**2)")
    proposer = UnivariateProposer(sample, WrapperProposer(sample), np.random.default_rng(0))
    sensitivities = NodeSensitivities(approximation, sample)
    formulas = [move() for _ in range(3) for move in proposer.generate_moves(sensitivities, 2048, Deadline())]
    fits = [
        sample.fit_formula(formula, 30) for formula in formulas if len(get_parameter_values(formula)) <= 4
    ]
    assert compute_error(sample, approximation.formula, expected) > 1e-3
    assert min(compute_error(sample, fit.formula, expected) for fit in fits) < 5e-5


def test_elasticities_give_the_argument_of_an_expanded_formula():
    sample = make_sample(C * np.exp(-A / B**2))
    fit = sample.fit_formula(parse_formula("c - c*a/(b**2 + a)", "abc"), 0)
    decompositions = generate_similarity_decompositions(NodeSensitivities(fit, sample))
    assert ("c", "a/b**2") in {
        (str(make_sum([d.prefactor])), str(make_sum(d.argument))) for d in decompositions
    }


def test_curves_with_excluded_functions_have_infinite_penalty():
    is_excluded = np.array(
        [any(name in str(curve) for name in ("log", "sin", "tanh")) for curve in list_curves(128)]
    )
    assert is_excluded.any()
    assert (np.isinf(compute_curve_penalties(128, ("exp",), DEFAULT_CONFIG)) == is_excluded).all()


def test_rational_start_recovers_a_ratio_of_sums_without_a_fit():
    expected = (A + 0.7 * B) / (1 + 0.4 * A * C)
    sample = make_sample(expected)
    rng = np.random.default_rng(0)
    moves = generate_rational_starts(TermLibrary(sample, rng, 0.0), [ONE], rng)
    assert np.nanmin([compute_error(sample, move(), expected) for move in moves]) < 1e-5


def test_linear_model_of_a_wide_table_keeps_only_relevant_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 40)) + rng.normal(size=(400, 1))
    slopes = np.linspace(1, 2, 14)
    formula = fit_linear_model(
        Problem.from_user_input(x, x[:, :14] @ slopes + 5 + 0.1 * rng.normal(size=400))
    )
    assert formula.variables == {f"x{i}" for i in range(14)}
    assert sorted(get_parameter_values(formula)) == pytest.approx([*slopes, 5], abs=0.03)


def test_exponent_stays_free_if_far_from_a_half_integer_or_outside_the_grammar():
    sample = make_sample(A**2 * B**0.68 * C**3.5 * (1 + 1e-4 * NOISE))
    formula = round_exponents(fit_text(sample, "a**p*b**q*c**r"), sample, max_distance=5.0)
    assert list_free_exponents(formula) == pytest.approx([0.68, 3.5], abs=0.01)


@pytest.mark.parametrize(("u", "direction"), [(np.nan, 1.0), (np.inf, 1.0), (1.0, 0.0)])
def test_curve_losses_are_infinite_if_no_row_is_defined(u, direction):
    ones = np.ones(20)
    losses, _ = fit_curves(list_curves(128)[:3], u * ones, direction * ones, ones, 0)
    assert losses.tolist() == [np.inf] * 3


def test_curve_enumeration_caches_no_partial_result_after_a_timeout(monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    with pytest.raises(DeadlineExceeded):
        list_curves(37, Deadline(0.0))
    assert len(list_curves(37)) == 37
