"""A system's equations as the user wrote them: one of any order for each variable."""

from collections.abc import Mapping
from dataclasses import dataclass

lazy from sympy import Expr

from probgram.expression.latex import LatexPrinter, format_latex_name, make_parameter_formatter
from probgram.expression.parameters import get_named_parameters
from probgram.expression.printing import TextPrinter, extract_signs, format_decimal, quote_name
from probgram.expression.rounding import DEFAULT_DIGITS
from probgram.expression.tree import VARIABLE, Factor, Formula
from probgram.ode.system import PRIME, System
lazy from probgram.export.symbolic import to_sympy


@dataclass(frozen=True, eq=False, repr=False)
class RightSide:
    """The right-hand side of one differential equation. `str()` shows the constants' values.

    Attributes
    ----------
    name : str
        The variable whose derivative it is.
    order : int
        The order of that derivative.
    """

    name: str
    order: int
    formula: Formula
    time_name: str
    derivatives: Mapping[str, tuple[str, int]]  # the variable and the order of each state such as x'
    rounding_errors: Mapping[str, float]  # by constant

    @property
    def form(self) -> str:
        """The text with a name for each constant."""
        printer = _StatePrinter(format_decimal, uses_names=True, derivatives=self.derivatives)
        return printer.format_sum(self.formula)

    @property
    def left_side(self) -> str:
        return format_derivative(self.name, self.order)

    def sympy(self) -> Expr:
        """Convert the right-hand side to a SymPy expression, with the constants' values in full precision.

        Returns
        -------
        sympy.Expr
            Each state and column is a plain `sympy.Symbol`, and the derivative of `x` is `Symbol("x'")`.
        """
        return to_sympy(self.formula)

    def latex(self) -> str:
        """Format the right-hand side as LaTeX, with each constant rounded to its uncertainty.

        Returns
        -------
        str
        """
        errors = [self.rounding_errors[name] for name in get_named_parameters(self.formula)]
        printer = _LatexStatePrinter(
            make_parameter_formatter(self.formula, errors), derivatives=self.derivatives
        )
        return printer.format_sum(extract_signs(self.formula))

    def format_latex_equation(self, relation: str = "=") -> str:
        power = f"^{{{self.order}}}" if self.order > 1 else ""
        name, time = (
            rf"d{power}\,{format_latex_name(self.name)}",
            format_latex_name(self.time_name),
        )
        return rf"\frac{{{name}}}{{d\,{time}{power}}} {relation} {self.latex()}"

    def __str__(self) -> str:
        printer = _StatePrinter(
            lambda value: format_decimal(value, DEFAULT_DIGITS), derivatives=self.derivatives
        )
        return printer.format_sum(extract_signs(self.formula))

    def __repr__(self) -> str:
        return f"<RightSide {self.left_side} = {self}>"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.format_latex_equation()}$"


def make_right_sides(
    system: System, time_name: str, rounding_errors: Mapping[str, float]
) -> dict[str, RightSide]:
    """Undo the reduction to first order, in which the state after x is x'."""
    derivatives = find_derivative_states(system)
    right_sides = {}
    for state, formula in zip(system.states, system.formulas, strict=True):
        name, order = derivatives.get(state, (state, 0))
        right_sides[name] = RightSide(name, order + 1, formula, time_name, derivatives, rounding_errors)
    return right_sides


def find_derivative_states(system: System) -> dict[str, tuple[str, int]]:
    """Map each state that is the derivative of another to its variable and its order."""
    derivatives: dict[str, tuple[str, int]] = {}
    for state, following, formula in zip(system.states, system.states[1:], system.formulas, strict=False):
        if following == state + PRIME and formula.size == 1 and formula.variables == {following}:
            name, order = derivatives.get(state, (state, 0))
            derivatives[following] = name, order + 1
    return derivatives


def format_derivative(name: str, order: int) -> str:
    return quote_name(name) + PRIME * order


@dataclass(frozen=True, kw_only=True)
class _StatePrinter(TextPrinter):
    derivatives: Mapping[str, tuple[str, int]]

    def format_base(self, factor: Factor) -> str:
        if factor.kind == VARIABLE and factor.name in self.derivatives:
            return format_derivative(*self.derivatives[factor.name])
        return super().format_base(factor)


@dataclass(frozen=True, kw_only=True)
class _LatexStatePrinter(LatexPrinter):
    derivatives: Mapping[str, tuple[str, int]]

    def format_base(self, factor: Factor) -> str:
        if factor.kind == VARIABLE and factor.name in self.derivatives:
            name, order = self.derivatives[factor.name]
            return rf"\{'d' * order}ot{{{format_latex_name(name)}}}"
        return super().format_base(factor)
