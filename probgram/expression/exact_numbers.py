"""Recognizes a fixed number as a fraction times a power of pi, or as the square root of one."""

import itertools
import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

MAX_FRACTION_PART = 64  # the largest numerator or denominator that is recognized
PI_POWERS = (0, 1, -1, 2, -2, 3, -3, 4, -4)  # in order of preference


class ExactNumber(NamedTuple):
    numerator: int
    denominator: int = 1
    pi_power: int = 0
    is_square_root: bool = False

    @property
    def value(self) -> float:
        radicand = self.numerator / self.denominator * math.pi**self.pi_power
        return math.sqrt(radicand) if self.is_square_root else radicand


@lru_cache(maxsize=4096)
def find_exact_number(magnitude: float) -> ExactNumber | None:
    """Find a short exact form of a positive number. None means that a decimal is better."""
    if magnitude.is_integer():
        return ExactNumber(int(magnitude)) if magnitude < 1e15 else None
    if not 1e-6 < magnitude < 1e6:
        return None
    is_short_decimal = len(repr(magnitude)) <= 8
    for is_square_root, pi_power in itertools.product((False, True), PI_POWERS):
        radicand = magnitude * magnitude if is_square_root else magnitude
        ratio = Fraction(radicand / math.pi**pi_power).limit_denominator(MAX_FRACTION_PART)
        exact = ExactNumber(ratio.numerator, ratio.denominator, pi_power, is_square_root)
        if ratio.numerator <= MAX_FRACTION_PART and math.isclose(exact.value, magnitude, rel_tol=1e-14):
            is_long = ratio.numerator > 9 or ratio.denominator > 10 or is_square_root
            return None if is_short_decimal and is_long else exact
    return None
