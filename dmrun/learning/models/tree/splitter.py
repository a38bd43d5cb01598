"""The histogram search for the best split of a tree node.

`dmrun.learning.models.tree.tree_builder` defines the targets and the gain.
"""

from typing import TYPE_CHECKING

import numpy as np

from dmrun.learning.models.tree.binning import MAX_BINS, MISSING_BIN
from dmrun.learning.models.tree.ensemble import BYTE_BITS, LEAF_RULE
from dmrun.learning.numerics.jit import IntLike, add_float4, draw_uniform, jit_inner_kernel

if TYPE_CHECKING:
    from dmrun.learning.models.tree.tree_builder import TreeParams, TreeWorkspace

# A row of the targets or of a histogram has this many targets, followed by the weight.
TARGET_COUNT = 3
WEIGHT_INDEX = TARGET_COUNT
# The number of bins in the histogram of one feature, including the bin of missing values.
HISTOGRAM_SIZE = MAX_BINS + 1
# The number of histograms that one pass over the rows fills.
HISTOGRAM_BATCH_SIZE = 4
# The histogram buffer holds cumulative sums from this row on.
CUMULATIVE_SUM_OFFSET = HISTOGRAM_BATCH_SIZE * HISTOGRAM_SIZE
# In a node with fewer rows, finding the range of its bins is faster than scanning all bins.
SMALL_NODE_ROW_COUNT = 40
MIN_SPLIT_GAIN = 1e-6

f32 = np.float32
u64 = np.uint64


@jit_inner_kernel
def _sort_levels(histograms: np.ndarray, histogram_offset: IntLike, levels: np.ndarray) -> None:
    """Sort `levels` in place by their mean of the target that varies most between them.

    For a single target, the best split of the levels is a threshold in this order (Fisher, JASA 53,
    1958).
    """
    sort_target = 0
    max_variation = f32(-1)
    for target in range(TARGET_COUNT):
        sum_of_squares = f32(0)
        total_sum = f32(0)
        total_weight = f32(0)
        for level in levels:
            level_sum = histograms[histogram_offset + level, target]
            level_weight = histograms[histogram_offset + level, WEIGHT_INDEX]
            sum_of_squares += level_sum * level_sum / level_weight
            total_sum += level_sum
            total_weight += level_weight
        variation = sum_of_squares - total_sum * total_sum / total_weight
        sort_target = target if variation > max_variation else sort_target
        max_variation = max(max_variation, variation)

    # Insertion sort.
    for i in range(1, len(levels)):
        level = levels[i]
        position = i
        level_row = histogram_offset + level
        mean = histograms[level_row, sort_target] / histograms[level_row, WEIGHT_INDEX]
        while position:
            previous_row = histogram_offset + levels[position - 1]
            previous_sum = histograms[previous_row, sort_target]
            if previous_sum <= mean * histograms[previous_row, WEIGHT_INDEX]:
                break
            levels[position] = levels[position - 1]
            position -= 1
        levels[position] = level


@jit_inner_kernel
def _encode_split_rule(
    ordered_bins: np.ndarray, left_bin_count: IntLike, is_categorical: bool, is_left_larger: bool
) -> np.uint64:
    """Return the rule for `is_routed_right` that routes ``ordered_bins[:left_bin_count]`` left.

    Levels and missing values that are absent from the node go to the child with the larger weight.
    """
    if is_categorical:
        level_bits = u64(0)
        smaller_child_levels = (
            ordered_bins[left_bin_count:] if is_left_larger else ordered_bins[:left_bin_count]
        )
        for level in smaller_child_levels:
            level_bits |= u64(1) << u64(level)
        return ~level_bits if is_left_larger else level_bits

    last_left_bin = np.int64(ordered_bins[left_bin_count - 1])
    first_right_bin = np.int64(ordered_bins[left_bin_count])
    if last_left_bin == MISSING_BIN:
        threshold = np.int64(0)
    elif first_right_bin == MISSING_BIN:
        threshold = np.int64(MAX_BINS)
    else:
        threshold = (last_left_bin + first_right_bin - 1) // 2
    is_missing_right = ordered_bins[-1] == MISSING_BIN or (
        ordered_bins[0] > MISSING_BIN and not is_left_larger
    )
    return u64((1 << BYTE_BITS) + threshold - 1 if is_missing_right else threshold)


