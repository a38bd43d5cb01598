"""Measures of linear separability (thesis 3.6, review 2.2.2)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dmrun.learning.models.linear_model.hyperplanes import (
    cross_predict_least_squares,
    fit_smith_hyperplane,
)
from dmrun.learning.models.svm.linear_svm import fit_linear_svm
from dmrun.measures.complexity.interpolation import get_interpolation
from dmrun.measures.context import MeasureContext, cache_in_context
from dmrun.measures.registry import (
    MAX_EXPENSIVE_MEASURE_ROW_COUNT,
    TimeComplexity,
    register_measure,
)
from dmrun.measures.results import MeasureResult, build_error_rate_result, build_mean_result
from dmrun.measures.statistics.covariance import get_whitened_features

# Margins that differ by at most MARGIN_TOLERANCE are treated as equal.
MARGIN_TOLERANCE = 1e-7

# Returns a hyperplane's coefficients, given rows that are multiplied by their class signs.
HyperplaneFitter = Callable[[np.ndarray], np.ndarray]


@register_measure(
    "thesis.L1",
    "cross-validated error of a linear classifier",
    cost=TimeComplexity(column_exponent=2),
    depends_on="seed",
)
def linear_error(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of the least-squares linear discriminant."""
    y_predicted = cross_predict_least_squares(
        get_whitened_features(context), context.y, context.fold_ids, context.class_weights
    )
    return build_error_rate_result(context, y_predicted != context.y)


@register_measure(
    "thesis.L2",
    "SD of the linear error across class pairs",
    value_range="0 to 0.5",
    harder_direction=None,
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    depends_on="seed",
)
def linear_error_spread(context: MeasureContext) -> MeasureResult:
    """The SD of linear_error, computed separately for each class pair; 0 for two classes."""
    X_whitened = get_whitened_features(context)
    error_rates = []
    for pair in context.class_pairs:
        row_indices, signs = context.get_pair_indices_and_signs(pair)
        y = (signs < 0).astype(int)
        y_predicted = cross_predict_least_squares(
            X_whitened[row_indices], y, context.fold_ids[row_indices], np.ones(2)
        )
        error_rates.append((y_predicted != y).mean())
    return MeasureResult(float(np.std(error_rates)), {"pair": np.array(error_rates)})


class PairMargins(NamedTuple):
    """The margins (class sign times score) under the hyperplane of one class pair.

    Attributes
    ----------
    training_margins : ndarray
        The margins of the pair's rows.
    interpolated_margins : ndarray
        The margins of the pair's interpolated points.
    """

    training_margins: np.ndarray
    interpolated_margins: np.ndarray


@cache_in_context
def _get_pair_margins(
    context: MeasureContext, fit_hyperplane: HyperplaneFitter
) -> list[PairMargins]:
    pair_margins = []
    for pair in context.class_pairs:
        row_indices, signs = context.get_pair_indices_and_signs(pair)
        X = context.X[row_indices]
        X = X[:, np.ptp(X, axis=0) > 0]
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        X = np.column_stack([X, np.ones(len(X))])
        scores = np.zeros((context.row_count, 1))
        scores[row_indices, 0] = X @ fit_hyperplane(X * signs[:, None])
        # Scores are linear in X, so interpolating them equals scoring the interpolated points.
        interpolated_scores = get_interpolation(context).compute_points(scores, row_indices)
        pair_margins.append(
            PairMargins(signs * scores[row_indices, 0], signs * interpolated_scores[:, 0])
        )
    return pair_margins


def _compute_error_rate(margins: np.ndarray) -> float:
    """Return the fraction of negative `margins`. A zero margin counts as half an error."""
    return ((margins < -MARGIN_TOLERANCE).mean() + (margins <= MARGIN_TOLERANCE).mean()) / 2


def _compute_training_error(
    context: MeasureContext, fit_hyperplane: HyperplaneFitter
) -> MeasureResult:
    error_rates = [
        _compute_error_rate(margins.training_margins)
        for margins in _get_pair_margins(context, fit_hyperplane)
    ]
    return build_mean_result("pair", error_rates)


def _compute_interpolation_error(
    context: MeasureContext, fit_hyperplane: HyperplaneFitter
) -> MeasureResult:
    error_rates = [
        _compute_error_rate(margins.interpolated_margins)
        for margins in _get_pair_margins(context, fit_hyperplane)
    ]
    return build_mean_result("pair", error_rates)


@register_measure(
    "review.L1",
    "mean hinge loss of the LP hyperplane",
    cost=TimeComplexity(row_exponent=2),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def lp_error_distance(context: MeasureContext) -> MeasureResult:
    """The optimum of Smith's linear program (LP), which minimises the sum of max(0, 1 - margin),
    divided by the row count. Averaged over class pairs."""
    mean_losses = []
    for margins, _ in _get_pair_margins(context, fit_smith_hyperplane):
        hinge_losses = (1 - margins)[margins < 1 - MARGIN_TOLERANCE]
        mean_losses.append(hinge_losses.sum() / len(margins))
    return build_mean_result("pair", mean_losses)


@register_measure(
    "review.L2",
    "training error of the LP hyperplane",
    cost=TimeComplexity(row_exponent=2),
    depends_on="ties",
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def lp_error_rate(context: MeasureContext) -> MeasureResult:
    """The training error of the hyperplane of lp_error_distance, averaged over class pairs."""
    return _compute_training_error(context, fit_smith_hyperplane)


@register_measure(
    "review.L3",
    "LP hyperplane error on interpolated points",
    cost=TimeComplexity(row_exponent=2),
    depends_on="seed",
    uses_folds=False,
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def lp_nonlinearity(context: MeasureContext) -> MeasureResult:
    """The error of the hyperplane of lp_error_distance on random points, each interpolated between
    two rows of the same class. Averaged over class pairs."""
    return _compute_interpolation_error(context, fit_smith_hyperplane)


@register_measure(
    "lorena.L1",
    "error distance of a linear SVM",
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def svm_error_distance(context: MeasureContext) -> MeasureResult:
    """s / (1 + s), where s is the mean of max(0, -margin) under a linear SVM with C = 2 on
    standardised columns. Averaged over class pairs."""
    pair_margins = _get_pair_margins(context, fit_linear_svm)
    mean_distances = np.array(
        [np.maximum(-margins.training_margins, 0).mean() for margins in pair_margins]
    )
    return build_mean_result("pair", mean_distances / (1 + mean_distances))


@register_measure(
    "lorena.L2",
    "training error of a linear SVM",
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def svm_error_rate(context: MeasureContext) -> MeasureResult:
    """The training error of the SVM of svm_error_distance, averaged over class pairs."""
    return _compute_training_error(context, fit_linear_svm)


@register_measure(
    "lorena.L3",
    "linear SVM error on interpolated points",
    cost=TimeComplexity(column_exponent=2, class_exponent=1),
    depends_on="seed",
    uses_folds=False,
    max_rows=MAX_EXPENSIVE_MEASURE_ROW_COUNT,
)
def svm_nonlinearity(context: MeasureContext) -> MeasureResult:
    """The error of the SVM of svm_error_distance on random points, each interpolated between two
    rows of the same class. Averaged over class pairs."""
    return _compute_interpolation_error(context, fit_linear_svm)
