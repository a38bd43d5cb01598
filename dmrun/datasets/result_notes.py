"""Text that describes one classifier's result, shared by the commands, reports and sweeps."""

import json

from dmrun.datasets.dataset import Dataset
from dmrun.learning.metrics.registry import Metric
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.evaluation import EvaluationResult
from dmrun.utils.errors import format_count, format_list

NOT_BETTER_THAN_BASELINE_MESSAGE = "not significantly better than the majority-class baseline"
_CHANCE_AUC = 0.5
_MAX_LISTED_MEMBER_COUNT = 9


def format_result_notes(
    evaluation: EvaluationResult, dataset: Dataset, metric: Metric
) -> str | None:
    """Describe the limitations of one classifier's result.

    Parameters
    ----------
    evaluation : EvaluationResult
        The result.
    dataset : Dataset
        The dataset that the classifier was evaluated on, before any subsampling.
    metric : Metric
        The metric of the confidence interval and the baseline in ``evaluation.scores``.

    Returns
    -------
    str or None
        The notes, joined by semicolons, or None if there are none.
    """
    scores = evaluation.scores
    notes = []
    if scores.low is None or scores.high is None or scores.baseline is None:
        notes.append(f"{metric.title} is undefined on the test rows")
    elif metric.is_consistent_with_baseline(scores.low, scores.high, scores.baseline):
        if metric.error_weighting:
            notes.append(NOT_BETTER_THAN_BASELINE_MESSAGE)
        else:
            notes.append("not significantly better than the baseline")
    if evaluation.zero_recall_class_count:
        notes.append(f"zero recall for {format_count(evaluation.zero_recall_class_count, 'class')}")
    if metric.error_weighting and evaluation.auc_interval and notes:
        notes.append(_format_ranking_note(scores, evaluation.auc_interval, dataset))
    if scores.rows_used < len(dataset.labels):
        notes.append(f"on a sample of {scores.rows_used:,} rows")

    params = json.loads(scores.settings)
    if selected_feature_count := params.get("features_kept"):
        notes.append(f"on the best {selected_feature_count} features of each split")
    if skipped_members := params.get("no_time_for"):
        member_list = format_list(skipped_members, _MAX_LISTED_MEMBER_COUNT)
        notes.append(f"the time limit excluded {member_list}")
    return "; ".join(notes) or None


def format_estimate(scores: Scores, metric: Metric) -> str:
    """Format the value of `metric` in `scores`, with its confidence interval and its baseline."""
    value = getattr(scores, metric.column)
    if value is None:
        return "undefined"
    interval = f"95% interval {scores.low:.3f} to {scores.high:.3f}"
    return f"{value:.3f} ({interval}), against a baseline of {scores.baseline:.3f}"


def _format_ranking_note(
    scores: Scores, auc_interval: tuple[float, float], dataset: Dataset
) -> str:
    """State whether a classifier with poor predictions still ranks rows better than chance."""
    low, high = auc_interval
    if dataset.positive_class_index is None:
        ranked_classes = "the classes"
    else:
        ranked_classes = repr(dataset.class_names[dataset.positive_class_index])
    if low > _CHANCE_AUC:
        conclusion = f"but it ranks {ranked_classes} better than chance"
    else:
        conclusion = f"its ranking of {ranked_classes} is not significantly better than chance"
    return f"{conclusion}: AUC {scores.auc:.2f} ({low:.2f} to {high:.2f})"
