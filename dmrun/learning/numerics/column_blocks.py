"""Column-wise operations on blocks of columns.

A loop over single columns is slow on wide data, and a transposed copy of a large dataset needs too
much memory.
"""

from collections.abc import Callable, Iterator

import numpy as np

MAX_BLOCK_ELEMENTS = 100_000


def iterate_column_blocks(
    X: np.ndarray, column_indices: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield transposed copies of the columns of `X`, about `MAX_BLOCK_ELEMENTS` values at a time.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The data.
    column_indices : ndarray of int, optional
        The columns to include. By default, all of them.

    Yields
    ------
    block_slice : slice
        The block's range within `column_indices`.
    block : ndarray of shape (block_size, row_count)
        A C-contiguous copy with one column of `X` in each row.
    """
    if column_indices is None:
        column_indices = np.arange(X.shape[1])
    block_size = max(1, MAX_BLOCK_ELEMENTS // max(len(X), 1))
    for start in range(0, len(column_indices), block_size):
        block_slice = slice(start, start + block_size)
        yield block_slice, np.ascontiguousarray(X.T[column_indices[block_slice]])


def reduce_columns(reduce_block: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    """Compute one value for each column of `X`.

    Parameters
    ----------
    reduce_block : callable
        Maps a transposed block of shape (block_size, row_count) to shape (block_size,).
    X : ndarray of shape (row_count, column_count)
        The data.

    Returns
    -------
    ndarray of shape (column_count,)
    """
    return np.concatenate([reduce_block(block) for _, block in iterate_column_blocks(X)])


def find_tie_ranges(sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the index range of the run of equal values that contains each element.

    Parameters
    ----------
    sorted_values : ndarray of shape (block_size, row_count)
        Values that are sorted along the last axis.

    Returns
    -------
    starts, stops : ndarray of shape (block_size, row_count)
        The inclusive start and exclusive stop of each element's run.
    """
    block_size, row_count = sorted_values.shape
    is_run_boundary = np.ones((block_size, row_count + 1), bool)
    is_run_boundary[:, 1:-1] = sorted_values[:, 1:] != sorted_values[:, :-1]
    indices = np.arange(row_count)
    starts = np.maximum.accumulate(is_run_boundary[:, :-1] * indices, axis=1)
    reversed_starts = np.maximum.accumulate(is_run_boundary[:, :0:-1] * indices, axis=1)
    return starts, row_count - reversed_starts[:, ::-1]
