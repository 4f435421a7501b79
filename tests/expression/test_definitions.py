import numpy as np
import pytest
import sympy

import probgram as pg
from probgram.export.jax_function import JaxFunction
from probgram.export.symbolic import to_sympy
from probgram.expression.operators import DEFAULT_FUNCTIONS, select_operators
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.kernels.tape import TapeCompiler

OPERATOR_NAMES = select_operators(["hill(x, K, n) = x^n/(K^n + x^n)", "bump(u) = u*exp(-u)"])
X = np.array([[0.5, 1.0, 2.0], [3.0, 0.2, 1.5]])


def test_values_and_derivatives_match_sympy():
    formula = erase_parameter_names(
        parse_formula("a*hill(bump(b*x) + z, c, d)^2 + bump(z)", ["x", "z"], OPERATOR_NAMES)
    )
    formula = replace_parameter_values(formula, [0.7, 1.3, 2.1, 1.9])
    symbols, values = sympy.symbols("k:4"), get_parameter_values(formula)
    expression = to_sympy(formula, symbols)
    compute_expected = sympy.lambdify(
        [*sympy.symbols("x z"), *symbols], [expression, *map(expression.diff, symbols)]
    )
    trace = TapeCompiler(["x", "z"]).differentiate_formula(formula, X)
    assert np.vstack([trace.value[-1], trace.jacobian]) == pytest.approx(
        np.array(compute_expected(*X, *map(float, values)))
    )
    inner = 0.7 * X[0] * np.exp(-0.7 * X[0]) + X[1]
    assert trace.value[-1] == pytest.approx(1.9 / (1 + (1.3 / inner) ** 2.1) ** 2 + X[1] * np.exp(-X[1]))


def test_jax_function_evaluates_user_defined_operators():
    formula = erase_parameter_names(parse_formula("a*hill(x, b, c) + bump(z)", ["x", "z"], OPERATOR_NAMES))
    assert JaxFunction(formula, ["x", "z"], X)(X.T) == pytest.approx(
        TapeCompiler(["x", "z"]).evaluate_formula(formula, X), rel=1e-5
    )


def test_definitions_extend_the_defaults_unless_operators_are_named():
    assert OPERATOR_NAMES[:-2] == DEFAULT_FUNCTIONS
    assert select_operators(["exp", "f(u) = u^2 + 1"]) == ("exp", "f(u) = u**2 + 1")
    assert pg.Grammar.scientific(["x"], ["f(u) = u^2 + 1"]).prior("c*f(x)") > 0


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("f = x^2", "Define it like"),
        ("f(x) = x^n", "'n', which is not among its arguments"),
        ("f(x, z) = x", "each of its arguments"),
        ("exp(x) = x", "already a function"),
        ("f(x) = f(x)", "no function 'f'"),
    ],
)
def test_invalid_definition_raises(definition, message):
    with pytest.raises(pg.InputError, match=message):
        select_operators([definition])
