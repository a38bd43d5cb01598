"""``dmrun predict``: predict each classifier's error from the measures of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from dmrun.commands.common.arguments import PathLike
from dmrun.datasets.data_warnings import report_data_warnings
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.option_types import PredictedMetric, PredictionMethod, check_choice
from dmrun.datasets.result_notes import NOT_BETTER_THAN_BASELINE_MESSAGE
from dmrun.diagnostics.text.formatting import TextFormatter
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.splits import get_dependence_groups
from dmrun.learning.options import EvaluationOptions, MetricName
from dmrun.measures import MEASURES, MeasureResult
from dmrun.runner.execution.local_executor import run_jobs_locally
from dmrun.runner.execution.native_threads import limit_native_threads
from dmrun.runner.ids import derive_file_seed
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit, WorkUnit, build_measure_unit
from dmrun.runner.meta.atlas.tables import MAX_MEASURED_ROW_COUNT, load_bundled_thesis_method
from dmrun.runner.meta.baseline_comparison import (
    BaselineComparison,
    compare_stored_method_with_baseline,
)
from dmrun.runner.meta.meta_dataset import (
    check_store_option,
    find_comparable_experiments,
    select_sweeps,
)
from dmrun.runner.meta.novelty import NoveltyDetector, format_nearest_datasets
from dmrun.runner.meta.overlap_detection import build_dataset_signature, find_overlapping_families
from dmrun.runner.meta.prediction_service import (
    AtlasPredictor,
    StorePredictor,
    StorePredictorFactory,
    extrapolate_to_full_dataset,
)
from dmrun.runner.meta.predictors.extrapolation import compute_extrapolation_steps
from dmrun.runner.meta.predictors.prediction_intervals import (
    IntervalCovariates,
)
from dmrun.runner.meta.property_rules import PROPERTY_RULES, format_property_explanations
from dmrun.runner.meta.recommendation import (
    build_forecast,
    combine_forecasts,
    format_recommendation,
    format_weak_evidence,
)
from dmrun.runner.meta.stored_plugins import read_stored_measures, resolve_stored_measures
from dmrun.runner.meta.training_sets import StoreSelection
from dmrun.runner.plugins.measures import bind_to_calling_thread
from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import Interface, format_option, get_interface
from dmrun.utils.progress import Progress

MAX_MATCHED_ROW_COUNT = 2000
# Learning curves are extrapolated from samples of this size and of MAX_MEASURED_ROW_COUNT.
SMALL_SAMPLE_ROW_COUNT = MAX_MEASURED_ROW_COUNT // 4


def get_output_columns(metric_name: MetricName) -> list[str]:
    """Return the output column names for predictions of `metric_name`."""
    value_columns = ["auc" if metric_name == "auc" else "error", "low", "high"]
    return ["dataset", "classifier", *value_columns, "chance_best", "majority_error", "note"]


@dataclass
class PredictionReport:
    """The predictions for one dataset.

    Attributes
    ----------
    table : DataFrame
        One row for each classifier, best first, with the columns of `get_output_columns`.
    sentences : list of str
        The recommendation, then its explanation.
    """

    table: pd.DataFrame
    sentences: list[str]


class _MethodResult(NamedTuple):
    """A method's predictions, their explanation, and the accuracy of each predictor of a store."""

    table: pd.DataFrame
    sentences: list[str]
    baseline_comparisons: list[BaselineComparison]


