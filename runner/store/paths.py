"""The paths and locks of a store, and which of its files are current. See docs/store.md."""

import datetime
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import Interface, get_interface

STORE_FORMAT_VERSION = 3
SQL_DIRECTORY = Path(__file__).parent / "sql"
DERIVED_TABLE_NAMES = (
    "weights",
    "predictions",
    "meta_scores",
    "comparisons",
    "contributions",
    "findings",
    "tests",
    "leaderboard",
    "baselines",
    "map_points",
    "map_regions",
    "map_axes",
)
SWEEP_HASH_LENGTH = 16
_PART_NAME_PATTERN = re.compile(r"(?P<first>\d+)-(?P<last>\d+)\.parquet")
_PREVIOUS_PLAN_NAME_PATTERN = re.compile(r"\w+-(?P<time>\d{8}T\d{12})\.parquet")
_PREVIOUS_PLAN_TIME_FORMAT = "%Y%m%dT%H%M%S%f"

# The current files of a store, by the name of their subdirectory.
FilesByKind = dict[str, list[Path]]


def load_sql(name: str) -> str:
    """Return the text of ``sql/NAME.sql``."""
    return (SQL_DIRECTORY / f"{name}.sql").read_text()


def compute_sweep_hash(sweep: str) -> str:
    """Return the prefix of the names of a sweep's files."""
    return hashlib.sha256(sweep.encode()).hexdigest()[:SWEEP_HASH_LENGTH]


def get_staged_path(path: Path) -> Path:
    """Return the hidden file that a `Journal` substitutes for `path`."""
    return path.with_name(f".{path.name}.staged")


class StoreWriteError(OSError):
    """The store could not be written. Its previous contents are intact."""


class PartFile(NamedTuple):
    """A Parquet file with the results of an inclusive range of flushes."""

    first_flush_number: int
    last_flush_number: int
    path: Path


class PlanFile(NamedTuple):
    """A stored plan, and the time when another plan replaced it, or None if it is current."""

    path: Path
    replacement_time: datetime.datetime | None = None


class Journal(NamedTuple):
    """Committed changes that may not be applied yet. The paths are relative to the store."""

    deleted: frozenset[str] = frozenset()
    replaced: frozenset[str] = frozenset()


