"""Kernel ridge regression with a Laplace kernel, on columns that are scaled by importance."""

from collections.abc import Iterable, Iterator

import numpy as np

from dmrun.learning.classifiers.hyperparameters import Hyperparameter
from dmrun.learning.classifiers.registry import LARGE_FEATURE_LIMIT, register_classifier
from dmrun.learning.model_selection.independent_trials import predict_with_timing
from dmrun.learning.model_selection.random_streams import RandomStream
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.trials import Params, TrialHistory
from dmrun.learning.models.base import ScoredPredictions
from dmrun.learning.models.kernel_ridge import KernelRidgeModel, compute_laplace_kernel
from dmrun.learning.models.tree.binning import fit_bin_mapper
from dmrun.learning.models.tree.forest_builder import ForestTreeBuilder
from dmrun.learning.models.tree.tree_builder import TreeParams, sort_features_by_gain
from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.threads import map_parallel
from dmrun.utils.lazy_import import IMPORT_LOCK

PARAM_GRID = ({"ridge": 0.5}, {"ridge": 0.03})
MAX_ROW_COUNT = 3000
# Each row's ridge is divided by its weight, and clipped to this range for a float32 solve.
RIDGE_RANGE = (1e-4, 1e12)
# The kernel decays to 1/e at this multiple of the root mean square distance.
KERNEL_BANDWIDTH = 2.0
# A small forest estimates the importances. Each tree uses IMPORTANCE_ROW_COUNT training rows.
IMPORTANCE_TREE_COUNT = 20
IMPORTANCE_ROW_COUNT = 500
IMPORTANCE_TREE_DEPTH = 8
IMPORTANCE_BIN_COUNT = 64
# With many columns, the tree count and the row count are multiplied by this.
WIDE_DATA_BUDGET_MULTIPLIER = 3
# This is added to every importance, after normalizing to a mean of 1.
MIN_FEATURE_IMPORTANCE = 0.02


def _estimate_importances(view: SplitView, X: np.ndarray, train_mask: np.ndarray) -> np.ndarray:
    """Return each column's relative Gini gain in extremely randomised trees."""
    train_count = train_mask.sum()
    column_count = X.shape[1]
    max_features = min(column_count, round(2 * column_count**0.5))
    min_child_weight = max(2.0, train_count / 150)
    tree_params = TreeParams(IMPORTANCE_TREE_DEPTH, max_features, True, min_child_weight, 0.0)
    tree_params = tree_params.add_priority_features(column_count)
    bin_mapper = fit_bin_mapper(X, [], IMPORTANCE_BIN_COUNT)
    builder = ForestTreeBuilder(
        bin_mapper(X),
        bin_mapper.is_categorical,
        view.y,
        view.row_weights,
        tree_params,
        view.create_rng(RandomStream.KERNEL_RIDGE_IMPORTANCE),
    )
    is_wide = tree_params.priority_feature_count > 0
    budget_multiplier = WIDE_DATA_BUDGET_MULTIPLIER if is_wide else 1
    subsample_fraction = min(1.0, budget_multiplier * IMPORTANCE_ROW_COUNT / train_count)
    for _ in range(budget_multiplier * IMPORTANCE_TREE_COUNT):
        builder.build_tree(train_mask, subsample_fraction)
        sort_features_by_gain(builder.workspace)
    gains = builder.workspace.feature_gains
    if is_wide:
        # The median estimates the gain of an uninformative column. Many such gains would dominate.
        gains = np.maximum(gains - np.median(gains), 0)
    return gains / (gains.mean() or 1) + MIN_FEATURE_IMPORTANCE


def _iterate_fitted_models(
    view: SplitView, train_mask: np.ndarray, param_grid: Iterable[Params]
) -> Iterator[KernelRidgeModel]:
    """Yield a model for each item of `param_grid`, all from one kernel matrix."""
    with IMPORT_LOCK:
        from scipy import linalg

    X = view.X
    importances = _estimate_importances(view, X, train_mask)
    X_train = X[train_mask]
    rms_distance = np.sqrt(2 * importances @ X_train.var(axis=0)) or 1.0
    feature_scales = np.sqrt(importances) / (KERNEL_BANDWIDTH * rms_distance)
    X_scaled = X_train * feature_scales
    kernel = compute_laplace_kernel(PairwiseDistances(X_scaled), X_scaled)
    row_weights = view.row_weights[train_mask]
    targets = np.eye(view.class_count)[view.y[train_mask]]
    priors = np.average(targets, axis=0, weights=row_weights)
    for params in param_grid:
        regularized_kernel = kernel.copy()
        row_ridges = np.clip(params["ridge"] / row_weights, *RIDGE_RANGE)
        regularized_kernel.flat[:: len(X_scaled) + 1] += row_ridges
        cholesky_factor = linalg.cho_factor(
            regularized_kernel.T, lower=True, overwrite_a=True, check_finite=False
        )
        dual_coefficients = linalg.cho_solve(
            cholesky_factor, np.float32(targets - priors), check_finite=False
        )
        yield KernelRidgeModel(feature_scales, X_scaled, dual_coefficients.astype(float), priors)


def _fit_kernel_ridge(view: SplitView, train_mask: np.ndarray, params: Params) -> KernelRidgeModel:
    return next(_iterate_fitted_models(view, train_mask, [params]))


def _search_ridge(views: list[SplitView], trials: TrialHistory) -> None:
    def predict_grid(split_index: int) -> list[tuple[ScoredPredictions, float]]:
        view = views[split_index]
        train_mask, test_indices = trials.problem.splits[split_index]
        models = _iterate_fitted_models(view, train_mask, trials.param_grid)
        return [predict_with_timing(model, view.X[test_indices]) for model in models]

    results_by_split = map_parallel(predict_grid, range(len(views)))
    for params, split_results in zip(trials.param_grid, zip(*results_by_split)):
        split_predictions, split_seconds = zip(*split_results)
        trial = trials.add_trial_from_splits(params, split_predictions)
        trial.models.predict_seconds = dict(enumerate(split_seconds))


def _estimate_seconds(row_count: int, column_count: int, class_count: int) -> float:
    kernel_seconds = 3e-9 * row_count * row_count * (column_count + 30)
    return 0.05 + kernel_seconds + 1e-10 * row_count**3


register_classifier(
    "kernel_ridge",
    "Kernel ridge regression, with features weighted by importance",
    display_name="Kernel ridge regression",
    fit_model=_fit_kernel_ridge,
    score_type="margins",
    search_function=_search_ridge,
    param_grid=PARAM_GRID,
    max_features=LARGE_FEATURE_LIMIT,
    row_limit_function=lambda column_count, class_count: MAX_ROW_COUNT,
    runtime_function=_estimate_seconds,
    hyperparameters={"ridge": Hyperparameter(float, 0.5, RIDGE_RANGE[0], 1e8)},
)
