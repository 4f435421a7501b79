"""Fits a formula to inputs with errors, by the structural model with the true inputs integrated out.

Given the recorded inputs, y has the mean E[f] and the variance of its own noise plus Var[f], both over the
true inputs. The parameters solve the weighted least-squares equations of that mean, with the weights
iterated. The population of the true inputs is uncertain, which adds standard normal coordinates to the fit.
"""

import math
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.parameters import get_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.input_quadrature import InputQuadrature
from probgram.fitting.variance_components import (
    VarianceComponents,
    compute_outlier_discounts,
    update_components,
)
from probgram.kernels.autodiff import build_node_table
from probgram.kernels.tape import TapeCompiler, differentiate_tape
from probgram.model.likelihoods.additive import AdditiveLikelihood
from probgram.model.likelihoods.base import Likelihood, Scales
from probgram.model.likelihoods.propagated import PropagatedLikelihood

NEGLIGIBLE_VARIANCE = 1e-4  # of y's own, below which the propagated variance changes no result
MAX_STEPS = 30
MIN_TOLERANCE = 1e-6  # nats; iterated weights converge only linearly
STEP_LENGTHS = (1.0, 0.3, 0.05)
NOISE_ROUNDS = 3  # in which the variances and the population's coordinates are estimated in turn
BATCH_SIZE = 4096  # points whose intermediate values are in memory at a time
RIDGE = 1e-13  # of the normal equations' diagonal, for parameters that the data do not determine


class _Moments(NamedTuple):
    """A formula's distribution over the true inputs, at one vector of parameters."""

    parameters: Floats
    values: Floats  # at the calibrated inputs
    means: Floats
    jacobian: Floats  # of the means
    own_weights: Floats  # of y's own noise
    variances: Floats  # times the squares of those weights
    loadings: Floats  # of the means on the population's coordinates
    variance_loadings: Floats  # of the variances' logarithms


class _PopulationMode(NamedTuple):
    """A fit's likelihood, with the population's coordinates at their mode."""

    likelihood: PropagatedLikelihood
    jacobian: Floats  # weighted, with those coordinates integrated out
    log_factor: float  # that they contribute to the evidence

    def correct_laplace(self, matrix: Floats, units: Floats, scales: Scales) -> tuple[Floats, float]:
        """Turn JᵀJ for a known population into that for an uncertain one. Return the evidence's gain too."""
        jacobian = self.jacobian * units[:, None]
        marginal = jacobian @ jacobian.T
        # In flat directions the prior, which lets each parameter move f by y's scale, bounds the volume.
        prior = np.diag(matrix.diagonal()) * self.likelihood.total_level**2
        prior /= np.sum((self.likelihood.weights * scales.target) ** 2)
        prior += np.diag(RIDGE * (matrix + marginal).diagonal() + np.finfo(float).tiny)
        old, new = np.linalg.slogdet(np.array([matrix + prior, marginal + prior]))[1]
        log_factor = float(self.log_factor + (old - new) / 2)
        return (marginal, log_factor) if math.isfinite(log_factor) else (matrix, -math.inf)


