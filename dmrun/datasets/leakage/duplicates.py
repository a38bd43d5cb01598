"""Detection of duplicate rows, as opposed to rows that are equal by chance."""

import numpy as np

from dmrun.datasets.leakage.row_hashing import compute_cell_hashes, compute_row_hashes
from dmrun.learning.numerics.sampling import renumber_codes

# A smaller fraction of duplicate rows changes an error estimate by at most about 0.01.
MIN_DUPLICATE_FRACTION = 0.025
# The same for the duplicates within one class, and the balanced error.
MIN_CLASS_DUPLICATE_FRACTION = 0.05
MIN_DISTINCT_ROW_COUNT = 10
# A column with at least this many distinct values is treated as continuous.
MIN_CONTINUOUS_VALUE_COUNT = 20
# A repeated row is a duplicate if independent columns would repeat it with a lower probability.
MAX_COLLISION_PROBABILITY = 0.02
# A row that repeats more than this multiple of the median, such as a row of zeros, is a mode of
# the distribution and not a duplicate.
MAX_MULTIPLICITY_RATIO = 10
# These are added to the multiplicities, so that one or two modes cannot determine the median.
PRIOR_MULTIPLICITIES = (2, 2, 2)


def has_many_repeats(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether many rows of any class in `labels` repeat one of the earlier `codes`."""
    repeat_count = len(codes) - np.count_nonzero(np.bincount(codes))
    if not 0 < repeat_count < MIN_DUPLICATE_FRACTION * len(codes):
        return bool(repeat_count)
    is_repeat = np.ones(len(codes), bool)
    is_repeat[np.unique(codes, return_index=True)[1]] = False
    repeat_counts = np.bincount(labels, is_repeat)
    min_counts = np.maximum(MIN_CLASS_DUPLICATE_FRACTION * np.bincount(labels), 2)
    return bool((repeat_counts >= min_counts).any())


def find_duplicate_groups(values: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Group each row with its duplicates.

    Rows of a few discrete features repeat by chance, and new rows repeat them too. A repeated row
    counts as a duplicate only if its continuous values are unlikely to recur, or if no row
    differs from it in exactly one cell, as some would if rows repeated by chance.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        The feature values.
    labels : ndarray of shape (n_samples,)
        The class codes.

    Returns
    -------
    ndarray of shape (n_samples,) or None
        Consecutive group codes, or None if repeats are rare or mostly explained by chance.
    """
    row_count = len(values)
    distinct_hashes, first_rows, codes, multiplicities = np.unique(
        compute_row_hashes(values), return_index=True, return_inverse=True, return_counts=True
    )
    distinct_count = len(distinct_hashes)
    if distinct_count < MIN_DISTINCT_ROW_COUNT or not has_many_repeats(codes, labels):
        return None

    log_probabilities = np.full(distinct_count, np.log(distinct_count))
    has_hamming_neighbour = np.zeros(distinct_count, bool)
    for column_index, column in enumerate(values[first_rows].T):
        cell_hashes = compute_cell_hashes(column, column_index)
        value_counts = _count_occurrences(cell_hashes)
        distinct_value_count = (1 / value_counts).sum()
        if distinct_value_count >= MIN_CONTINUOUS_VALUE_COUNT:
            log_probabilities += np.log(value_counts / distinct_count)
        has_hamming_neighbour |= _count_occurrences(distinct_hashes - cell_hashes) > 1

    is_repeated = multiplicities > 1
    is_improbable = log_probabilities < np.log(MAX_COLLISION_PROBABILITY)
    median_multiplicity = np.median([*multiplicities[is_repeated], *PRIOR_MULTIPLICITIES])
    is_duplicate = is_repeated & (is_improbable | ~has_hamming_neighbour)
    is_duplicate &= multiplicities <= MAX_MULTIPLICITY_RATIO * median_multiplicity
    if is_duplicate.sum() <= is_repeated.sum() / 2:
        return None
    singleton_codes = distinct_count + np.arange(row_count)
    groups = renumber_codes(np.where(is_duplicate[codes], codes, singleton_codes))
    return groups if has_many_repeats(groups, labels) else None


def _count_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each element of `keys`, the number of elements that equal it."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]
