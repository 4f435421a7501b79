"""Fit a tree of polynomials to a number or a class, when no short law exists."""

import sys
from argparse import ArgumentParser, Namespace

lazy import pandas as pd

from probgram.cli.engine import compute_engine_max_time
from probgram.cli.options import add_config_arguments
from probgram.cli.output import print_result
from probgram.cli.plot import write_plot
from probgram.cli.table import add_table_arguments, read_input_columns
from probgram.config import ModelConfig, RunConfig
from probgram.runtime.clock import Clock
from probgram.runtime.errors import InputError
lazy from probgram.data.labels import is_categorical
lazy from probgram.data.roles import Note
lazy from probgram.polynomial.fitting import PolynomialConfig, fit_classification_model, fit_regression_model
lazy from probgram.polynomial.model import PolynomialModel

MAX_SUGGESTED_CLASSES = 10  # an integer target with more distinct values gets no --classes hint
JSON_KEYS = ("target", "classes", "used", "nodes", "coefficients", "held_out_score", "cut_short")


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser)
    add = add_config_arguments(parser, "the model", ModelConfig, names={"sample_weight", "missing"})
    add("--classes", action="store_true", help="the target's numbers are class labels (words always are)")
    add("--method", metavar="NAME", help="grow (default), or paper for Nikolaev and Iba's evolution")
    add("--max-nodes", type=int, metavar="N", help="the most polynomials in a tree (default: 24 or more)")
    add("--ridge", type=_parse_ridge, metavar="K", help="for the method paper: 0.01 (default), 0 or bound")
    add_config_arguments(parser, "the run", RunConfig, names={"max_time", "seed"})
    output = parser.add_argument_group("output")
    add_exclusive = output.add_mutually_exclusive_group().add_argument
    add_exclusive("--json", action="store_true", help="print one JSON object instead of text")
    add_exclusive(
        "--code", choices=["python", "c", "spreadsheet"], help="print the model as code instead of text"
    )
    output.add_argument("--save", metavar="FILE", help="save the model, for `probgram predict`")
    output.add_argument("--report", metavar="FILE", help="write the model as one HTML page")
    output.add_argument("--plot", metavar="FILE", help="draw the trees in a .png, .svg or .pdf file")


def run_command(options: Namespace) -> None:
    clock = Clock(options.max_time)
    columns = read_input_columns(options, labels=True)
    if len(columns.targets) > 1:
        raise InputError("A polynomial tree has one target. Run the command once for each.")
    requested = {name: getattr(options, name) for name in ("method", "max_nodes", "ridge", "seed", "missing")}
    given = {name: value for name, value in requested.items() if value is not None}
    max_time = compute_engine_max_time(clock, columns, options)
    config = PolynomialConfig(**given, max_time=max_time, progress=True)
    notes = list(columns.notes)
    if options.classes or columns.y.dtype.kind == "b" or is_categorical(columns.y):
        model = fit_classification_model(columns.X, columns.y, config, **columns.row_options)
    else:
        model = fit_regression_model(columns.X, columns.y, config, **columns.row_options)
        notes += _suggest_classes(pd.to_numeric(columns.y, "coerce").dropna())
    try:
        _print_model(model, notes, options)
    finally:  # also when the output cannot be written
        _write_model_files(model, notes, options)


def _write_model_files(model: PolynomialModel, notes: list[Note], options: Namespace) -> None:
    if options.save:
        model.save(options.save)
    if options.report:
        model.report(options.report, [note.fact for note in notes])
    write_plot(model, options)


def _print_model(model: PolynomialModel, notes: list[Note], options: Namespace) -> None:
    if options.code:
        print(*notes, model.summary(), sep="\n", file=sys.stderr)
        print(model.code(options.code).rstrip("\n"))
    elif options.json:
        extra = {"dropped_rows": (model.dropped_rows + 1).tolist(), "text": str(model)}
        print_result({name: getattr(model, name) for name in JSON_KEYS} | extra, notes)
    else:
        print_result(str(model), notes)


def _suggest_classes(y: pd.Series) -> list[Note]:
    value_count = y.nunique()
    if 1 < value_count <= min(MAX_SUGGESTED_CLASSES, len(y) / 2) and (y % 1 == 0).all():
        return [
            Note(
                f"{y.name!r} is fitted as a number.",
                f"If its {value_count} values are labels, give --classes.",
            )
        ]
    return []


def _parse_ridge(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
