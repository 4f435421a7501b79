"""From the user's arguments to scored systems: the steps that the ODE functions share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from probgram.config import GrammarConfig, RunConfig
from probgram.data.columns import get_named_columns
from probgram.data.groups import list_group_columns
from probgram.expression.constructors import make_sum
from probgram.expression.parameters import erase_parameter_names, get_named_parameters
from probgram.grammar.grammar import resolve_grammar
from probgram.inference.result import Termination
from probgram.inference.user_formulas import read_hints
from probgram.ode.candidates import SystemCandidate
from probgram.ode.initialization import describe_other_optimum, find_best_fits
from probgram.ode.noise import list_noise_models
from probgram.ode.noise_kinds import fit_each_noise
from probgram.ode.prior import SystemPrior
from probgram.ode.search import load_ode_kernels, search_systems
from probgram.ode.series import TimeSeries, list_numeric_columns
from probgram.ode.shooting import FINAL, Shooting
from probgram.ode.smoothing import Reference
from probgram.ode.system import System, build_system, list_states, parse_right_sides, split_equations
from probgram.runtime.clock import Clock
from probgram.runtime.deadline import Deadline
from probgram.runtime.errors import InputError, check_counts, make_unknown_name_error

MAX_ORDER = 3
MIN_SEARCH_ROWS = 5  # observations of each searched state


@dataclass(frozen=True, eq=False)
class SeriesOptions:
    """How a table is read as a time series, and what is known of its noise and its start."""

    time: str
    groups: Any = None
    initial: Mapping[str, Any] | None = None
    sigma: Any = None
    noise: str = "auto"

    def read_series(self, table: Any, states: Sequence[str], inputs: Sequence[str]) -> TimeSeries:
        return TimeSeries.from_user_input(
            table, self.time, states, inputs, self.groups, self.initial, self.sigma
        )


@dataclass(frozen=True, eq=False)
class ScoredSystems:
    series: TimeSeries
    candidates: list[SystemCandidate]  # the best first; every parameter is named
    bounds: Mapping[str, tuple[float, float]]
    notes: tuple[str, ...] = ()
    is_searched: bool = False
    has_converged: bool = True
    termination: Termination = Termination.COMPLETED


def score_user_systems(
    systems: Sequence[Any], table: Any, options: SeriesOptions, start: Any, bounds: Any, run: RunConfig
) -> ScoredSystems:
    """Fit each of `systems`, which are equally probable beforehand and must observe the same columns."""
    clock, columns = Clock(run.max_time), get_named_columns(table)
    parsed = [_parse_system(equations, columns, options.time) for equations in systems]
    parsed = list({(system.states, system.key): system for system in parsed}.values())
    if len({frozenset(system.states).intersection(columns) for system in parsed}) > 1:
        raise InputError(
            "The systems explain different columns, so they cannot be compared."
            " Give each the same observed states."
        )
    formulas = [formula for system in parsed for formula in system.formulas]
    given, limits = _read_hints(formulas, start, bounds)
    all_states = list(dict.fromkeys(name for system in parsed for name in system.states))
    inputs = [
        name
        for name in columns
        if name not in (*all_states, options.time) and any(name in f.variables for f in formulas)
    ]
    series = options.read_series(table, all_states, inputs)
    candidates, notes = [], []
    with clock.start_run(partial(load_ode_kernels, False), run.progress) as deadline:
        for index, system in enumerate(parsed):
            system = System(system.states, system.formulas, (*system.states, options.time, *inputs))
            title = "The system" if len(parsed) == 1 else f"System {index + 1}"
            candidate, note = _fit_user_system(
                series,
                system,
                options.noise,
                given,
                limits,
                deadline.take_fraction(1 / (len(parsed) - index)),
            )
            if not candidate:
                notes.append(f"{title} {note}")
                continue
            candidates.append(candidate)
            notes += [note if len(parsed) == 1 else f"{title}: {note}"] if note else []
        was_cut_short = deadline.shared_state.has_truncated_work
    if not candidates:
        raise InputError(notes[0])
    scored = [SystemCandidate(one.fit, -math.log(len(candidates))) for one in candidates]
    scored.sort(key=lambda one: -one.score)
    return ScoredSystems(
        series,
        scored,
        limits,
        tuple(notes),
        has_converged=not was_cut_short,
        termination=Termination.from_deadline(deadline, was_cut_short),
    )


def _parse_system(equations: Any, columns: Mapping[str, Any], time: str) -> System:
    by_state = split_equations(equations)
    orders = {name: order for name, (order, _) in by_state.items()}
    _check_orders(orders)
    formulas = parse_right_sides(by_state, [*list_states(orders), *columns])
    return build_system(orders, formulas, [time])


def _check_orders(orders: Mapping[str, Any]) -> None:
    for name, order in orders.items():
        if not (isinstance(order, Integral) and 1 <= int(order) <= MAX_ORDER):
            raise InputError(
                f"The order of the equation for {name!r} must be 1 to {MAX_ORDER}, not {order!r}."
            )


def _read_hints(
    formulas: Sequence[Any], start: Any, bounds: Any
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    given: dict[str, float] = {}
    limits: dict[str, tuple[float, float]] = {}
    for formula, hints in zip(formulas, read_hints(formulas, start, bounds), strict=True):
        for name, value, (low, high) in zip(
            get_named_parameters(formula), hints.start.tolist(), hints.bounds.T.tolist(), strict=True
        ):
            given |= {} if math.isnan(value) else {name: value}
            limits |= {name: (low, high)} if math.isfinite(low) or math.isfinite(high) else {}
    return given, limits


def _fit_user_system(
    series: TimeSeries,
    system: System,
    noise: str,
    start: Mapping[str, float],
    bounds: Mapping[str, tuple[float, float]],
    deadline: Deadline,
) -> tuple[SystemCandidate | None, str | None]:
    """Return the fitted system and any note on it, or None and the end of a sentence that says why."""
    series = series.select_initial(system.states)
    models = list_noise_models(noise, series, system.states)
    shooting = Shooting(series, system.states, models[0].make_surrogate(), bounds=bounds)
    count = len(system.parameters) + int(np.isnan(shooting.given_starts).sum())
    if count > series.observation_count:
        return None, (
            f"has {count} constants and initial values, but there are only {series.observation_count}"
            " observations. Give initial values, or more rows."
        )
    reference = Reference.from_splines(series, system.states)
    fits = find_best_fits(shooting, system, reference, start, deadline)
    if not (fits and (final := fit_each_noise(shooting, fits[0], models, FINAL, deadline))):
        return None, (
            "blows up or is undefined within the times, for all the constants that were tried."
            " Check it, or give start values."
        )
    return SystemCandidate(final, 0.0), describe_other_optimum(fits)


def search_table(
    table: Any,
    options: SeriesOptions,
    states: Iterable[str] | None,
    inputs: Iterable[str] | None,
    known: Any,
    order: Any,
    grammar: GrammarConfig,
    run: RunConfig,
) -> ScoredSystems:
    """Search for the equations of `states` that are not `known`."""
    clock, columns, time = Clock(run.max_time), get_named_columns(table), options.time
    inputs = _list_names(inputs or ())
    by_state = split_equations(known) if known else {}
    if states is None:
        labels = list_group_columns(options.groups, columns) if options.groups is not None else []
        named = [
            one
            for one in (*_list_values(options.sigma), *_list_values(options.initial))
            if isinstance(one, str)
        ]
        states = list_numeric_columns(table, [time, *inputs, *labels, *named])
    searched = [name for name in _list_names(states) if name not in by_state]
    for name in searched:
        if name not in columns:
            raise make_unknown_name_error("column", name, columns)
    if not searched:
        raise InputError(
            "No state is left to search for. Name one with states=, or fit the known system with fit_ode."
        )
    for name in order.keys() - set(searched) if isinstance(order, Mapping) else ():
        raise make_unknown_name_error("searched state", name, searched)
    orders = {
        name: by_state[name][0]
        if name in by_state
        else order.get(name, 1)
        if isinstance(order, Mapping)
        else order
        for name in dict.fromkeys([*_list_names(states), *by_state])
    }
    _check_orders(orders)
    all_states = list_states(orders)
    formulas = parse_right_sides(by_state, [*all_states, *columns])
    used = [
        name
        for name in columns
        if name not in all_states and any(name in one.variables for one in formulas.values())
    ]
    measured = [name for name in dict.fromkeys([*inputs, *used]) if name != time]
    series = options.read_series(table, all_states, measured)
    for name in searched:
        if (count := int(np.count_nonzero(~np.isnan(series.observations[name])))) < MIN_SEARCH_ROWS:
            raise InputError(
                f"Column {name!r} has {count} values. A search needs at least {MIN_SEARCH_ROWS}."
            )
    if grammar.max_size is not None:
        check_counts(max_size=grammar.max_size)
    template = build_system(orders, dict.fromkeys(searched, make_sum([])) | formulas, [time, *measured])
    indices = tuple(all_states.index(name) + orders[name] - 1 for name in searched)
    prior = SystemPrior(
        resolve_grammar(grammar.grammar, [*all_states, *inputs], grammar.functions),
        indices,
        grammar.max_size,
        tuple(term for one in formulas.values() for term in erase_parameter_names(one).terms),
    )
    if not prior.grammar.has_closed_form_prior:
        raise InputError(
            "search_ode cannot follow a grammar read from text. Restrict it with functions= and max_size=."
        )
    models = list_noise_models(options.noise, series, all_states)
    with clock.start_run(load_ode_kernels, run.progress) as deadline:
        result = search_systems(
            Shooting(series, all_states, models[0]), models, template, prior, run, deadline
        )
    return ScoredSystems(
        series,
        result.candidates,
        {},
        (),
        True,
        result.has_converged,
        Termination.from_deadline(deadline, deadline.shared_state.has_truncated_work),
    )


def _list_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _list_values(option: Any) -> list[Any]:
    return list(option.values()) if isinstance(option, Mapping) else [option]
