"""Rounds a measured value to the second significant digit of its uncertainty."""

import math
from decimal import Decimal

from probgram.expression.printing import format_decimal

DEFAULT_DIGITS = 4  # significant digits of a value that has no uncertainty
MAX_DIGITS = 12  # significant digits; on noise-free data the uncertainty is floating-point rounding
POSITIONAL_EXPONENTS = range(-4, 6)  # the powers of ten that are printed without an exponent


def format_with_uncertainty(value: float, error: float) -> str:
    """Format as `0.19958 ± 0.00012` or `(6.674 ± 0.015)e-11`, for a positive `error`."""
    last_exponent = _get_last_digit_exponent(error)
    if value and Decimal(value).adjusted() < last_exponent:  # it would lose all of its digits
        return f"{format_decimal(value, DEFAULT_DIGITS)} ± {round_to_uncertainty(error, error)}"
    first_exponent = Decimal(max(abs(value), error)).adjusted()
    if first_exponent - last_exponent >= MAX_DIGITS:
        return f"{format_decimal(value, MAX_DIGITS)} ± {format_decimal(error, 1)}"
    exponent = 0 if first_exponent in POSITIONAL_EXPONENTS else first_exponent
    pair = " ± ".join(f"{_round_at(number, last_exponent).scaleb(-exponent):zf}" for number in (value, error))
    return f"({pair})e{exponent}" if exponent else pair


def round_to_uncertainty(value: float, error: float) -> str:
    """Format `value` alone. It keeps two digits even if `error` is larger, so that no term vanishes."""
    if not 0 <= error < math.inf or not value:
        return format_decimal(value, DEFAULT_DIGITS)
    first_exponent = Decimal(value).adjusted()
    last_exponent = min(_get_last_digit_exponent(error), first_exponent - 1)
    if not error or first_exponent - last_exponent >= MAX_DIGITS:
        return format_decimal(value, MAX_DIGITS)
    rounded = _round_at(value, last_exponent)
    return f"{rounded:f}" if first_exponent in POSITIONAL_EXPONENTS else f"{rounded:e}".replace("e+", "e")


def _get_last_digit_exponent(error: float) -> int:
    return Decimal(f"{error:.1e}").adjusted() - 1


def _round_at(number: float, exponent: int) -> Decimal:
    return Decimal(number).quantize(Decimal(1).scaleb(exponent))


def format_percent(probability: float) -> str:
    """Format a probability, never as 0% or 100%, which no data can establish."""
    if probability < 0.0005:
        return "<0.1%"
    return ">99.9%" if probability > 0.9995 else f"{probability:.1%}"
