"""The groups of a separate test table, which can overlap those of the training table."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.column_roles import resolve_column_option
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.dataset_builder import parse_group_column
from dmrun.datasets.option_types import ColumnKey
from dmrun.datasets.parsing.categories import parse_categorical_column
from dmrun.datasets.splitting.predefined import GROUPS_SPAN_SPLITS_NOTICE
from dmrun.datasets.table import RawTable
from dmrun.utils.notices import NoticeCode


def apply_test_groups(
    dataset: Dataset, training_table: RawTable, test_table: RawTable, group: ColumnKey | None
) -> Dataset:
    """Group the test rows, and warn if they have groups of the training rows.

    Parameters
    ----------
    dataset : Dataset
        The training rows, with `test_data`.
    training_table, test_table : RawTable
        The source tables.
    group : column key or None
        The user's group column. Detected groups are compared, but do not group the test rows.

    Returns
    -------
    Dataset
        Unchanged, unless `test_table` has the group column.
    """
    name = _get_group_column_name(dataset, training_table, group)
    if name is None or not test_table.has_header or name not in test_table.column_names:
        return dataset
    assert dataset.test_data is not None
    if group is not None and len(dataset.test_data.labels) == test_table.row_count:
        row_indices = np.arange(test_table.row_count)
        groups = parse_group_column(test_table, test_table.get_column_index(name), row_indices)
        dataset = replace(dataset, test_data=replace(dataset.test_data, groups=groups))
    if _get_levels(test_table, name) & _get_levels(training_table, name):
        return dataset.append_notice(GROUPS_SPAN_SPLITS_NOTICE)
    return dataset


def _get_group_column_name(
    dataset: Dataset, table: RawTable, group: ColumnKey | None
) -> str | None:
    """Return the column of `table` that defines the explicit or detected groups of `dataset`."""
    group_index = resolve_column_option(group, table)
    if group_index is not None:
        return table.column_names[group_index]
    notices = (notice for notice in dataset.notices if notice.code is NoticeCode.GROUPS_DETECTED)
    return next((notice.params["column_name"] for notice in notices), None)


def _get_levels(table: RawTable, column_name: str) -> set[str]:
    return set(parse_categorical_column(table, table.get_column_index(column_name)).feature.levels)
