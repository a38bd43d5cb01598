"""Comparison of classifiers by their mean ranks over datasets (Demšar, JMLR 7, 2006)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from dmrun.learning.metrics.registry import Metric
from dmrun.utils.intervals import compute_t_interval_half_width

SIGNIFICANCE_LEVEL = 0.05
# Losses that are equal to this many decimal places are ties.
TIE_DECIMALS = 12
# Avoids division by zero if all classifiers are tied on every dataset.
MIN_SUM_OF_SQUARES = 1e-300


class FriedmanTestResult(NamedTuple):
    """The result of `rank_classifiers`.

    Attributes
    ----------
    mean_ranks : Series
        The mean rank of each classifier; 1 is best.
    statistic, p_value : float
        Friedman's chi-squared statistic, corrected for ties, and its p-value.
    critical_difference : float
        The smallest significant difference in mean rank, by Nemenyi's test.
    """

    mean_ranks: pd.Series
    statistic: float
    p_value: float
    critical_difference: float


def rank_classifiers(losses: pd.DataFrame) -> FriedmanTestResult:
    """Run the Friedman and Nemenyi tests.

    Parameters
    ----------
    losses : DataFrame of shape (dataset_count, classifier_count)
        The loss of each classifier on each dataset.

    Returns
    -------
    FriedmanTestResult
    """
    return run_friedman_test(losses.round(TIE_DECIMALS).rank(axis=1))


def run_friedman_test(ranks: pd.DataFrame) -> FriedmanTestResult:
    """Run the tests of `rank_classifiers` on `ranks`, whose rows may be means of several ranks."""
    dataset_count, k = ranks.shape
    centred_ranks = ranks - (k + 1) / 2
    total_sum_of_squares = max((centred_ranks**2).sum().sum(), MIN_SUM_OF_SQUARES)
    statistic = (k - 1) * (centred_ranks.sum() ** 2).sum() / total_sum_of_squares
    p_value = chdtrc(k - 1, statistic)
    standard_error = np.sqrt(k * (k + 1) / (12 * dataset_count))
    critical_difference = _compute_studentized_range_quantile(k) * standard_error
    return FriedmanTestResult(ranks.mean(), statistic, p_value, critical_difference)


def compare_with_best_classifier(metric_values: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Compare each classifier with the one that has the best mean, paired by dataset.

    Parameters
    ----------
    metric_values : DataFrame of shape (dataset_count, classifier_count)
        The value of `metric` for each classifier on each dataset.
    metric : Metric
        Defines which values are better.

    Returns
    -------
    DataFrame
        A row for each classifier, best first: its mean, its mean excess loss with a 95% paired t
        interval, and its wins and losses against the best.
    """
    losses = metric.to_loss(metric_values)
    sorted_names = losses.mean().sort_values(kind="stable").index
    excess_losses = losses[sorted_names].sub(losses[sorted_names[0]], axis=0).round(TIE_DECIMALS)
    mean_excess_losses = excess_losses.mean()
    half_widths = compute_t_interval_half_width(excess_losses.std(), len(excess_losses))
    columns = {
        f"mean {metric.title}": metric_values[sorted_names].mean(),
        "difference from best": mean_excess_losses,
        "low": mean_excess_losses - half_widths,
        "high": mean_excess_losses + half_widths,
        "wins": (excess_losses < 0).sum(),
        "losses": (excess_losses > 0).sum(),
    }
    return pd.DataFrame(columns).reset_index(names="classifier")


def _compute_studentized_range_quantile(k: int) -> float:
    """Return the upper `SIGNIFICANCE_LEVEL` quantile of the range of `k` standard normals."""
    # Integrate numerically, because scipy.stats is slow to import.
    z = np.linspace(-7, 7, 281)
    ranges = np.linspace(2, 8, 601)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    interval_probabilities = ndtr(z + ranges[:, None]) - ndtr(z)
    cdf = k * np.trapezoid(density * interval_probabilities ** (k - 1), z, axis=1)
    return float(np.interp(1 - SIGNIFICANCE_LEVEL, cdf, ranges))
