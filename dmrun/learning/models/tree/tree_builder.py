"""Construction of one tree on binned features, for gradient boosting and random forests.

Each row has three weighted regression targets and a weight. The score of a node is the squared
norm of its summed targets divided by its weight, and the gain of a split is the increase in the
score. This is the Newton gain in boosting, and the Gini gain in a forest. More than four classes
are randomly projected to three targets for each tree (Iosipoi and Vakhrushev, SketchBoost, NeurIPS
2022), so one tree predicts all classes at a cost that is independent of their number.
"""

from typing import NamedTuple, Self

import numpy as np

from dmrun.learning.models.tree.ensemble import LEAF_RULE, TreeNodes, is_routed_right
from dmrun.learning.models.tree.splitter import (
    CUMULATIVE_SUM_OFFSET,
    HISTOGRAM_SIZE,
    TARGET_COUNT,
    WEIGHT_INDEX,
    find_best_split,
)
from dmrun.learning.numerics.jit import IntLike, jit_inner_kernel

# Above this feature count, priority features are added in this proportion to `max_features`.
PRIORITY_FEATURE_THRESHOLD = 36
PRIORITY_FEATURE_FRACTION = 0.35
# Rows whose unweighted targets differ by at most this relative amount are treated as equal.
RELATIVE_TARGET_TOLERANCE = 1e-5
TETRAHEDRON_VERTICES = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
# The columns of `TreeWorkspace.node_ranges`.
START_INDEX = 0
STOP_INDEX = 1
DEPTH_INDEX = 2

f32 = np.float32
u64 = np.uint64

# The arrays `X_binned`, `is_categorical`, `y` and the float32 sample weights.
BinnedTrainingData = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class TreeParams(NamedTuple):
    """The hyperparameters of one tree.

    Attributes
    ----------
    max_depth : int
        The maximum depth of a leaf.
    max_features : int
        The number of non-constant features that each node evaluates.
    has_random_splits : bool
        Whether to evaluate one random threshold per feature, as extremely randomized trees do,
        instead of all thresholds.
    min_child_weight : float
        The minimum total weight of a child.
    l2_regularization : float
        The amount that is added to the weight of a node in its score.
    priority_feature_count : int, default=0
        How many of `max_features` are not random, but the first in the order from
        `sort_features_by_gain`. Among many uninformative features, a few that matter only through
        their interaction would rarely be sampled together.
    """

    max_depth: int
    max_features: int
    has_random_splits: bool
    min_child_weight: float
    l2_regularization: float
    priority_feature_count: int = 0

    def add_priority_features(self, feature_count: int) -> Self:
        """Return a copy with additional priority features, if `feature_count` is large."""
        priority_count = 0
        if feature_count > PRIORITY_FEATURE_THRESHOLD:
            priority_count = int(PRIORITY_FEATURE_FRACTION * self.max_features)
        return self._replace(
            max_features=self.max_features + priority_count, priority_feature_count=priority_count
        )


class TreeWorkspace(NamedTuple):
    """The buffers and the state that successive trees on one dataset reuse.

    Attributes
    ----------
    max_bin_indices : ndarray of shape (feature_count,)
        The highest bin of each feature.
    feature_order : ndarray of shape (feature_count,)
        A permutation of the features, which is reshuffled for each node.
    histograms : ndarray of shape (any, 4)
        The summed targets by bin for a batch of features, followed by cumulative sums.
    nonempty_bins : ndarray
        Scratch space for the bins of one feature that occur in a node.
    node_ranges : ndarray of shape (max_node_count, 3)
        The start and stop of each node in the partitioned row indices, and its depth.
    partition_buffer : ndarray of shape (row_count,)
        Scratch space for the rows of a right child.
    rng_state : ndarray of shape (1,)
        The state of `draw_uniform`.
    feature_gains : ndarray of shape (feature_count,)
        The total gain of all splits on each feature.
    """

    max_bin_indices: np.ndarray
    feature_order: np.ndarray
    histograms: np.ndarray
    nonempty_bins: np.ndarray
    node_ranges: np.ndarray
    partition_buffer: np.ndarray
    rng_state: np.ndarray
    feature_gains: np.ndarray


def allocate_tree_workspace(X_binned: np.ndarray, rng: np.random.Generator) -> TreeWorkspace:
    """Allocate a workspace for `X_binned`, with a feature order and a seed drawn from `rng`."""
    feature_count, row_count = X_binned.shape
    return TreeWorkspace(
        max_bin_indices=X_binned.max(axis=1),
        feature_order=rng.permutation(feature_count).astype(np.uint32),
        histograms=np.zeros((CUMULATIVE_SUM_OFFSET + HISTOGRAM_SIZE + 1, TARGET_COUNT + 1), f32),
        nonempty_bins=np.empty(HISTOGRAM_SIZE + 2, np.uint32),
        node_ranges=np.empty((2 * row_count, 3), np.uint32),
        partition_buffer=np.empty(row_count, np.uint32),
        rng_state=rng.integers(2**63, size=1).astype(u64),
        feature_gains=np.zeros(feature_count),
    )