class InputErrorSolver:
    def __init__(self, data: Dataset, compiler: TapeCompiler, formula: Formula, own: Likelihood) -> None:
        assert isinstance(own, AdditiveLikelihood)
        self._y, self._own = data.y, own
        self._quadrature = InputQuadrature(data, compiler, formula)
        self._tape = compiler.compile_tape(formula)
        self._residual_count = max(len(data) - len(get_parameter_values(formula)), 1)
        self._nodes = build_node_table(self._tape)

    def compute_moments(self, parameters: Floats) -> _Moments | None:
        """Return None if the formula is undefined at a plausible true input."""
        quadrature = self._quadrature
        results = np.empty((1 + len(parameters), quadrature.x.shape[1]))  # the values, then the Jacobian
        for start in range(0, results.shape[1], BATCH_SIZE):
            columns = slice(start, start + BATCH_SIZE)
            x = np.ascontiguousarray(quadrature.x[:, columns])
            trace = differentiate_tape(self._tape, self._nodes, parameters, x)
            results[0, columns], results[1:, columns] = trace.value[-1], trace.jacobian
        values, expectations = results[0], quadrature.compute_means(results)
        means, jacobian = expectations[0], expectations[1:]
        weights = self._own.compute_row_weights(means)
        parts, loadings = quadrature.compute_spreads(values, weights)
        variances = np.sum(parts, axis=0)
        if not (
            np.isfinite(variances + ((self._y - means) * weights) ** 2).all() and np.isfinite(jacobian).all()
        ):
            return None
        fractions = np.array(parts) / (variances + np.finfo(float).tiny)
        slopes = [
            one.variance_loadings * part for one, part in zip(quadrature.inputs, fractions, strict=True)
        ]
        spreads = variances, np.vstack(loadings), np.vstack(slopes)
        return _Moments(parameters, values[: len(means)], means, jacobian, weights, *spreads)

    def optimize_parameters(
        self, moments: _Moments, max_steps: int, tolerance: float, bounds: Floats | None
    ) -> _Moments:
        """Take Gauss-Newton steps, each with the weights of the point at which it starts."""
        noise, count = None, len(moments.parameters)
        low, high = (-math.inf, math.inf) if bounds is None else bounds
        for _ in range(min(max_steps, MAX_STEPS) if count else 0):
            noise = self._update_noise(moments, self._y - moments.means, noise)
            weights = self._compute_step_weights(moments, noise)
            loadings, residuals = moments.loadings * weights, (self._y - moments.means) * weights
            gains = _compute_gains(loadings)
            jacobian = moments.jacobian * weights
            units = 1 / (np.abs(jacobian).max(axis=1) + np.finfo(float).tiny)
            jacobian *= units[:, None]
            projected = jacobian - (jacobian @ loadings.T) @ gains
            gradient, matrix = projected @ residuals, projected @ jacobian.T
            is_free = moments.parameters != np.where(gradient > 0, high, low)
            matrix = matrix * np.outer(is_free, is_free) + np.diag(
                RIDGE * matrix.diagonal() + ~is_free + 1e-300
            )
            step = np.linalg.solve(matrix, gradient * is_free)
            if not step @ gradient / 2 > max(tolerance, MIN_TOLERANCE):
                break
            loss = _compute_squares(residuals, loadings, gains)
            for length in STEP_LENGTHS:
                trial = self.compute_moments(np.clip(moments.parameters + length * step * units, low, high))
                if trial and _compute_squares((self._y - trial.means) * weights, loadings, gains) < loss:
                    moments = trial
                    break
            else:
                break
        return moments

    def integrate_population(self, moments: _Moments) -> _PopulationMode:
        """The result depends on `moments` alone, so a saved fit gets its likelihood back."""
        residuals = self._y - moments.means
        noise, adjusted = None, residuals
        for _ in range(NOISE_ROUNDS):
            noise = self._update_noise(moments, adjusted, noise)
            weights = self._compute_step_weights(moments, noise)
            loadings = moments.loadings * weights
            gains = _compute_gains(loadings) * weights
            coordinates = gains @ residuals
            remainder = residuals - coordinates @ moments.loadings
            # The coordinates' own squares stand for the noise that they absorb.
            squares = np.sum((remainder * weights) ** 2) + np.finfo(float).tiny
            adjusted = remainder * math.sqrt(1 + coordinates @ coordinates / squares)
        assert noise
        likelihood = PropagatedLikelihood.from_own_likelihood(
            self._own,
            moments.own_weights,
            noise.own_level,
            noise.variances,
            own_residuals=self._standardize_residuals(moments, adjusted),
            residual_count=self._residual_count,
            level_fraction=noise.level_fraction,
            offsets=moments.means - moments.values + coordinates @ moments.loadings,
            population_loadings=moments.loadings,
            population_gains=gains,
        )
        # As extra rows, the coordinates' priors give JᵀJ its Schur complement.
        shifts = moments.jacobian @ gains.T
        jacobian = np.hstack([(moments.jacobian - shifts @ moments.loadings) * weights, shifts])
        log_determinant = np.linalg.slogdet(np.eye(len(loadings)) + loadings @ loadings.T)[1]
        log_factor = noise.log_factor - (coordinates @ coordinates + log_determinant) / 2
        return _PopulationMode(likelihood, jacobian * likelihood.total_level, log_factor)

    def _update_noise(
        self, moments: _Moments, residuals: Floats, start: VarianceComponents | None
    ) -> VarianceComponents:
        residuals = self._standardize_residuals(moments, residuals)
        return update_components(self._own, residuals, moments.variances, moments.variance_loadings, start)

    def _standardize_residuals(self, moments: _Moments, residuals: Floats) -> Floats:
        """Return them in the unit of y's own level, and inflated for the fitted parameters."""
        return residuals * moments.own_weights * math.sqrt(len(residuals) / self._residual_count)

    def _compute_step_weights(self, moments: _Moments, noise: VarianceComponents) -> Floats:
        totals, squares = noise.totals, ((self._y - moments.means) * moments.own_weights) ** 2
        return moments.own_weights * np.sqrt(compute_outlier_discounts(self._own, squares / totals) / totals)


def _compute_gains(loadings: Floats) -> Floats:
    """Return the matrix that maps standardized residuals to the population's coordinates."""
    return np.linalg.solve(np.eye(len(loadings)) + loadings @ loadings.T, loadings)


def _compute_squares(residuals: Floats, loadings: Floats, gains: Floats) -> float:
    return float(residuals @ residuals - (loadings @ residuals) @ (gains @ residuals))
