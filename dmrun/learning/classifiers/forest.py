"""A random forest, whose cross-validation reuses each tree for several folds."""

from functools import partial

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.learning.model_selection.independent_trials import run_independent_trial
from dmrun.learning.model_selection.random_streams import RandomStream
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import predict_from_scores
from dmrun.learning.models.tree.binning import MAX_BINS, BinMapper, fit_bin_mapper
from dmrun.learning.models.tree.ensemble import (
    RandomForestModel,
    compute_forest_probabilities,
    concatenate_trees,
)
from dmrun.learning.models.tree.forest_builder import ForestTreeBuilder
from dmrun.learning.models.tree.tree_builder import TreeParams
from dmrun.learning.numerics.threads import map_parallel

# Breiman's random forest, and extremely randomised trees. Selected by benchmarks/portfolio.py.
PARAM_GRID = ({"random_splits": False, "leaf_rows": 1}, {"random_splits": True, "leaf_rows": 2})
TREE_COUNT = 100
TIMING_TREE_COUNT = 4
MAX_DEPTH = 60
# The fraction of the rows for each tree, about the fraction of unique rows in a bootstrap sample.
SUBSAMPLE_FRACTION = 0.6
# With fewer folds, holding out several would leave less than SUBSAMPLE_FRACTION of the rows.
MIN_FOLDS_FOR_SHARED_TREES = 5
HELD_OUT_FOLD_FRACTION = 0.35
# Tree counts are compared at this resolution, so that the combinations of held-out folds vary.
TREE_COUNT_RESOLUTION = 4


def _create_tree_builder(view: SplitView, params: Params) -> tuple[BinMapper, ForestTreeBuilder]:
    params = PARAM_GRID[0] | params
    X = view.X
    bin_mapper = fit_bin_mapper(X, view.ordinal_column_indices, MAX_BINS)
    # Random splits have lower gain, so twice as many columns are tried.
    feature_multiplier = 2 if params["random_splits"] else 1
    max_features = min(X.shape[1], round(feature_multiplier * X.shape[1] ** 0.5))
    min_child_weight = params["leaf_rows"] - 0.5
    tree_params = TreeParams(
        MAX_DEPTH, max_features, params["random_splits"], min_child_weight, 0.0
    )
    builder = ForestTreeBuilder(
        bin_mapper(X),
        bin_mapper.is_categorical,
        view.y,
        view.sample_weights,
        tree_params,
        view.create_rng(RandomStream.FOREST_TREES),
    )
    return bin_mapper, builder


def _fit_forest(view: SplitView, train_mask: np.ndarray, params: Params) -> RandomForestModel:
    bin_mapper, builder = _create_tree_builder(view, params)
    tree_count = params.get("trees", TREE_COUNT)
    trees = [builder.build_tree(train_mask, SUBSAMPLE_FRACTION) for _ in range(tree_count)]
    return RandomForestModel(concatenate_trees(bin_mapper, trees), view.class_weights)


def _build_timing_model(
    view: SplitView, train_mask: np.ndarray, params: Params
) -> RandomForestModel:
    """Build a forest of the full size from copies of a few trees, only to time its predictions."""
    bin_mapper, builder = _create_tree_builder(view, params)
    trees = [builder.build_tree(train_mask, SUBSAMPLE_FRACTION) for _ in range(TIMING_TREE_COUNT)]
    trees *= TREE_COUNT // TIMING_TREE_COUNT
    return RandomForestModel(concatenate_trees(bin_mapper, trees), view.class_weights)


def _compute_out_of_fold_votes(view: SplitView, fold_ids: np.ndarray, params: Params) -> np.ndarray:
    """Return each row's votes from at least `TREE_COUNT` trees that were fitted without its fold.

    A tree that is fitted to 6 of 10 folds can vote on the other 4, so about 250 trees give every
    fold a forest of 100.
    """
    _, builder = _create_tree_builder(view, params)
    rng = view.create_rng(RandomStream.FOREST_FOLD_ASSIGNMENT)
    fold_count = fold_ids.max() + 1
    held_out_count = round(HELD_OUT_FOLD_FRACTION * fold_count)
    subsample_fraction = SUBSAMPLE_FRACTION / (1 - held_out_count / fold_count)
    tree_counts = np.zeros(fold_count)
    votes = np.zeros((view.row_count, view.class_count))
    while tree_counts.min() < TREE_COUNT:
        sort_keys = tree_counts // TREE_COUNT_RESOLUTION + rng.random(fold_count)
        held_out_folds = np.argsort(sort_keys)[:held_out_count]
        tree_counts[held_out_folds] += 1
        is_train_fold = np.ones(fold_count, bool)
        is_train_fold[held_out_folds] = False
        builder.add_tree_votes(is_train_fold[fold_ids], subsample_fraction, votes)
    return votes


def _search_forest_params(views: list[SplitView], trials: TrialHistory) -> None:
    view = views[0]
    fold_ids = trials.problem.fold_ids
    if fold_ids is None or not view.is_shared or len(views) < MIN_FOLDS_FOR_SHARED_TREES:
        for params in trials.param_grid:
            run_independent_trial(_fit_forest, views, trials, params, trials.run_trial_parallel)
        return
    compute_votes = partial(_compute_out_of_fold_votes, view, fold_ids)
    for params, votes in zip(trials.param_grid, map_parallel(compute_votes, trials.param_grid)):
        probabilities = compute_forest_probabilities(votes, TREE_COUNT, view.class_weights)
        split_predictions = [
            predict_from_scores(probabilities[split.test_indices])
            for split in trials.problem.splits
        ]
        trial = trials.add_trial_from_splits(params, split_predictions)
        train_mask = trials.problem.splits[0].train_mask
        trial.models.build_timing_model = partial(_build_timing_model, view, train_mask, params)


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return min(4e5 / column_count**0.5, 6e5 / class_count)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.03 + 6e-5 * row_count * column_count**0.5


register_classifier(
    "forest",
    "A random forest of 100 trees; with the best splits, or with random ones",
    display_name="Random forest",
    fit_model=_fit_forest,
    input_format="codes",
    search_function=_search_forest_params,
    param_grid=PARAM_GRID,
    version=2,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={
        "trees": Hyperparameter(int, TREE_COUNT, 1, 10_000),
        "leaf_rows": Hyperparameter(int, 1, 1, 10_000),
        "random_splits": Hyperparameter(bool, False),
    },
)
