"""95% confidence intervals for the value of a metric on new rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Interval = tuple[float, float]

Z_95 = 1.96
# A cluster-robust variance below this is zero apart from rounding error.
MIN_CLUSTER_VARIANCE = 1e-20
MAX_LOG_HALF_WIDTH = 10


class IntervalInputs(NamedTuple):
    """The test rows from which a metric was estimated.

    Attributes
    ----------
    y : ndarray of shape (row_count,)
        The true class of each row.
    error_mask : ndarray of shape (row_count,)
        Whether each row was misclassified.
    weights : ndarray of shape (row_count,)
        The sample weights.
    row_ids : ndarray of shape (row_count,)
        Equal for the copies of a row that several splits test.
    cluster_ids : ndarray of shape (row_count,) or None
        Rows with the same id are dependent. If None, all rows are independent.
    compute_variance_factor : callable
        Maps a number of independent rows to the ratio of the estimate's variance to that of a
        test set of that size.
    compute_bootstrap_values : callable
        Returns the metric on each bootstrap sample of the rows.
    """

    y: np.ndarray
    error_mask: np.ndarray
    weights: np.ndarray
    row_ids: np.ndarray
    cluster_ids: np.ndarray | None
    compute_variance_factor: Callable[[float], float]
    compute_bootstrap_values: Callable[[], np.ndarray]

    def estimate_effective_sample_size(self, row_mask: np.ndarray | slice = slice(None)) -> float:
        """Return the number of independent rows that would give an equally precise error rate.

        Parameters
        ----------
        row_mask : ndarray of bool or slice, optional
            The rows whose error rate is estimated; by default, all.
        """
        weights = self.weights[row_mask]
        sample_size = _compute_kish_sample_size(weights)
        if self.cluster_ids is not None:
            error_mask = self.error_mask[row_mask]
            cluster_ids = self.cluster_ids[row_mask]
            error_rate = weights @ error_mask / weights.sum()
            cluster_count = _compute_kish_sample_size(np.bincount(cluster_ids, weights))
            residuals = np.bincount(cluster_ids, weights * (error_mask - error_rate))
            residuals = residuals / weights.sum()
            variance = residuals @ residuals * cluster_count / max(cluster_count - 1, 1e-9)
            implied_size = 0.0
            if variance > MIN_CLUSTER_VARIANCE:
                t_correction = _compute_t_correction(cluster_count)
                implied_size = error_rate * (1 - error_rate) / variance / t_correction
            sample_size = np.clip(implied_size, min(cluster_count, sample_size), sample_size)
        return sample_size / self.compute_variance_factor(sample_size)

    def count_distinct_rows(self, row_mask: np.ndarray) -> float:
        """Return the effective size of `row_mask` if only copies of a row were dependent."""
        row_weights = np.bincount(self.row_ids[row_mask], self.weights[row_mask])
        sample_size = _compute_kish_sample_size(row_weights)
        return sample_size / self.compute_variance_factor(sample_size)

    def estimate_variance(self) -> float:
        """Return the bootstrap variance of the metric, inflated for dependence among the rows."""
        values = self.compute_bootstrap_values()
        values = values[np.isfinite(values)]
        if not len(values):
            return 0.0
        unit_count = len(self.y) if self.cluster_ids is None else len(np.unique(self.cluster_ids))
        factor = self.compute_variance_factor(unit_count) * _compute_t_correction(unit_count)
        return float(values.var() * factor)


def _compute_kish_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size for `weights`."""
    return weights.sum() ** 2 / (weights @ weights)


def _compute_t_correction(sample_count: float) -> float:
    """Return the variance multiplier (t / z)**2 at 95%, for `sample_count` observations."""
    degrees_of_freedom = max(sample_count - 1, 1)
    return (stdtrit(degrees_of_freedom, 0.975) / Z_95) ** 2


def compute_wilson_interval(rate: float, sample_size: float) -> Interval:
    """Return the Wilson score interval of a proportion `rate` of `sample_size` rows."""
    denominator = 1 + Z_95**2 / sample_size
    centre = (rate + Z_95**2 / (2 * sample_size)) / denominator
    variance = rate * (1 - rate) / sample_size + Z_95**2 / (4 * sample_size**2)
    half_width = Z_95 * variance**0.5 / denominator
    low = min(max(centre - half_width, 0), rate)
    high = max(min(centre + half_width, 1), rate)
    return low, high


