"""What all classifiers use for one dataset: its splits, weights and preprocessed rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Final, Self, TypeVar

import numpy as np

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.class_statistics import ClassStatistics
from dmrun.learning.model_selection.held_out_rows import HeldOutRows
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.split_layout import SplitLayout, sort_and_split_rows
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.splits import get_fold_ids
from dmrun.learning.numerics.cost import CacheEntry, get_or_compute
from dmrun.learning.numerics.sampling import draw_stratified_sample
from dmrun.learning.numerics.threads import map_parallel
from dmrun.learning.options import EvaluationOptions, ScalingMethod
from dmrun.learning.preprocessing.input_formats import InputFormat, Preprocessor
from dmrun.learning.preprocessing.screening import rank_features

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class _PreprocessingCache:
    """Results that depend on the feature values. `feature_rankings` is keyed by training mask."""

    preprocessors: dict[InputFormat, Preprocessor] = field(default_factory=dict)
    split_views: dict[InputFormat, CacheEntry[list[SplitView]]] = field(default_factory=dict)
    final_views: dict[InputFormat, SplitView] = field(default_factory=dict)
    feature_rankings: dict[bytes, CacheEntry[np.ndarray]] = field(default_factory=dict)


class CrossValidationProblem(ClassStatistics):
    """A dataset with its splits. Only its private caches change after construction.

    The rows are sorted by class, so that each class is one slice of a kernel matrix.

    Parameters
    ----------
    labelled_data : LabelledData
        The rows.
    options : EvaluationOptions
        The user's options.
    layout : SplitLayout, optional
        Existing splits to reuse, in which case `labelled_data` must already be sorted by class.

    Attributes
    ----------
    labelled_data : LabelledData
        The sorted rows.
    options : EvaluationOptions
        The options, with the fold count resolved.
    metric : Metric
        The metric to optimize.
    input_indices : ndarray of shape (row_count,)
        The index of each row in the original dataset.
    splits : list of Split
        The splits of the sorted rows.
    held_out : HeldOutRows
        The test rows of all splits.
    bootstrap : BlockBootstrap
        The bootstrap samples of the original dataset.
    sample_weights : ndarray of shape (row_count,) or None
        The user's weights, normalized to a mean of 1.
    row_weights : ndarray of shape (row_count,)
        The weights in training: the class weights times `sample_weights`.
    """

    def __init__(
        self,
        labelled_data: LabelledData,
        options: EvaluationOptions,
        layout: SplitLayout | None = None,
    ) -> None:
        options = replace(options, folds=options.get_fold_count(*labelled_data.values.shape))
        if layout is None:
            labelled_data, layout = sort_and_split_rows(labelled_data, options)
        self.labelled_data: Final = labelled_data
        self.options: Final = options
        self.metric: Final = METRICS[options.metric]
        self.input_indices: Final = layout.input_indices
        self.splits: Final = layout.splits
        self.held_out: Final = layout.held_out
        self.bootstrap: Final = layout.held_out.bootstrap
        self._layout: Final = layout
        self._cache: Final = _PreprocessingCache()

        user_weights = labelled_data.sample_weights
        sample_weights = None if user_weights is None else user_weights / user_weights.mean()
        super().__init__(
            labelled_data.labels.astype(np.int32),
            options.seed,
            options.weighting or self.metric.training_weighting,
            _compute_class_size_weights(labelled_data, sample_weights),
        )
        row_weights = self.class_weights[self.y]
        if sample_weights is not None:
            row_weights = row_weights * sample_weights
        self.sample_weights: Final = sample_weights
        self.row_weights: Final = row_weights

    @property
    def original_row_count(self) -> int:
        """The number of rows, excluding those that resampling created."""
        resampled_mask = self.labelled_data.resampled_mask
        return self.row_count if resampled_mask is None else int((~resampled_mask).sum())

    @cached_property
    def fold_ids(self) -> np.ndarray | None:
        """The fold of each row if the splits are a partition, which allows faster searches."""
        return get_fold_ids(self.splits)

    def build_held_out_rows(self, test_indices_by_split: list[np.ndarray]) -> HeldOutRows:
        """Build held-out rows for `test_indices_by_split`, with this problem's bootstrap."""
        block_ids = self.bootstrap.block_ids[self.input_indices]
        return HeldOutRows(self.labelled_data, test_indices_by_split, block_ids, self.bootstrap)

    def replace_values(self, values: np.ndarray, scale: ScalingMethod | None) -> Self:
        """Return a problem with the same labels and splits, but with `values` and `scale`."""
        labelled_data = replace(self.labelled_data, values=values)
        return type(self)(labelled_data, replace(self.options, scale=scale), self._layout)

    def subsample_preserving_splits(self, max_rows: int) -> tuple[Self, np.ndarray]:
        """Draw a stratified sample in which each row has the same role in each split.

        Parameters
        ----------
        max_rows : int
            The approximate size of the sample.

        Returns
        -------
        subsample : CrossValidationProblem
            The sample, or `self` if it has at most `max_rows` rows.
        held_out_mask : ndarray of shape (held_out_count,)
            The rows of ``self.held_out`` that are also in ``subsample.held_out``.
        """
        if self.row_count <= max_rows:
            return self, np.ones(len(self.held_out.row_indices), bool)
        row_indices = draw_stratified_sample(self.y, max_rows, self.seed)
        predefined_splits = tuple(
            (np.flatnonzero(train_mask), test_indices) for train_mask, test_indices in self.splits
        )
        labelled_data = replace(self.labelled_data, predefined_splits=predefined_splits)
        sample_mask = np.isin(np.arange(self.row_count), row_indices)
        # A split with no sampled training row is omitted, with all its test rows.
        held_out_masks = [
            sample_mask[test_indices] & sample_mask[train_mask].any()
            for train_mask, test_indices in self.splits
        ]
        return self._build_subproblem(labelled_data, row_indices), np.concatenate(held_out_masks)

    def get_split_views(
        self, input_format: InputFormat, max_features: int | None = None
    ) -> list[SplitView]:
        """Return the preprocessed rows for each split.

        Parameters
        ----------
        input_format : InputFormat
            The format of the views.
        max_features : int, optional
            The number of features to select, in each split by its own training rows.

        Returns
        -------
        list of SplitView
            If preprocessing needs no labels, all items are the same object.
        """
        build_views = partial(self._build_split_views, input_format)
        views = get_or_compute(self._cache.split_views, input_format, build_views)
        if max_features is None:
            return views
        matrix_views = self.get_split_views("matrix")
        return [
            view.select_features(self._rank_features(split.train_mask, matrix_view)[:max_features])
            for view, split, matrix_view in zip(views, self.splits, matrix_views)
        ]

    def get_final_view(
        self, input_format: InputFormat, max_features: int | None = None
    ) -> SplitView:
        """Return the result of `get_view` for a model that is trained on all rows."""
        return self.get_view(np.ones(self.row_count, bool), input_format, max_features)

    def get_view(
        self, train_mask: np.ndarray, input_format: InputFormat, max_features: int | None = None
    ) -> SplitView:
        """Return all rows, preprocessed with the labels of the training rows only.

        Parameters
        ----------
        train_mask : ndarray of shape (row_count,)
            The training rows.
        input_format : InputFormat
            The format of the view.
        max_features : int, optional
            The number of features to select, by the training rows.

        Returns
        -------
        SplitView
        """
        split_views = self._cache.split_views.get(input_format)
        if split_views and split_views.value[0].is_shared:
            view = split_views.value[0]
        elif not train_mask.all():
            view = self.build_view(input_format, train_mask)
        else:
            if input_format not in self._cache.final_views:
                self._cache.final_views[input_format] = self.build_view(input_format, train_mask)
            view = self._cache.final_views[input_format]
        if max_features is None:
            return view
        matrix_view = view if input_format == "matrix" else self.get_view(train_mask, "matrix")
        return view.select_features(self._rank_features(train_mask, matrix_view)[:max_features])

    def build_view(self, input_format: InputFormat, train_mask: np.ndarray) -> SplitView:
        """Build an uncached view in `input_format`, with the labels of the rows in `train_mask`."""
        if input_format not in self._cache.preprocessors:
            self._cache.preprocessors[input_format] = Preprocessor(
                self.labelled_data, input_format, self.options.classifier_scale
            )
        preprocessor = self._cache.preprocessors[input_format]
        transformer, encoded_blocks = preprocessor.fit(
            self.y, self.labelled_data.groups, train_mask, self.seed
        )
        return SplitView(
            self,
            transformer,
            preprocessor.X_unsupervised,
            encoded_blocks,
            ordinal_column_indices=preprocessor.ordinal_column_indices,
            is_shared=preprocessor.is_shared,
        )

    def map_training(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> list[ResultT]:
        """Apply `function`, which trains on this problem, to each of `items`.

        The calls run in parallel unless a feature has high cardinality. Such features are encoded
        by scikit-learn, which sets warning filters that are global to all threads.
        """
        if any(feature.is_high_cardinality for feature in self.labelled_data.features):
            return [function(item) for item in items]
        return map_parallel(function, items)

    def _build_split_views(self, input_format: InputFormat) -> list[SplitView]:
        first_view = self.build_view(input_format, self.splits[0].train_mask)
        if first_view.is_shared:
            return [first_view] * len(self.splits)
        other_views = [self.build_view(input_format, split.train_mask) for split in self.splits[1:]]
        return [first_view, *other_views]

    def _rank_features(self, train_mask: np.ndarray, matrix_view: SplitView) -> np.ndarray:
        """Return the feature indices by descending relevance in the rows of `train_mask`."""

        def compute_ranking() -> np.ndarray:
            return rank_features(
                matrix_view.X[train_mask], matrix_view.source_feature_indices, self.y[train_mask]
            )

        return get_or_compute(self._cache.feature_rankings, train_mask.tobytes(), compute_ranking)

    def _select_rows(self, row_indices: np.ndarray) -> Self:
        return self._build_subproblem(self.labelled_data, row_indices)

    def _build_subproblem(self, labelled_data: LabelledData, row_indices: np.ndarray) -> Self:
        """Build a problem from `labelled_data` at `row_indices`, with this problem's bootstrap."""
        sorted_data, layout = sort_and_split_rows(
            labelled_data.take_rows(row_indices),
            self.options,
            input_indices=self.input_indices[row_indices],
            bootstrap=self.bootstrap,
        )
        return type(self)(sorted_data, self.options, layout)


def _compute_class_size_weights(
    labelled_data: LabelledData, sample_weights: np.ndarray | None
) -> np.ndarray | None:
    """Return the contribution of each row to the size of its class, or None for 1.

    Resampling creates rows for a single split, so each row then counts once for each split that
    trains on it.
    """
    if labelled_data.resampled_mask is None:
        return sample_weights
    train_indices = np.concatenate([indices for indices, _ in labelled_data.predefined_splits])
    train_counts = np.bincount(train_indices, minlength=len(labelled_data.labels)) + 1e-9
    return train_counts if sample_weights is None else train_counts * sample_weights
