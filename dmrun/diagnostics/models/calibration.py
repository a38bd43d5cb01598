"""Recalibration of probabilities by temperature scaling and uniform smoothing."""

import numpy as np

from dmrun.learning.models.pipeline import apply_temperature_scaling

INVERSE_TEMPERATURE_GRID = np.geomspace(0.25, 8, 11).astype(np.float32)
MAX_CALIBRATION_ROW_COUNT = 2000
EPSILON = 1e-12


def recalibrate_by_brier_score(
    probabilities: np.ndarray, y_one_hot: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """Apply the temperature and the uniform smoothing that minimize the Brier score.

    Without this, a model with the correct decision boundary could lose a comparison only because
    it is overconfident, or does not model label noise.

    Parameters
    ----------
    probabilities, y_one_hot : ndarray of shape (row_count, class_count)
        The predicted probabilities and the true labels.
    row_weights : ndarray of shape (row_count,)
        The weight of each row in the Brier score.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    row_count, class_count = probabilities.shape
    sample = slice(None, None, row_count // MAX_CALIBRATION_ROW_COUNT + 1)
    probabilities = np.maximum(probabilities, EPSILON)
    log_probabilities = np.log(probabilities[sample].T, dtype=np.float32, order="C")
    logits = log_probabilities - log_probabilities.max(axis=0)

    # The axes of these arrays are temperature, class and row.
    scaled = np.exp(INVERSE_TEMPERATURE_GRID[:, None, None] * logits)
    scaled /= scaled.sum(axis=1, keepdims=True)
    residuals = np.float32(y_one_hot[sample].T) - scaled
    offsets_to_uniform = 1 / class_count - scaled

    def compute_inner_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("pki,pki->pi", left, right) @ row_weights[sample]

    # At each temperature the Brier score is quadratic in the smoothing weight.
    constant_term = compute_inner_product(residuals, residuals)
    cross_term = compute_inner_product(residuals, offsets_to_uniform)
    quadratic_term = compute_inner_product(offsets_to_uniform, offsets_to_uniform)
    smoothing = np.clip(cross_term / np.maximum(quadratic_term, EPSILON), 0, 1)
    brier_scores = constant_term - 2 * smoothing * cross_term + smoothing**2 * quadratic_term

    best_index = brier_scores.argmin()
    return apply_temperature_scaling(
        probabilities, float(INVERSE_TEMPERATURE_GRID[best_index]), float(smoothing[best_index])
    )
