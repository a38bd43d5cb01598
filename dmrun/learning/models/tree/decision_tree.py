"""Decision trees that scikit-learn fits, with the pessimistic pruning of C4.5."""

import threading
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv

from dmrun.learning.models.base import FittedModel, are_valid_indices, smooth_votes
from dmrun.learning.numerics.jit import jit_kernel
from dmrun.utils.lazy_import import IMPORT_LOCK

PRUNING_CONFIDENCE = 0.25
_DEFAULT_TREE_PARAMS = {"criterion": "entropy", "min_samples_leaf": 2}
_thread_state = threading.local()


@dataclass(frozen=True)
class DecisionTreeModel(FittedModel):
    """A decision tree, in which children have higher indices than their parents.

    The scores are probabilities.

    Attributes
    ----------
    children : ndarray of shape (node_count, 2)
        The left and the right child, or -1 for a leaf.
    feature_index, threshold : ndarray of shape (node_count,)
        A row goes to the left child if its value of the feature is at most the threshold.
    missing_go_to_left : ndarray of shape (node_count,)
        Whether a row with a missing value goes to the left child.
    pruned_leaf_index : ndarray of shape (node_count,)
        The ancestor that replaces a pruned node, or else the index of the node itself.
    class_probabilities : ndarray of shape (node_count, class_count)
        The class proportions of the training rows in the node.
    row_counts : ndarray of shape (node_count,)
        The number of training rows in the node.
    """

    children: np.ndarray
    feature_index: np.ndarray
    threshold: np.ndarray
    missing_go_to_left: np.ndarray
    pruned_leaf_index: np.ndarray
    class_probabilities: np.ndarray
    row_counts: np.ndarray

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        # The thresholds were fitted to float32 values.
        X = np.ascontiguousarray(X, np.float32)
        leaves = _find_leaves(
            X, self.children, self.feature_index, self.threshold, self.missing_go_to_left
        )
        return self.class_probabilities[self.pruned_leaf_index[leaves]]

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        node_count = len(self.children)
        internal_nodes = np.flatnonzero(self.children[:, 0] >= 0)
        node_arrays = (
            self.feature_index,
            self.threshold,
            self.missing_go_to_left,
            self.pruned_leaf_index,
        )
        return (
            node_count > 0
            and all(array.shape == (node_count,) for array in node_arrays)
            and self.children.shape == (node_count, 2)
            and self.class_probabilities.shape == (node_count, class_count)
            and are_valid_indices(self.children[internal_nodes], node_count)
            and are_valid_indices(self.feature_index[internal_nodes], feature_count)
            and bool((self.children[internal_nodes] > internal_nodes[:, None]).all())
        )

    def smooth_probabilities(self) -> Self:
        """Return a copy with `smooth_votes` applied to `class_probabilities`."""
        probabilities = smooth_votes(self.class_probabilities, self.row_counts[:, None])
        return replace(self, class_probabilities=probabilities)


def fit_decision_tree(
    X: np.ndarray,
    y: np.ndarray,
    sample_weights: np.ndarray | None,
    class_count: int,
    seed: int,
    *,
    prune: bool = True,
    **tree_params: object,
) -> DecisionTreeModel:
    """Fit a decision tree.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The float32 features, with NaN for missing values.
    y : ndarray of shape (row_count,)
        The class indices.
    sample_weights : ndarray of shape (row_count,) or None
        The row weights, or None for equal weights.
    class_count : int
        The number of classes, including those that are absent from `y`.
    seed : int
        The seed for the order in which features are evaluated.
    prune : bool, default=True
        Whether to apply pessimistic pruning.
    **tree_params
        Parameters of scikit-learn's ``DecisionTreeClassifier``. The defaults here are
        ``criterion="entropy"`` and ``min_samples_leaf=2``.

    Returns
    -------
    DecisionTreeModel
    """
    with IMPORT_LOCK:
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier

    params = {**_DEFAULT_TREE_PARAMS, "random_state": _seed_random_state(seed), **tree_params}
    classifier = DecisionTreeClassifier(**params)
    if sample_weights is not None and not np.ptp(sample_weights):
        sample_weights = None
    has_missing_values = bool(np.isnan(X).any())
    with config_context(skip_parameter_validation=True, assume_finite=not has_missing_values):
        # The input checks are slow, but scikit-learn detects missing values only in them.
        classifier.fit(X, y, sample_weight=sample_weights, check_input=has_missing_values)
    tree = classifier.tree_

    children = np.column_stack([tree.children_left, tree.children_right])
    row_counts = tree.n_node_samples.copy()
    class_probabilities = np.zeros((tree.node_count, class_count))
    class_probabilities[:, classifier.classes_] = tree.value[:, 0]
    pruned_leaf_index = np.arange(tree.node_count)
    if prune:
        error_counts = row_counts * (1 - class_probabilities.max(axis=1))
        # The upper confidence limit of the binomial error rate of each node.
        error_rate_bounds = betaincinv(
            error_counts + 1, row_counts - error_counts, 1 - PRUNING_CONFIDENCE
        )
        _prune_tree(children, error_rate_bounds * tree.weighted_n_node_samples, pruned_leaf_index)
    return DecisionTreeModel(
        children=children,
        feature_index=tree.feature.copy(),
        threshold=tree.threshold.copy(),
        missing_go_to_left=tree.missing_go_to_left.astype(bool),
        pruned_leaf_index=pruned_leaf_index,
        class_probabilities=class_probabilities,
        row_counts=row_counts,
    )


def _seed_random_state(seed: int) -> np.random.RandomState:
    """Reseed and return this thread's RandomState, which is much faster than creating one."""
    if not hasattr(_thread_state, "random_state"):
        _thread_state.random_state = np.random.RandomState()
    _thread_state.random_state.seed(seed % 2**32)
    return _thread_state.random_state


@jit_kernel
def _find_leaves(
    X: np.ndarray,
    children: np.ndarray,
    feature_index: np.ndarray,
    threshold: np.ndarray,
    missing_go_to_left: np.ndarray,
) -> np.ndarray:
    """Return the index of the leaf of the unpruned tree for each row of `X`."""
    leaves = np.empty(len(X), np.int64)
    for i in range(len(X)):
        node = 0
        while children[node, 0] >= 0:
            value = X[i, feature_index[node]]
            is_left = missing_go_to_left[node] if np.isnan(value) else value <= threshold[node]
            node = children[node, 0 if is_left else 1]
        leaves[i] = node
    return leaves


@jit_kernel
def _prune_tree(
    children: np.ndarray, estimated_errors: np.ndarray, pruned_leaf_index: np.ndarray
) -> None:
    """Prune each subtree whose estimated errors are at least those of its root as a leaf.

    `estimated_errors` is overwritten, and `pruned_leaf_index` receives the result. Children must
    have higher indices than their parents.
    """
    node_count = len(estimated_errors)
    is_collapsed = np.zeros(node_count, np.bool_)
    for node in range(node_count - 1, -1, -1):
        left_child, right_child = children[node]
        if left_child >= 0:
            subtree_errors = estimated_errors[left_child] + estimated_errors[right_child]
            is_collapsed[node] = estimated_errors[node] <= subtree_errors
            estimated_errors[node] = min(estimated_errors[node], subtree_errors)
    for node in range(node_count):
        leaf = pruned_leaf_index[node]
        if children[node, 0] >= 0 and is_collapsed[leaf]:
            pruned_leaf_index[children[node, 0]] = leaf
            pruned_leaf_index[children[node, 1]] = leaf
