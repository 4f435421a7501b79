"""exp, log, sin and cos on arrays, within a few units in the last place.

Numba would call the C library once per value. These have no calls or branches, so they vectorize.
Each reduces its argument to a short interval, and sums a Taylor series there.
"""

import math

import numpy as np

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel, compile_ordered_kernel

# Each constant is split, so that a whole multiple of its first part is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
PI_HIGH, PI_MIDDLE, PI_LOW = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
MAX_ANGLE = 1e15  # beyond it the spacing of floats is a sizable fraction of a period

EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(9, -1, -1))

SHIFT = 1.5 * 2.0**52  # adding it leaves a whole number in the low bits of the sum
MANTISSA_BITS, BIAS = 52, 1023
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@compile_ordered_kernel
def fill_exp(values: Floats, out: Floats, count: int) -> None:
    for i in range(count):
        x = values[i]
        x = 710.0 if x > 710.0 else -746.0 if x < -746.0 else x
        binary_exponent = np.rint(x * (1 / math.log(2)))
        remainder = (x - binary_exponent * LN2_HIGH) - binary_exponent * LN2_LOW
        series = 0.0
        for coefficient in EXP_SERIES:
            series = series * remainder + coefficient
        # Two halves, as the whole power of two may not be a normal float.
        half = np.rint(binary_exponent * 0.5)
        first = np.int64(np.float64(half + (SHIFT + BIAS)).view(np.int64) << MANTISSA_BITS)
        second = np.int64(np.float64(binary_exponent - half + (SHIFT + BIAS)).view(np.int64) << MANTISSA_BITS)
        out[i] = series * first.view(np.float64) * second.view(np.float64)


@compile_ordered_kernel
def fill_log(values: Floats, out: Floats, count: int) -> None:
    for i in range(count):
        x = values[i]
        is_tiny = x < 1e-300
        bits = np.float64(x * 2.0**60 if is_tiny else x).view(np.int64)
        exponent = (bits - ROOT_HALF_BITS) >> MANTISSA_BITS
        mantissa = np.int64(bits - (exponent << MANTISSA_BITS)).view(np.float64)
        binary_exponent = np.float64(np.int32(exponent)) - (60.0 if is_tiny else 0.0)
        ratio = (mantissa - 1) / (mantissa + 1)
        series = 0.0
        for coefficient in ATANH_SERIES:
            series = series * (ratio * ratio) + coefficient
        result = binary_exponent * LN2_HIGH + (series * ratio + binary_exponent * LN2_LOW)
        special_value = -np.inf if x == 0 else x if x > 0 else np.nan
        out[i] = result if (x > 0) & (x < np.inf) else special_value


@compile_ordered_kernel
def fill_sin(values: Floats, out: Floats, count: int, phase: float) -> None:
    """Write sin(x + phase * pi): the sine for a phase of 0, the cosine for 1/2."""
    for i in range(count):
        x = values[i]
        nearest = np.rint(x * (1 / math.pi) + phase)
        multiple = nearest - phase
        remainder = ((x - multiple * PI_HIGH) - multiple * PI_MIDDLE) - multiple * PI_LOW
        series = 0.0
        for coefficient in SIN_SERIES:
            series = series * (remainder * remainder) + coefficient
        is_even = np.rint(nearest * 0.5) * 2 == nearest
        out[i] = series * (remainder if is_even else -remainder) if abs(x) < MAX_ANGLE else np.nan


@compile_kernel
def sum_logs(values: Floats, scratch: Floats) -> float:
    fill_log(values, scratch, len(values))
    total = 0.0
    for i in range(len(values)):
        total += scratch[i]
    return total
