"""Search for the equations that explain one column by the others."""

import re
from argparse import ArgumentParser, Namespace

from probgram.cli.engine import add_engine_arguments, run_engine
from probgram.cli.output import add_output_arguments
from probgram.cli.table import read_input_columns
from probgram.runtime.clock import Clock
lazy from probgram.api import search
lazy from probgram.storage import load


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser)
    parser.add_argument("--device", default="cpu", metavar="NAME", help="cpu (default) or gpu")
    add = parser.add_argument_group("prior knowledge").add_argument
    add(
        "--include",
        action="append",
        metavar="FORMULA",
        help='score your own formula too, or with a prior probability as in "a*x: 0.3"; may be repeated',
    )
    add("--template", metavar="FORMULA", help='search only for the hole in a formula such as "m*?(v, c)"')
    add("--resume", metavar="RUN", help="resume a run that --save wrote")
    add_output_arguments(parser)


def run_command(options: Namespace) -> None:
    clock = Clock(options.max_time)
    columns = read_input_columns(options)
    extra = {name: getattr(options, name) for name in ("template", "device")}
    extra["include"] = dict(map(_split_probability, options.include or ()))
    run_engine(search, clock, columns, options, resume=options.resume and load(options.resume), **extra)


def _split_probability(text: str) -> tuple[str, float | None]:
    match = re.fullmatch(r"(.*):\s*(\d*\.?\d+(?:[eE]-\d+)?)\s*", text, re.DOTALL)
    return (match[1], float(match[2])) if match else (text, None)
