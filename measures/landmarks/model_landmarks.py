"""Landmarks that are small, untuned versions of the most accurate classifiers.

These models return probabilities, so each also has a ranking error, which is a predictor of AUC.
"""

from dataclasses import replace

import numpy as np

from dmrun.learning.metrics.ranking import RankingScorer
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.models.base import convert_to_probabilities, expand_binary_logits
from dmrun.learning.models.linear_model.additive import fit_cosine_basis
from dmrun.learning.models.linear_model.logistic_solver import LogisticSolver
from dmrun.learning.models.tree.binning import fit_bin_mapper
from dmrun.learning.models.tree.booster import Booster, BoostingParams
from dmrun.learning.models.tree.tree_builder import TreeParams
from dmrun.learning.preprocessing.scaling import Scaler, compute_column_statistics
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.landmarks.simple_landmarks import LANDMARK_OPTIONS, FoldScorer
from dmrun.measures.registry import MeasureOptions, TimeComplexity, register_measure
from dmrun.measures.results import MeasureResult, build_error_rate_result

REGRESSION_OPTIONS: MeasureOptions = {**LANDMARK_OPTIONS, "cost": TimeComplexity(column_exponent=2)}

FOLD_COUNT = 5
LOGISTIC_C = 1.0
BOOSTING_BIN_COUNT = 64
BOOSTING_ROUND_COUNT = 40
BOOSTING_MAX_DEPTH = 4
BOOSTING_PARAMS = BoostingParams(learning_rate=0.2, subsample_fraction=0.7)


@cache_in_context
def get_robust_scaled_context(context: MeasureContext) -> MeasureContext:
    """Return a copy of `context` with the robust scaling that the classifiers use."""
    columns = context.X.T
    scaled_mask = ~context.dataset.is_indicator
    column_statistics = compute_column_statistics(columns, scaled_mask, "robust")
    scaler = Scaler("robust", column_statistics, scaled_mask, context.row_count)
    X_scaled = np.ascontiguousarray(scaler.transform_block(columns, slice(None)).T)
    return MeasureContext(
        replace(context.dataset, X=X_scaled), seed=context.seed, weighting=context.weighting
    )


