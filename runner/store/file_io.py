"""Reading and atomic writing of a store's files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from dmrun.runner.store.checksums import CHECKSUM_PLACEHOLDER_METADATA, write_checksum
from dmrun.runner.store.paths import StoreWriteError
from dmrun.utils.atomic_files import open_replacement

MAX_ROW_GROUP_ROW_COUNT = 100_000
MAX_ROW_GROUP_BYTES = 16 * 2**20


@contextmanager
def open_store_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for an atomic, durable write. An `OSError` becomes a `StoreWriteError`."""
    with _convert_write_errors():
        path.parent.mkdir(exist_ok=True)
        with open_replacement(path, path.with_name(f".{path.name}.writing"), "w+b") as file:
            yield cast(BinaryIO, file)
        sync_directory(path.parent)


def rename_and_sync(source_path: Path, target_path: Path) -> None:
    """Rename a file, and flush the rename to disk."""
    with _convert_write_errors():
        source_path.replace(target_path)
        sync_directory(target_path.parent)


def sync_directory(directory: Path) -> None:
    """Flush the creations, renames and deletions in `directory` to disk."""
    # A compacted part file must be durable before the files that it supersedes are deleted.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _convert_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreWriteError(error.strerror or str(error)) from error


def write_parquet_file(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Write `tables` atomically as one Parquet file with a checksum, and return the row count."""
    row_count = 0
    with open_store_file(path) as file:
        with (
            # Each write to a Python file object would have to acquire the GIL.
            pa.OSFile(os.fsencode(file.name), "wb") as sink,
            pq.ParquetWriter(
                sink,
                schema.remove_metadata(),
                compression="zstd",
                write_page_checksum=True,
                # Ids are hashes and values seldom repeat, so these two would only cost time.
                write_statistics=False,
                use_dictionary=False,
            ) as parquet_writer,
        ):
            for row_group in _batch_into_row_groups(tables):
                parquet_writer.write_table(row_group)
                row_count += len(row_group)
            parquet_writer.add_key_value_metadata(CHECKSUM_PLACEHOLDER_METADATA)
        write_checksum(file)
    return row_count


def _batch_into_row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    buffered_tables: list[pa.Table] = []
    row_count = 0
    byte_count = 0
    for table in tables:
        buffered_tables.append(table)
        row_count += len(table)
        byte_count += table.get_total_buffer_size()
        if row_count >= MAX_ROW_GROUP_ROW_COUNT or byte_count >= MAX_ROW_GROUP_BYTES:
            yield pa.concat_tables(buffered_tables)
            buffered_tables = []
            row_count = 0
            byte_count = 0
    if buffered_tables:
        yield pa.concat_tables(buffered_tables)


def iter_row_groups(path: Path) -> Iterator[pa.Table]:
    """Yield each row group of a Parquet file, verifying its page checksums."""
    with path.open("rb") as file:
        parquet_file = pq.ParquetFile(file, page_checksum_verification=True)
        yield from map(parquet_file.read_row_group, range(parquet_file.num_row_groups))


def read_parquet_file(path: Path) -> pa.Table:
    """Read one Parquet file, without inferring partitions from its path."""
    with path.open("rb") as file:
        return pq.ParquetFile(file).read()


def read_parquet_schema(path: Path) -> pa.Schema:
    """Read the schema of one Parquet file."""
    with path.open("rb") as file:
        return pq.read_schema(file)


def read_row_count(path: Path) -> int:
    """Read the number of rows from the footer of one Parquet file."""
    with path.open("rb") as file:
        return pq.read_metadata(file).num_rows
