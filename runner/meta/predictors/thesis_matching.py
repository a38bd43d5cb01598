"""``predict --method thesis``: generate datasets of the same shape, and evaluate the nearest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from dmrun.datasets.dataset import Dataset
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import EvaluationOptions, MetricName
from dmrun.runner.execution.local_executor import run_jobs_locally
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import ClassifierUnit, build_measure_unit
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.predictors.thesis import build_candidate_pool
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.store.paths import load_sql
from dmrun.runner.unit_names import THESIS_CLASSIFIERS
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot

DECISIVE_MEASURE_COUNT = 3


class NearestDataset(NamedTuple):
    """The nearest synthetic dataset, its errors by classifier, and the measures that chose it."""

    name: str
    errors: pd.Series
    decisive_measure_names: list[str]


def read_thesis_method(snapshot: "StoreSnapshot") -> dict[str, Any]:
    """Return a store's tuned ``weights``, and as ``misses`` its 90% interval of residuals."""
    _, weights = snapshot.fetch_columns_and_rows(
        "SELECT measure, round(avg(weight)) FROM weights WHERE weight > 0 GROUP BY 1 ORDER BY 1"
    )
    _, [(residual_interval,)] = snapshot.fetch_columns_and_rows(load_sql("thesis_residuals"))
    if not weights or not residual_interval:
        raise InputError(
            "the store has no weights tuned with the default scale and distance. Run a sweep with "
            "a [meta] table first."
        )
    return {"weights": dict(weights), "misses": residual_interval}


def find_nearest_synthetic_dataset(
    dataset: Dataset,
    measures: pd.Series,
    weights: dict[str, float],
    metric: MetricName,
    seed: int,
    progress: Progress,
    measure_plugins: Mapping[str, Plugin],
) -> NearestDataset:
    """Measure each generator configuration of thesis.toml, and cross-validate only the nearest.

    Parameters
    ----------
    dataset : Dataset
        The real dataset, whose shape the generated ones have.
    measures : Series
        Its measures.
    weights : dict
        The weight of each measure in the distance.
    metric : str
        The metric to cross-validate.
    seed : int
        The seed of the first synthetic dataset.
    progress : Progress
    measure_plugins : mapping of str to Plugin
        The code of the custom measures among `weights`.

    Returns
    -------
    NearestDataset
    """
    from dmrun.runner.sweep.dataset_sources import SourceResolver, build_matched_source
    from dmrun.runner.sweep.plugin_loading import PluginSet
    from dmrun.runner.sweep.spec import BUNDLED_SWEEP_DIRECTORY, read_spec

    spec, _ = read_spec(BUNDLED_SWEEP_DIRECTORY / "thesis.toml")
    spec.experiment["matched"].like = None
    resolver = SourceResolver(spec, BUNDLED_SWEEP_DIRECTORY, PluginSet({}, {}, {}, {}), progress)
    matched_sources = [
        build_matched_source(source, dataset, {}) for source in resolver.resolve_sources("matched")
    ]
    sources_by_id = {
        source.data.id: source
        for source in matched_sources
        if isinstance(source.data, GeneratorSpec)
    }
    sources = list(sources_by_id.values())
    options = EvaluationOptions(metric=metric, scale=spec.scale)
    measure_names = list(weights)
    measure_units = tuple(
        build_measure_unit(name, options, measure_plugins.get(name)) for name in measure_names
    )
    jobs = [
        Job(index, source.data, seed + index, measure_units) for index, source in enumerate(sources)
    ]

    progress.set_stage(f"Measuring {len(jobs)} synthetic datasets of the same shape")
    candidate_values = pd.DataFrame(np.nan, range(len(jobs)), measure_names).to_dict()
    for job, unit, result in run_jobs_locally(jobs, progress):
        candidate_values[unit.name][job.key] = result.value
    candidates = MetaDataset(
        metadata=pd.DataFrame({"dataset": [source.name for source in sources]}),
        measures=pd.DataFrame(candidate_values, dtype=float),
        errors=pd.DataFrame(),
    )
    rows_per_class = len(dataset.labels) / len(dataset.class_names)
    pool = build_candidate_pool(measures[measure_names], rows_per_class, candidates)
    weight_vector = np.array(list(weights.values()), float)
    nearest_index = pool.find_nearest_index(weight_vector)

    progress.set_stage("Cross-validating the nearest synthetic dataset")
    errors = _cross_validate_thesis_classifiers(jobs[nearest_index], options, progress)
    # The decisive measures are those on which it is nearest, relative to the median candidate.
    median_differences = np.median(pool.squared_differences, axis=0)
    relative_differences = pool.squared_differences[nearest_index] - median_differences
    decisive_indices = np.argsort(relative_differences * weight_vector**2)[:DECISIVE_MEASURE_COUNT]
    decisive_names = [measure_names[index] for index in decisive_indices]
    return NearestDataset(pool.dataset_names[nearest_index], errors, decisive_names)


def _cross_validate_thesis_classifiers(
    job: Job, options: EvaluationOptions, progress: Progress
) -> pd.Series:
    units = tuple(ClassifierUnit(name, options) for name in THESIS_CLASSIFIERS)
    completed_units = run_jobs_locally([replace(job, units=units)], progress)
    results = {unit.name: result for _, unit, result in completed_units}
    column = METRICS[options.metric].column
    return pd.Series({name: getattr(results[name].errors, column) for name in THESIS_CLASSIFIERS})
