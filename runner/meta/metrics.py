"""Metrics of predicted errors. Arrays of errors have shape (dataset_count, classifier_count)."""

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset

SCORE_NAMES = ("pearson", "spearman", "mae", "regret")
TIE_TOLERANCE = 1e-12
# Added to the standard deviation of a dataset's errors, so that near-ties are not amplified.
PROFILE_SCALE_OFFSET = 0.002
BOOTSTRAP_SAMPLE_COUNT = 2000


def compute_pearson_correlation(
    true_errors: np.ndarray, predicted_errors: np.ndarray
) -> np.ndarray:
    """Compute the correlation along the last axis.

    It is NaN where `true_errors` are constant, and otherwise 0 where `predicted_errors` are.
    """
    true_deviations = true_errors - true_errors.mean(axis=-1, keepdims=True)
    predicted_deviations = predicted_errors - predicted_errors.mean(axis=-1, keepdims=True)
    true_norms = np.linalg.norm(true_deviations, axis=-1)
    predicted_norms = np.linalg.norm(predicted_deviations, axis=-1)
    dot_products = (true_deviations * predicted_deviations).sum(axis=-1)
    correlations = dot_products / np.maximum(true_norms * predicted_norms, 1e-300)
    correlations = np.where(predicted_norms < TIE_TOLERANCE, 0.0, correlations)
    return np.where(true_norms < TIE_TOLERANCE, np.nan, correlations)


def compute_error_profiles(errors: np.ndarray) -> np.ndarray:
    """Standardize each dataset's `errors`, which removes the effect of its overall difficulty."""
    deviations = errors - errors.mean(axis=1, keepdims=True)
    return deviations / (errors.std(axis=1, keepdims=True) + PROFILE_SCALE_OFFSET)


def score_predictions(true_errors: np.ndarray, predicted_errors: np.ndarray) -> pd.DataFrame:
    """Return a frame with a row per dataset and the columns of `SCORE_NAMES`.

    Regret is the recommended classifier's true error minus the minimum, averaged over ties.
    """
    min_predictions = predicted_errors.min(axis=1, keepdims=True)
    recommended_mask = predicted_errors <= min_predictions + TIE_TOLERANCE
    recommended_errors = (true_errors * recommended_mask).sum(axis=1) / recommended_mask.sum(axis=1)
    true_ranks = _rank_classifiers(true_errors)
    predicted_ranks = _rank_classifiers(predicted_errors)
    return pd.DataFrame(
        {
            "pearson": compute_pearson_correlation(true_errors, predicted_errors),
            "spearman": compute_pearson_correlation(true_ranks, predicted_ranks),
            "mae": np.abs(true_errors - predicted_errors).mean(axis=1),
            "regret": recommended_errors - true_errors.min(axis=1),
        }
    )


def score_families(meta_dataset: MetaDataset, predicted_errors: np.ndarray) -> pd.DataFrame:
    """Return the means of `score_predictions` in each family of `meta_dataset`."""
    scores = score_predictions(meta_dataset.errors.to_numpy(), predicted_errors)
    return scores.groupby(meta_dataset.family_codes).mean()


def _rank_classifiers(errors: np.ndarray) -> np.ndarray:
    return pd.DataFrame(errors.round(12)).rank(axis=1).to_numpy()


def predict_mean_profile(errors: np.ndarray, families: np.ndarray | None) -> np.ndarray:
    """Predict each classifier's mean error: over the other `families`, or over all if None."""
    if families is None:
        return np.tile(errors.mean(axis=0), (len(errors), 1))
    other_family_mask = families[:, None] != families
    return other_family_mask @ errors / other_family_mask.sum(axis=1, keepdims=True)


def compute_bootstrap_interval(values: np.ndarray, families: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean of the non-NaN `values`, by resampling `families`."""
    defined_mask = ~np.isnan(values)
    if not defined_mask.any():
        return np.nan, np.nan
    _, family_codes = np.unique(families[defined_mask], return_inverse=True)
    family_sums = np.bincount(family_codes, values[defined_mask])
    family_sizes = np.bincount(family_codes)
    family_count = len(family_sums)
    samples = np.random.default_rng(0).integers(
        family_count, size=(BOOTSTRAP_SAMPLE_COUNT, family_count)
    )
    means = family_sums[samples].sum(axis=1) / family_sizes[samples].sum(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