class ErrorPredictor:
    """Predicts the score of each classifier on a dataset, by meta-learning.

    Internally, the ``error`` column holds the metric as a loss, so it is 1 - AUC for the AUC.

    Parameters
    ----------
    options : EvaluationOptions
        Provides the metric and the seed.
    progress : Progress
        Receives stages and notices.
    measures_only : bool, default=False
        Do not use landmarks as inputs.
    method : {"learned", "neighbours", "thesis", "estimator"}, optional
        The meta-learner. By default "learned", or "estimator" if `estimator` is set.
    store : path, optional
        A store whose sweeps replace the bundled atlas as training data.
    sweeps : sequence of str, default=()
        The sweeps of `store` to use; by default, all.
    measures : str, callable, iterable or mapping, optional
        The code of the store's custom measures, as functions or ``FILE:NAME`` references.
    estimator : regressor or str, optional
        A scikit-learn regressor or its import path, instead of the sweep's ``[meta] estimator``.
    """

    def __init__(
        self,
        options: EvaluationOptions,
        progress: Progress,
        *,
        measures_only: bool = False,
        method: PredictionMethod | None = None,
        store: PathLike | None = None,
        sweeps: Sequence[str] = (),
        measures: object = None,
        estimator: object = None,
    ) -> None:
        check_choice("metric", options.metric, PredictedMetric)
        self._method = _resolve_method(method, estimator)
        is_command_line = get_interface() is Interface.COMMAND_LINE
        check_store_option(store, "sweep", sweeps)
        check_store_option(store, "measure" if is_command_line else "measures", measures)
        check_store_option(store, "estimator", estimator is not None)
        if store is None and method == "estimator":
            raise InputError(
                f"{format_option('method', method)} requires {format_option('store')}, with a "
                "sweep that has a [meta] estimator."
            )
        self._options = options
        self._progress = progress
        self._metric = METRICS[options.metric]
        self._seed = derive_file_seed(options.seed)
        selection = None if store is None else StoreSelection(store, sweeps, measures or ())
        plugins: dict[str, Plugin] = {}
        self._predictor_source: AtlasPredictor | StorePredictorFactory
        if self._method == "thesis":
            self._thesis_params, self._thesis_comparison, plugins = _load_thesis_method(
                options.metric, selection, progress
            )
        elif selection is None:
            self._predictor_source = AtlasPredictor(
                options.metric, use_knn=method == "neighbours", use_landmarks=not measures_only
            )
        else:
            self._predictor_source = StorePredictorFactory(
                selection,
                options,
                progress,
                method=self._method,
                use_landmarks=not measures_only,
                estimator=estimator,
            )
            plugins = self._predictor_source.measure_plugins
        self._measure_plugins = {name: bind_to_calling_thread(plugins[name]) for name in plugins}

    def predict(self, dataset: Dataset) -> PredictionReport:
        """Predict and rank the scores of the classifiers on `dataset`."""
        metric_name = self._options.metric
        report_data_warnings(dataset, EvaluationOptions(metric=metric_name), self._progress)
        with limit_native_threads():
            if self._method == "thesis":
                table, sentences, comparisons = self._predict_from_synthetic_match(dataset)
            else:
                table, sentences, comparisons = self._predict_from_meta_dataset(dataset)

        table = table.rename_axis("classifier").reset_index().sort_values("error", kind="stable")
        majority_error = dataset.compute_baseline(METRICS["error"])
        table = table.assign(dataset=dataset.name, majority_error=majority_error)
        if metric_name == "auc":
            table = table.assign(auc=1 - table.error, low=1 - table.high, high=1 - table.low)
        baseline = dataset.compute_baseline(self._metric)
        table["note"] = [
            NOT_BETTER_THAN_BASELINE_MESSAGE
            if self._metric.is_consistent_with_baseline(low, high, baseline)
            else None
            for low, high in zip(table.low, table.high)
        ]
        weak_comparisons = [comparison for comparison in comparisons if not comparison.is_better]
        recommendation = format_recommendation(
            table, self._metric, baseline, is_weak=bool(weak_comparisons)
        )
        if weak_comparisons:
            reason = format_weak_evidence(weak_comparisons[0])
            self._progress.report_notice(Notice.warning(NoticeCode.WEAK_RECOMMENDATION, reason))
            sentences.insert(0, f"The advice is weak because {reason}.")
        if dataset.times is not None:
            sentences.append(
                "Few reference datasets drift over time, so this prediction may be optimistic. "
                "`dmrun evaluate` estimates the error on later rows."
            )
        table = table.reindex(columns=get_output_columns(metric_name)).reset_index(drop=True)
        return PredictionReport(table, [recommendation, *sentences])

    def _is_measure(self, name: str) -> bool:
        return name in MEASURES or name in self._measure_plugins

    def _compute_inputs(
        self, sample: Dataset, input_names: list[str], indicator_names: list[str]
    ) -> tuple[pd.DataFrame, dict[str, MeasureResult]]:
        """Return the values of `input_names` as one row, and the results for `indicator_names`."""
        self._progress.set_stage("Computing measures")
        names = dict.fromkeys([*input_names, *indicator_names])
        # An input that is not a measure is the cross-validated score of a classifier.
        units: list[WorkUnit] = [
            build_measure_unit(name, self._options, self._measure_plugins.get(name))
            for name in names
            if self._is_measure(name)
        ]
        units += [
            ClassifierUnit(name, self._options) for name in names if not self._is_measure(name)
        ]
        job = Job(0, sample, self._seed, tuple(units), include_details=True)
        values = {}
        indicator_results = {}
        for _, unit, result in run_jobs_locally([job], self._progress):
            scores = result.errors
            values[unit.name] = getattr(scores, self._metric.column) if scores else result.value
            if result.failure:
                notice = Notice.warning(
                    NoticeCode.MEASURE_FAILED,
                    f"{unit.name} failed and is not used: {result.failure}",
                    measure=unit.name,
                    reason=result.failure,
                )
                self._progress.report_notice(notice)
            elif unit.name in indicator_names:
                indicator_results[unit.name] = MeasureResult(result.value, result.details[0])
        return pd.DataFrame([values], columns=input_names, dtype=float), indicator_results

    def _predict_from_meta_dataset(self, dataset: Dataset) -> _MethodResult:
        """Predict by the method "learned" or "neighbours"."""
        # Families that overlap the dataset are excluded, so that it is not predicted from itself.
        signature = build_dataset_signature(dataset)
        source_files = self._predictor_source.source_files
        excluded_families = find_overlapping_families(source_files, [signature])
        predictors: Sequence[AtlasPredictor | StorePredictor] = (
            self._predictor_source.get_predictors(excluded_families)
        )
        input_names = list(
            dict.fromkeys(name for predictor in predictors for name in predictor.input_names)
        )

        row_count = len(dataset.labels)
        sample = dataset.draw_stratified_sample(MAX_MEASURED_ROW_COUNT, self._seed)
        indicator_names = [rule.measure_name for rule in PROPERTY_RULES]
        inputs, indicator_results = self._compute_inputs(sample, input_names, indicator_names)
        outputs = [predictor.predict_errors(inputs, excluded_families) for predictor in predictors]
        formatter = TextFormatter(dataset.features, self._metric)
        sentences = format_property_explanations(indicator_results, formatter)
        _, _, meta_dataset, distances = outputs[0]
        novelty_detector = NoveltyDetector(meta_dataset, inputs[predictors[0].input_names])
        novelty_warning = novelty_detector.format_novelty_warning()
        if novelty_warning:
            sentences.append(novelty_warning)
        if custom_names := [name for name in input_names if name in self._measure_plugins]:
            sentences.append(f"The inputs include your measures: {format_list(custom_names)}.")

        small_sample_inputs = None
        if sample is not dataset:
            small_sample = sample.draw_stratified_sample(SMALL_SAMPLE_ROW_COUNT, self._seed)
            small_sample_inputs, _ = self._compute_inputs(small_sample, input_names, [])
            sentences.append(
                f"This extrapolates from samples of {SMALL_SAMPLE_ROW_COUNT:,} and "
                f"{MAX_MEASURED_ROW_COUNT:,} rows to all {row_count:,}; the intervals include the "
                "extrapolation uncertainty."
            )
        covariates = _build_interval_covariates(sample, row_count)
        forecasts = []
        for predictor, output in zip(predictors, outputs):
            classifier_names = list(output.meta_dataset.errors)
            prediction = output.interval_model.predict_interval(output.errors, covariates)
            if small_sample_inputs is not None:
                small_output = predictor.predict_errors(small_sample_inputs, excluded_families)
                prediction = extrapolate_to_full_dataset(
                    prediction, small_output.errors, classifier_names, covariates, dataset.shape
                )
            forecasts.append(
                build_forecast(prediction, output.interval_model, classifier_names, self._metric)
            )

        sentences += [text for forecast in forecasts for text in forecast.blend_sentences][:1]
        if distances is None:
            distances = novelty_detector.distances
        sentences.append(format_nearest_datasets(meta_dataset, distances))
        comparisons = [
            predictor.baseline_comparison
            for predictor in predictors
            if isinstance(predictor, StorePredictor)
        ]
        return _MethodResult(combine_forecasts(forecasts), sentences, comparisons)

    def _predict_from_synthetic_match(self, dataset: Dataset) -> _MethodResult:
        """Predict by the method "thesis"."""
        from dmrun.runner.meta.predictors.thesis_matching import find_nearest_synthetic_dataset

        sample = dataset.draw_stratified_sample(MAX_MATCHED_ROW_COUNT, self._seed)
        all_weights = self._thesis_params["weights"]
        weights = {name: weight for name, weight in all_weights.items() if self._is_measure(name)}
        if not weights:
            raise InputError("no weighted measure is available. Pass the code of the custom ones.")
        inputs, _ = self._compute_inputs(sample, list(weights), [])
        match = find_nearest_synthetic_dataset(
            sample,
            inputs.iloc[0],
            weights,
            self._options.metric,
            self._seed,
            self._progress,
            self._measure_plugins,
        )
        lower_residual, upper_residual = self._thesis_params["misses"]
        table = pd.DataFrame({"error": match.errors}).assign(
            low=(match.errors + min(lower_residual, 0)).clip(0, 1),
            high=(match.errors + max(upper_residual, 0)).clip(0, 1),
        )
        table["is_competitor"] = table.low <= table.high.min()
        sentences = [
            f"These are the errors of {match.name}, the nearest synthetic dataset.",
            f"The match is determined mainly by {format_list(match.decisive_measure_names)}.",
        ]
        if sample is not dataset:
            sentences.append(
                f"The match uses a sample of {MAX_MATCHED_ROW_COUNT:,} rows, so the errors on the "
                "full dataset may be lower."
            )
        comparisons = [] if self._thesis_comparison is None else [self._thesis_comparison]
        return _MethodResult(table, sentences, comparisons)


