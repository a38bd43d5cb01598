"""The input of a measure: one dataset, with a cache for shared intermediate results."""

import functools
import itertools
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np

from dmrun.datasets.encoded_dataset import EncodedDataset
from dmrun.learning.model_selection.class_statistics import ClassStatistics
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.sampling import assign_stratified_folds
from dmrun.learning.options import DEFAULT_FOLD_COUNT, ClassWeighting, DistanceMetric

CachedFunction = TypeVar("CachedFunction", bound=Callable[..., Any])

# The number of pairs of 50 classes.
MAX_CLASS_PAIR_COUNT = 1225
# Result ids include VERSION. Increment it when the measures' feature matrix or folds change.
VERSION = 1


class MeasureContext(ClassStatistics):
    """A dataset and its lazily computed intermediate results.

    Parameters
    ----------
    dataset : EncodedDataset
        The encoded and scaled rows.
    seed : int, default=0
        The seed for folds, samples and interpolated points.
    distance : {"euclidean", "gower"}, optional
        The distance metric for all measures. By default, each uses that of its publication.
    weighting : {"none", "balanced", "sqrt"}, default="none"
        The class weights in cross-validated errors.

    Attributes
    ----------
    X : ndarray of shape (row_count, column_count)
        The feature matrix of `dataset`.
    result_cache : dict
        The results of the functions that are decorated with `cache_in_context`.
    """

    def __init__(
        self,
        dataset: EncodedDataset,
        *,
        seed: int = 0,
        distance: DistanceMetric | None = None,
        weighting: ClassWeighting = "none",
    ) -> None:
        super().__init__(dataset.y, seed, weighting)
        self.dataset = dataset
        self.X = dataset.X
        self.distance = distance
        self.result_cache: dict[tuple[Hashable, ...], object] = {}

    @cached_property
    def X_by_class(self) -> list[np.ndarray]:
        """The rows of ``X``, as one matrix per class."""
        return self.split_by_class(self.X)

    @cached_property
    def row_indices_by_class(self) -> list[np.ndarray]:
        """The row indices of each class, in ascending order."""
        sorted_indices = np.argsort(self.y, kind="stable")
        return np.split(sorted_indices, np.cumsum(self.class_counts)[:-1])

    @cached_property
    def class_pairs(self) -> list[tuple[int, int]]:
        """All pairs of class indices, or a seeded sample of `MAX_CLASS_PAIR_COUNT` pairs."""
        pairs = list(itertools.combinations(range(self.class_count), 2))
        if len(pairs) <= MAX_CLASS_PAIR_COUNT:
            return pairs
        sampled_indices = self.create_rng().permutation(len(pairs))[:MAX_CLASS_PAIR_COUNT]
        return [pairs[index] for index in np.sort(sampled_indices)]

    @cached_property
    def fold_ids(self) -> np.ndarray:
        """The stratified cross-validation fold of each row. No group spans two folds."""
        return assign_stratified_folds(self.y, self.dataset.groups, DEFAULT_FOLD_COUNT, self.seed)

    def split_by_class(self, values: np.ndarray) -> list[np.ndarray]:
        """Split `values`, which has one entry per row, into one array per class."""
        return [values[row_indices] for row_indices in self.row_indices_by_class]

    def get_pair_indices_and_signs(self, pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices of the classes in `pair`, and signs: +1 for the first, else -1."""
        row_indices = np.concatenate([self.row_indices_by_class[label] for label in pair])
        signs = np.where(self.y[row_indices] == pair[0], 1.0, -1.0)
        return row_indices, signs

    def get_pairwise_distances(
        self, default_metric: DistanceMetric = "euclidean"
    ) -> PairwiseDistances:
        """Return the cached distances under ``self.distance`` if set, else `default_metric`."""
        return _get_pairwise_distances(self, self.distance or default_metric)

    def _select_rows(self, row_indices: np.ndarray) -> Self:
        return type(self)(
            self.dataset.select_rows(row_indices),
            seed=self.seed,
            distance=self.distance,
            weighting=self.weighting,
        )


def cache_in_context(function: CachedFunction) -> CachedFunction:
    """Cache a function's results in the `MeasureContext` that is its first argument.

    Parameters
    ----------
    function : callable
        Any other arguments must be positional and hashable.

    Returns
    -------
    callable
        A function with the same signature. Callers must not modify its results.
    """

    @functools.wraps(function)
    def get_cached_result(context: MeasureContext, *args: Hashable) -> object:
        key = (function, *args)
        if key not in context.result_cache:
            context.result_cache[key] = function(context, *args)
        return context.result_cache[key]

    return cast(CachedFunction, get_cached_result)


@cache_in_context
def _get_pairwise_distances(context: MeasureContext, metric: DistanceMetric) -> PairwiseDistances:
    if metric == "euclidean":
        return PairwiseDistances(context.X)
    # Gower distance scales each feature to a range of 1. Two different levels of a category differ
    # in two indicator columns, so each indicator has half the weight.
    ranges = np.ptp(context.X, axis=0) * np.where(context.dataset.is_indicator, 2, 1)
    return PairwiseDistances(context.X / np.where(ranges > 0, ranges, 1), is_manhattan=True)
