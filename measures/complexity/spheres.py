"""Measures based on covering each class with spheres that contain no other class.

The thesis (3.6.3, 3.7), the review (2.3.1) and Lorena et al. each construct a different cover.
"""

from typing import NamedTuple

import numpy as np

from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import jit_kernel
from dmrun.learning.numerics.neighbour_lists import (
    NeighbourLists,
    allocate_full_scan_buffers,
    build_neighbour_lists,
    find_radius_candidates,
    scan_neighbours,
)
from dmrun.measures.complexity.neighbour_search import get_neighbour_lists, get_neighbour_statistics
from dmrun.measures.complexity.neighbourhood import (
    NEIGHBOUR_OPTIONS,
    TIE_DEPENDENT_NEIGHBOUR_OPTIONS,
)
from dmrun.measures.complexity.spanning_tree import find_between_class_edges
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import register_measure
from dmrun.measures.results import UndefinedMeasureError

# In covering_balls, the radius step as a fraction of the minimum distance between classes.
RADIUS_STEP_FRACTION = 0.55
# Tolerances for float32 rounding of distances: in a step count, and in the containment test.
STEP_COUNT_TOLERANCE = 1e-5
CONTAINMENT_DISTANCE_FACTOR = 1 + 1e-6


class SphereCover(NamedTuple):
    """The thesis's greedy cover. Each field has shape (sphere_count,).

    Attributes
    ----------
    centre_indices : ndarray
        The row at the centre of each sphere.
    row_counts : ndarray
        The number of rows assigned to each sphere, including its centre.
    radii : ndarray
        The distance from each centre to its farthest assigned row.
    """

    centre_indices: np.ndarray
    row_counts: np.ndarray
    radii: np.ndarray


@cache_in_context
def _get_sphere_cover(context: MeasureContext) -> SphereCover:
    distances = context.get_pairwise_distances()
    enemy_distances = get_neighbour_statistics(context, distances).enemy_distance
    row_counts, radii = _build_greedy_cover(
        distances.kernel_args,
        get_neighbour_lists(context, distances),
        allocate_full_scan_buffers(distances),
        np.argsort(-enemy_distances, kind="stable"),
        enemy_distances,
    )
    centre_indices = np.flatnonzero(row_counts)
    return SphereCover(centre_indices, row_counts[centre_indices], radii[centre_indices])


