import numpy as np
import pytest
import sympy

from probgram.export.symbolic import to_sympy
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import (
    erase_parameter_names,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.kernels.elementary import fill_exp, fill_log, fill_sin
from probgram.kernels.tape import TapeCompiler

NAMES = ("x", "y")
SYMBOLS = {name: sympy.Symbol(name, real=True) for name in (*NAMES, "a", "b")}
ORACLE = {"abs": sympy.Abs, "min": sympy.Min, "max": sympy.Max, "pow": sympy.Pow}
ORACLE["heaviside"] = lambda u: (1 + u / sympy.sqrt(u**2)) / 2
ORACLE |= {"log10": lambda u: sympy.log(u, 10), "cbrt": lambda u: u / (u**2) ** sympy.Rational(1, 3)}


def make_random_formula(rng, depth, function=None):
    """Return a formula's text, and the same expression built independently in SymPy."""
    if not function and (not depth or rng.random() < 0.15):
        name = rng.choice([*SYMBOLS, *NAMES, "2", "0.5"])
        return name, SYMBOLS.get(name) or sympy.Float(name)
    (left, u), (right, v) = make_random_formula(rng, depth - 1), make_random_formula(rng, depth - 1)
    choice = function or rng.choice(["+", "-", "*", "/", "^", rng.choice(list(OPERATORS))])
    if choice == "^":
        power = rng.choice([2, 3, -1, -2, 0.5, -1.5, 0.3, 9])
        return f"({left})**({power})", u ** sympy.nsimplify(power)
    if choice in "+-*/":
        return f"({left}){choice}({right})", {"+": u + v, "-": u - v, "*": u * v, "/": u / v}[choice]
    arity = OPERATORS[choice].arity
    oracle = ORACLE.get(choice) or getattr(sympy, choice)
    return f"{choice}({', '.join([left, right][:arity])})", oracle(*[u, v][:arity])


def evaluate_expression(expression, symbols, *values):
    with np.errstate(all="ignore"):
        return np.broadcast_to(
            sympy.lambdify(symbols, expression, ["scipy", "numpy"])(*values), values[0].shape
        )


@pytest.mark.parametrize("function", OPERATORS)
def test_values_and_derivatives_match_sympy_on_random_formulas(function):
    rng, recorder, compared_count = np.random.default_rng(list(function.encode())), TapeCompiler(NAMES), 0
    x, parameter_values = rng.uniform(-0.4, 1.2, (2, 12)), {"a": 0.7, "b": 0.45}
    while compared_count < 6:
        try:
            text, expression = make_random_formula(rng, 3, function)
            formula = parse_formula(text, NAMES)
        except ValueError, ZeroDivisionError:
            continue
        names = list(dict.fromkeys(f.name for f in formula.iter_factors() if f.name in parameter_values))
        if not names or expression.has(sympy.I, sympy.zoo, sympy.nan, sympy.re, sympy.im, sympy.arg):
            continue
        slopes = [expression.diff(SYMBOLS[name]) for name in names]
        if any(slope.has(sympy.Derivative) for slope in slopes):
            continue
        point = (*x, *(np.full(12, value) for value in parameter_values.values()))
        expected = np.array(
            [evaluate_expression(e, list(SYMBOLS.values()), *point) for e in (expression, *slopes)]
        )
        formula = replace_parameter_values(formula, [parameter_values[name] for name in names])
        result = np.vstack(
            [recorder.evaluate_formula(formula, x), recorder.differentiate_formula(formula, x).jacobian]
        )
        is_moderate = (np.abs(expected) < 1e4).all(axis=0)
        np.testing.assert_allclose(result[:, is_moderate], expected[:, is_moderate], 1e-7, 1e-9, err_msg=text)
        compared_count += is_moderate.any()


@pytest.mark.parametrize(
    "text", ["a*x**b + c", "a*sin(b*x + c)*exp(d*y)/(e + x)**f", "a*min(x, b) + cbrt(c + y)"]
)
def test_jacobian_rows_follow_parameter_order(text):
    formula = erase_parameter_names(parse_formula(text, NAMES))
    values = np.linspace(0.61, 1.43, len(get_parameter_values(formula)))
    constants, x = sympy.symbols(f"k:{len(values)}", positive=True), np.linspace(0.3, 2, 18).reshape(2, 9)
    positive = {sympy.Symbol(name): sympy.Symbol(name, positive=True) for name in NAMES}
    expression = to_sympy(formula, constants).subs(positive).doit()
    expected = [
        evaluate_expression(expression.diff(k), [*positive.values(), *constants], *x, *values)
        for k in constants
    ]
    np.testing.assert_allclose(
        TapeCompiler(NAMES).differentiate_formula(replace_parameter_values(formula, values), x).jacobian,
        expected,
    )


def test_evaluation_over_several_blocks_matches_numpy():
    x, formula = np.random.default_rng(0).uniform(1, 2, (2, 10_001)), parse_formula("x**0.3*sin(y)", NAMES)
    np.testing.assert_allclose(
        TapeCompiler(NAMES).evaluate_formula(formula, x), x[0] ** 0.3 * np.sin(x[1]), rtol=1e-14
    )


EDGE_CASES = [
    0.0,
    -0.0,
    5e-324,
    1e-310,
    1.0,
    -1.0,
    709.7,
    710.0,
    -745.0,
    -800.0,
    1e308,
    np.inf,
    -np.inf,
    np.nan,
]


@pytest.mark.parametrize(("kernel", "reference"), [(fill_exp, np.exp), (fill_log, np.log)])
def test_exp_and_log_match_numpy(kernel, reference):
    rng = np.random.default_rng(0)
    values = np.concatenate([EDGE_CASES, rng.uniform(-700, 700, 5000), 10 ** rng.uniform(-300, 300, 5000)])
    kernel(values, out := np.empty_like(values), len(values))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, reference(values), rtol=1e-15, atol=1e-322)


@pytest.mark.parametrize(("phase", "reference"), [(0.0, np.sin), (0.5, np.cos), (1.0, lambda x: -np.sin(x))])
def test_sin_and_cos_match_numpy(phase, reference):
    values = np.concatenate([[0.0, 1e-200, np.pi, np.inf], np.random.default_rng(0).uniform(-1e5, 1e5, 5000)])
    fill_sin(values, out := np.empty_like(values), len(values), phase)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, reference(values), rtol=2e-15, atol=1e-25)
