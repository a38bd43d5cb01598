"""Entropy and mutual information, in bits (thesis 3.5 and 3.8.3, and the Statlog measures)."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, entr

from dmrun.learning.numerics.column_blocks import find_tie_ranges, iterate_column_blocks
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import TimeComplexity, register_measure
from dmrun.measures.results import MeasureResult, UndefinedMeasureError, build_mean_result

MIN_BIN_COUNT = 2
MAX_BIN_COUNT = 20
SIGNIFICANCE_LEVEL = 0.05
# The intrinsic dimension accounts for 90% of the mutual information, minus a rounding tolerance.
INTRINSIC_INFORMATION_FRACTION = 0.9 - 1e-9
# A smaller mean mutual information is treated as zero.
MIN_MUTUAL_INFORMATION = 1e-12


class EntropyStatistics(NamedTuple):
    """Entropies in bits. Each array has one entry per non-constant feature.

    Attributes
    ----------
    feature_entropies : ndarray
        The entropy of each discretised feature.
    mutual_information : ndarray
        The bias-corrected mutual information between each feature and the class.
    significant_mutual_information : ndarray
        `mutual_information` where a G-test is significant, and 0 elsewhere.
    class_entropy : float
        The entropy of the class proportions.
    """

    feature_entropies: np.ndarray
    mutual_information: np.ndarray
    significant_mutual_information: np.ndarray
    class_entropy: float


def discretize_features(context: MeasureContext, bin_count: int) -> np.ndarray:
    """Convert each non-constant feature to integer codes.

    Parameters
    ----------
    context : MeasureContext
        The dataset.
    bin_count : int
        The maximum number of equal-frequency bins for a numeric feature.

    Returns
    -------
    ndarray of shape (non_constant_feature_count, row_count)
        The bin index of each numeric value, or the level index of each categorical value.
    """
    source_indices = context.dataset.source_feature_indices
    feature_indices, first_column_indices = np.unique(source_indices, return_index=True)
    is_categorical = context.dataset.is_indicator[first_column_indices]
    codes = np.empty((len(feature_indices), context.row_count), np.int16)

    numeric_positions = np.flatnonzero(~is_categorical)
    numeric_column_indices = first_column_indices[numeric_positions]
    for block_slice, column_block in iterate_column_blocks(context.X, numeric_column_indices):
        codes[numeric_positions[block_slice]] = _assign_quantile_bins(column_block, bin_count)

    for position in np.flatnonzero(is_categorical):
        indicators = context.X[:, source_indices == feature_indices[position]]
        level_codes = np.arange(1, indicators.shape[1] + 1)
        codes[position] = (indicators > indicators.min(axis=0)) @ level_codes
    return codes


def _assign_quantile_bins(column_block: np.ndarray, bin_count: int) -> np.ndarray:
    """Return equal-frequency bin indices along axis 1. Tied values have the same bin.

    A column with at most `bin_count` distinct values gets one bin per value.
    """
    row_count = column_block.shape[1]
    sort_order = column_block.argsort(axis=1)
    tie_starts, tie_stops = find_tie_ranges(np.take_along_axis(column_block, sort_order, axis=1))
    dense_ranks = (tie_starts == np.arange(row_count)).cumsum(axis=1) - 1
    quantile_bins = (tie_starts + tie_stops) * bin_count // (2 * row_count)
    sorted_bins = np.where(dense_ranks[:, -1:] < bin_count, dense_ranks, quantile_bins)
    bin_indices = np.empty_like(sort_order)
    np.put_along_axis(bin_indices, sort_order, sorted_bins, axis=1)
    return bin_indices


def _compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy in bits of `counts`, along the last axis."""
    return entr(counts / counts.sum(axis=-1, keepdims=True)).sum(axis=-1) / np.log(2)


