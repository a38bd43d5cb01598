"""Gradient boosting. Each round fits one tree for all classes, with Newton steps in its leaves."""

from typing import NamedTuple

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
    sort_features_by_gain,
)
from dmrun.learning.numerics.jit import approximate_exp, draw_uniform, jit_inner_kernel, jit_kernel

MIN_HESSIAN = 1e-6
# The limit of a leaf's Newton step before the learning rate. A rare class's step can be very large.
MAX_NEWTON_STEP = 8.0
# The pseudocount that keeps the initial logit of an absent class finite.
PRIOR_PSEUDOCOUNT = 0.1
# The row of the projected derivatives, after the targets and the weight, for the sampling score.
SAMPLING_SCORE_INDEX = WEIGHT_INDEX + 1

f32 = np.float32


class BoostingParams(NamedTuple):
    """The hyperparameters of boosting, apart from those of its trees.

    Attributes
    ----------
    learning_rate : float
        The multiplier of each tree's values.
    subsample_fraction : float
        The approximate fraction of the training rows from which a tree's splits are chosen.
    """

    learning_rate: float
    subsample_fraction: float


class Booster:
    """The state of an incremental gradient boosting fit.

    Parameters
    ----------
    X_binned : ndarray of shape (feature_count, row_count)
        The output of a `BinMapper`.
    is_categorical : ndarray of shape (feature_count,)
        `BinMapper.is_categorical`.
    y : ndarray of shape (row_count,)
        The class indices.
    sample_weights : ndarray of shape (row_count,)
        The row weights. A row with weight 0 is held out.
    tree_params : TreeParams
        The hyperparameters of each tree.
    boosting_params : BoostingParams
        The learning rate and the subsampling.
    rng : Generator
        The source of randomness.
    class_count : int
        The number of classes.

    Attributes
    ----------
    intercepts : ndarray of shape (output_count,)
        The initial logits. With two classes, the only output is the logit of the second.
    logits : ndarray of shape (output_count, row_count)
        The current logits of all rows, including the held-out ones.
    """

    def __init__(
        self,
        X_binned: np.ndarray,
        is_categorical: np.ndarray,
        y: np.ndarray,
        sample_weights: np.ndarray,
        tree_params: TreeParams,
        boosting_params: BoostingParams,
        rng: np.random.Generator,
        class_count: int,
    ) -> None:
        self.training_data = (X_binned, is_categorical, y, sample_weights.astype(f32))
        self.tree_params = tree_params
        self.boosting_params = boosting_params
        self.rng = rng
        self.workspace = allocate_tree_workspace(X_binned, rng)
        class_totals = np.bincount(y, sample_weights, max(class_count, 2))
        log_priors = np.log(class_totals + PRIOR_PSEUDOCOUNT)
        self.intercepts = np.diff(log_priors) if len(log_priors) == 2 else log_priors
        self.logits = np.repeat(self.intercepts[:, None], len(y), axis=1).astype(f32)

    def add_trees(self, tree_count: int) -> TreeBatch:
        """Run `tree_count` more rounds, update `logits`, and return the new trees."""
        if self.tree_params.priority_feature_count:
            sort_features_by_gain(self.workspace)
        output_count, row_count = self.logits.shape
        max_node_count = tree_count * min(2 ** (self.tree_params.max_depth + 1), 2 * row_count)
        nodes = allocate_nodes(max_node_count)
        root_indices = np.empty(tree_count, np.uint32)
        node_values = np.zeros((max_node_count, output_count), f32)
        node_count = _run_boosting_rounds(
            self.training_data,
            self.logits,
            build_class_projections(self.rng, tree_count, output_count),
            self.tree_params,
            self.boosting_params,
            self.workspace,
            (nodes, root_indices, node_values),
        )
        used_nodes = TreeNodes(*(array[:node_count] for array in nodes))
        return used_nodes, root_indices, node_values[:node_count]


