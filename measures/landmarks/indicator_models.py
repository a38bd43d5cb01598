"""The fast models that the property indicators and the model contrasts compare."""

import weakref
from functools import cached_property

import numpy as np

from dmrun.learning.models.knn import find_nearest_neighbours
from dmrun.learning.models.linear_model.additive import fit_cosine_basis
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.preprocessing.screening import rank_features
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.landmarks.model_landmarks import cross_predict_logistic
from dmrun.measures.registry import MeasureOptions, TimeComplexity
from dmrun.measures.statistics.distribution import compute_normal_scores, find_skewed_columns
from dmrun.measures.statistics.score_tests import (
    FeatureScoreTests,
    select_significant_features,
    standardize_columns,
)

INDICATOR_OPTIONS: MeasureOptions = {
    "cost": TimeComplexity(column_exponent=2),
    "depends_on": "seed",
    "max_rows": 5000,
}

MAX_TESTED_FEATURE_COUNT = 500
MAX_INFORMATIVE_FEATURE_COUNT = 15
MAX_PRODUCT_TERM_COUNT = 40
FOLD_COUNT = 3
# Inverse regularisation strengths, without and with the cosine basis expansion.
LINEAR_C = 10.0
COSINE_BASIS_C = 3.0
NEIGHBOUR_COUNT = 20
# Vote weights decrease linearly from 1 for the nearest neighbour to MIN_VOTE_WEIGHT.
MIN_VOTE_WEIGHT = 0.1


