"""Nested cross-validation equals scikit-learn's, and no search sees an outer test row."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import (
    GroupKFold,
    RandomizedSearchCV,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.learning.classifiers.blend import BlendSpec
from dmrun.learning.model_selection.search_space import sample_candidates
from dmrun.learning.numerics.sampling import assign_stratified_folds, renumber_codes
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.execution.computation import compute_job
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.transform_pipeline import build_transform_pipeline
from dmrun.runner.jobs.work_units import ClassifierUnit
from dmrun.runner.plugins.plugin import Plugin
from tests.support.helpers import make_blobs

SEED = 5
NESTED_OPTIONS = EvaluationOptions(folds=3, inner_folds=3, scale="none")
SVC_SPACE = {"C": stats.loguniform(0.1, 100), "gamma": stats.loguniform(0.01, 3)}


class DefaultSplitter:
    """dmrun's stratified folds, as a scikit-learn splitter."""

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3

    def split(self, X, y, groups=None):
        group_codes = None if groups is None else renumber_codes(groups)
        fold_ids = assign_stratified_folds(y, group_codes, 3, SEED)
        return [(np.flatnonzero(fold_ids != i), np.flatnonzero(fold_ids == i)) for i in range(3)]


class RowRecorder(DummyClassifier):
    """Records the row numbers in the first column, as pairs of training rows and test rows."""

    calls = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        self.rows_ = X[:, 0].round().astype(int)
        return super().fit(X, y)

    def predict(self, X):
        self.calls.append((self.rows_, X[:, 0].round().astype(int)))
        return super().predict(X)


def wrap_object(source):
    return Plugin(in_memory_object=source)


def compute_result(dataset, unit, transforms=None):
    job = Job(None, dataset, SEED, (unit,), transforms=transforms, include_trials=True)
    [result] = compute_job(job)
    assert not result.failure, result.traceback
    return result


def make_numbered_dataset(**fields):
    y = np.arange(90) % 3 == 0
    dataset = Dataset.from_arrays("", np.arange(90.0)[:, None], y)
    return replace(dataset, **fields)


def record_fits(dataset, transforms=None, **unit_fields):
    """Return, for each outer split, its inner (train, test) pairs and then its own pair."""
    RowRecorder.calls.clear()
    candidates = ({"strategy": "prior"}, {"strategy": "most_frequent"})
    plugin = wrap_object(RowRecorder)
    unit = ClassifierUnit("spy", NESTED_OPTIONS, plugin, candidates=candidates, **unit_fields)
    compute_result(dataset, unit, transforms)
    assert len(RowRecorder.calls) == 3 * 7
    return [(RowRecorder.calls[i : i + 6], RowRecorder.calls[i + 6]) for i in (0, 7, 14)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "scoring", "estimator", "space", "uses_default_splits", "has_groups"),
    [
        ("error", "accuracy", SVC(), SVC_SPACE, False, False),
        ("error", "accuracy", SVC(), SVC_SPACE, True, True),
        ("auc", "roc_auc", SVC(), SVC_SPACE, True, False),
        ("f1", "f1", KNeighborsClassifier(), {"p": stats.uniform(1, 3)}, False, True),
    ],
)
def test_nested_results_equal_cross_validate_around_randomized_search(
    metric, scoring, estimator, space, uses_default_splits, has_groups
):
    X, y = make_blobs(130, 3, class_count=2, class_separation=0.8)
    y = renumber_codes(y)
    groups = renumber_codes(np.random.default_rng(0).integers(14, size=130)) if has_groups else None
    splitter = GroupKFold(3) if has_groups else StratifiedKFold(3, shuffle=True, random_state=1)
    plugin = None if uses_default_splits else wrap_object(splitter)
    cv = DefaultSplitter() if uses_default_splits else splitter
    expected = cross_validate(
        RandomizedSearchCV(estimator, space, n_iter=5, cv=cv, scoring=scoring, random_state=2),
        X,
        y,
        groups=groups,
        params={"groups": groups} if has_groups else None,
        cv=cv,
        scoring=scoring,
        return_estimator=True,
    )

    dataset = Dataset.from_arrays("", X, y)
    unit = ClassifierUnit(
        "custom",
        replace(NESTED_OPTIONS, metric=metric, weighting="none"),
        wrap_object(estimator),
        candidates=tuple(sample_candidates([space], 5, seed=2)),
        splitter=plugin,
        inner_splitter=plugin,
    )
    result = compute_result(replace(dataset, groups=groups, positive_class_index=1), unit)

    def convert_to_scores(values):
        return 1 - np.array(values) if metric == "error" else np.array(values)

    searches = expected["estimator"]
    assert result.protocol == "nested"
    assert convert_to_scores(result.fold_metrics[metric]) == pytest.approx(expected["test_score"])
    assert list(map(json.loads, result.fold_settings)) == [
        pytest.approx(search.best_params_) for search in searches
    ]
    inner_scores = np.concatenate([search.cv_results_["mean_test_score"] for search in searches])
    assert convert_to_scores(result.detail_tables["trials"]["value"]) == pytest.approx(inner_scores)
    assert result.errors.error == result.errors.best_cv_error


