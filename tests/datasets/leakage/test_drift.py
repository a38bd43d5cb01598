"""Detection of dependence along a time column or the row order."""

import itertools

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import BUNDLED_DATASET_PATHS
from dmrun.learning.model_selection.splits import build_forward_splits
from dmrun.utils.notices import NoticeCode
from tests.support.edge_case_datasets import make_rate_shift_dataset
from tests.support.helpers import evaluate_errors
from tests.support.independent_rows import (
    FEATURE_KINDS,
    ROW_ORDERS,
    has_changed_splits,
    make_independent_frame,
)
from tests.support.reference_tables import get_notice_params

ROW_COUNT = 600
DATES = pd.date_range("2015-01-01", periods=ROW_COUNT, freq="4D")
TIME_ENCODINGS = {
    "digits of the date": DATES.strftime("%Y%m%d").astype(int),
    "digits of the month": DATES.strftime("%Y%m").astype(int),
    "epoch seconds": DATES.astype("datetime64[s]").astype(int),
    "epoch milliseconds": DATES.astype("datetime64[ms]").astype(int),
    "year": DATES.year,
}


def make_random_walk_frame():
    """Return random walks, with an unrelated random label for each run of 20 rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 6)).cumsum(axis=0)).add_prefix("f")
    return frame.assign(label=rng.integers(2, size=ROW_COUNT // 20).repeat(20))


def make_rotating_frame(**time_column):
    """Return independent features, and a boundary that rotates by a half turn."""
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    angles = np.linspace(0, np.pi, ROW_COUNT)
    y = X[:, 0] * np.cos(angles) + X[:, 1] * np.sin(angles) > 0
    return pd.DataFrame(X).add_prefix("f").assign(**time_column, label=y)


def get_detected_time_name(frame):
    [params] = get_notice_params(load_dataset(frame).notices, NoticeCode.DRIFT_DETECTED)
    return params["column_name"]


@pytest.mark.parametrize("sort_keys", [[], ["label"], ["site"]])
def test_autocorrelated_rows_without_time_column_are_validated_forward(sort_keys):
    frame = make_random_walk_frame().assign(site=np.arange(ROW_COUNT) // 20 % 2)
    frame = frame.sort_values(sort_keys, kind="stable", ignore_index=True)
    assert get_detected_time_name(frame) is None
    assert evaluate_errors(frame, classifiers="knn").knn > 0.3
    assert evaluate_errors(frame, classifiers="knn", time="none").knn < 0.15


def test_row_number_restores_order_of_shuffled_rows():
    frame = make_random_walk_frame()
    frame.insert(0, "n", np.arange(ROW_COUNT))
    assert get_detected_time_name(frame.sample(frac=1, random_state=0, ignore_index=True)) == "n"


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("encoding", TIME_ENCODINGS)
def test_numeric_time_is_detected_under_any_name(encoding, is_shuffled):
    frame = make_rotating_frame(v=TIME_ENCODINGS[encoding])
    if is_shuffled:
        frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    assert get_detected_time_name(frame) == "v"


def test_numeric_time_gives_estimate_of_equivalent_date():
    expected_error = evaluate_errors(make_rotating_frame(v=DATES), classifiers="knn").knn
    assert (
        expected_error
        > evaluate_errors(make_rotating_frame(v=DATES), classifiers="knn", time="none").knn + 0.1
    )
    for times in (TIME_ENCODINGS["epoch seconds"], np.arange(ROW_COUNT) / 4):
        frame = make_rotating_frame(v=times)
        assert evaluate_errors(frame, classifiers="knn").knn == expected_error


def test_drift_without_time_column_is_validated_forward():
    assert get_detected_time_name(make_rotating_frame()) is None


def test_sorted_regular_measurement_that_determines_label_is_not_a_time():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": np.linspace(0, 5, 300), "noise": rng.normal(size=300)})
    frame["label"] = frame.dose + frame.noise + rng.normal(size=300) > 2.5
    assert not has_changed_splits(frame)
    assert has_changed_splits(frame.rename(columns={"dose": "day"}))


@pytest.mark.parametrize("prefix", ["", "p"])
def test_sorted_code_that_new_rows_share_is_not_a_time(prefix):
    rng = np.random.default_rng(0)
    products = np.sort(rng.integers(40, size=ROW_COUNT))
    frame = pd.DataFrame(rng.exponential(size=(ROW_COUNT, 3))).add_prefix("f")
    frame["product"] = [f"{prefix}{code}" for code in products] if prefix else products
    assert not has_changed_splits(frame.assign(label=rng.integers(2, size=40)[products]))


def test_concatenated_factorial_designs_are_not_validated_forward():
    frame = pd.DataFrame(itertools.product(range(5), repeat=4)).add_prefix("f")
    frame["label"] = frame.f0 * frame.f1 > frame.f2 * frame.f3
    second_file_mask = np.random.default_rng(0).random(len(frame)) < 0.3
    frame = pd.concat([frame[~second_file_mask], frame[second_file_mask]], ignore_index=True)
    assert not has_changed_splits(frame)


@pytest.mark.slow
def test_splits_of_independent_rows_rarely_change():
    changes = [
        has_changed_splits(make_independent_frame(np.random.default_rng([seed, index]), *case))
        for index, case in enumerate(itertools.product(FEATURE_KINDS, ROW_ORDERS))
        for seed in range(3)
    ]
    assert np.mean(changes) <= 0.04


def test_bundled_dataset_is_shuffled_but_its_copy_is_tested():
    assert load_dataset("sonar").times is None
    assert load_dataset(pd.read_parquet(BUNDLED_DATASET_PATHS["sonar"])).times is not None


def test_forward_splits_have_gap_before_test_rows():
    splits = build_forward_splits(np.arange(100.0), None, 2)
    bounds = [(np.flatnonzero(train).max(), test.min(), test.max()) for train, test in splits]
    assert bounds == [(39, 50, 99), (64, 75, 99)]


def test_base_rate_shift_leaves_auc_interval_narrow():
    frame, later_frame = make_rate_shift_dataset(np.random.default_rng(0), 1500)
    assert not load_dataset(frame).has_feature_drift
    drifting_frame = make_rotating_frame(v=DATES)
    assert load_dataset(drifting_frame, None, ColumnOptions(time="v")).has_feature_drift

    options = {"classifiers": "logistic", "metric": "auc"}
    result = dmrun.evaluate(frame, **options).iloc[0]
    later_auc = dmrun.evaluate(frame, test=later_frame, ignore="date", **options).auc[0]
    assert 0.5 < result.low < later_auc < result.high < result.low + 0.25
