"""Detection of columns that identify rows or subjects, and so must not be features."""

import re
from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from dmrun.datasets.parsing.target import HIGH_CARDINALITY_THRESHOLD, normalize_column_name
from dmrun.datasets.table import ParsedColumn

# The name patterns match the output of `normalize_column_name`.
INDEX_NAME_PATTERN = re.compile(
    r"|unnamed \d+|(row )?(index|idx)|index level \d+|level 0|row ?names?"
)
ID_NAME_PATTERN = re.compile(r"(.* )?(id|uuid|guid|identifier)|id .*")
SERIAL_NUMBER_NAME_PATTERN = re.compile(
    r"(.* )?(no|nr|number|key|serial)|row|case|sample|record|obs"
)
SUBJECT_NOUN_PATTERN = (
    "patient|subject|customer|client|user|participant|person|speaker|household|animal|account|"
    "individual|respondent|student|employee|member|donor|mouse|specimen"
)
# These nouns denote subjects only with an "id" suffix: a sample or a family can be a category.
AMBIGUOUS_SUBJECT_NOUN_PATTERN = (
    "sample|case|session|visit|family|image|video|recording|device|record"
)
SUBJECT_NAME_PATTERN = re.compile(
    rf"({SUBJECT_NOUN_PATTERN}) ?(id|no|nr|num|number|code|name|key)?|"
    rf"(.* )?({SUBJECT_NOUN_PATTERN}|{AMBIGUOUS_SUBJECT_NOUN_PATTERN}) ?(id|uuid)|"
    "id|uuid|guid|identifier"
)
# These times and measurements can be consecutive distinct integers without being row numbers.
TIME_UNIT_NAME_PATTERN = re.compile(r"(.* )?(year|month|week|day|hour|minute|time)s?( .*)?")
MEASUREMENT_NAME_PATTERN = re.compile(
    r"(.* )?(age|dose|score|percentile|level|size|count|length|width|height|weight|depth|"
    r"distance|price|amount|temperature|temp)s?( .*)?"
)

# With fewer rows, distinct values are no evidence of an identifier.
MIN_ROW_COUNT = 8
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
# Distinct integers from the first limit can be identifiers, and from the second are assumed to be.
MIN_NUMERIC_IDENTIFIER = 1000
MIN_LONG_NUMERIC_IDENTIFIER = 100_000
# Identifiers of several lengths span a larger ratio than measurements do.
MAX_MEASUREMENT_RANGE_RATIO = 1000
# In standard deviations, the range of a uniform sample is 3.5, and that of 100 normal values is 5.
MAX_UNIFORM_RANGE = 3.9
# Row numbers start at 0, at 1 or from MIN_ROW_NUMBER_OFFSET, and are almost consecutive.
MIN_ROW_NUMBER_OFFSET = 1000
MAX_ROW_NUMBER_RANGE_RATIO = 1.1
MAX_ROWS_PER_INDEX_VALUE = 10
# Above this label agreement, a column with an identifier name is a recoding of the target.
TARGET_RECODING_AGREEMENT_THRESHOLD = 0.95
MIN_AGREEMENT_Z_SCORE = 3


class ExclusionReason(StrEnum):
    """The reason that a column is not a feature."""

    EMPTY = auto()
    UNSUPPORTED_TYPE = auto()
    SAVED_INDEX = auto()
    ROW_NUMBER = auto()
    IDENTIFIER = auto()
    SUBJECT_IDENTIFIER = auto()

    @property
    def is_identifier(self) -> bool:
        """Whether the values of the column identify rows or subjects."""
        return self in (
            ExclusionReason.ROW_NUMBER,
            ExclusionReason.IDENTIFIER,
            ExclusionReason.SUBJECT_IDENTIFIER,
        )


class IdentifierColumn(NamedTuple):
    """A `column` that identifies rows or subjects, and the `reason` for its exclusion."""

    column: ParsedColumn
    reason: ExclusionReason


def compute_label_agreement(codes: np.ndarray, labels: np.ndarray) -> float:
    """Compute how often two rows with the same code have the same label, corrected for chance.

    Parameters
    ----------
    codes, labels : ndarray of int of shape (n_samples,)
        Non-negative group codes and class codes.

    Returns
    -------
    float
        From 0 to 1. It is 0 unless the agreement exceeds chance by more than
        `MIN_AGREEMENT_Z_SCORE` standard deviations.
    """
    group_sizes = np.bincount(codes)
    joint_counts = np.unique(codes * (labels.max() + 1) + labels, return_counts=True)[1]
    pair_count = (group_sizes @ (group_sizes - 1)) / 2
    agreeing_pair_count = (joint_counts @ (joint_counts - 1)) / 2
    chance_rate = ((np.bincount(labels) / len(labels)) ** 2).sum()
    expected_count = pair_count * chance_rate
    standard_deviation = np.sqrt(expected_count * (1 - chance_rate))
    if agreeing_pair_count - expected_count <= MIN_AGREEMENT_Z_SCORE * standard_deviation:
        return 0.0
    return (agreeing_pair_count / pair_count - chance_rate) / (1 - chance_rate)


