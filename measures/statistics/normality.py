"""The Henze-Zirkler test of multivariate normality."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from dmrun.learning.numerics.distances import PairwiseDistances
from dmrun.learning.numerics.jit import approximate_exp, jit_kernel
from dmrun.learning.numerics.pca import compute_principal_components

# The precision of the kernel sums. In high dimensions, the null variance is smaller than this.
MIN_LOG_VARIANCE = 1e-12
# Keeps the logarithm finite if rounding makes the statistic non-positive.
MIN_STATISTIC = 1e-300


class NormalityTestResult(NamedTuple):
    """The result of the Henze-Zirkler test.

    Attributes
    ----------
    bhep_distance : float
        The Baringhaus-Henze-Epps-Pulley distance from normality: the statistic per row.
    p_value : float
        From the log-normal approximation to the null distribution.
    """

    bhep_distance: float
    p_value: float


def run_henze_zirkler_test(X: np.ndarray) -> NormalityTestResult:
    """Test whether the rows of a matrix have a multivariate normal distribution.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        Directions with zero variance are ignored.

    Returns
    -------
    NormalityTestResult
        A distance of 0 and a p-value of 1 if all rows are identical.
    """
    X_whitened = compute_principal_components(X).whiten_rows(X)
    n, d = X_whitened.shape
    if d == 0:
        return NormalityTestResult(0.0, 1.0)
    # b is the square of the test's smoothing parameter, beta.
    b = 0.5 * (n * (2 * d + 1) / 4) ** (2 / (d + 4))

    distances = PairwiseDistances(X_whitened)
    kernel_sums = np.empty(n)
    distances.scan_blocks(_fill_rbf_sums, b / 2 * distances.distance_unit**2, kernel_sums)
    sample_term = kernel_sums.sum() / n**2
    squared_norms = (X_whitened**2).sum(axis=1)
    cross_term = 2 * (1 + b) ** (-d / 2) * np.exp(-b / (2 + 2 * b) * squared_norms).mean()
    normal_term = (1 + 2 * b) ** (-d / 2)
    bhep_distance = sample_term - cross_term + normal_term

    null_mean, null_variance = _compute_null_moments(d, b)
    log_variance = max(np.log1p(null_variance / null_mean**2), MIN_LOG_VARIANCE)
    statistic = max(n * bhep_distance, MIN_STATISTIC)
    z = (np.log(statistic / null_mean) + log_variance / 2) / np.sqrt(log_variance)
    return NormalityTestResult(bhep_distance, float(ndtr(-z)))


def _compute_null_moments(d: int, b: float) -> tuple[float, float]:
    """Return the statistic's null mean and variance, for `d` dimensions and beta squared `b`."""
    a = 1 + 2 * b
    w = (1 + b) * (1 + 3 * b)
    m = d * (d + 2)
    mean = 1 - a ** (-d / 2) * (1 + d * b / a + m * b**2 / (2 * a**2))
    variance = (
        2 * (1 + 4 * b) ** (-d / 2)
        + 2 * a**-d * (1 + 2 * d * b**2 / a**2 + 3 * m * b**4 / (4 * a**4))
        - 4 * w ** (-d / 2) * (1 + 3 * d * b**2 / (2 * w) + m * b**4 / (2 * w**2))
    )
    return mean, variance


@jit_kernel
def _fill_rbf_sums(
    distance_block: np.ndarray, first_row_index: int, gamma: float, kernel_sums: np.ndarray
) -> None:
    """Fill `kernel_sums` with each row's sum of ``exp(-gamma * distance**2)``."""
    for i in range(len(distance_block)):
        row_sum = np.float64(0)
        for j in range(distance_block.shape[1]):
            row_sum += approximate_exp(
                np.float32(-gamma) * distance_block[i, j] * distance_block[i, j]
            )
        kernel_sums[first_row_index + i] = row_sum
