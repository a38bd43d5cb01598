"""Expansion of an experiment into dataset sources: files or generators, at each grid point."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.splitting.fold_table import FoldAssignment
from dmrun.datasets.transforms.builtin import DatasetTooSmallError, TransformConfig
from dmrun.datasets.transforms.target_swap import swap_target
from dmrun.runner.jobs.generator_spec import (
    SIZE_PARAMETER_NAMES,
    GeneratorSpec,
    build_generator_spec,
)
from dmrun.runner.jobs.transform_pipeline import TransformPipeline, build_transform_pipeline
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.sweep.dataset_families import SourceFile
from dmrun.runner.sweep.dataset_files import DatasetFileLoader, LoadedFile
from dmrun.runner.sweep.parameter_grid import format_params, iterate_grid_points
from dmrun.runner.sweep.plugin_loading import PluginSet
from dmrun.runner.sweep.spec import ColumnOptionsSpec, ExperimentSpec, SweepSpec
from dmrun.utils.errors import build_unknown_name_error, format_list, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress

GENERATOR_ONLY_KEYS = {"generator", "recipes", "like"}
FILE_ONLY_KEYS = {*ColumnOptionsSpec.model_fields, "families"}
# An experiment without files defines generator sources if it sets any of these keys.
GENERATOR_DEFINITION_KEYS = {"generator", "params", "grid", "cases"}
# These transforms drop, add or hold out rows, so a fold table would no longer match.
ROW_TRANSFORM_NAMES = ("relabel", "classes", "imbalance", "holdout", "rows", "most_rows", "copies")
DEFAULT_RELABEL_CLASS_COUNT = 2
MAX_LISTED_DATASETS = 3


@dataclass(frozen=True)
class DatasetSource:
    """A generator or a file at one grid point. Each repeat of a source is one dataset.

    Attributes
    ----------
    name : str
        A name that is unique within the experiment.
    data : GeneratorSpec or Dataset
        The generator, or the contents of the file.
    user_params : dict
        The parameters that the sweep file sets.
    label : str or None
        The value of the key ``label``.
    family : str or None
        The family of a file.
    matched_to : str or None
        The name of the source whose shape a generator copies through ``like``.
    warnings : tuple of Notice
        The warnings about a file.
    transforms : TransformPipeline or None
        The transforms to apply in each repeat.
    source_file_name : str or None
        The name of a file's untransformed dataset.
    fold_assignments : tuple of FoldAssignment
        The official splits of each repeat, if a file has any.
    """

    name: str
    data: GeneratorSpec | Dataset
    user_params: dict[str, Any]
    label: str | None = None
    family: str | None = None
    matched_to: str | None = None
    warnings: tuple[Notice, ...] = ()
    transforms: TransformPipeline | None = None
    source_file_name: str | None = None
    fold_assignments: tuple[FoldAssignment, ...] = ()

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The class names of a file, or None for a generator."""
        return self.data.all_classes if isinstance(self.data, Dataset) else None

    @property
    def plugins(self) -> list[Plugin]:
        """The custom generator and the custom transforms."""
        if isinstance(self.data, GeneratorSpec):
            return [self.data.plugin] if self.data.plugin else []
        transforms = self.transforms.plugin_transforms if self.transforms else ()
        return [transform.plugin for transform in transforms]

    @functools.cached_property
    def shape(self) -> dict[str, int]:
        """The estimated shape of the training data, after the transforms."""
        if not self.transforms:
            return self.data.shape
        if isinstance(self.data, Dataset):
            return self.transforms.estimate_shape(self.data)
        train_fraction = 1 - self.transforms.builtin_config.holdout
        row_count = round(self.data.shape["n_samples"] * train_fraction)
        return self.data.shape | {"n_samples": row_count}


