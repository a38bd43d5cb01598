"""The results of all property tests, as one record that holds no models."""

from dataclasses import dataclass
from typing import NamedTuple

from dmrun.diagnostics.context import ExplanationContext
from dmrun.diagnostics.registry import PROPERTIES
from dmrun.diagnostics.results import PropertyResult
from dmrun.learning.metrics.registry import Metric
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.preprocessing.feature_table import Feature
from dmrun.utils.progress import Progress

# One non-linearity can be detected by all of these tests. The most specific is first.
BOUNDARY_PROPERTY_NAMES = ("subgroups", "interactions", "curved_boundary")
# A cause is redundant if a more specific one shares a feature and has this fraction of its value.
MIN_EXPLAINED_FRACTION = 0.7
# A linear model is sufficient if the upper confidence bound of its regret is at most this fraction
# of the best model's gain over the baseline.
MAX_LINEAR_REGRET_FRACTION = 0.1


class LinearModelAssessment(NamedTuple):
    """How the best linear model compares with the best model, if no non-linearity is detected.

    Attributes
    ----------
    is_sufficient : bool
        Whether `max_regret` is negligible.
    max_regret : float
        The upper 95% confidence bound of its excess loss.
    needs_rank_transform : bool
        Whether a rank transform improves it significantly.
    """

    is_sufficient: bool
    max_regret: float
    needs_rank_transform: bool


@dataclass(frozen=True)
class Diagnosis:
    """The blend's estimated performance on a dataset, and the properties that explain it.

    Attributes
    ----------
    features : tuple of Feature
        The features that the results' indices refer to.
    metric : Metric
        The metric of all scores and losses.
    blend_scores : Scores
        The blend's estimated performance on new rows.
    blend_auc_interval : tuple of float or None
        The 95% confidence interval of its AUC.
    has_signal : bool
        Whether a model is significantly better than the baseline.
    property_results : dict of str to PropertyResult
        The detected causes by decreasing value, then the other properties in registry order.
    main_cause_names : list of str
        The detected causes in the same order, except those that a more specific cause explains.
    linear_model : LinearModelAssessment or None
        None if the boundary is non-linear, or if there is no signal.
    """

    features: tuple[Feature, ...]
    metric: Metric
    blend_scores: Scores
    blend_auc_interval: tuple[float, float] | None
    has_signal: bool
    property_results: dict[str, PropertyResult]
    main_cause_names: list[str]
    linear_model: LinearModelAssessment | None


def compute_diagnosis(context: ExplanationContext, progress: Progress) -> Diagnosis:
    """Run every property test.

    Parameters
    ----------
    context : ExplanationContext
        The problem, and the cache of its models.
    progress : Progress
        Receives a stage for each test.

    Returns
    -------
    Diagnosis
    """
    results = {}
    for name, data_property in PROPERTIES.items():
        progress.set_stage(f"Testing {name}")
        results[name] = data_property(context)

    cause_names = [name for name in results if results[name].found and PROPERTIES[name].is_cause]
    cause_names.sort(key=lambda name: -results[name].value)
    sorted_results = {name: results[name] for name in cause_names} | results
    main_cause_names = [
        name for name in cause_names if not _is_redundant_cause(name, results, context)
    ]

    linear_model = None
    if context.has_signal and not results["curved_boundary"].found:
        linear_model = _assess_linear_model(context, results["curved_boundary"])
    evaluation = context.blend_result.evaluation
    return Diagnosis(
        features=context.features,
        metric=context.metric,
        blend_scores=evaluation.scores,
        blend_auc_interval=evaluation.auc_interval,
        has_signal=context.has_signal,
        property_results=sorted_results,
        main_cause_names=main_cause_names,
        linear_model=linear_model,
    )


def _is_redundant_cause(
    name: str, results: dict[str, PropertyResult], context: ExplanationContext
) -> bool:
    """Return whether a more specific cause in `results` explains the detected cause `name`."""
    result = results[name]
    if name == "correlation":
        # Clusters and interactions both induce correlations that differ between the classes.
        has_joint_cause = results["subgroups"].found or results["interactions"].found
        return result.details.is_class_specific and has_joint_cause
    if name not in BOUNDARY_PROPERTY_NAMES:
        return False

    specific_names = BOUNDARY_PROPERTY_NAMES[: BOUNDARY_PROPERTY_NAMES.index(name)]
    if results["subgroups"].found and not context.has_separated_clusters:
        # The clusters may be regions of one unimodal distribution, so they explain no other cause.
        specific_names = () if name == "interactions" else ("interactions",)
    specific_results = (results[specific_name] for specific_name in specific_names)
    return any(
        specific_result.found
        and specific_result.value >= MIN_EXPLAINED_FRACTION * result.value
        and not set(specific_result.feature_indices).isdisjoint(result.feature_indices)
        for specific_result in specific_results
    )


def _assess_linear_model(
    context: ExplanationContext, nonlinearity_result: PropertyResult
) -> LinearModelAssessment:
    comparator = context.comparator
    models = context.models
    rank_reduction = comparator.compute_loss_reduction(
        models.standardized_linear_probabilities, models.rank_linear_probabilities
    )
    total_reduction = comparator.compute_loss_reduction(
        comparator.baseline_probabilities, models.best_probabilities
    )
    max_regret = max(nonlinearity_result.high, 0)
    is_sufficient = max_regret <= MAX_LINEAR_REGRET_FRACTION * total_reduction.value
    return LinearModelAssessment(is_sufficient, max_regret, rank_reduction.is_significant)
