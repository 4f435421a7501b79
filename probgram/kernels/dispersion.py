"""Overdispersed counts: each row's rate is gamma distributed, or its probability beta distributed.

With the dispersion d, a row's variance is that of a Poisson or binomial count times

    1 + d * mean           negative binomial, whose concentration is s = 1/d
    1 + d * (trials - 1)   beta-binomial, whose concentration is s = 1/d - 1

The level sigma is the square root of that factor on a typical row: sigma² = 1 + d * typical_count. So the
parameters' errors are nearly proportional to sigma, as under normal noise.
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.elementary import fill_log
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Vector

MIN_MEAN = 1e-8  # of a count
BLOCK_SIZE = 256  # rows
MIN_QUADRATIC_ROWS = 500  # from which the loss is quadratic in log sigma over the posterior,
MIN_QUADRATIC_CURVATURE = 200.0  # if that is also narrow
MIN_TAIL_FRACTION = 0.8  # of the loss that a normal posterior has at the grid's end


@compile_kernel
def compute_concentration(is_binomial: bool, typical_count: float, sigma: float) -> float:
    return typical_count / (sigma * sigma - 1) - is_binomial


@compile_separate_kernel
def differentiate_dispersed_loss(
    is_binomial: bool,
    typical_count: float,
    log_sigma: float,
    y: Vector,
    weights: Vector,
    f: Vector,
    scores: Vector,
) -> tuple[float, float, float]:
    """Return the terms of the loss that depend on sigma, and their slope and curvature in `log_sigma`.

    For the beta-binomial, fill `scores` with their negative slopes in f.
    """
    sigma = np.exp(log_sigma)
    s = compute_concentration(is_binomial, typical_count, sigma)
    loss = slope = curvature = 0.0  # in log s
    scratch = np.empty((9, min(len(y), BLOCK_SIZE)))
    shapes, counts, slopes, ratios, logs = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for start in range(0, len(y), BLOCK_SIZE):
        block_y, block_f, block_weights, block_scores = y[start:], f[start:], weights[start:], scores[start:]
        n = min(len(block_y), BLOCK_SIZE)
        for part in range(3 if is_binomial else 1):  # the successes, the failures, then all trials
            offset, sign = min(part, 1.0), (1.0, -1.0, 0.0)[part]
            for i in range(n):
                denominator = block_weights[i] * block_weights[i]
                fraction = min(max(offset + sign * block_f[i], MIN_MEAN / denominator), 1.0)
                shapes[i] = s * fraction if is_binomial else s
                counts[i] = denominator * (offset + sign * block_y[i])
            value, first, second = _sum_log_rising_factorials(scratch, n)
            factor = 1.0 if part == 2 else -1.0
            loss, slope, curvature = (
                loss + factor * value,
                slope + factor * first,
                curvature + factor * second,
            )
            if is_binomial and part < 2:
                for i in range(n):
                    block_scores[i] = (block_scores[i] if part else 0.0) + sign * s * slopes[i] / shapes[i]
        if not is_binomial:
            for i in range(n):
                ratios[i] = 1 + block_weights[i] * block_weights[i] * max(block_f[i], 0.0) / s
            fill_log(ratios, logs, n)
            for i in range(n):
                total, fraction = counts[i] + s, 1 - 1 / ratios[i]
                loss += total * logs[i]
                slope += s * logs[i] - total * fraction
                curvature += s * (logs[i] - 2 * fraction) + total * fraction * (1 - fraction)
    # The chain rule, from log s to log sigma
    rate = 2 * sigma * sigma / (sigma * sigma - 1)
    first = -rate * (1 + is_binomial / s)
    second = 2 * first + rate * rate * (1 - is_binomial / (s * s))
    return loss, slope * first, curvature * first * first + slope * second


@compile_kernel
def _sum_log_rising_factorials(scratch: Floats, n: int) -> tuple[float, float, float]:
    """Sum log(gamma(a + k) / gamma(a) / a**k), with its slope and curvature in log a.

    The first two rows of `scratch` hold a and k, and the third gets each slope. Stirling's series at x + 4,
    and the product x (x + 1) (x + 2) (x + 3), give nine digits in loops that vectorize.
    """
    shapes, counts, slopes = scratch[0], scratch[1], scratch[2]
    for i in range(n):
        a, b = shapes[i], shapes[i] + counts[i]
        scratch[3, i] = (b + 4) / (a + 4)
        scratch[4, i] = (a + 4) / a
        scratch[5, i] = b * (b + 3) * (b * (b + 3) + 2) / (a * (a + 3) * (a * (a + 3) + 2))
    for row in range(3, 6):
        fill_log(scratch[row], scratch[row + 3], n)
    growths, shifts, products = scratch[6], scratch[7], scratch[8]
    total = total_slope = total_curvature = 0.0
    for i in range(n):
        a, k = shapes[i], counts[i]
        value = (a + k + 3.5) * growths[i] + k * (shifts[i] - 1) - products[i]
        digamma, trigamma = growths[i], 0.0
        for end in range(2):
            x, sign = a + end * k, 2.0 * end - 1
            w = x * (x + 3)
            inverse = 1 / ((x + 4) * w * (w + 2))
            r, inverse = inverse * w * (w + 2), inverse * (x + 4)
            q, log_slope = r * r, 2 * (w + 1) * (2 * x + 3) * inverse
            value += sign * r * (1 / 12 - q * (1 / 360 - q * (1 / 1260 - q * (1 / 1680 - q / 1188))))
            digamma -= sign * (r / 2 + q * (1 / 12 - q * (1 / 120 - q * (1 / 252 - q / 240))) + log_slope)
            trigamma += sign * (r + q / 2 + r * q * (1 / 6 - q / 30) + log_slope * log_slope)
            trigamma -= sign * (12 * w + 22) * inverse
        slopes[i] = a * digamma - k
        total += value
        total_slope += a * digamma - k
        total_curvature += a * (digamma + a * trigamma)
    return total, total_slope, total_curvature


@compile_kernel
def profile_dispersion(
    is_binomial: bool,
    typical_count: float,
    min_sigma: float,
    max_sigma: float,
    y: Floats,
    weights: Floats,
    f: Floats,
    sigma: float,
    pivots: Floats,
    node_count: int,
    half_width: float,
) -> Floats:
    """Return two rows: the midpoints of a grid in log sigma, and p(y | sigma) relative to that at `sigma`."""
    center, scratch = np.log(sigma), np.empty(len(y))
    peak, slope, curvature = differentiate_dispersed_loss(
        is_binomial, typical_count, center, y, weights, f, scratch
    )
    is_quadratic = len(y) >= MIN_QUADRATIC_ROWS and curvature > MIN_QUADRATIC_CURVATURE
    tail_loss, low, high = half_width**2 / 2, center, center
    for sign in (-1.0, 1.0):
        rise = max(sign * slope, 0.0)
        radius = 2 * tail_loss / (rise + np.sqrt(rise**2 + 2 * tail_loss * max(curvature, 1.0)))
        limit = np.log(max_sigma / sigma if sign > 0 else sigma / min_sigma)
        while radius < limit and not is_quadratic:
            point = center + sign * radius
            loss = differentiate_dispersed_loss(is_binomial, typical_count, point, y, weights, f, scratch)[0]
            if not loss - peak - sign * radius * len(pivots) < MIN_TAIL_FRACTION * tail_loss:
                break
            radius *= 1.5
        low, high = high, center + sign * min(radius, limit)
    profile = np.empty((2, node_count))
    for node in range(node_count):
        point = profile[0, node] = low + (high - low) * (node + 0.5) / node_count
        loss = peak + (point - center) * (slope + curvature * (point - center) / 2)
        if not is_quadratic:
            loss = differentiate_dispersed_loss(is_binomial, typical_count, point, y, weights, f, scratch)[0]
        variance_ratio, determinant_ratio = np.exp(2 * (center - point)), 1.0
        for pivot in pivots:
            determinant_ratio *= (1 + pivot) / (1 + pivot * variance_ratio)
        profile[1, node] = np.exp(peak - loss) * np.sqrt(determinant_ratio)
    return profile
