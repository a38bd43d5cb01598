"""Tests for the causes: the properties that make one classifier outperform another."""

import numpy as np

from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.models.comparison import LossReduction
from dmrun.diagnostics.registry import register_property
from dmrun.diagnostics.results import (
    CorrelationDetails,
    DetailsT,
    InteractionDetails,
    LabelNoiseDetails,
    NonlinearityDetails,
    NuisanceDetails,
    PropertyResult,
    SkewDetails,
    SubgroupDetails,
)
from dmrun.diagnostics.statistics.feature_analysis import MAX_SELECTED_FEATURE_COUNT
from dmrun.measures.statistics.association import (
    find_correlated_pairs,
    find_pairs_correlated_in_any_class,
)
from dmrun.measures.statistics.score_tests import (
    SCORE_THRESHOLD,
    get_features_in_pairs,
    select_significant_features,
)

# Below this count or fraction, features that fail the score test may be weak but informative.
MIN_UNINFORMATIVE_FEATURE_COUNT = 4
MIN_UNINFORMATIVE_FEATURE_FRACTION = 0.4
# Report the pairs whose absolute correlation is at least this fraction of the largest.
MIN_RELATIVE_CORRELATION = 0.5
REPORTED_SUSPECT_ROW_COUNT = 3


def _build_cause_result(
    context: ExplanationContext,
    reduction: LossReduction,
    feature_indices: list[int],
    details: DetailsT,
) -> PropertyResult[DetailsT]:
    """Build a result that is ``found`` if `reduction` is significant and features show it."""
    is_detected = reduction.is_significant and len(feature_indices) > 0 and context.has_signal
    return PropertyResult(
        is_detected, reduction.value, reduction.low, reduction.high, feature_indices, details
    )


def _compare_linear_with_best(context: ExplanationContext) -> LossReduction:
    models = context.models
    return context.comparator.compute_loss_reduction(
        models.linear_probabilities, models.best_probabilities
    )


@register_property(
    "improvement of the best model over the best linear model",
    ["linear_error", "loo_1nn_error"],
    effect="Non-linearity degrades logistic regression, and favours trees and kernel methods.",
    advice="Use a non-linear model.",
)
def curved_boundary(context: ExplanationContext) -> PropertyResult[NonlinearityDetails]:
    """Test whether the decision boundary is non-linear."""
    reduction = _compare_linear_with_best(context)
    feature_indices = []
    if reduction.is_significant:
        analysis = context.feature_analysis
        feature_indices = analysis.score_tests.find_nonlinear_or_interacting_features(
            select_significant_features(analysis.feature_scores, MAX_SELECTED_FEATURE_COUNT),
            context.interaction_pairs,
        )
        feature_indices = feature_indices or context.informative_feature_indices
    linear_loss = float(context.comparator.compute_loss(context.models.linear_probabilities)[0])
    details = NonlinearityDetails(linear_loss, best_loss=max(linear_loss - reduction.value, 0))
    return _build_cause_result(context, reduction, feature_indices, details)


@register_property(
    "improvement of the best model over an additive model",
    ["fisher_ratio", "mutual_information"],
    effect="Interactions degrade naive Bayes and linear models, and favour trees and kernel "
    "methods.",
    advice="A linear model needs an interaction term, such as the product of the features.",
)
def interactions(context: ExplanationContext) -> PropertyResult[InteractionDetails]:
    """Test whether the effect of one feature depends on another."""
    models = context.models
    reduction = context.comparator.compute_loss_reduction(
        models.additive_probabilities, models.best_probabilities
    )
    pairs = context.interaction_pairs
    feature_indices = get_features_in_pairs(pairs)
    if not feature_indices and reduction.is_significant:
        feature_indices = context.informative_feature_indices
    if len(feature_indices) < 2:
        feature_indices = []
    return _build_cause_result(context, reduction, feature_indices, InteractionDetails(pairs))


@register_property(
    "improvement of a Gaussian mixture over one Gaussian per class",
    ["sphere_fraction", "skewness"],
    effect="Multimodal classes degrade naive Bayes and single Gaussians, and favour mixtures and "
    "k-NN.",
    advice="Check whether the clusters are distinct subpopulations.",
)
def subgroups(context: ExplanationContext) -> PropertyResult[SubgroupDetails]:
    """Test whether a class consists of separate clusters."""
    models = context.models
    reduction = context.comparator.compute_loss_reduction(
        models.single_gaussian_probabilities, models.mixture_probabilities
    )
    has_linear_reference = False
    if not reduction.is_significant:
        # One elongated Gaussian can cover two clusters on which a linear model still fails.
        linear_reduction = context.comparator.compute_loss_reduction(
            models.linear_probabilities, models.mixture_probabilities
        )
        if linear_reduction.is_significant and context.has_separated_clusters:
            reduction = linear_reduction
            has_linear_reference = True
    if not reduction.is_significant:
        return _build_cause_result(context, reduction, [], SubgroupDetails({}, False))

    count_by_label, feature_indices = context.class_clusters
    class_names = context.problem.labelled_data.class_names
    count_by_class = {class_names[label]: count for label, count in count_by_label.items()}
    details = SubgroupDetails(count_by_class, has_linear_reference)
    return _build_cause_result(context, reduction, feature_indices, details)


