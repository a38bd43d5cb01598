"""The reader for CSV, TSV and other delimited text. Every cell is read as a string."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dmrun.datasets.parsing.missing_values import normalize_text
from dmrun.datasets.parsing.numbers import is_number_or_date
from dmrun.datasets.readers.delimiter_detection import detect_delimiter, get_sample_lines
from dmrun.datasets.readers.header_detection import build_table_from_cells, infer_column_count
from dmrun.datasets.readers.stray_quotes import END_SENTINEL, escape_stray_quotes
from dmrun.datasets.table import RawTable
from dmrun.utils.csv_escaping import ESCAPED_FORMULA_PATTERN
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit
from dmrun.utils.notices import Notice, NoticeCode

# The delimiter for a file of one column: a control character that does not occur in text.
SINGLE_COLUMN_DELIMITER = "\x1f"

# Smaller blocks give chunks for which the overhead of each NumPy call is significant.
MIN_ARROW_BLOCK_BYTES = 2**22
ARROW_BLOCK_BYTES_PER_COLUMN = 2000
BATCH_ROW_COUNT = 20_000


def read_delimited(content: bytes, expected_names: Sequence[str]) -> RawTable:
    """Read delimited text, detecting its delimiter and its header.

    Parameters
    ----------
    content : bytes
        The text of the file, in UTF-8.
    expected_names : sequence of str
        Column names that help to detect the header, and a file of one column.

    Returns
    -------
    RawTable
        The columns as strings, with spreadsheet formula escapes removed.
    """
    sample_lines = get_sample_lines(content)
    first_line = normalize_text(sample_lines[0]).strip('"').casefold()
    is_single_column = [first_line] == [name.casefold() for name in expected_names]
    delimiter = SINGLE_COLUMN_DELIMITER if is_single_column else detect_delimiter(content)
    if delimiter == " ":
        lines = content.decode().splitlines()
        content = "\n".join(" ".join(line.split()) for line in lines).encode()
        sample_lines = get_sample_lines(content)
    column_count = _count_columns(sample_lines, delimiter)

    # pyarrow is fast but strict. The csv module accepts titles, padding and trailing delimiters.
    has_padded_quotes = f'{delimiter} "' in "".join(sample_lines)
    columns = None if has_padded_quotes else _read_with_arrow(content, delimiter, column_count)
    stray_line_numbers: list[int] = []
    if not columns or (b'"' in content and _may_have_stray_quote(content, columns)):
        text, stray_line_numbers = escape_stray_quotes(content.decode(), delimiter, column_count)
        # pyarrow accepts an unclosed quote.
        if not columns or stray_line_numbers or content.count(b'"') % 2:
            columns = _convert_rows_to_columns(_iterate_rows(text, delimiter, column_count))
    if b"'" in content and re.search(rb"'[ ']*[-=+@]", content):
        columns = [
            pc.replace_substring_regex(column, ESCAPED_FORMULA_PATTERN, r"\1") for column in columns
        ]
    table = build_table_from_cells(columns, expected_names)
    if stray_line_numbers:
        table.notices.append(_build_stray_quote_warning(stray_line_numbers))
    return replace(table, is_semicolon_delimited=delimiter == ";")


def _may_have_stray_quote(content: bytes, columns: list[pa.Array]) -> bool:
    """Return whether a cell has a line break, or the last line may be cut off inside a quote."""
    if content[content.rfind(b"\n") + 1 :].count(b'"') % 2:
        return True
    # Searching the raw character buffers is far faster than searching each cell.
    buffers = (chunk.buffers()[2] for column in columns for chunk in column.chunks)
    return any(b"\n" in data or b"\r" in data for data in map(bytes, filter(None, buffers)))


def _build_stray_quote_warning(line_numbers: list[int]) -> Notice:
    return Notice.warning(
        NoticeCode.STRAY_QUOTES_READ,
        f"read the unmatched quote on line {format_list(line_numbers)} as text",
        line_numbers=line_numbers,
    )


def _count_columns(sample_lines: list[str], delimiter: str) -> int:
    check_limit("columns", max(line.count(delimiter) for line in sample_lines) + 1)
    rows = list(csv.reader(sample_lines, delimiter=delimiter, skipinitialspace=True))
    column_count = infer_column_count(rows)
    if not column_count:
        raise InputError("the file has no data rows.")
    return column_count


def _read_with_arrow(content: bytes, delimiter: str, column_count: int) -> list[pa.Array] | None:
    """Return the columns, or None if a row has a different cell count."""
    column_names = [str(index) for index in range(column_count)]
    has_quotes = b'"' in content
    block_bytes = max(MIN_ARROW_BLOCK_BYTES, ARROW_BLOCK_BYTES_PER_COLUMN * column_count)
    column_types = dict.fromkeys(column_names, pa.string())
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=column_names, block_size=block_bytes),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=column_types, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table.columns


def _iterate_rows(text: str, delimiter: str, column_count: int) -> Iterator[list[str]]:
    """Yield rows of `column_count` cells. Pad title rows, and reject ragged data rows."""
    lines = itertools.chain(io.StringIO(text, newline=None), [END_SENTINEL])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    is_in_preamble = True
    line_number = 1
    for row in reader:
        if row == [END_SENTINEL]:
            return
        if row and row[-1].endswith(END_SENTINEL):
            break
        while len(row) > column_count and not row[-1].strip():
            row.pop()
        if len(row) == column_count:
            is_in_preamble = is_in_preamble and row[0].startswith("#")
            yield row
        elif any(map(str.strip, row)) and not row[0].startswith("#"):
            padded_row = _pad_preamble_row(row, column_count) if is_in_preamble else None
            if padded_row is None:
                raise InputError(
                    f"line {line_number} has {format_count(len(row), 'cell')}, but "
                    f"{column_count} are expected. Correct or remove it, and quote any text "
                    "that contains the delimiter."
                )
            yield padded_row
        line_number = reader.line_num + 1
    raise InputError(
        f"a quote on line {line_number} is never closed. Close it, or copy the file again."
    )


def _pad_preamble_row(row: list[str], column_count: int) -> list[str] | None:
    """Pad a header or title `row` to `column_count` cells, or return None for a data row."""
    is_mostly_text = sum(map(is_number_or_date, row)) < len(row) / 2
    if is_mostly_text and len(row) == column_count - 1 > 2:
        return ["", *row]  # R omits the header cell of the row names.
    if is_mostly_text or len(row) <= 2 < column_count - 1:
        return [" ".join(row)] + [""] * (column_count - 1)
    return None


def _convert_rows_to_columns(rows: Iterator[list[str]]) -> list[pa.Array]:
    batches = []
    while batch := list(itertools.islice(rows, BATCH_ROW_COUNT)):
        batches.append([pa.array(cells, pa.string()) for cells in zip(*batch)])
    return [pa.chunked_array(chunks) for chunks in zip(*batches)]
