"""Predict new rows from a saved result, and print them as CSV."""

import math
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

lazy import pandas as pd

from probgram.cli.table import add_file_arguments, read_input_table
lazy from probgram.data.spreadsheet_output import write_csv
lazy from probgram.ode.results.fitted_system import FittedSystem, SystemDistribution, get_best_system
lazy from probgram.ode.results.simulation import predict_rows
lazy from probgram.results.equation import Equation
lazy from probgram.results.multi_target import MultiTargetResult
lazy from probgram.results.posterior import Posterior
lazy from probgram.storage import load


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("result", help="a file from --save")
    add_file_arguments(parser)
    parser.add_argument(
        "--level", type=float, default=0.9, metavar="P", help="the interval's probability (default: 0.9)"
    )


def run_command(options: Namespace) -> None:
    result = load(options.result)
    file = read_input_table(options)
    table = pd.DataFrame({name: file.get_verbatim_column(name) for name in file.values})
    if isinstance(result, MultiTargetResult):
        frames = [
            _predict_rows(each, file.values, table, options.level).add_prefix(f"{target}_")
            for target, each in result.items()
        ]
    elif isinstance(result, FittedSystem | SystemDistribution):
        frames = [_predict_states(get_best_system(result), file.values, table, options.level)]
    else:
        frames = [_predict_rows(result, file.values, table, options.level)]
    predictions = pd.concat(frames, axis=1)
    while not table.columns.intersection(predictions.columns).empty:
        predictions = predictions.add_prefix("new_")
    write_csv(table.join(predictions), sys.stdout)


def _predict_rows(result: Any, rows: pd.DataFrame, table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Predict `rows`, with the group labels as `table` spells them, and report undefined rows."""
    equation = result.best if isinstance(result, Posterior) else result
    groups = equation.evidence.data.groups if isinstance(equation, Equation) else None
    if groups:
        rows = rows.assign(**{name: table[name] for name in groups.column_names if name in table})
    return _report_undefined_rows(pd.DataFrame(_compute_predictions(result, rows, level)))


def _predict_states(
    system: FittedSystem, rows: pd.DataFrame, table: pd.DataFrame, level: float
) -> pd.DataFrame:
    """Predict each state at the times of `rows`, with the group labels as `table` spells them."""
    predicted, low, high = predict_rows(system, rows, table, level)
    columns = {
        f"{name}_{suffix}": values[:, index]
        for index, name in enumerate(system.states)
        for suffix, values in {"predicted": predicted, "low": low, "high": high}.items()
    }
    return _report_undefined_rows(pd.DataFrame(columns))


def _report_undefined_rows(predictions: pd.DataFrame) -> pd.DataFrame:
    predictions = predictions.replace([math.inf, -math.inf], math.nan)
    undefined_rows = predictions.index[predictions.iloc[:, 0].isna()] + 1
    if len(undefined_rows):
        print(
            f"probgram: no value on {len(undefined_rows)} of the rows, first row {undefined_rows[0]}:"
            " the equation is undefined there.",
            file=sys.stderr,
        )
    return predictions


def _compute_predictions(result: Any, table: pd.DataFrame, level: float) -> dict[str, Any]:
    columns = {"predicted": result.predict(table)}
    if hasattr(result, "interval"):
        columns["low"], columns["high"] = result.interval(table, level)
    elif result.classes is not None:
        probabilities = result.predict_proba(table)
        columns |= {f"P({label})": probabilities[:, index] for index, label in enumerate(result.classes)}
    return columns
