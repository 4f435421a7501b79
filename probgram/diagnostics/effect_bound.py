"""How large an effect of the inputs the data rule out, where the best equation is a constant."""

import numpy as np
from scipy.special import stdtrit

from probgram.diagnostics.discrepancy import Linearization
from probgram.diagnostics.fitted_formula import FittedFormula

BOUND_LEVEL = 0.95


def compute_trend_bound(equation: FittedFormula) -> float:
    """Bound the change that a linear term in any one input adds to `equation` across that input's range.

    It is the largest magnitude in the central `BOUND_LEVEL` intervals of those changes.
    """
    data, model = equation.evidence.data, Linearization(equation, equation.evidence)
    weight_unit, bounds = model.weights.max(), [0.0]
    quantile = stdtrit(max(model.degrees_of_freedom - 1, 1), (1 + BOUND_LEVEL) / 2)
    for column in data.x[: len(data.input_names)]:
        if np.ptp(column):
            ramp = (column - column.min()) / np.ptp(column)
            trend = model.project_out(ramp * model.weights / weight_unit)[1]
            norm = np.linalg.norm(trend)
            projection = model.residuals @ trend / norm
            sigma = model.estimate_sigma(projection**2, added_parameter_count=1)
            bounds.append(float((abs(projection) + quantile * sigma) / norm / weight_unit))
    return max(bounds)
