"""The representations of a job's dataset that its units share."""

import functools
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.splitting.predefined import apply_splitter
from dmrun.diagnostics import ExplanationContext
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.model_selection.problem import CrossValidationProblem
from dmrun.learning.model_selection.splits import collect_predefined_splits, seed_splitter
from dmrun.learning.model_selection.trials import SearchCache
from dmrun.learning.options import EvaluationOptions, ScalingMethod
from dmrun.measures import EncodedDataset, MeasureContext
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.transform_pipeline import TransformPipeline
from dmrun.runner.jobs.work_units import (
    ClassifierUnit,
    CrossValidatedUnit,
    HardnessUnit,
    MeasureUnit,
    PropertyUnit,
)
from dmrun.runner.plugins.estimators import build_splitter
from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.errors import prefix_errors


@dataclass(frozen=True)
class TrainingSetSplitter:
    """An `InnerSplitter` with a custom `splitter` and the resamplers in `transforms`, if any."""

    splitter: Plugin | None
    transforms: TransformPipeline | None

    def build_search_problem(
        self, training_data: LabelledData, options: EvaluationOptions
    ) -> CrossValidationProblem:
        """Split `training_data`, and resample the training rows of each inner split."""
        if self.splitter:
            splitter = seed_splitter(build_splitter(self.splitter), options.seed)
            with prefix_errors("inner_folds"):
                splits = collect_predefined_splits(splitter, training_data)
            training_data = replace(training_data, predefined_splits=splits)
        if self.transforms:
            training_data = self.transforms.resample_splits(cast(Dataset, training_data), options)
        return CrossValidationProblem(training_data, options)

    def build_refit_problem(
        self, training_data: LabelledData, options: EvaluationOptions
    ) -> CrossValidationProblem | None:
        """Resample all of `training_data` as a single split, or return None without resamplers."""
        if not (self.transforms and self.transforms.enabled_resamplers):
            return None
        row_indices = np.arange(len(training_data.labels))
        dataset = cast(Dataset, training_data)
        dataset = replace(dataset, predefined_splits=((row_indices, row_indices),))
        return CrossValidationProblem(self.transforms.resample_splits(dataset, options), options)


class JobCache:
    """Lazily computed representations of a job's dataset, which its units share.

    Only the most recent measure context or problem is cached, because each may hold a distance
    matrix.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        # The finished searches on the cached problem, for a blend or a property to reuse.
        self.search_cache: SearchCache = {}
        self._encoded_datasets: dict[ScalingMethod, EncodedDataset] = {}
        self._cache_key: object = None
        self._cached_value: MeasureContext | CrossValidationProblem | None = None
        self._explanation_context: ExplanationContext | None = None

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The job's dataset, after generation and transforms."""
        source = self.job.source
        if not isinstance(source, Dataset):
            X, y = source.generate_data(self.job.seed)
            source = Dataset.from_arrays(source.generator_name, X, y)
        if self.job.transforms:
            return self.job.transforms.transform_dataset(source, self.job.seed)
        return source

    @property
    def class_names(self) -> list[str]:
        """The class names of the source, including any that a transform removes."""
        source = self.job.source if isinstance(self.job.source, Dataset) else self.dataset
        return list(source.all_classes)

    def get_encoded_dataset(self, scale: ScalingMethod) -> EncodedDataset:
        """Return the feature matrix and labels for the scaling method `scale`."""
        if scale not in self._encoded_datasets:
            self._encoded_datasets[scale] = self.dataset.encode_features(scale)[0]
        return self._encoded_datasets[scale]

    def get_measure_context(self, unit: MeasureUnit | HardnessUnit) -> MeasureContext:
        """Return the measure context for the options of `unit`."""
        if isinstance(self._cached_value, MeasureContext) and self._cache_key == unit.options:
            return self._cached_value
        self._cached_value = MeasureContext(
            self.get_encoded_dataset(unit.scale),
            seed=self.job.seed,
            distance=unit.options.distance,
            weighting=unit.weighting,
        )
        self._cache_key = unit.options
        return self._cached_value

    def get_problem(self, unit: CrossValidatedUnit) -> CrossValidationProblem:
        """Return the problem of `unit`. If `is_nested`, it has the outer splits."""
        options = replace(unit.options, seed=self.job.seed, inner_folds=None)
        if unit.member_names:
            options = replace(options, time_limit=unit.time_limit)
        inner_splitter = None
        if isinstance(unit, ClassifierUnit) and unit.has_inner_splits:
            options = replace(options, inner_folds=unit.options.inner_folds or options.folds)
            inner_splitter = unit.inner_splitter
        splitter_ids = [plugin and plugin.id for plugin in (unit.splitter, inner_splitter)]
        cache_key = (options, splitter_ids)
        if isinstance(self._cached_value, CrossValidationProblem) and self._cache_key == cache_key:
            return self._cached_value
        self._cached_value = self._build_problem(options, unit.splitter, inner_splitter)
        self._cache_key = cache_key
        self.search_cache = {}
        self._explanation_context = None
        return self._cached_value

    def is_nested(self, unit: ClassifierUnit) -> bool:
        """Return whether `unit` needs an outer loop, which test data would replace."""
        return unit.has_inner_splits and self.dataset.test_data is None

    def get_explanation_context(self, unit: PropertyUnit) -> ExplanationContext:
        """Return the context that the properties share on the problem of `unit`."""
        problem = self.get_problem(unit)
        if self._explanation_context is None:
            self._explanation_context = ExplanationContext(
                problem, self.dataset.source_row_numbers, self.search_cache
            )
        return self._explanation_context

    def _build_problem(
        self, options: EvaluationOptions, splitter: Plugin | None, inner_splitter: Plugin | None
    ) -> CrossValidationProblem:
        dataset = self.dataset
        transforms = self.job.transforms
        if splitter:
            dataset = apply_splitter(dataset, seed_splitter(build_splitter(splitter), options.seed))
        if transforms:
            dataset, options = transforms.encode_for_resampling(dataset, options)
        if options.inner_folds and dataset.test_data is None:
            # Each outer split resamples its own training rows.
            return CrossValidationProblem(dataset, options)
        if options.inner_folds:
            # The test data is the only outer split.
            dataset = replace(dataset, predefined_splits=())
            options = replace(options, folds=options.inner_folds)
        return TrainingSetSplitter(inner_splitter, transforms).build_search_problem(
            dataset, options
        )
