"""The single writer of a store."""

import datetime
import fcntl
import filecmp
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from dmrun.runner.store.checksums import has_checksum, is_corrupt
from dmrun.runner.store.compaction import compact_parts, delete_superseded_parts
from dmrun.runner.store.database import rebuild_database
from dmrun.runner.store.file_io import (
    iter_row_groups,
    open_store_file,
    read_parquet_file,
    read_parquet_schema,
    rename_and_sync,
    write_parquet_file,
)
from dmrun.runner.store.journal import apply_journal
from dmrun.runner.store.paths import (
    DERIVED_TABLE_NAMES,
    STORE_FORMAT_VERSION,
    StorePaths,
    StoreWriteError,
)
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.schemas import PLAN_SCHEMA, RESULT_SCHEMA, RUN_SCHEMA, cast_to_schema
from dmrun.utils.errors import build_write_error, is_storage_full
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record
from dmrun.utils.timestamps import get_utc_now


@contextmanager
def open_store_writer(
    directory: str | os.PathLike[str], progress: Progress
) -> Iterator["StoreWriter"]:
    """Create or open a store, and hold its writer lock.

    Parameters
    ----------
    directory : path-like
        The store's directory.
    progress : Progress
        Receives a notice for each corrupt file that is quarantined.

    Raises
    ------
    InputError
        If `directory` cannot hold a store, or another process is writing it.
    StoreWriteError
        If a write fails within the context.
    """
    store_paths = StorePaths(directory)
    with acquire_writer_lock(store_paths):
        yield StoreWriter(store_paths, progress)


@contextmanager
def acquire_writer_lock(store_paths: StorePaths) -> Iterator[None]:
    """Exclude other writers without modifying the store. It raises as `open_store_writer` does.

    The operating system releases the lock when this process exits, even if it is killed.
    """
    display_path = store_paths.display_path
    _check_store_directory(store_paths)
    try:
        store_paths.directory.mkdir(parents=True, exist_ok=True)
        lock_file = store_paths.writer_lock_path.open("ab")
    except OSError as error:
        message = "cannot write a store in this directory"
        raise build_write_error(message, display_path, error) from error
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"{display_path}: another dmrun process is writing this store. Wait for it, or use "
                f"another {format_option('store')} and combine the two with `dmrun merge`."
            ) from error
        except OSError as error:
            raise InputError(
                f"{display_path}: this file system does not support flock ({error.strerror}), "
                f"which a store's writer requires. Set {format_option('store')} to a directory on "
                "another file system, and copy the store here afterwards."
            ) from error
        try:
            yield
        except StoreWriteError as error:
            remedy = "free some disk space" if is_storage_full(error) else "correct this"
            raise StoreWriteError(
                f"{display_path}: cannot write the store ({error}). Its contents are intact: "
                f"{remedy} and run the same command again."
            ) from error


def _check_store_directory(store_paths: StorePaths) -> None:
    """Require a store of a supported format, or a directory where nothing would be overwritten."""
    if store_paths.marker_path.exists():
        store_paths.check_format_version()
    elif (
        any(store_paths.list_current_files().values())
        or store_paths.database_path.exists()
        or store_paths.report_path.exists()
    ):
        raise InputError(
            f"{store_paths.display_path} is not a store, but contains other files with a store's "
            "names. Choose another directory."
        )


