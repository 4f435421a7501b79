"""A formula plus a Gaussian process: its Bayes factor against the formula alone, and its predictions.

The formula is linearized, its rows are weighted by the likelihood, and its Jacobian is projected out. Let l
be the eigenvalues of the process's covariance in what remains, z the residuals' projections on their vectors,
and r the ratio of the process's amplitude to sigma. With flat priors on the parameters and on log sigma,

    Bayes factor = prod(1 + r² l)^(-1/2) * (1 - sum(z² r² l / (1 + r² l)) / RSS)^(-(n - p)/2)
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.gaussian_process import GaussianProcess
from probgram.diagnostics.predictive import (
    Predictive,
    compute_column_norms,
    compute_noise_scale,
    make_predictive,
)
from probgram.fitting.grouped_fit import get_group_noise
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels.likelihood import RESIDUAL, WEIGHT, integrate_level, linearize
from probgram.model.likelihoods.propagated import subtract_offsets

BATCH_ROWS = 1024  # so that their correlations stay in the cache
LOG_RATIO_STEP = 0.25  # of the quadrature over log r
RATIOS = np.exp(np.arange(-28, 37) * LOG_RATIO_STEP)  # its nodes, from about 1e-3 to 1e4
# Above this r, sigma's prior density falls as 1/r. Otherwise a process would gain by interpolating the noise.
MAX_TYPICAL_RATIO = 30.0
MIN_SINGULAR_VALUE = 1e-10  # of the Jacobian with normalized columns
STEP_LENGTHS = (1.0, 0.5)  # of a line search on the exact likelihood


class AmplitudePrior(NamedTuple):
    """A log-logistic prior on the process's standard deviation, as a fraction of its envelope."""

    median: float
    shape: float  # the density of the log amplitude falls with this power on either side

    def compute_log_masses(self, amplitudes: Floats) -> Floats:
        """Compute the quadrature's weights. The first node also stands for every smaller amplitude."""
        t = self.shape * np.log(amplitudes / self.median)
        log_masses = log_expit(t) + log_expit(-t) + math.log(self.shape * LOG_RATIO_STEP)
        log_masses[0] = log_expit(t[0] + self.shape * LOG_RATIO_STEP / 2)
        return log_masses


