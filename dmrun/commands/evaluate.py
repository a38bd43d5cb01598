"""``dmrun evaluate``: cross-validate classifiers on the user's datasets."""

import math
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

from dmrun.commands.common.alternative_estimate import (
    ALTERNATIVE_STAGE,
    describe_alternative_estimate,
    get_alternative_validation,
)
from dmrun.commands.common.arguments import ClassifierLike
from dmrun.datasets.data_warnings import report_data_warnings
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.result_notes import format_estimate
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.metrics.scores import Scores
from dmrun.learning.model_selection.evaluation import correct_selection_bias
from dmrun.learning.options import MAX_SPLIT_COUNT, EvaluationOptions
from dmrun.runner.execution.local_executor import run_jobs_locally
from dmrun.runner.ids import derive_file_seed
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit
from dmrun.runner.plugins.estimators import check_raw_option, resolve_classifiers
from dmrun.runner.result import Result
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

DEFAULT_CLASSIFIERS = "all,blend"
# Losses are rounded before ranking, so that floating-point noise does not break ties.
RANKING_DECIMALS = 12

_ERROR_COLUMNS = ["error", "best_cv_error", "balanced_error", "low", "high", "majority_error"]
_METRIC_COLUMNS = [
    "baseline",
    "auc",
    "average_precision",
    "log_loss",
    "brier",
    "f1",
    "mcc",
    "cv_estimate",
]
OUTPUT_COLUMNS = [
    "dataset",
    "classifier",
    *_ERROR_COLUMNS,
    "rows_used",
    "settings",
    "seconds",
    "note",
    *_METRIC_COLUMNS,
    "protocol",
    "fold_settings",
]
FLOAT_COLUMNS = [*_ERROR_COLUMNS, *_METRIC_COLUMNS]


class BestClassifier(NamedTuple):
    """The top-ranked classifier on one dataset.

    Attributes
    ----------
    dataset_name : str
    name : str
        The classifier's name.
    scores : Scores
        Its scores, corrected for the bias of selecting it among the candidates.
    candidate_count : int
        The number of classifiers that completed on the dataset.
    """

    dataset_name: str
    name: str
    scores: Scores
    candidate_count: int


