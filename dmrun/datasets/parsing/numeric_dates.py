"""Dates that are written as numbers: digits such as 20191015, or the time since 1970."""

import re

import numpy as np

from dmrun.datasets.parsing.target import normalize_column_name
from dmrun.datasets.table import ParsedColumn
from dmrun.learning.preprocessing.feature_table import SECONDS_PER_DAY, ColumnFormat, Feature

YEAR_RANGE = (1900, 2100)
# The seconds from 1970 to 1985 and to 2040.
EPOCH_SECONDS_RANGE = (4.7e8, 2.2e9)
# The seconds from 1970 to the ends of `YEAR_RANGE`.
_MAX_EPOCH_SECONDS_RANGE = (-2.2e9, 4.2e9)
_DIGIT_NOTATIONS = ("YYYYMM", "YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
_TICKS_PER_SECOND = {"epoch s": 1, "epoch ms": 1e3, "epoch us": 1e6, "epoch ns": 1e9}
NUMERIC_DATE_NOTATIONS = (*_DIGIT_NOTATIONS, *_TICKS_PER_SECOND)
_MIN_NUMERIC_DATE = 100 * YEAR_RANGE[0]
# With fewer distinct values, other numbers can have the pattern of dates by chance.
_MIN_DISTINCT_COUNT = 8
_SAMPLE_SIZE = 100
# This matches the output of `normalize_column_name`.
_DATE_NAME_PATTERN = re.compile(
    r"(.* )?(date|datetime|timestamp|epoch|unix|unixtime)( .*)?|"
    r"(.* )?(time|ts|dt|day|when|at|on|created|updated|modified)( (utc|ms|s|sec|seconds))?"
)


def decode_numeric_dates(values: np.ndarray, notation: str) -> np.ndarray:
    """Convert `values` in `notation` to days since 1970, with NaN outside `YEAR_RANGE`."""
    if notation in _TICKS_PER_SECOND:
        seconds = values / _TICKS_PER_SECOND[notation]
        is_valid = _is_between(seconds, _MAX_EPOCH_SECONDS_RANGE)
        return np.where(is_valid, seconds / SECONDS_PER_DAY, np.nan)

    with np.errstate(invalid="ignore"):
        is_valid = _is_between(values // 10.0 ** (len(notation) - 4), YEAR_RANGE) & (
            values % 1 == 0
        )
    digits = np.where(is_valid, values, 0).astype(np.int64) * 10 ** (14 - len(notation))
    months, days, hours, minutes, seconds = (
        digits // 100**power % 100 for power in (4, 3, 2, 1, 0)
    )
    if "DD" not in notation:
        days += 1
    month_starts = ((digits // 10**10 - 1970) * 12 + months - 1).astype("datetime64[M]")
    dates = month_starts.astype("datetime64[D]") + (days - 1)
    is_valid &= _is_between(months, (1, 12)) & (dates.astype("datetime64[M]") == month_starts)
    is_valid &= (hours < 24) & (minutes < 60) & (seconds < 60)
    seconds += dates.astype(np.int64) * SECONDS_PER_DAY + 3600 * hours + 60 * minutes
    return np.where(is_valid, seconds / SECONDS_PER_DAY, np.nan)


def decode_new_numeric_dates(values: np.ndarray, training_notation: str | None) -> np.ndarray:
    """Convert each of `values` to days since 1970, independently of the others.

    A value is read in `training_notation`, or else in the first notation that recognizes it. The
    result is NaN if it is not a date.
    """
    is_numeric = training_notation in NUMERIC_DATE_NOTATIONS
    training_notations = [str(training_notation)] if is_numeric else []
    days = np.full(len(values), np.nan)
    for notation in (*training_notations, *NUMERIC_DATE_NOTATIONS):
        mask = np.isnan(days)
        days[mask] = _recognize_dates(values[mask], notation)
    for notation in training_notations:
        days = np.where(np.isnan(days), decode_numeric_dates(values, notation), days)
    return days


def find_numeric_date_notation(values: np.ndarray, column_format: ColumnFormat) -> str | None:
    """Return the notation in which all non-missing `values` can be dates, if there is one."""
    if not column_format.min_value >= _MIN_NUMERIC_DATE or column_format.unit:
        return None
    bounds = np.array([column_format.min_value, column_format.max_value])
    for notation in NUMERIC_DATE_NOTATIONS:
        if not np.isnan(_recognize_dates(bounds, notation)).any():
            days = _recognize_dates(values[~np.isnan(values)], notation)
            if not np.isnan(days).any():
                return notation
    return None


def convert_numeric_dates(column: ParsedColumn) -> ParsedColumn | None:
    """Return the numbers of `column` as dates, or None if there is no evidence that they are.

    Valid digits are evidence, but the range of epoch times is not: it includes phone numbers,
    identifiers and amounts. Those need a date's name, or values that are whole minutes.
    """
    feature = column.feature
    notation = find_numeric_date_notation(column.values, feature.column_format)
    if feature.kind != "number" or notation is None:
        return None
    if not _DATE_NAME_PATTERN.fullmatch(normalize_column_name(feature.name)):
        distinct_values = np.unique(column.values[~np.isnan(column.values)])
        if len(distinct_values) < _MIN_DISTINCT_COUNT:
            return None
        if notation in _TICKS_PER_SECOND:
            seconds = distinct_values[:_SAMPLE_SIZE] / _TICKS_PER_SECOND[notation]
            if (seconds.round(3) % 60).any():
                return None
    days = decode_numeric_dates(column.values, notation)
    column_format = feature.column_format._replace(
        decimal_mark=None,
        min_value=float(np.nanmin(days)),
        max_value=float(np.nanmax(days)),
        is_integer=not (np.floor(days) < days).any(),
        date_notation=notation,
    )
    return ParsedColumn(Feature(feature.name, "date", column_format=column_format), days)


def _recognize_dates(values: np.ndarray, notation: str) -> np.ndarray:
    """Call `decode_numeric_dates`, but only for epoch times whose magnitude implies the unit."""
    days = decode_numeric_dates(values, notation)
    if notation in _TICKS_PER_SECOND:
        days[~_is_between(days * SECONDS_PER_DAY, EPOCH_SECONDS_RANGE)] = np.nan
    return days


def _is_between(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] <= values) & (values <= bounds[1])
