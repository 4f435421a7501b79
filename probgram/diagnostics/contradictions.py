"""Tests whether the data contradict a constraint."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from probgram.diagnostics.fitted_formula import FittedFormula
from probgram.diagnostics.predictive import CurveComponent
from probgram.model.constraints.constraint_set import ConstraintSet

SIGNIFICANCE = 0.002  # of the likelihood ratio test
BAND_WIDTH = 2.0  # standard errors on either side of a flexible curve
MIN_PROBABILITY = 0.9  # of the flexible curves whose whole band violates a constraint


def check_constraint_cost(equation: FittedFormula) -> str | None:
    """Say which constraint the data contradict, if the formula fits significantly better without it."""
    candidate, fit = equation.candidate, equation.fit
    if not candidate.violated_constraint:
        return None
    statistic, degrees_of_freedom = 2 * candidate.constraint_loss, math.inf
    if not fit.likelihood.has_fixed_sigma:
        degrees_of_freedom = max(fit.degrees_of_freedom, 1)
        statistic = degrees_of_freedom * np.expm1(min(statistic / fit.likelihood.measured_row_count, 700.0))
    if statistic < special.stdtrit(degrees_of_freedom, SIGNIFICANCE / 2) ** 2:
        return None
    return (
        f"if this formula is right, the data contradict the constraint {candidate.violated_constraint!r},"
        f" which costs it {candidate.constraint_loss:.0f} nats of likelihood"
    )


@np.errstate(all="ignore")
def check_flexible_curves(
    constraints: ConstraintSet, components: Sequence[tuple[float, CurveComponent]]
) -> str | None:
    """Say which constraint the catch-all hypothesis violates. It has none, so its curves follow the data."""
    grid = constraints.coarse
    probabilities = np.zeros(len(constraints.constraints))
    for probability, predict in components:
        location, scale, _ = predict(grid.x)
        margins = (grid.weights * location[grid.indices]).sum(axis=1) - grid.offsets
        widths = BAND_WIDTH * (np.abs(grid.weights) * scale[grid.indices]).sum(axis=1)
        is_violated = np.where(grid.is_equality, np.abs(margins), -margins) > widths
        probabilities[np.unique(grid.constraint_indices[is_violated])] += probability
    # Rows cannot contradict a limit.
    probabilities *= [all(map(math.isfinite, one.point.values())) for one in constraints.constraints]
    if probabilities.max() < MIN_PROBABILITY:
        return None
    return f"the data contradict the constraint {constraints.constraints[probabilities.argmax()].text!r}"
