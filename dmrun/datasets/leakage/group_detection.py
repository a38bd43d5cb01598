"""Detection of rows that belong to one subject, and so must be assigned to the same fold."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.leakage.duplicates import (
    MIN_DUPLICATE_FRACTION,
    find_duplicate_groups,
    has_many_repeats,
)
from dmrun.datasets.leakage.feature_matrix import build_scaled_matrix, find_continuous_features
from dmrun.datasets.leakage.near_duplicates import find_near_duplicate_clusters
from dmrun.datasets.leakage.subject_codes import (
    compute_feature_agreement,
    has_equal_group_sizes,
    is_contiguous,
)
from dmrun.datasets.parsing.identifiers import (
    ExclusionReason,
    IdentifierColumn,
    compute_label_agreement,
    factorize_values,
)
from dmrun.datasets.parsing.target import HIGH_CARDINALITY_THRESHOLD
from dmrun.datasets.table import ParsedColumn
from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.utils.lazy_import import IMPORT_LOCK
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option

MIN_GROUP_COUNT = 10
# The value of `compute_label_agreement` above which a column is a candidate for groups.
LABEL_AGREEMENT_THRESHOLD = 0.2
# From this agreement of the label or of the features, they are properties of the code. Below it,
# a code can be a category that new rows share, unless its rows are contiguous or equally many.
STRONG_AGREEMENT = 0.7
MAX_CANDIDATE_FEATURE_COUNT = 3
# A class with a smaller fraction of the rows is also searched separately for near-duplicates.
MINORITY_CLASS_FRACTION = 0.25
MAX_MINORITY_CLASS_COUNT = 3
INTEGER_SAMPLE_ROW_COUNT = 100
# Non-contiguous clusters of this mean size can be subpopulations of the classes, not subjects.
LARGE_CLUSTER_ROW_THRESHOLD = 8
# An identifier with a larger fraction of missing values can come from merged cells.
MERGED_CELL_MISSING_FRACTION_THRESHOLD = 1 / 3
MAX_STRIPPED_SUFFIX_COUNT = 3

# An integer feature is nominal if merging adjacent values reduces its label agreement to less than
# this ratio.
MAX_MERGED_AGREEMENT_RATIO = 0.75

# The last component of an identifier such as P12_3, scan-07b or img_12_left.png.
_SUFFIX_PATTERN = re.compile(r"[\W_]+[^\W_]+$|(?<=\d)[^\W\d_]+\d*$")


class GroupSource(StrEnum):
    """The evidence from which groups were detected."""

    IDENTIFIER = auto()
    FORWARD_FILLED_IDENTIFIER = auto()
    IDENTIFIER_PREFIX = auto()
    FEATURE = auto()
    NEAR_DUPLICATES = auto()
    DUPLICATES = auto()


class DetectedGroups(NamedTuple):
    """Group codes, with the column and the feature that define them, if there is one."""

    groups: np.ndarray
    source: GroupSource
    column_name: str | None = None
    feature_index: int | None = None


class GroupDetection(NamedTuple):
    """The groups that the evidence shows, or else the groups that it only suggests."""

    detected: DetectedGroups | None
    suspected: DetectedGroups | None


def detect_groups(dataset: Dataset, identifier_columns: list[IdentifierColumn]) -> GroupDetection:
    """Group the rows by a subject identifier, by near-duplicates and by duplicates.

    Parameters
    ----------
    dataset : Dataset
        A dataset without groups.
    identifier_columns : list of IdentifierColumn
        The identifiers that were excluded from the features.

    Returns
    -------
    GroupDetection
    """
    candidates = _find_candidate_features(dataset)
    detected = _detect_identifier_groups(dataset, identifier_columns)
    if not detected:
        detected = next((entry for entry in candidates if _is_subject_code(dataset, entry)), None)

    suspected = None
    clusters = None if detected else _find_subject_clusters(dataset)
    if clusters is not None:
        suspected = DetectedGroups(clusters, GroupSource.NEAR_DUPLICATES)
        sizes = np.bincount(clusters)
        if is_contiguous(clusters) or sizes[sizes > 1].mean() < LARGE_CLUSTER_ROW_THRESHOLD:
            detected = suspected

    duplicate_groups = find_duplicate_groups(dataset.values, dataset.labels)
    if duplicate_groups is not None:
        if detected:
            merged_groups = _merge_groupings(detected.groups, duplicate_groups)
            if merged_groups.max() + 1 >= MIN_GROUP_COUNT:
                detected = detected._replace(groups=merged_groups)
        else:
            detected = DetectedGroups(duplicate_groups, GroupSource.DUPLICATES)

    if detected:
        return GroupDetection(detected, None)
    nominal_candidates = (
        entry
        for entry in candidates
        if _count_values(entry.groups, dataset.values[:, entry.feature_index])
        >= HIGH_CARDINALITY_THRESHOLD
        and _is_nominal_code(dataset, entry)
    )
    return GroupDetection(None, suspected or next(nominal_candidates, None))


def apply_groups(dataset: Dataset, detected: DetectedGroups) -> Dataset:
    """Return `dataset` with the `detected` groups, and without a feature that defines them."""
    dataset = replace(dataset, groups=renumber_codes(detected.groups))
    if detected.feature_index is not None and len(dataset.features) > 1:
        column_index = dataset.source_layout.feature_indices[detected.feature_index]
        dataset = dataset.drop_feature(detected.feature_index)
        layout = dataset.source_layout
        layout = layout._replace(identifier_indices=(*layout.identifier_indices, column_index))
        dataset = replace(dataset, source_layout=layout)
    return dataset.append_notice(_build_groups_notice(detected))


def _build_groups_notice(detected: DetectedGroups) -> Notice:
    group_count = len(np.unique(detected.groups))
    repeated_fraction = 1 - group_count / len(detected.groups)
    name = repr(detected.column_name)
    descriptions = {
        GroupSource.IDENTIFIER: f"{name}, which has repeated values",
        GroupSource.FORWARD_FILLED_IDENTIFIER: f"{name}, forward-filled",
        GroupSource.IDENTIFIER_PREFIX: f"the prefix of {name}",
        GroupSource.FEATURE: f"{name}, whose rows have similar features and labels",
        GroupSource.NEAR_DUPLICATES: "near-duplicate rows",
        GroupSource.DUPLICATES: (
            f"duplicate rows: {repeated_fraction:.0%} of the rows repeat another row, more than "
            "chance explains"
        ),
    }
    return Notice.warning(
        NoticeCode.GROUPS_DETECTED,
        f"grouped by {descriptions[detected.source]}. Each of the {group_count:,} groups is "
        f"assigned to one fold. Set {format_option('group', 'none')} to shuffle",
        group_count=group_count,
        source=detected.source,
        column_name=detected.column_name,
    )


def _has_plausible_group_sizes(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `codes` has enough groups and repeats, and no group of over a third."""
    group_sizes = np.bincount(codes)
    if len(group_sizes) < MIN_GROUP_COUNT or group_sizes.max() > len(codes) / 3:
        return False
    return has_many_repeats(codes, labels)


