"""An upper bound on a formula's evidence, from its best fit to a subset of the rows.

The evidence never exceeds the maximum likelihood. In least squares the other rows can only add to the sum
of squares, which proves a bound. Under any other likelihood the bound is statistical: it extrapolates
from the subset, which is random, with a wide margin.
"""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.fitting.batches import TapeBatch
from probgram.fitting.initialization import (
    MAX_STEPS,
    TOLERANCE,
    TrialProblem,
    find_best_start,
    get_trial_problem,
)
from probgram.fitting.levenberg_marquardt import minimize_loss
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels.autodiff import NodeTable, build_node_table
from probgram.kernels.likelihood import LOG_NORMAL_PEAK, LOG_WEIGHT_SUM, summarize_residuals
from probgram.model.likelihoods.base import Likelihood
from probgram.runtime.compilation import compile_kernel

MARGIN = 7.0  # standard errors of the mean loss per row


def compute_loss_bounds(
    evidence: MarginalLikelihood, likelihood: Likelihood, rows: NDArray[np.intp], batch: TapeBatch
) -> Floats:
    """Return two rows: a lower bound on each formula's loss on all the data, and its loss on `rows`."""
    data = evidence.data
    log_weights = np.log(likelihood.compute_row_weights(data.y))
    settings = likelihood.settings.copy()
    settings[LOG_WEIGHT_SUM] = log_weights[rows].sum()
    subset = (np.ascontiguousarray(data.x[:, rows]), data.y[rows], likelihood.weights[rows], settings)
    trial = get_trial_problem(evidence, likelihood)
    losses, squares, loss_stds = _fit_subset(batch.tapes, batch.offsets, trial, *subset)
    with np.errstate(all="ignore"):
        if likelihood.is_least_squares:
            sigma = np.sqrt(squares / len(data)).clip(*likelihood.level_bounds)
            bounds = len(data) * (np.log(sigma) - LOG_NORMAL_PEAK) + squares / (2 * sigma**2)
        else:
            mean_losses = (losses + settings[LOG_WEIGHT_SUM]) / len(rows)
            bounds = len(data) * (mean_losses - MARGIN * np.maximum(loss_stds, 1.0) / np.sqrt(len(rows)))
    return np.array([np.where(losses < np.inf, bounds - log_weights.sum(), np.inf), losses])


@compile_kernel
def _fit_subset(
    tapes: Floats,
    offsets: NodeTable,
    trial: TrialProblem,
    x: Floats,
    y: Floats,
    weights: Floats,
    settings: Floats,
) -> Floats:
    """Return three rows: the loss, the sum of squares, and the standard deviation of one row's loss."""
    result = np.empty((3, len(offsets) - 1))
    for i in range(len(offsets) - 1):
        tape = tapes[offsets[i] : offsets[i + 1]]
        nodes = build_node_table(tape)
        start = find_best_start(tape, nodes, trial)
        mode = minimize_loss(tape, nodes, start, x, y, weights, settings, MAX_STEPS, TOLERANCE, np.inf)
        result[0, i] = mode.loss
        result[1, i], result[2, i] = summarize_residuals(settings, y, mode.work, mode.sigma)
    return result
