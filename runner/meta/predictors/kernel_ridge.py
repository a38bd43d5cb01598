"""A kernel ridge meta-learner, from a dataset's measures to each classifier's error.

It predicts errors after `sqrt_transform`, in three stages. The first is a non-negative regression
on the error proxies, which are the measures that correlate with the errors. The second is a ridge
regression of its residuals on the bounded measures. The third is a kernel ridge regression of the
remaining residuals on all the measures. It uses the measures' values, and never their names.

The constants were chosen by cross-validation on the atlas's design families, which
``benchmarks/prediction.py`` reports separately from the others.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset, inverse_sqrt_transform, sqrt_transform
from dmrun.runner.meta.metrics import compute_pearson_correlation
from dmrun.runner.meta.predictors.normal_scores import NormalScoreTransformer

# An error proxy lies in [0, 1] and, after `sqrt_transform`, has at least this correlation with the
# classifiers' mean error.
MIN_ERROR_PROXY_CORRELATION = 0.7
# The kernel stage predicts residuals in units of a dataset's correction scale: the standard
# deviation of its linear predictions over the classifiers, plus MIN_CORRECTION_SCALE.
MIN_CORRECTION_SCALE = 0.04
MAX_SCALED_CORRECTION = 3.0
# The weight of cross-validated errors in the target. They have less variance than holdout errors,
# but their sampling noise is correlated with that of the measures.
CV_ESTIMATE_WEIGHT = 0.4
# The second stage.
BOUNDED_MEASURE_RIDGE_PENALTY = 300.0
ERROR_PROXY_RIDGE_PENALTY = 6.0
MAX_Z_SCORE = 5.0
# The third stage.
KERNEL_RIDGE_PENALTY = 0.3
RBF_GAMMA = 0.4
LINEAR_KERNEL_WEIGHT = 0.2
CONSTANT_KERNEL_WEIGHT = 0.3
# Iteratively reweighted least squares in `fit_robust_nnls`.
IRLS_ITERATION_COUNT = 4
MIN_IRLS_RESIDUAL = 0.01


class PredictorCoefficients(NamedTuple):
    """The fitted parameters of a `KernelRidgePredictor`.

    Attributes
    ----------
    error_proxy_mask : ndarray of shape (measure_count,)
        Which measures are error proxies.
    linear_coefficients : ndarray of shape (term_count, classifier_count)
        The sum of the two linear stages.
    dual_coefficients : ndarray of shape (dataset_count, classifier_count)
        The kernel stage, with a row for each training dataset.
    """

    error_proxy_mask: np.ndarray
    linear_coefficients: np.ndarray
    dual_coefficients: np.ndarray


class _PredictorFeatures(NamedTuple):
    """The inputs of the kernel stage, with a row per dataset."""

    linear_predictions: np.ndarray
    correction_scales: np.ndarray
    # The standardized mean linear prediction, and each proxy's and classifier's offset from it.
    offsets: np.ndarray
    normal_scores: np.ndarray


class KernelRidgePredictor:
    """Predicts each classifier's error from measures.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets.
    input_names : list of str
        The measures to predict from.
    coefficients : PredictorCoefficients, optional
        An earlier fit to the same datasets and measures. By default they are fitted.
    """

    def __init__(
        self,
        meta_dataset: MetaDataset,
        input_names: list[str],
        coefficients: PredictorCoefficients | None = None,
    ) -> None:
        # Arrays, because with few datasets the overhead of pandas is most of the time of a fit.
        measure_frame = meta_dataset.measures[input_names]
        measures = measure_frame.to_numpy(float)
        errors = meta_dataset.errors.to_numpy()
        cv_estimates = errors
        if meta_dataset.cv_estimates is not None:
            cv_estimates = meta_dataset.cv_estimates.to_numpy()
        targets = sqrt_transform(
            (1 - CV_ESTIMATE_WEIGHT) * errors + CV_ESTIMATE_WEIGHT * cv_estimates
        )
        self._input_names = input_names
        self._normal_score_transformer = NormalScoreTransformer.fit(measure_frame)
        standard_deviations = measures.std(axis=0, ddof=1)
        self._bounded_mask = (np.abs(measures) <= 1).all(axis=0) & (standard_deviations > 1e-9)
        self._bounded_means = measures[:, self._bounded_mask].mean(axis=0)
        self._bounded_stds = standard_deviations[self._bounded_mask]
        if coefficients is None:
            self._error_proxy_mask = compute_error_proxy_mask(measures, targets)
            self._linear_coefficients = self._fit_linear_stages(
                measures, targets, meta_dataset.sample_weights
            )
        else:
            self._error_proxy_mask = coefficients.error_proxy_mask
            self._linear_coefficients = coefficients.linear_coefficients
        _, _, offsets = self._apply_linear_stages(measures)
        self._offset_means = offsets.mean(axis=0)
        self._offset_scales = offsets.std(axis=0) + 1e-3
        self._training_features = self._build_features(measures)
        if coefficients is None:
            dual_coefficients = self._fit_kernel_stage(meta_dataset, targets)
            coefficients = PredictorCoefficients(
                self._error_proxy_mask, self._linear_coefficients, dual_coefficients
            )
        self.coefficients = coefficients

    def predict_errors(self, measures: pd.DataFrame) -> np.ndarray:
        """Return errors of shape (dataset_count, classifier_count) for the rows of `measures`."""
        features = self._build_features(measures[self._input_names].to_numpy(float))
        corrections = self._compute_kernel(features) @ self.coefficients.dual_coefficients
        return inverse_sqrt_transform(
            features.linear_predictions + features.correction_scales * corrections
        )

    def _fit_linear_stages(
        self, measures: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        proxy_terms = self._build_proxy_terms(measures)
        z_scores = self._standardize_bounded_measures(measures)
        proxy_coefficients = fit_robust_nnls(proxy_terms, targets, weights)
        coefficients = np.pad(proxy_coefficients, ((0, z_scores.shape[1]), (0, 0)))
        terms = np.c_[proxy_terms, z_scores]
        penalties = np.repeat(
            [ERROR_PROXY_RIDGE_PENALTY, BOUNDED_MEASURE_RIDGE_PENALTY],
            [proxy_terms.shape[1], z_scores.shape[1]],
        )
        weighted_transpose = terms.T * weights
        gram_matrix = weighted_transpose @ terms + np.diag(penalties)
        residuals = targets - terms @ coefficients
        return coefficients + np.linalg.solve(gram_matrix, weighted_transpose @ residuals)

    def _fit_kernel_stage(self, meta_dataset: MetaDataset, targets: np.ndarray) -> np.ndarray:
        from scipy.linalg import solve

        features = self._training_features
        residuals = (targets - features.linear_predictions) / features.correction_scales
        # Clip the mean separately, so that a large common residual preserves the ranking.
        mean_residuals = residuals.mean(axis=1, keepdims=True)
        clipped_residuals = _clip_scaled(mean_residuals) + _clip_scaled(residuals - mean_residuals)
        noise = np.nan_to_num(meta_dataset.metadata.noise.to_numpy(float))
        scaled_noise = noise / features.correction_scales[:, 0]
        kernel = self._compute_kernel(features)
        penalties = KERNEL_RIDGE_PENALTY * (1 + scaled_noise**2) / meta_dataset.sample_weights
        kernel[np.diag_indices_from(kernel)] += penalties
        return solve(kernel, np.float32(clipped_residuals), assume_a="pos", overwrite_a=True)

    def _standardize_bounded_measures(self, measures: np.ndarray) -> np.ndarray:
        z_scores = (measures[:, self._bounded_mask] - self._bounded_means) / self._bounded_stds
        return np.nan_to_num(z_scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

    def _build_proxy_terms(self, measures: np.ndarray) -> np.ndarray:
        """Return a constant, the proxies, and their minimum, which resembles a tuned model."""
        values = measures[:, self._error_proxy_mask]
        proxies = sqrt_transform(np.nan_to_num(values, nan=0.5).clip(0, 1))
        return np.c_[np.ones(len(proxies)), proxies, proxies.min(axis=1, initial=1)]

    def _apply_linear_stages(
        self, measures: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear predictions, the correction scales and the unstandardized offsets."""
        proxy_terms = self._build_proxy_terms(measures)
        terms = np.c_[proxy_terms, self._standardize_bounded_measures(measures)]
        predictions = terms @ self._linear_coefficients
        mean_predictions = predictions.mean(axis=1, keepdims=True)
        scales = predictions.std(axis=1, keepdims=True) + MIN_CORRECTION_SCALE
        offsets = (np.c_[proxy_terms[:, 1:], predictions] - mean_predictions) / scales
        return predictions, scales, np.c_[mean_predictions, offsets]

    def _build_features(self, measures: np.ndarray) -> _PredictorFeatures:
        predictions, scales, offsets = self._apply_linear_stages(measures)
        offsets = _clip_scaled((offsets - self._offset_means) / self._offset_scales)
        normal_scores = self._normal_score_transformer.transform_values(measures)
        return _PredictorFeatures(
            predictions, scales, offsets.astype(np.float32), normal_scores.astype(np.float32)
        )

    def _compute_kernel(self, features: _PredictorFeatures) -> np.ndarray:
        """Sum a locally linear kernel on the offsets, a linear one on the scores and a constant."""
        training = self._training_features
        distances = compute_mean_squared_distances(features.normal_scores, training.normal_scores)
        distances += compute_mean_squared_distances(features.offsets, training.offsets) / 2
        offset_products = _compute_mean_products(features.offsets, training.offsets)
        local_kernel = np.exp(-RBF_GAMMA * distances) * (1 + offset_products)
        del distances, offset_products  # Each is as large as the kernel matrix.
        score_products = _compute_mean_products(features.normal_scores, training.normal_scores)
        return local_kernel + LINEAR_KERNEL_WEIGHT * score_products + CONSTANT_KERNEL_WEIGHT


