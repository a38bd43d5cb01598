"""DuckDB tables and views over a store's Parquet files."""

import datetime
from collections.abc import Callable
from pathlib import Path

import duckdb

from dmrun.runner.store.checksums import is_corrupt
from dmrun.runner.store.columns import COLUMNS_BY_FILE_KIND, DETAIL_TABLE_COLUMNS
from dmrun.runner.store.duckdb_utils import (
    Connection,
    format_parquet_scan,
    open_connection,
    open_low_memory_connection,
    quote_identifier,
    raise_if_out_of_resources,
)
from dmrun.runner.store.paths import DERIVED_TABLE_NAMES, FilesByKind, StorePaths, load_sql
from dmrun.runner.store.wide_views import create_wide_views

VIEW_NAMES = (
    "datasets",
    "measures",
    "errors",
    "measures_wide",
    "errors_wide",
    "wide",
    "folds",
    "failures",
    "fallbacks",
    "status",
    "sweeps",
    "units",
    "files",
    "runs",
    *DERIVED_TABLE_NAMES,
)
_SQL_TYPES: dict[object, str] = {
    str: "VARCHAR",
    int: "BIGINT",
    float: "DOUBLE",
    bool: "BOOLEAN",
    datetime.datetime: "TIMESTAMP",
    list[str]: "VARCHAR[]",
    list[int]: "BIGINT[]",
    list[float]: "DOUBLE[]",
}

CorruptFileHandler = Callable[[Path], None]


def load_in_memory_database(files: FilesByKind, on_corrupt_file: CorruptFileHandler) -> Connection:
    """Copy `files` into an in-memory database, and create every view.

    Each corrupt file is skipped, and passed to `on_corrupt_file`.
    """
    connection = open_connection()
    _create_tables(connection)
    for kind, paths in files.items():
        intact_paths = exclude_corrupt_files(paths, on_corrupt_file)
        if intact_paths and not _try_insert(connection, kind, intact_paths):
            for path in intact_paths:
                if not _try_insert(connection, kind, [path]):
                    on_corrupt_file(path)
    _create_views(connection)
    return connection


def open_in_place_database(store_paths: StorePaths) -> Connection:
    """Create every view over the part files, without copying the results into memory.

    Only the writer may call this: it has verified the files, and no other process changes them.
    """
    connection = open_low_memory_connection()
    files = store_paths.list_current_files()
    _create_tables(connection)
    part_paths = files.pop("parts")
    if part_paths:
        select_list = ", ".join(map(quote_identifier, COLUMNS_BY_FILE_KIND["parts"]))
        connection.execute(
            f"""DROP TABLE raw_parts;
                CREATE VIEW raw_parts AS
                SELECT {select_list} FROM {format_parquet_scan(part_paths)}"""
        )
    for kind, paths in files.items():
        if paths:
            connection.execute(f"INSERT INTO raw_{kind} BY NAME FROM {format_parquet_scan(paths)}")
    _create_views(connection)
    return connection


def exclude_corrupt_files(paths: list[Path], on_corrupt_file: CorruptFileHandler) -> list[Path]:
    """Return the intact files among `paths`, and pass each other one to `on_corrupt_file`."""
    corrupt_paths = set(filter(is_corrupt, paths))
    for path in sorted(corrupt_paths):
        on_corrupt_file(path)
    return [path for path in paths if path not in corrupt_paths]


def build_detail_query(table_name: str, part_paths: list[Path]) -> str:
    """Return the query of a detail table's view, which reads `part_paths` only when it runs."""
    # This empty relation supplies the columns if there are no part files, or only older ones.
    struct_fields = _format_column_definitions(DETAIL_TABLE_COLUMNS[table_name])
    stored_query = f"""SELECT '' AS dataset_id, '' AS unit_id, NULL::VARCHAR[] AS classes,
                              NULL::STRUCT({struct_fields})[] AS {table_name} WHERE false"""
    if part_paths:
        stored_query += f" UNION ALL BY NAME FROM {format_parquet_scan(part_paths)}"
    results_query = f"""(
        WITH results AS NOT MATERIALIZED (
            SELECT * REPLACE (coalesce(class_names, classes) AS classes,
                              get_planned_unit_id(unit_id, classes, class_names) AS unit_id)
            FROM ({stored_query}) JOIN (
                SELECT sweep, experiment, dataset, dataset_id, class_names FROM datasets
            ) USING (dataset_id)
        )
        SELECT results.*, name FROM results JOIN units USING (sweep, experiment, unit_id)
        UNION ALL
        SELECT results.*, classifier
        FROM results JOIN fallbacks USING (sweep, experiment, dataset, unit_id)
    )"""
    return load_sql(table_name).format(results=results_query)


def _create_tables(connection: Connection) -> None:
    for script_name in ("tables", "meta_tables", "benchmark_tables"):
        connection.execute(load_sql(script_name))
    for kind, column_types in COLUMNS_BY_FILE_KIND.items():
        connection.execute(f"CREATE TABLE raw_{kind} ({_format_column_definitions(column_types)})")


def _create_views(connection: Connection) -> None:
    for script_name in ("views", "meta_views", "benchmark_views"):
        connection.execute(load_sql(script_name))
    create_wide_views(connection)


def _format_column_definitions(column_types: dict[str, object]) -> str:
    return ", ".join(
        f"{quote_identifier(name)} {_SQL_TYPES[column_type]}"
        for name, column_type in column_types.items()
    )


def _try_insert(connection: Connection, kind: str, paths: list[Path]) -> bool:
    """Insert the rows of `paths` into ``raw_KIND``, and return whether DuckDB could read them."""
    select_list = "*"
    if kind == "parts":  # Exclude the detail tables.
        select_list = f"COLUMNS('^({'|'.join(COLUMNS_BY_FILE_KIND[kind])})$')"
    try:
        connection.execute(
            f"INSERT INTO raw_{kind} BY NAME SELECT {select_list} FROM {format_parquet_scan(paths)}"
        )
    except duckdb.Error as error:
        raise_if_out_of_resources(error)
        return False
    return True