class IndicatorModels:
    """Models of increasing flexibility on the informative features, trained on demand.

    Each ``*_probabilities`` property holds out-of-fold class probabilities of shape
    (row_count, class_count).

    Parameters
    ----------
    context : MeasureContext
        The dataset. The caller must keep a reference to it.

    Attributes
    ----------
    y_one_hot : ndarray of shape (row_count, class_count)
        The one-hot labels.
    skewed_feature_indices : ndarray
        The features that are replaced by their normal scores.
    score_tests : FeatureScoreTests
        The tests on at most `MAX_TESTED_FEATURE_COUNT` standardised features.
    feature_scores : ndarray of shape (feature_count,)
        The score of each feature in those tests.
    informative_feature_indices : ndarray
        The significant features, in descending order of score.
    X, source_feature_indices : ndarray
        The columns of the informative features, and the feature index of each column.
    """

    def __init__(self, context: MeasureContext) -> None:
        # The context caches this object, so a strong reference would create a cycle.
        self._context: MeasureContext = weakref.proxy(context)
        self.y_one_hot = np.eye(context.class_count)[context.y]

        X = context.X.copy()
        source_indices = context.dataset.source_feature_indices
        numeric_column_indices = np.flatnonzero(~context.dataset.is_indicator)
        skewed_column_indices = find_skewed_columns(X, numeric_column_indices)
        X[:, skewed_column_indices] = compute_normal_scores(X[:, skewed_column_indices])
        self.skewed_feature_indices = source_indices[skewed_column_indices]

        feature_ranking = rank_features(X, source_indices, context.y)
        column_mask = np.isin(source_indices, feature_ranking[:MAX_TESTED_FEATURE_COUNT])
        self.score_tests = FeatureScoreTests(
            standardize_columns(X[:, column_mask]),
            source_indices[column_mask],
            context.y,
            context.dataset.feature_count,
        )
        train_mask = np.ones(context.row_count, bool)
        self.feature_scores = self.score_tests.compute_feature_scores(train_mask)
        self.informative_feature_indices = select_significant_features(
            self.feature_scores, MAX_INFORMATIVE_FEATURE_COUNT
        )
        self.X, self.source_feature_indices = self.score_tests.get_feature_columns(
            self.informative_feature_indices
        )

    @cached_property
    def class_priors(self) -> np.ndarray:
        """The class proportions, which are the baseline's probabilities for every row."""
        return self.y_one_hot.mean(axis=0)

    @cached_property
    def linear_probabilities(self) -> np.ndarray:
        """The probabilities of logistic regression."""
        return cross_predict_logistic(self._context, self.X, C=LINEAR_C, fold_count=FOLD_COUNT)

    @cached_property
    def cosine_basis_probabilities(self) -> np.ndarray:
        """The probabilities of logistic regression on a cosine basis expansion."""
        return cross_predict_logistic(
            self._context, self._cosine_terms, C=COSINE_BASIS_C, fold_count=FOLD_COUNT
        )

    @cached_property
    def additive_probabilities(self) -> np.ndarray:
        """The linear or the cosine basis probabilities, whichever have the lower Brier score."""
        return min(
            self.linear_probabilities, self.cosine_basis_probabilities, key=self.compute_brier_score
        )

    @cached_property
    def interaction_pairs(self) -> list[tuple[int, int]]:
        """The feature pairs whose products best predict the additive model's residuals."""
        residuals = self.y_one_hot - self.additive_probabilities
        return self.score_tests.find_strongest_interactions(
            np.arange(len(residuals)), residuals, self.feature_scores
        )

    @cached_property
    def interaction_probabilities(self) -> np.ndarray:
        """The probabilities of the cosine basis model with the products of `interaction_pairs`."""
        columns = self.score_tests.X.T
        source_indices = self.score_tests.source_feature_indices
        product_terms = [
            first_column * second_column
            for first_feature, second_feature in self.interaction_pairs
            for first_column in columns[source_indices == first_feature]
            for second_column in columns[source_indices == second_feature]
        ]
        if not product_terms:
            return self.additive_probabilities
        X = np.c_[self._cosine_terms, np.transpose(product_terms[:MAX_PRODUCT_TERM_COUNT])]
        return cross_predict_logistic(self._context, X, C=COSINE_BASIS_C, fold_count=FOLD_COUNT)

    @cached_property
    def knn_probabilities(self) -> np.ndarray:
        """The probabilities of k-NN."""
        return self.cross_predict_knn(self.X)

    @cached_property
    def best_probabilities(self) -> np.ndarray:
        """The probabilities of the model with the lowest Brier score."""
        return min(
            self.additive_probabilities,
            self.interaction_probabilities,
            self.knn_probabilities,
            key=self.compute_brier_score,
        )

    @cached_property
    def _cosine_terms(self) -> np.ndarray:
        cosine_basis = fit_cosine_basis(self.X)
        return cosine_basis(self.X)

    def cross_predict_knn(self, X: np.ndarray) -> np.ndarray:
        """Return the out-of-fold probabilities of rank-weighted k-NN on the columns of `X`."""
        neighbour_indices = find_nearest_neighbours(
            PairwiseDistances(X.astype(float)), self._context.fold_ids, NEIGHBOUR_COUNT
        )
        votes = self.y_one_hot[neighbour_indices]
        # Unequal weights also reduce ties when rows are sorted by confidence.
        vote_weights = np.linspace(1, MIN_VOTE_WEIGHT, votes.shape[1])
        return np.average(votes, axis=1, weights=vote_weights)

    def compute_brier_score(self, probabilities: np.ndarray) -> float:
        """Return the multiclass Brier score of `probabilities`, from 0 to 2."""
        return float(((probabilities - self.y_one_hot) ** 2).sum(axis=1).mean())

    def compute_relative_gain(
        self, reference_probabilities: np.ndarray, candidate_probabilities: np.ndarray
    ) -> float:
        """Compute a lower confidence bound on the relative reduction in Brier score.

        Parameters
        ----------
        reference_probabilities, candidate_probabilities : ndarray
            The predictions to compare, broadcastable to (row_count, class_count).

        Returns
        -------
        float
            The mean reduction minus two standard errors, divided by the baseline's Brier score;
            0 if that is negative.
        """
        reference_errors = (reference_probabilities - self.y_one_hot) ** 2
        candidate_errors = (candidate_probabilities - self.y_one_hot) ** 2
        reductions = (reference_errors - candidate_errors).sum(axis=1)
        lower_bound = reductions.mean() - 2 * reductions.std() / len(reductions) ** 0.5
        return max(lower_bound, 0) / self.compute_brier_score(self.class_priors)


@cache_in_context
def get_indicator_models(context: MeasureContext) -> IndicatorModels:
    """Return the `IndicatorModels` that are cached in `context`."""
    return IndicatorModels(context)
