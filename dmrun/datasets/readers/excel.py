"""The reader for Excel workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dmrun.datasets.parsing.numbers import AMBIGUOUS_NUMBER_PATTERN
from dmrun.datasets.parsing.target import is_target_candidate
from dmrun.datasets.readers.header_detection import build_table_from_cells
from dmrun.datasets.table import RawTable
from dmrun.utils.errors import build_unknown_name_error, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit, check_shape
from dmrun.utils.notices import Notice, NoticeCode

# A sheet with less than this fraction of the largest sheet's cells is probably notes or a summary.
MIN_SHEET_CELL_FRACTION = 0.2
NUMBER_SAMPLE_ROW_COUNT = 1000

_XML_HEADER_BYTES = 2000
_XML_CHUNK_BYTES = 2**20
# Consecutive chunks overlap, so that a tag at their boundary is matched.
_XML_OVERLAP_BYTES = 200
# The groups of both patterns are the column letters and the row number.
_DIMENSION_PATTERN = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_NON_EMPTY_CELL_PATTERN = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*><[vfi]')
_MAX_COLUMN_LETTER_COUNT = 3
# The character before "A", which is the zero digit of column letters.
_COLUMN_LETTER_PADDING = b"@"


def read_workbook(path: Path, sheet_name: str | None, expected_names: Sequence[str]) -> RawTable:
    """Read one sheet of an xlsx or xls workbook.

    Parameters
    ----------
    path : Path
        The workbook.
    sheet_name : str or None
        The sheet to read, in any case. By default, the first visible sheet that best satisfies,
        in this order: it has `expected_names`, it is not small, and it has a likely target.
    expected_names : sequence of str
        Column names that help to select the sheet and to detect the header.

    Returns
    -------
    RawTable
        The cells as strings, with a warning if other sheets could have been selected.
    """
    try:
        if zipfile.is_zipfile(path):
            _check_archive_size(path)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheet_names = _list_candidate_sheets(workbook, sheet_name)
        table_by_sheet = {}
        for name in sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            table = _read_sheet(sheet, expected_names)
            if table is not None:
                table_by_sheet[name] = table
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            "the file is a corrupt workbook, a password-protected workbook or another type of "
            "document. Save it again as xlsx."
        ) from error
    if not table_by_sheet:
        raise InputError(f"the sheet {format_list(map(repr, sheet_names))} contains no table.")

    selected_name = _select_sheet(table_by_sheet, expected_names)
    table = table_by_sheet[selected_name]
    other_names = [name for name in sheet_names if name != selected_name]
    if other_names:
        warning = Notice.warning(
            NoticeCode.SHEET_SELECTED,
            f"read the sheet {selected_name!r} and not {format_list(map(repr, other_names))}; "
            f"use a path such as {path.name}#{other_names[0]} to select another",
            sheet_name=selected_name,
            other_sheet_names=other_names,
        )
        table.notices.append(warning)
    return table


def _list_candidate_sheets(workbook: CalamineWorkbook, sheet_name: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if not sheet_name:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    matches = [sheet.name for sheet in sheets if sheet.name.casefold() == sheet_name.casefold()]
    if not matches:
        raise build_unknown_name_error("sheet", sheet_name, workbook.sheet_names)
    return matches


def _select_sheet(table_by_sheet: dict[str, RawTable], expected_names: Sequence[str]) -> str:
    cell_counts = {
        name: table.row_count * len(table.column_names) for name, table in table_by_sheet.items()
    }
    min_cell_count = MIN_SHEET_CELL_FRACTION * max(cell_counts.values())

    def compute_priority(sheet_name: str) -> tuple[bool, bool, bool]:
        table = table_by_sheet[sheet_name]
        has_expected_names = all(map(table.has_column, expected_names))
        has_target = any(is_target_candidate(table, index) for index in range(len(table.columns)))
        return has_expected_names, cell_counts[sheet_name] >= min_cell_count, has_target

    return max(table_by_sheet, key=compute_priority)


def _read_sheet(sheet: CalamineSheet, expected_names: Sequence[str]) -> RawTable | None:
    """Return the table in `sheet`, or None if it has no data rows."""
    check_shape(max(sheet.height - 1, 0), sheet.width)
    rows = sheet.to_python()
    columns = [list(map(_format_cell, cells)) for cells in zip(*rows)]
    _fill_merged_cells(sheet, columns)
    try:
        table = build_table_from_cells(
            [pa.array(cells, pa.string()) for cells in columns], expected_names
        )
    except InputError:
        return None
    has_ambiguous_strings = any(
        type(cell) is str and re.match(AMBIGUOUS_NUMBER_PATTERN, cell)
        for row in rows[:NUMBER_SAMPLE_ROW_COUNT]
        for cell in row
    )
    return replace(table, has_native_numbers=not has_ambiguous_strings)


def _fill_merged_cells(sheet: CalamineSheet, columns: list[list[str]]) -> None:
    """Copy the value of each vertically merged cell to all its rows of `columns`, in place."""
    if not columns or sheet.start is None:
        return
    row_offset, column_offset = sheet.start
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        column_index = left - column_offset
        first_row = top - row_offset
        if 0 <= column_index < len(columns) and 0 <= first_row < len(columns[column_index]):
            cells = columns[column_index]
            merged_rows = slice(first_row, bottom - row_offset + 1)
            cells[merged_rows] = [cells[first_row]] * len(cells[merged_rows])


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _check_archive_size(path: Path) -> None:
    """Check the limits before calamine allocates the bounding box of a sheet's non-empty cells."""
    with zipfile.ZipFile(path) as archive:
        check_limit("uncompressed bytes", sum(member.file_size for member in archive.infolist()))
        for member_name in archive.namelist():
            with archive.open(member_name) as member:
                declared_corners = _DIMENSION_PATTERN.findall(member.read(_XML_HEADER_BYTES))
                try:
                    check_shape(*_compute_extent(declared_corners))
                except InputError:
                    # The declared dimension includes cells that have only formatting.
                    member.seek(0)
                    check_shape(*_compute_extent(_iterate_non_empty_cells(member)))


def _iterate_non_empty_cells(member: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    overlap = b""
    while chunk := member.read(_XML_CHUNK_BYTES):
        yield from _NON_EMPTY_CELL_PATTERN.findall(overlap + chunk)
        overlap = chunk[-_XML_OVERLAP_BYTES:]


def _compute_extent(references: Iterable[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Return the maximum row and column numbers of `references` such as ``(b"AB", b"12")``."""
    row_count = 0
    max_letters = b""
    for letters, row_number in references:
        row_count = max(row_count, int(row_number))
        padded_letters = letters.rjust(_MAX_COLUMN_LETTER_COUNT, _COLUMN_LETTER_PADDING)
        max_letters = max(max_letters, padded_letters)
    column_count = 0
    for letter in max_letters:
        column_count = 26 * column_count + letter - ord(_COLUMN_LETTER_PADDING)
    return row_count, column_count