def test_inner_splits_hold_out_groups_and_exclude_outer_test_rows():
    groups = np.arange(90) // 6
    for inner_pairs, (outer_train, outer_test) in record_fits(make_numbered_dataset(groups=groups)):
        assert not set(groups[outer_train]) & set(groups[outer_test])
        for train, test in inner_pairs:
            assert {*train, *test} == set(outer_train)
            assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("has_time_column", [False, True])
def test_inner_splits_test_only_later_rows(has_time_column):
    times = np.random.default_rng(0).permutation(90) if has_time_column else np.arange(90)
    dataset = make_numbered_dataset(times=times.astype(float) if has_time_column else None)
    splitter = None if has_time_column else wrap_object(TimeSeriesSplit(3))
    for inner_pairs, (outer_train, _) in record_fits(dataset, splitter=splitter):
        for train, test in inner_pairs:
            assert {*train, *test} <= set(outer_train)
            assert times[train].max() < times[test].min()


def duplicate_rows(X, y, value):
    return np.vstack([X, X]), np.r_[y, y]


def test_resampler_sees_only_training_rows_of_each_inner_and_outer_split():
    transforms = build_transform_pipeline({"twice": True}, {"twice": wrap_object(duplicate_rows)})
    for inner_pairs, outer_pair in record_fits(make_numbered_dataset(), transforms):
        for train, test in (*inner_pairs, outer_pair):
            assert set(np.unique(train, return_counts=True)[1]) == {2}
            assert not set(train) & {*test, *outer_pair[1]}
            assert len(set(test)) == len(test)
        assert {*outer_pair[0], *outer_pair[1]} == set(range(90))


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_builtin_classifier_reports_settings_of_each_outer_fold(name):
    X, y = make_blobs(90, class_separation=3)
    # The last class is absent from the training rows of one split.
    dataset = Dataset.from_arrays("", X, np.r_[3, y[1:]])
    result = compute_result(dataset, ClassifierUnit(name, NESTED_OPTIONS, keep_rows=True))
    assert len(result.fold_settings) == 3
    assert result.errors.settings in result.fold_settings
    assert result.errors.low <= result.errors.error <= min(result.errors.high, 0.25)
    assert sorted(result.detail_tables["row_predictions"]["row"]) == list(range(1, 91))


def test_blend_is_fitted_once_on_training_rows_of_each_predefined_split(monkeypatch):
    searched_rows = []
    tune_params = BlendSpec.tune_params

    def record_search(self, problem, search_cache=None):
        searched_rows.append(sorted(problem.labelled_data.source_row_indices))
        assert (len(problem.splits), problem.options.time_limit) == (3, 50)
        return tune_params(self, problem, search_cache)

    monkeypatch.setattr(BlendSpec, "tune_params", record_search)
    even, odd = np.arange(60).reshape(-1, 2).T
    dataset = Dataset.from_arrays("", *make_blobs(60))
    dataset = replace(dataset, predefined_splits=((even, odd), (odd, even)))
    compute_result(dataset, ClassifierUnit("blend", replace(NESTED_OPTIONS, time_limit=100)))
    assert searched_rows == [list(even), list(odd)]


def test_single_candidate_is_fitted_once_for_each_outer_split():
    RowRecorder.calls.clear()
    unit = ClassifierUnit("spy", NESTED_OPTIONS, wrap_object(RowRecorder))
    compute_result(make_numbered_dataset(), unit)
    assert len(RowRecorder.calls) == 3


def test_nested_error_is_at_chance_on_random_labels():
    scores = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        dataset = Dataset.from_arrays("", rng.normal(size=(60, 3)), rng.random(60) < 0.5)
        scores.append(compute_result(dataset, ClassifierUnit("knn", NESTED_OPTIONS)).errors)
    assert np.mean([item.error for item in scores]) == pytest.approx(0.5, abs=0.04)
    assert sum(item.low <= 0.5 <= item.high for item in scores) >= 18


def test_test_data_replaces_outer_splits():
    X, y = make_blobs(120)
    dataset = Dataset.from_arrays("", X, y)
    dataset = replace(dataset.take_rows(np.arange(90)), test_data=dataset.take_rows(np.r_[90:120]))
    options = replace(NESTED_OPTIONS, folds=10)
    result = compute_result(dataset, ClassifierUnit("knn", options))
    expected = compute_result(
        dataset, ClassifierUnit("knn", EvaluationOptions(folds=3, scale="none"))
    )
    assert (result.protocol, result.errors) == ("test_set", expected.errors)


def test_evaluate_command_reports_protocol_and_settings_of_each_fold(cli):
    arguments = ["evaluate", "iris", "--classifiers", "knn", "--folds", "2", "--format", "csv"]
    [row] = cli(*arguments, "--inner-folds", "2").frame().itertuples()
    assert row.protocol == "nested"
    assert [next(iter(settings)) for settings in json.loads(row.fold_settings)] == ["k", "k"]
    assert list(cli(*arguments).frame().protocol) == ["cross_validation"]
    assert "--inner-folds must be" in cli(*arguments, "--inner-folds", "1", status=2).err
