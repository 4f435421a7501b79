"""The weighted rows and the columns on which one local search fits its formulas."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.constructors import make_sum
from probgram.expression.tree import Formula, Term
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.residuals import standardize_residuals
from probgram.inference.problem import Problem
from probgram.inference.search.config import DEFAULT_CONFIG, SearchConfig
from probgram.inference.search.screening import select_columns
from probgram.kernels.likelihood import MIN_SIGMA
from probgram.model.likelihoods.base import Likelihood, compute_small_magnitude

LOG_FLOOR = 1e-3  # of a column's small values; it stands for 0 under a logarithm
SWITCH_PROBABILITY = 0.3  # that a restart treats the zeros otherwise than the best fit does
MIN_NOISE, MAX_NOISE = 1e-15, 1e3  # relative to the mean weighted |y|


class Weighting(Enum):
    """How a local search weights its rows."""

    UNIFORM = auto()  # or by the given sigma or sample_weight
    RELATIVE = auto()  # by 1/|y|
    BEST_FIT = auto()  # by the noise of the best fit so far, with its outliers down-weighted
    # By that noise, with that fit's predictions as the target. If it leaves only noise, they carry the
    # information of the whole table, so a few rows can tell whether a shorter formula fits as well.
    ORACLE = auto()


@dataclass(frozen=True, eq=False)
class Subsample:
    problem: Problem
    evidence: MarginalLikelihood  # on the selected rows
    noise: Likelihood
    columns: dict[str, Floats]  # those that moves may insert into a formula
    config: SearchConfig
    oracle_error: float = 0.0  # the standard error of a weighted target that is a prediction
    is_worst: NDArray[np.bool_] | bool = False  # whether each row was selected for its error

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        row_count: int,
        weighting: Weighting,
        best_fit: Fit | None,
        rng: np.random.Generator,
        config: SearchConfig = DEFAULT_CONFIG,
        worst_row_count: int = 0,
    ) -> Subsample:
        """Draw `row_count` rows, among them the `worst_row_count` with the largest errors of `best_fit`."""
        rows = _find_eligible_rows(problem.evidence, best_fit, rng)
        rows = rng.permutation(rows)
        if best_fit and worst_row_count:
            errors = np.abs(standardize_residuals(problem.evidence, best_fit)[rows])
            worst = np.argsort(-errors)[:worst_row_count]
            rows = np.concatenate([rows[worst], np.delete(rows, worst)])
        selected = np.sort(rows[:row_count])
        evidence = problem.evidence.select_rows(selected)
        oracle_error = 0.0
        if weighting is Weighting.ORACLE and best_fit:
            evidence, noise = _make_oracle(evidence, best_fit, len(rows))
            oracle_error = noise.settings[MIN_SIGMA] * math.sqrt(best_fit.rank / len(evidence.data))
        else:
            noise = _make_weighted_noise(evidence, weighting, best_fit, rng, config)
        column_indices = select_columns(problem, best_fit, rng, config)
        columns = {evidence.data.names[i]: evidence.data.x[i] for i in column_indices}
        return cls(
            problem, evidence, noise, columns, config, oracle_error, np.isin(selected, rows[:worst_row_count])
        )

    @property
    def row_count(self) -> int:
        return len(self.evidence.data)

    @cached_property
    def log_columns(self) -> dict[str, Floats]:
        """The logarithms of the non-negative columns, which can take any exponent."""
        return {
            name: np.log(np.maximum(column, compute_small_magnitude(column) * LOG_FLOOR))
            for name, column in self.columns.items()
            if column.min() >= 0
        }

    @cached_property
    def log_means(self) -> dict[str, float]:
        return {name: float(column.mean()) for name, column in self.log_columns.items()}

    def evaluate_terms(self, *terms: Term) -> Floats:
        """Return the sum of `terms` on each row."""
        return self.evidence.compute_predictions(make_sum(terms))

    def compute_relative_sigma(self, fit: Fit) -> float:
        """Compute the noise level of `fit` relative to the target's variation, or to its size if less."""
        return fit.sigma / self._variation

    @cached_property
    def _variation(self) -> float:
        y = self.evidence.response
        return min(2 * float(np.mean(np.abs(y - np.median(y)) * self.noise.weights)), 1.0) or 1.0

    def is_exact(self, fit: Fit) -> bool:
        """Return whether the noise level of `fit` is at its floor, so that no formula can fit better."""
        is_bounded = not (self.noise.is_binary or self.oracle_error)
        return is_bounded and fit.sigma <= self.noise.settings[MIN_SIGMA]

    def fit_formula(self, formula: Formula, max_iterations: int, loss_cutoff: float = np.inf) -> Fit:
        tolerance = self.config.fit_tolerance
        return self.evidence.fit_with_likelihood(self.noise, formula, max_iterations, tolerance, loss_cutoff)