class StorePaths:
    """The locations of a store's files.

    Parameters
    ----------
    directory : path-like
        The store's directory, which need not exist. ``display_path`` is this path as the user
        wrote it, for messages.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.display_path = Path(directory)
        self.directory = Path(directory).expanduser().absolute()
        self.marker_path = self.directory / "store.json"
        self.database_path = self.directory / "results.duckdb"
        self.database_fingerprint_path = self.directory / "results.stamp"
        self.report_path = self.directory / "report.html"
        self.parts_directory = self.directory / "parts"
        self.quarantine_directory = self.directory / "damaged"
        self.journal_path = self.directory / "journal.json"
        self.reader_lock_path = self.directory / "readers.lock"
        self.writer_lock_path = self.directory / "writer.lock"

    def check_format_version(self) -> int:
        """Return the store's format version.

        Raises
        ------
        InputError
            If the store does not exist, or its format is unreadable or newer than this release's.
        """
        if not self.marker_path.is_file():
            is_python = get_interface() is Interface.PYTHON
            command = "dmrun.sweep('quick')" if is_python else "dmrun sweep quick"
            option_hint = "" if is_python else " with --store"
            raise InputError(
                f"{self.display_path}: this directory contains no store. Create one with "
                f"`{command}`, or specify another directory{option_hint}."
            )
        try:
            format_version = int(json.loads(self.marker_path.read_bytes())["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.marker_path} is corrupt: expected the contents "
                f'{{"format": {STORE_FORMAT_VERSION}}}.'
            ) from error
        if format_version > STORE_FORMAT_VERSION:
            raise InputError(
                f"{self.display_path}: the store has format {format_version}, but this version of "
                f"dmrun reads formats up to {STORE_FORMAT_VERSION}. Upgrade dmrun."
            )
        return format_version

    def get_part_path(self, first_flush_number: int, last_flush_number: int) -> Path:
        """Return the path of the part file for an inclusive range of flushes."""
        return self.parts_directory / f"{first_flush_number:09}-{last_flush_number:09}.parquet"

    def list_part_files(self) -> tuple[list[PartFile], list[PartFile]]:
        """Return the current part files in order, and those that a compacted file supersedes."""
        parts = [
            PartFile(int(match["first"]), int(match["last"]), path)
            for path in self.list_files("parts")
            if (match := _PART_NAME_PATTERN.fullmatch(path.name))
        ]
        parts.sort(key=lambda part: (part.first_flush_number, -part.last_flush_number))
        current_parts: list[PartFile] = []
        superseded_parts: list[PartFile] = []
        for part in parts:
            if current_parts and part.last_flush_number <= current_parts[-1].last_flush_number:
                superseded_parts.append(part)
            else:
                current_parts.append(part)
        return current_parts, superseded_parts

    def list_files(self, kind: str) -> list[Path]:
        """Return the Parquet files of the subdirectory `kind`, as the journal leaves them."""
        journal = self.read_journal()
        paths = []
        for path in sorted((self.directory / kind).glob("[!.]*.parquet")):
            relative_path = f"{kind}/{path.name}"
            if relative_path in journal.replaced and get_staged_path(path).exists():
                paths.append(get_staged_path(path))
            elif relative_path not in journal.deleted:
                paths.append(path)
        return paths

    def read_journal(self) -> Journal:
        """Return the changes that an interrupted command committed, which are normally none."""
        try:
            paths_by_action = json.loads(self.journal_path.read_bytes())
            return Journal(*(frozenset(paths_by_action[action]) for action in Journal._fields))
        except (FileNotFoundError, NotADirectoryError):
            return Journal()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.journal_path} is corrupt. Delete it, and repeat the interrupted "
                "`dmrun remove` or `dmrun gc`."
            ) from error

    def get_sweep_table_path(self, kind: str, sweep: str) -> Path:
        """Return the path of a sweep's plan or derived table, named by a hash of `sweep`."""
        return self.directory / kind / f"{compute_sweep_hash(sweep)}.parquet"

    def get_derived_fingerprint_path(self, sweep: str) -> Path:
        """Return the file that records which results the derived tables of `sweep` describe."""
        return self.get_sweep_table_path("plans", sweep).with_suffix(".derived")

    def get_previous_plan_path(self, sweep: str, replacement_time: datetime.datetime) -> Path:
        """Return the path of the plan of `sweep` that was replaced at `replacement_time`."""
        time_text = replacement_time.strftime(_PREVIOUS_PLAN_TIME_FORMAT)
        return (
            self.directory / "previous_plans" / f"{compute_sweep_hash(sweep)}-{time_text}.parquet"
        )

    def list_previous_plans(self, sweep: str | None = None) -> list[PlanFile]:
        """Return the replaced plans of `sweep`, or of every sweep. Each sweep's newest is first."""
        prefix = "" if sweep is None else compute_sweep_hash(sweep)
        return [
            PlanFile(path, datetime.datetime.strptime(match["time"], _PREVIOUS_PLAN_TIME_FORMAT))
            for path in reversed(self.list_files("previous_plans"))
            if path.name.startswith(prefix)
            and (match := _PREVIOUS_PLAN_NAME_PATTERN.fullmatch(path.name))
        ]

    def list_current_files(self) -> FilesByKind:
        """Return every Parquet file that a reader must load."""
        files = {kind: self.list_files(kind) for kind in ("plans", "runs", *DERIVED_TABLE_NAMES)}
        current_parts, _ = self.list_part_files()
        return files | {"parts": [part.path for part in current_parts]}

    def compute_fingerprint(self, files: FilesByKind) -> str:
        """Hash the names, sizes and modification times of `files`, and the view definitions."""
        file_metadata = []
        for kind, paths in files.items():
            for path in paths:
                status = path.stat()
                file_metadata.append((kind, path.name, status.st_size, status.st_mtime_ns))
        sql_sources = b"".join(path.read_bytes() for path in sorted(SQL_DIRECTORY.glob("*.sql")))
        return hashlib.sha256(repr(file_metadata).encode() + sql_sources).hexdigest()

    @contextmanager
    def acquire_read_lock(self) -> Iterator[None]:
        """Hold the shared lock that prevents the deletion of files."""
        lock_path = self.reader_lock_path if self.reader_lock_path.exists() else self.marker_path
        with _open_with_shared_lock(lock_path):
            yield

    def acquire_snapshot_lock(self) -> IO[bytes]:
        """Return a file that prevents the deletion of results for as long as it is open."""
        return _open_with_shared_lock(self.marker_path)

    @contextmanager
    def open_snapshot_barrier(self) -> Iterator[Callable[[], None]]:
        """Yield a function that waits until each holder of the snapshot lock has released it."""
        # Migration replaces the marker file, and an earlier snapshot has locked the original.
        with self.marker_path.open("r+b") as original_marker:

            def wait_for_snapshots() -> None:
                with self.marker_path.open("r+b") as current_marker:
                    for lock_file in (original_marker, current_marker):
                        fcntl.flock(lock_file, fcntl.LOCK_EX)
                        fcntl.flock(lock_file, fcntl.LOCK_UN)

            yield wait_for_snapshots

    @contextmanager
    def acquire_delete_lock(self, *, wait: bool) -> Iterator[bool]:
        """Hold the lock that excludes readers, and yield whether it was acquired.

        It yields False only if `wait` is false and a reader holds the lock.
        """
        with self.reader_lock_path.open("ab") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_acquired = True
            except BlockingIOError:
                is_acquired = False
            yield is_acquired


def _open_with_shared_lock(path: Path) -> IO[bytes]:
    lock_file = path.open("rb")
    # No writer can run on a file system without locks, so reading there needs none.
    with suppress(OSError):
        fcntl.flock(lock_file, fcntl.LOCK_SH)
    return lock_file
