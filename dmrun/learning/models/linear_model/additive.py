"""A generalized additive model, whose logits are sums of smooth functions of single features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import FittedModel, are_valid_indices
from dmrun.learning.models.linear_model.linear import LinearModel

KNOT_COUNT = 33
MIN_COSINE_TERMS_PER_FEATURE = 2
MAX_COSINE_TERMS_PER_FEATURE = 8
# With many features, each gets fewer cosine terms, so that the total is about this number.
COSINE_TERM_BUDGET = 400


class CosineBasis(NamedTuple):
    """A basis expansion into each feature and cosines of its rank.

    The amplitude of a cosine is inversely proportional to its frequency, so a ridge penalty on the
    coefficients is a roughness penalty.

    Attributes
    ----------
    knots : ndarray of shape (feature_count, KNOT_COUNT)
        Evenly spaced quantiles of each feature.
    knot_ranks : ndarray of shape (feature_count, KNOT_COUNT)
        The rank of each knot, scaled to [0, 1]. Ranks between knots are interpolated.
    term_counts : ndarray of shape (feature_count,)
        The number of cosine terms of each feature.
    """

    knots: np.ndarray
    knot_ranks: np.ndarray
    term_counts: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the columns of `X`, followed by the cosine terms in order of frequency."""
        nonlinear_features = np.flatnonzero(self.term_counts)
        angles = np.empty((len(nonlinear_features), len(X)), np.float32)
        for index, feature in enumerate(nonlinear_features):
            ranks = np.interp(X[:, feature], self.knots[feature], self.knot_ranks[feature])
            angles[index] = np.pi * ranks
        term_counts = self.term_counts[nonlinear_features]
        cosine_terms = (
            np.cos(frequency * angles[term_counts >= frequency]).T / frequency
            for frequency in range(1, int(self.term_counts.max()) + 1)
        )
        return np.hstack([X, *cosine_terms])

    @property
    def term_indices(self) -> tuple[np.ndarray, ...]:
        """The frequency (0 for a linear term) and the feature index of each basis function."""
        frequencies = np.arange(self.term_counts.max() + 1)
        return np.nonzero(frequencies[:, None] <= self.term_counts)


def fit_cosine_basis(X: np.ndarray) -> CosineBasis:
    """Fit the knots and the number of cosine terms of each feature, without using labels.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features.

    Returns
    -------
    CosineBasis
        A feature has fewer cosine terms than distinct values, and none if it is binary.
    """
    sorted_columns = np.sort(X.T, axis=1)
    knot_indices = np.linspace(0, len(X) - 1, KNOT_COUNT).round().astype(int)
    knots = sorted_columns[:, knot_indices]
    # Tied knots get their mean rank.
    knot_ranks = (np.sign(knots[:, :, None] - knots[:, None, :]).mean(axis=2) + 1) / 2

    degrees_of_freedom = np.count_nonzero(np.diff(sorted_columns, axis=1), axis=1)
    nonlinear_mask = degrees_of_freedom > 1
    max_term_count = np.clip(
        COSINE_TERM_BUDGET // max(int(nonlinear_mask.sum()), 1),
        MIN_COSINE_TERMS_PER_FEATURE,
        MAX_COSINE_TERMS_PER_FEATURE,
    )
    term_counts = np.minimum(degrees_of_freedom * nonlinear_mask, max_term_count)
    return CosineBasis(knots, knot_ranks, term_counts)


@dataclass(frozen=True)
class AdditiveModel(FittedModel):
    """A linear model on a cosine basis. The scores are logits.

    Attributes
    ----------
    basis : CosineBasis
        The basis expansion.
    linear_model : LinearModel
        The model of the expanded features.
    """

    basis: CosineBasis
    linear_model: LinearModel

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        return self.linear_model.compute_scores(self.basis(X))

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        term_counts = self.basis.term_counts
        if not are_valid_indices(term_counts, MAX_COSINE_TERMS_PER_FEATURE + 1):
            return False
        return self.linear_model.is_valid(feature_count + term_counts.sum(), class_count)
