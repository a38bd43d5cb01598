"""Selection, parsing and validation of the target column."""

import re
from dataclasses import replace
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmrun.datasets.arrow_types import is_supported_type, is_text_type
from dmrun.datasets.option_types import ColumnKey
from dmrun.datasets.parsing.categories import is_declared_categorical, parse_categorical_column
from dmrun.datasets.parsing.missing_values import (
    MISSING_LABEL_TOKENS,
    MISSING_VALUE_TOKENS,
    factorize_cells,
    is_empty_column,
)
from dmrun.datasets.parsing.numbers import parse_number
from dmrun.datasets.table import ParsedColumn, RawTable
from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

TARGET_COLUMN_NAMES = ("class", "label", "target", "classes", "labels", "class label")
# "outcome" can also be a measurement, and "y" a coordinate.
AMBIGUOUS_TARGET_COLUMN_NAMES = ("outcome", "y")
HIGH_CARDINALITY_THRESHOLD = 20
MAX_SUGGESTION_COLUMN_COUNT = 2000

# The target is numeric if more than this fraction of its first classes are numbers.
NUMERIC_CLASS_FRACTION_THRESHOLD = 0.9
NUMERIC_SAMPLE_CLASS_COUNT = 1000
# A high-cardinality target is rejected if more than this fraction of its rows are in tiny classes.
# The limit is lower for numbers that can be measurements, unlike text or an enumeration from 0.
MAX_TINY_CLASS_ROW_COUNT = 2
MAX_TINY_NUMERIC_ROW_FRACTION = 0.07
MAX_TINY_CODE_ROW_FRACTION = 0.4
MIN_ENUMERATION_DENSITY = 0.8
# A target with non-integer values is rejected if it has more classes, or fewer rows per class.
MAX_NON_INTEGER_CLASS_COUNT = 10
MIN_NON_INTEGER_ROWS_PER_CLASS = 3
# An inferred numeric target is rejected if it exceeds both of these limits.
MAX_INFERRED_NUMERIC_CLASS_COUNT = 30
MAX_INFERRED_IMBALANCE_RATIO = 5


class TargetSelection(StrEnum):
    """The rule that selected the target column."""

    EXPLICIT = auto()
    DECLARED = auto()
    NAME = auto()
    LAST_COLUMN = auto()


class ParsedTarget(NamedTuple):
    """The labels of a table.

    Attributes
    ----------
    row_indices : ndarray of shape (n_samples,)
        The rows that have a label and, in a weighted table, a positive weight.
    labels : ndarray of int32 of shape (n_samples,)
        Indices into `class_names`.
    class_names : tuple of str
        The classes in order of first appearance.
    notices : list of Notice
        The warnings from parsing the column.
    """

    row_indices: np.ndarray
    labels: np.ndarray
    class_names: tuple[str, ...]
    notices: list[Notice]


