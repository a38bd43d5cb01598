"""Measures based on each row's nearest same-class neighbour and nearest enemy."""

import numpy as np

from dmrun.learning.options import DistanceMetric
from dmrun.measures.complexity.neighbour_search import (
    NeighbourStatistics,
    compute_distance_ratios,
    get_interpolation_errors,
    get_neighbour_statistics,
)
from dmrun.measures.context import MeasureContext
from dmrun.measures.registry import (
    MAX_NEIGHBOUR_MEASURE_ROW_COUNT,
    MeasureOptions,
    TimeComplexity,
    register_measure,
)
from dmrun.measures.results import (
    MeasureResult,
    UndefinedMeasureError,
    build_error_rate_result,
    build_row_mean_result,
)

NEIGHBOUR_OPTIONS: MeasureOptions = {
    "cost": TimeComplexity(row_exponent=2),
    "max_rows": MAX_NEIGHBOUR_MEASURE_ROW_COUNT,
}
TIE_DEPENDENT_NEIGHBOUR_OPTIONS: MeasureOptions = {**NEIGHBOUR_OPTIONS, "depends_on": "ties"}
OUT_OF_FOLD_OPTIONS: MeasureOptions = {**NEIGHBOUR_OPTIONS, "depends_on": "seed"}
INTERPOLATION_OPTIONS: MeasureOptions = {
    **NEIGHBOUR_OPTIONS,
    "depends_on": "seed",
    "uses_folds": False,
}
# Keeps neighbour_distance_ratio finite if every row coincides with its nearest enemy.
MIN_RELATIVE_ENEMY_DISTANCE = 1e-12


def _get_statistics(
    context: MeasureContext, default_metric: DistanceMetric = "euclidean"
) -> NeighbourStatistics:
    return get_neighbour_statistics(context, context.get_pairwise_distances(default_metric))


@register_measure("thesis.N2", "cross-validated 1-NN error", **OUT_OF_FOLD_OPTIONS)
def output_noise(context: MeasureContext) -> MeasureResult:
    """The 10-fold error of the 1-nearest-neighbour classifier."""
    return build_error_rate_result(context, _get_statistics(context).out_of_fold_error)


@register_measure(
    "review.N2",
    "intra-class to inter-class distance ratio",
    value_range="0 to ∞",
    **NEIGHBOUR_OPTIONS,
)
def neighbour_distance_ratio(context: MeasureContext) -> float:
    """The mean distance to the nearest same-class neighbour, divided by the mean distance to the
    nearest enemy (the nearest row of another class).

    The numerator excludes single-row classes. The denominator is at least 1e-12 times the
    numerator.
    """
    statistics = _get_statistics(context)
    has_same_class_neighbour = np.isfinite(statistics.same_class_distance)
    if not has_same_class_neighbour.any():
        raise UndefinedMeasureError("every class has only one row")
    intra_class_distance = statistics.same_class_distance[has_same_class_neighbour].mean()
    inter_class_distance = statistics.enemy_distance.mean()
    if intra_class_distance == 0 and inter_class_distance == 0:
        return 1.0
    min_denominator = MIN_RELATIVE_ENEMY_DISTANCE * intra_class_distance
    return intra_class_distance / max(inter_class_distance, min_denominator)


@register_measure("review.N3", "leave-one-out 1-NN error", **NEIGHBOUR_OPTIONS)
def loo_1nn_error(context: MeasureContext) -> MeasureResult:
    """The leave-one-out error of the 1-nearest-neighbour classifier."""
    return build_row_mean_result(context, _get_statistics(context).leave_one_out_error)


@register_measure("lorena.N2", "normalised intra-class distance (Gower)", **NEIGHBOUR_OPTIONS)
def intra_extra_ratio(context: MeasureContext) -> MeasureResult:
    """The mean of r / (1 + r), where r is a row's Gower distance to its nearest same-class
    neighbour divided by that to its nearest enemy."""
    distance_ratios = compute_distance_ratios(_get_statistics(context, "gower"))
    return build_row_mean_result(context, distance_ratios)


@register_measure("lorena.N3", "leave-one-out 1-NN error (Gower)", **NEIGHBOUR_OPTIONS)
def neighbour_error(context: MeasureContext) -> MeasureResult:
    """loo_1nn_error under Gower distance."""
    return build_row_mean_result(context, _get_statistics(context, "gower").leave_one_out_error)


@register_measure("lorena.LSC", "1 minus the mean relative local set size", **NEIGHBOUR_OPTIONS)
def local_set_complexity(context: MeasureContext) -> MeasureResult:
    """1 minus the mean fraction of rows that are nearer to a row than its nearest enemy, under
    Gower distance."""
    local_set_sizes = _get_statistics(context, "gower").local_set_size
    return build_row_mean_result(context, 1 - local_set_sizes / context.row_count)


@register_measure("review.N4", "1-NN error on interpolated points", **INTERPOLATION_OPTIONS)
def nn_nonlinearity(context: MeasureContext) -> MeasureResult:
    """The error of the 1-nearest-neighbour classifier on N random points, each interpolated
    between two rows of the same class."""
    errors = get_interpolation_errors(context, context.get_pairwise_distances())
    return build_row_mean_result(context, errors)


@register_measure("lorena.N4", "1-NN error on interpolated points (Gower)", **INTERPOLATION_OPTIONS)
def neighbour_nonlinearity(context: MeasureContext) -> MeasureResult:
    """nn_nonlinearity under Gower distance."""
    errors = get_interpolation_errors(context, context.get_pairwise_distances("gower"))
    return build_row_mean_result(context, errors)