class StoreWriter:
    """Writes the files of a store. The caller must hold the lock, as `open_store_writer` does.

    On creation it completes an interrupted removal, quarantines corrupt files, and migrates files
    of an older format.
    """

    def __init__(self, store_paths: StorePaths, progress: Progress) -> None:
        self.store_paths = store_paths
        self._progress = progress
        # The format is updated before any file, or an older dmrun would report newer files corrupt.
        self._write_format_marker()
        for temporary_path in store_paths.directory.glob("*/.*.writing"):
            temporary_path.unlink()
        apply_journal(store_paths)
        current_parts, _ = store_paths.list_part_files()
        self._next_flush_number = current_parts[-1].last_flush_number + 1 if current_parts else 1
        self._flush_number_lock = threading.Lock()
        self._quarantine_corrupt_files()
        self._migrate_files()

    def write_part(self, tables: Iterable[pa.Table]) -> int:
        """Write `tables` of results as one part file, and return the row count. Thread-safe."""
        # The flush number is assigned last, or a compacted file could span it and supersede it.
        temporary_path = self.store_paths.parts_directory / f".{threading.get_ident()}.writing"
        row_count = write_parquet_file(temporary_path, RESULT_SCHEMA, tables)
        with self._flush_number_lock:
            flush_number = self._next_flush_number
            part_path = self.store_paths.get_part_path(flush_number, flush_number)
            rename_and_sync(temporary_path, part_path)
            self._next_flush_number += 1
            compact_parts(self.store_paths)
        return row_count

    def write_plan(
        self, sweep: str, plan_table: pa.Table, start_time: datetime.datetime | None = None
    ) -> bool:
        """Store the current plan of `sweep`, and return whether it differs from the previous.

        The plan that it replaces is retained as that of the runs before `start_time`, which
        defaults to now.
        """
        previous_plan = self.read_plan(sweep)
        if previous_plan is not None and previous_plan.equals(plan_table):
            return False
        self.delete_derived_tables(sweep)
        path = self.store_paths.get_sweep_table_path("plans", sweep)
        if previous_plan is not None:
            self.write_previous_plan(sweep, previous_plan, start_time or get_utc_now())
        with self.store_paths.acquire_delete_lock(wait=True):
            write_parquet_file(path, plan_table.schema, [plan_table])
        return True

    def write_previous_plan(
        self, sweep: str, plan_table: pa.Table, replacement_time: datetime.datetime
    ) -> None:
        """Store a replaced plan of `sweep`. Of several equal plans, only the newest is retained."""
        path = self.store_paths.get_previous_plan_path(sweep, replacement_time)
        with self.store_paths.acquire_delete_lock(wait=True):
            write_parquet_file(path, PLAN_SCHEMA, [plan_table.combine_chunks()])
            equal_paths = [
                plan.path
                for plan in self.store_paths.list_previous_plans(sweep)
                if filecmp.cmp(plan.path, path, shallow=False)
            ]
            for older_path in equal_paths[1:]:
                older_path.unlink()

    def read_plan(self, sweep: str) -> pa.Table | None:
        """Return the stored plan of `sweep`, or None if there is none."""
        path = self.store_paths.get_sweep_table_path("plans", sweep)
        return cast_to_schema(read_parquet_file(path), PLAN_SCHEMA) if path.exists() else None

    def write_run(self, run: Record) -> None:
        """Store or replace the record of one run, which has the columns of `RUN_SCHEMA`."""
        path = self.store_paths.directory / "runs" / f"{run['run_id']}.parquet"
        write_parquet_file(path, RUN_SCHEMA, [pa.Table.from_pylist([run], RUN_SCHEMA)])

    def read_runs(self) -> list[Record]:
        """Return the record of every run."""
        paths = self.store_paths.list_files("runs")
        return [run for path in paths for run in read_parquet_file(path).to_pylist()]

    def write_derived_tables(self, sweep: str, records_by_table: dict[str, list[Record]]) -> None:
        """Store the non-empty derived tables of `sweep`, keyed by `DERIVED_TABLE_NAMES`."""
        for table_name, records in records_by_table.items():
            if records:
                table = pa.Table.from_pylist([{"sweep": sweep} | record for record in records])
                path = self.store_paths.get_sweep_table_path(table_name, sweep)
                write_parquet_file(path, table.schema, [table])

    def write_report(self, html: str) -> None:
        """Store `html` as the store's report."""
        with open_store_file(self.store_paths.report_path) as file:
            file.write(html.encode())

    def write_derived_fingerprint(self, sweep: str, fingerprint: str) -> None:
        """Record that the derived tables of `sweep` are complete, for results of `fingerprint`."""
        with open_store_file(self.store_paths.get_derived_fingerprint_path(sweep)) as file:
            file.write(fingerprint.encode())

    def read_derived_fingerprint(self, sweep: str) -> str | None:
        """Return the value last passed to `write_derived_fingerprint`, or None."""
        path = self.store_paths.get_derived_fingerprint_path(sweep)
        return path.read_text(errors="replace") if path.exists() else None

    def delete_derived_tables(self, sweep: str) -> None:
        """Delete the derived tables of `sweep`, once no reader holds the lock."""
        with self.store_paths.acquire_delete_lock(wait=True):
            self.store_paths.get_derived_fingerprint_path(sweep).unlink(missing_ok=True)
            for table_name in DERIVED_TABLE_NAMES:
                self.store_paths.get_sweep_table_path(table_name, sweep).unlink(missing_ok=True)

    def open_snapshot(self, sweep: str | None = None) -> StoreSnapshot:
        """Open an in-place snapshot. No result may be written while it is open."""
        return StoreSnapshot(self.store_paths.directory, sweep=sweep, in_place=True)

    def finalize_store(self) -> None:
        """Delete superseded part files, and rebuild ``results.duckdb`` if it is stale."""
        delete_superseded_parts(self.store_paths, wait=True)
        rebuild_database(self.store_paths)

    def _write_format_marker(self) -> None:
        is_new_store = not self.store_paths.marker_path.exists()
        if is_new_store:
            with open_store_file(self.store_paths.reader_lock_path):
                pass
        if is_new_store or self.store_paths.check_format_version() < STORE_FORMAT_VERSION:
            with open_store_file(self.store_paths.marker_path) as file:
                file.write(json.dumps({"format": STORE_FORMAT_VERSION}).encode())

    def _migrate_files(self) -> None:
        """Rewrite each file that lacks a checksum, and each part file with an older schema.

        Other tools that open the directory assume the first file's schema for all files.
        """
        for kind, paths in self.store_paths.list_current_files().items():
            for path in paths:
                stored_schema = read_parquet_schema(path)
                schema = RESULT_SCHEMA if kind == "parts" else stored_schema
                if stored_schema.names != schema.names or not has_checksum(path):
                    tables = (cast_to_schema(table, schema) for table in iter_row_groups(path))
                    write_parquet_file(path, schema, tables)

    def _quarantine_corrupt_files(self) -> None:
        verified_paths: set[Path] = set()
        # Removing a compacted part file makes the files that it superseded current again.
        while True:
            files = self.store_paths.list_current_files()
            new_paths = {path for paths in files.values() for path in paths} - verified_paths
            if not new_paths:
                return
            verified_paths |= new_paths
            for path in filter(is_corrupt, new_paths):
                self._quarantine_file(path)

    def _quarantine_file(self, path: Path) -> None:
        quarantine_directory = self.store_paths.quarantine_directory
        quarantine_directory.mkdir(exist_ok=True)
        with self.store_paths.acquire_delete_lock(wait=True):
            path.replace(quarantine_directory / f"{path.parent.name}-{path.name}.{time.time_ns()}")
        for fingerprint_path in self.store_paths.directory.glob("plans/*.derived"):
            fingerprint_path.unlink()
        message = (
            f"{path.name} is corrupt. It was moved to {quarantine_directory}, and its contents "
            "will be recomputed"
        )
        notice = Notice.warning(NoticeCode.CORRUPT_FILE_QUARANTINED, message, path=path)
        self._progress.report_notice(notice)
