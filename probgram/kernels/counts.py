"""The likelihoods of counts. The prediction f is a rate or a probability, and y a count over its denominator.

A row's weight is the square root of that denominator. The binomial loss is the sum of two Poisson losses, of
the successes and of the failures. A loss omits the terms in y alone, so without dispersion it is half the
deviance.

A formula can leave the range of the mean, where the loss must stay finite and lead a fit back. So below
MIN_MEAN the logarithm is continued by its tangent, and a negative mean has a quadratic penalty. That
penalty's variance is MIN_MEAN, or `min_variance` where the count is zero, which also limits the row's weight.
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.dispersion import MIN_MEAN, compute_concentration, differentiate_dispersed_loss
from probgram.kernels.elementary import fill_log
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Matrix, Vector

MAX_NEWTON_STEPS = 30
# Newton's method takes its last step, without evaluating the loss again, below this decrease times the
# number of rows cubed. The error of that step falls with the number of rows.
NEWTON_TOLERANCE = 1e-11
MAX_NEWTON_TOLERANCE = 0.2  # nats


@compile_separate_kernel
def linearize_counts(
    is_binomial: bool,
    min_variance: float,
    typical_count: float,
    min_sigma: float,
    max_sigma: float,
    y: Vector,
    weights: Vector,
    work: Matrix,
) -> tuple[float, float]:
    """Return the loss at the best sigma, and that sigma. Fill in Fisher scoring's step, whose residual is z.

    `typical_count` is that of `kernels.dispersion`, or 0 for no dispersion.
    """
    n = len(y)
    f, z, information, score = work[0], work[1], work[2], work[3]
    total = 0.0
    for i in range(n):
        total += abs(f[i])
        information[i] = score[i] = 0.0
    if not total < np.inf:
        return np.inf, 1.0
    loss, sigma, logs = 0.0, 1.0, np.empty(n)
    has_own_mean_term = typical_count > 0 and not is_binomial
    for offset in range(1 + is_binomial):  # the successes, then the failures
        sign = 1.0 - 2 * offset
        for i in range(n):
            denominator = weights[i] * weights[i]
            count, mean = denominator * (offset + sign * y[i]), denominator * (offset + sign * f[i])
            z[i] = max(count, MIN_MEAN) / max(mean, MIN_MEAN)
        fill_log(z, logs, n)
        for i in range(n):
            denominator = weights[i] * weights[i]
            count, mean = denominator * (offset + sign * y[i]), denominator * (offset + sign * f[i])
            ratio, excess = z[i] if count > 0 else 0.0, min(mean, 0.0)
            precision = 1 / max(mean, MIN_MEAN if count > 0 else min_variance)
            loss += count * logs[i] - ratio * mean + excess * excess * precision / 2
            loss += excess if has_own_mean_term else mean
            score[i] += sign * denominator * (ratio - 1 - excess * precision)
            information[i] += denominator * denominator * precision
    if typical_count > 0 and loss < np.inf:
        added_loss, sigma = _estimate_sigma(
            is_binomial, typical_count, min_sigma, max_sigma, y, weights, work
        )
        loss += added_loss
        concentration = compute_concentration(is_binomial, typical_count, sigma)
        for i in range(n):
            denominator = weights[i] * weights[i]
            if is_binomial:
                score[i] += z[i]
                information[i] *= (concentration + 1) / (concentration + denominator)
            else:
                shrinkage = concentration / (concentration + denominator * max(f[i], 0.0))
                score[i] *= shrinkage
                information[i] *= shrinkage
    for i in range(n):
        root = np.sqrt(information[i])
        information[i] = sigma * root
        score[i] = z[i] = sigma * score[i] / root
    return loss if abs(loss) < np.inf else np.inf, sigma


@compile_kernel
def _estimate_sigma(
    is_binomial: bool,
    typical_count: float,
    min_sigma: float,
    max_sigma: float,
    y: Floats,
    weights: Floats,
    work: Floats,
) -> tuple[float, float]:
    """Run a bracketed Newton's method in log sigma from the moment estimate. Return the loss and sigma."""
    excess_squares = leverage = 0.0
    for i in range(len(y)):
        denominator = weights[i] * weights[i]
        excess_squares += work[3, i] * work[3, i] / work[2, i] - 1  # Pearson's residual squared, less 1
        leverage += denominator - 1 if is_binomial else denominator * max(work[0, i], 0.0)
    variance = 1 + typical_count * excess_squares / leverage
    min_point, max_point = np.log(min_sigma), np.log(max_sigma)
    point = min(max(np.log(variance) / 2 if variance > 1 else 0.0, min_point), max_point)
    low, high, loss = -np.inf, np.inf, np.inf
    tolerance = min(NEWTON_TOLERANCE * float(len(y)) ** 3, MAX_NEWTON_TOLERANCE)
    for remaining_steps in range(MAX_NEWTON_STEPS, -1, -1):
        loss, slope, curvature = differentiate_dispersed_loss(
            is_binomial, typical_count, point, y, weights, work[0], work[1]
        )
        if not (remaining_steps and abs(slope) > 0):
            break
        step = -slope / max(curvature, abs(slope))
        step = min(max(point + step, min_point), max_point) - point
        if not -slope * step > tolerance:
            return loss + step * (slope + max(curvature, 0.0) * step / 2), np.exp(point + step)
        low, high = (low, point) if slope > 0 else (point, high)
        point = point + step if low < point + step < high else (low + high) / 2
    return loss, np.exp(point)
