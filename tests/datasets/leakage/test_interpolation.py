"""Detection of classes that were oversampled before the file was saved."""

import numpy as np
import pytest
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE

import dmrun
from dmrun.datasets.leakage.interpolation import find_interpolated_rows
from dmrun.datasets.loading import load_dataset
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes

ORIGINAL_ROW_COUNT = 400


def make_imbalanced_noise(feature_count=8, minority_count=40):
    X = np.random.default_rng(0).normal(size=(ORIGINAL_ROW_COUNT, feature_count))
    return X, (np.arange(ORIGINAL_ROW_COUNT) < minority_count).astype(int)


@pytest.mark.parametrize("sampler_class", [SMOTE, ADASYN, BorderlineSMOTE])
@pytest.mark.parametrize(("feature_count", "decimals"), [(2, 12), (5, 3), (30, 2)])
def test_interpolated_rows_are_found_after_rounding(sampler_class, feature_count, decimals):
    X, y = sampler_class(random_state=0).fit_resample(*make_imbalanced_noise(feature_count))
    dataset = load_dataset(X.round(decimals), y, detect_leakage=False)
    interpolated_mask = find_interpolated_rows(dataset)
    assert interpolated_mask[ORIGINAL_ROW_COUNT:].mean() > 0.98
    assert interpolated_mask[:ORIGINAL_ROW_COUNT].sum() <= 8


def test_estimate_on_oversampled_noise_is_chance():
    X, y = SMOTE(random_state=0).fit_resample(*make_imbalanced_noise())
    results = dmrun.evaluate(X, y, classifiers="knn,forest")
    assert list(results.error) == pytest.approx([0.5, 0.5], abs=0.1)
    assert list(results.majority_error) == pytest.approx([0.5, 0.5])
    assert NoticeCode.INTERPOLATED_ROWS_EXCLUDED in get_notice_codes(results)
    assert evaluate_errors(X, y, classifiers="knn,forest", group="none").max() < 0.2


def test_rows_that_are_collinear_by_nature_are_not_interpolated():
    X, y = make_imbalanced_noise(3, ORIGINAL_ROW_COUNT // 2)
    X_grid = (5 * X).round()
    X_line = X[:, [0]] * [1, 2, -3]
    X_one_line = np.where(y[:, None], X_line, X)
    for values in (
        X,
        X.round(1),
        X_grid,
        X_grid / 7,
        X_line,
        X_one_line,
        np.c_[X_line, X_grid[:, 1]],
    ):
        assert not find_interpolated_rows(load_dataset(values, y, detect_leakage=False)).any()


@pytest.mark.parametrize("noise_scale", [0, 0.01])
def test_duplicates_within_rare_class_are_grouped(noise_scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 8))
    y = np.arange(2000) < 48
    X[y] = X[:12].repeat(4, axis=0) + rng.normal(0, noise_scale, (48, 8))
    options = {"classifiers": "knn", "metric": "balanced"}
    assert dmrun.evaluate(X, y, **options).balanced_error[0] > 0.35
    assert dmrun.evaluate(X, y, group="none", **options).balanced_error[0] < 0.1
