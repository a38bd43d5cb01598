"""Computation of a job's units in the current process."""

import math
import traceback
from collections.abc import Iterator
from dataclasses import replace

from dmrun.datasets.dataset import Dataset
from dmrun.diagnostics import PROPERTIES
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.models.estimator_adapter import format_failure_reason
from dmrun.learning.numerics.clock import get_clock_seconds
from dmrun.learning.numerics.threads import use_thread_budget
from dmrun.learning.options import EvaluationOptions
from dmrun.learning.preprocessing.class_labels import encode_in_sorted_order
from dmrun.measures import MEASURES, EncodedDataset, MeasureContext
from dmrun.runner.execution.classifier_evaluation import compute_trial, evaluate_classifier
from dmrun.runner.execution.job_cache import JobCache
from dmrun.runner.ids import derive_file_seed
from dmrun.runner.jobs.detail_tables import (
    MAX_HARDNESS_ROWS,
    build_hardness_table,
)
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.trial_units import TrialUnit
from dmrun.runner.jobs.work_units import (
    ClassifierUnit,
    HardnessUnit,
    MeasureUnit,
    PropertyUnit,
    WorkUnit,
)
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.result import Result, build_failure_result
from dmrun.runner.unit_names import PROPERTY_MEASURES


def build_problem(dataset: Dataset, options: EvaluationOptions) -> CrossValidationProblem:
    """Build the problem that a job on a file would use, so that all commands use the same folds.

    Parameters
    ----------
    dataset : Dataset
        The dataset to split.
    options : EvaluationOptions
        The evaluation options, with the seed that the user set.

    Returns
    -------
    CrossValidationProblem
    """
    return CrossValidationProblem(dataset, replace(options, seed=derive_file_seed(options.seed)))


def compute_job(job: Job) -> Iterator[Result]:
    """Compute the units of a job in order.

    Parameters
    ----------
    job : Job
        The job to compute.

    Yields
    ------
    Result
        One result for each unit. If a unit raises an exception, its result has a ``failure``, and
        the remaining units still run.
    """
    cache = JobCache(job)
    for unit in job.units:
        start_time = get_clock_seconds()
        try:
            with use_thread_budget(job.thread_count):
                result = _compute_unit(unit, cache)
            shape = cache.dataset.shape
        except (Exception, SystemExit) as error:
            reason = format_failure_reason(error)
            traceback_text = traceback.format_exc()
            yield build_failure_result(reason, traceback_text, get_clock_seconds() - start_time)
        else:
            yield replace(
                result,
                seconds=get_clock_seconds() - start_time + result.reused_seconds,
                n_samples=shape["n_samples"],
                n_features=shape["n_features"],
                n_classes=shape["n_classes"],
            )


def _compute_unit(unit: WorkUnit, cache: JobCache) -> Result:
    match unit:
        case MeasureUnit():
            if unit.plugin:
                dataset = cache.get_encoded_dataset(unit.scale)
                return _compute_plugin_measure(unit.plugin, dataset, cache.dataset.class_names)
            return _compute_builtin_measure(unit, cache)
        case TrialUnit():
            return compute_trial(unit, cache)
        case ClassifierUnit():
            return evaluate_classifier(unit, cache)
        case PropertyUnit():
            return _compute_property(unit, cache)
        case HardnessUnit():
            return _compute_hardness(unit, cache)
    raise TypeError(f"unsupported unit type {type(unit).__name__}")


def _compute_builtin_measure(unit: MeasureUnit, cache: JobCache) -> Result:
    context = cache.get_measure_context(unit)
    result = MEASURES[unit.name](context)
    return Result(
        value=None if result.value is None else float(result.value),
        note=result.note,
        details=(result.details, context.class_pairs) if cache.job.include_details else None,
    )


def _compute_plugin_measure(
    plugin: Plugin, dataset: EncodedDataset, class_names: tuple[str, ...]
) -> Result:
    y = encode_in_sorted_order(dataset.y, class_names)
    # Pass a copy, because other units share the array and the function may modify it.
    value = plugin.load_object()(dataset.X.copy(), y, **plugin.settings)
    if value is None or not math.isfinite(value):
        return Result(note=f"the function returned {value}")
    return Result(value=float(value))


def _compute_property(unit: PropertyUnit, cache: JobCache) -> Result:
    result = PROPERTIES[PROPERTY_MEASURES[unit.name]](cache.get_explanation_context(unit))
    return Result(value=result.value, note="found" if result.found else None)


def _compute_hardness(unit: HardnessUnit, cache: JobCache) -> Result:
    sample = cache.dataset.draw_stratified_sample(MAX_HARDNESS_ROWS, cache.job.seed)
    if sample is cache.dataset:
        context = cache.get_measure_context(unit)
    else:
        encoded_sample = sample.encode_features(unit.scale)[0]
        context = MeasureContext(encoded_sample, distance=unit.options.distance)
    class_names = cache.class_names
    table = build_hardness_table(sample, context, class_names)
    return Result(classes=class_names, detail_tables={"hardness": table})
