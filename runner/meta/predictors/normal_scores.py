"""A quantile transform that puts measures on one scale, whatever their units and tails."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64


class NormalScoreTransformer(NamedTuple):
    """Maps each value to the normal quantile of its rank among the training datasets.

    Attributes
    ----------
    measure_names : list of str
    quantiles : ndarray of shape (measure_count, len(QUANTILE_LEVELS))
    """

    measure_names: list[str]
    quantiles: np.ndarray

    @classmethod
    def fit(cls, measures: pd.DataFrame) -> Self:
        """Estimate the quantiles of each column of `measures`."""
        return cls(list(measures), measures.astype(float).quantile(QUANTILE_LEVELS).to_numpy().T)

    def __call__(self, measures: pd.DataFrame) -> np.ndarray:
        """Return scores of shape (dataset_count, measure_count). A missing value scores 0."""
        return self.transform_values(measures[self.measure_names].to_numpy(float))

    def transform_values(self, measures: np.ndarray) -> np.ndarray:
        """Return the scores of an array whose columns are `measure_names`."""
        values = measures.T
        level_scores = ndtri(QUANTILE_LEVELS)
        scores = np.zeros(values.shape)
        for index, quantiles in enumerate(self.quantiles):
            # Tied quantiles get the mean of their scores.
            is_new_knot = np.append(True, quantiles[1:] > quantiles[:-1])
            knots = quantiles[is_new_knot]
            knot_indices = is_new_knot.cumsum() - 1
            knot_scores = np.bincount(knot_indices, level_scores) / np.bincount(knot_indices)
            scores[index] = np.interp(values[index], knots, knot_scores)
        return np.nan_to_num(scores.T)
