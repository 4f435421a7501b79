"""Local optimization, within bounds, of a formula's parameters."""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.conditioning import refine_fit
from probgram.fitting.fit import Fit
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.fitting.random_starts import find_linear_parameters
from probgram.fitting.truncation import apply_bounds
from probgram.fitting.variable_projection import minimize_separable_loss
from probgram.model.likelihoods.base import Likelihood
from probgram.model.likelihoods.propagated import PropagatedLikelihood, get_own_likelihood

# The loss decrease, in nats, below which an optimization stops.
COARSE_TOLERANCE = 1e-3
FINE_TOLERANCE = 1e-13
MAX_FINE_STEPS = 1000


class BoundedSolver:
    def __init__(
        self,
        evidence: MarginalLikelihood,
        formula: Formula,
        bounds: Floats,
        is_linear: NDArray[np.bool_] | None = None,
    ) -> None:
        self.formula = formula
        self.bounds = np.ascontiguousarray(bounds)
        self.is_linear = find_linear_parameters(formula) if is_linear is None else is_linear
        self._tape = evidence.compiler.compile_tape(formula)

    def minimize_losses(
        self,
        likelihood: Likelihood,
        data: Dataset,
        starts: Floats,
        steps: int,
        tolerance: float = COARSE_TOLERANCE,
    ) -> tuple[Floats, Floats]:
        """Return the optimum and loss from each start. With `steps=0`, only linear parameters are solved."""
        points = np.array(starts, order="C")
        rows = (data.x, data.y, likelihood.weights, likelihood.settings)
        return points, minimize_separable_loss(
            self._tape, points, self.is_linear, self.bounds, rows, steps, tolerance
        )

    def fit_from_start(
        self,
        evidence: MarginalLikelihood,
        likelihood: Likelihood,
        start: Floats,
        steps: int = MAX_FINE_STEPS,
        tolerance: float = FINE_TOLERANCE,
    ) -> Fit:
        """Optimize from `start`, and compute the Laplace approximation at the optimum."""
        fit = self.fit_without_truncation(evidence, likelihood, start, steps, tolerance)
        return apply_bounds(evidence, fit, self.bounds)

    def fit_without_truncation(
        self,
        evidence: MarginalLikelihood,
        likelihood: Likelihood,
        start: Floats,
        steps: int,
        tolerance: float,
    ) -> Fit:
        """Like `fit_from_start`, but the evidence ignores the bounds, and the fit does not record them."""
        points, _ = self.minimize_losses(likelihood, evidence.data, start[None], steps, tolerance)
        formula = replace_parameter_values(self.formula, points[0])
        fit = evidence.fit_without_propagation(get_own_likelihood(likelihood), formula)
        fit = evidence.propagate_input_errors(fit, steps, tolerance, self.bounds)
        if tolerance == FINE_TOLERANCE and not isinstance(fit.likelihood, PropagatedLikelihood):
            fit = refine_fit(evidence, fit, self.bounds)
        return fit
