"""Detection of dependent rows, which must be assigned to the same fold."""

import re

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.leakage.group_detection import GroupSource
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.paths import BUNDLED_DATASET_PATHS
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes
from tests.support.reference_tables import (
    ROWS_PER_SUBJECT,
    SUBJECT_COUNT,
    SUBJECT_IDS,
    get_notice_params,
    make_repeated_measurements,
)

# The subject of each row, and the row's index within that subject.
VISITS = [(subject, index % ROWS_PER_SUBJECT) for index, subject in enumerate(SUBJECT_IDS)]
IDENTIFIER_COLUMNS = {
    "no identifier": {},
    "identifier with suffix": {"ID": [f"P{subject}_{visit}" for subject, visit in VISITS]},
    "file name": {"scan": [f"img-{subject}-{'abcdef'[visit]}.png" for subject, visit in VISITS]},
    "numeric feature": {"cage": SUBJECT_IDS + 1000},
    "categorical feature": {"plant": [f"k{subject}" for subject in SUBJECT_IDS]},
    "subject identifier": {"PatientID": SUBJECT_IDS * 7},
    "merged cells": {"patient_id": [None if visit else f"P{subject}" for subject, visit in VISITS]},
}


@pytest.mark.slow
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("case", IDENTIFIER_COLUMNS)
def test_repeated_measurements_are_grouped_by_subject(case, is_shuffled):
    frame = make_repeated_measurements(**IDENTIFIER_COLUMNS[case])
    if is_shuffled:
        frame = frame.sample(frac=1, random_state=0)
    result = dmrun.evaluate(frame, classifiers="knn,svm")
    assert result.error.min() > 0.35
    assert evaluate_errors(frame, classifiers="knn", group="none").knn < 0.05
    assert NoticeCode.ALTERNATIVE_ESTIMATE in get_notice_codes(result)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("codes", [SUBJECT_IDS * 3 + 100, [f"k{code}" for code in SUBJECT_IDS]])
def test_code_whose_rows_share_features_and_label_is_grouped(codes, is_shuffled):
    frame = make_repeated_measurements(noise_scale=1.2, mrn=codes)
    if is_shuffled:
        frame = frame.sample(frac=0.8, random_state=0)
    dataset = load_dataset(frame)
    [params] = get_notice_params(dataset.notices, NoticeCode.GROUPS_DETECTED)
    assert params["column_name"] == "mrn"
    assert "mrn" not in [feature.name for feature in dataset.features]
    assert evaluate_errors(frame, classifiers="tree").tree > 0.35


def test_integer_measurement_that_determines_features_and_label_is_not_grouped():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 60, 400)
    frame = pd.DataFrame(age[:, None] + rng.normal(0, 4, (400, 4))).add_prefix("f")
    frame = frame.assign(age=age, label=age // 10 % 2).sort_values("age")
    assert load_dataset(frame).groups is None
    shuffled_codes = rng.permutation(60)[frame.age]
    assert load_dataset(frame.assign(age=shuffled_codes)).groups is not None


@pytest.mark.slow
def test_large_shuffled_clusters_are_reported_as_suspected_groups():
    X, y = dmrun.generate("mixture", groups_per_class=20, samples_per_class=300, sd=0.003)
    result = dmrun.evaluate(X, y, classifiers="knn")
    assert result.error[0] < 0.05
    expected_codes = {NoticeCode.GROUPS_SUSPECTED, NoticeCode.ALTERNATIVE_ESTIMATE}
    assert expected_codes <= set(get_notice_codes(result))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "classify data.csv data.csv --classifier knn",
        "evaluate data.csv --classifiers knn,svm",
        "select-rows data.csv",
        "select-features data.csv",
    ],
)
def test_command_assigns_duplicate_rows_to_one_fold(command, cli, tmp_path):
    frame = make_repeated_measurements(noise_scale=0).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "data.csv", index=False)
    result = cli(*command.split())
    output = " ".join((result.err + result.out).split())
    assert "grouped by duplicate rows: 83%" in output
    first_estimate = re.search(r"(\d\.\d{3}) \(95% interval", output)
    assert float(first_estimate[1]) > 0.35
    if command.startswith("select"):
        unselected_error = re.search(r"[15]-NN error\D*(\d\.\d{3})", output)
        assert float(unselected_error[1]) > 0.35


def test_duplicates_of_many_binary_features_are_grouped():
    X = np.random.default_rng(0).integers(2, size=(SUBJECT_COUNT, 30))[SUBJECT_IDS]
    dataset = load_dataset(X, SUBJECT_IDS % 2)
    assert dataset.groups.max() == SUBJECT_COUNT - 1
    [params] = get_notice_params(dataset.notices, NoticeCode.GROUPS_DETECTED)
    assert params["source"] is GroupSource.DUPLICATES


def test_rows_that_repeat_by_chance_are_not_grouped():
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 2
    X_discrete = rng.integers(3, size=(1000, 5))
    X_rounded = rng.normal(size=(1000, 2)).round(1)
    X_zero_inflated = rng.normal(size=(1000, 6)) * (rng.random((1000, 1)) < 0.7)
    for X in (X_discrete, X_rounded, X_zero_inflated):
        assert load_dataset(X, y).groups is None
    X_duplicated = np.tile(rng.normal(size=(500, 6)), (2, 1))
    assert load_dataset(X_duplicated, y).groups is not None


@pytest.mark.slow
def test_bundled_datasets_are_not_grouped():
    for name in BUNDLED_DATASET_PATHS:
        assert load_dataset(name).groups is None
    iris = pd.read_parquet(BUNDLED_DATASET_PATHS["iris"])
    assert load_dataset(pd.concat([iris, iris])).groups is not None


def test_saved_index_with_a_repeated_value_does_not_leak_the_target(tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"x": x, "class": np.repeat(["a", "b"], 150)})
    frame = pd.concat([frame, frame.assign(x=0.5)[5:6]])
    frame.to_parquet(tmp_path / "data.parquet")
    frame.to_csv(tmp_path / "data.csv")
    parquet_error = evaluate_errors(tmp_path / "data.parquet", classifiers="tree").tree
    csv_error = evaluate_errors(tmp_path / "data.csv", classifiers="tree").tree
    assert parquet_error == csv_error > 0.4
    # Control: as a feature, the index reveals the target.
    assert evaluate_errors(tmp_path / "data.csv", classifiers="tree", keep=1).tree < 0.05
