"""Preprocessing of a feature table into the input format of a classifier.

Unsupervised steps run once for all rows. Supervised steps are fitted to each split.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from dmrun.learning.options import ScalingMethod
from dmrun.learning.preprocessing.encoding import (
    ORDINAL_COLUMN,
    CategoryEncoding,
    DenseEncoder,
    MissingValueStrategy,
)
from dmrun.learning.preprocessing.feature_table import (
    MAX_ONE_HOT_LEVEL_COUNT,
    Feature,
    FeatureTable,
)
from dmrun.learning.preprocessing.target_encoding import (
    EXTRA_LEVEL_COUNT,
    InteractionTargetEncoder,
    NaiveBayesTextEncoder,
    TargetEncoder,
    assign_inner_folds,
    compute_combination_keys,
    compute_text_scores,
    cross_fit_encoding,
    fit_combination_encodings,
    fit_level_encodings,
    fit_term_log_probabilities,
)
from dmrun.learning.preprocessing.text_features import TermCounts, TfidfEncoder
from dmrun.utils.lazy_import import IMPORT_LOCK

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_matrix

# matrix:  dense and scaled, with missing-value indicators. High-cardinality features are target
#          encoded.
# sparse:  as matrix, but with a sparse column for each level or term of those features.
# columns: for trees. Numbers retain their order and missing values; categories are one-hot encoded.
# codes:   as columns, but a category is one column of level codes.
# frame:   a DataFrame of the original features.
InputFormat = Literal["matrix", "sparse", "columns", "codes", "frame"]
FeatureMatrix: TypeAlias = "np.ndarray | csr_matrix | pd.DataFrame"

# Increment this when a change alters a classifier's input. It is hashed into result ids.
VERSION = 2

_TREE_FORMATS = ("columns", "codes")
_ENCODER_OPTIONS: dict[InputFormat, tuple[MissingValueStrategy, CategoryEncoding]] = {
    "matrix": ("indicate", "frequent_levels"),
    "sparse": ("indicate", "frequent_levels"),
    "columns": ("keep", "frequent_levels"),
    "codes": ("keep", "ordinal"),
}
# The levels of a text feature are encoded, in addition to its terms, only if at least this
# fraction of the rows repeat another row's text.
MIN_REPEATED_LEVEL_FRACTION = 0.05
# A repeated combination of levels is highly informative, so it has a lower threshold.
MIN_REPEATED_COMBINATION_FRACTION = 0.02
MAX_SINGLETON_FRACTION_FOR_GROUPED_FOLDS = 0.5
# The typical number of levels of a high-cardinality feature that get an indicator column.
TYPICAL_FREQUENT_LEVEL_COUNT = MAX_ONE_HOT_LEVEL_COUNT // 4


class SparseOneHotEncoder(NamedTuple):
    """A sparse one-hot encoding of feature `feature_index`, which had `level_count` levels."""

    feature_index: int
    level_count: int

    def __call__(self, table: FeatureTable) -> "csr_matrix":
        """Encode `table` as a sparse matrix of shape (row_count, level_count + 2)."""
        with IMPORT_LOCK:
            from scipy import sparse

        column_indices = table.get_level_codes(self.feature_index, self.level_count)
        row_count = len(column_indices)
        return sparse.csr_matrix(
            (np.ones(row_count), column_indices.astype(np.int32), np.arange(row_count + 1)),
            shape=(row_count, self.level_count + EXTRA_LEVEL_COUNT),
        )


HighCardinalityEncoder = (
    SparseOneHotEncoder
    | TfidfEncoder
    | TargetEncoder
    | InteractionTargetEncoder
    | NaiveBayesTextEncoder
)


class _EncodedFeature(NamedTuple):
    """A fitted encoder for new rows, and the encoding of the preprocessor's own rows."""

    encoder: HighCardinalityEncoder
    block: FeatureMatrix


class _LevelCombinations(NamedTuple):
    """An interaction encoder with no encodings yet, and each row's index into its keys."""

    unfitted_encoder: InteractionTargetEncoder
    codes: np.ndarray


