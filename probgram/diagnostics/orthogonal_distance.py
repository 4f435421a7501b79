"""How far rows lie from a curve when their inputs may move within `x_sigma`."""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.model.likelihoods.propagated import PropagatedLikelihood

STEPS = np.linspace(-7, 7, 141)[:, None]  # in errors of the inputs, along each row's steepest direction


@np.errstate(all="ignore")
def compute_orthogonal_distances(equation: FittedFormula, rows: NDArray[np.intp]) -> Floats:
    """Compute the least root sum of squares of the standardized errors that put each row on the curve.

    Unlike a residual over a propagated variance, it allows for the skewed tails that a curve gives them.
    """
    likelihood, data = equation.fit.likelihood, equation.evidence.data.recorded.select_rows(rows)
    assert isinstance(likelihood, PropagatedLikelihood)
    assert data.x_sigma
    evaluate = equation.evidence.compiler.make_evaluator(equation.formula)
    errors = np.array([data.x_sigma.get(name, np.zeros(len(rows))) for name in data.names])
    calibrated = np.ascontiguousarray(equation.evidence.data.x[:, rows])
    values = evaluate(calibrated)
    slopes = np.nan_to_num(
        [evaluate(calibrated + errors * axis[:, None]) - values for axis in np.eye(len(errors))]
    )
    directions = errors * np.nan_to_num(slopes / np.hypot.reduce(slopes, axis=0))
    points = data.x[:, None] + directions[:, None] * STEPS
    predictions = evaluate(points.reshape(len(points), -1)).reshape(len(STEPS), len(rows))
    z = (data.y - predictions) * likelihood.own.compute_row_weights(values, rows) / likelihood.own_level
    z[1:][z[1:] * z[:-1] < 0] = 0.0  # the curve passes through y between two steps
    return np.fmin.reduce(np.hypot(STEPS, z), axis=0, initial=np.inf)
