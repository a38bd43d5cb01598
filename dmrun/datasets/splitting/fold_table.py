"""Fold tables, which have a column for each repeat that gives each row's test fold."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.parsing.identifiers import is_identifier_name
from dmrun.datasets.parsing.missing_values import factorize_cells
from dmrun.datasets.splitting.predefined import TEST_SPLIT_VALUES, TRAIN_SPLIT_VALUES
from dmrun.datasets.table import RawTable
from dmrun.learning.options import MAX_SPLIT_COUNT
from dmrun.utils.exceptions import InputError

# The fold of a row that is only trained on, as in scikit-learn's PredefinedSplit.
NEVER_TESTED = -1
_INVALID_FOLD = -2
_MAX_FOLD = np.iinfo(np.int32).max
_FOLD_BY_WORD = dict.fromkeys(TRAIN_SPLIT_VALUES, NEVER_TESTED) | dict.fromkeys(
    TEST_SPLIT_VALUES, 0
)


@dataclass(frozen=True, eq=False)
class FoldAssignment:
    """The splits of one repeat.

    Attributes
    ----------
    test_folds : ndarray of int32 of shape (n_samples,)
        The test fold of each row of a dataset, or `NEVER_TESTED`.
    """

    test_folds: np.ndarray

    @cached_property
    def fold_values(self) -> list[int]:
        """The distinct folds in ascending order, which is the order of the splits."""
        return np.unique(self.test_folds[self.test_folds != NEVER_TESTED]).tolist()

    @cached_property
    def digest(self) -> str:
        """A hash of the splits, which does not depend on the first fold's number."""
        split_numbers = np.searchsorted(self.fold_values, self.test_folds, side="right")
        return hashlib.blake2b(split_numbers.astype("<i4").tobytes(), digest_size=16).hexdigest()

    def split_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with one predefined split for each of `fold_values`."""
        splits = tuple(
            (np.flatnonzero(self.test_folds != fold), np.flatnonzero(self.test_folds == fold))
            for fold in self.fold_values
        )
        return replace(dataset, predefined_splits=splits)

    def divides_groups(self, groups: np.ndarray) -> bool:
        """Return whether some code in `groups` has both training and test rows in a split."""
        fold_by_group = np.empty(groups.max() + 1, self.test_folds.dtype)
        fold_by_group[groups] = self.test_folds
        return bool((fold_by_group[groups] != self.test_folds).any())


def build_fold_assignments(
    fold_table: RawTable, dataset: Dataset, source_row_count: int
) -> tuple[FoldAssignment, ...]:
    """Validate a fold table, and align it with the labelled rows of a dataset.

    Parameters
    ----------
    fold_table : RawTable
        From `read_table` or `read_in_memory_table`. It has a row for each row of the dataset's
        source table. A cell is a non-negative integer or ``test``; or -1 or ``train`` for a row
        that is never tested. A column that numbers the rows is ignored.
    dataset : Dataset
        The dataset, with all the labelled rows of its source table.
    source_row_count : int
        The number of rows of that table, including those without a label.

    Returns
    -------
    tuple of FoldAssignment
        One for each repeat, in the order of the columns.
    """
    if fold_table.row_count != source_row_count:
        has_numeric_header = fold_table.row_count == source_row_count + 1
        hint = " A header must be text, such as repeat0." if has_numeric_header else ""
        raise InputError(
            f"the table has {fold_table.row_count:,} rows, but {dataset.name} has "
            f"{source_row_count:,}. It requires one for each, in the same order.{hint}"
        )
    assignments = []
    for column_index, column_name in enumerate(fold_table.column_names):
        if column_index in fold_table.pandas_index_columns:
            continue
        folds = _parse_folds(fold_table, column_index, dataset.source_row_indices)
        if _is_row_number_column(fold_table, column_index, folds):
            _check_row_order(column_name, folds, dataset)
            continue
        assignment = FoldAssignment(folds)
        _check_splits(column_name, assignment, dataset)
        assignments.append(assignment)
    if not assignments:
        raise InputError("the table has no column of folds. Add one for each repeat.")
    return tuple(assignments)


def _parse_folds(table: RawTable, column_index: int, row_indices: np.ndarray) -> np.ndarray:
    """Return the fold in each of `row_indices`. The other rows may hold anything."""
    texts, text_indices = factorize_cells(table.get_column(column_index))
    text_indices = text_indices[row_indices]
    folds = np.array([_parse_fold(text) for text in texts], np.int32)[text_indices]
    if folds.min() == _INVALID_FOLD:
        position = folds.argmin()
        text = texts[text_indices[position]]
        content = f"contains {text!r}" if text else "is empty"
        raise InputError(
            f"column {table.column_names[column_index]!r} {content} in row "
            f"{table.get_row_number(row_indices[position])}. Use the number of the row's test "
            f"fold, or {NEVER_TESTED} for a row that is never tested."
        )
    return folds


def _parse_fold(text: str) -> int:
    try:
        fold = float(text)
    except ValueError:
        return _FOLD_BY_WORD.get(text.casefold(), _INVALID_FOLD)
    return int(fold) if fold.is_integer() and NEVER_TESTED <= fold <= _MAX_FOLD else _INVALID_FOLD


def _is_row_number_column(table: RawTable, column_index: int, values: np.ndarray) -> bool:
    """Return whether `values` identify the rows. As the only column, they mean leave-one-out."""
    has_other_columns = len(table.column_names) > 1
    has_identifier_name = is_identifier_name(table.column_names[column_index])
    return (has_other_columns or has_identifier_name) and len(np.unique(values)) == len(values)


def _check_row_order(column_name: str, row_numbers: np.ndarray, dataset: Dataset) -> None:
    offsets = row_numbers - dataset.source_row_indices
    if np.ptp(offsets) or offsets[0] not in (0, 1):
        raise InputError(
            f"column {column_name!r} has a different value in every row, but does not number the "
            f"rows in order. Sort the table into the row order of {dataset.name}, and remove that "
            "column."
        )


def _check_splits(column_name: str, assignment: FoldAssignment, dataset: Dataset) -> None:
    fold_count = len(assignment.fold_values)
    if not 1 <= fold_count <= MAX_SPLIT_COUNT:
        raise InputError(
            f"column {column_name!r} has {fold_count:,} test folds, but from 1 to "
            f"{MAX_SPLIT_COUNT:,} are required."
        )
    for fold in assignment.fold_values:
        training_labels = dataset.labels[assignment.test_folds != fold]
        if np.count_nonzero(np.bincount(training_labels)) < 2:
            raise InputError(
                f"fold {fold} of column {column_name!r} leaves fewer than 2 classes to train on. "
                f"Assign some rows to other folds, or to {NEVER_TESTED} to never test them."
            )
