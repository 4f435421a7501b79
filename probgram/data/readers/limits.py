"""Size limits for table files. Each is checked before the memory is allocated."""

import re
import zipfile
from pathlib import Path

from probgram.runtime.errors import InputError

MAX_FILE_BYTES = 2**30  # uncompressed
MAX_ROW_COUNT = 5_000_000
MAX_COLUMN_COUNT = 16_384
MAX_CELL_COUNT = 25_000_000
MAX_LINE_LENGTH = 1_000_000  # characters
_FIRST_CHUNK_BYTES = 2**16  # of a sheet's XML, enough to hold its <dimension> tag
_CHUNK_BYTES = 2**22  # of a sheet's XML, scanned at a time
_OVERLAP_BYTES = 200  # between chunks, so that no <c> tag is cut
_SHEET_MEMBER = re.compile(r"xl/worksheets/[^/]*\.xml")
_USED_RANGE = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>(?!</c>)')


def check_file_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds {byte_count / 2**30:,.1f} GB of data. The limit is {MAX_FILE_BYTES >> 30} GB."
            " Save a sample of its rows."
        )


def check_table_shape(path: Path, row_count: int, column_count: int) -> None:
    for count, limit, unit in (
        (row_count, MAX_ROW_COUNT, "rows"),
        (column_count, MAX_COLUMN_COUNT, "columns"),
        (row_count * column_count, MAX_CELL_COUNT, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{path} spans {count:,} {unit}. The limit is {limit:,}."
                " Save only the rows and columns that you need, without any stray cell beyond them."
            )


def check_archive(path: Path) -> None:
    """Check a zipped workbook before its reader allocates every cell up to the last filled one."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_file_size(path, sum(member.file_size for member in archive.infolist()))
        for name in filter(_SHEET_MEMBER.fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                chunk = sheet.read(_FIRST_CHUNK_BYTES)
                row_count, column_count = _measure_extent(_USED_RANGE, chunk)
                if 0 < row_count * column_count <= MAX_CELL_COUNT:
                    continue
                shape = [0, 0]  # the used range also counts cells that are only formatted
                while chunk:
                    shape = list(map(max, shape, _measure_extent(_FILLED_CELL, chunk), strict=True))
                    check_table_shape(path, *shape)
                    next_chunk = sheet.read(_CHUNK_BYTES)
                    chunk = next_chunk and chunk[-_OVERLAP_BYTES:] + next_chunk


def _measure_extent(pattern: re.Pattern[bytes], xml: bytes) -> tuple[int, int]:
    """Return the largest row and column numbers among the cell references, such as AB12, in `xml`."""
    references = pattern.findall(xml)
    column_numbers = (
        sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
        for letters in {letters for letters, _ in references}
    )
    return max((int(row) for _, row in references), default=0), max(column_numbers, default=0)
