"""64-bit hashes of rows, based on SplitMix64.

`compute_row_hashes` sums the hashes of the cells, so that one cell can be subtracted.
`extend_hashes` chains them instead. Its output is stored in the sketches of the atlas and of
result stores, and must not change.
"""

import numpy as np

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SPLITMIX_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def compute_cell_hashes(column: np.ndarray, column_index: int) -> np.ndarray:
    """Hash each float64 of `column` with `column_index`, using the SplitMix64 finalizer."""
    # Give all NaNs one bit pattern, and convert -0.0 to 0.0.
    bits = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
    bits = bits ^ np.uint64((column_index + 1) * _SPLITMIX_INCREMENT % 2**64)
    bits = _apply_xorshift(bits, 30) * _SPLITMIX_FIRST_MULTIPLIER
    bits = _apply_xorshift(bits, 27) * _SPLITMIX_SECOND_MULTIPLIER
    return _apply_xorshift(bits, 31)


def compute_row_hashes(values: np.ndarray) -> np.ndarray:
    """Hash each row of a matrix.

    Parameters
    ----------
    values : ndarray of float64 of shape (n_samples, n_features)
        The rows.

    Returns
    -------
    ndarray of uint64 of shape (n_samples,)
        The sum of `compute_cell_hashes` over the columns, modulo 2**64.
    """
    hashes = np.zeros(len(values), np.uint64)
    for column_index, column in enumerate(values.T):
        hashes += compute_cell_hashes(column, column_index)
    return hashes


def extend_hashes(hashes: np.ndarray, cell_keys: np.ndarray) -> np.ndarray:
    """Mix the unsigned integers `cell_keys` into the uint64 `hashes` of the preceding cells."""
    bits = (hashes + cell_keys + np.uint64(1)) * _SPLITMIX_FIRST_MULTIPLIER
    return _apply_xorshift(bits, 31) * _SPLITMIX_SECOND_MULTIPLIER


def _apply_xorshift(bits: np.ndarray, shift: int) -> np.ndarray:
    return bits ^ (bits >> np.uint64(shift))
