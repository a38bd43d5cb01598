"""Detection of the features that can be the time at which each row was recorded."""

import re
from typing import NamedTuple

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import find_continuous_features
from dmrun.datasets.leakage.serial_dependence import is_sorted
from dmrun.datasets.parsing.identifiers import TIME_UNIT_NAME_PATTERN, is_consecutive_sequence
from dmrun.datasets.parsing.numeric_dates import YEAR_RANGE, find_numeric_date_notation
from dmrun.datasets.parsing.target import normalize_column_name

# A date of birth determines the age of a subject, and not when the row was recorded.
BIRTH_DATE_NAME_PATTERN = re.compile(r".*(birth|\bborn\b|\bdob\b).*")
MIN_DATED_ROW_FRACTION = 0.8
MAX_TIME_COLUMN_COUNT = 5
# Rows that are recorded at a steady rate have times whose distribution is uniform, to within this
# Kolmogorov distance. That of a normal distribution is about 0.2.
MAX_UNIFORM_DISTANCE = 0.1
MIN_UNIFORM_VALUE_COUNT = 10
# For seconds since 1970, this is about three minutes.
MIN_RELATIVE_TIME_SPAN = 1e-7


class TimeColumn(NamedTuple):
    """A feature that can be a time.

    Attributes
    ----------
    feature_index : int
    is_sorted : bool
        Whether the rows are sorted by it.
    can_be_measurement : bool
        Whether it can also be an ordinary feature, whose effect on the class priors is not drift.
    """

    feature_index: int
    is_sorted: bool
    can_be_measurement: bool


def find_time_columns(dataset: Dataset) -> list[TimeColumn]:
    """Return the features of `dataset` along which to test for drift, the most probable first."""
    values = dataset.values
    sorted_mask = [bool(is_sorted(np.diff(column))) for column in values.T]
    min_values = np.fmin.reduce(values)
    max_values = np.fmax.reduce(values)
    time_columns = []
    for index, feature in enumerate(dataset.features):
        if feature.has_levels or not min_values[index] < max_values[index]:
            continue
        has_calendar_range = feature.kind == "date" or min_values[index] >= YEAR_RANGE[0]
        if sorted_mask[index] or has_calendar_range or feature.column_format.is_integer:
            time_column = _classify_column(dataset, index, sorted_mask[index])
            if time_column is not None:
                time_columns.append(time_column)
    time_columns.sort(key=lambda column: (column.can_be_measurement, not column.is_sorted))
    return time_columns[:MAX_TIME_COLUMN_COUNT]


def _classify_column(dataset: Dataset, index: int, is_sorted_column: bool) -> TimeColumn | None:
    feature = dataset.features[index]
    column = dataset.values[:, index]
    times = column[~np.isnan(column)]
    name = normalize_column_name(feature.name)
    if len(times) < MIN_DATED_ROW_FRACTION * len(column) or BIRTH_DATE_NAME_PATTERN.fullmatch(name):
        return None
    # A measurement with a large offset can be in the range of timestamps.
    has_time_span = np.ptp(times) >= MIN_RELATIVE_TIME_SPAN * times.max()
    if feature.kind == "date" or (
        has_time_span and find_numeric_date_notation(times, feature.column_format)
    ):
        return TimeColumn(index, is_sorted_column, can_be_measurement=False)

    is_year = YEAR_RANGE[0] <= times.min() and times.max() <= YEAR_RANGE[1]
    # Unlike a year of construction, the year of recording has a similar number of rows each year.
    is_uniform_year = is_year and _is_uniform(times)
    if is_uniform_year or TIME_UNIT_NAME_PATTERN.fullmatch(name):
        is_sequence = feature.column_format.is_integer and is_consecutive_sequence(times)
        if is_sorted_column or is_sequence:
            return TimeColumn(index, is_sorted_column, can_be_measurement=False)
    if is_uniform_year or (is_sorted_column and (is_year or _is_clock(dataset, index, times))):
        return TimeColumn(index, is_sorted_column, can_be_measurement=True)
    return None


def _is_uniform(values: np.ndarray) -> bool:
    """Return whether `values` are approximately uniform, on a grid or on an interval."""
    distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    offsets = distinct_values - distinct_values[0] + np.median(np.diff(distinct_values))
    distances = np.abs(counts.cumsum() / counts.sum() - offsets / offsets[-1])
    return bool(distances.max() <= MAX_UNIFORM_DISTANCE)


def _is_clock(dataset: Dataset, index: int, values: np.ndarray) -> bool:
    """Return whether the sorted `values` are uniform, unlike most other continuous features."""
    if len(np.unique(values)) < MIN_UNIFORM_VALUE_COUNT or not _is_uniform(values):
        return False
    other_indices = set(find_continuous_features(dataset)) - {index}
    uniform_count = sum(
        _is_uniform(dataset.values[:, other_index]) for other_index in other_indices
    )
    return uniform_count <= len(other_indices) / 2