class ClassifierEvaluation:
    """A comparison of classifiers, whose partial results remain available after an interrupt.

    Parameters
    ----------
    classifiers : str, estimator, list, dict or None
        The classifiers, as for `dmrun.evaluate`. None selects all built-in classifiers.
    options : EvaluationOptions
    raw : bool, default=False
        Pass the features to custom estimators as an unencoded DataFrame.
    inner_folds : int, optional
        The number of inner folds of nested cross-validation.

    Attributes
    ----------
    results : dict
        The results so far, by dataset index and classifier name.
    """

    def __init__(
        self,
        classifiers: ClassifierLike | None,
        options: EvaluationOptions,
        *,
        raw: bool = False,
        inner_folds: int | None = None,
    ) -> None:
        if inner_folds is not None:
            options = replace(options, inner_folds=_validate_inner_folds(inner_folds))
        self.options = options
        self.metric = METRICS[options.metric]
        self.unit_by_name = _build_work_units(classifiers, options, raw)
        # A built-in classifier that has several names runs once.
        self.work_units = tuple({unit.name: unit for unit in self.unit_by_name.values()}.values())
        self.datasets: list[Dataset] = []
        self.results: dict[tuple[int, str], Result] = {}

    @property
    def has_failures(self) -> bool:
        """Whether any classifier failed on any dataset."""
        return any(result.failure for result in self.results.values())

    def evaluate_datasets(
        self, datasets: list[Dataset], progress: Progress, worker_count: int | None = None
    ) -> None:
        """Cross-validate every classifier on every dataset, and add to ``results``.

        Parameters
        ----------
        datasets : list of Dataset
        progress : Progress
            Receives the data warnings, and each result as it completes.
        worker_count : int, optional
            The number of cores to use; by default, all.
        """
        self.datasets = datasets
        seed = derive_file_seed(self.options.seed)
        for dataset in datasets:
            report_data_warnings(dataset, self.options, progress)
        # The correction for selecting among classifiers needs the details of each result.
        include_details = len(self.unit_by_name) > 1
        jobs = [
            Job(index, dataset, seed, self.work_units, include_details=include_details)
            for index, dataset in enumerate(datasets)
        ]
        progress.set_stage("Cross-validating")
        for job, unit, result in run_jobs_locally(jobs, progress, worker_count):
            self.results[job.key, unit.name] = result
            value = self._get_metric_value(result)
            outcome = result.failure or ("undefined" if value is None else f"{value:.3f}")
            progress.report_result(f"{datasets[job.key].name}: {unit.name} {outcome}")
        self._report_alternative_estimates(seed, progress, worker_count)

    def build_records(self) -> list[Record]:
        """Return a record with `OUTPUT_COLUMNS` for each result, ranked within each dataset."""
        records = []
        for dataset_index, dataset in enumerate(self.datasets):
            for name, result in self._rank_results(dataset_index):
                record = result.to_row() | {"dataset": dataset.name, "classifier": name}
                if result.fold_settings:
                    record["fold_settings"] = f"[{', '.join(result.fold_settings)}]"
                if result.failure:
                    record["note"] = f"failed: {result.failure}"
                records.append(record)
        return records

    def get_display_columns(self) -> list[str]:
        """Return the subset of `OUTPUT_COLUMNS` that fits the width of a terminal."""
        if self.metric.error_weighting:
            return ["dataset", "classifier", *_ERROR_COLUMNS, "auc", "note"]
        metric_columns = [self.metric.column, "low", "high", "baseline"]
        return ["dataset", "classifier", *metric_columns, "error", "balanced_error", "note"]

    def build_best_classifier_records(self) -> list[Record]:
        """Return each dataset's best classifier, with its corrected metric and interval."""
        return [
            {
                "dataset": best.dataset_name,
                "classifier": best.name,
                self.metric.column: getattr(best.scores, self.metric.column),
                "low": best.scores.low,
                "high": best.scores.high,
            }
            for best in self._find_best_classifiers()
        ]

    def build_best_classifier_notices(self) -> list[Notice]:
        """Describe the best classifier of each dataset on which several classifiers completed."""
        return [
            Notice.info(
                NoticeCode.BEST_CLASSIFIER,
                f"{best.name} is the best of {best.candidate_count} classifiers. Corrected for "
                f"selection bias, its {self.metric.title} on new rows is "
                f"{format_estimate(best.scores, self.metric)}.",
                classifier=best.name,
                candidate_count=best.candidate_count,
            ).add_source(best.dataset_name)
            for best in self._find_best_classifiers()
            if best.candidate_count > 1
        ]

    def _report_alternative_estimates(
        self, seed: int, progress: Progress, worker_count: int | None
    ) -> None:
        """Evaluate each dataset's best classifier on the alternative splits, if there are any."""
        jobs = []
        for index, dataset in enumerate(self.datasets):
            alternative = get_alternative_validation(dataset, self.options)
            name, result = self._rank_results(index)[0]
            if alternative and result.errors:
                key = (dataset.name, alternative, name, result.errors)
                jobs.append(Job(key, alternative.dataset, seed, (self.unit_by_name[name],)))
        if not jobs:
            return
        progress.set_stage(ALTERNATIVE_STAGE)
        for job, _, result in run_jobs_locally(jobs, progress, worker_count):
            dataset_name, alternative, name, scores = job.key
            for notice in describe_alternative_estimate(
                alternative, name, scores, result.errors, self.options
            ):
                progress.report_notice(notice.add_source(dataset_name))

    def _find_best_classifiers(self) -> list[BestClassifier]:
        best_classifiers = []
        for dataset_index, dataset in enumerate(self.datasets):
            ranking = self._rank_results(dataset_index)
            candidates = [(name, result) for name, result in ranking if result.errors]
            if not candidates:
                continue
            best_name, best_result = candidates[0]
            scores = best_result.errors
            if len(candidates) > 1:
                scores = correct_selection_bias(
                    [result.details for _, result in candidates],
                    self.metric,
                    is_scored_on_test_data=dataset.test_data is not None,
                )
            assert scores is not None
            best_classifiers.append(
                BestClassifier(dataset.name, best_name, scores, len(candidates))
            )
        return best_classifiers

    def _get_metric_value(self, result: Result) -> float | None:
        return getattr(result.errors, self.metric.column, None)

    def _rank_results(self, dataset_index: int) -> list[tuple[str, Result]]:
        """Return a dataset's classifier names and results, by loss and then by balanced error."""

        def get_sort_key(item: tuple[str, Result]) -> tuple[float, float]:
            _, result = item
            value = self._get_metric_value(result)
            loss = (
                math.inf if value is None else round(self.metric.to_loss(value), RANKING_DECIMALS)
            )
            return loss, result.errors.balanced_error if result.errors else math.inf

        named_results = [
            (name, self.results[dataset_index, unit.name])
            for name, unit in self.unit_by_name.items()
            if (dataset_index, unit.name) in self.results
        ]
        return sorted(named_results, key=get_sort_key)


def _validate_inner_folds(inner_folds: object) -> int:
    if not isinstance(inner_folds, Integral) or not 2 <= int(inner_folds) <= MAX_SPLIT_COUNT:
        raise InputError(
            f"{format_option('inner_folds')} must be an integer from 2 to {MAX_SPLIT_COUNT:,}, but "
            f"got {inner_folds!r}."
        )
    return int(inner_folds)


def _build_work_units(
    classifiers: ClassifierLike | None, options: EvaluationOptions, raw: bool
) -> dict[str, WorkUnit]:
    sources = resolve_classifiers(DEFAULT_CLASSIFIERS if classifiers is None else classifiers)
    check_raw_option(sources, raw)
    units = {
        name: ClassifierUnit(source, options, None, raw)
        if isinstance(source, str)
        else ClassifierUnit(name, options, source, raw)
        for name, source in sources.items()
    }
    for unit in units.values():
        if options.time_limit and unit.has_in_memory_plugin:
            raise InputError(
                f"{format_option('time_limit', options.time_limit)} cannot be enforced on the "
                f"estimator object {unit.name!r}. Define the estimator in a file, and pass it as "
                "'file:name'."
            )
    # The blend runs last and reuses its members' searches, whose time then counts for each member.
    return dict(sorted(units.items(), key=lambda item: bool(item[1].member_names)))
