"""The base class of labelled rows, for both measures and classifiers."""

from typing import Self

import numpy as np

from dmrun.learning.numerics.sampling import compute_class_weights, draw_stratified_sample
from dmrun.learning.options import ClassWeighting


class ClassStatistics:
    """The class counts and class weights of labelled rows, with seeded subsampling.

    Parameters
    ----------
    y : ndarray of shape (row_count,)
        The class index of each row.
    seed : int
        The seed of `create_rng` and `subsample_rows`.
    weighting : ClassWeighting
        The method by which `class_weights` is computed.
    sample_weights : ndarray of shape (row_count,), optional
        The contribution of each row to the size of its class in `class_weights`; by default, 1.

    Attributes
    ----------
    row_count, class_count : int
        The numbers of rows and classes.
    class_counts, class_weights : ndarray of shape (class_count,)
        The number of rows and the weight of each class.
    """

    def __init__(
        self,
        y: np.ndarray,
        seed: int,
        weighting: ClassWeighting,
        sample_weights: np.ndarray | None = None,
    ) -> None:
        self.y = y
        self.seed = seed
        self.weighting = weighting
        self.row_count = len(y)
        self.class_counts = np.bincount(y)
        self.class_count = len(self.class_counts)
        self.class_weights = compute_class_weights(np.bincount(y, sample_weights), weighting)
        self._subsample_cache: dict[int, Self] = {}

    def create_rng(self, *stream_keys: int) -> np.random.Generator:
        """Create a generator from `seed` and `stream_keys`, independent of all earlier draws."""
        return np.random.default_rng([self.seed, *stream_keys] if stream_keys else self.seed)

    def subsample_rows(self, max_rows: int | None) -> Self:
        """Return `self`, or a cached stratified sample if it has more than `max_rows` rows."""
        if max_rows is None or self.row_count <= max_rows:
            return self
        if max_rows not in self._subsample_cache:
            row_indices = draw_stratified_sample(self.y, max_rows, self.seed)
            self._subsample_cache[max_rows] = self._select_rows(row_indices)
        return self._subsample_cache[max_rows]

    def _select_rows(self, row_indices: np.ndarray) -> Self:
        """Return an instance of the same type that has only the rows at `row_indices`."""
        raise NotImplementedError