class SourceResolver:
    """Expands the experiments of a sweep into dataset sources, and caches the results.

    Parameters
    ----------
    spec : SweepSpec
        The sweep.
    base_directory : Path
        The base directory of relative paths.
    plugins : PluginSet
        The sweep's plugins.
    progress : Progress
        Receives the notices about the datasets.
    """

    def __init__(
        self, spec: SweepSpec, base_directory: Path, plugins: PluginSet, progress: Progress
    ) -> None:
        self._spec = spec
        self._plugins = plugins
        self._progress = progress
        self._file_loader = DatasetFileLoader(spec, base_directory, progress)
        # None marks an experiment whose expansion is in progress, to detect cycles.
        self._sources_by_experiment: dict[str, list[DatasetSource] | None] = {}

    @property
    def source_files(self) -> list[SourceFile]:
        """The files that the resolved experiments use."""
        return self._file_loader.family_resolver.source_files

    def resolve_sources(self, experiment_name: str) -> list[DatasetSource]:
        """Return the distinct sources of the experiment `experiment_name`."""
        if experiment_name not in self._spec.experiment:
            raise build_unknown_name_error("experiment", experiment_name, self._spec.experiment)
        if experiment_name not in self._sources_by_experiment:
            self._sources_by_experiment[experiment_name] = None
            with prefix_errors(f"[experiment.{experiment_name}]"):
                expanded_sources = self._expand_experiment(experiment_name)
            self._sources_by_experiment[experiment_name] = _deduplicate_sources(expanded_sources)
        sources = self._sources_by_experiment[experiment_name]
        if sources is None:
            raise InputError(
                f"experiment {experiment_name!r} refers to itself through `recipes` or `like`."
            )
        return sources

    def _expand_experiment(self, experiment_name: str) -> list[DatasetSource]:
        experiment = self._spec.experiment[experiment_name]
        _check_source_keys(experiment)
        if experiment.datasets:
            options = self._spec.resolve_options(experiment_name)
            files = list(self._file_loader.load_files(experiment, options))
            return self._build_file_sources(files, experiment)

        sources: list[DatasetSource] = []
        for referenced_name in experiment.recipes:
            sources += self._import_generator_sources(referenced_name)
        if experiment.model_fields_set & GENERATOR_DEFINITION_KEYS:
            sources += self._iterate_generator_sources(experiment)
        if not sources:
            raise InputError(
                "the experiment has no data. Set `generator`, `datasets` or `recipes`."
            )
        return self._match_shapes(sources, experiment.like) if experiment.like else sources

    def _import_generator_sources(self, experiment_name: str) -> Iterator[DatasetSource]:
        """Yield the sources of `experiment_name`, with that name as the default label."""
        for source in self.resolve_sources(experiment_name):
            if isinstance(source.data, Dataset):
                raise InputError(
                    f"`recipes` requires experiments with a generator, but {experiment_name!r} has "
                    "`datasets`."
                )
            yield replace(source, label=source.label or experiment_name)

    def _iterate_generator_sources(self, experiment: ExperimentSpec) -> Iterator[DatasetSource]:
        for grid_point in iterate_grid_points(experiment):
            generator_name = grid_point.pop("generator", experiment.generator)
            label = grid_point.pop("label", experiment.label)
            if not isinstance(generator_name, str):
                raise InputError("set `generator` to the name of a generator, or set `datasets`.")
            params = experiment.params | grid_point
            yield _build_generator_source(
                generator_name, params, self._plugins.generators, label and str(label)
            )

    def _match_shapes(
        self, sources: list[DatasetSource], experiment_name: str
    ) -> list[DatasetSource]:
        """Return each generator in `sources` at the shape of each file in `experiment_name`."""
        matched_sources: list[DatasetSource] = []
        for reference in self.resolve_sources(experiment_name):
            if not isinstance(reference.data, Dataset):
                raise InputError(
                    f"`like` requires an experiment with `datasets`, but {experiment_name!r} has "
                    "none."
                )
            if reference.transforms:
                raise InputError(
                    f"`like` requires untransformed datasets, but {experiment_name!r} has "
                    "transforms."
                )
            dataset = replace(reference.data, name=reference.name)
            with prefix_errors(f"like {reference.name}"):
                matched_sources += [
                    build_matched_source(source, dataset, self._plugins.generators)
                    for source in sources
                ]
        return matched_sources

    def _build_file_sources(
        self, files: list[LoadedFile], experiment: ExperimentSpec
    ) -> list[DatasetSource]:
        """Return each file at each grid point for which it is large enough."""
        pipeline_by_suffix = {}
        for grid_point in iterate_grid_points(experiment, len(files)):
            label = grid_point.pop("label", experiment.label)
            params = experiment.params | grid_point
            pipeline = build_transform_pipeline(params, self._plugins.transforms)
            suffix = format_params(pipeline.params) if pipeline.params else ""
            pipeline_by_suffix[suffix] = (pipeline, label and str(label))

        sources = []
        skip_reasons = {}
        for file, suffix in itertools.product(files, pipeline_by_suffix):
            pipeline, label = pipeline_by_suffix[suffix]
            name = file.dataset.name + suffix
            try:
                sources.append(_build_file_source(name, file, pipeline, label))
            except DatasetTooSmallError as error:
                skip_reasons[name] = f"{name} has only {error}"

        summary = format_list(skip_reasons.values(), MAX_LISTED_DATASETS)
        if not sources:
            raise InputError(f"no dataset is large enough for the transforms: {summary}.")
        if skip_reasons:
            notice = Notice.warning(
                NoticeCode.DATASETS_TOO_SMALL,
                f"skipped datasets that are too small for the transforms: {summary}",
                dataset_names=list(skip_reasons),
            )
            self._progress.report_notice(notice)
        return sources


