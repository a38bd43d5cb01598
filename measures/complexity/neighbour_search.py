"""Nearest-neighbour statistics that several measures use.

A row's nearest enemy is the nearest row of another class. The kernels are callbacks of
`scan_neighbours`. They compare distances by their float32 bits as int32, which has the same order
and vectorises.
"""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import (
    INFINITY_BITS,
    LOW_32_BITS_MASK,
    IntLike,
    jit_inner_kernel,
    jit_kernel,
)
from dmrun.learning.numerics.neighbour_lists import (
    NeighbourLists,
    build_neighbour_lists,
    scan_neighbours,
)
from dmrun.measures.complexity.interpolation import get_interpolation
from dmrun.measures.context import MeasureContext, cache_in_context

# A neighbour list of this length almost always contains every point that ties for nearest.
QUERY_NEIGHBOUR_COUNT = 8


class NeighbourStatistics(NamedTuple):
    """Nearest-neighbour statistics. Each field has shape (row_count,).

    Attributes
    ----------
    same_class_distance : ndarray
        The distance to the nearest other row of the same class; infinite if there is none.
    enemy_distance : ndarray
        The distance to the nearest enemy.
    nonzero_enemy_distance : ndarray
        The smallest non-zero distance to a row of another class.
    enemy_index : ndarray
        The row index of the nearest enemy.
    local_set_size : ndarray
        The number of rows nearer than the nearest enemy, including the row itself.
    leave_one_out_error, out_of_fold_error : ndarray
        The 1-NN error, averaged over equidistant neighbours.
    out_of_fold_distance : ndarray
        The distance to the nearest row of another fold.
    """

    same_class_distance: np.ndarray
    enemy_distance: np.ndarray
    nonzero_enemy_distance: np.ndarray
    enemy_index: np.ndarray
    local_set_size: np.ndarray
    leave_one_out_error: np.ndarray
    out_of_fold_error: np.ndarray
    out_of_fold_distance: np.ndarray


@cache_in_context
def get_neighbour_lists(context: MeasureContext, distances: PairwiseDistances) -> NeighbourLists:
    """Return the neighbour lists of `distances`, cached in `context`."""
    return build_neighbour_lists(distances)


@cache_in_context
def get_neighbour_statistics(
    context: MeasureContext, distances: PairwiseDistances
) -> NeighbourStatistics:
    """Return the nearest-neighbour statistics of `context` under `distances`."""
    row_count = context.row_count
    statistics = NeighbourStatistics(
        same_class_distance=np.empty(row_count),
        enemy_distance=np.empty(row_count),
        nonzero_enemy_distance=np.empty(row_count),
        enemy_index=np.empty(row_count, int),
        local_set_size=np.empty(row_count, int),
        leave_one_out_error=np.empty(row_count),
        out_of_fold_error=np.empty(row_count),
        out_of_fold_distance=np.empty(row_count),
    )
    search_distances = [
        statistics.same_class_distance,
        statistics.nonzero_enemy_distance,
        statistics.out_of_fold_distance,
    ]
    scan_neighbours(
        distances,
        get_neighbour_lists(context, distances),
        _fill_neighbour_statistics,
        (context.y, context.fold_ids),
        context.y,
        context.fold_ids,
        statistics,
        get_radii=lambda: np.max(search_distances, axis=0),
    )
    return statistics


@cache_in_context
def get_interpolation_errors(context: MeasureContext, distances: PairwiseDistances) -> np.ndarray:
    """Return the 1-NN error at each interpolated point of `context` under `distances`."""
    errors = np.empty(context.row_count)
    nearest_distances = np.empty(context.row_count)
    query_points = get_interpolation(context).compute_points(distances.points)
    scan_neighbours(
        distances,
        build_neighbour_lists(distances, QUERY_NEIGHBOUR_COUNT, query_points),
        _fill_query_errors,
        (context.y,),
        context.y,
        errors,
        nearest_distances,
        get_radii=lambda: nearest_distances,
        queries=query_points,
    )
    return errors


def compute_distance_ratios(statistics: NeighbourStatistics) -> np.ndarray:
    """Compute each row's same-class distance divided by its same-class plus enemy distance.

    Parameters
    ----------
    statistics : NeighbourStatistics
        The distances.

    Returns
    -------
    ndarray of shape (row_count,)
        1 for the only row of a class, and 0.5 if both distances are 0.
    """
    distance_sums = statistics.same_class_distance + statistics.enemy_distance
    enemy_ratios = np.full(len(distance_sums), 0.5)
    np.divide(statistics.enemy_distance, distance_sums, out=enemy_ratios, where=distance_sums > 0)
    return 1 - enemy_ratios


