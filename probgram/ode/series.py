"""Validated time courses: the rows of one or more experiments, in order of time."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas

from probgram.data.columns import (
    Floats,
    Indices,
    check_row_count,
    get_named_columns,
    is_empty_cell,
    to_finite_floats,
    to_float,
)
from probgram.data.frames import check_row_order, get_column_name, to_array
from probgram.data.groups import Groups, merge_group_columns
from probgram.data.labels import is_categorical
from probgram.data.row_values import validate_row_values
from probgram.runtime.errors import InputError, make_unknown_name_error

MAX_STATE_COUNT = 30
MIN_TIME_COUNT = 2


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Rows are sorted by experiment, then by time. Each experiment starts at its first row."""

    time_name: str
    times: Floats
    codes: Indices  # each row's experiment
    observations: Mapping[str, Floats]  # by state, with NaN at an empty cell
    inputs: Mapping[str, Floats]  # interpolated at empty cells
    initial: Mapping[str, Floats]  # the given values by state, for each experiment; NaN for one to fit
    sigma: Mapping[str, Floats]  # the known noise of each state's rows; of all states, or of none
    table_indices: Indices  # each row's index in the user's table, or -1 for an added start
    group_name: str | None = None
    labels: tuple[str, ...] = ()  # of the experiments, with groups
    origin: str | None = None  # if the table has dates, the ISO date from which `times` count days

    @classmethod
    def from_user_input(
        cls,
        table: Any,
        time: str,
        states: Sequence[str],
        inputs: Sequence[str] = (),
        groups: Any = None,
        initial: Any = None,
        sigma: Any = None,
    ) -> TimeSeries:
        """Validate the columns of `table`. Those of `states` that are no column are unobserved."""
        columns = get_named_columns(table)
        for name in (time, *inputs):
            if not isinstance(name, str) or name not in columns:
                raise make_unknown_name_error("column", name, columns)
        if len(states) > MAX_STATE_COUNT:
            raise InputError(f"There are {len(states)} states. The limit is {MAX_STATE_COUNT}.")
        if repeated := {time, *inputs} & set(states) or {time} & set(inputs):
            raise InputError(
                f"{min(repeated)!r} can be only one of the time, a state and an input. Choose one."
            )
        check_row_order(columns.values())
        times, origin = read_times(columns[time], time)
        values = {
            name: to_finite_floats(columns[name], name, True)
            for name in (*states, *inputs)
            if name in columns
        }
        for name, column in values.items():
            check_row_count(name, len(column), time, len(times))
        if values.keys().isdisjoint(states):
            raise InputError(
                f"None of the states {', '.join(map(repr, states))} is a column. Name a state after its"
                f" column: {', '.join(map(repr, list(columns)[:16]))}."
            )
        grouping = _read_groups(groups, columns, len(times))
        codes = grouping.codes if grouping else np.zeros(len(times), np.intp)
        noise = _read_sigma(sigma, columns, [name for name in states if name in values], len(times))
        kept = np.flatnonzero(~np.isnan(times))
        rows = kept[np.lexsort((times[kept], codes[kept]))]
        labels = grouping.labels if grouping else ()
        if len(np.unique(codes[rows])) < max(len(labels), 1):
            raise InputError(
                f"Column {time!r} has no value{' in one of the groups' if labels else ''}. Fill it in."
            )
        firsts = rows[np.flatnonzero(np.diff(codes[rows], prepend=-1))]
        given = _read_initial(initial, [time, *states], columns, labels, firsts, origin)
        starts = np.where(np.isnan(starts := given.pop(time, times[firsts])), times[firsts], starts)
        if (starts > times[firsts]).any():
            raise InputError(f"initial gives a {time!r} after the first row. Drop the earlier rows.")
        # An earlier start becomes an empty row, which the index -1 selects from the extended columns.
        is_added = starts < times[firsts]
        positions = np.searchsorted(codes[rows], np.flatnonzero(is_added))
        times, codes = (
            np.insert(times[rows], positions, starts[is_added]),
            np.insert(codes[rows], positions, np.flatnonzero(is_added)),
        )
        rows = np.insert(rows, positions, -1)
        values, noise = (
            {name: np.append(one, np.nan)[rows] for name, one in each.items()} for each in (values, noise)
        )
        series = cls(
            time,
            times,
            codes,
            {name: values[name] for name in states if name in values},
            {name: _interpolate_gaps(name, values[name], times, codes) for name in inputs},
            given,
            noise,
            rows,
            grouping.name if grouping else None,
            labels,
            origin,
        )
        series._check_observations()
        return series

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def experiments(self) -> Indices:
        """The first row of each experiment, and the one after its last."""
        edges = np.append(np.flatnonzero(np.diff(self.codes, prepend=-1)), len(self))
        return np.column_stack([edges[:-1], edges[1:]])

    @cached_property
    def duration(self) -> float:
        """Of the longest experiment."""
        return float((self.times[self.experiments[:, 1] - 1] - self.times[self.experiments[:, 0]]).max())

    @cached_property
    def input_matrix(self) -> Floats:
        return np.array(list(self.inputs.values())).reshape(len(self.inputs), len(self))

    @cached_property
    def observation_count(self) -> int:
        return sum(int(np.count_nonzero(~np.isnan(values))) for values in self.observations.values())

    def select_initial(self, states: Collection[str]) -> TimeSeries:
        """Return the series with the given initial values of `states` alone."""
        return replace(self, initial={name: one for name, one in self.initial.items() if name in states})

    def _check_observations(self) -> None:
        for name, values in self.observations.items():
            if np.isnan(values).all():
                raise InputError(f"Column {name!r} is empty. To leave the state unobserved, drop the column.")
        if not self.duration:
            raise InputError(
                f"Column {self.time_name!r} has one value in each experiment. A differential equation needs"
                f" at least {MIN_TIME_COUNT} different times."
            )


