"""Normal noise on rows where y = 0 stands for any value short of a detection limit (the Tobit model).

On those rows z is the limit's standardized distance from the prediction, and `sign` is the limit's sign.
So such a row has the probability Phi(sign * z / sigma).
"""

import math

import numpy as np

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel

LOG_NORMAL_PEAK = -0.5 * math.log(2 * math.pi)
ASYMPTOTIC_DEVIATE = -30.0  # below which erfc is close to underflow
CERTAIN_DEVIATE = 8.0  # above which Phi is 1 in double precision
MAX_NEWTON_STEPS = 40


@compile_kernel
def compute_censored_loss(y: Floats, z: Floats, sign: float, sigma: float) -> float:
    """Return the negative log probability of the zeros."""
    loss = 0.0
    for i in range(len(y)):
        if y[i] == 0:
            loss -= _compute_log_cdf(sign * z[i] / sigma)
    return loss


@compile_kernel
def differentiate_log_cdf(deviate: float) -> tuple[float, float]:
    """Return the slope of log Phi at `deviate`, and its negative curvature."""
    if deviate > CERTAIN_DEVIATE:
        return 0.0, 0.0
    if deviate < ASYMPTOTIC_DEVIATE:
        return -deviate - 1 / deviate, 1.0
    slope = np.exp(LOG_NORMAL_PEAK - deviate**2 / 2) / (math.erfc(-deviate / math.sqrt(2)) / 2)
    return slope, slope * (slope + deviate)


@compile_kernel
def estimate_censored_sigma(y: Floats, z: Floats, sign: float, squares: float, measured_count: int) -> float:
    """Run Newton's method in 1 / sigma, in which the loss is convex. `squares` sums the measured rows' z²."""
    violations = 0.0
    for i in range(len(y)):
        if y[i] == 0:
            violations += min(sign * z[i], 0.0) ** 2
    sigma = np.sqrt((squares + violations) / measured_count)
    for _ in range(MAX_NEWTON_STEPS):
        gradient = measured_count - squares / sigma**2
        information = measured_count + squares / sigma**2
        for i in range(len(y)):
            deviate = sign * z[i] / sigma
            if y[i] == 0 and deviate < CERTAIN_DEVIATE:
                slope, curvature = differentiate_log_cdf(deviate)
                gradient += slope * deviate
                information += curvature * deviate**2
        step = max(gradient / information, -0.7)
        sigma /= 1 + step
        if not abs(step) > 1e-5:
            break
    return sigma


@compile_kernel
def _compute_log_cdf(deviate: float) -> float:
    if deviate > CERTAIN_DEVIATE:
        return 0.0
    if deviate < ASYMPTOTIC_DEVIATE:
        return LOG_NORMAL_PEAK - deviate**2 / 2 - np.log(-deviate) - 1 / deviate**2
    return np.log(math.erfc(-deviate / math.sqrt(2)) / 2)
