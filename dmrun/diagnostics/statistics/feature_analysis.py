"""Score tests, rank transforms and feature selection for one problem."""

from functools import cached_property

import numpy as np

from dmrun.learning.classifiers.registry import LARGE_FEATURE_LIMIT
from dmrun.learning.classifiers.spec import get_screened_feature_count
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.split_view import SplitView, map_views
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.measures.statistics.distribution import (
    compute_normal_scores,
    find_skewed_columns,
)
from dmrun.measures.statistics.score_tests import (
    FeatureScoreTests,
    select_significant_features,
)

# The maximum number of features for k-NN and the Gaussian classifiers.
MAX_SELECTED_FEATURE_COUNT = 30


class FeatureAnalysis:
    """Transformed copies of a problem and tests of its features, each computed on first access.

    Parameters
    ----------
    problem : CrossValidationProblem
        The problem on which models are compared.
    features : tuple of Feature
        Its features.
    """

    def __init__(self, problem: CrossValidationProblem, features: tuple[Feature, ...]) -> None:
        self.problem = problem
        self.features = features
        self._screened_feature_count = get_screened_feature_count(
            LARGE_FEATURE_LIMIT, len(features)
        )

    @cached_property
    def skewed_feature_indices(self) -> np.ndarray:
        """The numeric features that are skewed or have outliers."""
        numeric_indices = np.flatnonzero([feature.kind == "number" for feature in self.features])
        return find_skewed_columns(self.problem.labelled_data.values, numeric_indices)

    @cached_property
    def standardized_problem(self) -> CrossValidationProblem:
        """The problem with standardized features, in which a linear boundary stays linear."""
        return self.problem.replace_values(self.problem.labelled_data.values, "standard")

    @cached_property
    def rank_transformed_problem(self) -> CrossValidationProblem:
        """`standardized_problem`, with each skewed feature replaced by its normal scores."""
        skewed_indices = self.skewed_feature_indices
        if not len(skewed_indices):
            return self.standardized_problem
        values = self.problem.labelled_data.values.copy()
        values[:, skewed_indices] = compute_normal_scores(values[:, skewed_indices])
        return self.problem.replace_values(values, "standard")

    @cached_property
    def score_tests(self) -> FeatureScoreTests:
        """The score tests on all rows of `rank_transformed_problem`."""
        view = self.rank_transformed_problem.get_final_view("matrix", self._screened_feature_count)
        return self._build_score_tests(view)

    @cached_property
    def feature_scores(self) -> np.ndarray:
        """The score of each feature on all rows.

        These include the test rows, so use them only to report features, never to train a model.
        """
        return self.score_tests.compute_feature_scores(np.ones(self.problem.row_count, bool))

    @cached_property
    def selected_views(self) -> list[SplitView]:
        """The views of `rank_transformed_problem` after feature selection."""
        return self.build_selected_views(self.rank_transformed_problem)

    def get_significant_columns(
        self, max_feature_count: int = MAX_SELECTED_FEATURE_COUNT
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of up to `max_feature_count` features, and their feature indices."""
        feature_indices = select_significant_features(self.feature_scores, max_feature_count)
        return self.score_tests.get_feature_columns(feature_indices)

    def build_selected_views(
        self, problem: CrossValidationProblem, max_feature_count: int = MAX_SELECTED_FEATURE_COUNT
    ) -> list[SplitView]:
        """Restrict each split's view to the features that are significant in its training rows.

        Parameters
        ----------
        problem : CrossValidationProblem
            `standardized_problem` or `rank_transformed_problem`.
        max_feature_count : int, default=30
            The maximum number of features to select in a split.

        Returns
        -------
        list of SplitView
            One view for each split.
        """
        views = problem.get_split_views("matrix")
        selections = [
            select_significant_features(scores, max_feature_count)
            for scores in self._feature_scores_by_split
        ]
        is_same_selection = all(set(selection) == set(selections[0]) for selection in selections)
        if views[0].is_shared and is_same_selection:
            shared_view = views[0].select_features(selections[0])
            shared_view.is_shared = True
            return [shared_view] * len(views)
        return [view.select_features(selection) for view, selection in zip(views, selections)]

    @cached_property
    def _feature_scores_by_split(self) -> list[np.ndarray]:
        problem = self.rank_transformed_problem
        views = problem.get_split_views("matrix", self._screened_feature_count)
        tests_by_split = map_views(
            views,
            lambda view: self.score_tests if view.is_shared else self._build_score_tests(view),
        )
        return [
            score_tests.compute_feature_scores(split.train_mask)
            for score_tests, split in zip(tests_by_split, self.problem.splits)
        ]

    def _build_score_tests(self, view: SplitView) -> FeatureScoreTests:
        return FeatureScoreTests(view.X, view.source_feature_indices, view.y, len(self.features))
