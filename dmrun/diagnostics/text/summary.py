"""The summary of a `Diagnosis`: the expected performance, its causes, and what would improve it."""

from dmrun.diagnostics.diagnosis import BOUNDARY_PROPERTY_NAMES, Diagnosis, LinearModelAssessment
from dmrun.diagnostics.text.formatting import TextFormatter, format_interval, format_score
from dmrun.diagnostics.text.property_sentences import format_property_result
from dmrun.learning.metrics.ranking import CHANCE_AUC

BLEND_DEFINITION = "a weighted ensemble of dmrun's tuned classifiers"


def format_summary(diagnosis: Diagnosis) -> list[str]:
    """Summarize a diagnosis.

    Parameters
    ----------
    diagnosis : Diagnosis
        The results of the property tests.

    Returns
    -------
    list of str
        Paragraphs. The first gives the recommendation, and the second the main cause.
    """
    formatter = TextFormatter(diagnosis.features, diagnosis.metric)
    performance = _format_performance(diagnosis, formatter)
    if not diagnosis.has_signal:
        return [
            "No model is significantly better than the baseline. For the blend, "
            f"{BLEND_DEFINITION}, {performance}.",
            "Any signal in these features is too weak to detect at this sample size. Collect other "
            "features, or many more rows.",
        ]
    extrapolations = [
        format_property_result(diagnosis, name) for name in ("few_rows", "error_floor")
    ]
    return [
        f"Use the blend, {BLEND_DEFINITION}: {performance}.{_format_ranking_note(diagnosis)}",
        *_format_causes(diagnosis, formatter),
        format_property_result(diagnosis, "useful_columns"),
        " ".join(extrapolations),
    ]


def _format_performance(diagnosis: Diagnosis, formatter: TextFormatter) -> str:
    """Return a clause with the blend's estimated score, its interval and the baseline."""
    scores = diagnosis.blend_scores
    metric = diagnosis.metric
    value = getattr(scores, metric.column)
    if value is None or scores.low is None or scores.high is None or scores.baseline is None:
        return f"the {metric.title} is undefined on the test set"
    interval = format_interval(scores.low, scores.high, formatter.format_metric_value)
    if metric.error_weighting:
        baseline_name = "the majority-class baseline"
    else:
        baseline_name = "a baseline that ignores the features"
    return (
        f"the expected {metric.title} on new data is {formatter.format_metric_value(value)} "
        f"(95% CI {interval}), against {formatter.format_metric_value(scores.baseline)} for "
        f"{baseline_name}"
    )


def _format_ranking_note(diagnosis: Diagnosis) -> str:
    """Return a sentence if the blend beats the baseline in AUC but not in error; otherwise ""."""
    scores = diagnosis.blend_scores
    auc_interval = diagnosis.blend_auc_interval
    if not (diagnosis.metric.error_weighting and auc_interval and scores.high and scores.baseline):
        return ""
    if scores.high < scores.baseline or scores.auc is None or auc_interval[0] <= CHANCE_AUC:
        return ""
    return (
        " That is not a significant improvement, but its probabilities rank the rows better than "
        f"chance (AUC {format_score(scores.auc)})."
    )


def _format_causes(diagnosis: Diagnosis, formatter: TextFormatter) -> list[str]:
    """Return a paragraph for each main cause, and state whether the boundary is linear."""
    cause_names = diagnosis.main_cause_names
    paragraphs = [format_property_result(diagnosis, name) for name in cause_names]
    if diagnosis.linear_model is not None:
        paragraphs.append(_format_linear_model(diagnosis.linear_model, formatter))
    elif "curved_boundary" not in cause_names:
        # A more specific cause replaced curved_boundary, so its paragraph states the non-linearity.
        index = next(i for i, name in enumerate(cause_names) if name in BOUNDARY_PROPERTY_NAMES)
        paragraphs[index] = f"The decision boundary is non-linear. {paragraphs[index]}"
    return paragraphs


def _format_linear_model(assessment: LinearModelAssessment, formatter: TextFormatter) -> str:
    model_name = "linear model"
    if assessment.needs_rank_transform:
        model_name += " on rank-transformed features"
    if assessment.is_sufficient:
        return f"A {model_name} is sufficient: no non-linear model is substantially better."
    max_regret = formatter.format_metric_change_with_unit(assessment.max_regret)
    return (
        f"No model is significantly better than a {model_name}, but at this sample size the "
        f"difference in {formatter.metric.title} could be up to {max_regret}."
    )