def normalize_column_name(name: str) -> str:
    """Split `name` into lower-case words: ``PatientID`` and ``patient_id`` are ``patient id``."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced_name.lower()))


def is_target_name(name: str) -> bool:
    """Return whether `name` is a conventional name for a target column, other than ``y``."""
    return normalize_column_name(name) in (*TARGET_COLUMN_NAMES, "outcome")


def is_target_candidate(table: RawTable, column_index: int) -> bool:
    """Return whether the column has few enough distinct values to be a likely target."""
    cells = table.columns[column_index]
    max_class_count = min(HIGH_CARDINALITY_THRESHOLD, table.row_count / 2)
    return is_supported_type(cells.type) and 2 <= len(pc.unique(cells)) <= max_class_count


def select_target_column(
    table: RawTable, target: ColumnKey | None, excluded_indices: set[int]
) -> tuple[int, TargetSelection]:
    """Select the target column.

    Parameters
    ----------
    table : RawTable
        The source table.
    target : str, int or None
        The column that the user specified.
    excluded_indices : set of int
        The columns that have another role, and are never inferred to be the target.

    Returns
    -------
    column_index : int
        The target column.
    selection : TargetSelection
        The rule that selected it.
    """
    if target is not None:
        return table.get_column_index(target), TargetSelection.EXPLICIT
    if table.declared_target_index is not None:
        return table.declared_target_index, TargetSelection.DECLARED
    excluded_indices = excluded_indices | set(table.pandas_index_columns)
    name_by_index = {
        index: normalize_column_name(name)
        for index, name in enumerate(table.column_names)
        if index not in excluded_indices
    }
    for index, name in reversed(name_by_index.items()):
        if name in TARGET_COLUMN_NAMES:
            return index, TargetSelection.NAME
    if "x" not in name_by_index.values():
        for index, name in reversed(name_by_index.items()):
            if name in AMBIGUOUS_TARGET_COLUMN_NAMES and is_target_candidate(table, index):
                return index, TargetSelection.NAME
    for index in reversed(name_by_index):
        cells = table.columns[index]
        if is_supported_type(cells.type) and not is_empty_column(cells):
            return index, TargetSelection.LAST_COLUMN
    raise InputError("no column can be the target: each is empty, unsupported or has another role.")


def build_target_notice(column_name: str, selection: TargetSelection) -> Notice:
    """Return the notice that `column_name` was selected as the target by the rule `selection`."""
    descriptions = {
        TargetSelection.EXPLICIT: "as specified",
        TargetSelection.DECLARED: "declared in the file",
        TargetSelection.NAME: "inferred from its name",
        TargetSelection.LAST_COLUMN: f"the last column; set {format_option('target')} to change it",
    }
    return Notice.info(
        NoticeCode.TARGET_SELECTED,
        f"the target is {column_name!r} ({descriptions[selection]})",
        column_name=column_name,
        selection=selection,
    )


def parse_target_column(
    table: RawTable, column_index: int, *, is_inferred: bool, is_categorical: bool = False
) -> ParsedTarget:
    """Parse a column as class labels.

    Parameters
    ----------
    table : RawTable
        The source table.
    column_index : int
        The target column.
    is_inferred : bool
        Whether the column was selected only because it is last, which makes validation stricter.
    is_categorical : bool, default=False
        Whether the user specified that the numbers in the column are codes.

    Returns
    -------
    ParsedTarget
        The labelled rows and their classes.

    Raises
    ------
    InputError
        If the column has fewer than 2 classes, or appears to be continuous or an identifier.
    """
    column = table.verbatim_target or _parse_labels(table, column_index)
    is_declared = is_declared_categorical(table, column_index)
    data_type = table.columns[column_index].type
    is_verbatim_text = table.verbatim_target and is_text_type(data_type)
    class_values = None if is_verbatim_text else _parse_numeric_classes(column.feature.levels)
    _validate_target_column(
        column,
        class_values,
        table,
        is_inferred=is_inferred,
        is_declared=is_declared,
        is_categorical=is_categorical or pa.types.is_dictionary(data_type),
    )

    notices = [column.notice] if column.notice else []
    row_indices = np.flatnonzero(~np.isnan(column.values))
    unlabelled_count = table.row_count - len(row_indices)
    if unlabelled_count:
        notices.append(
            Notice.warning(
                NoticeCode.UNLABELLED_ROWS_EXCLUDED,
                f"excluded {format_count(unlabelled_count, 'row')} with a missing label",
                row_count=unlabelled_count,
            )
        )
    if table.weights is not None:
        row_indices = row_indices[table.weights[row_indices] > 0]
    labels = column.values[row_indices].astype(np.int32)
    class_names = column.feature.levels
    if table.weights is not None:
        # Without the rows of zero weight, classes can be absent or appear in another order.
        first_rows = np.sort(np.unique(labels, return_index=True)[1])
        class_names = tuple(class_names[label] for label in labels[first_rows])
        labels = renumber_codes(labels)
    if len(class_names) < 2:
        raise InputError(
            "the rows with a positive weight must contain at least 2 classes, but contain "
            f"{format_count(len(class_names), 'class')}."
        )

    token_classes = [name for name in class_names if name.casefold() in MISSING_VALUE_TOKENS]
    if token_classes and not is_declared:
        missing_label = "None" if table.verbatim_target else "an empty cell"
        notices.append(
            Notice.warning(
                NoticeCode.MISSING_TOKEN_AS_CLASS,
                f"{format_list(map(repr, token_classes))} is treated as a class; use "
                f"{missing_label} for a missing label",
                class_names=token_classes,
            )
        )
    return ParsedTarget(row_indices, labels, class_names, notices)


def parse_test_labels(
    table: RawTable, column_index: int, class_names: tuple[str, ...]
) -> ParsedColumn:
    """Parse the target of new rows, without merging or dropping any of `class_names`."""
    column = _parse_labels(table, column_index)
    texts, text_indices = factorize_cells(table.get_column(column_index))
    code_by_level = {level: code for code, level in enumerate(column.feature.levels)}
    exact_codes = np.array(
        [
            code_by_level.setdefault(text, len(code_by_level)) if text in class_names else np.nan
            for text in texts
        ]
    )[text_indices]
    values = np.where(np.isnan(exact_codes), column.values, exact_codes)
    return ParsedColumn(replace(column.feature, levels=tuple(code_by_level)), values)


def _parse_labels(table: RawTable, column_index: int) -> ParsedColumn:
    """Parse the labels. ``nan`` is missing among numbers, but among words it can be a word."""
    column = parse_categorical_column(table, column_index, MISSING_LABEL_TOKENS)
    levels = column.feature.levels
    other_levels = tuple(level for level in levels if level.casefold() != "nan")
    if len(other_levels) < len(levels) and _parse_numeric_classes(other_levels) is not None:
        return parse_categorical_column(table, column_index, MISSING_LABEL_TOKENS | {"nan"})
    return column


def _validate_target_column(
    column: ParsedColumn,
    class_values: np.ndarray | None,
    table: RawTable,
    *,
    is_inferred: bool,
    is_declared: bool,
    is_categorical: bool,
) -> None:
    name = column.feature.name
    class_names = column.feature.levels
    if class_values is not None and np.isinf(class_values).any():
        infinite_code = np.isinf(class_values).argmax()
        row_number = table.get_row_number((column.values == infinite_code).argmax())
        raise InputError(
            f"the target {name!r} is infinite in row {row_number}. Replace the value with a "
            "class, or with an empty cell."
        )
    if len(class_names) < 2:
        description = f"has only one class, {class_names[0]!r}" if class_names else "is empty"
        raise _build_invalid_target_error(table, name, description)
    class_counts = np.bincount(column.values[~np.isnan(column.values)].astype(int))
    if is_categorical:
        class_values = None
    if not is_declared and not _has_plausible_classes(class_counts, class_values, is_inferred):
        kind = "an identifier" if class_values is None else "continuous"
        description = (
            f"appears to be {kind}: {len(class_names):,} values in {class_counts.sum():,} rows"
        )
        if class_values is not None:
            description += f" (if they are classes, list it in {format_option('category')})"
        raise _build_invalid_target_error(table, name, description)
    hint = f"Merge classes, or select another column with {format_option('target')}."
    check_limit("classes", len(class_names), hint)


def _parse_numeric_classes(class_names: tuple[str, ...]) -> np.ndarray | None:
    """Return the values of the first `class_names`, or None if too few of them are numbers."""
    numbers = [
        parse_number(name, ".") or parse_number(name, ",")
        for name in class_names[:NUMERIC_SAMPLE_CLASS_COUNT]
    ]
    values = np.array([number.value if number else np.nan for number in numbers])
    numeric_count = np.count_nonzero(~np.isnan(values))
    return values if numeric_count > NUMERIC_CLASS_FRACTION_THRESHOLD * len(values) else None


def _has_plausible_classes(
    class_counts: np.ndarray, class_values: np.ndarray | None, is_inferred: bool
) -> bool:
    """Return False if the classes resemble measurements or identifiers."""
    class_count = len(class_counts)
    if class_count > HIGH_CARDINALITY_THRESHOLD:
        are_codes = class_values is None or _is_enumeration(class_values)
        max_fraction = MAX_TINY_CODE_ROW_FRACTION if are_codes else MAX_TINY_NUMERIC_ROW_FRACTION
        tiny_row_count = class_counts[class_counts <= MAX_TINY_CLASS_ROW_COUNT].sum()
        if tiny_row_count > max_fraction * class_counts.sum():
            return False
    if class_values is None:
        return True
    if (class_values[np.isfinite(class_values)] % 1).any():
        supported_class_count = max(2, class_counts.sum() / MIN_NON_INTEGER_ROWS_PER_CLASS)
        if class_count > min(MAX_NON_INTEGER_CLASS_COUNT, supported_class_count):
            return False
    is_imbalanced = class_counts.max() > MAX_INFERRED_IMBALANCE_RATIO * class_counts.min()
    return not (is_inferred and class_count > MAX_INFERRED_NUMERIC_CLASS_COUNT and is_imbalanced)


def _is_enumeration(class_values: np.ndarray) -> bool:
    """Return whether `class_values` count from 0 or 1, and skip few numbers."""
    is_dense = len(class_values) >= MIN_ENUMERATION_DENSITY * np.nanmax(class_values)
    return bool(is_dense and np.nanmin(class_values) in (0, 1))


def _build_invalid_target_error(table: RawTable, target_name: str, description: str) -> InputError:
    candidates = [
        repr(name)
        for index, name in enumerate(table.column_names[:MAX_SUGGESTION_COLUMN_COUNT])
        if is_target_candidate(table, index)
    ]
    suggestion = f" Likely targets: {format_list(candidates)}." if candidates else ""
    return InputError(
        f"the target {target_name!r} {description}. Select a column of at least 2 classes with "
        f"{format_option('target')}.{suggestion}{table.source_hint}"
    )
