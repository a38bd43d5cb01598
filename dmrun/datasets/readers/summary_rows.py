"""Detection of the totals and averages below a table."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.parsing.numbers import is_number_or_date
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.readers.column_profile import build_column_profiles, is_text_cell
from dmrun.datasets.table import RawTable, generate_column_names
from dmrun.utils.exceptions import InputError

SUMMARY_KEYWORD_PATTERN = re.compile(
    r"(grand )?((?P<total>totals?|sum)|average|mean):?", re.IGNORECASE
)
PROFILE_ROW_COUNT = 30
MAX_SUMMARY_ROW_COUNT = 4
MAX_AVERAGED_COLUMN_COUNT = 5


def find_summary_keywords(columns: list[pa.Array], start: int, stop: int) -> list[str]:
    """Find the summary rows at the end of a table.

    Parameters
    ----------
    columns : list of pyarrow.Array
        String columns without an empty row.
    start, stop : int
        The range of the table's rows, below its header.

    Returns
    -------
    list of str
        The first non-empty cell of each of the last rows, if they are summaries.
    """
    keywords: list[str] = []
    for row_index in range(stop - 1, max(start, stop - 1 - MAX_SUMMARY_ROW_COUNT), -1):
        first_cell = next(filter(None, (column[row_index].as_py().strip() for column in columns)))
        if not SUMMARY_KEYWORD_PATTERN.fullmatch(first_cell):
            break
        keywords.insert(0, first_cell)
    if not keywords:
        return []
    data_columns = [column[start : stop - len(keywords)] for column in columns]
    summary_keywords: list[str] = []
    for row_index, keyword in zip(range(stop - 1, start, -1), reversed(keywords)):
        if not _is_summary([column[row_index].as_py().strip() for column in columns], data_columns):
            break
        summary_keywords.insert(0, keyword)
    return summary_keywords


def _is_summary(row: list[str], data_columns: list[pa.Array]) -> bool:
    """Return whether `row`, whose first non-empty cell is a keyword, summarizes `data_columns`."""
    text_indices = [index for index, cell in enumerate(row) if is_text_cell(cell)]
    if any(_contains_text(data_columns[index], row[index]) for index in text_indices):
        return False
    keyword_index = text_indices[0]
    keyword_match = SUMMARY_KEYWORD_PATTERN.fullmatch(row[keyword_index])
    if keyword_match and keyword_match["total"]:
        return True
    # "Average" is also a common level, so a row with it needs other evidence.
    sample_rows = zip(*(column[:PROFILE_ROW_COUNT].to_pylist() for column in data_columns))
    profiles = build_column_profiles(list(sample_rows))
    if profiles[keyword_index].is_numeric:
        return True
    lacks_levels = len(text_indices) == 1 and any(
        profile.is_complete and profile.levels and not cell for cell, profile in zip(row, profiles)
    )
    number_indices = [index for index, cell in enumerate(row) if is_number_or_date(cell)]
    matches = [
        _is_mean(row[index], data_columns[index])
        for index in number_indices[:MAX_AVERAGED_COLUMN_COUNT]
    ]
    return lacks_levels or sum(matches) > len(matches) / 2


def _contains_text(column: pa.Array, text: str) -> bool:
    cells = pc.unique(column)
    return pc.any(pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), text.lower())).as_py()


def _is_mean(cell: str, column: pa.Array) -> bool:
    """Return whether `cell` is the mean of `column`, rounded to the digits that `cell` has."""
    cells = pa.concat_arrays([*pa.chunked_array(column).chunks, pa.array([cell])])
    try:
        parsed = parse_column(
            RawTable(generate_column_names(1), [cells]), 0, detect_sentinels=False
        )
    except InputError:
        return False
    values = parsed.values[:-1]
    if parsed.feature.has_levels or np.isnan(values).all():
        return False
    value = float(parsed.values[-1])
    last_digit = 10.0 ** int(Decimal(repr(value)).as_tuple().exponent)
    return bool(np.isclose(np.nanmean(values), value, atol=last_digit / 2))
