"""Detection of the titles, headers and other rows that are not data, in a grid of strings."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.parsing.missing_values import (
    compute_blank_mask,
    is_empty_column,
    normalize_text,
)
from dmrun.datasets.parsing.numbers import detect_decimal_mark, is_number_or_date
from dmrun.datasets.parsing.target import is_target_name
from dmrun.datasets.readers.column_profile import (
    build_column_profiles,
    is_numeric_column,
    is_text_cell,
)
from dmrun.datasets.readers.repeated_headers import (
    align_repeated_tables,
    find_cell,
    find_repeated_headers,
    normalize_header_cell,
)
from dmrun.datasets.readers.summary_rows import find_summary_keywords
from dmrun.datasets.table import RawTable, generate_column_names
from dmrun.utils.errors import format_count
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape
from dmrun.utils.notices import Notice, NoticeCode

MIN_SAMPLE_ROW_COUNT = 20
MAX_SAMPLE_ROW_COUNT = 200
MAX_SAMPLE_CELL_COUNT = 200_000
# Numeric columns are detected from TYPE_SAMPLE_ROW_COUNT rows, below any titles and headers.
MAX_TYPE_SAMPLE_OFFSET = 20
TYPE_SAMPLE_ROW_COUNT = 30
# A header can have a row of column groups, a row of names and a row of units.
MAX_HEADER_ROW_COUNT = 3
HORIZONTAL_RULE_PATTERN = re.compile("[-=_\u2013\u2014]+")
# In fewer rows, a level often occurs only once.
MIN_LEVEL_SAMPLE_ROW_COUNT = 15
# More frequent copies of a first row without numbers are duplicate rows, not repeated headers.
MAX_REPEATED_HEADER_FRACTION = 0.1


def infer_column_count(rows: list[list[str]]) -> int:
    """Return the most common length of the non-blank `rows`, and the largest one in a tie."""
    frequencies = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(frequencies, key=lambda length: (frequencies[length], length), default=0)


def build_table_from_cells(columns: list[pa.Array], expected_names: Sequence[str]) -> RawTable:
    """Extract the header and the data rows from a grid of strings.

    Parameters
    ----------
    columns : list of pyarrow.Array
        String columns of equal length, which can include titles, headers, units, empty rows and
        summary rows.
    expected_names : sequence of str
        Column names that identify the header.

    Returns
    -------
    RawTable
        The data rows, with a warning for each kind of non-empty row that was skipped.
    """
    non_empty_indices = [
        index for index, column in enumerate(columns) if not is_empty_column(column)
    ]
    if not non_empty_indices:
        raise InputError("the file has no data rows.")
    first_index = non_empty_indices[0]
    trimmed_columns, empty_row_offsets = _drop_empty_rows(
        columns[first_index : non_empty_indices[-1] + 1]
    )
    columns = [trimmed_columns[index - first_index] for index in non_empty_indices]
    row_count = len(columns[0])
    check_shape(row_count - 1, len(columns))

    sample_rows = _get_sample_rows(columns)
    casefolded_names = {name.casefold() for name in expected_names}
    title_count = _count_title_rows(sample_rows)
    numeric_indices = _find_numeric_columns(sample_rows, title_count)
    title_count, has_header = _find_header(
        sample_rows, title_count, numeric_indices, casefolded_names
    )
    start = title_count + has_header
    order_by_row = {}
    if has_header:
        order_by_row = find_repeated_headers(columns, title_count)
        start += _count_subheaders(
            sample_rows, title_count, numeric_indices, columns, list(order_by_row)
        )
        column_names = _select_column_names(sample_rows[title_count:start], casefolded_names)
        columns = align_repeated_tables(columns, order_by_row)
    else:
        # Without names, columns are matched by position, so the empty ones must remain.
        columns = trimmed_columns
        column_names = generate_column_names(len(columns))

    data_mask = np.zeros(row_count, bool)
    summary_keywords = []
    for first, stop in _iterate_data_ranges(columns, title_count, start, list(order_by_row)):
        keywords = find_summary_keywords(columns, first, stop)
        data_mask[first : stop - len(keywords)] = True
        summary_keywords += keywords
    data_row_count = np.count_nonzero(data_mask)
    if not data_row_count:
        raise InputError("the file has no data rows.")
    if order_by_row:
        arrow_mask = pa.array(data_mask)
        columns = [column.filter(arrow_mask) for column in columns]
    else:
        columns = [column[start : start + data_row_count] for column in columns]
    if empty_row_offsets:
        empty_row_offsets = np.searchsorted(np.flatnonzero(data_mask), empty_row_offsets).tolist()

    data_cells = (cell for row in sample_rows[start:] for cell in row)
    return RawTable(
        column_names,
        columns,
        has_header=has_header,
        detected_decimal_mark=detect_decimal_mark(data_cells),
        empty_row_offsets=tuple(
            offset for offset in empty_row_offsets if 0 < offset < data_row_count
        ),
        notices=list(
            _describe_skipped_rows(start - has_header, len(order_by_row), summary_keywords)
        ),
    )


def _describe_skipped_rows(
    title_count: int, header_count: int, summary_keywords: list[str]
) -> Iterator[Notice]:
    if title_count:
        message = f"skipped {format_count(title_count, 'row')} of titles or units above the data"
        yield Notice.warning(NoticeCode.TITLE_ROWS_SKIPPED, message, row_count=title_count)
    if header_count:
        message = f"skipped {format_count(header_count, 'repeated header')} among the data"
        yield Notice.warning(NoticeCode.REPEATED_HEADERS_SKIPPED, message, row_count=header_count)
    for keyword in dict.fromkeys(summary_keywords):
        message = f"skipped a summary row that starts with {keyword!r}"
        yield Notice.warning(NoticeCode.SUMMARY_ROW_SKIPPED, message, first_cell=keyword)


def _iterate_data_ranges(
    columns: list[pa.Array], title_count: int, start: int, repeated_indices: list[int]
) -> Iterator[tuple[int, int]]:
    """Yield the rows below each header, without copies of the titles and subheaders at the top."""

    def get_row(row_index: int) -> list[str]:
        return [normalize_header_cell(column[row_index].as_py()) for column in columns]

    row_count = len(columns[0])
    subheaders = [get_row(row_index) for row_index in range(title_count + 1, start)]
    titles = [get_row(row_index) for row_index in range(title_count)]
    for header_index in repeated_indices:
        stop = header_index
        # A title can differ between the tables, as in "Page 2", but it fills the same cells.
        for title in reversed(titles):
            if stop > start and list(map(bool, get_row(stop - 1))) == list(map(bool, title)):
                stop -= 1
        yield start, stop
        start = header_index + 1
        while subheaders and start < row_count and get_row(start) in subheaders:
            start += 1
    yield start, row_count


def _drop_empty_rows(columns: list[pa.Array]) -> tuple[list[pa.Array], list[int]]:
    """Return the filtered `columns`, and the number of non-empty rows above each empty row."""
    empty_mask = None
    for column in columns:
        blank_mask = compute_blank_mask(column)
        empty_mask = blank_mask if empty_mask is None else pc.and_(empty_mask, blank_mask)
        if not pc.any(empty_mask).as_py():
            return columns, []
    empty_indices = pc.indices_nonzero(empty_mask).to_pylist()
    offsets = [row_index - empty_count for empty_count, row_index in enumerate(empty_indices)]
    non_empty_mask = pc.invert(empty_mask)
    return [column.filter(non_empty_mask) for column in columns], offsets


def _get_sample_rows(columns: list[pa.Array]) -> list[list[str]]:
    row_limit = min(MAX_SAMPLE_ROW_COUNT, MAX_SAMPLE_CELL_COUNT // len(columns))
    row_count = max(MIN_SAMPLE_ROW_COUNT, row_limit)
    sample_columns = [column[:row_count].to_pylist() for column in columns]
    return [[cell.strip() for cell in row] for row in zip(*sample_columns)]


def _find_header(
    rows: list[list[str]], title_count: int, numeric_indices: list[int], expected_names: set[str]
) -> tuple[int, bool]:
    """Return the number of rows above the header or the data, and whether there is a header."""
    if len(rows) == 1:
        return 0, not any(map(is_number_or_date, rows[0]))
    first_row = rows[title_count]
    if _has_names(first_row, expected_names):
        return title_count, True
    later_rows = rows[title_count + 1 :]
    if later_rows.count(first_row) <= MAX_REPEATED_HEADER_FRACTION * len(rows):
        later_rows = [row for row in later_rows if row != first_row]
    if _is_header(first_row, later_rows, numeric_indices):
        return title_count, True
    # Without a header, a sparse first row is data, unless it has exactly one cell.
    is_title = sum(map(bool, rows[0])) == 1
    return title_count if is_title else 0, False


def _has_names(row: list[str], expected_names: set[str]) -> bool:
    names = (normalize_text(cell).casefold() for cell in row)
    return any(map(is_text_cell, expected_names)) and expected_names.issubset(names)


def _select_column_names(header_rows: list[list[str]], expected_names: set[str]) -> list[str]:
    """Return the row of names, with its empty cells filled from the other `header_rows`."""
    # The row of names has more distinct cells than a row of column groups or of units.
    names = max(
        header_rows, key=lambda row: (_has_names(row, expected_names), len(set(row) - {""}))
    )
    # An empty first cell marks a saved index.
    return [
        name or (next(filter(None, cells), "") if index else cells[0])
        for index, (name, cells) in enumerate(zip(names, zip(*header_rows)))
    ]


def _find_numeric_columns(rows: list[list[str]], title_count: int) -> list[int]:
    """Return the indices of the numeric columns, ignoring copies of the row after the titles."""
    first_row = rows[title_count]
    rows = rows[: title_count + 1] + [row for row in rows[title_count + 1 :] if row != first_row]
    offset = max(1, min(len(rows) // 2, MAX_TYPE_SAMPLE_OFFSET))
    sample_rows = rows[offset : offset + TYPE_SAMPLE_ROW_COUNT] or [first_row]
    return [index for index, cells in enumerate(zip(*sample_rows)) if is_numeric_column(cells)]


def _count_title_rows(rows: list[list[str]]) -> int:
    """Count the leading `rows` that contain text and have far fewer cells than the median."""
    cell_counts = [sum(map(bool, row)) for row in rows]
    median_count = sorted(cell_counts)[len(cell_counts) // 2]
    max_title_cell_count = min(median_count - 1, max(2, median_count // 2))
    title_count = 0
    for row, cell_count in zip(rows[:-2], cell_counts):
        if cell_count > max_title_cell_count or not any(map(is_text_cell, row)):
            break
        is_header_with_index = row[0] == "" and all(row[1:]) and len(row) == median_count
        if is_header_with_index:
            break
        title_count += 1
    return title_count


def _is_header(row: list[str], later_rows: list[list[str]], numeric_indices: list[int]) -> bool:
    if any(is_text_cell(row[index]) for index in numeric_indices):
        return True
    is_unique = [cell not in set(cells) for cell, cells in zip(row, zip(*later_rows))]
    if any(is_unique_cell and is_target_name(cell) for cell, is_unique_cell in zip(row, is_unique)):
        return True
    if numeric_indices:
        # pandas writes the header 0, 1, 2, ... for a DataFrame without column names.
        names = row[1:] if row[0] == "" else row
        is_range = names[:-1] == [str(index) for index in range(len(names) - 1)]
        return is_range and len(names) > 2 and is_unique[-1]
    return sum(is_unique) > len(is_unique) / 2


def _count_subheaders(
    rows: list[list[str]],
    header_index: int,
    numeric_indices: list[int],
    columns: list[pa.Array],
    repeated_indices: list[int],
) -> int:
    """Count the `rows` directly below the header that have more names or units, and no data."""
    max_count = min(MAX_HEADER_ROW_COUNT, len(rows) - 1 - header_index) - 1
    for count in range(max_count):
        row_index = header_index + 1 + count
        row = rows[row_index]
        numeric_cells = [row[index] for index in numeric_indices]
        if any(map(is_number_or_date, numeric_cells)):
            return count
        is_rule = numeric_cells and HORIZONTAL_RULE_PATTERN.fullmatch("".join(row))
        positions = {row_index, *(index + 1 + count for index in repeated_indices)}
        if not (
            is_rule
            or any(map(is_text_cell, numeric_cells))
            or _has_no_data_levels(rows, row_index, columns, positions)
        ):
            return count
    return max(max_count, 0)


def _has_no_data_levels(
    rows: list[list[str]], row_index: int, columns: list[pa.Array], positions: set[int]
) -> bool:
    """Return whether a row's cells in categorical columns occur only at the rows in `positions`.

    One such cell can be a rare level, so a second one, or an empty cell in a complete column of
    numbers, is required.
    """
    later_rows = [rows[index] for index in range(row_index, len(rows)) if index not in positions]
    if len(later_rows) < MIN_LEVEL_SAMPLE_ROW_COUNT:
        return False
    unique_count = 0
    has_missing_number = False
    for cell, column, profile in zip(rows[row_index], columns, build_column_profiles(later_rows)):
        has_missing_number |= profile.is_numeric and profile.is_complete and not cell
        # The column of one option of a multiple-choice question has its subheader as its level.
        if cell and len(profile.levels - {cell}) > 1:
            if not positions.issuperset(find_cell(column, column[row_index].as_py())):
                return False
            unique_count += is_text_cell(cell)
    return unique_count + has_missing_number >= 2