def _find_eligible_rows(
    evidence: MarginalLikelihood, best_fit: Fit | None, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return all rows, or those other than zeros that may not be measurements."""
    rows = np.arange(len(evidence.data))
    if not any(likelihood.has_zero_mass for likelihood in evidence.likelihoods.values()):
        return rows
    omits_zeros = best_fit is None or best_fit.likelihood.has_zero_mass
    if rng.random() < SWITCH_PROBABILITY:
        omits_zeros = not omits_zeros
    return np.flatnonzero(evidence.data.y) if omits_zeros and evidence.data.y.any() else rows


def _make_oracle(
    evidence: MarginalLikelihood, best_fit: Fit, full_row_count: int
) -> tuple[MarginalLikelihood, Likelihood]:
    """Replace the target by predictions, whose errors cost as much as on `full_row_count` noisy rows."""
    predictions = evidence.compute_predictions(best_fit.formula)
    weights = evidence.likelihoods[best_fit.likelihood.name].compute_row_weights(predictions)
    scale = np.mean(np.abs(predictions * weights)) or 1.0
    min_sigma = min(best_fit.sigma / scale * math.sqrt(len(predictions) / full_row_count), MAX_NOISE)
    noise = Likelihood.from_weights("constant", predictions, weights / scale, (min_sigma, MAX_NOISE))
    return MarginalLikelihood(replace(evidence.data, y=predictions), "constant", evidence.scales), noise


def _make_weighted_noise(
    evidence: MarginalLikelihood,
    weighting: Weighting,
    best_fit: Fit | None,
    rng: np.random.Generator,
    config: SearchConfig,
) -> Likelihood:
    """Return Gaussian noise with fixed weights, under which a poor formula has few local minima."""
    data, first = evidence.data, next(iter(evidence.likelihoods.values()))
    if first.is_binary:
        return first
    sigma = data.relative_sigma
    weights = np.ones(len(data)) if sigma is None else sigma.min() / sigma
    if first.is_discrete:
        weights = (first.make_surrogate(data.y) if weighting is Weighting.RELATIVE else first).weights
    elif weighting is Weighting.RELATIVE:
        floor = np.quantile(np.abs(data.y), rng.uniform(0, config.max_weight_floor_quantile))
        weights = 1 / (np.abs(data.y) + floor + compute_small_magnitude(data.y))
    if weighting is Weighting.BEST_FIT and best_fit:
        predictions = evidence.compute_predictions(best_fit.formula)
        weights = evidence.likelihoods[best_fit.likelihood.name].compute_row_weights(predictions)
        z_scores = (data.y - predictions) * weights / best_fit.sigma
        weights = weights / np.hypot(1, (z_scores / config.outlier_threshold) ** 2)
    weights = weights / (np.mean(np.abs(data.y * weights)) or 1.0)
    variation = float(np.median(np.abs(data.y - np.median(data.y)) * weights))
    min_sigma = config.min_relative_noise * min(variation, 1.0) + MIN_NOISE
    return Likelihood.from_weights("constant", data.y, weights, (min_sigma, MAX_NOISE))
