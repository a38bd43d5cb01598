"""User-defined splits: by a time column, by a split column or by a scikit-learn splitter."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.inference_input import attach_test_set
from dmrun.datasets.parsing.categories import parse_categorical_column
from dmrun.datasets.splitting.holdout import build_test_set
from dmrun.datasets.table import RawTable
from dmrun.learning.model_selection.splits import build_forward_splits, collect_predefined_splits
from dmrun.learning.options import DEFAULT_FOLD_COUNT, MAX_SPLIT_COUNT
from dmrun.utils.errors import format_count, format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

if TYPE_CHECKING:
    from sklearn.model_selection import BaseCrossValidator

TRAIN_SPLIT_VALUES = {"train", "training"}
TEST_SPLIT_VALUES = {"test", "testing"}

# The training indices and the test indices of each split.
Splits = tuple[tuple[np.ndarray, np.ndarray], ...]

GROUPS_SPAN_SPLITS_NOTICE = Notice.warning(
    NoticeCode.GROUPS_SPAN_SPLITS,
    "a group has both training and test rows, so the errors do not apply to unseen groups",
)


def apply_time_column(dataset: Dataset, column_name: str, has_explicit_groups: bool) -> Dataset:
    """Configure forward validation by the time column that the user specified.

    Parameters
    ----------
    dataset : Dataset
        A dataset with `times`.
    column_name : str
        The name of the time column.
    has_explicit_groups : bool
        Whether the user specified the groups. If no split can hold out both groups and times,
        explicit groups raise `InputError`, and detected groups are discarded.

    Returns
    -------
    Dataset
        A copy with the notices of forward validation.
    """
    assert dataset.times is not None
    if not build_forward_splits(dataset.times, dataset.groups, DEFAULT_FOLD_COUNT):
        if has_explicit_groups:
            raise InputError(
                f"no group is new in the later half of {column_name!r}, so "
                f"{format_option('group')} cannot be combined with {format_option('time')}. Set "
                "only the option in which new rows will differ."
            )
        warning = Notice.warning(
            NoticeCode.GROUPS_NOT_HELD_OUT,
            "the detected groups are not held out, because no group is new in the later rows",
            column_name=column_name,
        )
        dataset = replace(dataset, groups=None).append_notice(warning)
    notice = Notice.info(
        NoticeCode.FORWARD_VALIDATION,
        format_forward_validation(column_name),
        column_name=column_name,
    )
    return append_missing_time_warning(dataset.append_notice(notice))


def format_forward_validation(column_name: str | None) -> str:
    """Describe forward validation by `column_name`, or by the row order if that is None."""
    order = "row order" if column_name is None else repr(column_name)
    return (
        f"using forward validation by {order}: each split trains on earlier rows and tests on "
        "later rows"
    )


def append_missing_time_warning(dataset: Dataset) -> Dataset:
    """Append a warning to `dataset` if any of its `times` is missing."""
    assert dataset.times is not None
    row_count = int(np.isnan(dataset.times).sum())
    if not row_count:
        return dataset
    warning = Notice.warning(
        NoticeCode.ROWS_WITHOUT_TIME,
        f"excluded {format_count(row_count, 'row')} with a missing time from all splits",
        row_count=row_count,
    )
    return dataset.append_notice(warning)


def apply_split_column(dataset: Dataset, table: RawTable, column_index: int) -> Dataset:
    """Split a dataset by the values of a column.

    Parameters
    ----------
    dataset : Dataset
        The dataset to split.
    table : RawTable
        The source table of `dataset`.
    column_index : int
        A column that contains ``train`` and ``test``, or one value for each fold.

    Returns
    -------
    Dataset
        The training rows with `test_data`, or all rows with `predefined_splits`.
    """
    name = table.column_names[column_index]
    column = parse_categorical_column(table, column_index)
    codes = column.values[dataset.source_row_indices]
    missing_mask = np.isnan(codes)
    if missing_mask.any():
        row_number = dataset.source_row_numbers[missing_mask.argmax()]
        raise InputError(
            f"the split column {name!r} is empty in row {row_number}. Every row requires a value."
        )
    distinct_codes = np.unique(codes)
    code_by_value = {column.feature.levels[int(code)].casefold(): code for code in distinct_codes}
    if not 2 <= len(code_by_value) <= MAX_SPLIT_COUNT:
        raise InputError(
            f"the split column {name!r} has {format_count(len(code_by_value), 'value')}. It must "
            f"contain train and test, or from 2 to {MAX_SPLIT_COUNT:,} folds."
        )

    partition_values = code_by_value.keys() & (TRAIN_SPLIT_VALUES | TEST_SPLIT_VALUES)
    if not partition_values:
        splits = tuple(
            (np.flatnonzero(codes != code), np.flatnonzero(codes == code))
            for code in distinct_codes
        )
        return _set_predefined_splits(dataset, splits, f"using the {len(splits)} folds of {name!r}")
    invalid_values = code_by_value.keys() - partition_values
    if invalid_values:
        raise InputError(
            f"the split column {name!r} contains {format_list(map(repr, sorted(invalid_values)))} "
            f"in addition to {format_list(map(repr, sorted(partition_values)))}. Mark each row as "
            "train or test; dmrun creates the validation folds from the training rows."
        )
    test_codes = [code for value, code in code_by_value.items() if value in TEST_SPLIT_VALUES]
    return _split_by_test_mask(dataset, np.isin(codes, test_codes), name)


def apply_splitter(dataset: Dataset, splitter: "BaseCrossValidator | Iterable[object]") -> Dataset:
    """Set the splits of a dataset from a splitter.

    Parameters
    ----------
    dataset : Dataset
        The dataset to split.
    splitter : scikit-learn splitter, or iterable of (train_indices, test_indices)
        Explicit indices, including those of a `PredefinedSplit`, refer to the rows of the source
        table. Indices of unlabelled rows are dropped.

    Returns
    -------
    Dataset
        A copy with `predefined_splits`.
    """
    splits = collect_predefined_splits(splitter, dataset)
    if not hasattr(splitter, "split") or hasattr(splitter, "test_fold"):
        splits = _map_source_indices(dataset, splits)
    message = f"using {format_count(len(splits), 'predefined split')}"
    return _set_predefined_splits(dataset, splits, message)


def _split_by_test_mask(dataset: Dataset, test_mask: np.ndarray, column_name: str) -> Dataset:
    training_data = None
    if test_mask.any() and not test_mask.all():
        training_data = dataset.build_subset(np.flatnonzero(~test_mask))
    if training_data is None or len(training_data.class_names) < 2:
        raise InputError(
            f"the split column {column_name!r} must mark test rows, and training rows of at least "
            "2 classes."
        )
    groups = dataset.groups
    if groups is not None and np.isin(groups[test_mask], groups[~test_mask]).any():
        training_data = training_data.append_notice(GROUPS_SPAN_SPLITS_NOTICE)
    test_data = build_test_set(dataset, np.flatnonzero(test_mask), training_data)
    return attach_test_set(training_data, test_data, f"the split column {column_name!r}")


def _map_source_indices(dataset: Dataset, splits: Splits) -> Splits:
    """Convert `splits` from indices into the source table to indices into `dataset`."""
    source_indices = dataset.source_row_indices
    max_index = max(indices.max() for split in splits for indices in split)
    is_contiguous = len(source_indices) == source_indices.max() + 1
    if max_index > source_indices.max() and is_contiguous:
        raise InputError(
            f"{format_option('folds')} contains the row index {max_index}, but the dataset has "
            f"{len(source_indices):,} rows."
        )
    mapped_splits = [
        [np.flatnonzero(np.isin(source_indices, indices)) for indices in split] for split in splits
    ]
    return collect_predefined_splits(mapped_splits, dataset)


def _set_predefined_splits(dataset: Dataset, splits: Splits, message: str) -> Dataset:
    if dataset.predefined_splits or dataset.times is not None:
        raise InputError(
            f"set only one of {format_option('time')}, a {format_option('split')} column of folds "
            f"and a splitter for {format_option('folds')}."
        )
    notice = Notice.info(NoticeCode.PREDEFINED_SPLITS, message, split_count=len(splits))
    dataset = replace(dataset, predefined_splits=splits)
    dataset = dataset.append_notice(notice)
    groups = dataset.groups
    if groups is not None and any(
        np.isin(groups[test_indices], groups[train_indices]).any()
        for train_indices, test_indices in splits
    ):
        return dataset.append_notice(GROUPS_SPAN_SPLITS_NOTICE)
    return dataset
