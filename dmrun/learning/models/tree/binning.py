"""Discretization of features into at most 255 bins, for gradient boosting and random forests."""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.column_blocks import iterate_column_blocks
from dmrun.learning.numerics.jit import jit_exact_kernel

MAX_BINS = 255
MISSING_BIN = 0
# A categorical split rule has one bit per level in a uint64. Higher level codes, such as those of
# levels that were absent in training, map to the last bin.
MAX_CATEGORY_BIN = 63


class BinMapper(NamedTuple):
    """A mapping from feature values to bin indices. Missing values map to `MISSING_BIN`.

    Attributes
    ----------
    edges : ndarray of shape (feature_count, bin_count - 1)
        The ascending bin edges of each numeric feature, padded with infinity.
    is_categorical : ndarray of shape (feature_count,)
        Whether a feature is categorical, in which case its level codes are its bin indices.
    """

    edges: np.ndarray
    is_categorical: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the uint8 bin indices of `X`, transposed to shape (feature_count, row_count)."""
        X_binned = np.empty(X.shape[::-1], np.uint8)
        _fill_bins(np.ascontiguousarray(X, float), self.edges, self.is_categorical, X_binned)
        return X_binned


def fit_bin_mapper(X: np.ndarray, categorical_indices: list[int], max_bins: int) -> BinMapper:
    """Fit the bin edges. They do not depend on labels, so all splits can use the same edges.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features, with NaN for missing values.
    categorical_indices : list of int
        The indices of the categorical features.
    max_bins : int
        The maximum number of bins per feature. It is limited to `MAX_BINS`.

    Returns
    -------
    BinMapper
    """
    row_count, feature_count = X.shape
    bin_count = min(max_bins, MAX_BINS, row_count + 1)
    edges = np.full((feature_count, bin_count - 1), np.inf)
    for block_slice, block in iterate_column_blocks(X):
        _fill_edges(np.sort(block, axis=1), edges[block_slice])
    return BinMapper(edges, np.isin(np.arange(feature_count), categorical_indices))


@jit_exact_kernel
def _fill_edges(sorted_columns: np.ndarray, edges: np.ndarray) -> None:
    """Fill `edges` with midpoints between distinct values that give the bins equal weight.

    The weight of a value is the square root of its count, so that a few frequent values cannot
    exhaust the bins.
    """
    distinct_values = np.empty(sorted_columns.shape[1])
    value_counts = np.empty(sorted_columns.shape[1])
    for feature in range(len(sorted_columns)):
        distinct_count = 0
        for value in sorted_columns[feature]:
            if distinct_count and value == distinct_values[distinct_count - 1]:
                value_counts[distinct_count - 1] += 1
            elif not np.isnan(value):
                distinct_values[distinct_count] = value
                value_counts[distinct_count] = 1
                distinct_count += 1

        remaining_weight = 0.0
        for i in range(distinct_count):
            remaining_weight += np.sqrt(value_counts[i])
        edge_count = 0
        bin_weight = 0.0
        for i in range(distinct_count - 1):
            bin_weight += np.sqrt(value_counts[i])
            remaining_edge_count = edges.shape[1] - edge_count
            is_bin_full = bin_weight >= remaining_weight / (remaining_edge_count + 1)
            has_edge_per_value = distinct_count - 1 - i <= remaining_edge_count
            if remaining_edge_count and (is_bin_full or has_edge_per_value):
                edges[feature, edge_count] = distinct_values[i] / 2 + distinct_values[i + 1] / 2
                edge_count += 1
                remaining_weight -= bin_weight
                bin_weight = 0.0


@jit_exact_kernel
def _fill_bins(
    X: np.ndarray, edges: np.ndarray, is_categorical: np.ndarray, X_binned: np.ndarray
) -> None:
    """Set ``X_binned[feature, i]`` to the bin index of ``X[i, feature]``."""
    for i in range(len(X)):
        for feature in range(len(edges)):
            value = X[i, feature]
            if np.isnan(value):
                X_binned[feature, i] = MISSING_BIN
            elif is_categorical[feature]:
                X_binned[feature, i] = min(value, MAX_CATEGORY_BIN)
            else:
                # A branch-free binary search counts the edges below `value`.
                lower_edge_count = 0
                range_size = edges.shape[1] + 1
                while range_size > 1:
                    half_size = range_size // 2
                    edge = edges[feature, np.uint64(lower_edge_count + half_size - 1)]
                    lower_edge_count += half_size * (edge < value)
                    range_size -= half_size
                X_binned[feature, i] = lower_edge_count + 1
