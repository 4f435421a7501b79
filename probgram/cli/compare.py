"""Fit several of your own formulas, and compute their relative probabilities."""

from argparse import ArgumentParser, Namespace

from probgram.cli.fit import add_fitting_arguments, compare_formulas
from probgram.cli.output import add_output_arguments
from probgram.cli.targets import output_targets


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("formulas", nargs="+", metavar="formula", help='such as "a*S" "Vmax*S/(Km + S)"')
    add_fitting_arguments(parser)
    add_output_arguments(parser)


def run_command(options: Namespace) -> None:
    output_targets(*compare_formulas(options.formulas, options), options)
