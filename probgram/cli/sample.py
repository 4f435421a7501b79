"""Draw equations from their posterior by Markov chain Monte Carlo."""

from argparse import ArgumentParser, Namespace

from probgram.cli.engine import add_engine_arguments, run_engine
from probgram.cli.output import add_output_arguments
from probgram.cli.table import read_input_columns
from probgram.runtime.clock import Clock
lazy from probgram.api import sample


def add_arguments(parser: ArgumentParser) -> None:
    add_engine_arguments(parser)
    add = parser.add_argument_group("the chains").add_argument
    add("--draws", type=int, default=2000, metavar="N", help="draws from each chain (default: 2000)")
    add("--chains", type=int, default=4, metavar="N", help="how many chains (default: 4)")
    add_output_arguments(parser)


def run_command(options: Namespace) -> None:
    clock = Clock(options.max_time)
    columns = read_input_columns(options)
    run_engine(sample, clock, columns, options, draws=options.draws, chains=options.chains)
