"""Enumeration against brute force: every sentence of the thesis's grammar, read by SymPy."""

import itertools
import math
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
import sympy
from scipy.optimize import least_squares

from probgram import Grammar, InputError
from probgram.export.symbolic import to_sympy
from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import erase_parameter_names, get_parameter_values
from probgram.expression.parser import parse_formula
from probgram.grammar import chart, enumeration

THESIS = Grammar.arithmetic(["x", "y"])
X, Y = sympy.symbols("x y")
POINTS = np.random.default_rng(0).uniform(0.5, 2, (2, 12))


@cache
def derive_sentences(symbol, size, depth=99, atoms=("c",), may_be_one_term=True):
    """Map sentences to probabilities, omitting those with a redundant bracket around one factor."""
    if size < 1 or depth < 1:
        return {}

    def derive_child(child, size):
        return derive_sentences(child, size, depth - 1, atoms).items()

    def derive_binary(left, signs, right):
        for first in range(1, size - 1):
            for (a, p), (b, q) in itertools.product(
                derive_child(left, first), derive_child(right, size - 1 - first)
            ):
                yield from ((f"{a}{sign}{b}", p * q) for sign in signs)

    if symbol == "V":
        return {"x": 1 / 2, "y": 1 / 2} if size == 1 else {}
    if symbol == "E":
        sentences = [*(derive_child("F", size) if may_be_one_term else ()), *derive_binary("E", "+-", "F")]
        return {
            text: p / 4 for text, p in [*sentences, *((f"-{a}", p) for a, p in derive_child("F", size - 1))]
        }
    if symbol == "F":
        return {text: p / 3 for text, p in [*derive_child("T", size), *derive_binary("F", "*/", "T")]}
    sentences = [*derive_child("V", size), *((atom, 1) for atom in atoms if size == 1)]
    sentences += [(f"({a})", p) for a, p in derive_sentences("E", size, depth - 1, atoms, False).items()]
    sentences += [(f"{a}**c", p) for a, p in derive_child("V", size - 2) if atoms]
    sentences += [(f"({a})**c", p) for a, p in derive_child("E", size - 2) if atoms]
    return {text: p / 5 for text, p in sentences}


def derive_up_to(max_size, **options):
    return {
        text: p
        for size in range(1, max_size + 1)
        for text, p in derive_sentences("E", size, **options).items()
    }


def make_family(expression):
    constants = sorted(expression.free_symbols - {X, Y}, key=str)
    function = sympy.lambdify([X, Y, *constants], expression + 0 * X)
    return (lambda values: function(*POINTS, *values) + np.zeros(POINTS.shape[1])), len(constants)


def number_parameters(text):
    numbers = itertools.count()
    return "".join(f"c{next(numbers)}" if letter == "c" else letter for letter in text)


def to_expression(formula):
    return to_sympy(formula, sympy.symbols(f"c:{len(get_parameter_values(formula))}"))


def sample_curve(curves, rng, signs=(1, 1, -1)):
    """Sample the values of one curve of the family, or None if it has none at the points."""
    function, count = curves
    for _ in range(20):
        if np.isfinite(values := function(rng.uniform(0.3, 1.7, count) * rng.choice(signs, count))).all():
            return values
    return None


def contains_curve(curves, values, rng, attempts=12):
    function, count = curves
    if not count:
        return np.allclose(function([]), values, rtol=1e-9)
    for _ in range(attempts):
        if np.isfinite(function(start := rng.normal(0, 2, count))).all():
            fit = least_squares(lambda c: np.nan_to_num(function(c) - values, nan=1e6), start, method="lm")
            if np.abs(fit.fun).max() < 1e-7:
                return True
    return False


def test_parameterless_formulas_match_sympy_equivalence_classes():
    expected = defaultdict(float)
    for text, probability in derive_up_to(5, atoms=()).items():
        if not (expression := sympy.cancel(sympy.sympify(text))).has(sympy.zoo, sympy.nan):
            expected[expression] = max(expected[expression], probability)
    actual = [
        (sympy.cancel(to_sympy(f)), math.exp(p)) for f, p in THESIS.listing(5) if not get_parameter_values(f)
    ]
    assert len(dict(actual)) == len(actual)
    assert dict(actual) == pytest.approx(expected)


