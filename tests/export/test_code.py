import contextlib
import ctypes
import math
import re
import shutil
import subprocess

import jax
import numpy as np
import pytest
import sympy
from scipy import special
from sympy import Rational

import probgram as pg
from probgram.data.spreadsheet_output import format_column_letters
from probgram.export.code import generate_code, generate_steps_code
from probgram.export.jax_function import JaxFunction
from probgram.export.symbolic import to_sympy
from probgram.expression.constructors import UNDEFINED_ERRORS
from probgram.expression.operators import OPERATORS, select_operators
from probgram.expression.parameters import (
    erase_parameter_names,
    get_named_parameters,
    get_parameter_values,
    replace_parameter_values,
)
from probgram.expression.parser import parse_formula
from probgram.kernels.tape import TapeCompiler

x, z = sympy.symbols("x z")
COLUMNS = ["x", "z"]
ROWS = np.array([[0.3, 2.0], [0.7, 1.25], [0.9, 5.0]])
EXPRESSIONS = [
    sympy.Float(0.1 + 0.2),
    -(x**2) + Rational(1, 2),
    2 * x / 3 - 1 / z + z**-2 + 10**20 / (z + 10**20),
    6.674e-11 * x * z / sympy.sqrt(1 - x**2 / z**2),
    1 / sympy.sqrt(2 * sympy.pi * x) + sympy.E + 1 / (1 + 1 / x),
    x ** (-0.6) * z ** Rational(3, 2) + 2 ** (-x) + (x**z) ** x + x ** (1 / z),
    sympy.Abs(x - z) ** Rational(1, 3),
    sympy.Min(sympy.Max(x, 0.5), z, 0.8),
    sum(getattr(sympy, f)(x) for f in "exp log sin cos tan tanh asin acos atan sinh cosh".split()),  # noqa: SIM905
]
UNSAFE_NAMES = [
    *("N", "lambda", "np", "double", "pow", "exp", "M_PI", "NAN", "equation", "results", "y", "2θ", "%", "°"),
    *("T (°C)", "T_C", "*/", "=1+1", "a\\", "a\nraise SystemExit", '"""', "<script>", "x_{\\input}"),
    *("cbrt", "log10", "minimum"),
]
USER_OPERATORS = select_operators(["hill(u, n) = u^n/(1 + u^n)", "square(u) = u^2"])


def run_python(source, rows, result_count=1, directory=None):
    namespace = {}
    exec(source, namespace)
    return [np.ravel(namespace["equation"](*row)) for row in rows]


