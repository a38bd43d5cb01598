"""Univariate feature ranking, with which expensive classifiers screen wide datasets."""

import numpy as np


def rank_features(X: np.ndarray, source_feature_indices: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Rank features by their association with the class.

    The score of a column is the between-class fraction of its variance, which gives the same
    ranking as the ANOVA F statistic. Its absolute deviation from its mean is scored likewise, as
    in Levene's test, to detect classes that differ only in variance.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The training rows.
    source_feature_indices : ndarray of shape (column_count,)
        The feature from which each column is derived.
    y : ndarray of shape (row_count,)
        The classes.

    Returns
    -------
    ndarray of int
        The feature indices, in descending order of their highest column score.
    """
    X_centred = X - X.mean(axis=0)
    deviations = np.abs(X_centred)
    deviations -= deviations.mean(axis=0)
    location_scores = _compute_between_class_fraction(X_centred, y)
    spread_scores = _compute_between_class_fraction(deviations, y)
    column_scores = np.maximum(location_scores, spread_scores / 2)
    feature_scores = np.full(source_feature_indices.max() + 1, -1.0)
    np.maximum.at(feature_scores, source_feature_indices, column_scores)
    return np.argsort(-feature_scores.round(12), kind="stable")


def _compute_between_class_fraction(X_centred: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the ratio of between-class to total sum of squares for each column."""
    class_masks = np.unique(y)[:, None] == y
    normalized_masks = class_masks / np.sqrt(class_masks.sum(axis=1, keepdims=True))
    class_sums = normalized_masks @ X_centred
    total_squares = np.einsum("ij,ij->j", X_centred, X_centred)
    return (class_sums * class_sums).sum(axis=0) / (total_squares + 1e-20)
