"""Measures of how well individual features separate the classes (review 2.1, thesis 3.8.1).

A column's overlap interval for two classes is the intersection of their value ranges.
"""

import math
from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.jit import IntLike, jit_inner_kernel, jit_kernel
from dmrun.learning.numerics.pca import MAX_COMPONENTS
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import TimeComplexity, register_measure
from dmrun.measures.results import MeasureResult, build_mean_result
from dmrun.measures.statistics.covariance import get_principal_components

CLASS_PAIR_TIME_COMPLEXITY = TimeComplexity(class_exponent=1)
# Keeps a Fisher ratio finite if a column is constant within each class but differs between classes.
MIN_RELATIVE_VARIANCE = 1e-12
# Widens the class ranges to allow for rounding errors in the principal component scores.
ROTATION_TOLERANCE = 1e-9


class ClassMoments(NamedTuple):
    """The first two moments of each class.

    Attributes
    ----------
    means, variances : ndarray of shape (class_count, column_count)
        The means and population variances.
    min_variances : ndarray of shape (column_count,)
        The lower bound for a variance that is used as a denominator.
    """

    means: np.ndarray
    variances: np.ndarray
    min_variances: np.ndarray


@cache_in_context
def get_class_moments(context: MeasureContext) -> ClassMoments:
    """Return the means and variances of each class in `context`."""
    means = np.array([X_class.mean(axis=0) for X_class in context.X_by_class])
    variances = np.array([X_class.var(axis=0) for X_class in context.X_by_class])
    total_variances = variances.mean(axis=0) + means.var(axis=0)
    return ClassMoments(means, variances, MIN_RELATIVE_VARIANCE * total_variances)


