"""Gradient boosting with early stopping, and a search over a few sets of tree parameters."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import (
    LARGE_FEATURE_LIMIT,
    SMALL_FEATURE_LIMIT,
    register_classifier,
)
from dmrun.learning.classifiers.spec import get_screened_feature_count
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.random_streams import RandomStream
from dmrun.learning.model_selection.split_view import SplitView, map_views
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions, expand_binary_logits, predict_from_scores
from dmrun.learning.models.tree.binning import BinMapper, fit_bin_mapper
from dmrun.learning.models.tree.booster import Booster, BoostingParams
from dmrun.learning.models.tree.ensemble import GradientBoostingModel, concatenate_trees
from dmrun.learning.models.tree.tree_builder import TreeParams
from dmrun.learning.numerics.clock import get_clock_seconds
from dmrun.learning.numerics.threads import map_parallel, raise_if_cancelled

# Selected by benchmarks/portfolio.py.
PARAM_GRID = (
    {"depth": 4, "random_splits": False, "ridge": 0.7},
    {"depth": 6, "random_splits": True, "ridge": 2.0},
    {"depth": 3, "random_splits": False, "ridge": 8.0},
)
# The depth increases by 1 for each doubling of the row count above BASE_DEPTH_ROW_COUNT, and by
# at most MAX_EXTRA_DEPTH.
BASE_DEPTH_ROW_COUNT = 2500
MAX_EXTRA_DEPTH = 3
LEARNING_RATE = 0.15
SUBSAMPLE_FRACTION = 0.7
ROWS_PER_BIN = 8
MIN_BIN_COUNT = 32
# The log loss is evaluated after these numbers of rounds. Training stops when the last two
# checkpoints have not reduced it by the relative and the absolute improvement together.
EARLY_STOPPING_CHECKPOINTS = np.geomspace(5, 1500, 26).astype(int)
MIN_RELATIVE_IMPROVEMENT = 0.005
MIN_ABSOLUTE_IMPROVEMENT = 2e-4
# Early stopping uses the first splits that together have at least this many test rows.
EARLY_STOPPING_ROW_COUNT = 3000
# Prune tree parameters whose early-stopping log loss exceeds PRUNE_LOSS_RATIO times the minimum.
PRUNE_LOSS_RATIO = 1.1
# To reduce variance, the final model multiplies the rounds, up to about FINAL_TARGET_ROUNDS, and
# divides the learning rate by the same factor.
FINAL_TARGET_ROUNDS = 600
MAX_ROUND_MULTIPLIER = 4
ROUNDS_PER_CALL = 20
TIMING_TREE_COUNT = 10
STUMP_PARAMS = {"depth": 1, "random_splits": False, "ridge": 2.0}
STUMP_LEARNING_RATE = 0.6


class _BinnedData(NamedTuple):
    """A bin mapper, and the bin indices of a view, of shape (column_count, row_count)."""

    bin_mapper: BinMapper
    X_binned: np.ndarray


class _EarlyStoppingResult(NamedTuple):
    """The minimum log loss, `params` including "rounds", and the first splits' predictions."""

    log_loss: float
    params: Params
    split_predictions: list[ScoredPredictions]


