"""Conversion of rows to the tiled layout that the MLP kernels read."""

import math

import numpy as np

from dmrun.learning.models.mlp.backpropagation import VECTOR_WIDTH, TiledBatch
from dmrun.learning.numerics.jit import allocate_aligned_zeros

MAX_TILE_ROWS = 320
TILE_ROW_MULTIPLE = 64


def get_padded_width(unit_count: int) -> int:
    """Return `unit_count` plus one constant unit, rounded up to a multiple of `VECTOR_WIDTH`."""
    return (unit_count + VECTOR_WIDTH) // VECTOR_WIDTH * VECTOR_WIDTH


def build_input_tiles(X: np.ndarray) -> np.ndarray:
    """Add the constant input to the rows, and rearrange them into tiles.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The features.

    Returns
    -------
    ndarray of shape (tile_count, input_count, rows_per_tile)
        A cache-aligned float32 array, padded with rows whose features are zero.
    """
    row_count, feature_count = X.shape
    tile_count = math.ceil(row_count / MAX_TILE_ROWS)
    rows_per_tile = math.ceil(row_count / (TILE_ROW_MULTIPLE * tile_count)) * TILE_ROW_MULTIPLE
    input_count = get_padded_width(feature_count)
    X_padded = np.zeros((tile_count * rows_per_tile, input_count), np.float32)
    X_padded[:, 0] = 1
    X_padded[:row_count, 1 : feature_count + 1] = X

    buffer = allocate_aligned_zeros(tile_count * input_count, rows_per_tile)
    tiles = buffer.reshape(tile_count, input_count, rows_per_tile)
    tiles[:] = X_padded.reshape(tile_count, rows_per_tile, input_count).transpose(0, 2, 1)
    return tiles


def build_tiled_batch(tiles: np.ndarray, y: np.ndarray, sample_weights: np.ndarray) -> TiledBatch:
    """Combine tiled inputs with their labels and weights.

    Parameters
    ----------
    tiles : ndarray of shape (tile_count, input_count, rows_per_tile)
        The result of `build_input_tiles`.
    y : ndarray of shape (row_count,)
        The class indices.
    sample_weights : ndarray of shape (row_count,)
        The row weights, on any scale. A row with weight 0 is held out.

    Returns
    -------
    TiledBatch
    """
    normalized_weights = sample_weights / sample_weights.sum()
    return TiledBatch(
        tiles=tiles,
        labels=_tile_row_values(y, tiles, np.int32),
        sample_weights=_tile_row_values(normalized_weights, tiles, np.float32),
    )


def _tile_row_values(values: np.ndarray, tiles: np.ndarray, dtype: type[np.generic]) -> np.ndarray:
    """Pad one value per row with zeros, and reshape to (tile_count, rows_per_tile)."""
    tile_count, _, rows_per_tile = tiles.shape
    padded_values = np.zeros(tile_count * rows_per_tile, dtype)
    padded_values[: len(values)] = values
    return padded_values.reshape(tile_count, rows_per_tile)
