"""Checks for properties of a dataset that make an error estimate unreliable."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.duplicates import MIN_DUPLICATE_FRACTION, find_duplicate_groups
from dmrun.datasets.leakage.row_hashing import compute_row_hashes
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.model_selection.evaluation import STRONG_IMBALANCE_FRACTION
from dmrun.learning.numerics.column_blocks import iterate_column_blocks
from dmrun.learning.numerics.sampling import draw_stratified_sample
from dmrun.learning.options import DEFAULT_FOLD_COUNT, EvaluationOptions
from dmrun.utils.errors import format_list
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress

MAX_SAMPLE_ROW_COUNT = 3000

# An extreme outlier is farther from its column's median than this multiple of the trimmed range.
OUTLIER_RANGE_FACTOR = 100
# The trimmed range omits one in this many values at each end, plus MIN_TRIMMED_VALUE_COUNT.
TRIM_DIVISOR = 50
MIN_TRIMMED_VALUE_COUNT = 2
MAX_LISTED_OUTLIER_COUNT = 3

MAX_LEAKAGE_SAMPLE_ROW_COUNT = 5000
# With fewer expected label changes between consecutive rows, the leakage test has no power.
MIN_EXPECTED_CHANGE_COUNT = 10
MAX_LEAKAGE_CHANGE_FRACTION = 0.05
LEAKAGE_ROWS_PER_LEVEL_THRESHOLD = 5
# A feature's missingness leaks a class if it selects this fraction of the class and almost no
# other row, which has at most this log probability by chance.
MIN_LEAKED_CLASS_FRACTION = 0.2
MAX_LEAKED_CLASS_IMPURITY = 0.03
MAX_LEAKAGE_LOG_PROBABILITY = -14

# The notices of a dataset which say that its splits may not represent new rows.
UNRELIABLE_SPLIT_CODES = (
    NoticeCode.GROUPS_NOT_HELD_OUT,
    NoticeCode.GROUPS_SPAN_SPLITS,
    NoticeCode.GROUPS_SUSPECTED,
)
# Those which say that dependence between rows changed its splits.
DETECTED_DEPENDENCE_CODES = (
    NoticeCode.GROUPS_DETECTED,
    NoticeCode.DRIFT_DETECTED,
    NoticeCode.INTERPOLATED_ROWS_EXCLUDED,
)


class Outlier(NamedTuple):
    """An extreme `value` of the feature `feature_name`, at the one-based `row_number`."""

    row_number: int
    feature_name: str
    value: float


def report_data_warnings(
    dataset: Dataset, options: EvaluationOptions, progress: Progress
) -> list[Notice]:
    """Report the notices of `collect_data_warnings` to `progress`, and return them."""
    notices = collect_data_warnings(dataset, options)
    for notice in notices:
        progress.report_notice(notice.add_source(dataset.name))
    return notices


def collect_data_warnings(dataset: Dataset, options: EvaluationOptions) -> list[Notice]:
    """Check a dataset for conditions that affect the reliability of an error estimate.

    Parameters
    ----------
    dataset : Dataset
        The dataset to check.
    options : EvaluationOptions
        The folds and the metric of the evaluation.

    Returns
    -------
    list of Notice
        At most one notice for each check.
    """
    notices = (
        _check_fold_count(dataset, options),
        _check_target_leakage(dataset),
        _check_outliers(dataset),
        _check_test_duplicates(dataset),
        _check_class_imbalance(dataset, options),
    )
    return [notice for notice in notices if notice is not None]


def find_target_leakage_features(dataset: Dataset) -> list[str]:
    """Find the features that determine the target almost exactly.

    When the rows are sorted by such a feature, the label changes between consecutive rows barely
    more often than the minimum of ``n_classes - 1`` times.

    Parameters
    ----------
    dataset : Dataset
        The dataset to check.

    Returns
    -------
    list of str
        The feature names.
    """
    sample_indices = draw_stratified_sample(dataset.labels, MAX_LEAKAGE_SAMPLE_ROW_COUNT, seed=0)
    row_indices = np.random.default_rng(0).permutation(sample_indices)
    row_count = len(row_indices)
    labels = dataset.labels[row_indices]
    class_counts = np.bincount(labels)
    expected_change_count = row_count - class_counts @ class_counts / row_count
    if expected_change_count < MIN_EXPECTED_CHANGE_COUNT:
        return []

    level_count_threshold = row_count / LEAKAGE_ROWS_PER_LEVEL_THRESHOLD
    feature_names = []
    for feature, column in zip(dataset.features, dataset.values[row_indices].T):
        if feature.has_levels and len(feature.levels) >= level_count_threshold:
            # Level codes follow row order, so a file sorted by class would be a false positive.
            continue
        order = np.argsort(column, kind="stable")
        change_mask = np.diff(labels[order]) != 0
        if feature.has_levels:
            # Levels are unordered, so count only changes within a level. NaN is one more level.
            change_mask &= np.diff(np.nan_to_num(column[order], nan=-1)) == 0
        excess_change_count = change_mask.sum() - (len(class_counts) - 1)
        if excess_change_count <= MAX_LEAKAGE_CHANGE_FRACTION * expected_change_count:
            feature_names.append(feature.source_name)
    return list(dict.fromkeys(feature_names))


def find_class_specific_features(dataset: Dataset) -> dict[str, str]:
    """Find the features that are present, or else missing, only in the rows of one class.

    Parameters
    ----------
    dataset : Dataset
        The dataset to check.

    Returns
    -------
    dict of str to str
        The name of the class, by the name of the feature.
    """
    missing_masks = np.isnan(dataset.values).T
    class_counts = np.bincount(dataset.labels)
    class_by_feature = {}
    for feature_index in np.flatnonzero(missing_masks.any(axis=1)):
        missing_counts = np.bincount(dataset.labels, missing_masks[feature_index])
        for counts in (class_counts - missing_counts, missing_counts):
            label = counts.argmax()
            class_prior = class_counts[label] / class_counts.sum()
            max_impurity = MAX_LEAKED_CLASS_IMPURITY * (1 - class_prior)
            if (
                counts[label] >= MIN_LEAKED_CLASS_FRACTION * class_counts[label]
                and counts[label] >= (1 - max_impurity) * counts.sum()
                and counts[label] * np.log(class_prior) <= MAX_LEAKAGE_LOG_PROBABILITY
            ):
                column_name = dataset.features[feature_index].source_name
                class_by_feature[column_name] = dataset.class_names[label]
    return class_by_feature


def _check_fold_count(dataset: Dataset, options: EvaluationOptions) -> Notice | None:
    fold_count = options.get_fold_count(*dataset.values.shape)
    if options.folds is not None or fold_count == DEFAULT_FOLD_COUNT or dataset.predefined_splits:
        return None
    return Notice.info(
        NoticeCode.FOLD_COUNT_REDUCED,
        f"using {fold_count} folds because the dataset is large; set "
        f"{format_option('folds', DEFAULT_FOLD_COUNT)} for more",
        fold_count=fold_count,
    )


def _check_target_leakage(dataset: Dataset) -> Notice | None:
    feature_names = find_target_leakage_features(dataset)
    findings = []
    if feature_names:
        name_list = format_list(map(repr, feature_names))
        findings.append(f"{name_list} predicts the target almost perfectly")
    for feature_name, class_name in find_class_specific_features(dataset).items():
        if feature_name not in feature_names:
            feature_names.append(feature_name)
            findings.append(f"whether {feature_name!r} is missing reveals the class {class_name!r}")
    if not feature_names:
        return None
    return Notice.warning(
        NoticeCode.TARGET_LEAKAGE,
        f"possible target leakage: {format_list(findings)}. If it is unavailable at prediction "
        f"time, exclude it with {format_option('ignore')}",
        feature_names=feature_names,
    )


def _check_outliers(dataset: Dataset) -> Notice | None:
    outliers = list(_iterate_extreme_outliers(dataset))
    if not outliers:
        return None
    descriptions = [
        f"row {outlier.row_number} of {outlier.feature_name!r} ({outlier.value:.12g})"
        for outlier in outliers
    ]
    return Notice.warning(
        NoticeCode.EXTREME_OUTLIERS,
        f"check these extreme outliers: {format_list(descriptions, MAX_LISTED_OUTLIER_COUNT)}",
        feature_names=[outlier.feature_name for outlier in outliers],
        row_numbers=[outlier.row_number for outlier in outliers],
        values=[outlier.value for outlier in outliers],
    )


def _iterate_extreme_outliers(dataset: Dataset) -> Iterator[Outlier]:
    """Yield the most extreme outlier of each numeric or date feature that has one."""
    numeric_indices = np.flatnonzero([not feature.has_levels for feature in dataset.features])
    row_count = len(dataset.labels)
    sample_indices = np.arange(0, row_count, row_count // MAX_SAMPLE_ROW_COUNT + 1)
    # Each row of `block` is one feature.
    for block_slice, block in iterate_column_blocks(dataset.values, numeric_indices):
        sorted_sample = np.sort(block[:, sample_indices], axis=1)
        value_counts = (~np.isnan(sorted_sample)).sum(axis=1)
        median_ranks = value_counts // 2
        trimmed_counts = value_counts // TRIM_DIVISOR + MIN_TRIMMED_VALUE_COUNT
        low_ranks = np.minimum(trimmed_counts, median_ranks)
        ranks = [low_ranks, median_ranks, value_counts - 1 - low_ranks]
        low, median, high = sorted_sample[np.arange(len(block)), ranks]
        deviations = np.nan_to_num(np.abs(block - median[:, None]))
        exceeds_range = deviations.max(axis=1) > OUTLIER_RANGE_FACTOR * (high - low)
        for offset in np.flatnonzero((high > low) & exceeds_range):
            row_index = deviations[offset].argmax()
            feature = dataset.features[numeric_indices[block_slice][offset]]
            row_number = int(dataset.source_row_numbers[row_index])
            yield Outlier(row_number, feature.name, float(block[offset, row_index]))


def _check_test_duplicates(dataset: Dataset) -> Notice | None:
    test_data = dataset.test_data
    if test_data is None:
        return None
    test_hashes = compute_row_hashes(test_data.values)
    duplicate_fraction = np.isin(test_hashes, compute_row_hashes(dataset.values)).mean()
    if duplicate_fraction < MIN_DUPLICATE_FRACTION:
        return None
    values = np.vstack([dataset.values, test_data.values])
    if find_duplicate_groups(values, np.r_[dataset.labels, test_data.labels]) is None:
        return None
    return Notice.warning(
        NoticeCode.TEST_ROWS_DUPLICATED,
        f"{duplicate_fraction:.0%} of the test rows are duplicates of training rows, so the "
        "errors are underestimated",
        duplicate_fraction=float(duplicate_fraction),
    )


def _check_class_imbalance(dataset: Dataset, options: EvaluationOptions) -> Notice | None:
    baseline_error = dataset.compute_baseline(METRICS["error"])
    if options.metric != "error" or baseline_error > 1 - STRONG_IMBALANCE_FRACTION:
        return None
    majority_class = dataset.class_names[
        np.bincount(dataset.labels, dataset.sample_weights).argmax()
    ]
    return Notice.warning(
        NoticeCode.CLASS_IMBALANCE,
        f"the classes are imbalanced: always predicting {majority_class!r} has an error of only "
        f"{baseline_error:.3f}. Set {format_option('metric', 'auc')} or "
        f"{format_option('metric', 'balanced')} to tune and rank by AUC or balanced error",
        majority_class=majority_class,
        baseline_error=baseline_error,
    )
