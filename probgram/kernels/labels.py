"""The likelihood of labels y in {0, 1}, where the prediction f is the log odds of one class against the rest.

A fraction e of the labels is wrong, and a wrong label is each other class with `confusion_probability`,
which is 1 / (class_count - 1). With two classes

    P(y = 1) = e + (1 - 2e) * logistic(f),   e uniform on (0, 1/2).
"""

import numpy as np

from probgram.data.columns import Floats
from probgram.kernels.elementary import fill_exp, sum_logs
from probgram.runtime.compilation import compile_kernel, compile_separate_kernel
from probgram.runtime.kernel_types import Vector

LOG_ODDS_SCALE = 5.0  # typical log odds, which set the scale of the parameters' prior
MAX_ERROR_RATE = 0.5
RATE_NODE_COUNT = 16  # of the quadrature over the error rate's logit
# Under complete separation the maximum likelihood parameters diverge. So the fit, but not the evidence,
# loses this many nats for each e-fold in the size of f, as it would under the prior of three parameters.
STEEPNESS_PENALTY = 6.0


@compile_separate_kernel
def linearize_labels(
    confusion_probability: float, y: Vector, f: Vector, z: Vector, weight: Vector, residual: Vector
) -> float:
    """Return the loss at the best error rate. Fill in the Fisher scoring step, and Pearson residuals `z`."""
    intercept, slope = expand_probabilities(confusion_probability, y, f)
    steepness = 0.0
    for i in range(len(y)):
        weight[i] = np.sqrt(1 + (f[i] / LOG_ODDS_SCALE) ** 2)
        steepness += weight[i]
    if not steepness < np.inf:
        return np.inf
    rate, _ = estimate_error_rate(intercept, slope)
    loss = STEEPNESS_PENALTY * np.log(steepness / len(y))
    loss -= _compute_log_likelihood(intercept, slope, rate, z, residual)
    for i in range(len(y)):
        sign = 2 * y[i] - 1
        probability = intercept[i] + rate * slope[i]
        derivative = (1 - rate - rate * confusion_probability) * intercept[i] * (1 - intercept[i])
        shrinkage = STEEPNESS_PENALTY / (LOG_ODDS_SCALE**2 * weight[i] * steepness)
        weight[i] = np.sqrt(derivative**2 / (probability * (1 - probability)) + shrinkage)
        residual[i] = (sign * derivative / probability - shrinkage * f[i]) / weight[i]
        z[i] = sign * np.sqrt((1 - probability) / probability)
    return loss - np.log(rate * (MAX_ERROR_RATE - rate))


@compile_kernel
def expand_probabilities(confusion_probability: float, y: Floats, f: Floats) -> tuple[Floats, Floats]:
    """Return the intercept and slope of each observed label's probability, which is linear in the rate."""
    intercept, slope = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        slope[i] = -f[i] if y[i] > 0 else f[i]
    fill_exp(slope, intercept, len(y))
    for i in range(len(y)):
        p = intercept[i] = 1 / (1 + intercept[i])
        slope[i] = confusion_probability * (1 - p) - p if y[i] > 0 else 1 - p - confusion_probability * p
    return intercept, slope


@compile_kernel
def estimate_error_rate(intercept: Floats, slope: Floats) -> tuple[float, float]:
    """Return the rate at the posterior mode of its logit, and that logit's standard deviation."""
    rate = curvature = 0.1
    for _ in range(30):
        gradient = 1 / rate - 1 / (MAX_ERROR_RATE - rate)
        curvature = 1 / rate**2 + 1 / (MAX_ERROR_RATE - rate) ** 2
        for i in range(len(intercept)):
            ratio = slope[i] / (intercept[i] + rate * slope[i])
            gradient += ratio
            curvature += ratio * ratio
        step = min(max(gradient / curvature, -0.8 * rate), 0.8 * (MAX_ERROR_RATE - rate))
        rate += step
        if step * step * curvature < 1e-6:
            break
    return rate, MAX_ERROR_RATE / (rate * (MAX_ERROR_RATE - rate) * np.sqrt(curvature))


@compile_kernel
def integrate_error_rate(confusion_probability: float, y: Floats, f: Floats) -> float:
    """Return the log likelihood with the error rate integrated over its prior."""
    intercept, slope = expand_probabilities(confusion_probability, y, f)
    probabilities, scratch = np.empty(len(y)), np.empty(len(y))
    rate, logit_std = estimate_error_rate(intercept, slope)
    center = np.log(rate / (MAX_ERROR_RATE - rate))
    peak = _compute_log_likelihood(intercept, slope, rate, probabilities, scratch)
    step = 10 * logit_std / RATE_NODE_COUNT
    total = 0.0
    for node in range(RATE_NODE_COUNT):
        fraction = 1 / (1 + np.exp(-center - step * (node - (RATE_NODE_COUNT - 1) / 2)))
        height = _compute_log_likelihood(intercept, slope, MAX_ERROR_RATE * fraction, probabilities, scratch)
        total += np.exp(height - peak) * fraction * (1 - fraction) * step
    return peak + np.log(total)


@compile_kernel
def compute_label_log_joint(confusion_probability: float, y: Floats, f: Floats, rate: float) -> float:
    """Return log p(y, log rate | f)."""
    if not rate < MAX_ERROR_RATE:
        return -np.inf
    intercept, slope = expand_probabilities(confusion_probability, y, f)
    log_likelihood = _compute_log_likelihood(intercept, slope, rate, np.empty(len(y)), np.empty(len(y)))
    return log_likelihood + np.log(rate / MAX_ERROR_RATE)


@compile_kernel
def _compute_log_likelihood(
    intercept: Floats, slope: Floats, rate: float, probabilities: Floats, scratch: Floats
) -> float:
    for i in range(len(intercept)):
        probabilities[i] = intercept[i] + rate * slope[i]
    return sum_logs(probabilities, scratch)
