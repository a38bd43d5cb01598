"""The plan of a sweep: every dataset that it defines, and the units to compute on each."""

import fnmatch
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from dmrun.datasets.dataset import Dataset
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs.generator_spec import GeneratorSpec
from dmrun.runner.jobs.official_splits import add_official_splits
from dmrun.runner.jobs.repeat_ids import RepeatIds
from dmrun.runner.jobs.work_units import (
    ClassifierUnit,
    HardnessUnit,
    WorkUnit,
    include_fallbacks,
)
from dmrun.runner.plugins.plugin import merge_library_versions
from dmrun.runner.store.schemas import PLAN_SCHEMA
from dmrun.runner.sweep.dataset_families import SourceFile
from dmrun.runner.sweep.dataset_sources import DatasetSource, SourceResolver
from dmrun.runner.sweep.definition import open_definition
from dmrun.runner.sweep.experiment_units import build_experiment_units
from dmrun.runner.sweep.meta_plugins import register_meta_plugins
from dmrun.runner.sweep.metric_partitions import list_partitions, partition_by_metric
from dmrun.runner.sweep.plugin_loading import load_plugins
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.spec_checks import (
    UnitsByExperiment,
    check_analysis_tables,
    check_classifier_references,
)
from dmrun.runner.sweep.spec_dict import SpecDict, format_spec_json
from dmrun.runner.sweep.unit_rows import PlanRow, iterate_unit_rows
from dmrun.runner.unit_names import parse_name_list, select_classifiers, select_measures
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.urls import redact_urls


@dataclass(frozen=True)
class DatasetConfig:
    """One dataset source in one experiment. Each repeat is a dataset.

    A source with official splits has one configuration for each repeat.

    Attributes
    ----------
    experiment_name : str
        The name of the experiment.
    source : DatasetSource
        The file or generator.
    seed : int
        The seed of the experiment.
    repeat_count : int
        The number of repeats.
    uses_feature_metadata : bool
        Whether a classifier receives the feature names and levels, which then affect the ids.
    keep_rows : bool
        Whether results store the file's row numbers, which then affect the ids.
    first_repeat : int
        The index of the first repeat.
    """

    experiment_name: str
    source: DatasetSource
    seed: int
    repeat_count: int
    uses_feature_metadata: bool = False
    keep_rows: bool = False
    first_repeat: int = 0

    @property
    def repeat_indices(self) -> range:
        """The indices of the repeats."""
        return range(self.first_repeat, self.first_repeat + self.repeat_count)

    @cached_property
    def repeat_ids(self) -> RepeatIds:
        """The inputs of each repeat's dataset id and seed."""
        data = self.source.data
        transforms = self.source.transforms
        digest = data.id if isinstance(data, GeneratorSpec) else self._compute_file_digest(data)
        if transforms and transforms.id:
            digest = compute_digest(digest, transforms.id)
        if not isinstance(data, GeneratorSpec):
            return RepeatIds(digest, self.seed, is_generated=False)
        library_digest = compute_digest(data.plugin.library_versions) if data.plugin else None
        return RepeatIds(digest, self.seed, is_generated=True, library_digest=library_digest)

    def format_dataset_name(self, repeat: int) -> str:
        """Return the source's name with the suffix ``#repeat``, which repeat 0 of a file omits."""
        if repeat == 0 and not isinstance(self.source.data, GeneratorSpec):
            return self.source.name
        return f"{self.source.name} #{repeat}"

    def _compute_file_digest(self, dataset: Dataset) -> str:
        transforms = self.source.transforms
        digest = dataset.fingerprint
        # Custom transforms also receive the feature names and levels.
        if self.uses_feature_metadata or (transforms and transforms.plugin_transforms):
            schemas = [list(map(repr, features)) for features in dataset.feature_schemas]
            digest = compute_digest(digest, schemas)
        if transforms and transforms.resamplers:
            digest = compute_digest(digest, {"class_names": dataset.all_classes})
        if self.keep_rows and dataset.row_numbers_hash:
            digest = compute_digest(digest, dataset.row_numbers_hash)
        return digest


