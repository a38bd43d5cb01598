"""Measures of dataset size, dimensionality, class balance and feature types."""

import numpy as np

from dmrun.measures.context import MeasureContext
from dmrun.measures.registry import CONSTANT_TIME, TimeComplexity, register_measure
from dmrun.measures.statistics.covariance import get_principal_components

EXPLAINED_VARIANCE_FRACTION = 0.95
CUMULATIVE_VARIANCE_TOLERANCE = 1e-12


@register_measure(
    "thesis.d",
    "number of features",
    value_range="1 to ∞",
    harder_direction=None,
    cost=CONSTANT_TIME,
)
def n_features(context: MeasureContext) -> float:
    """d, the number of features before categorical features are encoded."""
    return context.dataset.feature_count


@register_measure(
    "thesis.N", "number of rows", value_range="2 to ∞", harder_direction="lower", cost=CONSTANT_TIME
)
def n_samples(context: MeasureContext) -> float:
    """N, the number of labelled rows."""
    return context.row_count


@register_measure("thesis.C", "number of classes", value_range="2 to ∞", cost=CONSTANT_TIME)
def n_classes(context: MeasureContext) -> float:
    """C, the number of classes."""
    return context.class_count


@register_measure(
    "thesis.DS",
    "equivalent grid points per feature",
    value_range="1 to ∞",
    harder_direction="lower",
    cost=CONSTANT_TIME,
)
def sparseness(context: MeasureContext) -> float:
    """N^(1/d)."""
    return context.row_count ** (1 / context.dataset.feature_count)


@register_measure(
    "review.T2",
    "rows per feature",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=CONSTANT_TIME,
)
def samples_per_feature(context: MeasureContext) -> float:
    """N / d."""
    return context.row_count / context.dataset.feature_count


@register_measure("lorena.T2", "features per row", value_range="0 to ∞", cost=CONSTANT_TIME)
def features_per_sample(context: MeasureContext) -> float:
    """d / N."""
    return context.dataset.feature_count / context.row_count


def _count_leading_components(context: MeasureContext) -> int:
    """Return the number of principal components that explain `EXPLAINED_VARIANCE_FRACTION`."""
    variances = get_principal_components(context).variances
    cumulative_fractions = np.cumsum(variances) / variances.sum()
    threshold = EXPLAINED_VARIANCE_FRACTION + CUMULATIVE_VARIANCE_TOLERANCE
    return int(np.searchsorted(cumulative_fractions, threshold)) + 1


@register_measure(
    "lorena.T3", "principal components per row", cost=TimeComplexity(column_exponent=2)
)
def components_per_sample(context: MeasureContext) -> float:
    """The number of principal components that explain 95% of the variance, divided by N."""
    return _count_leading_components(context) / context.row_count


@register_measure(
    "lorena.T4", "principal components per column", cost=TimeComplexity(column_exponent=2)
)
def component_ratio(context: MeasureContext) -> float:
    """The number of principal components that explain 95% of the variance, divided by the number
    of columns."""
    return _count_leading_components(context) / context.X.shape[1]


@register_measure(
    "review.D1", "log of rows per unit volume", value_range="-∞ to ∞", harder_direction="lower"
)
def log_density(context: MeasureContext) -> float:
    """ln N minus the sum over columns of ln(range)."""
    return np.log(context.row_count) - np.log(np.ptp(context.X, axis=0)).sum()


@register_measure(
    "lorena.C1",
    "normalised class entropy",
    harder_direction="lower",
    cost=TimeComplexity(column_exponent=0),
)
def class_balance(context: MeasureContext) -> float:
    """The entropy of the class proportions, divided by ln C."""
    priors = context.class_counts / context.row_count
    return -(priors * np.log(priors)).sum() / np.log(context.class_count)


@register_measure("lorena.C2", "class imbalance", cost=TimeComplexity(column_exponent=0))
def class_imbalance(context: MeasureContext) -> float:
    """1 - 1/IR, where the imbalance ratio IR is (C - 1)/C times the sum of n_c / (N - n_c)."""
    odds_sum = (context.class_counts / (context.row_count - context.class_counts)).sum()
    return max(0.0, 1 - context.class_count / ((context.class_count - 1) * odds_sum))


@register_measure(
    "review", "number of binary features", value_range="0 to ∞", harder_direction=None
)
def binary_features(context: MeasureContext) -> float:
    """The number of features with exactly two distinct values."""
    X = context.X
    is_binary = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
    return (is_binary & ~context.dataset.is_indicator).sum()


@register_measure(
    "review", "fraction of categorical features", harder_direction=None, cost=CONSTANT_TIME
)
def categorical_share(context: MeasureContext) -> float:
    """The fraction of non-constant features that are categorical."""
    return context.dataset.categorical_fraction


@register_measure("review", "fraction of missing values", cost=CONSTANT_TIME)
def missing_share(context: MeasureContext) -> float:
    """The fraction of the non-constant features' values that are missing before imputation."""
    return context.dataset.missing_fraction


@register_measure("review", "fraction of duplicate rows", harder_direction=None)
def duplicate_share(context: MeasureContext) -> float:
    """1 - U / N, where U is the number of distinct feature vectors."""
    # Rows are compared as bytes, so add 0.0 to convert -0.0 to 0.0.
    X = np.ascontiguousarray(context.X + 0.0)
    row_bytes = X.view(f"V{X.strides[0]}").ravel()
    return 1 - len(np.unique(row_bytes)) / context.row_count