def read_times(column: Any, name: str, origin: str | None = None) -> tuple[Floats, str | None]:
    """Return numbers as they are, durations in days, and dates in days from `origin` or else the earliest."""
    cells = np.atleast_1d(to_array(column))
    filled = [cell for cell in cells[:20].tolist() if not is_empty_cell(cell)]
    if cells.dtype.kind == "m":
        return cells / np.timedelta64(1, "D"), None
    if cells.dtype.kind != "M" and (not filled or not all(math.isnan(to_float(cell)) for cell in filled)):
        return to_finite_floats(column, name, True), None
    try:
        dates = pandas.to_datetime(cells, format="ISO8601", utc=True)
    except ValueError, TypeError:
        raise InputError(
            f"Column {name!r} holds neither numbers nor dates such as 2024-01-31. Write it so."
        ) from None
    start = dates.min() if origin is None else pandas.Timestamp(origin)
    return np.asarray((dates - start) / pandas.Timedelta(days=1), float), start.isoformat()


def list_numeric_columns(table: Any, excluded: Collection[str]) -> list[str]:
    columns = get_named_columns(table)
    return [name for name, column in columns.items() if name not in excluded and not is_categorical(column)]


def _read_groups(groups: Any, columns: Mapping[str, Any], row_count: int) -> Groups | None:
    if groups is None:
        return None
    available = dict(columns)
    groups, names = merge_group_columns(groups, available)
    if not isinstance(groups, str):
        return Groups.from_labels(get_column_name(groups) or "group", groups, row_count)
    if groups not in available:
        raise make_unknown_name_error("column", groups, columns)
    return Groups.from_labels(groups, available[groups], row_count, names)


def _read_sigma(
    sigma: Any, columns: Mapping[str, Any], states: Sequence[str], row_count: int
) -> dict[str, Floats]:
    if sigma is None:
        return {}
    by_state = sigma if isinstance(sigma, Mapping) else dict.fromkeys(states, sigma)
    if by_state.keys() != set(states):
        raise InputError(
            f"sigma takes one value, or a dict with every observed state: {', '.join(map(repr, states))}."
        )
    values = {name: columns.get(one, one) if isinstance(one, str) else one for name, one in by_state.items()}
    return {name: validate_row_values("sigma", values[name], name, row_count, True) for name in states}


def _read_initial(
    initial: Any,
    names: Sequence[str],
    columns: Mapping[str, Any],
    labels: Sequence[str],
    firsts: Indices,
    origin: str | None,
) -> dict[str, Floats]:
    """Each value is a number, a column whose first row in each experiment gives it, or a dict by label."""
    if initial is not None and not isinstance(initial, Mapping):
        raise InputError(f"initial takes a dict by state, such as {{{names[1]!r}: 1.0}}.")
    given = {}
    for name, value in (initial or {}).items():
        if name not in names:
            raise make_unknown_name_error("state", name, names)
        if isinstance(value, Mapping):
            by_label = {str(label): one for label, one in value.items()}
            for label in by_label.keys() - set(labels):
                raise make_unknown_name_error("group", label, labels)
            cells = [by_label.get(label) for label in labels]
        elif isinstance(value, str) and value in columns:
            cells = to_array(columns[value], dtype=object)[firsts].tolist()
        else:
            cells = [value] * len(firsts)
        title = f"initial[{name!r}]"
        given[name] = (
            read_times(cells, title, origin)[0] if name == names[0] else to_finite_floats(cells, title, True)
        )
    return given


def _interpolate_gaps(name: str, values: Floats, times: Floats, codes: Indices) -> Floats:
    filled = values.copy()
    for code in range(codes[-1] + 1):
        is_gap, is_known = (codes == code) & np.isnan(values), (codes == code) & ~np.isnan(values)
        if not is_known.any():
            raise InputError(f"The input {name!r} is empty throughout an experiment. Fill it in.")
        filled[is_gap] = np.interp(times[is_gap], times[is_known], values[is_known])
    return filled
