"""Deletion and replacement of several files, which readers see as one atomic change.

Writing the journal file commits the change: `StorePaths.list_files` then omits the deleted files
and substitutes the staged ones. If the process dies before it has applied the change, the next
writer does. Only the holder of the writer lock may call these functions.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa

from dmrun.runner.store.file_io import open_store_file, sync_directory, write_parquet_file
from dmrun.runner.store.paths import Journal, StorePaths, get_staged_path


def commit_changes(
    store_paths: StorePaths, deleted_paths: Iterable[Path], replacements: Mapping[Path, pa.Table]
) -> None:
    """Delete `deleted_paths`, and write each table of `replacements` to its path."""
    for path, table in replacements.items():
        write_parquet_file(get_staged_path(path), table.schema, [table])
    paths_by_action = {
        action: [_get_relative_path(store_paths, path) for path in paths]
        for action, paths in zip(Journal._fields, (deleted_paths, replacements))
    }
    with (
        store_paths.acquire_delete_lock(wait=True),
        open_store_file(store_paths.journal_path) as file,
    ):
        file.write(json.dumps(paths_by_action).encode())
    apply_journal(store_paths)


def apply_journal(store_paths: StorePaths) -> None:
    """Apply the committed changes, if any, and delete the staged files of uncommitted ones."""
    directory = store_paths.directory
    if store_paths.journal_path.exists():
        journal = store_paths.read_journal()
        changed_directories = set()
        with store_paths.acquire_delete_lock(wait=True):
            # The journal only selects among the store's files, so it cannot name any other.
            for path in sorted([*directory.glob("*"), *directory.glob("*/*")]):
                relative_path = _get_relative_path(store_paths, path)
                if relative_path in journal.deleted:
                    path.unlink()
                elif relative_path in journal.replaced and get_staged_path(path).exists():
                    get_staged_path(path).replace(path)
                if relative_path in journal.deleted or relative_path in journal.replaced:
                    changed_directories.add(path.parent)
            for changed_directory in sorted(changed_directories):
                sync_directory(changed_directory)
            store_paths.journal_path.unlink()
            # After a power failure, a restored journal would hide new files with the same names.
            sync_directory(directory)
    for staged_path in directory.glob(f"*/{get_staged_path(Path('*')).name}"):
        staged_path.unlink()


def _get_relative_path(store_paths: StorePaths, path: Path) -> str:
    return path.relative_to(store_paths.directory).as_posix()
