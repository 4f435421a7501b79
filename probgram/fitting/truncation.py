"""Laplace's approximation within bounds: the prior is renormalized, and the normal integral is truncated."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.expression.parameters import get_named_parameters
from probgram.fitting.conditioning import factorize_jacobian
from probgram.fitting.fit import Fit, make_infinite_bounds
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.posterior_draws import ConditionalPosterior
from probgram.fitting.quasi_random import (
    TruncatedSample,
    make_uniforms,
    sample_truncated_normal,
    triangularize_root,
)

MAX_BOUND_DISTANCE = 4.0  # standard errors from the optimum, beyond which a bound truncates nothing
INTEGRAL_DRAW_COUNT = 32
DRAW_COUNT = 512


@dataclass(frozen=True, eq=False)
class Truncation:
    """The normal approximation of a posterior, of which the bounds cut off a part."""

    optimum: Floats
    bounds: Floats
    root: Floats  # of the covariance
    step: Floats  # from the optimum to the normal distribution's peak, in whitened coordinates
    is_near: NDArray[np.bool_]  # for each parameter, whether a bound is within its reach

    @property
    def excess(self) -> float:
        """The distance from the optimum to that without bounds, in standard errors."""
        return float(np.linalg.norm(self.step))

    def compute_log_ratio(self) -> float:
        """Compare the truncated integral with that of a whole normal distribution at the optimum."""
        log_masses = self._sample(np.flatnonzero(self.is_near), INTEGRAL_DRAW_COUNT, self.bounds).log_masses
        log_ratio = np.logaddexp.reduce(log_masses) - math.log(INTEGRAL_DRAW_COUNT) + self.excess**2 / 2
        return float(log_ratio) if math.isfinite(log_ratio) else 0.0

    @np.errstate(all="ignore")
    def sample_draws(self, count: int = DRAW_COUNT) -> tuple[Floats, Floats]:
        """Return parameter vectors within the bounds, and their weights, which sum to 1."""
        sample = self._sample(np.arange(len(self.optimum)), count, self.bounds)
        return sample.values, np.exp(sample.log_masses - np.logaddexp.reduce(sample.log_masses))

    @np.errstate(all="ignore")
    def compute_error_ratios(self, gradients: Floats | None = None) -> Floats:
        """Return each parameter's root mean square distance from the optimum, in standard errors.

        With `gradients`, the same for the linear combination of the parameters in each of its columns.
        """
        count = len(self.optimum)
        gradients = np.eye(count) if gradients is None else gradients
        draws, weights = self.sample_draws()
        scaled = gradients / np.hypot.reduce(gradients.T @ self.root, axis=1)
        # The same points without bounds cancel most of the sampling error.
        free = self._sample(np.arange(count), DRAW_COUNT, make_infinite_bounds(count)).values
        free_squares = np.mean(((free - self.optimum - self.root @ self.step) @ scaled) ** 2, axis=0)
        return np.nan_to_num(
            np.sqrt(weights @ ((draws - self.optimum) @ scaled) ** 2 / free_squares), nan=1.0
        )

    @np.errstate(all="ignore")
    def _sample(self, indices: NDArray[np.intp], count: int, bounds: Floats) -> TruncatedSample:
        """Draw the parameters `indices`. The simulator is best if it draws the most constrained first."""
        mean = self.optimum + self.root @ self.step
        violations = np.maximum(self.bounds[0] - mean, mean - self.bounds[1]) / np.hypot.reduce(
            self.root, axis=1
        )
        order = indices[np.argsort(violations[indices], kind="stable")]
        uniforms, triangle = make_uniforms(count, len(order))[:, ::-1], triangularize_root(self.root[order])
        sample = sample_truncated_normal(mean[order], triangle, bounds[:, order], uniforms)
        return sample._replace(values=sample.values[:, np.argsort(order)])


def apply_bounds(evidence: MarginalLikelihood, fit: Fit, bounds: Floats) -> Fit:
    """Record `bounds`, shape (2, parameters), in a fit under one likelihood, and correct its evidence."""
    if np.isinf(bounds).all():
        return fit
    limits = zip(get_named_parameters(fit.initial_formula), *bounds.tolist(), strict=False)
    named_bounds = {name: (low, high) for name, low, high in limits if low > -np.inf or high < np.inf}
    fit = replace(fit, bounds=named_bounds)
    if math.isfinite(fit.log_evidence):
        posterior = ConditionalPosterior(evidence, fit)
        truncation = truncate_posterior(posterior)
        fit.log_evidence += (truncation.compute_log_ratio() if truncation else 0.0) - posterior.log_prior_mass
    return fit


def find_truncation(evidence: MarginalLikelihood, fit: Fit) -> Truncation | None:
    """Call `truncate_posterior`, but take no pass over the rows if the fit has no bounds."""
    return truncate_posterior(ConditionalPosterior(evidence, fit)) if fit.bounds else None


@np.errstate(all="ignore")
def truncate_posterior(posterior: ConditionalPosterior) -> Truncation | None:
    """Return None if no bound is within reach of the posterior."""
    fit, bounds = posterior.fit, posterior.bounds
    root = posterior.level * posterior.covariance_root
    errors = np.hypot.reduce(root, axis=1, initial=0.0)
    distances = np.abs(bounds - fit.parameters).min(axis=0) / errors
    is_near = distances < MAX_BOUND_DISTANCE
    if not (is_near.any() and np.isfinite(root).all()):
        return None
    step = np.zeros(len(root))
    if not distances.all():  # at a bound the gradient is not zero
        factors = factorize_jacobian(posterior.evidence, fit)
        step = (factors[:, :-1] @ (root / fit.parameter_units[:, None])).T @ factors[:, -1]
        step /= posterior.level**2
    return Truncation(fit.parameters, bounds, root, step, is_near) if np.isfinite(step).all() else None
