"""Mean ranks, Elo ratings and loss ratios, with bootstrap intervals over families of datasets."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from dmrun.reports.statistics.elo import fit_elo_ratings
from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL

RESAMPLE_COUNT = 1000
# Bounds the memory of the Elo fit, which holds several matrices for each resample.
RESAMPLE_BATCH_COUNT = 10
BOOTSTRAP_SEED = 0


def compute_ranks(wins: np.ndarray) -> np.ndarray:
    """Convert `wins`, whose last two axes are those of `summarize_families`, to ranks from 1."""
    return wins.shape[-1] + 0.5 - wins.sum(axis=-1)


def summarize_families(wins: np.ndarray, log_ratios: np.ndarray) -> pd.DataFrame:
    """Aggregate the comparisons within each family, with equal weights.

    Parameters
    ----------
    wins : ndarray of shape (family_count, classifier_count, classifier_count)
        The fraction of each family's sources on which classifier ``i`` beats ``j``. A tie counts
        half, so the diagonal is 0.5.
    log_ratios : ndarray of shape (family_count, classifier_count)
        The mean logarithm of each classifier's loss over the reference's, or NaN if either has no
        score in that family.

    Returns
    -------
    DataFrame
        A row for each classifier, with ``mean_rank``, ``elo`` and ``ratio``, and the bounds of
        their 95% intervals with the suffixes ``_low`` and ``_high``. They are NaN for one family.
    """
    family_count = len(wins)
    rng = np.random.default_rng(BOOTSTRAP_SEED)
    probabilities = np.full(family_count, 1 / family_count)
    resampled_counts = rng.multinomial(family_count, probabilities, RESAMPLE_COUNT)
    # The first row is the sample itself.
    counts = np.vstack([np.ones(family_count), resampled_counts])
    ratings = [
        fit_elo_ratings(np.tensordot(batch, wins, 1))
        for batch in np.array_split(counts, RESAMPLE_BATCH_COUNT)
    ]
    # A resample may contain no family with a ratio.
    with np.errstate(invalid="ignore"):
        mean_log_ratios = counts @ np.nan_to_num(log_ratios) / (counts @ ~np.isnan(log_ratios))
    statistics = {
        "mean_rank": counts @ compute_ranks(wins) / family_count,
        "elo": np.vstack(ratings),
        "ratio": np.exp(mean_log_ratios),
    }
    columns: dict[str, np.ndarray] = {}
    for name, values in statistics.items():
        low, high = _compute_expanded_interval(values[1:], family_count)
        columns |= {name: values[0], f"{name}_low": low, f"{name}_high": high}
    table = pd.DataFrame(columns)
    ratio_counts = np.count_nonzero(~np.isnan(log_ratios), axis=0)
    table.loc[ratio_counts < 2, ["ratio_low", "ratio_high"]] = np.nan
    return table


def _compute_expanded_interval(resampled_values: np.ndarray, sample_size: int) -> np.ndarray:
    """Return the percentile interval, at the wider levels that give a t interval's width."""
    if sample_size < 2:
        return np.full((2, resampled_values.shape[1]), np.nan)
    t_quantile = stdtrit(sample_size - 1, SIGNIFICANCE_LEVEL / 2)
    level = ndtr(np.sqrt(sample_size / (sample_size - 1)) * t_quantile)
    return pd.DataFrame(resampled_values).quantile([level, 1 - level]).to_numpy()
