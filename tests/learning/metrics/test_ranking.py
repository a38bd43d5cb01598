"""Ranking metrics compare only rows that one model scored."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_score,
)

import dmrun
from dmrun.datasets.dataset import Dataset
from dmrun.learning.metrics.ranking import RankingScorer
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.held_out_rows import BlockBootstrap, HeldOutRows
from dmrun.measures import MEASURES
from dmrun.measures.landmarks.model_landmarks import FOLD_COUNT
from tests.support.helpers import make_measure_context


def make_rows(row_count, intercepts, slope, seed=0):
    """Draw labels whose log odds are `intercepts` plus `slope` times the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, (rng.random(row_count) < expit(intercepts + slope * X[:, 0])).astype(int)


def evaluate_estimator(estimator, X, y, **options):
    return dmrun.evaluate(X, y, classifiers=estimator, scale="none", positive=1, **options).iloc[0]


def build_held_out_rows(y, split_ids):
    dataset = Dataset.from_arrays("", np.zeros((len(y), 1)), y)
    bootstrap = BlockBootstrap(dataset, 0)
    test_indices = [np.flatnonzero(split_ids == split_id) for split_id in np.unique(split_ids)]
    return HeldOutRows(dataset, test_indices, bootstrap.block_ids, bootstrap)


@pytest.mark.parametrize(
    "folds",
    [KFold(5), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), TimeSeriesSplit(3)],
    ids=lambda folds: type(folds).__name__,
)
def test_ranking_metrics_match_cross_val_score_when_intercepts_dominate(folds):
    X, y = make_rows(120, -0.8, 2)
    estimator = GridSearchCV(LogisticRegression(), {"C": [1e-4]}, cv=2)
    result = evaluate_estimator(estimator, X, y, folds=folds, metric="auc")
    for column, scoring in (("auc", "roc_auc"), ("average_precision", "average_precision")):
        expected = cross_val_score(LogisticRegression(C=1e-4), X, y, cv=folds, scoring=scoring)
        assert result[column] == pytest.approx(expected.mean())


@pytest.mark.parametrize("metric_name", ["auc", "average_precision"])
def test_bootstrap_values_are_invariant_to_offsets_between_splits(metric_name):
    X, y = make_rows(60, -1, 2)
    split_ids = np.arange(60) // 6
    held_out = build_held_out_rows(y, split_ids)

    def score_logits(logits):
        probabilities = np.c_[expit(-logits), expit(logits)]
        block_counts = held_out.bootstrap.in_bag_counts
        return held_out.score_predictions(METRICS[metric_name], y, probabilities, block_counts)

    values = score_logits(X[:, 0])
    # Many of the resamples lose a class in some split.
    assert np.isfinite(values).all()
    assert values.std() > 0.01
    assert score_logits(X[:, 0] - split_ids) == pytest.approx(values)


def test_each_class_is_averaged_over_splits_that_contain_it():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2, 3], [40, 14, 4, 2])
    split_ids = np.arange(60) % 10
    scores = rng.random((60, 4)) + 0.3 * np.eye(4)[y]
    class_indices = np.arange(4)
    sums = RankingScorer(y, np.ones(60), split_ids, class_indices).compute_sums(scores)
    for name, score_rows in (
        ("auc", roc_auc_score),
        ("average_precision", average_precision_score),
    ):
        class_means = []
        for label in class_indices:
            masks = [split_ids == split_id for split_id in np.unique(split_ids[y == label])]
            values = [score_rows(y[mask] == label, scores[mask, label]) for mask in masks]
            class_means.append(np.mean(values))
        value = METRICS[name].compute_value(sums, class_indices)[0]
        assert value == pytest.approx(np.mean(class_means))


@pytest.mark.parametrize(
    "estimator", [DummyClassifier(), LogisticRegression(C=1e-4)], ids=["priors", "intercept"]
)
@pytest.mark.parametrize("folds", [LeaveOneOut(), GroupKFold(10)], ids=["rows", "groups"])
def test_auc_is_near_chance_on_random_labels_if_each_split_has_one_class(estimator, folds):
    X, _ = make_rows(30, 0, 0)
    groups = np.arange(30) // 3
    group = groups if isinstance(folds, GroupKFold) else "none"
    result = evaluate_estimator(estimator, X, groups % 2, folds=folds, group=group, metric="auc")
    assert result.auc == pytest.approx(0.5, abs=0.05)
    assert result.low < 0.5 < result.high


def test_leave_one_out_auc_detects_signal():
    X, y = make_rows(40, 0, 3)
    result = evaluate_estimator(LogisticRegression(), X, y, folds=LeaveOneOut(), metric="auc")
    assert result.auc == pytest.approx(roc_auc_score(y, X[:, 0]), abs=0.06)
    assert result.low > 0.5


def test_average_precision_baseline_equals_mean_over_random_orders():
    y = (np.arange(100) < 7).astype(int)
    held_out = build_held_out_rows(y, np.arange(100) % 10)
    metric = METRICS["average_precision"]
    rng = np.random.default_rng(0)
    values = [held_out.score_predictions(metric, y, rng.random((100, 2))) for _ in range(1000)]
    assert np.mean(values) > 4 * y.mean()
    assert held_out.compute_baseline(metric) == pytest.approx(np.mean(values), abs=0.01)


def test_average_precision_interval_on_small_folds_covers_new_rows_and_detects_only_signal():
    metric = METRICS["average_precision"]
    for slope in (0, 1.5):
        covered_count = 0
        significant_count = 0
        for seed in range(10):
            X, y = make_rows(3200, -2, slope, seed)
            model = dmrun.Classifier("nb", metric="average_precision").fit(X[:200], y[:200])
            low, high, baseline = (model.scores_[name] for name in ("low", "high", "baseline"))
            test_value = average_precision_score(y[200:], model.predict_proba(X[200:])[:, 1])
            covered_count += low <= test_value <= high
            significant_count += not metric.is_consistent_with_baseline(low, high, baseline)
        assert covered_count >= 8
        assert significant_count >= 8 if slope else significant_count <= 1


@pytest.mark.parametrize("metric_name", ["auc", "error"])
def test_blend_auc_holds_after_base_rate_shift(metric_name):
    times = np.arange(3500)
    X, y = make_rows(len(times), np.where(times < 425, -2.5, 0), 1.2)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(t=times)
    model = dmrun.Classifier(metric=metric_name, time="t").fit(frame[:500], y[:500])
    test_auc = roc_auc_score(y[500:], model.predict_proba(frame[500:])[:, 1])
    best_auc = roc_auc_score(y[500:], X[500:, 0])
    assert model.scores_["auc"] == pytest.approx(best_auc, abs=0.1)
    if metric_name == "auc":
        assert test_auc > best_auc - 0.02
        assert 0.4 < model.scores_["low"] < test_auc < model.scores_["high"]


def test_ranking_landmark_is_mean_over_folds():
    # With one informative feature, every fold's model orders its rows as that feature does.
    X, y = make_rows(53, -0.5, 2)
    context = make_measure_context(X[:, :1], y)
    fold_masks = [context.fold_ids % FOLD_COUNT == fold_id for fold_id in range(FOLD_COUNT)]
    is_positive = context.y == context.y[context.X[:, 0].argmax()]
    fold_values = [roc_auc_score(is_positive[mask], context.X[mask, 0]) for mask in fold_masks]
    assert MEASURES["landmark_logistic_ranking"](context).value == pytest.approx(
        1 - np.mean(fold_values)
    )
