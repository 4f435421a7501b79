"""Property-based tests over random formulas and tables. The examples are deterministic."""

import json
import math
import operator
import re
from collections import Counter
from functools import reduce

import numpy as np
import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st

import probgram as pg
from probgram.expression.constructors import UNDEFINED_ERRORS, rebuild_factor
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import (
    erase_parameter_names,
    get_named_parameters,
    get_parameter_values,
    map_factors,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.expression.printing import format_with_values, quote_name
from probgram.expression.serialization import deserialize_formula, serialize_formula
from probgram.kernels.tape import TapeCompiler


def make_settings(count):
    # Tests with few examples run an engine, so shrinking would take minutes.
    phases = [Phase.generate, Phase.shrink] if count >= 100 else [Phase.generate]
    return settings(max_examples=count, derandomize=True, deadline=None, database=None, phases=phases)


# A tree is a name, a number, or (operation, tree, ...): a formula before canonicalization.
COLUMNS = {"x": [0.7, -1.3, 2.1], "lambda": [1.9, 0.4, -0.6], "T (°C)": [0.3, 2.6, 1.2]}
CONSTANTS = {"a": 1.7, "b": -0.8, "k": 0.45}
UNARY = {"-": operator.neg, "sqrt": math.sqrt, "abs": abs}
UNARY |= {name: getattr(math, name) for name in ("exp", "log", "log10", "sin", "cos", "tanh", "atan", "cbrt")}
BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BINARY |= {"**": math.pow, "min": min, "max": max}
numbers = st.sampled_from([1.0, 2.0, 3.0, 0.5, -1.0, -2.0, 1.5, 1 / 3, 9.81, math.pi])
trees = st.recursive(
    st.sampled_from([*COLUMNS, *CONSTANTS]) | numbers,
    lambda inner: (
        st.tuples(st.sampled_from("+-*/"), inner, inner)
        | st.tuples(st.just("**"), inner, numbers)
        | st.tuples(st.sampled_from(list(UNARY)), inner)
        | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=10,
)


def format_tree(tree):
    match tree:
        case str(name):
            return quote_name(name)
        case (symbol, left, right) if not symbol.isalpha():
            return f"({format_tree(left)} {symbol} {format_tree(right)})"
        case (function, *arguments):
            return f"({function}({', '.join(map(format_tree, arguments))}))"
    return f"({tree!r})"


def evaluate_tree(tree, row, error=0.0):
    """Evaluate `tree` in plain Python, with a relative and an absolute `error` in each operation."""
    match tree:
        case str(name):
            return CONSTANTS.get(name) or COLUMNS[name][row]
        case (operation, *arguments):
            function = (UNARY if len(arguments) == 1 else BINARY)[operation]
            return function(*(evaluate_tree(part, row, error) for part in arguments)) * (1 + error) + error
    return tree


def parse_tree(tree):
    try:
        formula = parse_formula(format_tree(tree), COLUMNS)
    except pg.InputError as error:
        assert "not real" in str(error)
        assume(False)
    return replace_parameter_values(formula, map(CONSTANTS.get, get_named_parameters(formula)))


def free_parameters(formula):
    try:
        return erase_parameter_names(
            replace_parameter_values(formula, map(abs, get_parameter_values(formula)))
        )
    except UNDEFINED_ERRORS:
        assume(False)


def evaluate_formula(formula):
    return TapeCompiler(list(COLUMNS)).evaluate_formula(formula, np.array(list(COLUMNS.values())))


def assert_matches_tree(formula, tree):
    """Compare values on the rows where `tree` is defined and well conditioned."""
    for row, value in enumerate(evaluate_formula(formula)):
        try:
            expected, *perturbed = (evaluate_tree(tree, row, error) for error in (0, 1e-12, -1e-12))
        except UNDEFINED_ERRORS:
            continue
        if perturbed == pytest.approx([expected] * 2, rel=1e-8, abs=1e-8):
            assert value == pytest.approx(expected, rel=1e-7, abs=1e-7)


@make_settings(500)
@given(trees)
def test_text_round_trips(tree):
    formula = parse_tree(tree)
    assert parse_formula(str(formula), COLUMNS) == formula
    if np.isfinite(evaluate_formula(formula)).any():  # else its text may be log(-0.8), which is refused
        assert_matches_tree(parse_formula(format_with_values(formula), COLUMNS), tree)
    structure = free_parameters(formula)
    assert free_parameters(parse_formula(str(structure), COLUMNS)) == structure


@make_settings(500)
@given(trees)
@example(("+", ("/", ("+", "x", "a"), 2.0), ("/", ("+", "x", "a"), 2.0)))
def test_canonicalization_preserves_value_and_is_idempotent(tree):
    formula = parse_tree(tree)
    assert_matches_tree(formula, tree)
    for normal in (formula, free_parameters(formula)):
        assert map_factors(normal, lambda factor, args: rebuild_factor(factor, args, factor.power)) == normal


@make_settings(100)
@given(st.lists(st.lists(trees, min_size=1, max_size=3), min_size=1, max_size=3), st.randoms())
def test_prior_is_invariant_to_operand_order_and_association(terms, random):
    def combine_randomly(symbol, parts):
        """Join `parts` in a random order and with random association."""
        parts = random.sample(parts, len(parts))
        while len(parts) > 1:
            index = random.randrange(len(parts) - 1)
            parts[index : index + 2] = [(symbol, *parts[index : index + 2])]
        return parts[0]

    in_order = [reduce(lambda a, b: ("*", a, b), factors) for factors in terms]
    first = free_parameters(parse_tree(reduce(lambda a, b: ("+", a, b), in_order)))
    second = free_parameters(
        parse_tree(combine_randomly("+", [combine_randomly("*", factors) for factors in terms]))
    )
    stored = deserialize_formula(json.loads(json.dumps(serialize_formula(first))))
    for grammar in GRAMMARS:
        for other in (second, stored):
            assert grammar.prior(other) == pytest.approx(grammar.prior(first), rel=1e-9, abs=0)


GRAMMARS = [pg.Grammar.arithmetic(COLUMNS), pg.Grammar.scientific(COLUMNS)]


@make_settings(100)
@given(st.sampled_from(GRAMMARS), st.integers(0, 2**32))
def test_sampled_formula_and_its_text_have_equal_priors(grammar, seed):
    (formula,) = grammar.sample(1, seed)
    assert grammar.prior(str(formula)) == pytest.approx(grammar.prior(formula), rel=1e-9, abs=0)


LAWS = [lambda u, v: 2 * u + v, lambda u, v: 3 * u / (1.5 + u), lambda u, v: 0.7 * u**1.3, operator.truediv]


@st.composite
def generate_table(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    row_count = draw(st.integers(8, 60))
    u, v = rng.uniform(0.5, 4, (2, row_count))
    noise = draw(st.sampled_from([0.01, 0.05, 0.2]))
    return {"u": u, "v": v}, draw(st.sampled_from(LAWS))(u, v) * rng.lognormal(0, noise, row_count)


noise_kinds = st.sampled_from(["auto", "constant", "relative", "robust"])


@pytest.mark.parametrize("space", [("arithmetic", 5), ("scientific", 3)], ids=lambda space: space[0])
@make_settings(3)
@given(generate_table(), st.integers(0, 2**32))
def test_ranking_is_invariant_to_row_and_column_order(space, table, seed):
    def compute_probabilities(X, y):
        ranking = pg.rank(X, y, grammar=space[0], max_size=space[1], n_jobs=1)
        return Counter(
            {compute_equivalence_key(equation.formula): equation.probability for equation in ranking}
        )

    X, y = table
    order = np.random.default_rng(seed).permutation(len(y))
    first, second = (
        compute_probabilities(X, y),
        compute_probabilities({u: X[u][order] for u in reversed(X)}, y[order]),
    )
    for key in first | second:
        assert second[key] == pytest.approx(first[key], rel=1e-3, abs=1e-6)


SCALE_INVARIANT_FORMULAS = [
    "a*u",
    "a*u + b*v",
    "a*u + b",
    "a*u/v",
    "a*u/(b + u)",
    "a*exp(k*u)",
    "a*u**2 + b*u",
]
SCALE_INVARIANT_FORMULAS += ["a*u**n", "a*log(u) + b", "a*log(u) + k*v + b", "a*log(u) + k*log(v) + b"]
scale_factors = st.integers(-12, 12).map(lambda power: 3.7**power)


@pytest.mark.parametrize("law", SCALE_INVARIANT_FORMULAS)
@pytest.mark.parametrize("constants", ["named", "free"])
@make_settings(12)
@given(generate_table(), scale_factors, scale_factors, scale_factors, noise_kinds)
def test_evidence_ratio_is_invariant_to_column_scale(constants, law, table, u_scale, v_scale, y_scale, noise):
    def compute_log_evidence(X, y):
        """Laplace's value: whether importance sampling corrects it can depend on the unit."""
        if constants == "named":
            return pg.fit(law, X, y, noise=noise).fit.log_evidence
        grammar = pg.Grammar.from_text("E -> " + re.sub(r"\b[abkn]\b", "c", law))
        return pg.rank(X, y, grammar=grammar, count=1, noise=noise, n_jobs=1).best.fit.log_evidence

    X, y = table
    converted = compute_log_evidence({"u": X["u"] * u_scale, "v": X["v"] * v_scale}, y * y_scale)
    # A density of y changes with its unit, but by one factor for every formula.
    assert converted + len(y) * math.log(y_scale) == pytest.approx(compute_log_evidence(X, y), abs=0.02)


ENGINES = {
    "rank": lambda *table, **options: pg.rank(*table, max_size=5, grammar="arithmetic", n_jobs=1, **options),
    "search": lambda *table, **options: pg.search(*table, max_size=5, seed=0, n_jobs=1, **options),
    "sample": lambda *table, **options: pg.sample(
        *table, max_size=5, grammar="arithmetic", draws=20, chains=2, seed=0, n_jobs=1, **options
    ),
    "compare": lambda *table, **options: pg.compare(SCALE_INVARIANT_FORMULAS[:5], *table, **options),
}


@pytest.mark.parametrize("engine", ENGINES)
@make_settings(2)
@given(generate_table(), noise_kinds)
def test_probabilities_sum_to_one(engine, table, noise):
    probabilities = [equation.probability for equation in ENGINES[engine](*table, noise=noise)]
    assert math.fsum(probabilities) == pytest.approx(1, abs=1e-9)
    assert probabilities == sorted(probabilities, reverse=True) and probabilities[-1] >= 0


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")
@pytest.mark.parametrize("engine", ENGINES)
@make_settings(2)
@given(generate_table(), noise_kinds, st.sampled_from([1.0, 1e-300, 1e150, -1e-20]))
def test_posterior_round_trips_through_save_and_load(engine, tmp_path_factory, table, noise, unit):
    X, y = table
    posterior, path = ENGINES[engine](X, y * unit, noise=noise), tmp_path_factory.mktemp("run") / "run.json"
    posterior.save(path)
    loaded = pg.load(path)
    assert str(loaded) == str(posterior)
    assert loaded.to_frame().equals(posterior.to_frame())
    assert repr(loaded.best.constants) == repr(posterior.best.constants)
    np.testing.assert_array_equal(loaded.predict(X), posterior.predict(X))
    np.testing.assert_array_equal(loaded.interval(X), posterior.interval(X))
