"""Stratified, grouped, forward and user-defined splits."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.neighbors import KNeighborsClassifier

import dmrun
from dmrun.learning.model_selection.splits import build_forward_splits
from dmrun.learning.numerics.sampling import assign_stratified_folds
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes, make_blobs, make_problem


def make_patient_frame(seed, id_column="patient_id", patient_count=60):
    """Return 10 near-duplicate rows for each patient, with a random label per patient."""
    rng = np.random.default_rng(seed)
    centres = np.repeat(rng.normal(size=(patient_count, 5)), 10, axis=0)
    frame = pd.DataFrame(centres + rng.normal(0, 0.01, centres.shape)).add_prefix("f")
    frame[id_column] = np.repeat([f"P{number}" for number in range(patient_count)], 10)
    return frame.assign(label=np.repeat(rng.permutation(patient_count) % 2, 10))


def test_folds_are_stratified_and_do_not_divide_groups():
    y = np.repeat([0, 1, 2], [100, 60, 40])
    groups = np.arange(200) // 2
    ungrouped_fold_ids = assign_stratified_folds(y, None, 10, seed=1)
    grouped_fold_ids = assign_stratified_folds(y, groups, 10, seed=1)
    for fold_ids in (ungrouped_fold_ids, grouped_fold_ids):
        assert (pd.crosstab(fold_ids, y) == [10, 6, 4]).all().all()
    assert (grouped_fold_ids[::2] == grouped_fold_ids[1::2]).all()
    block_ids = make_problem(np.zeros((200, 1)), y, groups).bootstrap.block_ids
    assert (block_ids[::2] == block_ids[1::2]).all()


def test_near_majority_classes_are_stratified_only_with_stratify_option():
    X = np.arange(200.0)[:, None]
    y = np.arange(200) < 90

    def get_class_counts_per_fold(stratify):
        problem = make_problem(X, y, stratify=stratify)
        return set(np.bincount(problem.fold_ids, problem.y))

    assert get_class_counts_per_fold(stratify=True) == {110 / 10}
    assert len(get_class_counts_per_fold(stratify=False)) > 1


def test_large_dataset_uses_5_folds_unless_folds_is_set():
    X, y = make_blobs(5500)
    results = dmrun.evaluate(X, y, classifiers="nb")
    assert NoticeCode.FOLD_COUNT_REDUCED in get_notice_codes(results)
    assert len(dmrun.Classifier("nb").fit(X, y).scores_["fold_rows"]) == 5
    assert len(dmrun.Classifier("nb", folds=10).fit(X, y).scores_["fold_rows"]) == 10


@pytest.mark.slow
def test_repeated_identifier_groups_folds_by_default():
    results_by_seed = [
        dmrun.evaluate(make_patient_frame(seed), classifiers="nb,knn,tree") for seed in range(30)
    ]
    first_results = results_by_seed[0]
    notice_index = get_notice_codes(first_results).index(NoticeCode.GROUPS_DETECTED)
    assert "'patient_id'" in first_results.attrs["notices"][notice_index]
    results = pd.concat(results_by_seed)
    assert list(results.groupby("classifier").error.mean()) == pytest.approx([0.5] * 3, abs=0.03)
    # The width corresponds to 60 independent patients; 600 independent rows would give 0.08.
    assert (results.high - results.low).min() > 0.2


def test_groups_are_held_out_if_detected_or_passed_but_not_if_disabled():
    frame = make_patient_frame(0, id_column="code")
    assert evaluate_errors(frame, classifiers="knn").knn > 0.3
    X = frame.iloc[:, :5].to_numpy()
    assert evaluate_errors(X, frame.label, classifiers="knn", group=frame.code).knn > 0.3
    assert evaluate_errors(X, frame.label, classifiers="knn", group="none").knn < 0.01


def test_forward_splits_train_on_earlier_rows_of_other_groups():
    rng = np.random.default_rng(0)
    groups = np.sort(rng.integers(60, size=300))
    times = np.where(rng.random(300) < 0.05, np.nan, groups // 2 + rng.integers(6, size=300))

    def has_common_group(split):
        return bool(set(groups[split.train_mask]) & set(groups[split.test_indices]))

    splits = build_forward_splits(times, groups, 10)
    assert len(splits) > 5
    for train_mask, test_indices in splits:
        assert times[train_mask].max() < times[test_indices].min()
    assert not any(map(has_common_group, splits))
    assert any(map(has_common_group, build_forward_splits(times, None, 10)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(4),
        model_selection.ShuffleSplit(6, test_size=0.3, random_state=0),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.GroupKFold(4),
        model_selection.PredefinedSplit(np.r_[np.full(200, -1), np.zeros(100)]),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_splitter_error_matches_sklearn_cross_val_score(splitter):
    X, y = make_blobs(300)
    groups = np.arange(300) // 15 if isinstance(splitter, model_selection.GroupKFold) else None
    estimator = KNeighborsClassifier(1)
    accuracies = model_selection.cross_val_score(estimator, X, y, groups=groups, cv=splitter)
    expected_error = pytest.approx(1 - accuracies.mean())
    options = {"group": groups, "scale": "none"}
    for folds in (splitter, splitter.split(X, y, groups)):
        errors = evaluate_errors(X, y, classifiers={"one_nn": estimator}, folds=folds, **options)
        assert errors.one_nn == expected_error

    results = dmrun.evaluate(X, y, classifiers="thesis,forest", folds=splitter, **options)
    results = results.set_index("classifier")
    assert results.error.between(0.05, 0.5).all(), results.note
    assert json.loads(results.settings.knn)["error_1nn"] == expected_error
    model = dmrun.Classifier("nb", folds=splitter, scale="none").fit(X, y, groups=groups)
    assert model.error_ == results.error.nb


@pytest.mark.parametrize(
    ("folds", "message_pattern"),
    [
        ([([0, 1, 2], [2, 3])], "split 1 of `folds` has row index 2 in both"),
        ([], "`folds` yields 0 splits"),
        (2.5, "`folds`.*'float'"),
        (model_selection.GroupKFold(), "`folds`.*'groups'"),
    ],
)
def test_evaluate_rejects_invalid_folds(folds, message_pattern):
    with pytest.raises(dmrun.InputError, match=message_pattern):
        dmrun.evaluate(*make_blobs(300), classifiers="nb", folds=folds)
