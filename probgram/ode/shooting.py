"""Fits a system to a time series by single or multiple shooting, and computes its evidence.

With several segments in an experiment, each starts from a fitted state of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from probgram.data.columns import Floats, Indices
from probgram.expression.tree import Formula
from probgram.kernels.integrator import accumulate_lanes
from probgram.model.likelihoods.base import compute_small_magnitude
from probgram.ode.noise import NoiseModel, Residuals
from probgram.ode.series import TimeSeries
from probgram.ode.system import PRIME, System, get_compiler
from probgram.runtime.deadline import NO_DEADLINE, Deadline

MIN_SEGMENT_ROWS = 4
MAX_SEGMENT_COUNT = 32  # in one experiment, unless each would have more rows than this:
MAX_SEGMENT_ROWS = 16
MAX_START_COUNT = 400  # of fitted starts, up to which a long series gets more segments
MAX_GROWTH = 1e6  # of a state over its typical size, beyond which a fit takes it to have diverged
PRIOR_ROW_COUNT = 48  # of the trajectory, on which the parameters' prior scales are measured
# Relative to the diagonal of JᵀJ.
INITIAL_DAMPING, MIN_DAMPING, MAX_DAMPING = 1e-9, 1e-13, 1e6
DAMPING_DECREASE, DAMPING_INCREASE = 20.0, 30.0
STALLED_FRACTION = 1e-3  # of the tolerance, below which the gain of a damped step ends a fit
EXTRAPOLATED_STEPS = 6  # a fit stops if this many more steps like the last would not reach its cutoff


class Effort(NamedTuple):
    max_trials: int  # integrations
    tolerance: float  # the loss decrease, in nats, below which a fit stops
    relative_error: float  # of the integrator's steps
    max_steps: int  # of the integrator, in one lane


SCREENING = Effort(10, 0.2, 1e-5, 600)
DESCENT = Effort(40, 0.02, 1e-5, 2000)
REFINEMENT = Effort(30, 0.02, 1e-7, 5000)
FINAL = Effort(100, 1e-8, 1e-9, 50_000)


@dataclass(frozen=True, eq=False)
class SystemFit:
    """A system at the maximum of its likelihood. Its variables are its parameters, then the free starts."""

    system: System
    noise: NoiseModel
    lanes: Indices  # the first row of each segment, and the one after its last
    is_free: np.ndarray  # shape (segments, states): whether a segment's start is fitted
    trajectory: Floats  # shape (rows, states)
    loss: float
    sigmas: tuple[float, ...]  # of each block of `noise`
    log_evidence: float
    rank: float  # the effective number of variables that the data determine
    prior_scales: Floats  # of the variables' Cauchy priors, which are centered on zero
    normal_matrix: Floats  # JᵀJ in noise levels, for the variables divided by `prior_scales`

    @property
    def starts(self) -> Floats:
        """The state at the start of each segment."""
        return self.trajectory[self.lanes[:, 0]]

    @property
    def variables(self) -> Floats:
        return np.append(self.system.parameters, self.starts[self.is_free])

    @cached_property
    def covariance_root(self) -> Floats:
        """R, where RRᵀ is the variables' covariance at `sigmas`. The prior bounds undetermined directions."""
        precisions = 2 / math.pi / (1 + (self.variables / self.prior_scales) ** 2)
        matrix = self.normal_matrix + np.diag(precisions)
        norms = np.sqrt(np.diag(matrix))
        values, vectors = np.linalg.eigh(matrix / norms / norms[:, None])
        return (self.prior_scales / norms)[:, None] * vectors / np.sqrt(np.maximum(values, 1e-15))


