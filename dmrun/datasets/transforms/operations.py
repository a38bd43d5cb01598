"""The operations on rows, features and labels that `TransformConfig` combines."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.model_selection.labelled_data import LabelledData, get_default_positive_class
from dmrun.learning.preprocessing.feature_table import Feature

MIN_CLASS_ROW_COUNT = 2

LabelledDataT = TypeVar("LabelledDataT", bound=LabelledData)


def limit_class_counts(class_counts: np.ndarray, row_limit: int | None) -> np.ndarray:
    """Scale class counts down proportionally.

    Parameters
    ----------
    class_counts : ndarray of shape (n_classes,)
        The available rows of each class.
    row_limit : int or None
        The maximum total, or None for no limit.

    Returns
    -------
    ndarray of shape (n_classes,)
        Counts that never decrease as `row_limit` grows. The first `MIN_CLASS_ROW_COUNT` rows of
        every class are allocated before all others.
    """
    priorities = []
    for count in class_counts:
        ranks = np.arange(count)
        priorities.append(np.where(ranks < MIN_CLASS_ROW_COUNT, 0, (ranks + 0.5) / count))
    selected_indices = np.argsort(np.concatenate(priorities), kind="stable")[:row_limit]
    labels = np.repeat(np.arange(len(class_counts)), class_counts)
    return np.bincount(labels[selected_indices], minlength=len(class_counts))


def draw_class_sample(
    labels: np.ndarray, class_counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the sorted indices of a random sample of `labels` that has `class_counts`."""
    shuffled_indices = rng.permutation(len(labels))
    shuffled_labels = labels[shuffled_indices]
    class_samples = [
        shuffled_indices[shuffled_labels == label][:count]
        for label, count in enumerate(class_counts)
    ]
    return np.sort(np.concatenate(class_samples))


def subsample_classes(
    dataset: Dataset, class_counts: np.ndarray, rng: np.random.Generator
) -> Dataset:
    """Sample `class_counts` training rows, and drop the test rows of classes with a count of 0."""
    if class_counts.sum() == len(dataset.labels):
        return dataset
    sample = dataset.build_subset(draw_class_sample(dataset.labels, class_counts, rng))
    if len(sample.class_names) == 2 and sample.positive_class_index is None:
        positive_class_index = get_default_positive_class(sample.labels, sample.class_names)
        sample = replace(sample, positive_class_index=positive_class_index)
    test_data = dataset.test_data
    if test_data is None:
        return sample

    old_names = test_data.class_names
    dropped_names = set(dataset.class_names) - set(sample.class_names)
    retained_mask = [old_names[label] not in dropped_names for label in test_data.labels]
    test_data = test_data.take_rows(np.flatnonzero(retained_mask))
    new_names = (*sample.class_names, *old_names[len(dataset.class_names) :])
    labels = np.array([new_names.index(old_names[label]) for label in test_data.labels], np.int32)
    test_data = replace(
        test_data,
        labels=labels,
        class_names=new_names,
        positive_class_index=sample.positive_class_index,
    )
    return replace(sample, test_data=test_data)


def repeat_rows(dataset: Dataset, copy_count: int) -> Dataset:
    """Repeat each training row `copy_count` times, with all its copies in one group."""
    row_indices = np.repeat(np.arange(len(dataset.labels)), copy_count)
    groups = row_indices if dataset.groups is None else dataset.groups[row_indices]
    return replace(dataset.take_rows(row_indices), groups=groups, test_data=dataset.test_data)


def select_features(data: LabelledDataT, feature_indices: np.ndarray) -> LabelledDataT:
    """Keep the features at `feature_indices`, in `data` and in its test set."""
    return replace(
        data,
        values=data.values[:, feature_indices],
        features=tuple(data.features[index] for index in feature_indices),
        test_data=data.test_data and select_features(data.test_data, feature_indices),
    )


def compute_feature_scales(data: LabelledData) -> np.ndarray:
    """Return the standard deviation of each feature of `data`, with 0 for categories and text."""
    standard_deviations = np.ma.masked_invalid(data.values).std(axis=0).filled(0)
    return standard_deviations * [not feature.has_levels for feature in data.features]


def add_input_noise(
    data: LabelledDataT, rng: np.random.Generator, noise_scales: np.ndarray
) -> LabelledDataT:
    """Add Gaussian noise whose standard deviation for each feature is in `noise_scales`."""
    noise = rng.standard_normal(data.values.shape)
    return replace(data, values=data.values + noise_scales * noise)


def add_nuisance_features(
    data: LabelledDataT, rng: np.random.Generator, feature_count: int
) -> LabelledDataT:
    """Append `feature_count` standard normal features to `data`."""
    # Draw feature by feature, so that a larger feature_count extends a smaller one.
    noise = rng.standard_normal((feature_count, len(data.values))).T
    features = tuple(Feature(f"nuisance {index + 1}", "number") for index in range(feature_count))
    return replace(data, values=np.hstack([data.values, noise]), features=data.features + features)


def add_missing_values(
    data: LabelledDataT, rng: np.random.Generator, fraction: float
) -> LabelledDataT:
    """Replace a random `fraction` of the cells of `data` with NaN."""
    cell_ranks = rng.permutation(data.values.size).reshape(data.values.shape)
    missing_mask = cell_ranks < round(fraction * cell_ranks.size)
    return replace(data, values=np.where(missing_mask, np.nan, data.values))


def flip_labels(
    y: np.ndarray, fraction: float, rng: np.random.Generator, class_count: int | None = None
) -> np.ndarray:
    """Change random labels to another class, chosen uniformly.

    Parameters
    ----------
    y : ndarray of shape (n_samples,)
        The class codes.
    fraction : float
        The fraction of labels to change. One row of each class is never changed, so that no
        class becomes empty.
    rng : numpy.random.Generator
        The source of the rows and of their new classes.
    class_count : int, optional
        The number of classes. By default, ``y.max() + 1``.

    Returns
    -------
    ndarray of shape (n_samples,)
        The noisy labels.
    """
    class_count = class_count or y.max() + 1
    shuffled_indices = rng.permutation(len(y))
    offsets = rng.integers(1, class_count, len(y))
    protected_positions = np.unique(y[shuffled_indices], return_index=True)[1]
    flipped_indices = np.delete(shuffled_indices, protected_positions)[: round(fraction * len(y))]
    noisy_labels = y.copy()
    noisy_labels[flipped_indices] = (y[flipped_indices] + offsets[flipped_indices]) % class_count
    return noisy_labels
