"""What is known of an input's true values, given the recorded ones and `x_sigma`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats


class RowPosteriors(NamedTuple):
    """Each row's posterior of the true value, under one population. The last axis is the row."""

    offsets: Floats  # the nodes of a Gaussian quadrature, relative to the calibrated value in `Dataset.x`
    probabilities: Floats  # of those nodes
    loadings: Floats  # the change in the mean per standard error of each parameter of the population
    variance_loadings: Floats  # the same for the logarithm of the variance

    def select_rows(self, indices: NDArray[np.intp] | slice) -> RowPosteriors:
        return RowPosteriors(*(array[:, indices] for array in self))


class TrueInput(NamedTuple):
    recorded: Floats
    # Under the population that fits best; then under a positive one for the formulas that need it.
    posteriors: tuple[RowPosteriors, ...]

    def select_rows(self, indices: NDArray[np.intp] | slice) -> TrueInput:
        return TrueInput(self.recorded[indices], tuple(one.select_rows(indices) for one in self.posteriors))
