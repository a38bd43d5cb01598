"""Recognition of a date column, and parsing of new rows by a training date column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.arrow_types import is_text_type
from dmrun.datasets.parsing.date_syntax import is_date
from dmrun.datasets.parsing.dates import ParsedDates, convert_timestamps, parse_dates
from dmrun.datasets.parsing.missing_values import MISSING_NUMBER_TOKENS, mask_missing_strings
from dmrun.datasets.parsing.numeric_dates import decode_new_numeric_dates
from dmrun.datasets.parsing.vectorized_numbers import cast_to_floats
from dmrun.datasets.table import ParsedColumn, RawTable
from dmrun.learning.preprocessing.feature_table import ColumnFormat, Feature
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option

_SAMPLE_ROW_COUNT = 200
_NUMBER_PATTERN = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"


def is_timestamp_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an Arrow date or timestamp type."""
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def parse_timestamp_column(name: str, cells: pa.Array) -> ParsedColumn:
    """Convert `cells` of an Arrow date or timestamp type to the date column `name`."""
    return _build_date_column(name, convert_timestamps(cells))


def parse_date_column(table: RawTable, column_index: int, cells: pa.Array) -> ParsedColumn | None:
    """Parse the strings `cells`, or return None unless all are dates or missing."""
    sample = mask_missing_strings(cells[:_SAMPLE_ROW_COUNT]).drop_null().unique().to_pylist()
    if not sample or not all(map(is_date, sample)):
        return None
    # This test is faster than masking, which a complete column does not need.
    if pc.min(pc.binary_length(cells)).as_py() <= max(map(len, MISSING_NUMBER_TOKENS)):
        cells = mask_missing_strings(cells)
    dates = parse_dates(cells, None, table.get_row_number)
    if np.isnan(dates.days).sum() > cells.null_count:
        return None
    return _build_date_column(table.column_names[column_index], dates)


def parse_new_dates(table: RawTable, column_index: int, training_feature: Feature) -> ParsedColumn:
    """Parse each cell of a column of new rows as a date, independently of the other cells.

    Parameters
    ----------
    table : RawTable
        The new rows.
    column_index : int
        The column, in any notation of dates.
    training_feature : Feature
        The date feature of the training table.

    Returns
    -------
    ParsedColumn

    Raises
    ------
    InputError
        If a cell is not a date, is ambiguous, or contradicts the training format.
    """
    training_format = training_feature.column_format
    cells = table.get_column(column_index)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if is_timestamp_type(cells.type):
        dates = convert_timestamps(cells)
    else:
        cells = mask_missing_strings(cells if is_text_type(cells.type) else cells.cast("string"))
        dates = parse_dates(cells, training_format, table.get_row_number)
    _validate_time_zones(table, cells, dates, training_format)

    days = dates.days
    invalid_mask = np.isnan(days) & cells.is_valid().to_numpy(zero_copy_only=False)
    if invalid_mask.any():
        texts = cells.filter(invalid_mask)
        numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER_PATTERN), texts, None)
        values = cast_to_floats(numbers)
        sentinel_mask = np.isin(values, training_format.sentinel_values or ())
        values = np.where(sentinel_mask, np.nan, values)
        days[invalid_mask] = decode_new_numeric_dates(values, training_format.date_notation)
        invalid_mask[invalid_mask] = np.isnan(days[invalid_mask]) & ~sentinel_mask
    _reject_first_cell(table, cells, invalid_mask, "is not a date. Correct or empty the cell")
    return ParsedColumn(training_feature, days)


def _build_date_column(name: str, dates: ParsedDates) -> ParsedColumn:
    return ParsedColumn(Feature(name, "date", column_format=dates.column_format), dates.days)


def _validate_time_zones(
    table: RawTable, cells: pa.Array, dates: ParsedDates, training_format: ColumnFormat
) -> None:
    """Reject a time with a zone if the training times have none, and the reverse."""
    time_zone = training_format.time_zone
    if time_zone is None:
        return
    conflict_mask = ~np.isnan(dates.days) & (dates.has_time_zone != bool(time_zone))
    if training_format.is_integer:
        # Training has only dates, so no result depends on a time of day.
        conflict_mask &= bool(time_zone) and dates.days % 1 > 0
    if time_zone:
        description = f"has no time zone, unlike the training times ({time_zone}). Add its zone"
    else:
        description = "has a time zone, unlike the training times. Convert it to their local time"
    _reject_first_cell(table, cells, conflict_mask, description)


def _reject_first_cell(
    table: RawTable, cells: pa.Array, invalid_mask: np.ndarray, description: str
) -> None:
    if invalid_mask.any():
        index = int(invalid_mask.argmax())
        raise InputError(
            f"row {table.get_row_number(index)} contains {str(cells[index].as_py())!r}, which "
            f"{description}, or exclude the column with {format_option('ignore')}."
        )
