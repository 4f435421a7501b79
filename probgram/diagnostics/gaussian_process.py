"""Smooth random functions of the inputs: Gaussian processes of unit variance, in Nyström's low-rank form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.kernels.elementary import fill_exp
from probgram.runtime.seeds import make_rng

MAX_INDUCING_ROWS = 64  # a process is exact on a table with no more rows
MIN_EIGENVALUE = 1e-9  # of the inducing rows' correlation matrix
MAX_COORDINATE = 1e6  # standard deviations; every correlation is zero long before

type Correlation = Callable[[Floats], Floats]  # of the squared distance, in length scales


def correlate_gaussian(squared_distances: Floats) -> Floats:
    return _compute_exp(-0.5 * squared_distances)


def correlate_matern(squared_distances: Floats) -> Floats:
    """Compute Matérn's correlation of order 3/2, whose draws have one derivative."""
    exponents = -math.sqrt(3) * np.sqrt(squared_distances)
    return (1 - exponents) * _compute_exp(exponents)


def _compute_exp(values: Floats) -> Floats:
    """Use the vectorized kernel, which takes a third of NumPy's time on a processor without AVX-512."""
    result = np.empty(values.shape)
    fill_exp(values.ravel(), result.ravel(), values.size)
    return result


# Each correlation function with a length scale, in standard deviations of a column.
KERNELS: tuple[tuple[Correlation, float], ...] = (
    (correlate_gaussian, 0.4),
    (correlate_gaussian, 1.2),
    (correlate_matern, 2.0),
)


@dataclass(frozen=True, eq=False)
class Axis:
    """Standardizes a column that varies, on a linear scale or a logarithmic one."""

    index: int  # into `Dataset.names`
    unit: float
    is_logarithmic: bool
    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def from_column(cls, index: int, column: Floats) -> Axis:
        """Choose the scale on which the rows are more evenly spaced: linear, if they have both signs."""
        magnitudes, ordered = np.abs(column[column != 0]), np.sort(column)
        axes, evenness = [], []
        for unit, is_logarithmic in ((magnitudes.max(), False), (magnitudes.min(), True)):
            values = cls(index, unit, is_logarithmic).standardize(ordered)
            axes.append(cls(index, unit, is_logarithmic, values.mean(), values.std() or 1.0))
            evenness.append(axes[-1].standardize(ordered) @ np.arange(len(column)))
        return axes[0] if ordered[0] < 0 < ordered[-1] else axes[int(np.argmax(evenness))]

    @np.errstate(over="ignore")
    def standardize(self, column: Floats) -> Floats:
        values = np.arcsinh(column / self.unit) if self.is_logarithmic else column / self.unit
        return np.clip((values - self.mean) / self.std, -MAX_COORDINATE, MAX_COORDINATE)


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """A process over `axes`. It is `features @ w` for standard normal w, plus an independent remainder."""

    axes: Sequence[Axis]
    inducing_points: Floats  # shape (axes, rows), standardized and in length scales
    correlate: Correlation
    length_scale: float
    projection: Floats  # from the correlations with the inducing rows to the features

    def compute_features(self, x: Floats) -> Floats:
        """Compute a row of features for each column of x."""
        return self.compute_correlations(x).T @ self.projection

    def compute_correlations(self, x: Floats, is_known: NDArray[np.bool_] | None = None) -> Floats:
        """Compute the correlations of the inducing rows with the columns of x, over unknown inputs."""
        points = _standardize_inputs(self.axes, x) / self.length_scale
        is_unknown = np.array([is_known is not None and not is_known[axis.index] for axis in self.axes])
        points[is_unknown] = 0.0  # such an input contributes its expected squared distance
        offset = is_unknown.sum() / self.length_scale**2
        return self.correlate(_compute_squared_distances(self.inducing_points, points, offset))


def list_processes(data: Dataset, column_sets: Sequence[frozenset[str]]) -> list[GaussianProcess]:
    """List a process for each kernel and each distinct set of the columns in `column_sets` that vary."""
    axes = [Axis.from_column(index, column) for index, column in enumerate(data.x) if np.ptp(column)]
    subsets = (tuple(axis for axis in axes if data.names[axis.index] in names) for names in column_sets)
    inducing_x = data.x[:, make_rng(0).permutation(len(data))[:MAX_INDUCING_ROWS]]
    processes = []
    for subset in filter(None, dict.fromkeys(subsets)):
        points = _standardize_inputs(subset, inducing_x)
        distances = _compute_squared_distances(points, points)
        for correlate, length_scale in KERNELS:
            length_scale *= math.sqrt(len(subset))  # as distances grow with the number of columns
            eigenvalues, vectors = np.linalg.eigh(correlate(distances / length_scale**2))
            is_kept = eigenvalues > MIN_EIGENVALUE
            projection = vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
            processes.append(
                GaussianProcess(subset, points / length_scale, correlate, length_scale, projection)
            )
    return processes


def _standardize_inputs(axes: Sequence[Axis], x: Floats) -> Floats:
    return np.array([axis.standardize(x[axis.index]) for axis in axes])


def _compute_squared_distances(first: Floats, second: Floats, offset: float = 0.0) -> Floats:
    """Compute `offset` plus the squared distance between every two columns, in one matrix product."""
    left = np.vstack([-2 * first, np.sum(first**2, axis=0) + offset, np.ones(first.shape[1])])
    right = np.vstack([second, np.ones(second.shape[1]), np.sum(second**2, axis=0)])
    return np.abs(left.T @ right)  # rounding can make a zero negative
