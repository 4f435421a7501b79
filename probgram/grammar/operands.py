"""Inverts one operation: finds the operands from which it builds a given canonical formula."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from probgram.expression.constructors import (
    ONE,
    UNDEFINED_ERRORS,
    make_power,
    make_product,
    make_sum,
    make_term,
    rebuild_factor,
    replace_coefficient,
)
from probgram.expression.tree import Factor, Formula, Free, Term, is_fixed_integer
from probgram.grammar.rules import FREE_NUMBER, Rule, negate_terms, to_term

MAX_PERMUTED = 6  # terms or factors; of more, only the first or the last is split off
MAX_REPETITIONS = 100  # the largest n for which n*x is tried as a sum, and x**n as a product

Operands = tuple[Formula, ...]
Split = tuple[Term | None, Term | None]  # the parts of a term or factor in the left and right operands
_FREE_TERM = FREE_NUMBER.terms[0]


@lru_cache(maxsize=20_000)
def find_operands(operation: str, formula: Formula, leaves: tuple[Formula, ...]) -> list[Operands]:
    """Return the proposed operands that build `formula`. `leaves` are tried for parts that cancel (x/x)."""
    rule, matches = Rule("", operation, (), 1.0), []
    with contextlib.suppress(*UNDEFINED_ERRORS):
        for operands in _propose_operands(operation, formula, leaves):
            with contextlib.suppress(*UNDEFINED_ERRORS):
                if rule.apply(*operands) == formula:
                    matches.append(operands)
    return list(dict.fromkeys(matches))


def _propose_operands(operation: str, formula: Formula, leaves: Sequence[Formula]) -> Iterator[Operands]:
    if operation in ("add", "subtract", "multiply", "divide") and not formula.variables:
        yield from itertools.product(leaves, repeat=2)
    match operation:
        case "same" | "negate":
            yield from ((formula,), (make_sum(negate_terms(formula)),))
        case "add" | "subtract":
            for left, right in _combine_splits(list(map(_split_term, formula.terms))):
                if left and right:
                    yield (
                        make_sum(left),
                        make_sum(right if operation == "add" else negate_terms(make_sum(right))),
                    )
        case "multiply" | "divide":
            for first, second in _factorize_term(to_term(formula)):
                other = make_sum([second])
                yield (
                    make_sum([first]),
                    other if operation == "multiply" else make_sum([make_power(other, -1.0)]),
                )
        case "pow":
            yield from _propose_powers(formula, leaves)
    for factor in to_term(formula).factors:
        if factor.function == operation:
            yield from (factor.args, factor.args[::-1])
            # Canonicalization may have moved a parameter or a sign out of the arguments.
            yield tuple(make_sum(negate_terms(argument)) for argument in factor.args)
            yield tuple(make_sum([*argument.terms, _FREE_TERM]) for argument in factor.args)
            yield tuple(make_sum([make_product(_FREE_TERM, to_term(argument))]) for argument in factor.args)


def _combine_splits(choices: list[list[Split]]) -> Iterator[tuple[list[Term], list[Term]]]:
    """Choose one split of each term or factor. The first two choices put all of it left or right."""
    combinations: Iterator[Sequence[Split]] = itertools.product(*choices)
    if len(choices) > MAX_PERMUTED:
        cuts = itertools.product((1, len(choices) - 1), (False, True))
        combinations = ([splits[(i < cut) == side] for i, splits in enumerate(choices)] for cut, side in cuts)
    for combination in combinations:
        yield [left for left, _ in combination if left], [right for _, right in combination if right]


def _split_number(number: float) -> list[tuple[float, float]]:
    """Split `number` into an integer of the same sign and a remainder."""
    count = 0 if type(number) is Free or abs(number) > MAX_REPETITIONS else math.ceil(abs(number))
    steps = range(1, count) if count <= MAX_PERMUTED else (1, 2, count - 2, count - 1)
    return [(math.copysign(step, number), number - math.copysign(step, number)) for step in steps]


def _split_term(summand: Term) -> list[Split]:
    pairs = _split_number(summand.coefficient) if is_fixed_integer(summand.coefficient) else []
    splits = [(replace_coefficient(summand, a), replace_coefficient(summand, b)) for a, b in pairs]
    return [(summand, None), (None, summand), *splits]


def _split_factor(factor: Factor) -> list[Split]:
    unsplit, pairs = make_term(1.0, [factor]), _split_number(factor.power)
    splits = [
        (rebuild_factor(factor, factor.args, a), rebuild_factor(factor, factor.args, b)) for a, b in pairs
    ]
    return [(unsplit, None), (None, unsplit), *splits]


def _factorize_term(summand: Term) -> Iterator[tuple[Term, Term]]:
    c = summand.coefficient
    coefficient_pairs = [(c, 1.0), (1.0, c), *([(c, c)] if type(c) is Free else [(-c, -1.0), (-1.0, -c)])]
    for left, right in _combine_splits(list(map(_split_factor, summand.factors))):
        for a, b in coefficient_pairs:
            yield make_product(make_term(a), *left), make_product(make_term(b), *right)


def _propose_powers(formula: Formula, leaves: Sequence[Formula]) -> Iterator[Operands]:
    factors = to_term(formula).factors
    yield formula, make_sum([ONE])
    for factor in factors:
        exponent = FREE_NUMBER if type(factor.power) is Free else make_sum([make_term(factor.power)])
        base = rebuild_factor(factor, factor.args, 1.0)
        yield from ((make_sum([base]), exponent), (make_sum([make_product(_FREE_TERM, base)]), exponent))
        if type(factor.power) is not Free and all(
            is_fixed_integer(other.power / factor.power) for other in factors
        ):
            roots = [rebuild_factor(other, other.args, other.power / factor.power) for other in factors]
            yield make_sum([make_product(*roots)]), exponent
    if not factors:
        yield from itertools.product(leaves, repeat=2)
