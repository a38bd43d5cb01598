"""Supervised encoding of high-cardinality and text features as a few columns of class scores.

The encoders use labels, so they are fitted only to a split's training rows. The training rows'
own encodings are cross-fitted, so that they have the same distribution as those of new rows.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dmrun.learning.numerics.sampling import assign_stratified_folds, renumber_codes
from dmrun.learning.preprocessing.feature_table import FeatureTable
from dmrun.learning.preprocessing.scaling import soft_clip
from dmrun.learning.preprocessing.text_features import TfidfEncoder
from dmrun.utils.lazy_import import IMPORT_LOCK

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

INNER_FOLD_COUNT = 5
# The class frequencies of a level are shrunk towards the priors, with the weight of this many rows.
TARGET_SMOOTHING_ROWS = 3.0
# The default of 1 would dominate TF-IDF weights, which are much less than 1.
NAIVE_BAYES_ALPHA = 0.1
# `FeatureTable.get_level_codes` adds one code for missing values and one for unseen levels.
EXTRA_LEVEL_COUNT = 2


class TargetEncoder(NamedTuple):
    """A fitted target encoding of one categorical feature.

    Attributes
    ----------
    feature_index : int
        The feature.
    encodings : ndarray of shape (level_count + 2, score_count)
        The class scores of each level, of a missing value, and of an unseen level.
    """

    feature_index: int
    encodings: np.ndarray

    def __call__(self, table: FeatureTable) -> np.ndarray:
        """Encode `table` as an array of shape (row_count, score_count)."""
        level_count = len(self.encodings) - EXTRA_LEVEL_COUNT
        return self.encodings[table.get_level_codes(self.feature_index, level_count)]


class InteractionTargetEncoder(NamedTuple):
    """A fitted target encoding of the combination of several features' levels.

    Attributes
    ----------
    feature_indices : tuple of int
        The features.
    training_level_counts : tuple of int
        The number of levels of each feature in training.
    combination_keys : ndarray of shape (combination_count,)
        The sorted keys from `compute_combination_keys`.
    encodings : ndarray of shape (combination_count + 1, score_count + 1)
        The class scores of each combination, and of an unseen one. The last column is
        ``log1p`` of the combination's count in the training rows.
    """

    feature_indices: tuple[int, ...]
    training_level_counts: tuple[int, ...]
    combination_keys: np.ndarray
    encodings: np.ndarray

    @property
    def feature_index(self) -> int:
        """The feature to which the output columns are attributed."""
        return self.feature_indices[0]

    def __call__(self, table: FeatureTable) -> np.ndarray:
        """Encode `table` as an array of shape (row_count, score_count + 1)."""
        keys = compute_combination_keys(table, self.feature_indices, self.training_level_counts)
        combination_count = len(self.combination_keys)
        indices = np.searchsorted(self.combination_keys, keys) % combination_count
        is_match = self.combination_keys[indices] == keys
        return self.encodings[np.where(is_match, indices, combination_count)]


class NaiveBayesTextEncoder(NamedTuple):
    """A fitted encoding of one text feature as the scores of multinomial naive Bayes.

    Attributes
    ----------
    tfidf_encoder : TfidfEncoder
        Computes the term weights.
    term_log_probabilities : ndarray of shape (term_count, class_count)
        The log probability of each term in each class.
    """

    tfidf_encoder: TfidfEncoder
    term_log_probabilities: np.ndarray

    @property
    def feature_index(self) -> int:
        """The text feature."""
        return self.tfidf_encoder.feature_index

    def __call__(self, table: FeatureTable) -> np.ndarray:
        """Encode `table` as an array of shape (row_count, score_count)."""
        return compute_text_scores(self.term_log_probabilities, self.tfidf_encoder(table))


def fit_level_encodings(
    level_codes: np.ndarray, y: np.ndarray, level_count: int, class_count: int
) -> np.ndarray:
    """Compute the smoothed class scores of each level.

    Parameters
    ----------
    level_codes, y : ndarray of shape (row_count,)
        The level and the class of each training row.
    level_count, class_count : int
        The numbers of levels and classes, including those with no training row.

    Returns
    -------
    ndarray of shape (level_count, score_count)
        `score_count` is 1 for two classes, and otherwise `class_count`.
    """
    log_ratios = np.zeros((level_count, class_count))
    training_classes, class_counts = np.unique(y, return_counts=True)
    if len(training_classes) > 1:
        with IMPORT_LOCK:
            from sklearn import preprocessing

        is_binary = len(training_classes) == 2
        encoder = preprocessing.TargetEncoder(
            target_type="binary" if is_binary else "multiclass", smooth=TARGET_SMOOTHING_ROWS
        )
        probabilities = np.array(encoder.fit(level_codes[:, None], y).encodings_).T
        if is_binary:
            probabilities = np.hstack([1 - probabilities, probabilities])
        observed_cells = np.ix_(encoder.categories_[0], training_classes)
        log_ratios[observed_cells] = np.log(probabilities * len(y) / class_counts)
    return _convert_to_class_scores(log_ratios)


def fit_combination_encodings(
    combination_codes: np.ndarray, y: np.ndarray, combination_count: int, class_count: int
) -> np.ndarray:
    """Return `fit_level_encodings` of `combination_codes`, with a column of their log counts."""
    log_counts = np.log1p(np.bincount(combination_codes, minlength=combination_count))
    class_scores = fit_level_encodings(combination_codes, y, combination_count, class_count)
    return np.column_stack([class_scores, log_counts])


def compute_combination_keys(
    table: FeatureTable, feature_indices: tuple[int, ...], level_counts: tuple[int, ...]
) -> np.ndarray:
    """Pack each row's level codes for `feature_indices` into one sortable byte string."""
    level_codes = np.column_stack(list(map(table.get_level_codes, feature_indices, level_counts)))
    return level_codes.astype("<i4").view(f"S{4 * len(feature_indices)}").ravel()


