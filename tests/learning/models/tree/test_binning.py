import numpy as np

from dmrun.learning.models.tree.binning import MISSING_BIN, fit_bin_mapper


def test_bins_preserve_order_and_separate_rare_values():
    continuous_values = np.random.default_rng(0).normal(size=5000)
    continuous_values[:9] = np.nan
    sparse_values = np.r_[np.zeros(4900), np.arange(1, 101)]
    X = np.c_[continuous_values, sparse_values]

    continuous_bins, sparse_bins = fit_bin_mapper(X, [], max_bins=200)(X).astype(int)

    assert set(continuous_bins[:9]) == {MISSING_BIN}
    sorted_bins = continuous_bins[9:][np.argsort(continuous_values[9:])]
    assert set(np.diff(sorted_bins)) == {0, 1}
    assert np.ptp(np.bincount(continuous_bins)[1:]) <= 2
    assert len(set(sparse_bins)) == 101