def compute_rate_interval(value: float, inputs: IntervalInputs) -> Interval:
    """Return the Wilson interval of the error rate `value` at the effective size of `inputs`."""
    return compute_wilson_interval(value, inputs.estimate_effective_sample_size())


def compute_mean_rate_interval(value: float, inputs: IntervalInputs) -> Interval:
    """Return the interval of a mean of per-class error rates.

    The Wilson intervals of the classes are combined in quadrature (MOVER; Zou and Donner,
    Statistics in Medicine 27, 2008). A single interval for all rows would understate the
    uncertainty that a rare class contributes.

    Parameters
    ----------
    value : float
        The balanced error.
    inputs : IntervalInputs
        The test rows.
    """
    bound_offsets = []
    for label in np.unique(inputs.y):
        class_mask = inputs.y == label
        rate = float(np.average(inputs.error_mask[class_mask], weights=inputs.weights[class_mask]))
        interval = compute_wilson_interval(rate, inputs.estimate_effective_sample_size(class_mask))
        bound_offsets.append(np.subtract(interval, rate))
    lower_margin, upper_margin = np.linalg.norm(bound_offsets, axis=0) / len(bound_offsets)
    return max(value - lower_margin, 0), min(value + upper_margin, 1)


def compute_score_interval(
    value: float, inputs: IntervalInputs, min_value: float = 0.0
) -> Interval:
    """Return the Wilson interval of a bounded score, at its bootstrap variance.

    The bootstrap variance is zero for a rare class whose rows are all correct, so the implied
    sample size is limited to a bound computed from the class sizes.

    Parameters
    ----------
    value : float
        The score, from `min_value` to 1.
    inputs : IntervalInputs
        The test rows.
    min_value : float, default 0
        The minimum of the metric.
    """
    range_width = 1 - min_value
    proportion = (value - min_value) / range_width
    variance = inputs.estimate_variance() / range_width**2
    low, high = _compute_implied_wilson_interval(
        proportion, variance, inputs.y, inputs.estimate_effective_sample_size
    )
    return min_value + range_width * low, min_value + range_width * high


def compute_ranking_interval(value: float, inputs: IntervalInputs) -> Interval:
    """Return the interval of a ranking metric, as `compute_score_interval` does for other scores.

    The dependence among the misclassifications does not limit the sample size here. After a shift
    in the base rate, all rows of a class can be misclassified while the ranking is unchanged.

    Parameters
    ----------
    value : float
        The metric, from 0 to 1.
    inputs : IntervalInputs
        The test rows.
    """
    variance = inputs.estimate_variance()
    get_class_size = inputs.count_distinct_rows
    if variance <= MIN_CLUSTER_VARIANCE or not 0 < value < 1:
        # The bootstrap shows no dependence within clusters, so each must count as one row.
        get_class_size = inputs._replace(
            error_mask=np.zeros_like(inputs.error_mask)
        ).estimate_effective_sample_size
    return _compute_implied_wilson_interval(value, variance, inputs.y, get_class_size)


def _compute_implied_wilson_interval(
    proportion: float, variance: float, y: np.ndarray, get_class_size: Callable[[np.ndarray], float]
) -> Interval:
    """Return the Wilson interval at the sample size that `variance` and the class sizes imply."""
    class_sizes = [get_class_size(y == label) for label in np.unique(y)]
    sample_size = len(class_sizes) ** 2 / np.reciprocal(class_sizes).sum()
    if variance > 0 and 0 < proportion < 1:
        sample_size = min(sample_size, proportion * (1 - proportion) / variance)
    return compute_wilson_interval(proportion, sample_size)


def compute_loss_interval(value: float, inputs: IntervalInputs) -> Interval:
    """Return an interval that is symmetric in log(`value`), as a mean loss is right-skewed."""
    log_half_width = Z_95 * inputs.estimate_variance() ** 0.5 / max(value, 1e-300)
    factor = np.exp(min(log_half_width, MAX_LOG_HALF_WIDTH))
    return value / factor, value * factor
