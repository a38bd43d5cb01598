"""The file ``results.duckdb``, which materializes every view of a store."""

from pathlib import Path

import duckdb

from dmrun.runner.store.checksums import compute_checksum
from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.duckdb_utils import (
    Connection,
    format_path_list,
    open_connection,
    quote_literal,
)
from dmrun.runner.store.file_io import open_store_file
from dmrun.runner.store.paths import StorePaths, StoreWriteError
from dmrun.runner.store.views import VIEW_NAMES, build_detail_query, open_in_place_database

# A larger detail table is omitted from results.duckdb, and read from the part files.
MAX_MATERIALIZED_DETAIL_ROW_COUNT = 2_000_000


def open_database_if_current(store_paths: StorePaths, files_fingerprint: str) -> Connection | None:
    """Open ``results.duckdb`` read-only, if it is intact and was built from the current files.

    Parameters
    ----------
    store_paths : StorePaths
        The store.
    files_fingerprint : str
        The result of `StorePaths.compute_fingerprint` for the current files.

    Returns
    -------
    Connection or None
        None if the database is stale, modified, missing, or open for writing in another process.
    """
    try:
        stored_fingerprint = store_paths.database_fingerprint_path.read_bytes()
        if stored_fingerprint != _compute_database_fingerprint(store_paths, files_fingerprint):
            return None
        connection = open_connection()
        connection.execute(
            f"ATTACH {quote_literal(store_paths.database_path)} AS results (READ_ONLY); USE results"
        )
    except (OSError, duckdb.Error):
        return None
    return connection


def is_database_current(store_paths: StorePaths) -> bool:
    """Return whether ``results.duckdb`` is intact and was built from the current files."""
    files_fingerprint = store_paths.compute_fingerprint(store_paths.list_current_files())
    connection = open_database_if_current(store_paths, files_fingerprint)
    if connection:
        connection.close()
    return connection is not None


def mark_database_current(store_paths: StorePaths) -> None:
    """Record that ``results.duckdb`` holds the views of the current files."""
    files_fingerprint = store_paths.compute_fingerprint(store_paths.list_current_files())
    with open_store_file(store_paths.database_fingerprint_path) as file:
        file.write(_compute_database_fingerprint(store_paths, files_fingerprint))


def rebuild_database(store_paths: StorePaths) -> None:
    """Write every view as a table to a new ``results.duckdb``, unless the file is current."""
    if is_database_current(store_paths):
        return
    part_paths = store_paths.list_current_files()["parts"]
    temporary_path = store_paths.directory / ".building.duckdb"
    stale_paths = (
        temporary_path,
        Path(f"{temporary_path}.wal"),
        Path(f"{store_paths.database_path}.wal"),
    )
    for path in stale_paths:
        path.unlink(missing_ok=True)
    try:
        with open_in_place_database(store_paths) as connection:
            _materialize_views(connection, part_paths, temporary_path)
        temporary_path.replace(store_paths.database_path)
        mark_database_current(store_paths)
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise StoreWriteError(str(error).splitlines()[0]) from error
    finally:
        for path in stale_paths:
            path.unlink(missing_ok=True)


def _materialize_views(connection: Connection, part_paths: list[Path], output_path: Path) -> None:
    queries = {view: f"FROM {view}" for view in VIEW_NAMES}
    for table_name in DETAIL_TABLE_COLUMNS:
        row_count = _estimate_detail_row_count(connection, table_name, part_paths)
        if row_count <= MAX_MATERIALIZED_DETAIL_ROW_COUNT:
            queries[table_name] = build_detail_query(table_name, part_paths)
    for table_name, query in queries.items():
        connection.execute(
            f"""ATTACH {quote_literal(output_path)} AS built (STORAGE_VERSION 'v1.0.0');
                CREATE TABLE built.{table_name} AS {query}; CHECKPOINT built; DETACH built"""
        )


def _compute_database_fingerprint(store_paths: StorePaths, files_fingerprint: str) -> bytes:
    with store_paths.database_path.open("rb") as file:
        return files_fingerprint.encode() + compute_checksum(file)


def _estimate_detail_row_count(
    connection: Connection, table_name: str, part_paths: list[Path]
) -> int:
    """Estimate the rows of a detail table from the footers of the part files."""
    if not part_paths:
        return 0
    first_column = next(iter(DETAIL_TABLE_COLUMNS[table_name]))
    schema_path = quote_literal(f"{table_name}, list, element, {first_column}")
    # A result without such rows counts as one value, so subtract one value per result.
    [(row_count,)] = connection.execute(
        f"""SELECT sum(num_values - row_group_num_rows)
            FROM parquet_metadata({format_path_list(part_paths)})
            WHERE path_in_schema = {schema_path}"""
    ).fetchall()
    return row_count or 0
