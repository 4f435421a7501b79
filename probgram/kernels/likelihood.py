"""The compiled likelihoods. This is the only module that dispatches on `settings[KIND]`.

With predictions f, the standardized residual z = (y - f) * weight and a noise level sigma:

    GAUSSIAN   z ~ Normal(0, sigma)
    RELATIVE   the same, with weight = 1 / (|f| + settings[SHAPE])
    LOGNORMAL  the same, with z = log(y / f)
    STUDENT    z ~ sigma * Student's t with STUDENT_DEGREES_OF_FREEDOM
    LABELS     f is the log odds of a class, sigma is 1, and the level is the label error rate
    POISSON    f is the rate of a count
    BINOMIAL   f is the probability of a success

Counts are overdispersed by the factor sigma if settings[TYPICAL_COUNT] is not 0. Otherwise sigma is 1.

Under the first two, `settings[ZEROS]` says what y = 0 stands for:

    MEASURED   a value like any other
    CENSORED   any value short of the limit settings[ZERO_PARAMETER]
    DROPOUTS   a lost value, which has the probability settings[ZERO_PARAMETER] whatever f is

The last two give a zero a probability. Dividing it by the zero's resolution makes it a density like the rest.

A loss is a negative log likelihood. A likelihood with no level to infer needs one branch, in `linearize`.
"""

import math
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.censoring import (
    LOG_NORMAL_PEAK,
    compute_censored_loss,
    differentiate_log_cdf,
    estimate_censored_sigma,
)
from probgram.kernels.counts import linearize_counts
from probgram.kernels.dispersion import profile_dispersion
from probgram.kernels.elementary import fill_log, sum_logs
from probgram.kernels.labels import compute_label_log_joint, integrate_error_rate, linearize_labels
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Matrix, Vector

GAUSSIAN, RELATIVE, STUDENT, LABELS, POISSON, BINOMIAL, LOGNORMAL = range(7)
MEASURED, CENSORED, DROPOUTS = range(3)
# The indices of `Likelihood.settings`.
KIND = 0
MIN_SIGMA = 1
MAX_SIGMA = 2
FLOOR = 3  # the mean square of z that rounding in the predictions causes
RESOLUTION = 4  # the mean square of z that digits lost in y can cause
LOG_WEIGHT_SUM = 5
SHAPE = 6  # a fixed parameter, whose meaning depends on KIND
INFORMATION = 7  # the Fisher information on f, relative to the curvature that JᵀJ implies
SIGMA_INFORMATION = 8  # the Fisher information on log sigma, relative to a normal distribution's
ADAPTS_STEP = 9  # 1 if Fisher scoring can overshoot, so that the optimizer must adapt the step length
ROUNDING = 10  # the mean square of z that the rounding of y to its recorded digits causes
ZERO_RESOLUTION = 11  # the width of the range of z that a zero stands for
ZEROS = 12
ZERO_PARAMETER = 13
TYPICAL_COUNT = 14  # see `kernels.dispersion`
SATURATED_LOSS = 15  # the terms of a count's loss in y alone, as a mean over the rows
SETTING_COUNT = 16
# The rows of a work array: f, z, then the weight and the residual of the next least-squares step.
PREDICTION, STANDARDIZED, WEIGHT, RESIDUAL = range(4)

STUDENT_DEGREES_OF_FREEDOM = 3.0
_STUDENT_EXPONENT = (STUDENT_DEGREES_OF_FREEDOM + 1) / 2
LOG_STUDENT_PEAK = (
    math.lgamma(_STUDENT_EXPONENT)
    - math.lgamma(STUDENT_DEGREES_OF_FREEDOM / 2)
    - 0.5 * math.log(STUDENT_DEGREES_OF_FREEDOM * math.pi)
)
GROSS_ERROR_DENSITY = 0.003 / 60  # of log |z|: three rows in a thousand, over 30 e-folds and two signs
MIN_GROSS_ERROR = 5.0  # sigmas, below which that density is negligible beside Student's
SIGMA_NODE_COUNT: Any = np.int64(24)  # of the quadrature over log sigma; a literal would be compiled apart
SIGMA_HALF_WIDTH = 5.0  # of that quadrature, in posterior standard deviations
MIN_INTERPOLATED_ROWS = 200  # from which a quartic in log sigma matches the loss over that range
EXACT_PROBABILITY = 0.05  # a priori, that short numbers were computed exactly, and not rounded
EXACT_PRECISION = 30.0  # the factor by which exact numbers are credited with a finer resolution
NEGLIGIBLE_ROUNDING_LOSS = 1e-3  # nats
MIN_MEDIAN_RATIO = 1e-6  # of f to y, below which a tangent continues the logarithm and leads a fit back
CHEBYSHEV_NODES = tuple(math.cos(math.pi * (k + 0.5) / 5) for k in range(5))


