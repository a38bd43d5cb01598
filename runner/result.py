"""The result of one work unit on one dataset, and the columns in which it is stored."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dmrun.learning.metrics.scores import FoldMetrics, Scores

# Maps each column name to a list or array with one entry for each row.
DetailTable = dict[str, Any]

# The stored column for each key of `Result.fold_metrics`.
FOLD_METRIC_COLUMNS = {
    "error": "fold_observed_error",
    "balanced_error": "fold_balanced_error",
    "auc": "fold_auc",
    "average_precision": "fold_average_precision",
    "log_loss": "fold_log_loss",
    "brier": "fold_brier",
    "f1": "fold_f1",
    "mcc": "fold_mcc",
}
# The stored columns, in order; all are nullable. The names are part of the store format. Each is
# in `FOLD_METRIC_COLUMNS`, or is an attribute of `Result` or `Scores`.
COLUMN_TYPES: dict[str, type] = {
    "seconds": float,
    "n_samples": int,
    "n_features": int,
    "n_classes": int,
    "value": float,
    "note": str,
    "error": float,
    "best_cv_error": float,
    "balanced_error": float,
    "low": float,
    "high": float,
    "majority_error": float,
    "baseline": float,
    "auc": float,
    "average_precision": float,
    "log_loss": float,
    "brier": float,
    "f1": float,
    "mcc": float,
    "rows_used": int,
    "settings": str,
    "fold_rows": list[int],
    "fold_errors": list[float],
    "cv_estimate": float,
    "fold_settings": list[str],
    "protocol": str,
    "fit_seconds": float,
    "predict_seconds": float,
    "peak_memory_bytes": int,
    "failure": str,
    "traceback": str,
    "classes": list[str],
    **dict.fromkeys(FOLD_METRIC_COLUMNS.values(), list[float]),
}


class StoredTrial(NamedTuple):
    """The attributes of a trial's `Result` from which its search is assembled."""

    failure: str | None
    seconds: float | None = None
    peak_memory_bytes: int | None = None
    trial_output: bytes | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of one work unit on one dataset. Attributes that do not apply are None.

    Attributes
    ----------
    seconds : float
        The wall-clock time of the computation.
    n_samples, n_features, n_classes : int
        The shape of the dataset, after any transforms.
    value : float
        The value of a measure.
    note : str
        A remark on the result, such as the reason why `value` is undefined.
    errors : Scores
        The scores of a classifier.
    fold_metrics : FoldMetrics
        The classifier's uncorrected metrics on each split.
    fold_settings : list of str
        The hyperparameters of each split as JSON, unless all splits have ``errors.settings``.
    protocol : {"cross_validation", "nested", "test_set"}
        How `errors` was estimated.
    fit_seconds, predict_seconds : float
        The time to tune and train the classifier, and to predict the test rows of one split.
    peak_memory_bytes : int
        The maximum resident memory of the process meanwhile.
    failure : str
        The reason why the unit failed. A failed result has no `value` and no `errors`.
    traceback : str
        The traceback of the failure.
    classes : list of str
        The class names that the labels in `detail_tables` index.
    details : object
        Intermediate values for the command that set `Job.include_details`. They are not stored.
    detail_tables : dict of str to DetailTable
        The per-row and per-trial tables that a sweep stores, by view name.
    trial_output : bytes
        For a trial, its serialized outcomes. A trial that raised an exception has them too.
    reused_seconds : float
        The part of `seconds` that was spent on stored trials, in other tasks.
    """

    seconds: float | None = None
    n_samples: int | None = None
    n_features: int | None = None
    n_classes: int | None = None
    value: float | None = None
    note: str | None = None
    errors: Scores | None = None
    fold_metrics: FoldMetrics | None = None
    fold_settings: list[str] | None = None
    protocol: str | None = None
    fit_seconds: float | None = None
    predict_seconds: float | None = None
    peak_memory_bytes: int | None = None
    failure: str | None = None
    traceback: str | None = None
    classes: list[str] | None = None
    details: Any = None
    detail_tables: dict[str, DetailTable] | None = None
    trial_output: bytes | None = None
    reused_seconds: float = 0.0

    @property
    def task_seconds(self) -> float:
        """The part of `seconds` that the task which returned this result spent."""
        return (self.seconds or 0.0) - self.reused_seconds

    @property
    def detail_table_bytes(self) -> int:
        """The total size of the arrays in `detail_tables`, and of `trial_output`."""
        tables = (self.detail_tables or {}).values()
        sizes = (getattr(column, "nbytes", 0) for table in tables for column in table.values())
        return sum(sizes) + len(self.trial_output or b"")

    def to_row(self) -> dict[str, Any]:
        """Return the value of each column in `COLUMN_TYPES`."""
        scores = vars(self.errors) if self.errors else {}
        attributes = vars(self) | scores
        for metric_column, values in (self.fold_metrics or {}).items():
            attributes[FOLD_METRIC_COLUMNS[metric_column]] = values
        return {name: attributes.get(name) for name in COLUMN_TYPES}


def build_failure_result(
    reason: str, details: str | None = None, seconds: float | None = None
) -> Result:
    """Build the result of a unit that failed.

    Parameters
    ----------
    reason : str
        A one-line description of the failure.
    details : str, optional
        The traceback. By default, `reason`.
    seconds : float, optional
        The time until the failure.

    Returns
    -------
    Result
        A result with only ``failure``, ``traceback`` and ``seconds`` set.
    """
    return Result(failure=reason, traceback=details or reason, seconds=seconds)
