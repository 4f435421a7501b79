"""What the engines' commands share: their options, and the steps from a table to a printed result."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from probgram.cli.options import add_config_arguments, get_config_values, parse_model_options
from probgram.cli.quantities import check_quantity_names
from probgram.cli.table import add_table_arguments
from probgram.cli.targets import output_targets
from probgram.config import GrammarConfig, ModelConfig, RunConfig
from probgram.runtime.clock import Clock
from probgram.runtime.errors import InputError
lazy from probgram.data.roles import ColumnSelection
lazy from probgram.grammar.grammar import Grammar
lazy from probgram.results.posterior import Posterior
lazy from probgram.runtime.pool import close_pools

OUTPUT_SECONDS = 0.3  # reserved to diagnose and print the result, and for Python to exit
OUTPUT_SECONDS_PER_ROW = 1e-6  # added to that for each row


def add_engine_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser)
    add_config_arguments(parser, "the model", ModelConfig)
    add = add_config_arguments(parser, "the prior", GrammarConfig)
    add("--rules", metavar="FILE", help="your own grammar, as lines such as 'E -> E + c*x | x'")
    add_define_argument(add)
    add_config_arguments(parser, "the run", RunConfig)


def add_define_argument(add: Callable[..., object]) -> None:
    add("--define", action="append", metavar="F", help='add your own function, such as "hill(u) = u/(1 + u)"')


def parse_functions(options: Namespace) -> list[str] | None:
    """Parse --functions and --define."""
    functions = None if options.functions is None else options.functions.replace(",", " ").split()
    return [*(functions or ()), *options.define] if options.define else functions


def compute_engine_max_time(clock: Clock, columns: ColumnSelection, options: Namespace) -> float | None:
    """Compute the engine's part of --max-time, which limits the whole command."""
    return options.max_time and clock.get_remaining_seconds(
        OUTPUT_SECONDS + OUTPUT_SECONDS_PER_ROW * len(columns.y)
    )


def run_engine(
    engine: Callable[..., Posterior], clock: Clock, columns: ColumnSelection, options: Namespace, **extra: Any
) -> None:
    """Run `engine` and output its result. `extra` holds the arguments that only this engine takes."""
    label_names = [name for name in columns.X if name not in columns.numeric_names]
    for target in columns.targets:
        check_quantity_names(
            options, target, columns.numeric_names, [*label_names, *filter(None, [options.groups])]
        )
    arguments = parse_model_options(columns, options) | get_config_values(options, GrammarConfig, RunConfig)
    arguments["functions"] = parse_functions(options)
    if options.rules:
        arguments["grammar"] = _read_grammar(options, columns)
    arguments["max_time"] = compute_engine_max_time(clock, columns, options)
    try:
        posterior = engine(columns.X, columns.y, **arguments | extra)
    finally:
        close_pools()  # or the command would wait for workers that are still starting
    output_targets(posterior, columns.notes, options)


def _read_grammar(options: Namespace, columns: ColumnSelection) -> Grammar:
    if options.grammar != "scientific":
        raise InputError("--rules gives the grammar. Leave out --grammar.")
    try:
        rules = Path(options.rules).expanduser().read_text(encoding="utf-8-sig")
    except OSError, UnicodeError:
        raise InputError(f"Cannot read {options.rules}. Name a text file of rules, in UTF-8.") from None
    return Grammar.from_text(rules, columns.numeric_names)
