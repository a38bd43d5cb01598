"""Conversion of a `RawTable` to a `Dataset`: target selection, and feature parsing."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmrun.datasets.arrow_types import is_supported_type
from dmrun.datasets.column_roles import ColumnRoles, resolve_column_roles
from dmrun.datasets.dataset import CONSTANT_FEATURES_MESSAGE, Dataset, SourceLayout
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.categories import LevelIndex, parse_categorical_column
from dmrun.datasets.parsing.identifiers import (
    MIN_IDENTIFIER_DISTINCT_FRACTION,
    ExclusionReason,
    IdentifierColumn,
    factorize_values,
    find_exclusion_reason,
    is_identifier_name,
)
from dmrun.datasets.parsing.sentinels import build_sentinel_notices
from dmrun.datasets.parsing.target import (
    HIGH_CARDINALITY_THRESHOLD,
    ParsedTarget,
    TargetSelection,
    build_target_notice,
    parse_target_column,
)
from dmrun.datasets.parsing.text_detection import infer_text_kind, is_name_column
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.table import ParsedColumn, RawTable
from dmrun.learning.model_selection.labelled_data import get_default_positive_class
from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.learning.numerics.threads import map_parallel, use_thread_budget
from dmrun.learning.preprocessing.class_labels import parse_class_value
from dmrun.utils.errors import build_unknown_name_error, format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.system_resources import get_thread_count

RARE_CLASS_ROW_THRESHOLD = 10
PARALLEL_ROW_THRESHOLD = 10_000
# Above this fraction of missing values, a group column is probably filled only in the first row
# of each group.
MAX_MISSING_GROUP_FRACTION = 0.05

_EXCLUSION_DESCRIPTIONS = {
    ExclusionReason.EMPTY: "all values are missing",
    ExclusionReason.UNSUPPORTED_TYPE: "the type is not numeric, date or text",
    ExclusionReason.ROW_NUMBER: "a row number",
    ExclusionReason.SAVED_INDEX: "a saved index",
    ExclusionReason.IDENTIFIER: "an identifier",
    ExclusionReason.SUBJECT_IDENTIFIER: "a subject identifier",
}


class ParsedTable(NamedTuple):
    """A `dataset`, and the excluded `identifier_columns`, which can define groups."""

    dataset: Dataset
    identifier_columns: list[IdentifierColumn]


def parse_table(name: str, table: RawTable, column_options: ColumnOptions) -> ParsedTable:
    """Parse the target and the features of a table.

    Parameters
    ----------
    name : str
        The name of the dataset.
    table : RawTable
        The table to parse.
    column_options : ColumnOptions
        The column roles, as names or positions.

    Returns
    -------
    ParsedTable
        The labelled rows, without identifier, empty and unsupported columns.
    """
    if not table.row_count:
        raise InputError("the table has no data rows.")
    if len(table.column_names) < 2:
        raise InputError(
            "the table has only one column. At least one feature and a target are required, "
            "delimited by commas, semicolons, tabs or spaces."
        )
    column_roles = resolve_column_roles(table, column_options)
    is_inferred = column_roles.target_selection is TargetSelection.LAST_COLUMN
    is_categorical = column_roles.target_index in column_roles.categorical_indices
    target = parse_target_column(
        table, column_roles.target_index, is_inferred=is_inferred, is_categorical=is_categorical
    )
    target_name = table.column_names[column_roles.target_index]

    columns, exclusions, values = _parse_candidate_columns(table, column_roles, target)
    feature_columns = {
        index: column
        for index, column in columns.items()
        if index not in exclusions and index not in column_roles.ignored_indices
    }
    notices = [
        *table.notices,
        build_target_notice(target_name, column_roles.target_selection),
        *target.notices,
        *_build_exclusion_notices(table, exclusions, column_roles.ignored_indices),
    ]
    if not feature_columns:
        raise InputError(
            f"no features remain ({'; '.join(map(str, notices))}). Use {format_option('keep')} "
            "to include a column."
        )

    missing_counts = np.array([np.count_nonzero(np.isnan(column)) for column in values.T])
    _validate_variation(values, missing_counts)
    notices += [column.notice for column in feature_columns.values() if column.notice]
    notices += _build_feature_notices(list(feature_columns.values()), int(missing_counts.sum()))
    notices += _build_rare_class_notices(target)

    identifier_columns = {
        index: IdentifierColumn(columns[index], reason)
        for index, reason in exclusions.items()
        if reason.is_identifier
    }
    row_indices = target.row_indices
    group_index = column_roles.group_index
    time_index = column_roles.time_index
    dataset = Dataset(
        values,
        tuple(column.feature for column in feature_columns.values()),
        name=name,
        labels=target.labels,
        class_names=target.class_names,
        positive_class_index=_resolve_positive_class(column_options.positive, target),
        source_row_indices=row_indices,
        sample_weights=None if table.weights is None else table.weights[row_indices],
        groups=None if group_index is None else parse_group_column(table, group_index, row_indices),
        times=None if time_index is None else _parse_time_column(table, time_index, row_indices),
        notices=tuple(notices),
        source_layout=_build_source_layout(
            table, column_roles, feature_columns, list(identifier_columns)
        ),
    )
    return ParsedTable(dataset, list(identifier_columns.values()))


def parse_group_column(table: RawTable, column_index: int, row_indices: np.ndarray) -> np.ndarray:
    """Parse a column as group codes.

    Parameters
    ----------
    table : RawTable
        The source table.
    column_index : int
        The group column.
    row_indices : ndarray of shape (n_samples,)
        The rows to use.

    Returns
    -------
    ndarray of shape (n_samples,)
        Consecutive codes from 0. Each row with a missing value is a separate group.
    """
    name = table.column_names[column_index]
    codes = parse_categorical_column(table, column_index).values[row_indices]
    missing_mask = np.isnan(codes)
    if missing_mask.mean() > MAX_MISSING_GROUP_FRACTION:
        missing_rows = format_count(int(missing_mask.sum()), "row")
        first_row_number = table.get_row_number(row_indices[missing_mask.argmax()])
        raise InputError(
            f"the group column {name!r} is empty in {missing_rows}, first in row "
            f"{first_row_number}. Fill in every row, including those of merged cells; otherwise "
            "the rows of one group are assigned to different folds."
        )
    groups = renumber_codes(factorize_values(codes))
    if groups.max() == 0:
        raise InputError(f"the group column {name!r} has only one value. At least 2 are required.")
    return groups


def _parse_candidate_columns(
    table: RawTable, column_roles: ColumnRoles, target: ParsedTarget
) -> tuple[dict[int, ParsedColumn], dict[int, ExclusionReason], np.ndarray]:
    """Return the parsed columns and the reasons for exclusion by index, and the feature matrix.

    Ignored columns are parsed too, because an ignored identifier can define groups.
    """
    categorical_indices = column_roles.ignored_indices | column_roles.categorical_indices
    included_indices = column_roles.included_indices

    def parse_and_classify(column_index: int) -> tuple[ParsedColumn, ExclusionReason | None]:
        if column_index in categorical_indices:
            column = parse_categorical_column(table, column_index)
        else:
            column = _parse_feature_column(table, column_index, column_index in included_indices)
        if len(target.row_indices) < table.row_count:
            column = replace(column, values=column.values[target.row_indices])
        if table.is_feature_matrix:
            return column, None
        if np.isnan(column.values[0]) and np.isnan(column.values).all():
            return column, ExclusionReason.EMPTY
        if column_index in included_indices:
            return column, None
        is_first_unnamed_column = (
            column_index == 0 and not table.has_header and len(candidate_indices) > 1
        )
        return column, find_exclusion_reason(
            column, target.labels, is_first_unnamed_column=is_first_unnamed_column
        )

    # A time column that is also in `keep` is used as a feature.
    reserved_indices = {column_roles.target_index, *column_roles.splitting_indices}
    reserved_indices -= {column_roles.time_index} & included_indices
    unsupported_indices = {
        index for index, column in enumerate(table.columns) if not is_supported_type(column.type)
    } - included_indices
    candidate_indices = [
        index
        for index in range(len(table.column_names))
        if index not in reserved_indices and index not in unsupported_indices
    ]
    values = np.empty((len(target.row_indices), len(candidate_indices)), order="F")

    def parse_into_matrix(position: int) -> tuple[ParsedColumn, ExclusionReason | None]:
        column, reason = parse_and_classify(candidate_indices[position])
        if reason or candidate_indices[position] in column_roles.ignored_indices:
            return column, reason
        # Moving each column at once frees its memory for the next one.
        return _move_column(column, values[:, position]), None

    with use_thread_budget(get_thread_count() if table.row_count > PARALLEL_ROW_THRESHOLD else 1):
        results = map_parallel(parse_into_matrix, range(len(candidate_indices)))
    columns = {index: column for index, (column, _) in zip(candidate_indices, results)}
    exclusions = {index: reason for index, (_, reason) in zip(candidate_indices, results) if reason}
    exclusions |= dict.fromkeys(unsupported_indices, ExclusionReason.UNSUPPORTED_TYPE)
    feature_indices = sorted(columns.keys() - exclusions.keys() - column_roles.ignored_indices)
    for position, index in enumerate(feature_indices):
        # This removes the unused columns of `values`. NumPy skips a copy onto itself.
        columns[index] = _move_column(columns[index], values[:, position])
    return columns, exclusions, values[:, : len(feature_indices)]


def _move_column(column: ParsedColumn, destination: np.ndarray) -> ParsedColumn:
    destination[:] = column.values
    return ParsedColumn(column.feature, destination, column.notice)


def _parse_feature_column(table: RawTable, column_index: int, is_included: bool) -> ParsedColumn:
    """Infer a column's type. Repeated integers with an identifier name become categories."""
    column = parse_column(table, column_index, detect_sentinels=not is_included)
    feature = column.feature
    is_integer = feature.kind == "number" and feature.column_format.is_integer
    if is_integer and is_identifier_name(feature.name):
        distinct_count = len(np.unique(column.values[~np.isnan(column.values)]))
        identifier_threshold = MIN_IDENTIFIER_DISTINCT_FRACTION * table.row_count
        if HIGH_CARDINALITY_THRESHOLD <= distinct_count < identifier_threshold:
            return parse_categorical_column(table, column_index)
    return infer_text_kind(column)