def _bin_columns(view: SplitView) -> _BinnedData:
    X = view.X
    max_bins = max(view.row_count // ROWS_PER_BIN, MIN_BIN_COUNT)
    bin_mapper = fit_bin_mapper(X, view.ordinal_column_indices, max_bins)
    return _BinnedData(bin_mapper, bin_mapper(X))


def _build_tree_params(params: Params, column_count: int) -> TreeParams:
    max_features = round(min(column_count / 2, 3 * column_count**0.5))
    max_features = min(column_count, max(2, max_features))
    min_child_weight = min(params["ridge"] / 4, 1.0)
    tree_params = TreeParams(
        params["depth"], max_features, params["random_splits"], min_child_weight, params["ridge"]
    )
    return tree_params.add_priority_features(column_count)


def _create_booster(
    view: SplitView,
    binned_data: _BinnedData,
    train_mask: np.ndarray,
    params: Params,
    learning_rate: float,
    *,
    include_test_rows: bool,
) -> Booster:
    """Create a booster. With `include_test_rows`, it also tracks the held-out rows' logits."""
    bin_mapper, X_binned = binned_data
    y = view.y
    row_weights = view.row_weights * train_mask
    if not include_test_rows:
        train_indices = np.flatnonzero(train_mask)
        X_binned = X_binned.take(train_indices, axis=1)
        y = y[train_indices]
        row_weights = row_weights[train_indices]
    # Each split has its own random stream, so that the noise averages out across splits.
    first_test_index = int(train_mask.argmin())
    return Booster(
        X_binned,
        bin_mapper.is_categorical,
        y,
        row_weights,
        _build_tree_params(params, len(X_binned)),
        BoostingParams(learning_rate, SUBSAMPLE_FRACTION),
        view.create_rng(RandomStream.BOOSTING, first_test_index),
        view.class_count,
    )


def _run_rounds(booster: Booster, round_count: int) -> list[tuple]:
    """Add `round_count` trees in batches, because Ctrl-C is handled only between kernel calls."""
    tree_batches = []
    for batch_size in np.diff([*range(0, round_count, ROUNDS_PER_CALL), round_count]):
        raise_if_cancelled()
        tree_batches.append(booster.add_trees(batch_size))
    return tree_batches


def _compute_round_multiplier(round_count: int) -> float:
    return float(np.clip(FINAL_TARGET_ROUNDS / round_count, 1, MAX_ROUND_MULTIPLIER))


def _fit_boosting(view: SplitView, train_mask: np.ndarray, params: Params) -> GradientBoostingModel:
    """Fit a model. Only a final model whose learning rate no user has set gets more rounds."""
    is_refined = train_mask.all() and "learning_rate" not in params
    round_multiplier = _compute_round_multiplier(params["rounds"]) if is_refined else 1
    learning_rate = params.get("learning_rate", LEARNING_RATE) / round_multiplier
    binned_data = _bin_columns(view)
    booster = _create_booster(
        view, binned_data, train_mask, params, learning_rate, include_test_rows=False
    )
    tree_batches = _run_rounds(booster, round(params["rounds"] * round_multiplier))
    ensemble = concatenate_trees(binned_data.bin_mapper, tree_batches)
    return GradientBoostingModel(ensemble, booster.intercepts)


def _build_timing_model(
    view: SplitView, train_mask: np.ndarray, params: Params
) -> GradientBoostingModel:
    """Build a model of the final size from copies of a few trees, only to time its predictions."""
    binned_data = _bin_columns(view)
    booster = _create_booster(
        view, binned_data, train_mask, params, LEARNING_RATE, include_test_rows=False
    )
    tree_count = params["rounds"] * _compute_round_multiplier(params["rounds"])
    tree_batches = _run_rounds(booster, TIMING_TREE_COUNT) * round(tree_count / TIMING_TREE_COUNT)
    ensemble = concatenate_trees(binned_data.bin_mapper, tree_batches)
    return GradientBoostingModel(ensemble, booster.intercepts)


class _BoostingSearch:
    """Cross-validation of boosting, with the number of rounds selected on the first splits."""

    def __init__(self, views: list[SplitView], trials: TrialHistory, learning_rate: float) -> None:
        self.views = views
        self.trials = trials
        self.splits = trials.problem.splits
        self.learning_rate = learning_rate
        self.binned_data_by_split = map_views(views, _bin_columns)
        self.early_stopping_slices = [
            split_slice
            for split_slice in trials.held_out.split_slices
            if split_slice.start < EARLY_STOPPING_ROW_COUNT
        ]

    def run_early_stopping(self, params: Params, budget_seconds: float) -> _EarlyStoppingResult:
        """Train the first splits in parallel, and stop them together by their pooled log loss.

        Each split is scored at the number of rounds that is optimal for the other splits.
        `budget_seconds` must also cover the remaining splits and the final model.
        """
        split_starts = [split_slice.start for split_slice in self.early_stopping_slices]
        split_count = len(split_starts)
        boosters = [self._create_split_booster(i, params) for i in range(split_count)]
        total_fit_count = len(self.splits) + MAX_ROUND_MULTIPLIER
        deadline = get_clock_seconds() + budget_seconds * split_count / total_fit_count

        logits_by_checkpoint = []
        split_losses_by_checkpoint = []
        for round_count in np.diff(EARLY_STOPPING_CHECKPOINTS, prepend=0):
            map_parallel(partial(_run_rounds, round_count=round_count), boosters)
            logits = np.vstack(
                [self._get_test_logits(booster, i) for i, booster in enumerate(boosters)]
            )
            logits_by_checkpoint.append(logits)
            row_losses = self.trials.compute_log_losses(logits)
            split_losses_by_checkpoint.append(np.add.reduceat(row_losses, split_starts))
            mean_losses = np.sum(split_losses_by_checkpoint, axis=1) / len(logits)
            if _has_converged(mean_losses) or get_clock_seconds() > deadline:
                break

        selection_losses = np.sum(split_losses_by_checkpoint, axis=1, keepdims=True)
        # A single split has many test rows, so selecting on those rows adds negligible bias.
        if split_count > 1:
            selection_losses = selection_losses - np.array(split_losses_by_checkpoint)
        split_predictions = [
            predict_from_scores(logits_by_checkpoint[checkpoint_index][split_slice].copy())
            for checkpoint_index, split_slice in zip(
                selection_losses.argmin(axis=0), self.early_stopping_slices
            )
        ]
        best_round_count = int(EARLY_STOPPING_CHECKPOINTS[mean_losses.argmin()])
        return _EarlyStoppingResult(
            mean_losses.min(), params | {"rounds": best_round_count}, split_predictions
        )

    def complete_trial(self, result: _EarlyStoppingResult) -> None:
        """Train the splits that `result` does not cover, and record the trial."""
        trial = self.trials.run_trial_parallel(result.params, partial(self._predict_split, result))
        trial.models.build_timing_model = partial(
            _build_timing_model, self.views[0], self.splits[0].train_mask, result.params
        )

    def _predict_split(self, result: _EarlyStoppingResult, split_index: int) -> ScoredPredictions:
        if split_index < len(result.split_predictions):
            return result.split_predictions[split_index]
        booster = self._create_split_booster(split_index, result.params)
        _run_rounds(booster, result.params["rounds"])
        return predict_from_scores(self._get_test_logits(booster, split_index))

    def _create_split_booster(self, split_index: int, params: Params) -> Booster:
        return _create_booster(
            self.views[split_index],
            self.binned_data_by_split[split_index],
            self.splits[split_index].train_mask,
            params,
            self.learning_rate,
            include_test_rows=True,
        )

    def _get_test_logits(self, booster: Booster, split_index: int) -> np.ndarray:
        return expand_binary_logits(booster.logits[:, self.splits[split_index].test_indices].T)


def _has_converged(losses: np.ndarray) -> bool:
    """Return whether the last two of `losses` fail to improve enough on the earlier minimum."""
    previous_min_loss = losses[:-2].min(initial=np.inf)
    required_loss = (1 - MIN_RELATIVE_IMPROVEMENT) * previous_min_loss - MIN_ABSOLUTE_IMPROVEMENT
    return losses[-2:].min() > required_loss


def _search_tree_params(views: list[SplitView], trials: TrialHistory) -> None:
    search = _BoostingSearch(views, trials, LEARNING_RATE)
    budget_seconds = (trials.deadline - get_clock_seconds()) / len(trials.param_grid)
    doubling_count = np.log2(trials.problem.row_count / BASE_DEPTH_ROW_COUNT)
    extra_depth = int(np.clip(doubling_count, 0, MAX_EXTRA_DEPTH))
    param_grid = [params | {"depth": params["depth"] + extra_depth} for params in trials.param_grid]
    results = map_parallel(
        partial(search.run_early_stopping, budget_seconds=budget_seconds), param_grid
    )
    min_log_loss = min(result.log_loss for result in results)
    covers_all_splits = len(search.early_stopping_slices) == len(views)
    for result in results:
        if covers_all_splits or result.log_loss <= PRUNE_LOSS_RATIO * min_log_loss:
            search.complete_trial(result)


def cross_validate_boosted_stumps(problem: CrossValidationProblem) -> TrialHistory:
    """Cross-validate boosted trees of depth 1 on `problem`: an additive model of step functions."""
    feature_count = len(problem.labelled_data.features)
    screened_count = get_screened_feature_count(SMALL_FEATURE_LIMIT, feature_count)
    views = problem.get_split_views("codes", screened_count)
    trials = TrialHistory(problem, "logits")
    search = _BoostingSearch(views, trials, STUMP_LEARNING_RATE)
    search.complete_trial(search.run_early_stopping(STUMP_PARAMS, np.inf))
    return trials


def _compute_row_limit(column_count: int, class_count: int) -> float:
    return 2e7 / (column_count + 2 * class_count + 10)


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    return 0.03 + 1e-5 * row_count * (column_count + 2 * class_count + 10)


register_classifier(
    "boosting",
    "Gradient boosting with early stopping; three sets of tree hyperparameters",
    display_name="Gradient boosting",
    fit_model=_fit_boosting,
    input_format="codes",
    score_type="logits",
    search_function=_search_tree_params,
    param_grid=PARAM_GRID,
    max_features=LARGE_FEATURE_LIMIT,
    version=2,
    row_limit_function=_compute_row_limit,
    runtime_function=_estimate_seconds,
    hyperparameters={
        "rounds": Hyperparameter(int, 100, 1, 100_000),
        "learning_rate": Hyperparameter(float, LEARNING_RATE, 1e-6, 1),
        "depth": Hyperparameter(int, 4, 1, 16),
        "ridge": Hyperparameter(float, 0.7, 1e-6, 1e6),
        "random_splits": Hyperparameter(bool, False),
    },
)
