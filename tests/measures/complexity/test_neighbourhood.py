import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier

from tests.support.helpers import compute_measure_values
from tests.support.measure_references import (
    ENEMY_DISTANCES,
    SAME_CLASS_DISTANCES,
    X_INTERPOLATED,
    X,
    Y,
    assert_matches_reference,
    compute_cv_error,
)


def test_output_noise_matches_sklearn():
    assert_matches_reference("output_noise", compute_cv_error(KNeighborsClassifier(1)))


def test_loo_1nn_error_matches_reference():
    assert_matches_reference("loo_1nn_error", (ENEMY_DISTANCES < SAME_CLASS_DISTANCES).mean())


def test_neighbour_distance_ratio_matches_reference():
    expected = SAME_CLASS_DISTANCES.mean() / ENEMY_DISTANCES.mean()
    assert_matches_reference("neighbour_distance_ratio", expected)


def test_nn_nonlinearity_matches_reference():
    y_predicted = Y[cdist(X_INTERPOLATED, X).argmin(axis=1)]
    assert_matches_reference("nn_nonlinearity", (y_predicted != Y).mean())


def test_neighbour_nonlinearity_matches_gower_reference():
    ranges = np.ptp(X, axis=0)
    y_predicted = Y[cdist(X_INTERPOLATED / ranges, X / ranges, "cityblock").argmin(axis=1)]
    assert_matches_reference("neighbour_nonlinearity", (y_predicted != Y).mean())


def test_loo_1nn_error_averages_equidistant_neighbours():
    # Row 1 is at distance 1 from both classes, so its error is 0.5. The error of row 2 is 1.
    values = compute_measure_values([0, 1, 2], list("aab"), "loo_1nn_error")
    assert values.item() == pytest.approx(1.5 / 3)


def test_loo_1nn_error_resolves_small_distances_far_from_origin():
    cluster = np.arange(10) * 1e-4 + 1e4
    X_clustered = np.r_[cluster, cluster + 0.01, -1e4][:, None]
    values = compute_measure_values(X_clustered, [0] * 10 + [1] * 11, "loo_1nn_error")
    assert values.item() == pytest.approx(1 / 21)
