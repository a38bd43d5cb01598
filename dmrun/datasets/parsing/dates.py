"""Parsing of a column of dates.

Arrow splits each cell into a date, a time of day and a suffix, and only the distinct values of
each are parsed. New rows are parsed by the training format alone, and never by each other.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.arrow_types import to_contiguous_array
from dmrun.datasets.parsing.date_syntax import (
    COMPACT_TIMESTAMP_PATTERN,
    COMPACT_TIMESTAMP_REPLACEMENT,
    TIMESTAMP_PATTERN,
    DateSpelling,
    TimeSuffix,
    parse_date_spelling,
    parse_time_suffix,
)
from dmrun.learning.preprocessing.feature_table import ColumnFormat
from dmrun.utils.exceptions import InputError
from dmrun.utils.lazy_import import IMPORT_LOCK
from dmrun.utils.option_names import format_option

MICROSECONDS_PER_DAY = 86_400e6
TEXT_NOTATION = "text"
DOTTED_NOTATION = "dotted"
YEAR_RANGE_NOTATION = "year range"
_MICROSECONDS_PER_MINUTE = 60 * 10**6
_MICROSECONDS_PER_HALF_DAY = 12 * 60 * _MICROSECONDS_PER_MINUTE
_PREFIX_ROW_COUNT = 100
_INVALID_SPELLING = DateSpelling("")


class ParsedDates(NamedTuple):
    """The dates of one column.

    Attributes
    ----------
    days : ndarray of shape (n_samples,)
        Days since 1970-01-01 UTC, with NaN for missing and invalid dates.
    column_format : ColumnFormat
    has_time_zone : ndarray of bool of shape (n_samples,)
    """

    days: np.ndarray
    column_format: ColumnFormat
    has_time_zone: np.ndarray


def convert_timestamps(cells: pa.Array) -> ParsedDates:
    """Convert `cells` of an Arrow date or timestamp type."""
    time_zone = getattr(cells.type, "tz", None)
    microseconds = cells.cast(pa.timestamp("us", time_zone), safe=False).cast(pa.int64())
    floats = microseconds.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    column_format = ColumnFormat(date_notation=TEXT_NOTATION, time_zone=time_zone or "")
    has_time_zone = np.full(len(cells), bool(time_zone))
    return ParsedDates(floats / MICROSECONDS_PER_DAY, column_format, has_time_zone)


def parse_dates(
    cells: pa.Array,
    training_format: ColumnFormat | None = None,
    get_row_number: Callable[[int], int] | None = None,
) -> ParsedDates:
    """Parse strings as dates.

    Parameters
    ----------
    cells : pyarrow.Array
        Strings, or nulls for missing values.
    training_format : ColumnFormat, optional
        The format of the training column, when parsing new rows. By default, it is inferred.
    get_row_number : callable, optional
        Maps an index of `cells` to its row number, for error messages.

    Returns
    -------
    ParsedDates

    Raises
    ------
    InputError
        If the order of day and month is ambiguous or contradictory.
    """
    try:
        # The fast path, for ISO 8601. Arrow reports an invalid cell only after casting all cells.
        cells[:_PREFIX_ROW_COUNT].cast(pa.timestamp("us"))
        return convert_timestamps(cells.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        pass
    texts, text_indices = _factorize_strings(cells)

    def describe_text(text_index: int) -> str:
        description = repr(texts[text_index].as_py())
        if get_row_number is None:
            return description
        return f"{description} in row {get_row_number(int((text_indices == text_index).argmax()))}"

    days, column_format, has_time_zone = _parse_texts(texts, training_format, describe_text)
    return ParsedDates(days[text_indices], column_format, has_time_zone[text_indices])


def _factorize_strings(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct `cells` in order of first appearance, and the index of each cell."""
    encoded = to_contiguous_array(pc.fill_null(cells, "")).dictionary_encode()
    return encoded.dictionary.cast(pa.string()), encoded.indices.to_numpy()


def _parse_texts(
    texts: pa.Array, training_format: ColumnFormat | None, describe_text: Callable[[int], str]
) -> ParsedDates:
    texts = pc.replace_substring_regex(
        texts, COMPACT_TIMESTAMP_PATTERN, COMPACT_TIMESTAMP_REPLACEMENT, max_replacements=1
    )
    dates, clocks, suffix_cells = pc.extract_regex(texts, TIMESTAMP_PATTERN).flatten()
    dates = pc.coalesce(dates, texts)
    suffix_texts, suffix_indices = _factorize_strings(suffix_cells)
    suffixes = list(map(parse_time_suffix, suffix_texts.to_pylist()))
    years = [suffix.year if suffix else "" for suffix in suffixes]
    if any(years):
        dates = pc.binary_join_element_wise(dates, pa.array(years).take(suffix_indices), " ")

    date_texts, date_indices = _factorize_strings(dates)
    spellings = [parse_date_spelling(text) or _INVALID_SPELLING for text in date_texts.to_pylist()]
    iso_dates, column_format = _resolve_spellings(
        spellings, training_format, lambda index: describe_text((date_indices == index).argmax())
    )
    microseconds = _parse_microseconds(iso_dates)[date_indices]
    microseconds += _parse_clocks(clocks, suffixes, suffix_indices)
    offsets = np.array([suffix.offset_minutes if suffix else None for suffix in suffixes], float)
    offsets = offsets[suffix_indices]
    microseconds -= np.nan_to_num(offsets) * _MICROSECONDS_PER_MINUTE
    time_zone = _infer_time_zone(offsets[~np.isnan(microseconds)])
    return ParsedDates(
        microseconds / MICROSECONDS_PER_DAY,
        column_format._replace(time_zone=time_zone),
        ~np.isnan(offsets),
    )


