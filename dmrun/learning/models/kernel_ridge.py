"""Kernel ridge regression on one-hot class labels, with the Laplace kernel."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.models.base import FittedModel
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import approximate_exp, jit_kernel

MAX_BLOCK_ROWS = 500


@jit_kernel
def _fill_laplace_kernel_block(
    distances: np.ndarray, first_row: int, distance_unit: float, out: np.ndarray
) -> None:
    """Write ``exp(-distance_unit * distances)`` to the rows of `out` from `first_row`."""
    for i in range(len(distances)):
        for j in range(distances.shape[1]):
            exponent = np.float32(-distance_unit) * distances[i, j]
            out[np.uint64(first_row + i), j] = approximate_exp(exponent)


def compute_laplace_kernel(pairwise_distances: PairwiseDistances, X: np.ndarray) -> np.ndarray:
    """Compute ``exp(-distance)`` between query rows and reference points.

    Parameters
    ----------
    pairwise_distances : PairwiseDistances
        The reference points.
    X : ndarray of shape (row_count, feature_count)
        The query rows.

    Returns
    -------
    ndarray of shape (row_count, point_count)
        The kernel matrix, in float32.
    """
    kernel_matrix = np.empty((len(X), pairwise_distances.row_count), np.float32)
    pairwise_distances.scan_blocks(
        _fill_laplace_kernel_block,
        pairwise_distances.distance_unit,
        kernel_matrix,
        queries=pairwise_distances.transform_points(X),
    )
    return kernel_matrix


@dataclass(frozen=True)
class KernelRidgeModel(FittedModel):
    """A kernel ridge classifier. The scores are margins.

    Attributes
    ----------
    feature_scales : ndarray of shape (feature_count,)
        The multiplier of each feature.
    X_scaled : ndarray of shape (row_count, feature_count)
        The training rows, multiplied by `feature_scales`.
    dual_coefficients : ndarray of shape (row_count, class_count)
        The coefficients of the training rows.
    intercepts : ndarray of shape (class_count,)
        The constant term of each class.
    """

    feature_scales: np.ndarray
    X_scaled: np.ndarray
    dual_coefficients: np.ndarray
    intercepts: np.ndarray

    has_training_rows = True

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        pairwise_distances = PairwiseDistances(self.X_scaled)
        block_scores = []
        for block in np.array_split(X, len(X) // MAX_BLOCK_ROWS + 1):
            kernel_matrix = compute_laplace_kernel(pairwise_distances, block * self.feature_scales)
            # The product is in float64, so a row's score does not depend on the rest of its block.
            block_scores.append(kernel_matrix @ self.dual_coefficients)
        return np.vstack(block_scores) + self.intercepts

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        row_count = len(self.X_scaled)
        return (
            self.X_scaled.shape == (row_count, feature_count)
            and self.feature_scales.shape == (feature_count,)
            and self.dual_coefficients.shape == (row_count, class_count)
        )
