"""Tests that distinguish a column of codes, most of which are numbers, from a measurement."""

import re
from collections import Counter

import numpy as np

from dmrun.datasets.parsing.numbers import is_number_or_date
from dmrun.learning.preprocessing.feature_table import Feature

# Up to these numbers of distinct values, a column such as "1, 2, 3, 4+" is an ordinal scale, and
# its non-numeric cells are not errors. The second limit applies if any value is not an integer.
MAX_ORDINAL_VALUE_COUNT = 10
MAX_NON_INTEGER_ORDINAL_VALUE_COUNT = 3
MAX_CATEGORY_CODE_COUNT = 32
# With a larger fraction of non-numeric rows, a column is categorical.
MAX_INVALID_ROW_FRACTION = 0.2
# Typing errors occur in at most this many rows, or else differ and are in at most this fraction.
MAX_TYPO_ROW_COUNT = 3
MAX_TYPO_ROW_FRACTION = 0.05
MIN_ROWS_PER_CODE = 2
# The significance level of the test that trailing zeros depend on the value.
MAX_PADDING_PROBABILITY = 1e-4

CODE_NAME_PATTERN = re.compile(r"(\b|_)(zip|post)?(code|zip)(\b|_)", re.IGNORECASE)
# A bound such as "<5" is a censored measurement.
_NON_BOUND_PATTERN = re.compile(r"[^<>\u2264\u2265~].*")
_CODE_PATTERN = re.compile(r"[\dA-Z][\dA-Z ./-]*|\d+[a-z]|[a-z]\d+")
_PREFIXED_CODE_PATTERN = re.compile(r"[A-Z].*\d")


def is_measurement(
    feature: Feature, texts: list[str], values: np.ndarray, row_counts: np.ndarray
) -> bool:
    """Test whether the cells of a column that are not numbers or dates are errors.

    Parameters
    ----------
    feature : Feature
        The column name, and the kind of its valid cells.
    texts : list of str
        The distinct cells that are not missing values.
    values, row_counts : ndarray of shape (len(texts),)
        The value of each text, or NaN if it is invalid, and its number of rows.

    Returns
    -------
    bool
        False if the column is categorical.
    """
    is_invalid = np.isnan(values)
    numbers = values[~is_invalid]
    is_integer = not (numbers % 1).any()
    max_value_count = MAX_ORDINAL_VALUE_COUNT if is_integer else MAX_NON_INTEGER_ORDINAL_VALUE_COUNT
    if len(numbers) <= max_value_count or CODE_NAME_PATTERN.search(feature.name):
        return False
    invalid_counts: Counter[str] = Counter()
    for index in np.flatnonzero(is_invalid):
        invalid_counts[texts[index]] += int(row_counts[index])
    row_count = int(row_counts.sum())
    if invalid_counts.total() > MAX_INVALID_ROW_FRACTION * row_count:
        return False
    if _has_code_format(texts, invalid_counts.total()):
        return False
    return feature.kind == "date" or not _are_codes(invalid_counts, numbers, row_count)


def has_significant_trailing_zeros(text_counts: Counter[str]) -> bool:
    """Test whether a column of numbers has codes such as the versions 1.1 and 1.10.

    Rows from two exports also spell one number in two ways, but they do so for every number.

    Parameters
    ----------
    text_counts : Counter
        The row count of each distinct cell.

    Returns
    -------
    bool
        True if a number is padded with zeros in some of its rows, and too many rows of the other
        numbers are never padded.
    """
    counts_by_number: dict[str, Counter[int]] = {}
    for text, count in text_counts.items():
        if match := re.fullmatch(r"(\d+\.[1-9])(0*)", text):
            counts_by_number.setdefault(match[1], Counter())[len(match[2])] += count
    mixed_counts = [counts for counts in counts_by_number.values() if counts[0] and len(counts) > 1]
    pooled_counts = sum(mixed_counts, Counter[int]())
    padded_count = pooled_counts.total() - pooled_counts[0]
    other_count = sum(counts[0] for counts in counts_by_number.values()) - pooled_counts[0]
    # The hypergeometric probability that every padded row has one of the mixed numbers.
    mixed_row_counts = pooled_counts.total() - np.arange(padded_count)
    probability = np.prod(mixed_row_counts / (mixed_row_counts + other_count))
    return bool(padded_count > MAX_TYPO_ROW_COUNT and probability < MAX_PADDING_PROBABILITY)


def _has_code_format(texts: list[str], invalid_row_count: int) -> bool:
    """Detect leading zeros, which quantities lack, or a fixed width, which typos lack."""
    if any(re.fullmatch(r"0\d+", text) for text in texts):
        return True
    fixed_width_pattern = re.compile(rf"(?=.*\d)[\dA-Z]{{{len(texts[0])}}}")
    return invalid_row_count > 1 and all(map(fixed_width_pattern.fullmatch, texts))


def _are_codes(invalid_counts: Counter[str], numbers: np.ndarray, row_count: int) -> bool:
    """Return whether the invalid cells recur or are common, unlike typing errors.

    The more the distinct `numbers` resemble a measurement, the more a cell must resemble a code.
    """
    invalid_row_count = invalid_counts.total()
    if MIN_ROWS_PER_CODE * len(numbers) <= row_count - invalid_row_count:
        is_small_set = len(numbers) <= MAX_CATEGORY_CODE_COUNT
        pattern = _NON_BOUND_PATTERN if is_small_set else _CODE_PATTERN
    elif not (numbers % 1).any():
        is_small_set = False
        pattern = _PREFIXED_CODE_PATTERN
    else:
        return False
    min_count = 1 if invalid_row_count > MAX_TYPO_ROW_FRACTION * row_count else MIN_ROWS_PER_CODE
    # An invalid number has another unit or decimal mark than its column.
    code_counts = [
        count
        for text, count in invalid_counts.items()
        if count >= min_count and pattern.fullmatch(text) and not is_number_or_date(text)
    ]
    # Among many numbers, a single recurring word is an unknown missing-value token.
    has_enough_codes = is_small_set or len(code_counts) > 1
    return has_enough_codes and sum(code_counts) > max(MAX_TYPO_ROW_COUNT, invalid_row_count / 2)
