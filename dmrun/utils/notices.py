"""Notices: messages to the user, each with a stable code, a severity and parameters.

Code and tests identify a notice by its `NoticeCode` and read values from its ``params``. Only
users read the message.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Self


class Severity(StrEnum):
    """Whether a notice reports expected behaviour, or something that can change a result."""

    INFO = auto()
    WARNING = auto()


class NoticeCode(StrEnum):
    """The condition that a notice reports."""

    # Reading a file
    ENCODING_ASSUMED = auto()
    REMOTE_COPY_USED = auto()
    REMOTE_DATASET_CREDIT = auto()
    SHEET_SELECTED = auto()
    STRAY_QUOTES_READ = auto()
    REPEATED_HEADERS_SKIPPED = auto()
    INDEX_BASE_INFERRED = auto()
    TITLE_ROWS_SKIPPED = auto()
    SUMMARY_ROW_SKIPPED = auto()
    QUERY_IDS_EXCLUDED = auto()
    SAMPLE_WEIGHTS_READ = auto()

    # Building a dataset
    DATASET_SHAPE = auto()
    TARGET_SELECTED = auto()
    UNLABELLED_ROWS_EXCLUDED = auto()
    MISSING_TOKEN_AS_CLASS = auto()
    COLUMNS_EXCLUDED = auto()
    PANDAS_INDEX_EXCLUDED = auto()
    DECIMAL_MARK_INFERRED = auto()
    LEVELS_MERGED = auto()
    MIXED_COLUMN_AS_CATEGORY = auto()
    SENTINELS_AS_MISSING = auto()
    TEXT_FEATURES = auto()
    CALENDAR_FEATURES = auto()
    MISSING_VALUES = auto()
    RARE_CLASSES = auto()

    # Splitting
    GROUPS_DETECTED = auto()
    GROUPS_NOT_HELD_OUT = auto()
    GROUPS_SPAN_SPLITS = auto()
    INTERPOLATED_ROWS_EXCLUDED = auto()
    DRIFT_DETECTED = auto()
    FORWARD_VALIDATION = auto()
    ROWS_WITHOUT_TIME = auto()
    PREDEFINED_SPLITS = auto()
    TEST_SET_USED = auto()

    # Reliability of an estimate
    FOLD_COUNT_REDUCED = auto()
    TARGET_LEAKAGE = auto()
    EXTREME_OUTLIERS = auto()
    CLASS_IMBALANCE = auto()
    GROUPS_SUSPECTED = auto()
    ALTERNATIVE_ESTIMATE = auto()
    TEST_ROWS_DUPLICATED = auto()
    BEST_CLASSIFIER = auto()

    # New rows
    UNSEEN_CLASSES = auto()
    UNSEEN_CATEGORIES = auto()
    VALUES_OUT_OF_RANGE = auto()
    MODEL_PERFORMANCE = auto()
    NEW_ROWS_SCORED = auto()
    CONSTANT_PREDICTIONS = auto()

    # Meta-learning
    META_DATASET_SIZE = auto()
    META_DATASETS_UNFINISHED = auto()
    META_LEARNING_SKIPPED = auto()
    MEASURE_COMPARISON_SKIPPED = auto()
    MEASURE_FAILED = auto()
    PLUGIN_MEASURES_UNUSED = auto()
    CLASSIFIERS_NOT_PREDICTED = auto()
    STORE_PARTLY_USED = auto()
    WEAK_RECOMMENDATION = auto()
    META_RESULTS_STORED_SEPARATELY = auto()
    META_ESTIMATOR_FAILED = auto()

    # Sweeps and clusters
    DATASETS_TOO_SMALL = auto()
    FAMILIES_MERGED = auto()
    SWEEP_FILE_CHANGED = auto()
    RESULTS_INVALIDATED = auto()
    LIBRARY_VERSIONS_DIFFER = auto()
    NODE_UNRESPONSIVE = auto()
    NODE_EXCLUDED = auto()
    WAITING_FOR_RESOURCES = auto()
    FALLBACK_USED = auto()
    BASELINE_SCORES_MISSING = auto()

    # Stores and reports
    CORRUPT_FILE_SKIPPED = auto()
    CORRUPT_FILE_QUARANTINED = auto()
    MERGE_RESULT_CONFLICT = auto()
    MERGE_PLAN_CONFLICT = auto()
    BASELINE_PROTOCOL_DIFFERS = auto()
    RUN_HISTORY_MISSING = auto()
    HYPOTHESIS_FAILED = auto()
    FIGURE_FAILED = auto()


@dataclass(frozen=True)
class Notice:
    """A message to the user. ``str(notice)`` is its text.

    Attributes
    ----------
    code : NoticeCode
        The condition that is reported.
    severity : Severity
        An estimator raises a `DataWarning` for each notice whose severity is ``WARNING``.
    message : str
        A sentence that starts in lower case and has no final full stop.
    params : Mapping
        The values that the message names, for code that needs them.
    """

    code: NoticeCode
    severity: Severity
    message: str
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def info(cls, code: NoticeCode, message: str, **params: Any) -> Self:
        """Create a notice of something that the user requested or would expect."""
        return cls(code, Severity.INFO, message, params)

    @classmethod
    def warning(cls, code: NoticeCode, message: str, **params: Any) -> Self:
        """Create a notice of something that can change a result."""
        return cls(code, Severity.WARNING, message, params)

    def add_source(self, source: object) -> Self:
        """Return a copy whose message starts with the name of its dataset or file."""
        return replace(self, message=f"{source}: {self.message}")

    def __str__(self) -> str:
        return self.message
