"""Serializes formulas as plain data for JSON. Unlike text, this records which numbers are free.

A formula is a list of terms, and a term is [coefficient, factor, ...]. A free number is {"free": value}.
"""

import math
from typing import Any

from probgram.expression.constructors import (
    make_call,
    make_named_parameter,
    make_power,
    make_product,
    make_sum,
    make_term,
    make_variable,
    rebuild_factor,
)
from probgram.expression.operators import OPERATORS, is_user_defined
from probgram.expression.tree import (
    BRACKET,
    MAX_NESTING_DEPTH,
    NAMED_PARAMETER,
    VARIABLE,
    Factor,
    Formula,
    Free,
    NamedPrior,
    Term,
)


def serialize_formula(formula: Formula) -> list[list[Any]]:
    return [
        [_serialize_number(summand.coefficient), *map(_serialize_factor, summand.factors)]
        for summand in formula.terms
    ]


def deserialize_formula(terms: Any, depth: int = 0) -> Formula:
    """Raise ValueError, TypeError or ArithmeticError for data that `serialize_formula` cannot produce."""
    if depth > 2 * MAX_NESTING_DEPTH:
        raise ValueError("a formula is nested too deeply")
    return make_sum(
        make_product(
            make_term(_deserialize_number(coefficient)),
            *(_deserialize_factor(factor, depth + 1) for factor in factors),
        )
        for coefficient, *factors in terms
    )


def _serialize_number(number: float) -> Any:
    return {"free": float(number)} if type(number) is Free else number


def _serialize_factor(factor: Factor) -> dict[str, Any]:
    serialized: dict[str, Any]
    if factor.kind == VARIABLE:
        serialized = {"column": factor.name}
    elif factor.kind == NAMED_PARAMETER:
        serialized = {"constant": factor.name, "value": factor.value}
        if factor.prior:
            serialized["prior"] = [*factor.prior[:-1]]  # without the argument, which the formula holds
    elif factor.kind == BRACKET:
        serialized = {"bracket": serialize_formula(factor.args[0])}
    else:
        serialized = {
            "function": factor.name,
            "of": [serialize_formula(argument) for argument in factor.args],
        }
    return serialized | {"power": _serialize_number(factor.power)}


def _deserialize_number(serialized: Any) -> float:
    match serialized:
        case float() | int() if math.isfinite(serialized):
            return float(serialized)
        case {"free": float() | int() as value}:
            return Free(_deserialize_number(value))
    raise ValueError("a number in a formula is missing")


def _deserialize_prior(center: Any, scale: Any, is_positive: Any, title: Any, role: Any) -> NamedPrior:
    if float(scale) <= 0:
        raise ValueError("a prior's scale is not above zero")
    return NamedPrior(_deserialize_number(center), float(scale), bool(is_positive), str(title), str(role))


def _deserialize_factor(serialized: Any, depth: int) -> Term:
    match serialized:
        case {"column": str(name), "power": power}:
            return rebuild_factor(make_variable(name), (), _deserialize_number(power))
        case {"constant": str(name), "value": value, "power": power}:
            prior = _deserialize_prior(*serialized["prior"]) if "prior" in serialized else None
            parameter = make_named_parameter(name, float(_deserialize_number(value)), prior)
            return rebuild_factor(parameter, (), _deserialize_number(power))
        case {"bracket": terms, "power": power}:
            return make_power(deserialize_formula(terms, depth), _deserialize_number(power))
        case {"function": str(name), "of": list(args), "power": power}:
            if (name in OPERATORS or is_user_defined(name)) and len(args) == OPERATORS[name].arity:
                return make_call(
                    name,
                    *(deserialize_formula(argument, depth) for argument in args),
                    power=_deserialize_number(power),
                )
    raise ValueError("a formula has a part of no known kind")
