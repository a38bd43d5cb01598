import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dmrun.learning.metrics.registry import METRICS
from dmrun.reports.statistics.ranks import compare_with_best_classifier, rank_classifiers

# The Nemenyi critical value for four classifiers at the 0.05 level (Demšar, 2006).
NEMENYI_CRITICAL_VALUE = 2.569


def test_rank_classifiers_matches_scipy_and_published_critical_value():
    errors = pd.DataFrame(np.random.default_rng(0).random((14, 4)).round(1) + np.arange(4) / 10)
    ranking = rank_classifiers(errors)
    expected = stats.friedmanchisquare(*errors.round(12).T.values)
    expected_difference = NEMENYI_CRITICAL_VALUE * (4 * 5 / (6 * 14)) ** 0.5
    assert ranking.statistic == pytest.approx(expected.statistic)
    assert ranking.p_value == pytest.approx(expected.pvalue)
    assert ranking.critical_difference == pytest.approx(expected_difference, abs=1e-3)


def test_compare_with_best_classifier_matches_paired_t_interval():
    values = np.random.default_rng(0).uniform([0.5, 0], [1.5, 1], (12, 2))
    errors = pd.DataFrame(values, columns=["a", "b"])
    row = compare_with_best_classifier(errors, METRICS["error"]).set_index("classifier").loc["a"]
    expected_interval = stats.ttest_rel(errors.a, errors.b).confidence_interval()
    assert [row.low, row.high] == pytest.approx(expected_interval)
    assert row.losses == (errors.a > errors.b).sum()
