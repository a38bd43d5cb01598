"""The rows of a problem, preprocessed with the labels of one split's training rows."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from dmrun.learning.model_selection.class_statistics import ClassStatistics
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.numerics.cost import get_or_compute
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.threads import map_parallel
from dmrun.learning.options import ClassWeighting
from dmrun.learning.preprocessing.input_formats import FeatureMatrix, FeatureTransformer

ResultT = TypeVar("ResultT")


class WeightedRows(Protocol):
    """The labels and weights that a view copies from a problem or from another view."""

    @property
    def labelled_data(self) -> LabelledData: ...
    @property
    def y(self) -> np.ndarray: ...
    @property
    def seed(self) -> int: ...
    @property
    def weighting(self) -> ClassWeighting: ...
    @property
    def class_weights(self) -> np.ndarray: ...
    @property
    def sample_weights(self) -> np.ndarray | None: ...
    @property
    def row_weights(self) -> np.ndarray: ...


class SplitView(ClassStatistics):
    """Every row of a problem, in the input format of one classifier.

    Parameters
    ----------
    source : WeightedRows
        The problem or view whose labels and weights are used. It is not retained, because a
        reference cycle would keep large arrays in memory.
    transformer : FeatureTransformer
        Preprocesses new rows in the same way as `X`.
    X_unsupervised : FeatureMatrix
        The columns that need no labels.
    encoded_blocks : list of FeatureMatrix
        The columns of each of ``transformer.high_cardinality_encoders``.
    ordinal_column_indices : list of int
        The columns of `X` that hold level codes.
    is_shared : bool
        Whether all splits use this same view.

    Attributes
    ----------
    cache : dict
        Intermediate results that several searches reuse. Except for the distances, they are small.
    """

    def __init__(
        self,
        source: WeightedRows,
        transformer: FeatureTransformer,
        X_unsupervised: FeatureMatrix,
        encoded_blocks: list[FeatureMatrix],
        *,
        ordinal_column_indices: list[int],
        is_shared: bool,
    ) -> None:
        super().__init__(source.y, source.seed, source.weighting)
        self.labelled_data = source.labelled_data
        self.class_weights = source.class_weights
        self.sample_weights = source.sample_weights
        self.row_weights = source.row_weights
        self.transformer = transformer
        self.ordinal_column_indices = ordinal_column_indices
        self.is_shared = is_shared
        self.cache: dict[Hashable, Any] = {}
        self._X_unsupervised = X_unsupervised
        self._encoded_blocks = encoded_blocks

    @property
    def X(self) -> FeatureMatrix:
        """All columns: an array, a sparse matrix or a DataFrame, depending on the input format."""
        return self.transformer.concatenate_columns(self._X_unsupervised, self._encoded_blocks)

    @property
    def source_feature_indices(self) -> np.ndarray:
        """The index of the feature from which each column of a dense `X` is derived."""
        transformer = self.transformer
        assert transformer.encoder
        encoded_indices = [
            np.full(block.shape[1], encoder.feature_index)
            for encoder, block in zip(transformer.high_cardinality_encoders, self._encoded_blocks)
        ]
        indices = np.concatenate([transformer.encoder.source_feature_indices, *encoded_indices])
        if transformer.selected_column_indices is None:
            return indices
        return indices[transformer.selected_column_indices]

    @property
    def pairwise_distances(self) -> PairwiseDistances:
        """The Euclidean distances between the rows of `X`, which are computed once."""
        return get_or_compute(self.cache, PairwiseDistances, self._compute_pairwise_distances)

    def select_features(self, feature_indices: np.ndarray) -> Self:
        """Return a new view with only the columns that are derived from `feature_indices`."""
        column_indices = np.flatnonzero(np.isin(self.source_feature_indices, feature_indices))
        ordinal_mask = np.isin(column_indices, self.ordinal_column_indices)
        return type(self)(
            self,
            self.transformer._replace(selected_column_indices=column_indices),
            self.X.take(column_indices, axis=1),
            [],
            ordinal_column_indices=np.flatnonzero(ordinal_mask).tolist(),
            is_shared=False,
        )

    def get_rows(self, row_selector: np.ndarray) -> FeatureMatrix:
        """Return the rows of `X` at `row_selector`, which holds indices or a boolean mask."""
        X = self.X
        return X.iloc[row_selector] if hasattr(X, "iloc") else X[row_selector]

    def _compute_pairwise_distances(self) -> PairwiseDistances:
        distances = PairwiseDistances(self.X)
        # The matrix is lazy, and its cost must count for every classifier that uses it.
        _ = distances.matrix
        return distances


def map_views(views: list[SplitView], function: Callable[[SplitView], ResultT]) -> list[ResultT]:
    """Apply `function` to each of `views`, or only once if all splits use the same view."""
    if views[0].is_shared:
        return [function(views[0])] * len(views)
    return map_parallel(function, views)
