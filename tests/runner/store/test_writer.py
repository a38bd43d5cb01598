import errno
import os
import threading

import pandas as pd
import pyarrow as pa
import pytest

from dmrun.runner.store import async_writer
from dmrun.runner.store.async_writer import AsyncResultWriter
from dmrun.runner.store.paths import StoreWriteError
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.schemas import RESULT_SCHEMA, serialize_results
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress


def make_result_table(dataset_number):
    record = {"dataset_id": str(dataset_number), "unit_id": "u", "value": 1.0}
    return pa.Table.from_pylist([record], RESULT_SCHEMA)


def raise_disk_full(descriptor):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.extended
def test_compaction_bounds_file_count_and_is_consistent_for_concurrent_reader(tmp_path):
    query = "SELECT count(*), count(DISTINCT dataset_id), max(dataset_id::INT) FROM raw_parts"
    observed_counts = []
    stop_event = threading.Event()

    def poll_counts():
        while not stop_event.is_set():
            with StoreSnapshot(tmp_path) as snapshot:
                _, [counts] = snapshot.fetch_columns_and_rows(query)
                observed_counts.append(counts)

    with open_store_writer(tmp_path, Progress()) as writer:
        reader_thread = threading.Thread(target=poll_counts)
        for dataset_number in range(1, 601):
            writer.write_part([make_result_table(dataset_number)])
            if dataset_number == 1:
                reader_thread.start()
        assert reader_thread.is_alive()
        stop_event.set()
        reader_thread.join()
        writer.finalize_store()
    assert len(list((tmp_path / "parts").iterdir())) == 2 + 5 + 8  # 600 is 0x258.
    assert len(set(observed_counts)) > 1
    assert observed_counts == sorted(observed_counts)
    for row_count, distinct_count, max_number in observed_counts:
        assert row_count == distinct_count == max_number


def test_writer_raises_on_full_disk_and_store_remains_usable(tmp_path, monkeypatch):
    with (
        pytest.raises(StoreWriteError, match=r"No space left.*free some disk"),
        open_store_writer(tmp_path, Progress()) as writer,
    ):
        writer.write_part([make_result_table(1)])
        monkeypatch.setattr(os, "fsync", raise_disk_full)
        writer.write_part([make_result_table(2)])
    monkeypatch.undo()
    with open_store_writer(tmp_path, Progress()) as writer:
        writer.write_part([make_result_table(3)])
    assert sorted(pd.read_parquet(tmp_path / "parts").dataset_id) == ["1", "3"]


def test_async_writer_stores_each_result_once_with_several_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(async_writer, "BATCH_BYTES", 2**14)
    monkeypatch.setattr(async_writer, "MAX_QUEUED_BYTES", 2**18)
    monkeypatch.setattr(async_writer, "FLUSH_INTERVAL_SECONDS", 0.002)
    monkeypatch.setattr(async_writer, "get_core_count", lambda: 8)
    payloads = [serialize_results(make_result_table(number)) for number in range(500)]
    with (
        open_store_writer(tmp_path, Progress()) as writer,
        AsyncResultWriter(writer) as result_writer,
    ):
        for payload in payloads:
            result_writer.enqueue_results(payload)
    with StoreSnapshot(tmp_path) as snapshot:
        stored_results = snapshot.fetch_dataframe(
            "SELECT dataset_id::INT AS dataset_number FROM raw_parts ORDER BY 1"
        )
    assert list(stored_results.dataset_number) == list(range(500))


def test_async_writer_propagates_write_error_to_caller(tmp_path, monkeypatch):
    with (
        pytest.raises(StoreWriteError, match="No space left"),
        open_store_writer(tmp_path, Progress()) as writer,
        AsyncResultWriter(writer) as result_writer,
    ):
        monkeypatch.setattr(os, "fsync", raise_disk_full)
        result_writer.enqueue_results(serialize_results(make_result_table(1)))
