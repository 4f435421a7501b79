"""Constructors that build a formula from nodes exactly as given, or raise `InvalidProposal`.

The usual constructors merge and rewrite, so many derivations give one formula. A chain accepts only the
one that they leave unchanged. Each edit then has exactly one inverse, and a Hastings ratio in closed form.
"""

import math
from collections.abc import Sequence

from probgram.expression.constructors import (
    UNDEFINED_ERRORS,
    make_call,
    make_power,
    make_sum,
    make_term,
    make_variable,
)
from probgram.expression.tree import CALL, VARIABLE, VARIABLE_MARK, Factor, Formula, Free, Term, is_fixed_at

type Base = tuple[int, str]  # a factor's kind and name
type Node = Formula | Term | Factor


class InvalidProposal(Exception):
    """The move does not apply, or its result is not a canonical formula. It counts as a rejection."""


def make_unmerged_sum(terms: Sequence[Term]) -> Formula:
    formula = make_sum(terms)
    if _sort_keys(formula.terms) != _sort_keys(terms):
        raise InvalidProposal
    return formula


def make_unmerged_term(coefficient: float, factors: Sequence[Factor]) -> Term:
    try:
        term = make_term(coefficient, factors)
    except UNDEFINED_ERRORS:
        raise InvalidProposal from None
    if len(factors) > 1 and _sort_keys(term.factors) != _sort_keys(factors):
        raise InvalidProposal
    return term


def make_factor(base: Base, args: Sequence[Formula], power: float) -> Factor:
    kind, name = base
    if kind == VARIABLE:
        return make_variable(name, power)
    if not all(argument.terms for argument in args) or not any(VARIABLE_MARK in arg.key for arg in args):
        raise InvalidProposal
    try:
        term = make_call(name, *args, power=power) if kind == CALL else make_power(args[0], power)
    except UNDEFINED_ERRORS:
        raise InvalidProposal from None
    if len(term.factors) != 1 or not is_fixed_at(term.coefficient, 1):
        raise InvalidProposal
    factor = term.factors[0]
    is_same_power = type(factor.power) is Free if type(power) is Free else is_fixed_at(factor.power, power)
    if get_base(factor) != base or not is_same_power or _sort_keys(factor.args) != _sort_keys(args):
        raise InvalidProposal
    return factor


def get_base(factor: Factor) -> Base:
    return factor.kind, factor.name


def count_copies(nodes: Sequence[Node], node: Node) -> int:
    """Nodes with free parameters can repeat, as in x**c1 + x**c2. Selecting either gives the same edit."""
    return [other.key for other in nodes].count(node.key)


def compute_log_permutations(nodes: Sequence[Node]) -> float:
    """Compute the log of the number of distinct orders in which `nodes` could have been sampled."""
    if len(nodes) < 2:
        return 0.0
    keys = _sort_keys(nodes)
    return math.lgamma(len(keys) + 1) - sum(math.lgamma(keys.count(key) + 1) for key in sorted(set(keys)))


def _sort_keys(nodes: Sequence[Node]) -> list[str]:
    return sorted([node.key for node in nodes])
