"""Prints a command's result, and writes the requested files."""

import contextlib
import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from probgram.cli.plot import add_plot_arguments, check_plot_options, write_plot
from probgram.cli.quantities import Quantities, add_quantity_arguments, check_quantity_syntax
from probgram.runtime.errors import InputError, check_counts
from probgram.runtime.files import replace_non_finite, reserve_output
lazy from probgram.data.roles import Note
lazy from probgram.export.report import write_report
lazy from probgram.export.summary import build_json_summary, summarize_posterior
lazy from probgram.ode.results.ode_posterior import OdePosterior
lazy from probgram.ode.results.ode_system import OdeSystem
lazy from probgram.ode.results.report import write_system_report
lazy from probgram.results.equation import Equation
lazy from probgram.results.posterior import Posterior

# The options that name files, and what each file holds.
INPUT_FILES = {
    "file": "the table",
    "result": "the saved result",
    "rules": "the rules",
    "resume": "the saved result",
}
OUTPUT_FILES = {"save": "the saved result", "report": "the report", "plot": "the picture"}
EXTENSIONS = {"report": (".html", ".htm", ""), "plot": (".png", ".svg", ".pdf")}

type Result = Posterior | Equation | OdePosterior | OdeSystem


def add_output_arguments(parser: ArgumentParser, has_top: bool = True, has_solve: bool = True) -> None:
    add = parser.add_argument_group("output").add_argument
    if has_top:
        add("--top", type=int, default=5, metavar="N", help="how many equations to list (default: 5)")
    add("--json", action="store_true", help="print one JSON object instead of text")
    add("--save", metavar="FILE", help="save the result as JSON, for the predict and report commands")
    add("--report", metavar="FILE", help="write the result as one HTML page")
    add_plot_arguments(add)
    add_quantity_arguments(parser, has_solve)


def check_output_options(options: Namespace) -> None:
    """Reject, before the run, an output file that cannot be written or that would overwrite another file."""
    if "top" in options:
        check_counts(top=options.top)
    check_plot_options(options)
    check_quantity_syntax(options)
    names = {option: getattr(options, option, None) for option in INPUT_FILES | OUTPUT_FILES}
    paths = {option: os.path.expanduser(name) for option, name in names.items() if name is not None}
    options_in_use = [option for option in INPUT_FILES if option in paths and os.path.exists(paths[option])]
    with contextlib.ExitStack() as reservations:
        for option in filter(paths.__contains__, OUTPUT_FILES):
            name = getattr(options, option)
            reservations.enter_context(reserve_output(name))
            for other in options_in_use:
                if (other, option) != ("resume", "save") and os.path.samefile(paths[other], paths[option]):
                    content = (INPUT_FILES | OUTPUT_FILES)[other]
                    raise InputError(f"Writing {name} would overwrite {content}. Choose another name.")
            if option in EXTENSIONS and os.path.splitext(name)[1].lower() not in EXTENSIONS[option]:
                allowed = " or ".join(filter(None, EXTENSIONS[option]))
                raise InputError(f"Give {OUTPUT_FILES[option]} a name that ends in {allowed}, not {name!r}.")
            options_in_use.append(option)


def output_posterior(posterior: Posterior, notes: Sequence[Note], options: Namespace) -> None:
    """Print `posterior` and write the requested files. `notes` say how the table was read."""
    summarize = build_json_summary if options.json else summarize_posterior
    output_result(posterior, lambda: summarize(posterior, options.top), notes, options)


def output_result(
    result: Result,
    summarize: Callable[[], str | Mapping[str, Any]],
    notes: Sequence[Note],
    options: Namespace,
) -> None:
    """Print the summary and the requested quantities, and write the files. A quantity's error comes last."""
    quantities = Quantities()
    try:
        quantities = Quantities.from_result(result, options)
        if summary := quantities.add_to_summary(summarize()):
            print_result(summary, notes)
    finally:  # also when the output cannot be written
        write_result_files(result, notes, options, quantities)
    if quantities.errors:
        raise quantities.errors[0]


def print_result(result: str | Mapping[str, Any], notes: Sequence[Note]) -> None:
    """Print text after `notes`, or a mapping as JSON that includes them."""
    if isinstance(result, str):
        print("\n\n".join(filter(None, ["\n".join(map(str, notes)), result])), flush=True)
    else:
        document = replace_non_finite({**result, "notes": [*map(str, notes), *result.get("notes", ())]})
        print(json.dumps(document, indent=2, allow_nan=False), flush=True)


def write_result_files(
    result: Result, notes: Sequence[Note], options: Namespace, quantities: Quantities
) -> None:
    """Write the files that --save, --report and --plot name."""
    if options.save:
        result.save(options.save)
    if options.report:
        write: Any = write_report if isinstance(result, Posterior | Equation) else write_system_report
        write(result, options.report, [note.fact for note in notes], quantities.estimates)
    write_plot(result, options, quantities.solved)
