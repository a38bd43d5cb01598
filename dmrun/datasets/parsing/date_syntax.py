"""The syntax of dates and times. Each spelling is rewritten in a form that pandas can parse."""

import re
from typing import NamedTuple

from dmrun.datasets.parsing.month_names import (
    ENGLISH_MONTH_BY_WORD,
    ENGLISH_MONTH_NAMES,
    NO_MONTH,
    load_month_by_word,
    normalize_words,
)

MONTHS_PER_YEAR = 12
_MAX_DAY = 31
_MIN_CELL_LENGTH = 6
_MAX_CELL_LENGTH = 100
_MAX_TOKEN_COUNT = 7
# As in strptime, a two-digit year is from 1969 to 2068.
_MIN_TWO_DIGIT_YEAR = 1969

# These are valid for both Arrow and `re`. The last is for 20191015T101112.
TIMESTAMP_PATTERN = r"^(?P<date>.*?\D)(?P<clock>\d\d?:\d\d?(?::\d\d?(?:[.,]\d+)?)?)(?P<suffix>.*)$"
COMPACT_TIMESTAMP_PATTERN = r"^(\d{4})(\d\d)(\d\d)[T _](\d\d):?(\d\d):?(\d\d)"
COMPACT_TIMESTAMP_REPLACEMENT = r"\1-\2-\3 \4:\5:\6"

