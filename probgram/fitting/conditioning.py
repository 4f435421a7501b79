"""Iterative refinement of an ill-conditioned fit, such as a cubic in calendar years.

Forming JᵀJ squares the condition number, so this works on the QR factors of J.
"""

import math
from dataclasses import replace

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import replace_parameter_values
from probgram.fitting.fit import Fit
from probgram.fitting.laplace import compute_pivots, whiten_matrix
from probgram.fitting.levenberg_marquardt import minimize_loss
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.likelihood import FLOOR, RESIDUAL, RESOLUTION, WEIGHT

MAX_CONDITION_NUMBER = 1e11  # of JᵀJ, at which standard errors still have four or five digits
RANK_TOLERANCE = 1e-14  # a singular value of J below this fraction of the largest is rounding error
MAX_STEPS = 6
CHUNK_SIZE = 8192  # rows of J in memory at a time


def refine_fit(evidence: MarginalLikelihood, fit: Fit, bounds: Floats) -> Fit:
    """Refine a fit whose parameters are all named. A well-conditioned fit is returned as it is."""
    norms = np.sqrt(np.diag(fit.normal_matrix))
    if len(norms) < 2 or not (math.isfinite(fit.log_evidence) and np.isfinite(norms).all() and norms.all()):
        return fit
    if np.linalg.cond(fit.normal_matrix / norms / norms[:, None]) < MAX_CONDITION_NUMBER:
        return fit
    for remaining_steps in range(MAX_STEPS, -1, -1):
        factors = factorize_jacobian(evidence, fit)
        root = factors[:, :-1]
        norms = np.sqrt(np.diag(fit.normal_matrix)) + np.finfo(float).tiny
        step, _, rank, _ = np.linalg.lstsq(root / norms, factors[:, -1], rcond=RANK_TOLERANCE)
        point = np.clip(fit.parameters + step / norms * fit.parameter_units, *bounds)
        trial = evidence.fit_with_likelihood(
            fit.likelihood, replace_parameter_values(fit.initial_formula, point), max_steps=0
        )
        if not (remaining_steps and trial.loss < fit.loss and math.isfinite(trial.log_evidence)):
            break
        fit = trial
    log_evidence = fit.log_evidence - _compute_evidence_excess(evidence, fit, root)
    return replace(fit, rank=int(rank), qr_factor=root, log_evidence=log_evidence)


def factorize_jacobian(evidence: MarginalLikelihood, fit: Fit) -> Floats:
    """Return R of the weighted Jacobian, with the residual as one more column."""
    data = evidence.data
    factors = np.empty((0, len(fit.parameters) + 1))
    work = fit.likelihood.linearize(data.y, evidence.get_fitted_values(fit))
    for start in range(0, len(data), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        jacobian = evidence.compiler.differentiate_formula(
            fit.formula, data.x[:, rows].copy(), work[WEIGHT, rows]
        ).jacobian
        block = np.column_stack([jacobian.T * fit.parameter_units, work[RESIDUAL, rows]])
        factors = np.asarray(np.linalg.qr(np.vstack([factors, block]), mode="r"))
    return factors[: len(fit.parameters)]


def _compute_evidence_excess(evidence: MarginalLikelihood, fit: Fit, root: Floats) -> float:
    """Return the nats by which the evidence is too high for having taken determined directions as flat."""
    data = evidence.data
    m = len(fit.parameters)
    tape = evidence.compiler.compile_tape(fit.initial_formula)
    nodes = build_node_table(tape)
    settings = fit.likelihood.settings.copy()
    settings[FLOOR] += settings[RESOLUTION]  # as in `fit_and_integrate`
    mode = minimize_loss(
        tape, nodes, fit.parameters, data.x, data.y, fit.likelihood.weights, settings, 0, 0.0, math.inf
    )
    matrix = np.vstack([mode.normal_matrix, root])
    prior_table = evidence.get_prior_table(fit.initial_formula)
    whiten_matrix(mode, nodes, settings, prior_table, matrix)
    pivots, _ = compute_pivots(mode, nodes, settings, prior_table)
    with np.errstate(all="ignore"):
        diagonal = np.diag(np.linalg.qr(np.vstack([matrix[m:], np.eye(m)]), mode="r"))
        excess = float(np.sum(np.log(np.abs(diagonal)) - np.log1p(pivots) / 2))
    return excess if math.isfinite(excess) else 0.0
