"""The reader for JSON Lines, and for JSON arrays with one object per row."""

import json
import re
from typing import Any

from dmrun.datasets.readers.in_memory import read_in_memory_table
from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError

# JSON has no comments, but no valid line of it starts like one.
COMMENT_LINE_PATTERN = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)


def read_json_records(text: str) -> RawTable:
    """Read `text` as a JSON array of objects, or as one object per line."""
    text = COMMENT_LINE_PATTERN.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
    if text.lstrip().startswith("["):
        records = _parse_json(text, line_offset=0)
    else:
        records = [
            _parse_json(line, line_offset)
            for line_offset, line in enumerate(text.split("\n"))
            if line.strip()
        ]
    is_column_oriented = len(records) == 1 and all(
        isinstance(value, dict | list) for value in records[0].values()
    )
    if is_column_oriented or not all(isinstance(record, dict) for record in records):
        raise InputError("the JSON must contain one object per row. Save it as JSON Lines.")
    return read_in_memory_table(records)


def _parse_json(text: str, line_offset: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {line_offset + error.lineno} is not valid JSON Lines ({error.msg}). Correct it, "
            "or save the table with one object per line."
        ) from error