def _parse_time_column(table: RawTable, column_index: int, row_indices: np.ndarray) -> np.ndarray:
    # With is_typed=True, integers that are stored as strings would be parsed as categories.
    column = parse_column(replace(table, is_typed=False), column_index)
    feature = column.feature
    if feature.has_levels:
        raise InputError(
            f"the time column {feature.name!r} contains text such as {feature.levels[0]!r}, which "
            "has no order. Use dates or numbers."
        )
    times = column.values[row_indices]
    if not np.fmax.reduce(times) > np.fmin.reduce(times):
        raise InputError(
            f"the time column {feature.name!r} must contain at least two different times, as "
            "dates or numbers."
        )
    return times


def _validate_variation(values: np.ndarray, missing_counts: np.ndarray) -> None:
    """Require a column of `values` that has two distinct values or is partly missing."""
    is_partly_missing = (missing_counts > 0) & (missing_counts < len(values))
    has_range = any(np.fmax.reduce(column) > np.fmin.reduce(column) for column in values.T)
    if not (has_range or is_partly_missing.any()):
        raise InputError(CONSTANT_FEATURES_MESSAGE)


def _resolve_positive_class(positive: object, target: ParsedTarget) -> int | None:
    if positive is None:
        return get_default_positive_class(target.labels, target.class_names)
    class_index = LevelIndex(target.class_names).find_code(str(positive))
    # True equals 1, whichever of them the labels spell.
    positive_value = parse_class_value(str(positive))
    class_values = [parse_class_value(name) for name in target.class_names]
    if class_index is None and positive_value is not None and positive_value in class_values:
        class_index = class_values.index(positive_value)
    if class_index is None:
        raise build_unknown_name_error("positive class", str(positive), target.class_names)
    return class_index


