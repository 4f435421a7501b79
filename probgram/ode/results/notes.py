"""What a user should know about the fit of a system."""

import math
from collections.abc import Collection, Iterator

from probgram.data.naming import index_by_short_name
from probgram.export.messages import join_words
from probgram.expression.printing import quote_name
from probgram.ode.results.fitted_system import FittedSystem
from probgram.results.fit_notes import find_similar_column


def describe_fit(system: FittedSystem, columns: Collection[str]) -> Iterator[str]:
    """`columns` are all those of the user's table."""
    if system.segment_count > 1:
        where = "An experiment is" if system.series.labels else "The series is"
        yield (
            f"{where} fitted in {system.segment_count} segments, each from a fitted start, since no single"
            " trajectory was found to follow it. The system may be chaotic, disturbed or incomplete."
        )
    constants = system.constants
    if bounded := [name for name, one in constants.items() if one.value in system.bounds.get(name, ())]:
        yield f"At a bound: {join_words(bounded)}. The intervals are one-sided there."
    if not system.uncertainty.degrees_of_freedom:
        yield "The fitted values are as many as the observations, so nothing tests the system."
    elif undetermined := _list_undetermined_names(system):
        yield f"The data do not determine {join_words(undetermined)}: other values fit equally well."
    yield from _describe_likely_typos(system, columns)


def _list_undetermined_names(system: FittedSystem) -> list[str]:
    names = [quote_name(name) for name, one in system.constants.items() if one.error == math.inf]
    return names + [
        f"the initial {name}"
        for name in system.states
        if any(estimates[name].error == math.inf for estimates in system.initial_by_experiment)
    ]


def _describe_likely_typos(system: FittedSystem, columns: Collection[str]) -> Iterator[str]:
    series = system.series
    used = {series.time_name, series.group_name, *system.states, *system.input_names}
    unused = index_by_short_name(name for name in columns if name not in used)
    for name in system.constants:
        if column := find_similar_column(name, unused):
            yield f"{name!r} was fitted as a constant. Did you mean the column {column!r}?"
    for name in system.equations:
        if name not in series.observations and (column := find_similar_column(name, unused)):
            yield f"{name!r} was taken as an unobserved state. Did you mean the column {column!r}?"
