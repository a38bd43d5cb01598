"""Command output: results on standard output, other text on standard error, and exit codes."""

import decimal
import json
import math
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum

from dmrun.datasets.option_types import OutputFormat
from dmrun.utils.csv_escaping import write_csv
from dmrun.utils.table_formats import format_latex_table, format_markdown_table
from dmrun.utils.terminal import TerminalProgress, strip_control_characters

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2
# A command that a signal stops exits with this offset plus the signal number, as in a shell.
SIGNAL_EXIT_CODE_OFFSET = 128

MAX_LINE_WIDTH = 100
MAX_HEADER_RULE_WIDTH = 60
# Floats with a magnitude outside this range are printed in scientific notation.
MIN_FIXED_POINT_MAGNITUDE = 5e-4
MAX_FIXED_POINT_MAGNITUDE = 1e6
MAX_INTEGER_MAGNITUDE = 1e12


class ExitCode(IntEnum):
    """The exit status of a command."""

    SUCCESS = 0
    FAILURE = 1
    INVALID_INPUT = 2
    SYSTEM_ERROR = 3
    INTERRUPTED = 130


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the output of plugins, including their native libraries, to standard error."""
    sys.stdout.flush()
    original_descriptor = os.dup(STDOUT_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        import ctypes

        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(original_descriptor, STDOUT_DESCRIPTOR)
        os.close(original_descriptor)


def print_sentences(
    sentences: Iterable[str], output_format: OutputFormat = "table", heading: str | None = None
) -> None:
    """Print a blank line, then wrapped sentences.

    Parameters
    ----------
    sentences : iterable of str
        Each starts on a new line.
    output_format : OutputFormat, default="table"
        With any format but ``"table"``, the sentences go to standard error, so that standard
        output stays machine-readable.
    heading : str, optional
        A line to print before the sentences.
    """
    stream = sys.stdout if output_format == "table" else sys.stderr
    paragraphs = [f"{heading}:", *sentences] if heading else sentences
    wrapper = textwrap.TextWrapper(MAX_LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    print(file=stream)
    for paragraph in paragraphs:
        print(wrapper.fill(strip_control_characters(paragraph)), file=stream)


def print_records(
    records: Sequence[Mapping[str, object]],
    output_format: OutputFormat = "table",
    column_names: Sequence[str] | None = None,
) -> None:
    """Print records as a table.

    Parameters
    ----------
    records : sequence of mapping
        One mapping from column name to value for each row. A missing key gives an empty cell.
    output_format : OutputFormat, default="table"
        The format of the table.
    column_names : sequence of str, optional
        The columns to print. By default, the keys of the first record.
    """
    if not column_names:
        column_names = list(records[0]) if records else []
    rows = ([record.get(name) for name in column_names] for record in records)
    print_rows(column_names, rows, output_format)


def print_rows(
    column_names: Sequence[str],
    rows: Iterable[Sequence[object]],
    output_format: OutputFormat = "table",
) -> None:
    """Print `rows` under `column_names` in `output_format`. Non-finite floats print as missing."""
    normalized_rows = ([_normalize_cell(cell) for cell in row] for row in rows)
    if output_format == "csv":
        write_csv(sys.stdout, column_names, normalized_rows)
        return
    with TerminalProgress() as progress:
        progress.set_stage("Formatting the table")
        if output_format == "json":
            text = _format_json(column_names, normalized_rows)
        else:
            text = _format_text_table(column_names, list(normalized_rows), output_format)
    print(text)


def _normalize_cell(cell: object) -> object:
    """Convert a Decimal or NumPy scalar to a built-in type, and a non-finite float to None."""
    if isinstance(cell, decimal.Decimal):
        cell = float(cell)
    elif hasattr(cell, "item"):
        cell = cell.item()
    if isinstance(cell, float) and not math.isfinite(cell):
        return None
    return cell


def _format_json(column_names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    # A query can return duplicate column names, but the keys of a JSON object must be unique.
    keys = [
        f"{name}_{index + 1}" if name in column_names[:index] else name
        for index, name in enumerate(column_names)
    ]
    lines = (json.dumps(dict(zip(keys, row)), default=str, ensure_ascii=False) for row in rows)
    return "[" + ",\n ".join(lines) + "]"


def _format_text_table(
    column_names: Sequence[str], rows: list[list[object]], output_format: OutputFormat
) -> str:
    text_rows = [[_format_cell(cell) for cell in row] for row in (column_names, *rows)]
    numeric_mask = [
        any(isinstance(row[index], int | float) for row in rows)
        for index in range(len(column_names))
    ]
    if output_format == "latex":
        return format_latex_table(text_rows, numeric_mask)
    if output_format == "markdown":
        return format_markdown_table(text_rows, numeric_mask)
    return _format_aligned_table(text_rows, numeric_mask)


def _format_cell(cell: object) -> str:
    if cell is None:
        return ""
    if not isinstance(cell, float):
        return strip_control_characters(str(cell)).replace("\n", " ")
    magnitude = abs(cell)
    # 0 and 1 keep their decimals, because they usually occur in columns of proportions.
    if cell.is_integer() and 1 < magnitude < MAX_INTEGER_MAGNITUDE:
        return str(int(cell))
    if cell == 0 or MIN_FIXED_POINT_MAGNITUDE <= magnitude < MAX_FIXED_POINT_MAGNITUDE:
        return f"{cell:.4f}"
    return f"{cell:.3e}"


def _format_aligned_table(text_rows: list[list[str]], numeric_mask: list[bool]) -> str:
    """Format a header and data rows as space-padded columns, with numeric ones right-aligned."""
    # The tabulate package is 10 times slower than this on 5,000 rows.
    widths = [max(map(_get_display_width, column)) for column in zip(*text_rows)]
    header, *body = text_rows
    header_rule = ["-" * min(width, MAX_HEADER_RULE_WIDTH) for width in widths]

    def format_row(row: list[str]) -> str:
        padded_cells = []
        for text, width, is_numeric in zip(row, widths, numeric_mask):
            padding = " " * (width - _get_display_width(text))
            padded_cells.append(padding + text if is_numeric else text + padding)
        return "  ".join(padded_cells).rstrip()

    return "\n".join(map(format_row, [header, header_rule, *body]))


def _get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
