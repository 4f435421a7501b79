import pickle

import numpy as np
import pytest

from probgram.expression.constructors import make_sum, make_term, make_variable
from probgram.expression.parameters import (
    erase_parameter_names,
    fix_parameter,
    get_named_parameters,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.expression.tree import Free

COLUMNS = ["x", "y", "z", "t"]


def parse_anonymous(text):
    return erase_parameter_names(parse_formula(text, COLUMNS))


@pytest.mark.parametrize(
    "forms",
    [
        ("x*c", "c*x", "x/c", "-c*x", "c*x*d", "a*x + b*x"),
        ("x*y/x", "y", "y**3/y**2", "(y)", "log(exp(y))"),
        ("x + y - x + 1", "1 + y"),
        ("exp(x)*exp(y)", "exp(y + x)", "exp(2*x + y)/exp(x)"),
        ("exp(c + x)", "c*exp(x)"),
        ("c*(x + d*y)", "c*x + d*y"),
        ("y/(a + b*x)", "c*y/(d + x)"),
        ("(x - y)**2", "(y - x)**2"),
        ("sin(-x)", "-sin(x)"),
        ("cos(y - x)", "cos(x - y)"),
        ("min(x, y)", "min(y, x)"),
        ("abs(c*x)", "c*abs(x)"),
        ("(c*x)**d", "c*x**d", "exp(c + d*log(x))"),
    ],
)
def test_equivalent_forms_are_equal(forms):
    assert len({parse_anonymous(text) for text in forms}) == 1


@pytest.mark.parametrize(
    "pair",
    [
        ("c*(x + y)", "c*x + d*y"),
        ("sqrt(x**2)", "x"),
        ("sqrt(x*y)", "sqrt(x)*sqrt(y)"),
        ("sin(a*x)*sin(b*x)", "sin(a*x)**2"),
        ("a*x**b + c*x**d", "a*x**b"),
        ("2*x", "c*x"),
    ],
)
def test_different_formulas_are_unequal(pair):
    assert parse_anonymous(pair[0]) != parse_anonymous(pair[1])


def test_difference_of_like_terms_has_a_normal_form():
    assert parse_anonymous("cos(exp(a*x) - exp(b*x))") == parse_anonymous("cos(-exp(a*x) + exp(b*x))")


def test_repeated_name_is_one_parameter_and_is_never_merged():
    formula = parse_formula("k*exp(-k*t)/a/b", COLUMNS)
    assert list(get_named_parameters(formula)) == ["a", "b", "k"]
    assert len(get_parameter_values(formula)) == 3
    assert str(formula) == "k*exp(-k*t)/(a*b)"


def test_parameter_values_do_not_affect_equality():
    formula = parse_anonymous("a*x**b + c*sin(d*y)")
    filled = replace_parameter_values(formula, [2.0, -3.0, 5.0, 7.0])
    assert filled == formula
    assert hash(filled) == hash(formula)
    np.testing.assert_array_equal(get_parameter_values(pickle.loads(pickle.dumps(filled))), [2, -3, 5, 7])


def test_fixing_a_parameter_leaves_another_that_holds_the_same_object():
    shared = Free(2.5)
    fixed = fix_parameter(
        make_sum([make_term(shared, [make_variable("x")]), make_term(shared, [make_variable("y")])]), 0, 2.0
    )
    assert (str(fixed), get_parameter_values(fixed)) == ("2*x + c1*y", [2.5])


def test_formula_is_immutable():
    with pytest.raises(AttributeError):
        parse_anonymous("x").terms = ()


@pytest.mark.parametrize(
    ("text", "size"), [("x", 1), ("-x", 2), ("1/x", 3), ("c*x + y", 5), ("sqrt(x)", 2), ("c*sin(x)**2/y", 8)]
)
def test_size_counts_variables_constants_operators_and_functions(text, size):
    assert parse_anonymous(text).size == size
