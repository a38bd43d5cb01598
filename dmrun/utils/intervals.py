"""Confidence intervals for means."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def compute_t_interval_half_width(
    standard_deviation: ArrayLike, sample_count: ArrayLike
) -> np.ndarray:
    """Return the half-width of the 95% t interval for a mean.

    Parameters
    ----------
    standard_deviation : float or array-like
        The sample standard deviation.
    sample_count : int or array-like
        The sample size. A size of 1 gives NaN.

    Returns
    -------
    ndarray
        A scalar for scalar arguments, and a Series if an argument is a Series.
    """
    t_quantile = stdtrit(np.asarray(sample_count) - 1, 0.975)
    return t_quantile * standard_deviation / np.sqrt(sample_count)
