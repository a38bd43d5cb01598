"""A test of whether rows resemble their neighbours more than the sort order explains."""

import numpy as np

from dmrun.datasets.leakage.feature_matrix import MAX_FEATURE_COUNT, subtract_code_means
from dmrun.learning.numerics.sampling import renumber_codes
from dmrun.learning.preprocessing.feature_table import FeatureTable

# Values are sorted if their steps against the main direction are at most this fraction of the rest.
MAX_REVERSAL_RATIO = 0.1
# A sort key can also restart this many times, as in the concatenation of sorted files.
MAX_RESTART_COUNT = 2
# Each row is compared with the sum of this many preceding rows.
WINDOW_LENGTHS = (1, 4, 16)
MAX_SORT_KEY_COUNT = 30


def is_sorted(steps: np.ndarray, restart_count: int = 0) -> np.ndarray:
    """Return whether `steps` have one sign along axis 0, apart from `restart_count` and a few."""
    step_counts = np.array([(steps > 0).sum(axis=0), (steps < 0).sum(axis=0)])
    reversal_counts, main_counts = np.sort(step_counts, axis=0)
    max_reversal_counts = np.minimum(
        MAX_REVERSAL_RATIO * main_counts + restart_count, main_counts / 2
    )
    return (main_counts > 0) & (reversal_counts <= max_reversal_counts)


def find_sort_keys(feature_table: FeatureTable, labels: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Find the features by which the rows of each class are sorted.

    Parameters
    ----------
    feature_table : FeatureTable
        The rows, in order.
    labels : ndarray of shape (n_samples,)
        The class codes.

    Returns
    -------
    key_indices : list of int
        Feature indices. Each feature is sorted among the rows that tie on the earlier ones.
    strata : ndarray of shape (n_samples,)
        Codes that are equal for rows that tie on the class and on all keys, in one sorted run.
    """
    candidate_indices, columns = _build_sortable_columns(feature_table)
    restart_count = MAX_RESTART_COUNT * (int(labels.max()) + 1)
    strata = labels
    key_indices: list[int] = []
    while len(key_indices) < MAX_SORT_KEY_COUNT:
        row_order = np.argsort(strata, kind="stable")
        steps = np.diff(columns[row_order], axis=0)
        steps[np.isnan(steps) | (np.diff(strata[row_order]) != 0)[:, None]] = 0
        sorted_indices = np.flatnonzero(is_sorted(steps, restart_count))
        if not len(sorted_indices):
            break
        # A column with few net steps can be sorted by chance.
        directions = np.sign(steps[:, sorted_indices])
        net_counts = directions.sum(axis=0)
        best = np.abs(net_counts).argmax()
        run_ids = np.zeros(len(labels))
        run_ids[row_order[1:]] = np.cumsum(directions[:, best] * net_counts[best] < 0)
        key_indices.append(candidate_indices[sorted_indices[best]])
        strata = refine_strata(strata, np.c_[columns[:, sorted_indices[best]], run_ids])
    return key_indices, strata


def refine_strata(strata: np.ndarray, key_values: np.ndarray) -> np.ndarray:
    """Return codes that are equal for rows with equal `strata` and equal rows of `key_values`."""
    for column in key_values.T:
        value_codes = np.unique(column, return_inverse=True)[1]
        strata = renumber_codes(value_codes * (int(strata.max()) + 1) + strata)
    return strata


def compute_neighbour_z_score(X: np.ndarray, strata: np.ndarray) -> float:
    """Test the null hypothesis that the order of the rows within each stratum is random.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_columns)
        The scaled features, in order.
    strata : ndarray of shape (n_samples,)
        Non-negative codes. They include the class, so that sorting by class is no evidence.

    Returns
    -------
    float
        The maximum over `WINDOW_LENGTHS` of the standardized inner product of each centred row
        with the preceding rows of its stratum.
    """
    row_order = np.argsort(strata, kind="stable")
    strata = strata[row_order]
    X = subtract_code_means(X[row_order], strata)
    X /= np.maximum(X.std(axis=0), 1e-9)
    # Rare indicators would otherwise dominate the products.
    X = subtract_code_means(X.clip(-3, 3), strata)
    cumulative_sums = np.vstack([np.zeros(X.shape[1]), X.cumsum(axis=0)])
    row_indices = np.arange(len(X))
    stratum_starts = np.searchsorted(strata, strata)
    # Centring makes the expected product with each other row of the stratum negative.
    expected_products = -(X**2).sum(axis=1) / np.maximum(np.bincount(strata)[strata] - 1, 1)

    z_scores = []
    for window_length in WINDOW_LENGTHS:
        window_starts = np.maximum(row_indices - window_length, stratum_starts)
        window_sums = cumulative_sums[row_indices] - cumulative_sums[window_starts]
        products = np.einsum("ij,ij->i", X, window_sums)
        products -= (row_indices - window_starts) * expected_products
        z_scores.append(products.sum() / max(np.linalg.norm(products), 1e-6))
    return float(max(z_scores))


def _build_sortable_columns(feature_table: FeatureTable) -> tuple[list[int], np.ndarray]:
    """Return the most monotonic features: their indices, values and any alphabetical ranks."""
    values = feature_table.values
    feature_indices = []
    columns = []
    net_step_counts = (values[1:] > values[:-1]).sum(axis=0) - (values[1:] < values[:-1]).sum(
        axis=0
    )
    for feature_index in np.sort(np.argsort(-np.abs(net_step_counts))[:MAX_FEATURE_COUNT]):
        feature = feature_table.features[feature_index]
        column = values[:, feature_index]
        if feature.has_levels:
            # Level codes follow the row order, so the codes of distinct strings are always sorted.
            if len(np.unique(column)) > len(values) / 2:
                continue
            level_ranks = np.argsort(np.argsort(np.array(feature.levels, object)))
            level_codes = np.nan_to_num(column, nan=-1).astype(int)
            feature_indices.append(feature_index)
            columns.append(np.append(level_ranks, np.nan)[level_codes])
        feature_indices.append(feature_index)
        columns.append(column)
    return feature_indices, np.array(columns).reshape(-1, len(values)).T
