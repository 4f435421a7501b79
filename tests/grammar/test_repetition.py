import itertools
import math

import numpy as np
import pytest

import probgram as pg
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula
from probgram.grammar.repetition import P_COPY, compute_repetition_log_weight
from probgram.inference.problem import Problem

NAMES = ["x", "y"]
GRAMMAR = pg.Grammar.scientific(NAMES)


def parse_unnamed(text):
    return erase_parameter_names(parse_formula(text, NAMES))


def compute_weight(text):
    return math.exp(compute_repetition_log_weight(GRAMMAR, parse_unnamed(text)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x*sin(x - y)", 1.0),
        ("cos(x - y)*sin(x + y)", 1 - P_COPY),
        ("cos(a*x)*sin(b*x)", 1.0),
        ("sin(1 + log(x))", 1.0),
    ],
)
def test_formula_without_a_copy_has_a_weight_of_at_most_one(text, expected):
    assert compute_weight(text) == pytest.approx(expected)


def test_prior_of_a_copy_is_independent_of_its_length():
    def compute_copy_neg_log_prior(argument):
        both, first = parse_unnamed(f"cos({argument})*sin({argument})"), parse_unnamed(f"cos({argument})")
        log_weight = compute_repetition_log_weight(GRAMMAR, both)
        return GRAMMAR.log_prior(first) - GRAMMAR.log_prior(both) - log_weight

    assert compute_copy_neg_log_prior("x**3/y**2") == pytest.approx(
        compute_copy_neg_log_prior("x*y"), abs=0.01
    )


def test_weights_move_probability_without_adding_any():
    """Given the first argument, the second has a total probability of at most 1, and its copy P_COPY."""
    terms = [f"x**{p}*y**{q}" for p, q in itertools.product((0, 1, -1, 2, 0.5), repeat=2) if p or q]
    plain = np.exp([GRAMMAR.log_prior(parse_unnamed(text)) for text in terms])
    weighted = plain * [compute_weight(f"cos(x*y)*sin({text})") for text in terms]
    assert weighted.sum() == pytest.approx((1 - P_COPY) * plain.sum() + P_COPY * (1 - 0.45))


def test_only_the_scientific_grammar_has_the_weight():
    x, formula = np.arange(1.0, 9.0), parse_unnamed("(x + y)/(1 + 1/(x + y))")
    columns = {"x": x, "y": x % 3 + 1}
    arithmetic = Problem.from_user_input(columns, x, grammar="arithmetic")
    assert arithmetic.compute_log_prior_odds(formula) == 0
    assert Problem.from_user_input(columns, x).compute_log_prior_odds(formula) > 3
