"""Measures based on the minimum spanning tree of the rows (review 2.2.3)."""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.distances import (
    TILE_WIDTH,
    PairwiseDistances,
    build_point_tiles,
    fill_distances,
)
from dmrun.learning.numerics.jit import (
    INFINITY_BITS,
    LOW_32_BITS_MASK,
    IntLike,
    jit_inner_kernel,
    jit_kernel,
    pack_sort_key,
)
from dmrun.learning.numerics.neighbour_lists import NeighbourLists
from dmrun.measures.complexity.neighbour_search import get_neighbour_lists
from dmrun.measures.complexity.neighbourhood import TIE_DEPENDENT_NEIGHBOUR_OPTIONS
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import register_measure
from dmrun.measures.results import MeasureResult, build_row_mean_result

# A key is an int64 with the bits of a float32 distance in its high half and an index in its low
# half, so keys sort by distance. SENTINEL_KEY is greater than every other key.
SENTINEL_KEY = np.int64(INFINITY_BITS + 1) << 32
# The shortest edge is found from the cached minimum of each block of EDGE_BLOCK_SIZE edges.
EDGE_BLOCK_SIZE = 256


class _PrimState(NamedTuple):
    """The state of Prim's algorithm, in linear memory.

    The pending points, which are not yet in the tree, are contiguous at the start of
    `pending_indices`, `edge_keys` and `tiles`, so each distance is computed at most once.

    A new tree point relaxes only the edges to its neighbour list. Its other edges are deferred
    until no candidate edge is shorter than that list's coverage radius.

    Attributes
    ----------
    pending_indices : ndarray
        The point index at each position.
    positions : ndarray
        The position of each point; the inverse of `pending_indices`.
    edge_keys : ndarray
        For each position, the key of its distance to the tree and the nearest tree point.
    block_min_keys : ndarray
        For each block of positions, the key of its minimum distance and that position.
    tiles : ndarray
        The coordinates at each position, as `build_point_tiles` returns them.
    deferred_keys : ndarray
        For each tree point with deferred edges, the key of its coverage radius and point index.
    parent_indices : ndarray
        The parent of each point in the tree.
    """

    pending_indices: np.ndarray
    positions: np.ndarray
    edge_keys: np.ndarray
    block_min_keys: np.ndarray
    tiles: np.ndarray
    deferred_keys: np.ndarray
    parent_indices: np.ndarray


