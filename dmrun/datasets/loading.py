"""Entry points that read a table, parse it as a dataset and configure its splits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmrun.datasets.calendar_features import add_calendar_features
from dmrun.datasets.column_matching import find_target_index
from dmrun.datasets.column_roles import resolve_column_option
from dmrun.datasets.dataset import Dataset, InputSchema
from dmrun.datasets.dataset_builder import parse_table
from dmrun.datasets.inference_input import (
    attach_test_set,
    describe_out_of_distribution_values,
    extract_labelled_rows,
    get_expected_column_names,
    parse_inference_rows,
)
from dmrun.datasets.leakage.detection import apply_row_dependence
from dmrun.datasets.leakage.drift import flag_feature_drift
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.paths import (
    is_path,
    resolve_dataset_path,
)
from dmrun.datasets.readers.decoding import DETECTED_ENCODING, TextEncoding
from dmrun.datasets.readers.format_detection import read_table
from dmrun.datasets.readers.in_memory import (
    ColumnLike,
    TableLike,
    align_to_rows,
    read_in_memory_table,
    to_arrow_array,
)
from dmrun.datasets.readers.libsvm import align_index_base
from dmrun.datasets.readers.statistical_packages import apply_value_labels
from dmrun.datasets.remote.session import use_download_session
from dmrun.datasets.source_files import (
    IN_MEMORY_DATASET_NAME,
    assign_source_names,
    expand_source,
    get_source_name,
    read_source,
)
from dmrun.datasets.splitting.predefined import apply_split_column, apply_splitter
from dmrun.datasets.splitting.shared_groups import apply_test_groups
from dmrun.datasets.table import ColumnPosition, RawTable
from dmrun.learning.model_selection.labelled_data import get_default_positive_class
from dmrun.utils.errors import format_count, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.urls import redact_urls


def unpack_data_pair(X: TableLike, y: ColumnLike = None) -> tuple[TableLike, ColumnLike]:
    """Return ``(X, y)``, where the argument `X` may itself be such a pair."""
    if isinstance(X, tuple) and len(X) == 2 and y is None and not is_path(X[0]):
        return X
    return X, y


def load_table(
    data: TableLike,
    y: ColumnLike = None,
    column_options: ColumnOptions | None = None,
    *,
    use_task_splits: bool = True,
) -> tuple[RawTable, ColumnOptions]:
    """Read a table, and append a column for each option that is an array.

    Parameters
    ----------
    data : str, path-like or table
        A file, a URL, an OpenML task, the name of a bundled dataset, or an in-memory table.
    y : array-like of shape (n_samples,), str or int, optional
        The labels, or the name or position of the target column.
    column_options : ColumnOptions, optional
        The column roles. ``group``, ``time`` and ``split`` may be arrays.
    use_task_splits : bool, default=True
        Whether the official splits of an OpenML task become the ``splitter``, unless
        `column_options` defines other splits.

    Returns
    -------
    table : RawTable
        The table, with `y` and the arrays of `column_options` as its last columns.
    column_options : ColumnOptions
        The options, with column positions instead of arrays.
    """
    column_options = column_options or ColumnOptions()
    if _is_column_key(y):
        column_options = replace(column_options, target=y if isinstance(y, str) else int(y))
        y = None
    target = column_options.target
    if is_path(data):
        with use_download_session():
            table, column_options = read_source(data, column_options, use_task_splits)
    else:
        table = read_in_memory_table(data)
    if y is not None and target is not None:
        raise InputError(f"y cannot be combined with {format_option('target', target)}.")

    values_by_option = {
        "target": y,
        "group": column_options.group,
        "time": column_options.time,
        "split": column_options.split,
    }
    for option_name, values in values_by_option.items():
        if values is not None and not _is_column_key(values):
            table = _append_column(table, align_to_rows(values, data, option_name), option_name)
            changes: dict[str, Any] = {option_name: ColumnPosition(len(table.column_names))}
            column_options = replace(column_options, **changes)
    has_target = column_options.target is not None or table.declared_target_index is not None
    if table.is_feature_matrix and not has_target:
        raise InputError("y is required when X is an array. Pass (X, y).")
    return table, column_options


def load_inference_table(
    data: TableLike, input_schema: InputSchema, encoding: TextEncoding = DETECTED_ENCODING
) -> RawTable:
    """Read new rows.

    Parameters
    ----------
    data : str, path-like or table
        A file or an in-memory table.
    input_schema : InputSchema
        It selects the sheet, the header, the value labels and the base of LIBSVM indices.
    encoding : TextEncoding, optional
        The encoding of a text file. By default, it is detected.

    Returns
    -------
    RawTable
    """
    if not is_path(data):
        return read_in_memory_table(data)
    expected_names = get_expected_column_names(input_schema)
    table = read_table(resolve_dataset_path(data), expected_names, encoding)
    if table.is_sparse and input_schema.source_layout.is_sparse:
        return align_index_base(table, input_schema.source_layout.column_names)
    return apply_value_labels(table, input_schema.features)


def load_dataset(
    data: TableLike,
    y: ColumnLike = None,
    column_options: ColumnOptions | None = None,
    *,
    detect_leakage: bool = True,
) -> Dataset:
    """Load one dataset.

    Parameters
    ----------
    data : str, path-like or table
        A file, a URL, an OpenML task, the name of a bundled dataset, or an in-memory table.
    y : array-like of shape (n_samples,), str or int, optional
        The labels, or the name or position of the target column. By default, it is inferred.
    column_options : ColumnOptions, optional
        The column roles and splitting options.
    detect_leakage : bool, default=True
        Whether to detect groups, duplicate rows and drift, which bias shuffled folds.

    Returns
    -------
    Dataset
        The parsed dataset.
    """
    with use_download_session():
        name = get_source_name(data)
        with prefix_errors(data if is_path(data) else IN_MEMORY_DATASET_NAME):
            table, column_options = load_table(data, y, column_options)
            return build_dataset(name, table, column_options, detect_leakage=detect_leakage)


def load_datasets(
    sources: Sequence[TableLike],
    column_options: ColumnOptions,
    progress: Progress,
    y: ColumnLike = None,
    *,
    detect_leakage: bool = True,
) -> list[Dataset]:
    """Load several datasets and report their notices.

    Parameters
    ----------
    sources : sequence
        Values for the `data` parameter of `load_dataset`, or glob patterns.
    column_options, y, detect_leakage
        See `load_dataset`.
    progress : Progress
        The listener for stages and notices.

    Returns
    -------
    list of Dataset
        The datasets. Files with the same name are named by their paths.
    """
    datasets = []
    with use_download_session(progress):
        sources = [match for source in sources for match in expand_source(source)]
        for source, name in zip(sources, assign_source_names(sources)):
            progress.set_stage(f"Reading {name}")
            dataset = load_dataset(source, y, column_options, detect_leakage=detect_leakage)
            dataset = replace(dataset, name=name)
            report_dataset_notices(dataset, progress)
            datasets.append(dataset)
    return datasets


def load_single_dataset(
    source: TableLike,
    column_options: ColumnOptions,
    progress: Progress,
    y: ColumnLike = None,
    *,
    detect_leakage: bool = True,
) -> Dataset:
    """Call `load_datasets` for one `source`, which must not match more than one file."""
    with use_download_session(progress):
        matches = expand_source(source)
        if len(matches) > 1:
            raise InputError(
                f"{source}: the pattern matches {len(matches)} files. Specify one file."
            )
        return load_datasets(matches, column_options, progress, y, detect_leakage=detect_leakage)[0]


def build_dataset(
    name: str, table: RawTable, column_options: ColumnOptions, *, detect_leakage: bool = True
) -> Dataset:
    """Parse a table and configure how its rows are split.

    Parameters
    ----------
    name : str
        The name of the dataset.
    table, column_options
        The output of `load_table`.
    detect_leakage : bool, default=True
        Whether to detect groups, duplicate rows and drift, which bias shuffled folds.

    Returns
    -------
    Dataset
        The dataset, with its groups, times, predefined splits and test set.
    """
    parsed_table = parse_table(name, table, column_options)
    dataset = apply_row_dependence(parsed_table, table, column_options, detect=detect_leakage)

    # The pandas index is dropped only now, because it can reveal groups or drift.
    dataset = _drop_pandas_index(dataset, table, column_options)
    if alternative := dataset.alternative_validation:
        alternative_dataset = _drop_pandas_index(alternative.dataset, table, column_options)
        alternative = alternative._replace(dataset=alternative_dataset)
        dataset = replace(dataset, alternative_validation=alternative)
    if dataset.times is not None:
        dataset = flag_feature_drift(dataset)
    split_index = resolve_column_option(column_options.split, table)
    if split_index is not None:
        dataset = apply_split_column(dataset, table, split_index)
        if dataset.test_data is not None and column_options.positive is None:
            # The default must not depend on the labels of the test rows.
            index = get_default_positive_class(dataset.labels, dataset.class_names)
            test_data = replace(dataset.test_data, positive_class_index=index)
            dataset = replace(dataset, positive_class_index=index, test_data=test_data)
    dataset = add_calendar_features(dataset, table, column_options.time)
    if column_options.splitter is not None:
        dataset = apply_splitter(dataset, column_options.splitter)
    if column_options.test is not None:
        dataset = _apply_test_option(dataset, table, column_options)
    return dataset


def report_dataset_notices(dataset: Dataset, progress: Progress) -> None:
    """Report the shape and the notices of `dataset` to `progress`."""
    row_count, feature_count, class_count = dataset.shape.values()
    shape_notice = Notice.info(
        NoticeCode.DATASET_SHAPE,
        f"{format_count(row_count, 'row')}, {format_count(feature_count, 'feature')}, "
        f"{class_count} classes",
        row_count=row_count,
        feature_count=feature_count,
        class_count=class_count,
    )
    for notice in (shape_notice, *dataset.notices):
        progress.report_notice(notice.add_source(dataset.name))


def _is_column_key(value: object) -> bool:
    return isinstance(value, str | int | np.integer)


def _append_column(table: RawTable, values: ColumnLike, option_name: str) -> RawTable:
    if len(values) != table.row_count:
        raise InputError(
            f"X has {table.row_count:,} rows but the {option_name} has {len(values):,}."
        )
    column_name = str(getattr(values, "name", None) or option_name)
    return replace(
        table,
        column_names=[*table.column_names, column_name],
        columns=[*table.columns, to_arrow_array(values)],
    )


def _drop_pandas_index(dataset: Dataset, table: RawTable, column_options: ColumnOptions) -> Dataset:
    """Drop the features from a pandas index, unless they are in ``keep`` or ``category``."""
    included_keys = (*column_options.keep, *column_options.category)
    included_indices = {table.get_column_index(key) for key in included_keys}
    excluded_indices = set(table.pandas_index_columns) - included_indices
    for column_index in excluded_indices & set(dataset.source_layout.feature_indices):
        column_name = table.column_names[column_index]
        notice = Notice.info(
            NoticeCode.PANDAS_INDEX_EXCLUDED,
            f"excluded {column_name!r}: the pandas index; use {format_option('keep')} to "
            "include it",
            column_name=column_name,
        )
        feature_index = dataset.source_layout.feature_indices.index(column_index)
        dataset = dataset.drop_feature(feature_index).append_notice(notice)
    if not dataset.features:
        raise InputError(
            f"the only feature is the pandas index. Use {format_option('keep')} to include it."
        )
    return dataset


def _apply_test_option(
    dataset: Dataset, training_table: RawTable, column_options: ColumnOptions
) -> Dataset:
    """Load ``column_options.test`` as the test set of `dataset`."""
    if dataset.test_data is not None:
        raise InputError(
            f"{format_option('test')} cannot be combined with a {format_option('split')} column "
            "that marks test rows."
        )
    data, y = unpack_data_pair(column_options.test)
    source_name = redact_urls(str(data)) if is_path(data) else "the test table"
    with prefix_errors(source_name), use_download_session():
        encoding = column_options.encoding
        table = load_inference_table(data, dataset.input_schema, TextEncoding(encoding))
        feature_table = parse_inference_rows(table, dataset.input_schema)
        if y is None:
            target_index = find_target_index(table, dataset.input_schema)
        else:
            table, _ = load_table(data, y, ColumnOptions(encoding=encoding))
            last_index = len(table.column_names) - 1
            target_index = table.get_column_index(y) if isinstance(y, str | int) else last_index
        if target_index is None:
            layout = dataset.source_layout
            raise InputError(
                f"the target column {layout.column_names[layout.target_index]!r} is missing. "
                "A test set requires labels."
            )
        test_data = extract_labelled_rows(table, target_index, feature_table, dataset)
        if test_data is None:
            raise InputError("all labels are missing. A test set requires labels.")
        dataset = attach_test_set(dataset, test_data, source_name)
        dataset = apply_test_groups(dataset, training_table, table, column_options.group)
    value_notices = describe_out_of_distribution_values(feature_table, dataset.input_schema)
    for notice in (*table.notices, *value_notices):
        dataset = dataset.append_notice(notice.add_source(source_name))
    return dataset
