"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np

from dmrun.learning.models.base import FittedModel, ModelInput


@dataclass(frozen=True)
class LinearModel(FittedModel):
    """A linear classifier of dense or sparse features. The scores are logits.

    Attributes
    ----------
    coefficients : ndarray of shape (feature_count, class_count)
        The coefficient of each feature for each class.
    intercepts : ndarray of shape (class_count,)
        The constant term of each class.
    """

    coefficients: np.ndarray
    intercepts: np.ndarray

    def compute_scores(self, X: ModelInput) -> np.ndarray:
        return X @ self.coefficients + self.intercepts

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        if self.coefficients.shape != (feature_count, class_count):
            return False
        return self.intercepts.shape == (class_count,)
