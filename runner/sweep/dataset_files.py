"""Loading of the dataset files that an experiment lists."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dmrun.datasets.data_warnings import (
    DETECTED_DEPENDENCE_CODES,
    UNRELIABLE_SPLIT_CODES,
    collect_data_warnings,
)
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.loading import build_dataset
from dmrun.datasets.option_types import ColumnOptions, check_encoding
from dmrun.datasets.paths import (
    expand_glob_pattern,
    find_openml_task,
    get_dataset_name,
    is_bundled_path,
    resolve_dataset_path,
)
from dmrun.datasets.readers.decoding import TextEncoding
from dmrun.datasets.readers.format_detection import read_table
from dmrun.datasets.remote.openml_table import uses_official_splits
from dmrun.datasets.remote.session import DownloadSession, get_download_session
from dmrun.datasets.splitting.fold_table import FoldAssignment, build_fold_assignments
from dmrun.datasets.splitting.predefined import GROUPS_SPAN_SPLITS_NOTICE
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.plugins.object_reference import ObjectReference
from dmrun.runner.sweep.dataset_families import FamilyResolver
from dmrun.runner.sweep.dataset_locations import (
    Location,
    assign_location_names,
    find_fold_table,
    normalize_separators,
    resolve_location,
)
from dmrun.runner.sweep.in_memory_tables import (
    NamedTable,
    build_options_key,
    load_source_table,
    read_family_table,
    read_fold_table,
)
from dmrun.runner.sweep.spec import (
    ColumnOptionsSpec,
    DatasetEntrySpec,
    ExperimentDefaultsSpec,
    ExperimentSpec,
    SweepSpec,
)
from dmrun.runner.sweep.tables.base import PluginSpec
from dmrun.utils.errors import format_count, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

TableSource = Location | NamedTable


class LoadedFile(NamedTuple):
    """A dataset file.

    Attributes
    ----------
    dataset : Dataset
        Its contents.
    family : str
        Its family.
    warnings : tuple of Notice
        The warnings about the reliability of its results.
    fold_assignments : tuple of FoldAssignment
        The official splits of each repeat, if it has any.
    """

    dataset: Dataset
    family: str
    warnings: tuple[Notice, ...]
    fold_assignments: tuple[FoldAssignment, ...] = ()


class DatasetFileLoader:
    """Loads dataset files, once for each combination of path, column options and metric.

    Parameters
    ----------
    spec : SweepSpec
        The sweep, among whose files each has a distinct name.
    base_directory : Path
        The base directory of relative paths.
    progress : Progress
        Receives the notices about each file.

    Attributes
    ----------
    family_resolver : FamilyResolver
        The families of the files that were loaded.
    """

    def __init__(self, spec: SweepSpec, base_directory: Path, progress: Progress) -> None:
        self.family_resolver = FamilyResolver(progress)
        self._base_directory = base_directory
        self._progress = progress
        self._cache: dict[tuple[object, ...], LoadedFile] = {}
        self._download_session = DownloadSession(progress)
        # A pattern may also match these tables of scores and of folds.
        self._auxiliary_locations: set[TableSource] = set()
        locations: dict[Location, None] = {}
        with self._download_session.activate():
            # Each error that is suppressed here is raised later, in the context of its table.
            for baseline in spec.baseline.values():
                with suppress(InputError):
                    self._auxiliary_locations.add(self._resolve_source(baseline.path))
            for experiment in spec.experiment.values():
                with suppress(InputError):
                    for location, entry in self._expand_entries(experiment).items():
                        if not isinstance(location, NamedTable):
                            locations[location] = None
                        self._register_fold_table(
                            location, ColumnOptionsSpec.merge_tables(experiment, entry).splits
                        )
            self._name_by_location = assign_location_names(
                location for location in locations if location not in self._auxiliary_locations
            )

    def load_files(
        self, experiment: ExperimentSpec, options: ExperimentDefaultsSpec
    ) -> list[LoadedFile]:
        """Load the files of one experiment.

        Parameters
        ----------
        experiment : ExperimentSpec
            An experiment with ``datasets``.
        options : ExperimentDefaultsSpec
            The experiment's options, from `SweepSpec.resolve_options`.

        Returns
        -------
        list of LoadedFile
            Each distinct file, in the order of ``datasets``.
        """
        with self._download_session.activate():
            return list(self._iterate_files(experiment, options))

    def _iterate_files(
        self, experiment: ExperimentSpec, options: ExperimentDefaultsSpec
    ) -> Iterator[LoadedFile]:
        family_by_name = {}
        if experiment.families:
            family_by_name = self._read_families(experiment.families, experiment.encoding)
        has_splitter = isinstance(options.folds, PluginSpec)
        entry_by_location = {
            location: entry
            for location, entry in self._expand_entries(experiment).items()
            if location not in self._auxiliary_locations
        }
        if not entry_by_location:
            raise InputError(
                "`datasets` matches only tables of `splits`, `families` or a [baseline]. Add the "
                "dataset files."
            )
        column_specs = [
            ColumnOptionsSpec.merge_tables(experiment, entry)
            for entry in entry_by_location.values()
        ]
        has_fold_count = "folds" in experiment.model_fields_set
        _check_split_keys(column_specs, has_splitter, has_fold_count)
        all_column_options = [
            self._build_column_options(column_spec, has_splitter) for column_spec in column_specs
        ]
        fold_tables = [
            self._select_fold_table(location, column_spec.splits, column_options, has_splitter)
            for location, column_spec, column_options in zip(
                entry_by_location, column_specs, all_column_options
            )
        ]
        if has_fold_count and all(fold_tables):
            raise InputError(
                "`folds` cannot be combined with the official splits of an OpenML task. Remove "
                f"it, or set {format_option('split', 'none')}."
            )
        for (location, entry), column_options, fold_table in zip(
            entry_by_location.items(), all_column_options, fold_tables
        ):
            file = self._load_file(location, column_options, fold_table, options)
            dataset = file.dataset
            explicit_family = (
                entry.family
                or family_by_name.get(dataset.name)
                or family_by_name.get(get_dataset_name(self._get_file(location)))
            )
            family = self.family_resolver.resolve_family(dataset, explicit_family)
            yield file._replace(family=family)

    def _expand_entries(self, experiment: ExperimentSpec) -> dict[TableSource, DatasetEntrySpec]:
        """Map each dataset file of `experiment` to the entry that sets its options."""
        entry_by_location: dict[TableSource, DatasetEntrySpec] = {}
        for entry in experiment.datasets:
            if isinstance(entry.path, ObjectReference):
                entry_by_location[NamedTable.from_reference(entry.path)] = entry
                continue
            with prefix_errors(entry.path):
                names = expand_glob_pattern(normalize_separators(entry.path), self._base_directory)
                locations = [resolve_location(name, self._base_directory) for name in names]
            for location in locations:
                # An entry for a single file takes precedence over a pattern that matches it.
                if location not in entry_by_location or len(locations) == 1:
                    entry_by_location[location] = entry
        if experiment.families:
            # A pattern may also match the table of families.
            with prefix_errors(experiment.families):
                entry_by_location.pop(self._resolve_source(experiment.families), None)
        return entry_by_location

    def _resolve_source(self, name: str) -> TableSource:
        if isinstance(name, ObjectReference):
            return NamedTable.from_reference(name)
        return resolve_location(name, self._base_directory)

    def _get_file(self, source: TableSource) -> Location:
        if not isinstance(source, NamedTable):
            return source
        with prefix_errors(source):
            return source.resolve_file(self._base_directory)

    def _find_fold_table(self, source: TableSource, splits: str) -> TableSource:
        if isinstance(splits, ObjectReference):
            return NamedTable.from_reference(splits)
        return find_fold_table(self._get_file(source), splits, self._base_directory)

    def _build_column_options(self, spec: ColumnOptionsSpec, has_splitter: bool) -> ColumnOptions:
        if has_splitter and spec.time not in (None, "none"):
            raise InputError(
                f"{format_option('time', spec.time)} cannot be combined with a splitter in "
                f"{format_option('folds')}. Remove one."
            )
        check_encoding(spec.encoding)
        test_location: Location | None = spec.test
        if spec.test is not None and not isinstance(spec.test, ObjectReference):
            with prefix_errors(spec.test):
                test_location = resolve_location(spec.test, self._base_directory)
        return ColumnOptions(
            target=spec.target,
            ignore=spec.ignore,
            keep=spec.keep,
            category=spec.category,
            group=spec.group,
            time="none" if has_splitter else spec.time,
            split=spec.split,
            test=test_location,
            positive=spec.positive,
            encoding=spec.encoding,
        )

    def _register_fold_table(self, location: TableSource, splits: str | None) -> None:
        """Exclude the fold table of the dataset at `location`, if it has one, from the datasets."""
        with suppress(InputError):
            if splits is not None:
                fold_table = self._find_fold_table(location, splits)
                self._auxiliary_locations |= {fold_table} - {location}

    def _select_fold_table(
        self,
        location: TableSource,
        splits: str | None,
        column_options: ColumnOptions,
        has_splitter: bool,
    ) -> TableSource | None:
        """Return the table that `splits` names, or else the official splits of an OpenML task."""
        if splits is not None:
            with prefix_errors(format_option("splits", splits)):
                return self._find_fold_table(location, splits)
        task = find_openml_task(self._get_file(location))
        if task is None or has_splitter or not uses_official_splits(column_options):
            return None
        with prefix_errors(location):
            return get_download_session().fetch_splits(task)

    def _read_dataset(
        self, location: TableSource, column_options: ColumnOptions, fold_table: TableSource | None
    ) -> tuple[Dataset, tuple[FoldAssignment, ...]]:
        name = (
            location.name if isinstance(location, NamedTable) else self._name_by_location[location]
        )
        with prefix_errors(location):
            table, column_options = load_source_table(location, column_options)
            # Detection would exclude rows, or set splits that the official ones replace.
            dataset = build_dataset(name, table, column_options, detect_leakage=fold_table is None)
        if fold_table is None:
            return dataset, ()
        with prefix_errors(
            format_option("splits") if isinstance(fold_table, NamedTable) else fold_table
        ):
            if isinstance(fold_table, NamedTable):
                folds = read_fold_table(fold_table, location)
            else:
                encoding = TextEncoding(legacy=column_options.encoding)
                folds = read_table(resolve_dataset_path(fold_table), encoding=encoding)
            assignments = build_fold_assignments(folds, dataset, table.row_count)
        return _describe_official_splits(dataset, assignments), assignments

    def _load_file(
        self,
        location: TableSource,
        column_options: ColumnOptions,
        fold_table: TableSource | None,
        options: ExperimentDefaultsSpec,
    ) -> LoadedFile:
        """Return a file in its own family, and report its notices on the first call."""
        metrics = (options.metric, options.multiclass_metric)
        cache_key = (location, build_options_key(column_options), fold_table, metrics)
        if cache_key in self._cache:
            return self._cache[cache_key]
        file = self._get_file(location)
        path = file if isinstance(file, Path) else resolve_dataset_path(file)
        self._progress.set_stage(
            f"Reading {location if isinstance(location, NamedTable) else path.name}"
        )
        dataset, assignments = self._read_dataset(location, column_options, fold_table)
        metric = options.metric
        if options.multiclass_metric and len(dataset.class_names) > 2:
            metric = options.multiclass_metric
        split_dataset = assignments[0].split_dataset(dataset) if assignments else dataset
        warnings = tuple(collect_data_warnings(split_dataset, EvaluationOptions(metric=metric)))
        parsing_notices = () if is_bundled_path(path) else dataset.notices
        for notice in (*parsing_notices, *warnings):
            self._progress.report_notice(notice.add_source(dataset.name))
        split_codes = (*DETECTED_DEPENDENCE_CODES, *UNRELIABLE_SPLIT_CODES)
        warnings += tuple(notice for notice in dataset.notices if notice.code in split_codes)
        self._cache[cache_key] = LoadedFile(dataset, dataset.name, warnings, assignments)
        return self._cache[cache_key]

    def _read_families(self, file_name: str, encoding: str | None) -> dict[str, str]:
        """Read the table `file_name` into a mapping from dataset name to family."""
        with prefix_errors(file_name):
            check_encoding(encoding)
            if isinstance(file_name, ObjectReference):
                table = read_family_table(file_name.value)
            else:
                path = resolve_dataset_path(file_name, self._base_directory)
                table = read_table(path, encoding=TextEncoding(legacy=encoding))
            names = table.columns[table.get_column_index("name")].to_pylist()
            families = table.columns[table.get_column_index("family")].to_pylist()
        return {str(name): str(family) for name, family in zip(names, families)}


def _check_split_keys(
    column_specs: list[ColumnOptionsSpec], has_splitter: bool, has_fold_count: bool
) -> None:
    """Raise `InputError` if a file in an experiment has ``splits`` and a conflicting key."""
    official_specs = [spec for spec in column_specs if spec.splits is not None]
    for spec in official_specs:
        is_conflict_by_key = {
            "time": spec.time not in (None, "none"),
            "split": spec.split is not None,
            "test": spec.test is not None,
            # A fold count applies to the experiment's other files, if it has any.
            "folds": has_splitter or (has_fold_count and len(official_specs) == len(column_specs)),
        }
        for key, is_conflict in is_conflict_by_key.items():
            if is_conflict:
                raise InputError(
                    f"{format_option('splits', spec.splits)} cannot be combined with `{key}`, "
                    "since both define the test rows. Remove one."
                )


def _describe_official_splits(dataset: Dataset, assignments: tuple[FoldAssignment, ...]) -> Dataset:
    """Append the notices about the official splits `assignments` to `dataset`."""
    split_count = sum(len(assignment.fold_values) for assignment in assignments)
    message = (
        f"the fold table has {format_count(split_count, 'split')} in "
        f"{format_count(len(assignments), 'repeat')}"
    )
    dataset = dataset.append_notice(
        Notice.info(NoticeCode.PREDEFINED_SPLITS, message, split_count=split_count)
    )
    groups = dataset.groups
    if groups is not None and any(assignment.divides_groups(groups) for assignment in assignments):
        return dataset.append_notice(GROUPS_SPAN_SPLITS_NOTICE)
    return dataset
