"""The class weighting of a problem, and the isolation of its cached preprocessing."""

import numpy as np
import pytest

import dmrun
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.runner.unit_names import THESIS_CLASSIFIERS
from tests.support.helpers import evaluate_errors, make_blobs, make_problem


def make_imbalanced_dataset():
    y = np.arange(600) < 45
    return np.random.default_rng(0).normal(size=(600, 2)) + y[:, None], y


def test_replace_values_reuses_splits_but_not_cached_views():
    problem = make_problem(*make_blobs(), scale="none")
    values = problem.labelled_data.values
    assert np.array_equal(problem.get_split_views("matrix")[0].X, values)
    negated_problem = problem.replace_values(-values, "none")
    assert negated_problem.splits is problem.splits
    assert np.array_equal(negated_problem.get_split_views("matrix")[0].X, -values)
    assert np.array_equal(problem.get_split_views("matrix")[0].X, values)


def test_select_features_recomputes_pairwise_distances():
    view = make_problem(*make_blobs(feature_count=4)).get_final_view("matrix")
    original_points = view.pairwise_distances.points
    selected_view = view.select_features(np.array([0, 2]))
    expected_points = PairwiseDistances(view.X.take([0, 2], axis=1)).points
    assert np.array_equal(selected_view.pairwise_distances.points, expected_points)
    assert not np.array_equal(original_points, expected_points)


@pytest.mark.slow
def test_balanced_metric_reduces_balanced_error_of_classifiers():
    X, y = make_imbalanced_dataset()
    names = [*THESIS_CLASSIFIERS, "logistic"]
    unweighted_errors = evaluate_errors(X, y, classifiers=names, column="balanced_error")
    results = dmrun.evaluate(X, y, classifiers=names, metric="balanced")
    improvements = unweighted_errors - results.set_index("classifier").balanced_error
    assert improvements.drop("tree").min() > 0.05
    assert results.balanced_error.is_monotonic_increasing
    assert results.balanced_error.between(results.low, results.high).all()


def test_weighting_option_overrides_default_weighting_of_metric():
    X, y = make_imbalanced_dataset()

    def compute_balanced_error(**options):
        return evaluate_errors(X, y, classifiers="nb", column="balanced_error", **options).nb

    unweighted_error = compute_balanced_error(weighting="none")
    sqrt_weighted_error = compute_balanced_error(weighting="sqrt")
    assert unweighted_error > sqrt_weighted_error > compute_balanced_error(weighting="balanced")
    assert compute_balanced_error(metric="balanced", weighting="none") == unweighted_error