def find_between_class_edges(
    distances: PairwiseDistances, neighbour_lists: NeighbourLists, y: np.ndarray
) -> np.ndarray:
    """Find the edges of the minimum spanning tree that connect different classes.

    Parameters
    ----------
    distances : PairwiseDistances
        The points. Edges of length zero are included.
    neighbour_lists : NeighbourLists
        The neighbour lists of `distances`.
    y : ndarray of shape (point_count,)
        The class of each point.

    Returns
    -------
    ndarray of shape (edge_count, 2)
        The point indices of each edge's endpoints.
    """
    point_count = distances.row_count
    root_index = point_count - 1
    state = _PrimState(
        pending_indices=np.arange(point_count, dtype=np.uint32),
        positions=np.arange(point_count, dtype=np.uint32),
        edge_keys=np.full(point_count, np.int64(INFINITY_BITS) << 32),
        block_min_keys=np.full(point_count // EDGE_BLOCK_SIZE + 1, SENTINEL_KEY),
        tiles=build_point_tiles(distances.points),
        deferred_keys=np.zeros(point_count, int),
        parent_indices=np.full(point_count, root_index),
    )
    loop_variables = np.array([root_index, 0, SENTINEL_KEY])
    for steps in distances.iterate_row_blocks(point_count - 1):
        _run_prim_steps(
            distances.kernel_args, neighbour_lists, state, loop_variables, steps.start, steps.stop
        )
    child_indices = np.flatnonzero(y != y[state.parent_indices])
    return np.column_stack([child_indices, state.parent_indices[child_indices]])


@jit_kernel
def _run_prim_steps(
    distance_args: tuple,
    neighbour_lists: NeighbourLists,
    state: _PrimState,
    loop_variables: np.ndarray,
    start_step: int,
    stop_step: int,
) -> None:
    """Add one point to the tree per step.

    Between calls, `loop_variables` stores the index of the last point added, the number of deferred
    points and the minimum deferred key.
    """
    pending_indices, positions, edge_keys, block_min_keys, tiles, deferred_keys, parent_indices = (
        state
    )
    point_index = loop_variables[0]
    deferred_count = loop_variables[1]
    min_deferred_key = loop_variables[2]
    distance_buffer = np.empty(len(pending_indices), np.float32)
    for step in range(start_step, stop_step):
        pending_count = len(pending_indices) - 1 - step

        # Relax the edges from point_index to its neighbour list, and defer its other edges.
        distance_bits = neighbour_lists.distances[point_index].view(np.int32)
        for k in range(len(distance_bits)):
            j = np.int64(positions[neighbour_lists.indices[point_index, k]])
            if j < pending_count:
                edge_keys[j] = min(edge_keys[j], (np.int64(distance_bits[k]) << 32) | point_index)
                block_index = j // EDGE_BLOCK_SIZE
                position_key = (edge_keys[j] >> 32 << 32) | j
                block_min_keys[block_index] = min(block_min_keys[block_index], position_key)
        coverage_radius = neighbour_lists.coverage_radii[point_index]
        deferred_keys[deferred_count] = pack_sort_key(coverage_radius, point_index)
        min_deferred_key = min(min_deferred_key, deferred_keys[deferred_count])
        deferred_count += 1

        # Relax deferred edges while one of them could be the shortest.
        active_block_keys = block_min_keys[: pending_count // EDGE_BLOCK_SIZE + 1]
        while min_deferred_key >> 32 <= _find_min_key(active_block_keys) >> 32:
            deferred_index = min_deferred_key & LOW_32_BITS_MASK
            _relax_all_edges(distance_args, state, deferred_index, distance_buffer[:pending_count])
            deferred_count -= 1
            for i in range(deferred_count):
                is_removed = deferred_keys[i] == min_deferred_key
                deferred_keys[i] = deferred_keys[deferred_count] if is_removed else deferred_keys[i]
            min_deferred_key = _find_min_key(deferred_keys[:deferred_count])

        # Add the nearest pending point, and move the last pending point to its position.
        position = _find_min_key(active_block_keys) & LOW_32_BITS_MASK
        last_position = pending_count - 1
        point_index = np.int64(pending_indices[position])
        parent_indices[point_index] = edge_keys[position] & LOW_32_BITS_MASK
        positions[pending_indices[last_position]] = position
        positions[point_index] = last_position
        pending_indices[position] = pending_indices[last_position]
        edge_keys[position] = edge_keys[last_position]
        # Empty lists imply a stored matrix: tiles is unused, and each step updates every block.
        if len(distance_bits):
            for column in range(tiles.shape[1]):
                coordinate = tiles[last_position // TILE_WIDTH, column, last_position % TILE_WIDTH]
                tiles[position // TILE_WIDTH, column, position % TILE_WIDTH] = coordinate
            _update_block_min_key(state, position // EDGE_BLOCK_SIZE, last_position)
            _update_block_min_key(state, last_position // EDGE_BLOCK_SIZE, last_position)
    loop_variables[0] = point_index
    loop_variables[1] = deferred_count
    loop_variables[2] = min_deferred_key


@jit_inner_kernel
def _relax_all_edges(
    distance_args: tuple, state: _PrimState, point_index: IntLike, distance_buffer: np.ndarray
) -> None:
    """Relax every edge from `point_index`. `distance_buffer` has one entry per pending point."""
    distance_matrix, points, _, is_manhattan = distance_args
    pending_count = len(distance_buffer)
    edge_keys = state.edge_keys
    if distance_matrix.size:
        row_distances = distance_matrix[point_index]
        pending_indices = state.pending_indices
        for j in range(pending_count):
            distance_buffer[j] = row_distances[pending_indices[j]]
    else:
        query = points[point_index : point_index + 1]
        fill_distances(query, state.tiles, is_manhattan, distance_buffer.reshape(1, pending_count))
    distance_bits = distance_buffer.view(np.int32)
    for j in range(pending_count):
        edge_keys[j] = min(edge_keys[j], (np.int64(distance_bits[j]) << 32) | point_index)
    for block_index in range(pending_count // EDGE_BLOCK_SIZE + 1):
        _update_block_min_key(state, block_index, pending_count)


@jit_kernel
def _update_block_min_key(state: _PrimState, block_index: IntLike, pending_count: IntLike) -> None:
    edge_keys = state.edge_keys
    min_key = SENTINEL_KEY
    start = np.uint64(block_index * EDGE_BLOCK_SIZE)
    stop = np.uint64(min(pending_count, (block_index + 1) * EDGE_BLOCK_SIZE))
    for j in range(start, stop):
        min_key = min(min_key, (edge_keys[j] >> 32 << 32) | np.int64(j))
    state.block_min_keys[block_index] = min_key


@jit_inner_kernel
def _find_min_key(keys: np.ndarray) -> np.int64:
    min_key = SENTINEL_KEY
    for key in keys:
        min_key = min(min_key, key)
    return min_key


@cache_in_context
def get_boundary_mask(context: MeasureContext, distances: PairwiseDistances) -> np.ndarray:
    """Return a mask of the rows that the spanning tree of `distances` connects to another class."""
    edges = find_between_class_edges(distances, get_neighbour_lists(context, distances), context.y)
    boundary_mask = np.zeros(context.row_count, bool)
    boundary_mask[edges] = True
    return boundary_mask


@register_measure(
    "review.N1", "fraction of rows on a class boundary", **TIE_DEPENDENT_NEIGHBOUR_OPTIONS
)
def boundary_fraction(context: MeasureContext) -> MeasureResult:
    """The fraction of rows that the minimum spanning tree connects to another class."""
    boundary_mask = get_boundary_mask(context, context.get_pairwise_distances())
    return build_row_mean_result(context, boundary_mask)


@register_measure(
    "lorena.N1", "fraction of rows on a class boundary (Gower)", **TIE_DEPENDENT_NEIGHBOUR_OPTIONS
)
def borderline_fraction(context: MeasureContext) -> MeasureResult:
    """boundary_fraction under Gower distance."""
    boundary_mask = get_boundary_mask(context, context.get_pairwise_distances("gower"))
    return build_row_mean_result(context, boundary_mask)
