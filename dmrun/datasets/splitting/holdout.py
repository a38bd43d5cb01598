"""Holdout splits. The held-out rows are used neither by the measures nor for training."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.inference_input import align_test_classes
from dmrun.learning.model_selection.labelled_data import LabelledData

# With this many test rows, the standard error of an error rate is at most 0.005.
MAX_TEST_ROW_COUNT = 10_000


def draw_holdout_mask(dataset: Dataset, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Select the rows to hold out, without dividing any group.

    Parameters
    ----------
    dataset : Dataset
        If it has times, the latest rows are selected. Otherwise the selection is random and
        stratified by class.
    fraction : float
        The approximate fraction of rows to select.
    rng : numpy.random.Generator
        The source of the random selection.

    Returns
    -------
    ndarray of bool of shape (n_samples,)
        True for the held-out rows.
    """
    groups = dataset.groups
    if dataset.times is not None:
        latest_mask = dataset.times > np.nanquantile(dataset.times, 1 - fraction)
        if groups is not None:
            latest_mask &= ~np.isin(groups, groups[~latest_mask])
        if latest_mask.any():
            return latest_mask

    if groups is None:
        groups = np.arange(len(dataset.labels))
    group_sizes = np.bincount(groups)
    group_labels = dataset.labels[np.unique(groups, return_index=True)[1]]
    shuffled_groups = rng.permutation(len(group_sizes))
    is_held_out = np.zeros(len(group_sizes), bool)
    for label in np.unique(group_labels):
        class_groups = shuffled_groups[group_labels[shuffled_groups] == label]
        sizes = group_sizes[class_groups]
        midpoint_quantiles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        # Never hold out the first group, so that every class has training rows.
        is_held_out[class_groups[1:]] = midpoint_quantiles[1:] > 1 - fraction
    return is_held_out[groups]


def split_train_test(
    dataset: Dataset, train_indices: np.ndarray, holdout_mask: np.ndarray, rng: np.random.Generator
) -> Dataset:
    """Split a dataset into training rows and a test set.

    Parameters
    ----------
    dataset : Dataset
        The dataset to split.
    train_indices : ndarray of int
        The training rows.
    holdout_mask : ndarray of bool of shape (n_samples,)
        The test rows. If `dataset` has neither groups nor times, its rows are independent, and
        all rows outside `train_indices` are test rows.
    rng : numpy.random.Generator
        The source of the sample of at most `MAX_TEST_ROW_COUNT` test rows.

    Returns
    -------
    Dataset
        The training rows, with the test rows as `test_data`.
    """
    if dataset.groups is None and dataset.times is None:
        holdout_mask = ~np.isin(np.arange(len(holdout_mask)), train_indices)
    test_indices = np.sort(rng.permutation(np.flatnonzero(holdout_mask))[:MAX_TEST_ROW_COUNT])
    training_data = dataset.build_subset(train_indices)
    return replace(training_data, test_data=build_test_set(dataset, test_indices, training_data))


def build_test_set(
    dataset: Dataset, test_indices: np.ndarray, training_data: Dataset
) -> LabelledData:
    """Return the rows of `dataset` at `test_indices`, with the class codes of `training_data`."""
    numbered_dataset = replace(dataset, test_row_numbers=dataset.source_row_numbers)
    return align_test_classes(training_data, numbered_dataset.take_rows(test_indices))
