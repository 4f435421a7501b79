"""Finds the parameters in which a formula is periodic, such as phi in sin(w*t + phi)."""

import numpy as np

from probgram.data.columns import Floats
from probgram.expression.operators import OPERATORS
from probgram.expression.parameters import get_parameter_values
from probgram.expression.tree import Formula
from probgram.kernels import autodiff
from probgram.kernels.tape import TapeCompiler

PERIODS = {getattr(autodiff, name.upper()): each.period for name, each in OPERATORS.items() if each.period}
MAX_ROW_COUNT = 64  # on which the derivatives are compared
TOLERANCE = 1e-9


def find_periods(compiler: TapeCompiler, formula: Formula, x: Floats) -> Floats:
    """Return each parameter's period if it is a phase, and otherwise 0.

    A phase only shifts the argument of one periodic function, by the same amount on each column of x.
    """
    operations = compiler.compile_tape(formula)[:, 0]
    if PERIODS.keys().isdisjoint(operations.tolist()):
        return np.zeros(len(get_parameter_values(formula)))
    trace = compiler.differentiate_formula(formula, x[:, :: x.shape[1] // MAX_ROW_COUNT + 1].copy())
    periods = np.zeros(len(trace.jacobian))
    for k, operation in enumerate(operations.tolist()):
        if operation in PERIODS:
            with np.errstate(all="ignore"):
                slopes = np.abs(trace.jacobian / trace.adjoint[k - 1])[:, trace.adjoint[k - 1] != 0]
                low, high = slopes.min(axis=1, initial=np.inf), slopes.max(axis=1, initial=0.0)
                is_phase = np.abs(high / low - 1) < TOLERANCE
            if is_phase.any():  # of several parameters that multiply each other, one suffices
                periods[is_phase.argmax()] = PERIODS[operation] / high[is_phase.argmax()]
    return periods


def wrap_phases(points: Floats, periods: Floats, bounds: Floats) -> Floats:
    """Move each phase that is outside its bounds by the fewest whole periods that bring it back."""
    if not periods.any():
        return points
    with np.errstate(all="ignore"):
        excess = np.clip(points, *bounds) - points
        shifts = np.sign(excess) * np.ceil(np.abs(excess) / periods) * periods
        return np.where(periods > 0, points + shifts, points)
