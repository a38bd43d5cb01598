"""Detection of numbers such as -999 that denote a missing value."""

from collections.abc import Iterable

import numpy as np

from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.errors import format_list
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

# A code must be this many times as far from the median as any other value. The factor is the
# column's ratio of maximum to mean deviation, which grows with its tail, clipped to this range.
MIN_DISTANCE_RATIO = 3
MAX_DISTANCE_RATIO = 10
# The probability that a Pareto tail, fitted to the largest deviations, reaches the code.
MAX_TAIL_PROBABILITY = 1e-4
TAIL_SAMPLE_SIZE = 20
# A repeated code up to this value is impossible in a column without other negative numbers.
MAX_IMPOSSIBLE_CODE = -99
PREFIX_ROW_COUNT = 200

_REPEATED_ONES = [int("1" * digit_count) for digit_count in range(2, 11)]
_NINES = [9 * ones for ones in _REPEATED_ONES]
_NINES_WITH_DECIMALS = [float(f"{nines}.{'9' * count}") for nines in _NINES for count in (1, 2, 3)]
# The limits of integer types, and the fill values of well logs, netCDF and raster files.
_FILL_VALUES = [-32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1]
_FLOAT_FILL_VALUES = [-999.25, 1e20, -1e20, 1e30, -1e30, 9.96921e36, 3.4028235e38, -3.4028235e38]


def _is_inexact(code: float) -> bool:
    """Return whether `code` is a non-integer or a fill value, which float32 storage rounds."""
    return code % 1 != 0 or abs(code) > 2**53


def _include_float32_roundings(codes: Iterable[float]) -> set[float]:
    """Return `codes`, and the values that the inexact ones have after storage as float32."""
    exact_codes = set(map(float, codes))
    inexact_codes = list(filter(_is_inexact, exact_codes))
    return exact_codes | set(np.array(inexact_codes, np.float32).tolist())


_PRIMARY_CODES = _include_float32_roundings(
    [
        *(sign * code for code in (*_NINES, *_NINES_WITH_DECIMALS) for sign in (1, -1)),
        *(-1, -9, *_FILL_VALUES, *_FLOAT_FILL_VALUES),
    ]
)
# Surveys put codes for "refused" and "don't know" beside a primary code: 98 or 77 beside 99.
_SECONDARY_CODES = {
    sign * code
    for ones in _REPEATED_ONES
    for code in (*range(9 * ones - 4, 9 * ones), 6 * ones, 7 * ones, 8 * ones)
    for sign in (1, -1)
} | set(range(-8, -1))
_ALL_CODES = np.array(sorted(_PRIMARY_CODES | _SECONDARY_CODES))


def find_sentinel_values(
    values: np.ndarray, min_value: float, max_value: float
) -> tuple[float, ...]:
    """Find the conventional missing-value codes that lie far outside a column's other values.

    Parameters
    ----------
    values : ndarray of shape (n_samples,)
        The training column, with NaN for missing values.
    min_value, max_value : float
        The range of `values`. Unless one of them is a conventional code, no value is read.

    Returns
    -------
    tuple of float
        The codes in ascending order.
    """
    if min_value not in _PRIMARY_CODES and max_value not in _PRIMARY_CODES:
        return ()
    if min_value > MAX_IMPOSSIBLE_CODE and _is_range_filled(values, max_value - min_value):
        return ()
    distinct_values, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_code = np.isin(distinct_values, _ALL_CODES)
    other_values = distinct_values[~is_code]
    if len(other_values) < 2 or _has_prices_ending_in_nine(other_values):
        return ()
    if (other_values < 0).any():
        # Small negative integers are ordinary values of a signed quantity.
        is_code &= np.abs(distinct_values) > 9

    is_sentinel = np.zeros(len(distinct_values), bool)
    if min_value <= MAX_IMPOSSIBLE_CODE and other_values[0] >= 0:
        is_negative = distinct_values < 0
        if counts[is_negative].sum() > 1:
            is_sentinel |= is_negative
    cumulative_counts = np.cumsum(counts[~is_code])
    median = distinct_values[~is_code][
        np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)
    ]
    deviations = np.abs(distinct_values - median)
    # Test the codes outwards, so that one which is an ordinary value extends the tail.
    is_outside = deviations > deviations[~is_code].max()
    for distance in np.unique(deviations[is_outside & ~is_sentinel]):
        is_nearer = (deviations < distance) & ~is_sentinel
        code_count = int(counts[deviations >= distance].sum())
        if _is_beyond_tail(distance, code_count, deviations[is_nearer], counts[is_nearer]):
            is_sentinel |= deviations >= distance
            break
    sentinel_values = distinct_values[is_sentinel].tolist()
    return () if _PRIMARY_CODES.isdisjoint(sentinel_values) else tuple(sentinel_values)


