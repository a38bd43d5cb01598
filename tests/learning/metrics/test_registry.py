"""Every metric equals scikit-learn's on the same predictions."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import dmrun
from dmrun.datasets.dataset import Dataset
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.held_out_rows import BlockBootstrap, HeldOutRows
from tests.support.helpers import make_blobs


class RandomScoreClassifier(DummyClassifier):
    """Returns probabilities that are a hash of the row."""

    def predict_proba(self, X):
        scores = np.asarray(X)[:, 0] * 1e4 % 1
        return np.c_[1 - scores, scores]


def compute_sklearn_metrics(y, probabilities, positive_class, sample_weight=None):
    """Return scikit-learn's value of each metric, keyed by ``Metric.column``."""
    class_count = probabilities.shape[1]
    positive_classes = np.arange(class_count) if positive_class is None else [positive_class]
    predicted_labels = probabilities.argmax(axis=1)
    brier_probabilities = probabilities if class_count > 2 else probabilities[:, 1]
    weighting = {"sample_weight": sample_weight}

    def average_one_vs_rest(score_function):
        return np.mean(
            [
                score_function(y == label, probabilities[:, label], **weighting)
                for label in positive_classes
            ]
        )

    return {
        "error": 1 - metrics.accuracy_score(y, predicted_labels, **weighting),
        "balanced_error": 1 - metrics.balanced_accuracy_score(y, predicted_labels, **weighting),
        "auc": average_one_vs_rest(metrics.roc_auc_score),
        "average_precision": average_one_vs_rest(metrics.average_precision_score),
        "log_loss": metrics.log_loss(y, probabilities, **weighting),
        "brier": metrics.brier_score_loss(y, brier_probabilities, **weighting),
        "f1": metrics.f1_score(
            y, predicted_labels, labels=positive_classes, average="macro", **weighting
        ),
        "mcc": metrics.matthews_corrcoef(y, predicted_labels, **weighting),
    }


@pytest.mark.parametrize("seed", range(12))
def test_metrics_match_sklearn_with_ties_zeros_weights_and_resampling(seed):
    rng = np.random.default_rng(seed)
    class_count = 2 + seed % 3
    priors = rng.dirichlet(np.full(class_count, 9))
    y = np.r_[np.arange(class_count), rng.choice(class_count, 200, p=priors)]
    one_hot = np.eye(class_count)
    # Small integer vote counts produce tied and zero probabilities.
    votes = rng.poisson(1 + 2 * one_hot[y]) + one_hot[rng.integers(class_count, size=len(y))]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    sample_weights = rng.uniform(0.2, 3, len(y))
    dataset = replace(Dataset.from_arrays("", probabilities, y), sample_weights=sample_weights)
    bootstrap = BlockBootstrap(dataset, seed)
    held_out = HeldOutRows(dataset, [np.arange(len(y))], bootstrap.block_ids, bootstrap)
    block_counts = np.c_[np.ones(len(y)), bootstrap.in_bag_counts[:, :2]]
    sums = held_out.compute_sums(probabilities.argmax(axis=1), probabilities, block_counts)

    for resample_index, row_counts in enumerate(block_counts[bootstrap.block_ids].T):
        values = {
            metric.column: held_out.compute_metric(metric, sums)[resample_index]
            for metric in METRICS.values()
        }
        expected = compute_sklearn_metrics(
            y, probabilities, dataset.positive_class_index, sample_weights * row_counts
        )
        assert values == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("class_count", "positive", "expected_positive_class"),
    [(2, None, 1), (2, 0, 0), (3, None, None)],
)
def test_evaluate_matches_metrics_of_cross_val_predict(
    class_count, positive, expected_positive_class
):
    X, y = make_blobs(300, class_count=class_count)
    # This selection makes class 0 the largest.
    row_indices = np.r_[0:300:class_count, 1:150]
    X = X[row_indices] + np.random.default_rng(0).normal(0, 0.5, (len(row_indices), X.shape[1]))
    y = y[row_indices]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(GaussianNB(), X, y, cv=folds, method="predict_proba")
    expected = compute_sklearn_metrics(y, probabilities, expected_positive_class)
    fold_values = [
        compute_sklearn_metrics(y[test], probabilities[test], expected_positive_class)
        for _, test in folds.split(X, y)
    ]
    for column in ("auc", "average_precision"):
        expected[column] = np.mean([values[column] for values in fold_values])
    results = dmrun.evaluate(
        X, y, classifiers=GaussianNB(), folds=folds, scale="none", positive=positive
    )
    assert dict(results.iloc[0][list(expected)]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("metric_name", METRICS)
def test_baseline_matches_dummy_classifier_and_interval_contains_value(metric_name):
    y = np.arange(400) < 100
    X = np.random.default_rng(0).normal(size=(400, 2)) + y[:, None]
    dummy = DummyClassifier()
    if metric_name == "f1":
        dummy = DummyClassifier(strategy="constant", constant=1)
    elif metric_name == "average_precision":
        # The baseline is a random order, which scores higher than tied rows do.
        dummy = RandomScoreClassifier()
    results = dmrun.evaluate(X, y, classifiers=[dummy, "nb", "knn"], metric=metric_name)
    values = results[METRICS[metric_name].column]
    assert results.classifier[2] == type(dummy).__name__
    assert values[2] == pytest.approx(results.baseline[2], abs=0.03)
    assert re.search(r"not \w+ better", results.note[2])
    assert values.between(results.low, results.high, inclusive="neither")[:2].all()
