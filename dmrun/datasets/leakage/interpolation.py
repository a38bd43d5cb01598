"""Detection of classes that were oversampled by interpolation, as SMOTE and ADASYN do.

An interpolated row is unlike a new row, and leaks both of its endpoints. Those form one connected
graph, so no grouping separates them.
"""

from dataclasses import replace

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import find_continuous_features
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

MIN_CLASS_ROW_COUNT = 12
SCREENING_ROW_COUNT = 40
MIN_INTERPOLATED_ROW_COUNT = 5
NEIGHBOUR_COUNT = 32
# A larger class is searched in partitions of this size, until fewer rows remain.
MAX_PARTITION_ROW_COUNT = 20_000
QUERY_BATCH_SIZE = 200
# An endpoint differs from the row by this many rounding steps, in at least two features.
MIN_ENDPOINT_STEP_COUNT = 6
# If fewer of the neighbours are that far, the values are too coarse to show interpolation.
MIN_ENDPOINT_FRACTION = 0.75
# By chance, in d dimensions, this factor on the tolerance multiplies the number of matches by its
# power d - 1. Interpolated rows match exactly, so their number barely increases.
CONTROL_TOLERANCE_FACTOR = 3
MAX_CONTROL_ROW_RATIO = 1.3
# Interpolation gives segments in many directions. Proportional features give parallel ones.
MIN_PARALLEL_COSINE = 0.995
MAX_PARALLEL_FRACTION = 0.2
# An oversampled class has this many times more rows on segments than the largest other class.
MIN_REFERENCE_RATIO = 4
# The relative precision of a value that is written with six significant digits.
MIN_RELATIVE_STEP = 1e-5


def find_interpolated_rows(dataset: Dataset) -> np.ndarray:
    """Find the rows that lie on a segment between two other rows of their class.

    Parameters
    ----------
    dataset : Dataset

    Returns
    -------
    ndarray of bool of shape (n_samples,)
        True only in classes with far more such rows than chance explains. Another class of
        a similar size must have far fewer, since otherwise the features themselves are collinear.
    """
    interpolated_mask = np.zeros(len(dataset.labels), bool)
    feature_indices = find_continuous_features(dataset)
    X_sample = dataset.values[
        :: len(dataset.labels) // MAX_PARTITION_ROW_COUNT + 1, feature_indices
    ]
    complete_mask = ~np.isnan(X_sample).any(axis=0)
    if complete_mask.sum() < 2:
        return interpolated_mask
    steps = _estimate_rounding_steps(X_sample[:, complete_mask])
    centre = X_sample[:, complete_mask].mean(axis=0)

    def convert_to_steps(row_indices: np.ndarray) -> np.ndarray:
        X = dataset.values[np.ix_(row_indices, np.array(feature_indices)[complete_mask])]
        return np.nan_to_num((X - centre) / steps)

    class_counts = np.bincount(dataset.labels)
    indices_by_class = np.split(
        np.argsort(dataset.labels, kind="stable"), class_counts.cumsum()[:-1]
    )
    rng = np.random.default_rng(0)
    samples = (rng.permutation(indices)[:MAX_PARTITION_ROW_COUNT] for indices in indices_by_class)
    screenings = [_screen_class(convert_to_steps(rows)) for rows in samples]
    is_oversampled, exact_fractions = map(np.array, zip(*screenings))
    reference_label = np.argmax(class_counts * ~is_oversampled)
    is_oversampled &= class_counts <= 2 * class_counts[reference_label]
    is_oversampled &= exact_fractions >= MIN_REFERENCE_RATIO * exact_fractions[reference_label]
    for label in np.flatnonzero(is_oversampled):
        row_indices = indices_by_class[label]
        interpolated_mask[row_indices] = True
        interpolated_mask[row_indices[_find_original_rows(convert_to_steps(row_indices))]] = False
    return interpolated_mask


def replace_rows_with_weights(dataset: Dataset, interpolated_mask: np.ndarray) -> Dataset:
    """Drop the rows in `interpolated_mask`, and weight the rest to preserve the class priors."""
    labels = dataset.labels
    weights = np.ones(len(labels)) if dataset.sample_weights is None else dataset.sample_weights
    class_factors = np.bincount(labels, weights) / np.bincount(labels, weights * ~interpolated_mask)
    row_count = int(interpolated_mask.sum())
    class_names = [dataset.class_names[label] for label in np.unique(labels[interpolated_mask])]
    class_list = format_list(map(repr, class_names))
    warning = Notice.warning(
        NoticeCode.INTERPOLATED_ROWS_EXCLUDED,
        f"excluded {format_count(row_count, 'row')} of class {class_list}, which are interpolated "
        "between other rows, as by SMOTE. The remaining rows are weighted to preserve the class "
        f"proportions. Set {format_option('group', 'none')} to use all rows",
        row_count=row_count,
        class_names=class_names,
    )
    dataset = replace(dataset, sample_weights=weights * class_factors[labels])
    return dataset.take_rows(np.flatnonzero(~interpolated_mask)).append_notice(warning)


def _estimate_rounding_steps(X: np.ndarray) -> np.ndarray:
    """Return an upper estimate of the resolution of each column of `X`."""
    steps = []
    for column in X.T:
        differences = np.diff(np.unique(column))
        rank = len(differences) // 20
        steps.append(np.partition(differences, rank)[rank] if len(differences) else 1.0)
    return np.maximum(steps, MIN_RELATIVE_STEP * np.abs(X).max(axis=0))


