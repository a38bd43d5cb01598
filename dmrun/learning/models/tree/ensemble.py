"""Additive ensembles of trees on binned features: random forests and gradient boosting."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.base import (
    FittedModel,
    are_valid_indices,
    count_outputs,
    expand_binary_logits,
    smooth_votes,
)
from dmrun.learning.models.tree.binning import MAX_CATEGORY_BIN, BinMapper
from dmrun.learning.numerics.jit import IntLike, jit_inner_kernel, jit_kernel

# This rule routes every row to the left child, and the left child of a leaf is the leaf itself.
LEAF_RULE = np.uint64(2**64 - 1)
BYTE_BITS = 8
BYTE_MASK = 0xFF
# The traversals of this many rows are interleaved, to hide the memory latency of each step.
TRAVERSAL_BATCH_SIZE = 32
MAX_BLOCK_ROWS = 2048

u64 = np.uint64


class TreeNodes(NamedTuple):
    """The nodes of one or more trees.

    Attributes
    ----------
    feature_index : ndarray of shape (node_count,)
        The feature that the node splits on.
    split_rule : ndarray of shape (node_count,)
        The uint64 rule for `is_routed_right`, or `LEAF_RULE`.
    left_child : ndarray of shape (node_count,)
        The index of the left child. The right child has the next index.
    """

    feature_index: np.ndarray
    split_rule: np.ndarray
    left_child: np.ndarray


# The `nodes`, `root_indices` and `node_values` of some of the trees of a `TreeEnsemble`.
TreeBatch = tuple[TreeNodes, np.ndarray, np.ndarray]


@jit_inner_kernel
def is_routed_right(rule: np.uint64, is_categorical: bool, bin_index: np.uint8) -> bool:
    """Return whether the split `rule` routes a row with `bin_index` to the right child.

    A categorical rule has one bit set for each level that goes left. A numeric rule has a threshold
    in its low byte, and in the next byte an offset that is subtracted from `bin_index` modulo 256.
    An offset of 1 makes the bin of missing values the highest.
    """
    level_bit = (rule >> (u64(bin_index) & u64(MAX_CATEGORY_BIN))) & u64(1)
    is_level_right = level_bit == u64(0)
    shifted_bin = (u64(bin_index) - (rule >> u64(BYTE_BITS))) & u64(BYTE_MASK)
    is_above_threshold = shifted_bin > (rule & u64(BYTE_MASK))
    return bool(is_level_right if is_categorical else is_above_threshold)


@jit_inner_kernel
def find_leaves(
    X_binned: np.ndarray,
    is_categorical: np.ndarray,
    nodes: TreeNodes,
    root: IntLike,
    rows: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Route rows through one tree.

    Parameters
    ----------
    X_binned : ndarray of shape (feature_count, row_count)
        The output of a `BinMapper`.
    is_categorical : ndarray of shape (feature_count,)
        `BinMapper.is_categorical`.
    nodes : TreeNodes
        The nodes that contain the tree.
    root : int
        The index of the tree's root.
    rows : ndarray of uint32
        The indices of the rows to route.
    leaves : ndarray of shape (row_count,)
        Receives the index of the leaf for each of `rows`.
    """
    feature_indices, split_rules, left_children = nodes
    for row in rows:
        leaves[row] = root
    for start in range(0, len(rows), TRAVERSAL_BATCH_SIZE):
        has_active_rows = True
        while has_active_rows:
            has_active_rows = False
            for i in range(u64(start), u64(min(start + TRAVERSAL_BATCH_SIZE, len(rows)))):
                row = rows[i]
                node = leaves[row]
                feature = feature_indices[node]
                is_right = is_routed_right(
                    split_rules[node], is_categorical[feature], X_binned[feature, row]
                )
                child = np.uint32(left_children[node] + is_right)
                leaves[row] = child
                has_active_rows |= split_rules[child] != LEAF_RULE


