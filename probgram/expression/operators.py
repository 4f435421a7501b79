"""The operator table: all that is known about each function, apart from its entry in the kernels.

Powers, and so square roots, are part of the tree itself.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from probgram.expression.tree import Formula
from probgram.runtime.errors import InputError, make_unknown_name_error

ODD = -1
EVEN = 1
# Unnormalized prior weights in the scientific grammar. The common one is for the functions that solve
# linear differential equations or invert a solution, and for those that a user has to request.
COMMON_WEIGHT = 6.0
RARE_WEIGHT = 1.0


@dataclass(frozen=True, slots=True)
class Operator:
    """A function that formulas can call.

    Attributes
    ----------
    name
        Its name in formulas. For a user-defined operator, the whole definition.
    evaluate
        Its value at scalar arguments.
    differentiate
        Its derivative at scalar arguments, as a tuple if there are several: the reference for the kernels.
        None for a user-defined operator, which the kernels differentiate through `body`.
    weight
        Its unnormalized prior weight in the scientific grammar. 0 if no grammar offers it.
    parity
        ODD, EVEN or 0.
    period
        0 if it is not periodic.
    degree
        The k for which f(s*u) = s**k*f(u) for all s > 0. 0 if it is not homogeneous.
    domain
        The bounds of the interval on which it is defined.
    is_logarithm
        Whether scaling its argument only shifts its value.
    is_trigonometric
        Whether it is a circular or hyperbolic function, whose powers are typeset like sin^2(u).
    aliases
        Other names that the parser accepts.
    exports
        Its name in "numpy" (and JAX), "c", "spreadsheet", "sympy" and "latex", where that differs from
        `name`. A template with `{0}` for the argument stands for the whole call.
    parameters, body
        The argument names and the formula of a user-defined operator.
    """

    name: str
    evaluate: Callable[..., float]
    differentiate: Callable[..., float | tuple[float, ...]] | None
    _: KW_ONLY
    weight: float = COMMON_WEIGHT
    is_default: bool = True
    arity: int = 1
    parity: int = 0
    period: float = 0.0
    degree: float = 0.0
    domain: tuple[float, float] = (-math.inf, math.inf)
    is_logarithm: bool = False
    is_trigonometric: bool = False
    aliases: tuple[str, ...] = ()
    exports: Mapping[str, str] = field(default_factory=dict, compare=False)
    parameters: tuple[str, ...] = ()
    body: Formula | None = None

    @property
    def is_homogeneous(self) -> bool:
        return self.degree != 0

    def get_export_name(self, target: str) -> str:
        return self.exports.get(target, self.name)

    def format_call(self, target: str, arguments: Sequence[str]) -> str:
        """Format a call in the programming language `target`, without any module prefix."""
        name = self.get_export_name(target)
        return name.format(*arguments) if "{0}" in name else f"{name}({', '.join(arguments)})"


class OperatorTable(dict[str, Operator]):
    """The built-in operators by name. Indexing with a user's definition parses it, and stores nothing."""

    parse_definition: Callable[[str], Operator]

    def __missing__(self, definition: str) -> Operator:
        return self.parse_definition(definition)


