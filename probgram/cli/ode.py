"""Search for the differential equations of a time series, or fit and compare your own."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from probgram.cli.engine import OUTPUT_SECONDS, add_define_argument, parse_functions
from probgram.cli.fit import add_hint_arguments, parse_hints
from probgram.cli.options import add_config_arguments, get_config_values, parse_assignments
from probgram.cli.output import add_output_arguments, output_result
from probgram.cli.table import add_file_arguments, read_input_table
from probgram.config import GrammarConfig, RunConfig, SeriesConfig
from probgram.runtime.clock import Clock
from probgram.runtime.errors import InputError
lazy from probgram.data.roles import Note, split_column_names
lazy from probgram.data.series_roles import SeriesColumns, assign_series_roles
lazy from probgram.ode.api import compare_ode, fit_ode, search_ode
lazy from probgram.ode.results.summary import build_json_summary, summarize_result
lazy from probgram.runtime.pool import close_pools

SEARCH_OPTIONS = dict.fromkeys(["states", "inputs", "known", "order", "define"]) | {
    option.name: option.default for option in fields(GrammarConfig)
}
FIT_OPTIONS = dict.fromkeys(["start", "bounds"])


def add_arguments(parser: ArgumentParser) -> None:
    add_file_arguments(parser)
    add = add_config_arguments(parser, "the time series", SeriesConfig, ["groups"])
    add(
        "--time", required=True, metavar="C", help="the column of times: numbers, or dates such as 2024-01-31"
    )
    add(
        "--initial",
        action="append",
        metavar="STATE=V,...",
        help="known initial values, as numbers or columns, such as S=762; t=0 starts before the first row",
    )
    add(
        "--sigma",
        action="append",
        metavar="C",
        help="the known noise: one number or column, or one for each state, as in S=2,I=I_err",
    )
    add(
        "--noise",
        default="auto",
        metavar="NAME",
        help="auto (default), constant, separate, relative, mixed, robust, lognormal, poisson"
        " or negative_binomial",
    )
    add = parser.add_argument_group("your own system").add_argument
    add(
        "--equations",
        action="append",
        metavar="SYSTEM",
        help="fit a system such as \"S' = -b*S*I; I' = b*S*I - g*I\"; repeat it to compare several",
    )
    add_hint_arguments(add)
    add = parser.add_argument_group("the search for a system").add_argument
    add(
        "--states",
        metavar="C,...",
        help="the columns whose equations are sought (default: all usable others)",
    )
    add("--inputs", metavar="C,...", help="measured columns that may drive the states; the time may be one")
    add("--known", metavar="SYSTEM", help="equations that are given, as for --equations")
    add(
        "--order",
        action="append",
        metavar="N",
        help="the order of the equations (default: 1), or as in x=2,y=1",
    )
    add_define_argument(add_config_arguments(parser, "the prior", GrammarConfig))
    add_config_arguments(parser, "the run", RunConfig)
    add_output_arguments(parser, has_solve=False)


def run_command(options: Namespace) -> None:
    clock = Clock(options.max_time)
    _check_applicable_options(options)
    columns = assign_series_roles(
        read_input_table(options),
        options.time,
        options.groups,
        parse_assignments(options.initial, "--initial"),
        _parse_by_state(options.sigma, "--sigma"),
    )
    arguments = {name: getattr(columns, name) for name in ("table", "time", "groups", "initial", "sigma")}
    arguments |= {"noise": options.noise, "progress": True}
    arguments["max_time"] = options.max_time and clock.get_remaining_seconds(OUTPUT_SECONDS)
    notes: Sequence[Note] = columns.notes
    result: Any
    if not options.equations:
        result, notes = _search_table(columns, options, arguments)
    elif len(options.equations) == 1:
        result = fit_ode(options.equations[0], **arguments, **parse_hints(options))
    else:
        result = compare_ode(options.equations, **arguments, **parse_hints(options))
    summarize = partial(build_json_summary if options.json else summarize_result, result, options.top)
    output_result(result, summarize, notes, options)


def _check_applicable_options(options: Namespace) -> None:
    for name, default in (SEARCH_OPTIONS if options.equations else FIT_OPTIONS).items():
        if getattr(options, name) != default:
            if options.equations:
                raise InputError(
                    t"{name:option} applies to a search. Leave it out, or give --known for --equations."
                )
            raise InputError(t"{name:option} applies to your own system. Give --equations too.")


def _search_table(
    columns: SeriesColumns, options: Namespace, arguments: Mapping[str, Any]
) -> tuple[Any, Sequence[Note]]:
    inputs = columns.resolve_names(split_column_names(options.inputs or "", columns.table))
    states, notes = columns.select_states(options.states, inputs)
    keywords: dict[str, Any] = get_config_values(options, GrammarConfig, RunConfig) | dict(arguments)
    keywords["functions"] = parse_functions(options)
    keywords["order"] = _parse_order(_parse_by_state(options.order, "--order") or "1")
    try:
        posterior = search_ode(states=states, inputs=inputs, known=options.known, **keywords)
    finally:
        close_pools()  # or the command would wait for workers that are still starting
    return posterior, [*columns.notes, *notes]


def _parse_by_state(texts: Sequence[str] | None, flag: str) -> Any:
    """Parse a flag that has one value for all states, or assignments by state."""
    if not texts:
        return None
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else parse_assignments(texts, flag)


def _parse_order(value: str | Mapping[str, str]) -> Any:
    """A text that is no number is left for `search_ode` to reject."""
    if isinstance(value, str):
        return int(value) if value.isdecimal() else value
    return {name: _parse_order(text) for name, text in value.items()}
