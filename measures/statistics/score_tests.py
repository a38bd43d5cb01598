"""Score tests for association between the class and individual features or feature pairs."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from dmrun.learning.models.base import convert_to_probabilities
from dmrun.learning.models.linear_model.additive import fit_cosine_basis
from dmrun.learning.models.linear_model.logistic_solver import LogisticSolver

# A score is a test statistic divided by its critical value, so it is significant above 1.
SCORE_THRESHOLD = 1.0
# The probability that any uninformative feature is significant in one family of tests.
FAMILYWISE_ERROR_RATE = 0.05
# The interaction search uses at most MAX_PAIRED_TERM_COUNT terms, and fewer if it would exceed
# about MAX_PAIR_OPERATION_COUNT multiplications.
MAX_PAIRED_TERM_COUNT = 150
MAX_PAIR_OPERATION_COUNT = 1e8
# The cosine frequencies in the interaction search; 0 is the column itself. Frequency 1 is omitted
# because it is almost collinear with the column.
PAIRED_FREQUENCIES = (0, 2, 3)
# The maximum ratio of regressors to rows in a least-squares fit, and its ridge penalty per row.
MAX_TERMS_PER_ROW = 0.2
RIDGE_PER_ROW = 1e-3
# select_strongest_indices omits scores below this fraction of the maximum.
MIN_RELATIVE_STRENGTH = 0.25
# A product with a cosine term also detects any misfit of the model, so its score is down-weighted
# when interactions are reported.
COSINE_TERM_WEIGHT = 0.3
# find_nonlinear_features stops at MAX_NONLINEAR_FEATURE_COUNT features, or at a score below
# MIN_RELATIVE_NONLINEARITY times the highest so far.
MAX_NONLINEAR_FEATURE_COUNT = 6
MIN_RELATIVE_NONLINEARITY = 0.12
NONLINEARITY_TEST_C = 10.0
DIVISION_EPSILON = 1e-9

# Two feature indices, and their interaction score or correlation.
FeaturePair = tuple[int, int, float]


class FeatureScoreTests:
    """Bonferroni-corrected score tests on a basis expansion of the features.

    A term is a function of one column: the column itself, a cosine of its rank, or its residual
    after regression on the other columns. Scores above `SCORE_THRESHOLD` are significant.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The encoded features, without missing values.
    source_feature_indices : ndarray of shape (column_count,)
        The feature index of each column.
    y : ndarray of shape (row_count,)
        The class indices.
    feature_count : int
        The number of features, including any that were screened out of `X`.

    Attributes
    ----------
    terms : ndarray of shape (row_count, term_count)
        The standardised terms.
    term_feature_indices : ndarray of shape (term_count,)
        The feature index of each term.
    test_count : float
        The number of tests in the Bonferroni correction for single terms.
    """

    def __init__(
        self, X: np.ndarray, source_feature_indices: np.ndarray, y: np.ndarray, feature_count: int
    ) -> None:
        if not len(source_feature_indices):
            # If every feature is constant, X is a single column of zeros.
            source_feature_indices = np.zeros(1, int)
        self.X = X
        self.source_feature_indices = source_feature_indices
        self.y = y
        self.feature_count = feature_count
        self.class_count = int(y.max()) + 1

        cosine_basis = fit_cosine_basis(X)
        frequencies, term_column_indices = cosine_basis.term_indices
        self._paired_term_indices = np.flatnonzero(np.isin(frequencies, PAIRED_FREQUENCIES))
        self._paired_cosine_mask = frequencies[self._paired_term_indices] > 0
        term_blocks = [cosine_basis(X)]
        if X.shape[1] <= MAX_TERMS_PER_ROW * len(X):
            # Detect suppressor variables, which are informative only given other columns.
            term_blocks.append(_compute_partial_residuals(X))
            term_column_indices = np.concatenate([term_column_indices, np.arange(X.shape[1])])
        self.terms = standardize_columns(np.hstack(term_blocks))
        self.term_feature_indices = source_feature_indices[term_column_indices]

        # Screening is a selection step, so the correction also counts the screened-out features.
        screening_factor = max(1, feature_count / len(np.unique(source_feature_indices)))
        self.test_count = len(term_column_indices) * screening_factor

    def get_feature_columns(self, feature_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of ``X`` for `feature_indices`, and the feature index of each."""
        column_mask = np.isin(self.source_feature_indices, feature_indices)
        return self.X[:, column_mask], self.source_feature_indices[column_mask]

    def compute_feature_scores(self, train_mask: np.ndarray) -> np.ndarray:
        """Score each feature's association with the class.

        Parameters
        ----------
        train_mask : ndarray of shape (row_count,)
            The rows to use.

        Returns
        -------
        ndarray of shape (feature_count,)
            The maximum score of each feature's terms and interactions.
        """
        row_indices = np.flatnonzero(train_mask)
        y_one_hot = np.eye(self.class_count, dtype=np.float32)[self.y[row_indices]]
        residuals = y_one_hot - y_one_hot.mean(axis=0)
        term_scores = self._compute_term_scores(row_indices, residuals)

        significant_count = (term_scores > SCORE_THRESHOLD).sum()
        regressor_count = min(significant_count, int(MAX_TERMS_PER_ROW * len(row_indices)))
        if regressor_count:
            # Regressing out the strongest terms increases the power to detect weak ones.
            regressor_indices = np.argsort(-term_scores)[:regressor_count]
            regressors = self.terms[np.ix_(row_indices, regressor_indices)]
            penalty = RIDGE_PER_ROW * len(row_indices) * np.eye(regressor_count)
            gram_matrix = regressors.T @ regressors + penalty
            coefficients = np.linalg.solve(gram_matrix, regressors.T @ residuals)
            residuals = residuals - regressors @ coefficients.astype(np.float32)
            term_scores = np.maximum(term_scores, self._compute_term_scores(row_indices, residuals))

        feature_scores = self._aggregate_by_feature(term_scores)
        for i, j, score in self._find_interactions(row_indices, residuals, feature_scores):
            feature_scores[[i, j]] = np.maximum(feature_scores[[i, j]], score)
        return feature_scores

    def find_nonlinear_features(self, feature_indices: np.ndarray) -> list[int]:
        """Find the features with a non-linear effect, by forward selection.

        Each selected feature's terms are added to the model before the next test, because a strong
        non-linearity can mask a weak one.

        Parameters
        ----------
        feature_indices : ndarray
            The features of the linear model, which are also the candidates.

        Returns
        -------
        list of int
            The feature indices, in order of selection.
        """
        row_count = len(self.y)
        y_one_hot = np.eye(self.class_count)[self.y]
        X_linear, _ = self.get_feature_columns(feature_indices)
        selected_indices: list[int] = []
        threshold = SCORE_THRESHOLD
        while len(selected_indices) < MAX_NONLINEAR_FEATURE_COUNT:
            selected_terms = self.terms[:, np.isin(self.term_feature_indices, selected_indices)]
            solver = LogisticSolver(np.c_[X_linear, selected_terms].astype(float), self.y)
            model = solver.fit(np.ones(row_count), NONLINEARITY_TEST_C)
            logits = model.compute_scores(solver.X_rotated)
            residuals = y_one_hot - convert_to_probabilities(logits, "logits")
            term_scores = self._compute_term_scores(np.arange(row_count), residuals)
            feature_scores = self._aggregate_by_feature(term_scores)
            candidate_indices = np.setdiff1d(feature_indices, selected_indices)
            feature_scores[np.setdiff1d(np.arange(self.feature_count), candidate_indices)] = 0
            if feature_scores.max() <= threshold:
                break
            selected_indices.append(int(feature_scores.argmax()))
            threshold = max(threshold, MIN_RELATIVE_NONLINEARITY * feature_scores.max())
        return selected_indices

    def find_nonlinear_or_interacting_features(
        self, feature_indices: np.ndarray, interaction_pairs: Iterable[tuple[int, int]]
    ) -> list[int]:
        """Find the features along which the decision boundary is non-linear.

        Parameters
        ----------
        feature_indices : ndarray
            The candidates for `find_nonlinear_features`.
        interaction_pairs : iterable of tuple
            The result of `find_strongest_interactions`.

        Returns
        -------
        list of int
            The non-linear features and then the interacting features, without duplicates.
        """
        nonlinear_indices = self.find_nonlinear_features(feature_indices)
        return list(dict.fromkeys(nonlinear_indices + get_features_in_pairs(interaction_pairs)))

    def find_strongest_interactions(
        self, row_indices: np.ndarray, residuals: np.ndarray, feature_scores: np.ndarray
    ) -> list[tuple[int, int]]:
        """Find the feature pairs whose products are most strongly associated with the residuals.

        Parameters
        ----------
        row_indices : ndarray
            The rows of ``X`` that `residuals` refers to.
        residuals : ndarray of shape (len(row_indices), class_count)
            The one-hot labels minus a model's probabilities.
        feature_scores : ndarray of shape (feature_count,)
            If there are too many terms to test, those of the highest-scoring features are used.

        Returns
        -------
        list of tuple
            Pairs of feature indices, in descending order of score.
        """
        pairs = self._find_interactions(row_indices, residuals, feature_scores, COSINE_TERM_WEIGHT)
        pair_scores = np.array([score for _, _, score in pairs])
        return [pairs[index][:2] for index in select_strongest_indices(pair_scores)]

    def _find_interactions(
        self,
        row_indices: np.ndarray,
        residuals: np.ndarray,
        feature_scores: np.ndarray,
        cosine_weight: float = 1.0,
    ) -> list[FeaturePair]:
        """Return the pairs whose products are associated with `residuals`, by descending score."""
        residuals = self._drop_redundant_residuals(residuals)
        max_term_count = min(
            MAX_PAIRED_TERM_COUNT, int((MAX_PAIR_OPERATION_COUNT / residuals.size) ** 0.5) + 2
        )
        # Select linear terms before cosine terms, each by descending feature score.
        priorities = feature_scores[self.term_feature_indices[self._paired_term_indices]]
        selected_positions = np.lexsort((-priorities, self._paired_cosine_mask))[:max_term_count]
        term_indices = self._paired_term_indices[selected_positions]
        cosine_mask = self._paired_cosine_mask[selected_positions]
        feature_indices = self.term_feature_indices[term_indices]

        terms = self.terms[np.ix_(row_indices, term_indices)]
        squared_terms = terms**2
        statistics = np.zeros((len(term_indices), len(term_indices)))
        for class_residuals in residuals.T[:, :, None]:
            product_sums = terms.T @ (terms * class_residuals)
            variances = squared_terms.T @ (squared_terms * class_residuals**2)
            statistics += product_sums**2 / (variances + DIVISION_EPSILON)
        test_count = len(term_indices) ** 2 / 2
        scores = self._normalize_statistics(statistics, residuals.shape[1], test_count)
        scores *= np.where(np.logical_or.outer(cosine_mask, cosine_mask), cosine_weight, 1)

        score_by_pair: dict[tuple[int, int], float] = {}
        is_ordered_pair = feature_indices[:, None] < feature_indices
        for i, j in np.argwhere((scores > SCORE_THRESHOLD) & is_ordered_pair):
            pair = (int(feature_indices[i]), int(feature_indices[j]))
            score_by_pair[pair] = max(score_by_pair.get(pair, 0), scores[i, j])
        scored_pairs = [(*pair, score) for pair, score in score_by_pair.items()]
        return sorted(scored_pairs, key=lambda scored_pair: -scored_pair[2])

    @cached_property
    def _squared_terms(self) -> np.ndarray:
        return self.terms**2

    def _compute_term_scores(self, row_indices: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Score each term against `residuals`, with a sandwich variance that resists outliers."""
        residuals = self._drop_redundant_residuals(residuals)
        row_residuals = np.zeros((len(self.terms), residuals.shape[1]), np.float32)
        np.add.at(row_residuals, row_indices, residuals)
        product_sums = self.terms.T @ row_residuals
        variances = self._squared_terms.T @ row_residuals**2
        statistics = (product_sums**2 / (variances + DIVISION_EPSILON)).sum(axis=1)
        return self._normalize_statistics(statistics, residuals.shape[1], self.test_count)

    def _drop_redundant_residuals(self, residuals: np.ndarray) -> np.ndarray:
        """Return float32 `residuals`. Of two columns, the first is dropped as they sum to zero."""
        first_column = 1 if self.class_count == 2 else 0
        return residuals[:, first_column:].astype(np.float32)

    def _normalize_statistics(
        self, statistics: np.ndarray, summand_count: int, test_count: float
    ) -> np.ndarray:
        """Convert sums of `summand_count` squared z-scores to scores, for `test_count` tests."""
        degrees_of_freedom = max(self.class_count - 1, 1)
        critical_value = chdtri(degrees_of_freedom, FAMILYWISE_ERROR_RATE / max(test_count, 1))
        return statistics * degrees_of_freedom / summand_count / critical_value

    def _aggregate_by_feature(self, term_scores: np.ndarray) -> np.ndarray:
        """Return the maximum of `term_scores` for each feature; 0 if it has no terms."""
        feature_scores = np.zeros(self.feature_count)
        np.maximum.at(feature_scores, self.term_feature_indices, term_scores)
        return feature_scores


def _compute_partial_residuals(X: np.ndarray) -> np.ndarray:
    """Return each column's residual after ridge regression on the others, up to a scale factor."""
    z_scores = standardize_columns(X)
    penalty = RIDGE_PER_ROW * len(z_scores) * np.eye(z_scores.shape[1])
    return z_scores @ np.linalg.inv(z_scores.T @ z_scores + penalty)


def standardize_columns(X: np.ndarray) -> np.ndarray:
    """Return the columns of `X` as float32 z-scores. A constant column becomes zero."""
    X_centred = X - X.mean(axis=0)
    return (X_centred / np.maximum(X_centred.std(axis=0), DIVISION_EPSILON)).astype(np.float32)


def select_significant_features(
    feature_scores: np.ndarray, max_count: int | None = None
) -> np.ndarray:
    """Select the features whose scores exceed `SCORE_THRESHOLD`.

    Parameters
    ----------
    feature_scores : ndarray of shape (feature_count,)
        The result of `FeatureScoreTests.compute_feature_scores`.
    max_count : int, optional
        The maximum number of features to return.

    Returns
    -------
    ndarray
        Feature indices by descending score; the best feature alone if none is significant.
    """
    selected_count = max(1, (feature_scores > SCORE_THRESHOLD).sum())
    return np.argsort(-feature_scores, kind="stable")[:selected_count][:max_count]


def select_strongest_indices(scores: np.ndarray, threshold: float = SCORE_THRESHOLD) -> list[int]:
    """Select the scores that exceed both a threshold and a fraction of the maximum.

    Parameters
    ----------
    scores : ndarray
        A one-dimensional array, which can be empty.
    threshold : float, default=SCORE_THRESHOLD
        The absolute threshold. The relative one is `MIN_RELATIVE_STRENGTH`.

    Returns
    -------
    list of int
        Indices into `scores`, by descending score.
    """
    threshold = max(threshold, MIN_RELATIVE_STRENGTH * scores.max(initial=0))
    return np.argsort(-scores, kind="stable")[: (scores > threshold).sum()].tolist()


def get_features_in_pairs(pairs: Iterable[tuple[int, int] | FeaturePair]) -> list[int]:
    """Return the distinct feature indices of `pairs`, in order of first occurrence."""
    return list(dict.fromkeys(feature_index for pair in pairs for feature_index in pair[:2]))
