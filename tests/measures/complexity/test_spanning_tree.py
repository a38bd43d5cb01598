import numpy as np

from tests.support.helpers import compute_measure_values
from tests.support.measure_references import (
    ROW_COUNT,
    X,
    Y,
    assert_matches_reference,
    find_between_class_edges,
)


def test_boundary_fraction_matches_scipy():
    boundary_indices = np.unique(find_between_class_edges(X, Y))
    assert_matches_reference("boundary_fraction", len(boundary_indices) / ROW_COUNT)


def test_boundary_fraction_includes_zero_length_edges():
    assert compute_measure_values([0, 0, 5, 5], list("aabb"), "boundary_fraction").item() == 0.5