def compile_c(source, directory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = directory / "equation.so"
    command = ["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)
    return ctypes.CDLL(str(path))


def call_c(function, row, result_count=1):
    function.restype = ctypes.c_double
    results = (ctypes.c_double * result_count)()
    returned = function(*map(ctypes.c_double, row), results)
    return [returned] if result_count == 1 else list(results)


def run_c(source, rows, result_count, directory):
    function = compile_c(source, directory).equation
    return [call_c(function, row, result_count) for row in rows]


def compute_spreadsheet_power(base, exponent):
    """As in spreadsheets, an odd root of a negative number is real."""
    if base < 0 and 0 < abs(exponent) < 1 and 1 / abs(exponent) % 2 == 1:
        return -math.pow(-base, exponent)
    return math.pow(base, exponent)


def run_spreadsheet(source, rows, result_count=1, directory=None):
    """Without ^, spreadsheet formulas are valid Python. An exception stands for an error value, or NaN."""
    assert "^" not in source and "**" not in source
    names = ["exp", "log10", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]
    functions = {name.upper(): getattr(math, name) for name in names}
    functions |= {"ERF": math.erf, "LN": math.log, "POWER": compute_spreadsheet_power, "PI": lambda: math.pi}
    functions |= {"ABS": abs, "MIN": min, "MAX": max, "SIGN": lambda u: float(np.sign(u))}

    def evaluate_row(row):
        values = list(map(float, row))
        for formula in source.splitlines()[-1].split("\t"):
            cells = {f"{format_column_letters(index)}2": value for index, value in enumerate(values)}
            try:
                values.append(eval(formula[1:], functions | cells))
            except ArithmeticError, ValueError:
                values.append(math.nan)
        return values[-result_count:]

    return list(map(evaluate_row, rows))


RUNNERS = {"python": run_python, "c": run_c, "spreadsheet": run_spreadsheet}


def make_formula(text, **values):
    formula = parse_formula(text, COLUMNS, USER_OPERATORS)
    return replace_parameter_values(formula, [values[name] for name in get_named_parameters(formula)])


def generate_case(rng, root):
    """Generate a formula that calls `root`, and inputs. Both have scales between 1e-30 and 1e30."""
    scales = dict(zip(COLUMNS, 10 ** rng.uniform(-30, 30, 2), strict=True))
    arities = {name: operator.arity for name, operator in OPERATORS.items()} | {"hill": 2, "square": 1}
    values = {}

    def add_parameter(value):
        values[f"p{len(values)}"] = value
        return f"p{len(values) - 1}"

    def generate_call(name, depth):
        return f"{name}({', '.join(generate_text(depth - 1) for _ in range(arities[name]))})"

    def generate_text(depth):
        if depth == 0:
            column = rng.choice(COLUMNS)
            return f"({column}/{add_parameter(scales[column] * rng.uniform(0.7, 1.5))})"
        match rng.integers(5):
            case 0:
                return generate_call(rng.choice(list(arities)), depth)
            case 1:
                return f"({generate_text(depth - 1)} {rng.choice(list('+-*/'))} {generate_text(depth - 1)})"
            case 2:
                return f"({generate_text(depth - 1)})^{add_parameter(rng.uniform(-9, 9))}"
            case 3:
                return f"({generate_text(depth - 1)})^({rng.choice(['2', '-1', '1/2', '1/3', '-3/2'])})"
        return f"({rng.choice(['pi/2', '-3', add_parameter(rng.normal())])} + {generate_text(depth - 1)})"

    text = f"{add_parameter(10 ** rng.uniform(-60, 60))}*{generate_call(root, rng.integers(1, 4))}"
    inputs = rng.uniform(-0.5, 1.5, (2, 12)) * np.array(list(scales.values()))[:, None]
    return make_formula(text, **values), inputs


def generate_cases():
    rng = np.random.default_rng(0)
    named = [generate_case(rng, root) for root in [*OPERATORS, "hill", "square"] for _ in range(3)]
    grid = np.array([np.linspace(-1, 1.2, 12), np.linspace(1.2, -0.5, 12)])
    named += [
        (make_formula("exp(-(x/K)^m)", K=3e8, m=40.6), 3e8 * grid),
        (make_formula("exp(-(x/K)^m)", K=3e-9, m=40.6), 3e-9 * grid),
        (make_formula("a*exp(-k*(x - 1700000000))", a=5, k=0.01), 1.7e9 + 300 * grid),
        (make_formula("a*min(log(x), b) + max(b, log(z))", a=2, b=0.1), grid),
        (make_formula("cbrt(x**2) + cbrt(z) + z^(1/3)"), grid),
        (make_formula("square(sqrt(x))"), grid),
    ]
    cases = list(named)
    for formula, inputs in named[::2]:
        with contextlib.suppress(*UNDEFINED_ERRORS):  # a grammar's form of (x/K)**m has the coefficient K**-m
            if all(get_parameter_values(erased := erase_parameter_names(formula))):  # which may underflow
                cases.append((erased, inputs))
    return cases


def test_exports_match_predictions_on_random_formulas(tmp_path):
    cases = generate_cases()
    recorder = TapeCompiler(COLUMNS)
    sources = [generate_code("c", formula, COLUMNS) for formula, _ in cases]
    library = compile_c("".join(s.replace("equation(", f"case{i}(") for i, s in enumerate(sources)), tmp_path)
    compared = []
    for index, (formula, inputs) in enumerate(cases):
        with np.errstate(all="ignore"), jax.enable_x64(True):
            expected = recorder.evaluate_formula(formula, inputs)
            # Exports may round differently, so compare only the rows that are well-conditioned.
            perturbed = replace_parameter_values(
                formula, np.array(get_parameter_values(formula)) * (1 + 1e-13)
            )
            is_stable = np.isclose(
                recorder.evaluate_formula(perturbed, inputs), expected, 1e-7, 0, equal_nan=True
            )
            exports = {
                "sympy": sympy.lambdify(COLUMNS, to_sympy(formula), [{"erf": special.erf}, "numpy"])(*inputs),
                "python": run_python(generate_code("python", formula, COLUMNS), [inputs]),
                "c": [call_c(library[f"case{index}"], row) for row in inputs.T],
                "spreadsheet": run_spreadsheet(generate_code("spreadsheet", formula, COLUMNS), inputs.T),
                "jax": JaxFunction(formula, COLUMNS, inputs)(inputs.T),
            }
        has_infinity = np.isinf(recorder.differentiate_formula(formula, inputs).value).any(axis=0)
        for name, actual in exports.items():
            rows = is_stable & ~has_infinity if name == "spreadsheet" else is_stable  # it has no infinity
            message = f"{name}: {formula} at {get_parameter_values(formula)}"
            actual = np.broadcast_to(np.ravel(actual), expected.shape)  # SymPy gives a scalar for x/x
            np.testing.assert_allclose(actual[rows], expected[rows], 1e-6, 1e-300, err_msg=message)
        compared.extend(expected[is_stable])
    assert np.isfinite(compared).sum() > 500 and np.isnan(compared).sum() > 200


@pytest.mark.parametrize("language", RUNNERS)
def test_free_exponent_is_undefined_for_a_negative_base(language, tmp_path):
    formula = erase_parameter_names(make_formula("x^a", a=2.0))
    inputs = np.array([[-3.0, 0.0, 3.0], [0.0, 0.0, 0.0]])
    with np.errstate(invalid="ignore"):
        actual = RUNNERS[language](generate_code(language, formula, COLUMNS), inputs.T, 1, tmp_path)
    np.testing.assert_allclose(np.ravel(actual), TapeCompiler(COLUMNS).evaluate_formula(formula, inputs))


def test_sympy_expression_with_a_held_base_supports_subs_and_diff():
    expression = to_sympy(make_formula("exp(-(x/K)^m)", K=3e8, m=40.0))
    assert float(expression.subs(x, 3e8)) == pytest.approx(1 / math.e)
    assert sympy.lambdify(x, expression.diff(x))(3e8) == pytest.approx(-40 / 3e8 / math.e)


def test_sympy_cube_root_of_a_square_has_no_sign():
    assert to_sympy(make_formula("cbrt(x**2)")) == (x**2) ** Rational(1, 3)


@pytest.mark.parametrize("language", RUNNERS)
def test_code_computes_every_step(language, tmp_path):
    steps = [(sympy.Dummy("y"), expression) for expression in EXPRESSIONS]
    steps.append((sympy.Dummy("x"), steps[1][0] * steps[2][0]))
    source = generate_steps_code(language, steps, COLUMNS, [name for name, _ in steps])
    expressions = [*EXPRESSIONS, EXPRESSIONS[1] * EXPRESSIONS[2]]
    expected = [[float(e.subs({x: row[0], z: row[1]})) for e in expressions] for row in ROWS]
    np.testing.assert_allclose(RUNNERS[language](source, ROWS, len(steps), tmp_path), expected, rtol=1e-14)


@pytest.mark.parametrize("language", RUNNERS)
def test_unsafe_column_names_become_identifiers(language, tmp_path):
    summands = [f"{i}*exp(`{name}`)**2" for i, name in enumerate(UNSAFE_NAMES, 1)]
    formula = parse_formula(" + ".join([*summands, "min(cbrt(N), log10(1 + N))"]), UNSAFE_NAMES)
    row = np.linspace(0, 1, len(UNSAFE_NAMES))
    source = generate_code(language, formula, UNSAFE_NAMES, target="y")
    expected = np.exp(2 * row) @ np.arange(1, len(row) + 1)
    np.testing.assert_allclose(RUNNERS[language](source, [row], 1, tmp_path), [[expected]], rtol=1e-14)


@pytest.mark.parametrize("language", RUNNERS)
def test_code_of_a_fitted_equation_matches_predictions(language, tmp_path):
    rows = np.random.default_rng(0).uniform(1, 3, (30, 2))
    X = dict(zip(["T (°C)", "lambda"], rows.T, strict=True))
    y = 2 * np.cbrt(rows[:, 0] - 2) + np.log10(rows[:, 1]) ** 1.5 / np.pi + 0.01
    equation = pg.fit("a*cbrt(`T (°C)` - 2) + log10(lambda)**n/pi", X, y)
    actual = RUNNERS[language](equation.code(language), rows, 1, tmp_path)
    np.testing.assert_allclose(np.ravel(actual), equation.predict(X), rtol=1e-13)


def test_python_accepts_lists_of_integers():
    source = generate_code("python", make_formula("x**-2"), ["x"])
    assert run_python(source, [[[1, 2]]])[0].tolist() == [1, 0.25]


def test_parameters_keep_every_digit():
    assert (
        generate_code("spreadsheet", make_formula("a*z", a=0.1 + 0.2), COLUMNS) == "=0.30000000000000004*B2"
    )


def test_step_names_are_escaped_in_a_spreadsheet():
    steps = [(sympy.Dummy("=1+1"), x), (sympy.Dummy("a\t=2"), x)]
    assert generate_steps_code("spreadsheet", steps, ["x"]) == "'=1+1\ta =2\n=A2\t=A2\n"


def test_column_letters():
    assert [format_column_letters(index) for index in (0, 25, 26, 701, 702)] == ["A", "Z", "AA", "ZZ", "AAA"]


def test_unknown_language_raises_with_the_choices():
    with pytest.raises(pg.InputError, match=re.escape("'python', 'c', 'spreadsheet'")):
        generate_code("fortran", make_formula("x"), ["x"])


def test_python_for_a_constant_returns_one_value_per_row():
    assert run_python(generate_code("python", make_formula("3"), COLUMNS), [ROWS.T])[0].tolist() == [
        3.0,
        3.0,
        3.0,
    ]


@pytest.mark.parametrize("origin", [1995, 1700000000])
@pytest.mark.parametrize(
    "text",
    [
        "a*exp((t - B)/b)",
        "1 - a*exp(-b*(t - B))",
        "a/(1 + exp(-b*(t - B)))",
        "a*10**(b*(t - B))",
        "a*t*exp(B - t)",
    ],
)
def test_exponential_of_years_or_timestamps_does_not_overflow(text, origin, tmp_path):
    t = origin + np.linspace(0, 4, 9)
    equation = pg.fit(text.replace("B", str(origin)), {"t": t}, 3 / (1 + np.exp(origin - t)))
    expected = equation.predict({"t": t})
    assert sympy.lambdify("t", equation.sympy())(t) == pytest.approx(expected, rel=1e-5)
    for language in ("python", "c"):
        actual = RUNNERS[language](equation.code(language), t[:, None], 1, tmp_path)
        assert np.ravel(actual) == pytest.approx(expected, rel=1e-12)
