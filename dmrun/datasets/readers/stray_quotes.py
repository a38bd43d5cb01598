"""Detection of quotes in delimited text that are part of a cell, and do not enclose it.

Many programs write text without quoting it. A cell that starts with a quote would then extend to
the next quote in the file, and absorb the rows between them.
"""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dmrun.datasets.parsing.numbers import is_number_or_date
from dmrun.datasets.readers.column_profile import ColumnProfile, build_column_profiles

if TYPE_CHECKING:
    from _csv import Reader

CONTEXT_ROW_COUNT = 200
MAX_INSPECTED_LINE_COUNT = 50
# Prose can contain the delimiter by chance, but not equally often on this many consecutive lines.
MIN_CONCLUSIVE_LINE_COUNT = 10
# The search stops once the valid multi-line cells outnumber the stray quotes by this many.
CONCLUSIVE_VALID_CELL_COUNT = 20
# This line is appended to the text. It becomes part of a cell only if a quote is unclosed.
END_SENTINEL = "\1"


def escape_stray_quotes(text: str, delimiter: str, column_count: int) -> tuple[str, list[int]]:
    """Escape each opening quote that would merge rows or cells.

    Parameters
    ----------
    text : str
        Delimited text.
    delimiter : str
        The delimiter of `text`.
    column_count : int
        The number of cells in a row.

    Returns
    -------
    text : str
        The text with the same line numbers. It is unchanged if most of its multi-line cells are
        valid, since the program that wrote it then quotes correctly.
    line_numbers : list of int
        The one-based numbers of the lines that were changed.
    """
    if column_count == 1 or '"' not in text:
        return text, []
    lines = [*io.StringIO(text, newline=None), END_SENTINEL]
    scanner = _QuoteScanner(lines, delimiter, column_count)
    line_numbers = []
    valid_cell_count = 0
    recent_starts: deque[int] = deque(maxlen=CONTEXT_ROW_COUNT // 2)
    start = 0
    while start < len(lines) - 1:
        recent_starts.append(start)
        stop = start + 1
        if '"' in lines[start]:
            reader = scanner.create_reader(start)
            row = next(reader)
            stop = start + reader.line_num
            is_suspect = reader.line_num > 1 or len(row) < column_count
            if is_suspect and scanner.has_stray_quote(start, stop, recent_starts[0]):
                scanner.escape_line(start)
                stop = start + 1
                line_numbers.append(stop)
            elif reader.line_num > 1:
                valid_cell_count += 1
                if valid_cell_count >= len(line_numbers) + CONCLUSIVE_VALID_CELL_COUNT:
                    break
        start = stop
    if len(line_numbers) <= valid_cell_count:
        return text, []
    return "".join(lines[:-1]), line_numbers


class _QuoteScanner:
    """Compares two readings of `lines`: RFC 4180, and one row on each line."""

    def __init__(self, lines: list[str], delimiter: str, column_count: int) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._column_count = column_count
        separator = re.escape(delimiter)
        # The groups are the content of a correctly quoted cell, and any other cell.
        self._cell_pattern = re.compile(
            rf'(?: *"((?:[^"]|"")*+)" *|([^{separator}]*)){separator}',
        )

    def create_reader(self, start: int) -> "Reader":
        """Return a reader of the RFC 4180 rows from the line at index `start`."""
        lines = map(self._lines.__getitem__, range(start, len(self._lines)))
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def has_stray_quote(self, start: int, stop: int, context_start: int) -> bool:
        """Return whether the lines from `start` to `stop` are rows like those around them."""
        is_unclosed = stop == len(self._lines)
        stop = min(stop, start + MAX_INSPECTED_LINE_COUNT, len(self._lines) - 1)
        rows = [self._split_line(line) for line in self._lines[start:stop] if line.strip()]
        complete_rows = [row for row in rows if len(row) == self._column_count]
        if len(rows[0]) != self._column_count or len(complete_rows) <= len(rows) / 2:
            return False
        is_conclusive = len(complete_rows) == len(rows) and (
            self._delimiter == "\t" or len(rows) >= MIN_CONCLUSIVE_LINE_COUNT
        )
        if is_conclusive and not is_unclosed:
            return True
        profiles = build_column_profiles(list(self._iterate_context_rows(context_start)))
        if is_unclosed:
            # Among numbers or levels, the closing quote was lost, and the opening one is not text.
            return not any(
                cell.startswith('"') and (profile.is_numeric or profile.levels)
                for cell, profile in zip(rows[0], profiles)
            )
        return sum(_is_typical_row(row, profiles) for row in complete_rows) > len(rows) / 2

    def escape_line(self, index: int) -> None:
        """Rewrite the line at `index` as one correctly quoted row."""
        cells = self._split_line(self._lines[index])
        quoted_cells = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        self._lines[index] = self._delimiter.join(quoted_cells) + "\n"

    def _split_line(self, line: str) -> list[str]:
        matches = self._cell_pattern.findall(line.removesuffix("\n") + self._delimiter)
        return [quoted.replace('""', '"') or literal for quoted, literal in matches]

    def _iterate_context_rows(self, start: int) -> Iterator[list[str]]:
        rows = itertools.islice(self.create_reader(start), CONTEXT_ROW_COUNT)
        return (row for row in rows if len(row) == self._column_count)


def _is_typical_row(row: list[str], profiles: Sequence[ColumnProfile]) -> bool:
    """Return whether `row` has numbers or known levels, in most columns that consist of those."""
    matches = [
        is_number_or_date(cell) if profile.is_numeric else cell in profile.levels
        for cell, profile in zip(map(str.strip, row), profiles)
        if cell and (profile.is_numeric or profile.levels)
    ]
    return sum(matches) > len(matches) / 2