def factorize_values(values: np.ndarray) -> np.ndarray:
    """Return a code for each distinct element of `values`. Each NaN gets a separate code."""
    return np.unique(values, return_inverse=True, equal_nan=False)[1]


def is_identifier_name(name: str) -> bool:
    """Return whether the column name `name` indicates codes, and not quantities."""
    return bool(ID_NAME_PATTERN.fullmatch(normalize_column_name(name)))


def find_exclusion_reason(
    column: ParsedColumn, labels: np.ndarray, *, is_first_unnamed_column: bool
) -> ExclusionReason | None:
    """Classify a column as a kind of identifier.

    Parameters
    ----------
    column : ParsedColumn
        The column, restricted to the labelled rows.
    labels : ndarray of shape (n_samples,)
        The class codes.
    is_first_unnamed_column : bool
        Whether `column` is the first of several features in a table without a header.

    Returns
    -------
    ExclusionReason or None
        None if the column is a feature, which includes other repeated codes.
    """
    feature = column.feature
    column_format = feature.column_format
    if not feature.has_levels and (feature.kind == "date" or not column_format.is_integer):
        return None
    name = normalize_column_name(feature.name)
    is_present = ~np.isnan(column.values)
    row_count = np.count_nonzero(is_present)
    # An upper bound on the distinct count avoids sorting most columns.
    max_count = len(feature.levels) or column_format.max_value - column_format.min_value + 1
    name_patterns = (INDEX_NAME_PATTERN, ID_NAME_PATTERN, SUBJECT_NAME_PATTERN)
    has_special_name = any(pattern.fullmatch(name) for pattern in name_patterns)
    if max_count < MIN_IDENTIFIER_DISTINCT_FRACTION * row_count and not has_special_name:
        return None
    values = column.values[is_present]
    distinct_count = len(np.unique(values))
    if distinct_count < 2 or column_format.unit:
        return None

    is_mostly_distinct = distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * row_count
    if is_mostly_distinct and not feature.has_levels and row_count >= MIN_ROW_COUNT:
        start = column_format.min_value
        is_sequence = start in (0, 1) or start >= MIN_ROW_NUMBER_OFFSET
        is_quantity = TIME_UNIT_NAME_PATTERN.fullmatch(name) or MEASUREMENT_NAME_PATTERN.fullmatch(
            name
        )
        if is_sequence and is_consecutive_sequence(values) and not is_quantity:
            return ExclusionReason.ROW_NUMBER
        if is_first_unnamed_column and _has_identifier_distribution(values):
            return ExclusionReason.IDENTIFIER
    if INDEX_NAME_PATTERN.fullmatch(name) and distinct_count > row_count / MAX_ROWS_PER_INDEX_VALUE:
        return ExclusionReason.SAVED_INDEX

    has_id_name = bool(ID_NAME_PATTERN.fullmatch(name))
    has_subject_name = bool(SUBJECT_NAME_PATTERN.fullmatch(name))
    # A few distinct integers under a name such as "household" are more likely to be a count.
    min_subject_count = HIGH_CARDINALITY_THRESHOLD
    if feature.has_levels or has_id_name:
        min_subject_count //= 2
    if has_subject_name and distinct_count >= min(min_subject_count, row_count / 2):
        if distinct_count == row_count:
            return ExclusionReason.IDENTIFIER
        return ExclusionReason.SUBJECT_IDENTIFIER

    if is_mostly_distinct:
        is_code = feature.kind == "category" and row_count >= MIN_ROW_COUNT
        if is_code or has_id_name or SERIAL_NUMBER_NAME_PATTERN.fullmatch(name):
            return ExclusionReason.IDENTIFIER
    elif distinct_count < HIGH_CARDINALITY_THRESHOLD and (has_id_name or has_subject_name):
        agreement = compute_label_agreement(factorize_values(column.values), labels)
        if agreement > TARGET_RECODING_AGREEMENT_THRESHOLD:
            return ExclusionReason.IDENTIFIER
    return None


def is_consecutive_sequence(values: np.ndarray) -> bool:
    """Return whether the non-missing `values` are almost distinct and almost consecutive."""
    distinct_count = len(np.unique(values))
    is_dense = np.ptp(values) < MAX_ROW_NUMBER_RANGE_RATIO * distinct_count
    return bool(is_dense and distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * len(values))


def _has_identifier_distribution(values: np.ndarray) -> bool:
    """Return whether mostly distinct integers are long, or lack the tails of a measurement."""
    min_value = values.min()
    if min_value < MIN_NUMERIC_IDENTIFIER:
        return False
    range_ratio = values.max() / min_value
    if min_value >= MIN_LONG_NUMERIC_IDENTIFIER or range_ratio > MAX_MEASUREMENT_RANGE_RATIO:
        return True
    is_uniform = any(
        np.ptp(scaled) < MAX_UNIFORM_RANGE * scaled.std() for scaled in (values, np.log(values))
    )
    return is_uniform and len(np.unique(values)) == len(values)
