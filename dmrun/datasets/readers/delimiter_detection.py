"""Detection of the delimiter of a text file, from a sample of its lines."""

import io
import itertools
import re

from clevercsv import Detector

from dmrun.datasets.parsing.date_syntax import is_date
from dmrun.datasets.readers.column_profile import is_text_cell
from dmrun.datasets.readers.decoding import decode_prefix
from dmrun.datasets.readers.header_detection import MAX_SAMPLE_ROW_COUNT, infer_column_count

CANDIDATE_DELIMITERS = [",", ";", "\t", "|", " "]
# The opening quote precedes the lookbehind, because a search for a literal is much faster.
QUOTED_CELL_PATTERN = re.compile(rb""""(?<![^,;\t| \r\n]")(?:[^"]|"")*+"(?![^,;\t| \r\n])""")
LONG_CELL_PATTERN = re.compile(r"([^,;\t|]{200})[^,;\t|]+")

SAMPLE_BYTES = 2**20
MIN_SAMPLE_LINE_COUNT = 5
DIALECT_SAMPLE_CHARACTER_COUNT = 4000
DIALECT_SAMPLE_LINE_COUNT = 20
DIALECT_LINE_CHARACTER_COUNT = 1000


def get_sample_lines(content: bytes) -> list[str]:
    """Return the first complete lines of the UTF-8 `content`, with their line endings."""
    byte_count = SAMPLE_BYTES
    while True:
        sample = io.StringIO(decode_prefix(content, byte_count), newline="")
        lines = list(itertools.islice(sample, MAX_SAMPLE_ROW_COUNT + 1))
        if byte_count >= len(content):
            return lines[:MAX_SAMPLE_ROW_COUNT]
        if len(lines) >= MIN_SAMPLE_LINE_COUNT:
            return lines[:-1]
        byte_count *= 4


def detect_delimiter(content: bytes) -> str:
    """Return the one of `CANDIDATE_DELIMITERS` that separates the cells of the UTF-8 `content`."""
    first_line_length = content.find(b"\n")
    sample = content[: max(SAMPLE_BYTES, MIN_SAMPLE_LINE_COUNT * first_line_length)]
    # Mask the quoted cells, because they can contain delimiters and line breaks.
    sample = QUOTED_CELL_PATTERN.sub(b"q", sample)
    lines = [line.strip("\r\n ") for line in get_sample_lines(sample) if line.strip()]
    # Use the first line, and the last lines of the sample, which cannot be titles.
    lines = lines[:1] + lines[1:][-DIALECT_SAMPLE_LINE_COUNT:]
    lines = [LONG_CELL_PATTERN.sub(r"\1", line)[:DIALECT_LINE_CHARACTER_COUNT] for line in lines]
    candidates = [
        delimiter
        for delimiter in CANDIDATE_DELIMITERS
        if sum(delimiter in line for line in lines) > len(lines) / 2
    ]
    # CleverCSV prefers more columns, so it would split phrases and dates of equally many words.
    if " " in candidates and any(
        _splits_into_values(lines, delimiter) for delimiter in candidates[:-1]
    ):
        candidates.remove(" ")
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    dialect_sample = "\n".join(lines)[:DIALECT_SAMPLE_CHARACTER_COUNT]
    dialect = Detector().detect(dialect_sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _splits_into_values(lines: list[str], delimiter: str) -> bool:
    """Return whether `delimiter` splits most `lines` into equally many single values."""
    rows = [line.split(delimiter) for line in lines]
    column_count = infer_column_count(rows)
    row_count = sum(len(row) == column_count and all(map(_is_single_value, row)) for row in rows)
    return row_count > len(rows) / 2


def _is_single_value(cell: str) -> bool:
    """Return whether `cell` is a word, a date or a phrase, and not a sequence of numbers."""
    words = cell.split()
    if len(words) < 2 or is_date(cell.strip()):
        return True
    # A number at either end can be half of a number with a decimal comma.
    is_text = list(map(is_text_cell, words))
    return is_text[0] and is_text[-1] and sum(is_text) > len(words) / 2