class FeatureTransformer(NamedTuple):
    """The fitted preprocessing, for new rows.

    Attributes
    ----------
    encoder : DenseEncoder or None
        The unsupervised encoder. None for the input format "frame".
    high_cardinality_encoders : tuple of HighCardinalityEncoder
        The encoders whose columns follow those of `encoder`.
    selected_column_indices : ndarray of int, optional
        The columns that remain after screening; by default, all.
    """

    encoder: DenseEncoder | None
    high_cardinality_encoders: tuple[HighCardinalityEncoder, ...] = ()
    selected_column_indices: np.ndarray | None = None

    def __call__(self, table: FeatureTable) -> FeatureMatrix:
        """Preprocess `table` in the same way as the training rows."""
        if self.encoder is None:
            return table.to_dataframe()
        X = self.concatenate_columns(
            self.encoder.transform(table),
            [encoder(table) for encoder in self.high_cardinality_encoders],
        )
        if self.selected_column_indices is None:
            return X
        return X.take(self.selected_column_indices, axis=1)

    def concatenate_columns(
        self, X_unsupervised: FeatureMatrix, encoded_blocks: list[FeatureMatrix]
    ) -> FeatureMatrix:
        """Append `encoded_blocks`, from `high_cardinality_encoders`, to `X_unsupervised`."""
        if not encoded_blocks:
            # Every feature can be constant in a sample, but models require at least one column.
            return X_unsupervised if X_unsupervised.shape[1] else np.zeros((len(X_unsupervised), 1))
        if not isinstance(encoded_blocks[0], np.ndarray):
            with IMPORT_LOCK:
                from scipy import sparse

            return sparse.hstack([X_unsupervised, *encoded_blocks], "csr")
        if self.encoder and self.encoder.scaler.method == "minmax":
            encoded_blocks = [1 / (1 + np.exp(-block)) for block in encoded_blocks]
        return np.hstack([X_unsupervised, *encoded_blocks])


