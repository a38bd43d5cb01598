"""Landmarks: the errors of fast classifiers with fixed hyperparameters (thesis 1.3.1)."""

from collections.abc import Callable

import numpy as np

from dmrun.learning.models.gaussian import GaussianFitter
from dmrun.learning.models.knn import find_nearest_neighbours, predict_for_each_k
from dmrun.learning.models.linear_model.hyperplanes import cross_predict_least_squares
from dmrun.learning.models.tree.decision_tree import fit_decision_tree
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import (
    MAX_EXPENSIVE_MEASURE_ROW_COUNT,
    MeasureOptions,
    TimeComplexity,
    register_measure,
)
from dmrun.measures.results import MeasureResult, build_error_rate_result

LANDMARK_OPTIONS: MeasureOptions = {
    "depends_on": "seed",
    "max_rows": MAX_EXPENSIVE_MEASURE_ROW_COUNT,
}
FULL_COVARIANCE_OPTIONS: MeasureOptions = {
    **LANDMARK_OPTIONS,
    "cost": TimeComplexity(column_exponent=2, class_exponent=1),
}
KNN_OPTIONS: MeasureOptions = {**LANDMARK_OPTIONS, "cost": TimeComplexity(row_exponent=2)}

FOREST_TREE_COUNT = 40
FOREST_SUBSAMPLE_FRACTION = 0.7
KERNEL_CENTRE_COUNT = 200
# Added to the diagonal of the centres' kernel matrix, to make it positive definite.
KERNEL_JITTER = 1e-4
MAX_NEIGHBOUR_COUNT = 25

# Given a test mask, trains on the other rows and returns the class scores of the test rows.
FoldScorer = Callable[[np.ndarray], np.ndarray]


def _compute_cv_error(context: MeasureContext, score_fold: FoldScorer) -> MeasureResult:
    y_predicted = np.empty_like(context.y)
    for fold_id in np.unique(context.fold_ids):
        test_mask = context.fold_ids == fold_id
        y_predicted[test_mask] = score_fold(test_mask).argmax(axis=1)
    return build_error_rate_result(context, y_predicted != context.y)


def _compute_tree_error(context: MeasureContext, max_depth: int) -> MeasureResult:
    X = context.X.astype(np.float32, order="C")
    sample_weights = context.class_weights[context.y]

    def score_fold(test_mask: np.ndarray) -> np.ndarray:
        train_mask = ~test_mask
        tree = fit_decision_tree(
            X[train_mask],
            context.y[train_mask],
            sample_weights[train_mask],
            context.class_count,
            context.seed,
            max_depth=max_depth,
            prune=False,
        )
        return tree.compute_scores(X[test_mask])

    return _compute_cv_error(context, score_fold)


