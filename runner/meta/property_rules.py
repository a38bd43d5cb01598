"""Threshold rules that infer a dataset's properties from its measures, to explain a prediction.

No rule uses a landmark, so a classifier's own error is never given as the reason for that error.
"""

from typing import NamedTuple

from dmrun.diagnostics import PROPERTIES
from dmrun.diagnostics.text.formatting import TextFormatter, format_percentage
from dmrun.measures import MeasureResult


class PropertyRule(NamedTuple):
    """A rule for one property. ``python -m benchmarks.explaining signs`` checks the thresholds.

    It matches if the measure is at least `min_value`, and involves at least `min_feature_count`
    features. `message_template` may use ``{features}``, ``{count}`` and ``{percentage}``.
    """

    property_name: str
    measure_name: str
    min_value: float
    min_feature_count: int
    message_template: str


PROPERTY_RULES = (
    PropertyRule("interactions", "interaction_strength", 0.04, 2, "{features} appear to interact"),
    PropertyRule(
        "subgroups", "cluster_count", 2, 1, "A class appears to form clusters along {features}"
    ),
    PropertyRule(
        "curved_boundary",
        "curvature",
        0.04,
        1,
        "The decision boundary appears to be non-linear in {features}",
    ),
    PropertyRule(
        "label_noise", "flipped_labels", 0.03, 0, "About {percentage} of the labels appear wrong"
    ),
    PropertyRule(
        "nuisance", "idle_share", 0.6, 6, "{count} features, or {percentage}, appear uninformative"
    ),
    PropertyRule("skew", "skewed_share", 0.4, 1, "There are outliers or skew in {features}"),
    PropertyRule(
        "correlation", "strongest_correlation", 0.7, 2, "{features} are highly correlated"
    ),
)


def find_matching_rules(results: dict[str, MeasureResult]) -> list[PropertyRule]:
    """Return the rules that match `results`, which is keyed by measure and omits failures."""
    matching_rules = [
        rule
        for rule in PROPERTY_RULES
        if (result := results.get(rule.measure_name))
        and (result.value or 0) >= rule.min_value
        and len(result.details["concerned"]) >= rule.min_feature_count
    ]
    # Clusters affect a classifier only if they make the decision boundary non-linear.
    if any(rule.property_name == "curved_boundary" for rule in matching_rules):
        return matching_rules
    return [rule for rule in matching_rules if rule.property_name != "subgroups"]


def format_property_explanations(
    results: dict[str, MeasureResult], formatter: TextFormatter
) -> list[str]:
    """Return a sentence for each rule that matches `results`, with its effect on classifiers."""
    uninformative_fraction = results.get("idle_share")
    if uninformative_fraction and uninformative_fraction.value == 1:
        return ["No feature is significantly associated with the target."]
    sentences = []
    for rule in find_matching_rules(results):
        result = results[rule.measure_name]
        value = result.value or 0
        feature_indices = result.details["concerned"]
        description = rule.message_template.format(
            features=formatter.format_feature_names(feature_indices.tolist()),
            count=f"{len(feature_indices):,}",
            percentage=format_percentage(value),
        )
        effect = PROPERTIES[rule.property_name].effect
        sentences.append(f"{description} ({rule.measure_name} {value:.2g}). {effect}")
    if not sentences:
        return ["The measures show no structure that a linear model would miss."]
    return [*sentences, "`explain` tests each of these, and estimates its effect on the error."]
