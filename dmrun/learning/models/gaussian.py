"""A generative classifier with one Gaussian mixture per class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import FittedModel
from dmrun.learning.models.gaussian_mixture import (
    MixtureComponents,
    compute_log_density,
    fit_mixture,
)
from dmrun.learning.numerics.pca import MAX_COMPONENTS, compute_principal_components

# The ridge, as a fraction of a feature's variance within the class.
CLASS_VARIANCE_RIDGE = 1e-7
# The ridge of a feature that is constant within the class, as a fraction of its overall variance.
CONSTANT_FEATURE_RIDGE = 1e-3
# A feature is constant within a class that has at most this fraction of its overall variance.
MAX_CONSTANT_VARIANCE_RATIO = 1e-20
# A feature's precision is limited by its resolution (the smallest difference between its values),
# so its standard deviation within a class is at least the resolution divided by this.
RESOLUTION_TO_SD_RATIO = 6
MIN_ROWS_PER_COMPONENT = 3


class ClassTrainingData(NamedTuple):
    """The training data of one class, which mixtures of any size can reuse.

    Attributes
    ----------
    label : int
        The class index.
    X_transposed : ndarray of shape (feature_count, row_count)
        The rows of the class.
    ridge : ndarray of shape (feature_count,)
        The regularization that is added to each variance.
    log_prior : float
        The logarithm of the class's total weight.
    sample_weights : ndarray of shape (row_count,)
        The row weights, with mean 1.
    """

    label: int
    X_transposed: np.ndarray
    ridge: np.ndarray
    log_prior: float
    sample_weights: np.ndarray


@dataclass(frozen=True)
class GaussianModel(FittedModel):
    """A Gaussian mixture for each class. The scores are logits.

    Attributes
    ----------
    class_count : int
        The number of classes.
    class_mixtures : list of tuple
        The class index, log prior and mixture of each class that had training rows.
    projection_axes : ndarray of shape (feature_count, axis_count) or None
        The projection that is applied before the mixtures, if any.
    """

    class_count: int
    class_mixtures: list[tuple[int, float, MixtureComponents]]
    projection_axes: np.ndarray | None

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        return self.compute_joint_log_likelihood(project_and_transpose(X, self.projection_axes))

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        if self.projection_axes is not None:
            feature_count = self.projection_axes.shape[1]
        return self.class_count == class_count and all(
            _is_valid_mixture(mixture, feature_count) for _, _, mixture in self.class_mixtures
        )

    def compute_joint_log_likelihood(self, X_transposed: np.ndarray) -> np.ndarray:
        """Compute the log prior plus the log density, up to a constant.

        Parameters
        ----------
        X_transposed : ndarray of shape (feature_count, row_count)
            The result of `project_and_transpose`.

        Returns
        -------
        ndarray of shape (row_count, class_count)
            The value is ``-inf`` for a class that had no training rows.
        """
        row_count = X_transposed.shape[1]
        scores = np.full((row_count, self.class_count), -np.inf)
        for label, log_prior, mixture in self.class_mixtures:
            responsibilities = np.empty((len(mixture.means), row_count))
            log_densities = compute_log_density(X_transposed, mixture, responsibilities)
            scores[:, label] = log_prior + log_densities
        return scores


def _is_valid_mixture(mixture: MixtureComponents, feature_count: int) -> bool:
    means, precision_factors, log_coefficients = mixture
    component_count = len(log_coefficients)
    diagonal_shape = (component_count, 1, feature_count)
    full_shape = (component_count, feature_count, feature_count)
    return (
        means.shape == (component_count, feature_count)
        and precision_factors.shape in (diagonal_shape, full_shape)
        and log_coefficients.size == component_count > 0
    )


def project_and_transpose(X: np.ndarray, projection_axes: np.ndarray | None) -> np.ndarray:
    """Return the C-contiguous transpose of `X`, after projecting it on any `projection_axes`."""
    X_projected = X if projection_axes is None else X @ projection_axes
    return np.ascontiguousarray(X_projected.T)


def is_projection_required(X: np.ndarray, *, full_covariance: bool) -> bool:
    """Return whether `GaussianFitter` reduces `X` to its leading principal components."""
    return full_covariance and X.shape[1] > MAX_COMPONENTS


class GaussianFitter:
    """Fits a `GaussianModel` to any subset of the rows of one matrix.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features.
    y : ndarray of shape (row_count,)
        The class indices.
    class_weights : ndarray of shape (class_count,)
        Multipliers of the class priors.
    sample_weights : ndarray of shape (row_count,), optional
        The row weights. By default, they are equal.
    full_covariance : bool
        Whether full covariances will be fitted. If so, data with more than `MAX_COMPONENTS`
        features is projected on that many principal components.
    train_mask : ndarray of shape (row_count,), optional
        The rows from which the principal components are computed. By default, all rows.
    """

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        class_weights: np.ndarray,
        sample_weights: np.ndarray | None = None,
        *,
        full_covariance: bool,
        train_mask: np.ndarray | None = None,
    ) -> None:
        self.y = y
        self.class_weights = class_weights
        self.sample_weights = np.ones(len(y)) if sample_weights is None else sample_weights
        self.projection_axes = None
        if is_projection_required(X, full_covariance=full_covariance):
            self.projection_axes = _fit_projection(X if train_mask is None else X[train_mask])
        self.X_transposed = project_and_transpose(X, self.projection_axes)
        self.quantization_ridge = _compute_quantization_ridge(self.X_transposed)
        self.feature_variances = self.X_transposed.var(axis=1)

    def split_by_class(self, train_mask: np.ndarray) -> list[ClassTrainingData]:
        """Return the training data of each class that has rows in the boolean `train_mask`."""
        class_data = []
        for label, class_weight in enumerate(self.class_weights):
            class_mask = train_mask & (self.y == label)
            X_transposed = self.X_transposed.compress(class_mask, axis=1)
            if not X_transposed.size:
                continue
            sample_weights = self.sample_weights[class_mask]
            total_weight = sample_weights.sum()
            sample_weights *= len(sample_weights) / total_weight
            ridge = self._compute_ridge(X_transposed.var(axis=1))
            log_prior = np.log(class_weight * total_weight)
            class_data.append(
                ClassTrainingData(label, X_transposed, ridge, log_prior, sample_weights)
            )
        return class_data

    def fit(
        self,
        class_data: list[ClassTrainingData],
        uniform_draws: np.ndarray,
        *,
        full_covariance: bool,
    ) -> GaussianModel:
        """Fit a mixture to each class.

        Parameters
        ----------
        class_data : list of ClassTrainingData
            The result of `split_by_class`.
        uniform_draws : ndarray of shape (component_count,)
            One random number in [0, 1) to initialize each component. A class with fewer than
            `MIN_ROWS_PER_COMPONENT` rows per component gets fewer components.
        full_covariance : bool
            Whether to fit full instead of diagonal covariances.

        Returns
        -------
        GaussianModel
        """
        class_mixtures = []
        for label, X_transposed, ridge, log_prior, sample_weights in class_data:
            max_component_count = max(1, X_transposed.shape[1] // MIN_ROWS_PER_COMPONENT)
            class_draws = uniform_draws[:max_component_count]
            mixture = fit_mixture(X_transposed, sample_weights, ridge, full_covariance, class_draws)
            class_mixtures.append((label, log_prior, mixture))
        return GaussianModel(len(self.class_weights), class_mixtures, self.projection_axes)

    def _compute_ridge(self, class_variances: np.ndarray) -> np.ndarray:
        is_constant = class_variances <= MAX_CONSTANT_VARIANCE_RATIO * self.feature_variances
        variance_ridge = np.where(
            is_constant,
            CONSTANT_FEATURE_RIDGE * self.feature_variances,
            CLASS_VARIANCE_RIDGE * class_variances,
        )
        return variance_ridge + self.quantization_ridge


def _fit_projection(X: np.ndarray) -> np.ndarray:
    """Return the leading principal axes of `X`, or the first coordinate axis if `X` is constant."""
    axes = compute_principal_components(X).axes[:, :MAX_COMPONENTS]
    return np.ascontiguousarray(axes) if axes.size else np.eye(X.shape[1], 1)


def _compute_quantization_ridge(X_transposed: np.ndarray) -> np.ndarray:
    """Return the minimum variance implied by each feature's resolution, or 1 if constant."""
    differences = np.diff(np.sort(X_transposed, axis=1), axis=1)
    resolutions = differences.min(axis=1, where=differences > 0, initial=np.inf)
    return np.where(np.isfinite(resolutions), resolutions / RESOLUTION_TO_SD_RATIO, 1.0) ** 2
