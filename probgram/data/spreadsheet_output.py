"""Writes CSV files, cell text and cell references for spreadsheets."""

import csv
from typing import Any, TextIO

lazy import pandas as pd

from probgram.data.numerals import PLAIN_NUMERAL


def write_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Write `table` with full precision, empty cells for missing values, and text escaped."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape_cell_text, table.columns))
    writer.writerows(zip(*(_format_cells(column) for _, column in table.items()), strict=True))


def _format_cells(column: pd.Series) -> list[Any]:
    cells = column.astype(object).where(column.notna(), "").tolist()
    if column.dtype.kind in "biuf":
        return cells
    return [
        escape_cell_text(c) if isinstance(c, str) and not PLAIN_NUMERAL.fullmatch(c) else c for c in cells
    ]


def escape_cell_text(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would otherwise evaluate it as a formula."""
    return "'" + text if text.lstrip(' "').startswith(("=", "+", "-", "@", "\t", "\r")) else text


def format_column_letters(index: int) -> str:
    """Return A, B, ..., Z, AA, ... for the zero-based column `index`."""
    return (format_column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
