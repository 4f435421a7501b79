import pytest
import sympy

import probgram as pg
from probgram.export.symbolic import to_sympy
from probgram.expression.parameters import erase_parameter_names, replace_parameter_values
from probgram.expression.parser import parse_formula
from probgram.expression.printing import format_with_names, format_with_values

COLUMNS = ["m", "v", "c", "q", "r", "x", "S", "N", "E", "I", "lambda", "T (°C)", "a`b", "pi", "c1"]
COLUMNS += ["x̄", "\N{MICRO SIGN}", ""]


@pytest.mark.parametrize(
    "source",
    [
        "m*v/sqrt(1 - v**2/c**2)",
        "q*v/(2*pi*r)",
        "Vmax*S/(Km + S)",
        "3*x**2 - 2*x + 1",
        "exp(-x**2/2)/sqrt(2*pi)",
        "1/(exp(x) - 1)",
        "9.81*x**(3/2)",
        "(b + x)**(-1/n)",
        "min(x, 8)",
        "E*I*N*`lambda`",
        "log(`T (°C)`)",
        "`T (°C)`**n",
        "pi*`pi`",
        "`a``b`",
        "`k₁`*`x̄`",
        "``**n",
    ],
)
def test_printing_inverts_parsing(source):
    assert str(parse_formula(source, COLUMNS)) == source


def test_aliases_are_parsed():
    assert parse_formula("2*π*r", COLUMNS) == parse_formula("2*pi*r", COLUMNS)
    assert parse_formula("x^2 + ln(x) + lambda", COLUMNS) == parse_formula(
        "x**2 + log(x) + `lambda`", COLUMNS
    )
    assert to_sympy(parse_formula("log10(x)", COLUMNS)).subs("x", 1000).evalf() == pytest.approx(3)


def test_only_ambiguous_names_need_backticks():
    columns = ["T", "T (K)", "T (K) max", "flow rate", "m/s", "log(T)"]
    backticked_source = "a*`T (K)`/`T (K) max` + `flow rate`*T"
    assert parse_formula(backticked_source.replace("`", ""), columns) == parse_formula(
        backticked_source, columns
    )
    assert parse_formula("m/s*log(T)", columns).variables == {"T"}


def test_columns_named_like_sympy_constants_are_symbols():
    assert to_sympy(parse_formula("E*I*N*S", COLUMNS)) == sympy.Mul(*map(sympy.Symbol, "EINS"))


def test_generated_names_follow_printing_order_and_avoid_columns():
    formula = erase_parameter_names(parse_formula("a + b*x + d*x**2", COLUMNS))
    assert format_with_names(formula, COLUMNS) == "c2*x**2 + c3*x + c4"


def test_parameter_signs_print_as_operators():
    formula = replace_parameter_values(
        erase_parameter_names(parse_formula("a*x + b", COLUMNS)), [-2.5, 0.123456]
    )
    assert format_with_values(formula, 4) == "0.1235 - 2.5*x"


def test_sympy_cube_root_is_real():
    assert to_sympy(parse_formula("cbrt(x)", COLUMNS)).subs("x", -8).doit() == -2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__import__('os').getcwd()", "cannot contain"),
        ("x.real", "cannot contain"),
        ("x[0]", "cannot contain"),
        ("sine(x)", "Did you mean 'sin"),
        ("2 x", "write * for every product"),
        ("min(x)", "takes 2 arguments"),
        ("x//2", "made of numbers"),
        ("x/0", "not real"),
        ("9**9**9", "not within 1e-308 to 1e308"),
        ("1e-999*x", "not within"),
        ("1e-200*x*1e-200", "not within"),
        ("(x/1000)**200", "not within"),
        ("a*x² + b*x", "write x^2"),
        ("a*\N{GREEK SMALL LETTER MU} + x", "only looks like"),
        ("2(x + 1)", "write * before the bracket"),
        ("`T (C)`", "Did you mean 'T (°C)'"),
        ("sin(" * 60 + "x" + ")" * 60, "nested"),
        ("x+" * 9000 + "x", "limit"),
        ("", "Cannot read"),
    ],
)
def test_invalid_text_raises_input_error(source, message):
    with pytest.raises(pg.InputError) as error:
        parse_formula(source, COLUMNS)
    assert message in str(error.value)


def test_grammar_formulas_name_no_parameter_after_a_column():
    grammar = pg.Grammar.arithmetic(["T", "c1"])
    formulas = [*grammar.enumerate(max_size=3), *grammar.sample(10, seed=0)]
    assert "c2*T" in map(str, formulas)
    assert [parse_formula(str(formula), grammar.names).variables for formula in formulas] == [
        formula.variables for formula in formulas
    ]


@pytest.mark.parametrize("source", ["a/(8.314*x)", "a*x/1.602e-19", "0.12*a*x", "a*x**(1/2.303)"])
def test_decimal_stays_in_its_numerator_or_denominator(source):
    assert str(parse_formula(source, ["x"])) == source
