"""Parses numerals with a decimal point or comma, with or without thousands separators."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.runtime.errors import InputError

type Cell = str | float  # a workbook's numeric cells are already parsed

MAX_EXACT_INTEGER = 2**53  # a float holds every integer below it
MISSING_VALUE_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
PLAIN_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)  # locale-independent
# In every locale an error value is upper case and ends in ! or ?, except the translations of #N/A.
SPREADSHEET_ERROR = re.compile(
    r"#(?:[^\s#a-z,;|]+[!?]|[^\W\da-z]/[^\W\da-z]+|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ|GETTING_DATA)"
)
_THOUSANDS_SEPARATORS = {".": ", '", ",": ". '"}  # by decimal mark
_NUMERALS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+|D[+-]\d+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, separators in _THOUSANDS_SEPARATORS.items()
}
_TO_PYTHON = {mark: str.maketrans(mark + "D", ".e", drop) for mark, drop in _THOUSANDS_SEPARATORS.items()}
# Maps full-width characters to ASCII. NFKC would do so too, but would also turn 10² into 102.
_TO_ASCII = {0xFEE0 + code: code for code in range(ord("!"), ord("~"))} | {ord("\N{MINUS SIGN}"): ord("-")}
_ZERO_WIDTH = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


def normalize_text(text: str) -> str:
    """Remove invisible differences: extra whitespace, zero-width characters and decomposed accents."""
    return " ".join(unicodedata.normalize("NFC", _ZERO_WIDTH.sub("", text)).split())


def parse_number(cell: Cell, decimal_mark: str) -> float | None:
    """Return the value of `cell`, or None if it is not a number with that `decimal_mark`."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip() if cell.isascii() else normalize_text(cell).translate(_TO_ASCII)
    if not _NUMERALS[decimal_mark].fullmatch(text):
        return None
    return float(text.translate(_TO_PYTHON[decimal_mark]))


def is_number(cell: Cell) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_spreadsheet_error(cell: Cell) -> bool:
    return bool(SPREADSHEET_ERROR.fullmatch(str(cell).strip()))


def is_text(cell: Cell) -> bool:
    """Whether `cell` is neither a number, nor a missing value, nor a spreadsheet error."""
    is_missing = str(cell).strip().lower() in MISSING_VALUE_MARKERS
    return not (is_number(cell) or is_missing or is_spreadsheet_error(cell))


def infer_decimal_marks(columns: Mapping[str, Sequence[Cell]], default: str | None) -> dict[str, str]:
    """Infer each column's decimal mark from its own cells, else from the other columns, else use `default`.

    `1,234` is ambiguous. Its comma is a thousands separator only on evidence from its own column.
    """
    detected = {name: _detect_decimal_mark(name, cells) for name, cells in columns.items()}
    expected = set(detected.values()) - {None} or {default}
    marks = {}
    for name, cells in columns.items():
        marks[name] = detected[name] or "."
        if detected[name] is None and (row := _find_ambiguous_row(cells)) is not None:
            cell = str(cells[row]).strip()
            marks[name] = "," if "," in cell else "."
            if expected != {marks[name]}:
                raise InputError(
                    f"Column {name!r}, row {row + 1}: {cell!r} could be {parse_number(cell, '.'):g} or"
                    f" {parse_number(cell, ','):g}. Name the decimal mark with --decimal . or --decimal ,"
                )
    return marks


def parse_column(cells: Sequence[Cell], decimal_mark: str) -> NDArray[Any]:
    """Parse the numbers in `cells`. Text stays text and empty cells become NaN, for the caller to check."""
    if (numbers := _parse_plain_column(cells, decimal_mark)) is not None:
        return numbers
    values = {cell: _parse_cell(cell, decimal_mark) for cell in set(cells)}
    text_cells = {cell for cell, value in values.items() if isinstance(value, str) and is_text(cell)}
    has_text = any(isinstance(value, str) for value in values.values())
    if has_text and 2 * sum(map(text_cells.__contains__, cells)) > len(cells):
        values = {cell: normalize_text(str(cell)) or np.nan for cell in values}  # among labels, 007 is one
    return np.array([values[cell] for cell in cells], dtype=object if has_text else np.float64)


def restore_numeral(cell: Cell, value: Cell) -> Cell:
    """Return the text of `cell` if it is a plain numeral equal to `value`, else `value`."""
    text = str(cell).strip()
    return text if PLAIN_NUMERAL.fullmatch(text) and float(text) == value else value


def _parse_cell(cell: Cell, decimal_mark: str) -> Cell:
    value = parse_number(cell, decimal_mark)
    return (normalize_text(str(cell)) or np.nan) if value is None else value


def _parse_plain_column(cells: Sequence[Cell], decimal_mark: str) -> NDArray[Any] | None:
    """The fast path. Returns None unless `float` parses every cell."""
    text = _join_strings(cells)
    if "_" in text or (decimal_mark == "," and "." in text):  # `float` reads the label 1_2 as twelve
        return None
    if decimal_mark == ",":
        cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        return None
    may_be_integers = decimal_mark not in text and np.abs(values).max() < MAX_EXACT_INTEGER
    return values.astype(np.int64) if may_be_integers and (values == values.round()).all() else values


def _join_strings(cells: Sequence[Cell]) -> str:
    try:
        return "".join(cells)  # type: ignore[arg-type]
    except TypeError:  # a workbook's numeric cells
        return "".join([cell for cell in cells if isinstance(cell, str)])


def _detect_decimal_mark(name: str, cells: Sequence[Cell]) -> str | None:
    """Return the decimal mark that some cell of column `name` requires, if any."""
    text = _join_strings(cells)
    first_rows = {}
    for mark, other_mark in (".,", ",."):
        for row, cell in enumerate(cells if mark in text else ()):
            if parse_number(cell, other_mark) is None and parse_number(cell, mark) is not None:
                first_rows[mark] = row
                break
    if len(first_rows) > 1:
        first, second = sorted(first_rows.values())
        raise InputError(
            f"Column {name!r} has {cells[first]!r} in row {first + 1} but {cells[second]!r} in row"
            f" {second + 1}. Use one decimal mark throughout."
        )
    return next(iter(first_rows), None)


def _find_ambiguous_row(cells: Sequence[Cell]) -> int | None:
    """Return the index of the first cell whose value depends on the decimal mark."""
    text = _join_strings(cells)
    if "." not in text and "," not in text:
        return None
    pairs = ((parse_number(cell, "."), parse_number(cell, ",")) for cell in cells)
    return next((row for row, pair in enumerate(pairs) if None not in pair and pair[0] != pair[1]), None)
