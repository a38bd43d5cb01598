"""Intervals for predicted errors, fitted to out-of-fold residuals after `sqrt_transform`.

A training dataset's error was measured on a finite test set, so its residual includes that
sampling noise. The intervals are for the error on new rows, and exclude it.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset, inverse_sqrt_transform, sqrt_transform

# Each tail of a 90% interval, and the corresponding normal quantile.
TAIL_PROBABILITY = 0.05
Z_90 = 1.645
# The residuals have heavy tails, and are modelled by Student's t.
DEGREES_OF_FREEDOM = 5
# The residual vectors that are stored, to simulate how often each classifier is the best.
MAX_RESIDUAL_SAMPLE_COUNT = 500
# The training datasets are stratified samples of common kinds of data, so other small datasets have
# larger residuals. This is half the one-row standard error of a square-root error. It was chosen
# with benchmarks/prediction_coverage.py, on seeds from 1000.
MIN_SAMPLING_NOISE = 0.25


class IntervalCovariates(NamedTuple):
    """The covariates of the residual scale, apart from the errors. Each has one value per dataset.

    Attributes
    ----------
    row_counts, feature_counts : ndarray
        The shape of the measured sample.
    independent_fractions : ndarray
        The measure ``independent_share``.
    extrapolation_steps : ndarray
        The number of fourfold increases from the measured rows to all the rows.
    """

    row_counts: np.ndarray
    feature_counts: np.ndarray
    independent_fractions: np.ndarray
    extrapolation_steps: np.ndarray

    @classmethod
    def from_metadata(cls, shapes: pd.DataFrame, measures: pd.DataFrame) -> Self:
        """Build covariates without extrapolation, from ``n_samples`` and ``n_features``."""
        independent_fractions = measures.get("independent_share", pd.Series(1.0, measures.index))
        return cls(
            shapes["n_samples"].to_numpy(float),
            shapes["n_features"].to_numpy(float),
            independent_fractions.fillna(1).to_numpy(),
            np.zeros(len(shapes)),
        )


class PredictionInterval(NamedTuple):
    """Predicted errors with 90% bounds, each of shape (dataset_count, classifier_count).

    `residual_scale` is the standard deviation of a residual after `sqrt_transform`.
    """

    errors: np.ndarray
    low: np.ndarray
    high: np.ndarray
    residual_scale: np.ndarray


class IntervalModel(NamedTuple):
    """A log-linear model of the residual scale.

    Attributes
    ----------
    scale_coefficients : ndarray of shape (term_count,)
    scale_intercepts : ndarray of shape (classifier_count,)
    tail_quantiles : ndarray of shape (2,)
        The distances to the lower and upper bounds, in residual scales.
    standardized_residuals : ndarray of shape (sample_count, classifier_count)
        Those of the training datasets with the lowest test noise.
    sampling_noise : ndarray of shape ()
        A one-row standard error that widens the interval, at least `MIN_SAMPLING_NOISE`. Residuals
        of errors that were cross-validated on the measured rows do not include this noise.
    selection_bias : ndarray of shape ()
        The optimism of the minimum predicted error relative to the blend's, in residual scales.
    """

    scale_coefficients: np.ndarray
    scale_intercepts: np.ndarray
    tail_quantiles: np.ndarray
    standardized_residuals: np.ndarray
    sampling_noise: np.ndarray
    selection_bias: np.ndarray

    @classmethod
    def fit(
        cls, meta_dataset: MetaDataset, predicted_errors: np.ndarray, covariates: IntervalCovariates
    ) -> Self:
        """Fit to `predicted_errors`, the out-of-fold predictions for `meta_dataset`."""
        has_holdout = meta_dataset.metadata.held_back.to_numpy(bool)
        standard_errors = meta_dataset.metadata.noise.to_numpy()
        one_row_noise = np.nan_to_num(standard_errors) * covariates.row_counts**0.5
        sampling_noise = np.maximum(np.mean(one_row_noise * ~has_holdout), MIN_SAMPLING_NOISE)
        test_noise = np.nan_to_num(standard_errors * has_holdout)[:, None]

        residuals = sqrt_transform(meta_dataset.errors) - sqrt_transform(predicted_errors)
        terms = _build_scale_terms(covariates, predicted_errors)
        weights = meta_dataset.sample_weights
        coefficients, intercepts = _fit_scale_model(residuals, test_noise, terms, weights)
        scales = np.exp(terms @ coefficients + intercepts)

        relative_noise = test_noise[:, 0] / scales.mean(axis=1)
        sample_indices = np.argsort(relative_noise, kind="stable")[:MAX_RESIDUAL_SAMPLE_COUNT]
        selection_bias = _estimate_selection_bias(meta_dataset, predicted_errors, residuals, scales)
        return cls(
            coefficients,
            intercepts,
            _compute_tail_quantiles(residuals, test_noise, scales, weights),
            (residuals / np.hypot(scales, test_noise))[sample_indices],
            sampling_noise,
            np.array(selection_bias),
        )

    def predict_interval(
        self, errors: np.ndarray, covariates: IntervalCovariates
    ) -> PredictionInterval:
        """Return the 90% interval around each of the predicted `errors`."""
        terms = _build_scale_terms(covariates, errors)
        scales = np.exp(terms @ self.scale_coefficients + self.scale_intercepts)
        effective_row_counts = covariates.row_counts * covariates.independent_fractions
        sampling_margins = Z_90 * self.sampling_noise / np.sqrt(effective_row_counts)[:, None]
        lower_quantile, upper_quantile = self.tail_quantiles
        lower_margins = np.hypot(scales * lower_quantile, sampling_margins)
        upper_margins = np.hypot(scales * upper_quantile, sampling_margins)
        low = inverse_sqrt_transform(sqrt_transform(errors) - lower_margins)
        high = inverse_sqrt_transform(sqrt_transform(errors) + upper_margins)
        return PredictionInterval(errors, low, high, scales)

    def estimate_blend_gain(self, prediction: PredictionInterval, blend_index: int) -> np.ndarray:
        """Return each dataset's bias-corrected best single error minus the blend's error."""
        best_indices = _find_best_single_classifiers(prediction.errors, blend_index)
        bias = self.selection_bias * prediction.residual_scale[best_indices]
        best_errors = inverse_sqrt_transform(sqrt_transform(prediction.errors[best_indices]) + bias)
        return best_errors - prediction.errors[:, blend_index]

    def simulate_errors(self, errors: np.ndarray, residual_scale: np.ndarray) -> np.ndarray:
        """Return one dataset's `errors` with each stored residual vector added, one per row."""
        residuals = residual_scale * self.standardized_residuals
        return inverse_sqrt_transform(sqrt_transform(errors) + residuals)


