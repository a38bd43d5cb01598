"""A seeded subset of ``benchmarks/estimate_bias.py``, with tolerances for its few draws."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.learning.metrics.registry import METRICS
from tests.support.edge_case_datasets import EDGE_CASES
from tests.support.estimate_bias import (
    BEST_CLASSIFIER_LABEL,
    ROW_COUNTS,
    compare_estimates_with_test_error,
    summarize_bias,
)

pytestmark = pytest.mark.slow

TIME_SERIES_CASES = ("drift", "autocorrelated", "numeric time", "rate shift, AUC", "drift, AUC")


def run_draws(case, seed_count, classifier_names, row_counts=ROW_COUNTS):
    return pd.concat(
        compare_estimates_with_test_error(case, row_count, seed, classifier_names)
        for seed in range(seed_count)
        for row_count in row_counts
    )


@pytest.mark.extended
@pytest.mark.parametrize("case", EDGE_CASES)
def test_estimates_are_unbiased_and_intervals_cover_test_error(case):
    # Dependence along time is often undetected on the smaller row count.
    row_counts = [200] if case in TIME_SERIES_CASES else ROW_COUNTS
    results = run_draws(case, 6 if case == "wide" else 16, ["nb", "knn", "tree"], row_counts)
    summary = summarize_bias(results[results.classifier != BEST_CLASSIFIER_LABEL], ["case"]).iloc[0]
    assert abs(summary.bias) < max(0.04, 2.5 * summary.standard_error)
    assert summary.coverage >= (0.75 if case in TIME_SERIES_CASES else 0.85)


def test_large_searches_and_best_classifier_estimate_chance_error_on_random_labels():
    results = run_draws("random labels", 40, ["knn", "svm", "mlp"], row_counts=[200])
    summary = summarize_bias(results, ["classifier"])
    assert list(summary.estimate) == pytest.approx([0.5] * 4, abs=0.018)
    assert summary.coverage.between(0.9, 1).all()


@pytest.mark.extended
@pytest.mark.parametrize("metric_name", [name for name in METRICS if name != "error"])
def test_metric_is_unbiased_and_interval_covers_test_value(metric_name):
    column = METRICS[metric_name].column
    options = {"classifiers": "gmm_diag", "metric": metric_name, "group": "none"}
    differences = []
    is_covered = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        y = rng.random(2200) < 0.3
        X = rng.normal(size=(2200, 4)) + 0.6 * y[:, None]
        cv_result = dmrun.evaluate(X[:200], y[:200], **options).iloc[0]
        test_value = dmrun.evaluate(X[:200], y[:200], test=(X[200:], y[200:]), **options)[column][0]
        differences.append(cv_result[column] - test_value)
        is_covered.append(cv_result.low <= test_value <= cv_result.high)
    # Like scikit-learn's, the mean average precision of small folds is too high.
    max_bias = 0.09 if METRICS[metric_name].has_small_sample_bias else 0.025
    assert -0.025 < np.mean(differences) < max_bias
    assert np.mean(is_covered) >= 0.87