@register_measure("landmarks", "error of a decision stump", **LANDMARK_OPTIONS)
def landmark_stump(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of a decision tree of depth 1, with the entropy criterion."""
    return _compute_tree_error(context, max_depth=1)


@register_measure("landmarks", "error of a shallow decision tree", **LANDMARK_OPTIONS)
def landmark_tree(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of a decision tree of depth 4, with the entropy criterion."""
    return _compute_tree_error(context, max_depth=4)


def _compute_gaussian_error(
    context: MeasureContext, *, full_covariance: bool, component_count: int = 1
) -> MeasureResult:
    fitter = GaussianFitter(
        context.X, context.y, context.class_weights, full_covariance=full_covariance
    )

    def score_fold(test_mask: np.ndarray) -> np.ndarray:
        uniform_draws = context.create_rng().uniform(size=component_count)
        model = fitter.fit(
            fitter.split_by_class(~test_mask), uniform_draws, full_covariance=full_covariance
        )
        return model.compute_joint_log_likelihood(fitter.X_transposed.compress(test_mask, axis=1))

    return _compute_cv_error(context, score_fold)


@register_measure("landmarks", "error of naive Bayes", **LANDMARK_OPTIONS)
def landmark_nb(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of one diagonal-covariance Gaussian per class."""
    return _compute_gaussian_error(context, full_covariance=False)


@register_measure(
    "landmarks", "error of one Gaussian per class", version=2, **FULL_COVARIANCE_OPTIONS
)
def landmark_gauss(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of one full-covariance Gaussian per class."""
    return _compute_gaussian_error(context, full_covariance=True)


@register_measure("landmarks", "error of three Gaussians per class", **LANDMARK_OPTIONS)
def landmark_mixture(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of a mixture of three diagonal-covariance Gaussians per class."""
    return _compute_gaussian_error(context, full_covariance=False, component_count=3)


@register_measure("landmarks", "error of a small random forest", **LANDMARK_OPTIONS)
def landmark_forest(context: MeasureContext) -> MeasureResult:
    """The out-of-bag error of 40 randomised trees, each trained on 70% of the rows or groups."""
    X = context.X.astype(np.float32, order="C")
    rng = context.create_rng()
    groups = context.dataset.groups
    if groups is None:
        groups = np.arange(context.row_count)
    group_count = groups.max() + 1
    train_group_count = max(1, int(FOREST_SUBSAMPLE_FRACTION * group_count))
    votes = np.zeros((context.row_count, context.class_count))
    for tree_index in range(FOREST_TREE_COUNT):
        train_mask = rng.permutation(group_count)[groups] < train_group_count
        y_train = context.y[train_mask]
        tree = fit_decision_tree(
            X[train_mask],
            y_train,
            context.class_weights[y_train],
            context.class_count,
            context.seed + tree_index,
            prune=False,
            criterion="gini",
            min_samples_leaf=1,
            max_features="sqrt",
        )
        votes[~train_mask] += tree.compute_scores(X[~train_mask])
    return build_error_rate_result(context, votes.argmax(axis=1) != context.y)


def _compute_kernel_ridge_error(
    context: MeasureContext, *, relative_gamma: float, ridge: float
) -> MeasureResult:
    """Cross-validate ridge regression on the Nyström features of an RBF kernel.

    The kernel's gamma is `relative_gamma` divided by the mean squared distance between rows.
    """
    X = context.X - context.X.mean(axis=0)
    centres = X[context.create_rng().permutation(context.row_count)[:KERNEL_CENTRE_COUNT]]
    mean_squared_distance = 2 * X.var(axis=0).sum() or 1.0
    gamma = relative_gamma / mean_squared_distance

    def compute_kernel_matrix(points: np.ndarray) -> np.ndarray:
        norm_sums = np.einsum("ij,ij->i", points, points)[:, None] + (centres**2).sum(axis=1)
        return np.exp(-gamma * np.maximum(norm_sums - 2 * points @ centres.T, 0))

    centre_kernel_matrix = compute_kernel_matrix(centres) + KERNEL_JITTER * np.eye(len(centres))
    cholesky_factor = np.linalg.cholesky(centre_kernel_matrix)
    X_nystroem = compute_kernel_matrix(X) @ np.linalg.inv(cholesky_factor).T
    y_predicted = cross_predict_least_squares(
        X_nystroem, context.y, context.fold_ids, context.class_weights, ridge
    )
    return build_error_rate_result(context, y_predicted != context.y)


@register_measure("landmarks", "error of kernel ridge with a wide kernel", **LANDMARK_OPTIONS)
def landmark_smooth_kernel(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of RBF kernel ridge regression on 200 random centres, with gamma = 0.25 /
    (mean squared distance) and a ridge penalty of 0.03."""
    return _compute_kernel_ridge_error(context, relative_gamma=0.25, ridge=0.03)


@register_measure("landmarks", "error of kernel ridge with a narrow kernel", **LANDMARK_OPTIONS)
def landmark_sharp_kernel(context: MeasureContext) -> MeasureResult:
    """As landmark_smooth_kernel, with 8 times the gamma and a ridge penalty of 0.1."""
    return _compute_kernel_ridge_error(context, relative_gamma=2.0, ridge=0.1)


@cache_in_context
def _get_knn_predictions(context: MeasureContext) -> np.ndarray:
    """Return out-of-fold predictions, indexed by k - 1 and row, up to `MAX_NEIGHBOUR_COUNT`."""
    neighbour_indices = find_nearest_neighbours(
        context.get_pairwise_distances(), context.fold_ids, MAX_NEIGHBOUR_COUNT
    )
    sample_weights = context.class_weights[context.y]
    return predict_for_each_k(neighbour_indices, context.y, sample_weights, context.class_count)


def _compute_knn_error(context: MeasureContext, k: int) -> MeasureResult:
    predictions = _get_knn_predictions(context)
    # A small dataset can have fewer than k rows outside a fold.
    y_predicted = predictions[min(k, len(predictions)) - 1]
    return build_error_rate_result(context, y_predicted != context.y)


@register_measure("landmarks", "error of 5-NN", **KNN_OPTIONS)
def landmark_5nn(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of a majority vote among the 5 nearest neighbours."""
    return _compute_knn_error(context, k=5)


@register_measure("landmarks", "error of 25-NN", **KNN_OPTIONS)
def landmark_25nn(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of a majority vote among the 25 nearest neighbours."""
    return _compute_knn_error(context, k=25)
