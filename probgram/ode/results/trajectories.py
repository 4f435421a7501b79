"""Integrates a fitted system at new times, and propagates the fit's uncertainty along the trajectory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from probgram.data.columns import Floats
from probgram.ode.results.fitted_system import FittedSystem
from probgram.ode.results.noise_levels import find_state_noise
from probgram.ode.shooting import FINAL, Shooting
from probgram.runtime.errors import InputError

MAX_STEPS = 500_000  # of one integration, after which the trajectory is NaN
MAX_GROWTH = 1e100  # of a state over its typical size; unlike a fit, a forecast may grow exponentially


@dataclass(frozen=True, eq=False)
class Experiment:
    """The fitted experiment `code` at `times`, in any order, with any other start or inputs."""

    times: Floats
    code: int = 0
    start_time: float | None = None  # of a new start
    initial: Mapping[str, float] = field(default_factory=dict)
    inputs: Mapping[str, Floats] = field(default_factory=dict)  # at `times`


class Trajectory(NamedTuple):
    values: Floats  # shape (times, states); NaN from where the system blows up
    gradients: Floats  # shape (times, states, variables); the last axis is empty unless it was requested


@np.errstate(all="ignore")
def integrate_experiment(
    system: FittedSystem, experiment: Experiment, has_gradients: bool = False
) -> Trajectory:
    """Integrate each time from the start of its segment. Another start or input leaves one segment."""
    fit, times = system.fit, experiment.times
    segments = system.experiment_segments[experiment.code]
    start_times = system.series.times[fit.lanes[segments, 0]]
    starts, start_indices = fit.starts[segments], system.start_indices[segments]
    if experiment.start_time is not None:
        start_times = np.array([experiment.start_time])
    for name, value in experiment.initial.items():
        starts[0, system.states.index(name)], start_indices[0, system.states.index(name)] = value, -1
    if times.min() < start_times[0]:
        raise InputError(
            f"The trajectory starts at {system.series.time_name} = {format_time(system, start_times[0])},"
            f" after the time {format_time(system, times.min())}. Give later times, or an earlier start."
        )
    owners = np.searchsorted(start_times[: 1 if experiment.inputs else None], times, "right") - 1
    shape, count = (len(times), len(system.states)), len(fit.system.parameters)
    values, gradients = np.empty(shape), np.zeros((*shape, has_gradients * len(fit.variables)))
    tolerances = Shooting(system.series, system.states, fit.noise).make_tolerances(
        FINAL.relative_error, MAX_GROWTH
    )
    for owner in np.unique(owners).tolist():
        rows = np.flatnonzero(owners == owner)
        grid, inputs = _tabulate_inputs(system, experiment, np.append(start_times[owner], times[rows]))
        lanes = np.array([[0, len(grid)]])
        solution = fit.system.integrate(
            fit.system.parameters, grid, inputs, lanes, starts[[owner]], tolerances, MAX_STEPS, has_gradients
        )[np.searchsorted(grid, times[rows])]
        values[rows] = solution[:, :, 0]
        if has_gradients:
            indices = np.append(np.arange(count), start_indices[owner])
            cells = np.ix_(rows, np.arange(shape[1]), indices[indices >= 0])
            gradients[cells] = solution[:, :, 1:][:, :, indices >= 0]
    return Trajectory(values, gradients)


def _tabulate_inputs(system: FittedSystem, experiment: Experiment, times: Floats) -> tuple[Floats, Floats]:
    """Return a grid that holds `times` and each kink of the inputs, and the inputs on it."""
    series, low, high = system.series, times.min(), times.max()
    rows, order = slice(*series.experiments[experiment.code]), np.argsort(experiment.times, kind="stable")
    knots = {name: (series.times[rows], values[rows]) for name, values in series.inputs.items()}
    for name in system.input_names:
        recorded_times, recorded = knots[name]
        if name in experiment.inputs:
            knots[name] = experiment.times[order], experiment.inputs[name][order]
        elif np.ptp(recorded) and not recorded_times[0] <= low <= high <= recorded_times[-1]:
            first, last = (format_time(system, time) for time in recorded_times[[0, -1]])
            raise InputError(
                f"The input {name!r} was measured from {series.time_name} = {first} to {last}."
                " For other times, give its values too."
            )
    grid = np.unique(np.concatenate([times, *(one for one, _ in knots.values())]))
    grid = grid[(low <= grid) & (grid <= high)]
    # Each time occurs twice, with an input's limits from the left and the right, which differ at a step.
    limits = [[np.interp(-grid, -t[::-1], u[::-1]), np.interp(grid, t, u)] for t, u in knots.values()]
    inputs = np.reshape(limits, (len(knots), 2, len(grid))).transpose(0, 2, 1)
    return np.repeat(grid, 2), inputs.reshape(len(knots), 2 * len(grid))


def format_time(system: FittedSystem, time: float) -> str:
    if system.series.origin is None:
        return f"{time:.10g}"
    return str(to_dates(system.series.origin, np.array(time)).astype("M8[s]")).removesuffix("T00:00:00")


def to_dates(origin: str, days: Floats) -> np.ndarray:
    """Invert `read_times`. The dates are in UTC."""
    return np.datetime64(origin.removesuffix("+00:00"), "us") + np.rint(days * 86_400e6).astype("m8[us]")


@np.errstate(all="ignore")
def compute_band(
    system: FittedSystem, trajectory: Trajectory, level: float, sigma: float | None = None
) -> tuple[Floats, Floats]:
    """Return the band for new observations, with normal noise of `sigma` if that is given.

    The trajectory is linearized in the variables. Its error and the noise add in quadrature on each side,
    which is Student's interval for normal noise.
    """
    uncertainty, (values, gradients) = system.uncertainty, trajectory
    tails = (1 + level * np.array([-1.0, 1.0])) / 2
    score, normal_score = uncertainty.compute_scores(tails)[1], special.ndtri(tails[1])
    widths = np.hypot(score * uncertainty.propagate_errors(gradients), normal_score * (sigma or 0.0))
    low, high = values - widths, values + widths
    for index, name in enumerate(system.states if sigma is None else ()):
        if noise := find_state_noise(uncertainty, name):
            (likelihood, noise_level), curve = noise, values[:, index]
            factor = uncertainty.sigma_factor * score / normal_score if likelihood.has_level else 1.0
            below, above = (
                np.hypot(widths[:, index], factor * (likelihood.quantile(tail, curve, noise_level) - curve))
                for tail in tails
            )
            ends = likelihood.clip_predictions(np.array([curve - below, curve + above]))
            low[:, index], high[:, index] = np.rint(ends) if likelihood.is_discrete else ends
    return low, high
