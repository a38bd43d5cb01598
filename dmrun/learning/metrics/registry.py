"""The metrics. Each equals scikit-learn's metric of the same name on the same predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from dmrun.learning.metrics.confidence_intervals import (
    Interval,
    IntervalInputs,
    compute_loss_interval,
    compute_mean_rate_interval,
    compute_ranking_interval,
    compute_rate_interval,
    compute_score_interval,
)
from dmrun.learning.metrics.ranking import CHANCE_AUC
from dmrun.learning.metrics.sufficient_statistics import MetricSums
from dmrun.learning.options import ClassWeighting, MetricName

# Below this product of variances, the true or predicted labels are constant, and MCC is 0.
MIN_MCC_VARIANCE_PRODUCT = 1e-14


@dataclass(frozen=True)
class Metric:
    """A classification metric.

    Attributes
    ----------
    column : str
        The name of its field in `Scores`.
    title : str
        Its name in messages and reports.
    compute_value : callable
        Maps ``(sums, positive_class_indices)`` to the value on each resample. The indices are
        those of the positive class, or of all the classes to average over.
    compute_baseline : callable
        Maps ``(class_priors, positive_class_indices)`` to the value for a predictor that uses
        only the priors.
    compute_interval : callable
        Maps ``(value, inputs)`` to the 95% confidence interval.
    value_range : tuple of float, default (0, 1)
        The minimum and maximum value.
    higher_is_better : bool, default False
        Whether the metric is a score rather than a loss.
    error_weighting : ClassWeighting, optional
        If the metric is a weighted misclassification rate, its class weighting. Only such a
        metric is a sum over rows, which racing requires.
    training_weighting : ClassWeighting, default "none"
        The default class weighting in training.
    is_ranking : bool, default False
        Whether the metric depends only on the order of the scores. It is then computed within
        each split.
    has_small_sample_bias : bool, default False
        Whether the metric is higher on fewer rows, even for a random order.
    """

    column: str
    title: str
    compute_value: Callable[[MetricSums, np.ndarray], np.ndarray]
    compute_baseline: Callable[[np.ndarray, np.ndarray], float]
    compute_interval: Callable[[float, IntervalInputs], Interval]
    value_range: tuple[float, float] = (0.0, 1.0)
    higher_is_better: bool = False
    error_weighting: ClassWeighting | None = None
    training_weighting: ClassWeighting = "none"
    is_ranking: bool = False
    has_small_sample_bias: bool = False

    def to_loss(self, value: Any) -> Any:
        """Convert `value`, a number, array or Series, to a loss: 0 is perfect, higher is worse."""
        return 1 - value if self.higher_is_better else value

    def is_consistent_with_baseline(self, low: float, high: float, baseline: float) -> bool:
        """Return whether the worse of the bounds `low` and `high` is no better than `baseline`."""
        return max(self.to_loss(low), self.to_loss(high)) >= self.to_loss(baseline)


def _average_finite_classes(class_values: np.ndarray) -> np.ndarray:
    """Average `class_values` over axis 0, omitting the classes for which it is undefined."""
    finite_mask = np.isfinite(class_values)
    return np.where(finite_mask, class_values, 0).sum(axis=0) / finite_mask.sum(axis=0)


def _get_brier_divisor(class_count: int) -> int:
    """The Brier score is summed over the classes, except that a binary score counts only one."""
    return 2 if class_count == 2 else 1


def _compute_error(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    return (sums.support - sums.true_positives).sum(axis=0) / sums.total_weight


def _compute_balanced_error(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    return _average_finite_classes(1 - sums.true_positives / sums.support)


def _compute_auc(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    auc_values = 1 - sums.auc_loss / sums.ranking_weight
    return _average_finite_classes(auc_values[positive_class_indices])


def _compute_average_precision(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    average_precisions = 1 - sums.average_precision_loss / sums.ranking_weight
    return _average_finite_classes(average_precisions[positive_class_indices])


def _compute_log_loss(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    return sums.log_loss.sum(axis=0) / sums.total_weight


def _compute_brier_score(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    mean_squared_error = sums.squared_error.sum(axis=0) / sums.total_weight
    return mean_squared_error / _get_brier_divisor(len(sums.support))


def _compute_f1(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    f1_scores = 2 * sums.true_positives / (sums.support + sums.predicted_positives)
    return _average_finite_classes(f1_scores[positive_class_indices])


def _compute_mcc(sums: MetricSums, positive_class_indices: np.ndarray) -> np.ndarray:
    true_fractions = sums.support / sums.total_weight
    predicted_fractions = sums.predicted_positives / sums.total_weight
    accuracy = sums.true_positives.sum(axis=0) / sums.total_weight
    covariance = accuracy - (true_fractions * predicted_fractions).sum(axis=0)
    true_variance = 1 - (true_fractions**2).sum(axis=0)
    predicted_variance = 1 - (predicted_fractions**2).sum(axis=0)
    variance_product = true_variance * predicted_variance
    return np.where(
        variance_product > MIN_MCC_VARIANCE_PRODUCT, covariance / np.sqrt(variance_product), 0.0
    )


def _compute_mean_prior(priors: np.ndarray, positive_class_indices: np.ndarray) -> float:
    positive_priors = priors[positive_class_indices]
    return positive_priors.sum() / max(np.count_nonzero(positive_priors), 1)


def _compute_baseline_f1(priors: np.ndarray, positive_class_indices: np.ndarray) -> float:
    """Return the F1 of always predicting the positive class or, without one, of sampling priors."""
    prior = _compute_mean_prior(priors, positive_class_indices)
    return 2 * prior / (1 + prior) if len(positive_class_indices) == 1 else prior


METRICS: dict[MetricName, Metric] = {
    "error": Metric(
        column="error",
        title="error",
        compute_value=_compute_error,
        compute_baseline=lambda priors, _: 1 - priors.max(),
        compute_interval=compute_rate_interval,
        error_weighting="none",
    ),
    "balanced": Metric(
        column="balanced_error",
        title="balanced error",
        compute_value=_compute_balanced_error,
        compute_baseline=lambda priors, _: 1 - 1 / np.count_nonzero(priors),
        compute_interval=compute_mean_rate_interval,
        error_weighting="balanced",
        training_weighting="balanced",
    ),
    "auc": Metric(
        column="auc",
        title="AUC",
        compute_value=_compute_auc,
        compute_baseline=lambda priors, _: CHANCE_AUC,
        compute_interval=compute_ranking_interval,
        higher_is_better=True,
        is_ranking=True,
    ),
    "average_precision": Metric(
        column="average_precision",
        title="average precision",
        compute_value=_compute_average_precision,
        compute_baseline=_compute_mean_prior,
        compute_interval=compute_ranking_interval,
        higher_is_better=True,
        is_ranking=True,
        has_small_sample_bias=True,
    ),
    "log_loss": Metric(
        column="log_loss",
        title="log loss",
        compute_value=_compute_log_loss,
        compute_baseline=lambda priors, _: entr(priors).sum(),
        compute_interval=compute_loss_interval,
        value_range=(0.0, np.inf),
    ),
    "brier": Metric(
        column="brier",
        title="Brier score",
        compute_value=_compute_brier_score,
        compute_baseline=lambda priors, _: (1 - priors @ priors) / _get_brier_divisor(len(priors)),
        compute_interval=compute_loss_interval,
        value_range=(0.0, 2.0),
    ),
    # For F1 and MCC, the optimal probability threshold of a rare class lies between its prior and
    # 0.5, which "sqrt" weighting approximates.
    "f1": Metric(
        column="f1",
        title="F1",
        compute_value=_compute_f1,
        compute_baseline=_compute_baseline_f1,
        compute_interval=compute_score_interval,
        higher_is_better=True,
        training_weighting="sqrt",
    ),
    "mcc": Metric(
        column="mcc",
        title="Matthews correlation",
        compute_value=_compute_mcc,
        compute_baseline=lambda priors, _: 0.0,
        compute_interval=partial(compute_score_interval, min_value=-1.0),
        value_range=(-1.0, 1.0),
        higher_is_better=True,
        training_weighting="sqrt",
    ),
}
