"""The decision tree equals scikit-learn's before pruning, and is pruned as in C4.5."""

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from dmrun.learning.models.tree.decision_tree import fit_decision_tree
from tests.support.helpers import make_blobs, standardize_columns


def predict_with_sklearn(X_train, y_train, X_test):
    reference = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=0)
    return reference.fit(X_train, y_train).predict_proba(X_test)


def test_unpruned_tree_matches_sklearn_with_missing_values():
    X, y = make_blobs(600)
    missing_mask = np.random.default_rng(0).random(X.shape) < 0.2
    X = np.where(missing_mask, np.nan, X).astype(np.float32)
    tree = fit_decision_tree(X[:300], y[:300], None, 3, 0, prune=False)
    expected = predict_with_sklearn(X[:300], y[:300], X[300:])
    assert np.array_equal(tree.compute_scores(X[300:]), expected)


def test_pruning_removes_nodes_from_tree_that_matches_sklearn():
    X, y = make_blobs(1900, 5, class_separation=1.0)
    X = standardize_columns(X).astype(np.float32)
    unpruned_tree = fit_decision_tree(X[:900], y[:900], None, 3, 0, prune=False)
    expected = predict_with_sklearn(X[:900], y[:900], X[900:])
    assert np.array_equal(unpruned_tree.compute_scores(X[900:]), expected)
    pruned_tree = fit_decision_tree(X[:900], y[:900], None, 3, 0)
    unpruned_node_count = len(set(unpruned_tree.pruned_leaf_index))
    assert 1 < len(set(pruned_tree.pruned_leaf_index)) < 0.8 * unpruned_node_count


def test_pruning_matches_manual_pessimistic_error_calculation():
    X = np.r_[np.zeros(6), np.ones(10)].astype(np.float32)[:, None]
    # Leaves with 0 errors in 6 rows and 1 error in 10 rows have a pessimistic error count of
    # 6 * 0.206 + 10 * 0.247 = 3.71. A single leaf has 16 * 0.160 = 2.55, so the split is pruned.
    y_with_outlier = np.r_[np.zeros(15, int), 1]
    assert set(fit_decision_tree(X, y_with_outlier, None, 2, 0).pruned_leaf_index) == {0}
    y_separable = X[:, 0].astype(int)
    assert set(fit_decision_tree(X, y_separable, None, 2, 0).pruned_leaf_index) == {0, 1, 2}