_TIME_SEPARATOR_PATTERN = re.compile(r"((?<=\d)t| at| um| à|[ ,:_@-])+$")
_CJK_DATE_PATTERN = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월]( ?(?P<day>\d\d?) ?[日일号]\D*)?")
_YEAR_FIRST_PATTERN = re.compile(r"(\d{4})(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?)(\d\d?)\.?")
_YEAR_LAST_PATTERN = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d\d|\d{4})\.?")
_YEAR = r"(?P<year>(19|20)\d\d)"
_PERIOD_PATTERNS = (
    re.compile(rf"{_YEAR}[-/](?P<month>\d\d)"),
    re.compile(rf"{_YEAR}m(?P<month>0?[1-9]|1[0-2])"),
    re.compile(rf"(?P<month>0[1-9]|1[0-2])/{_YEAR}"),
    re.compile(rf"{_YEAR}[- ]?q(?P<quarter>[1-4])"),
    re.compile(rf"q(?P<quarter>[1-4])[-/ ]{_YEAR}"),
)
# A month with a two-digit year, as spreadsheets write it: Mar-22, or Mar '22.
_SHORT_MONTH_PATTERN = re.compile(r"([a-z]+)\.?(?:[-/]| ?['\u2019])(\d\d)")
_TOKEN_PATTERN = re.compile(r"\d+|[^\d\s.,/-]+")
_SUFFIX_PATTERN = re.compile(
    r"((?P<meridiem>[AaPp])\.? ?[Mm]\.?(?![A-Z]))? ?(?P<name>Z|[A-Z]{3,5})? ?"
    r"((?P<sign>[-+])(?P<hours>[01]?\d)(:?(?P<minutes>[0-5]\d))?( [A-Z]{3,5}| ?[(\[].*[)\]])?)?"
    r"( ?(?P<year>\d{4}))?"
)
# An unknown abbreviation is UTC, which shifts its rows equally.
_UTC_OFFSET_HOURS = {
    "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
    "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip


class DateSpelling(NamedTuple):
    """The possible values of a date, as text for pandas. An impossible one is the empty string.

    Attributes
    ----------
    text : str
        The date, read with the month first if it has a `separator`.
    alternative : str
        The date read with the day first, or the start of the years if it is like 2011-12.
    separator : str
        The separator of a numeric date whose year is last.
    """

    text: str
    alternative: str = ""
    separator: str = ""


class TimeSuffix(NamedTuple):
    """The text after a time of day.

    Attributes
    ----------
    meridiem : {"a", "p", ""}
    offset_minutes : int or None
        The offset from UTC, or None if there is no time zone.
    year : str
        The year, if it follows the time, as in ``Sat Feb 11 10:00:00 2023``.
    """

    meridiem: str
    offset_minutes: int | None
    year: str


def is_date(cell: str) -> bool:
    """Return whether `cell` has the syntax of a timestamp, a date, a month or a quarter."""
    if not (_MIN_CELL_LENGTH <= len(cell) <= _MAX_CELL_LENGTH and re.search(r"\d\d", cell)):
        return False
    cell = re.sub(COMPACT_TIMESTAMP_PATTERN, COMPACT_TIMESTAMP_REPLACEMENT, cell)
    if timestamp := re.match(TIMESTAMP_PATTERN, cell):
        suffix = parse_time_suffix(timestamp["suffix"])
        if suffix is None:
            return False
        cell = f"{timestamp['date']} {suffix.year}"
    return parse_date_spelling(cell) is not None


def parse_time_suffix(text: str) -> TimeSuffix | None:
    """Parse the `text` after a time of day, or return None if it is invalid."""
    match = _SUFFIX_PATTERN.fullmatch(" ".join(text.split()))
    if match is None:
        return None
    offset_minutes = None
    if match["sign"]:
        offset_minutes = 60 * int(match["hours"]) + int(match["minutes"] or 0)
        offset_minutes *= -1 if match["sign"] == "-" else 1
    elif match["name"]:
        offset_minutes = 60 * _UTC_OFFSET_HOURS.get(match["name"], 0)
    return TimeSuffix((match["meridiem"] or "").lower(), offset_minutes, match["year"] or "")


def parse_date_spelling(text: str) -> DateSpelling | None:
    """Parse a date without its time of day, or return None if `text` has no date's syntax."""
    text = _TIME_SEPARATOR_PATTERN.sub("", " ".join(normalize_words(text).split()))
    if date := _YEAR_FIRST_PATTERN.fullmatch(text):
        return DateSpelling(_format_date(*map(int, date.groups())))
    if date := _YEAR_LAST_PATTERN.fullmatch(text):
        first, second, year = map(int, date.group(1, 3, 4))
        year = _expand_year(year)
        month_first = _format_date(year, first, second)
        day_first = _format_date(year, second, first)
        return DateSpelling(month_first, day_first, date[2]) if month_first or day_first else None
    if date := _CJK_DATE_PATTERN.fullmatch(text):
        return DateSpelling(_format_date(int(date[1]), int(date[2]), int(date["day"] or 1)))
    for pattern in _PERIOD_PATTERNS:
        if period := pattern.fullmatch(text):
            fields = period.groupdict()
            year = int(fields["year"])
            month = int(fields.get("month") or 3 * int(fields["quarter"]) - 2)
            can_be_range = pattern is _PERIOD_PATTERNS[0]
            range_start = _format_date(year, 1, 1) if can_be_range else ""
            return DateSpelling(_format_date(year, month, 1), range_start)
    if period := _SHORT_MONTH_PATTERN.fullmatch(text):
        month = ENGLISH_MONTH_BY_WORD.get(period[1], NO_MONTH)
        year = _expand_year(int(period[2]))
        return None if month == NO_MONTH else DateSpelling(_format_date(year, month, 1))
    return _parse_named_month(text)


def _expand_year(year: int) -> int:
    return year if year >= 100 else _MIN_TWO_DIGIT_YEAR + (year - _MIN_TWO_DIGIT_YEAR) % 100


def _format_date(year: int, month: int, day: int) -> str:
    # Given a month above 12, pandas would swap the month and the day.
    is_possible = 1 <= month <= MONTHS_PER_YEAR and 1 <= day <= _MAX_DAY
    return f"{year:04}-{month:02}-{day:02}" if is_possible else ""


def _parse_named_month(text: str) -> DateSpelling | None:
    """Parse a month's name with a year and an optional day, ignoring weekdays and prepositions."""
    tokens = _TOKEN_PATTERN.findall(text)
    numbers = [token for token in tokens if token.isdecimal()]
    words = [token for token in tokens if not token.isdecimal()]
    years = [int(number) for number in numbers if len(number) == 4]
    days = [int(number) for number in numbers if len(number) <= 2]
    # One short number, as in "22 Mar" or the code MAR22, can be a day without a year.
    is_complete = len(years) == 1 or len(days) == 2
    if not is_complete or not len(numbers) == len(years) + len(days) <= 2:
        return None
    if not words or len(tokens) > _MAX_TOKEN_COUNT:
        return None

    month_by_word = ENGLISH_MONTH_BY_WORD
    if years and days and not all(word in month_by_word for word in words):
        month_by_word = load_month_by_word()
    if not all(word in month_by_word for word in words):
        return None
    month_words = [word for word in words if month_by_word[word] != NO_MONTH]
    # A leading weekday can also be a month's abbreviation, as "mar" is in Spanish and French.
    if len(month_words) != 1 and month_words[:-1] != tokens[:1]:
        return None
    month = month_by_word[month_words[-1]]
    if years:
        return DateSpelling(_format_date(years[0], month, days[0] if days else 1))
    if len(numbers[-1]) != 2:
        return None
    # pandas decides which of the short numbers is the year.
    name = ENGLISH_MONTH_NAMES[month - 1]
    fields = [name if token in month_words else token for token in tokens]
    return DateSpelling(" ".join(field for field in fields if field == name or field.isdecimal()))
