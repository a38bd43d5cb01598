"""Detection of near-duplicate rows, such as repeated measurements of one subject."""

import numpy as np

from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.utils.lazy_import import IMPORT_LOCK

MAX_ROW_COUNT = 50_000
MAX_QUERY_ROW_COUNT = 200
MAX_NEIGHBOUR_COUNT = 40
# Rows within this squared distance are identical, up to rounding error.
SQUARED_DISTANCE_TOLERANCE = 1e-12

# Even in one dimension, multiplying a radius by RADIUS_GROWTH_FACTOR multiplies the number of
# neighbour pairs by that factor. Growth up to MAX_PAIR_GROWTH_RATIO indicates separated clusters.
RADIUS_GROWTH_FACTOR = 1.5
MAX_PAIR_GROWTH_RATIO = 1.15
# This limit applies instead if the growth at a larger radius is at least quadratic.
MAX_RELAXED_PAIR_GROWTH_RATIO = 1.3
CANDIDATE_RADIUS_COUNT = 100
MIN_PAIR_COUNT = 24
MIN_CLUSTERED_ROW_FRACTION = 0.1
# Rounded values lie on a grid, whose points are also separated. Neighbours on a grid are equal in
# most features, which indicates duplication only if they are equal in at least this many.
MIN_EQUAL_FEATURE_COUNT = 6


def find_near_duplicate_clusters(X: np.ndarray) -> np.ndarray | None:
    """Cluster the rows, if many of them form small, well-separated clusters.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The output of `build_scaled_matrix`.

    Returns
    -------
    ndarray of shape (n_samples,) or None
        Consecutive cluster codes, or None if there are no such clusters or `X` has more than
        `MAX_ROW_COUNT` rows.
    """
    if len(X) > MAX_ROW_COUNT:
        return None
    distinct_rows = np.unique(X, axis=0)
    query_indices, distances = _compute_query_distances(distinct_rows)
    radius = _find_separating_radius(distances)
    if radius is None:
        return None
    query_offsets, neighbour_indices = np.nonzero(distances < radius)
    equal_mask = distinct_rows[query_indices[query_offsets]] == distinct_rows[neighbour_indices]
    equal_feature_count = np.median(equal_mask.sum(axis=1))
    if X.shape[1] / 2 <= equal_feature_count < MIN_EQUAL_FEATURE_COUNT:
        return None

    with IMPORT_LOCK:
        from scipy.sparse.csgraph import connected_components
        from sklearn.neighbors import radius_neighbors_graph

    _, clusters = connected_components(radius_neighbors_graph(X, radius), directed=False)
    return renumber_codes(clusters)


def _compute_query_distances(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return random row indices, and their distances to all rows, with NaN for identical rows."""
    query_indices = np.random.default_rng(0).permutation(len(X))[:MAX_QUERY_ROW_COUNT]
    squared_norms = (X**2).sum(axis=1)
    squared_distances = (
        squared_norms[query_indices, None] + squared_norms - 2 * X[query_indices] @ X.T
    )
    is_distinct = squared_distances > SQUARED_DISTANCE_TOLERANCE
    return query_indices, np.sqrt(np.where(is_distinct, squared_distances, np.nan))


def _find_separating_radius(distances: np.ndarray) -> float | None:
    """Return a radius at which the number of neighbour pairs almost stops growing, if any.

    `distances` has shape (n_queries, n_samples).
    """
    k = min(MAX_NEIGHBOUR_COUNT, distances.shape[1] // 3)
    knn_distances = np.sort(np.partition(distances, k, axis=1)[:, :k], axis=1)
    knn_distances = knn_distances[~np.isnan(knn_distances).any(axis=1)]
    if knn_distances.size < MIN_PAIR_COUNT:
        return None
    min_radius = knn_distances.min()
    # Beyond max_radius, truncation at k neighbours would also stop the growth.
    max_radius = np.quantile(knn_distances[:, -1], 0.25) / RADIUS_GROWTH_FACTOR
    radii = np.geomspace(min_radius, max_radius, CANDIDATE_RADIUS_COUNT)

    sorted_distances = np.sort(knn_distances, axis=None)
    pair_counts = np.searchsorted(sorted_distances, radii)
    expanded_pair_counts = np.searchsorted(sorted_distances, RADIUS_GROWTH_FACTOR * radii)
    growth_ratios = expanded_pair_counts / np.maximum(pair_counts, 1)
    max_later_ratios = np.maximum.accumulate(growth_ratios[::-1])[::-1]
    ratio_limits = np.where(
        max_later_ratios >= RADIUS_GROWTH_FACTOR**2,
        MAX_RELAXED_PAIR_GROWTH_RATIO,
        MAX_PAIR_GROWTH_RATIO,
    )
    clustered_fractions = np.searchsorted(np.sort(knn_distances[:, 0]), radii) / len(knn_distances)
    is_separating = (
        (growth_ratios <= ratio_limits)
        & (pair_counts >= MIN_PAIR_COUNT)
        & (clustered_fractions >= MIN_CLUSTERED_ROW_FRACTION)
        & (min_radius < max_radius)
    )
    if not is_separating.any():
        return None
    best_radius = radii[is_separating][growth_ratios[is_separating].argmin()]
    return best_radius * RADIUS_GROWTH_FACTOR**0.5
