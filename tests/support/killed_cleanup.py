"""Kill ``gc`` or ``remove``, and check the store and the answers of a concurrent reader."""

import threading
from contextlib import contextmanager

import dmrun
from dmrun.runner.store.file_io import read_parquet_file, write_parquet_file
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.store_history import format_sweep, read_stored_keys, run_made_up_sweep

# It reads the plans, the runs, a derived table and a detail table.
ANSWER_QUERY = """
    SELECT 'errors', sweep, count(*), sum(hash(dataset, error)) FROM errors GROUP BY sweep
    UNION ALL SELECT 'trials', sweep, count(*), sum(hash(dataset, value)) FROM trials GROUP BY sweep
    UNION ALL SELECT 'runs', sweep, count(*), sum(hash(run_id)) FROM runs GROUP BY sweep
    UNION ALL SELECT 'findings', sweep, count(*), 0 FROM findings GROUP BY sweep
    ORDER BY ALL
"""


def write_store(store, repeats=10):
    """Write four runs of `study`, and one of `other`, which shares some of their results.

    Ten part files have both needed and obsolete results, and a compacted one only obsolete ones.
    """
    for folds, part_count in [(3, 10), (4, 2), (5, 1), (6, 1)]:
        run_made_up_sweep(store, format_sweep(folds=folds), repeats=repeats, part_count=part_count)
    run_made_up_sweep(store, format_sweep(["nb", "tree"], folds=6), "other", repeats=repeats)
    with open_store_writer(store, Progress()) as writer:
        writer.write_derived_tables("study", {"findings": [{"finding": "made up"}]})
    # A compaction leaves the files that it supersedes for as long as a reader holds the lock.
    store_paths = StorePaths(store)
    tables = [read_parquet_file(store_paths.get_part_path(number, number)) for number in (11, 12)]
    write_parquet_file(store_paths.get_part_path(11, 12), tables[0].schema, tables)
    return store


def run_cleanup(command, store):
    """Run ``gc``, or ``remove`` on the sweep `study`."""
    return dmrun.gc(store, yes=True) if command == "gc" else dmrun.remove("study", store, yes=True)


def read_answer(store):
    """Return the rows of `ANSWER_QUERY`. A corrupt file raises an error."""
    with StoreSnapshot(store) as snapshot:
        return snapshot.fetch_columns_and_rows(ANSWER_QUERY)[1]


def read_sorted_keys(store):
    return sorted(read_stored_keys(StorePaths(store)))


@contextmanager
def read_continuously(store, interval_seconds):
    """Query `store` in a thread, and yield the list of its answers and exceptions."""
    answers = []
    stop_event = threading.Event()

    def read_until_stopped():
        while not stop_event.wait(interval_seconds):
            try:
                answers.append(read_answer(store))
            except Exception as error:
                answers.append(error)

    thread = threading.Thread(target=read_until_stopped)
    thread.start()
    try:
        yield answers
    finally:
        stop_event.set()
        thread.join()
