"""Principal component analysis."""

from typing import NamedTuple

import numpy as np

MAX_COMPONENTS = 256
# Components with less than this fraction of the largest variance are discarded.
MIN_RELATIVE_VARIANCE = 1e-11
# Rounding gives identical rows a variance of about (1e-16 * mean)**2, so components with less than
# this fraction of the squared mean are discarded too.
MIN_VARIANCE_TO_SQUARED_MEAN_RATIO = 1e-26


class PrincipalComponents(NamedTuple):
    """The principal components of a matrix, in order of decreasing variance.

    Attributes
    ----------
    mean : ndarray of shape (feature_count,)
        The column means.
    variances : ndarray of shape (component_count,)
        The population variance along each axis.
    axes : ndarray of shape (feature_count, component_count)
        The orthonormal principal axes.
    """

    mean: np.ndarray
    variances: np.ndarray
    axes: np.ndarray

    def whiten_rows(self, X: np.ndarray, component_count: int | None = None) -> np.ndarray:
        """Project `X` on the first `component_count` axes (by default all), with unit variance."""
        standard_deviations = np.sqrt(self.variances[:component_count])
        return (X - self.mean) @ (self.axes[:, :component_count] / standard_deviations)


def compute_principal_components(X: np.ndarray) -> PrincipalComponents:
    """Compute the principal components that have non-negligible variance.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The data.

    Returns
    -------
    PrincipalComponents
        There are no components if all rows are equal.
    """
    row_count, feature_count = X.shape
    mean = X.mean(axis=0)
    X_centred = X - mean
    # For wide data, the Gram matrix is smaller than the covariance and has the same eigenvalues.
    is_wide = feature_count > row_count
    cross_products = X_centred @ X_centred.T if is_wide else X_centred.T @ X_centred
    cross_products /= row_count
    variances, axes = np.linalg.eigh(cross_products)

    min_variance = max(
        MIN_RELATIVE_VARIANCE * variances[-1], MIN_VARIANCE_TO_SQUARED_MEAN_RATIO * (mean @ mean)
    )
    selected_mask = variances > min_variance
    variances = variances[selected_mask][::-1]
    axes = axes[:, selected_mask][:, ::-1]
    if is_wide:
        axes = X_centred.T @ axes / np.sqrt(variances * row_count)
    return PrincipalComponents(mean, variances, axes)
