"""Resolution of the column names and positions in `ColumnOptions` to column indices."""

from typing import NamedTuple

from dmrun.datasets.option_types import ColumnKey, ColumnOptions
from dmrun.datasets.parsing.target import TargetSelection, select_target_column
from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option


class ColumnRoles(NamedTuple):
    """The zero-based indices of the columns that have a role.

    Attributes
    ----------
    target_index : int
        The target column.
    target_selection : TargetSelection
        How the target column was selected.
    ignored_indices, categorical_indices : set of int
        The columns of the options ``ignore`` and ``category``.
    included_indices : set of int
        The columns of ``keep`` and ``category``, which are not excluded as identifiers.
    group_index, time_index, split_index : int or None
        The columns of the options ``group``, ``time`` and ``split``.
    splitting_indices : set of int
        Those of `group_index`, `time_index` and `split_index` that are set.
    """

    target_index: int
    target_selection: TargetSelection
    ignored_indices: set[int]
    categorical_indices: set[int]
    included_indices: set[int]
    group_index: int | None
    time_index: int | None
    split_index: int | None
    splitting_indices: set[int]


def resolve_column_roles(table: RawTable, column_options: ColumnOptions) -> ColumnRoles:
    """Look up the columns of `column_options` in `table`, and select the target column."""
    ignored_indices = {table.get_column_index(key) for key in column_options.ignore}
    categorical_indices = {table.get_column_index(key) for key in column_options.category}
    included_indices = {table.get_column_index(key) for key in column_options.keep}
    group_index = resolve_column_option(column_options.group, table)
    time_index = resolve_column_option(column_options.time, table)
    split_index = resolve_column_option(column_options.split, table)
    splitting_indices = {
        index for index in (group_index, time_index, split_index) if index is not None
    }
    excluded_indices = ignored_indices | splitting_indices
    target_index, target_selection = select_target_column(
        table, column_options.target, excluded_indices
    )
    if target_index in excluded_indices:
        option_name_by_index = {split_index: "split", time_index: "time", group_index: "group"}
        option_name = option_name_by_index.get(target_index, "ignore")
        raise InputError(
            f"the target column {table.column_names[target_index]!r} cannot also be used for "
            f"{format_option(option_name)}."
        )
    return ColumnRoles(
        target_index=target_index,
        target_selection=target_selection,
        ignored_indices=ignored_indices,
        categorical_indices=categorical_indices,
        included_indices=categorical_indices | included_indices,
        group_index=group_index,
        time_index=time_index,
        split_index=split_index,
        splitting_indices=splitting_indices,
    )


def is_column_option_disabled(key: ColumnKey, table: RawTable) -> bool:
    """Return whether `key` is ``"none"``, and `table` has no column of that name."""
    return isinstance(key, str) and key.lower() == "none" and key not in table.column_names


def resolve_column_option(key: ColumnKey | None, table: RawTable) -> int | None:
    """Return the index of the column `key` in `table`, or None if `key` is unset or disabled."""
    if key is None or is_column_option_disabled(key, table):
        return None
    return table.get_column_index(key)
