"""The names, patterns and contents of the sources that a command receives."""

import os
from collections.abc import Sequence
from dataclasses import replace

from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import (
    expand_glob_pattern,
    find_openml_task,
    get_dataset_name,
    is_bundled_path,
    is_path,
    resolve_dataset_path,
)
from dmrun.datasets.readers.decoding import TextEncoding
from dmrun.datasets.readers.format_detection import read_table
from dmrun.datasets.readers.in_memory import (
    TableLike,
)
from dmrun.datasets.readers.statistical_packages import apply_value_labels
from dmrun.datasets.remote.openml_table import (
    apply_task_roles,
    apply_task_splits,
    uses_official_splits,
)
from dmrun.datasets.table import RawTable
from dmrun.utils.errors import prefix_errors
from dmrun.utils.urls import REDACTED_QUERY, redact_urls

IN_MEMORY_DATASET_NAME = "data"


def get_source_name(source: TableLike) -> str:
    """Return the stem of a file, or `IN_MEMORY_DATASET_NAME` for a table."""
    if not is_path(source):
        return IN_MEMORY_DATASET_NAME
    with prefix_errors(source):
        return get_dataset_name(source)


def assign_source_names(sources: Sequence[TableLike]) -> list[str]:
    """Name each source by its stem, or by its path or URL if another has the same stem."""
    stems = [get_source_name(source) for source in sources]
    names = [
        redact_urls(str(source)) if stems.count(stem) > 1 else stem
        for source, stem in zip(sources, stems)
    ]
    # URLs that differ only in their queries are numbered.
    return [
        f"{name} ({position})" if REDACTED_QUERY in name and names.count(name) > 1 else name
        for position, name in enumerate(names, 1)
    ]


def expand_source(source: TableLike) -> list[TableLike]:
    """Return the files that match a glob pattern, or ``[source]`` for any other source."""
    if not is_path(source):
        return [source]
    with prefix_errors(source):
        return expand_glob_pattern(os.fspath(source))


def read_source(
    source: str | os.PathLike[str], column_options: ColumnOptions, use_task_splits: bool
) -> tuple[RawTable, ColumnOptions]:
    """Read a file, and complete `column_options` with its defaults; see `load_table`."""
    target = column_options.target
    expected_names = [target] if isinstance(target, str) and not target.isdecimal() else []
    path = resolve_dataset_path(source)
    table = read_table(path, expected_names, TextEncoding(column_options.encoding))
    table = apply_value_labels(table)
    if column_options.time is None and is_bundled_path(path):
        # These are benchmarks, whose published errors are from shuffled folds.
        column_options = replace(column_options, time="none")
    if task := find_openml_task(source):
        has_task_splits = use_task_splits and uses_official_splits(column_options)
        column_options = apply_task_roles(task, table, column_options)
        if has_task_splits:
            column_options = apply_task_splits(task, table, column_options)
    return table, column_options
