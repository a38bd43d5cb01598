"""The scores of one classifier on one dataset. The fields are also columns of the store.

This module imports no third-party library, so that ``dmrun sql`` starts fast.
"""

from dataclasses import dataclass

# The value on each split, or None if it is undefined there, keyed by ``Metric.column``.
FoldMetrics = dict[str, list[float | None]]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Estimates of a classifier's performance on new rows.

    Attributes
    ----------
    error, balanced_error, auc, average_precision, log_loss, brier, f1, mcc : float or None
        The metrics, corrected for the optimism of hyperparameter tuning. None if undefined on
        the test rows.
    best_cv_error : float
        The cross-validated error of the best trial, without that correction.
    low, high : float or None
        The 95% confidence interval of the requested metric.
    majority_error : float
        The error of always predicting the majority class.
    baseline : float or None
        The requested metric for a predictor that uses only the class priors.
    rows_used : int
        The number of rows that the search used.
    settings : str
        The selected hyperparameters, as JSON.
    fold_rows : list of int
        The number of test rows in each split.
    fold_errors : list of float
        The corrected error in each split.
    cv_estimate : float or None
        If the metrics are from separate test data, the cross-validated estimate of the requested
        metric from the training rows.
    """

    error: float
    best_cv_error: float
    balanced_error: float
    low: float | None
    high: float | None
    majority_error: float
    baseline: float | None
    auc: float | None
    average_precision: float | None
    log_loss: float
    brier: float
    f1: float | None
    mcc: float
    rows_used: int
    settings: str
    fold_rows: list[int]
    fold_errors: list[float]
    cv_estimate: float | None = None
