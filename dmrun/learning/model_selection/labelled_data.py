"""Labelled rows, with the metadata that determines how they are split."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.learning.preprocessing.feature_table import FeatureTable

# The training row indices and test row indices of each split.
PredefinedSplits = tuple[tuple[np.ndarray, np.ndarray], ...]


@dataclass(frozen=True, kw_only=True)
class LabelledData(FeatureTable):
    """A feature table with class labels. Every array has shape (row_count,).

    The splits are `predefined_splits` if there are any, else forward in `times` if it is set, and
    else random folds.

    Attributes
    ----------
    labels : ndarray of int
        Indices into `class_names`.
    class_names : tuple of str
        The name of each class.
    sample_weights : ndarray, optional
        The user's weight for each row.
    groups : ndarray of int, optional
        Consecutive group codes, starting at 0.
    times : ndarray, optional
        The time of each row, or NaN.
    has_feature_drift : bool
        Whether the distribution of the features within a class changes along `times`.
    predefined_splits : tuple of (ndarray, ndarray)
        The training row indices and test row indices of each split.
    positive_class_index : int, optional
        The positive class of AUC, average precision and F1. If None, they are macro-averaged.
    test_data : LabelledData, optional
        Rows that only score the final model. Its class names start with `class_names`.
    test_row_numbers : ndarray of int, optional
        For test data, the number of each row in its file.
    true_labels : ndarray of int, optional
        The labels to score against, if an experiment has modified `labels`.
    resampled_mask : ndarray of bool, optional
        The rows that an experiment's resampling created, which are used only for training.
    """

    labels: np.ndarray
    class_names: tuple[str, ...]
    sample_weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    has_feature_drift: bool = False
    predefined_splits: PredefinedSplits = ()
    positive_class_index: int | None = None
    test_data: "LabelledData | None" = None
    test_row_numbers: np.ndarray | None = None
    true_labels: np.ndarray | None = None
    resampled_mask: np.ndarray | None = None

    def take_rows(self, row_indices: np.ndarray) -> Self:
        """Return the rows at `row_indices`, in that order, with the same `class_names`."""

        def take_optional(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[row_indices]

        return replace(
            self,
            values=self.values[row_indices],
            labels=self.labels[row_indices],
            sample_weights=take_optional(self.sample_weights),
            groups=None if self.groups is None else renumber_codes(self.groups[row_indices]),
            times=take_optional(self.times),
            test_row_numbers=take_optional(self.test_row_numbers),
            true_labels=take_optional(self.true_labels),
            resampled_mask=take_optional(self.resampled_mask),
            predefined_splits=self._reindex_predefined_splits(row_indices),
        )

    def _reindex_predefined_splits(self, row_indices: np.ndarray) -> PredefinedSplits:
        """Restrict the splits to `row_indices`, omitting any with no training or test rows."""
        new_indices = np.full(len(self.labels), -1)
        new_indices[row_indices] = np.arange(len(row_indices))

        def reindex_rows(old_indices: np.ndarray) -> np.ndarray:
            indices = new_indices[old_indices]
            return indices[indices >= 0]

        splits = (
            (reindex_rows(train_indices), reindex_rows(test_indices))
            for train_indices, test_indices in self.predefined_splits
        )
        return tuple(split for split in splits if all(map(len, split)))


def get_default_positive_class(labels: np.ndarray, class_names: tuple[str, ...]) -> int | None:
    """Return the index of the minority class of a binary problem.

    Parameters
    ----------
    labels : ndarray of shape (row_count,)
        Indices into `class_names`.
    class_names : tuple of str
        The name of each class.

    Returns
    -------
    int or None
        None unless there are two classes. If their sizes are equal, the class whose name sorts
        last, such as "1" or "yes".
    """
    if len(class_names) != 2:
        return None
    class_counts = np.bincount(labels, minlength=2)
    if class_counts[0] == class_counts[1]:
        return int(class_names[1] > class_names[0])
    return int(class_counts.argmin())
