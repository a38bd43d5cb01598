"""The Arrow schemas of a store's files, and the wire format of results."""

import datetime
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from dmrun.runner.store.columns import COLUMNS_BY_FILE_KIND, DETAIL_TABLE_COLUMNS

_ARROW_TYPES: dict[object, pa.DataType] = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime.datetime: pa.timestamp("us"),
    list[str]: pa.list_(pa.string()),
    list[int]: pa.list_(pa.int64()),
    list[float]: pa.list_(pa.float64()),
}


def _convert_to_arrow_types(column_types: dict[str, object]) -> dict[str, pa.DataType]:
    return {name: _ARROW_TYPES[column_type] for name, column_type in column_types.items()}


_DETAIL_COLUMN_TYPES = {
    name: pa.list_(pa.struct(_convert_to_arrow_types(column_types)))
    for name, column_types in DETAIL_TABLE_COLUMNS.items()
}
# No view reads ``trial_output``, which is large.
RESULT_SCHEMA = pa.schema(
    _convert_to_arrow_types(COLUMNS_BY_FILE_KIND["parts"])
    | _DETAIL_COLUMN_TYPES
    | {"trial_output": pa.binary()}
)
PLAN_SCHEMA = pa.schema(_convert_to_arrow_types(COLUMNS_BY_FILE_KIND["plans"]))
RUN_SCHEMA = pa.schema(_convert_to_arrow_types(COLUMNS_BY_FILE_KIND["runs"]))
_STREAM_HEADER = RESULT_SCHEMA.serialize().to_pybytes()


def build_detail_column(tables: list[dict[str, Any] | None], name: str) -> pa.Array:
    """Build the column of a part file that holds one detail table for each result.

    Parameters
    ----------
    tables : list of dict or None
        For each result, the table's arrays by column name, or None if it has no such table.
    name : str
        A key of `DETAIL_TABLE_COLUMNS`.

    Returns
    -------
    pyarrow.ListArray
        One list of structs per result, or null.
    """
    list_type = _DETAIL_COLUMN_TYPES[name]
    present_tables = [table for table in tables if table]
    if not present_tables:
        return pa.nulls(len(tables), list_type)
    fields = list(list_type.value_type)
    columns = [
        _concatenate_chunks([table[field.name] for table in present_tables], field.type)
        for field in fields
    ]
    rows = pa.StructArray.from_arrays(columns, fields=fields)
    row_counts = [len(next(iter(table.values()))) if table else 0 for table in tables]
    offsets = np.cumsum([0, *row_counts], dtype=np.int32)
    null_mask = pa.array([not table for table in tables])
    return pa.ListArray.from_arrays(offsets, rows, list_type, mask=null_mask)


def _concatenate_chunks(chunks: list[Any], arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_string(arrow_type):
        return pa.array([text for chunk in chunks for text in chunk], arrow_type)
    values = np.concatenate([chunk.ravel() for chunk in chunks])
    if not pa.types.is_list(arrow_type):
        return pa.array(values, from_pandas=True).cast(arrow_type)
    list_lengths = np.repeat([chunk.shape[1] for chunk in chunks], [len(chunk) for chunk in chunks])
    offsets = np.r_[0, list_lengths.cumsum()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.astype(float))


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast `table` to `schema`. A column that it lacks, as an older format may, is null."""
    column_names = set(table.column_names)
    columns = [
        table[field.name] if field.name in column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, names=schema.names).cast(schema)


def serialize_results(results: pa.Table) -> bytes:
    """Encode `results` as an Arrow stream without its schema and its end-of-stream marker.

    The driver can then forward the bytes without decoding them, and decode many at once.
    """
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, RESULT_SCHEMA, options=options) as stream:
        stream.write_table(results)
        end_offset = max(sink.tell(), len(_STREAM_HEADER))
    return sink.getvalue()[len(_STREAM_HEADER) : end_offset].to_pybytes()


def deserialize_results(payloads: Iterable[bytes]) -> pa.Table:
    """Decode and concatenate several outputs of `serialize_results`."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(b"".join([_STREAM_HEADER, *payloads]), options=options).read_all()
