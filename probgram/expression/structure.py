"""Structure classes: formulas that differ only in which coefficients are fixed, or in a freed exponent.

`x`, `x**2` and `1/x` are three classes.
"""

from collections.abc import Sequence

from probgram.data.columns import Floats
from probgram.expression.tree import BRACKET, Formula, Free, Term, is_fixed_at

# The structure without its numbers, and then its exponents in order, with None for a free one.
type StructureKey = tuple[str, tuple[float | None, ...]]


def group_by_structure(
    formulas: Sequence[Formula], probabilities: Sequence[float] | Floats
) -> list[list[int]]:
    """Group the indices of `formulas`, the most probable class first. Each joins its first match."""
    keys: list[StructureKey] = []
    classes: list[list[int]] = []
    for index, formula in enumerate(formulas):
        key = get_structure_key(formula)
        match = next((i for i, other in enumerate(keys) if have_same_structure(other, key)), None)
        if match is None:
            keys.append(key)
            classes.append([index])
            continue
        # Once a fixed exponent has joined x**c, no other may: that would put x and x**2 in one class.
        exponents = tuple(
            new if old is None else old for old, new in zip(keys[match][1], key[1], strict=True)
        )
        keys[match] = key[0], exponents
        classes[match].append(index)
    return sorted(classes, key=lambda members: -sum(probabilities[index] for index in members))


def have_same_structure(first: StructureKey, second: StructureKey) -> bool:
    if first[0] != second[0]:
        return False
    return all(None in pair or pair[0] == pair[1] for pair in zip(first[1], second[1], strict=True))


def get_structure_key(formula: Formula) -> StructureKey:
    return _join_keys([_get_term_key(part) for part in _list_summands(formula)], "+")


def _list_summands(formula: Formula) -> list[Term]:
    """List the terms, with c*(x + y) opened: it is c*x + c*y with a fixed ratio."""
    summands = []
    for part in formula.terms:
        factors = part.factors
        is_scaled_sum = len(factors) == 1 and factors[0].kind == BRACKET and is_fixed_at(factors[0].power, 1)
        summands += _list_summands(factors[0].args[0]) if is_scaled_sum else [part]
    return summands


def _get_term_key(part: Term) -> StructureKey:
    keys = []
    for factor in part.factors:
        inner, exponents = _join_keys([get_structure_key(argument) for argument in factor.args], ",")
        power = None if type(factor.power) is Free else factor.power
        keys.append((f"{factor.name!r}({inner})", (*exponents, power)))
    return _join_keys(keys, "*")


def _join_keys(keys: list[StructureKey], operator: str) -> StructureKey:
    keys.sort(key=lambda key: key[0])
    return operator.join(text for text, _ in keys), tuple(power for _, powers in keys for power in powers)