def _parse_microseconds(texts: list[str] | np.ndarray) -> np.ndarray:
    """Return the microseconds since 1970 of `texts`, with NaN for invalid ones."""
    with IMPORT_LOCK:
        import pandas as pd

    timestamps = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce").as_unit("us")
    return np.where(timestamps.isna(), np.nan, timestamps.asi8)


def _parse_clocks(
    clocks: pa.Array, suffixes: list[TimeSuffix | None], suffix_indices: np.ndarray
) -> np.ndarray:
    """Return the microseconds since midnight of `clocks`, with NaN for an invalid suffix."""
    clock_texts, clock_indices = _factorize_strings(clocks)
    clock_texts = pc.replace_substring(clock_texts, ",", ".")
    timestamps = pc.binary_join_element_wise("1970-01-01", clock_texts, " ")
    microseconds = _parse_microseconds(timestamps.to_numpy(zero_copy_only=False))[clock_indices]
    for meridiem, half_day_count in (("a", 0), ("p", 1)):
        mask = np.array([bool(suffix and suffix.meridiem == meridiem) for suffix in suffixes])
        mask = mask[suffix_indices]
        microseconds[mask] %= _MICROSECONDS_PER_HALF_DAY
        microseconds[mask] += half_day_count * _MICROSECONDS_PER_HALF_DAY
    microseconds[np.array([suffix is None for suffix in suffixes])[suffix_indices]] = np.nan
    return microseconds


def _infer_time_zone(offset_minutes: np.ndarray) -> str | None:
    """Return `ColumnFormat.time_zone`. NaN in `offset_minutes` denotes no time zone."""
    missing_mask = np.isnan(offset_minutes)
    if missing_mask.any() or not len(offset_minutes):
        return "" if missing_mask.all() else None
    offsets, counts = np.unique(offset_minutes.astype(int), return_counts=True)
    offset = offsets[counts.argmax()]
    return f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"


def _resolve_spellings(
    spellings: list[DateSpelling],
    training_format: ColumnFormat | None,
    describe_date: Callable[[int], str],
) -> tuple[list[str], ColumnFormat]:
    """Select one value of each of `spellings`, and return the format that this implies."""
    notation = training_format.date_notation if training_format else None
    if notation is None:
        has_year_ranges = any(
            alternative and not (text or separator) for text, alternative, separator in spellings
        )
        notation = YEAR_RANGE_NOTATION if has_year_ranges else TEXT_NOTATION
    if training_format is None:
        is_day_first = _infer_day_first(spellings, describe_date)
        if any(spelling.separator == "." for spelling in spellings):
            notation = DOTTED_NOTATION
    else:
        is_day_first = training_format.is_day_first

    iso_dates = []
    for index, spelling in enumerate(spellings):
        if not spelling.separator:
            is_alternative = notation == YEAR_RANGE_NOTATION and bool(spelling.alternative)
        elif training_format is None:
            is_alternative = bool(is_day_first)
        else:
            is_alternative = _is_day_first(spelling, training_format, partial(describe_date, index))
        iso_dates.append(spelling.alternative if is_alternative else spelling.text)
    return iso_dates, ColumnFormat(is_day_first=is_day_first, date_notation=notation)


def _infer_day_first(
    spellings: list[DateSpelling], describe_date: Callable[[int], str]
) -> bool | None:
    """Return the order of a training column, or None if no cell depends on it."""
    index_by_order: dict[bool | None, int] = {}
    for index, (text, alternative, separator) in enumerate(spellings):
        if separator and text != alternative:
            index_by_order.setdefault(None if text and alternative else not text, index)
    if True in index_by_order and False in index_by_order:
        raise _build_date_order_error(
            f"{describe_date(index_by_order[True])} has the day first, but "
            f"{describe_date(index_by_order[False])} has the month first"
        )
    if index_by_order.keys() == {None}:
        index = index_by_order[None]
        return _is_day_first(spellings[index], ColumnFormat(), partial(describe_date, index))
    return True in index_by_order if index_by_order else None


def _is_day_first(
    spelling: DateSpelling, training_format: ColumnFormat, describe_date: Callable[[], str]
) -> bool:
    """Return the order of one date, from only its own `spelling` and `training_format`."""
    if spelling.text == spelling.alternative:
        return True
    training_order = training_format.is_day_first
    allowed_orders = {True, False} if training_order is None else {training_order}
    possible_orders = {
        order for order, date in ((False, spelling.text), (True, spelling.alternative)) if date
    }
    if not possible_orders & allowed_orders:
        raise _build_date_order_error(
            f"the date {describe_date()} has the {'month' if training_order else 'day'} first, "
            "unlike the training dates"
        )
    is_dotted_training = training_format.date_notation in (None, DOTTED_NOTATION)
    if spelling.separator == "." and (training_order is None or not is_dotted_training):
        # By convention, dot-separated dates have the day first.
        allowed_orders.discard(False)
    orders = possible_orders & allowed_orders
    if len(orders) != 1:
        raise _build_date_order_error(
            f"the date {describe_date()} is ambiguous: it can have the day or the month first"
        )
    return orders.pop()


def _build_date_order_error(description: str) -> InputError:
    return InputError(
        f"{description}. Format dates as year-month-day, or exclude the column with "
        f"{format_option('ignore')}."
    )
