"""Stratified folds, stratified samples and class weights."""

import numpy as np

from dmrun.learning.options import ClassWeighting

MIN_SAMPLED_ROWS_PER_CLASS = 10


def assign_stratified_folds(
    y: np.ndarray, groups: np.ndarray | None, fold_count: int, seed: int
) -> np.ndarray:
    """Assign rows to folds with similar class proportions.

    Parameters
    ----------
    y : ndarray of shape (row_count,)
        The class indices.
    groups : ndarray of shape (row_count,) or None
        Consecutive group indices. All rows of a group are assigned to one fold.
    fold_count : int
        The number of folds. It is limited to the number of rows or groups.
    seed : int
        The seed of the shuffle.

    Returns
    -------
    ndarray of shape (row_count,)
        The fold index of each row, as int32.
    """
    rng = np.random.default_rng(seed)
    if groups is not None:
        return _assign_group_folds(y, groups, fold_count, rng)
    folds = np.empty(len(y), np.int32)
    folds[_shuffle_within_classes(y, rng)] = np.arange(len(y)) % fold_count
    return folds


def _assign_group_folds(
    y: np.ndarray, groups: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign `groups` to folds greedily, by class and then in order of decreasing size."""
    group_sizes = np.bincount(groups)
    # A group is stratified by its rarest class, for which an even distribution matters most.
    group_labels = _find_rarest_class_per_group(y, groups)
    group_order = rng.permutation(len(group_sizes))
    group_order = group_order[np.lexsort((-group_sizes[group_order], group_labels[group_order]))]

    fold_count = min(fold_count, len(group_sizes))
    class_fold_sizes = np.zeros((y.max() + 1, fold_count))
    fold_sizes = np.zeros(fold_count)
    group_folds = np.empty(len(group_sizes), np.int32)
    for group in group_order:
        label = group_labels[group]
        # Select the fold with the fewest rows of this class, and break ties by total size.
        fold = np.argmin(class_fold_sizes[label] * len(y) + fold_sizes)
        group_folds[group] = fold
        class_fold_sizes[label, fold] += group_sizes[group]
        fold_sizes[fold] += group_sizes[group]
    return group_folds[groups]


def draw_stratified_sample(y: np.ndarray, sample_size: int, seed: int) -> np.ndarray:
    """Sample rows without replacement, in proportion to the class sizes.

    Parameters
    ----------
    y : ndarray of shape (row_count,)
        The class indices.
    sample_size : int
        The approximate number of rows. A rare class is oversampled to up to
        `MIN_SAMPLED_ROWS_PER_CLASS` rows.
    seed : int
        The seed of the shuffle. For one seed, a smaller sample is a subset of a larger one.

    Returns
    -------
    ndarray of int
        The sorted row indices.
    """
    class_counts = np.bincount(y)
    min_quota = min(MIN_SAMPLED_ROWS_PER_CLASS, max(1, sample_size // len(class_counts)))
    class_quotas = np.maximum(np.round(class_counts * sample_size / len(y)), min_quota)
    row_order = _shuffle_within_classes(y, np.random.default_rng(seed))
    class_offsets = np.cumsum(class_counts) - class_counts
    index_in_class = np.arange(len(y)) - np.repeat(class_offsets, class_counts)
    return np.sort(row_order[index_in_class < np.repeat(class_quotas, class_counts)])


def compute_class_weights(class_counts: np.ndarray, weighting: ClassWeighting) -> np.ndarray:
    """Compute class weights whose mean over the rows is 1.

    Parameters
    ----------
    class_counts : ndarray of shape (class_count,)
        The number of rows in each class.
    weighting : {"none", "sqrt", "balanced"}
        "balanced" weights are proportional to ``1 / class_counts``, which gives every class the
        same total weight. "sqrt" weights are proportional to ``1 / sqrt(class_counts)``.

    Returns
    -------
    ndarray of shape (class_count,)
    """
    if weighting == "none":
        return np.ones(len(class_counts))
    if weighting == "balanced":
        return class_counts.sum() / (len(class_counts) * class_counts)
    sqrt_counts = np.sqrt(class_counts)
    return class_counts.sum() / sqrt_counts.sum() / sqrt_counts


def renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Replace `codes` with consecutive int32 codes from 0, in order of first occurrence.

    The result therefore does not depend on the sort order of the original labels.
    """
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    occurrence_ranks = np.argsort(np.argsort(first_indices)).astype(np.int32)
    return occurrence_ranks[inverse]


def _shuffle_within_classes(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return row indices that are sorted by `y`, in random order within each class."""
    row_order = rng.permutation(len(y))
    return row_order[np.argsort(y[row_order], kind="stable")]


def _find_rarest_class_per_group(y: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group, the class among its rows that is least frequent in `y`."""
    classes_by_frequency = np.argsort(np.bincount(y), kind="stable")
    frequency_ranks = np.argsort(classes_by_frequency)
    min_ranks = np.full(groups.max() + 1, len(classes_by_frequency))
    np.minimum.at(min_ranks, groups, frequency_ranks[y])
    return classes_by_frequency[min_ranks]
