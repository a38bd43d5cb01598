"""Detection of dependence along a time column or the row order, which shuffled folds hide."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.feature_matrix import build_sampled_matrix
from dmrun.datasets.leakage.probe import (
    MAX_PROBE_ROW_COUNT,
    compute_validation_loss,
    estimate_loss_increase,
)
from dmrun.datasets.leakage.residual_drift import compute_drift_p_value
from dmrun.datasets.leakage.serial_dependence import (
    MAX_RESTART_COUNT,
    compute_neighbour_z_score,
    find_sort_keys,
    is_sorted,
    refine_strata,
)
from dmrun.datasets.leakage.time_columns import TimeColumn, find_time_columns
from dmrun.datasets.parsing.identifiers import ExclusionReason, IdentifierColumn
from dmrun.datasets.splitting.predefined import (
    append_missing_time_warning,
    format_forward_validation,
)
from dmrun.learning.model_selection.splits import build_forward_splits
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

# A large dataset is sampled in runs of this many rows, so that neighbours remain neighbours.
SAMPLE_RUN_LENGTH = 100
MIN_NEIGHBOUR_Z_SCORE = 3
# This threshold is lower, because a false positive only widens an interval.
MIN_FEATURE_DRIFT_Z_SCORE = 2
# The z-score divided by the root of the row count, which is at most 1.
STRONG_NEIGHBOUR_EFFECT = 0.6
SHORT_LAG_BLOCK_COUNT = 10
# The degree of the polynomial trend that a measurement can cause in the other features.
TREND_DEGREE = 3
# Without other evidence, the probe must show this z-score and this relative loss increase.
MIN_PROBE_Z_SCORE = 3.5
MIN_PROBE_INCREASE = 0.02
# Up to this row count, the probe has low power, and any significant drift is large.
MAX_PERMUTATION_TEST_ROW_COUNT = 1000
SIGNIFICANCE_LEVEL = 0.003
# A file that is sorted by time is probably a time series, so less evidence is required.
SORTED_SIGNIFICANCE_LEVEL = 0.02
# The time remains a feature if it reduces the loss on later rows to less than this ratio.
MAX_TIME_LOSS_RATIO = 0.8
# A class is sorted if one half of the rows has less than this fraction of its rows.
MIN_CLASS_FRACTION_PER_HALF = 0.1


def apply_detected_times(
    dataset: Dataset, identifier_columns: list[IdentifierColumn], *, are_groups_ignored: bool
) -> Dataset:
    """Configure forward validation, if the rows are dependent along a time column or their order.

    Parameters
    ----------
    dataset : Dataset
        A dataset without times or predefined splits.
    identifier_columns : list of IdentifierColumn
        The excluded identifiers. A row number gives the original order of shuffled rows.
    are_groups_ignored : bool
        Whether the user disabled grouping. Only dates and times are then tested, because the
        row order or a sorted code would reveal the same groups.

    Returns
    -------
    Dataset
        A copy with `times`, or `dataset` if no dependence is detected. A time column is dropped
        from the features, unless it is the only one or reduces the loss on later rows.
    """
    for time_column in find_time_columns(dataset):
        is_tested = not (are_groups_ignored and time_column.can_be_measurement)
        if is_tested and _has_drift(dataset, time_column):
            return _apply_time_feature(dataset, time_column.feature_index)
    if are_groups_ignored:
        return dataset

    row_orders: list[tuple[str | None, np.ndarray]] = [(None, np.arange(len(dataset.labels)))]
    row_orders += [
        (column.feature.name, np.argsort(column.values, kind="stable"))
        for column, reason in identifier_columns
        if reason is ExclusionReason.ROW_NUMBER and not is_sorted(np.diff(column.values))
    ]
    for column_name, row_order in row_orders:
        times = _detect_serial_times(dataset, row_order)
        if times is not None:
            evidence = "rows resemble their neighbours"
            return _set_times(dataset, times, column_name, evidence)
    return dataset


def flag_feature_drift(dataset: Dataset) -> Dataset:
    """Return `dataset`, which has `times`, with `has_feature_drift` set."""
    assert dataset.times is not None
    sample = _sample_independent_runs(dataset, _sort_by_time(dataset.times))
    z_score = _compute_feature_z_score(sample)
    return replace(dataset, has_feature_drift=z_score >= MIN_FEATURE_DRIFT_Z_SCORE)


def _sort_by_time(times: np.ndarray) -> np.ndarray:
    """Return the indices of the non-missing `times`, in ascending order of time."""
    # Break ties at random, because rows with the same time can be sorted by another column.
    tie_breakers = np.random.default_rng(0).random(len(times))
    return np.lexsort((tie_breakers, times))[: (~np.isnan(times)).sum()]


def _set_times(
    dataset: Dataset, times: np.ndarray, column_name: str | None, evidence: str
) -> Dataset:
    warning = Notice.warning(
        NoticeCode.DRIFT_DETECTED,
        f"{evidence}, which shuffled folds would hide, so "
        f"{format_forward_validation(column_name)}. Set {format_option('time', 'none')} to shuffle",
        column_name=column_name,
    )
    return append_missing_time_warning(replace(dataset, times=times).append_notice(warning))


def _apply_time_feature(dataset: Dataset, feature_index: int) -> Dataset:
    name = dataset.features[feature_index].name
    dataset = _set_times(dataset, dataset.values[:, feature_index].copy(), name, "detected drift")
    if len(dataset.features) == 1 or _is_time_predictive(dataset, feature_index):
        return dataset
    layout = dataset.source_layout
    layout = layout._replace(split_column_indices=(layout.feature_indices[feature_index],))
    return replace(dataset, source_layout=layout).drop_feature(feature_index)


def _is_time_predictive(dataset: Dataset, feature_index: int) -> bool:
    """Return whether the feature `feature_index` reduces the loss of forward validation.

    Test times lie outside the training range, so the time usually increases the loss. It reduces
    the loss if the class of the latest training rows persists.
    """
    sample = dataset.draw_stratified_sample(MAX_PROBE_ROW_COUNT)
    assert sample.times is not None
    if not build_forward_splits(sample.times, sample.groups, 1):
        return False
    loss_without_time = compute_validation_loss(sample.drop_feature(feature_index))
    return compute_validation_loss(sample) < MAX_TIME_LOSS_RATIO * loss_without_time


def _sample_runs(row_indices: np.ndarray) -> np.ndarray:
    """Return up to `MAX_PROBE_ROW_COUNT` of `row_indices`, in evenly spaced runs."""
    if len(row_indices) <= MAX_PROBE_ROW_COUNT:
        return row_indices
    run_count = MAX_PROBE_ROW_COUNT // SAMPLE_RUN_LENGTH
    run_starts = np.linspace(0, len(row_indices) - SAMPLE_RUN_LENGTH, run_count).astype(int)
    return row_indices[(run_starts[:, None] + np.arange(SAMPLE_RUN_LENGTH)).ravel()]


def _sample_independent_runs(dataset: Dataset, row_order: np.ndarray) -> Dataset:
    """Return runs of the rows in `row_order`, with at most one row of each group."""
    return dataset.build_subset(_sample_runs(_select_first_of_each_group(dataset, row_order)))


def _select_first_of_each_group(dataset: Dataset, row_indices: np.ndarray) -> np.ndarray:
    """Filter `row_indices`, since the folds already allow for the dependence within a group."""
    if dataset.groups is None:
        return row_indices
    return row_indices[np.sort(np.unique(dataset.groups[row_indices], return_index=True)[1])]


def _has_drift(dataset: Dataset, time_column: TimeColumn) -> bool:
    feature_index = time_column.feature_index
    time_order = _sort_by_time(dataset.values[:, feature_index])
    sample = dataset.build_subset(_sample_runs(time_order))
    times = sample.values[:, feature_index]
    splits = build_forward_splits(times, sample.groups, 1)
    if not splits or len(sample.class_names) < 2:
        return False
    earlier_mask = times < times[splits[0].test_indices].min()
    if time_column.can_be_measurement:
        return _has_drift_along_measurement(sample, time_column, earlier_mask)
    return _has_drift_along_time(sample, time_column, earlier_mask)


def _has_drift_along_time(
    sample: Dataset, time_column: TimeColumn, earlier_mask: np.ndarray
) -> bool:
    """Test a column that is certainly a time, so that any effect of it is drift."""
    is_small = len(sample.labels) <= MAX_PERMUTATION_TEST_ROW_COUNT
    if is_small and _has_residual_drift(sample, time_column):
        return True
    increase = estimate_loss_increase(sample, earlier_mask, time_column.feature_index)
    if increase.mean >= max(MIN_PROBE_INCREASE, MIN_PROBE_Z_SCORE * increase.standard_error):
        return True
    has_other_features = len(sample.features) > 1
    return (
        has_other_features and increase.is_material and _has_similar_neighbours(sample, time_column)
    )


def _has_drift_along_measurement(
    sample: Dataset, time_column: TimeColumn, earlier_mask: np.ndarray
) -> bool:
    """Test a column that can be a measurement, by evidence that its main effect cannot explain."""
    if len(sample.features) == 1:
        return False
    # The probe fits four forests, so it runs only if the result depends on it.
    estimate_increase = cache(
        partial(estimate_loss_increase, sample, earlier_mask, time_column.feature_index)
    )
    if not (time_column.is_sorted or estimate_increase().can_be_material):
        return False
    return _has_residual_drift(sample, time_column) or (
        _has_similar_neighbours(sample, time_column) and estimate_increase().is_material
    )


def _has_residual_drift(sample: Dataset, time_column: TimeColumn) -> bool:
    p_value = compute_drift_p_value(
        sample, time_column.feature_index, can_be_measurement=time_column.can_be_measurement
    )
    return p_value <= (SORTED_SIGNIFICANCE_LEVEL if time_column.is_sorted else SIGNIFICANCE_LEVEL)


def _has_similar_neighbours(sample: Dataset, time_column: TimeColumn) -> bool:
    """Test the other features of `sample`, whose rows are sorted by `time_column`."""
    sample = sample.take_rows(_select_first_of_each_group(sample, np.arange(len(sample.labels))))
    return _compute_feature_z_score(sample, time_column) >= MIN_NEIGHBOUR_Z_SCORE


def _compute_feature_z_score(sample: Dataset, time_column: TimeColumn | None = None) -> float:
    """Return `compute_neighbour_z_score` of the features of `sample`, except `time_column`."""
    X, _ = build_sampled_matrix(sample, time_column.feature_index if time_column else None)
    if time_column and time_column.can_be_measurement:
        basis = np.vander(np.linspace(-1, 1, len(X)), TREND_DEGREE + 1)
        for label in np.unique(sample.labels):
            mask = sample.labels == label
            X[mask] -= basis[mask] @ np.linalg.lstsq(basis[mask], X[mask])[0]
    return compute_neighbour_z_score(X, sample.labels)


def _detect_serial_times(dataset: Dataset, row_order: np.ndarray) -> np.ndarray | None:
    """Return a time for each row, if the rows are dependent along `row_order`.

    Rows that are sorted by a feature or by class also resemble their neighbours. So only rows that
    tie on the sort keys and on the class are compared, and each stratum is split separately.
    """
    sample = _sample_independent_runs(dataset, row_order)
    key_indices, sample_strata = find_sort_keys(sample, sample.labels)
    X, _ = build_sampled_matrix(sample)
    z_score = compute_neighbour_z_score(X, sample_strata)
    if z_score < MIN_NEIGHBOUR_Z_SCORE:
        return None
    # If the features depend on the order, it can be that of an unknown function of them. Holding
    # out one half would then require extrapolation, so only dependence at short lags is tested.
    is_covariate_shift = compute_neighbour_z_score(X, 0 * sample_strata) >= MIN_NEIGHBOUR_Z_SCORE
    block_count = SHORT_LAG_BLOCK_COUNT if is_covariate_shift else 2
    block_ids = (_compute_relative_positions(sample_strata) * block_count).astype(int)
    increase = estimate_loss_increase(sample, block_ids % 2 == 0)
    if not increase.can_be_material:
        return None
    # On few rows the probe has low power, but dependent features and dependent labels imply a leak.
    is_strong = z_score >= STRONG_NEIGHBOUR_EFFECT * len(X) ** 0.5
    if not increase.is_material and not (is_strong and _has_label_runs(sample, key_indices)):
        return None

    labels = dataset.labels[row_order]
    key_values = dataset.values[:, key_indices][row_order]
    positions = _compute_relative_positions(refine_strata(np.zeros_like(labels), key_values))
    if _is_sorted_by_class(labels, positions):
        positions = _compute_relative_positions(refine_strata(labels, key_values))
    times = np.empty(len(labels))
    times[row_order] = positions
    return times if build_forward_splits(times, dataset.groups, 1) else None


def _has_label_runs(sample: Dataset, key_indices: list[int]) -> bool:
    """Return whether adjacent labels agree more than chance, but are not sorted by class."""
    labels = sample.labels
    run_count = np.count_nonzero(np.diff(labels)) + 1
    if run_count <= MAX_RESTART_COUNT * len(sample.class_names):
        return False
    strata = refine_strata(np.zeros_like(labels), sample.values[:, key_indices])
    indicators = np.eye(len(sample.class_names))[labels]
    return compute_neighbour_z_score(indicators, strata) >= MIN_NEIGHBOUR_Z_SCORE


def _compute_relative_positions(strata: np.ndarray) -> np.ndarray:
    """Return the position of each row among those with the same one of `strata`, from 0 to 1."""
    row_order = np.argsort(strata, kind="stable")
    sorted_strata = strata[row_order]
    ranks = np.empty(len(strata))
    ranks[row_order] = np.arange(len(strata)) - np.searchsorted(sorted_strata, sorted_strata)
    return (ranks + 0.5) / np.bincount(strata)[strata]


def _is_sorted_by_class(labels: np.ndarray, positions: np.ndarray) -> bool:
    """Return whether a third of the classes are almost absent from one half of `positions`."""
    earlier_fractions = np.bincount(labels, positions < 0.5) / np.bincount(labels)
    is_sorted_class = np.abs(earlier_fractions - 0.5) > 0.5 - MIN_CLASS_FRACTION_PER_HALF
    return bool(is_sorted_class.mean() >= 1 / 3)
