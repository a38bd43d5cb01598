import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dmrun
from dmrun.measures import EncodedDataset, MeasureContext
from dmrun.measures.complexity.instance_hardness import compute_instance_hardness
from tests.support.measure_references import (
    CONTEXT,
    DISTANCE_MATRIX,
    ENEMY_DISTANCES,
    SAME_CLASS_DISTANCES,
    X,
    Y,
    find_between_class_edges,
)


def test_instance_hardness_matches_reference():
    hardness = compute_instance_hardness(CONTEXT)
    neighbour_labels = Y[DISTANCE_MATRIX.argsort(axis=1)[:, :5]]
    enemy_fractions = (neighbour_labels != Y[:, None]).mean(axis=1)
    distance_ratios = SAME_CLASS_DISTANCES / (SAME_CLASS_DISTANCES + ENEMY_DISTANCES)
    local_set_sizes = (ENEMY_DISTANCES[:, None] > DISTANCE_MATRIX).sum(axis=1) + 1
    boundary_indices = np.unique(find_between_class_edges(X, Y))
    assert hardness["disagreeing_neighbours"] == pytest.approx(enemy_fractions)
    assert hardness["distance_ratio"] == pytest.approx(distance_ratios, rel=1e-5)
    np.testing.assert_array_equal(hardness["local_set_size"], local_set_sizes)
    np.testing.assert_array_equal(np.flatnonzero(hardness["on_boundary"]), boundary_indices)


@pytest.mark.parametrize("row_count", [4, 60, 400])
def test_disagreeing_neighbours_averages_ties(row_count):
    points = np.random.default_rng(row_count).integers(5, size=(row_count, 2)).astype(float)
    labels = np.arange(row_count, dtype=np.int32) % 2
    dataset = EncodedDataset(
        points,
        labels,
        source_feature_indices=np.arange(2),
        feature_count=2,
        is_indicator=np.zeros(2, bool),
    )

    k = min(5, row_count - 1)
    distance_matrix = cdist(points, points) + np.diag(np.full(row_count, np.inf))
    kth_distances = np.sort(distance_matrix, axis=1)[:, [k - 1]]
    nearer_mask = distance_matrix < kth_distances
    tied_mask = distance_matrix == kth_distances
    enemy_mask = labels[:, None] != labels
    tied_enemy_fractions = (tied_mask & enemy_mask).sum(axis=1) / tied_mask.sum(axis=1)
    tied_enemy_counts = (k - nearer_mask.sum(axis=1)) * tied_enemy_fractions
    expected = ((nearer_mask & enemy_mask).sum(axis=1) + tied_enemy_counts) / k

    hardness = compute_instance_hardness(MeasureContext(dataset))
    assert hardness["disagreeing_neighbours"] == pytest.approx(expected)


@pytest.mark.slow
def test_hardness_preserves_source_row_numbers_and_index():
    frame = pd.DataFrame(
        {"x": [0, 0.1, 7, 0.2, 5, 5.1, 0.15], "class": ["a", "a", None, "a", "b", "b", "b"]},
        index=list("pqrstuv"),
    )
    hardness = dmrun.hardness(frame)
    assert list(hardness.row) == [1, 2, 4, 5, 6, 7]
    assert hardness.distance_ratio.idxmax() == "v"


@pytest.mark.slow
def test_gower_distance_weights_level_change_as_full_feature_range():
    frame = pd.DataFrame({"x": [0.0, 0.5, 10, 9.5], "kind": list("abcc")})
    hardness = dmrun.hardness(frame, list("ppqq"), distance="gower")
    assert hardness.distance_ratio[0] == pytest.approx(1.05 / (1.05 + 1.95))