class Linearization:
    """An equation as a weighted linear model of the rows of `sample`, which is its evidence or a subset."""

    def __init__(self, equation: FittedFormula, sample: MarginalLikelihood) -> None:
        likelihood = sample.get_formula_likelihood(equation.fit.likelihood.name, equation.formula)
        if sample.data.groups and (group_noise := get_group_noise(equation.fit)):
            likelihood = group_noise.weight_likelihood(likelihood, sample.data.groups.codes)
        self.equation, self.likelihood = equation, likelihood
        self.y = subtract_offsets(sample.data.y, likelihood)
        self.values, jacobian = self.differentiate(sample.data.x)
        self.log_likelihood = self._compute_log_likelihood(self.values)
        self.weights, residuals = likelihood.linearize(self.y, self.values)[[WEIGHT, RESIDUAL]]
        if likelihood.is_heteroscedastic and not likelihood.is_skewed:
            # Fisher scoring's residuals would also fit the variance.
            residuals = self.weights * (self.y - self.values)

        # In these coordinates the weighted Jacobian is orthonormal.
        jacobian = np.nan_to_num(jacobian, posinf=0.0, neginf=0.0)
        self.to_coordinates = _compute_whitening(jacobian * np.nan_to_num(self.weights)[:, None])
        self.jacobian = jacobian @ self.to_coordinates
        self.step, self.residuals = self.project_out(residuals)

        self.floor = len(self.y) * (likelihood.floor + likelihood.resolution)
        # Rows that the likelihood discounts add neither to the sum of squares nor to its degrees of freedom.
        self.row_count = min((residuals @ residuals + self.floor) / equation.fit.sigma**2, len(self.y))
        self.degrees_of_freedom = (
            math.inf if likelihood.has_fixed_sigma else max(self.row_count - len(self.step), 1.0)
        )

        # The target's spread, from the formula's and the noise's, so that an outlier does not inflate it.
        row_weights = likelihood.compute_row_weights(self.values)
        unit_weights = row_weights / np.hypot.reduce(row_weights)
        self.center = float(unit_weights**2 @ self.values)
        noise = np.hypot.reduce(residuals) / np.hypot.reduce(self.weights)
        self.spread = np.hypot.reduce(unit_weights * (self.values - self.center), initial=noise)
        envelope = self.compute_envelope(self.values)
        self.unit = float(np.hypot.reduce(self.weights * envelope)) / math.sqrt(len(self.y))
        self.envelope = envelope / self.unit  # whose weighted mean square is 1

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.weights * self.envelope, self.residuals]).all())

    def differentiate(self, x: Floats) -> tuple[Floats, Floats]:
        """Compute the predictions at each column of x, and their Jacobian with a row for each."""
        fit = self.equation.fit
        trace = self.equation.evidence.compiler.differentiate_formula(fit.formula, np.ascontiguousarray(x))
        return trace.value[-1], trace.jacobian.T * fit.parameter_units

    def compute_envelope(self, values: Floats) -> Floats:
        """Compute the process's scale at these predictions, so that it is partly multiplicative."""
        return compute_column_norms(np.array(np.broadcast_arrays(values - self.center, self.spread)))

    def project_out(self, columns: Floats) -> tuple[Floats, Floats]:
        """Split weighted `columns` into their coordinates in the Jacobian's span, and the rest."""
        basis = self.jacobian * self.weights[:, None]
        coordinates = basis.T @ columns
        return coordinates, columns - basis @ coordinates

    def compute_gains(self, explained_squares: Floats, row_count: float) -> Floats:
        """Compute the log likelihood that `row_count` normal rows gain by `explained_squares`."""
        sigmas = self.estimate_sigma(explained_squares)
        if self.likelihood.has_fixed_sigma:
            return explained_squares / sigmas**2 / 2
        return row_count * np.log(self.estimate_sigma(np.zeros(1)) / sigmas)

    def compute_realized_fraction(self, change: Floats) -> float:
        """Compute how much of the linear model's gain from this `change` in the predictions is real."""
        weighted = change * self.weights
        expected = self.compute_gains((2 * self.residuals - weighted) @ weighted, self.row_count).item()
        reached = [self._compute_log_likelihood(self.values + step * change) for step in STEP_LENGTHS]
        fraction = np.divide(max(reached) - self.log_likelihood, expected)
        return min(float(fraction), 1.0) if fraction > 0 else 0.0

    def _compute_log_likelihood(self, predictions: Floats) -> float:
        """Compute log p(y | predictions) as the evidence does, with the noise level integrated out."""
        settings, work = self.likelihood.settings, np.array([predictions] * 4)
        loss, sigma = linearize(settings, self.y, self.likelihood.weights, work)
        if not loss < math.inf:
            return -math.inf
        return integrate_level(settings, self.y, self.likelihood.weights, work, loss, sigma, np.empty(0))

    def estimate_sigma(self, explained_squares: Floats, added_parameter_count: int = 0) -> Floats:
        """Estimate sigma after a model has removed `explained_squares` from the sum of squares."""
        if self.likelihood.has_fixed_sigma:
            return np.full_like(explained_squares, self.equation.fit.sigma)
        squares = self.residuals @ self.residuals
        remaining = np.maximum(squares - explained_squares, np.finfo(float).eps * squares)
        return np.sqrt((remaining + self.floor) / max(self.degrees_of_freedom - added_parameter_count, 1))


def _compute_whitening(matrix: Floats) -> Floats:
    """Compute T, such that the columns of `matrix @ T` are an orthonormal basis of those of `matrix`."""
    norms = np.hypot.reduce(matrix, axis=0, initial=0.0)
    norms[norms == 0] = 1.0
    _, singular_values, axes = np.linalg.svd(matrix / norms, full_matrices=False)
    is_kept = singular_values > MIN_SINGULAR_VALUE
    return (axes[is_kept] / norms).T / singular_values[is_kept]


