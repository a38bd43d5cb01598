"""Instance hardness: how difficult each row is to classify."""

import numpy as np

from dmrun.learning.numerics.jit import find_rank_bounds, jit_kernel
from dmrun.learning.numerics.neighbour_lists import scan_neighbours
from dmrun.measures.complexity.neighbour_search import (
    compute_distance_ratios,
    get_neighbour_lists,
    get_neighbour_statistics,
)
from dmrun.measures.complexity.spanning_tree import get_boundary_mask
from dmrun.measures.context import MeasureContext

# Result ids include VERSION. Increment it when a hardness value changes.
VERSION = 1
NEIGHBOUR_COUNT = 5
# The number of passes over the rows in compute_instance_hardness, for progress reporting.
HARDNESS_PASS_COUNT = 4


def compute_instance_hardness(context: MeasureContext) -> dict[str, np.ndarray]:
    """Compute the hardness measures of each row.

    Parameters
    ----------
    context : MeasureContext
        The dataset. All its rows are used.

    Returns
    -------
    dict of str to ndarray of shape (row_count,)
        ``disagreeing_neighbours`` is the fraction of the `NEIGHBOUR_COUNT` nearest neighbours that
        have another class. ``on_boundary`` is whether the minimum spanning tree connects the row to
        another class. For ``distance_ratio``, see `compute_distance_ratios`; for
        ``local_set_size``, see `NeighbourStatistics`.
    """
    distances = context.get_pairwise_distances()
    statistics = get_neighbour_statistics(context, distances)
    return {
        "disagreeing_neighbours": _compute_neighbour_disagreement(context),
        "on_boundary": get_boundary_mask(context, distances),
        "distance_ratio": compute_distance_ratios(statistics),
        "local_set_size": statistics.local_set_size,
    }


def _compute_neighbour_disagreement(context: MeasureContext) -> np.ndarray:
    distances = context.get_pairwise_distances()
    neighbour_count = min(NEIGHBOUR_COUNT, context.row_count - 1)
    enemy_fractions = np.empty(context.row_count)
    radii = np.empty(context.row_count)
    scan_neighbours(
        distances,
        get_neighbour_lists(context, distances),
        _fill_enemy_fractions,
        (context.y,),
        context.y,
        neighbour_count,
        enemy_fractions,
        radii,
        get_radii=lambda: radii,
    )
    return enemy_fractions


@jit_kernel
def _fill_enemy_fractions(
    distance_block: np.ndarray,
    row_indices: np.ndarray,
    point_attributes: tuple,
    y: np.ndarray,
    k: int,
    enemy_fractions: np.ndarray,
    radii: np.ndarray,
) -> None:
    """Fill `enemy_fractions` among the `k` nearest neighbours, and `radii` that contain them.

    Neighbours that tie for rank `k` are averaged.
    """
    for offset in range(len(distance_block)):
        i = row_indices[offset]
        distance_bits = distance_block[offset].view(np.int32)
        point_labels = point_attributes[1][offset % len(point_attributes[1])]
        label = y[i]
        # The rank is k + 1 because the distances include the row itself.
        lower_bits, upper_bits, lower_count, upper_count = find_rank_bounds(
            distance_bits, k + 1, k + 1
        )
        lower_enemy_count = np.int32(0)
        upper_enemy_count = np.int32(0)
        for j in range(len(distance_bits)):
            is_enemy = point_labels[j] != label
            lower_enemy_count = np.int32(
                lower_enemy_count + ((distance_bits[j] <= lower_bits) & is_enemy)
            )
            upper_enemy_count = np.int32(
                upper_enemy_count + ((distance_bits[j] <= upper_bits) & is_enemy)
            )
        untied_count = max(lower_count, 1)
        tied_enemy_fraction = (upper_enemy_count - lower_enemy_count) / (upper_count - untied_count)
        enemy_fractions[i] = (lower_enemy_count + (k + 1 - untied_count) * tied_enemy_fraction) / k
        radii[i] = np.int32(upper_bits).view(np.float32)