@dataclass(frozen=True, eq=False)
class Shooting:
    """A time series, the states of the systems that are fitted to it, and a choice of segments."""

    series: TimeSeries
    states: tuple[str, ...]
    noise: NoiseModel
    segment_count: int = 1  # in each experiment, at most
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of named parameters

    @classmethod
    def from_fit(cls, series: TimeSeries, fit: SystemFit) -> Shooting:
        """Return the states, the noise and the segments of `fit`."""
        shooting = cls(series.select_initial(fit.system.states), fit.system.states, fit.noise)
        return replace(shooting, segment_count=shooting.count_segments(fit))

    @cached_property
    def lanes(self) -> Indices:
        lanes = []
        for first, end in self.series.experiments.tolist():
            count = max(min(self.segment_count, (end - first) // MIN_SEGMENT_ROWS), 1)
            edges = np.rint(np.linspace(first, end, count + 1)).astype(np.intp)
            lanes.append(np.column_stack([edges[:-1], edges[1:]]))
        return np.vstack(lanes)

    @cached_property
    def observations(self) -> Floats:
        """Shape (rows, states), with NaN at a cell without an observation."""
        empty = np.full(len(self.series), np.nan)
        return np.column_stack([self.series.observations.get(name, empty) for name in self.states])

    @cached_property
    def given_starts(self) -> Floats:
        """Shape (segments, states), with NaN for a start that is fitted."""
        starts, series = np.full((len(self.lanes), len(self.states)), np.nan), self.series
        is_first = np.isin(self.lanes[:, 0], series.experiments[:, 0])
        for name, values in series.initial.items():
            starts[is_first, self.states.index(name)] = values
        return starts

    @cached_property
    def scales(self) -> Floats:
        """Two rows: the typical size of each state, and the smallest size that matters."""
        series, sizes = self.series, {}
        for name in dict.fromkeys([*series.observations, *series.initial]):
            values = np.append(series.observations.get(name, ()), series.initial.get(name, ()))
            if (values := values[~np.isnan(values)]).any():
                typical = float(np.sqrt(np.mean(values**2)))
                sizes[name] = typical, np.clip(compute_small_magnitude(values), 1e-6 * typical, 0.1 * typical)
        default = np.exp(np.log(list(sizes.values()) or [(1.0, 0.1)]).mean(axis=0))
        for name in self.states:
            base = np.array(sizes.get(name.rstrip(PRIME), default))
            sizes.setdefault(
                name, tuple(base * (10 / series.duration) ** (len(name) - len(name.rstrip(PRIME))))
            )
        return np.transpose([sizes[name] for name in self.states])

    def make_tolerances(self, relative_error: float, max_growth: float = MAX_GROWTH) -> Floats:
        typical, small = self.scales
        return np.array([np.full(len(small), relative_error), relative_error * small, max_growth * typical])

    def integrate(
        self,
        system: System,
        parameters: Floats,
        starts: Floats,
        effort: Effort,
        has_sensitivities: bool = False,
    ) -> Floats:
        series, tolerances = self.series, self.make_tolerances(effort.relative_error)
        return system.integrate(
            parameters,
            series.times,
            series.input_matrix,
            self.lanes,
            starts,
            tolerances,
            effort.max_steps,
            has_sensitivities,
        )

    def select_starts(self, trajectory: Floats) -> Floats:
        """Return each segment's start: the given one, or else that of `trajectory`."""
        return np.where(np.isnan(self.given_starts), trajectory[self.lanes[:, 0]], self.given_starts)

    def fit_system(
        self,
        system: System,
        trajectory: Floats,
        effort: Effort,
        loss_cutoff: float = math.inf,
        deadline: Deadline = NO_DEADLINE,
    ) -> SystemFit | None:
        """Fit by Levenberg-Marquardt, from the system's own values and the states of `trajectory`.

        Return None if the system cannot be integrated there, or if its loss stalls above `loss_cutoff`.
        """
        count, starts, is_free = (
            len(system.parameters),
            self.select_starts(trajectory),
            np.isnan(self.given_starts),
        )
        indices = np.tile(np.arange(count + len(self.states)), (len(starts), 1))
        indices[:, count:] = np.where(is_free, count - 1 + is_free.cumsum().reshape(is_free.shape), -1)
        low, high = self._get_bound_array(system, int(is_free.sum()))
        point = trial = np.clip(np.append(system.parameters, starts[is_free]), low, high)
        best: tuple[Floats, Residuals] | None = None
        loss, damping = math.inf, INITIAL_DAMPING
        matrix, gradient = np.zeros((len(point), len(point))), np.zeros(len(point))
        for _ in range(effort.max_trials):
            starts[is_free] = trial[count:]
            solution = self.integrate(system, trial[:count], starts, effort, True)
            residuals = self.noise.linearize(np.ascontiguousarray(solution[:, :, 0]))
            if residuals.loss < loss and np.isfinite(solution[self.lanes[:, 1] - 1]).all():
                decrease, loss, point, best = (
                    loss - residuals.loss,
                    residuals.loss,
                    trial,
                    (solution, residuals),
                )
                matrix[:], gradient[:] = 0.0, 0.0
                accumulate_lanes(
                    solution, residuals.weights, residuals.scores, self.lanes, indices, matrix, gradient
                )
                damping = max(damping / DAMPING_DECREASE, MIN_DAMPING)
                if loss - EXTRAPOLATED_STEPS * decrease > loss_cutoff:
                    return None
            elif best is None:
                # Noise can give a small start the wrong sign, from which a population diverges.
                if not (trial[count:] < 0).any():
                    return None
                point = trial = np.append(trial[:count], np.abs(trial[count:]))
                continue
            else:
                damping = max(damping * DAMPING_INCREASE, INITIAL_DAMPING)
            is_held = ((point <= low) & (gradient < 0)) | ((point >= high) & (gradient > 0))
            step = _solve_damped(matrix, gradient, damping, is_held)
            # Damping would hide what is left to gain along a narrow valley.
            gain = _solve_damped(matrix, gradient, MIN_DAMPING, is_held) @ gradient / 2
            has_stalled = step @ gradient < STALLED_FRACTION * effort.tolerance or damping > MAX_DAMPING
            if not gain > effort.tolerance or has_stalled or deadline.has_expired:
                break
            trial = np.clip(point + step, low, high)
        if best is None or loss > loss_cutoff:
            return None
        return self._make_fit(system.replace_parameters(point[:count]), point, matrix, *best)

    def _get_bound_array(self, system: System, start_count: int) -> Floats:
        names = system.parameter_names + [""] * start_count
        return np.reshape([self.bounds.get(name, (-np.inf, np.inf)) for name in names], (-1, 2)).T

    def _make_fit(
        self, system: System, point: Floats, matrix: Floats, solution: Floats, residuals: Residuals
    ) -> SystemFit | None:
        """Apply Laplace's method, with the tail correction that `fitting.laplace` describes."""
        trajectory, is_free = solution[:, :, 0].copy(), np.isnan(self.given_starts)
        scales = np.append(
            self.measure_prior_scales(system, trajectory),
            np.broadcast_to(self.scales[0], is_free.shape)[is_free],
        )
        tails = np.hypot(1, point / scales)
        matrix = matrix * scales * scales[:, None]
        widened = matrix * tails * tails[:, None] * (math.pi / 2) + np.eye(len(point))
        if not np.isfinite(widened).all():
            return None
        widened[np.diag_indices(len(point))] *= 1 + 1e-14  # rounding must not make a flat direction negative
        factor, failure = lapack.dpotrf(widened) if len(point) else (widened, 0)
        pivots = np.diag(factor) ** 2 if not failure else np.maximum(np.linalg.eigvalsh(widened), 1.0)
        rank = float(np.sum(1 - 1 / np.maximum(pivots, 1.0)))
        log_evidence = (
            self.noise.integrate_levels(residuals, rank) - np.log(pivots).sum() / 2 - np.log(tails).sum()
        )
        if not abs(log_evidence) < math.inf:
            return None
        sigmas = tuple(residuals.sigmas)
        return SystemFit(
            system,
            self.noise,
            self.lanes,
            is_free,
            trajectory,
            residuals.loss,
            sigmas,
            float(log_evidence),
            rank,
            scales,
            matrix,
        )

    def measure_prior_scales(self, system: System, trajectory: Floats, rate: float | None = None) -> Floats:
        """Return the change in each parameter that would move a right-hand side by a typical flow.

        Flows cancel near an equilibrium, so that is between the size of their sum and that of the largest.
        With a `rate`, it is that times the state's size, whatever values the parameters have.
        """
        series, compiler = self.series, get_compiler(system.columns)
        rows = slice(None, None, len(series) // PRIOR_ROW_COUNT + 1)
        x = np.vstack([trajectory[rows].T, series.times[rows], series.input_matrix[:, rows]])
        x, scales = np.ascontiguousarray(x), np.full(len(system.parameters), np.inf)
        for formula, links, size in zip(system.formulas, system.links, self.scales[0], strict=True):
            if links:
                trace = compiler.differentiate_formula(formula, x)
                net = math.hypot(np.sqrt(np.mean(trace.value[-1] ** 2)), size / series.duration)
                flows = [compiler.evaluate_formula(Formula(term.key, (term,)), x) for term in formula.terms]
                typical = math.sqrt(net * max(net, np.sqrt(np.mean(np.square(flows), axis=1)).max()))
                typical = typical if rate is None else rate * size
                np.fmin.at(
                    scales,
                    [index for index, _ in links],
                    typical / np.sqrt(np.mean(trace.jacobian**2, axis=1)),
                )
        return np.where((scales > 0) & (scales < np.inf), scales, np.abs(system.parameters) + 1)

    def replace_options(self, segment_count: int | None = None, noise: NoiseModel | None = None) -> Shooting:
        shooting = replace(self, segment_count=segment_count or self.segment_count, noise=noise or self.noise)
        vars(shooting)["scales"] = self.scales
        return shooting

    @cached_property
    def max_segment_count(self) -> int:
        """The most segments that leave each enough rows to show the dynamics."""
        rows = int(np.diff(self.series.experiments).max()) * len(self.series.observations) / len(self.states)
        count = min(2 ** int(math.log2(max(rows / MIN_SEGMENT_ROWS, 1))), MAX_SEGMENT_COUNT)
        affordable = MAX_START_COUNT // (len(self.states) * len(self.series.experiments))
        return max(count, min(int(rows / MAX_SEGMENT_ROWS), affordable))

    def count_segments(self, fit: SystemFit) -> int:
        """Return the `segment_count` with which `fit` was made."""
        return int(np.bincount(self.series.codes[fit.lanes[:, 0]]).max())

    def merge_segments(
        self, fit: SystemFit, effort: Effort, deadline: Deadline = NO_DEADLINE, loss_cutoff: float = math.inf
    ) -> SystemFit | None:
        """Continue `fit` to this object's segments, joining four at a time, since one shot may diverge."""
        count = max(math.ceil(self.count_segments(fit) / 4), self.segment_count)
        merged = self.replace_options(count).fit_system(
            fit.system, fit.trajectory, effort, loss_cutoff, deadline
        )
        if merged and count > self.segment_count:
            return self.merge_segments(merged, effort, deadline, loss_cutoff)
        return merged


def _solve_damped(matrix: Floats, gradient: Floats, damping: float, is_held: np.ndarray) -> Floats:
    norms = np.sqrt(np.diag(matrix))
    inverses = np.where(is_held | ~(norms > 0), 0.0, 1 / np.where(norms > 0, norms, 1.0))
    scaled = matrix * inverses * inverses[:, None]
    np.fill_diagonal(scaled, 1 + damping)
    if not len(gradient):
        return gradient
    _, solution, failure = lapack.dposv(scaled, gradient * inverses)
    return (
        _solve_damped(matrix, gradient, 100 * damping, is_held)
        if failure and damping < MAX_DAMPING
        else solution * inverses
    )
