"""The thesis's meta-classifier (chapter 5): the errors of the nearest generated dataset."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import compute_pearson_correlation

WEIGHT_GRID = np.arange(1, 11)


class CandidatePool(NamedTuple):
    """The generated datasets that one real dataset is compared with.

    Attributes
    ----------
    squared_differences : ndarray of shape (candidate_count, measure_count)
        The squared normalized differences from the real dataset's measures.
    errors : ndarray of shape (candidate_count, classifier_count)
    dataset_names : list of str
    """

    squared_differences: np.ndarray
    errors: np.ndarray
    dataset_names: list[str]

    def find_nearest_index(self, weights: np.ndarray) -> int:
        """Return the index of the nearest candidate under these measure `weights`."""
        return int((self.squared_differences @ weights**2).argmin())


def compute_normalization_factors(measures: pd.DataFrame, rows_per_class: float) -> pd.Series:
    """Return one over each measure's largest magnitude; N/C for non_normality (thesis 5.4.1)."""
    max_magnitudes = measures.abs().max()
    factors = 1 / max_magnitudes.where(max_magnitudes > 0)
    if "non_normality" in factors:
        factors["non_normality"] = rows_per_class
    return factors


def build_candidate_pool(
    real_measures: pd.Series, rows_per_class: float, candidates: MetaDataset
) -> CandidatePool:
    """Compare `candidates` with `real_measures`. A constant or missing measure contributes 0."""
    measures = candidates.measures[real_measures.index]
    factors = compute_normalization_factors(measures, rows_per_class)
    squared_differences = ((measures - real_measures) * factors).to_numpy() ** 2
    is_finite = np.isfinite(squared_differences).all(axis=0)
    is_varying = (measures.max() > measures.min()).to_numpy()
    return CandidatePool(
        np.where(is_finite & is_varying, squared_differences, 0.0),
        candidates.errors.to_numpy(),
        list(candidates.metadata.dataset),
    )


def tune_thesis_weights(
    pools: list[CandidatePool], true_errors: np.ndarray, measure_count: int
) -> np.ndarray:
    """Tune the measure weights by coordinate descent, until a whole pass brings no improvement.

    Parameters
    ----------
    pools : list of CandidatePool
        One for each real dataset.
    true_errors : ndarray of shape (len(pools), classifier_count)
        The objective is their mean Pearson correlation with the nearest candidates' errors.
    measure_count : int

    Returns
    -------
    ndarray of shape (measure_count,)
        Values from `WEIGHT_GRID`.
    """
    candidate_correlations = [
        np.nan_to_num(compute_pearson_correlation(errors, pool.errors))
        for pool, errors in zip(pools, true_errors)
    ]
    weights = np.ones(measure_count)
    has_improved = True
    while has_improved:
        has_improved = False
        for measure_index in range(measure_count):
            trial_weights = np.tile(weights, (len(WEIGHT_GRID), 1))
            trial_weights[:, measure_index] = WEIGHT_GRID
            objectives = np.zeros(len(WEIGHT_GRID))
            for pool, correlations in zip(pools, candidate_correlations):
                nearest_indices = (pool.squared_differences @ trial_weights.T**2).argmin(axis=0)
                objectives += correlations[nearest_indices]
            current_objective = objectives[int(weights[measure_index]) - 1]
            if objectives.max() > current_objective + 1e-12:
                weights = trial_weights[objectives.argmax()]
                has_improved = True
    return weights
