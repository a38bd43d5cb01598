"""Contrasts: the loss difference between two fast models that differ in one data property.

A property indicator is 0 unless the property is significant. A contrast has no threshold and can be
negative, so it is noisier on one dataset but more informative as a meta-feature.
"""

from typing import NamedTuple

import numpy as np

from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.landmarks.indicator_models import INDICATOR_OPTIONS, get_indicator_models
from dmrun.measures.landmarks.model_landmarks import get_robust_scaled_context
from dmrun.measures.registry import MeasureOptions, register_measure


class _ContrastOptions(MeasureOptions):
    value_range: str
    harder_direction: None


CONTRAST_OPTIONS: _ContrastOptions = {
    **INDICATOR_OPTIONS,
    "value_range": "-1 to 1",
    "harder_direction": None,
}

# On wide data, the Gaussian classifiers use only the highest-scoring features.
MAX_GAUSSIAN_FEATURE_COUNT = 100
MAX_GAUSSIAN_COLUMN_COUNT = 150
# A class covariance is shrunk towards the pooled covariance, which has the weight of
# SHRINKAGE_ROW_COUNT rows. COVARIANCE_RIDGE is then added to the diagonal.
SHRINKAGE_ROW_COUNT = 2
COVARIANCE_RIDGE = 1e-3


class _CovarianceType(NamedTuple):
    is_full: bool
    is_pooled: bool


POOLED_DIAGONAL = _CovarianceType(is_full=False, is_pooled=True)
POOLED_FULL = _CovarianceType(is_full=True, is_pooled=True)
PER_CLASS_DIAGONAL = _CovarianceType(is_full=False, is_pooled=False)
PER_CLASS_FULL = _CovarianceType(is_full=True, is_pooled=False)


def _compute_brier_contrast(
    context: MeasureContext,
    reference_probabilities: np.ndarray,
    candidate_probabilities: np.ndarray,
) -> float:
    """Return sqrt(Brier score / 2) of the reference minus that of the candidate."""
    models = get_indicator_models(context)
    reference_loss = (models.compute_brier_score(reference_probabilities) / 2) ** 0.5
    candidate_loss = (models.compute_brier_score(candidate_probabilities) / 2) ** 0.5
    return reference_loss - candidate_loss


@cache_in_context
def _get_all_feature_knn_probabilities(context: MeasureContext) -> np.ndarray:
    return get_indicator_models(context).cross_predict_knn(context.X)


@register_measure("contrasts", "loss reduction from non-linear terms", **CONTRAST_OPTIONS)
def bend_saving(context: MeasureContext) -> float:
    """The reduction in sqrt(out-of-fold Brier score / 2) from logistic regression to an additive
    model, both on the informative features."""
    models = get_indicator_models(context)
    return _compute_brier_contrast(
        context, models.linear_probabilities, models.cosine_basis_probabilities
    )


@register_measure("contrasts", "loss reduction from interaction terms", **CONTRAST_OPTIONS)
def product_saving(context: MeasureContext) -> float:
    """As bend_saving, from the better of its two models to an additive model with the significant
    product terms."""
    models = get_indicator_models(context)
    return _compute_brier_contrast(
        context, models.additive_probabilities, models.interaction_probabilities
    )


@register_measure("contrasts", "loss reduction from a local model", **CONTRAST_OPTIONS)
def locality_saving(context: MeasureContext) -> float:
    """As product_saving, but to 20-NN on the informative features."""
    models = get_indicator_models(context)
    return _compute_brier_contrast(context, models.additive_probabilities, models.knn_probabilities)


@register_measure("contrasts", "loss reduction from feature selection", **CONTRAST_OPTIONS)
def selection_saving(context: MeasureContext) -> float:
    """As bend_saving, from 20-NN on all features to 20-NN on the informative features."""
    models = get_indicator_models(context)
    return _compute_brier_contrast(
        context, _get_all_feature_knn_probabilities(context), models.knn_probabilities
    )