@jit_inner_kernel
def _fill_histograms(
    X_binned: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    features: np.ndarray,
    histograms: np.ndarray,
) -> None:
    """Add the `targets` of `rows` to `histograms`, which has `HISTOGRAM_SIZE` rows per feature."""
    if len(features) == HISTOGRAM_BATCH_SIZE:
        feature0 = features[0]
        feature1 = features[1]
        feature2 = features[2]
        feature3 = features[3]
        for row in rows:
            add_float4(histograms, X_binned[feature0, row], targets, row)
            add_float4(histograms, HISTOGRAM_SIZE + X_binned[feature1, row], targets, row)
            add_float4(histograms, 2 * HISTOGRAM_SIZE + X_binned[feature2, row], targets, row)
            add_float4(histograms, 3 * HISTOGRAM_SIZE + X_binned[feature3, row], targets, row)
    else:
        for slot in range(len(features)):
            for row in rows:
                histogram_row = HISTOGRAM_SIZE * slot + X_binned[features[slot], row]
                add_float4(histograms, histogram_row, targets, row)


@jit_inner_kernel
def _find_best_threshold(
    histograms: np.ndarray,
    histogram_offset: IntLike,
    ordered_bins: np.ndarray,
    params: "TreeParams",
    uniform_draw: float,
) -> tuple[np.float32, int, bool]:
    """Return the best split's gain, its left bin count, and whether its left child is larger.

    With ``params.has_random_splits``, `uniform_draw` in [0, 1) selects the only candidate.
    """
    l2_regularization = f32(params.l2_regularization)
    min_child_weight = f32(params.min_child_weight)
    cumulative_offset = u64(CUMULATIVE_SUM_OFFSET)
    sum0 = f32(0)
    sum1 = f32(0)
    sum2 = f32(0)
    total_weight = f32(0)
    for i in range(u64(len(ordered_bins))):
        histogram_row = histogram_offset + ordered_bins[i]
        sum0 += histograms[histogram_row, 0]
        sum1 += histograms[histogram_row, 1]
        sum2 += histograms[histogram_row, 2]
        total_weight += histograms[histogram_row, WEIGHT_INDEX]
        histograms[cumulative_offset + i, 0] = sum0
        histograms[cumulative_offset + i, 1] = sum1
        histograms[cumulative_offset + i, 2] = sum2
        histograms[cumulative_offset + i, WEIGHT_INDEX] = total_weight

    parent_score = (sum0 * sum0 + sum1 * sum1 + sum2 * sum2) / (total_weight + l2_regularization)
    best_gain = f32(0)
    best_index = 0
    start = int(uniform_draw * (len(ordered_bins) - 1))
    stop = start + 1 if params.has_random_splits else len(ordered_bins) - 1
    for i in range(start, stop):
        cumulative_row = cumulative_offset + u64(i)
        left0 = histograms[cumulative_row, 0]
        left1 = histograms[cumulative_row, 1]
        left2 = histograms[cumulative_row, 2]
        right0 = sum0 - left0
        right1 = sum1 - left1
        right2 = sum2 - left2
        left_weight = histograms[cumulative_row, WEIGHT_INDEX]
        left_squared_norm = left0 * left0 + left1 * left1 + left2 * left2
        gain = left_squared_norm / (left_weight + l2_regularization) - parent_score
        right_squared_norm = right0 * right0 + right1 * right1 + right2 * right2
        right_weight = total_weight - left_weight
        gain += right_squared_norm / (right_weight + l2_regularization)
        if (
            (gain > best_gain)
            & (left_weight >= min_child_weight)
            & (right_weight >= min_child_weight)
        ):
            best_gain = gain
            best_index = i
    best_left_weight = histograms[cumulative_offset + u64(best_index), WEIGHT_INDEX]
    return best_gain, best_index + 1, 2 * best_left_weight > total_weight