def mask_sentinel_values(
    values: np.ndarray, sentinel_values: tuple[float, ...] | None
) -> np.ndarray:
    """Return `values` with NaN in place of `sentinel_values`, in single or double precision."""
    if not sentinel_values:
        return values
    shortest_values = [
        float(str(np.float32(code))) for code in filter(_is_inexact, sentinel_values)
    ]
    codes = _include_float32_roundings([*sentinel_values, *shortest_values])
    return np.where(np.isin(values, list(codes)), np.nan, values)


def build_sentinel_notices(features: Iterable[Feature]) -> list[Notice]:
    """Return a warning that lists the sentinel values of `features`, if there are any."""
    values_by_name = {
        feature.name: list(feature.column_format.sentinel_values)
        for feature in features
        if feature.column_format.sentinel_values
    }
    if not values_by_name:
        return []
    descriptions = [
        f"{value:.12g} in {name!r}" for name, values in values_by_name.items() for value in values
    ]
    notice = Notice.warning(
        NoticeCode.SENTINELS_AS_MISSING,
        f"parsed {format_list(descriptions)} as missing: a conventional code far outside the "
        f"column's other values; use {format_option('keep')} if it is a measurement",
        values_by_name=values_by_name,
    )
    return [notice]


def _is_range_filled(values: np.ndarray, value_range: float) -> bool:
    """Return whether the first `values` already span too much of `value_range` for a sentinel."""
    prefix = values[:PREFIX_ROW_COUNT]
    prefix = prefix[np.isfinite(prefix) & ~np.isin(prefix, _ALL_CODES)]
    return len(prefix) > 0 and value_range < MIN_DISTANCE_RATIO * np.ptp(prefix) / 2


def _has_prices_ending_in_nine(distinct_values: np.ndarray) -> bool:
    """Return whether most of `distinct_values` are like 19 or 4.99, so 999 is no exception."""
    cents = np.round(distinct_values * 100 % 1000)
    return bool(np.mean((cents == 900) | (cents % 100 == 99)) > 0.5)


def _is_beyond_tail(
    distance: float, code_count: int, deviations: np.ndarray, counts: np.ndarray
) -> bool:
    """Test whether `code_count` rows at `distance` from the median are separate from the others.

    The other rows have the absolute `deviations`, each of which occurs `counts` times. A top-coded
    column has values up to its code, and a heavy tail makes a gap below the code probable.
    """
    max_deviation = deviations.max()
    tail_ratio = max_deviation / np.average(deviations, weights=counts)
    if distance < max_deviation * np.clip(tail_ratio, MIN_DISTANCE_RATIO, MAX_DISTANCE_RATIO):
        return False
    tail = np.sort(np.repeat(deviations, np.minimum(counts, TAIL_SAMPLE_SIZE)))[-TAIL_SAMPLE_SIZE:]
    tail = tail[tail > 0]
    # A threshold between two distinct deviations allows for rounded values.
    threshold = (tail[0] + deviations[deviations < tail[0]].max()) / 2
    # Hill's estimator: the logarithms of a Pareto tail are exponential.
    log_excess = np.log(tail / threshold).sum()
    log_gap = code_count * np.log(distance / max_deviation)
    return bool((1 + log_gap / log_excess) ** -len(tail) < MAX_TAIL_PROBABILITY)
