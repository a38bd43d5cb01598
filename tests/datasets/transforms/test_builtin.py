"""The built-in transforms and resampling plugins, as a sweep applies them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler

from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.transforms.builtin import DatasetTooSmallError, TransformConfig
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.transform_pipeline import build_transform_pipeline
from dmrun.runner.jobs.work_units import ClassifierUnit
from dmrun.runner.plugins.plugin import Plugin
from tests.support.helpers import make_blobs

VEHICLE = load_dataset("vehicle")
VEHICLE_ROW_COUNT = 846
GERMAN = load_dataset("german")


def build_pipeline(params, plugin=None):
    """Return the pipeline for `params`, in which the key "custom" refers to `plugin`."""
    plugins = {"custom": Plugin(in_memory_object=plugin)} if plugin else {}
    return build_transform_pipeline(params, plugins)


def apply_transforms(dataset, seed=0, **params):
    return build_pipeline(params).transform_dataset(dataset, seed)


def compute_result(dataset, classifier, params, plugin=None, **options):
    unit = ClassifierUnit(classifier, EvaluationOptions(**options), keep_rows=True)
    job = Job("", dataset, 0, (unit,), transforms=build_pipeline(params, plugin))
    return next(compute_job(job))


def get_test_indices(dataset):
    """Return the indices in `VEHICLE` of the test rows of `dataset`."""
    return np.searchsorted(VEHICLE.source_row_numbers, dataset.test_data.test_row_numbers)


@pytest.mark.parametrize("seed", range(6))
def test_compute_shape_matches_transformed_dataset(seed):
    rng = np.random.default_rng(seed)
    all_params = {
        "classes": 3,
        "imbalance": 4,
        "rows": 90,
        "features": 5,
        "nuisance": 3,
        "input_noise": 0.5,
        "missing": 0.2,
        "label_noise": 0.3,
    }
    params = {name: value for name, value in all_params.items() if rng.random() < 0.6}
    expected_shape = TransformConfig(**params).compute_shape(VEHICLE)
    assert apply_transforms(VEHICLE, **params).shape == expected_shape


@pytest.mark.parametrize(
    ("params", "pattern"),
    [
        ({"rows": 900}, "846 rows"),
        ({"classes": 5}, "4 classes"),
        ({"holdout": 0.25, "rows": 700}, r"\d+ training rows"),
    ],
)
def test_too_small_error_states_the_available_size(params, pattern):
    with pytest.raises(DatasetTooSmallError, match=pattern):
        TransformConfig(**params).compute_shape(VEHICLE)


def test_imbalance_makes_class_sizes_geometric():
    class_counts = np.bincount(apply_transforms(VEHICLE, imbalance=8).labels)
    assert sorted(class_counts / class_counts.min()) == pytest.approx([1, 2, 4, 8], rel=0.03)


def test_classes_keeps_the_largest_classes():
    largest_classes = np.argsort(-np.bincount(VEHICLE.labels))[:2]
    expected_names = {VEHICLE.class_names[label] for label in largest_classes}
    assert set(apply_transforms(VEHICLE, classes=2).class_names) == expected_names


def test_rows_draws_a_stratified_sample():
    assert sorted(np.bincount(apply_transforms(GERMAN, rows=100).labels)) == [30, 70]


def test_missing_replaces_an_exact_fraction_of_cells():
    assert np.isnan(apply_transforms(GERMAN, missing=0.25).values).mean() == 0.25


def test_input_noise_scales_with_numeric_features_and_skips_categories():
    noise = apply_transforms(GERMAN, input_noise=2).values - GERMAN.values
    relative_scales = (noise / GERMAN.values.std(axis=0)).std(axis=0)
    expected_scales = [0 if feature.has_levels else 2 for feature in GERMAN.features]
    assert relative_scales == pytest.approx(expected_scales, rel=0.1)


def test_row_samples_with_the_same_seed_are_nested():
    small_sample = set(apply_transforms(VEHICLE, rows=50).source_row_indices)
    assert small_sample < set(apply_transforms(VEHICLE, rows=200).source_row_indices)
    assert small_sample != set(apply_transforms(VEHICLE, seed=1, rows=50).source_row_indices)


def test_label_noise_levels_are_nested():
    low_noise_mask = apply_transforms(VEHICLE, label_noise=0.1).labels != VEHICLE.labels
    high_noise_mask = apply_transforms(VEHICLE, label_noise=0.3).labels != VEHICLE.labels
    assert low_noise_mask.sum() == 85
    assert high_noise_mask.sum() == 254
    assert high_noise_mask[low_noise_mask].all()


@pytest.mark.slow
@pytest.mark.parametrize("classifier", ["nb", "knn", "svm", "boosting", "blend"])
def test_label_noise_affects_test_labels_only_with_noisy_test(classifier):
    dataset = load_dataset(*make_blobs(300, 2, 2, class_separation=30))
    clean_result = compute_result(dataset, classifier, {"label_noise": 0.2})
    assert clean_result.errors.error < 0.05
    noisy_result = compute_result(dataset, classifier, {"label_noise": 0.2, "noisy_test": True})
    assert noisy_result.errors.error == pytest.approx(0.2, abs=0.04)


def test_test_set_gets_the_same_features_and_classes():
    X, y = make_blobs(240, 6, 4, class_separation=30)
    y_test = y[161:]
    dataset = load_dataset(X[:161], y[:161], ColumnOptions(test=(X[161:], y_test)))
    params = {"classes": 2, "features": 4, "nuisance": 2, "rows": 40, "label_noise": 0.05}
    result = compute_result(dataset, "logistic", params)
    assert result.errors.error == 0
    predictions = result.detail_tables["row_predictions"]
    expected_labels = [str(y_test[row_number - 1]) for row_number in predictions["row"]]
    assert [result.classes[label] for label in predictions["label"]] == expected_labels


def test_holdout_partitions_the_rows():
    dataset = apply_transforms(VEHICLE, holdout=0.25)
    assert len(dataset.test_data.labels) == pytest.approx(VEHICLE_ROW_COUNT / 4, abs=2)
    row_numbers = [*dataset.source_row_numbers, *dataset.test_data.test_row_numbers]
    assert sorted(row_numbers) == list(VEHICLE.source_row_numbers)


def test_holdout_with_row_limit_tests_on_all_remaining_rows():
    dataset = apply_transforms(VEHICLE, holdout=0.25)
    sample = apply_transforms(VEHICLE, holdout=0.25, rows=100)
    assert set(sample.source_row_indices) < set(dataset.source_row_indices)
    assert len(sample.test_data.labels) == VEHICLE_ROW_COUNT - 100
    unlimited = apply_transforms(VEHICLE, holdout=0.25, most_rows=5000)
    assert len(unlimited.labels) == len(dataset.labels)


def test_holdout_rows_are_scored_but_not_cross_validated():
    dataset = apply_transforms(VEHICLE, holdout=0.25)
    scores = compute_result(VEHICLE, "knn", {"holdout": 0.25}).errors
    assert scores.fold_rows == [len(dataset.test_data.labels)]
    training_scores = compute_result(replace(dataset, test_data=None), "knn", {}).errors
    assert scores.cv_estimate == training_scores.error


def test_holdout_does_not_divide_groups():
    groups = np.arange(VEHICLE_ROW_COUNT) // 9

    def count_divided_groups(dataset):
        training_groups = groups[dataset.source_row_indices]
        return len(np.intersect1d(training_groups, groups[get_test_indices(dataset)]))

    grouped = apply_transforms(replace(VEHICLE, groups=groups), holdout=0.3, rows=200)
    assert count_divided_groups(grouped) == 0
    assert len(grouped.test_data.labels) == pytest.approx(0.3 * VEHICLE_ROW_COUNT, abs=20)
    assert count_divided_groups(apply_transforms(VEHICLE, holdout=0.3, rows=200)) > 0


def test_holdout_with_times_tests_on_the_latest_rows():
    times = np.arange(VEHICLE_ROW_COUNT, dtype=float)
    dataset = apply_transforms(replace(VEHICLE, times=times), holdout=0.3, rows=200)
    assert dataset.source_row_indices.max() < get_test_indices(dataset).min()


def test_copies_form_groups_and_stay_out_of_the_test_set():
    params = {"holdout": 0.25, "rows": 40, "copies": 5, "input_noise": 0.01}
    dataset = apply_transforms(VEHICLE, **params)
    assert dataset.shape == TransformConfig(**params).compute_shape(VEHICLE)
    assert list(np.bincount(dataset.groups)) == [5] * 40
    test_row_numbers = set(dataset.test_data.test_row_numbers)
    assert not test_row_numbers & set(dataset.source_row_numbers)
    assert test_row_numbers & set(VEHICLE.source_row_numbers)
    assert compute_result(VEHICLE, "knn", params).errors.cv_estimate > 0.25


@pytest.mark.parametrize("sampler", [SMOTE, RandomOverSampler, RandomUnderSampler()], ids=str)
def test_resampling_does_not_leak_random_labels(sampler):
    X = np.random.default_rng(0).normal(size=(400, 8))
    dataset = load_dataset(X, np.arange(400) < 60)
    result = compute_result(dataset, "knn", {"custom": True}, sampler, metric="balanced")
    assert result.errors.balanced_error > 0.42
    assert result.errors.rows_used == 400
    assert sorted(result.detail_tables["row_predictions"]["row"]) == list(range(1, 401))


def test_resampling_balances_each_split_and_preserves_the_folds():
    X, y = make_blobs(300, 3, 2, class_separation=0.6)
    row_mask = (y == 0) | (np.arange(300) < 60)
    dataset = load_dataset(X[row_mask], y[row_mask])
    original_result = compute_result(dataset, "logistic", {"custom": False}, SMOTE)
    resampled_result = compute_result(dataset, "logistic", {"custom": True}, SMOTE)
    original = original_result.detail_tables["row_predictions"]
    resampled = resampled_result.detail_tables["row_predictions"]
    assert (original["row"] == resampled["row"]).all()
    assert resampled["predicted"].mean() > original["predicted"].mean() + 0.1

    pipeline = build_pipeline({"custom": True}, SMOTE)
    dataset, options = pipeline.encode_for_resampling(dataset, EvaluationOptions(metric="balanced"))
    problem = CrossValidationProblem(pipeline.resample_splits(dataset, options), options)
    assert all(problem.y[split.train_mask].mean() == 0.5 for split in problem.splits)
    assert problem.class_weights == pytest.approx([1, 1])


def test_plugin_without_y_parameter_cannot_add_rows():
    result = compute_result(GERMAN, "nb", {"custom": 2}, lambda X, count: pd.concat([X] * count))
    assert re.search(r"custom\b.* rows.*\by\b", result.failure)


def test_plugin_output_is_realigned_by_index():
    def shuffle_rows(X, fraction, seed):
        return X.sample(frac=fraction)

    result = compute_result(GERMAN, "nb", {"custom": 1}, shuffle_rows)
    assert result.errors.error == compute_result(GERMAN, "nb", {}).errors.error
