"""Correlation, normality and covariance (thesis 3.3, 3.4 and 3.7.3), and the Statlog moments."""

import numpy as np
from scipy.special import chdtrc

from dmrun.learning.numerics.column_blocks import reduce_columns
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import (
    MAX_EXPENSIVE_MEASURE_ROW_COUNT,
    TimeComplexity,
    register_measure,
)
from dmrun.measures.results import MeasureResult, UndefinedMeasureError, build_mean_result
from dmrun.measures.statistics.covariance import (
    get_class_gaussians,
    get_regularized_covariances,
    get_whitened_features,
)
from dmrun.measures.statistics.normality import NormalityTestResult, run_henze_zirkler_test

SIGNIFICANCE_LEVEL = 0.05
# The correlation matrix is computed in blocks of this many columns, to limit memory use.
CORRELATION_BLOCK_SIZE = 512
# A smaller squared canonical correlation is treated as zero.
MIN_SQUARED_CANONICAL_CORRELATION = 1e-20


def _standardize_non_constant_columns(X: np.ndarray) -> np.ndarray:
    """Return the non-constant columns of `X`, scaled to mean 0 and SD 1."""
    z_scores = X[:, np.ptp(X, axis=0) > 0]
    z_scores -= z_scores.mean(axis=0)
    z_scores /= np.sqrt(np.einsum("ij,ij->j", z_scores, z_scores) / len(X))
    return z_scores


@register_measure(
    "thesis.p",
    "mean within-class feature correlation",
    harder_direction=None,
    cost=TimeComplexity(column_exponent=2),
)
def correlation(context: MeasureContext) -> MeasureResult:
    """The absolute Pearson correlation, averaged over classes and column pairs.

    Each class excludes the columns that are constant in it. The value is 0 if no pair remains.
    """
    correlation_sums = np.zeros(context.class_count)
    pair_counts = np.zeros(context.class_count)
    for label, X_class in enumerate(context.X_by_class):
        z_scores = _standardize_non_constant_columns(X_class)
        row_count, column_count = z_scores.shape
        if column_count < 2:
            continue
        product_sum = sum(
            np.abs(z_scores[:, start : start + CORRELATION_BLOCK_SIZE].T @ z_scores).sum()
            for start in range(0, column_count, CORRELATION_BLOCK_SIZE)
        )
        # The diagonal of the correlation matrix sums to column_count.
        correlation_sums[label] = max(product_sum / row_count - column_count, 0)
        pair_counts[label] = column_count * (column_count - 1)
    class_means = correlation_sums / np.maximum(pair_counts, 1)
    return MeasureResult(correlation_sums.sum() / max(pair_counts.sum(), 1), {"class": class_means})


@cache_in_context
def _get_normality_tests(context: MeasureContext) -> list[NormalityTestResult]:
    X_by_class = context.split_by_class(get_whitened_features(context))
    return [run_henze_zirkler_test(X_class) for X_class in X_by_class]


