"""Nearest-neighbour lists, which many measures share.

On a large dataset, each pass over all distances takes seconds, but most measures need only the
neighbourhood of each row. One approximate pass in float32 selects each row's nearest points, whose
distances are then computed exactly. A row's *coverage radius* is a distance within which its list
is complete. A query that reaches this radius falls back to all of the row's distances, so the
lists do not change any result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.distances import (
    TILE_WIDTH,
    DistanceKernelArgs,
    PairwiseDistances,
    build_point_tiles,
    fill_distances,
    get_row_distances,
)
from dmrun.learning.numerics.jit import (
    INFINITY_BITS,
    IntLike,
    jit_inner_kernel,
    jit_kernel,
    select_smallest_indices,
)

# The numbers of queries and of points that the approximate pass keeps in the CPU cache together.
QUERY_BATCH_SIZE = 16
APPROXIMATE_TILE_WIDTH = 256
MIN_BLOCK_ROWS = 16 * QUERY_BATCH_SIZE
# Below this `points.size`, computing all of a query's distances is as fast as using a list.
MIN_POINT_ELEMENTS = 15_000
# The maximum number of points whose median is the origin of the approximate pass.
CENTRE_SAMPLE_SIZE = 1000
# Points are searched in chunks, which are large if there are more than this many per list entry.
LARGE_CHUNK_POINT_RATIO = 400
SMALL_CHUNK_SIZE = 32
LARGE_CHUNK_SIZE = 64

f32 = np.float32


class NeighbourLists(NamedTuple):
    """The nearest points of each query, in no particular order.

    Attributes
    ----------
    indices : ndarray of shape (query_count, neighbour_count)
        The indices of the points.
    distances : ndarray of shape (query_count, neighbour_count)
        Their exact distances from the query.
    coverage_radii : ndarray of shape (query_count,)
        Every point that is closer than this radius is in the list.
    """

    indices: np.ndarray
    distances: np.ndarray
    coverage_radii: np.ndarray


def build_neighbour_lists(
    pairwise_distances: PairwiseDistances,
    neighbour_count: int = TILE_WIDTH,
    queries: np.ndarray | None = None,
) -> NeighbourLists:
    """Find the nearest points of each query.

    Parameters
    ----------
    pairwise_distances : PairwiseDistances
        The points and the metric.
    neighbour_count : int, default=128
        The length of each list, at most `TILE_WIDTH`.
    queries : ndarray, optional
        A result of `PairwiseDistances.transform_points`. By default, the points themselves.

    Returns
    -------
    NeighbourLists
        The lists are empty if they would save no time, because the distances are stored or few.
    """
    points = pairwise_distances.points
    is_manhattan = pairwise_distances.is_manhattan
    query_points = points if queries is None else queries
    query_count = len(query_points)
    if pairwise_distances.is_matrix_stored and (
        queries is None or points.size < MIN_POINT_ELEMENTS
    ):
        pairwise_distances.on_rows_processed(query_count)
        return _allocate_lists(query_count, 0)
    lists = _allocate_lists(query_count, min(neighbour_count, len(points)))

    # Centring minimizes the rounding error in float32.
    centre = np.median(points[:: 1 + len(points) // CENTRE_SAMPLE_SIZE], axis=0)
    centred_points = (points - centre).astype(f32)
    centred_queries = (query_points - centre).astype(f32)
    tiles = build_point_tiles(centred_points, APPROXIMATE_TILE_WIDTH)
    norm_order = 1 if is_manhattan else 2
    query_terms = (centred_queries**norm_order).sum(axis=1)
    point_terms = (centred_points**norm_order).sum(axis=1)
    padding_length = -len(points) % APPROXIMATE_TILE_WIDTH
    point_terms = np.pad(point_terms, (0, padding_length), constant_values=np.inf)

    def fill_block(rows: slice) -> None:
        approximations = np.empty((QUERY_BATCH_SIZE, len(point_terms)), f32)
        for start in range(rows.start, rows.stop, QUERY_BATCH_SIZE):
            batch = slice(start, min(start + QUERY_BATCH_SIZE, rows.stop))
            _approximate_distances(
                centred_queries[batch],
                query_terms[batch],
                tiles,
                point_terms,
                is_manhattan,
                approximations,
            )
            batch_lists = NeighbourLists(*(array[batch] for array in lists))
            _fill_lists(approximations, query_points[batch], points, is_manhattan, batch_lists)
        pairwise_distances.on_rows_processed(rows.stop - rows.start)

    pairwise_distances.process_row_blocks(query_count, fill_block, MIN_BLOCK_ROWS)
    lists.coverage_radii[:] = _compute_coverage_radii(
        lists.coverage_radii.astype(float), centred_queries, norm_order
    )
    return lists


def _allocate_lists(query_count: int, neighbour_count: int) -> NeighbourLists:
    return NeighbourLists(
        indices=np.zeros((query_count, neighbour_count), np.int32),
        distances=np.zeros((query_count, neighbour_count), f32),
        coverage_radii=np.zeros(query_count, f32),
    )


def _compute_coverage_radii(
    max_approximations: np.ndarray, centred_queries: np.ndarray, norm_order: int
) -> np.ndarray:
    """Subtract a rounding error bound from `max_approximations`, and convert to distances."""
    # A point within distance h of x has a norm of at most |x| + h, which bounds the rounding error.
    query_norms = np.linalg.norm(centred_queries, norm_order, axis=1)
    max_norm_sums = 2 * query_norms + max_approximations ** (1 / norm_order)
    max_relative_error = (centred_queries.shape[1] + 8) * 2.0**-22
    max_errors = max_relative_error * max_norm_sums**norm_order
    underflow_error = 1e-30
    return np.maximum(max_approximations - max_errors - underflow_error, 0) ** (1 / norm_order)


@jit_kernel
def _approximate_distances(
    queries: np.ndarray,
    query_terms: np.ndarray,
    tiles: np.ndarray,
    point_terms: np.ndarray,
    is_manhattan: bool,
    out: np.ndarray,
) -> None:
    """Fill `out` with Manhattan or squared Euclidean distances, computed in float32.

    The distances are sums over the features of ``a + b - 2 min(a, b)`` or ``a² + b² - 2ab``.
    `query_terms` and `point_terms` are the sums of ``a`` or ``a²``. The loops are unrolled by two
    queries, ``a`` and ``b``, and by four features.
    """
    sums_a = np.empty(APPROXIMATE_TILE_WIDTH, f32)
    sums_b = np.empty(APPROXIMATE_TILE_WIDTH, f32)
    for tile_index in range(len(tiles)):
        tile = tiles[tile_index]
        start = tile_index * APPROXIMATE_TILE_WIDTH
        tile_terms = point_terms[start : start + APPROXIMATE_TILE_WIDTH]
        for query_a in range(0, len(queries), 2):
            query_b = min(query_a + 1, len(queries) - 1)
            for j in range(APPROXIMATE_TILE_WIDTH):
                sums_a[j] = 0
                sums_b[j] = 0
            for feature in range(0, queries.shape[1], 4):
                a0 = queries[query_a, feature]
                a1 = queries[query_a, feature + 1]
                a2 = queries[query_a, feature + 2]
                a3 = queries[query_a, feature + 3]
                b0 = queries[query_b, feature]
                b1 = queries[query_b, feature + 1]
                b2 = queries[query_b, feature + 2]
                b3 = queries[query_b, feature + 3]
                column0 = tile[feature]
                column1 = tile[feature + 1]
                column2 = tile[feature + 2]
                column3 = tile[feature + 3]
                if is_manhattan:
                    for j in range(APPROXIMATE_TILE_WIDTH):
                        x0 = column0[j]
                        x1 = column1[j]
                        x2 = column2[j]
                        x3 = column3[j]
                        sums_a[j] += _fmin(x0, a0) + _fmin(x1, a1) + _fmin(x2, a2) + _fmin(x3, a3)
                        sums_b[j] += _fmin(x0, b0) + _fmin(x1, b1) + _fmin(x2, b2) + _fmin(x3, b3)
                else:
                    for j in range(APPROXIMATE_TILE_WIDTH):
                        x0 = column0[j]
                        x1 = column1[j]
                        x2 = column2[j]
                        x3 = column3[j]
                        sums_a[j] += x0 * a0 + x1 * a1 + x2 * a2 + x3 * a3
                        sums_b[j] += x0 * b0 + x1 * b1 + x2 * b2 + x3 * b3
            for query, sums in ((query_a, sums_a), (query_b, sums_b)):
                distances = out[query, start : start + APPROXIMATE_TILE_WIDTH]
                query_term = query_terms[query]
                for j in range(APPROXIMATE_TILE_WIDTH):
                    distances[j] = abs(query_term + tile_terms[j] - f32(2) * sums[j])


@jit_inner_kernel
def _fmin(a: np.float32, b: np.float32) -> np.float32:
    """Return the minimum of `a` and `b`. Unlike `min`, this compiles to one vector instruction."""
    return a if a < b else b


@jit_kernel
def _fill_lists(
    approximations: np.ndarray,
    queries: np.ndarray,
    points: np.ndarray,
    is_manhattan: bool,
    lists: NeighbourLists,
) -> None:
    """Fill `lists`, and set each coverage radius to the largest approximation in its list.

    The points are split into chunks. The nearest k points lie in the k chunks with the smallest
    minima, so only those chunks are searched.
    """
    neighbour_count = lists.indices.shape[1]
    use_large_chunks = approximations.shape[1] > LARGE_CHUNK_POINT_RATIO * neighbour_count
    chunk_size = np.uint64(LARGE_CHUNK_SIZE if use_large_chunks else SMALL_CHUNK_SIZE)
    signed_chunk_size = np.int64(chunk_size)
    chunk_minima = np.empty(approximations.shape[1] // chunk_size, np.int32)
    selected_chunks = np.empty(2 * neighbour_count, np.int64)
    candidate_bits = np.empty(2 * neighbour_count * chunk_size, np.int32)
    selected_candidates = np.empty(neighbour_count, np.int64)
    neighbour_tile = np.empty((1, points.shape[1], neighbour_count))

    for query in range(len(queries)):
        distance_bits = approximations[query].view(np.int32)
        for chunk in range(np.uint64(len(chunk_minima))):
            min_bits = INFINITY_BITS
            for j in range(chunk_size):
                min_bits = min(min_bits, distance_bits[chunk * chunk_size + j])
            chunk_minima[chunk] = min_bits
        chunk_count = select_smallest_indices(
            chunk_minima, neighbour_count, neighbour_count + neighbour_count // 8, selected_chunks
        )

        for i in range(np.uint64(chunk_count)):
            for j in range(chunk_size):
                point_index = np.uint64(selected_chunks[i]) * chunk_size + j
                candidate_bits[i * chunk_size + j] = distance_bits[point_index]
        candidate_count = chunk_count * signed_chunk_size
        select_smallest_indices(
            candidate_bits[:candidate_count], neighbour_count, neighbour_count, selected_candidates
        )

        for neighbour in range(neighbour_count):
            candidate = selected_candidates[neighbour]
            chunk_start = selected_chunks[candidate // signed_chunk_size] * signed_chunk_size
            point = chunk_start + candidate % signed_chunk_size
            lists.indices[query, neighbour] = point
            lists.coverage_radii[query] = max(
                lists.coverage_radii[query], approximations[query, point]
            )
            for feature in range(points.shape[1]):
                neighbour_tile[0, feature, neighbour] = points[point, feature]
        exact_distances = lists.distances[query : query + 1]
        fill_distances(queries[query : query + 1], neighbour_tile, is_manhattan, exact_distances)


def scan_neighbours(
    pairwise_distances: PairwiseDistances,
    lists: NeighbourLists,
    visit_block: Callable[..., None],
    point_attributes: tuple[np.ndarray, ...],
    *args: object,
    get_radii: Callable[[], np.ndarray],
    queries: np.ndarray | None = None,
) -> None:
    """Pass each query's list to a callback, and then all its distances if the list is too short.

    Parameters
    ----------
    pairwise_distances : PairwiseDistances
        The points and the metric.
    lists : NeighbourLists
        The result of `build_neighbour_lists` for `queries`.
    visit_block : callable
        Called as ``visit_block(block, query_indices, columns, *args)`` with a block of distances.
        ``columns`` is a tuple of the points' indices and their `point_attributes`. Each of its
        arrays has the shape of ``block``, or a single row that applies to all queries.
    point_attributes : tuple of ndarray of shape (point_count,)
        Values of the points that `visit_block` needs, such as their labels.
    *args
        Further arguments of `visit_block`.
    get_radii : callable
        Returns the radius that each query requires. It is called after the lists are visited.
    queries : ndarray, optional
        A result of `PairwiseDistances.transform_points`. By default, the points themselves.
    """
    point_arrays = (np.arange(pairwise_distances.row_count, dtype=np.int32), *point_attributes)
    query_indices = np.arange(len(lists.indices))
    if lists.indices.size:
        neighbour_columns = tuple(array[lists.indices] for array in point_arrays)
        visit_block(lists.distances, query_indices, neighbour_columns, *args)
        del neighbour_columns  # Release the memory before the full scan.
        query_indices = query_indices[get_radii() >= lists.coverage_radii]
        queries = (pairwise_distances.points if queries is None else queries)[query_indices]
        pairwise_distances.on_rows_processed(len(lists.indices) - len(query_indices))
    all_columns = tuple(array[None] for array in point_arrays)

    def visit_full_block(block: np.ndarray, first_row: int) -> None:
        visit_block(block, query_indices[first_row : first_row + len(block)], all_columns, *args)

    pairwise_distances.scan_blocks(visit_full_block, queries=queries)


@jit_kernel
def find_radius_candidates(
    kernel_args: DistanceKernelArgs,
    lists: NeighbourLists,
    row: IntLike,
    radius: np.float32,
    full_scan_buffers: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return a superset of the points within `radius` of one point.

    Parameters
    ----------
    kernel_args : tuple
        `PairwiseDistances.kernel_args`.
    lists : NeighbourLists
        The neighbour lists of the points.
    row : int
        The index of the query point.
    radius : float32
        The search radius, in `PairwiseDistances.distance_unit`.
    full_scan_buffers : tuple of ndarray
        The result of `allocate_full_scan_buffers`.

    Returns
    -------
    indices, distances : ndarray of shape (candidate_count,)
        The row's list if it covers `radius`, and otherwise all points.
    """
    if radius < lists.coverage_radii[row]:
        return lists.indices[row], lists.distances[row]
    all_indices, distance_buffer = full_scan_buffers
    return all_indices, get_row_distances(kernel_args, row, distance_buffer)


def allocate_full_scan_buffers(
    pairwise_distances: PairwiseDistances,
) -> tuple[np.ndarray, np.ndarray]:
    """Return all point indices and a one-row distance buffer, for `find_radius_candidates`."""
    row_count = pairwise_distances.row_count
    return np.arange(row_count, dtype=np.int32), np.empty((1, row_count), f32)
