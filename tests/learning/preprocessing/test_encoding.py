"""The encoding and scaling of missing values, outliers and extreme units."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes, make_blobs

FAST_CLASSIFIERS = "nb,knn,tree,svm,mlp,logistic,boosting"


@pytest.mark.slow
def test_classifiers_use_informative_missingness():
    rng = np.random.default_rng(0)
    missing_mask = rng.random(1500) < 0.3
    visits = np.where(missing_mask, np.nan, rng.integers(1, 4, 1500))
    labels = missing_mask | (rng.random(1500) < 0.1)
    frame = pd.DataFrame({"visits": visits, "amount": rng.normal(size=1500), "label": labels})
    assert evaluate_errors(frame, classifiers=FAST_CLASSIFIERS).max() < 0.09


@pytest.mark.slow
def test_constant_feature_with_missing_values_becomes_indicator():
    y = np.arange(60) % 2
    noise = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({"flag": np.where(y, 1, np.nan), "noise": noise, "label": y})
    assert evaluate_errors(frame, classifiers=FAST_CLASSIFIERS).max() < 0.02
    assert dmrun.measure(frame.drop(columns="noise"), only="linear_error").value[0] == 0


@pytest.mark.parametrize("scale", ["robust", "standard", "minmax", "none"])
def test_value_missing_only_at_prediction_is_imputed(scale):
    X, y = make_blobs(200, class_count=2, class_separation=6)
    offset_feature = np.random.default_rng(1).normal(1000, 1, 200)
    model = dmrun.Classifier("svm", scale=scale).fit(np.c_[X, offset_feature], y)
    assert model.score(np.c_[X, np.full(200, np.nan)], y) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [123_456, 2e9, -1e25])
def test_single_outlier_is_reported_and_has_little_effect_on_error(outlier):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    frame = pd.DataFrame({"a": rng.normal(size=200) + 3 * y, "b": rng.normal(size=200), "label": y})
    clean_results = dmrun.evaluate(frame, classifiers=FAST_CLASSIFIERS)
    assert NoticeCode.EXTREME_OUTLIERS not in get_notice_codes(clean_results)

    frame.loc[6, "a"] = outlier
    results = dmrun.evaluate(frame, classifiers=FAST_CLASSIFIERS)
    notice_index = get_notice_codes(results).index(NoticeCode.EXTREME_OUTLIERS)
    message = results.attrs["notices"][notice_index]
    assert "row 7" in message
    assert "'a'" in message
    clean_errors = clean_results.set_index("classifier").error
    assert (results.set_index("classifier").error - clean_errors).abs().max() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1, 1e12)])
def test_tree_errors_are_invariant_to_feature_units(factor, offset):
    X, y = make_blobs(200)
    original_errors = evaluate_errors(X, y, classifiers="tree,boosting")
    rescaled_errors = evaluate_errors(X * factor + offset, y, classifiers="tree,boosting")
    assert (original_errors - rescaled_errors).abs().max() < 0.03


@pytest.mark.extended
@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_estimate_is_unbiased_on_heavy_tailed_features(scale):
    y = np.arange(440) % 2
    differences = []
    for seed in range(60):
        X = np.exp(2 * (np.random.default_rng(seed).normal(size=(440, 300)) + 0.35 * y[:, None]))
        model = dmrun.Classifier("svm", scale=scale, random_state=seed).fit(X[:40], y[:40])
        test_error = 1 - model.score(X[40:], y[40:])
        differences.append(model.error_ - test_error)
    assert np.mean(differences) == pytest.approx(0, abs=0.035)