def fit_term_log_probabilities(tfidf: "csr_matrix", y: np.ndarray, class_count: int) -> np.ndarray:
    """Fit naive Bayes to `tfidf` and `y`; the result has shape (term_count, class_count)."""
    with IMPORT_LOCK:
        from sklearn.naive_bayes import MultinomialNB

    model = MultinomialNB(alpha=NAIVE_BAYES_ALPHA)
    return model.partial_fit(tfidf, y, np.arange(class_count)).feature_log_prob_.T


def compute_text_scores(term_log_probabilities: np.ndarray, tfidf: "csr_matrix") -> np.ndarray:
    """Return the class scores of the rows of `tfidf` under `term_log_probabilities`."""
    return _convert_to_class_scores(tfidf @ term_log_probabilities)


def assign_inner_folds(
    y: np.ndarray, groups: np.ndarray | None, train_mask: np.ndarray, seed: int
) -> np.ndarray:
    """Return a cross-fitting fold for each row in `train_mask`, and -1 for the other rows."""
    train_groups = None if groups is None else renumber_codes(groups[train_mask])
    fold_ids = np.full(len(y), -1)
    fold_ids[train_mask] = assign_stratified_folds(
        y[train_mask], train_groups, INNER_FOLD_COUNT, seed
    )
    return fold_ids


def cross_fit_encoding(
    fit_encoding: Callable[[np.ndarray], np.ndarray],
    encode_rows: Callable[[np.ndarray, np.ndarray], np.ndarray],
    fold_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Encode every row with an encoding that was fitted without it.

    Parameters
    ----------
    fit_encoding : callable
        Maps a row mask to the encoding that is fitted to those rows.
    encode_rows : callable
        Maps an encoding and a row mask to the scores of those rows.
    fold_ids : ndarray of shape (row_count,)
        The result of `assign_inner_folds`.

    Returns
    -------
    encoding : ndarray
        The encoding that is fitted to all training rows.
    scores : ndarray of shape (row_count, score_count)
        The scores of all rows.
    """
    train_mask = fold_ids >= 0
    encoding = fit_encoding(train_mask)
    scores = encode_rows(encoding, np.ones(len(fold_ids), bool))
    for fold_id in range(fold_ids.max() + 1):
        fold_mask = fold_ids == fold_id
        inner_train_mask = train_mask & ~fold_mask
        if inner_train_mask.any():
            scores[fold_mask] = encode_rows(fit_encoding(inner_train_mask), fold_mask)
        else:
            scores[fold_mask] = 0
    return encoding, scores


def _convert_to_class_scores(log_ratios: np.ndarray) -> np.ndarray:
    """Convert log(probability / prior) to one score for two classes, or else one per class.

    The scores are not standardized, so that a weak feature has little effect on distances.
    """
    if log_ratios.shape[1] == 2:
        return soft_clip(log_ratios[:, 1:] - log_ratios[:, :1])
    return soft_clip(log_ratios - log_ratios.mean(axis=1, keepdims=True))
