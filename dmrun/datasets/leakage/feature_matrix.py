"""The scaled features on which the similarity of rows is measured."""

from collections.abc import Sequence

import numpy as np

from dmrun.learning.preprocessing.encoding import DenseEncoder
from dmrun.learning.preprocessing.feature_table import FeatureTable

MAX_FEATURE_COUNT = 100
# A feature is continuous if it has this many distinct values in a sample of rows.
MIN_DISTINCT_VALUE_COUNT = 15
MAX_DISTINCT_VALUE_SAMPLE_SIZE = 2000


def find_continuous_features(feature_table: FeatureTable) -> list[int]:
    """Return the indices of up to `MAX_FEATURE_COUNT` continuous features of `feature_table`."""
    row_step = len(feature_table.values) // MAX_DISTINCT_VALUE_SAMPLE_SIZE + 1
    sample = feature_table.values[::row_step]
    numeric_indices = [
        index for index, feature in enumerate(feature_table.features) if feature.kind == "number"
    ]
    feature_step = len(numeric_indices) // MAX_FEATURE_COUNT + 1
    return [
        index
        for index in numeric_indices[::feature_step]
        if len(np.unique(sample[:, index])) >= MIN_DISTINCT_VALUE_COUNT
    ]


def build_scaled_matrix(
    feature_table: FeatureTable, feature_indices: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Impute, encode and robustly scale some features.

    Parameters
    ----------
    feature_table : FeatureTable
        The rows.
    feature_indices : sequence of int
        The features to encode.

    Returns
    -------
    X : ndarray of shape (n_samples, n_columns)
        The matrix, without constant columns.
    source_indices : ndarray of shape (n_columns,)
        The index in `feature_indices` of each column's feature.
    """
    features = tuple(feature_table.features[index] for index in feature_indices)
    subset = FeatureTable(feature_table.values[:, feature_indices], features)
    encoder = DenseEncoder(subset, "robust")
    return encoder.transform(subset), encoder.source_feature_indices


def build_sampled_matrix(
    feature_table: FeatureTable, excluded_index: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Call `build_scaled_matrix` for evenly spaced features, except `excluded_index`."""
    indices = [index for index in range(len(feature_table.features)) if index != excluded_index]
    return build_scaled_matrix(feature_table, indices[:: len(indices) // MAX_FEATURE_COUNT + 1])


def sum_by_code(X: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Sum the rows of `X` that have each of `codes`, to shape (codes.max() + 1, n_columns)."""
    shape = (codes.max() + 1, X.shape[1])
    # One bincount is several times faster than `np.add.at`, which adds in the same order.
    flat_indices = codes.astype(np.intp)[:, None] * shape[1] + np.arange(shape[1])
    sums = np.bincount(flat_indices.ravel(), X.ravel(), shape[0] * shape[1])
    return sums.reshape(shape).astype(float, copy=False)


def subtract_code_means(X: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Subtract from each row of `X` the mean of the rows that have the same one of `codes`."""
    return X - sum_by_code(X, codes)[codes] / np.bincount(codes)[codes, None]
