"""Hashes of derivations, computed for whole arrays from the hashes of their children.

Two derivations share a hash when they differ only in the order of sums and products, in a sign that
a free parameter absorbs, or in parts that cancel. That detects most duplicates at a hundredth of the
cost of building the formula. Equal hashes imply equal formulas.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.expression.constructors import to_number
from probgram.expression.tree import Free
from probgram.grammar.rules import Rule

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
PLUS, MINUS, FREE = range(3)


class Fingerprints(NamedTuple):
    """Hashes of terms are added in a sum, and hashes of factors in a product."""

    terms: Hashes  # identifies the formula
    negated: Hashes
    factors: Hashes
    inverted: Hashes
    sign: NDArray[np.int8]  # of the coefficient of the factors: PLUS, MINUS or FREE
    has_free: Mask  # whether the formula has a free parameter


def compute_fingerprints(rule: Rule, *children: Fingerprints) -> Fingerprints:
    match rule.operation, children:
        case "leaf", ():
            assert rule.leaf is not None
            number = to_number(rule.leaf)
            is_free = type(number) is Free
            factors = np.array([0 if is_free or number in (1, -1) else _hash_text(rule.leaf.key)], np.uint64)
            sign = np.array([FREE if is_free else MINUS if number == -1 else PLUS], np.int8)
            return _hash_product(factors, -factors, sign, np.array([is_free]))
        case "same", (a,):
            return a
        case "negate", (a,):
            return a._replace(terms=a.negated, negated=a.terms, sign=_multiply_signs(a.sign, MINUS))
    a, b = children[0], children[-1]
    has_free = a.has_free | b.has_free
    match rule.operation:
        case "add":
            return _hash_sum(a.terms + b.terms, a.negated + b.negated, has_free)
        case "subtract":
            return _hash_sum(a.terms + b.negated, a.negated + b.terms, has_free)
        case "multiply" | "divide":
            factors, inverted = (
                (b.factors, b.inverted) if rule.operation == "multiply" else (b.inverted, b.factors)
            )
            return _hash_product(
                a.factors + factors, a.inverted + inverted, _multiply_signs(a.sign, b.sign), has_free
            )
    # A free exponent absorbs a reciprocal, inside or outside the bracket.
    is_free_power = (b.sign == FREE) & (b.factors == 0) & (rule.operation == "pow")
    base = _mix_bits(np.minimum(a.factors, a.inverted)) + a.sign.astype(np.uint64)
    first = np.where(is_free_power, base, a.terms)
    factors = _mix_bits(_mix_bits(first + np.uint64(_hash_text(rule.operation))) + b.terms)
    inverted = np.where(is_free_power, factors, _invert_hashes(factors, has_free))
    return _hash_product(factors, inverted, np.zeros(len(factors), np.int8), has_free)


def _hash_sum(terms: Hashes, negated: Hashes, has_free: Mask) -> Fingerprints:
    factors = _mix_bits(~np.minimum(terms, negated))
    sign = (terms > negated).astype(np.int8)
    return Fingerprints(terms, negated, factors, _invert_hashes(factors, has_free), sign, has_free)


def _hash_product(factors: Hashes, inverted: Hashes, sign: Any, has_free: Mask) -> Fingerprints:
    is_free = sign == FREE
    plus = _mix_bits(factors + is_free)
    minus = np.where(is_free, plus, _invert_hashes(plus, has_free))
    terms, negated = np.where(sign == MINUS, minus, plus), np.where(sign == MINUS, plus, minus)
    return Fingerprints(terms, negated, factors, inverted, sign, has_free)


def _invert_hashes(hashes: Hashes, has_free: Mask) -> Hashes:
    """Return the additive inverses, except for parts with free parameters, which never cancel."""
    return np.where(has_free, _mix_bits(hashes), -hashes)


def _multiply_signs(first: Any, second: Any) -> Any:
    return np.minimum((first ^ second) | ((first | second) & FREE), FREE)


def _mix_bits(hashes: Hashes) -> Hashes:
    """Apply the SplitMix64 finalizer."""
    hashes = hashes + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(multiplier)
    return hashes ^ (hashes >> np.uint64(31))


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(), digest_size=8).digest())
