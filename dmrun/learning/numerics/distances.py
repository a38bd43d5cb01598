"""Pairwise distances, computed in blocks. The full matrix is stored only for small datasets."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from dmrun.learning.numerics.jit import IntLike, allocate_aligned_zeros, jit_exact_kernel
from dmrun.learning.numerics.threads import map_parallel, raise_if_cancelled

MAX_STORED_ROWS = 6000
# The number of points in a tile.
TILE_WIDTH = 128
# A block is the rows of one parallel task, and a strip is the rows of one `fill_distances` call.
MAX_BLOCK_ELEMENTS = 2_000_000
MIN_BLOCK_ROWS = 8
STRIP_ROW_COUNT = 64

# The attributes `matrix`, `points`, `tiles` and `is_manhattan` of a `PairwiseDistances`.
DistanceKernelArgs = tuple[np.ndarray, np.ndarray, np.ndarray, bool]


class PairwiseDistances:
    """Euclidean or Manhattan distances between the rows of a matrix.

    Differences are computed in float64, so that dense clusters far from the origin keep their
    neighbour order. Distances are then rounded to float32, so that mathematically equal distances
    tie exactly.

    Parameters
    ----------
    X : ndarray of shape (row_count, feature_count)
        The points.
    is_manhattan : bool, default=False
        Whether to use Manhattan instead of Euclidean distance.
    store_matrix : bool, default=True
        Whether to store the distances of up to `MAX_STORED_ROWS` rows. Pass False if each distance
        is read only once.

    Attributes
    ----------
    distance_unit : float
        The unit of all distances: a power of two that keeps their squares within float32's range.
    points : ndarray of shape (row_count, padded_feature_count)
        The result of `transform_points` for `X`.
    tiles : ndarray of shape (tile_count, padded_feature_count, TILE_WIDTH)
        The result of `build_point_tiles` for `points`.
    on_rows_processed : callable
        A progress callback that receives the row count of each completed block.
    """

    def __init__(
        self, X: np.ndarray, *, is_manhattan: bool = False, store_matrix: bool = True
    ) -> None:
        self.is_manhattan = is_manhattan
        self.on_rows_processed: Callable[[int], None] = _ignore_progress
        self.is_matrix_stored = store_matrix and len(X) <= MAX_STORED_ROWS
        self.row_count, self.feature_count = X.shape
        _, max_exponent = np.frexp(max(X.max(), -X.min()))
        self.distance_unit = 2.0**max_exponent
        self.points = self.transform_points(X)
        self.tiles = build_point_tiles(self.points)

    def transform_points(self, X: np.ndarray) -> np.ndarray:
        """Divide `X` by `distance_unit`, and pad it with zeros to a multiple of four columns."""
        row_count, feature_count = X.shape
        points = np.zeros((row_count, (feature_count + 3) // 4 * 4))
        np.divide(X, self.distance_unit, out=points[:, :feature_count])
        return points

    @cached_property
    def matrix(self) -> np.ndarray:
        """The float32 distance matrix, or an empty array unless `is_matrix_stored`."""
        size = self.row_count if self.is_matrix_stored else 0
        matrix = np.empty((size, size), np.float32)

        def fill_block(rows: slice) -> None:
            # The matrix is symmetric, so each strip is computed only up to the diagonal.
            for strip in _iterate_strips(rows):
                strip_distances = np.empty((strip.stop - strip.start, strip.stop), np.float32)
                fill_distances(self.points[strip], self.tiles, self.is_manhattan, strip_distances)
                matrix[strip, : strip.stop] = strip_distances
                matrix[: strip.start, strip] = strip_distances[:, : strip.start].T

        self.process_row_blocks(size, fill_block)
        return matrix

    def get_single_pass_view(self) -> Self:
        """Return `self` if `matrix` is already computed, or else a copy that does not store it."""
        if "matrix" in vars(self):
            return self
        view = copy(self)
        view.is_matrix_stored = False
        return view

    @property
    def kernel_args(self) -> DistanceKernelArgs:
        """The first argument of `get_row_distances`, for kernels that need random row access."""
        return self.matrix, self.points, self.tiles, self.is_manhattan

    def scan_blocks(
        self, visit_block: Callable[..., None], *args: object, queries: np.ndarray | None = None
    ) -> None:
        """Pass all distances to a callback, in parallel blocks of rows.

        Parameters
        ----------
        visit_block : callable
            Called as ``visit_block(block, first_row, *args)``, where ``block[i, j]`` is the
            distance from query ``first_row + i`` to point ``j``.
        *args
            Further arguments of `visit_block`.
        queries : ndarray, optional
            A result of `transform_points`. By default, `points`.
        """
        use_matrix = queries is None and self.matrix.size > 0
        query_points = self.points if queries is None else queries

        def scan_rows(rows: slice) -> None:
            block_row_count = rows.stop - rows.start
            if use_matrix:
                visit_block(self.matrix[rows], rows.start, *args)
            else:
                # A small reused buffer stays in the CPU cache; a large one causes page faults.
                buffer_shape = (min(STRIP_ROW_COUNT, block_row_count), self.row_count)
                buffer = np.empty(buffer_shape, np.float32)
                for strip in _iterate_strips(rows):
                    block = buffer[: strip.stop - strip.start]
                    fill_distances(query_points[strip], self.tiles, self.is_manhattan, block)
                    visit_block(block, strip.start, *args)
            self.on_rows_processed(block_row_count)

        self.process_row_blocks(len(query_points), scan_rows)

    def iterate_row_blocks(self, row_count: int) -> Iterator[slice]:
        """Yield slices of ``range(row_count)`` for a sequential pass, and report its progress.

        A kernel cannot be interrupted, so call it once for each block.
        """
        for rows in self._split_rows(row_count, MIN_BLOCK_ROWS):
            raise_if_cancelled()
            yield rows
            self.on_rows_processed(rows.stop - rows.start)

    def process_row_blocks(
        self,
        row_count: int,
        process_block: Callable[[slice], None],
        min_block_rows: int = MIN_BLOCK_ROWS,
    ) -> None:
        """Call a function on blocks of rows in parallel.

        Parameters
        ----------
        row_count : int
            The total number of rows.
        process_block : callable
            Receives the slice of each block.
        min_block_rows : int, default=8
            The minimum size of every block but the last.
        """
        map_parallel(process_block, self._split_rows(row_count, min_block_rows))

    def _split_rows(self, row_count: int, min_block_rows: int) -> list[slice]:
        block_size = max(min_block_rows, MAX_BLOCK_ELEMENTS // self.row_count)
        starts = range(0, row_count, block_size)
        return [slice(start, min(start + block_size, row_count)) for start in starts]


def _iterate_strips(rows: slice) -> Iterator[slice]:
    for start in range(rows.start, rows.stop, STRIP_ROW_COUNT):
        yield slice(start, min(start + STRIP_ROW_COUNT, rows.stop))


def _ignore_progress(row_count: int) -> None:
    """Do nothing. Unlike a lambda, this default keeps `PairwiseDistances` picklable."""


def build_point_tiles(points: np.ndarray, tile_width: int = TILE_WIDTH) -> np.ndarray:
    """Rearrange points into transposed tiles that fit the L1 cache.

    Parameters
    ----------
    points : ndarray of shape (point_count, feature_count)
        The points, in float32 or float64.
    tile_width : int, default=128
        The number of points in a tile. The last tile is padded with zeros.

    Returns
    -------
    ndarray of shape (tile_count, feature_count, tile_width)
        A cache-aligned array with the dtype of `points`.
    """
    point_count, feature_count = points.shape
    padding = np.zeros((-point_count % tile_width, feature_count), points.dtype)
    padded_points = np.vstack([points, padding])
    float32_count = padded_points.nbytes // np.dtype(np.float32).itemsize
    buffer = allocate_aligned_zeros(1, float32_count).view(points.dtype)
    tiles = buffer.reshape(-1, feature_count, tile_width)
    tiles[:] = padded_points.reshape(-1, tile_width, feature_count).transpose(0, 2, 1)
    return tiles


@jit_exact_kernel
def fill_distances(
    queries: np.ndarray, tiles: np.ndarray, is_manhattan: bool, out: np.ndarray
) -> None:
    """Compute the distances from queries to tiled points.

    Parameters
    ----------
    queries : ndarray of shape (query_count, feature_count)
        The query points. `feature_count` must be a multiple of four.
    tiles : ndarray of shape (tile_count, feature_count, TILE_WIDTH)
        The result of `build_point_tiles`.
    is_manhattan : bool
        Whether to use Manhattan instead of Euclidean distance.
    out : ndarray of shape (query_count, point_count)
        Receives the distances to the first `point_count` points.
    """
    sum_buffer = np.empty(TILE_WIDTH)
    for start in range(0, out.shape[1], TILE_WIDTH):
        tile = tiles[start // TILE_WIDTH]
        sums = sum_buffer[: out.shape[1] - start]
        for query in range(len(queries)):
            for j in range(len(sums)):
                sums[j] = 0.0
            # The loop over features is unrolled by four.
            for feature in range(0, queries.shape[1], 4):
                query0 = queries[query, feature]
                query1 = queries[query, feature + 1]
                query2 = queries[query, feature + 2]
                query3 = queries[query, feature + 3]
                column0 = tile[feature]
                column1 = tile[feature + 1]
                column2 = tile[feature + 2]
                column3 = tile[feature + 3]
                if is_manhattan:
                    for j in range(len(sums)):
                        diff0 = column0[j] - query0
                        diff1 = column1[j] - query1
                        diff2 = column2[j] - query2
                        diff3 = column3[j] - query3
                        sums[j] += (abs(diff0) + abs(diff1)) + (abs(diff2) + abs(diff3))
                else:
                    for j in range(len(sums)):
                        diff0 = column0[j] - query0
                        diff1 = column1[j] - query1
                        diff2 = column2[j] - query2
                        diff3 = column3[j] - query3
                        sums[j] += (diff0 * diff0 + diff1 * diff1) + (diff2 * diff2 + diff3 * diff3)
            distances = out[query, start : start + TILE_WIDTH]
            for j in range(len(distances)):
                rounded_sum = np.float32(sums[j])
                distances[j] = rounded_sum if is_manhattan else np.sqrt(rounded_sum)


@jit_exact_kernel
def get_row_distances(
    kernel_args: DistanceKernelArgs, row: IntLike, buffer: np.ndarray
) -> np.ndarray:
    """Return the distances from one point to all points.

    Parameters
    ----------
    kernel_args : tuple
        `PairwiseDistances.kernel_args`.
    row : int
        The index of the point.
    buffer : ndarray of shape (1, row_count)
        Receives the distances if the matrix is not stored.

    Returns
    -------
    ndarray of shape (row_count,)
        A view of the stored matrix or of `buffer`.
    """
    matrix, points, tiles, is_manhattan = kernel_args
    if matrix.size:
        return matrix[row]
    fill_distances(points[row : row + 1], tiles, is_manhattan, buffer)
    return buffer[0]