@dataclass(frozen=True)
class SweepPlan:
    """A validated sweep, expanded into datasets and units.

    Attributes
    ----------
    name : str
        The value of the key ``name``; by default, the stem of the sweep file, or the name of a
        dict's first experiment.
    sweep_text : str
        The text of the sweep file, or a description of the dict.
    spec : SweepSpec
        The parsed sweep file.
    dataset_configs : list of DatasetConfig
        The sources of all experiments.
    units_by_experiment : dict of str to tuple of WorkUnit
        The units of each experiment, in the order of computation.
    sweep_path : Path or None
        The resolved path of the sweep file, or None for a dict.
    source_files : list of SourceFile
        The dataset files that the sweep reads.
    baseline_rows : list of dict
        The rows of the stored plan that hold published scores.
    """

    name: str
    sweep_text: str
    spec: SweepSpec
    dataset_configs: list[DatasetConfig]
    units_by_experiment: UnitsByExperiment
    sweep_path: Path | None
    source_files: list[SourceFile]
    baseline_rows: list[PlanRow] = field(default_factory=list)

    @cached_property
    def plugin_library_versions(self) -> dict[str, str]:
        """The version of each library that the sweep's custom code uses."""
        units = (unit for units in self.units_by_experiment.values() for unit in units)
        plugins = [plugin for unit in include_fallbacks(units) for plugin in unit.plugins]
        plugins += [plugin for config in self.dataset_configs for plugin in config.source.plugins]
        return merge_library_versions(plugins)

    def select_experiments(self, only: Iterable[str] = ()) -> list[str]:
        """Select experiments by name.

        Parameters
        ----------
        only : str or iterable of str, default=()
            Names or glob patterns, which may be comma-separated. If empty, select all experiments.

        Returns
        -------
        list of str
            The selected names, in the order of the sweep file.
        """
        all_names = list(self.units_by_experiment)
        selected_names: set[str] = set()
        for selector in [only] if isinstance(only, str) else only:
            # An exact name takes precedence, because it may contain commas or wildcards.
            for pattern in [selector] if selector in all_names else parse_name_list(selector):
                matches = list_partitions([pattern], self.spec) or fnmatch.filter(
                    all_names, pattern
                )
                if not matches:
                    raise build_unknown_name_error("experiment", pattern, all_names)
                selected_names.update(matches)
        return [name for name in all_names if name in selected_names or not selected_names]

    def to_table(self) -> pa.Table:
        """Return the stored plan, with rows for the sweep, units, files, scores and datasets."""
        rows = [row | {"sweep": self.name} for row in self._iterate_metadata_rows()]
        metadata_table = pa.Table.from_pylist(rows, PLAN_SCHEMA)
        return pa.concat_tables([metadata_table, self._build_dataset_table()])

    def _iterate_metadata_rows(self) -> Iterator[PlanRow]:
        if self.sweep_path:
            spec_json = self.spec.model_dump_json(by_alias=True, exclude_unset=True)
        else:
            spec_json = format_spec_json(self.spec)
        yield {"entry": "sweep", "spec": redact_urls(spec_json)}
        yield from iterate_unit_rows(self.units_by_experiment)
        for source_file in self.source_files:
            yield {
                "entry": "file",
                "source_file": source_file.name,
                "family": source_file.family,
                "params": json.dumps(source_file.shape),
                "sketch": sorted(source_file.sketch),
            }
        yield from self.baseline_rows

    def _build_dataset_table(self) -> pa.Table:
        # Build one row for each config and replicate it in Arrow, since a sweep can have millions
        # of repeats.
        configs = self.dataset_configs
        config_rows = [self._build_config_row(index) for index in range(len(configs))]
        config_indices = [
            index for index, config in enumerate(configs) for _ in range(config.repeat_count)
        ]
        table = pa.Table.from_pylist(config_rows, PLAN_SCHEMA).take(config_indices)
        repeat_columns = {
            "dataset": (
                config.format_dataset_name(repeat)
                for config in configs
                for repeat in config.repeat_indices
            ),
            "dataset_id": (
                config.repeat_ids.compute_dataset_id(repeat)
                for config in configs
                for repeat in config.repeat_indices
            ),
            "repeat": (repeat for config in configs for repeat in config.repeat_indices),
        }
        for name, values in repeat_columns.items():
            column_field = PLAN_SCHEMA.field(name)
            column = pa.array(values, column_field.type)
            table = table.set_column(PLAN_SCHEMA.names.index(name), column_field, column)
        return table

    def _build_config_row(self, config_index: int) -> PlanRow:
        config = self.dataset_configs[config_index]
        source = config.source
        generator = source.data if isinstance(source.data, GeneratorSpec) else None
        generator_params = generator.params if generator else {}
        transform_params = source.transforms.params if source.transforms else {}
        return {
            "entry": "dataset",
            "sweep": self.name,
            "experiment": config.experiment_name,
            "setting": config_index,
            "source": source.name,
            "source_file": source.source_file_name,
            "family": source.family,
            "label": source.label,
            "matched_to": source.matched_to,
            "cautions": ". ".join(map(str, source.warnings)) or None,
            "class_names": source.class_names,
            "generator": generator.generator_name if generator else None,
            "params": json.dumps(generator_params | transform_params, default=str, sort_keys=True),
        }


