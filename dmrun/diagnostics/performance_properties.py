"""Tests for the gain from more rows, the irreducible error, and the informative features."""

from dataclasses import replace

import numpy as np

from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.registry import register_property
from dmrun.diagnostics.results import (
    ErrorFloorDetails,
    FewRowsDetails,
    PropertyResult,
    UsefulFeatureDetails,
)
from dmrun.diagnostics.statistics.learning_curve import MIN_CURVE_POINT_COUNT
from dmrun.learning.classifiers import CLASSIFIERS, get_base_classifier

# The interval for the future slope of the learning curve, as multiples of the expected slope.
MIN_SLOPE_MULTIPLIER = 0.15
MAX_SLOPE_MULTIPLIER = 3.0
# The interval of a paired difference is about this many times narrower than that of the loss.
PAIRED_INTERVAL_DIVISOR = 3
# A loss or gain below this fraction of the baseline loss is negligible.
MIN_RELATIVE_GAIN = 0.01
# Each further quadrupling of the rows multiplies the slope by SLOPE_DECAY_FACTOR, if the blend is
# entirely flexible and its curve has not been flattening.
SLOPE_DECAY_FACTOR = 0.6
MAX_SLOPE_RATIO = 1.15
FLOOR_EXTRAPOLATION_FACTOR = 0.8
# The curve has not converged if four times the rows would remove more than this fraction of the
# loss.
MAX_CONVERGED_GAIN_FRACTION = 0.2


def _extrapolate_gain(
    context: ExplanationContext, loss: float, slope_multiplier: float = 1.0
) -> float:
    """Return the reduction in `loss` along the learning curve, down to the irreducible loss."""
    gain = context.learning_curve.extrapolate_loss_reduction(loss, slope_multiplier)
    return min(gain, max(loss - context.irreducible_loss, 0))


@register_property(
    "expected improvement from four times as many rows", ["sparseness", "samples_per_feature"]
)
def few_rows(context: ExplanationContext) -> PropertyResult[FewRowsDetails]:
    """Estimate the gain from four times as many rows."""
    curve = context.learning_curve
    loss = context.estimated_loss
    gain, low, high = (
        _extrapolate_gain(context, loss, slope_multiplier) * context.has_signal
        for slope_multiplier in (1, MIN_SLOPE_MULTIPLIER, MAX_SLOPE_MULTIPLIER)
    )
    # Even a flat curve has the sampling noise of a paired difference.
    sampling_noise = context.interval_half_width / PAIRED_INTERVAL_DIVISOR
    low = max(low - sampling_noise, 0)
    high = min(high + sampling_noise, loss)
    is_detected = bool(curve.is_decreasing and gain >= MIN_RELATIVE_GAIN * curve.baseline_loss)
    has_learning_curve = len(curve.loss_by_train_fraction) >= MIN_CURVE_POINT_COUNT
    return PropertyResult(is_detected, gain, low, high, (), FewRowsDetails(has_learning_curve))


@register_property(
    "best score that any model can reach with these features",
    ["boundary_fraction", "bhattacharyya_lower_bound"],
)
def error_floor(context: ExplanationContext) -> PropertyResult[ErrorFloorDetails]:
    """Estimate the limit of the metric as the number of rows grows."""
    metric = context.metric
    baseline_loss = context.learning_curve.baseline_loss
    blend_loss = context.estimated_loss
    negligible_loss = MIN_RELATIVE_GAIN * baseline_loss
    max_converged_gain = max(
        MAX_CONVERGED_GAIN_FRACTION * blend_loss, 2 * MIN_RELATIVE_GAIN * baseline_loss
    )
    is_converged = bool(_extrapolate_gain(context, blend_loss) <= max_converged_gain)

    achieved_loss = min(blend_loss, baseline_loss)
    if context.has_signal:
        floor_loss, min_floor_loss = _extrapolate_floor(context, is_converged)
    else:
        floor_loss = achieved_loss
        min_floor_loss = achieved_loss

    half_width = context.interval_half_width
    loss_bounds = (max(min_floor_loss - half_width, 0), achieved_loss + half_width)
    # to_loss is its own inverse, so it also converts a loss to a metric value.
    low, high = np.clip(sorted(map(metric.to_loss, loss_bounds)), *metric.value_range).tolist()
    value = metric.to_loss(float(floor_loss))
    details = ErrorFloorDetails(is_converged, is_near_zero=bool(floor_loss < negligible_loss))
    return PropertyResult(is_converged and context.has_signal, value, low, high, (), details)