def _compute_class_ranges(X_by_class: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the minima and the maxima, each of shape (class_count, column_count)."""
    minima = np.array([X_class.min(axis=0) for X_class in X_by_class])
    maxima = np.array([X_class.max(axis=0) for X_class in X_by_class])
    return minima, maxima


@cache_in_context
def _get_class_ranges(context: MeasureContext) -> tuple[np.ndarray, np.ndarray]:
    return _compute_class_ranges(context.X_by_class)


@register_measure(
    "review.F1", "maximum Fisher discriminant ratio", value_range="0 to ∞", harder_direction="lower"
)
def fisher_ratio(context: MeasureContext) -> MeasureResult:
    """The maximum over columns of (m1 - m2)² / (v1 + v2), averaged over class pairs."""
    means, variances, min_variances = get_class_moments(context)
    i, j = np.transpose(context.class_pairs)
    ratios = (means[i] - means[j]) ** 2 / np.maximum(variances[i] + variances[j], min_variances)
    return build_mean_result("pair", ratios.max(axis=1), column=ratios.mean(axis=0))


@register_measure(
    "review.F1gen",
    "between-class to within-class distance ratio",
    value_range="0 to ∞",
    harder_direction="lower",
)
def fisher_ratio_multiclass(context: MeasureContext) -> float:
    """The total distance from each row's class mean to the overall mean, divided by the total
    distance from each row to its class mean."""
    means = get_class_moments(context).means
    mean_distances = np.linalg.norm(means - context.X.mean(axis=0), axis=1)
    between_class_distance = context.class_counts @ mean_distances
    within_class_distance = sum(
        np.linalg.norm(X_class - mean, axis=1).sum()
        for X_class, mean in zip(context.X_by_class, means)
    )
    min_denominator = MIN_RELATIVE_VARIANCE * between_class_distance
    return between_class_distance / max(within_class_distance, min_denominator)


@register_measure("lorena.F1", "inverse Fisher ratio of the best feature")
def inverse_fisher_ratio(context: MeasureContext) -> MeasureResult:
    """1 / (1 + r), where r is the maximum over columns of the ratio of between-class to
    within-class sum of squares."""
    means, variances, min_variances = get_class_moments(context)
    priors = context.class_counts / context.row_count
    between_class_variances = priors @ (means - priors @ means) ** 2
    within_class_variances = np.maximum(priors @ variances, min_variances)
    inverse_ratios = 1 / (1 + between_class_variances / within_class_variances)
    return MeasureResult(inverse_ratios.min(), {"column": inverse_ratios})


@cache_in_context
def _get_relative_overlap_widths(context: MeasureContext) -> np.ndarray:
    """Return overlap width / joint range by class pair and column; 1 if the joint range is 0."""
    minima, maxima = _get_class_ranges(context)
    i, j = np.transpose(context.class_pairs)
    overlap_widths = np.minimum(maxima[i], maxima[j]) - np.maximum(minima[i], minima[j])
    joint_ranges = np.maximum(maxima[i], maxima[j]) - np.minimum(minima[i], minima[j])
    return np.divide(
        np.maximum(overlap_widths, 0),
        joint_ranges,
        out=np.ones_like(joint_ranges),
        where=joint_ranges > 0,
    )


@register_measure("review.F2 lorena.F2", "volume of the overlap region")
def overlap_volume(context: MeasureContext) -> MeasureResult:
    """The product over columns of the width of the overlap interval (the intersection of the two
    classes' ranges) divided by their joint range, averaged over class pairs."""
    widths = _get_relative_overlap_widths(context)
    return build_mean_result("pair", widths.prod(axis=1), column=widths.mean(axis=0))


@register_measure(
    "review.F2gen", "overlap volume, summed over class pairs", value_range="0 to C(C-1)/2"
)
def overlap_volume_sum(context: MeasureContext) -> MeasureResult:
    """As overlap_volume, but summed over class pairs."""
    volumes = _get_relative_overlap_widths(context).prod(axis=1)
    return MeasureResult(volumes.mean() * math.comb(context.class_count, 2), {"pair": volumes})


@cache_in_context
def _get_overlap_fractions(context: MeasureContext) -> np.ndarray:
    """Return the fraction of the pair's rows in the overlap interval, by class pair and column."""
    minima, maxima = _get_class_ranges(context)
    counts = context.class_counts

    def count_rows_in_range(label: int, range_label: int) -> np.ndarray:
        X_class = context.X_by_class[label]
        return ((X_class >= minima[range_label]) & (X_class <= maxima[range_label])).sum(axis=0)

    return np.array(
        [
            (count_rows_in_range(i, j) + count_rows_in_range(j, i)) / (counts[i] + counts[j])
            for i, j in context.class_pairs
        ]
    )


@register_measure(
    "review.F3",
    "maximum individual feature efficiency",
    harder_direction="lower",
    cost=CLASS_PAIR_TIME_COMPLEXITY,
)
def feature_efficiency(context: MeasureContext) -> MeasureResult:
    """The maximum over columns of the fraction of rows outside the overlap interval, averaged over
    class pairs."""
    efficiencies = 1 - _get_overlap_fractions(context)
    return build_mean_result("pair", efficiencies.max(axis=1), column=efficiencies.mean(axis=0))


@register_measure(
    "lorena.F3", "fraction of rows overlapping in the best feature", cost=CLASS_PAIR_TIME_COMPLEXITY
)
def best_feature_overlap(context: MeasureContext) -> MeasureResult:
    """1 - feature_efficiency."""
    fractions = _get_overlap_fractions(context)
    return build_mean_result("pair", fractions.min(axis=1), column=fractions.mean(axis=0))


@register_measure(
    "lorena.F4",
    "fraction of rows that no feature separates",
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    depends_on="ties",
)
def collective_overlap(context: MeasureContext) -> MeasureResult:
    """The fraction of rows that remain after each column, most efficient first, removes the rows
    outside its overlap interval. Averaged over class pairs."""
    fractions = []
    for i, j in context.class_pairs:
        first_columns = context.X_by_class[i].T.copy()
        second_columns = context.X_by_class[j].T.copy()
        used_mask = np.zeros(len(first_columns), bool)
        remaining_count = _count_inseparable_rows(first_columns, second_columns, used_mask)
        fractions.append(remaining_count / (context.class_counts[i] + context.class_counts[j]))
    return build_mean_result("pair", fractions)


@jit_kernel
def _count_inseparable_rows(
    first_columns: np.ndarray, second_columns: np.ndarray, used_mask: np.ndarray
) -> int:
    """Repeatedly remove the rows that the most efficient unused column separates; count the rest.

    `first_columns` and `second_columns` are the two classes' transposed feature matrices.
    `used_mask` has one entry per column. All three are overwritten.
    """
    first_count = first_columns.shape[1]
    second_count = second_columns.shape[1]
    for _ in range(len(used_mask)):
        if not (first_count and second_count):
            # Only one class remains, so any unused column separates its rows.
            return 0
        max_separated_count = 0
        best_column: IntLike = np.int64(0)
        best_low = 0.0
        best_high = 0.0
        for column in range(len(used_mask)):
            if not used_mask[column]:
                first_values = first_columns[column, :first_count]
                second_values = second_columns[column, :second_count]
                first_min, first_max = _compute_min_max(first_values)
                second_min, second_max = _compute_min_max(second_values)
                low = max(first_min, second_min)
                high = min(first_max, second_max)
                separated_count = _count_outside_interval(first_values, low, high)
                separated_count += _count_outside_interval(second_values, low, high)
                if separated_count > max_separated_count:
                    max_separated_count = separated_count
                    best_column = column
                    best_low = low
                    best_high = high
        if not max_separated_count:
            break
        used_mask[best_column] = True
        first_count = _filter_rows(first_columns, first_count, best_column, best_low, best_high)
        second_count = _filter_rows(second_columns, second_count, best_column, best_low, best_high)
    return first_count + second_count


@jit_inner_kernel
def _compute_min_max(values: np.ndarray) -> tuple[float, float]:
    minimum = values[0]
    maximum = values[0]
    for i in range(len(values)):
        minimum = values[i] if values[i] < minimum else minimum
        maximum = values[i] if values[i] > maximum else maximum
    return minimum, maximum


@jit_inner_kernel
def _count_outside_interval(values: np.ndarray, low: float, high: float) -> int:
    count = 0
    for i in range(len(values)):
        count += (values[i] < low) | (values[i] > high)
    return count


@jit_inner_kernel
def _filter_rows(
    columns: np.ndarray, row_count: int, filter_column: IntLike, low: float, high: float
) -> int:
    """Move the rows whose `filter_column` is in [`low`, `high`] to the front; return their count.

    Only the first `row_count` rows of the transposed matrix `columns` are considered.
    """
    for i in range(row_count - 1, -1, -1):
        if not low <= columns[filter_column, i] <= high:
            row_count -= 1
            for column in range(len(columns)):
                columns[column, i] = columns[column, row_count]
    return row_count


def _compute_overlap_mask(
    X: np.ndarray, y: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> np.ndarray:
    """Return a mask of the values of `X` that are in the range of a class other than the row's."""
    overlap_mask = np.zeros(X.shape, bool)
    for label in range(len(minima)):
        overlap_mask |= (minima[label] <= X) & (maxima[label] >= X) & (y != label)[:, None]
    return overlap_mask


@register_measure(
    "review.F3gen", "fraction of rows overlapping in any feature", cost=CLASS_PAIR_TIME_COMPLEXITY
)
def overlap_fraction(context: MeasureContext) -> MeasureResult:
    """The fraction of rows that are within another class's range in at least one column."""
    minima, maxima = _get_class_ranges(context)
    overlap_mask = _compute_overlap_mask(context.X, context.y, minima, maxima)
    return MeasureResult(overlap_mask.any(axis=1).mean(), {"column": overlap_mask.mean(axis=0)})


@register_measure(
    "thesis.N1",
    "class overlap along the principal axes",
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    depends_on="ties",
)
def input_noise(context: MeasureContext) -> float:
    """The fraction of values that are within another class's range, after rotation to the
    principal axes."""
    X_rotated = get_principal_components(context).whiten_rows(context.X, MAX_COMPONENTS)
    minima, maxima = _compute_class_ranges(context.split_by_class(X_rotated))
    overlap_mask = _compute_overlap_mask(
        X_rotated, context.y, minima - ROTATION_TOLERANCE, maxima + ROTATION_TOLERANCE
    )
    return overlap_mask.mean()
