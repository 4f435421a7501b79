"""Moves the origin of columns that lie far from zero, where a formula's parameters absorb that move.

On Julian dates, w and phi in sin(w*t + phi) are so correlated that no descent can change w. On t minus its
minimum they are not, and the optima found there convert exactly.
"""

from dataclasses import replace

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.parameters import replace_parameter_values
from probgram.expression.tree import Formula
from probgram.fitting.marginal_likelihood import MarginalLikelihood
from probgram.kernels.autodiff import COLUMN

MAX_RELATIVE_RANGE = 0.1  # a column's range over its least magnitude, below which it is far from zero
ABSORPTION_TOLERANCE = 1e-6  # the fraction of a shift's effect that the parameters may leave uncancelled


def find_distant_origins(data: Dataset, formula: Formula) -> Floats:
    """Return the minimum of each column of `formula` that lies far from zero, and 0 for the others."""
    spans = np.ptp(data.x, axis=1)
    is_distant = (spans > 0) & (spans < MAX_RELATIVE_RANGE * np.abs(data.x).min(axis=1))
    return np.where(is_distant & np.isin(data.names, list(formula.variables)), data.x.min(axis=1), 0.0)


class OriginShift:
    """The rows of `evidence` with `origins` subtracted, and the conversion of parameters fitted to them."""

    def __init__(self, evidence: MarginalLikelihood, formula: Formula, origins: Floats) -> None:
        self.origins = origins
        self.data = replace(evidence.data, x=evidence.data.x - origins[:, None])
        self._compiler, self._formula = evidence.compiler, formula

    def is_absorbed(self, points: Floats) -> bool:
        """Whether the parameters can cancel the shift at each of `points` where it has an effect."""
        remainders = np.array([self.compute_velocity(point)[1] for point in points])
        return bool(np.fmax.reduce(remainders) < ABSORPTION_TOLERANCE)

    def convert_point(self, point: Floats) -> Floats:
        """Return the parameters for the original columns. Linear ones must be solved for again.

        A location or a phase moves at a constant velocity, and a factor of an exponential at a constant rate.
        """
        velocity = self.compute_velocity(point)[0]
        is_shifted = self.origins != 0
        step = np.min(np.ptp(self.data.x[is_shifted], axis=1) / np.abs(self.origins[is_shifted])) / 100
        next_point = point + step * velocity
        next_velocity = self.compute_velocity(next_point)[0]
        is_factor = np.abs(next_velocity - velocity * next_point / point) < np.abs(next_velocity - velocity)
        return np.where(is_factor, point * np.exp(velocity / point), point + velocity)

    def compute_velocity(self, point: Floats) -> tuple[Floats, float]:
        """Return the parameters' derivative along the shift that best keeps the curve, and what it leaves."""
        formula = replace_parameter_values(self._formula, point)
        trace, tape = (
            self._compiler.differentiate_formula(formula, self.data.x),
            self._compiler.compile_tape(formula),
        )
        is_column = tape[:, 0] == COLUMN
        slope = self.origins[tape[is_column, 1].astype(int)] @ trace.adjoint[is_column]
        norms = np.hypot.reduce(trace.jacobian, axis=1) + np.finfo(float).tiny
        if not (np.isfinite(slope).all() and np.isfinite(norms).all()):
            return np.full(len(point), np.nan), np.nan
        basis = trace.jacobian.T / norms
        solution = np.linalg.lstsq(basis, -slope)[0]
        size = np.hypot.reduce(slope)
        solution[np.abs(solution) < ABSORPTION_TOLERANCE * size] = (
            0.0  # rounding error, which the shift magnifies
        )
        return solution / norms, float(np.hypot.reduce(basis @ solution + slope) / size)