def sort_features_by_gain(workspace: TreeWorkspace) -> None:
    """Sort ``workspace.feature_order`` in place by decreasing total gain."""
    feature_order = workspace.feature_order
    gains = workspace.feature_gains[feature_order]
    feature_order[:] = feature_order[np.argsort(-gains, kind="stable")]


def allocate_nodes(node_count: int) -> TreeNodes:
    """Allocate `node_count` uninitialized nodes."""
    return TreeNodes(
        feature_index=np.empty(node_count, np.uint32),
        split_rule=np.empty(node_count, u64),
        left_child=np.empty(node_count, np.uint32),
    )


def build_class_projections(
    rng: np.random.Generator, tree_count: int, output_count: int
) -> np.ndarray:
    """Build the unit vectors that represent the classes in the three targets of each tree.

    Parameters
    ----------
    rng : Generator
        The source of random directions, for more than four outputs. Up to four outputs are mapped
        to the vertices of a regular tetrahedron, which is lossless.
    tree_count, output_count : int
        The shape of the result.

    Returns
    -------
    ndarray of shape (tree_count, output_count, 3)
    """
    if output_count > len(TETRAHEDRON_VERTICES):
        directions = rng.standard_normal((tree_count, output_count, TARGET_COUNT))
        return (directions / np.linalg.norm(directions, axis=2, keepdims=True)).astype(f32)
    return np.tile(TETRAHEDRON_VERTICES[:output_count].astype(f32), (tree_count, 1, 1))


@jit_inner_kernel
def _is_impure(targets: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether `rows` differ in their unweighted `targets`."""
    first_row = rows[0]
    for row in rows:
        for target in range(TARGET_COUNT):
            # Cross-multiplication avoids dividing by the weights.
            value = targets[row, target] * targets[first_row, WEIGHT_INDEX]
            first_value = targets[first_row, target] * targets[row, WEIGHT_INDEX]
            if abs(value - first_value) > f32(RELATIVE_TARGET_TOLERANCE) * abs(value):
                return True
    return False


@jit_inner_kernel
def build_tree(
    X_binned: np.ndarray,
    is_categorical: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    params: TreeParams,
    workspace: TreeWorkspace,
    nodes: TreeNodes,
    root: IntLike,
    leaves: np.ndarray,
) -> int:
    """Build one tree in breadth-first order.

    Parameters
    ----------
    X_binned : ndarray of shape (feature_count, row_count)
        The output of a `BinMapper`.
    is_categorical : ndarray of shape (feature_count,)
        `BinMapper.is_categorical`.
    targets : ndarray of shape (row_count, 4)
        The three weighted targets and the weight of each row, in float32.
    rows : ndarray of uint32
        The indices of the training rows. They are reordered in place.
    params : TreeParams
        The hyperparameters.
    workspace : TreeWorkspace
        The result of `allocate_tree_workspace`.
    nodes : TreeNodes
        Receives the tree.
    root : int
        The index in `nodes` at which the tree starts.
    leaves : ndarray of shape (row_count,)
        Receives the index of the leaf for each of `rows`.

    Returns
    -------
    int
        The index in `nodes` after the tree's last node.
    """
    node_ranges = workspace.node_ranges
    right_rows = workspace.partition_buffer
    node = np.int64(root)
    tree_end = np.int64(root + 1)
    node_ranges[0, START_INDEX] = 0
    node_ranges[0, STOP_INDEX] = len(rows)
    node_ranges[0, DEPTH_INDEX] = 0
    while node < tree_end:
        start = node_ranges[node - root, START_INDEX]
        stop = node_ranges[node - root, STOP_INDEX]
        depth = node_ranges[node - root, DEPTH_INDEX]
        node_rows = rows[start:stop]
        feature = np.uint32(0)
        rule = LEAF_RULE
        if depth < params.max_depth and len(node_rows) > 1 and _is_impure(targets, node_rows):
            feature, rule = find_best_split(
                X_binned, is_categorical, targets, node_rows, params, workspace
            )
        nodes.feature_index[node] = feature
        nodes.split_rule[node] = rule

        if rule == LEAF_RULE:
            nodes.left_child[node] = node
            for row in node_rows:
                leaves[row] = node
        else:
            # A stable partition, which writes each row to both sides to avoid a branch.
            left_count = u64(0)
            right_count = u64(0)
            is_categorical_split = is_categorical[feature]
            for i in range(len(node_rows)):
                row = node_rows[i]
                is_right = u64(is_routed_right(rule, is_categorical_split, X_binned[feature, row]))
                node_rows[left_count] = row
                right_rows[right_count] = row
                left_count = left_count + u64(1) - is_right
                right_count += is_right
            for i in range(right_count):
                node_rows[left_count + i] = right_rows[i]

            nodes.left_child[node] = tree_end
            left_offset = tree_end - root
            boundary = start + left_count
            node_ranges[left_offset, START_INDEX] = start
            node_ranges[left_offset, STOP_INDEX] = boundary
            node_ranges[left_offset, DEPTH_INDEX] = depth + 1
            node_ranges[left_offset + 1, START_INDEX] = boundary
            node_ranges[left_offset + 1, STOP_INDEX] = stop
            node_ranges[left_offset + 1, DEPTH_INDEX] = depth + 1
            tree_end += 2
        node += 1
    return int(tree_end)