def build_matched_source(
    source: DatasetSource, dataset: Dataset, generator_plugins: dict[str, Plugin]
) -> DatasetSource:
    """Resize a generator source to the shape of a real dataset.

    Parameters
    ----------
    source : DatasetSource
        A source whose ``data`` is a `GeneratorSpec`.
    dataset : Dataset
        The dataset whose row, feature and class counts are copied.
    generator_plugins : dict of str to Plugin
        The custom generators.

    Returns
    -------
    DatasetSource
        The resized source, with the same fraction of nuisance features as `source`.
    """
    assert isinstance(source.data, GeneratorSpec)
    generator_name = source.data.generator_name
    params = {
        name: value
        for name, value in source.user_params.items()
        if name not in SIZE_PARAMETER_NAMES
    }
    if params.get("nuisance") and not source.data.plugin:
        nuisance_fraction = params["nuisance"] / source.data.params["n_features"]
        params["nuisance"] = int(nuisance_fraction * dataset.shape["n_features"])
    matched_source = _build_generator_source(
        generator_name, params | dataset.shape, generator_plugins, source.label
    )
    name = f"{generator_name}{format_params(params)} like {dataset.name}"
    return replace(matched_source, name=name, matched_to=dataset.name)


def _check_source_keys(experiment: ExperimentSpec) -> None:
    """Raise `InputError` if `experiment` mixes the keys for files with those for generators."""
    generator_keys = experiment.model_fields_set & GENERATOR_ONLY_KEYS
    file_keys = experiment.model_fields_set & FILE_ONLY_KEYS
    if experiment.datasets and generator_keys:
        raise InputError(
            f"`datasets` cannot be combined with `{min(generator_keys)}`. Use separate experiments."
        )
    if not experiment.datasets and file_keys:
        raise InputError(
            f"`{min(file_keys)}` applies only to files, but the experiment has no `datasets`."
        )


def _build_generator_source(
    generator_name: str,
    user_params: dict[str, Any],
    generator_plugins: dict[str, Plugin],
    label: str | None,
) -> DatasetSource:
    generator_params = dict(user_params)
    transforms = None
    # `holdout` is a transform for a built-in generator, but a custom one receives every parameter.
    if "holdout" in generator_params and generator_name not in generator_plugins:
        transforms = build_transform_pipeline({"holdout": generator_params.pop("holdout")}, {})
    return DatasetSource(
        name=generator_name + format_params(user_params),
        data=build_generator_spec(generator_name, generator_params, generator_plugins),
        user_params=user_params,
        label=label,
        transforms=transforms,
    )


def _build_file_source(
    name: str, file: LoadedFile, pipeline: TransformPipeline, label: str | None
) -> DatasetSource:
    """Build the source for `file` with `pipeline`, or raise `DatasetTooSmallError`."""
    dataset = file.dataset
    config = pipeline.builtin_config
    for transform_name in ROW_TRANSFORM_NAMES if file.fold_assignments else ():
        if getattr(config, transform_name) != getattr(TransformConfig, transform_name):
            raise InputError(
                f"`{transform_name}` changes the rows of {dataset.name}, so it cannot be combined "
                "with `splits`. Remove one."
            )
    if pipeline.resamplers and (dataset.test_data or config.holdout):
        raise InputError(
            f"the resampler {pipeline.resamplers[0].name!r} requires cross-validation, but "
            f"{dataset.name} has separate test rows."
        )
    if (config.holdout or config.relabel) and (dataset.test_data or dataset.predefined_splits):
        raise InputError(
            f"`holdout` and `relabel` cannot be applied to {dataset.name}, which has separate test "
            "rows or predefined splits."
        )
    if config.relabel:
        dataset = swap_target(
            dataset, config.relabel, config.classes or DEFAULT_RELABEL_CLASS_COUNT
        )
    # This raises if the dataset is too small, or if the result would exceed a size limit.
    pipeline.estimate_shape(dataset)
    return DatasetSource(
        name=name,
        data=dataset,
        user_params=pipeline.params,
        label=label,
        family=file.family,
        warnings=file.warnings,
        transforms=pipeline if pipeline.params else None,
        source_file_name=file.dataset.name,
        fold_assignments=file.fold_assignments,
    )


def _deduplicate_sources(sources: list[DatasetSource]) -> list[DatasetSource]:
    """Remove duplicate generator sources, and append a number to each duplicate name."""
    source_by_key: dict[object, DatasetSource] = {}
    used_names: set[str] = set()
    for index, source in enumerate(sources):
        key: object = index
        if isinstance(source.data, GeneratorSpec):
            transforms_id = source.transforms.id if source.transforms else None
            key = (source.data.id, source.matched_to, transforms_id)
        if key not in source_by_key:
            name = _make_unique_name(source.name, used_names)
            used_names.add(name)
            source_by_key[key] = replace(source, name=name)
    return list(source_by_key.values())


def _make_unique_name(name: str, used_names: set[str]) -> str:
    unique_name = name
    number = 1
    while unique_name in used_names:
        number += 1
        unique_name = f"{name} ({number})"
    return unique_name
