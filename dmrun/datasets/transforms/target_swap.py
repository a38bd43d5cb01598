"""The ``relabel`` transform, which derives a new problem by using a feature as the target."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.transforms.builtin import DatasetTooSmallError
from dmrun.learning.model_selection.labelled_data import get_default_positive_class
from dmrun.learning.preprocessing.feature_table import Feature

MIN_CLASS_ROW_COUNT = 10


def swap_target(dataset: Dataset, feature_position: int, bin_count: int) -> Dataset:
    """Swap a feature with the target.

    Parameters
    ----------
    dataset : Dataset
        The original dataset.
    feature_position : int
        The one-based position of the feature that becomes the target.
    bin_count : int
        The number of quantile bins for a numeric or date feature.

    Returns
    -------
    Dataset
        The new dataset, without the rows in which the feature is missing and without classes of
        fewer than `MIN_CLASS_ROW_COUNT` rows.

    Raises
    ------
    DatasetTooSmallError
        If the feature does not exist, or fewer than 2 classes remain.
    """
    if feature_position > len(dataset.features):
        raise DatasetTooSmallError(f"{len(dataset.features):,} features")
    feature_index = feature_position - 1
    feature = dataset.features[feature_index]
    column = dataset.values[:, feature_index]
    present_mask = ~np.isnan(column)
    filled_column = np.where(present_mask, column, 0)
    if feature.has_levels:
        labels = filled_column.astype(np.int32)
        class_names = feature.levels
    else:
        bin_edges = _compute_bin_edges(column[present_mask], bin_count)
        labels = np.searchsorted(bin_edges, filled_column).astype(np.int32)
        class_names = tuple(f"range {index + 1}" for index in range(len(bin_edges) + 1))
    class_counts = np.bincount(labels[present_mask], minlength=len(class_names))
    is_frequent = class_counts >= MIN_CLASS_ROW_COUNT
    if is_frequent.sum() < 2:
        raise DatasetTooSmallError(
            f"{is_frequent.sum()} values of {feature.name!r} with at least "
            f"{MIN_CLASS_ROW_COUNT} rows"
        )

    values = dataset.values.copy()
    values[:, feature_index] = dataset.labels
    features = list(dataset.features)
    features[feature_index] = Feature("former label", "category", dataset.class_names)
    swapped = replace(
        dataset, values=values, features=tuple(features), labels=labels, class_names=class_names
    )
    swapped = swapped.build_subset(np.flatnonzero(present_mask & is_frequent[labels]))
    positive_class_index = get_default_positive_class(swapped.labels, swapped.class_names)
    return replace(swapped, positive_class_index=positive_class_index)


def _compute_bin_edges(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the inclusive upper edges of all but the last of up to `bin_count` quantile bins."""
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) < 2:
        return distinct_values[:0]
    cumulative_fractions = counts.cumsum()[:-1] / len(values)
    quantile_levels = np.arange(1, bin_count) / bin_count
    nearest_indices = np.abs(cumulative_fractions[:, None] - quantile_levels).argmin(axis=0)
    return np.unique(distinct_values[nearest_indices])
