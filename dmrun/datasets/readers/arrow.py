"""The readers for Parquet files, Feather files and Arrow tables."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq

from dmrun.datasets.table import RawTable
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit, check_shape

# This schema metadata marks strings that dmrun copied from a text file, so that they are parsed
# by the same rules as in that file.
TEXT_METADATA_KEY = b"dmrun.text"
# The `RawTable` attribute for each key of that metadata. The keys are stored in users' files.
TEXT_METADATA_FIELDS = {
    "decimal_mark": "detected_decimal_mark",
    "semicolons": "is_semicolon_delimited",
    "stores_numbers": "has_native_numbers",
    "named": "has_header",
}
# Binary data may be this many times the byte limit of text files.
_BINARY_SIZE_FACTOR = 2


def attach_text_metadata(arrow_table: pa.Table, source: RawTable) -> pa.Table:
    """Store the text format of `source` in the schema metadata of `arrow_table`."""
    metadata = {key: getattr(source, name) for key, name in TEXT_METADATA_FIELDS.items()}
    return arrow_table.replace_schema_metadata({TEXT_METADATA_KEY: json.dumps(metadata)})


def read_arrow_table(arrow_table: pa.Table) -> RawTable:
    """Convert `arrow_table` to a `RawTable`, which is typed unless it has text metadata."""
    check_shape(*arrow_table.shape)
    serialized_metadata = (arrow_table.schema.metadata or {}).get(TEXT_METADATA_KEY)
    if serialized_metadata:
        metadata = json.loads(serialized_metadata)
        attributes = {name: metadata[key] for key, name in TEXT_METADATA_FIELDS.items()}
        return RawTable(arrow_table.column_names, arrow_table.columns, **attributes)
    return RawTable(
        arrow_table.column_names,
        arrow_table.columns,
        is_typed=True,
        pandas_index_columns=_find_pandas_index_columns(arrow_table),
    )


def read_parquet(path: Path) -> RawTable:
    """Read the Parquet file `path`, after checking its uncompressed size against the limits."""
    with _wrap_arrow_errors("Parquet"), pq.ParquetFile(path) as file:
        metadata = file.metadata
        check_shape(metadata.num_rows, metadata.num_columns)
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        byte_count = sum(row_group.total_byte_size for row_group in row_groups)
        check_limit("uncompressed bytes", byte_count // _BINARY_SIZE_FACTOR)
        _check_decoded_string_size(path, file)
        return read_arrow_table(_move_pandas_index_first(file.read()))


def read_feather(path: Path) -> RawTable:
    """Read the Feather file `path`, checking the limits after each batch."""
    with _wrap_arrow_errors("Feather"), pa.ipc.open_file(path) as file:
        batches = []
        row_count = 0
        byte_count = 0
        for batch_index in range(file.num_record_batches):
            batch = file.get_batch(batch_index)
            batches.append(batch)
            row_count += batch.num_rows
            byte_count += batch.nbytes
            check_shape(row_count, batch.num_columns)
            check_limit("uncompressed bytes", byte_count // _BINARY_SIZE_FACTOR)
        arrow_table = pa.Table.from_batches(batches, file.schema)
        return read_arrow_table(_move_pandas_index_first(arrow_table))


def read_feather_v1(path: Path) -> RawTable:
    """Read the Feather file `path` of version 1, which is never compressed."""
    check_limit("uncompressed bytes", path.stat().st_size // _BINARY_SIZE_FACTOR)
    with _wrap_arrow_errors("Feather"):
        return read_arrow_table(pyarrow.feather.read_table(path))


def _find_pandas_index_columns(arrow_table: pa.Table) -> tuple[int, ...]:
    index_names = (arrow_table.schema.pandas_metadata or {}).get("index_columns", [])
    column_names = arrow_table.column_names
    return tuple(index for index, name in enumerate(column_names) if name in index_names)


def _move_pandas_index_first(arrow_table: pa.Table) -> pa.Table:
    """Reorder the columns, since an index in last position would be the target of a copy."""
    index_columns = _find_pandas_index_columns(arrow_table)
    order = sorted(range(arrow_table.num_columns), key=lambda index: index not in index_columns)
    return arrow_table.select(order)


@contextmanager
def _wrap_arrow_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # ArrowMemoryError is also an ArrowException.
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"the {format_name} file is truncated or corrupt. Copy it again."
        ) from error


def _check_decoded_string_size(path: Path, file: pq.ParquetFile) -> None:
    """Check the size of the strings, which the metadata understates if they are repeated."""
    columns = map(file.schema.column, range(file.metadata.num_columns))
    string_names = [
        column.path
        for column in columns
        if column.physical_type == "BYTE_ARRAY" and column.path == column.name
    ]
    if not string_names:
        return
    byte_count = 0
    with pq.ParquetFile(
        path, read_dictionary=string_names, arrow_extensions_enabled=False
    ) as encoded_file:
        for batch in encoded_file.iter_batches(columns=string_names):
            for array in batch.columns:
                if pa.types.is_dictionary(array.type):
                    lengths = pc.binary_length(array.dictionary).take(array.indices)
                    byte_count += pc.sum(lengths).as_py() or 0
            check_limit("uncompressed bytes", byte_count)
