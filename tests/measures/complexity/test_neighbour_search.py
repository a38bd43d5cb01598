"""Neighbour lists must give the same results as the full distance matrix."""

import numpy as np
import pytest

from dmrun.learning.numerics import distances
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.neighbour_lists import build_neighbour_lists
from dmrun.learning.numerics.threads import use_thread_budget
from dmrun.measures import MEASURES
from dmrun.measures.complexity.instance_hardness import compute_instance_hardness
from dmrun.measures.registry import MAX_NEIGHBOUR_MEASURE_ROW_COUNT
from tests.support.helpers import make_measure_context

ROW_COUNT = 1500
NEIGHBOUR_MEASURES = [
    measure for measure in MEASURES.values() if measure.max_rows == MAX_NEIGHBOUR_MEASURE_ROW_COUNT
]
TRANSFORM_BY_DISTRIBUTION = {
    "overlapping": lambda X, y: X + 0.5 * y[:, None],
    "separated": lambda X, y: X + 30 * y[:, None],
    "tied": lambda X, y: np.round(X[:, :3] + y[:, None]),
    "compact_clusters": lambda X, y: X * 1e-6 + (np.arange(ROW_COUNT) % 4)[:, None],
    "heavy_tailed": lambda X, y: np.exp(4 * X + y[:, None]),
    "one_dimensional": lambda X, y: X[:, :1] + 2 * y[:, None],
}


def make_dataset(distribution):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=ROW_COUNT)
    transform = TRANSFORM_BY_DISTRIBUTION[distribution]
    return transform(rng.normal(size=(ROW_COUNT, 7)), y), y


def compute_measures_and_hardness(distribution):
    context = make_measure_context(*make_dataset(distribution))
    with use_thread_budget(2):
        values = {measure.name: measure(context).value for measure in NEIGHBOUR_MEASURES}
        return values, compute_instance_hardness(context)


@pytest.mark.parametrize("is_manhattan", [False, True])
@pytest.mark.parametrize("distribution", TRANSFORM_BY_DISTRIBUTION)
def test_neighbour_lists_are_exact_within_coverage_radius(distribution, is_manhattan):
    X, _ = make_dataset(distribution)
    distance_matrix = PairwiseDistances(X, is_manhattan=is_manhattan).matrix
    neighbour_lists = build_neighbour_lists(
        PairwiseDistances(X, is_manhattan=is_manhattan, store_matrix=False)
    )
    expected_distances = np.take_along_axis(distance_matrix, neighbour_lists.indices, axis=1)
    np.testing.assert_array_equal(neighbour_lists.distances, expected_distances)
    radii = neighbour_lists.coverage_radii[:, None]
    covered_counts = (neighbour_lists.distances < radii).sum(axis=1)
    np.testing.assert_array_equal(covered_counts, (distance_matrix < radii).sum(axis=1))
    if distribution == "overlapping":
        assert covered_counts.min() > 100


@pytest.mark.slow
@pytest.mark.parametrize("distribution", TRANSFORM_BY_DISTRIBUTION)
def test_measures_are_equal_with_neighbour_lists_and_stored_matrix(distribution, monkeypatch):
    expected_values, expected_hardness = compute_measures_and_hardness(distribution)
    monkeypatch.setattr(distances, "MAX_STORED_ROWS", 0)
    values, hardness = compute_measures_and_hardness(distribution)
    assert len(expected_values) > 15
    assert values == expected_values
    for column_name, expected in expected_hardness.items():
        assert hardness[column_name] == pytest.approx(expected, abs=1e-12)
