"""Classifier-independent properties of the feature distribution: skew and clusters."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from dmrun.learning.numerics.column_blocks import find_tie_ranges, iterate_column_blocks
from dmrun.measures.statistics.score_tests import select_strongest_indices
from dmrun.utils.lazy_import import IMPORT_LOCK

# A column with at most this many distinct values is discrete: it is not tested for skew, and is
# excluded from clustering because each value would form a cluster.
MAX_DISCRETE_VALUE_COUNT = 10
SKEWNESS_THRESHOLD = 1.0
EXCESS_KURTOSIS_THRESHOLD = 2.5

ROWS_PER_VORONOI_CELL = 40
MAX_VORONOI_CELL_COUNT = 16
# Two cells are merged if the density at the midpoint of their centres is at least
# MIN_MERGE_DENSITY_RATIO times the lower density at a centre, and the midpoint window has at least
# MIN_MIDPOINT_ROW_COUNT rows.
MIN_MERGE_DENSITY_RATIO = 0.45
MIN_MIDPOINT_ROW_COUNT = 3
# Clusters of different classes can overlap, so has_separated_clusters accepts a higher ratio.
MAX_SEPARATED_DENSITY_RATIO = 0.75
# The half-width of a density window, as a fraction of the distance between the two centres.
DENSITY_WINDOW_HALF_WIDTH = 1 / 6
# Clusters with a smaller fraction of their class's rows are ignored.
MIN_CLUSTER_FRACTION = 0.08
MAX_CLUSTERING_ROW_COUNT = 1500
DIVISION_EPSILON = 1e-12


def find_skewed_columns(X: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    """Find the continuous columns that are skewed or heavy-tailed.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        Missing values are ignored.
    column_indices : ndarray
        The numeric columns to test.

    Returns
    -------
    ndarray
        The `column_indices` that exceed `SKEWNESS_THRESHOLD` or `EXCESS_KURTOSIS_THRESHOLD`.
    """
    continuous_indices = column_indices[_compute_continuous_mask(X[:, column_indices])]
    skewed_indices = [np.empty(0, int)]
    for block_slice, column_block in iterate_column_blocks(X, continuous_indices):
        column_block -= np.nanmean(column_block, axis=1, keepdims=True)
        # Scale to [-1, 1], so that the fourth power cannot overflow.
        column_block /= np.nanmax(np.abs(column_block), axis=1, keepdims=True)
        squares = column_block * column_block
        second_moments = np.nanmean(squares, axis=1)
        third_moments = np.nanmean(squares * column_block, axis=1)
        fourth_moments = np.nanmean(squares * squares, axis=1)
        is_asymmetric = np.abs(third_moments) > SKEWNESS_THRESHOLD * second_moments**1.5
        is_heavy_tailed = fourth_moments > (3 + EXCESS_KURTOSIS_THRESHOLD) * second_moments**2
        skewed_indices.append(continuous_indices[block_slice][is_asymmetric | is_heavy_tailed])
    return np.concatenate(skewed_indices)


def _compute_continuous_mask(X: np.ndarray) -> np.ndarray:
    """Return a mask of the columns with more than `MAX_DISCRETE_VALUE_COUNT` distinct values."""
    value_change_counts = (np.diff(np.sort(X, axis=0), axis=0) > 0).sum(axis=0)
    return value_change_counts >= MAX_DISCRETE_VALUE_COUNT


def compute_normal_scores(X: np.ndarray) -> np.ndarray:
    """Apply the rank-based inverse normal transform to each column.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        NaN marks a missing value.

    Returns
    -------
    ndarray of shape (row_count, column_count)
        The standard normal quantile of ``(rank - 0.5) / count``, with average ranks for ties.
        Missing values remain NaN.
    """
    columns = X.T
    missing_mask = np.isnan(columns)
    sort_order = np.argsort(columns, axis=1)
    tie_starts, tie_stops = find_tie_ranges(np.take_along_axis(columns, sort_order, axis=1))
    midranks = np.empty(sort_order.shape)
    np.put_along_axis(midranks, sort_order, (tie_starts + tie_stops) / 2, axis=1)
    quantile_levels = midranks / (~missing_mask).sum(axis=1, keepdims=True)
    return ndtri(np.where(missing_mask, np.nan, quantile_levels)).T


class ClassClusters(NamedTuple):
    """The clusters within the classes.

    Attributes
    ----------
    cluster_count_by_class : dict of int to int
        The number of clusters, for each class that has more than one.
    feature_indices : list of int
        The features that separate the clusters, best first.
    """

    cluster_count_by_class: dict[int, int]
    feature_indices: list[int]


def find_class_clusters(
    X: np.ndarray, source_feature_indices: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> ClassClusters:
    """Cluster each class on the continuous columns.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
    source_feature_indices : ndarray of shape (column_count,)
        The feature index of each column.
    y : ndarray of shape (row_count,)
        The class indices.
    rng : numpy.random.Generator
        Samples at most `MAX_CLUSTERING_ROW_COUNT` rows per class, and initialises k-means.

    Returns
    -------
    ClassClusters
    """
    continuous_mask = _compute_continuous_mask(X)
    if not continuous_mask.any():
        return ClassClusters({}, [])
    cluster_count_by_class = {}
    # For each column, the maximum over classes of the between-cluster fraction of its variance.
    separation_scores = np.zeros(continuous_mask.sum())
    for label in np.unique(y).tolist():
        row_indices = rng.permutation(np.flatnonzero(y == label))[:MAX_CLUSTERING_ROW_COUNT]
        clusters = _find_density_clusters(X[np.ix_(row_indices, continuous_mask)], rng)
        if len(clusters) > 1:
            cluster_count_by_class[label] = len(clusters)
            X_centred = np.vstack([cluster - cluster.mean(axis=0) for cluster in clusters])
            within_variances = X_centred.var(axis=0)
            total_variances = np.vstack(clusters).var(axis=0)
            between_fractions = 1 - within_variances / (total_variances + DIVISION_EPSILON)
            class_scores = between_fractions * (within_variances > 0)
            separation_scores = np.maximum(separation_scores, class_scores)
    column_indices = select_strongest_indices(separation_scores, threshold=0)
    feature_indices = source_feature_indices[continuous_mask][column_indices]
    return ClassClusters(cluster_count_by_class, feature_indices.tolist())


def has_separated_clusters(X: np.ndarray, cluster_count: int, rng: np.random.Generator) -> bool:
    """Test whether low-density regions separate k-means clusters from their nearest neighbours.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The rows of all classes.
    cluster_count : int
        The number of k-means clusters.
    rng : numpy.random.Generator
        Samples the rows and initialises k-means.

    Returns
    -------
    bool
        Whether the median ratio of midpoint density to centre density is below
        `MAX_SEPARATED_DENSITY_RATIO`.
    """
    X = rng.permutation(X)[: 2 * MAX_CLUSTERING_ROW_COUNT]
    centres, cell_ids = _run_k_means(X, min(cluster_count, len(np.unique(X, axis=0))), rng)
    squared_distances = ((centres[:, None] - centres) ** 2).sum(axis=2)
    # Rank 0 is the centre itself, which is used only if there is no other centre.
    nearest_cell_ids = squared_distances.argsort(axis=1)[:, min(1, len(centres) - 1)]
    density_ratios = []
    for i, j in enumerate(nearest_cell_ids):
        midpoint_count, min_centre_count = _count_window_rows(X, centres, cell_ids, i, j)
        density_ratios.append(midpoint_count / (min_centre_count + 1))
    return bool(np.median(density_ratios) < MAX_SEPARATED_DENSITY_RATIO)


def _find_density_clusters(X: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Partition `X` by k-means, merge the density-connected cells, and return each cluster's rows.

    A ring, a crescent or a long tail is one cluster, although a mixture needs several Gaussians.
    """
    with IMPORT_LOCK:
        from scipy.sparse.csgraph import connected_components

    if len(np.unique(X, axis=0)) < ROWS_PER_VORONOI_CELL:
        return [X]
    cell_count = int(np.clip(len(X) // ROWS_PER_VORONOI_CELL, 2, MAX_VORONOI_CELL_COUNT))
    centres, cell_ids = _run_k_means(X, cell_count, rng)
    adjacency_matrix = np.eye(cell_count, dtype=bool)
    for i, j in itertools.combinations(range(cell_count), 2):
        midpoint_count, min_centre_count = _count_window_rows(X, centres, cell_ids, i, j)
        merge_threshold = max(MIN_MERGE_DENSITY_RATIO * min_centre_count, MIN_MIDPOINT_ROW_COUNT)
        adjacency_matrix[i, j] = midpoint_count >= merge_threshold
    _, cluster_id_by_cell = connected_components(adjacency_matrix, directed=False)
    cluster_ids = cluster_id_by_cell[cell_ids]
    large_cluster_ids = np.flatnonzero(np.bincount(cluster_ids) >= MIN_CLUSTER_FRACTION * len(X))
    return [X[cluster_ids == cluster_id] for cluster_id in large_cluster_ids]


def _run_k_means(
    X: np.ndarray, cell_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres of `cell_count` cells, and the cell of each row of `X`."""
    with IMPORT_LOCK:
        from scipy.cluster.vq import kmeans2

    # kmeans2 warns about empty cells, which the callers handle.
    with warnings.catch_warnings(action="ignore"):
        return kmeans2(X, cell_count, minit="++", seed=rng)


def _count_window_rows(
    X: np.ndarray, centres: np.ndarray, cell_ids: np.ndarray, i: int, j: int
) -> tuple[int, int]:
    """Project cells `i` and `j` onto the line through their centres, and count rows in windows.

    Returns the count at the midpoint, and the lower of the counts at the two centres.
    """
    direction = centres[j] - centres[i]
    offsets = X[(cell_ids == i) | (cell_ids == j)] - centres[i]
    projections = offsets @ direction / (direction @ direction + DIVISION_EPSILON)
    start_count, midpoint_count, end_count = (
        int((np.abs(projections - position) < DENSITY_WINDOW_HALF_WIDTH).sum())
        for position in (0, 0.5, 1)
    )
    return midpoint_count, min(start_count, end_count)
