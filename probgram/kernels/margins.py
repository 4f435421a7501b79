"""The margins by which curves satisfy constraints, from their values on a grid."""

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.runtime.compilation import compile_kernel


@compile_kernel
def take_limits(values: Floats, approaches: NDArray[np.intp], max_changes: Floats) -> None:
    """Write at the end of each range in `approaches` its last defined value, or NaN if it has no limit."""
    for curve in values:
        for k in range(len(approaches)):
            first, end = approaches[k, 0], approaches[k, 1]
            last = end - 1
            while last > first and np.isnan(curve[last]):
                last -= 1
            change = abs(curve[last] - curve[last - 1]) if last > first else np.inf
            for index in range(first, last):  # a gap, unlike an overflow, is followed by defined values
                change = np.inf if np.isnan(curve[index]) else change
            curve[end - 1] = np.nan if change > max_changes[k] else curve[last]


@compile_kernel
def sum_stencils(values: Floats, indices: NDArray[np.intp], weights: Floats, offsets: Floats) -> Floats:
    """Return the margins, shape (curves, rows). One that is not finite is NaN."""
    margins = np.empty((len(values), len(offsets)))
    for j in range(len(values)):
        for row in range(len(offsets)):
            total = 0.0
            for k in range(indices.shape[1]):
                total += weights[row, k] * values[j, indices[row, k]]
            margins[j, row] = total - offsets[row] if abs(total) < np.inf else np.nan
    return margins


@compile_kernel
def measure_violations(margins: Floats, lower_bounds: Floats, upper_bounds: Floats) -> Floats:
    """Return each margin's distance from its bounds: zero within them, and infinite for NaN."""
    violations = np.empty_like(margins)
    for j in range(len(margins)):
        for row in range(len(lower_bounds)):
            margin = margins[j, row]
            distance = max(lower_bounds[row] - margin, margin - upper_bounds[row], 0.0)
            violations[j, row] = np.inf if np.isnan(margin) else distance
    return violations