def _build_scale_terms(covariates: IntervalCovariates, errors: np.ndarray) -> np.ndarray:
    """Return terms of shape (dataset_count, classifier_count, term_count)."""
    sqrt_errors = sqrt_transform(errors)
    row_counts = covariates.row_counts[:, None]
    terms = (
        np.log(row_counts / 500),
        np.log(covariates.independent_fractions[:, None]),
        np.log1p(covariates.feature_counts[:, None] / row_counts),
        np.log1p(covariates.extrapolation_steps[:, None]),
        np.log(sqrt_errors.std(axis=1, keepdims=True) + 0.005),
        sqrt_errors,
        sqrt_errors**2,
        sqrt_errors - sqrt_errors.min(axis=1, keepdims=True),
    )
    return np.stack(np.broadcast_arrays(*terms), axis=-1)


def _compute_tail_quantiles(
    residuals: np.ndarray, test_noise: np.ndarray, scales: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    # The margin, in scales, that would cover each residual after allowing for the test noise.
    required_margins = np.sqrt(np.maximum(residuals**2 - (Z_90 * test_noise) ** 2, 0)) / scales
    weights = np.broadcast_to(sample_weights[:, None], residuals.shape)
    level = min(1 - TAIL_PROBABILITY + 1 / len(residuals), 1)
    quantiles = [
        np.quantile(required_margins * tail_mask, level, weights=weights, method="inverted_cdf")
        for tail_mask in (residuals < 0, residuals > 0)
    ]
    return np.array(quantiles)


def _find_best_single_classifiers(
    errors: np.ndarray, blend_index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices of each dataset's minimum error, excluding the blend."""
    single_errors = np.where(np.arange(errors.shape[1]) == blend_index, np.inf, errors)
    return np.arange(len(errors)), single_errors.argmin(axis=1)


def _estimate_selection_bias(
    meta_dataset: MetaDataset,
    predicted_errors: np.ndarray,
    residuals: np.ndarray,
    scales: np.ndarray,
) -> float:
    if "blend" not in meta_dataset.errors:
        return 0.0
    blend_index = list(meta_dataset.errors).index("blend")
    best_indices = _find_best_single_classifiers(predicted_errors, blend_index)
    weights = meta_dataset.sample_weights
    total_bias = weights @ (residuals[best_indices] - residuals[:, blend_index])
    return total_bias / (weights @ scales[best_indices])


def _fit_scale_model(
    residuals: np.ndarray, test_noise: np.ndarray, terms: np.ndarray, sample_weights: np.ndarray
) -> list[np.ndarray]:
    """Return the coefficients and intercepts, by maximum likelihood with a unit L2 penalty."""
    from scipy.optimize import minimize

    term_count = terms.shape[-1]
    weights = sample_weights[:, None]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients, intercepts = np.split(parameters, [term_count])
        model_variances = np.exp(2 * np.clip(terms @ coefficients + intercepts, -10, 2))
        variances = model_variances + test_noise**2
        scaled_squares = residuals**2 / variances / (DEGREES_OF_FREEDOM - 2)
        losses = np.log(variances) + (DEGREES_OF_FREEDOM + 1) * np.log1p(scaled_squares)
        log_variance_gradients = 1 - (DEGREES_OF_FREEDOM + 1) * scaled_squares / (
            1 + scaled_squares
        )
        log_scale_gradients = 2 * weights * model_variances / variances * log_variance_gradients
        coefficient_gradient = np.einsum("sc,sct->t", log_scale_gradients, terms) + 2 * coefficients
        gradient = np.concatenate([coefficient_gradient, log_scale_gradients.sum(axis=0)])
        return (weights * losses).sum() + coefficients @ coefficients, gradient

    initial_intercepts = np.full(residuals.shape[1], np.log(residuals.std() + 1e-3))
    initial_parameters = np.r_[np.zeros(term_count), initial_intercepts]
    solution = minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B")
    return np.split(solution.x, [term_count])
