import pickle
import subprocess
import sys

import pytest

from probgram.expression.equivalence import compute_equivalence_key
from probgram.expression.parameters import erase_parameter_names
from probgram.expression.parser import parse_formula


def compute_key(text):
    return compute_equivalence_key(erase_parameter_names(parse_formula(text, ["x", "y", "z"])))


@pytest.mark.parametrize(
    "forms",
    [
        ("x*(y + z)", "x*y + x*z"),
        ("(x + y)**2", "x**2 + 2*x*y + y**2"),
        ("x/(x + y) + y/(x + y)", "1"),
        ("c*x*(y + c*z)", "c*x*y + c*x*z"),
        ("c*(x + y) + x", "c*(x + y) - y"),
        ("c*x/(c + x)", "x/(c*x + c)", "c/(1 + c/x)"),
        ("x/(x + c)", "1/(1 + c/x)"),
        ("c*x/(c + x**c)", "c/(c/x + x**c)"),
        ("c*y/(c + y**c)", "c/(c/y + y**c)"),
        ("c*z/(c + z**c)", "c/(c/z + z**c)"),
        ("(x/y)**c*x", "(y/x)**c*y"),
        ("(x*y**c)**c", "x**c*y**c"),
        ("sin(x*(y + c))", "sin(x*y + c*x)"),
        ("sqrt(x/y)", "1/sqrt(y/x)"),
        ("log(x**c)", "c*log(x)"),
        ("log(c*x)", "log(x) + c"),
    ],
)
def test_equivalent_forms_have_one_key(forms):
    assert len(set(map(compute_key, forms))) == 1


@pytest.mark.parametrize(
    "formulas",
    [
        ("c*(x + y)", "c*x + c*y", "c*x + y", "x + y", "2*(x + y)"),
        ("x**c*(y + z)", "x**c*y + x**c*z"),
        ("x**c", "(x**2)**c", "(-x)**c", "-x**c", "c*x**c"),
        ("x**a - x**b + y", "x**a + x**b + y", "y"),
        ("(x + c)*(y + c)", "(x + c)*(y + c) + 1", "x*y + c*x + c*y + c"),
        ("1/(x + c)", "-1/(x + c)", "c/(x + c)", "x/(x + c)"),
        ("1/(x + c)", "(x + c)**-2", "(x + c)**c", "sqrt(x + c)"),
        ("sqrt(x**2)", "x", "abs(x)*y", "x*y"),
        ("y + 1e-12*x", "y", "y + 1e-13*x"),
        ("y + tanh(exp(exp(x + 9)))", "y + 1"),
    ],
)
def test_different_families_have_different_keys(formulas):
    assert len(set(map(compute_key, formulas))) == len(formulas)


def test_parameter_names_affect_the_key():
    keys = {compute_equivalence_key(parse_formula(text, ["t"])) for text in ("k*exp(-k*t)", "a*exp(-k*t)")}
    assert len(keys) == 2


def test_key_is_equal_across_processes():
    formula = erase_parameter_names(parse_formula("c*x**c/(y + c)", "xy"))
    script = "import pickle, sys; function, formula = pickle.load(sys.stdin.buffer); print(function(formula))"
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((compute_equivalence_key, formula))
    )
    assert int(output) == compute_equivalence_key(formula)
