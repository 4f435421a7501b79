"""The rows of cells that the text and workbook readers produce, and the rule for comment lines."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from probgram.data.numerals import SPREADSHEET_ERROR, Cell, is_number

SAMPLE_SIZE = 300  # leading rows from which the separator and the layout are inferred
# A line that starts with an error value, or with the #### of a narrow column, is a data row.
_COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR.pattern}(?!\w)|##+[,;\t]\s*[-\d])#")
_NUMBERED_LABEL = re.compile(r"\s*#\d+(\s*[,;\t|]|\s+[-+.]?\d)")
_LEADING_NUMBER = re.compile(r"[ \"]*[-+.]?\d")
_LATER_NUMBER = re.compile(r"[,;|\s]\"?[-+.]?\d")


class Row(NamedTuple):
    line_number: int  # counted from 1, as an editor or a spreadsheet shows it
    cells: Sequence[Cell]


class Grid(NamedTuple):
    rows: list[Row]  # without blank rows and comments
    comments: list[Row]  # without their #
    separator: str | None = None


def make_comment_predicate(lines: Iterable[str]) -> Callable[[str], bool]:
    """`#1` starts a commented-out row if most `lines` start with a number. Otherwise it is a label."""
    rows = (line for line in lines if _LATER_NUMBER.search(line) and not _COMMENT.match(line))
    counts = Counter(bool(_LEADING_NUMBER.match(row)) for row in islice(rows, SAMPLE_SIZE))
    starts_numeric = counts[True] > counts[False]
    return lambda line: bool(_COMMENT.match(line) and (starts_numeric or not _NUMBERED_LABEL.match(line)))


def select_numeric_rows(rows: Sequence[Row]) -> list[Row]:
    """Select the rows that have at least one number."""
    return [row for row in rows if any(map(is_number, row.cells))]