def _detect_identifier_groups(
    dataset: Dataset, identifier_columns: list[IdentifierColumn]
) -> DetectedGroups | None:
    """Return the coarsest grouping by an identifier or its prefix whose rows are dependent."""
    candidates: list[tuple[DetectedGroups, bool]] = []
    for column, reason in identifier_columns:
        has_subject_name = reason is ExclusionReason.SUBJECT_IDENTIFIER
        for candidate in _iterate_identifier_groupings(column):
            is_subject = has_subject_name and candidate.source is GroupSource.IDENTIFIER
            candidates.append((candidate, is_subject))
    candidates.sort(key=lambda entry: entry[0].groups.max())

    for candidate, is_subject in candidates:
        codes = candidate.groups
        if is_subject and 1 <= codes.max() < (1 - MIN_DUPLICATE_FRACTION) * len(codes):
            return candidate
        if not _has_plausible_group_sizes(codes, dataset.labels):
            continue
        agreement = compute_label_agreement(codes, dataset.labels)
        if agreement > LABEL_AGREEMENT_THRESHOLD or (
            agreement and compute_feature_agreement(dataset, codes)
        ):
            return candidate
    return None


def _iterate_identifier_groupings(column: ParsedColumn) -> Iterator[DetectedGroups]:
    """Yield the groupings by the forward-filled values, the values and the prefixes of `column`."""
    name = column.feature.name
    codes = factorize_values(column.values)
    missing_mask = np.isnan(column.values)
    if missing_mask.mean() > MERGED_CELL_MISSING_FRACTION_THRESHOLD and not missing_mask[0]:
        # Merged spreadsheet cells are exported with a value only in their first row.
        last_present_rows = np.maximum.accumulate(np.arange(len(codes)) * ~missing_mask)
        filled_codes = renumber_codes(codes[last_present_rows])
        yield DetectedGroups(filled_codes, GroupSource.FORWARD_FILLED_IDENTIFIER, name)
    yield DetectedGroups(codes, GroupSource.IDENTIFIER, name)

    prefixes = list(column.feature.levels)
    if not prefixes:
        return
    # The code -1 selects the NaN that is appended to prefix_codes.
    level_codes = np.nan_to_num(column.values, nan=-1).astype(int)
    for _ in range(MAX_STRIPPED_SUFFIX_COUNT):
        prefixes = [_SUFFIX_PATTERN.sub("", prefix) for prefix in prefixes]
        prefix_codes = np.unique(np.array(prefixes, object), return_inverse=True)[1]
        row_codes = factorize_values(np.append(prefix_codes, np.nan)[level_codes])
        yield DetectedGroups(row_codes, GroupSource.IDENTIFIER_PREFIX, name)


