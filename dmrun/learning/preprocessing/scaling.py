"""Feature scaling that treats new rows in the same way as cross-validated rows.

The scaler is fitted once, on all rows and without labels, so that all folds can use one distance
matrix. The scaled value of a cross-validated row is then bounded, because that row contributed to
the statistics. Each method therefore applies an equivalent bound to new rows. Otherwise heavy
tails would make the cross-validated error optimistic.

A block in this module has shape (column_count, row_count).
"""

from typing import Literal, NamedTuple

import numpy as np

# "centred" is "robust" without soft clipping. It does not affect a tree's splits, but brings very
# large and very small units into the range of float32.
InternalScalingMethod = Literal["robust", "standard", "minmax", "none", "centred"]

SOFT_CLIP_BOUND = 3.0
MAX_CENTRED_VALUE = 1e30
# The interquartile range and the 5th-to-95th percentile range of the standard normal distribution.
NORMAL_IQR = 1.349
NORMAL_P5_P95_RANGE = 3.290
# The spread is at least this fraction of the estimate from the 5th and 95th percentiles. Otherwise
# all classes that are far from a concentrated majority class would be clipped to the same value.
MIN_TAIL_SPREAD_FRACTION = 0.5


def soft_clip(values: np.ndarray) -> np.ndarray:
    """Bound `values` smoothly by `SOFT_CLIP_BOUND`, leaving [-1, 1] nearly unchanged."""
    return values / np.sqrt(1 + (values / SOFT_CLIP_BOUND) ** 2)


class Scaler(NamedTuple):
    """A fitted scaling of columns.

    Attributes
    ----------
    method : InternalScalingMethod
        The scaling method.
    column_statistics : ndarray of shape (4, column_count)
        The offset, divisor, minimum and maximum of each column.
    scaled_mask : ndarray of shape (column_count,)
        False for indicator columns, which are only shifted.
    row_count : int
        The number of rows to which the scaler was fitted.
    """

    method: InternalScalingMethod
    column_statistics: np.ndarray
    scaled_mask: np.ndarray
    row_count: int

    def transform_block(self, block: np.ndarray, column_slice: slice) -> np.ndarray:
        """Scale `block`, which holds the columns at `column_slice`."""
        offset, divisor, min_value, max_value = self.column_statistics[:, column_slice, None]
        scaled = (block - offset) / divisor
        if self.method == "robust":
            return np.where(self.scaled_mask[column_slice, None], soft_clip(scaled), scaled)
        if self.method == "centred":
            return scaled.clip(-MAX_CENTRED_VALUE, MAX_CENTRED_VALUE)
        if self.method == "none" or not ((block < min_value) | (block > max_value)).any():
            return scaled
        if self.method == "minmax":
            return scaled.clip(0, 1)
        # A value outside the training range gets the z-score that it would have had as one of the
        # training rows.
        in_sample_scaled = scaled * np.sqrt(self.row_count / (self.row_count + 1 + scaled**2))
        lower_bound = np.minimum((min_value - offset) / divisor, in_sample_scaled)
        upper_bound = np.maximum((max_value - offset) / divisor, in_sample_scaled)
        return scaled.clip(lower_bound, upper_bound)


def compute_column_statistics(
    block: np.ndarray, scaled_mask: np.ndarray, method: InternalScalingMethod
) -> np.ndarray:
    """Compute `Scaler.column_statistics` for a block of columns.

    Parameters
    ----------
    block : ndarray of shape (column_count, row_count)
        The values. NaN is allowed only with the methods "robust" and "centred".
    scaled_mask : ndarray of shape (column_count,)
        False for indicator columns.
    method : InternalScalingMethod
        The scaling method.

    Returns
    -------
    ndarray of shape (4, column_count)
    """
    min_values = np.fmin.reduce(block, axis=1)
    max_values = np.fmax.reduce(block, axis=1)
    if method == "none":
        offsets = np.zeros(len(block))
        divisors = np.ones(len(block))
    elif method == "minmax":
        offsets = min_values
        divisors = max_values - min_values
    else:
        if method == "standard":
            offsets = block.mean(axis=1)
            spreads = block.std(axis=1)
        else:
            offsets, spreads = _compute_median_and_spread(block)
        spreads = np.where(spreads > 0, spreads, max_values - min_values)
        divisors = np.where(scaled_mask, spreads, 1.0)
    return np.array([offsets, divisors, min_values, max_values])


def _compute_median_and_spread(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and an outlier-resistant estimate of its standard deviation."""
    sorted_block = np.sort(block, axis=1)
    value_counts = (~np.isnan(block)).sum(axis=1)
    positions = np.array([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1])[:, None] * (value_counts - 1)
    # Rounding towards the median excludes the most extreme value from the outer quantiles.
    indices = np.vstack([np.ceil(positions[:4]), np.floor(positions[3:])]).astype(int)
    quantiles = sorted_block[np.arange(len(block)), indices]
    minimum, p5, p25, upper_median, lower_median, p75, p95, maximum = quantiles
    medians = (upper_median + lower_median) / 2
    spreads = np.maximum(
        (p75 - p25) / NORMAL_IQR, MIN_TAIL_SPREAD_FRACTION * (p95 - p5) / NORMAL_P5_P95_RANGE
    )

    extreme_counts = ((block == minimum[:, None]) | (block == maximum[:, None])).sum(axis=1)
    is_binary = extreme_counts == value_counts
    has_degenerate_quartiles = ((p75 <= p25) | is_binary) & (maximum > minimum)
    for i in np.flatnonzero(has_degenerate_quartiles):
        # Use the standard deviation of a two-valued column that equals the median, or else
        # differs from it by the median non-zero deviation.
        deviations = np.abs(sorted_block[i, : value_counts[i]] - lower_median[i])
        nonzero_fraction = np.mean(deviations > 0)
        median_deviation = np.median(deviations[deviations > 0])
        spreads[i] = median_deviation * np.sqrt(nonzero_fraction * (1 - nonzero_fraction))
    return medians, spreads
