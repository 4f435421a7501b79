"""User-defined operators, such as `hill(u) = u**2/(1 + u**2)`.

In a formula, such an operator's name is its whole definition. It therefore reaches workers and saved
files with the formula, and needs no registration.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from probgram.expression.constructors import make_power, make_sum, make_term, rebuild_factor, to_number
from probgram.expression.operators import OPERATOR_ALIASES, OPERATORS, Operator, is_user_defined
from probgram.expression.parameters import get_named_parameters, map_factors
from probgram.expression.parser import parse_formula
from probgram.expression.printing import format_with_values
from probgram.expression.tree import BRACKET, CALL, MAX_NESTING_DEPTH, VARIABLE, Factor, Formula, Term
from probgram.runtime.errors import InputError

MAX_ARITY = 3
MAX_INLINED_NAMES = 5000  # occurrences of variables and named parameters in an exported formula
_IDENTIFIER = "[A-Za-z][A-Za-z0-9_]{0,59}"
_DEFINITION = re.compile(
    rf"\s*({_IDENTIFIER})\s*\(\s*({_IDENTIFIER}(?:\s*,\s*{_IDENTIFIER})*)\s*\)\s*=(.*)", re.DOTALL
)


@lru_cache(maxsize=256)
def parse_definition(definition: str) -> Operator:
    """Parse `definition` into an operator, whose `name` is the definition in canonical form."""
    match = _DEFINITION.fullmatch(definition)
    if not match:
        raise InputError(
            f"Cannot read the function {definition[:60]!r}. Define it like 'hill(u) = u/(1 + u)'."
        )
    name = match[1]
    if name in (*OPERATORS, *OPERATOR_ALIASES, "sqrt"):
        raise InputError(f"There is already a function {name!r}. Give yours another name.")
    parameters = tuple(re.split(r"\s*,\s*", match[2]))
    body = parse_formula(match[3], parameters)
    for unbound in get_named_parameters(body):
        raise InputError(
            f"{name} uses {unbound[:60]!r}, which is not among its arguments. Add it, or write a number."
        )
    if len(body.variables) < len(parameters) or len(parameters) > MAX_ARITY:
        raise InputError(f"{name} must use each of its arguments, and have at most {MAX_ARITY}.")

    def evaluate_body(*values: float) -> float:
        numbers = [make_sum([make_term(float(value))]) for value in values]
        result = to_number(substitute_variables(body, dict(zip(parameters, numbers, strict=True))))
        return math.nan if result is None else result

    canonical = f"{name}({', '.join(parameters)}) = {format_with_values(body)}"
    return Operator(
        canonical,
        evaluate_body,
        None,
        is_default=False,
        arity=len(parameters),
        parameters=parameters,
        body=body,
    )


def substitute_variables(formula: Formula, replacements: Mapping[str, Formula]) -> Formula:
    """Replace variables by formulas. Each copy of a free number becomes a separate parameter."""

    def substitute_factor(factor: Factor, args: Sequence[Formula]) -> Term:
        if factor.kind == VARIABLE and factor.name in replacements:
            return make_power(replacements[factor.name], factor.power)
        return rebuild_factor(factor, args, factor.power)

    return map_factors(formula, substitute_factor)


def list_definitions(formula: Formula) -> list[str]:
    return list(dict.fromkeys(f.name for f in formula.iter_factors() if is_user_defined(f.function)))


def inline_definitions(formula: Formula) -> Formula:
    """Replace calls of user-defined operators by their bodies, for export.

    Nothing is simplified, as that could enlarge the formula's domain, so the result is not canonical.
    """
    name_count, depth = _measure_inlined(formula, {})
    if name_count > MAX_INLINED_NAMES or depth > MAX_NESTING_DEPTH:
        raise InputError(
            f"Written out in full, this formula is over the limit of {MAX_INLINED_NAMES:,} names, or nested"
            f" over {MAX_NESTING_DEPTH} deep. Use its text or its predict()."
        )
    return formula.replace_factors(_inline_call)


def _inline_call(call: Factor) -> Factor:
    if call.kind != CALL or not (operator := OPERATORS[call.name]).body:
        return call

    def bind_argument(factor: Factor) -> Factor:
        if factor.kind != VARIABLE:
            return factor
        return factor._replace(
            kind=BRACKET, name="", args=(call.args[operator.parameters.index(factor.name)],)
        )

    return call._replace(kind=BRACKET, name="", args=(operator.body.replace_factors(bind_argument),))


def _measure_inlined(formula: Formula, arguments: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
    """Return the name count and depth after inlining, given those of the `arguments` by name."""
    extents = []
    for factor in (factor for summand in formula.terms for factor in summand.factors):
        inner = [_measure_inlined(argument, arguments) for argument in factor.args]
        operator = OPERATORS[factor.name] if factor.kind == CALL else None
        if not inner:
            extents.append(arguments.get(factor.name, (1, 0)))
        elif operator and operator.body:
            extents.append(
                _measure_inlined(operator.body, dict(zip(operator.parameters, inner, strict=True)))
            )
        else:
            # An export template may repeat its argument.
            copies = max([1, *(name.count("{0}") for name in operator.exports.values())]) if operator else 1
            extents.append((copies * sum(count for count, _ in inner), 1 + max(depth for _, depth in inner)))
    return sum(count for count, _ in extents), max((depth for _, depth in extents), default=0)
