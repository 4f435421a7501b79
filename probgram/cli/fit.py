"""Fit your own formula, such as "Vmax*S/(Km + S)". A name that is no column is a constant."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from probgram.cli.options import add_config_arguments, parse_assignments, parse_model_options
from probgram.cli.output import add_output_arguments, output_result
from probgram.cli.table import add_table_arguments, read_input_table, select_columns
from probgram.cli.targets import output_targets
from probgram.config import ModelConfig
from probgram.runtime.errors import InputError
lazy from probgram.api import compare
lazy from probgram.data.roles import Note, split_column_names
lazy from probgram.export.summary import build_json_summary
lazy from probgram.expression.parser import split_equation
lazy from probgram.inference.user_formulas import find_formula_inputs
lazy from probgram.results.posterior import Posterior
lazy from probgram.runtime.compilation import watch_compilation


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("formula", help='with or without its left side: "v = Vmax*S/(Km + S)"')
    add_fitting_arguments(parser)
    add_output_arguments(parser, has_top=False)


def add_fitting_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser)
    add_hint_arguments(add_config_arguments(parser, "the model", ModelConfig))


def add_hint_arguments(add: Callable[..., object]) -> None:
    add("--start", action="append", metavar="C=V,...", help="values to start from, such as Km=0.5")
    add("--bounds", action="append", metavar="C=LOW:HIGH,...", help="limits, such as Km=0:10 or Km=0:")


def run_command(options: Namespace) -> None:
    output_targets(*compare_formulas([options.formula], options), options, _output_equation, saves_best=True)


def _output_equation(posterior: Posterior, notes: Sequence[Note], options: Namespace) -> None:
    summarize = partial(build_json_summary, posterior) if options.json else posterior.best.summary
    output_result(posterior.best, summarize, notes, options)


def compare_formulas(texts: Sequence[str], options: Namespace) -> tuple[Posterior, Sequence[Note]]:
    """Return the posterior over the formulas in `texts`, and the notes on how the table was read."""
    file = read_input_table(options)
    table = file.values
    left_sides = [
        left for left, _ in map(split_equation, texts) if left is not None and (left in table or left != "y")
    ]
    target = options.target or next(iter(left_sides), None)
    if options.inputs is None:
        selection = find_formula_inputs(texts, [name for name in table if name != target], target)
        used = {*(selection.numeric_names or ()), *(indicator.column for indicator in selection.indicators)}
        inputs = [name for name in table if name in used]
    else:
        inputs = split_column_names(options.inputs, table)
    columns = select_columns(file, options, target, inputs)
    X = (
        columns.X.join(columns.unused) if options.inputs is None else columns.X
    )  # a typo may mean an unused one
    hints = parse_hints(options)
    with watch_compilation(announce=True):
        model_options = parse_model_options(columns, options, table)
        posterior = compare(texts, X, columns.y, **hints, **model_options)
    return posterior, columns.notes


def parse_hints(options: Namespace) -> dict[str, Any]:
    """Parse --start and --bounds."""
    bounds = {
        name: _parse_bounds(name, text)
        for name, text in parse_assignments(options.bounds, "--bounds").items()
    }
    return {"start": parse_assignments(options.start, "--start"), "bounds": bounds}


def _parse_bounds(name: str, text: str) -> tuple[Any, ...]:
    if text.count(":") != 1:
        raise InputError(f"Give the bounds of {name!r} as LOW:HIGH, such as {name}=0:10 or {name}=0:")
    return tuple(bound.strip() or None for bound in text.split(":"))
