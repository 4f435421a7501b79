"""The fit of a law's expanded formula whose groups are shrunk towards a mean, or differ in noise."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.grouping import index_group_parameters
from probgram.expression.parameters import get_named_parameters
from probgram.expression.tree import Formula
from probgram.fitting.fit import Fit
from probgram.fitting.group_noise import GroupNoise
from probgram.fitting.group_solver import GroupValues
from probgram.kernels.linear_algebra import factorize_cholesky


class Spread(NamedTuple):
    """The standard deviation of a parameter, or of its logarithm, between groups."""

    value: float
    is_logarithmic: bool


@dataclass(eq=False, kw_only=True)
class GroupedFit(Fit):
    """`normal_matrix` includes the populations' precision, and `likelihood` has the groups' noise ratios."""

    law: Formula  # with the shared values and the populations' means
    spreads: Mapping[str, Spread]  # of the varying parameters, if their values are shrunk
    effective_rank: float  # the degrees of freedom that the fit takes from the rows
    group_noise: GroupNoise | None = None

    @classmethod
    def from_fit(cls, fit: Fit, **extra_fields: Any) -> Self:
        return cls(**{field.name: getattr(fit, field.name) for field in fields(Fit)}, **extra_fields)

    @property
    def degrees_of_freedom(self) -> int:
        dof = round(self.likelihood.measured_row_count - self.effective_rank)
        return max(dof, 1) if self.spreads else dof

    def index_parameters(self, data: Dataset) -> NDArray[np.intp]:
        """Return the index in `parameters` of each parameter of the law in each group of `data`."""
        assert data.groups
        return index_group_parameters(self.law, self.initial_formula, data.groups.labels)

    def get_group_values(self, data: Dataset) -> GroupValues:
        means = get_named_parameters(self.law)
        spreads = [self.spreads.get(name, Spread(0.0, False)) for name in means]
        return GroupValues(
            np.column_stack([self.parameters[self.index_parameters(data)], list(means.values())]),
            np.array([spread.value for spread in spreads]),
            np.array([spread.is_logarithmic for spread in spreads], dtype=bool),
        )

    def add_population_precision(self, data: Dataset) -> Self:
        """Add the precision of the groups' values about their unknown means to `normal_matrix`."""
        matrix = self.normal_matrix.copy()
        variance = self.unbiased_sigma**2 / self.likelihood.information
        for name, indices in zip(get_named_parameters(self.law), self.index_parameters(data), strict=True):
            if spread := self.spreads.get(name):
                slopes = self.parameter_units[indices] / spread.value
                slopes /= self.parameters[indices] if spread.is_logarithmic else 1.0
                centering = np.eye(len(indices)) - 1 / len(indices)
                matrix[np.ix_(indices, indices)] += variance * centering * np.outer(slopes, slopes)
        rank = factorize_cholesky(matrix, np.zeros(len(matrix)), np.empty(matrix.shape))
        return replace(self, normal_matrix=matrix, rank=rank)


def is_shrunk(fit: Fit) -> bool:
    return isinstance(fit, GroupedFit) and bool(fit.spreads)


def get_group_noise(fit: Fit) -> GroupNoise | None:
    return fit.group_noise if isinstance(fit, GroupedFit) else None


def serialize_grouped_fit(fit: Fit) -> dict[str, Any] | None:
    """Return what a `GroupedFit` adds to a `Fit` and its law, or None for any other fit."""
    if not isinstance(fit, GroupedFit):
        return None
    return {
        "spreads": {name: list(spread) for name, spread in fit.spreads.items()},
        "effective_rank": fit.effective_rank,
        "noise": fit.group_noise and list(fit.group_noise),
    }


def deserialize_grouped_fit(
    stored: Mapping[str, Any] | None, fit: Fit, law: Formula | None, data: Dataset
) -> Fit:
    """Invert `serialize_grouped_fit`, given the rest of the `fit`. Raise a ValueError for invalid content."""
    if stored is None:
        return fit
    if law is None or data.groups is None:
        raise ValueError("a population has no groups")
    spreads = {
        name: Spread(float(value), bool(flag)) for name, (value, flag) in dict(stored["spreads"]).items()
    }
    rank, noise = float(stored["effective_rank"]), None
    numbers: Floats = np.array([spread.value for spread in spreads.values()])
    if stored["noise"] is not None:
        noise = GroupNoise(*np.array(stored["noise"], dtype=float).reshape(2, len(data.groups.labels) + 1))
        numbers = np.append(numbers, noise)
    if not (((numbers > 0) & (numbers < np.inf)).all() and 0 <= rank <= len(fit.parameters) + 1):
        raise ValueError("a population's number is out of range")
    if not spreads.keys() <= get_named_parameters(law).keys():
        raise ValueError("a population is not a constant's")
    if noise:
        fit = replace(fit, likelihood=noise.weight_likelihood(fit.likelihood, data.groups.codes))
    grouped = GroupedFit.from_fit(fit, law=law, spreads=spreads, effective_rank=rank, group_noise=noise)
    grouped.index_parameters(data)  # raises a KeyError if the formula is not the law's
    return grouped