@register_measure(
    "thesis.MVN",
    "deviation from multivariate normality",
    harder_direction=None,
    cost=TimeComplexity(row_exponent=2),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def non_normality(context: MeasureContext) -> MeasureResult:
    """The BHEP distance (the Henze-Zirkler statistic divided by the row count), averaged over
    classes."""
    bhep_distances = [result.bhep_distance for result in _get_normality_tests(context)]
    return build_mean_result("class", bhep_distances)


@cache_in_context
def _run_box_m_test(context: MeasureContext) -> tuple[float, float]:
    """Return Box's M with its small-sample correction, and its degrees of freedom."""
    has_multiple_rows = context.class_counts > 1
    class_weights = context.class_counts[has_multiple_rows] - 1
    k = len(class_weights)
    if k < 2:
        raise UndefinedMeasureError("requires two classes with at least two rows each")
    covariances = get_regularized_covariances(context)[has_multiple_rows]
    pooled_covariance = np.average(covariances, axis=0, weights=class_weights)
    d = len(pooled_covariance)
    log_determinant_ratios = (
        np.linalg.slogdet(pooled_covariance).logabsdet - np.linalg.slogdet(covariances).logabsdet
    )
    sample_size_term = (1 / class_weights).sum() - 1 / class_weights.sum()
    correction = 1 - (2 * d**2 + 3 * d - 1) / (6 * (d + 1) * (k - 1)) * sample_size_term
    statistic = max(correction, 0) * (class_weights @ log_determinant_ratios)
    degrees_of_freedom = (k - 1) * d * (d + 1) / 2
    return statistic, degrees_of_freedom


@register_measure(
    "thesis.SDR",
    "heterogeneity of class covariances",
    value_range="1 to ∞",
    harder_direction=None,
    cost=TimeComplexity(column_exponent=2),
)
def covariance_heterogeneity(context: MeasureContext) -> float:
    """exp(M / (d (N - C))), where M is Box's statistic. Singular covariances are regularised."""
    statistic, _ = _run_box_m_test(context)
    dimension_count = get_whitened_features(context).shape[1]
    return np.exp(statistic / (dimension_count * (context.row_count - context.class_count)))


def _is_uncorrelated(context: MeasureContext) -> bool:
    """Return whether Bartlett's sphericity test, summed over classes, is not significant."""
    statistic = 0.0
    degrees_of_freedom = 0.0
    for X_class in context.X_by_class:
        z_scores = _standardize_non_constant_columns(X_class)
        n, d = z_scores.shape
        if 1 < d < n:
            sign, log_determinant = np.linalg.slogdet(z_scores.T @ z_scores / n)
            statistic -= (n - 1 - (2 * d + 5) / 6) * (log_determinant if sign > 0 else -np.inf)
            degrees_of_freedom += d * (d - 1) / 2
    if degrees_of_freedom == 0:
        return True
    return chdtrc(degrees_of_freedom, max(statistic, 0)) > SIGNIFICANCE_LEVEL


def _has_equal_covariances(context: MeasureContext) -> bool:
    """Return whether Box's M test is not significant."""
    statistic, degrees_of_freedom = _run_box_m_test(context)
    return chdtrc(degrees_of_freedom, max(statistic, 0)) > SIGNIFICANCE_LEVEL


@register_measure(
    "thesis.DSR",
    "ratio of actual to required sample size",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=TimeComplexity(column_exponent=2),
)
def sparseness_ratio(context: MeasureContext) -> float:
    """N / N_min. N_min is 2^d if the Henze-Zirkler test rejects normality for any class. Otherwise
    it is 2dC + C if Bartlett's test finds no correlation, d² + dC + C if Box's M test finds equal
    covariances, or else Cd² + dC + C. The tests use the 0.05 level and at most 10,000 rows."""
    sampled_context = context.subsample_rows(MAX_EXPENSIVE_MEASURE_ROW_COUNT)
    d = len(np.unique(context.dataset.source_feature_indices))
    class_count = context.class_count
    p_values = [result.p_value for result in _get_normality_tests(sampled_context)]
    if np.min(p_values) < SIGNIFICANCE_LEVEL / class_count:
        return context.row_count * 0.5**d
    if _is_uncorrelated(sampled_context):
        return context.row_count / (2 * d * class_count + class_count)
    covariance_count = 1 if _has_equal_covariances(sampled_context) else class_count
    return context.row_count / (covariance_count * d**2 + d * class_count + class_count)


@register_measure(
    "thesis.T3",
    "within-class variation of feature SDs",
    value_range="0 to ∞",
    harder_direction=None,
)
def feature_sd_spread(context: MeasureContext) -> MeasureResult:
    """The SD of the column SDs within each class, averaged over classes."""
    return build_mean_result("class", [X_class.std(axis=0).std() for X_class in context.X_by_class])


def _compute_standardized_moments(X: np.ndarray, order: int) -> np.ndarray:
    """Return the standardised moment of each column of `X`. `order` is 3 or 4."""

    def compute_block_moments(column_block: np.ndarray) -> np.ndarray:
        means = column_block.mean(axis=1, keepdims=True)
        z_scores = (column_block - means) / column_block.std(axis=1, keepdims=True)
        # NumPy has fast paths for the exponents 1 and 2, but not for 3 and 4.
        return (z_scores**2 * z_scores ** (order - 2)).mean(axis=1)

    return reduce_columns(compute_block_moments, X)


@register_measure("review", "mean absolute skewness", value_range="0 to ∞", harder_direction=None)
def skewness(context: MeasureContext) -> MeasureResult:
    """The absolute third standardised moment, averaged over columns."""
    return build_mean_result("column", np.abs(_compute_standardized_moments(context.X, order=3)))


@register_measure(
    "review", "mean kurtosis", value_range="1 to ∞; 3 if normal", harder_direction=None
)
def kurtosis(context: MeasureContext) -> MeasureResult:
    """The fourth standardised moment, averaged over columns."""
    return build_mean_result("column", _compute_standardized_moments(context.X, order=4))


@cache_in_context
def _get_squared_canonical_correlations(context: MeasureContext) -> np.ndarray:
    """Return the eigenvalues of the between-class covariance in whitened coordinates."""
    priors = context.class_counts / context.row_count
    weighted_means = get_class_gaussians(context).means * np.sqrt(priors)[:, None]
    return np.minimum(np.linalg.svd(weighted_means, compute_uv=False) ** 2, 1)


@register_measure(
    "review",
    "first canonical correlation with the class",
    harder_direction="lower",
    cost=TimeComplexity(column_exponent=2),
)
def canonical_correlation(context: MeasureContext) -> float:
    """The first canonical correlation between the columns and the one-hot class labels."""
    return np.sqrt(_get_squared_canonical_correlations(context)[0])


@register_measure(
    "review",
    "relative size of the first canonical eigenvalue",
    harder_direction=None,
    cost=TimeComplexity(column_exponent=2),
)
def canonical_share(context: MeasureContext) -> float:
    """The first squared canonical correlation divided by the sum of all; 1 if the class means are
    equal."""
    squared_correlations = _get_squared_canonical_correlations(context)
    if squared_correlations[0] > MIN_SQUARED_CANONICAL_CORRELATION:
        return squared_correlations[0] / squared_correlations.sum()
    return 1.0
