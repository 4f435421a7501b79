from dataclasses import fields, replace

import numpy as np
import pytest

from probgram.expression.normalization import generate_simplifications
from probgram.expression.parameters import erase_parameter_names, free_coefficients, map_numbers
from probgram.expression.parser import parse_formula
from probgram.expression.rewrites import generate_rewrites
from probgram.expression.tree import Free
from probgram.inference.problem import Problem
from probgram.inference.search import shapes
from probgram.inference.search.config import DEFAULT_CONFIG
from probgram.inference.search.local_search import LocalSearch
from probgram.inference.search.moves import wrapper_moves
from probgram.inference.search.moves.exponents import list_free_exponents, round_exponents
from probgram.inference.search.scan import PenalizedValues, ScanSite, TermMatrix
from probgram.inference.search.sensitivities import NodeSensitivities
from probgram.inference.search.subsample import Subsample, Weighting
from probgram.inference.search.term_library import TermLibrary
from probgram.runtime.deadline import NO_DEADLINE

RNG = np.random.default_rng(0)
X = {"x": RNG.uniform(1, 3, 80), "y": RNG.uniform(1, 3, 80), "z": RNG.uniform(-2, 2, 80)}


def make_sample(target, config=DEFAULT_CONFIG):
    return Subsample.from_problem(
        Problem.from_user_input(X, target), 80, Weighting.UNIFORM, None, np.random.default_rng(0), config
    )


@pytest.fixture(scope="module")
def sample():
    return make_sample(X["x"] + X["z"])


@pytest.fixture
def ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def test_scan_matches_least_squares_fit_of_each_term():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(40, 60))
    nuisance = rng.normal(size=(3, 60))
    direction, target = rng.normal(size=(2, 60))
    penalties = rng.uniform(0, 3, 40)
    fits = [np.linalg.lstsq(np.vstack([direction * row, nuisance]).T, target) for row in values]
    expected_losses = 30 * np.log([fit[1][0] for fit in fits]) + penalties
    matrix = TermMatrix.from_values(PenalizedValues(values, penalties))
    (results,) = matrix.scan_sites([ScanSite(direction, target, nuisance)], 5)
    assert [result.term_index for result in results] == list(np.argsort(expected_losses)[:5])
    for loss, index, coefficient in results:
        assert (loss, coefficient) == pytest.approx((expected_losses[index], fits[index][0][0]), rel=1e-4)


def test_library_terms_evaluate_to_their_matrix_rows(sample, ignore_float_errors):
    library = TermLibrary(sample, np.random.default_rng(2), breadth=1.0)
    matrix = library.matrix
    usable = np.flatnonzero(np.isfinite(matrix.penalties) & (matrix.norms < 1e100))
    assert len(usable) > 4000
    for index in usable[::7]:
        expected = sample.evaluate_terms(library.build_term(index)) / matrix.norms[index]
        assert np.isclose(matrix.values[index], expected, 1e-5).mean() > 0.9  # sin(1e12) differs by rounding


def test_sensitivities_index_each_sum_and_term_on_the_tape(sample):
    formula = erase_parameter_names(parse_formula("a*x*sin(b*y + z)**2/(c + x*exp(d*z)) + y**e + f", X))
    sensitivities = NodeSensitivities(sample.fit_formula(formula, 0), sample)
    assert len(sensitivities.sums) == 4
    for cursor, node, term_nodes, _ in sensitivities.sums:
        np.testing.assert_allclose(sensitivities.values[node], sample.evaluate_terms(*cursor.terms))
        for summand, term_node in zip(cursor.terms, term_nodes, strict=True):
            np.testing.assert_allclose(sensitivities.values[term_node], sample.evaluate_terms(summand))


@pytest.mark.parametrize(
    "text", ["x*z/sqrt(4*y + x**2/y)", "x**2*sin(z) + 3*x*y*sin(z) + y", "z*(x - y)**2/(z + 5*x)"]
)
def test_rewrites_preserve_values(sample, text):
    formula = parse_formula(text, X)
    rewrites = {move() for move in generate_rewrites(formula, ["x", "y"])} - {formula}
    assert len(rewrites) > 1
    for rewrite in rewrites:
        np.testing.assert_allclose(
            sample.evaluate_terms(*rewrite.terms), sample.evaluate_terms(*formula.terms), 1e-9
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x/(2 + y**2)", "x/(1 + y**2/2)"),
        ("exp(-sin(x + pi))", "exp(sin(x))"),
        ("sin(x - pi/2)", "-cos(x)"),
        ("cos(x + pi/2)**2", "sin(x)**2"),
    ],
)
def test_simplifications_normalize_brackets_and_remove_quarter_turn_phases(text, expected):
    assert parse_formula(expected, X) in [
        move() for move in generate_simplifications(parse_formula(text, X), X)
    ]


def test_rounding_matches_each_nested_exponent_with_its_parameter():
    sample = make_sample(3 * X["x"] ** 2 * np.sin(X["y"] ** 0.5) ** 3 + X["y"] ** -1.5)
    start = free_coefficients(parse_formula("3*x**2*sin(y**0.5)**3 + y**-1.5", X))
    fit = sample.fit_formula(map_numbers(start, Free, lambda power: Free(power + 0.01)), 50)
    assert len(list_free_exponents(fit.formula)) == 4
    assert round_exponents(fit, sample) == start


def test_function_without_tabulated_shape_gets_default_shapes(monkeypatch, ignore_float_errors):
    sample = make_sample(np.arctan(2 * X["z"]))
    assert shapes.list_default_shapes(sample.problem.grammar) == []
    remaining = [shape for shape in shapes.WRAPPER_SHAPES if shape.function_name != "atan"]
    monkeypatch.setattr(shapes, "WRAPPER_SHAPES", remaining)
    monkeypatch.setattr(wrapper_moves, "WRAPPER_SHAPES", remaining)
    sensitivities = NodeSensitivities(
        sample.fit_formula(erase_parameter_names(parse_formula("a*z", X)), 10), sample
    )
    moves = wrapper_moves.WrapperProposer(sample).generate_moves(sensitivities, 10, np.random.default_rng(0))
    assert erase_parameter_names(parse_formula("a*atan(b*z)", X)) in [move() for move in moves]


def test_zero_move_counts_disable_all_starts_and_moves_that_add_terms(ignore_float_errors):
    suffixes = ("_move_count", "_regression_count", "_site_count", "_start_count", "_step_count", "_per_step")
    counts = {field.name: 0 for field in fields(DEFAULT_CONFIG) if field.name.endswith(suffixes)}
    disabled = replace(DEFAULT_CONFIG, **counts, polynomial_prefactor_count=0, max_rational_term_count=0)

    def find_max_term_count(config, step_count):
        sample = make_sample(X["x"] ** 3 + 9 * X["y"], config)
        search = LocalSearch(sample, np.random.default_rng(0), 1.0, 1.0)
        search.fit_initial_formulas([], NO_DEADLINE)
        search.run_steps(step_count, step_count, 0.4, NO_DEADLINE)
        return max(len(item.fit.formula.terms) for item in search.archive.items_by_key.values())

    assert find_max_term_count(disabled, 6) == 1
    assert find_max_term_count(replace(disabled, insertion_site_count=14), 1) > 1
