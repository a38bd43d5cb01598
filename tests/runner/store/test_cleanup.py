"""A killed ``gc`` or ``remove`` loses no needed result, and misleads no reader.

A process that is killed runs no further code, so it leaves the files exactly as they were before
its next system call. These tests copy the store at such moments. benchmarks/store_lifecycle.py
sends real signals.
"""

import os
import random
import shutil
import threading

import pytest

import dmrun
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.store.writer import open_store_writer
from dmrun.utils.progress import Progress
from tests.support.helpers import wait_until
from tests.support.killed_cleanup import (
    read_answer,
    read_continuously,
    read_sorted_keys,
    run_cleanup,
    write_store,
)

pytestmark = pytest.mark.slow

KILL_COUNT = 50
FILE_SYSTEM_CALLS = ("replace", "unlink", "fsync")


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("killed") / "results")


@pytest.fixture
def store(original_store, tmp_path, monkeypatch):
    # The database and the report are generated files, which readers verify or do not use.
    monkeypatch.setattr("dmrun.commands.common.postprocessing.publish_store", lambda *_: None)
    return shutil.copytree(original_store, tmp_path / "results")


def copy_before_each_call(store, monkeypatch):
    """Copy `store` before each of this thread's `FILE_SYSTEM_CALLS`, and return the copies."""
    copies = []
    thread = threading.current_thread()

    def wrap_call(function):
        def copy_and_call(*arguments, **keywords):
            if threading.current_thread() is thread:
                # No file changes once it is synced, so a hard link is as good as a copy.
                path = store.with_name(f"killed_{len(copies)}")
                copies.append(shutil.copytree(store, path, copy_function=os.link))
            return function(*arguments, **keywords)

        return copy_and_call

    for name in FILE_SYSTEM_CALLS:
        monkeypatch.setattr(os, name, wrap_call(getattr(os, name)))
    return copies


def read_metadata_files(store):
    """Return the contents of the plans, runs and derived tables that a reader would load."""
    store_paths = StorePaths(store)
    files = store_paths.list_current_files() | {"parts": store_paths.list_files("previous_plans")}
    return sorted(path.read_bytes() for paths in files.values() for path in paths)


@pytest.mark.parametrize("command", ["gc", "remove"])
def test_killed_command_leaves_old_or_new_store(command, store, monkeypatch):
    old_answer = read_answer(store)
    old_files = read_metadata_files(store)
    old_keys = read_sorted_keys(store)
    with monkeypatch.context() as patch, read_continuously(store, 0.1) as answers:
        copies = copy_before_each_call(store, patch)
        run_cleanup(command, store)
        wait_until(lambda: answers)
    new_answer = read_answer(store)
    new_files = read_metadata_files(store)
    new_keys = read_sorted_keys(store)
    assert (new_answer == old_answer) == (command == "gc")
    assert all(answer in (old_answer, new_answer) for answer in answers)

    killed_stores = random.Random(0).sample(copies, KILL_COUNT)
    # The few moments around the commit matter most, so all of them are included.
    killed_stores += [copy for copy in copies if list(copy.glob("*journal*"))]
    stores_by_phase = {}
    for killed_store in killed_stores:
        files = read_metadata_files(killed_store)
        keys = read_sorted_keys(killed_store)
        assert files in (old_files, new_files)
        assert set(old_keys if files == old_files else new_keys) <= set(keys)
        assert len(keys) == len(set(keys))
        has_journal = StorePaths(killed_store).journal_path.exists()
        phase = (files == new_files, has_journal, len(new_keys) < len(keys) < len(old_keys))
        stores_by_phase[phase] = killed_store
    assert len(stores_by_phase) >= 3

    for (is_committed, has_journal, is_partly_rewritten), killed_store in stores_by_phase.items():
        if has_journal:
            assert read_answer(killed_store) == new_answer
        if is_committed and (has_journal or is_partly_rewritten):
            dmrun.gc(killed_store, yes=True)
            with open_store_writer(killed_store, Progress()):
                assert read_metadata_files(killed_store) == new_files
            assert read_sorted_keys(killed_store) == new_keys
            assert not list(killed_store.glob("*/.*"))


def test_remove_deletes_no_result_while_an_earlier_snapshot_is_open(store):
    old_keys = read_sorted_keys(store)
    query = "SELECT count(*) FROM trials WHERE sweep = 'study'"
    thread = threading.Thread(target=run_cleanup, args=("remove", store))
    with StoreSnapshot(store) as snapshot:
        thread.start()
        wait_until(lambda: len(list((store / "plans").glob("*.parquet"))) == 1)
        thread.join(0.5)
        assert snapshot.fetch_columns_and_rows(query)[1] == [(20,)]
        assert read_sorted_keys(store) == old_keys
    thread.join()
    assert len(read_sorted_keys(store)) < len(old_keys)


def test_journal_cannot_delete_files_outside_the_store(store):
    outside_path = store.with_name("notes.txt")
    outside_path.touch()
    (store / "report.html").touch()
    (store / "journal.json").write_text(
        '{"deleted": ["../notes.txt", "report.html"], "replaced": []}'
    )
    with open_store_writer(store, Progress()):
        assert outside_path.exists()
        assert not (store / "report.html").exists()
