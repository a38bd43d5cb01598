"""Measures that each target a known weakness of some classifier. None trains a model."""

import numpy as np

from dmrun.learning.models.knn import find_nearest_neighbours
from dmrun.learning.numerics.column_blocks import find_tie_ranges, reduce_columns
from dmrun.measures.complexity.feature_overlap import get_class_moments
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.descriptive.information_theory import get_entropy_statistics
from dmrun.measures.registry import (
    MAX_EXPENSIVE_MEASURE_ROW_COUNT,
    MeasureOptions,
    TimeComplexity,
    register_measure,
)
from dmrun.measures.results import MeasureResult, build_error_rate_result, build_mean_result

KNN_OPTIONS: MeasureOptions = {
    "cost": TimeComplexity(row_exponent=2),
    "depends_on": "seed",
    "max_rows": MAX_EXPENSIVE_MEASURE_ROW_COUNT,
}
NEIGHBOUR_COUNT = 10
# The fraction of a column's total variance that is added to each class variance.
VARIANCE_SMOOTHING = 1e-3


@register_measure("extra", "majority-class baseline error", cost=TimeComplexity(column_exponent=0))
def largest_class_error(context: MeasureContext) -> float:
    """1 minus the largest class proportion; 1 - 1/C under the balanced metric."""
    return 1 - (context.class_counts * context.class_weights).max() / context.row_count


@register_measure(
    "extra",
    "minority-class rows per column",
    value_range="0 to ∞",
    harder_direction="lower",
    cost=TimeComplexity(column_exponent=0),
)
def smallest_class_depth(context: MeasureContext) -> float:
    """The row count of the smallest class, divided by the number of encoded columns."""
    return context.class_counts.min() / context.X.shape[1]


@register_measure("extra", "relative frequency of the mode", harder_direction=None)
def modal_share(context: MeasureContext) -> MeasureResult:
    """The fraction of rows that have a column's most frequent value, averaged over columns."""

    def compute_mode_counts(column_block: np.ndarray) -> np.ndarray:
        tie_starts, tie_stops = find_tie_ranges(np.sort(column_block, axis=1))
        return (tie_stops - tie_starts).max(axis=1)

    mode_counts = reduce_columns(compute_mode_counts, context.X)
    return build_mean_result("column", mode_counts / context.row_count)


@register_measure("extra", "fraction of columns constant within a class", harder_direction=None)
def class_constant_share(context: MeasureContext) -> MeasureResult:
    """The fraction of columns that are constant within a class, averaged over classes."""
    fractions = [(np.ptp(X_class, axis=0) == 0).mean() for X_class in context.X_by_class]
    return build_mean_result("class", fractions)


def _compute_smoothed_variances(context: MeasureContext) -> np.ndarray:
    """Return positive variances of shape (class_count, column_count)."""
    return get_class_moments(context).variances + VARIANCE_SMOOTHING * context.X.var(axis=0)


@register_measure(
    "extra", "heterogeneity of class variances", value_range="0 to ∞", harder_direction=None
)
def variance_contrast(context: MeasureContext) -> MeasureResult:
    """The SD across classes of ln(class variance + 0.001 x column variance), averaged over
    columns."""
    return build_mean_result("column", np.log(_compute_smoothed_variances(context)).std(axis=0))


@register_measure("extra", "error upper bound for independent features", value_range="0 to 0.5")
def independent_bound(context: MeasureContext) -> MeasureResult:
    """bhattacharyya_upper_bound for diagonal Gaussians, with the smoothed variances of
    variance_contrast."""
    means = get_class_moments(context).means
    variances = _compute_smoothed_variances(context)
    counts = context.class_counts
    i, j = np.transpose(context.class_pairs)
    pooled_variances = (variances[i] + variances[j]) / 2
    mean_terms = (means[i] - means[j]) ** 2 / (8 * pooled_variances)
    variance_terms = np.log(pooled_variances / np.sqrt(variances[i] * variances[j])) / 2
    distances = (mean_terms + variance_terms).sum(axis=1)
    prior_factors = np.sqrt(counts[i] * counts[j]) / (counts[i] + counts[j])
    return build_mean_result("pair", prior_factors * np.exp(-distances))


@register_measure("extra", "maximum normalised mutual information", harder_direction="lower")
def best_feature_information(context: MeasureContext) -> float:
    """The maximum mutual information between a feature and the class, divided by the class
    entropy."""
    statistics = get_entropy_statistics(context)
    return statistics.mutual_information.max() / statistics.class_entropy


@cache_in_context
def _get_neighbour_labels(context: MeasureContext) -> np.ndarray:
    """Return the labels of each row's `NEIGHBOUR_COUNT` nearest neighbours in other folds."""
    distances = context.get_pairwise_distances().get_single_pass_view()
    return context.y[find_nearest_neighbours(distances, context.fold_ids, NEIGHBOUR_COUNT)]


@register_measure("extra", "class impurity of the 10 nearest neighbours", **KNN_OPTIONS)
def neighbourhood_impurity(context: MeasureContext) -> MeasureResult:
    """The mean fraction of a row's 10 nearest neighbours in other folds that have another class."""
    enemy_mask = _get_neighbour_labels(context) != context.y[:, None]
    return build_error_rate_result(context, enemy_mask.mean(axis=1))


@register_measure("extra", "Brier score of 10-NN", **KNN_OPTIONS)
def neighbourhood_brier(context: MeasureContext) -> MeasureResult:
    """Half the mean squared distance between a row's one-hot label and the class proportions
    among its 10 nearest neighbours in other folds."""
    neighbour_labels = _get_neighbour_labels(context)
    row_indices = np.arange(context.row_count)
    flat_indices = row_indices[:, None] * context.class_count + neighbour_labels
    votes = np.bincount(flat_indices.ravel(), minlength=context.row_count * context.class_count)
    residuals = votes.reshape(context.row_count, -1) / neighbour_labels.shape[1]
    residuals[row_indices, context.y] -= 1
    return build_error_rate_result(context, (residuals**2).sum(axis=1) / 2)


@register_measure(
    "extra",
    "independent groups per row",
    harder_direction="lower",
    cost=TimeComplexity(column_exponent=0),
    uses_folds=True,
)
def independent_share(context: MeasureContext) -> float:
    """The number of groups or time blocks, divided by N; 1 if the rows are independent."""
    groups = context.dataset.groups
    if groups is None:
        return 1.0
    return (groups.max() + 1) / context.row_count
