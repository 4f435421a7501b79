"""A scored system with its data and its estimates: what the exports take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probgram.data.columns import Indices
from probgram.diagnostics.distribution import NEGLIGIBLE_PROBABILITY
from probgram.diagnostics.verdict import Verdict
from probgram.export.typesetting import MAX_ERROR_RATIO
from probgram.fitting.estimate import Estimate
from probgram.ode.results.noise_levels import SystemNoise, estimate_system_noise
from probgram.ode.results.right_sides import (
    RightSide,
    find_derivative_states,
    format_derivative,
    make_right_sides,
)
from probgram.ode.results.uncertainty import Uncertainty
from probgram.ode.series import TimeSeries
from probgram.ode.shooting import SystemFit


@dataclass(frozen=True, eq=False, repr=False)
class FittedSystem:
    series: TimeSeries
    fit: SystemFit  # every parameter is named
    bounds: Mapping[str, tuple[float, float]]
    log_prior: float
    probability: float
    verdict: Verdict
    notes: tuple[str, ...] = ()

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.fit, self.bounds)

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states. An equation of second order for `x` adds the state `x'`."""
        return self.fit.system.states

    @cached_property
    def input_names(self) -> list[str]:
        """The measured inputs that the equations use."""
        formulas = self.fit.system.formulas
        return [name for name in self.series.inputs if any(name in one.variables for one in formulas)]

    @property
    def size(self) -> int:
        """The number of variables, constants, operators and functions in the right-hand sides."""
        return sum(equation.formula.size for equation in self.equations.values())

    @property
    def log_evidence(self) -> float:
        """The log probability of the data, with the constants, the starts and the noise integrated out."""
        return self.fit.log_evidence

    @cached_property
    def equations(self) -> dict[str, RightSide]:
        """The right-hand side of each variable's equation."""
        uncertainty = self.uncertainty
        # Strongly correlated constants keep the digits of their conditional errors, or the curve would move.
        errors = np.fmin(
            [estimate.error for estimate in uncertainty.estimates],
            MAX_ERROR_RATIO * uncertainty.sigma_factor * uncertainty.conditional_errors,
        )
        by_name = dict(zip(self.fit.system.parameter_names, errors.tolist(), strict=False))
        return make_right_sides(self.fit.system, self.series.time_name, by_name)

    @cached_property
    def constants(self) -> dict[str, Estimate]:
        """An `Estimate` of each fitted constant (maximum likelihood), by its name in the equations."""
        estimates = dict(zip(self.fit.system.parameter_names, self.uncertainty.estimates, strict=False))
        return {name: estimates[name] for name in sorted(estimates, key=lambda name: (len(name), name))}

    @cached_property
    def start_indices(self) -> Indices:
        """Shape (segments, states): each start's index in `fit.variables`, or -1 if it was given."""
        is_free = self.fit.is_free
        indices = len(self.fit.system.parameters) - 1 + is_free.cumsum().reshape(is_free.shape)
        return np.where(is_free, indices, -1)

    @cached_property
    def experiment_segments(self) -> list[Indices]:
        """The indices of each experiment's segments."""
        codes = self.series.codes[self.fit.lanes[:, 0]]
        return np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1)

    @property
    def segment_count(self) -> int:
        """The most segments in one experiment. Above 1, each segment starts from a fitted state."""
        return max(map(len, self.experiment_segments))

    @cached_property
    def initial_by_experiment(self) -> list[dict[str, Estimate]]:
        estimates, starts = self.uncertainty.estimates, self.fit.starts.tolist()
        return [
            {
                name: estimates[index] if index >= 0 else Estimate(value, 0.0)
                for name, index, value in zip(
                    self.states, self.start_indices[first], starts[first], strict=True
                )
            }
            for first, *_ in self.experiment_segments
        ]

    @property
    def initial(self) -> dict[str, Any]:
        """An `Estimate` of each state at the first time, or with groups a dict of those by label."""
        if not self.series.labels:
            return dict(self.initial_by_experiment[0])
        pairs = list(zip(self.series.labels, self.initial_by_experiment, strict=True))
        return {name: {label: estimates[name] for label, estimates in pairs} for name in self.states}

    @cached_property
    def noise(self) -> SystemNoise:
        """The `kind` of the noise, and the `sigmas` of the observed states."""
        return estimate_system_noise(self.uncertainty)

    @cached_property
    def rss(self) -> float:
        """The unweighted residual sum of squares, over all observed states."""
        values = self.fit.trajectory.ravel()
        return sum(float(np.sum((block.y - values[block.cells]) ** 2)) for block in self.fit.noise.blocks)

    def format_state(self, name: str) -> str:
        """Format a state's name as an equation's text has it."""
        return format_derivative(*find_derivative_states(self.fit.system).get(name, (name, 0)))

    def latex(self) -> str:
        """Format the equations as LaTeX for math mode, with each constant rounded to its uncertainty.

        Returns
        -------
        str
            It needs the `amsmath` package.
        """
        lines = [equation.format_latex_equation("&=") for equation in self.equations.values()]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def __str__(self) -> str:
        return "; ".join(f"{equation.left_side} = {equation}" for equation in self.equations.values())

    @property
    def form(self) -> str:
        """The equations with a name for each constant, as `fit_ode` takes them."""
        return "; ".join(f"{equation.left_side} = {equation.form}" for equation in self.equations.values())


@dataclass(frozen=True, eq=False, repr=False)
class SystemDistribution[T: FittedSystem]:
    """Fitted systems in order of decreasing probability."""

    systems: Sequence[T]
    catch_all_probability: float
    suggested_initial: dict[str, float] | None = None
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> T:
        """The most probable system."""
        return self.systems[0]

    @property
    def verdict(self) -> Verdict:
        """Whether to believe the best system: a `status` and a `reason`."""
        return self.best.verdict

    @cached_property
    def probable_systems(self) -> list[T]:
        return [self.best, *(one for one in self.systems[1:] if one.probability >= NEGLIGIBLE_PROBABILITY)]


type SystemResult = FittedSystem | SystemDistribution[Any]


def get_best_system(result: SystemResult) -> FittedSystem:
    return result.best if isinstance(result, SystemDistribution) else result
