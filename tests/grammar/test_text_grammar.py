import math
import pickle

import numpy as np
import pytest

import probgram as pg
from probgram import Grammar, InputError
from probgram.expression.equivalence import compute_equivalence_key

THESIS = """
E -> F | -F | E + F | E - F   # sums
F → T | F * T
  | F / T
T -> V | c | V^c | (E) | (E)**c
V -> 'x1' | x2
"""


def test_thesis_grammar_from_text_matches_built_in():
    parsed, built_in = Grammar.from_text(THESIS), Grammar.arithmetic(["x1", "x2"])
    assert parsed.prior("c*x1 + x2") == pytest.approx(1 / 216000)
    assert list(map(compute_equivalence_key, parsed.enumerate(5))) == list(
        map(compute_equivalence_key, built_in.enumerate(5))
    )
    for text in ("c*x1**3*x2**c + x1/(c + x2) - x2", "(x1 + c*x2)**c*(x1 - x2)/x2**2 + c"):
        assert math.log(parsed.prior(text)) == pytest.approx(math.log(built_in.prior(text)))


def test_weights_are_normalised():
    grammar = Grammar.from_text(
        "S -> S + M [1] | M [3]; M -> c*sin(t) [1/2] | sqrt(`T`) [0.25] | 2*pi [0.25]"
    )
    assert grammar.names == ("t", "T")
    assert grammar.prior("a*sin(t) + sqrt(T)") == pytest.approx(1 / 4 * 3 / 4 * 1 / 2 * 1 / 4)
    assert grammar.prior("sin(t)") == 0
    assert pickle.loads(pickle.dumps(grammar)) == grammar


def test_an_ambiguous_grammar_gives_the_simplest_derivation():
    grammar = Grammar.from_text("E -> E + E [2] | E*E [2] | x [5] | x*x*x [1]")
    assert grammar.prior("x**2") == pytest.approx(0.2 * 0.5**2)
    assert grammar.prior("x**3") == pytest.approx(0.1)
    assert grammar.prior("3*x") == pytest.approx(0.2**2 * 0.5**3)  # not twice that, for its two trees


def test_symbols_may_stand_for_operators_and_functions():
    grammar = Grammar.from_text("E -> x Op Fn(y); Op -> + | *; Fn -> sin | ln")
    assert set(map(str, grammar.enumerate(9))) == {"x + sin(y)", "x + log(y)", "x*sin(y)", "x*log(y)"}
    assert grammar.prior("x*log(y)") == pytest.approx(1 / 4)


def test_draws_follow_the_weights_and_parse():
    grammar = Grammar.from_text("E -> E*x [3] | c [1]")
    formulas = grammar.sample(4000, seed=0)
    assert np.mean([str(formula) == "c1*x" for formula in formulas]) == pytest.approx(3 / 16, abs=0.02)
    assert all(grammar.prior(str(formula)) > 0 for formula in set(formulas))


def test_rank_gives_the_priors_of_a_text_grammar():
    x = np.linspace(1, 3, 30)
    grammar = Grammar.from_text("E -> E + c*P | c; P -> P*x | x")
    post = pg.rank({"x": x}, np.exp(x), grammar=grammar, max_size=11, n_jobs=1)
    assert len(post) > 3
    assert all(equation.log_prior == pytest.approx(grammar.log_prior(equation.formula)) for equation in post)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("E -> E + T | x", "symbol T is undefined"),
        ("E -> E + x", "E can never end"),
        ("E -> x | F; F -> sin(F)", "F can never end"),
        ("E -> x [1] | c", "Only some productions"),
        ("E -> x [0] | c [1]", "above zero"),
        ("E -> x | ", "needs 1 to"),
        ("E -> x + | x", "not a whole formula"),
        ("E -> sine(x)", "Did you mean 'sin'"),
        ("E -> max(x)", "number of arguments"),
        ("E -> __import__('os')", "no function"),
        ("x + c", "A rule is a symbol"),
        ("E -> c | 2", "no variable"),
        ("", "no rules"),
        ("E -> x" + " | x" * 10_000, "limit"),
    ],
)
def test_invalid_rules_are_rejected(rules, message):
    with pytest.raises(InputError, match=message):
        Grammar.from_text(rules)


def test_given_names_decide_what_is_a_variable():
    assert Grammar.from_text("E -> c*T", names=["T", "v"]).names == ("T",)
    with pytest.raises(InputError, match="'term'"):
        Grammar.from_text("E -> E + term | T", names=["T"])
