"""The hour, weekday and month of a date, as categorical features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.parsing.numeric_dates import decode_new_numeric_dates
from dmrun.learning.preprocessing.feature_table import MILLISECONDS_PER_DAY, Feature

LEVELS_BY_CYCLE = {
    "hour": tuple(f"{hour:02}:00" for hour in range(24)),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
# The NumPy unit of each cycle's phases, and the phase of 1970-01-01 00:00, a Thursday.
_UNIT_AND_OFFSET_BY_CYCLE = {"hour": ("h", 0), "weekday": ("D", 3), "month": ("M", 0)}


def build_calendar_feature(source_feature: Feature, cycle: str) -> Feature:
    """Return the feature for `cycle`, a key of `LEVELS_BY_CYCLE`, of `source_feature`."""
    name = f"{source_feature.name} ({cycle})"
    return Feature(name, "category", LEVELS_BY_CYCLE[cycle], source_feature.column_format, cycle)


def convert_to_local_times(values: np.ndarray, source_feature: Feature) -> np.ndarray:
    """Return the `values` of `source_feature` as datetime64, in the time zone of its format."""
    column_format = source_feature.column_format
    if source_feature.kind == "number":
        values = decode_new_numeric_dates(values, column_format.date_notation)
    milliseconds = pa.array(np.round(values * MILLISECONDS_PER_DAY), from_pandas=True)
    timestamp_type = pa.timestamp("ms", column_format.time_zone or None)
    timestamps = milliseconds.cast(pa.int64()).cast(timestamp_type)
    return pc.local_timestamp(timestamps).to_numpy(zero_copy_only=False)


def compute_steps(local_times: np.ndarray, cycle: str) -> np.ndarray:
    """Count the phases of `cycle` from the start of a cycle in 1970 to each of `local_times`."""
    unit, offset = _UNIT_AND_OFFSET_BY_CYCLE[cycle]
    return local_times.astype(f"datetime64[{unit}]").astype(np.int64) + offset


def compute_calendar_codes(values: np.ndarray, source_feature: Feature, cycle: str) -> np.ndarray:
    """Return the level codes of `cycle` for the `values` of `source_feature`, or NaN if missing."""
    local_times = convert_to_local_times(values, source_feature)
    codes = compute_steps(local_times, cycle) % len(LEVELS_BY_CYCLE[cycle])
    return np.where(np.isnat(local_times), np.nan, codes)