@register_measure("contrasts", "loss reduction from a rank transform", **CONTRAST_OPTIONS)
def rank_saving(context: MeasureContext) -> float:
    """As selection_saving, but to 20-NN on standardised columns, with skewed columns replaced by
    their normal scores."""
    models = get_indicator_models(context)
    return _compute_brier_contrast(
        context,
        _get_all_feature_knn_probabilities(context),
        models.cross_predict_knn(models.score_tests.X),
    )


def _select_gaussian_columns(context: MeasureContext) -> np.ndarray:
    """Return the robust-scaled feature matrix, with fewer columns if the dataset is wide."""
    X = get_robust_scaled_context(context).X
    if X.shape[1] <= MAX_GAUSSIAN_FEATURE_COUNT:
        return X
    feature_ranking = np.argsort(-get_indicator_models(context).feature_scores)
    selected_indices = feature_ranking[:MAX_GAUSSIAN_FEATURE_COUNT]
    column_mask = np.isin(context.dataset.source_feature_indices, selected_indices)
    return X[:, column_mask][:, :MAX_GAUSSIAN_COLUMN_COUNT]


@cache_in_context
def _get_gaussian_loss(context: MeasureContext, covariance_type: _CovarianceType) -> float:
    """Return the square root of the training error of one Gaussian per class."""
    X = _select_gaussian_columns(context)
    X_by_class = context.split_by_class(X)
    means = [X_class.mean(axis=0) for X_class in X_by_class]
    # With one centred array as both operands, NumPy would call syrk, whose rounding differs.
    scatter_matrices = [
        (X_class - mean).T @ (X_class - mean) for X_class, mean in zip(X_by_class, means)
    ]
    pooled_covariance = sum(scatter_matrices) / context.row_count

    log_likelihoods = []
    for mean, scatter_matrix, row_count in zip(means, scatter_matrices, context.class_counts):
        if covariance_type.is_pooled:
            covariance = pooled_covariance
        else:
            shrunk_scatter = scatter_matrix + SHRINKAGE_ROW_COUNT * pooled_covariance
            covariance = shrunk_scatter / (row_count + SHRINKAGE_ROW_COUNT)
        if not covariance_type.is_full:
            covariance = np.diag(np.diag(covariance))
        cholesky_factor = np.linalg.cholesky(covariance + COVARIANCE_RIDGE * np.eye(len(mean)))
        X_whitened = (X - mean) @ np.linalg.inv(cholesky_factor).T
        half_log_determinant = np.log(np.diag(cholesky_factor)).sum()
        log_likelihoods.append(-(X_whitened**2).sum(axis=1) / 2 - half_log_determinant)

    log_priors = np.log(context.class_counts * context.class_weights)
    y_predicted = (np.transpose(log_likelihoods) + log_priors).argmax(axis=1)
    weighted_errors = context.class_weights[context.y] * (y_predicted != context.y)
    return float(np.mean(weighted_errors)) ** 0.5


def _compute_gaussian_contrast(
    context: MeasureContext, reference_type: _CovarianceType, candidate_type: _CovarianceType
) -> float:
    return _get_gaussian_loss(context, reference_type) - _get_gaussian_loss(context, candidate_type)


@register_measure("contrasts", "loss reduction from modelling correlation", **CONTRAST_OPTIONS)
def correlation_saving(context: MeasureContext) -> float:
    """The reduction in sqrt(training error) of a Gaussian classifier, from a pooled diagonal
    covariance to a pooled full covariance."""
    return _compute_gaussian_contrast(context, POOLED_DIAGONAL, POOLED_FULL)


@register_measure("contrasts", "loss reduction from per-class variances", **CONTRAST_OPTIONS)
def variance_saving(context: MeasureContext) -> float:
    """As correlation_saving, from a pooled diagonal covariance to one per class."""
    return _compute_gaussian_contrast(context, POOLED_DIAGONAL, PER_CLASS_DIAGONAL)


@register_measure("contrasts", "loss reduction from per-class covariances", **CONTRAST_OPTIONS)
def covariance_saving(context: MeasureContext) -> float:
    """As correlation_saving, from a pooled full covariance to one per class."""
    return _compute_gaussian_contrast(context, POOLED_FULL, PER_CLASS_FULL)
