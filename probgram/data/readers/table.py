"""Reads a table file of any supported format into a DataFrame."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from probgram.data.numerals import Cell, infer_decimal_marks, parse_column, restore_numeral
from probgram.data.readers.grid import Grid
from probgram.data.readers.layout import extract_columns
from probgram.data.readers.limits import check_file_size
from probgram.data.readers.parquet import read_parquet
from probgram.data.readers.text import read_text_grid
from probgram.data.readers.workbook import read_workbook_grid
from probgram.runtime.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")


class SourceTable(NamedTuple):
    """The parsed values of a file, and the cells that they were parsed from."""

    values: pd.DataFrame
    cells: Mapping[str, Sequence[Cell]]  # empty for Parquet, whose values are typed

    def get_verbatim_column(self, name: str) -> pd.Series:
        """Return column `name` with the file's own numerals, since 007, 1.10 or a barcode may be a label."""
        column = self.values[name]
        if name not in self.cells:
            return column
        cells = list(map(restore_numeral, self.cells[name], column, strict=True))
        return pd.Series(cells, name=name, dtype=object)


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    r"""Read a CSV, TSV, whitespace-separated, Excel, OpenDocument or Parquet file.

    Titles, comments, blank rows and a row of units are skipped. No data row is dropped.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension selects the format; any unknown extension means text.
    sep : str, optional
        The separator of a text file: one character, ``"tab"`` or ``"space"``. Inferred by default.
    decimal : {".", ","}, optional
        The decimal mark. By default it is inferred for each column.
    sheet : str, optional
        The sheet of a workbook. The default is the only sheet that has numbers.
    encoding : str, optional
        The encoding of a text file. UTF-8, UTF-16 and Windows-1252 are detected by default.

    Returns
    -------
    pandas.DataFrame of shape (n_rows, n_columns)
        Empty cells are NaN. Text and spreadsheet errors such as ``#DIV/0!`` are strings. Without a header,
        the columns are named ``x0``, ``x1``, ...

    Raises
    ------
    InputError
        If the file is unreadable, too large or ambiguous. The message names the option that resolves it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import probgram as pg
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "assay.csv")
    ...     _ = path.write_text("S;v\n0,5;1,25\n2;3,5\n")
    ...     pg.read_table(path).to_dict("list")
    {'S': [0.5, 2.0], 'v': [1.25, 3.5]}
    """
    return read_source_table(path, sep, decimal, sheet, encoding).values


def read_source_table(
    path: str | os.PathLike[str],
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> SourceTable:
    """Read a file as `read_table` does, and keep its unparsed cells."""
    path = Path(path).expanduser()
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    try:
        check_file_size(path, path.stat().st_size)
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return SourceTable(read_parquet(path), {})
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _parse_grid(path, read_workbook_grid(path, sheet), decimal)
        return _parse_grid(path, read_text_grid(path, sep, decimal, encoding), decimal)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in the memory. Save a sample of its rows.") from None


def _parse_grid(path: Path, grid: Grid, decimal_mark: str | None) -> SourceTable:
    if not grid.rows:
        raise InputError(f"{path} is empty. Give a table with a row for each measurement.")
    columns = extract_columns(grid)
    if decimal_mark is None:
        # Semicolons are usual in locales where the point separates thousands, so 1.234 is ambiguous there.
        marks = infer_decimal_marks(columns, default=None if grid.separator == ";" else ".")
    else:
        marks = dict.fromkeys(columns, decimal_mark)
    values = pd.DataFrame({name: parse_column(cells, marks[name]) for name, cells in columns.items()})
    return SourceTable(values, columns)
