"""The sentences that report the result of each property test."""

from collections.abc import Callable

from dmrun.diagnostics.diagnosis import Diagnosis
from dmrun.diagnostics.registry import PROPERTIES
from dmrun.diagnostics.results import (
    CorrelationDetails,
    ErrorFloorDetails,
    FewRowsDetails,
    InteractionDetails,
    LabelNoiseDetails,
    NonlinearityDetails,
    NuisanceDetails,
    PropertyResult,
    SkewDetails,
    SubgroupDetails,
    UsefulFeatureDetails,
)
from dmrun.diagnostics.statistics.permutation_importance import HIGH_CORRELATION_THRESHOLD
from dmrun.diagnostics.text.formatting import (
    TextFormatter,
    format_correlation,
    format_interval,
    format_percentage,
    format_truncated_list,
)

# If no interacting pair is significant, list the informative features only up to this count.
MAX_UNPAIRED_FEATURE_COUNT = 5
MAX_LISTED_CLASS_COUNT = 3
MAX_LISTED_GROUP_COUNT = 5
# Indexed by the number of categorical features in a pair.
COEFFICIENT_NAMES = ("r", "correlation ratio", "Cramér's V")
CLASSIFIER_TITLES = {"logistic": "logistic regression", "knn": "k-NN"}


def format_property_result(diagnosis: Diagnosis, property_name: str) -> str:
    """Describe the result of one property test.

    Parameters
    ----------
    diagnosis : Diagnosis
        The results of all tests.
    property_name : str
        A key of `PROPERTIES`.

    Returns
    -------
    str
        One or more sentences. For a detected cause, they include its effect and advice.
    """
    result = diagnosis.property_results[property_name]
    formatter = TextFormatter(diagnosis.features, diagnosis.metric)
    sentences = [SENTENCE_FORMATTERS[property_name](result, formatter)]
    if result.found:
        data_property = PROPERTIES[property_name]
        sentences += [data_property.effect, data_property.advice]
    return " ".join(filter(None, sentences))


def _format_improvement(result: PropertyResult, formatter: TextFormatter) -> str:
    """Return a verb phrase for the loss reduction in `result`."""
    metric_title = formatter.metric.title
    # A significant gain in the Brier score need not be significant in the user's metric.
    if result.low <= 0:
        return f"gives better probabilities, but no significant improvement in {metric_title}"
    change = formatter.format_metric_change_with_unit(result.value)
    return f"{formatter.improvement_verb}s the {metric_title} by {change}"


def _format_nonlinearity(
    result: PropertyResult[NonlinearityDetails], formatter: TextFormatter
) -> str:
    if not result.found:
        return "No model is significantly better than a linear model."
    feature_names = formatter.format_feature_names(result.feature_indices)
    statement = f"The decision boundary is non-linear in {feature_names}"
    if result.low <= 0:
        return f"{statement}: a non-linear model {_format_improvement(result, formatter)}."
    metric = formatter.metric
    best_value, linear_value = (
        formatter.format_metric_value(metric.to_loss(loss), percentage_decimals=1)
        for loss in (result.details.best_loss, result.details.linear_loss)
    )
    return (
        f"{statement}: {metric.title} {best_value} for the best non-linear model, against "
        f"{linear_value} for the best linear model."
    )


def _format_interactions(
    result: PropertyResult[InteractionDetails], formatter: TextFormatter
) -> str:
    if not result.found:
        return "Modelling feature interactions gives no significant improvement."
    pairs = result.details.feature_pairs
    if len(pairs) > 1:
        first_pair, second_pair = map(formatter.format_feature_names, pairs[:2])
        statement = f"Several pairs of features interact, such as {first_pair}, or {second_pair}"
    elif not pairs and len(result.feature_indices) > MAX_UNPAIRED_FEATURE_COUNT:
        statement = "The features interact, although no single pair dominates"
    else:
        statement = f"{formatter.format_feature_names(result.feature_indices)} interact"
    return f"{statement}. Modelling interactions {_format_improvement(result, formatter)}."


def _format_subgroups(result: PropertyResult[SubgroupDetails], formatter: TextFormatter) -> str:
    if not result.found:
        return "Modelling clusters within the classes gives no significant improvement."
    cluster_counts = [
        f"{class_name!r} has {cluster_count} clusters"
        for class_name, cluster_count in result.details.cluster_count_by_class.items()
    ]
    feature_names = formatter.format_feature_names(result.feature_indices)
    reference = "a linear model" if result.details.has_linear_reference else "a single Gaussian"
    return (
        f"Some classes are multimodal in {feature_names}: "
        f"{format_truncated_list(cluster_counts, MAX_LISTED_CLASS_COUNT)}. Compared with "
        f"{reference}, a Gaussian mixture per class {_format_improvement(result, formatter)}."
    )