@compile_separate_kernel
def linearize(settings: Vector, y: Vector, weights: Vector, work: Matrix) -> tuple[float, float]:
    """Return the loss of `work[PREDICTION]` at its best sigma, and that sigma. Fill the other rows."""
    kind = settings[KIND]
    f, z, weight, residual = work[PREDICTION], work[STANDARDIZED], work[WEIGHT], work[RESIDUAL]
    if kind == LABELS:
        return linearize_labels(settings[SHAPE], y, f, z, weight, residual), 1.0
    if kind in (POISSON, BINOMIAL):
        return _linearize_counts(settings, settings[MIN_SIGMA], settings[MAX_SIGMA], y, weights, work)
    log_weight_sum = _standardize_residuals(settings, y, weights, work)
    squares = _sum_squares(settings, y, z)
    if not squares < np.inf:
        return np.inf, np.inf
    sigma = _estimate_sigma(settings, y, work, squares)
    loss = _compute_loss(settings, y, work, squares, sigma) - log_weight_sum
    if not loss < np.inf:
        return np.inf, np.inf
    if kind == RELATIVE:  # Fisher scoring: f also sets the variance
        scale_factor = np.sqrt(1 + 2 * sigma**2)
        for i in range(len(y)):
            excess = z[i] * z[i] - sigma**2
            residual[i] = (z[i] + (excess if f[i] > 0 else -excess)) / scale_factor
            weight[i] *= scale_factor
    elif kind == STUDENT:  # iteratively reweighted least squares
        for i in range(len(y)):
            scale_factor = np.sqrt(
                2 * _STUDENT_EXPONENT / (STUDENT_DEGREES_OF_FREEDOM + z[i] * z[i] / sigma**2)
            )
            residual[i] = z[i] * scale_factor
            weight[i] *= scale_factor
    if settings[ZEROS] != MEASURED:
        _linearize_zeros(settings, y, work, sigma)
    return loss, sigma


@compile_kernel
def _linearize_counts(
    settings: Floats, min_sigma: float, max_sigma: float, y: Floats, weights: Floats, work: Floats
) -> tuple[float, float]:
    loss, sigma = linearize_counts(
        settings[KIND] == BINOMIAL,
        settings[SHAPE],
        settings[TYPICAL_COUNT],
        min_sigma,
        max_sigma,
        y,
        weights,
        work,
    )
    return loss + len(y) * settings[SATURATED_LOSS], sigma