@jit_kernel
def _accumulate_leaf_values(
    X_binned: np.ndarray,
    is_categorical: np.ndarray,
    nodes: TreeNodes,
    root_indices: np.ndarray,
    node_values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add the value of each row's leaf in every tree to `scores`."""
    row_count, output_count = scores.shape
    rows = np.empty(row_count, np.uint32)
    leaves = np.empty(row_count, np.uint32)
    for row in range(row_count):
        rows[row] = row
    for root in root_indices:
        find_leaves(X_binned, is_categorical, nodes, np.int64(root), rows, leaves)
        for row in range(row_count):
            for output in range(output_count):
                scores[row, output] += node_values[leaves[row], output]


@dataclass(frozen=True)
class TreeEnsemble(FittedModel):
    """Trees on binned features. The scores are the sums of the values of a row's leaves.

    Attributes
    ----------
    bin_mapper : BinMapper
        The discretization of the features.
    nodes : TreeNodes
        The nodes of all trees.
    root_indices : ndarray of shape (tree_count,)
        The first node of each tree.
    node_values : ndarray of shape (node_count, output_count)
        The values of the leaves. Those of internal nodes are unused.
    """

    bin_mapper: BinMapper
    nodes: TreeNodes
    root_indices: np.ndarray
    node_values: np.ndarray

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(X), self.node_values.shape[1]))
        for start in range(0, len(X), MAX_BLOCK_ROWS):
            block_slice = slice(start, start + MAX_BLOCK_ROWS)
            _accumulate_leaf_values(
                self.bin_mapper(X[block_slice]),
                self.bin_mapper.is_categorical,
                self.nodes,
                self.root_indices,
                self.node_values,
                scores[block_slice],
            )
        return scores

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        node_count = len(self.node_values)
        return (
            all(array.shape == (node_count,) for array in self.nodes)
            and len(self.bin_mapper.edges) == feature_count
            and self.bin_mapper.is_categorical.shape == (feature_count,)
            and self.nodes.split_rule.dtype == np.uint64
            and self.node_values.shape == (node_count, class_count)
            and are_valid_indices(self.nodes.feature_index, feature_count)
            and are_valid_indices(self.root_indices, node_count)
            and _has_valid_children(self.nodes)
        )


def _has_valid_children(nodes: TreeNodes) -> bool:
    """Return whether all children exist and follow their parents, so that traversals terminate."""
    node_count = len(nodes.left_child)
    node_indices = np.arange(node_count)
    is_valid_leaf = nodes.left_child == node_indices
    is_valid_split = (nodes.left_child > node_indices) & (nodes.left_child < node_count - 1)
    return bool(np.where(nodes.split_rule == LEAF_RULE, is_valid_leaf, is_valid_split).all())


def concatenate_trees(bin_mapper: BinMapper, tree_batches: list[TreeBatch]) -> TreeEnsemble:
    """Combine batches of trees into one ensemble.

    Parameters
    ----------
    bin_mapper : BinMapper
        The discretization with which the trees were fitted.
    tree_batches : list of tuple
        Results of `Booster.add_trees` or `ForestTreeBuilder.build_tree`.

    Returns
    -------
    TreeEnsemble
    """
    batch_nodes, batch_roots, batch_values = zip(*tree_batches)
    offsets = np.cumsum([0, *map(len, batch_values)], dtype=np.uint32)
    left_children = [nodes.left_child + offset for nodes, offset in zip(batch_nodes, offsets)]
    root_indices = [roots + offset for roots, offset in zip(batch_roots, offsets)]
    all_nodes = TreeNodes(
        feature_index=np.concatenate([nodes.feature_index for nodes in batch_nodes]),
        split_rule=np.concatenate([nodes.split_rule for nodes in batch_nodes]),
        left_child=np.concatenate(left_children),
    )
    return TreeEnsemble(
        bin_mapper, all_nodes, np.concatenate(root_indices), np.concatenate(batch_values)
    )


@dataclass(frozen=True)
class GradientBoostingModel(FittedModel):
    """Gradient-boosted trees. The scores are logits.

    Attributes
    ----------
    trees : TreeEnsemble
        The trees. With two classes, their only output is the logit of the second.
    intercepts : ndarray of shape (output_count,)
        The initial logits.
    """

    trees: TreeEnsemble
    intercepts: np.ndarray

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        return expand_binary_logits(self.trees.compute_scores(X) + self.intercepts)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        return self.trees.is_valid(feature_count, count_outputs(class_count))


@dataclass(frozen=True)
class RandomForestModel(FittedModel):
    """A random forest. The scores are probabilities.

    Attributes
    ----------
    trees : TreeEnsemble
        The trees, whose leaf values are class proportions.
    class_weights : ndarray of shape (class_count,)
        The multipliers of the votes.
    """

    trees: TreeEnsemble
    class_weights: np.ndarray

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        votes = self.trees.compute_scores(X)
        return compute_forest_probabilities(votes, len(self.trees.root_indices), self.class_weights)

    def is_valid(self, feature_count: int, class_count: int) -> bool:
        return self.trees.is_valid(feature_count, class_count)


def compute_forest_probabilities(
    votes: np.ndarray, tree_count: int, class_weights: np.ndarray
) -> np.ndarray:
    """Convert the votes of a forest to smoothed probabilities.

    Parameters
    ----------
    votes : ndarray of shape (row_count, class_count)
        The sums of the class proportions in each row's leaves.
    tree_count : int
        The number of trees that voted.
    class_weights : ndarray of shape (class_count,)
        They are applied here because in training they barely affect a tree with pure leaves.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    return smooth_votes(votes * class_weights, tree_count)
