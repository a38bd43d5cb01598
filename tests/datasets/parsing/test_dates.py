"""Dates in any supported spelling have the same values, and other columns are not dates."""

import numpy as np
import pandas as pd
import pytest

from dmrun.datasets.inference_input import parse_inference_rows
from dmrun.datasets.loading import load_dataset, load_inference_table
from tests.support.helpers import evaluate_errors

ROW_COUNT = 240
SECONDS = 1_500_000_000 + np.random.default_rng(0).integers(10**8, size=ROW_COUNT)
TIMES = pd.Series(pd.to_datetime(SECONDS, unit="s"))
DATES = TIMES.dt.normalize()
MONTHS = DATES.dt.to_period("M").dt.to_timestamp()
GERMAN_MONTHS = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
RUSSIAN_MONTHS = "янв. февр. мар. апр. мая июн. июл. авг. сент. окт. нояб. дек."
DATE_FORMATS = [
    *("%Y%m%d", "%d%b%Y", "%d%b%y", "%d. %m. %Y", "%Y. %m. %d.", "%A, %B %d, %Y", "%b. %d, %Y"),
    *("%Y年%m月%d日", "%Y년 %m월 %d일", "%Y-%b-%d", "%a %dth of %B %Y", "%d-%b-%y", "%m/%d/%y"),
]
TIME_FORMATS = [
    *("%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%d%b%Y:%H:%M:%S", "%m/%d/%Y %I:%M:%S %p"),
    *("%a %b %d %H:%M:%S UTC %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y年%m月%d日 %H:%M:%S"),
    *("%B %d, %Y at %I:%M:%S %p", "%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%d %H:%M:%S,000"),
]
MONTH_FORMATS = ["%Y%m", "%Ym%m", "%b %Y", "%b-%y", "%B-%y", "%b '%y"]


def format_month_names(template, month_names):
    return [template.format(date, month_names.split()[date.month - 1]) for date in DATES]


SPELLINGS = {
    **{spelling: (DATES, DATES.dt.strftime(spelling)) for spelling in DATE_FORMATS},
    **{spelling: (TIMES, TIMES.dt.strftime(spelling)) for spelling in TIME_FORMATS},
    **{spelling: (MONTHS, MONTHS.dt.strftime(spelling)) for spelling in MONTH_FORMATS},
    "German": (DATES, format_month_names("{0.day}. {1} {0.year}", GERMAN_MONTHS)),
    "Russian": (DATES, format_month_names("{0.day} {1} {0.year}", RUSSIAN_MONTHS)),
    "offset": (TIMES, (TIMES + pd.Timedelta("2h")).dt.strftime("%F %T UTC+2")),
    "epoch seconds": (TIMES, SECONDS),
    "epoch milliseconds": (TIMES, SECONDS * 1000),
}


def make_frame(cells, name="when"):
    return pd.DataFrame({name: cells, "label": np.arange(ROW_COUNT) % 2})


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_date_spelling_has_values_of_timestamps(spelling):
    timestamps, cells = SPELLINGS[spelling]
    strings = pd.Series(cells).astype(str)
    dataset = load_dataset(make_frame(strings.mask(strings.index == 3, "NA")), detect_leakage=False)
    expected = (timestamps - pd.Timestamp(0)).dt.total_seconds() / 86_400
    assert dataset.features[0].kind == "date"
    np.testing.assert_array_equal(dataset.values[:, 0], expected.mask(expected.index == 3))


def test_few_distinct_digit_strings_are_dates_and_not_codes():
    dataset = load_dataset(make_frame((20220301 + SECONDS % 20).astype(str)), detect_leakage=False)
    assert dataset.features[0].kind == "date"


def test_sentinel_among_numeric_dates_is_missing_in_new_rows():
    digits = DATES.dt.strftime("%Y%m%d").astype(int)
    frame = make_frame(digits.mask(digits.index % 9 == 0, 99_999_999))
    dataset = load_dataset(frame, detect_leakage=False)
    schema = dataset.input_schema
    new_rows = parse_inference_rows(load_inference_table(frame, schema), schema)
    assert dataset.features[0].kind == "date"
    np.testing.assert_array_equal(new_rows.values, dataset.values)


def test_error_is_independent_of_date_spelling():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=ROW_COUNT)})
    frame["label"] = (DATES.dt.day_of_week > 3) ^ (rng.random(ROW_COUNT) < 0.1)
    epoch_seconds = DATES.astype("datetime64[s]").astype(int)
    date_formats = rng.choice(DATE_FORMATS, 4, replace=False).tolist()
    columns = [DATES, epoch_seconds, *map(DATES.dt.strftime, date_formats)]
    [error] = {
        evaluate_errors(frame.assign(v=cells), target="label", classifiers="nb").nb
        for cells in columns
    }
    assert error < 0.2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("phone", 2_125_550_000 + SECONDS % 10_000),
        ("created_by", SECONDS),
        ("revenue", SECONDS // 10**6 * 10**6),
        ("population", 19_000_000 + SECONDS % 2_000_000),
        ("price", 200_001 + SECONDS % 3),
        ("time", SECONDS % 10**6),
        ("gene", [("DEC1", "MAR22", "SEPT10")[value % 3] for value in SECONDS]),
        ("birthday", DATES.dt.strftime("%d %b")),
        ("branch", [("40-47-84", "08-60-01", "20-00-00")[value % 3] for value in SECONDS]),
        ("address", [f"{value % 3 + 1} Main Street 2010" for value in SECONDS]),
    ],
)
def test_other_columns_are_not_dates(name, cells):
    frame = make_frame(cells, name).assign(x=SECONDS % 7)
    dataset = load_dataset(frame, "label", detect_leakage=False)
    assert "date" not in [feature.kind for feature in dataset.features]
