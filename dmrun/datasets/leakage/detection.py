"""The sequence of tests for dependence between rows, and the splits that they leave unused."""

from dataclasses import replace

import numpy as np

from dmrun.datasets.column_roles import is_column_option_disabled, resolve_column_option
from dmrun.datasets.dataset import AlternativeValidation, Dataset
from dmrun.datasets.dataset_builder import ParsedTable
from dmrun.datasets.leakage.drift import apply_detected_times
from dmrun.datasets.leakage.group_detection import DetectedGroups, apply_groups, detect_groups
from dmrun.datasets.leakage.interpolation import find_interpolated_rows, replace_rows_with_weights
from dmrun.datasets.leakage.probe import MAX_PROBE_ROW_COUNT, estimate_loss_increase
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.parsing.identifiers import IdentifierColumn
from dmrun.datasets.splitting.predefined import apply_time_column
from dmrun.datasets.table import RawTable
from dmrun.learning.numerics.sampling import draw_stratified_sample
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

# The alternative estimate repeats a search, so its cost is bounded.
MAX_ALTERNATIVE_ROW_COUNT = 5000


def apply_row_dependence(
    parsed_table: ParsedTable, table: RawTable, column_options: ColumnOptions, *, detect: bool
) -> Dataset:
    """Apply the specified or detected groups and times, which the splits must respect.

    Parameters
    ----------
    parsed_table : ParsedTable
        The output of `parse_table` for `table` and `column_options`.
    table : RawTable
    column_options : ColumnOptions
        An option that is set disables the test that it replaces.
    detect : bool
        Whether to test for interpolated rows, groups and drift.

    Returns
    -------
    Dataset
        Its `alternative_validation` has the original splits if a test changed them, or else
        those of any suspected groups.
    """
    dataset, identifier_columns = parsed_table
    group = column_options.group
    are_groups_ignored = group is not None and is_column_option_disabled(group, table)
    has_predefined_splits = column_options.split is not None or column_options.splitter is not None
    has_interpolated_rows = False
    suspected_groups = None
    if detect and group is None:
        if not has_predefined_splits and (mask := find_interpolated_rows(dataset)).any():
            has_interpolated_rows = True
            dataset, identifier_columns = _exclude_interpolated_rows(parsed_table, mask)
        detected_groups, suspected_groups = detect_groups(dataset, identifier_columns)
        if detected_groups is not None:
            dataset = apply_groups(dataset, detected_groups)

    time_index = resolve_column_option(column_options.time, table)
    if time_index is not None:
        has_explicit_groups = group is not None and not are_groups_ignored
        dataset = apply_time_column(dataset, table.column_names[time_index], has_explicit_groups)
    if not detect or has_predefined_splits or column_options.test is not None:
        return dataset

    disabling_options = []
    if has_interpolated_rows or (group is None and dataset.groups is not None):
        disabling_options.append(format_option("group", "none"))
    if column_options.time is None:
        dataset = apply_detected_times(
            dataset, identifier_columns, are_groups_ignored=are_groups_ignored
        )
        if dataset.times is not None:
            disabling_options.append(format_option("time", "none"))
    if disabling_options:
        option_list = " and ".join(disabling_options)
        description = f"with {option_list}, which ignores the dependence between rows"
        return _attach_alternative(dataset, parsed_table.dataset, description)
    if suspected_groups and dataset.times is None and _has_leakage(dataset, suspected_groups):
        return _attach_suspected_groups(dataset, suspected_groups)
    return dataset


def _exclude_interpolated_rows(parsed_table: ParsedTable, row_mask: np.ndarray) -> ParsedTable:
    identifier_columns = [
        IdentifierColumn(replace(column, values=column.values[~row_mask]), reason)
        for column, reason in parsed_table.identifier_columns
    ]
    dataset = replace_rows_with_weights(parsed_table.dataset, row_mask)
    return ParsedTable(dataset, identifier_columns)


def _attach_suspected_groups(dataset: Dataset, suspected: DetectedGroups) -> Dataset:
    name = suspected.column_name
    if name is None:
        description = "for unseen clusters"
        message = (
            "the rows form tight clusters, and the errors are higher for unseen clusters. If "
            f"each is one subject, specify the subject column with {format_option('group')}"
        )
    else:
        description = f"for unseen values of {name!r}"
        message = (
            f"the errors assume that new rows have values of {name!r} that occur in training. "
            f"They are higher for unseen values; set {format_option('group', name)} for those"
        )
    warning = Notice.warning(NoticeCode.GROUPS_SUSPECTED, message, column_name=name)
    grouped_dataset = apply_groups(dataset, suspected)
    return _attach_alternative(dataset.append_notice(warning), grouped_dataset, description)


def _attach_alternative(dataset: Dataset, alternative: Dataset, description: str) -> Dataset:
    if len(alternative.labels) > MAX_ALTERNATIVE_ROW_COUNT:
        alternative = alternative.draw_stratified_sample(MAX_ALTERNATIVE_ROW_COUNT)
        description += f", on a sample of {len(alternative.labels):,} rows"
    return replace(dataset, alternative_validation=AlternativeValidation(alternative, description))


def _has_leakage(dataset: Dataset, suspected: DetectedGroups) -> bool:
    """Return whether the loss is materially higher for unseen groups of `suspected`."""
    row_indices = draw_stratified_sample(dataset.labels, MAX_PROBE_ROW_COUNT, seed=0)
    group_ranks = np.random.default_rng(0).permutation(suspected.groups.max() + 1)
    partition_mask = group_ranks[suspected.groups[row_indices]] % 2 == 0
    return estimate_loss_increase(dataset.build_subset(row_indices), partition_mask).is_material
