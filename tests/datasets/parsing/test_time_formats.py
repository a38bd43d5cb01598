"""Times, durations and periods are parsed as numbers in chronological order."""

import numpy as np
import pandas as pd
import pytest

from dmrun.datasets.loading import load_dataset

SECONDS = np.random.default_rng(0).permutation(80_000)[:100]
RANKS = SECONDS.argsort().argsort()
TIMES_OF_DAY = pd.to_datetime(SECONDS, unit="s")
UTC_TIMESTAMPS = pd.to_datetime(SECONDS * 900 + 10**9, unit="s", utc=True)
COLUMN_BY_FORMAT = {
    "24-hour time": TIMES_OF_DAY.strftime("%H:%M:%S"),
    "12-hour time": TIMES_OF_DAY.strftime("%I:%M:%S %p"),
    "time objects": TIMES_OF_DAY.time,
    "duration": pd.to_timedelta(SECONDS * 20, "s").astype(str),
    "time zone names": UTC_TIMESTAMPS.tz_convert("America/New_York").strftime(
        "%Y-%m-%d %H:%M:%S %Z"
    ),
    "months": [f"{1900 + rank // 12}-{rank % 12 + 1:02}" for rank in RANKS],
    "quarters": [f"{1990 + rank // 4}Q{rank % 4 + 1}" for rank in RANKS],
}


@pytest.mark.parametrize("time_format", COLUMN_BY_FORMAT)
def test_time_column_is_parsed_as_ordered_numbers(time_format, tmp_path):
    frame = pd.DataFrame({"at": COLUMN_BY_FORMAT[time_format], "label": np.arange(100) % 2})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for source in (frame, tmp_path / "a.xlsx"):
        dataset = load_dataset(source, detect_leakage=False)
        assert dataset.features[0].kind in ("number", "date")
        assert np.corrcoef(dataset.values[:, 0], SECONDS)[0, 1] > 0.99
        assert np.array_equal(dataset.values[:, 0].argsort(), SECONDS.argsort())
