"""Construction of the trees of a random forest, each from a new sample of the rows."""

import numpy as np

from dmrun.learning.models.tree.ensemble import TreeBatch, TreeNodes, find_leaves
from dmrun.learning.models.tree.splitter import TARGET_COUNT, WEIGHT_INDEX
from dmrun.learning.models.tree.tree_builder import (
    BinnedTrainingData,
    TreeParams,
    TreeWorkspace,
    allocate_nodes,
    allocate_tree_workspace,
    build_class_projections,
    build_tree,
)
from dmrun.learning.numerics.jit import draw_uniform, jit_kernel
from dmrun.learning.numerics.threads import raise_if_cancelled


class ForestTreeBuilder:
    """Builds randomized trees on samples of one binned dataset.

    Parameters
    ----------
    X_binned : ndarray of shape (feature_count, row_count)
        The output of a `BinMapper`.
    is_categorical : ndarray of shape (feature_count,)
        `BinMapper.is_categorical`.
    y : ndarray of shape (row_count,)
        The class indices.
    sample_weights : ndarray of shape (row_count,) or None
        A weight above 1 is the row's weight within a tree. A weight below 1 reduces its sampling
        probability instead, because a row of low weight would still get its own pure leaf.
    tree_params : TreeParams
        The hyperparameters of each tree.
    rng : Generator
        The source of randomness.
    """

    def __init__(
        self,
        X_binned: np.ndarray,
        is_categorical: np.ndarray,
        y: np.ndarray,
        sample_weights: np.ndarray | None,
        tree_params: TreeParams,
        rng: np.random.Generator,
    ) -> None:
        if sample_weights is None:
            sample_weights = np.ones(len(y))
        self.sampling_probabilities = np.minimum(sample_weights, 1)
        weights_in_tree = np.maximum(sample_weights, 1).astype(np.float32)
        self.training_data = (X_binned, is_categorical, y, weights_in_tree)
        self.tree_params = tree_params
        self.rng = rng
        self.workspace = allocate_tree_workspace(X_binned, rng)
        self.class_count = y.max() + 1
        max_node_count = 2 * len(y)
        self.nodes = allocate_nodes(max_node_count)
        self.class_probabilities = np.empty((max_node_count, self.class_count), np.float32)

    def add_tree_votes(
        self, train_mask: np.ndarray, subsample_fraction: float, votes: np.ndarray
    ) -> int:
        """Build a tree in `nodes` and `class_probabilities`, and add its held-out votes.

        Parameters
        ----------
        train_mask : ndarray of shape (row_count,)
            The rows that may be sampled.
        subsample_fraction : float
            The probability of sampling a training row.
        votes : ndarray of shape (row_count, class_count)
            The tree's probabilities are added for the rows outside `train_mask`. Pass an empty
            matrix to skip this.

        Returns
        -------
        int
            The number of nodes of the tree.
        """
        raise_if_cancelled()
        [class_projections] = build_class_projections(self.rng, 1, self.class_count)
        return _build_forest_tree(
            self.training_data,
            self.sampling_probabilities * train_mask * subsample_fraction,
            class_projections,
            self.tree_params,
            self.workspace,
            self.nodes,
            self.class_probabilities,
            votes,
        )

    def build_tree(self, train_mask: np.ndarray, subsample_fraction: float) -> TreeBatch:
        """Return a new tree, built on about `subsample_fraction` of the rows in `train_mask`."""
        node_count = self.add_tree_votes(train_mask, subsample_fraction, votes=np.empty((0, 0)))
        nodes = TreeNodes(*(array[:node_count].copy() for array in self.nodes))
        root_indices = np.zeros(1, np.uint32)
        return nodes, root_indices, self.class_probabilities[:node_count].copy()


@jit_kernel
def _build_forest_tree(
    training_data: BinnedTrainingData,
    sampling_probabilities: np.ndarray,
    class_projections: np.ndarray,
    tree_params: TreeParams,
    workspace: TreeWorkspace,
    nodes: TreeNodes,
    class_probabilities: np.ndarray,
    votes: np.ndarray,
) -> int:
    """Implement `ForestTreeBuilder.add_tree_votes`. Rows with probability 0 are held out."""
    X_binned, is_categorical, y, weights = training_data
    row_count = len(sampling_probabilities)
    class_count = class_probabilities.shape[1]
    sampled_buffer = np.empty(row_count, np.uint32)
    held_out_buffer = np.empty(row_count, np.uint32)
    leaves = np.empty(row_count, np.uint32)
    targets = np.empty((row_count, TARGET_COUNT + 1), np.float32)
    sampled_count = 0
    held_out_count = 0
    for i in range(row_count):
        for target in range(TARGET_COUNT):
            targets[i, target] = weights[i] * class_projections[y[i], target]
        targets[i, WEIGHT_INDEX] = weights[i]
        # Writing to both lists avoids a branch. The next row overwrites an unused entry.
        sampled_buffer[sampled_count] = i
        held_out_buffer[held_out_count] = i
        sampled_count += draw_uniform(workspace.rng_state) < sampling_probabilities[i]
        held_out_count += sampling_probabilities[i] == 0

    sampled_rows = sampled_buffer[:sampled_count]
    root = np.int64(0)
    node_count = build_tree(
        X_binned, is_categorical, targets, sampled_rows, tree_params, workspace, nodes, root, leaves
    )

    leaf_weights = np.zeros(node_count, np.float32)
    for node in range(node_count):
        for label in range(class_count):
            # A tree with an empty sample predicts the uniform distribution.
            class_probabilities[node, label] = (sampled_count == 0) / class_count
    for row in sampled_rows:
        leaf_weights[leaves[row]] += weights[row]
    for row in sampled_rows:
        class_probabilities[leaves[row], y[row]] += weights[row] / leaf_weights[leaves[row]]

    if len(votes):
        held_out_rows = held_out_buffer[:held_out_count]
        find_leaves(X_binned, is_categorical, nodes, root, held_out_rows, leaves)
        for row in held_out_rows:
            for label in range(class_count):
                votes[row, label] += class_probabilities[leaves[row], label]
    return node_count