class Discrepancy:
    """A linearized equation plus `process`, whose `features` are those of the linearization's rows.

    `sigmas`, `amplitudes` and `log_likelihood_ratios` have an entry for each of `RATIOS`.
    """

    def __init__(self, model: Linearization, process: GaussianProcess, features: Floats) -> None:
        self.model, self.process = model, process
        self.coordinates, remainder = model.project_out(features * (model.weights * model.envelope)[:, None])
        eigenvalues, self.vectors = np.linalg.eigh(remainder.T @ remainder)
        self.projections = model.residuals @ remainder @ self.vectors
        # The posterior variance of each eigenvector's coefficient, over sigma²
        self.variances = 1 / (RATIOS[:, None] ** -2 + np.maximum(eigenvalues, 0.0))

        explained_squares = self.variances @ self.projections**2
        self.sigmas = model.estimate_sigma(explained_squares)
        self.amplitudes = RATIOS * self.sigmas / model.unit
        gains = model.compute_gains(explained_squares, model.degrees_of_freedom)
        penalties = np.log(RATIOS[:, None] ** 2 / self.variances).sum(axis=1) / 2
        # Far from the fit the linear model can overstate a gain, so test it at the most likely amplitude.
        coefficients = self.vectors @ (self.variances[np.argmax(gains - penalties)] * self.projections)
        change = model.envelope * (features @ coefficients) - model.jacobian @ (
            self.coordinates @ coefficients
        )
        gains *= model.compute_realized_fraction(change)
        self.log_likelihood_ratios = gains - penalties

    def compute_log_joints(self, prior: AmplitudePrior) -> Floats:
        """Compute the logarithms of the Bayes factor's terms, one for each of `RATIOS`."""
        log_joints = self.log_likelihood_ratios + prior.compute_log_masses(self.amplitudes)
        if self.model.likelihood.has_fixed_sigma:
            return log_joints
        return log_joints - np.log1p(RATIOS / MAX_TYPICAL_RATIO)


class DiscrepancyPredictor:
    """Predicts new rows at the amplitudes `RATIOS[nodes]`, which share one pass over the last inputs."""

    def __init__(self, discrepancy: Discrepancy, nodes: Sequence[int], is_known: NDArray[np.bool_]) -> None:
        self._discrepancy, self._nodes, self._is_known = discrepancy, list(nodes), is_known
        self._last_curves: tuple[Floats, tuple[Floats, Floats, Floats]] | None = None

    @np.errstate(all="ignore")
    def predict(self, node: int, sigma: Any, x: Floats) -> Predictive:
        """Compute the distribution of a new measurement at each column of x, given `RATIOS[node]`."""
        if self._last_curves is None or self._last_curves[0] is not x:
            self._last_curves = x, self._compute_curves(x)
        values, means, stds = self._last_curves[1]
        model, level, index = self._discrepancy.model, self._discrepancy.sigmas[node], self._nodes.index(node)
        noise = compute_noise_scale(model.equation, x, values, level, sigma)
        fit_dof, noise_dof = model.degrees_of_freedom, model.likelihood.degrees_of_freedom
        return make_predictive(means[index], level * stds[index], fit_dof, noise, noise_dof)

    def _compute_curves(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the formula's values, and each node's posterior mean and standard deviation over sigma."""
        discrepancy, model, process = self._discrepancy, self._discrepancy.model, self._discrepancy.process
        variances, ratios = discrepancy.variances[self._nodes], RATIOS[self._nodes, None]
        # The features are rotated onto the eigenvectors, which keeps their norms.
        projection = process.projection @ discrepancy.vectors
        coordinates = discrepancy.coordinates @ discrepancy.vectors
        values, (means, stds) = np.empty(x.shape[1]), np.empty((2, len(ratios), x.shape[1]))
        for start in range(0, x.shape[1], BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            values[rows], jacobian = model.differentiate(x[:, rows])
            # In units of the envelope, no square overflows.
            envelope = model.compute_envelope(values[rows]) / model.unit
            slopes = model.to_coordinates.T @ jacobian.T / envelope
            loadings = projection.T @ process.compute_correlations(x[:, rows], self._is_known)
            unexplained = np.maximum(1 - np.einsum("ij,ij->j", loadings, loadings), 0.0)
            loadings -= coordinates.T @ slopes
            changes = model.step @ slopes + (variances * discrepancy.projections) @ loadings
            means[:, rows] = values[rows] + envelope * changes
            loadings *= loadings
            squares = variances @ loadings + np.sum(slopes**2, axis=0) + ratios**2 * unexplained
            stds[:, rows] = envelope * np.sqrt(squares)
        return values, means, stds