def _build_source_layout(
    table: RawTable,
    column_roles: ColumnRoles,
    feature_columns: dict[int, ParsedColumn],
    identifier_indices: list[int],
) -> SourceLayout:
    name_indices = [index for index, column in feature_columns.items() if is_name_column(column)]
    group_indices = [] if column_roles.group_index is None else [column_roles.group_index]
    split_indices = (column_roles.time_index, column_roles.split_index)
    return SourceLayout(
        column_names=tuple(table.column_names),
        feature_indices=tuple(feature_columns),
        target_index=column_roles.target_index,
        identifier_indices=(*identifier_indices, *name_indices, *group_indices),
        empty_row_offsets=table.empty_row_offsets,
        split_column_indices=tuple(index for index in split_indices if index is not None),
        has_header=table.has_header and not table.is_sparse,
        is_sparse=table.is_sparse,
    )


def _build_exclusion_notices(
    table: RawTable, exclusions: dict[int, ExclusionReason], ignored_indices: set[int]
) -> list[Notice]:
    """Return one warning for each reason in `exclusions`, omitting `ignored_indices`."""
    names_by_reason = defaultdict(list)
    for column_index, reason in exclusions.items():
        if column_index not in ignored_indices:
            names_by_reason[reason].append(table.column_names[column_index])
    return [
        Notice.warning(
            NoticeCode.COLUMNS_EXCLUDED,
            f"excluded {format_list(map(repr, column_names))}: {_EXCLUSION_DESCRIPTIONS[reason]}",
            column_names=column_names,
            reason=reason,
        )
        for reason, column_names in names_by_reason.items()
    ]


def _build_feature_notices(columns: list[ParsedColumn], missing_count: int) -> list[Notice]:
    notices = build_sentinel_notices(column.feature for column in columns)
    text_names = [column.feature.name for column in columns if column.feature.kind == "text"]
    if text_names:
        message = f"parsed {format_list(map(repr, text_names))} as text, with word features"
        notices.append(Notice.info(NoticeCode.TEXT_FEATURES, message, feature_names=text_names))
    if missing_count:
        message = f"{format_count(missing_count, 'missing value')}, which the classifiers support"
        notices.append(Notice.info(NoticeCode.MISSING_VALUES, message, cell_count=missing_count))
    return notices


def _build_rare_class_notices(target: ParsedTarget) -> list[Notice]:
    class_counts = np.bincount(target.labels).tolist()
    rare_counts = {
        class_name: row_count
        for class_name, row_count in zip(target.class_names, class_counts)
        if row_count < RARE_CLASS_ROW_THRESHOLD
    }
    if not rare_counts:
        return []
    descriptions = [
        f"{class_name!r} ({format_count(row_count, 'row')})"
        for class_name, row_count in rare_counts.items()
    ]
    notice = Notice.info(
        NoticeCode.RARE_CLASSES,
        f"too few rows to appear in every fold: class {format_list(descriptions)}",
        class_names=list(rare_counts),
        row_counts=list(rare_counts.values()),
    )
    return [notice]
