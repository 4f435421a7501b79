"""Recognizes and validates categorical columns."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probgram.data.columns import check_one_dimensional, is_empty_cell, make_cell_error, to_float
from probgram.data.frames import to_array
from probgram.data.numerals import is_number, is_spreadsheet_error, is_text
from probgram.runtime.errors import InputError, make_unknown_name_error

type Labels = NDArray[np.object_]  # a string for each row, which is EMPTY_LABEL for an empty cell

EMPTY_LABEL = ""
MAX_LABEL_COUNT = 20  # of a categorical input
MIN_ROWS_PER_LABEL = 2  # on average; with fewer, the column holds identifiers or comments
DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?!\d)|\d\d?:\d\d")
# 5 mM, 12%, <0.1, $3, (4.5): meant as numbers, so they are invalid cells and not labels.
_DECORATED_NUMBER = re.compile(r"[-+<>~≤≥($€£]*\s*(\d*[.,]\d+\s*[^\d.,]*|\d+(\s.*|[%°)-]|°[CF])?)")
_BOOLEANS = {"True": 1.0, "False": 0.0}


def is_text_column(column: Any) -> bool:
    """Whether `column` holds text, as opposed to numbers or dates with some invalid cells."""
    cells = to_array(column)
    if cells.dtype.kind not in "OUT":
        return False
    filled = [cell for cell in cells.ravel().tolist() if not is_empty_cell(cell)]
    counts = Counter(cell for cell in filled if isinstance(cell, str) and math.isnan(to_float(cell)))
    error_count = sum(count for cell, count in counts.items() if is_spreadsheet_error(cell))
    text_count = sum(count for cell, count in counts.items() if not _resembles_number(cell)) - error_count
    return any(map(is_text, counts)) and 2 * text_count > len(filled) - error_count


def is_categorical(column: Any) -> bool:
    """Whether `column` holds text, or numbers that pandas marks as a few categories."""
    is_marked = str(getattr(column, "dtype", "")) == "category"
    return is_text_column(column) or (is_marked and has_repeated_labels(format_labels(column)))


def has_repeated_labels(labels: Labels) -> bool:
    filled = labels[labels != EMPTY_LABEL]
    return 0 < len(set(filled)) <= min(MAX_LABEL_COUNT, len(filled) / MIN_ROWS_PER_LABEL)


def format_labels(column: Any) -> Labels:
    """Convert each cell to a string. 2 and 2.0 are one label, since a file reader may return either."""

    def format_label(cell: Any) -> str:
        if isinstance(cell, str):
            return cell if cell.strip() else EMPTY_LABEL
        if is_empty_cell(cell):
            return EMPTY_LABEL
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    return np.array(list(map(format_label, to_array(column, dtype=object).ravel().tolist())), dtype=object)


def validate_labels(column: Any, name: str, allows_empty: bool = False) -> Labels:
    """Convert `column` to labels. A spreadsheet error is invalid."""
    check_one_dimensional(np.atleast_1d(to_array(column)), name)
    labels = format_labels(column)
    for label in dict.fromkeys(labels):
        if is_spreadsheet_error(label) or (label == EMPTY_LABEL and not allows_empty):
            raise make_cell_error(name, int(np.argmax(labels == label)), label)
    return labels


def list_distinct_labels(labels: Labels) -> tuple[str, ...]:
    """List the labels in numeric order if all are numbers, else in order of first appearance."""
    distinct = tuple(dict.fromkeys(labels))
    with contextlib.suppress(ValueError):
        return tuple(sorted(distinct, key=float))
    return distinct


def parse_numeric_label(label: str) -> float:
    """Return the value of a numeral, True or False. It is NaN for any other label."""
    return _BOOLEANS.get(label, to_float(label))


def match_label(label: str, known_labels: Sequence[str], location: str) -> str:
    """Return the known label that equals `label` as text, or else as a number: 7 matches 007."""
    if label in known_labels:
        return label
    matches = [known for known in known_labels if parse_numeric_label(known) == parse_numeric_label(label)]
    if len(matches) != 1:
        cause = str(make_unknown_name_error("label", label, known_labels)).removeprefix("There is")
        raise InputError(f"{location}: the fitted rows have{cause}")
    return matches[0]


def _resembles_number(cell: str) -> bool:
    return is_number(cell) or bool(_DECORATED_NUMBER.fullmatch(cell) or DATE_OR_TIME.match(cell))