@compile_separate_kernel
def integrate_level(
    settings: Vector, y: Vector, weights: Vector, work: Matrix, loss: float, sigma: float, pivots: Vector
) -> float:
    """Return the log likelihood of a linearized fit, with the level integrated over its prior.

    The fit uses every digit of y. Here y is either rounded, which sets a floor under the noise, or exact.
    """
    if settings[KIND] == LABELS:
        return integrate_error_rate(settings[SHAPE], y, work[PREDICTION])
    if len(y) * settings[ROUNDING] <= NEGLIGIBLE_ROUNDING_LOSS * sigma**2:
        return _integrate_sigma(settings, y, weights, work, loss, sigma, pivots)
    squares = _sum_squares(settings, y, work[STANDARDIZED])
    weight_loss = loss - _compute_loss(settings, y, work, squares, sigma)
    rounded = settings.copy()
    rounded[FLOOR] += settings[ROUNDING]
    new_sigma = _estimate_sigma(rounded, y, work, squares)
    new_loss = weight_loss + _compute_loss(rounded, y, work, squares, new_sigma)
    new_pivots = pivots.copy()
    for j in range(len(pivots)):
        new_pivots[j] *= (sigma / new_sigma) ** 2
    log_likelihood = _integrate_sigma(rounded, y, weights, work, new_loss, new_sigma, new_pivots)
    log_likelihood += _compute_log_volume_ratio(pivots, sigma, new_sigma)
    if settings[KIND] != GAUSSIAN or settings[ZEROS] != MEASURED:
        return log_likelihood
    # An exact match of short numbers can be chance, so it must not earn all the digits of a float.
    exact_sigma = np.sqrt(settings[FLOOR] + settings[ROUNDING] / EXACT_PRECISION**2)
    log_exact = -weight_loss - _compute_loss(settings, y, work, squares, exact_sigma)
    log_exact += _compute_log_volume_ratio(pivots, sigma, exact_sigma) - _cap_zeros(settings, y, exact_sigma)
    return np.logaddexp(
        log_likelihood + math.log(1 - EXACT_PROBABILITY), log_exact + math.log(EXACT_PROBABILITY)
    )


@compile_kernel
def _compute_log_volume_ratio(pivots: Floats, sigma: float, new_sigma: float) -> float:
    """Return the log of the factor by which the parameters' posterior volume grows at `new_sigma`."""
    log_ratio = 0.0
    for pivot in pivots:
        log_ratio += (np.log1p(pivot) - np.log1p(pivot * (sigma / new_sigma) ** 2)) / 2
    return log_ratio


@compile_kernel
def _cap_zeros(settings: Floats, y: Floats, sigma: float) -> float:
    """Return the loss that keeps the density of each measured zero, times its resolution, below 1."""
    if settings[ZEROS] != MEASURED or settings[ZERO_RESOLUTION] == 0:
        return 0.0
    return _count_zeros(y) * np.log(np.hypot(1.0, settings[ZERO_RESOLUTION] / sigma / math.sqrt(2 * math.pi)))


@compile_kernel
def _integrate_sigma(
    settings: Floats, y: Floats, weights: Floats, work: Floats, loss: float, sigma: float, pivots: Floats
) -> float:
    log_likelihood = -loss - _cap_zeros(settings, y, sigma)
    log_range = np.log(settings[MAX_SIGMA]) - np.log(settings[MIN_SIGMA])
    if log_range > 0:
        profile = profile_sigma(settings, y, weights, work, sigma, pivots, SIGMA_NODE_COUNT, SIGMA_HALF_WIDTH)
        total = 0.0
        for height in profile[1]:
            total += height
        log_likelihood += np.log(total * (profile[0, 1] - profile[0, 0]) / log_range)
    return log_likelihood + compute_gross_error_log_ratio(settings, work[STANDARDIZED], sigma)


@compile_kernel
def compute_gross_error_log_ratio(settings: Floats, standardized: Floats, sigma: float) -> float:
    """Return the nats that gross errors add to the evidence. The loss does not include them.

    Student's tail costs an outlier 4 log z, enough to pay for a spike through it. A mixture with gross
    errors of any magnitude costs log z. The two cross near z = 40, so the fit is unaffected.
    """
    log_ratio = 0.0
    if settings[KIND] == STUDENT:
        for z in standardized:
            size = abs(z) / sigma
            if size > MIN_GROSS_ERROR:
                log_distance = np.log(np.hypot(1, size / math.sqrt(STUDENT_DEGREES_OF_FREEDOM)))
                log_student = LOG_STUDENT_PEAK - 2 * _STUDENT_EXPONENT * log_distance
                log_ratio += np.logaddexp(0.0, np.log(GROSS_ERROR_DENSITY / size) - log_student)
    return log_ratio


