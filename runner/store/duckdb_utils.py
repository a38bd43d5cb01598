"""DuckDB connections, and quoting of names, text and paths for SQL."""

import glob
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from dmrun.runner.store.paths import load_sql
from dmrun.utils.errors import is_storage_full

Connection = duckdb.DuckDBPyConnection
# By default DuckDB downloads extensions.
OFFLINE_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def open_connection() -> Connection:
    """Open an in-memory database that spills to a private directory and never uses the network."""
    # By default DuckDB spills into the working directory, in files that other users can read.
    try:
        spill_directory = tempfile.mkdtemp(prefix="dmrun-spill-")
    except OSError:
        spill_directory = ""  # This disables spilling.
    connection = duckdb.connect(config=OFFLINE_CONFIG | {"temp_directory": spill_directory})
    if spill_directory:
        weakref.finalize(connection, shutil.rmtree, spill_directory, ignore_errors=True)
    # In Jupyter without ipywidgets, the progress bar is off, and setting it is an error.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    connection.execute(load_sql("macros"))
    return connection


def open_low_memory_connection() -> Connection:
    """Open a connection for the driver's queries, which leaves memory for the workers."""
    connection = open_connection()
    # Each thread builds its own hash tables, so memory would grow with the head node's cores.
    connection.execute("SET threads = 2; SET enable_external_file_cache = false")
    return connection


def raise_if_out_of_resources(error: duckdb.Error) -> None:
    """Raise `MemoryError` or `OSError` if `error` is not the fault of the query or of its files."""
    if isinstance(error, duckdb.OutOfMemoryException):
        raise MemoryError from error
    if isinstance(error, duckdb.IOException) and is_storage_full(error):
        raise OSError(str(error).splitlines()[0]) from error


def quote_literal(value: object) -> str:
    """Return ``str(value)`` as a SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def format_parquet_scan(paths: list[Path]) -> str:
    """Return a table expression that reads exactly `paths`, whatever their directory names."""
    path_list = format_path_list(paths)
    return f"read_parquet({path_list}, hive_partitioning = false, union_by_name = true)"


def format_path_list(paths: list[Path]) -> str:
    """Return `paths` as a SQL list literal, with glob characters escaped."""
    return f"[{', '.join(quote_literal(glob.escape(str(path))) for path in paths)}]"
