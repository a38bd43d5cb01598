"""Tiered compaction of part files, which bounds their number.

Each result is rewritten once per power of `PARTS_PER_COMPACTION`, and a million flushes leave
fewer than 80 files. Only the store's writer may call these functions.
"""

from dmrun.runner.store.file_io import iter_row_groups, write_parquet_file
from dmrun.runner.store.paths import PartFile, StorePaths
from dmrun.runner.store.schemas import RESULT_SCHEMA, cast_to_schema

_TIER_BITS = 4
PARTS_PER_COMPACTION = 2**_TIER_BITS
# A larger compaction would block the workers, and would remove few files for its cost.
MAX_COMPACTION_BYTES = 64 * 2**20
# With more superseded files than this, deletion waits for the readers to finish.
MAX_SUPERSEDED_PART_COUNT = 4 * PARTS_PER_COMPACTION


def compact_parts(store_paths: StorePaths) -> None:
    """Merge the newest `PARTS_PER_COMPACTION` part files for as long as they are of one tier."""
    while True:
        current_parts, _ = store_paths.list_part_files()
        newest_parts = current_parts[-PARTS_PER_COMPACTION:]
        if not _can_compact(newest_parts):
            break
        tables = (
            cast_to_schema(row_group, RESULT_SCHEMA)
            for part in newest_parts
            for row_group in iter_row_groups(part.path)
        )
        compacted_path = store_paths.get_part_path(
            newest_parts[0].first_flush_number, newest_parts[-1].last_flush_number
        )
        write_parquet_file(compacted_path, RESULT_SCHEMA, tables)
    delete_superseded_parts(store_paths, wait=False)


def delete_superseded_parts(store_paths: StorePaths, *, wait: bool) -> None:
    """Delete the part files that a compacted file supersedes.

    If `wait` is false and a reader holds the lock, they are normally left for a later call.
    """
    _, superseded_parts = store_paths.list_part_files()
    if not superseded_parts:
        return
    must_wait = wait or len(superseded_parts) > MAX_SUPERSEDED_PART_COUNT
    with store_paths.acquire_delete_lock(wait=must_wait) as is_acquired:
        if is_acquired:
            for part in superseded_parts:
                part.path.unlink()


def _can_compact(parts: list[PartFile]) -> bool:
    return (
        len(parts) == PARTS_PER_COMPACTION
        and _compute_tier(parts[0]) <= _compute_tier(parts[-1])
        and sum(part.path.stat().st_size for part in parts) <= MAX_COMPACTION_BYTES
    )


def _compute_tier(part: PartFile) -> int:
    """Return the floor of the logarithm of the flush count, to base `PARTS_PER_COMPACTION`."""
    flush_count = part.last_flush_number - part.first_flush_number + 1
    return (flush_count.bit_length() - 1) // _TIER_BITS