@jit_inner_kernel
def find_best_split(
    X_binned: np.ndarray,
    is_categorical: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    params: "TreeParams",
    workspace: "TreeWorkspace",
) -> tuple[np.uint32, np.uint64]:
    """Find the split with the highest gain among a random subset of the features.

    Parameters
    ----------
    X_binned, is_categorical, targets, params, workspace
        As for `build_tree`. The histograms of `workspace` are zero on entry and on return.
    rows : ndarray of uint32
        The indices of the rows in the node.

    Returns
    -------
    feature : uint32
        The feature to split on.
    rule : uint64
        The rule for `is_routed_right`, or `LEAF_RULE` if no gain exceeds `MIN_SPLIT_GAIN`.
    """
    feature_order = workspace.feature_order
    histograms = workspace.histograms
    nonempty_bins = workspace.nonempty_bins
    rng_state = workspace.rng_state
    feature_count = len(feature_order)
    best_gain = f32(MIN_SPLIT_GAIN)
    best_feature = np.uint32(0)
    best_rule = LEAF_RULE
    visited_count = 0
    # Features that are constant in this node do not count towards `params.max_features`.
    nonconstant_count = 0
    while nonconstant_count < params.max_features and visited_count < feature_count:
        batch_size = min(
            HISTOGRAM_BATCH_SIZE,
            params.max_features - nonconstant_count,
            feature_count - visited_count,
        )
        batch_stop = visited_count + batch_size
        # A partial Fisher-Yates shuffle, which does not move the priority features.
        for i in range(max(visited_count, params.priority_feature_count), batch_stop):
            j = i + int(draw_uniform(rng_state) * (feature_count - i))
            feature_order[i], feature_order[j] = feature_order[j], feature_order[i]
        batch_features = feature_order[visited_count:batch_stop]
        _fill_histograms(X_binned, targets, rows, batch_features, histograms)

        for slot in range(batch_size):
            feature = feature_order[visited_count + slot]
            histogram_offset = u64(HISTOGRAM_SIZE * slot)
            min_bin = np.uint8(0)
            max_bin = workspace.max_bin_indices[feature]
            if len(rows) < SMALL_NODE_ROW_COUNT:
                min_bin, max_bin = max_bin, min_bin
                for row in rows:
                    min_bin = min(min_bin, X_binned[feature, row])
                    max_bin = max(max_bin, X_binned[feature, row])
            bin_count = 0
            for bin_index in range(u64(min_bin), u64(max_bin) + u64(1)):
                nonempty_bins[u64(bin_count)] = bin_index
                bin_count += histograms[histogram_offset + bin_index, WEIGHT_INDEX] > 0
            nonconstant_count += bin_count > 1
            if is_categorical[feature] and bin_count > 2:
                _sort_levels(histograms, histogram_offset, nonempty_bins[:bin_count])

            # The bin of missing values is tried both first and last in the order.
            has_missing_values = (
                bin_count > 2 and nonempty_bins[0] == MISSING_BIN and not is_categorical[feature]
            )
            nonempty_bins[bin_count] = MISSING_BIN
            for start in range((bin_count > 1) + has_missing_values):
                ordered_bins = nonempty_bins[start : start + bin_count]
                uniform_draw = draw_uniform(rng_state) if params.has_random_splits else 0.0
                gain, left_bin_count, is_left_larger = _find_best_threshold(
                    histograms, histogram_offset, ordered_bins, params, uniform_draw
                )
                if gain > best_gain:
                    best_gain = gain
                    best_feature = feature
                    best_rule = _encode_split_rule(
                        ordered_bins, left_bin_count, is_categorical[feature], is_left_larger
                    )
            for i in range(u64(bin_count)):
                for statistic in range(TARGET_COUNT + 1):
                    histograms[histogram_offset + nonempty_bins[i], statistic] = 0
        visited_count = batch_stop
    workspace.feature_gains[best_feature] += best_gain * (best_rule != LEAF_RULE)
    return best_feature, best_rule
