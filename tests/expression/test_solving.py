import numpy as np
import pytest

from probgram.expression.parser import parse_formula
from probgram.expression.solving import generate_solutions
from probgram.kernels.tape import TapeCompiler

NAMES = ["u", "a", "b"]
X = np.random.default_rng(0).uniform(0.6, 1.2, (3, 20))


def list_solution_values(text, sign):
    """Solve `text` = v for u, where v takes the place of u among the columns."""
    compiler, left = TapeCompiler(NAMES), parse_formula(text, NAMES)
    x = X * [[sign], [1], [1]]
    exchanged = np.array([compiler.evaluate_formula(left, x), *x[1:]])
    solutions = generate_solutions(left, parse_formula("u", NAMES), "u")
    return [compiler.evaluate_formula(solution, exchanged) for solution in solutions]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "text",
    [
        "a*sqrt(u**2 + b**2)",
        "a/(u**3*b)",
        "(u + 3*a)/(u + 5*b)",
        "u**2 + 9*a*u + b",
        "a*exp(u*b) + a*exp(-u*b)",
        "log(2 + tanh(a*u))",
        "b*cos(u*a)",
        "a*u**4 + u**2",
    ],
)
def test_one_branch_returns_the_unknown(text, sign):
    assert any(np.allclose(values, sign * X[0]) for values in list_solution_values(text, sign))


@pytest.mark.parametrize("text", ["u*exp(u)", "u**3 + a*u", "a*b", "u + sin(u)"])
def test_equation_without_a_closed_form_has_no_solution(text):
    assert list_solution_values(text, 1) == []
