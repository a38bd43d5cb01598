"""The reader for ARFF and KEEL files.

liac-arff does not support dates, row weights, tab delimiters or KEEL's header, and truncates
non-integers in an integer attribute. Each line is therefore rewritten before liac-arff parses it.
"""

import io
import re
from typing import NamedTuple

import arff
import numpy as np
import pyarrow as pa

from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_shape
from dmrun.utils.notices import Notice, NoticeCode

QUOTED_STRING_PATTERN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The groups are the name, the type and the date format.
ATTRIBUTE_PATTERN = re.compile(
    rf"@attribute\s+({QUOTED_STRING_PATTERN}|[^\s{{]+)"
    rf"\s*(\{{(?:{QUOTED_STRING_PATTERN}|[^}}])*\}}|[a-z]+)"
    rf"\s*({QUOTED_STRING_PATTERN}|[^\s%]*)",
    re.IGNORECASE,
)
VALUE_PATTERN = re.compile(rf"{QUOTED_STRING_PATTERN}|[^\s,]+")
# The group is an escape sequence that liac-arff supports.
BACKSLASH_PATTERN = re.compile(r"""(\\(?:[\\"'%tnrbf]|[0-7]{1,3}(?!\d)|u[0-9a-f]{4}))|\\""")
ATTRIBUTE_TYPE_REPLACEMENTS = {"integer": "numeric", "date": "string"}
ROW_WEIGHT_PATTERN = re.compile(r"(?<=\S)[\s,]+\{\s*(\d*\.?\d+([eE][-+]?\d+)?)\s*\}$")
# ARFF date formats use the pattern letters of Java's SimpleDateFormat.
JAVA_TO_STRPTIME_DIRECTIVES = {
    "yyyy": "%Y", "yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d",
    "D": "%j", "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f",
    "a": "%p", "Z": "%z", "X": "%z", "z": "%Z",
}  # fmt: skip
# A quoted literal, or a run of one pattern letter.
JAVA_DATE_TOKEN_PATTERN = re.compile(r"'([^']+)'|([A-Za-z])\2*")


class _Header(NamedTuple):
    """The declarations that liac-arff does not receive, and the index of the ``@data`` line."""

    column_names: list[str]
    date_format_by_column: dict[int, str]
    output_names: str | None
    data_line_index: int


def read_arff(text: str) -> RawTable:
    """Read ARFF or KEEL text.

    Parameters
    ----------
    text : str
        The content of the file, with dense or sparse rows.

    Returns
    -------
    RawTable
        A typed table with declared levels. It has weights if they vary between rows, and a
        declared target if the header has KEEL's ``@outputs``.
    """
    lines = [line.strip() for line in io.StringIO(text, newline=None)]
    header = _rewrite_header(lines)
    check_shape(len(lines) - header.data_line_index, len(header.column_names))
    weights = []
    for line_index in range(header.data_line_index + 1, len(lines)):
        line = lines[line_index]
        if line and not line.startswith("%"):
            lines[line_index], weight = _normalize_row(line, len(header.column_names))
            weights.append(weight)

    columns = _parse_columns(lines, header)
    table = RawTable(header.column_names, columns, is_typed=True, has_declared_levels=True)
    if np.ptp(weights):
        table.weights = np.array(weights)
        message = "the file has sample weights, which the classifiers use and the measures ignore"
        table.notices.append(Notice.warning(NoticeCode.SAMPLE_WEIGHTS_READ, message))
    if header.output_names:
        table.declared_target_index = table.get_column_index(header.output_names.split(",")[-1])
    return table


def _rewrite_header(lines: list[str]) -> _Header:
    """Rewrite the header `lines` in place, preserving the line numbers for error messages."""
    column_names: list[str] = []
    date_format_by_column: dict[int, str] = {}
    output_names = None
    for line_index, line in enumerate(lines):
        keyword = line.split(maxsplit=1)[0].lower() if line else ""
        if keyword == "@data":
            lines[line_index] = keyword
            return _Header(column_names, date_format_by_column, output_names, line_index)
        if declaration := ATTRIBUTE_PATTERN.match(line):
            name, attribute_type, date_format = declaration.groups()
            type_name = attribute_type.lower()
            if type_name == "relational":
                raise InputError(
                    f"line {line_index + 1} declares a relational attribute, which is not "
                    "supported. Flatten it first."
                )
            if type_name == "date" and date_format:
                date_format_by_column[len(column_names)] = _remove_quotes(date_format)
            column_names.append(_remove_quotes(name))
            attribute_type = ATTRIBUTE_TYPE_REPLACEMENTS.get(type_name, attribute_type)
            if attribute_type.startswith("{"):
                levels = VALUE_PATTERN.findall(_escape_backslashes(attribute_type[1:-1]))
                attribute_type = "{" + ",".join(levels) + "}"
            lines[line_index] = f"@attribute a{line_index} {attribute_type}"
        elif keyword == "@relation":
            lines[line_index] = "@relation data"
        elif keyword.startswith(("@input", "@output")):
            if keyword.startswith("@output"):
                output_names = line[len(keyword) :].strip()
            lines[line_index] = ""
    raise InputError("the file has no @data line, so it is probably truncated. Copy it again.")