@np.errstate(all="ignore")
def test_enumeration_is_complete():
    listed = {
        compute_equivalence_key(formula): (formula, log_prior) for formula, log_prior in THESIS.listing(6)
    }
    rng, best, checked = np.random.default_rng(0), defaultdict(float), set()
    for text, probability in derive_up_to(6).items():
        if "c-c" in text:  # its constants must not cancel while it is read
            continue
        try:
            formula = erase_parameter_names(parse_formula(number_parameters(text), "xy"))
        except (InputError, *UNDEFINED_ERRORS):
            continue
        key = compute_equivalence_key(formula)
        best[key] = max(best[key], probability)
        assert key in listed, text
        # This also tests the key: the listed formula must reach this sentence's curves.
        if formula != listed[key][0] and formula not in checked:
            checked.add(formula)
            if (
                values := sample_curve(make_family(sympy.sympify(number_parameters(text))), rng, [1])
            ) is not None:
                assert contains_curve(
                    make_family(to_expression(listed[key][0])), values, rng, attempts=500
                ), text
    assert len(checked) > 20
    assert {key: math.exp(log_prior) for key, (_, log_prior) in listed.items()} == pytest.approx(best)


@np.errstate(all="ignore")
def test_enumeration_has_no_duplicates():
    rng, groups = np.random.default_rng(0), defaultdict(list)
    for formula in THESIS.enumerate(5):
        curves = make_family(to_expression(formula))
        # A power of x**2 differs from one of x only below zero, and the points are above it.
        if curves[1] and "**2)**" not in str(formula) and (values := sample_curve(curves, rng)) is not None:
            groups[curves[1], formula.variables].append((formula, curves, values))
    assert sum(map(len, groups.values())) > 100
    for group in groups.values():
        for (first, first_family, first_values), (
            second,
            second_family,
            second_values,
        ) in itertools.combinations(group, 2):
            if np.array_equal(np.sign(first_values), np.sign(second_values)) or first_family[1] > 1:
                assert not (
                    contains_curve(first_family, second_values, rng)
                    and contains_curve(second_family, first_values, rng)
                ), (
                    first,
                    second,
                )


def test_depth_counts_the_levels_of_the_derivation():
    assert list(map(str, THESIS.enumerate(max_depth=3))) == ["c1"]
    texts = [number_parameters(text) for text in derive_up_to(7, depth=4) if "c-c" not in text]
    expected = {compute_equivalence_key(erase_parameter_names(parse_formula(text, "xy"))) for text in texts}
    assert set(map(compute_equivalence_key, THESIS.enumerate(7, max_depth=4))) == expected


def test_count_takes_the_most_probable():
    first = list(THESIS.listing(count=300))
    log_priors = [log_prior for _, log_prior in first]
    assert len(first) == 300
    assert log_priors == sorted(log_priors, reverse=True)
    keys = {compute_equivalence_key(formula) for formula, _ in first}
    assert all(
        compute_equivalence_key(f) in keys
        for f, log_prior in THESIS.listing(7)
        if log_prior > log_priors[-1] + 1e-9
    )


def test_the_closed_form_agrees_with_the_simplest_derivation():
    for formula, log_prior in THESIS.listing(count=2000):
        assert THESIS.log_prior(formula) == pytest.approx(log_prior), formula
    assert max(map(THESIS.compute_size, THESIS.enumerate(5))) == 5


def test_unstored_formulas_are_rebuilt(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_STORED_FORMULAS", 10)
    enumerator = THESIS.listing(count=500)
    formulas = [formula for formula, _ in enumerator]
    assert [enumerator[index] for index in range(500)] == formulas == [formula for formula, _ in enumerator]


def test_batch_size_does_not_change_the_listing(monkeypatch):
    expected = list(THESIS.listing(count=700))
    monkeypatch.setattr(enumeration, "BATCH_SIZE", 7)
    assert list(THESIS.listing(count=700)) == expected
    assert len({compute_equivalence_key(formula) for formula, _ in expected}) == 700


def test_pareto_fronts_match_pairwise_comparison():
    rng, fronts, earlier = np.random.default_rng(0), chart._ParetoFronts(), []
    for count in (40, 3, 0, 90):
        hashes, measures = rng.integers(12, size=count).astype(np.uint64), rng.integers(4, size=(3, count))
        entries = list(zip(hashes, measures.T, strict=True))
        expected = []
        for i, (key, measure) in enumerate(entries):
            others = earlier + entries[:i] + [e for e in entries[i + 1 :] if (e[1] != measure).any()]
            if not any(other_key == key and (other <= measure).all() for other_key, other in others):
                expected.append(i)
        assert fronts.insert(hashes, measures).tolist() == expected
        earlier += entries


def test_a_finite_grammar_ends_before_the_count():
    assert list(map(str, Grammar.from_text("E -> x [2] | c*x [1] | x*c [1]").enumerate(count=9))) == [
        "x",
        "c1*x",
    ]


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"max_size": 19}, r"roughly \de\d+ formulas.*search or sample"),
        ({"max_depth": 9}, "formulas.*search or sample"),
        ({"count": 10**9}, "limit"),
        ({"max_size": 0}, "whole number"),
        ({}, "max_size=, max_depth= or count="),
    ],
)
def test_oversized_or_unbounded_space_is_rejected(bounds, message):
    with pytest.raises(InputError, match=message):
        THESIS.enumerate(**bounds)
