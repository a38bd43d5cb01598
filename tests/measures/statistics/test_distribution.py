import numpy as np
import pytest
from scipy import stats

from dmrun.measures.statistics.distribution import compute_normal_scores, find_class_clusters


def test_find_class_clusters_splits_three_blobs_but_not_ring():
    rng = np.random.default_rng(0)
    ring_angles = rng.uniform(0, 2 * np.pi, 900)
    blob_angles = np.arange(900) % 3 * 2.1
    angles = np.r_[ring_angles, blob_angles]
    X = 6 * np.c_[np.cos(angles), np.sin(angles), np.zeros(1800)] + rng.normal(size=(1800, 3))
    y = np.arange(1800) // 900

    cluster_count_by_class, feature_indices = find_class_clusters(X, np.arange(3), y, rng)
    assert cluster_count_by_class == {1: 3}
    assert set(feature_indices) == {0, 1}


def test_compute_normal_scores_averages_ties_and_preserves_missing_values():
    scores = compute_normal_scores(np.array([[5.0], [np.nan], [1], [5], [900]]))
    expected = stats.norm.ppf([0.5, np.nan, 0.125, 0.5, 0.875])
    assert scores[:, 0] == pytest.approx(expected, nan_ok=True)
