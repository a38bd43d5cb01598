"""Each measure's held-out contribution to predicting the errors, against a permutation baseline.

A measure is scored alone, by a quadratic in its normal score. In a model of all the measures, each
of several correlated measures could be removed without loss, and none would appear to matter.
"""

import itertools

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset, sqrt_transform
from dmrun.runner.meta.metrics import compute_error_profiles
from dmrun.runner.meta.permutation_tests import (
    ASSOCIATION_PERMUTATION_COUNT,
    MIN_SCALE,
    compute_adjusted_p_values,
    iterate_family_permutations,
)
from dmrun.runner.meta.predictors.normal_scores import NormalScoreTransformer
from dmrun.utils.intervals import compute_t_interval_half_width

FOLD_COUNT = 10
# The ridge penalties of the linear and the quadratic term, in units of one family's weight.
TERM_PENALTIES = np.array([2, 10])
# Two measures are redundant if their Spearman correlation has at least this magnitude.
MIN_REDUNDANT_CORRELATION = 0.8
# Smaller differences between two gains are rounding errors of float32.
GAIN_TOLERANCE = 1e-6


def compute_contributions(meta_dataset: MetaDataset, measure_names: list[str]) -> pd.DataFrame:
    """Test how much of the errors of held-out families each measure predicts.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The datasets. Each family has the same total weight.
    measure_names : list of str
        The measures to test.

    Returns
    -------
    DataFrame
        The rows of the view ``contributions``: one for each measure and target. The target
        "ranking" is the standardized differences between a dataset's errors, and "level" is their
        mean. ``contribution`` is the measure's held-out R squared minus its mean over permutations.
    """
    # Sorting by fold makes each fold a slice.
    folds = meta_dataset.assign_family_folds(FOLD_COUNT)
    meta_dataset = meta_dataset.select_by_indices(np.argsort(folds, kind="stable"))
    family_codes = meta_dataset.family_codes
    measures = meta_dataset.measures[measure_names]
    errors = meta_dataset.errors.to_numpy()
    targets = {
        "ranking": compute_error_profiles(errors),
        "level": sqrt_transform(errors).mean(axis=1, keepdims=True),
    }
    weights = 1 / np.bincount(family_codes)[family_codes]
    scorer = _GainScorer(list(targets.values()), weights, np.sort(folds))
    permutations = iterate_family_permutations(family_codes, ASSOCIATION_PERMUTATION_COUNT)
    # Column 0 is the observed assignment.
    row_indices = np.column_stack([np.arange(len(meta_dataset)), *permutations])

    family_count = meta_dataset.family_count
    gains = np.empty((len(targets), row_indices.shape[1], len(measure_names)))
    family_deviations = np.empty((len(targets), len(measure_names)))
    for index, scores in enumerate(NormalScoreTransformer.fit(measures)(measures).T):
        terms = _build_terms(scores, weights).take(row_indices, axis=1)
        gains[:, :, index], dataset_gains = scorer.compute_gains(terms)
        family_gains = [np.bincount(family_codes, weights * values) for values in dataset_gains]
        family_deviations[:, index] = np.std(family_gains, axis=1, ddof=1)

    correlations = measures.corr("spearman").abs()
    tables = []
    for target, target_gains, deviations in zip(targets, gains, family_deviations):
        table = _summarize_gains(target_gains, deviations, family_count, len(targets))
        table.insert(0, "measure", measure_names)
        table.insert(1, "target", target)
        table["redundant_with"] = _find_redundant_measures(correlations, table.contribution)
        table["n_families"] = family_count
        tables.append(table.sort_values("contribution", ascending=False, kind="stable"))
    return pd.concat(tables, ignore_index=True)


