"""MinHash sketches, which detect that two tables have rows in common.

A sketch contains the smallest hashes of a table's complete rows, and of its shingles: runs of
adjacent cells in a row. A sample or a permutation of the table, or a copy with other column names
or fewer columns, has many of the same hashes. A copy with rescaled values does not. No row can be
recovered from a sketch.
"""

import zlib
from collections.abc import Collection

import numpy as np

from dmrun.datasets.leakage.row_hashing import extend_hashes
from dmrun.learning.preprocessing.feature_table import Feature, FeatureTable

SKETCH_SIZE = 256
SHINGLE_WIDTH = 4
MAX_SHINGLE_COUNT = 24
HASH_BIT_COUNT = 40
# With a smaller fraction of unique rows, as in a short survey, unrelated tables match by chance.
MIN_UNIQUE_FRACTION = 0.7
# The approximate number of hashes from which the fraction of unique rows is estimated.
UNIQUENESS_SAMPLE_SIZE = 50_000
MIN_SHARED_HASH_COUNT = 4
MIN_SHARED_HASH_FRACTION = 0.6

# The lowest bit of a hash in a sketch gives its type.
_ROW_PARITY = 0
_SHINGLE_PARITY = 1
# Values are clipped to this magnitude to be finite in float32.
_MAX_ABSOLUTE_VALUE = 1e38

MinHashSketch = Collection[int]


def compute_sketch(feature_table: FeatureTable) -> list[int]:
    """Compute the sketch of a table.

    Parameters
    ----------
    feature_table : FeatureTable
        The rows.

    Returns
    -------
    list of int
        Up to `SKETCH_SIZE` row hashes, which are even, followed by up to `SKETCH_SIZE` shingle
        hashes, which are odd.
    """
    row_count = len(feature_table.values)
    row_hashes = np.zeros(row_count, np.uint64)
    shingle_columns: list[np.ndarray] = []
    for feature, column in zip(feature_table.features, feature_table.values.T):
        cell_keys = _compute_cell_keys(feature, column)
        row_hashes = extend_hashes(row_hashes, cell_keys)
        if len(shingle_columns) < MAX_SHINGLE_COUNT + SHINGLE_WIDTH - 1:
            shingle_columns.append(cell_keys)

    shingle_count = max(len(shingle_columns) - SHINGLE_WIDTH + 1, 0)
    shingle_hashes = np.zeros((shingle_count, row_count), np.uint64)
    if shingle_count:
        for offset in range(SHINGLE_WIDTH):
            cell_keys = np.array(shingle_columns[offset : offset + shingle_count])
            shingle_hashes = extend_hashes(shingle_hashes, cell_keys)
    row_sketch = 2 * _select_min_hashes(row_hashes[None]) + _ROW_PARITY
    shingle_sketch = 2 * _select_min_hashes(shingle_hashes) + _SHINGLE_PARITY
    return [*row_sketch.tolist(), *shingle_sketch.tolist()]


def has_unique_row_hashes(sketch: MinHashSketch) -> bool:
    """Return whether `sketch` has row hashes, which requires most rows to be unique."""
    return any(value % 2 == _ROW_PARITY for value in sketch)


def has_row_overlap(first_sketch: MinHashSketch, second_sketch: MinHashSketch) -> bool:
    """Return whether most row hashes or most shingle hashes of one sketch are in the other."""
    if len(frozenset(first_sketch).intersection(second_sketch)) < MIN_SHARED_HASH_COUNT:
        return False
    for parity in (_ROW_PARITY, _SHINGLE_PARITY):
        first_hashes = {value for value in first_sketch if value % 2 == parity}
        second_hashes = {value for value in second_sketch if value % 2 == parity}
        hash_sets = (first_hashes, second_hashes)
        # A full sketch has no information about hashes above its maximum.
        max_hash = min(
            max(hashes) if len(hashes) == SKETCH_SIZE else np.inf for hashes in hash_sets
        )
        comparable_count = min(sum(value <= max_hash for value in hashes) for hashes in hash_sets)
        min_shared_count = max(MIN_SHARED_HASH_COUNT, MIN_SHARED_HASH_FRACTION * comparable_count)
        if len(first_hashes & second_hashes) >= min_shared_count:
            return True
    return False


def _compute_cell_keys(feature: Feature, column: np.ndarray) -> np.ndarray:
    """Convert `column` to unsigned integers, with 0 for missing values."""
    if feature.has_levels:
        # Hash the level strings, because the codes depend on which rows a sample contains.
        level_keys = np.array([*(zlib.crc32(level.encode()) for level in feature.levels), 0])
        return level_keys[np.nan_to_num(column, nan=-1).astype(int)].astype(np.uint64)
    finite_values = np.nan_to_num(column.clip(-_MAX_ABSOLUTE_VALUE, _MAX_ABSOLUTE_VALUE))
    # Adding 0.0 converts -0.0 to 0.0.
    return (finite_values + 0.0).astype(np.float32).view(np.uint32)


def _select_min_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return the smallest unique `hashes`, from the positions where most hashes are unique.

    `hashes` has shape (n_positions, n_samples), with one position for each shingle.
    """
    hashes = (hashes >> np.uint64(64 - HASH_BIT_COUNT)).astype(np.int64)
    sample_threshold = 2**HASH_BIT_COUNT * UNIQUENESS_SAMPLE_SIZE / max(hashes.size, 1)
    positions, row_indices = np.nonzero(hashes < sample_threshold)
    sample = hashes[positions, row_indices]
    _, inverse, counts = np.unique(sample, return_inverse=True, return_counts=True)
    is_unique = counts[inverse] == 1
    unique_fractions = np.bincount(positions, is_unique) / np.maximum(np.bincount(positions), 1)
    is_eligible = is_unique & (unique_fractions[positions] >= MIN_UNIQUE_FRACTION)
    return np.sort(sample[is_eligible])[:SKETCH_SIZE]