@compile_separate_kernel
def compute_log_joint(settings: Vector, y: Vector, weights: Vector, work: Matrix, level: float) -> float:
    """Return log p(y, log level | `work[PREDICTION]`). A known level has no density of its own."""
    if settings[KIND] == LABELS:
        return compute_label_log_joint(settings[SHAPE], y, work[PREDICTION], level)
    if settings[MIN_SIGMA] == settings[MAX_SIGMA]:
        return -linearize(settings, y, weights, work)[0]
    if not settings[MIN_SIGMA] <= level <= settings[MAX_SIGMA]:
        return -np.inf
    log_range = np.log(settings[MAX_SIGMA] / settings[MIN_SIGMA])
    if settings[TYPICAL_COUNT]:
        return -_linearize_counts(settings, level, level, y, weights, work)[0] - np.log(log_range)
    log_weight_sum = _standardize_residuals(settings, y, weights, work)
    squares = _sum_squares(settings, y, work[STANDARDIZED])
    return log_weight_sum - _compute_loss(settings, y, work, squares, level) - np.log(log_range)


@compile_kernel
def summarize_residuals(settings: Floats, y: Floats, work: Floats, sigma: float) -> tuple[float, float]:
    """Return the sum of z², and the standard deviation of one row's loss."""
    row_count = work.shape[1]
    squares = mean = mean_square = 0.0
    for i, z in enumerate(work[STANDARDIZED]):
        squares += z * z
        loss = (z / sigma) ** 2 / 2
        if settings[ZEROS] != MEASURED and y[i] == 0:
            loss = np.log(settings[ZERO_RESOLUTION] / sigma)
        if settings[KIND] == STUDENT:
            loss = _STUDENT_EXPONENT * np.log1p(2 * loss / STUDENT_DEGREES_OF_FREEDOM)
        mean += loss / row_count
        mean_square += loss * loss / row_count
    return squares, np.sqrt(max(mean_square - mean**2, 0.0))


@compile_separate_kernel
def profile_sigma(
    settings: Vector,
    y: Vector,
    weights: Vector,
    work: Matrix,
    sigma: float,
    pivots: Vector,
    node_count: int,
    half_width: float,
) -> Matrix:
    """Return two rows: the midpoints of a grid in log sigma, and p(y | sigma) relative to that at `sigma`.

    The grid covers `half_width` standard deviations on either side of the mode, within the prior's bounds.
    """
    if settings[TYPICAL_COUNT]:
        prior = settings[KIND] == BINOMIAL, settings[TYPICAL_COUNT], settings[MIN_SIGMA], settings[MAX_SIGMA]
        return profile_dispersion(*prior, y, weights, work[PREDICTION], sigma, pivots, node_count, half_width)
    row_count = _count_measured_rows(settings, y)
    squares = _sum_squares(settings, y, work[STANDARDIZED])
    effective_rank = 0.0
    for pivot in pivots:
        effective_rank += 1 - 1 / (1 + pivot)
    # The integrand in log sigma is close to a log-gamma density.
    degrees_of_freedom = max(row_count - effective_rank, 1e-3) * settings[SIGMA_INFORMATION]
    radius = half_width / np.sqrt(2 * degrees_of_freedom)
    bias = 0.5 * np.log(row_count / max(row_count - effective_rank, 0.5))
    low = max(np.log(sigma) - min(radius, 3.0), np.log(settings[MIN_SIGMA]))
    high = np.log(sigma) + bias + radius + half_width**2 / (4 * degrees_of_freedom)
    high = min(high, np.log(settings[MAX_SIGMA]))
    mode_loss = _compute_loss(settings, y, work, squares, sigma)
    profile = np.empty((2, node_count))
    for node in range(node_count):
        profile[0, node] = low + (high - low) * (node + 0.5) / node_count
    _fill_losses(settings, y, work, squares, profile[0], profile[1])
    for node in range(node_count):
        variance_ratio = (sigma / np.exp(profile[0, node])) ** 2
        determinant_ratio = 1.0
        for pivot in pivots:
            determinant_ratio *= (1 + pivot) / (1 + pivot * variance_ratio)
        profile[1, node] = np.exp(mode_loss - profile[1, node]) * np.sqrt(determinant_ratio)
    return profile