def _extrapolate_floor(context: ExplanationContext, is_converged: bool) -> tuple[float, float]:
    """Return the asymptotic loss at the expected slope, and at the steepest plausible slope."""
    curve = context.learning_curve
    blend_loss = context.estimated_loss
    best_loss = _estimate_best_loss(context)

    # The slopes of successive quadruplings form a geometric series with ratio decay_ratio.
    persistence = curve.flexible_member_weight * min(curve.slope_ratio, MAX_SLOPE_RATIO)
    decay_ratio = SLOPE_DECAY_FACTOR * persistence**2
    slope_multiplier = FLOOR_EXTRAPOLATION_FACTOR / (1 - decay_ratio)

    floor_loss = min(
        best_loss - _extrapolate_gain(context, best_loss, slope_multiplier),
        blend_loss - _extrapolate_gain(context, blend_loss),
    )
    max_gain = _extrapolate_gain(context, best_loss, slope_multiplier * MAX_SLOPE_MULTIPLIER)
    min_floor_loss = min(floor_loss, best_loss - max_gain)
    if not is_converged:
        # A steep curve can plateau at any point, so limit the extrapolation.
        floor_loss = max(floor_loss, (1 - MAX_CONVERGED_GAIN_FRACTION) * min(best_loss, blend_loss))
    return floor_loss, min_floor_loss


def _estimate_best_loss(context: ExplanationContext) -> float:
    """Return the best reference model's loss, on the scale of ``context.estimated_loss``."""
    comparator = context.comparator
    probabilities = context.models.best_probabilities
    blend_loss = context.estimated_loss
    best_loss = float(np.nan_to_num(comparator.compute_loss(probabilities)[0], nan=blend_loss))
    if context.metric.error_weighting == context.problem.weighting:
        # For calibrated probabilities, mean(1 - max) also estimates the error, with less variance.
        expected_error = np.average(1 - probabilities.max(axis=1), weights=comparator.row_weights)
        best_loss = (best_loss + expected_error) / 2

    is_subsample = context.problem is not context.full_problem
    has_test_set = context.full_problem.labelled_data.test_data is not None
    if is_subsample or has_test_set:
        # blend_loss is from other rows than the comparator's, so transfer only the difference.
        paired_blend_loss = comparator.compute_loss(context.models.blend_probabilities)[0]
        paired_blend_loss = np.nan_to_num(paired_blend_loss, nan=best_loss)
        best_loss = max(best_loss + blend_loss - paired_blend_loss, 0)
    return best_loss


@register_property(
    "improvement of the blend over a model without the informative features",
    ["intrinsic_dim", "best_feature_information"],
)
def useful_columns(context: ExplanationContext) -> PropertyResult[UsefulFeatureDetails]:
    """Find the informative features, and estimate the cost of removing them."""
    comparator = context.comparator
    feature_indices = context.informative_feature_indices
    if context.has_signal and len(feature_indices) < len(context.features):
        ablated_probabilities = _cross_predict_ablated(context, feature_indices)
    else:
        ablated_probabilities = comparator.baseline_probabilities
    reduction = comparator.compute_loss_reduction(
        ablated_probabilities, context.models.blend_probabilities
    )

    details = UsefulFeatureDetails([], is_replaceable=False)
    if context.has_signal:
        importance = context.permutation_importance
        feature_groups = [group.feature_indices for group in importance.significant_groups]
        feature_groups = feature_groups or [[index] for index in feature_indices]
        is_replaceable = False
        if not reduction.is_significant:
            is_replaceable = comparator.compute_loss_reduction(
                comparator.baseline_probabilities, ablated_probabilities
            ).is_significant
        details = UsefulFeatureDetails(feature_groups, is_replaceable)
    return PropertyResult(
        context.has_signal, reduction.value, reduction.low, reduction.high, feature_indices, details
    )


def _cross_predict_ablated(context: ExplanationContext, removed_indices: list[int]) -> np.ndarray:
    """Stack the baseline, logistic regression and boosting, without `removed_indices`."""
    comparator = context.comparator
    values = context.problem.labelled_data.values.copy()
    values[:, removed_indices] = np.nan
    ablated_problem = context.problem.replace_values(values, context.problem.options.scale)
    boosting_spec = get_base_classifier("boosting")
    untuned_boosting_spec = replace(boosting_spec, param_grid=boosting_spec.param_grid[:1])
    candidates = [
        comparator.select_min_brier_probabilities(spec.tune_params(ablated_problem))
        for spec in (CLASSIFIERS["logistic"], untuned_boosting_spec)
    ]
    return comparator.cross_fit_blend(comparator.baseline_probabilities, *candidates)