def _find_candidate_features(dataset: Dataset) -> list[DetectedGroups]:
    """Return the groupings by the discrete features that have the highest label agreement."""
    candidates = []
    for feature_index, (feature, column) in enumerate(zip(dataset.features, dataset.values.T)):
        if feature.kind == "date" or (column[:INTEGER_SAMPLE_ROW_COUNT] % 1 > 0).any():
            continue
        codes = factorize_values(column)
        has_many_values = _count_values(codes, column) >= MIN_GROUP_COUNT
        if has_many_values and _has_plausible_group_sizes(codes, dataset.labels):
            agreement = compute_label_agreement(codes, dataset.labels)
            grouping = DetectedGroups(codes, GroupSource.FEATURE, feature.name, feature_index)
            candidates.append((agreement, grouping))
            # Truncate in the loop, so that a wide table does not store codes for every column.
            candidates.sort(key=lambda candidate: -candidate[0])
            del candidates[MAX_CANDIDATE_FEATURE_COUNT:]
    return [grouping for agreement, grouping in candidates if agreement > LABEL_AGREEMENT_THRESHOLD]


def _count_values(codes: np.ndarray, column: np.ndarray) -> int:
    """Count the distinct values of `column` from its `codes`, in which each NaN has its own."""
    return int(codes.max() + 1 - np.isnan(column).sum())


def _is_subject_code(dataset: Dataset, candidate: DetectedGroups) -> bool:
    """Return whether the rows of each group of `candidate` share their features too."""
    codes = candidate.groups
    if np.median(np.bincount(codes)[codes]) < 2:
        return False
    feature_agreement = compute_feature_agreement(dataset, codes, candidate.feature_index)
    if not feature_agreement:
        return False
    if is_contiguous(codes) or has_equal_group_sizes(codes):
        return True
    max_agreement = max(feature_agreement, compute_label_agreement(codes, dataset.labels))
    return max_agreement >= STRONG_AGREEMENT and _is_nominal_code(dataset, candidate)


def _is_nominal_code(dataset: Dataset, candidate: DetectedGroups) -> bool:
    """Distinguish a code from a measurement, whose adjacent values have similar labels."""
    assert candidate.feature_index is not None
    if dataset.features[candidate.feature_index].has_levels:
        return True
    agreement = compute_label_agreement(candidate.groups, dataset.labels)
    merged_agreement = compute_label_agreement(candidate.groups // 2, dataset.labels)
    return merged_agreement < MAX_MERGED_AGREEMENT_RATIO * agreement


def _find_subject_clusters(dataset: Dataset) -> np.ndarray | None:
    """Return clusters of near-duplicates among all rows, or else within a minority class."""
    continuous_indices = find_continuous_features(dataset)
    if len(continuous_indices) < 2:
        return None
    X, _ = build_scaled_matrix(dataset, continuous_indices)
    labels = dataset.labels
    clusters = find_near_duplicate_clusters(X)
    is_plausible = clusters is not None and _has_plausible_group_sizes(clusters, labels)
    if clusters is not None and is_plausible and compute_label_agreement(clusters, labels):
        return clusters

    row_count = len(labels)
    class_counts = np.bincount(labels)
    codes = np.arange(row_count)
    if class_counts.max() < row_count / 2:
        return None
    for label in np.argsort(class_counts)[:MAX_MINORITY_CLASS_COUNT]:
        class_indices = np.flatnonzero(labels == label)
        if len(class_indices) < MINORITY_CLASS_FRACTION * row_count:
            clusters = find_near_duplicate_clusters(X[class_indices])
            if clusters is not None and clusters.max() + 1 >= MIN_GROUP_COUNT / 2:
                codes[class_indices] = class_indices[clusters]
    codes = renumber_codes(codes)
    return codes if _has_plausible_group_sizes(codes, labels) else None


def _merge_groupings(first_groups: np.ndarray, second_groups: np.ndarray) -> np.ndarray:
    """Return the finest grouping that divides no group of `first_groups` or `second_groups`."""
    with IMPORT_LOCK:
        from scipy.sparse import coo_matrix
        from scipy.sparse.csgraph import connected_components

    # Each row is an edge between its two groups in a bipartite graph.
    offset = first_groups.max() + 1
    node_count = offset + second_groups.max() + 1
    edges = (first_groups, offset + second_groups)
    graph = coo_matrix((np.ones(len(first_groups)), edges), shape=(node_count, node_count))
    _, components = connected_components(graph, directed=False)
    return renumber_codes(components[first_groups])
