"""`simulate` and `interval`: from the user's times, start and inputs to tables of the states."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas

from probgram.data.columns import (
    Floats,
    check_row_count,
    get_named_columns,
    make_cell_error,
    to_finite_floats,
)
from probgram.data.frames import to_array
from probgram.data.groups import SEPARATOR, Groups
from probgram.data.labels import format_labels
from probgram.ode.results.fitted_system import FittedSystem
from probgram.ode.results.trajectories import Experiment, compute_band, integrate_experiment
from probgram.ode.series import TimeSeries, read_times
from probgram.runtime.errors import InputError, check_level, make_unknown_name_error


@dataclass(frozen=True, eq=False)
class Simulation:
    """The experiments that one call requests, and the index of its table."""

    system: FittedSystem
    experiments: Sequence[Experiment]
    index: pandas.Index

    @classmethod
    def from_user_input(
        cls, system: FittedSystem, times: Any, initial: Any, inputs: Any, group: Any
    ) -> Simulation:
        series = system.series
        numbers = read_new_times(series, times, "times")
        start_time, states = _read_start(system, initial, numbers)
        new_inputs = _read_inputs(system, inputs, len(numbers))
        is_new = len(states) == len(system.states) and len(new_inputs) == len(system.input_names)
        codes = [0] if is_new and group is None else list_group_codes(series, group)
        index = pandas.Index(np.atleast_1d(to_array(times)).ravel(), name=series.time_name)
        if series.labels and group is None and not is_new:
            index = pandas.MultiIndex.from_product(
                [series.labels, index], names=[series.group_name, index.name]
            )
        return cls(
            system, [Experiment(numbers, code, start_time, states, new_inputs) for code in codes], index
        )

    def tabulate_states(self) -> pandas.DataFrame:
        return self._make_frame([integrate_experiment(self.system, one).values for one in self.experiments])

    def tabulate_band(self, level: float, sigma: Any) -> tuple[pandas.DataFrame, pandas.DataFrame]:
        check_level(level)
        if sigma is not None and not (isinstance(sigma, Real) and 0 <= float(sigma) < math.inf):
            raise InputError(f"sigma must be one number, 0 for the band of the trajectory, not {sigma!r}.")
        noise = None if sigma is None else float(sigma)
        trajectories = (integrate_experiment(self.system, one, True) for one in self.experiments)
        lows, highs = zip(
            *(compute_band(self.system, one, level, noise) for one in trajectories), strict=True
        )
        return self._make_frame(lows), self._make_frame(highs)

    def _make_frame(self, blocks: Sequence[Floats]) -> pandas.DataFrame:
        return pandas.DataFrame(np.vstack(blocks), self.index, list(self.system.states))


def predict_rows(system: FittedSystem, table: Any, labels: Any, level: float) -> Floats:
    """Return the states and their band, shape (3, rows, states), at the times and any inputs of `table`.

    With groups, the table `labels` names each row's experiment.
    """
    check_level(level)
    series, columns = system.series, get_named_columns(table)
    if series.time_name not in columns:
        raise make_unknown_name_error("column", series.time_name, columns)
    times = read_new_times(series, columns[series.time_name], series.time_name)
    inputs = {name: to_finite_floats(columns[name], name) for name in system.input_names if name in columns}
    codes = np.zeros(len(times), np.intp)
    if series.group_name is not None:
        names = () if series.group_name in columns else tuple(series.group_name.split(SEPARATOR))
        groups = Groups(series.group_name, series.labels, series.codes, names if len(names) > 1 else ())
        if (row_labels := groups.find_labels(get_named_columns(labels))) is None:
            raise make_unknown_name_error("column", series.group_name, columns)
        row_labels = format_labels(row_labels).tolist()
        by_label = {label: list_group_codes(series, label or "")[0] for label in dict.fromkeys(row_labels)}
        codes[:] = [by_label[label] for label in row_labels]
    results = np.empty((3, len(times), len(system.states)))
    for code in np.unique(codes).tolist():
        rows = codes == code
        experiment = Experiment(times[rows], code, inputs={name: one[rows] for name, one in inputs.items()})
        trajectory = integrate_experiment(system, experiment, True)
        results[:, rows] = trajectory.values, *compute_band(system, trajectory, level)
    return results


def list_group_codes(series: TimeSeries, group: Any) -> Sequence[int]:
    """Return the experiment whose label is `group`, or else all of them."""
    if group is None:
        return range(len(series.experiments))
    if not series.labels:
        raise InputError(f"There is no group {group!r}, as the fit has no groups. Leave out group.")
    labels = format_labels([group]).tolist()
    if len(labels) != 1 or labels[0] not in series.labels:
        raise make_unknown_name_error("group", group, series.labels)
    return [series.labels.index(labels[0])]


def read_new_times(series: TimeSeries, times: Any, title: str) -> Floats:
    """Convert numbers, or dates if the fitted table had them, to the scale of `series.times`."""
    numbers, origin = read_times(times, title, series.origin)
    if origin and not series.origin:
        raise InputError(
            f"The system was fitted to numbers in {series.time_name!r}, not dates. Give numbers."
        )
    if not numbers.size:
        raise InputError(f"{title} is empty. Give at least one time.")
    for row in np.flatnonzero(np.isnan(numbers)).tolist():
        raise make_cell_error(title, row, None)
    return numbers


def _read_start(system: FittedSystem, initial: Any, times: Floats) -> tuple[float | None, dict[str, float]]:
    if initial is None:
        return None, {}
    if not isinstance(initial, Mapping):
        raise InputError(f"initial takes a dict by state, such as {{{system.states[0]!r}: 1.0}}.")
    time_name, values = system.series.time_name, {}
    for name, value in initial.items():
        if name not in (time_name, *system.states):
            raise make_unknown_name_error("state", name, system.states)
        title = f"initial[{name!r}]"
        numbers = (
            read_new_times(system.series, [value], title)
            if name == time_name
            else to_finite_floats([value], title)
        )
        values[name] = numbers.item()
    return values.pop(time_name, float(times.min())) if values else None, values


def _read_inputs(system: FittedSystem, inputs: Any, row_count: int) -> dict[str, Floats]:
    """Other columns of a table are ignored."""
    if inputs is None:
        return {}
    if not system.input_names:
        raise InputError("The system has no inputs. Leave out inputs.")
    columns = get_named_columns(inputs)
    values = {name: to_finite_floats(columns[name], name) for name in system.input_names if name in columns}
    if not values:
        raise make_unknown_name_error("input", next(iter(columns), ""), system.input_names)
    for name, column in values.items():
        if len(column) != 1:
            check_row_count(name, len(column), "times", row_count)
    return {name: np.broadcast_to(column, row_count) for name, column in values.items()}