@compile_kernel
def _fill_losses(
    settings: Floats, y: Floats, work: Floats, squares: float, log_sigmas: Floats, losses: Floats
) -> None:
    """Fill in the loss at each sigma. One that takes a pass over the rows may be interpolated."""
    is_costly = settings[KIND] == STUDENT or settings[ZEROS] != MEASURED
    has_many_rows = _count_measured_rows(settings, y) >= MIN_INTERPOLATED_ROWS
    if not (is_costly and has_many_rows) or log_sigmas[0] == log_sigmas[-1]:
        for i, log_sigma in enumerate(log_sigmas):
            losses[i] = _compute_loss(settings, y, work, squares, np.exp(log_sigma))
        return
    center = (log_sigmas[-1] + log_sigmas[0]) / 2
    radius = (log_sigmas[-1] - log_sigmas[0]) / 2
    for i in range(len(losses)):
        losses[i] = 0.0
    for node in CHEBYSHEV_NODES:
        loss = _compute_loss(settings, y, work, squares, np.exp(center + radius * node))
        for i, log_sigma in enumerate(log_sigmas):
            lagrange_basis = 1.0
            for other in CHEBYSHEV_NODES:
                if other != node:
                    lagrange_basis *= ((log_sigma - center) / radius - other) / (node - other)
            losses[i] += lagrange_basis * loss


@compile_kernel
def _standardize_residuals(settings: Floats, y: Floats, weights: Floats, work: Floats) -> float:
    """Fill in z and its weights. Return the sum of the weights' logarithms."""
    f, z, weight, residual = work[PREDICTION], work[STANDARDIZED], work[WEIGHT], work[RESIDUAL]
    if settings[KIND] == LOGNORMAL:
        for i in range(len(y)):
            weight[i] = 1 / max(f[i], MIN_MEDIAN_RATIO * y[i])
            residual[i] = y[i] * weight[i]
        fill_log(residual, z, len(y))
        for i in range(len(y)):
            residual[i] = z[i] = z[i] + (1 - f[i] * weight[i])
        return settings[LOG_WEIGHT_SUM]
    if settings[KIND] == RELATIVE:
        for i in range(len(y)):
            weight[i] = 1 / (abs(f[i]) + settings[SHAPE])
        log_weight_sum = sum_logs(weight, residual)
    else:
        for i in range(len(y)):
            weight[i] = weights[i]
        log_weight_sum = settings[LOG_WEIGHT_SUM]
    for i in range(len(y)):
        residual[i] = z[i] = (y[i] - f[i]) * weight[i]
    if settings[ZEROS] != MEASURED:
        for i in range(len(y)):
            if y[i] == 0:
                z[i] += settings[ZERO_PARAMETER] * weight[i] if settings[ZEROS] == CENSORED else 0.0
                if settings[KIND] == RELATIVE:  # ZERO_RESOLUTION is in units of the weight at f = 0
                    log_weight_sum -= np.log(weight[i] * settings[SHAPE])
    return log_weight_sum


@compile_kernel
def _sum_squares(settings: Floats, y: Floats, z: Floats) -> float:
    """Return the sum of z² over the measured rows. It is NaN if the prediction of any row is not finite."""
    squares = 0.0
    if settings[ZEROS] == MEASURED:
        for i in range(len(y)):
            squares += z[i] * z[i]
    else:
        for i in range(len(y)):
            squares += (y[i] != 0) * (z[i] * z[i])
    return squares


@compile_kernel
def _count_zeros(y: Floats) -> int:
    count = 0
    for i in range(len(y)):
        count += y[i] == 0
    return count


@compile_kernel
def _count_measured_rows(settings: Floats, y: Floats) -> int:
    """Count the rows that have a residual. A subsample may have none, so the least count is 1."""
    return len(y) if settings[ZEROS] == MEASURED else max(len(y) - _count_zeros(y), 1)


