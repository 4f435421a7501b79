"""Finds the header and the data rows in a grid of cells."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, count, zip_longest

lazy import pint

from probgram.data.numerals import Cell, is_number, is_spreadsheet_error, is_text, normalize_text
from probgram.data.readers.grid import SAMPLE_SIZE, Grid, Row
from probgram.runtime.errors import InputError

UNNAMED_COLUMN = "column {}"
_SUMMARY_LABEL = re.compile(r"(grand )?totals?|sum|mean|average|avg|std\.? ?dev\.?", re.IGNORECASE)
_FAILURE_SYMBOL = re.compile(r"#{2,}|Err:\d+|[<>] ?([\d.,]+|LO[DQ])|(?i:n\.[ad]\.)")  # never a column name
_FAILURE_WORD = re.compile(r"missing|fail(ed)?|bad|invalid|lost|overflow|saturated|bdl", re.IGNORECASE)
_BRACKETED_OR_DASHES = re.compile(r"\(.*\)|\[.*\]|-*")


def extract_columns(grid: Grid) -> dict[str, Sequence[Cell]]:
    """Return the cells of each column by name. Every row below the header and its units is data."""
    numeric_indices = _infer_numeric_indices(grid.rows[:SAMPLE_SIZE])
    first_complete = next(i for i, row in enumerate(grid.rows) if numeric_indices <= _locate_numbers(row))
    header, body = _split_header(grid, first_complete, numeric_indices)
    names = [f"x{index}" for index in range(len(grid.rows[first_complete].cells))]
    if header:
        names = [normalize_text(str(cell)) for cell in header.cells]
    _check_row_widths(body, names, numeric_indices, grid.separator)
    _check_not_summary(body[-1])
    columns: dict[str, Sequence[Cell]] = {}
    transposed = zip_longest(*(row.cells for row in body), fillvalue="")
    for column_number, (name, cells) in enumerate(zip(names, transposed, strict=False), 1):
        if name in columns:
            raise InputError(f"Two columns are named {name!r}. Rename one of them.")
        if (header and name) or any(str(cell).strip() for cell in cells):
            columns[name or UNNAMED_COLUMN.format(column_number)] = cells
    return columns


def _locate_numbers(row: Row) -> frozenset[int]:
    return frozenset(index for index, cell in enumerate(row.cells) if is_number(cell))


def _get_filled_cells(row: Row) -> dict[int, str]:
    return {index: str(cell).strip() for index, cell in enumerate(row.cells) if str(cell).strip()}


def _infer_numeric_indices(rows: Sequence[Row]) -> frozenset[int]:
    """Return the indices of the numeric columns: the commonest pattern, weighted towards wide ones."""
    counts = Counter(map(_locate_numbers, rows))
    indices = max(counts, key=lambda pattern: len(pattern) ** 2 * counts[pattern], default=frozenset())
    if not indices:
        raise InputError(
            "The file has no rows of numbers. If it does, name the separator between its columns with --sep."
        )
    return indices


def _split_header(grid: Grid, first_complete: int, indices: frozenset[int]) -> tuple[Row | None, list[Row]]:
    """Split the header from the data. Row `first_complete` is the first with numbers at all `indices`."""
    rows = grid.rows
    name_counts = [_count_names(row, indices) for row in rows[:first_complete]]
    if not any(name_counts):
        is_data = (_locate_numbers(row) & indices or _is_data_row(row, indices) for row in rows)
        body = rows[next(compress(count(), is_data)) :]
        leading = [row for row in grid.comments if row.line_number < body[0].line_number]
        headers = [row for row in leading if _count_names(row, indices)]
        is_usable = headers and len(headers[-1].cells) == len(rows[first_complete].cells)
        return headers[-1] if is_usable else None, body
    max_name_count = max(name_counts)
    index = 0
    is_after_data = False  # whether a data row lies between the header and this row, with no blank line
    for i, row in enumerate(rows[:first_complete]):
        is_adjacent = i > 0 and row.line_number == rows[i - 1].line_number + 1
        has_header = name_counts[index] == max_name_count
        is_after_data = is_adjacent and has_header and (is_after_data or _is_data_row(row, indices))
        if name_counts[i] == max_name_count and not is_after_data:
            index = i
    is_adjacent = index > 0 and rows[index].line_number == rows[index - 1].line_number + 1
    if is_adjacent and name_counts[index - 1] and _is_unit_row(rows[index], rows[index - 1]):
        index -= 1
    start = index + 1
    while start < first_complete and _is_unit_row(rows[start], rows[index]):
        start += 1
    return rows[index], rows[start:]


def _count_names(row: Row, numeric_indices: frozenset[int]) -> int:
    """Count the cells of `row` that could be names of the numeric columns."""
    filled = _get_filled_cells(row)
    if len(filled) == 1 and len(numeric_indices) > 1:  # a title
        return 0
    names = [cell for index, cell in filled.items() if index in numeric_indices and _is_possible_name(cell)]
    return 0 if _locate_numbers(row) and all(map(_FAILURE_WORD.fullmatch, names)) else len(names)


def _is_possible_name(cell: str) -> bool:
    # Na is sodium, and inf may be an abbreviation.
    return (is_text(cell) and not _FAILURE_SYMBOL.fullmatch(cell)) or cell in ("Na", "inf", "Inf")


def _is_data_row(row: Row, numeric_indices: frozenset[int]) -> bool:
    """Whether `row` holds measurements, some maybe invalid, as opposed to a title, a setting or a header."""
    filled = _get_filled_cells(row)
    readings = [cell for index, cell in filled.items() if index in numeric_indices]
    if any(map(_FAILURE_WORD.fullmatch, readings)):
        return True
    if min(filled, default=None) in numeric_indices:  # a setting starts with its name
        return not _is_possible_name(readings[0])
    return len(readings) == len(numeric_indices) and not all(map(_is_possible_name, readings))


def _is_unit_row(row: Row, header: Row) -> bool:
    """Whether `row` holds units, or a rule of dashes, for the names in `header`."""
    cells = [normalize_text(str(cell)) for cell in row.cells]
    if len(cells) != len(header.cells) or _get_filled_cells(row).keys() - _get_filled_cells(header).keys():
        return False
    bare_cells = [cell for cell in cells if not _BRACKETED_OR_DASHES.fullmatch(cell)]
    if not bare_cells:
        return True
    texts = list(filter(is_text, bare_cells))  # N/A is not newtons per ampere
    # L and T are more often names than litres and teslas.
    if any(map(is_number, cells)) or any(map(is_spreadsheet_error, cells)) or all(len(t) == 1 for t in texts):
        return False
    registry = pint.get_application_registry()
    words = [word for cell in texts for word in re.findall(r"[^\W\d]+", cell)]
    return bool(words) and all(registry.parse_unit_name(word) for word in words)


def _check_row_widths(
    body: Sequence[Row], names: Sequence[str], numeric_indices: frozenset[int], separator: str | None
) -> None:
    # Whitespace cannot represent an empty cell, so the cells of a short row may have shifted.
    min_width = len(names) if separator == " " else min(max(numeric_indices) + 1, len(names))
    for row_number, (line_number, cells) in enumerate(body, 1):
        if len(cells) == len(names):
            continue
        prefix = f"Row {row_number} (line {line_number}) has {len(cells)} {'cells' if cells[1:] else 'cell'}"
        if len(cells) < min_width:
            raise InputError(
                f"{prefix}, and none for column {names[len(cells)]!r}."
                " Complete it, or start the line with # to skip it."
            )
        if any(str(cell).strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{prefix}, but the table ends at column {len(names)}, {names[-1]!r}."
                " Correct the row or the header, or name the separator with --sep."
            )


def _check_not_summary(row: Row) -> None:
    for cell in row.cells:
        if _SUMMARY_LABEL.fullmatch(str(cell).strip(" :")):
            raise InputError(
                f"Line {row.line_number} is marked {cell!r}, so it is a summary row and not a measurement."
                " Remove it, or start it with # to skip it."
            )
