"""Parsing of numbers from text. All cells of a column have the same decimal mark and unit."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dmrun.datasets.parsing.date_syntax import is_date
from dmrun.datasets.parsing.new_decimal_marks import (
    compute_plausible_mask,
    resolve_new_decimal_mark,
)
from dmrun.datasets.table import RawTable
from dmrun.learning.preprocessing.feature_table import SECONDS_PER_DAY, ColumnFormat
from dmrun.utils.exceptions import InputError

DAY_UNIT = "day"
DECIMAL_MARKS = (".", ",")
BOOLEAN_TOKENS = {"true", "false"}
# In a number such as 1.445, the separator is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
MISSING_VALUE_SENTINELS = (99, 999)
MAX_DECIMAL_MARK_SAMPLE_SIZE = 2000
# Ambiguous numbers are thousands if, as decimals, they are this many times below the others.
MIN_THOUSANDS_MEDIAN_RATIO = 10
MIN_THOUSANDS_SAMPLE_SIZE = 4

_NUMBER_PATTERN = re.compile(
    r"(?P<parenthesis>\()?(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<unit> ?[%$€£¥]| [^\W\d_]{1,4}|kg|lbs?|cm|mm|km|mg|ml| ?°[CF])?"
    r"(?P<trailing_sign>-?)(?(parenthesis)\))"
)
_SIMPLE_NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?")
_TIME_PATTERN = re.compile(
    r"((?P<days>-?\d+) days?,? \+?)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(:(?P<seconds>[0-5]\d([.,]\d+)?))? ?(?P<meridiem>[ap]\.?m\.?)?",
    re.IGNORECASE,
)
_DIGITS_PATTERN_BY_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?"),
}


class ParsedNumber(NamedTuple):
    """A `value` and its `unit` or currency symbol, which is empty if the cell has none."""

    value: float
    unit: str


def is_number_or_date(cell: str) -> bool:
    """Return whether `cell` is a date, or a number with either decimal mark."""
    if _SIMPLE_NUMBER_PATTERN.fullmatch(cell):  # The fast path, which matters for wide tables.
        return True
    cell = cell.strip()
    return is_date(cell) or any(parse_number(cell, mark) for mark in DECIMAL_MARKS)


def parse_number(cell: str, decimal_mark: str) -> ParsedNumber | None:
    """Parse one cell as a number.

    Parameters
    ----------
    cell : str
        A number with optional thousands separators, currency symbol and unit; or a time of day
        or a duration, which is converted to days.
    decimal_mark : {".", ","}
        The decimal mark.

    Returns
    -------
    ParsedNumber or None
        None if `cell` is not a number with `decimal_mark`.
    """
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if cell.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return ParsedNumber(np.inf, "")
    if time_match := _TIME_PATTERN.fullmatch(cell):
        return ParsedNumber(_convert_time_to_days(time_match), DAY_UNIT)
    match = _NUMBER_PATTERN.fullmatch(cell)
    if not match or not _DIGITS_PATTERN_BY_MARK[decimal_mark].fullmatch(match["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal_mark}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    if match["parenthesis"] or "-" in match["sign"] + match["inner_sign"] + match["trailing_sign"]:
        value = -value
    unit = match["currency"] + (match["unit"] or "").strip().lower()
    if len(unit) > 2:
        unit = unit.removesuffix("s")  # "lbs" is a plural, but "ms" is not.
    return ParsedNumber(value, unit)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most common decimal mark of the unambiguous numbers in `cells`, if any."""
    cells_with_marks = [cell for cell in cells if "," in cell or "." in cell]
    mark_counts: Counter[str] = Counter()
    for cell in cells_with_marks[:MAX_DECIMAL_MARK_SAMPLE_SIZE]:
        if _SIMPLE_NUMBER_PATTERN.fullmatch(cell) and not re.match(AMBIGUOUS_NUMBER_PATTERN, cell):
            mark_counts["."] += 1  # The fast path.
            continue
        valid_marks = [mark for mark in DECIMAL_MARKS if parse_number(cell, mark)]
        if len(valid_marks) == 1:
            mark_counts.update(valid_marks)
    return mark_counts.most_common(1)[0][0] if mark_counts else None


def parse_numbers(
    texts: list[str], table: RawTable, training_format: ColumnFormat | None
) -> tuple[np.ndarray, ColumnFormat]:
    """Parse the numbers or booleans of one column.

    Parameters
    ----------
    texts : list of str
        The distinct non-missing cells of the column.
    table : RawTable
        The source table, whose format determines the default decimal mark.
    training_format : ColumnFormat or None
        The format of the training column, when parsing new rows.

    Returns
    -------
    values : ndarray of shape (len(texts),)
        NaN where a cell is not a number with the decimal mark and the unit of the column.
    column_format : ColumnFormat
        The decimal mark and the unit.
    """
    if {text.casefold() for text in texts} <= BOOLEAN_TOKENS:
        return np.array([text.casefold() == "true" for text in texts], float), ColumnFormat()
    numbers_by_mark = {mark: [parse_number(text, mark) for text in texts] for mark in DECIMAL_MARKS}
    values_by_mark = {
        mark: np.array([number.value if number else np.nan for number in numbers])
        for mark, numbers in numbers_by_mark.items()
    }
    if training_format is None:
        decimal_mark, is_ambiguous = _infer_decimal_mark(texts, values_by_mark, table)
    else:
        decimal_mark, conflict_mask = resolve_new_decimal_mark(
            values_by_mark, table, training_format
        )
        values_by_mark[decimal_mark or "."][conflict_mask] = np.nan
        is_ambiguous = False

    values = values_by_mark[decimal_mark or "."]
    units = [number.unit if number else "" for number in numbers_by_mark[decimal_mark or "."]]
    unit_counts = Counter(filter(None, units))
    column_unit = unit_counts.most_common(1)[0][0] if unit_counts else ""
    column_format = ColumnFormat(decimal_mark, is_ambiguous, column_unit)
    for index, unit in enumerate(units):
        if value := values[index]:
            cell_format = ColumnFormat(unit=unit, min_value=value, max_value=value)
            if _has_unit_conflict(column_format, cell_format):
                values[index] = np.nan
    return values, column_format


