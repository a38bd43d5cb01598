"""Principal components, whitening and class covariances."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.pca import (
    MAX_COMPONENTS,
    MIN_RELATIVE_VARIANCE,
    PrincipalComponents,
    compute_principal_components,
)
from dmrun.measures.context import MeasureContext, cache_in_context

# A null eigenvalue of a covariance matrix is replaced by this fraction of the mean eigenvalue.
SINGULAR_VARIANCE_FRACTION = 1e-4
# An eigenvalue is null if it is at most MIN_ABSOLUTE_VARIANCE, whatever the other eigenvalues are.
MIN_ABSOLUTE_VARIANCE = 1e-24
# Columns are rescaled before whitening if the ratio of the smallest to the largest SD is lower.
MIN_SCALE_RATIO = 1e-3


class ClassGaussians(NamedTuple):
    """One Gaussian per class, in the coordinates of `get_whitened_features`.

    Attributes
    ----------
    means : ndarray of shape (class_count, component_count)
    covariances : ndarray of shape (class_count, component_count, component_count)
        Unbiased estimates, which can be singular.
    """

    means: np.ndarray
    covariances: np.ndarray


@cache_in_context
def get_principal_components(context: MeasureContext) -> PrincipalComponents:
    """Return the principal components of ``context.X``."""
    return compute_principal_components(context.X)


@cache_in_context
def get_whitened_features(context: MeasureContext) -> np.ndarray:
    """Return uncorrelated, unit-variance coordinates, for measures that are affine-invariant.

    Parameters
    ----------
    context : MeasureContext
        The dataset.

    Returns
    -------
    ndarray of shape (row_count, component_count)
        At most `MAX_COMPONENTS` components. If the rank is at least N - C, every labelling is
        separable and every class covariance is singular, so only the leading (N - C) / 2 are used.
    """
    X = context.X
    components = get_principal_components(context)
    standard_deviations = X.std(axis=0)
    if standard_deviations.min() < MIN_SCALE_RATIO * standard_deviations.max():
        # Otherwise the columns with a small scale would be discarded as null directions.
        X = X / np.where(standard_deviations > 0, standard_deviations, 1)
        components = compute_principal_components(X)
    degrees_of_freedom = context.row_count - context.class_count
    component_count = len(components.variances)
    if component_count >= degrees_of_freedom:
        component_count = max(1, degrees_of_freedom // 2)
    return components.whiten_rows(X, min(component_count, MAX_COMPONENTS))


@cache_in_context
def get_class_gaussians(context: MeasureContext) -> ClassGaussians:
    """Return the mean and covariance of each class in `context`, in whitened coordinates."""
    means = []
    covariances = []
    for X_class in context.split_by_class(get_whitened_features(context)):
        mean = X_class.mean(axis=0)
        X_centred = X_class - mean
        means.append(mean)
        covariances.append(X_centred.T @ X_centred / max(len(X_class) - 1, 1))
    return ClassGaussians(np.array(means), np.array(covariances))


@cache_in_context
def get_regularized_covariances(context: MeasureContext) -> np.ndarray:
    """Return the covariances of `get_class_gaussians`, made positive definite."""
    covariances = get_class_gaussians(context).covariances
    return np.array([regularize_covariance(covariance) for covariance in covariances])


def regularize_covariance(covariance: np.ndarray) -> np.ndarray:
    """Replace null eigenvalues by `SINGULAR_VARIANCE_FRACTION` times the mean eigenvalue.

    Parameters
    ----------
    covariance : ndarray of shape (d, d)
        A positive semi-definite matrix.

    Returns
    -------
    ndarray of shape (d, d)
        A positive definite matrix; `covariance` itself if it has no null eigenvalue.
    """
    with suppress(np.linalg.LinAlgError):
        # Fast path: this factorisation succeeds only if no eigenvalue is null.
        shift = 2 * max(MIN_RELATIVE_VARIANCE * np.trace(covariance), MIN_ABSOLUTE_VARIANCE)
        np.linalg.cholesky(covariance - shift * np.eye(len(covariance)))
        return covariance
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    null_mask = eigenvalues <= max(MIN_RELATIVE_VARIANCE * eigenvalues[-1], MIN_ABSOLUTE_VARIANCE)
    if not null_mask.any():
        return covariance
    reference_variance = 1.0 if null_mask.all() else eigenvalues.mean()
    eigenvalues[null_mask] = SINGULAR_VARIANCE_FRACTION * reference_variance
    return (eigenvectors * eigenvalues) @ eigenvectors.T