class _GainScorer:
    """Scores out-of-fold ridge regressions, for many permutations of a measure at once.

    A gain is a reduction in squared error, relative to the held-out error of the training mean.
    Each of `targets` has a row for each dataset, `weights` sum to 1 in each family, and `folds`
    is sorted.
    """

    def __init__(self, targets: list[np.ndarray], weights: np.ndarray, folds: np.ndarray) -> None:
        columns = np.hstack(targets)
        # Centring prevents cancellation in float32.
        columns -= columns.mean(axis=0)
        train_weights = weights * (np.unique(folds)[:, None] != folds)
        total_weights = train_weights.sum(axis=1, keepdims=True)
        train_means = train_weights @ columns / total_weights
        self._residuals = columns - train_means[folds]
        column_targets = np.repeat(range(len(targets)), [target.shape[1] for target in targets])
        membership = np.arange(len(targets))[:, None] == column_targets
        losses = membership @ np.average(self._residuals**2, axis=0, weights=weights)
        # This sums the columns of each target. A constant target has no gain.
        self._target_scales = membership / np.where(losses > MIN_SCALE, losses, np.inf)[:, None]
        self._total_weight = weights.sum()
        self._folds = folds
        bounds = np.searchsorted(folds, np.arange(folds.max() + 2))
        self._fold_slices = list(map(slice, bounds, bounds[1:]))
        self._weighted_columns = np.vstack([weights, weights * columns.T]).astype(np.float32)
        self._train_means = train_means[:, None, :, None].astype(np.float32)
        self._denominators = (total_weights + TERM_PENALTIES)[:, :, None, None].astype(np.float32)

    def compute_gains(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each target's mean gain by permutation, and its gain by dataset in the first.

        `terms` has shape (2, dataset_count, permutation_count). They are orthonormal, so each
        coefficient is fitted separately.
        """
        # The axes are the fold, the term, the column and the permutation.
        test_sums = np.array(
            [self._weighted_columns[:, rows] @ terms[:, rows] for rows in self._fold_slices]
        )
        coefficients = self._centre_sums(test_sums.sum(axis=0) - test_sums) / self._denominators
        # |r|^2 - |r - Tb|^2 = b.(2 T'r - T'T b), which needs only sums over each fold.
        factors = 2 * self._centre_sums(test_sums)
        for first, second in itertools.combinations_with_replacement(range(len(terms)), 2):
            gram_entries = self._sum_products(terms[first], terms[second])[:, None]
            factors[:, first] -= (1 + (first != second)) * gram_entries * coefficients[:, second]
        column_gains = (coefficients * factors).sum(axis=(0, 1)) / self._total_weight

        predictions = np.einsum("jn,njc->nc", terms[:, :, 0], coefficients[self._folds, :, :, 0])
        dataset_gains = self._residuals**2 - (self._residuals - predictions) ** 2
        return self._target_scales @ column_gains, self._target_scales @ dataset_gains.T

    def _centre_sums(self, sums: np.ndarray) -> np.ndarray:
        """Convert sums of terms times columns to those about each fold's training mean."""
        return sums[:, :, 1:] - self._train_means * sums[:, :, :1]

    def _sum_products(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        weights = self._weighted_columns[0]
        return np.array(
            [weights[rows] @ (first[rows] * second[rows]) for rows in self._fold_slices]
        )


def _build_terms(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the orthonormal linear and quadratic terms of `scores`. A degenerate term is zero."""
    probabilities = weights / weights.sum()
    terms = [np.ones(len(scores))]
    for values in (scores, scores**2):
        residuals = values - sum(term * (probabilities @ (term * values)) for term in terms)
        variance = probabilities @ residuals**2
        terms.append(residuals / np.sqrt(variance if variance > MIN_SCALE else np.inf))
    return np.array(terms[1:], np.float32)


def _summarize_gains(
    gains: np.ndarray, family_deviations: np.ndarray, family_count: int, target_count: int
) -> pd.DataFrame:
    """Summarize `gains`, which has a column for each measure and the observed values in row 0."""
    contributions = gains[0] - gains[1:].mean(axis=0)
    # The families train each other's models, which adds variance that their spread does not show.
    deviations = np.hypot(family_deviations, gains[1:].std(axis=0) * np.sqrt(family_count))
    half_widths = compute_t_interval_half_width(deviations, family_count)
    p_values = (gains >= gains[0] - GAIN_TOLERANCE).mean(axis=0)
    adjusted_p_values = target_count * np.maximum(compute_adjusted_p_values(gains), p_values)
    return pd.DataFrame(
        {
            "contribution": contributions,
            "low": contributions - half_widths,
            "high": contributions + half_widths,
            "p_value": p_values,
            "p_adjusted": adjusted_p_values.clip(max=1),
        }
    )


def _find_redundant_measures(correlations: pd.DataFrame, contributions: pd.Series) -> pd.Series:
    """For each measure, name the highly correlated one that ranks highest, if it is another."""
    order = np.argsort(-contributions.to_numpy(), kind="stable")
    is_redundant = correlations.to_numpy()[:, order] >= MIN_REDUNDANT_CORRELATION
    is_redundant &= np.arange(len(order)) < np.argsort(order)[:, None]
    names = correlations.columns[order[is_redundant.argmax(axis=1)]]
    return pd.Series(names, dtype=object).where(is_redundant.any(axis=1), None)
