"""A problem's constraints, with the grids on which they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from probgram.data.columns import Floats
from probgram.data.dataset import Dataset
from probgram.expression.tree import Formula
from probgram.kernels.tape import TapeCompiler
from probgram.model.constraints.consistency import check_consistency
from probgram.model.constraints.domain import Domain
from probgram.model.constraints.grid import COARSE, DENSE, ConstraintGrid, Resolution
from probgram.model.constraints.statements import Constraint, Order, parse_constraints
from probgram.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class ConstraintSet:
    constraints: tuple[Constraint, ...]
    domain: Domain
    scale: float  # the target's size
    origins: Mapping[str, float] = field(default_factory=dict)  # subtracted from the formula's inputs

    @classmethod
    def from_texts(cls, texts: Any, data: Dataset) -> ConstraintSet | None:
        """Parse the option `constraints`. Return None if it holds none."""
        constraints = [] if texts is None else parse_constraints(texts, data.input_names, data.target)
        if not constraints:
            return None
        domain = Domain.from_data(data)
        for constraint in constraints:
            if (name := constraint.variable) and not np.ptp(domain.get_range(name, constraint.ranges)):
                raise InputError(f"{name!r} does not vary, so {constraint.text!r} says nothing. Drop it.")
        return cls(tuple(constraints), domain, float(np.abs(data.y).max()) or 1.0)

    def check_consistency(self) -> None:
        """Raise an InputError unless some curve satisfies all the constraints."""
        for constraint_index in self.coarse.constraint_indices[np.isnan(self.coarse.offsets)][:1]:
            text = self.constraints[constraint_index].text
            raise InputError(f"The bound in {text!r} is undefined over part of the inputs' range. Change it.")
        check_consistency(self.constraints, self.domain)

    def __getstate__(self) -> dict[str, Any]:
        """The dense grid is large, and few workers need it."""
        return {name: value for name, value in vars(self).items() if name != "dense"}

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys(constraint.text for constraint in self.constraints))

    @cached_property
    def coarse(self) -> ConstraintGrid:
        """The grid for many curves: a search's candidates, or draws of one's parameters."""
        return self._build_grid(COARSE)

    @cached_property
    def dense(self) -> ConstraintGrid:
        """The grid on which every reported curve satisfies the constraints."""
        return self._build_grid(DENSE)

    def get_dense_grid(self, formula: Formula) -> ConstraintGrid:
        """Return `dense`, with points on both sides of each step that `formula` takes along an input."""
        jumps: dict[str, list[float]] = {}
        for factor in formula.iter_factors() if "heaviside" in formula.key else ():
            if factor.function == "heaviside" and len(names := factor.args[0].variables) == 1:
                (name,), ends = names, np.array(self.domain.ranges[min(names)])
                x = ends[None] - self.origins.get(name, 0.0)
                low, high = TapeCompiler([name]).evaluate_formula(factor.args[0], x).tolist()
                if low * high < 0:
                    jumps.setdefault(name, []).append(ends[0] + np.ptp(ends) * low / (low - high))
        return replace(self, domain=replace(self.domain, jumps=jumps)).dense if jumps else self.dense

    def clip_values(self, values: Floats, x: Floats) -> Floats:
        """Clip `values` of the curve, one for each column of x, to the bounds that hold there."""
        compiler = TapeCompiler(self.domain.names)
        for constraint in self.constraints:
            if constraint.order is Order.VALUE and constraint.bound is not None and not constraint.point:
                low, high = np.transpose(list((self.domain.ranges | constraint.ranges).values()))[:, :, None]
                bounds = compiler.evaluate_formula(constraint.bound, x)
                is_violated = ((low <= x) & (x <= high)).all(axis=0) & (
                    constraint.sign * (values - bounds) < 0
                )
                values = np.where(is_violated, bounds, values)
        return values

    def shift_origins(self, origins: Mapping[str, float]) -> ConstraintSet:
        return replace(self, origins=origins)

    def _build_grid(self, resolution: Resolution) -> ConstraintGrid:
        grid = ConstraintGrid.from_constraints(self.constraints, self.domain, resolution, self.scale)
        return replace(
            grid, x=grid.x - np.array([[self.origins.get(name, 0.0)] for name in self.domain.names])
        )
