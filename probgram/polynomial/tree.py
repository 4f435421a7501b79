"""A fitted tree: steps whose values are clipped near their training range."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats, Indices
from probgram.polynomial.basis import CONSTANT, WITH_U, WITH_V
from probgram.polynomial.nodes import evaluate_polynomial
from probgram.runtime.compilation import compile_kernel

Mask = NDArray[np.bool_]
MIN_MARGIN = 0.1  # beyond either end of the training range, as a fraction of that range
MARGIN_ROWS = 8  # divided by the row count, the margin on a small table, whose range is uncertain


def compute_limits(values: Floats) -> Floats:
    """Compute the (low, high) to which each row of `values` is clipped on new data."""
    low, high = values.min(axis=1), values.max(axis=1)
    margin = max(MIN_MARGIN, MARGIN_ROWS / values.shape[1]) * (high - low)
    return np.column_stack([low - margin, high + margin])


@dataclass(frozen=True, eq=False)
class Tree:
    """Step i is a polynomial of `inputs[i]`, and the last step is the output.

    An input is a scaled column's index, or the number of columns plus an earlier step's index.
    """

    inputs: Indices  # (steps, 2)
    coefficients: Floats  # (steps, 6), in the order of basis.POWERS
    limits: Floats  # (steps, 2)

    @classmethod
    def from_steps(cls, x: Floats, inputs: Indices, coefficients: Floats) -> Tree:
        """Create the tree with limits from its values on the training columns `x`."""
        values = np.empty((len(inputs), x.shape[1]))
        evaluate_steps(x, inputs, coefficients, values)
        return cls(inputs, coefficients, compute_limits(values))

    def rescale_output(self, slope: float, offset: float) -> Tree:
        """Return the tree for slope*output + offset."""
        coefficients, limits = self.coefficients.copy(), self.limits.copy()
        coefficients[-1] *= slope
        coefficients[-1, CONSTANT] += offset
        limits[-1] = np.sort(slope * limits[-1] + offset)
        return Tree(self.inputs, coefficients, limits)

    def clip_output(self, bound: float) -> Tree:
        """Return the tree whose output is also clipped to [-bound, bound]."""
        limits = self.limits.copy()
        limits[-1] = limits[-1].clip(-bound, bound)
        return Tree(self.inputs, self.coefficients, limits)

    def get_used_inputs(self, step: int) -> list[int]:
        """Return the inputs of `step` that have a nonzero coefficient."""
        a = self.coefficients[step]
        return self.inputs[step, [a[WITH_U].any(), a[WITH_V].any()]].tolist()

    def __len__(self) -> int:
        return len(self.inputs)

    def __call__(self, x: Floats) -> Floats:
        values = np.empty((len(self), x.shape[1]))
        _evaluate_clipped_steps(x, self.inputs, self.coefficients, self.limits, values)
        return values[-1].copy()


@compile_kernel
def get_source(source: int, x: Floats, values: Floats) -> Floats:
    return x[source] if source < len(x) else values[source - len(x)]


@compile_kernel
def evaluate_steps(x: Floats, inputs: Indices, coefficients: Floats, values: Floats) -> None:
    for step in range(len(inputs)):
        u, v = get_source(inputs[step, 0], x, values), get_source(inputs[step, 1], x, values)
        evaluate_polynomial(coefficients[step], u, v, values[step])


@compile_kernel
def _evaluate_clipped_steps(
    x: Floats, inputs: Indices, coefficients: Floats, limits: Floats, values: Floats
) -> None:
    for step in range(len(inputs)):
        u, v = get_source(inputs[step, 0], x, values), get_source(inputs[step, 1], x, values)
        out, low, high = values[step], limits[step, 0], limits[step, 1]
        evaluate_polynomial(coefficients[step], u, v, out)
        for row in range(len(out)):
            out[row] = min(max(out[row], low), high)