def cross_predict_logistic(
    context: MeasureContext,
    X: np.ndarray,
    *,
    C: float,
    fold_count: int,
    sample_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Compute the out-of-fold probabilities of logistic regression.

    Parameters
    ----------
    context : MeasureContext
        The labels and folds.
    X : ndarray of shape (row_count, column_count)
        The design matrix.
    C : float
        The inverse regularisation strength.
    fold_count : int
        The folds of `context` are merged into this many folds.
    sample_weights : ndarray of shape (row_count,) or float, default=1.0
        The training weights.

    Returns
    -------
    ndarray of shape (row_count, class_count)
    """
    solver = LogisticSolver(X.astype(float), context.y)

    def compute_fold_logits(test_mask: np.ndarray) -> np.ndarray:
        model = solver.fit(sample_weights * ~test_mask, C)
        return model.compute_scores(solver.X_rotated[test_mask])

    return _cross_predict_probabilities(context, compute_fold_logits, fold_count)


def _cross_predict_probabilities(
    context: MeasureContext, compute_fold_logits: FoldScorer, fold_count: int
) -> np.ndarray:
    """Return out-of-fold probabilities, which are uniform if a fold has no training rows."""
    fold_ids = context.fold_ids % fold_count
    logits = np.zeros((context.row_count, context.class_count))
    for fold_id in np.unique(fold_ids):
        test_mask = fold_ids == fold_id
        if not test_mask.all():
            logits[test_mask] = compute_fold_logits(test_mask)
    return convert_to_probabilities(logits, "logits")


def _cross_predict_weighted_logistic(context: MeasureContext, X: np.ndarray) -> np.ndarray:
    sample_weights = context.class_weights[context.y]
    return cross_predict_logistic(
        context, X, C=LOGISTIC_C, fold_count=FOLD_COUNT, sample_weights=sample_weights
    )


@cache_in_context
def _get_logistic_probabilities(context: MeasureContext) -> np.ndarray:
    return _cross_predict_weighted_logistic(context, get_robust_scaled_context(context).X)


@cache_in_context
def _get_additive_probabilities(context: MeasureContext) -> np.ndarray:
    X = get_robust_scaled_context(context).X
    cosine_basis = fit_cosine_basis(X)
    return _cross_predict_weighted_logistic(context, cosine_basis(X))


@cache_in_context
def _get_boosting_probabilities(context: MeasureContext) -> np.ndarray:
    bin_mapper = fit_bin_mapper(context.X, [], BOOSTING_BIN_COUNT)
    X_binned = bin_mapper(context.X)
    column_count = context.X.shape[1]
    max_features = min(column_count, round(2 * column_count**0.5))
    tree_params = TreeParams(
        BOOSTING_MAX_DEPTH,
        max_features,
        has_random_splits=False,
        min_child_weight=0.5,
        l2_regularization=2.0,
    ).add_priority_features(column_count)

    def compute_fold_logits(test_mask: np.ndarray) -> np.ndarray:
        # The booster holds out rows with zero weight, and still computes their logits.
        sample_weights = context.class_weights[context.y] * ~test_mask
        booster = Booster(
            X_binned,
            bin_mapper.is_categorical,
            context.y,
            sample_weights,
            tree_params,
            BOOSTING_PARAMS,
            context.create_rng(),
            context.class_count,
        )
        booster.add_trees(BOOSTING_ROUND_COUNT)
        return expand_binary_logits(booster.logits[:, test_mask].T)

    return _cross_predict_probabilities(context, compute_fold_logits, FOLD_COUNT)


def _compute_error_rate(context: MeasureContext, probabilities: np.ndarray) -> MeasureResult:
    return build_error_rate_result(context, probabilities.argmax(axis=1) != context.y)


def _compute_ranking_error(context: MeasureContext, probabilities: np.ndarray) -> float:
    """Return 1 minus the mean one-vs-rest AUC of `probabilities` within each fold."""
    class_indices = np.arange(context.class_count)
    fold_ids = context.fold_ids % FOLD_COUNT
    scorer = RankingScorer(context.y, np.ones(context.row_count), fold_ids, class_indices)
    return 1 - METRICS["auc"].compute_value(scorer.compute_sums(probabilities), class_indices)[0]


@register_measure("landmarks", "error of logistic regression", **REGRESSION_OPTIONS)
def landmark_logistic(context: MeasureContext) -> MeasureResult:
    """The 5-fold error of logistic regression with C = 1, after robust scaling."""
    return _compute_error_rate(context, _get_logistic_probabilities(context))


@register_measure("landmarks", "error of an additive model", **REGRESSION_OPTIONS)
def landmark_additive(context: MeasureContext) -> MeasureResult:
    """As landmark_logistic, with a cosine basis expansion of each column."""
    return _compute_error_rate(context, _get_additive_probabilities(context))


@register_measure("landmarks", "error of gradient boosting", **LANDMARK_OPTIONS)
def landmark_boosting(context: MeasureContext) -> MeasureResult:
    """The 5-fold error of 40 gradient-boosted trees of depth 4."""
    return _compute_error_rate(context, _get_boosting_probabilities(context))


@register_measure(
    "landmarks", "ranking error of logistic regression", version=2, **REGRESSION_OPTIONS
)
def landmark_logistic_ranking(context: MeasureContext) -> float:
    """1 minus the one-vs-rest AUC of the model of landmark_logistic."""
    return _compute_ranking_error(context, _get_logistic_probabilities(context))


@register_measure(
    "landmarks", "ranking error of an additive model", version=2, **REGRESSION_OPTIONS
)
def landmark_additive_ranking(context: MeasureContext) -> float:
    """1 minus the one-vs-rest AUC of the model of landmark_additive."""
    return _compute_ranking_error(context, _get_additive_probabilities(context))


@register_measure("landmarks", "ranking error of gradient boosting", version=2, **LANDMARK_OPTIONS)
def landmark_boosting_ranking(context: MeasureContext) -> float:
    """1 minus the one-vs-rest AUC of the model of landmark_boosting."""
    return _compute_ranking_error(context, _get_boosting_probabilities(context))