def _screen_class(X: np.ndarray) -> tuple[bool, float]:
    """Return whether the shuffled class `X` seems oversampled, and its fraction on segments."""
    if len(X) < MIN_CLASS_ROW_COUNT:
        return False, 0.0
    distances, is_endpoint, neighbour_indices = _compute_segment_distances(
        X, np.arange(min(len(X), SCREENING_ROW_COUNT))
    )
    exact_mask = distances <= 1
    control_mask = distances <= CONTROL_TOLERANCE_FACTOR
    exact_row_count = exact_mask.any(axis=1).sum()
    # Features can be correlated, so at most 3 dimensions are assumed.
    chance_segment_ratio = CONTROL_TOLERANCE_FACTOR ** min(X.shape[1] - 1, 2)
    has_exact_segments = (
        is_endpoint.mean() >= MIN_ENDPOINT_FRACTION
        and exact_row_count >= MIN_INTERPOLATED_ROW_COUNT
        and control_mask.any(axis=1).sum() <= MAX_CONTROL_ROW_RATIO * exact_row_count
        and control_mask.sum() <= chance_segment_ratio**0.5 * exact_mask.sum()
    )
    exact_fraction = float(exact_row_count / len(distances))
    if not has_exact_segments:
        return False, exact_fraction
    row_indices = np.flatnonzero(exact_mask.any(axis=1))
    endpoint_ranks = distances[row_indices].argmin(axis=1) // neighbour_indices.shape[1]
    offsets = X[neighbour_indices[row_indices, endpoint_ranks]] - X[row_indices]
    parallel_fraction = _compute_parallel_fraction(offsets / np.maximum(X.std(axis=0), 1))
    return parallel_fraction <= MAX_PARALLEL_FRACTION, exact_fraction


def _compute_parallel_fraction(offsets: np.ndarray) -> float:
    """Return the fraction of the pairs of rows of `offsets` that are parallel."""
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    cosines = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
    return float((np.abs(cosines) >= MIN_PARALLEL_COSINE).mean())


def _find_original_rows(X: np.ndarray) -> np.ndarray:
    """Return the indices of the endpoints among the rows of one class.

    Each pass brings more distant endpoints among the nearest neighbours.
    """
    row_indices = np.arange(len(X))
    while True:
        partition_count = len(row_indices) // MAX_PARTITION_ROW_COUNT + 1
        partitions = [row_indices[start::partition_count] for start in range(partition_count)]
        remaining = [indices[~_find_redundant_rows(X[indices])] for indices in partitions]
        remaining_indices = np.sort(np.concatenate(remaining))
        if len(remaining_indices) == len(row_indices):
            return row_indices
        row_indices = remaining_indices


def _find_redundant_rows(X: np.ndarray) -> np.ndarray:
    """Return a mask of the interpolated rows or, if there is none, of the repeated rows."""
    interpolated_masks = []
    repeated_masks = []
    for start in range(0, len(X), QUERY_BATCH_SIZE):
        query_indices = np.arange(start, min(start + QUERY_BATCH_SIZE, len(X)))
        distances, is_endpoint, neighbour_indices = _compute_segment_distances(X, query_indices)
        interpolated_masks.append((distances <= 1).any(axis=1))
        is_earlier = neighbour_indices < query_indices[:, None]
        repeated_masks.append((is_earlier & ~is_endpoint).any(axis=1))
    interpolated_mask = np.concatenate(interpolated_masks)
    # An endpoint can be a repeat of a row that is interpolated, and one of them must remain.
    return interpolated_mask if interpolated_mask.any() else np.concatenate(repeated_masks)


def _compute_segment_distances(
    X: np.ndarray, query_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the distance from rows to the segments between their nearest neighbours.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The rows of one class, in rounding steps.
    query_indices : ndarray of shape (n_queries,)

    Returns
    -------
    distances : ndarray of shape (n_queries, n_neighbours ** 2)
        In units of the rounding tolerance. Infinite unless the row lies between the neighbours.
    is_endpoint : ndarray of shape (n_queries, n_neighbours)
        Whether the neighbour is far enough from the row to be an endpoint.
    neighbour_indices : ndarray of shape (n_queries, n_neighbours)
    """
    X_scaled = X / np.maximum(X.std(axis=0), 1)
    sort_keys = (X_scaled**2).sum(axis=1) - 2 * X_scaled[query_indices] @ X_scaled.T
    k = min(NEIGHBOUR_COUNT, len(X) - 1)
    neighbour_indices = np.argpartition(sort_keys, k, axis=1)[:, : k + 1]
    offsets = X[neighbour_indices] - X[query_indices, None]
    is_endpoint = (np.abs(offsets) >= MIN_ENDPOINT_STEP_COUNT).sum(axis=2) >= 2

    products = offsets @ offsets.transpose(0, 2, 1)
    squared_norms = products.diagonal(axis1=1, axis2=2)
    is_between = (products < 0) & is_endpoint[:, :, None] & is_endpoint[:, None, :]
    squared_areas = squared_norms[:, :, None] * squared_norms[:, None, :] - products**2
    squared_lengths = squared_norms[:, :, None] + squared_norms[:, None, :] - 2 * products
    # Truncation to a step has a mean squared error of 1/3 in each feature.
    squared_tolerance = X.shape[1] / 2
    squared_distances = np.abs(squared_areas) / np.maximum(squared_lengths, 1) / squared_tolerance
    distances = np.where(is_between, np.sqrt(squared_distances), np.inf)
    return distances.reshape(len(query_indices), -1), is_endpoint, neighbour_indices