class Preprocessor:
    """Run the unsupervised preprocessing of a table, and fit the supervised steps on request.

    Parameters
    ----------
    table : FeatureTable
        All the rows.
    input_format : InputFormat
        The format to produce.
    scale : ScalingMethod
        The scaling method. The formats for trees ignore it.

    Attributes
    ----------
    X_unsupervised : ndarray or DataFrame
        The columns that need no labels.
    high_cardinality_indices : list of int
        The features whose encoding is fitted to each split.
    """

    def __init__(
        self, table: FeatureTable, input_format: InputFormat, scale: ScalingMethod
    ) -> None:
        self.feature_table = table
        self.input_format = input_format
        self.encoder: DenseEncoder | None = None
        self.high_cardinality_indices: list[int] = []
        if input_format != "frame":
            self.encoder = DenseEncoder(
                table,
                "centred" if input_format in _TREE_FORMATS else scale,
                *_ENCODER_OPTIONS[input_format],
            )
            self.high_cardinality_indices = [
                index for index, feature in enumerate(table.features) if feature.is_high_cardinality
            ]
        self.X_unsupervised: FeatureMatrix = (
            self.encoder.transform(table) if self.encoder else table.to_dataframe()
        )

    @property
    def is_shared(self) -> bool:
        """Whether the output is the same for all splits, which can then reuse its distances."""
        return not self.high_cardinality_indices

    @property
    def ordinal_column_indices(self) -> list[int]:
        """The output columns that hold level codes."""
        if self.encoder is None:
            return []
        return np.flatnonzero(self.encoder.column_codes == ORDINAL_COLUMN).tolist()

    def fit(
        self, y: np.ndarray, groups: np.ndarray | None, train_mask: np.ndarray, seed: int
    ) -> tuple[FeatureTransformer, list[FeatureMatrix]]:
        """Fit the encoders of the high-cardinality features to the training rows.

        Parameters
        ----------
        y : ndarray of shape (row_count,)
            The classes.
        groups : ndarray of shape (row_count,) or None
            The groups, which the cross-fitting folds do not divide.
        train_mask : ndarray of shape (row_count,)
            The training rows.
        seed : int
            The seed of the cross-fitting folds.

        Returns
        -------
        transformer : FeatureTransformer
            The preprocessing for new rows.
        encoded_blocks : list of FeatureMatrix
            Each encoder's columns for all rows, to append to `X_unsupervised`.
        """
        if not self.high_cardinality_indices:
            return FeatureTransformer(self.encoder), []
        fold_ids = assign_inner_folds(y, groups, train_mask, seed)
        encoded_features = []
        for feature_index in self.high_cardinality_indices:
            is_text = feature_index in self._term_counts_by_feature
            if not is_text or self._has_repeated_levels(feature_index):
                encoded_features.append(self._encode_levels(feature_index, y, fold_ids))
            if is_text:
                encoded_features.append(self._encode_terms(feature_index, y, fold_ids))
        combinations = self._level_combinations
        if combinations is not None:
            singleton_fraction = np.mean(np.bincount(combinations.codes)[combinations.codes] == 1)
            if singleton_fraction > MAX_SINGLETON_FRACTION_FOR_GROUPED_FOLDS:
                # Most rows have an unseen combination even with ungrouped folds. Such folds also
                # let the remaining rows train the model on combinations that have been seen.
                fold_ids = assign_inner_folds(y, None, train_mask, seed)
            encoded_features.append(_encode_combinations(combinations, y, fold_ids))
        encoders = tuple(encoded.encoder for encoded in encoded_features)
        encoded_blocks = [encoded.block for encoded in encoded_features]
        return FeatureTransformer(self.encoder, encoders), encoded_blocks

    @cached_property
    def _term_counts_by_feature(self) -> dict[int, TermCounts]:
        return {
            feature_index: TermCounts(self.feature_table, feature_index)
            for feature_index in self.high_cardinality_indices
            if self.feature_table.features[feature_index].kind == "text"
        }

    @cached_property
    def _level_combinations(self) -> _LevelCombinations | None:
        """For tree formats, the combinations of high-cardinality levels, if enough repeat."""
        feature_indices = tuple(self.high_cardinality_indices)
        if self.input_format not in _TREE_FORMATS or len(feature_indices) < 2:
            return None
        features = self.feature_table.features
        level_counts = tuple(len(features[index].levels) for index in feature_indices)
        keys = compute_combination_keys(self.feature_table, feature_indices, level_counts)
        unique_keys, codes = np.unique(keys, return_inverse=True)
        if 1 - len(unique_keys) / len(codes) < MIN_REPEATED_COMBINATION_FRACTION:
            return None
        encoder = InteractionTargetEncoder(feature_indices, level_counts, unique_keys, np.empty(0))
        return _LevelCombinations(encoder, codes)

    def _has_repeated_levels(self, feature_index: int) -> bool:
        column = self.feature_table.values[:, feature_index]
        return 1 - len(np.unique(column)) / len(column) >= MIN_REPEATED_LEVEL_FRACTION

    def _encode_levels(
        self, feature_index: int, y: np.ndarray, fold_ids: np.ndarray
    ) -> _EncodedFeature:
        level_count = len(self.feature_table.features[feature_index].levels)
        if self.input_format == "sparse":
            encoder = SparseOneHotEncoder(feature_index, level_count)
            return _EncodedFeature(encoder, encoder(self.feature_table))
        codes = self.feature_table.get_level_codes(feature_index, level_count)
        code_count = level_count + EXTRA_LEVEL_COUNT
        class_count = y.max() + 1
        encodings, block = cross_fit_encoding(
            lambda mask: fit_level_encodings(codes[mask], y[mask], code_count, class_count),
            lambda encodings, mask: encodings[codes[mask]],
            fold_ids,
        )
        return _EncodedFeature(TargetEncoder(feature_index, encodings), block)

    def _encode_terms(
        self, feature_index: int, y: np.ndarray, fold_ids: np.ndarray
    ) -> _EncodedFeature:
        tfidf_encoder, tfidf = self._term_counts_by_feature[feature_index].fit_tfidf(fold_ids >= 0)
        if self.input_format == "sparse":
            return _EncodedFeature(tfidf_encoder, tfidf)
        class_count = y.max() + 1
        log_probabilities, block = cross_fit_encoding(
            lambda mask: fit_term_log_probabilities(tfidf[mask], y[mask], class_count),
            lambda log_probabilities, mask: compute_text_scores(log_probabilities, tfidf[mask]),
            fold_ids,
        )
        return _EncodedFeature(NaiveBayesTextEncoder(tfidf_encoder, log_probabilities), block)


def _encode_combinations(
    combinations: _LevelCombinations, y: np.ndarray, fold_ids: np.ndarray
) -> _EncodedFeature:
    unfitted_encoder, codes = combinations
    # The last code is for unseen combinations.
    code_count = len(unfitted_encoder.combination_keys) + 1
    class_count = y.max() + 1
    encodings, block = cross_fit_encoding(
        lambda mask: fit_combination_encodings(codes[mask], y[mask], code_count, class_count),
        lambda encodings, mask: encodings[codes[mask]],
        fold_ids,
    )
    return _EncodedFeature(unfitted_encoder._replace(encodings=encodings), block)


def estimate_column_count(features: tuple[Feature, ...], class_count: int) -> int:
    """Estimate the number of columns in the format "matrix" for `features` and `class_count`."""

    def estimate_width(feature: Feature) -> int:
        if feature.is_high_cardinality:
            encoder_count = 2 if feature.kind == "text" else 1
            return TYPICAL_FREQUENT_LEVEL_COUNT + class_count * encoder_count
        return len(feature.levels) if len(feature.levels) > 2 else 1

    return sum(map(estimate_width, features))