@jit_inner_kernel
def _compute_derivatives(
    logits: np.ndarray,
    y: np.ndarray,
    sample_weights: np.ndarray,
    residuals: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """Fill `residuals` and `hessians` with the log loss's negative gradient and diagonal Hessian.

    Both have a row for each output, and one extra row as scratch space.
    """
    output_count = len(logits)
    row_count = len(y)
    # With two classes, the only output is class 1, and the logit of class 0 is 0.
    first_class = np.int32(output_count == 1)
    max_logits = hessians[output_count]
    normalizers = residuals[output_count]
    for i in range(row_count):
        max_logits[i] = f32(0) if first_class else logits[0, i]
    for output in range(output_count):
        for i in range(row_count):
            logit = logits[output, i]
            max_logits[i] = logit if logit > max_logits[i] else max_logits[i]
    for i in range(row_count):
        normalizers[i] = approximate_exp(-max_logits[i]) if first_class else f32(0)
    for output in range(output_count):
        for i in range(row_count):
            residuals[output, i] = approximate_exp(logits[output, i] - max_logits[i])
        for i in range(row_count):
            normalizers[i] += residuals[output, i]
    for output in range(output_count):
        label = np.int32(output + first_class)
        for i in range(row_count):
            p = residuals[output, i] / normalizers[i]
            residuals[output, i] = sample_weights[i] * (f32(y[i] == label) - p)
            hessians[output, i] = sample_weights[i] * (p * (f32(1) - p) + f32(MIN_HESSIAN))


@jit_inner_kernel
def _project_derivatives(
    residuals: np.ndarray, hessians: np.ndarray, class_projections: np.ndarray, out: np.ndarray
) -> None:
    """Fill the rows of `out` with the three split targets, the weight and the sampling score."""
    row_count = out.shape[1]
    for statistic in range(len(out)):
        for i in range(row_count):
            out[statistic, i] = 0
    for output in range(len(class_projections)):
        for target in range(TARGET_COUNT):
            coefficient = class_projections[output, target]
            for i in range(row_count):
                out[target, i] += coefficient * residuals[output, i]
        for i in range(row_count):
            out[WEIGHT_INDEX, i] += hessians[output, i]
            out[SAMPLING_SCORE_INDEX, i] += abs(residuals[output, i]) + hessians[output, i]


@jit_inner_kernel
def _sample_rows(
    projections: np.ndarray,
    sample_weights: np.ndarray,
    subsample_fraction: float,
    rng_state: np.ndarray,
    targets: np.ndarray,
    sampled_rows: np.ndarray,
    unsampled_rows: np.ndarray,
) -> int:
    """Partition the rows into `sampled_rows` and `unsampled_rows`, and return the sample size.

    The probability of a row is proportional to its sampling score, and its `targets` are its
    `projections` divided by that probability (Ibragimov and Gusev, Minimal Variance Sampling,
    NeurIPS 2019).
    """
    row_count = projections.shape[1]
    total_score = f32(0)
    train_count = f32(0)
    for i in range(row_count):
        total_score += projections[SAMPLING_SCORE_INDEX, i]
        train_count += f32(sample_weights[i] > 0)
    score_scale = f32(subsample_fraction) * train_count / total_score

    sampled_count = 0
    for i in range(row_count):
        probability = min(score_scale * projections[SAMPLING_SCORE_INDEX, i], f32(1))
        for statistic in range(TARGET_COUNT + 1):
            targets[i, statistic] = projections[statistic, i] * (f32(1) / probability)
        # Writing to both lists avoids a branch. The next row overwrites the unused entry.
        sampled_rows[np.uint64(sampled_count)] = i
        unsampled_rows[np.uint64(i - sampled_count)] = i
        sampled_count += int(draw_uniform(rng_state) < probability)
    return sampled_count


@jit_kernel
def _run_boosting_rounds(
    training_data: BinnedTrainingData,
    logits: np.ndarray,
    class_projections: np.ndarray,
    tree_params: TreeParams,
    boosting_params: BoostingParams,
    workspace: TreeWorkspace,
    trees: TreeBatch,
) -> int:
    """Fill the preallocated `trees`, update `logits`, and return the number of nodes used.

    The splits are chosen from a sample of the rows, and the leaf values from all rows.
    """
    X_binned, is_categorical, y, sample_weights = training_data
    nodes, root_indices, node_values = trees
    output_count, row_count = logits.shape
    residuals = np.empty((output_count + 1, row_count), f32)
    hessians = np.empty((output_count + 1, row_count), f32)
    projections = np.empty((SAMPLING_SCORE_INDEX + 1, row_count), f32)
    targets = np.empty((row_count, TARGET_COUNT + 1), f32)
    sampled_buffer = np.empty(row_count, np.uint32)
    unsampled_buffer = np.empty(row_count, np.uint32)
    leaves = np.empty(row_count, np.uint32)
    # Column 0 sums the residuals, and then holds the leaf value. Column 1 sums the Hessians.
    leaf_sums = np.empty((len(node_values) // len(root_indices), 2), f32)

    node_count = np.int64(0)
    for tree in range(len(root_indices)):
        _compute_derivatives(logits, y, sample_weights, residuals, hessians)
        _project_derivatives(residuals, hessians, class_projections[tree], projections)
        sampled_count = _sample_rows(
            projections,
            sample_weights,
            boosting_params.subsample_fraction,
            workspace.rng_state,
            targets,
            sampled_buffer,
            unsampled_buffer,
        )
        sampled_rows = sampled_buffer[:sampled_count]
        unsampled_rows = unsampled_buffer[: row_count - sampled_count]

        root = node_count
        root_indices[tree] = root
        tree_end = build_tree(
            X_binned,
            is_categorical,
            targets,
            sampled_rows,
            tree_params,
            workspace,
            nodes,
            root,
            leaves,
        )
        node_count = np.int64(tree_end)
        find_leaves(X_binned, is_categorical, nodes, root, unsampled_rows, leaves)

        for i in range(row_count):
            leaves[i] -= root
        for output in range(output_count):
            for leaf in range(node_count - root):
                leaf_sums[leaf, 0] = 0
                leaf_sums[leaf, 1] = tree_params.l2_regularization / output_count
            for i in range(row_count):
                leaf_sums[leaves[i], 0] += residuals[output, i]
                leaf_sums[leaves[i], 1] += hessians[output, i]
            for leaf in range(node_count - root):
                newton_step = leaf_sums[leaf, 0] / leaf_sums[leaf, 1]
                clipped_step = min(max(newton_step, -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
                leaf_value = boosting_params.learning_rate * clipped_step
                node_values[root + leaf, output] = leaf_value
                leaf_sums[leaf, 0] = leaf_value
            for i in range(row_count):
                logits[output, i] += leaf_sums[leaves[i], 0]
    return int(node_count)
