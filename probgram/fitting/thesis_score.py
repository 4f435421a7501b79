"""The score of Hajizadeh's thesis (2012, 2.2 and 2.3): the likelihood at the fitted parameters."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.batches import TapeBatch
from probgram.fitting.fit import Fit
from probgram.fitting.initialization import (
    LINEAR,
    TrialProblem,
    classify_parameters,
    draw_start,
    find_best_start,
    get_trial_problem,
)
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.nelder_mead import compute_error, minimize_error
from probgram.kernels.autodiff import FALSE, FIRST_ROW, NodeTable, build_node_table, evaluate_block
from probgram.kernels.likelihood import LOG_NORMAL_PEAK
from probgram.model.likelihoods.base import LABELS
from probgram.runtime.compilation import compile_kernel
from probgram.runtime.errors import InputError

LABEL_RESTART_COUNT = 4  # a count of mismatches is piecewise constant, so one simplex is not enough


class PointEstimates(NamedTuple):
    """A batch's fitted parameters. Each formula's start at its tape's offset."""

    parameters: Floats
    errors: Floats  # the sum of squares, or the number of mismatches; infinite if undefined

    def compute_predictions(self, batch: TapeBatch, x: Floats) -> Floats:
        """Return one row of predictions for each formula."""
        return _predict_batch(batch.tapes, batch.offsets, self.parameters, np.ascontiguousarray(x))


@dataclass(frozen=True)
class ThesisScore:
    """The thesis's score, prior**prior_weight * likelihood**likelihood_weight, for `rank(evidence=)`.

    Give exactly one of `sigma` and `b`.

    Parameters
    ----------
    sigma : float, optional
        For quantities. Constants minimize the absolute error, and the noise is Gaussian of this size.
    b : float, optional
        For labels, which are -1 and 1, or 0 and 1. Constants minimize the number of rows where the formula's
        sign is wrong, and the likelihood is exp(-b * that number). `math.inf` allows no mismatch.
    prior_weight, likelihood_weight : float, default 1.0
        The exponents of the prior and of the likelihood.

    Examples
    --------
    >>> import probgram as pg
    >>> score = pg.ThesisScore(sigma=0.1)
    >>> post = pg.rank({"x": [1, 2, 3]}, [1, 4, 9], grammar="arithmetic", max_size=3, evidence=score)
    """

    sigma: float | None = None
    b: float | None = None
    prior_weight: float = 1.0
    likelihood_weight: float = 1.0

    def __post_init__(self) -> None:
        if (self.sigma is None) == (self.b is None):
            raise InputError("The thesis's score needs one of sigma=, for quantities, and b=, for labels.")
        for name, number in vars(self).items():
            is_weight = name.endswith("weight")
            if number is None and not is_weight:
                continue
            is_positive = isinstance(number, Real) and (float(number) > 0 or (is_weight and number == 0))
            if not is_positive or (number == math.inf and name != "b"):
                raise InputError(f"{name} must be a positive number, not {number!r}.")

    def make_marginal_likelihood(self, original: MarginalLikelihood) -> MarginalLikelihood:
        """Return the same data under the likelihood that this score assumes."""
        data = original.data
        if data.sigma is not None:
            raise InputError("The thesis's score has a noise level of its own. Drop sigma=.")
        if data.sample_weight is not None or data.x_sigma:
            raise InputError("The thesis's score has its own noise. Drop sample_weight= and x_sigma=.")
        if self.sigma is not None:
            return MarginalLikelihood(replace(data, sigma=np.full(len(data), float(self.sigma))), "constant")
        if not (set(data.y.tolist()) <= {-1, 1} or set(data.y.tolist()) <= {0, 1}):
            raise InputError(f"With b=, column {data.target!r} must hold the labels -1 and 1, or 0 and 1.")
        return MarginalLikelihood(replace(data, y=(data.y > 0).astype(float)), LABELS)

    def estimate_parameters(self, evidence: MarginalLikelihood, batch: TapeBatch) -> PointEstimates:
        """Fit each formula's parameters by the Nelder-Mead method."""
        (likelihood,) = evidence.likelihoods.values()
        trial = get_trial_problem(evidence, likelihood)
        data = evidence.data
        return PointEstimates(
            *_fit_batch(batch.tapes, batch.offsets, trial, data.x, data.y, self.b is not None)
        )

    def compute_log_likelihoods(self, errors: Floats, row_count: int) -> Floats:
        """Evaluate equations 2.8 and 2.14."""
        if self.sigma is None:
            return -errors * np.where(errors > 0, self.b or 0.0, 0.0)
        with np.errstate(over="ignore"):
            return row_count * (LOG_NORMAL_PEAK - math.log(self.sigma)) - errors / self.sigma / (
                2 * self.sigma
            )

    def compute_log_posteriors(self, log_priors: Floats, log_likelihoods: Floats) -> Floats:
        """Return unnormalized log posteriors. A likelihood of zero stays zero at any weight."""
        weights = np.where(log_likelihoods > -np.inf, self.likelihood_weight, 1.0)
        with np.errstate(over="ignore"):
            return self.prior_weight * log_priors + weights * log_likelihoods

    def compute_evidences(self, evidence: MarginalLikelihood, batch: TapeBatch) -> Floats:
        """Return two rows, like `compute_evidences`: each formula's log likelihood and its loss."""
        log_likelihoods = self.compute_log_likelihoods(
            self.estimate_parameters(evidence, batch).errors, len(evidence.data)
        )
        return np.array([log_likelihoods, -log_likelihoods])

    def fit_formula(self, evidence: MarginalLikelihood, formula: Formula) -> Fit:
        """Fit one formula, with the likelihood at the point estimate as its evidence."""
        (likelihood,) = evidence.likelihoods.values()
        parameters, errors = self.estimate_parameters(
            evidence, TapeBatch.from_formulas(evidence.compiler, [formula])
        )
        fit = evidence.fit_with_likelihood(
            likelihood, replace_parameter_values(formula, parameters.tolist()), max_steps=0
        )
        log_likelihood = float(self.compute_log_likelihoods(errors, len(evidence.data))[0])
        return replace(fit, log_evidence=log_likelihood, loss=-log_likelihood)


