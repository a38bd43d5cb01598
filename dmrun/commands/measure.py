"""``dmrun measure``: compute measures on the user's datasets."""

import inspect
from collections.abc import Iterator

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.option_types import Breakdown, check_choice
from dmrun.diagnostics import PROPERTIES
from dmrun.learning.options import EvaluationOptions, ScalingMethod
from dmrun.measures import MEASURES
from dmrun.runner.execution.local_executor import run_jobs_locally
from dmrun.runner.ids import derive_file_seed
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import build_measure_unit
from dmrun.runner.plugins.measures import MeasureSources, bind_to_calling_thread, resolve_measures
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.result import Result
from dmrun.runner.unit_names import PROPERTY_MEASURES
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

BREAKDOWN_COLUMNS = {
    None: [],
    "feature": ["feature"],
    "class": ["class"],
    "pair": ["class", "other"],
}


def get_output_columns(by: Breakdown | None) -> list[str]:
    """Return the output column names for the breakdown `by`."""
    return ["dataset", "measure", *BREAKDOWN_COLUMNS[by], "value", "note"]


def requires_cross_validation(measures: MeasureSources) -> bool:
    """Return whether any of `measures` uses folds, and so depends on groups and time order."""
    names = [source for source in measures.values() if isinstance(source, str)]
    return any(name in PROPERTY_MEASURES or MEASURES[name].uses_folds for name in names)


def describe_measure(source: str | Plugin) -> str:
    """Describe a built-in or custom measure, with the direction that means harder."""
    if isinstance(source, Plugin):
        docstring = inspect.getdoc(source.load_object()) or "Custom measure"
        return docstring.splitlines()[0].rstrip(".")
    if source in PROPERTY_MEASURES:
        return PROPERTIES[PROPERTY_MEASURES[source]].description
    measure = MEASURES[source]
    if measure.harder_direction:
        return f"{measure.description} ({measure.harder_direction} is harder)"
    return measure.description


def measure_datasets(
    datasets: list[Dataset],
    options: EvaluationOptions,
    progress: Progress,
    *,
    measures: MeasureSources | None = None,
    by: Breakdown | None = None,
    worker_count: int | None = None,
) -> list[Record]:
    """Compute measures on each dataset.

    Parameters
    ----------
    datasets : list of Dataset
    options : EvaluationOptions
    progress : Progress
        Advances as measures complete.
    measures : dict, optional
        The result of `resolve_measures`. By default, all built-in measures.
    by : {"feature", "pair", "class"}, optional
        Return a value for each feature, class pair or class, instead of the average.
    worker_count : int, optional
        The number of cores to use; by default, all.

    Returns
    -------
    list of dict
        Records with the keys of ``get_output_columns(by)``. The record of a failed measure has
        no value; it has ``failed=True``, and the reason in ``note``.
    """
    check_choice(f"{format_option('by')} value", by, Breakdown)
    unit_by_name = {
        name: build_measure_unit(source, options)
        if isinstance(source, str)
        else build_measure_unit(name, options, bind_to_calling_thread(source))
        for name, source in (measures or resolve_measures("all")).items()
    }
    # A built-in measure that has several names runs once.
    units = tuple({unit.name: unit for unit in unit_by_name.values()}.values())
    seed = derive_file_seed(options.seed)
    jobs = [
        Job(index, dataset, seed, units, include_details=by is not None)
        for index, dataset in enumerate(datasets)
    ]
    progress.set_stage("Computing measures")
    results = {
        (job.key, unit.name): result
        for job, unit, result in run_jobs_locally(jobs, progress, worker_count)
    }

    records: list[Record] = []
    for dataset_index, dataset in enumerate(datasets):
        labeller = _BreakdownLabeller(dataset, options.measure_scale, by) if by else None
        for name, unit in unit_by_name.items():
            result = results[dataset_index, unit.name]
            record: Record = {"dataset": dataset.name, "measure": name}
            if result.failure:
                records.append(record | {"note": f"failed: {result.failure}", "failed": True})
            elif labeller:
                records += [record | entry for entry in labeller.build_records(result)]
            else:
                records.append(record | {"value": result.value, "note": result.note})
    if by and not records:
        raise InputError(
            f"no selected measure supports {format_option('by', by)}. Select other measures with "
            f"{format_option('only')}, or omit {format_option('by')}."
        )
    return records


class _BreakdownLabeller:
    """Labels the per-feature, per-class or per-pair values of a measure with a dataset's names."""

    def __init__(self, dataset: Dataset, scale: ScalingMethod, breakdown: Breakdown) -> None:
        encoded_dataset, encoded_column_names = dataset.encode_features(scale)
        feature_indices = np.unique(encoded_dataset.source_feature_indices)
        self._breakdown = breakdown
        self._class_names = dataset.class_names
        # A measure has a value either for each encoded column or for each original feature.
        self._feature_names_by_kind = {
            "column": encoded_column_names,
            "feature": [dataset.features[index].name for index in feature_indices],
        }

    def build_records(self, result: Result) -> Iterator[Record]:
        """Yield the breakdown columns, ``value`` and ``note`` for each value in `result`."""
        values_by_kind, class_pairs = result.details or ({}, [])
        for kind, values in values_by_kind.items():
            for labels, value in zip(self._build_labels(kind, class_pairs), values):
                yield labels | {"value": float(value), "note": result.note}

    def _build_labels(self, kind: str, class_pairs: list[tuple[int, int]]) -> list[Record]:
        """Return the labels of the values of this `kind`, or none if it is another breakdown's."""
        if self._breakdown == "feature":
            return [{"feature": name} for name in self._feature_names_by_kind.get(kind, ())]
        if kind != self._breakdown:
            return []
        if kind == "class":
            return [{"class": name} for name in self._class_names]
        return [
            {"class": self._class_names[first], "other": self._class_names[second]}
            for first, second in class_pairs
        ]
