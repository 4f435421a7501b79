"""Equations as LaTeX, and as pictures that need no fonts, scripts or network."""

import re

import numpy as np
lazy import ziamath

from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.export.page import Html, render_tag
from probgram.expression.latex import format_latex, format_latex_name
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import quote_name

# Rounding to two digits of this many errors moves the curve by at most a quarter of its own error.
MAX_ERROR_RATIO = 5.0
MAX_TYPESET_LENGTH = 160  # characters; more do not fit across a page
MAX_LAYOUT_COST = 350  # about a tenth of a second
MAX_HEADLINE_LAYOUT_COST = 1750
_SIMPLE_NAME = re.compile(r"\\mathrm\{((?:[\w()/.]|\\[_ ])+)\}")


def format_latex_expression(equation: FittedFormula) -> str:
    """Format the right-hand side, with each parameter rounded to its uncertainty."""
    return format_latex(equation.display_formula, compute_rounding_errors(equation))


def compute_rounding_errors(equation: FittedFormula) -> list[float]:
    """Compute the error to which each parameter of `display_formula` is rounded.

    Strongly correlated parameters keep the digits of their conditional errors, or the curve would move.
    """
    fit = equation.fit
    with np.errstate(all="ignore"):
        conditional_errors = fit.unbiased_sigma * fit.parameter_units / np.sqrt(np.diag(fit.normal_matrix))
    errors = np.fmin(fit.errors, MAX_ERROR_RATIO * conditional_errors).tolist()
    if equation.candidate.law:
        by_name = dict(zip(get_named_parameters(equation.formula), errors, strict=True))
        errors = [by_name[name] for name in get_named_parameters(equation.display_formula)]
    return errors


def format_latex_equation(equation: FittedFormula) -> str:
    return f"{format_latex_name(equation.evidence.data.target)} = {format_latex_expression(equation)}"


def typeset_equation(equation: FittedFormula, size: int, includes_target: bool = False) -> Html:
    """Render the equation as SVG outlines, `size` pixels to the em. A long one stays text."""
    text = f"{quote_name(equation.evidence.data.target)} = {equation}" if includes_target else str(equation)
    source = format_latex_equation(equation) if includes_target else format_latex_expression(equation)
    return typeset_latex(source, text, size, MAX_HEADLINE_LAYOUT_COST if includes_target else MAX_LAYOUT_COST)


def typeset_latex(source: str, text: str, size: int, max_cost: int) -> Html:
    """Render `source` as SVG outlines, or else show `text` if it is long or its layout costs too much."""
    # ziamath spaces the letters of \mathrm like a product, and reads \text as it stands.
    source = _SIMPLE_NAME.sub(lambda name: "\\text{" + name[1].replace("\\", "") + "}", source)
    if len(text) > MAX_TYPESET_LENGTH or _estimate_layout_cost(source) > max_cost:
        return render_tag("code", text)
    svg = ziamath.Latex(source, size=size, color="currentColor").svg()
    return render_tag("span", Html(svg), class_="maths", role="img", title=text)


def _estimate_layout_cost(source: str) -> int:
    """ziamath lays out each row twice, so its time doubles with each level of nesting."""
    cost = depth = 0
    for token in re.findall(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|\\?\S", source):
        depth += (token in ("{", r"\left")) - (token in ("}", r"\right"))
        cost += 2**depth
    return cost