@jit_kernel
def _build_greedy_cover(
    distance_args: tuple,
    neighbour_lists: NeighbourLists,
    scan_buffers: tuple,
    row_order: np.ndarray,
    max_radii: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """In `row_order`, assign to each uncovered row the uncovered rows nearer than its `max_radii`.

    Returns the row count and the radius of each row's sphere. Both are 0 unless it is a centre.
    """
    row_count = len(row_order)
    uncovered_mask = np.ones(row_count, np.bool_)
    row_counts = np.zeros(row_count, np.int64)
    radii = np.zeros(row_count)
    for centre_index in row_order:
        if not uncovered_mask[centre_index]:
            continue
        uncovered_mask[centre_index] = False
        row_counts[centre_index] = 1
        max_radius = np.float32(max_radii[centre_index])
        point_indices, point_distances = find_radius_candidates(
            distance_args, neighbour_lists, centre_index, max_radius, scan_buffers
        )
        for j in range(len(point_indices)):
            if point_distances[j] < max_radius and uncovered_mask[point_indices[j]]:
                uncovered_mask[point_indices[j]] = False
                row_counts[centre_index] += 1
                radii[centre_index] = max(radii[centre_index], point_distances[j])
    return row_counts, radii


@register_measure("thesis.T1", "covering spheres per row", **TIE_DEPENDENT_NEIGHBOUR_OPTIONS)
def sphere_fraction(context: MeasureContext) -> float:
    """The number of spheres in a greedy cover, divided by N. Each step selects the uncovered row
    farthest from its nearest enemy, and covers all uncovered rows within that distance."""
    return len(_get_sphere_cover(context).row_counts) / context.row_count


@register_measure(
    "thesis.T2",
    "rows per covering sphere",
    value_range="1 to ∞",
    harder_direction="lower",
    **TIE_DEPENDENT_NEIGHBOUR_OPTIONS,
)
def sphere_size(context: MeasureContext) -> float:
    """The mean number of rows in the spheres of sphere_fraction."""
    return _get_sphere_cover(context).row_counts.mean()


@register_measure(
    "thesis",
    "large covering spheres per row",
    harder_direction=None,
    **TIE_DEPENDENT_NEIGHBOUR_OPTIONS,
)
def large_sphere_fraction(context: MeasureContext) -> float:
    """The number of spheres with more than (N/C)/d rows, divided by N (thesis 5.4.2.5)."""
    feature_count = len(np.unique(context.dataset.source_feature_indices))
    size_threshold = context.row_count / context.class_count / feature_count
    return (_get_sphere_cover(context).row_counts > size_threshold).sum() / context.row_count


@register_measure(
    "thesis.DBC", "between-class edges per covering sphere", **TIE_DEPENDENT_NEIGHBOUR_OPTIONS
)
def boundary_complexity(context: MeasureContext) -> float:
    """The number of between-class edges in the minimum spanning tree of the sphere centres,
    divided by the number of spheres."""
    centre_indices = _get_sphere_cover(context).centre_indices
    distances = context.get_pairwise_distances()
    centre_distances = PairwiseDistances(
        distances.points[centre_indices], is_manhattan=distances.is_manhattan
    )
    edges = find_between_class_edges(
        centre_distances, build_neighbour_lists(centre_distances), context.y[centre_indices]
    )
    return len(edges) / len(centre_indices)


@register_measure(
    "thesis.T4",
    "variation in local density",
    value_range="0 to ∞",
    **TIE_DEPENDENT_NEIGHBOUR_OPTIONS,
)
def scale_variation(context: MeasureContext) -> float:
    """The SD of ln(row count / radius^d) / d across the spheres with a positive radius; 0 if there
    are none."""
    _, row_counts, radii = _get_sphere_cover(context)
    positive_mask = radii > 0
    if not positive_mask.any():
        return 0.0
    log_counts = np.log(row_counts[positive_mask])
    return np.std(log_counts / context.X.shape[1] - np.log(radii[positive_mask]))


@register_measure("review.T1", "fraction of maximal covering balls", **NEIGHBOUR_OPTIONS)
def covering_balls(context: MeasureContext) -> float:
    """The fraction of rows whose ball is not strictly inside another ball of the same class. A
    ball's radius is (floor(r/ε) - 1) ε, where r is the distance to the nearest enemy and ε is 0.55
    times the minimum non-zero distance between classes."""
    distances = context.get_pairwise_distances()
    statistics = get_neighbour_statistics(context, distances)
    radius_step = RADIUS_STEP_FRACTION * statistics.nonzero_enemy_distance.min()
    if not np.isfinite(radius_step):
        raise UndefinedMeasureError("all rows have identical feature values")
    step_counts = np.floor(statistics.enemy_distance / radius_step + STEP_COUNT_TOLERANCE)
    radii = np.maximum(step_counts - 1, 0) * radius_step
    contained_mask = np.zeros(context.row_count, bool)
    scan_neighbours(
        distances,
        get_neighbour_lists(context, distances),
        _mark_contained_balls,
        (radii,),
        radii,
        contained_mask,
        get_radii=lambda: radii,
    )
    return 1 - contained_mask.mean()


@jit_kernel
def _mark_contained_balls(
    distance_block: np.ndarray,
    row_indices: np.ndarray,
    point_attributes: tuple,
    radii: np.ndarray,
    contained_mask: np.ndarray,
) -> None:
    """Set `contained_mask` for the balls that are strictly inside the balls of `row_indices`.

    Labels are not compared, because a ball contains only rows of its centre's class.
    """
    for offset in range(len(distance_block)):
        point_distances = distance_block[offset]
        radius = radii[row_indices[offset]]
        attribute_row = offset % len(point_attributes[0])
        point_indices = point_attributes[0][attribute_row]
        point_radii = point_attributes[1][attribute_row]
        for j in range(len(point_distances) if radius > 0 else 0):
            if point_distances[j] * CONTAINMENT_DISTANCE_FACTOR < radius - point_radii[j]:
                contained_mask[point_indices[j]] = True


@register_measure(
    "lorena.T1", "covering hyperspheres per row (Gower)", **TIE_DEPENDENT_NEIGHBOUR_OPTIONS
)
def hypersphere_fraction(context: MeasureContext) -> float:
    """The fraction of hyperspheres that remain after pruning. Each is tangent to its nearest
    enemy's under Gower distance. In descending order of row count, each removes those whose
    centres it contains."""
    distances = context.get_pairwise_distances("gower")
    statistics = get_neighbour_statistics(context, distances)
    distance_order = np.argsort(statistics.enemy_distance, kind="stable")
    radii = _compute_tangent_radii(
        statistics.enemy_index, statistics.enemy_distance, distance_order
    ).astype(np.float32)
    neighbour_lists = get_neighbour_lists(context, distances)
    row_counts = np.empty(context.row_count, int)
    scan_neighbours(
        distances,
        neighbour_lists,
        _count_rows_within_radii,
        (),
        radii,
        row_counts,
        get_radii=lambda: radii,
    )
    sphere_count = _count_unpruned_spheres(
        distances.kernel_args,
        neighbour_lists,
        allocate_full_scan_buffers(distances),
        np.argsort(-row_counts, kind="stable"),
        radii,
    )
    return sphere_count / context.row_count


@jit_kernel
def _compute_tangent_radii(
    enemy_indices: np.ndarray, enemy_distances: np.ndarray, row_order: np.ndarray
) -> np.ndarray:
    """Return the radii at which each sphere is tangent to its nearest enemy's.

    `row_order` must sort `enemy_distances` in ascending order.
    """
    radii = np.full(len(enemy_indices), -1.0)
    for i in row_order:
        if radii[enemy_indices[i]] < 0:
            # An unassigned enemy has the same enemy distance as row i, so their radii are equal.
            radii[enemy_indices[i]] = enemy_distances[i] / 2
        if radii[i] < 0:
            radii[i] = enemy_distances[i] - radii[enemy_indices[i]]
    return radii


@jit_kernel
def _count_rows_within_radii(
    distance_block: np.ndarray,
    row_indices: np.ndarray,
    _point_attributes: tuple,
    radii: np.ndarray,
    row_counts: np.ndarray,
) -> None:
    for offset in range(len(distance_block)):
        radius = radii[row_indices[offset]]
        count = np.int32(0)
        for j in range(distance_block.shape[1]):
            count = np.int32(count + (distance_block[offset, j] <= radius))
        row_counts[row_indices[offset]] = count


@jit_kernel
def _count_unpruned_spheres(
    distance_args: tuple,
    neighbour_lists: NeighbourLists,
    scan_buffers: tuple,
    row_order: np.ndarray,
    radii: np.ndarray,
) -> int:
    """In `row_order`, prune the spheres centred inside each unpruned sphere; count the rest."""
    unpruned_mask = np.ones(len(row_order), np.bool_)
    for centre_index in row_order:
        if unpruned_mask[centre_index]:
            radius = radii[centre_index]
            point_indices, point_distances = find_radius_candidates(
                distance_args, neighbour_lists, centre_index, radius, scan_buffers
            )
            for j in range(len(point_indices)):
                if point_distances[j] <= radius:
                    unpruned_mask[point_indices[j]] = False
            unpruned_mask[centre_index] = True
    return unpruned_mask.sum()