def build_plan(
    source: str | Path | SpecDict, progress: Progress, repeats: int | None = None
) -> SweepPlan:
    """Validate a sweep, load its plugins and datasets, and expand its experiments.

    Parameters
    ----------
    source : str, Path or mapping
        The path of a sweep file, the name of a bundled sweep, or a dict with a sweep file's keys.
    progress : Progress
        Receives the notices about the datasets.
    repeats : int, optional
        A number of repeats that overrides the sweep's.

    Returns
    -------
    SweepPlan

    Raises
    ------
    InputError
        If the sweep is invalid. The message spells options as `source` does.
    """
    if repeats is not None and repeats < 1:
        raise InputError(f"{format_option('repeats')} must be at least 1, but got {repeats}.")
    with open_definition(source) as definition:
        spec = definition.spec
        base_directory = definition.base_directory
        plugins = load_plugins(spec, base_directory)
        spec = register_meta_plugins(spec, plugins.measures, base_directory)
        # Validate the top-level selections even if every experiment overrides them.
        select_classifiers(spec.classifiers, plugins.classifiers)
        select_measures(spec.measures, plugins.measures)
        units_by_experiment = {
            name: build_experiment_units(spec, name, plugins, base_directory)
            for name in spec.experiment
        }
        check_analysis_tables(spec, units_by_experiment)

        resolver = SourceResolver(spec, base_directory, plugins, progress)
        sources_by_experiment = {name: resolver.resolve_sources(name) for name in spec.experiment}
        if any(spec.resolve_options(name).multiclass_metric for name in spec.experiment):
            spec, sources_by_experiment = partition_by_metric(spec, sources_by_experiment)
            units_by_experiment = {
                name: build_experiment_units(spec, name, plugins, base_directory)
                for name in spec.experiment
            }
        dataset_configs: list[DatasetConfig] = []
        for name, units in units_by_experiment.items():
            sources = sources_by_experiment[name]
            dataset_configs += _build_dataset_configs(spec, name, sources, units, repeats)
        _check_sweep_size(dataset_configs, units_by_experiment)

        baseline_rows = []
        if spec.baseline:
            # Deferred, because this imports pandas.
            from dmrun.runner.sweep.baselines import build_baseline_rows

            baseline_rows = build_baseline_rows(
                spec, sources_by_experiment, units_by_experiment, base_directory, progress
            )
        check_classifier_references(spec, units_by_experiment, baseline_rows)
    return SweepPlan(
        name=spec.name or definition.default_name,
        sweep_text=redact_urls(definition.text),
        spec=spec,
        dataset_configs=dataset_configs,
        units_by_experiment=units_by_experiment,
        sweep_path=definition.path,
        source_files=resolver.source_files,
        baseline_rows=baseline_rows,
    )


def _build_dataset_configs(
    spec: SweepSpec,
    experiment_name: str,
    sources: list[DatasetSource],
    units: tuple[WorkUnit, ...],
    repeats_override: int | None,
) -> list[DatasetConfig]:
    experiment = spec.experiment[experiment_name]
    options = spec.resolve_options(experiment_name)
    repeat_count = repeats_override or options.repeats
    # An explicit `repeats = 1` in an experiment on files takes precedence over the override.
    if experiment.datasets and "repeats" in experiment.model_fields_set and experiment.repeats == 1:
        repeat_count = 1
    uses_feature_metadata = any(
        isinstance(unit, ClassifierUnit) and unit.raw for unit in include_fallbacks(units)
    )
    keep_rows = any(isinstance(unit, HardnessUnit) for unit in units)
    is_count_set = (
        repeats_override or "repeats" in spec.model_fields_set | experiment.model_fields_set
    )
    configs = []
    for source in sources:
        config = DatasetConfig(
            experiment_name, source, options.seed, repeat_count, uses_feature_metadata, keep_rows
        )
        if source.fold_assignments:
            configs += _expand_official_splits(config)[: repeat_count if is_count_set else None]
        else:
            configs.append(config)
    return configs


def _expand_official_splits(config: DatasetConfig) -> list[DatasetConfig]:
    """Return a configuration with one repeat for each column of the source's fold table."""
    source = config.source
    return [
        replace(
            config,
            source=replace(source, transforms=add_official_splits(source.transforms, assignment)),
            first_repeat=repeat,
            repeat_count=1,
        )
        for repeat, assignment in enumerate(source.fold_assignments)
    ]


def _check_sweep_size(configs: list[DatasetConfig], units_by_experiment: UnitsByExperiment) -> None:
    hint = "Use fewer repeats or trials, or a smaller grid, or split the sweep."
    dataset_count = sum(config.repeat_count for config in configs)
    check_limit("datasets in a sweep", dataset_count, hint)
    unit_counts = {
        name: sum(1 + len(unit.execution.trials) for unit in units)
        for name, units in units_by_experiment.items()
    }
    result_count = sum(
        config.repeat_count * unit_counts[config.experiment_name] for config in configs
    )
    check_limit("results in a sweep", result_count, hint)