# fmt: off
_BUILT_IN = (
    Operator("exp", math.exp, math.exp),
    Operator("log", math.log, lambda u: 1 / u, domain=(0, math.inf), is_logarithm=True,
             aliases=("ln",), exports={"spreadsheet": "LN", "latex": r"\ln"}),
    Operator("sin", math.sin, math.cos, parity=ODD, period=math.tau, is_trigonometric=True),
    Operator("cos", math.cos, lambda u: -math.sin(u), parity=EVEN, period=math.tau, is_trigonometric=True),
    Operator("tan", math.tan, lambda u: math.cos(u) ** -2, weight=RARE_WEIGHT, parity=ODD, period=math.pi,
             is_trigonometric=True),
    Operator("tanh", math.tanh, lambda u: math.cosh(u) ** -2, weight=RARE_WEIGHT, parity=ODD,
             is_trigonometric=True),
    Operator("asin", math.asin, lambda u: (1 - u * u) ** -0.5, weight=RARE_WEIGHT, parity=ODD, domain=(-1, 1),
             aliases=("arcsin",), exports={"numpy": "arcsin", "latex": r"\arcsin"}),
    Operator("acos", math.acos, lambda u: -((1 - u * u) ** -0.5), weight=RARE_WEIGHT, domain=(-1, 1),
             aliases=("arccos",), exports={"numpy": "arccos", "latex": r"\arccos"}),
    Operator("atan", math.atan, lambda u: 1 / (1 + u * u), weight=RARE_WEIGHT, parity=ODD,
             aliases=("arctan",), exports={"numpy": "arctan", "latex": r"\arctan"}),
    Operator("abs", abs, lambda u: math.copysign(1, u), weight=RARE_WEIGHT, parity=EVEN, degree=1,
             aliases=("Abs",), exports={"c": "fabs", "sympy": "Abs", "latex": r"\left|{0}\right|"}),
    Operator("cbrt", math.cbrt, lambda u: math.cbrt(u) / (3 * u), weight=RARE_WEIGHT, parity=ODD,
             degree=1 / 3,
             exports={"spreadsheet": "(SIGN({0})*POWER(ABS({0}), 1/3))", "latex": r"\sqrt[3]{{{0}}}"}),
    Operator("sinh", math.sinh, math.cosh, is_default=False, parity=ODD, is_trigonometric=True),
    Operator("cosh", math.cosh, math.sinh, is_default=False, parity=EVEN, is_trigonometric=True),
    Operator("erf", math.erf, lambda u: 2 / math.sqrt(math.pi) * math.exp(-u * u), is_default=False,
             parity=ODD,
             exports={"numpy": "vectorize(math.erf, otypes=[float])({0})", "latex": r"\operatorname{erf}"}),
    # C's fmin and fmax ignore NaN, so exported code defines its own `minimum` and `maximum`.
    Operator("min", min, lambda u, v: (float(u <= v), float(u > v)), is_default=False, arity=2, degree=1,
             aliases=("Min",), exports={"numpy": "minimum", "c": "minimum", "sympy": "Min"}),
    Operator("max", max, lambda u, v: (float(u >= v), float(u < v)), is_default=False, arity=2, degree=1,
             aliases=("Max",), exports={"numpy": "maximum", "c": "maximum", "sympy": "Max"}),
    # A switch's threshold is a fixed number, as nothing can be fitted through a slope of zero.
    Operator("heaviside", lambda u: ((u > 0) + (u >= 0)) / 2, lambda u: 0.0, weight=0, is_default=False,
             exports={"numpy": "heaviside({0}, 0.5)", "spreadsheet": "((1 + SIGN({0}))/2)",
                      "latex": r"\operatorname{H}"}),
    # These two only preserve a user's formula as it was written.
    Operator("log10", math.log10, lambda u: 1 / (u * math.log(10)), weight=0, is_default=False,
             domain=(0, math.inf), is_logarithm=True, exports={"latex": r"\log_{10}"}),
    Operator("pow", math.pow, lambda u, v: (v * u ** (v - 1), u**v * math.log(u)), weight=0, is_default=False,
             arity=2, exports={"numpy": "float_power", "spreadsheet": "POWER"}),
)
# fmt: on

OPERATORS = OperatorTable({operator.name: operator for operator in _BUILT_IN})
DEFAULT_FUNCTIONS = tuple(operator.name for operator in _BUILT_IN if operator.is_default)
OPERATOR_ALIASES = {alias: operator.name for operator in _BUILT_IN for alias in operator.aliases}


def is_user_defined(name: str) -> bool:
    return "=" in name


def get_call_name(name: str) -> str:
    """Return the name by which text calls an operator: `hill` for `hill(u) = u/(1 + u)`."""
    return name.partition("(")[0]


def select_operators(names: Iterable[str] | None) -> tuple[str, ...]:
    """Resolve the `functions=` option to operator names, in the table's order and then the user's own.

    "default" stands for the default operators, which are also implied if `names` holds only definitions.
    """
    if names is None:
        return DEFAULT_FUNCTIONS
    requested = [names] if isinstance(names, str) else list(names)
    definitions = [name for name in requested if isinstance(name, str) and is_user_defined(name)]
    user_defined = tuple(dict.fromkeys(OPERATORS[definition].name for definition in definitions))
    if len(set(map(get_call_name, user_defined))) < len(user_defined):
        raise InputError("Two of your functions have one name. Rename one of them.")
    built_in = [name for name in requested if name not in definitions]
    if user_defined and not built_in:
        built_in = ["default"]
    available = [name for name, operator in OPERATORS.items() if operator.weight]
    selected: set[str] = set()
    for alias in built_in:
        name = OPERATOR_ALIASES.get(alias, alias)
        if name not in (*available, "default", "sqrt"):
            raise make_unknown_name_error("function", alias, [*available, "default"])
        selected.update(DEFAULT_FUNCTIONS if name == "default" else [name])
    return tuple(name for name in available if name in selected) + user_defined
