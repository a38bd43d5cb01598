"""A classifier's estimate on the plausible splits that cross-validation did not use."""

from contextlib import suppress

from dmrun.datasets.dataset import AlternativeValidation, Dataset
from dmrun.learning.classifiers import CLASSIFIERS, TunableClassifier
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.search_result import SearchResult
from dmrun.runner.execution.computation import build_problem
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress

ALTERNATIVE_STAGE = "Cross-validating on the alternative splits"


def get_alternative_validation(
    dataset: Dataset, options: EvaluationOptions
) -> AlternativeValidation | None:
    """Return that of `dataset`, unless a second search would exceed ``options.time_limit``."""
    return None if options.time_limit else dataset.alternative_validation


def describe_alternative_estimate(
    alternative: AlternativeValidation,
    classifier_name: str,
    scores: Scores,
    alternative_scores: Scores | None,
    options: EvaluationOptions,
) -> list[Notice]:
    """Compare one classifier's estimates on two sets of splits.

    Parameters
    ----------
    alternative : AlternativeValidation
    classifier_name : str
    scores : Scores
        The classifier's reported scores.
    alternative_scores : Scores or None
        Its scores on ``alternative.dataset``, or None if it failed.
    options : EvaluationOptions
        The metric.

    Returns
    -------
    list of Notice
        One notice, or none if either estimate is undefined.
    """
    metric = METRICS[options.metric]
    value = getattr(scores, metric.column)
    alternative_value = getattr(alternative_scores, metric.column, None)
    if value is None or alternative_value is None:
        return []
    notice = Notice.info(
        NoticeCode.ALTERNATIVE_ESTIMATE,
        f"{alternative.description}, the {metric.title} of {classifier_name} is "
        f"{alternative_value:.3f} instead of {value:.3f}",
        classifier=classifier_name,
        value=value,
        alternative_value=alternative_value,
    )
    return [notice]


def report_alternative_estimate(
    spec: TunableClassifier,
    scores: Scores,
    dataset: Dataset,
    options: EvaluationOptions,
    progress: Progress,
) -> list[Notice]:
    """Repeat a search in this process on the alternative splits of a dataset, if it has any.

    Parameters
    ----------
    spec : TunableClassifier
    scores : Scores
        The scores of `spec` on `dataset`.
    dataset : Dataset
    options : EvaluationOptions
    progress : Progress
        Receives the stage and the notices.

    Returns
    -------
    list of Notice
        See `describe_alternative_estimate`.
    """
    alternative = get_alternative_validation(dataset, options)
    if alternative is None:
        return []
    progress.set_stage(ALTERNATIVE_STAGE)
    alternative_scores = None
    # A custom estimator can require the groups or the column that the alternative lacks.
    with suppress(InputError if spec.name in CLASSIFIERS else Exception):
        problem = build_problem(alternative.dataset, options)
        alternative_scores = SearchResult(spec, problem).evaluation.scores
    notices = describe_alternative_estimate(
        alternative, spec.name, scores, alternative_scores, options
    )
    for notice in notices:
        progress.report_notice(notice.add_source(dataset.name))
    return notices
