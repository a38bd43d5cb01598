"""Parsing of new rows, with or without labels, by the schema of the training table."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from dmrun.datasets.calendar_cycles import compute_calendar_codes
from dmrun.datasets.column_matching import find_feature_indices, get_feature_offsets
from dmrun.datasets.dataset import Dataset, InputSchema
from dmrun.datasets.parsing.categories import LevelIndex
from dmrun.datasets.parsing.target import parse_test_labels
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.readers.libsvm import infer_index_base
from dmrun.datasets.table import ParsedColumn, RawTable, compute_row_numbers, generate_column_names
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.preprocessing.feature_table import Feature, FeatureTable
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode


class ClassSchema(Protocol):
    """The classes of a dataset or of a trained model."""

    @property
    def class_names(self) -> tuple[str, ...]: ...
    @property
    def positive_class_index(self) -> int | None: ...


def get_expected_column_names(input_schema: InputSchema) -> list[str]:
    """Return the feature names of `input_schema`, or none if its table had no header."""
    if not input_schema.source_layout.has_header:
        return []
    return [feature.name for feature in input_schema.source_schema.features]


def parse_inference_rows(table: RawTable, input_schema: InputSchema) -> FeatureTable:
    """Parse the features of new rows.

    Parameters
    ----------
    table : RawTable
        The new rows.
    input_schema : InputSchema
        The schema of the training table.

    Returns
    -------
    FeatureTable
        The features in training order. Unseen levels are appended to the training levels.
    """
    if not table.row_count:
        raise InputError("the table has no data rows.")
    source_schema = input_schema.source_schema
    if table.is_sparse:
        table = _align_sparse_table(table, source_schema)
    # The detected decimal mark depends on the other rows, so it must not select a level.
    level_table = copy(table)
    level_table.detected_decimal_mark = ","
    source_by_name = {}
    for index, feature in zip(find_feature_indices(table, source_schema), source_schema.features):
        column = parse_column(level_table if feature.has_levels else table, index, feature)
        source_by_name[feature.name] = (
            column if feature.has_levels else ParsedColumn(feature, column.values)
        )
    columns = [
        _derive_column(source_by_name[feature.source_name], feature)
        for feature in input_schema.features
    ]
    features = tuple(column.feature for column in columns)
    return FeatureTable(np.array([column.values for column in columns]).T, features)


def _derive_column(source: ParsedColumn, feature: Feature) -> ParsedColumn:
    """Return the column of `feature`, which is `source` unless it is a calendar feature."""
    if feature.calendar_cycle is None:
        return source
    source_feature = replace(source.feature, column_format=feature.column_format)
    codes = compute_calendar_codes(source.values, source_feature, feature.calendar_cycle)
    return ParsedColumn(feature, codes)


def extract_labelled_rows(
    table: RawTable, target_index: int, feature_table: FeatureTable, class_schema: ClassSchema
) -> LabelledData | None:
    """Select the new rows that have a label.

    Parameters
    ----------
    table : RawTable
        The new rows.
    target_index : int
        The target column of `table`.
    feature_table : FeatureTable
        The output of `parse_inference_rows` for `table`.
    class_schema : ClassSchema
        The training classes.

    Returns
    -------
    LabelledData or None
        The rows, with the class codes of `class_schema`, or None if all labels are missing.
    """
    target = parse_test_labels(table, target_index, class_schema.class_names)
    row_indices = np.flatnonzero(~np.isnan(target.values))
    if not len(row_indices):
        return None
    labelled_rows = LabelledData(
        feature_table.values[row_indices],
        feature_table.features,
        labels=target.values[row_indices].astype(np.int32),
        sample_weights=None if table.weights is None else table.weights[row_indices],
        class_names=target.feature.levels,
        test_row_numbers=compute_row_numbers(row_indices, table.empty_row_offsets),
    )
    return align_test_classes(class_schema, labelled_rows)


def align_test_classes(class_schema: ClassSchema, test_data: LabelledData) -> LabelledData:
    """Recode the labels of `test_data` by `class_schema`, and append its unseen classes."""
    class_index = LevelIndex(class_schema.class_names)
    new_codes = np.zeros(len(test_data.class_names), np.int32)
    for label in np.unique(test_data.labels):
        new_codes[label] = class_index.get_or_add_code(test_data.class_names[label])
    return LabelledData(
        test_data.values,
        test_data.features,
        labels=new_codes[test_data.labels],
        class_names=tuple(class_index.code_by_level),
        sample_weights=test_data.sample_weights,
        groups=test_data.groups,
        test_row_numbers=test_data.test_row_numbers,
        positive_class_index=class_schema.positive_class_index,
    )


def attach_test_set(dataset: Dataset, test_data: LabelledData, source_name: str) -> Dataset:
    """Set the test set of a dataset.

    Parameters
    ----------
    dataset : Dataset
        The training rows.
    test_data : LabelledData
        The output of `align_test_classes`. It must contain at least one training class.
    source_name : str
        The source of `test_data`, for the notice.

    Returns
    -------
    Dataset
        A copy with `test_data` and its notices.
    """
    class_count = len(dataset.class_names)
    description = describe_unseen_classes(test_data, dataset)
    if description:
        if test_data.labels.min() >= class_count:
            raise InputError(
                f"{description}, and no training class. Use the same labels in both tables."
            )
        warning = Notice.warning(
            NoticeCode.UNSEEN_CLASSES,
            f"{description}; those rows count as errors",
            class_names=list(test_data.class_names[class_count:]),
        )
        dataset = dataset.append_notice(warning)
    row_count = len(test_data.labels)
    notice = Notice.info(
        NoticeCode.TEST_SET_USED,
        f"errors are measured on {format_count(row_count, 'test row')} from {source_name}, which "
        "are not used for training or tuning",
        row_count=row_count,
        source_name=source_name,
    )
    return replace(dataset, test_data=test_data).append_notice(notice)


def describe_unseen_classes(test_data: LabelledData, class_schema: ClassSchema) -> str | None:
    """Return a message that lists any classes of `test_data` that are not in `class_schema`."""
    unseen_classes = test_data.class_names[len(class_schema.class_names) :]
    if not unseen_classes:
        return None
    return f"the test rows have classes not seen in training ({format_list(unseen_classes)})"


def describe_out_of_distribution_values(
    feature_table: FeatureTable, input_schema: InputSchema
) -> Iterator[Notice]:
    """Check new rows for values to which the estimated error may not apply.

    Parameters
    ----------
    feature_table : FeatureTable
        The output of `parse_inference_rows`.
    input_schema : InputSchema
        The schema of the training table.

    Yields
    ------
    Notice
        A warning for unseen categories, and one for numbers that are outside the training range
        by more than its width.
    """
    values = feature_table.values
    features = input_schema.features
    column_formats = [feature.column_format for feature in features]
    low = np.array([column_format.min_value for column_format in column_formats])
    high = np.array([column_format.max_value for column_format in column_formats])
    is_categorical = np.array([feature.kind == "category" for feature in features])
    is_numeric = np.array([not feature.has_levels for feature in features])
    level_counts = np.array([len(feature.levels) for feature in features])
    is_out_of_range = (high > low) & ((values < 2 * low - high) | (values > 2 * high - low))
    checks = (
        (
            NoticeCode.UNSEEN_CATEGORIES,
            is_categorical & (values >= level_counts),
            "a category not seen in training",
        ),
        (
            NoticeCode.VALUES_OUT_OF_RANGE,
            is_numeric & is_out_of_range,
            "a value far outside the training range; check its units",
        ),
    )
    for code, cell_mask, description in checks:
        if cell_mask.any():
            row_count = int(cell_mask.any(axis=1).sum())
            feature_indices = np.flatnonzero(cell_mask.any(axis=0))
            feature_names = [features[index].name for index in feature_indices]
            yield Notice.warning(
                code,
                f"in {format_count(row_count, 'row')}, {format_list(map(repr, feature_names))} "
                f"has {description}",
                row_count=row_count,
                feature_names=feature_names,
            )


def _align_sparse_table(table: RawTable, input_schema: InputSchema) -> RawTable:
    """Return the features of a LIBSVM `table` in training order, with zeros for omitted ones."""
    if input_schema.source_layout.is_sparse:
        column_names = [feature.name for feature in input_schema.features]
    else:
        first_index = infer_index_base(table, len(input_schema.source_layout.column_names) - 1)
        column_names = [f"x{offset + first_index}" for offset in get_feature_offsets(input_schema)]
    column_by_name = dict(zip(table.column_names, table.columns))
    zeros = pa.array(np.zeros(table.row_count))
    columns = [column_by_name.get(name, zeros) for name in column_names]
    return RawTable(generate_column_names(len(columns)), columns, is_typed=True, has_header=False)
