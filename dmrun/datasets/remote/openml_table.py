"""The column roles and the official splits that an OpenML task gives to its table."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.column_roles import is_column_option_disabled
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.readers.arrow import read_parquet
from dmrun.datasets.remote.openml_task import OpenMLTask
from dmrun.datasets.remote.session import get_download_session
from dmrun.datasets.splitting.fold_table import FoldAssignment
from dmrun.datasets.table import RawTable
from dmrun.utils.errors import format_list
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option


def uses_official_splits(column_options: ColumnOptions) -> bool:
    """Return whether `column_options` neither defines test rows nor sets ``split="none"``."""
    time = column_options.time
    has_time = time is not None and not (isinstance(time, str) and time.lower() == "none")
    other_options = (column_options.split, column_options.test, column_options.splitter)
    return not has_time and all(value is None for value in other_options)


def apply_task_roles(
    task: OpenMLTask, table: RawTable, column_options: ColumnOptions
) -> ColumnOptions:
    """Add a task's target and excluded attributes to the user's options.

    Parameters
    ----------
    task : OpenMLTask
    table : RawTable
        The task's data, to which the notices are appended.
    column_options : ColumnOptions
        Its ``target``, ``keep`` and ``category`` take precedence over the task.

    Returns
    -------
    ColumnOptions
    """
    target = task.target if column_options.target is None else column_options.target
    used_keys = (target, *column_options.keep, *column_options.category)
    used_indices = {table.get_column_index(key) for key in used_keys}
    ignored_names = [
        name
        for name in _list_excluded_names(task, table)
        if table.get_column_index(name) not in used_indices
    ]
    table.notices.append(task.build_credit_notice())
    if ignored_names:
        message = (
            f"excluded {format_list(map(repr, ignored_names))}: ignored by OpenML; use "
            f"{format_option('keep')} to include a column"
        )
        table.notices.append(
            Notice.info(NoticeCode.COLUMNS_EXCLUDED, message, column_names=ignored_names)
        )
    split = column_options.split
    return replace(
        column_options,
        target=target,
        ignore=(*column_options.ignore, *ignored_names),
        split=None if is_column_option_disabled(split, table) else split,
    )


def apply_task_splits(
    task: OpenMLTask, table: RawTable, column_options: ColumnOptions
) -> ColumnOptions:
    """Set ``splitter`` to the splits of all the repeats of `task`, whose data is `table`."""
    fold_table = read_parquet(get_download_session().fetch_splits(task))
    if fold_table.row_count != table.row_count:
        raise InputError(
            f"the task's splits have {fold_table.row_count:,} rows, but its data has "
            f"{table.row_count:,}. Use {format_option('split', 'none')}."
        )
    splits = [
        (np.flatnonzero(test_folds != fold), np.flatnonzero(test_folds == fold))
        for test_folds in map(np.asarray, fold_table.columns)
        for fold in FoldAssignment(test_folds).fold_values
    ]
    message = (
        f"the task's official splits replace {format_option('folds')}, unless "
        f"{format_option('split', 'none')} is set"
    )
    table.notices.append(
        Notice.info(NoticeCode.PREDEFINED_SPLITS, message, split_count=len(splits))
    )
    return replace(column_options, splitter=splits)


def _list_excluded_names(task: OpenMLTask, table: RawTable) -> list[str]:
    names = []
    for attribute in task.excluded_attributes:
        # Some descriptions have several quoted names in one element.
        listed_names = [name.strip("\"' ") for name in attribute.split(",")]
        names += [attribute] if table.has_column(attribute) else listed_names
    return list(dict.fromkeys(filter(table.has_column, names)))
