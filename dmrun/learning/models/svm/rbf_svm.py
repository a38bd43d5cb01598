"""A fitted one-vs-one support vector machine with the RBF kernel."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.models.base import FittedModel, are_valid_indices
from dmrun.learning.models.svm.smo import compute_min_margins
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import approximate_exp, jit_kernel

MAX_BLOCK_ROWS = 2000


@jit_kernel
def fill_rbf_kernel_block(
    distances: np.ndarray, first_row: int, gamma: float, out: np.ndarray
) -> None:
    """Write ``exp(-gamma * distances**2)`` to the rows of `out` from `first_row`."""
    negative_gamma = np.float32(-gamma)
    for i in range(len(distances)):
        row_distances = distances[i]
        kernel_row = out[first_row + i]
        for j in range(len(row_distances)):
            kernel_row[j] = approximate_exp(negative_gamma * row_distances[j] * row_distances[j])


def fill_rbf_kernel(
    pairwise_distances: PairwiseDistances,
    gamma: float,
    out: np.ndarray,
    queries: np.ndarray | None = None,
) -> None:
    """Compute ``exp(-gamma * distance**2)`` between queries and reference points.

    Parameters
    ----------
    pairwise_distances : PairwiseDistances
        The reference points.
    gamma : float
        The kernel coefficient, in the units of the original features.
    out : ndarray of shape (query_count, point_count)
        Receives the kernel matrix, in float32.
    queries : ndarray, optional
        A result of `PairwiseDistances.transform_points`. By default, the reference points.
    """
    scaled_gamma = gamma * pairwise_distances.distance_unit**2
    pairwise_distances.scan_blocks(fill_rbf_kernel_block, scaled_gamma, out, queries=queries)


@dataclass(frozen=True)
class SvmModel(FittedModel):
    """A one-vs-one RBF support vector machine. The scores are margins.

    Attributes
    ----------
    support_vectors : ndarray of shape (row_count, feature_count)
        The support vectors, sorted by class.
    class_offsets : ndarray of shape (class_count + 1,)
        The index of each class's first support vector, followed by `row_count`.
    dual_coefficients : ndarray of shape (class_count, row_count)
        The coefficients from `fit_one_vs_one`.
    intercepts : ndarray of shape (class_count, class_count)
        The intercepts from `fit_one_vs_one`.
    gamma : float
        The kernel coefficient.
    """

    support_vectors: np.ndarray
    class_offsets: np.ndarray
    dual_coefficients: np.ndarray
    intercepts: np.ndarray
    gamma: float

    has_training_rows = True

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        pairwise_distances = PairwiseDistances(self.support_vectors)
        block_margins = []
        for block in np.array_split(X, len(X) // MAX_BLOCK_ROWS + 1):
            kernel_matrix = np.empty((len(block), pairwise_distances.row_count), np.float32)
            queries = pairwise_distances.transform_points(block)
            fill_rbf_kernel(pairwise_distances, self.gamma, kernel_matrix, queries)
            margins = compute_min_margins(
                kernel_matrix,
                np.arange(len(block)),
                self.class_offsets,
                self.dual_coefficients,
                self.intercepts,
            )
            block_margins.append(margins)
        return np.vstack(block_margins)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        row_count = len(self.support_vectors)
        return (
            self.support_vectors.shape == (row_count, feature_count)
            and self.class_offsets.shape == (class_count + 1,)
            and self.dual_coefficients.shape == (class_count, row_count)
            and self.intercepts.shape == (class_count, class_count)
            and are_valid_indices(self.class_offsets, row_count + 1)
        )
