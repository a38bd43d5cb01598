"""Selection of the calendar features that a dataset's classes depend on."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from dmrun.datasets.calendar_cycles import (
    LEVELS_BY_CYCLE,
    build_calendar_feature,
    compute_calendar_codes,
    compute_steps,
    convert_to_local_times,
)
from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import build_sampled_matrix
from dmrun.datasets.parsing.numeric_dates import find_numeric_date_notation
from dmrun.datasets.parsing.type_inference import parse_column
from dmrun.datasets.periodicity import (
    compute_class_residuals,
    compute_periodicity_p_value,
    encode_phases,
)
from dmrun.datasets.table import ColumnPosition, ParsedColumn, RawTable, compute_row_numbers
from dmrun.learning.model_selection.labelled_data import LabelledData
from dmrun.learning.preprocessing.feature_table import Feature, FeatureTable
from dmrun.utils.errors import format_list
from dmrun.utils.notices import Notice, NoticeCode

# The test uses the labels of all training rows. At this level, it rarely passes by chance, so it
# adds no measurable optimism to cross-validation.
SIGNIFICANCE_LEVEL = 0.002
MAX_SAMPLE_ROW_COUNT = 10_000
MAX_COLUMN_COUNT = 200
# The number of encoded columns whose effect is tested for a dependence on the phase.
MAX_INTERACTION_COUNT = 20

LabelledDataT = TypeVar("LabelledDataT", bound=LabelledData)


def add_calendar_features(dataset: Dataset, table: RawTable, time_option: object) -> Dataset:
    """Add the hour, weekday or month of each date column, if the classes depend on it.

    Parameters
    ----------
    dataset : Dataset
        A dataset whose groups and times are set. Any `test_data` must be rows of `table`.
    table : RawTable
        The source table, which also has any time column that is not a feature.
    time_option : object
        The option ``time``. New rows lack times that were passed as a separate array.

    Returns
    -------
    Dataset
        `dataset`, or a copy with the features in the order of their source columns.
    """
    columns = _find_date_columns(dataset, table, not isinstance(time_option, ColumnPosition))
    if not columns:
        return dataset
    row_indices = np.arange(len(dataset.labels))
    if len(row_indices) > MAX_SAMPLE_ROW_COUNT:
        row_indices = np.random.default_rng(0).choice(row_indices, MAX_SAMPLE_ROW_COUNT, False)
    sample = FeatureTable(dataset.values[row_indices], dataset.features)
    X = build_sampled_matrix(sample)[0][:, :MAX_COLUMN_COUNT]
    residuals = compute_class_residuals(X, dataset.labels[row_indices])

    feature_names = []
    for column_index, column in columns.items():
        local_times = convert_to_local_times(column.values[row_indices], column.feature)
        for cycle in _select_cycles(local_times, X, residuals, SIGNIFICANCE_LEVEL / len(columns)):
            feature = build_calendar_feature(column.feature, cycle)
            source = parse_column(table, column_index, column.feature)
            codes = compute_calendar_codes(source.values, column.feature, cycle)
            dataset = _insert_feature(dataset, feature, column_index, codes)
            feature_names.append(feature.name)
    if not feature_names:
        return dataset
    message = f"added {format_list(map(repr, feature_names))}, on which the classes depend"
    notice = Notice.info(NoticeCode.CALENDAR_FEATURES, message, feature_names=feature_names)
    return dataset.append_notice(notice)


def _find_date_columns(
    dataset: Dataset, table: RawTable, is_time_in_table: bool
) -> dict[int, ParsedColumn]:
    """Return the columns that are or can be dates, for the rows of `dataset`, by their index."""
    layout = dataset.source_layout
    if layout.is_sparse:
        return {}
    columns = {
        column_index: ParsedColumn(feature, values)
        for column_index, feature, values in zip(
            layout.feature_indices, dataset.features, dataset.values.T
        )
        if not feature.has_levels
    }
    if dataset.times is not None and is_time_in_table:
        for index in set(layout.split_column_indices[:1]) - {*columns, *table.pandas_index_columns}:
            column = parse_column(replace(table, is_typed=False), index)
            columns[index] = replace(column, values=column.values[dataset.source_row_indices])

    date_columns = {}
    for column_index, column in sorted(columns.items()):
        column_format = column.feature.column_format
        if column.feature.kind == "date":
            date_columns[column_index] = column
        elif notation := find_numeric_date_notation(column.values, column_format):
            # These numbers need not be times, but only times have the calendar's cycles.
            column_format = column_format._replace(date_notation=notation)
            feature = replace(column.feature, column_format=column_format)
            date_columns[column_index] = replace(column, feature=feature)
    return date_columns


def _select_cycles(
    local_times: np.ndarray, X: np.ndarray, residuals: np.ndarray, significance_level: float
) -> list[str]:
    """Return the cycles that affect `residuals`, alone or with a column of `X` or another cycle."""
    present_mask = ~np.isnat(local_times)
    residuals = residuals[present_mask]
    steps_by_cycle = {
        cycle: compute_steps(local_times[present_mask], cycle) for cycle in LEVELS_BY_CYCLE
    }
    cycles = []
    for cycle, steps in steps_by_cycle.items():
        phase_count = len(LEVELS_BY_CYCLE[cycle])
        if len(np.unique(steps % phase_count)) < 2:
            continue
        other_phases = [
            encode_phases(other_steps, len(LEVELS_BY_CYCLE[other_cycle]))
            for other_cycle, other_steps in steps_by_cycle.items()
            if other_cycle != cycle
        ]
        modifiers = np.hstack([X[present_mask, :MAX_INTERACTION_COUNT], *other_phases])
        modifiers -= modifiers.mean(axis=0)
        interactions = (residuals[:, :, None] * modifiers[:, None]).reshape(len(steps), -1)
        if any(
            compute_periodicity_p_value(steps, phase_count, responses) <= significance_level / 2
            for responses in (residuals, interactions)
        ):
            cycles.append(cycle)
    return cycles


def _insert_feature(
    dataset: Dataset, feature: Feature, column_index: int, codes: np.ndarray
) -> Dataset:
    """Insert `feature`, whose `codes` are for all rows of the source table, in every partition."""
    layout = dataset.source_layout
    position = int(np.searchsorted(layout.feature_indices, column_index, "right"))

    def insert_column(data: LabelledDataT, row_indices: np.ndarray) -> LabelledDataT:
        values = np.insert(data.values, position, codes[row_indices], axis=1)
        features = (*data.features[:position], feature, *data.features[position:])
        return replace(data, values=values, features=features)

    test_data = dataset.test_data
    if test_data is not None:
        assert test_data.test_row_numbers is not None
        row_numbers = compute_row_numbers(np.arange(len(codes)), layout.empty_row_offsets)
        test_data = insert_column(test_data, row_numbers.searchsorted(test_data.test_row_numbers))
    alternative = dataset.alternative_validation
    if alternative is not None:
        alternative_dataset = _insert_feature(alternative.dataset, feature, column_index, codes)
        alternative = alternative._replace(dataset=alternative_dataset)
    feature_indices = tuple(sorted((*layout.feature_indices, column_index)))
    return replace(
        insert_column(dataset, dataset.source_row_indices),
        source_layout=layout._replace(feature_indices=feature_indices),
        test_data=test_data,
        alternative_validation=alternative,
    )
