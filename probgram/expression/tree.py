"""The nodes of a formula: a sum of terms, each a coefficient times factors, each a base to a power.

Nodes are immutable, and equal when their keys are. A key ignores the values of fitted parameters.
Create nodes with `probgram.expression.constructors`, which keep them canonical.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

VARIABLE, NAMED_PARAMETER, CALL, BRACKET = range(4)
MAX_NESTING_DEPTH = 50  # levels of brackets and calls; every traversal is recursive

# These characters occur in a key only where it has a free number, a named parameter or a variable.
FREE_MARK = "?"
NAMED_PARAMETER_MARK = "$"
VARIABLE_MARK = "@"


class Free(float):
    """A coefficient or exponent that is fitted; a plain float is fixed. Arithmetic keeps it free."""

    __slots__ = ()

    def __add__(self, other: float) -> Free:
        return Free(float(self) + float(other))

    def __mul__(self, other: float) -> Free:
        return Free(float(self) * float(other))

    def __truediv__(self, other: float) -> Free:
        return Free(float(self) / float(other))

    def __neg__(self) -> Free:
        return Free(-float(self))

    __radd__ = __add__
    __rmul__ = __mul__


class NamedPrior(NamedTuple):
    """The Cauchy prior of a standard curve's parameter.

    The parser leaves `scale` NaN, for `fitting.curve_priors` to set from `role`, `argument` and the data.
    Where it stays NaN, the parameter's position in the formula sets the prior, as for any other.
    """

    center: float
    scale: float
    is_positive: bool = False
    curve_title: str = ""
    role: str = ""
    argument: Formula | None = None


class Factor(NamedTuple):
    key: str
    base: str  # the key without the power
    kind: int
    name: str  # of the variable, named parameter or operator
    args: tuple[Formula, ...]  # a call's arguments, or a bracket's content
    power: float
    value: float = 0.0  # of a named parameter
    prior: NamedPrior | None = None  # of a named parameter

    @property
    def function(self) -> str:
        """The operator's name if this is a call, else "". A column or a parameter may have the same name."""
        return self.name if self.kind == CALL else ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and self.key == other.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)


class Term(NamedTuple):
    key: str
    shape: str  # the key without the coefficient
    coefficient: float
    factors: tuple[Factor, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.key == other.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)


class Formula(NamedTuple):
    """A sum of terms. `str(formula)` is text that the parser reads back, with a name for each parameter."""

    key: str
    terms: tuple[Term, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.key == other.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<Formula {self}>"

    def iter_factors(self) -> Iterator[Factor]:
        """Yield the factors at every depth, in preorder."""
        for term in self.terms:
            for factor in term.factors:
                yield factor
                for argument in factor.args:
                    yield from argument.iter_factors()

    def replace_factors(self, replace: Callable[[Factor], Factor]) -> Formula:
        """Apply `replace` to each factor, innermost first. Keys are not updated: only print the result."""

        def visit_factor(factor: Factor) -> Factor:
            return replace(factor._replace(args=tuple(arg.replace_factors(replace) for arg in factor.args)))

        terms = [term._replace(factors=tuple(map(visit_factor, term.factors))) for term in self.terms]
        return Formula(self.key, tuple(terms))

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(factor.name for factor in self.iter_factors() if factor.kind == VARIABLE)

    @property
    def depth(self) -> int:
        """The nesting depth of its brackets and calls."""
        arguments = [argument for term in self.terms for factor in term.factors for argument in factor.args]
        return max([1 + argument.depth for argument in arguments], default=0)

    @property
    def is_too_deep(self) -> bool:
        return self.key.count("(") > MAX_NESTING_DEPTH and self.depth > MAX_NESTING_DEPTH

    @property
    def size(self) -> int:
        """The number of variables, constants, operators and functions, as printed. Brackets do not count."""
        if not self.terms:
            return 1
        has_leading_minus = all(term.factors and is_fixed_at(term.coefficient, -1) for term in self.terms)
        return sum(map(_count_symbols, self.terms)) + len(self.terms) - (0 if has_leading_minus else 1)


def is_fixed_at(number: float, value: float) -> bool:
    return number == value and type(number) is not Free


def is_fixed_integer(number: float) -> bool:
    return type(number) is not Free and number.is_integer()


def is_divisor(factor: Factor) -> bool:
    """Whether `factor` is printed in the denominator."""
    return factor.power < 0 and type(factor.power) is not Free


def _count_symbols(term: Term) -> int:
    is_unit = type(term.coefficient) is not Free and abs(term.coefficient) == 1
    count = -1 if is_unit and not all(map(is_divisor, term.factors)) else 1
    for factor in term.factors:
        count += (1 if factor.kind == BRACKET else 2) + sum(argument.size for argument in factor.args)
        count += 2 if type(factor.power) is Free else {1.0: 0, 0.5: 1}.get(abs(factor.power), 2)
    return count
