"""Splitting of rows into training rows and test rows."""

import warnings
from copy import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dmrun.learning.model_selection.labelled_data import LabelledData, PredefinedSplits
from dmrun.learning.numerics.sampling import assign_stratified_folds, renumber_codes
from dmrun.learning.options import MAX_SPLIT_COUNT
from dmrun.learning.preprocessing.class_labels import encode_in_sorted_order
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option

SplitterT = TypeVar("SplitterT")

# Increment this when a change alters a classifier's splits. It is hashed into result ids.
VERSION = 3

# A class with this fraction of the largest class's rows may be the largest in the population.
NEAR_MAJORITY_RATIO = 0.6
# No forward split tests a row in this earliest fraction of the rows.
MIN_FORWARD_CUTOFF_FRACTION = 0.5
# A forward split does not train on this fraction of the rows, just before its cutoff.
FORWARD_GAP_FRACTION = 0.1
TIME_BLOCK_COUNT = 12


class Split(NamedTuple):
    """A boolean mask of the training rows, and the indices of the test rows."""

    train_mask: np.ndarray
    test_indices: np.ndarray


def build_splits(
    labelled_data: LabelledData, split_count: int, seed: int, *, stratify_all_classes: bool
) -> list[Split]:
    """Build the predefined splits, forward splits or random folds of a dataset.

    Parameters
    ----------
    labelled_data : LabelledData
        The rows to split.
    split_count : int
        The maximum number of forward splits or folds.
    seed : int
        The seed of the random folds.
    stratify_all_classes : bool
        Whether random folds preserve the proportion of every class. Otherwise the classes that
        are nearly the largest form one stratum.

    Returns
    -------
    list of Split
    """
    y = labelled_data.labels
    if labelled_data.predefined_splits:
        return [
            Split(np.bincount(train_indices, minlength=len(y)) > 0, test_indices)
            for train_indices, test_indices in labelled_data.predefined_splits
        ]
    if labelled_data.times is not None:
        return build_forward_splits(labelled_data.times, labelled_data.groups, split_count)
    strata = y if stratify_all_classes else _merge_near_majority_classes(y)
    fold_ids = assign_stratified_folds(strata, labelled_data.groups, split_count, seed)
    return [
        Split(fold_ids != fold_id, np.flatnonzero(fold_ids == fold_id))
        for fold_id in range(fold_ids.max() + 1)
    ]


def _merge_near_majority_classes(y: np.ndarray) -> np.ndarray:
    """Return `y` with the largest class and those of similar size merged into one stratum.

    Which of those classes is largest depends on sampling noise. Stratifying would replicate that
    noise in every fold, and reward a classifier that favours the largest: on 60 random labels,
    the majority baseline would have an error of 0.45. Classes of equal size are assumed to be
    balanced by design, and are not merged.
    """
    class_counts = np.bincount(y)
    near_majority_mask = class_counts >= NEAR_MAJORITY_RATIO * class_counts.max()
    if np.ptp(class_counts[near_majority_mask]) <= 1:
        return y
    merged_labels = np.where(near_majority_mask[y], -1, y)
    return np.unique(merged_labels, return_inverse=True)[1]


def build_forward_splits(
    times: np.ndarray, groups: np.ndarray | None, split_count: int
) -> list[Split]:
    """Build splits that train on the rows before a cutoff time and test on all later rows.

    The final model's training rows are on average older, relative to the rows that it predicts,
    than those of a split. So each split tests all later rows, and has a gap before its cutoff.

    Parameters
    ----------
    times : ndarray of shape (row_count,)
        The time of each row. A row whose time is NaN is in no split.
    groups : ndarray of shape (row_count,) or None
        The group of each row. A group with training rows is excluded from the test rows.
    split_count : int
        The maximum number of splits.

    Returns
    -------
    list of Split
        Empty if no cutoff leaves both training rows and test rows.
    """
    sorted_times = np.sort(times[~np.isnan(times)])
    if not len(sorted_times) or sorted_times[-1] == sorted_times[0]:
        return []
    earliest_cutoff = sorted_times[sorted_times > sorted_times[0]][0]
    cutoff_fractions = np.linspace(MIN_FORWARD_CUTOFF_FRACTION, 1, split_count, endpoint=False)
    cutoff_indices = (cutoff_fractions * len(sorted_times)).astype(int)
    cutoffs = np.unique(np.maximum(sorted_times[cutoff_indices], earliest_cutoff))
    gap_row_count = int(FORWARD_GAP_FRACTION * len(sorted_times))
    splits = []
    for cutoff in cutoffs:
        last_train_index = max(int(np.searchsorted(sorted_times, cutoff)) - gap_row_count - 1, 0)
        train_mask = times <= sorted_times[last_train_index]
        test_mask = times >= cutoff
        if groups is not None:
            test_mask &= ~np.isin(groups, groups[train_mask])
        if test_mask.any():
            splits.append(Split(train_mask, np.flatnonzero(test_mask)))
    return splits