@compile_kernel
def _linearize_zeros(settings: Floats, y: Floats, work: Floats, sigma: float) -> None:
    """Overwrite the step's weight and residual on each zero: Newton's if it is censored, else none."""
    f, z, weight, residual = work[PREDICTION], work[STANDARDIZED], work[WEIGHT], work[RESIDUAL]
    sign = np.sign(settings[ZERO_PARAMETER])
    for i in range(len(y)):
        if y[i] != 0:
            continue
        slope = curvature = 0.0
        if settings[ZEROS] == CENSORED:
            slope, curvature = differentiate_log_cdf(sign * z[i] / sigma)
        derivative = -sign * weight[i]  # of sign * z by f
        if settings[KIND] == RELATIVE:
            derivative = -sign * (1 + z[i] * np.sign(f[i])) / (abs(f[i]) + settings[SHAPE])
        weight[i] = abs(derivative) * np.sqrt(curvature)
        residual[i] = np.sign(derivative) * sigma * slope / np.sqrt(curvature) if curvature > 0 else 0.0


@compile_separate_kernel
def _estimate_sigma(settings: Vector, y: Vector, work: Matrix, squares: float) -> float:
    """Return the sigma of least loss, within its bounds."""
    row_count = _count_measured_rows(settings, y)
    squares += row_count * settings[FLOOR]
    if settings[KIND] == STUDENT:
        sigma = _estimate_student_sigma(settings, work)
    elif settings[ZEROS] == CENSORED:
        sign = np.sign(settings[ZERO_PARAMETER])
        sigma = estimate_censored_sigma(y, work[STANDARDIZED], sign, squares, row_count)
    else:
        sigma = np.sqrt(squares / row_count)
    return min(max(sigma, settings[MIN_SIGMA]), settings[MAX_SIGMA])


@compile_separate_kernel
def _compute_loss(settings: Vector, y: Vector, work: Matrix, squares: float, sigma: float) -> float:
    """Return the loss of z at `sigma`, given its sum of squares. It may overwrite `work[RESIDUAL]`."""
    n = _count_measured_rows(settings, y)
    if settings[KIND] != STUDENT:
        loss = n * (np.log(sigma) - LOG_NORMAL_PEAK) + (squares + n * settings[FLOOR]) / (2 * sigma**2)
        if settings[ZEROS] == MEASURED:
            return loss
        parameter, zero_count = settings[ZERO_PARAMETER], len(y) - n
        loss += zero_count * np.log(settings[ZERO_RESOLUTION])
        if settings[ZEROS] == CENSORED:
            return loss + compute_censored_loss(y, work[STANDARDIZED], np.sign(parameter), sigma)
        return loss - zero_count * np.log(parameter) - n * np.log1p(-parameter)
    z, scratch = work[STANDARDIZED], work[RESIDUAL]
    precision = 1 / (STUDENT_DEGREES_OF_FREEDOM * sigma**2)
    for i in range(n):
        scratch[i] = 1 + (z[i] * z[i] + settings[FLOOR]) * precision
    return n * (np.log(sigma) - LOG_STUDENT_PEAK) + _STUDENT_EXPONENT * sum_logs(scratch, scratch)


@compile_kernel
def _estimate_student_sigma(settings: Floats, work: Floats) -> float:
    """Run Newton's method in log sigma from the geometric mean of |z|, which is robust to outliers."""
    n = work.shape[1]
    z, scratch = work[STANDARDIZED], work[RESIDUAL]
    for i in range(n):
        scratch[i] = z[i] * z[i] + settings[FLOOR]
    log_sigma = sum_logs(scratch, scratch) / (2 * n) + 0.5
    for _ in range(40):
        scaled_variance = STUDENT_DEGREES_OF_FREEDOM * np.exp(2 * log_sigma)
        slope = curvature = 0.0
        for i in range(n):
            square = z[i] * z[i] + settings[FLOOR]
            fraction = square / (scaled_variance + square)
            slope += fraction
            curvature += 2 * fraction * (1 - fraction)
        step = min(max((slope - n / (2 * _STUDENT_EXPONENT)) / (curvature + 1e-9), -1.0), 1.0)
        log_sigma += step
        if abs(step) < 1e-4:
            break
    return np.exp(log_sigma)