def _clip_scaled(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_SCALED_CORRECTION, MAX_SCALED_CORRECTION)


def _compute_mean_products(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    return X / X.shape[1] @ Y.T


def compute_mean_squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the mean squared difference between each row of `X` and each row of `Y`."""
    mean_squares = (X**2).mean(axis=1)[:, None] + (Y**2).mean(axis=1)
    return np.maximum(mean_squares - 2 * _compute_mean_products(X, Y), 0)


def compute_error_proxy_mask(measures: np.ndarray, sqrt_errors: np.ndarray) -> np.ndarray:
    """Return which columns of `measures` are error proxies for `sqrt_errors`."""
    is_candidate = ((measures >= 0) & (measures <= 1)).all(axis=0) & (np.ptp(measures, axis=0) > 0)
    sqrt_values = sqrt_transform(np.nan_to_num(measures).clip(0, 1)).T
    correlations = compute_pearson_correlation(sqrt_errors.mean(axis=1), sqrt_values)
    return is_candidate & (correlations > MIN_ERROR_PROXY_CORRELATION)


def fit_robust_nnls(X: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Fit a non-negative regression that approximately minimizes the absolute error.

    Parameters
    ----------
    X : ndarray of shape (row_count, term_count)
    targets : ndarray of shape (row_count, target_count)
    sample_weights : ndarray of shape (row_count,)

    Returns
    -------
    ndarray of shape (term_count, target_count)
        The coefficients.
    """
    from scipy.optimize import nnls

    max_iteration_count = 100 * X.shape[1]
    coefficient_vectors = []
    for y in targets.T:
        weights = sample_weights
        for _ in range(IRLS_ITERATION_COUNT):
            scales = np.sqrt(weights)
            coefficients, _ = nnls(X * scales[:, None], y * scales, maxiter=max_iteration_count)
            absolute_residuals = np.abs(y - X @ coefficients)
            weights = sample_weights / np.maximum(absolute_residuals, MIN_IRLS_RESIDUAL)
        coefficient_vectors.append(coefficients)
    return np.array(coefficient_vectors).T
