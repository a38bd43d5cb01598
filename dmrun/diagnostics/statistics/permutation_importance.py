"""Permutation importance of groups of correlated features, on held-out rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrun.diagnostics.models.comparison import ModelComparator
from dmrun.diagnostics.models.surrogate import SurrogateBlend
from dmrun.diagnostics.random_streams import DiagnosticStream
from dmrun.learning.model_selection.splits import Split
from dmrun.learning.models.pipeline import BlendedModel
from dmrun.measures.statistics.score_tests import (
    SCORE_THRESHOLD,
    FeatureScoreTests,
    standardize_columns,
)

# Features with at least this absolute correlation are interchangeable, and are permuted together.
HIGH_CORRELATION_THRESHOLD = 0.8
# Two features are grouped if more than this fraction of the first one's encoded columns have a
# highly correlated column in the second. A categorical feature has a column for each level.
MIN_MATCHED_COLUMN_FRACTION = 0.5
# Features that fail the score test are added only until there are MIN_FEATURE_GROUP_COUNT groups.
MIN_FEATURE_GROUP_COUNT = 10
MAX_FEATURE_GROUP_COUNT = 25
TARGET_TEST_ROW_COUNT = 1000
MAX_SPLIT_COUNT = 10
MAX_PERMUTATION_COUNT = 3
# The z thresholds for a group's Brier increase, if it passes and if it fails the score test.
Z_THRESHOLD_WITH_SCORE_TEST = 1.5
Z_THRESHOLD_WITHOUT_SCORE_TEST = 3.0


class FeatureGroup(NamedTuple):
    """Highly correlated features, and their joint importance.

    Attributes
    ----------
    feature_indices : list of int
        The feature with the highest score, followed by the others.
    brier_increase : float
        The increase in the mean Brier score when these features are permuted.
    is_significant : bool
        Whether that increase is statistically significant.
    """

    feature_indices: list[int]
    brier_increase: float
    is_significant: bool


@dataclass(frozen=True)
class PermutationImportance:
    """The result of `compute_permutation_importance`.

    Attributes
    ----------
    feature_groups : list of FeatureGroup
        The evaluated groups, in order of decreasing importance.
    first_split_model : BlendedModel
        The model that was trained on the first split, for reuse in partial dependence.
    """

    feature_groups: list[FeatureGroup]
    first_split_model: BlendedModel

    @property
    def significant_groups(self) -> list[FeatureGroup]:
        """The groups whose importance is significant."""
        return [group for group in self.feature_groups if group.is_significant]

    @property
    def significant_feature_indices(self) -> list[int]:
        """The features of `significant_groups`."""
        return [index for group in self.significant_groups for index in group.feature_indices]

    def get_group_feature_indices(self, feature_index: int) -> list[int]:
        """Return the group that contains `feature_index`, or that feature alone if none does."""
        for group in self.feature_groups:
            if feature_index in group.feature_indices:
                return group.feature_indices
        return [feature_index]


def compute_permutation_importance(
    surrogate: SurrogateBlend, score_tests: FeatureScoreTests, feature_scores: np.ndarray
) -> PermutationImportance:
    """Measure the increase in the Brier score when each group of features is permuted.

    Parameters
    ----------
    surrogate : SurrogateBlend
        The model to train and evaluate.
    score_tests : FeatureScoreTests
        Provides the encoded columns, whose correlations define the groups.
    feature_scores : ndarray of shape (feature_count,)
        The score of each feature. Only the highest-scoring features are evaluated.

    Returns
    -------
    PermutationImportance
    """
    problem = surrogate.problem
    candidate_groups = _group_correlated_features(score_tests, feature_scores)
    splits = surrogate.get_first_splits(TARGET_TEST_ROW_COUNT, MAX_SPLIT_COUNT)
    models = problem.map_training(surrogate.train_model, [split.train_mask for split in splits])
    test_indices_by_split, probabilities = _predict_permuted_rows(
        surrogate, models, splits, candidate_groups
    )

    comparator = ModelComparator(problem, test_indices_by_split)
    original_probabilities, *probabilities_by_group = probabilities
    feature_groups = []
    for feature_indices, permuted_probabilities in zip(candidate_groups, probabilities_by_group):
        increases = comparator.compute_row_brier_gains(
            permuted_probabilities, original_probabilities
        )
        if feature_scores[feature_indices].max() > SCORE_THRESHOLD:
            z_threshold = Z_THRESHOLD_WITH_SCORE_TEST
        else:
            z_threshold = Z_THRESHOLD_WITHOUT_SCORE_TEST
        is_significant = comparator.is_significantly_positive(increases, z_threshold)
        feature_groups.append(FeatureGroup(feature_indices, increases.mean(), is_significant))
    feature_groups.sort(key=lambda group: -group.brier_increase)
    return PermutationImportance(feature_groups, models[0])


def _predict_permuted_rows(
    surrogate: SurrogateBlend,
    models: list[BlendedModel],
    splits: list[Split],
    feature_groups: list[list[int]],
) -> tuple[list[np.ndarray], np.ndarray]:
    """Predict a sample of each split's test rows: unchanged, then with each group permuted.

    Returns the sampled row indices of each split, and probabilities of shape
    (group_count + 1, sampled_row_count, class_count).
    """
    problem = surrogate.problem
    values = problem.labelled_data.values
    rng = problem.create_rng(DiagnosticStream.PERMUTATION_IMPORTANCE)
    # Permute each row of a small dataset several times, to reduce the sampling noise.
    permutation_count = TARGET_TEST_ROW_COUNT // len(problem.held_out.row_indices)
    permutation_count = min(max(permutation_count, 1), MAX_PERMUTATION_COUNT)

    test_indices_by_split = []
    probabilities_by_split = []
    for model, split in zip(models, splits):
        sampled_indices = rng.permutation(split.test_indices)[:TARGET_TEST_ROW_COUNT]
        test_indices = np.tile(sampled_indices, permutation_count)
        donor_rows = values[rng.integers(len(values), size=len(test_indices))]
        batches = np.repeat(values[None, test_indices], len(feature_groups) + 1, axis=0)
        for batch, feature_indices in zip(batches[1:], feature_groups):
            batch[:, feature_indices] = donor_rows[:, feature_indices]
        probabilities = surrogate.predict_probabilities(model, batches.reshape(-1, values.shape[1]))
        test_indices_by_split.append(test_indices)
        probabilities_by_split.append(probabilities.reshape(len(batches), len(test_indices), -1))
    return test_indices_by_split, np.concatenate(probabilities_by_split, axis=1)


def _group_correlated_features(
    score_tests: FeatureScoreTests, feature_scores: np.ndarray
) -> list[list[int]]:
    """Return the highest-scoring features, each followed by those highly correlated with it."""
    feature_count = len(feature_scores)
    source_indices = score_tests.source_feature_indices
    X = standardize_columns(score_tests.X)
    is_ungrouped = np.isin(np.arange(feature_count), source_indices)

    groups: list[list[int]] = []
    for feature_index in np.argsort(-feature_scores, kind="stable").tolist():
        is_significant = feature_scores[feature_index] > SCORE_THRESHOLD
        max_group_count = MAX_FEATURE_GROUP_COUNT if is_significant else MIN_FEATURE_GROUP_COUNT
        if len(groups) >= max_group_count:
            break
        if not is_ungrouped[feature_index]:
            continue
        is_ungrouped[feature_index] = False

        feature_columns = X[:, source_indices == feature_index]
        is_correlated = np.abs(feature_columns.T @ X) / len(X) >= HIGH_CORRELATION_THRESHOLD
        has_match = np.zeros((feature_count, len(is_correlated)), bool)
        np.logical_or.at(has_match, source_indices, is_correlated.T)
        is_similar = has_match.mean(axis=1) > MIN_MATCHED_COLUMN_FRACTION
        similar_indices = np.flatnonzero(is_ungrouped & is_similar)
        is_ungrouped[similar_indices] = False
        groups.append([feature_index, *similar_indices.tolist()])
    return groups
