"""The rows of one part file that are to be deleted."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.file_io import (
    iter_row_groups,
    read_row_count,
    rename_and_sync,
    write_parquet_file,
)
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.schemas import RESULT_SCHEMA, cast_to_schema


class ObsoleteRows:
    """A selection of the rows of a part file, which takes one byte of memory per row.

    Parameters
    ----------
    path : Path
        The part file.
    row_number_chunks : iterable of pyarrow.Array
        The zero-based numbers of the selected rows.

    Attributes
    ----------
    path : Path
        As passed.
    count : int
        The number of selected rows.
    """

    def __init__(self, path: Path, row_number_chunks: Iterable[pa.Array]) -> None:
        self.path = path
        self._mask = np.zeros(read_row_count(path), dtype=bool)
        for row_numbers in row_number_chunks:
            self._mask[row_numbers.to_numpy()] = True
        self.count = int(self._mask.sum())

    def estimate_bytes(self) -> int:
        """Estimate by how much the file shrinks without these rows."""
        if self._mask.all():
            return self.path.stat().st_size
        byte_count = 0.0
        offset = 0
        with self.path.open("rb") as file:
            parquet_file = pq.ParquetFile(file)
            for group_index in range(parquet_file.num_row_groups):
                row_count = parquet_file.metadata.row_group(group_index).num_rows
                mask = self._mask[offset : offset + row_count]
                offset += row_count
                if mask.any():
                    byte_count += _estimate_row_group_bytes(parquet_file, group_index, mask)
        return round(byte_count)

    def delete_rows(self, store_paths: StorePaths) -> None:
        """Replace the file atomically by one without these rows. Only the writer may call this."""
        if self._mask.all():
            with store_paths.acquire_delete_lock(wait=True):
                self.path.unlink()
            return
        temporary_path = self.path.with_name(".filtered.writing")
        write_parquet_file(temporary_path, RESULT_SCHEMA, self._iterate_retained_rows())
        # A reader opens a file more than once, and must find the same contents each time.
        with store_paths.acquire_delete_lock(wait=True):
            rename_and_sync(temporary_path, self.path)

    def _iterate_retained_rows(self) -> Iterator[pa.Table]:
        offset = 0
        for row_group in iter_row_groups(self.path):
            mask = self._mask[offset : offset + len(row_group)]
            offset += len(row_group)
            if not mask.all():
                yield cast_to_schema(row_group, RESULT_SCHEMA).filter(~mask)


def _estimate_row_group_bytes(
    parquet_file: pq.ParquetFile, group_index: int, mask: np.ndarray
) -> float:
    """Divide each column's bytes among its rows: equally, or by length for a detail table."""
    metadata = parquet_file.metadata.row_group(group_index)
    fractions: dict[str, float] = {}
    byte_count = 0.0
    for column in map(metadata.column, range(metadata.num_columns)):
        name = column.path_in_schema.partition(".")[0]
        if name not in fractions:
            fractions[name] = mask.mean()
            if name in DETAIL_TABLE_COLUMNS and column.num_values > metadata.num_rows:
                lists = parquet_file.read_row_group(group_index, [column.path_in_schema])[name]
                lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
                fractions[name] = lengths[mask].sum() / lengths.sum()
        byte_count += column.total_compressed_size * fractions[name]
    return byte_count