def _parse_columns(lines: list[str], header: _Header) -> list[pa.Array]:
    try:
        content = arff.load(iter(lines))
    except arff.ArffException as error:
        raise InputError(
            f"line {error.line} does not match the @attribute declarations. Correct or remove it."
        ) from error
    if not content["data"]:
        raise InputError("the file has no data rows.")

    columns = []
    for column_index, cells in enumerate(zip(*content["data"])):
        _, attribute_type = content["attributes"][column_index]
        if column_index in header.date_format_by_column:
            name = header.column_names[column_index]
            column = _parse_date_column(name, cells, header.date_format_by_column[column_index])
        elif attribute_type in ("NUMERIC", "REAL"):
            column = pa.array(cells, pa.float64())
        else:
            column = pa.array(cells, pa.string())
        is_nominal = isinstance(attribute_type, list)
        columns.append(column.dictionary_encode() if is_nominal else column)
    return columns


def _remove_quotes(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[0] in "'\"" else text


def _escape_backslashes(text: str) -> str:
    """Double each backslash in the quoted strings of `text` that starts no escape sequence."""
    if "\\" not in text:
        return text

    def escape_string(string_match: re.Match[str]) -> str:
        return BACKSLASH_PATTERN.sub(lambda match: match[1] or "\\\\", string_match[0])

    return re.sub(QUOTED_STRING_PATTERN, escape_string, text)


def _normalize_row(line: str, column_count: int) -> tuple[str, float]:
    """Return `line` as comma-separated values without a comment or a weight, and its weight."""
    line = _escape_backslashes(line.replace("<null>", "?"))
    if "%" in line:
        line = re.sub(rf"({QUOTED_STRING_PATTERN})|\s%.*", lambda match: match[1] or "", line)
        line = line.strip()
    weight = 1.0
    weight_match = ROW_WEIGHT_PATTERN.search(line) if line.endswith("}") else None
    if weight_match:
        weight = float(weight_match[1])
        line = line[: weight_match.start()]
    if line.startswith("{"):
        return re.sub(r"[\s,]*\}[\s,]*$", "}", line), weight
    if "\t" in line or "," not in line:
        line = ",".join(VALUE_PATTERN.findall(line))
    # A final comma precedes a missing value only if the row would otherwise be too short.
    while line.endswith(",") and re.sub(QUOTED_STRING_PATTERN, "", line).count(",") >= column_count:
        line = line[:-1].rstrip()
    return line, weight


def _parse_date_column(name: str, cells: tuple[str | None, ...], java_format: str) -> pa.Array:
    import pandas as pd

    strptime_format = JAVA_DATE_TOKEN_PATTERN.sub(_translate_date_token, java_format)
    dates = pd.to_datetime(pd.Series(cells), format=strptime_format, utc=True, errors="coerce")
    # liac-arff returns "0" for a value that a sparse row omits.
    dates[[cell == "0" for cell in cells]] = pd.Timestamp(0, tz="UTC")
    invalid_cells = [cell for cell, is_missing in zip(cells, dates.isna()) if cell and is_missing]
    if invalid_cells:
        raise InputError(
            f"column {name!r}: {invalid_cells[0]!r} does not match the declared format "
            f"{java_format!r}. Correct the value or the format."
        )
    return pa.array(dates)


def _translate_date_token(match: re.Match[str]) -> str:
    """Convert a `match` of `JAVA_DATE_TOKEN_PATTERN` to a literal or a strptime directive."""
    quoted_literal = match[1]
    token = match[0]
    return (
        quoted_literal
        or JAVA_TO_STRPTIME_DIRECTIVES.get(token)
        or JAVA_TO_STRPTIME_DIRECTIVES.get(token[0], token)
    )
