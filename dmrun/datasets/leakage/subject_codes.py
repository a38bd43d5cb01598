"""Evidence that a column of repeated codes identifies subjects."""

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import (
    build_sampled_matrix,
    subtract_code_means,
    sum_by_code,
)
from dmrun.learning.numerics.sampling import renumber_codes

MAX_SAMPLE_ROW_COUNT = 10_000
# At least a third of the features have the reported agreement.
AGREEMENT_QUANTILE = 2 / 3
MIN_FEATURE_AGREEMENT = 0.1
MIN_AGREEMENT_Z_SCORE = 2.5


def compute_feature_agreement(
    dataset: Dataset, codes: np.ndarray, feature_index: int | None = None
) -> float:
    """Compute the intraclass correlation of the features among rows with the same code.

    The class means are subtracted first, so that a common label is no evidence.

    Parameters
    ----------
    dataset : Dataset
    codes : ndarray of shape (n_samples,)
        Non-negative codes, in the order of the values that they replace.
    feature_index : int, optional
        The feature that defines `codes`, which is excluded. If it is numeric and its adjacent
        values also have similar features, it is a measurement, and the result is 0.

    Returns
    -------
    float
        The `AGREEMENT_QUANTILE` of the features' correlations, or 0 if that is small or not
        significant.
    """
    repeated_indices = np.flatnonzero(np.bincount(codes)[codes] > 1)
    row_indices = repeated_indices[np.argsort(codes[repeated_indices], kind="stable")]
    # Whole groups are sampled, in runs of adjacent codes.
    run_ids = np.arange(len(row_indices)) // (MAX_SAMPLE_ROW_COUNT // 10)
    row_indices = row_indices[run_ids % (len(row_indices) // MAX_SAMPLE_ROW_COUNT + 1) == 0]
    sample = dataset.take_rows(row_indices)
    X, source_indices = build_sampled_matrix(sample, feature_index)
    if not X.shape[1]:
        return 0.0
    X = subtract_code_means(X, sample.labels)
    groups = renumber_codes(codes[row_indices])
    sizes = np.bincount(groups)
    sums = sum_by_code(X, groups)
    sums_of_squares = sum_by_code(X**2, groups)
    covariances = 1 / np.maximum(sizes - 1, 1) @ (sums**2 - sums_of_squares)

    if feature_index is not None and not dataset.features[feature_index].has_levels:
        means = sums / np.sqrt(sizes)[:, None]
        adjacent_covariance = (means[1:] * means[:-1]).sum()
        if adjacent_covariance > covariances.sum() / 2:
            return 0.0
    variances = np.bincount(source_indices, sums_of_squares.sum(axis=0))
    varying_mask = variances > 1e-9
    correlations = np.bincount(source_indices, covariances)[varying_mask] / variances[varying_mask]
    agreement = float(np.quantile(correlations, AGREEMENT_QUANTILE)) if len(correlations) else 0.0
    standard_error = np.sqrt(2 * (sizes / np.maximum(sizes - 1, 1)).sum()) / len(groups)
    threshold = max(MIN_FEATURE_AGREEMENT, MIN_AGREEMENT_Z_SCORE * standard_error)
    return agreement if agreement >= threshold else 0.0


def is_contiguous(codes: np.ndarray) -> bool:
    """Return whether most rows that repeat one of `codes` follow a row with the same code."""
    repeated_count = len(codes) - len(np.unique(codes))
    return bool(np.count_nonzero(np.diff(codes) == 0) > repeated_count / 2)


def has_equal_group_sizes(codes: np.ndarray) -> bool:
    """Return whether the counts of `codes` vary far less than independent draws would."""
    sizes = np.bincount(codes)
    return bool(sizes.var() < (sizes.mean() - 1) / 4)
