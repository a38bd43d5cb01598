"""Association between pairs of features, each of which may be encoded as several columns.

The coefficient is the root mean square of the canonical correlations between the two features'
columns. That is Pearson's r for two numbers, Cramér's V for two categories, and the correlation
ratio for one of each. Only the rows that have both values are used, because two features that are
missing in the same rows have identical missing-value indicators.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from dmrun.measures.statistics.score_tests import FeaturePair, standardize_columns

# The minimum absolute coefficient to report, pooled over the classes or within a single class.
MIN_POOLED_CORRELATION = 0.25
MIN_SINGLE_CLASS_CORRELATION = 0.45
# Between-class variance dilutes a correlation, so across all rows the threshold is this fraction
# of MIN_POOLED_CORRELATION.
OVERALL_CORRELATION_FRACTION = 0.6
# A coefficient must also be as significant as a normal deviate of this size.
WITHIN_CLASS_Z_THRESHOLD = 4
OVERALL_Z_THRESHOLD = 3.3
# A direction with a smaller variance is constant, or redundant like the last indicator of a set.
MIN_VARIANCE = 1e-8


class _Associations(NamedTuple):
    """Upper triangular matrices, with a row and a column for each of `feature_indices`."""

    feature_indices: np.ndarray
    # Signed only if each feature has one varying column.
    coefficients: np.ndarray
    # Approximately chi-squared, if the features are independent.
    statistics: np.ndarray
    degrees_of_freedom: np.ndarray

    def compute_significance_mask(self, min_coefficient: float, z_threshold: float) -> np.ndarray:
        """Return which pairs reach both `min_coefficient` and `z_threshold`."""
        critical_values = chdtri(self.degrees_of_freedom, chdtrc(1, z_threshold**2))
        return (np.abs(self.coefficients) >= min_coefficient) & (self.statistics >= critical_values)


def find_correlated_pairs(
    X: np.ndarray,
    source_feature_indices: np.ndarray,
    y: np.ndarray,
    missing_mask: np.ndarray | None,
) -> list[FeaturePair]:
    """Find the feature pairs with a high pooled within-class association.

    A linear class boundary induces within-class correlation between independent columns, so a pair
    must also be associated across all rows, with the same sign.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
    source_feature_indices : ndarray of shape (column_count,)
        The feature index of each column.
    y : ndarray of shape (row_count,)
        The class indices.
    missing_mask : ndarray of shape (row_count, feature_count) or None
        Which values were missing before encoding.

    Returns
    -------
    list of FeaturePair
        The pairs and their coefficients, in descending order of absolute value.
    """
    pooled = _compute_associations(X, source_feature_indices, y, missing_mask)
    overall = _compute_associations(X, source_feature_indices, np.zeros_like(y), missing_mask)
    is_correlated = (
        pooled.compute_significance_mask(MIN_POOLED_CORRELATION, WITHIN_CLASS_Z_THRESHOLD)
        & overall.compute_significance_mask(
            OVERALL_CORRELATION_FRACTION * MIN_POOLED_CORRELATION, OVERALL_Z_THRESHOLD
        )
        & (pooled.coefficients * overall.coefficients > 0)
    )
    return _build_sorted_pairs(pooled.coefficients * is_correlated, pooled.feature_indices)


def find_pairs_correlated_in_any_class(
    X: np.ndarray,
    source_feature_indices: np.ndarray,
    y: np.ndarray,
    missing_mask: np.ndarray | None,
) -> list[FeaturePair]:
    """Find the feature pairs with a high association within at least one class.

    Parameters
    ----------
    X, source_feature_indices, y, missing_mask : ndarray
        As for `find_correlated_pairs`.

    Returns
    -------
    list of FeaturePair
        Each pair with its strongest coefficient, in descending order of absolute value.
    """
    feature_indices = np.unique(source_feature_indices)
    strongest = np.zeros((len(feature_indices), len(feature_indices)))
    for label in np.unique(y):
        row_mask = y == label
        class_missing_mask = None if missing_mask is None else missing_mask[row_mask]
        associations = _compute_associations(
            X[row_mask], source_feature_indices, y[row_mask], class_missing_mask
        )
        is_stronger = np.abs(associations.coefficients) > np.abs(strongest)
        is_stronger &= associations.compute_significance_mask(
            MIN_SINGLE_CLASS_CORRELATION, WITHIN_CLASS_Z_THRESHOLD
        )
        strongest = np.where(is_stronger, associations.coefficients, strongest)
    return _build_sorted_pairs(strongest, feature_indices)


def _compute_associations(
    X: np.ndarray, source_indices: np.ndarray, y: np.ndarray, missing_mask: np.ndarray | None
) -> _Associations:
    """Compute the association of each pair of features, after subtracting the class means."""
    feature_indices, first_column_indices, column_counts = np.unique(
        source_indices, return_index=True, return_counts=True
    )
    z_scores = standardize_columns(_subtract_class_means(X[:, first_column_indices], y))
    coefficients = np.triu(z_scores.T @ z_scores / len(X), 1).astype(float)
    statistics = len(X) * coefficients**2
    degrees_of_freedom = np.ones(coefficients.shape)

    # That matrix product is the result for every pair of complete, single columns.
    observed_mask = np.ones((len(X), len(feature_indices)), bool)
    if missing_mask is not None:
        observed_mask = ~missing_mask[:, feature_indices]
    is_complete_column = (column_counts == 1) & observed_mask.all(axis=0)
    blocks = [X[:, source_indices == index].astype(float) for index in feature_indices]
    for i, j in itertools.combinations(range(len(feature_indices)), 2):
        if is_complete_column[i] and is_complete_column[j]:
            continue
        row_mask = observed_mask[:, i] & observed_mask[:, j]
        observed_blocks = [_select_varying_columns(blocks[k][row_mask]) for k in (i, j)]
        first_basis, second_basis = (
            _compute_orthonormal_basis(block, y[row_mask]) for block in observed_blocks
        )
        correlations = first_basis.T @ second_basis
        sum_of_squares = (correlations**2).sum()
        if correlations.size == 1 and all(block.shape[1] == 1 for block in observed_blocks):
            coefficients[i, j] = correlations.item()
        else:
            coefficients[i, j] = np.sqrt(sum_of_squares / max(min(correlations.shape), 1))
        statistics[i, j] = row_mask.sum() * sum_of_squares
        degrees_of_freedom[i, j] = max(correlations.size, 1)
    return _Associations(feature_indices, coefficients, statistics, degrees_of_freedom)


def _select_varying_columns(X: np.ndarray) -> np.ndarray:
    return X[:, (X[:1] != X).any(axis=0)]


def _subtract_class_means(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    X_centred = np.empty_like(X)
    for label in np.unique(y):
        row_mask = y == label
        X_centred[row_mask] = X[row_mask] - X[row_mask].mean(axis=0)
    return X_centred


def _compute_orthonormal_basis(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span the within-class variation of `X`."""
    X_centred = _subtract_class_means(X, y)
    eigenvalues, eigenvectors = np.linalg.eigh(X_centred.T @ X_centred)
    is_varying = eigenvalues > MIN_VARIANCE * len(X)
    return X_centred @ (eigenvectors[:, is_varying] / np.sqrt(eigenvalues[is_varying]))


def _build_sorted_pairs(coefficients: np.ndarray, feature_indices: np.ndarray) -> list[FeaturePair]:
    """List the non-zero `coefficients`, by descending absolute value."""
    pairs = [
        (int(feature_indices[i]), int(feature_indices[j]), float(coefficients[i, j]))
        for i, j in np.argwhere(coefficients)
    ]
    return sorted(pairs, key=lambda pair: -abs(pair[2]))
