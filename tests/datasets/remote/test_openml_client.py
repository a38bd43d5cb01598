import logging
import threading
import traceback

import numpy as np
import pandas as pd
import pytest

from dmrun import InputError
from dmrun.datasets.remote.openml_splits import convert_to_fold_table
from dmrun.datasets.remote.session import DownloadSession
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.loopback_servers import (
    Response,
    build_openml_error,
    corrupt_response,
    format_openml_splits,
    truncate_response,
)
from tests.support.remote_files import (
    SECRET,
    find_text,
    list_files,
    make_arff,
    make_test_folds,
)

CONTENT = make_arff()
TEST_FOLDS = make_test_folds(repeat_count=2)
ERROR_PAGE = b"<!DOCTYPE html><html><body>Maintenance<br></body></html>"


@pytest.fixture
def server(openml_server):
    openml_server.add_task(31, CONTENT, TEST_FOLDS)
    return openml_server


def fetch_task(source="openml:31"):
    """Return the data and the test folds of a task, and the codes of the notices."""
    listener = NoticeCollector()
    session = DownloadSession(listener)
    path, task = session.fetch_source(source)
    test_folds = pd.read_parquet(session.fetch_splits(task)).to_numpy().T.tolist()
    return path.read_bytes(), test_folds, [notice.code for notice in listener.notices]


def test_task_files_are_downloaded_once(server):
    assert fetch_task() == (CONTENT, TEST_FOLDS.tolist(), [])
    assert fetch_task() == (CONTENT, TEST_FOLDS.tolist(), [])

    assert server.list_statuses("/task/") == [200, 200]
    assert server.list_statuses(".arff") == [302, 200, 200]


def test_changed_checksum_downloads_data_and_splits_again(server):
    fetch_task()
    server.add_task(31, make_arff(seed=1), TEST_FOLDS[::-1])

    assert fetch_task() == (make_arff(seed=1), TEST_FOLDS[::-1].tolist(), [])


@pytest.mark.parametrize(
    "apply_fault",
    [
        None,
        lambda response: Response(503, ERROR_PAGE),
        lambda response: Response(200, ERROR_PAGE),
        lambda response: build_openml_error(107, "Database connection error"),
    ],
    ids=["unreachable", "503", "maintenance page", "database fault"],
)
def test_unavailable_server_uses_cached_task(server, apply_fault):
    fetch_task()
    server.faults["/task/"] = apply_fault
    if apply_fault is None:
        server.close()

    assert fetch_task() == (CONTENT, TEST_FOLDS.tolist(), [NoticeCode.REMOTE_COPY_USED])
    with pytest.raises(InputError, match="no cached copy"):
        fetch_task("openml:32")


def test_unresponsive_server_times_out(server, monkeypatch):
    monkeypatch.setattr("dmrun.datasets.remote.openml_client.READ_TIMEOUT_SECONDS", 0.05)
    test_finished = threading.Event()
    server.faults["/task/"] = lambda response: test_finished.wait(10) and Response(503)

    with pytest.raises(InputError, match="does not respond"):
        fetch_task()
    test_finished.set()


@pytest.mark.parametrize(
    ("path_part", "apply_fault", "message"),
    [
        ("/task/", truncate_response, "truncated"),
        ("/task/", lambda response: build_openml_error(151, "Unknown task"), "has no task 31"),
        ("/xml/data/31", lambda response: build_openml_error(112, "No access granted"), "API key"),
        ("/xml/data/31", lambda response: build_openml_error(111, "Unknown dataset"), "error 111"),
        ("/storage/", truncate_response, "MD5"),
        ("/storage/", corrupt_response, "MD5"),
        ("/storage/", lambda response: Response(404), "HTTP 404"),
        ("/storage/", lambda response: Response(200, ERROR_PAGE), "HTML page"),
        ("/api_splits/", truncate_response, "splits are truncated"),
    ],
)
def test_failed_response_raises_and_is_not_cached(server, path_part, apply_fault, message):
    server.faults[path_part] = apply_fault
    with pytest.raises(InputError, match=message):
        fetch_task()

    server.faults.clear()
    assert fetch_task() == (CONTENT, TEST_FOLDS.tolist(), [])


@pytest.mark.parametrize(
    "task_type", [(2, "Supervised Regression"), (3, "Learning Curve"), (7, "Survival Analysis")]
)
def test_other_task_type_is_rejected_before_download(openml_server, task_type):
    openml_server.add_task(31, CONTENT, TEST_FOLDS, task_type)

    with pytest.raises(InputError, match="Use a Supervised Classification task"):
        fetch_task()
    assert openml_server.list_statuses("/task/") == [200]
    assert openml_server.list_statuses(".arff") == []


def test_api_key_reaches_only_the_server(server, monkeypatch, cache_directory):
    monkeypatch.setattr("openml.config.apikey", SECRET)
    fetch_task()
    server.close()
    with pytest.raises(InputError) as error_info:
        fetch_task("openml:32")

    keys = {
        request.query.get("api_key") for request in server.requests if "/st" not in request.path
    }
    assert keys == {SECRET}
    assert SECRET not in "".join(traceback.format_exception(error_info.value))
    assert find_text(cache_directory, "clinic")
    assert not find_text(cache_directory, SECRET)


def test_library_settings_and_logging_are_unchanged(server, monkeypatch, capsys):
    import openml

    monkeypatch.setattr(logging.root, "handlers", [])
    config = openml.config.get_config_as_dict()
    fetch_task()
    with pytest.raises(InputError):
        fetch_task("openml:32")

    assert openml.config.get_config_as_dict() == config
    assert list_files(config["cachedir"]) == []
    assert logging.root.handlers == []
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "test_folds", [[[0, 1, 0, 1, 1], [1, 1, 0, 0, 1]], [[-1, 0, -1, -1, 0]]], ids=["cv", "holdout"]
)
def test_splits_truncated_at_any_byte_are_rejected(tmp_path, test_folds):
    path = tmp_path / "splits"
    content = format_openml_splits(test_folds)
    split_count = sum(max(folds) + 1 for folds in test_folds)
    path.write_bytes(content)
    convert_to_fold_table(path, split_count)
    np.testing.assert_array_equal(pd.read_parquet(path).T, test_folds)

    for size in range(len(content.rstrip())):
        path.write_bytes(content[:size])
        with pytest.raises(InputError):
            convert_to_fold_table(path, split_count)


def test_splits_that_train_on_test_rows_are_rejected(tmp_path):
    path = tmp_path / "splits"
    path.write_bytes(format_openml_splits([[0, 0, 0]]) + b"TRAIN,0,0,0\nTRAIN,1,0,0\nTRAIN,2,0,0\n")

    with pytest.raises(InputError, match="train on test rows"):
        convert_to_fold_table(path, None)
