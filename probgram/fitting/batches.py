"""Fits many formulas in one compiled call, which releases the GIL."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.tree import Formula
from probgram.fitting.initialization import (
    COARSE_TOLERANCE,
    MAX_STEPS,
    TOLERANCE,
    TrialProblem,
    find_best_start,
    fit_from_scratch,
    get_trial_problem,
)
from probgram.fitting.laplace import fit_and_integrate
from probgram.fitting.levenberg_marquardt import minimize_loss
from probgram.fitting.marginal_likelihood import LARGE_TABLE_ROWS, MarginalLikelihood
from probgram.kernels.autodiff import NodeTable, build_node_table
from probgram.kernels.tape import TapeCompiler
from probgram.runtime.compilation import compile_kernel


class TapeBatch(NamedTuple):
    """Concatenated tapes. Formula i has the rows from `offsets[i]` to `offsets[i + 1]`."""

    tapes: Floats
    offsets: NodeTable
    formulas: Sequence[Formula]

    @classmethod
    def from_formulas(cls, compiler: TapeCompiler, formulas: Sequence[Formula]) -> TapeBatch:
        return cls(*compiler.compile_tapes(formulas), formulas)


def compute_evidences(evidence: MarginalLikelihood, batch: TapeBatch) -> Floats:
    """Return two rows: the `log_evidence` and the `loss` that `fit_from_scratch` gives each formula."""
    data = evidence.data
    if len(data) >= LARGE_TABLE_ROWS and batch.formulas:  # these fits are cached, for printing the best ones
        fits = [fit_from_scratch(evidence, formula) for formula in batch.formulas]
        return np.array([(fit.log_evidence, fit.loss) for fit in fits]).T
    results = []
    for name, likelihood in evidence.likelihoods.items():
        problem = (data.x, data.y, likelihood.weights, likelihood.settings, evidence.prior_table)
        trial, log_prior = get_trial_problem(evidence, likelihood), math.log(evidence.likelihood_priors[name])
        results.append(_integrate_batch(batch.tapes, batch.offsets, trial, *problem, log_prior))
    if len(results) == 1:  # each NumPy call would wait for the GIL, while another thread enumerates
        return results[0]
    log_joints, losses = np.stack(results, axis=1)
    return np.array([np.logaddexp.reduce(log_joints), np.choose(log_joints.argmax(axis=0), losses)])


@compile_kernel
def _integrate_batch(
    tapes: Floats,
    offsets: NodeTable,
    trial: TrialProblem,
    x: Floats,
    y: Floats,
    weights: Floats,
    settings: Floats,
    prior_table: Floats,
    log_prior: float,
) -> Floats:
    result = np.empty((2, len(offsets) - 1))
    for i in range(len(offsets) - 1):
        tape = tapes[offsets[i] : offsets[i + 1]]
        start = find_best_start(tape, build_node_table(tape), trial)
        fit = fit_and_integrate(
            tape, start, x, y, weights, settings, prior_table, MAX_STEPS, TOLERANCE, np.inf
        )
        result[0, i], result[1, i] = fit[0] + log_prior, fit[1]
    return result


@compile_kernel
def fit_tapes(
    tapes: Floats,
    offsets: NodeTable,
    trial: TrialProblem,
    x: Floats,
    y: Floats,
    weights: Floats,
    margin: float,
) -> tuple[Floats, Floats]:
    """Return each formula's loss, and its parameters, which start at its tape's offset.

    A fit stops once it cannot come within `margin` nats of the best before it.
    """
    losses = np.empty(len(offsets) - 1)
    parameters = np.empty(len(tapes))
    min_loss = np.inf
    for i in range(len(losses)):
        tape = tapes[offsets[i] : offsets[i + 1]]
        nodes = build_node_table(tape)
        start = find_best_start(tape, nodes, trial)
        mode = minimize_loss(
            tape, nodes, start, x, y, weights, trial.settings, MAX_STEPS, COARSE_TOLERANCE, min_loss + margin
        )
        losses[i] = mode.loss
        min_loss = min(min_loss, mode.loss)
        for j in range(len(start)):
            parameters[offsets[i] + j] = mode.parameters[j]
    return losses, parameters
