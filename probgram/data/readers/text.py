"""Splits a delimited text file into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path

lazy import chardet

from probgram.data.numerals import Cell, is_number, parse_number
from probgram.data.readers.grid import SAMPLE_SIZE, Grid, Row, make_comment_predicate, select_numeric_rows
from probgram.data.readers.limits import MAX_FILE_BYTES, MAX_LINE_LENGTH, check_table_shape
from probgram.runtime.errors import InputError
from probgram.runtime.memory import check_available_memory

# A table has too few letters to tell code pages apart: with all of them allowed, the ° of °C is read as Thai.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
STRING_OVERHEAD_BYTES = 64  # memory that a Python string takes beside its characters
ROW_OVERHEAD_BYTES = 160  # memory that a Row takes beside its cells
SEPARATORS = ("\t", ";", ",", "|", " ")  # the first wins a tie; a space stands for any run of whitespace
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_NAME_WITH_UNIT = re.compile(r"(?<!\S)[^\s(\[]\S* [(\[][^()\[\]]*[)\]](?!\S)")
_SINGLE_NAME = re.compile(r"[^\s`]+( [(\[].*[)\]]| (/|in) \S+)?")  # T, T (K), T / K or T in K
_NOT_AN_INTEGER_PAIR = re.compile(r"[^,]*|.*,0\d.*")  # 2 or 2,05


def read_text_grid(path: Path, separator: str | None, decimal_mark: str | None, encoding: str | None) -> Grid:
    """Read the rows of a text file. The options that are None are inferred."""
    text = _decode_file(path, encoding)
    newline_count = text.count("\n")
    check_table_shape(path, newline_count - 1, 1)
    check_available_memory(len(text) + STRING_OVERHEAD_BYTES * newline_count)
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE_LENGTH:
        raise InputError(f"{path} has a line over the limit of {MAX_LINE_LENGTH:,} characters.")
    is_comment = make_comment_predicate(lines)
    if separator is None:
        separator = _infer_separator(list(filterfalse(is_comment, lines[:SAMPLE_SIZE])), decimal_mark)
    separator = SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
    comments = {index: line for index, line in enumerate(lines) if "#" in line and is_comment(line)}
    for index in comments:
        lines[index] = ""
    row_count = sum(map(bool, lines))
    column_count = _count_columns(islice(_split_lines(lines, separator), SAMPLE_SIZE))
    check_table_shape(path, row_count - 1, column_count)
    check_available_memory(
        len(text) + row_count * (ROW_OVERHEAD_BYTES + STRING_OVERHEAD_BYTES * column_count)
    )
    rows = list(_split_lines(lines, separator))
    if rows and str(rows[-1].cells[0]).strip() == "```":  # the opening Markdown fence is skipped as a title
        rows.pop()
    check_table_shape(path, len(rows) - 1, _count_columns(rows))
    leading = [index for index in comments if not rows or index < rows[0].line_number]
    return Grid(rows, [Row(i + 1, _split_comment(comments[i], separator)) for i in leading[-1:]], separator)


def _decode_file(path: Path, encoding: str | None) -> str:
    if not encoding:
        detected = chardet.detect(path.read_bytes(), max_bytes=MAX_FILE_BYTES, include_encodings=ENCODINGS)
        encoding = detected["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file. A workbook or Parquet file needs its usual extension.")
    try:
        return path.read_text(encoding=encoding)
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Save it as UTF-8, or give --encoding.") from None
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None


def _split_lines(lines: Sequence[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = [*map(_prepare_whitespace_line, lines)]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield Row(line_number, tuple(cells))  # the garbage collector skips tuples of strings
            is_multiline = reader.line_num > line_number
            if is_multiline and "".join(lines[line_number - 1 : reader.line_num]).count('"') % 2:
                raise csv.Error
            line_number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Line {line_number} opens a quotation mark that never closes, or is not a table row."
        ) from None


def _prepare_whitespace_line(line: str) -> str:
    """Replace tabs by spaces for the csv module, and quote `T (K)` so that it is one cell."""
    line = line.replace("\t", " ").strip()
    return _NAME_WITH_UNIT.sub(r'"\g<0>"', line) if ("(" in line or "[" in line) and '"' not in line else line


def _split_comment(line: str, separator: str) -> list[Cell]:
    # numpy.savetxt keeps the spaces of its header, whatever separates the numbers.
    splits = [row.cells for each in (separator, " ") for row in _split_lines([line.lstrip("# ")], each)]
    first, *others = next((cells for cells in splits if len(cells) > 1), splits[0] if splits else [""])
    return [first or "#", *others]


def _count_columns(rows: Iterable[Row]) -> int:
    return max((len(row.cells) for row in rows), default=0)


def _infer_separator(lines: Sequence[str], decimal_mark: str | None) -> str:
    counts = {separator: _count_regular_lines(lines, separator) for separator in SEPARATORS}
    separator = max(counts, key=counts.__getitem__) if any(counts.values()) else ","
    return ";" if separator == "," and _is_single_column(lines, decimal_mark) else separator


def _count_regular_lines(lines: Sequence[str], separator: str) -> int:
    """Count the lines, header included, that `separator` splits into as many cells as most numeric rows."""
    try:  # line by line, since the sample may end inside a quoted cell
        rows = [row for line in lines for row in _split_lines([line], separator)]
    except InputError:  # with the wrong separator, a wide line is one cell that the csv module refuses
        return 0
    widths = Counter(len(row.cells) for row in select_numeric_rows(rows))
    width = max(widths, key=widths.__getitem__, default=0)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _is_single_column(lines: Sequence[str], decimal_mark: str | None) -> bool:
    """Whether the commas in `lines` are parts of numbers, as opposed to separators of two integer columns."""
    comma_lines = [line for line in lines if "," in line]
    if not comma_lines or not all(map(is_number, comma_lines)):
        return False
    if decimal_mark is not None:
        return all(parse_number(line, decimal_mark) is not None for line in comma_lines)
    preceding = lines[: lines.index(comma_lines[0])]
    line_above = preceding[-1].strip() if preceding else ""
    if _SINGLE_NAME.fullmatch(line_above):
        return True
    if any(_NOT_AN_INTEGER_PAIR.fullmatch(line) for line in lines if is_number(line)):
        return True
    if line_above:  # a column's name of several words, or a title
        raise InputError(
            f"Below {line_above[:40]!r}, {comma_lines[0].strip()!r} is one number or two."
            " For one, give --decimal ','. For two, give --sep ','."
        )
    return False
