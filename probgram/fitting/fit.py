"""A formula at its fitted parameters, with their curvature and standard errors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.parameters import (
    get_named_parameters,
    replace_parameter_values,
)
from probgram.expression.tree import Formula
from probgram.model.likelihoods.base import Likelihood


class Optimum(NamedTuple):
    """A local optimum that is no symmetric image of a fit's own."""

    parameters: Floats
    log_odds: float  # of its posterior mass, against that of the fit's own optimum


@dataclass(eq=False)
class Fit:
    """A formula at its maximum likelihood parameters, under one likelihood."""

    initial_formula: Formula
    likelihood: Likelihood
    log_evidence: float  # -inf if the formula is undefined at a row, or has a hidden pole
    loss: float  # the negative log likelihood
    sigma: float  # the maximum likelihood noise level, in units of `likelihood.sigma_unit`
    rank: int  # of the Jacobian J
    parameters: Floats
    parameter_units: Floats  # the size of each parameter
    normal_matrix: Floats  # JᵀJ, with each parameter in that unit
    qr_factor: Floats | None = None  # R, where RᵀR = JᵀJ, if JᵀJ is ill-conditioned
    bounds: dict[str, tuple[float, float]] | None = None  # of the named parameters that the user bounded
    other_optima: tuple[Optimum, ...] = ()  # which `log_evidence` includes
    combination_gain: float = 0.0  # the nats that `combine_fits` added to the evidence under `likelihood`
    is_on_boundary: bool = False  # whether constraints keep the parameters from the maximum

    @cached_property
    def formula(self) -> Formula:
        return replace_parameter_values(self.initial_formula, self.parameters.tolist())

    @property
    def bound_array(self) -> Floats:
        """The lower and the upper bounds of all parameters, with shape (2, parameters)."""
        array = make_infinite_bounds(len(self.parameters))
        for index, name in enumerate(get_named_parameters(self.initial_formula) if self.bounds else ()):
            array[:, index] = (self.bounds or {}).get(name, array[:, index])
        return array

    @property
    def degrees_of_freedom(self) -> int:
        """The residual degrees of freedom, n - p."""
        return self.likelihood.measured_row_count - self.rank

    @property
    def is_within_resolution(self) -> bool:
        """Whether the residuals may be rounding error alone, so that `loss` cannot tell formulas apart."""
        return self.sigma**2 < self.likelihood.resolution

    @property
    def unbiased_sigma(self) -> float:
        """s, which divides the sum of squares by n - p. Infinite if that is not positive."""
        if self.likelihood.has_fixed_sigma or self.likelihood.is_discrete:
            return self.sigma
        if self.degrees_of_freedom <= 0:
            return math.inf
        return self.sigma * math.sqrt(self.likelihood.measured_row_count / self.degrees_of_freedom)

    def decompose_jacobian(self, regularization: Floats | float = 0.0) -> tuple[Floats, Floats, Floats]:
        """Return the norms of J's columns, and the ascending singular values and vectors of normalized J.

        `regularization` squared is first added to the diagonal of JᵀJ.
        """
        diagonal = np.eye(len(self.parameter_units)) * regularization
        norms = np.hypot(np.sqrt(np.diag(self.normal_matrix)), np.diag(diagonal))
        norms[norms == 0] = 1.0
        if self.qr_factor is None:
            with np.errstate(all="ignore"):  # a curvature that overflowed carries no information
                matrix = np.nan_to_num(self.normal_matrix / norms / norms[:, None] + (diagonal / norms) ** 2)
                eigenvalues, vectors = np.linalg.eigh(matrix)
            return norms, np.sqrt(np.maximum(eigenvalues, 1e-16)), vectors
        _, values, vectors = np.linalg.svd(np.vstack([self.qr_factor, diagonal]) / norms, full_matrices=False)
        return norms, np.maximum(values[::-1], 1e-16), vectors[::-1].T

    @cached_property
    def _unit_covariance(self) -> tuple[Floats, Floats]:
        """The standard errors for s = 1, and the correlations."""
        norms, values, vectors = self.decompose_jacobian()
        inverse = (vectors / values**2) @ vectors.T
        stds = np.sqrt(np.diag(inverse))
        with np.errstate(over="ignore"):
            return stds / norms * self.parameter_units / math.sqrt(
                self.likelihood.information
            ), inverse / np.outer(stds, stds)

    @property
    def errors(self) -> Floats:
        """The parameters' standard errors, from s²(JᵀJ)⁻¹."""
        with np.errstate(over="ignore"):
            return self._unit_covariance[0] * self.unbiased_sigma

    @property
    def correlations(self) -> Floats:
        return self._unit_covariance[1]


def make_infinite_bounds(parameter_count: int) -> Floats:
    return np.repeat([[-math.inf], [math.inf]], parameter_count, axis=1)
