"""Reads the rows of cells of an Excel or OpenDocument workbook."""

import zipfile
import zlib
from pathlib import Path

lazy from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from probgram.data.numerals import MAX_EXACT_INTEGER, Cell
from probgram.data.readers.grid import SAMPLE_SIZE, Grid, Row, make_comment_predicate, select_numeric_rows
from probgram.data.readers.limits import check_archive, check_table_shape
from probgram.runtime.errors import InputError, make_unknown_name_error


def read_workbook_grid(path: Path, sheet_name: str | None) -> Grid:
    """Read the sheet `sheet_name`, by default the only one that has numbers."""
    try:
        check_archive(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise make_unknown_name_error("sheet", sheet_name, workbook.sheet_names)
        grids = {
            name: _read_sheet(path, workbook.get_sheet_by_name(name, load_merged_cells=False))
            for name in (workbook.sheet_names if sheet_name is None else [sheet_name])
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save it again.") from None
    names = [name for name in grids if len(select_numeric_rows(grids[name].rows[:SAMPLE_SIZE])) > 1]
    if len(names) > 1:
        listed = ", ".join(map(repr, names))
        raise InputError(f"{path} has numbers on several sheets: {listed}. Choose one with --sheet.")
    if names:
        return grids[names[0]]
    return max(grids.values(), key=lambda grid: len(grid.rows), default=Grid([], []))


def _read_sheet(path: Path, sheet: CalamineSheet) -> Grid:
    last_row, last_column = sheet.end or (0, 0)
    check_table_shape(path, last_row, last_column + 1)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [tuple(map(_convert_cell, row)) for row in values]
    is_comment = make_comment_predicate("\t".join(map(str, cells)) for cells in rows)
    grid = Grid([], [])
    for line_number, cells in enumerate(rows, 1):
        if cells and is_comment(f"{cells[0]}\t"):
            grid.comments.append(Row(line_number, [str(cells[0]).lstrip("# ") or "#", *cells[1:]]))
        elif any(cell != "" for cell in cells):
            grid.rows.append(Row(line_number, cells))
    return grid


def _convert_cell(value: object) -> Cell:
    if type(value) is float or type(value) is int:  # not bool
        # As a column name, 25 must not become "25.0".
        return int(value) if abs(value) < MAX_EXACT_INTEGER and value.is_integer() else value
    return value.value if isinstance(value, CellError) else str(value).strip()
