import numpy as np
import pytest
from scipy import stats

from dmrun.measures import MEASURES
from tests.support.helpers import make_measure_context
from tests.support.measure_references import (
    CLASS_COUNT,
    FEATURE_COUNT,
    ROW_COUNT,
    X_BY_CLASS,
    X,
    assert_matches_reference,
)

ROWS_PER_CLASS = ROW_COUNT // CLASS_COUNT


def test_correlation_matches_numpy():
    upper_triangle = np.triu_indices(FEATURE_COUNT, 1)
    correlations = [np.corrcoef(X_class.T)[upper_triangle] for X_class in X_BY_CLASS]
    assert_matches_reference("correlation", np.abs(correlations).mean())


def test_covariance_heterogeneity_matches_box_m_formula():
    d = FEATURE_COUNT
    class_degrees_of_freedom = ROWS_PER_CLASS - 1
    pooled_degrees_of_freedom = ROW_COUNT - CLASS_COUNT
    covariances = [np.cov(X_class.T) for X_class in X_BY_CLASS]
    determinant_ratios = np.linalg.det(np.mean(covariances, axis=0)) / np.linalg.det(covariances)
    sample_size_term = CLASS_COUNT / class_degrees_of_freedom - 1 / pooled_degrees_of_freedom
    correction = 1 - (2 * d**2 + 3 * d - 1) / (6 * (d + 1) * (CLASS_COUNT - 1)) * sample_size_term
    statistic = correction * class_degrees_of_freedom * np.log(determinant_ratios).sum()
    expected = np.exp(statistic / (d * pooled_degrees_of_freedom))
    assert_matches_reference("covariance_heterogeneity", expected)


def test_feature_sd_spread_matches_reference():
    expected = np.mean([X_class.std(axis=0).std() for X_class in X_BY_CLASS])
    assert_matches_reference("feature_sd_spread", expected)


def test_skewness_and_kurtosis_match_scipy():
    assert_matches_reference("skewness", np.abs(stats.skew(X)).mean())
    assert_matches_reference("kurtosis", stats.kurtosis(X, fisher=False).mean())


def test_canonical_measures_match_scatter_matrix_eigenvalues():
    means = np.array([X_class.mean(axis=0) for X_class in X_BY_CLASS])
    between_class_scatter = ROWS_PER_CLASS * means.T @ means
    eigenvalues = np.linalg.eigvals(np.linalg.solve(X.T @ X, between_class_scatter)).real
    assert_matches_reference("canonical_correlation", eigenvalues.max() ** 0.5)
    assert_matches_reference("canonical_share", eigenvalues.max() / eigenvalues.sum())


@pytest.mark.parametrize(
    ("is_correlated", "has_unequal_covariances", "is_skewed", "required_row_count"),
    [
        (False, False, False, 2 * 3 * 2 + 2),
        (True, False, False, 3**2 + 3 * 2 + 2),
        (True, True, False, 2 * 3**2 + 3 * 2 + 2),
        (False, False, True, 2**3),
    ],
)
def test_sparseness_ratio_selects_model_by_hypothesis_tests(
    is_correlated, has_unequal_covariances, is_skewed, required_row_count
):
    points = np.random.default_rng(1).normal(size=(400, 3))
    y = np.arange(400) % 2
    if is_correlated:
        points = points + points[:, :1]
    if has_unequal_covariances:
        points = points * (1 + y[:, None])
    if is_skewed:
        points = np.exp(points)
    result = MEASURES["sparseness_ratio"](make_measure_context(points, y))
    assert result.value == pytest.approx(400 / required_row_count)