@compile_kernel
def _fit_batch(
    tapes: Floats, offsets: NodeTable, trial: TrialProblem, x: Floats, y: Floats, by_sign: bool
) -> tuple[Floats, Floats]:
    """The simplex starts from `find_best_start`, where the thesis has a random point."""
    parameters = np.zeros(len(tapes))
    errors = np.empty(len(offsets) - 1)
    for i in range(len(errors)):
        tape = tapes[offsets[i] : offsets[i + 1]]
        nodes = build_node_table(tape)
        value = np.empty((len(tape), len(y)))
        start = find_best_start(tape, nodes, trial)
        min_error, best = minimize_error(tape, nodes, start, 1.0 if by_sign else 0.1, x, y, value, by_sign)
        roles = classify_parameters(nodes)
        for attempt in range(LABEL_RESTART_COUNT if by_sign and len(roles) else 0):
            if min_error == 0:
                break
            restart = draw_start(tape, nodes, roles, attempt, x, value)
            for j in range(len(roles)):
                if roles[j] == LINEAR:
                    restart[j] = start[j] * 2.0 ** (attempt - 1.5)
            error, point = minimize_error(tape, nodes, restart, -2.5, x, y, value, by_sign)
            if error < min_error:
                min_error, best = error, point
        errors[i] = compute_error(tape, nodes, best, x, y, value, by_sign)
        if not by_sign and errors[i] < np.inf:
            errors[i] = 0.0
            for row in range(len(y)):
                errors[i] += (y[row] - value[-1, row]) ** 2
        for j in range(len(best)):
            parameters[offsets[i] + j] = best[j]
    return parameters, errors


@compile_kernel
def _predict_batch(tapes: Floats, offsets: NodeTable, parameters: Floats, x: Floats) -> Floats:
    predictions = np.empty((len(offsets) - 1, x.shape[1]))
    for i in range(len(predictions)):
        tape = tapes[offsets[i] : offsets[i + 1]]
        value = np.empty((len(tape), x.shape[1]))
        evaluate_block(tape, build_node_table(tape), parameters[offsets[i] :], x, FIRST_ROW, value, FALSE)
        for row in range(x.shape[1]):
            predictions[i, row] = value[-1, row]
    return predictions