def _resolve_method(method: PredictionMethod | None, estimator: object) -> PredictionMethod:
    check_choice("method", method, PredictionMethod)
    if estimator is None:
        return method or "learned"
    if method not in (None, "estimator"):
        raise InputError(
            f"{format_option('estimator')} replaces {format_option('method', method)}. Pass only "
            "one of them."
        )
    return "estimator"


def _load_thesis_method(
    metric_name: MetricName, store: StoreSelection | None, progress: Progress
) -> tuple[dict[str, Any], BaselineComparison | None, dict[str, Plugin]]:
    """Return the method's weights and residuals, its accuracy in `store`, and custom measures."""
    if metric_name == "auc":
        raise InputError(
            f"{format_option('method', 'thesis')} does not support "
            f"{format_option('metric', 'auc')}. Use {format_option('method', 'learned')} or "
            f"{format_option('method', 'neighbours')}."
        )
    if store is None:
        return load_bundled_thesis_method(), None, {}
    from dmrun.runner.meta.predictors.thesis_matching import read_thesis_method
    from dmrun.runner.store.reader import StoreSnapshot

    with StoreSnapshot(store.directory) as snapshot:
        select_sweeps(snapshot, store.sweeps)
        sweep_names = [
            sweep_name
            for stored_metric in get_args(PredictedMetric)
            for sweep_name, _ in find_comparable_experiments(snapshot, stored_metric)
        ]
        snapshot.restrict_to_sweeps(sweep_names)
        params = read_thesis_method(snapshot)
        comparison = compare_stored_method_with_baseline(snapshot, "thesis")
        plugins = resolve_stored_measures(read_stored_measures(snapshot), store.measures, progress)
    return params, comparison, {name: plugin for (name, _), plugin in plugins.items()}


def _build_interval_covariates(sample: Dataset, full_row_count: int) -> IntervalCovariates:
    row_count = len(sample.labels)
    groups = get_dependence_groups(sample)
    independent_fraction = 1 if groups is None else (groups.max() + 1) / row_count
    extrapolation_steps = compute_extrapolation_steps(row_count, full_row_count)
    values = np.array([row_count, len(sample.features), independent_fraction, extrapolation_steps])
    return IntervalCovariates(*values[:, None])