def validate_column_format(
    values: np.ndarray, column_format: ColumnFormat, training_format: ColumnFormat
) -> None:
    """Raise `InputError` if new numbers are not comparable with the training column.

    Parameters
    ----------
    values : ndarray of shape (n_samples,)
        The new numbers.
    column_format, training_format : ColumnFormat
        The formats of the new column and of the training column.
    """
    if _has_unit_conflict(column_format, training_format) and column_format.max_abs_value > 0:
        raise InputError(
            f"the values have {_describe_unit(column_format.unit)}, but the training values have "
            f"{_describe_unit(training_format.unit)}. Convert them to the same unit."
        )
    if not training_format.is_decimal_mark_ambiguous:
        return
    median_magnitude = np.nanmedian(np.abs(values), keepdims=True)
    if not compute_plausible_mask(median_magnitude, training_format._replace(is_integer=False))[0]:
        raise InputError(
            "the values are far outside the training range, which was parsed as "
            f"{training_format.min_value:g} to {training_format.max_value:g} with an ambiguous "
            "decimal mark. Save the training file without thousands separators, or with more "
            "decimal places."
        )


def _convert_time_to_days(time_match: re.Match[str]) -> float:
    """Convert a time of day or a duration to days, the unit that spreadsheets use."""
    hours = int(time_match["hours"])
    if time_match["meridiem"]:
        hours = hours % 12 + 12 * (time_match["meridiem"][0] in "pP")
    hours += 24 * int(time_match["days"] or 0)
    minutes = int(time_match["minutes"])
    seconds = float((time_match["seconds"] or "0").replace(",", "."))
    return (3600 * hours + 60 * minutes + seconds) / SECONDS_PER_DAY


def _infer_decimal_mark(
    texts: list[str], values_by_mark: dict[str, np.ndarray], table: RawTable
) -> tuple[str | None, bool]:
    """Return the decimal mark, or None if no value depends on it, and whether it is ambiguous."""
    point_values = values_by_mark["."]
    comma_values = values_by_mark[","]
    point_failure_count = np.isnan(point_values).sum()
    comma_failure_count = np.isnan(comma_values).sum()
    if point_failure_count != comma_failure_count:
        return ("." if point_failure_count < comma_failure_count else ","), False
    # Unlike !=, this is False for NaN.
    ambiguous_mask = (point_values < comma_values) | (point_values > comma_values)
    if not ambiguous_mask.any():
        return None, False

    example = texts[ambiguous_mask.argmax()]
    separator = "." if "." in example else ","
    if table.has_native_numbers and separator == ".":
        return ".", False
    decimal_values = values_by_mark[separator][ambiguous_mask]
    if _is_thousands_separator_likely(point_values[~ambiguous_mask], decimal_values):
        return ("," if separator == "." else "."), False
    return table.default_decimal_mark, True


def _is_thousands_separator_likely(
    unambiguous_values: np.ndarray, decimal_values: np.ndarray
) -> bool:
    """Compare magnitudes: with `unambiguous_values` 850 and 920, 1.445 is probably 1445."""
    magnitudes = np.abs(unambiguous_values)
    magnitudes = magnitudes[(magnitudes > 0) & ~np.isin(magnitudes, MISSING_VALUE_SENTINELS)]
    sample_size = len(unambiguous_values) + len(decimal_values)
    if not len(magnitudes) or sample_size < MIN_THOUSANDS_SAMPLE_SIZE:
        return False
    min_median = MIN_THOUSANDS_MEDIAN_RATIO * np.median(np.abs(decimal_values))
    return bool(magnitudes.max() < 1000 and np.median(magnitudes) > min_median)


def _has_unit_conflict(first: ColumnFormat, second: ColumnFormat) -> bool:
    """Compare units. A missing unit matches any other, except times and rescaled percentages."""
    if bool(first.unit) == bool(second.unit):
        return first.unit != second.unit
    with_unit = first if first.unit else second
    without_unit = second if first.unit else first
    if with_unit.unit == "%":
        max_unitless = without_unit.max_abs_value
        return max_unitless <= 1 or with_unit.max_abs_value > 100 * max_unitless
    return with_unit.unit == DAY_UNIT


def _describe_unit(unit: str) -> str:
    if not unit:
        return "no unit"
    return "a time format" if unit == DAY_UNIT else f"the unit {unit!r}"
