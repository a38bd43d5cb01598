"""Warnings about target leakage and duplicated test rows."""

import numpy as np
import pytest

import dmrun
from dmrun.datasets.data_warnings import collect_data_warnings, find_target_leakage_features
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import get_notice_codes
from tests.support.reference_tables import (
    SORTED_FRAME,
    SORTED_ROW_COUNT,
    SUBJECT_IDS,
    get_notice_params,
    make_repeated_measurements,
)


def test_target_leakage_check_ignores_mostly_missing_column():
    frame = SORTED_FRAME.assign(
        sparse=["x", "y"] + [None] * (SORTED_ROW_COUNT - 2),
        leak=SORTED_FRAME.label.where(SORTED_FRAME.label == "a"),
    )
    assert find_target_leakage_features(load_dataset(frame)) == ["leak"]


@pytest.mark.parametrize(("other_class_rate", "is_leak"), [(0, True), (0.2, False)])
def test_column_that_is_filled_only_for_one_class_is_reported(other_class_rate, is_leak):
    rng = np.random.default_rng(0)
    fill_rates = np.where(SORTED_FRAME.label == "a", 0.7, other_class_rate)
    reasons = rng.choice(np.array(["price", "moved"], object), SORTED_ROW_COUNT)
    reasons[rng.random(SORTED_ROW_COUNT) > fill_rates] = None
    notices = collect_data_warnings(
        load_dataset(SORTED_FRAME.assign(reason=reasons)), EvaluationOptions()
    )
    expected_params = [{"feature_names": ["reason"]}] if is_leak else []
    assert get_notice_params(notices, NoticeCode.TARGET_LEAKAGE) == expected_params


@pytest.mark.parametrize("group", ["patient_id", None])
def test_evaluate_warns_when_test_set_has_training_groups(group):
    frame = make_repeated_measurements(patient_id=[f"P{code}" for code in SUBJECT_IDS])

    def has_warning(training_frame, test_frame):
        result = dmrun.evaluate(training_frame, test=test_frame, group=group, classifiers="nb")
        return NoticeCode.GROUPS_SPAN_SPLITS in get_notice_codes(result)

    assert has_warning(frame[::2], frame[1::2])
    assert not has_warning(frame[:240], frame[240:])


def test_evaluate_warns_when_test_rows_duplicate_training_rows():
    frame = make_repeated_measurements(noise_scale=0)
    training_frame = frame[::2]
    test_frame = frame[1::2]
    result = dmrun.evaluate(training_frame, test=test_frame, classifiers="nb")
    assert NoticeCode.TEST_ROWS_DUPLICATED in get_notice_codes(result)

    dataset = load_dataset(training_frame, column_options=ColumnOptions(test=test_frame))
    notices = collect_data_warnings(dataset, EvaluationOptions())
    [params] = get_notice_params(notices, NoticeCode.TEST_ROWS_DUPLICATED)
    assert params["duplicate_fraction"] == 1
