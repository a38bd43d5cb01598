from itertools import combinations

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import dmrun
from dmrun.learning.models.tree.binning import MAX_BINS, fit_bin_mapper
from dmrun.learning.models.tree.ensemble import concatenate_trees
from dmrun.learning.models.tree.forest_builder import ForestTreeBuilder
from dmrun.learning.models.tree.tree_builder import TreeParams
from tests.support.helpers import make_blobs


def fit_single_tree(X, y, max_depth, categorical_indices=()):
    """Fit one tree to all rows and features, with exhaustive splits."""
    bin_mapper = fit_bin_mapper(X, list(categorical_indices), MAX_BINS)
    tree_params = TreeParams(
        max_depth=max_depth,
        max_features=X.shape[1],
        has_random_splits=False,
        min_child_weight=0.5,
        l2_regularization=0.0,
    )
    rng = np.random.default_rng(0)
    builder = ForestTreeBuilder(bin_mapper(X), bin_mapper.is_categorical, y, None, tree_params, rng)
    tree = builder.build_tree(np.ones(len(y), bool), subsample_fraction=1.0)
    return concatenate_trees(bin_mapper, [tree])


def compute_mean_gini(probabilities):
    return (1 - (probabilities**2).sum(axis=1)).mean()


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("class_count", [2, 3, 4])
def test_tree_matches_sklearn_decision_tree(class_count, missing_fraction):
    X, y = make_blobs(240, 5, class_count, class_separation=1.0)
    X[np.random.default_rng(1).random(X.shape) < missing_fraction] = np.nan
    expected = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X, y).predict_proba(X)
    probabilities = fit_single_tree(X, y, max_depth=2).compute_scores(X)
    assert probabilities == pytest.approx(expected, abs=1e-5)


def test_categorical_split_is_optimal_and_routes_unseen_levels_to_larger_child():
    rng = np.random.default_rng(0)
    levels = rng.integers(1, 8, 500)
    y = (rng.random(500) < rng.random(8)[levels]).astype(int)

    def compute_split_gini(left_levels):
        child_indices = np.isin(levels, left_levels).astype(int)
        child_means = np.bincount(child_indices, y) / np.bincount(child_indices)
        positive_probabilities = child_means[child_indices]
        return compute_mean_gini(np.c_[positive_probabilities, 1 - positive_probabilities])

    min_gini = min(
        compute_split_gini(left_levels)
        for left_count in (1, 2, 3)
        for left_levels in combinations(range(1, 8), left_count)
    )
    X = levels[:, None].astype(float)
    tree = fit_single_tree(X, y, max_depth=1, categorical_indices=[0])
    probabilities = tree.compute_scores(X)
    assert compute_mean_gini(probabilities) == pytest.approx(min_gini, abs=1e-5)

    larger_child_probability = np.median(probabilities[:, 1])
    X_unseen = np.array([[9], [500]])
    assert tree.compute_scores(X_unseen)[:, 1] == pytest.approx(larger_child_probability)


@pytest.mark.slow
@pytest.mark.parametrize("classifier_name", ["boosting", "forest"])
def test_trees_with_projected_targets_separate_25_classes(classifier_name):
    X = np.random.default_rng(0).random((2500, 2))
    y = (X * 5).astype(int) @ [1, 5]
    classifier = dmrun.Classifier(classifier_name).fit(X[:1500], y[:1500])
    assert classifier.score(X[1500:], y[1500:]) > 0.93
