"""A dataset encoded as the numeric input matrix of the measures."""

from dataclasses import dataclass, replace

import numpy as np

from dmrun.learning.numerics.sampling import renumber_codes


@dataclass(frozen=True)
class EncodedDataset:
    """Imputed, encoded and scaled rows.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_columns)
        The matrix, with no missing values and no constant columns.
    y : ndarray of shape (n_samples,)
        Consecutive class codes from 0.
    source_feature_indices : ndarray of shape (n_columns,)
        The feature that each column encodes. A categorical feature with more than two levels
        has several indicator columns.
    feature_count : int
        The number of features before encoding.
    is_indicator : ndarray of bool of shape (n_columns,)
        Whether each column is an indicator.
    categorical_fraction : float
        The fraction of non-constant features that are categorical or text.
    missing_fraction : float
        The fraction of values of non-constant features that were missing.
    groups : ndarray of shape (n_samples,) or None
        Consecutive group codes from 0.
    missing_mask : ndarray of bool of shape (n_samples, feature_count) or None
        Which values were missing. None if no value was.
    """

    X: np.ndarray
    y: np.ndarray
    source_feature_indices: np.ndarray
    feature_count: int
    is_indicator: np.ndarray
    categorical_fraction: float = 0.0
    missing_fraction: float = 0.0
    groups: np.ndarray | None = None
    missing_mask: np.ndarray | None = None

    def select_rows(self, row_indices: np.ndarray) -> "EncodedDataset":
        """Return the rows at `row_indices`, without absent classes and constant columns."""
        X = self.X[row_indices]
        y = np.unique(self.y[row_indices], return_inverse=True)[1].astype(np.int32)
        varying_mask = np.ptp(X, axis=0) > 0
        if not varying_mask.any():
            varying_mask[0] = True  # X needs at least one column.
        groups = None if self.groups is None else renumber_codes(self.groups[row_indices])
        missing_mask = None if self.missing_mask is None else self.missing_mask[row_indices]
        subset = replace(self, X=X, y=y, groups=groups, missing_mask=missing_mask)
        return subset.select_columns(varying_mask)

    def select_columns(self, column_mask: np.ndarray) -> "EncodedDataset":
        """Return the columns where `column_mask` is True."""
        return replace(
            self,
            X=self.X.compress(column_mask, axis=1),
            source_feature_indices=self.source_feature_indices[column_mask],
            is_indicator=self.is_indicator[column_mask],
        )