def get_fold_ids(splits: list[Split]) -> np.ndarray | None:
    """Return the fold of each row if `splits` are a k-fold partition, and otherwise None."""
    fold_ids = np.full(len(splits[0].train_mask), -1, np.int32)
    for fold_id, (train_mask, test_indices) in enumerate(splits):
        uses_all_rows = train_mask.sum() + len(test_indices) == len(fold_ids)
        if not uses_all_rows or (fold_ids[test_indices] >= 0).any():
            return None
        fold_ids[test_indices] = fold_id
    return fold_ids if fold_ids.min() >= 0 else None


def get_dependence_groups(labelled_data: LabelledData) -> np.ndarray | None:
    """Return a code for each row, equal for rows whose errors are likely to be correlated.

    Parameters
    ----------
    labelled_data : LabelledData
        The rows.

    Returns
    -------
    ndarray of shape (row_count,) or None
        The groups if there are any, else time windows if there are times, and else None.
    """
    times = labelled_data.times
    if times is None or labelled_data.groups is not None:
        return labelled_data.groups
    time_ranks = np.searchsorted(np.sort(times), times)
    return renumber_codes(time_ranks * TIME_BLOCK_COUNT // len(times))


def seed_splitter(splitter: SplitterT, seed: int) -> SplitterT:
    """Return `splitter`, or a copy with `seed` if its ``random_state`` is None."""
    if getattr(splitter, "random_state", 0) is not None:
        return splitter
    seeded_splitter: Any = copy(splitter)
    seeded_splitter.random_state = seed % 2**32
    return seeded_splitter


def collect_predefined_splits(splitter: Any, labelled_data: LabelledData) -> PredefinedSplits:
    """Collect and validate the user's splits.

    Parameters
    ----------
    splitter : scikit-learn splitter, or iterable of (array-like, array-like)
        The source of the splits. A pair holds row indices or boolean masks.
    labelled_data : LabelledData
        The rows to pass to ``splitter.split``.

    Returns
    -------
    tuple of (ndarray, ndarray)
        The sorted training row indices and test row indices of each split.

    Raises
    ------
    InputError
        If the splitter fails, or yields no split, too many splits or an invalid split.
    """
    option = format_option("folds")
    try:
        splits = _run_splitter(splitter, labelled_data)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot build splits from {option} ({error}). Pass an integer, a scikit-learn "
            "splitter, or pairs of training and test row indices."
        ) from error
    if not splits:
        raise InputError(f"{option} yields 0 splits. Pass at least 1.")
    for split_number, (train_indices, test_indices) in enumerate(splits, 1):
        overlap = np.intersect1d(train_indices, test_indices)
        if len(overlap):
            raise InputError(
                f"split {split_number} of {option} has row index {overlap[0]} in both its "
                "training rows and its test rows. They must be disjoint."
            )
    return splits


def _run_splitter(splitter: Any, labelled_data: LabelledData) -> PredefinedSplits:
    """Convert the output of `splitter` to indices, stopping after `MAX_SPLIT_COUNT` splits."""
    row_pairs = splitter
    if hasattr(splitter, "split"):
        y = encode_in_sorted_order(labelled_data.labels, labelled_data.class_names)
        row_pairs = splitter.split(labelled_data.values, y, labelled_data.groups)
    splits = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        for train_rows, test_rows in row_pairs:
            splits.append((_convert_to_indices(train_rows), _convert_to_indices(test_rows)))
            if len(splits) > MAX_SPLIT_COUNT:
                raise ValueError(f"the number of splits exceeds the limit of {MAX_SPLIT_COUNT:,}")
    return tuple(splits)


def _convert_to_indices(rows: ArrayLike) -> np.ndarray:
    """Convert `rows`, a boolean mask or indices, to sorted unique indices."""
    indices = np.asarray(rows)
    if indices.dtype == bool:
        indices = np.flatnonzero(indices)
    if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu" or indices.min() < 0:
        raise ValueError(
            "training and test indices must be non-empty 1-D arrays of non-negative integers"
        )
    return np.unique(indices)
