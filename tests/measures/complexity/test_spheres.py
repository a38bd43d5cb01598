import numpy as np
import pytest

from tests.support.measure_references import (
    CLASS_COUNT,
    DISTANCE_MATRIX,
    ENEMY_DISTANCES,
    FEATURE_COUNT,
    ROW_COUNT,
    SAME_CLASS_MASK,
    X,
    Y,
    assert_matches_reference,
    find_between_class_edges,
)


def compute_cover_references():
    uncovered_indices = set(range(ROW_COUNT))
    spheres = []
    while uncovered_indices:
        centre_index = max(sorted(uncovered_indices), key=ENEMY_DISTANCES.__getitem__)
        centre_distances = DISTANCE_MATRIX[centre_index]
        member_indices = [
            j for j in uncovered_indices if centre_distances[j] < ENEMY_DISTANCES[centre_index]
        ]
        radius = max(centre_distances[member_indices], default=0)
        spheres.append((centre_index, len(member_indices) + 1, radius))
        uncovered_indices -= {centre_index, *member_indices}
    centre_indices, row_counts, radii = map(np.array, zip(*spheres))
    size_threshold = ROW_COUNT / CLASS_COUNT / FEATURE_COUNT
    edges = find_between_class_edges(X[centre_indices], Y[centre_indices])
    densities = row_counts[radii > 0] / radii[radii > 0] ** FEATURE_COUNT
    return {
        "sphere_fraction": len(spheres) / ROW_COUNT,
        "sphere_size": row_counts.mean(),
        "large_sphere_fraction": (row_counts > size_threshold).sum() / ROW_COUNT,
        "boundary_complexity": len(edges) / len(spheres),
        "scale_variation": np.log(densities).std() / FEATURE_COUNT,
    }


COVER_REFERENCES = compute_cover_references()


@pytest.mark.parametrize("measure_name", COVER_REFERENCES)
def test_greedy_cover_measure_matches_reference(measure_name):
    assert_matches_reference(measure_name, COVER_REFERENCES[measure_name])


def test_covering_balls_matches_reference():
    radius_step = 0.55 * ENEMY_DISTANCES.min()
    radii = (np.floor(ENEMY_DISTANCES / radius_step) - 1) * radius_step
    is_contained = (SAME_CLASS_MASK & (DISTANCE_MATRIX + radii[:, None] < radii)).any(axis=1)
    assert_matches_reference("covering_balls", 1 - is_contained.mean())