@register_property(
    "improvement of full covariance matrices over diagonal ones",
    ["correlation", "component_ratio"],
    effect="Correlated features degrade naive Bayes, but not logistic regression or "
    "full-covariance Gaussians.",
    advice="Select features jointly, not with univariate tests.",
)
def correlation(context: ExplanationContext) -> PropertyResult[CorrelationDetails]:
    """Test whether correlated features degrade naive Bayes."""
    comparator = context.comparator
    analysis = context.feature_analysis

    def cross_predict_uncalibrated(classifier_name: str) -> np.ndarray:
        trials = comparator.tune_classifier(classifier_name, analysis.selected_views)
        return comparator.select_min_brier_probabilities(trials)

    # Redundant features make naive Bayes overconfident, which recalibration would mask.
    reduction = comparator.compute_loss_reduction(
        cross_predict_uncalibrated("nb"), cross_predict_uncalibrated("gauss")
    )
    X, source_indices = analysis.get_significant_columns()
    missing_mask = np.isnan(context.problem.labelled_data.values)
    pairs = find_correlated_pairs(X, source_indices, context.problem.y, missing_mask)
    is_class_specific = not pairs
    # Correlations that differ between the classes imply a non-linear boundary.
    if not pairs and reduction.is_significant and _compare_linear_with_best(context).is_significant:
        pairs = find_pairs_correlated_in_any_class(
            X, source_indices, context.problem.y, missing_mask
        )
    if not pairs:
        return _build_cause_result(context, reduction, [], CorrelationDetails((), 0.0, False))

    first_index, second_index, coefficient = pairs[0]
    min_correlation = MIN_RELATIVE_CORRELATION * abs(coefficient)
    strong_pairs = [pair for pair in pairs if abs(pair[2]) >= min_correlation]
    details = CorrelationDetails((first_index, second_index), coefficient, is_class_specific)
    return _build_cause_result(context, reduction, get_features_in_pairs(strong_pairs), details)


@register_property(
    "improvement of a rank transform over standardization, in logistic regression or k-NN",
    ["skewness", "kurtosis"],
    effect="Skew and outliers degrade linear and distance-based models, but not trees.",
    advice="Apply a log or rank transform.",
)
def skew(context: ExplanationContext) -> PropertyResult[SkewDetails]:
    """Test whether skewed features or outliers degrade logistic regression or k-NN."""
    comparator = context.comparator
    analysis = context.feature_analysis
    models = context.models
    reduction = comparator.compute_loss_reduction(
        models.standardized_linear_probabilities, models.rank_linear_probabilities
    )
    classifier_name = "logistic"

    significant_indices = select_significant_features(analysis.feature_scores).tolist()
    skewed_indices = analysis.skewed_feature_indices
    feature_indices = [index for index in significant_indices if index in skewed_indices]
    if feature_indices:
        standardized_views = analysis.build_selected_views(analysis.standardized_problem)
        knn_reduction = comparator.compute_loss_reduction(
            comparator.cross_predict_classifier("knn", standardized_views), models.knn_probabilities
        )
        if knn_reduction > reduction:
            reduction = knn_reduction
            classifier_name = "knn"
    else:
        feature_indices = skewed_indices.tolist()
    return _build_cause_result(context, reduction, feature_indices, SkewDetails(classifier_name))


@register_property(
    "improvement of k-NN when uninformative features are removed",
    ["feature_noise", "intrinsic_dim_ratio"],
    effect="Uninformative features degrade k-NN and kernel methods most, and trees least.",
    advice="For a distance-based model, remove them with `dmrun select-features`.",
)
def nuisance(context: ExplanationContext) -> PropertyResult[NuisanceDetails]:
    """Test whether uninformative features degrade k-NN."""
    comparator = context.comparator
    analysis = context.feature_analysis
    models = context.models
    all_feature_views = analysis.rank_transformed_problem.get_split_views("matrix")
    reduction = comparator.compute_loss_reduction(
        comparator.cross_predict_classifier("knn", all_feature_views), models.knn_probabilities
    )

    uninformative_indices = np.setdiff1d(
        np.flatnonzero(analysis.feature_scores <= SCORE_THRESHOLD),
        context.permutation_importance.significant_feature_indices,
    ).tolist()
    min_feature_count = max(
        MIN_UNINFORMATIVE_FEATURE_COUNT, MIN_UNINFORMATIVE_FEATURE_FRACTION * len(context.features)
    )
    if len(uninformative_indices) < min_feature_count:
        uninformative_indices = []

    blend_reduction = comparator.compute_loss_reduction(
        models.blend_probabilities, models.best_probabilities
    )
    is_blend_degraded = blend_reduction.is_significant and blend_reduction.low > 0
    details = NuisanceDetails(blend_reduction.value if is_blend_degraded else None)
    return _build_cause_result(context, reduction, uninformative_indices, details)


@register_property(
    "estimated fraction of mislabelled rows",
    ["output_noise", "input_noise"],
    effect="Label noise degrades single decision trees and 1-NN most.",
)
def label_noise(context: ExplanationContext) -> PropertyResult[LabelNoiseDetails]:
    """Test whether errors persist far from the decision boundary."""
    estimate = context.label_noise_estimate
    is_detected = bool(estimate.is_significant and context.has_signal)
    row_numbers = []
    if is_detected:
        row_indices = context.suspect_row_indices[:REPORTED_SUSPECT_ROW_COUNT]
        row_numbers = context.row_numbers[row_indices].tolist()
    details = LabelNoiseDetails(row_numbers)
    return PropertyResult(
        is_detected, estimate.noise_rate, estimate.low, estimate.high, (), details
    )