@jit_inner_kernel
def _compute_1nn_error(
    distance_bits: np.ndarray,
    label: int,
    point_labels: np.ndarray,
    point_groups: np.ndarray,
    excluded_group: IntLike,
) -> tuple[float, np.float32]:
    """Return the error rate and distance of the nearest points outside `excluded_group`."""
    min_bits = INFINITY_BITS
    for j in range(len(distance_bits)):
        min_bits = min(
            min_bits, distance_bits[j] if point_groups[j] != excluded_group else INFINITY_BITS
        )
    tie_count = np.int32(0)
    error_count = np.int32(0)
    for j in range(len(distance_bits)):
        is_nearest = (distance_bits[j] == min_bits) & (point_groups[j] != excluded_group)
        tie_count = np.int32(tie_count + is_nearest)
        error_count = np.int32(error_count + (is_nearest & (point_labels[j] != label)))
    return error_count / tie_count, np.int32(min_bits).view(np.float32)


@jit_kernel
def _fill_neighbour_statistics(
    distance_block: np.ndarray,
    row_indices: np.ndarray,
    point_attributes: tuple,
    y: np.ndarray,
    fold_ids: np.ndarray,
    statistics: NeighbourStatistics,
) -> None:
    """Fill `statistics` at `row_indices`. `point_attributes` holds indices, labels and fold ids."""
    for offset in range(len(distance_block)):
        i = row_indices[offset]
        distance_bits = distance_block[offset].view(np.int32)
        attribute_row = offset % len(point_attributes[0])
        point_indices = point_attributes[0][attribute_row]
        point_labels = point_attributes[1][attribute_row]
        point_fold_ids = point_attributes[2][attribute_row]
        label = y[i]
        row_index = np.int32(i)

        same_class_bits = INFINITY_BITS
        nonzero_enemy_bits = INFINITY_BITS
        # The high 32 bits of enemy_key are the distance, and the low 32 bits are the point index.
        enemy_key = np.int64(INFINITY_BITS) << 32
        for j in range(len(distance_bits)):
            is_same_class = point_labels[j] == label
            same_class_bits = min(
                same_class_bits,
                distance_bits[j]
                if is_same_class & (point_indices[j] != row_index)
                else INFINITY_BITS,
            )
            nonzero_enemy_bits = min(
                nonzero_enemy_bits,
                INFINITY_BITS if is_same_class | (distance_bits[j] == 0) else distance_bits[j],
            )
            candidate_bits = np.int64(INFINITY_BITS if is_same_class else distance_bits[j])
            enemy_key = min(enemy_key, (candidate_bits << 32) | point_indices[j])
        enemy_bits = np.int32(enemy_key >> 32)
        local_set_size = np.int32(0)
        for j in range(len(distance_bits)):
            local_set_size = np.int32(local_set_size + (distance_bits[j] < enemy_bits))

        statistics.same_class_distance[i] = np.int32(same_class_bits).view(np.float32)
        statistics.enemy_distance[i] = np.int32(enemy_bits).view(np.float32)
        statistics.nonzero_enemy_distance[i] = np.int32(nonzero_enemy_bits).view(np.float32)
        statistics.enemy_index[i] = enemy_key & LOW_32_BITS_MASK
        statistics.local_set_size[i] = local_set_size
        if same_class_bits == enemy_bits:
            statistics.leave_one_out_error[i] = _compute_1nn_error(
                distance_bits, label, point_labels, point_indices, row_index
            )[0]
        else:
            statistics.leave_one_out_error[i] = enemy_bits < same_class_bits
        statistics.out_of_fold_error[i], statistics.out_of_fold_distance[i] = _compute_1nn_error(
            distance_bits, label, point_labels, point_fold_ids, fold_ids[i]
        )


@jit_kernel
def _fill_query_errors(
    distance_block: np.ndarray,
    query_indices: np.ndarray,
    point_attributes: tuple,
    query_labels: np.ndarray,
    errors: np.ndarray,
    nearest_distances: np.ndarray,
) -> None:
    """Fill the 1-NN `errors` and `nearest_distances` at `query_indices`."""
    for offset in range(len(distance_block)):
        i = query_indices[offset]
        distance_bits = distance_block[offset].view(np.int32)
        point_labels = point_attributes[1][offset % len(point_attributes[1])]
        # No label is -1, so no point is excluded.
        errors[i], nearest_distances[i] = _compute_1nn_error(
            distance_bits, query_labels[i], point_labels, point_labels, np.int32(-1)
        )
