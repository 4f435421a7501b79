"""Write a saved result as one HTML page, or as a figure."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from probgram.cli.output import output_result
from probgram.cli.plot import add_plot_arguments, write_plot
from probgram.cli.quantities import add_quantity_arguments
from probgram.cli.targets import output_targets
from probgram.runtime.errors import InputError
lazy from probgram.data.roles import Note
lazy from probgram.polynomial.model import PolynomialModel
lazy from probgram.storage import load


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("result", help="a file from --save")
    parser.add_argument("report", metavar="page", nargs="?", help="the HTML file to write")
    add_plot_arguments(parser.add_argument_group("output").add_argument)
    add_quantity_arguments(parser)
    parser.set_defaults(save=None, json=False)


def run_command(options: Namespace) -> None:
    has_quantities = options.derive or options.solve
    if not (options.report or options.plot or has_quantities):
        raise InputError("Name the HTML file to write, or give --plot, --derive or --solve.")
    result = load(options.result)
    if not isinstance(result, PolynomialModel):
        output_targets(result, (), options, _output_quantities)
        return
    if has_quantities:
        raise InputError("--derive and --solve need an equation, not a polynomial model. Leave them out.")
    if options.report:
        result.report(options.report)
    write_plot(result, options)


def _output_quantities(result: Any, notes: Sequence[Note], options: Namespace) -> None:
    output_result(result, lambda: "", notes, options)