def _format_correlated_features(
    result: PropertyResult[CorrelationDetails], formatter: TextFormatter
) -> str:
    if not result.found:
        return "Correlation between the features has no significant effect."
    details = result.details
    is_high = abs(details.coefficient) >= HIGH_CORRELATION_THRESHOLD
    statement = f"{formatter.format_feature_names(details.feature_pair)} are "
    statement += "highly correlated" if is_high else "correlated"
    if details.is_class_specific:
        statement += " within some classes"
    category_count = sum(formatter.features[index].has_levels for index in details.feature_pair)
    coefficient = abs(details.coefficient) if category_count else details.coefficient
    statement += f" ({COEFFICIENT_NAMES[category_count]} = {format_correlation(coefficient)})"
    other_feature_count = len(result.feature_indices) - len(details.feature_pair)
    if other_feature_count > 1:
        statement += f", and {other_feature_count} other features are also correlated"
    return (
        f"{statement}. Compared with naive Bayes, modelling the covariances "
        f"{_format_improvement(result, formatter)}."
    )


def _format_skew(result: PropertyResult[SkewDetails], formatter: TextFormatter) -> str:
    if not result.found:
        return "Skew and outliers have no significant effect."
    feature_names = formatter.format_feature_names(result.feature_indices)
    predicate = "are skewed or have" if len(result.feature_indices) > 1 else "is skewed or has"
    classifier_title = CLASSIFIER_TITLES[result.details.classifier_name]
    return (
        f"{feature_names} {predicate} outliers. For {classifier_title}, a rank transform "
        f"{_format_improvement(result, formatter)}."
    )


def _format_nuisance(result: PropertyResult[NuisanceDetails], formatter: TextFormatter) -> str:
    if not result.found:
        return "Uninformative features have no significant effect."
    text = (
        f"{len(result.feature_indices):,} of the {len(formatter.features):,} features appear to be "
        f"uninformative. For k-NN, removing them {_format_improvement(result, formatter)}."
    )
    if result.details.blend_excess_loss is not None:
        excess_loss = formatter.format_metric_change_with_unit(result.details.blend_excess_loss)
        text += (
            f" A model without them also improves on the blend's {formatter.metric.title} by "
            f"{excess_loss}."
        )
    return text


def _format_label_noise(result: PropertyResult[LabelNoiseDetails], formatter: TextFormatter) -> str:
    if not result.found:
        return "Class overlap explains the errors, with no evidence of label noise."
    row_numbers = format_truncated_list(result.details.suspect_row_numbers)
    return (
        f"About {format_percentage(result.value)} of the rows appear to be mislabelled, since "
        f"errors persist far from the decision boundary: check rows {row_numbers} first."
    )


def _format_few_rows(result: PropertyResult[FewRowsDetails], formatter: TextFormatter) -> str:
    if not result.details.has_learning_curve:
        return "There are too few rows to estimate a learning curve."
    if not result.found:
        return "The learning curve shows no significant gain from more rows."
    change = formatter.format_metric_change_with_unit(result.value)
    interval = format_interval(result.low, result.high, formatter.format_metric_change)
    return (
        f"Four times as many rows would {formatter.improvement_verb} the {formatter.metric.title} "
        f"by about {change} (95% CI {interval})."
    )


def _format_error_floor(result: PropertyResult[ErrorFloorDetails], formatter: TextFormatter) -> str:
    metric = formatter.metric
    if not result.details.is_converged:
        return (
            f"The learning curve is still too steep to estimate the best achievable {metric.title}."
        )
    if result.details.is_near_zero:
        return "A nearly perfect model is achievable with these features."
    value = formatter.format_metric_value(result.value)
    return f"The best achievable {metric.title} with these features is about {value}."


def _format_useful_features(
    result: PropertyResult[UsefulFeatureDetails], formatter: TextFormatter
) -> str:
    if not result.found:
        return "No feature is significantly informative."
    groups = result.details.feature_groups
    names = format_truncated_list(
        map(formatter.format_feature_group, groups), MAX_LISTED_GROUP_COUNT
    )
    if len(groups) == 1:
        text = f"The only significantly informative feature is {names}."
    else:
        text = f"The informative features, in order of importance, are {names}."

    feature_count = len(result.feature_indices)
    if feature_count < len(formatter.features) and result.low > 0:
        pronoun = "them" if feature_count > 1 else "it"
        change = formatter.format_metric_change_with_unit(result.value)
        text += f" Removing {pronoun} would worsen the {formatter.metric.title} by {change}."
    elif result.details.is_replaceable:
        text += " A model of the remaining features is not significantly worse."
    return text


SENTENCE_FORMATTERS: dict[str, Callable[[PropertyResult, TextFormatter], str]] = {
    "curved_boundary": _format_nonlinearity,
    "interactions": _format_interactions,
    "subgroups": _format_subgroups,
    "correlation": _format_correlated_features,
    "skew": _format_skew,
    "nuisance": _format_nuisance,
    "label_noise": _format_label_noise,
    "few_rows": _format_few_rows,
    "error_floor": _format_error_floor,
    "useful_columns": _format_useful_features,
}