@cache_in_context
def get_entropy_statistics(context: MeasureContext) -> EntropyStatistics:
    """Return the entropies and mutual information of the discretised features of `context`."""
    class_count = context.class_count
    bin_count = round(np.sqrt(context.row_count / class_count))
    codes = discretize_features(context, int(np.clip(bin_count, MIN_BIN_COUNT, MAX_BIN_COUNT)))
    table_size = (int(codes.max()) + 1) * class_count
    joint_counts = np.array(
        [
            np.bincount(class_count * feature_codes.astype(int) + context.y, minlength=table_size)
            for feature_codes in codes
        ]
    )
    bin_counts = joint_counts.reshape(len(codes), -1, class_count).sum(axis=2)
    feature_entropies = _compute_entropy(bin_counts)
    target_entropy = float(_compute_entropy(context.class_counts))
    information = np.maximum(feature_entropies + target_entropy - _compute_entropy(joint_counts), 0)

    # Under independence, the G statistic (information * g_scale) has a chi-squared distribution,
    # whose mean gives the small-sample bias.
    g_scale = 2 * context.row_count * np.log(2)
    occupied_bin_counts = np.count_nonzero(bin_counts, axis=1)
    degrees_of_freedom = np.maximum(occupied_bin_counts - 1, 1) * (class_count - 1)
    corrected_information = np.maximum(information - degrees_of_freedom / g_scale, 0)
    is_significant = chdtrc(degrees_of_freedom, information * g_scale) < SIGNIFICANCE_LEVEL
    return EntropyStatistics(
        feature_entropies=feature_entropies,
        mutual_information=corrected_information,
        significant_mutual_information=corrected_information * is_significant,
        class_entropy=target_entropy,
    )


def _compute_intrinsic_dimension(context: MeasureContext) -> int:
    information = get_entropy_statistics(context).significant_mutual_information
    cumulative_information = np.cumsum(np.sort(information)[::-1])
    total_information = cumulative_information[-1]
    if total_information == 0:
        return 0
    threshold = INTRINSIC_INFORMATION_FRACTION * total_information
    return int(np.searchsorted(cumulative_information, threshold)) + 1


def _compute_informative_fraction(context: MeasureContext) -> float:
    feature_count = len(get_entropy_statistics(context).significant_mutual_information)
    return _compute_intrinsic_dimension(context) / feature_count


@register_measure(
    "thesis.ID", "number of informative features", value_range="0 to d", harder_direction=None
)
def intrinsic_dim(context: MeasureContext) -> MeasureResult:
    """The minimum number of features that account for 90% of the total mutual information with
    the class.

    Only features whose G-test is significant at 0.05 are counted.
    """
    information = get_entropy_statistics(context).significant_mutual_information
    return MeasureResult(_compute_intrinsic_dimension(context), {"feature": information})


@register_measure("thesis.IDR", "fraction of informative features", harder_direction=None)
def intrinsic_dim_ratio(context: MeasureContext) -> float:
    """intrinsic_dim divided by the number of non-constant features."""
    return _compute_informative_fraction(context)


@register_measure("thesis.ID2", "fraction of features with little information")
def feature_noise(context: MeasureContext) -> float:
    """1 - intrinsic_dim_ratio."""
    return 1 - _compute_informative_fraction(context)


@register_measure(
    "review",
    "class entropy, in bits",
    value_range="0 to log2 C",
    cost=TimeComplexity(column_exponent=0),
)
def class_entropy(context: MeasureContext) -> float:
    """The entropy of the class proportions."""
    return float(_compute_entropy(context.class_counts))


@register_measure(
    "review", "mean feature entropy, in bits", value_range="0 to ∞", harder_direction=None
)
def feature_entropy(context: MeasureContext) -> MeasureResult:
    """The mean entropy of the features. Numeric features are discretised into sqrt(N/C)
    equal-frequency bins (2 to 20)."""
    return build_mean_result("feature", get_entropy_statistics(context).feature_entropies)


@register_measure(
    "review", "mean mutual information, in bits", value_range="0 to ∞", harder_direction="lower"
)
def mutual_information(context: MeasureContext) -> MeasureResult:
    """The mean mutual information between a feature and the class, minus its small-sample bias
    (bins - 1)(C - 1) / (2N ln 2)."""
    return build_mean_result("feature", get_entropy_statistics(context).mutual_information)


def _compute_mean_information(context: MeasureContext) -> float:
    """Return the mean mutual information, or raise `UndefinedMeasureError` if it is zero."""
    mean_information = get_entropy_statistics(context).mutual_information.mean()
    if mean_information < MIN_MUTUAL_INFORMATION:
        raise UndefinedMeasureError("every feature has zero mutual information with the class")
    return mean_information


@register_measure("review", "noise-to-signal ratio", value_range="0 to ∞")
def noise_to_signal(context: MeasureContext) -> float:
    """(feature_entropy - mutual_information) / mutual_information."""
    mean_entropy = get_entropy_statistics(context).feature_entropies.mean()
    return mean_entropy / _compute_mean_information(context) - 1


@register_measure("review", "equivalent number of features", value_range="1 to ∞")
def equivalent_features(context: MeasureContext) -> float:
    """class_entropy / mutual_information."""
    return get_entropy_statistics(context).class_entropy / _compute_mean_information(context)
