"""How finely y is known: the digits that a computation lost, and those to which it was recorded."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats

# A computed table can lose digits, as exp(u) - 1 does at small u. The evidence takes y to be uncertain by
# this fraction of its variation.
RELATIVE_RESOLUTION = 1e-9
MAX_DIGITS = 6  # with more, a float is too near some short fraction by chance
INTEGER_TOLERANCE = 1e-14  # relative
MIN_TRAILING_ZEROS = 3  # over all rows, that show rounding to significant digits and not to a fixed step
PROBE_ROW_COUNT = 16  # rows that rule out rounding before a pass over a long table


def compute_resolution(y: Floats, weights: Floats) -> float:
    """Return the mean square of the weighted error that digits lost in y can cause."""
    variation = float(np.median(np.abs(y - np.median(y)) * weights))
    return (RELATIVE_RESOLUTION * min(variation, 1.0)) ** 2


def compute_rounding(y: Floats, weights: Floats) -> float:
    """Return the mean square of the weighted error from rounding y to its recorded digits."""
    probe = y[:PROBE_ROW_COUNT]
    if np.count_nonzero(probe) > 1 and not find_rounding_steps(probe).any():
        return 0.0
    return float(np.mean((find_rounding_steps(y) * weights) ** 2)) / 12


def find_rounding_steps(y: Floats) -> Floats:
    """Return the step to which each value may have been rounded, or zeros if they show no rounding."""
    steps, magnitudes = np.zeros(len(y)), np.abs(y[y != 0])
    if not len(magnitudes):
        return steps
    with np.errstate(all="ignore"):
        steps[:] = common_step = _find_common_step(magnitudes)
        last_digits = _find_last_digits(magnitudes)
        is_coarser = last_digits > common_step
        if np.log10(last_digits[is_coarser] / common_step).sum() >= MIN_TRAILING_ZEROS:
            steps[y != 0] = np.maximum(last_digits, common_step)
    return steps


def _find_common_step(magnitudes: Floats) -> float:
    """Return the greatest common divisor, or 0. Unlike a count of decimals, it survives a change of unit."""
    smallest, divisor = float(magnitudes.min()), 1
    ratios = magnitudes / smallest
    while (max_denominator := int(10**MAX_DIGITS / (ratios.max() * divisor))) >= 1:
        is_integer = _is_integer(ratios * divisor)
        if is_integer.all():
            return smallest / divisor
        ratio = float(ratios[is_integer.argmin()]) * divisor
        denominator = Fraction(ratio).limit_denominator(max_denominator).denominator
        if denominator == 1 or not _is_integer(np.array(ratio * denominator)):
            break
        divisor *= denominator
    return 0.0


def _find_last_digits(magnitudes: Floats) -> Floats:
    """Return the unit of each value's last digit, at the fewest significant digits that write them all."""
    leading_units = 10 ** np.floor(np.log10(magnitudes))
    for decimals in range(MAX_DIGITS):
        if _is_integer(magnitudes / leading_units * 10**decimals).all():
            return leading_units / 10**decimals
    return np.zeros(len(magnitudes))


def _is_integer(values: Floats) -> NDArray[np.bool_]:
    return np.abs(values - np.rint(values)) <= INTEGER_TOLERANCE * values
