"""The posterior of a fit's variables: Student's t about the optimum, since the noise levels are estimated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.diagnostics.parameter_sample import NULL_SPACE_TOLERANCE, make_stratified_uniforms
from probgram.fitting.estimate import Estimate
from probgram.ode.shooting import SystemFit

NULL_EIGENVALUE = 1e-13  # of JᵀJ with a unit diagonal, below which it is rounding
MIN_DEGREES_OF_FREEDOM = 0.5  # with fewer, the fit is exact and shows no noise
DRAW_COUNT = 4096


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`fit.variables` are the constants, then the fitted starts."""

    fit: SystemFit
    bounds: Mapping[str, tuple[float, float]]

    @cached_property
    def residual_fraction(self) -> float:
        """The degrees of freedom for each observation."""
        count = sum(len(block.y) for block in self.fit.noise.blocks)
        return (count - self.fit.rank) / count if count - self.fit.rank >= MIN_DEGREES_OF_FREEDOM else 0.0

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Infinite if the noise is known."""
        blocks = self.fit.noise.blocks
        if all(block.likelihood.has_fixed_sigma for block in blocks):
            return math.inf
        return self.residual_fraction * sum(len(block.y) for block in blocks)

    @cached_property
    def sigma_factor(self) -> float:
        """The ratio of an unbiased noise level to the maximum-likelihood one. Infinite for an exact fit."""
        if self.degrees_of_freedom == math.inf:
            return 1.0
        return self.residual_fraction**-0.5 if self.residual_fraction else math.inf

    @cached_property
    def bound_array(self) -> Floats:
        """Shape (2, variables)."""
        names = self.fit.system.parameter_names + [""] * int(self.fit.is_free.sum())
        return np.reshape([self.bounds.get(name, (-np.inf, np.inf)) for name in names], (-1, 2)).T

    @cached_property
    def conditional_errors(self) -> Floats:
        """Each variable's error at the fit's noise levels if all others were known."""
        norms = np.sqrt(np.diag(self.fit.normal_matrix))
        return self.fit.prior_scales / np.where(norms > 0, norms, 1.0)

    @cached_property
    def _null_space(self) -> Floats:
        """Orthonormal directions that do not change the likelihood, in units of `conditional_errors`."""
        units = self.conditional_errors / self.fit.prior_scales
        values, vectors = np.linalg.eigh(self.fit.normal_matrix * units * units[:, None])
        return vectors[:, values < NULL_EIGENVALUE]

    @cached_property
    def root(self) -> Floats:
        """The root of the covariance at the fit's noise levels, without the undetermined directions.

        Those are curved, so a long step along one would change even the quantities that are determined.
        """
        units = self.conditional_errors[:, None]
        root = self.fit.covariance_root / units
        # Meier's correction: with a noise level for each state, their relative weights are estimates too.
        extra_count = len(self.fit.noise.blocks) - 1
        inflation = math.sqrt(1 + 4 * extra_count / max(self.degrees_of_freedom, extra_count + 1))
        return inflation * units * (root - self._null_space @ (self._null_space.T @ root))

    @np.errstate(all="ignore")
    def propagate_errors(self, gradients: Floats) -> Floats:
        """Apply the delta method to the last axis. An undetermined quantity has an infinite error."""
        scaled = gradients * self.conditional_errors
        sizes = np.linalg.norm(scaled, axis=-1)
        is_undetermined = np.linalg.norm(scaled @ self._null_space, axis=-1) > NULL_SPACE_TOLERANCE * sizes
        errors = self.sigma_factor * np.linalg.norm(gradients @ self.root, axis=-1)
        return np.where(is_undetermined, np.inf, np.where(sizes == 0, 0.0, errors))

    def compute_scores(self, probabilities: Floats) -> Floats:
        """Return the quantiles of a quantity's distance from its estimate, in its errors."""
        return _compute_scores(self.degrees_of_freedom, probabilities)

    @cached_property
    def estimates(self) -> list[Estimate]:
        """Of each variable."""
        values = self.fit.variables.tolist()
        errors = self.propagate_errors(np.eye(len(values))).tolist()
        return [
            Estimate(
                value,
                error,
                quantile_function=partial(_compute_quantiles, value, error, self.degrees_of_freedom, bounds),
            )
            for value, error, bounds in zip(values, errors, self.bound_array.T.tolist(), strict=True)
        ]

    @cached_property
    def draws(self) -> Floats:
        """Shape (draws, variables). Those beyond a bound are moved to it, as an interval's ends are."""
        values = self.fit.variables
        uniforms = np.array(
            [make_stratified_uniforms(DRAW_COUNT // 2, seed) for seed in range(len(values) + 1)]
        )
        steps = (self.root @ special.ndtri(uniforms[1:])).T
        if 0 < (count := self.degrees_of_freedom) < math.inf:
            steps *= self.sigma_factor * np.sqrt(count / special.chdtri(count, uniforms[0]))[:, None]
        return np.clip(values + np.vstack([steps, -steps]), *self.bound_array)


def _compute_scores(degrees_of_freedom: float, probabilities: Floats) -> Floats:
    return special.stdtrit(max(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM), probabilities)


def _compute_quantiles(
    value: float, error: float, degrees_of_freedom: float, bounds: list[float], probabilities: Floats
) -> Floats:
    if error == math.inf:
        return np.where(probabilities < 0.5, bounds[0], bounds[1])
    return np.clip(value + error * _compute_scores(degrees_of_freedom, probabilities), bounds[0], bounds[1])
