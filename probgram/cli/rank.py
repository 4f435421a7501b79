"""Compute the exact probability of every formula up to a size."""

from argparse import ArgumentParser, Namespace
from typing import Any

from probgram.cli.engine import add_engine_arguments, run_engine
from probgram.cli.output import add_output_arguments
from probgram.cli.table import read_input_columns
from probgram.runtime.clock import Clock
lazy from probgram.api import rank
lazy from probgram.fitting.thesis_score import ThesisScore


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser)
    add = parser.add_argument_group("the space (with no bound, the 50,000 simplest formulas)").add_argument
    add("--max-depth", type=int, metavar="N", help="the deepest derivation")
    add("--count", type=int, metavar="N", help="this many formulas, simplest first")
    add("--prune", action="store_true", help="drop formulas that cannot reach --top: quicker on many rows")
    add = parser.add_argument_group("the thesis's score, in place of the evidence").add_argument
    add("--thesis-sigma", type=float, metavar="S", help="the fixed noise level, for quantities")
    add("--thesis-b", type=float, metavar="B", help="the cost of a mismatch, for labels -1 and 1")
    add("--prior-weight", type=float, metavar="W", help="the power of the prior (default: 1)")
    add("--likelihood-weight", type=float, metavar="W", help="the power of the likelihood (default: 1)")
    add_output_arguments(parser)


def run_command(options: Namespace) -> None:
    clock = Clock(options.max_time)
    columns = read_input_columns(options)
    extra: dict[str, Any] = {
        "max_depth": options.max_depth,
        "count": options.count,
        "top": options.top if options.prune else None,
        "evidence": _make_thesis_score(options),
    }
    run_engine(rank, clock, columns, options, **extra)


def _make_thesis_score(options: Namespace) -> ThesisScore | None:
    settings = {"sigma": options.thesis_sigma, "b": options.thesis_b}
    settings |= {name: getattr(options, name) for name in ("prior_weight", "likelihood_weight")}
    given = {name: value for name, value in settings.items() if value is not None}
    return ThesisScore(**given) if given else None
