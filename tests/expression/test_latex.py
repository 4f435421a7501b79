import shutil
import subprocess

import pytest

from probgram.expression.latex import format_latex, format_latex_name
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.parser import parse_formula

UNSAFE_NAMES = [
    "<script>",
    "=1+1",
    r"x_{\input}",
    "*/",
    "T (°C)",
    "yield %",
    "a$b#c&d",
    "^~",
    "µ²",
    "Δt",
    "é",
    "a\nb",
]
EXPECTED_LATEX = {
    "m*v/sqrt(1 - v**2/c**2)": r"\frac{m \, v}{\sqrt{1 - \frac{v^{2}}{c^{2}}}}",
    "m*v/(2*pi*c)": r"\frac{m \, v}{2 \, \pi \, c}",
    "3*v**2 - 2*v + 1": r"3 \, v^{2} - 2 \, v + 1",
    "m/(1 + v)": r"\frac{m}{1 + v}",
    "1/((1 + c)*(1 + v))": r"\frac{1}{\left(1 + c\right) \, \left(1 + v\right)}",
    "v**(3/2) + 1e-30*m": r"v^{3/2} + 1 \times 10^{-30} \, m",
    "sin(v)**2": r"\sin^{2}\left(v\right)",
    "log(v)**2": r"\left(\ln\left(v\right)\right)^{2}",
    "2**v": "2^{v}",
    "(m + v)**c": r"\left(m + v\right)^{c}",
    "abs(v)*cbrt(m)": r"\left|v\right| \, \sqrt[3]{m}",
}


@pytest.mark.parametrize("text", EXPECTED_LATEX)
def test_formula_is_typeset_in_conventional_notation(text):
    assert format_latex(parse_formula(text, "mvc")) == EXPECTED_LATEX[text]


def test_parameters_are_rounded_to_their_uncertainties():
    formula = replace_parameter_values(parse_formula("a*x/(b + x)", "x"), [6.67408e-11, 2.5])
    assert format_latex(formula, [1.5e-13, 0.012]) == r"\frac{6.674 \times 10^{-11} \, x}{2.500 + x}"


def test_multiword_name_is_bracketed():
    assert format_latex(parse_formula("`T (K)`**2", ["T (K)"])) == r"\left[\mathrm{T\ (K)}\right]^{2}"


def test_negative_parameter_prints_as_subtraction():
    formula = replace_parameter_values(parse_formula("x + a*exp(-k*x)", "x"), [-2.0, -3.0])
    assert format_latex(formula) == r"x - 2 \, \exp\left(3 \, x\right)"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("x12", "x_{12}"),
        ("lambda", r"\lambda"),
        ("v_max", r"v_{\mathrm{max}}"),
        ("semi_axis", r"\mathrm{semi\_axis}"),
        ("input", r"\mathrm{input}"),
        (r"x_{\input}", r"\mathrm{x\_\{\backslash input\}}"),
    ],
)
def test_name_is_a_symbol_or_escaped_text(name, expected):
    assert format_latex_name(name) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_output_compiles_with_pdflatex(tmp_path):
    lines = "\n".join(rf"\[ {line}^{{}} \]" for line in map(format_latex_name, UNSAFE_NAMES))
    lines += "\n".join(rf"\[ {format_latex(parse_formula(text, 'mvc'))} \]" for text in EXPECTED_LATEX)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{lines}\end{{document}}"
    (tmp_path / "page.tex").write_text(source, encoding="utf-8")
    result = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "page.tex"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stdout[-1000:]
