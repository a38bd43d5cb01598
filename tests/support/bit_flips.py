"""Flip single bits in a store's files, and count the query results that change without a report.

Half of the flips are in the last 4 kB of a file, where Parquet has its footer. Half are made
without ``results.duckdb``, as during a run. Each preserves the file's modification time, as a disk
fault would.
"""

import os
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from dmrun import InputError
from dmrun.runner.store.columns import DETAIL_TABLE_COLUMNS
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.views import VIEW_NAMES
from dmrun.utils.progress import NoticeCollector

FOOTER_BYTES = 4096


def compute_view_digests(store):
    """Return a digest of every view, or None, and whether corruption was reported."""
    # The sum of seconds in `status` depends on the order of summation.
    relations = [
        "(SELECT * EXCLUDE (seconds) FROM status)",
        *(set(VIEW_NAMES) - {"status"}),
        *DETAIL_TABLE_COLUMNS,
    ]
    collector = NoticeCollector()
    try:
        with StoreSnapshot(store, collector) as snapshot:
            digests = {
                relation: snapshot.fetch_records(f"SELECT sum(hash(record)) FROM {relation} record")
                for relation in relations
            }
    except InputError as error:
        return None, "corrupt" in str(error) or "format" in str(error)
    return digests, bool(collector.notices)


def flip_bit(path, byte_offset, bit_index):
    """Invert one bit of a file, and preserve its access and modification times."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(byte_offset)
        byte = file.read(1)[0]
        file.seek(byte_offset)
        file.write(bytes([byte ^ (1 << bit_index)]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def count_flip_outcomes(source_store, flip_count, seed=0):
    """Count the "reported", "unchanged" and "silent" outcomes of flips in a copy of a store."""
    rng = random.Random(seed)
    outcome_counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        store = Path(shutil.copytree(source_store, Path(directory, "store")))
        (store / "report.html").unlink()
        expected_digests, _ = compute_view_digests(store)
        for flip_index in range(flip_count):
            if flip_index == flip_count // 2:
                (store / "results.duckdb").unlink()
            path, byte_offset, bit_index = _choose_bit(store, rng)
            flip_bit(path, byte_offset, bit_index)
            digests, is_reported = compute_view_digests(store)
            flip_bit(path, byte_offset, bit_index)
            if is_reported:
                outcome_counts["reported"] += 1
            else:
                outcome_counts["unchanged" if digests == expected_digests else "silent"] += 1
    return outcome_counts


def _choose_bit(store, rng):
    paths = [path for path in sorted(store.rglob("*")) if path.is_file() and path.stat().st_size]
    part_paths = [path for path in paths if path.parent.name == "parts"]
    path = rng.choice(rng.choice([paths, part_paths]))
    file_size = path.stat().st_size
    min_offset = rng.choice([0, max(file_size - FOOTER_BYTES, 0)])
    return path, rng.randrange(min_offset, file_size), rng.randrange(8)
