"""``dmrun remove`` and ``dmrun gc``: say what will be deleted from a store, and then delete it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dmrun.runner.store.cleanup import Cleanup, build_file_record, find_garbage, find_sweep_contents
from dmrun.runner.store.compaction import delete_superseded_parts
from dmrun.runner.store.database import is_database_current, mark_database_current
from dmrun.runner.store.file_io import read_row_count
from dmrun.runner.store.inventory import read_inventory
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.writer import StoreWriter, acquire_writer_lock
from dmrun.utils.errors import format_bytes, format_count
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

if TYPE_CHECKING:
    from dmrun.commands.common.arguments import PathLike

OUTPUT_COLUMNS = ["item", "count", "bytes"]
# For more remaining results, the database and the report take far longer than the removal.
MAX_REPUBLISHED_RESULT_COUNT = 200_000


class PendingCleanup:
    """A deletion that has not been performed. Create it with `prepare_cleanup`.

    Attributes
    ----------
    records : list of dict
        The `OUTPUT_COLUMNS` of each kind of content to delete. Empty if there is none.
    defers_generated_files : bool
        Whether the database and the report are deleted, and left for the next sweep to write.
    """

    def __init__(self, store_paths: StorePaths, cleanup: Cleanup) -> None:
        self._store_paths = store_paths
        self._cleanup = cleanup
        self.records: list[Record] = cleanup.build_records()
        stored_count = sum(map(read_row_count, store_paths.list_current_files()["parts"]))
        remaining_count = stored_count - sum(rows.count for rows in cleanup.obsolete_rows)
        self.defers_generated_files = (
            bool(cleanup.removed_sweeps) and remaining_count > MAX_REPUBLISHED_RESULT_COUNT
        )
        generated_paths = list(
            filter(Path.exists, [store_paths.database_path, store_paths.report_path])
        )
        if self.defers_generated_files and generated_paths:
            self.records.append(build_file_record("generated files", generated_paths))

    def describe_contents(self) -> str:
        """Return a phrase such as ``"12 results and 1 plan (about 3.4 MB) from results"``."""
        counts = [
            format_count(record["count"], record["item"].removesuffix("s"))
            for record in self.records
        ]
        count_list = " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))
        size = format_bytes(sum(record["bytes"] for record in self.records))
        return f"{count_list} (about {size}) from {self._store_paths.display_path}"

    def delete_contents(self, progress: Progress) -> None:
        """Delete the contents, and update the database and the report."""
        store_paths = self._store_paths
        with store_paths.open_snapshot_barrier() as wait_for_snapshots:
            writer = StoreWriter(store_paths, progress)
            had_current_database = is_database_current(store_paths)
            progress.set_stage("Waiting for readers of the store")
            # Deleting a part file would otherwise restore the files that it supersedes.
            delete_superseded_parts(store_paths, wait=True)
            self._cleanup.delete_files(store_paths)
            wait_for_snapshots()
        progress.set_stage("Deleting results")
        for obsolete_rows in self._cleanup.obsolete_rows:
            obsolete_rows.delete_rows(store_paths)

        if not self._cleanup.removed_sweeps:
            # No view showed the deleted results.
            if had_current_database:
                mark_database_current(store_paths)
        elif store_paths.list_files("plans") and not self.defers_generated_files:
            from dmrun.commands.common.postprocessing import publish_store

            publish_store(writer, progress)


@contextmanager
def prepare_cleanup(
    store: "PathLike", sweeps: Collection[str] | None, progress: Progress, *, dry_run: bool
) -> Iterator[PendingCleanup]:
    """Find what to delete, without modifying the store.

    Parameters
    ----------
    store : path
        The directory of the store.
    sweeps : collection of str or None
        The sweeps to remove, or None to find what the last two runs of each sweep do not need.
    progress : Progress
        Receives the stage and notices.
    dry_run : bool
        If true, the result must not be used to delete, and the store can be read-only or in use.
        Otherwise the writer lock is held in the context, so that the result stays valid.

    Raises
    ------
    InputError
        If a sweep is unknown, or a file that determines what is needed is missing or corrupt.
    """
    store_paths = StorePaths(store)
    store_paths.check_format_version()
    progress.set_stage("Finding what to delete")
    with store_paths.acquire_read_lock() if dry_run else acquire_writer_lock(store_paths):
        inventory = read_inventory(store_paths, sweeps or ())
        if sweeps is None:
            cleanup = find_garbage(inventory, progress)
        else:
            cleanup = find_sweep_contents(inventory, sweeps)
        yield PendingCleanup(store_paths, cleanup)
