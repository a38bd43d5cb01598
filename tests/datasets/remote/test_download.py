"""The cache's behaviour, which is the same for https, s3 and gs."""

import hashlib
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dmrun import DataWarning, InputError
from dmrun.datasets.paths import resolve_dataset_path
from dmrun.datasets.remote.session import use_download_session
from dmrun.utils.limits import LIMITS
from dmrun.utils.notices import NoticeCode
from tests.support.loopback_network import NetworkViolationError, guard_sockets
from tests.support.loopback_servers import Response, corrupt_response, truncate_response
from tests.support.remote_files import fetch_content, list_files, make_csv

CONTENT = make_csv()
NEW_CONTENT = CONTENT.replace(b"1", b"2")


def publish_file(server, content=CONTENT):
    server.files["a.csv"] = content
    return server.get_file_url("a.csv")


def add_body_fault(server, apply_fault, fault_count=sys.maxsize):
    """Apply a fault to the first `fault_count` responses that contain the file."""
    counter = itertools.count()

    def apply_to_file(response):
        is_file = response.body == server.files["a.csv"]
        return apply_fault(response) if is_file and next(counter) < fault_count else response

    server.faults["a.csv"] = apply_to_file


def test_file_is_cached_under_its_content_hash(file_server, cache_directory):
    path = resolve_dataset_path(publish_file(file_server))

    assert path == cache_directory / "files" / hashlib.sha256(CONTENT).hexdigest() / "a.csv"
    assert path.read_bytes() == CONTENT
    assert cache_directory.stat().st_mode & 0o077 == 0


def test_unchanged_file_is_revalidated_without_download(file_server):
    url = publish_file(file_server)
    fetch_content(url)
    add_body_fault(file_server, truncate_response)
    file_server.requests.clear()

    assert fetch_content(url) == (CONTENT, [])
    assert len(file_server.requests) == 1


def test_changed_file_of_same_size_is_downloaded_again(file_server):
    fetch_content(publish_file(file_server))

    assert fetch_content(publish_file(file_server, NEW_CONTENT)) == (NEW_CONTENT, [])


def test_unreachable_server_uses_cached_copy_with_notice(file_server):
    url = publish_file(file_server)
    fetch_content(url)
    file_server.close()

    assert fetch_content(url) == (CONTENT, [NoticeCode.REMOTE_COPY_USED])
    with pytest.raises(InputError, match="cannot be reached, and there is no cached copy"):
        fetch_content(file_server.get_file_url("b.csv"))


def test_server_fault_is_retried_then_uses_cached_copy(file_server):
    url = publish_file(file_server)
    fetch_content(url)
    file_server.faults["a.csv"] = lambda response: Response(503)
    file_server.requests.clear()

    assert fetch_content(url) == (CONTENT, [NoticeCode.REMOTE_COPY_USED])
    assert file_server.list_statuses() == [503, 503, 503]


def test_deleted_file_raises_despite_cached_copy(file_server):
    url = publish_file(file_server)
    fetch_content(url)
    file_server.files.clear()

    with pytest.raises(InputError, match=r"no such file \(HTTP 404\)"):
        fetch_content(url)


def test_forbidden_file_raises(file_server):
    file_server.faults["a.csv"] = lambda response: Response(403)

    with pytest.raises(InputError, match=r"access is denied \(HTTP 403\)"):
        fetch_content(publish_file(file_server))


def test_truncated_download_never_enters_cache(file_server, cache_directory):
    url = publish_file(file_server)
    add_body_fault(file_server, truncate_response, fault_count=3)

    with pytest.raises(InputError, match=r"truncated.*3 attempts"):
        fetch_content(url)
    assert list_files(cache_directory) == []
    assert fetch_content(url) == (CONTENT, [])
    assert len(list_files(cache_directory)) == 2


def test_truncated_download_is_retried(file_server):
    url = publish_file(file_server)
    add_body_fault(file_server, truncate_response, fault_count=2)

    assert fetch_content(url) == (CONTENT, [])


def test_truncated_new_version_does_not_fall_back_to_old_version(file_server):
    fetch_content(publish_file(file_server))
    url = publish_file(file_server, NEW_CONTENT)
    add_body_fault(file_server, truncate_response)

    with pytest.raises(InputError, match="truncated"):
        fetch_content(url)


def test_object_with_wrong_checksum_is_rejected(bucket_server):
    url = publish_file(bucket_server)
    add_body_fault(bucket_server, corrupt_response)

    with pytest.raises(InputError, match="corrupt"):
        fetch_content(url)


def test_declared_size_over_limit_is_rejected_before_body_is_read(file_server, monkeypatch):
    monkeypatch.setitem(LIMITS, "uncompressed bytes", len(CONTENT) - 1)
    url = publish_file(file_server)
    # Reading this body would raise another error.
    add_body_fault(file_server, truncate_response)

    with pytest.raises(InputError, match="exceeds the limit"):
        fetch_content(url)


@pytest.mark.parametrize(
    "page", [b"\n<!DOCTYPE html>\n<p>Sign in", b"<html lang=en>", b"<?xml version='1.0'?><html>"]
)
def test_html_page_is_rejected(http_server, cache_directory, page):
    with pytest.raises(InputError, match="HTML page"):
        fetch_content(publish_file(http_server, page))
    assert list_files(cache_directory) == []


@pytest.mark.parametrize("directory_name", ["files", "entries"])
def test_corrupt_cache_is_repaired(http_server, cache_directory, directory_name):
    url = publish_file(http_server)
    fetch_content(url)
    (path,) = list_files(cache_directory / directory_name)
    path.write_bytes(path.read_bytes()[:20])

    assert fetch_content(url) == (CONTENT, [])


def test_abandoned_temporary_file_is_deleted(http_server, cache_directory):
    paths = [cache_directory / "unfinished" / name for name in ("abandoned", "active")]
    paths[0].parent.mkdir(parents=True)
    for path in paths:
        path.touch()
    os.utime(paths[0], (0, 0))

    fetch_content(publish_file(http_server))

    assert [path.exists() for path in paths] == [False, True]


def test_unwritable_cache_error_names_variable(http_server, cache_directory):
    cache_directory.parent.mkdir(parents=True)
    cache_directory.touch()

    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        fetch_content(publish_file(http_server))


def test_offline_variable_prevents_requests(http_server, monkeypatch):
    url = publish_file(http_server)
    fetch_content(url)
    monkeypatch.setenv("DMRUN_OFFLINE", "1")

    assert fetch_content(url) == (CONTENT, [NoticeCode.REMOTE_COPY_USED])
    assert len(http_server.requests) == 1


def test_cached_copy_without_session_issues_warning(http_server):
    url = publish_file(http_server)
    fetch_content(url)
    http_server.close()

    with pytest.warns(DataWarning) as records:
        resolve_dataset_path(url)
    assert records[0].message.args[0].code == NoticeCode.REMOTE_COPY_USED


def test_session_reads_one_version(http_server):
    with use_download_session():
        first_path = resolve_dataset_path(publish_file(http_server))
        assert resolve_dataset_path(publish_file(http_server, NEW_CONTENT)) == first_path
    assert len(http_server.requests) == 1


def test_concurrent_downloads_of_changing_file_are_intact(http_server, cache_directory):
    thread_count = 8
    versions = [make_csv(seed) * 100 for seed in range(2)]
    next_versions = itertools.cycle(versions)
    barrier = threading.Barrier(thread_count)

    def send_simultaneously(response):
        barrier.wait()
        return Response(200, next(next_versions))

    http_server.faults["a.csv"] = send_simultaneously
    with ThreadPoolExecutor(thread_count) as executor:
        results = list(executor.map(fetch_content, [publish_file(http_server)] * thread_count * 2))

    assert {content for content, _ in results} == set(versions)
    assert len(list_files(cache_directory)) == len(versions) + 1


@pytest.mark.parametrize(
    ("source", "library_name", "module_name", "extra_name"),
    [
        ("{url}/a.csv", "requests", "https", "https"),
        ("s3://data/a.csv", "botocore.session", "s3", "s3"),
        ("gs://data/a.csv", "google.cloud.storage", "gcs", "gs"),
        ("openml:31", "openml", "openml_client", "openml"),
    ],
)
def test_missing_library_error_names_extra(
    http_server, monkeypatch, source, library_name, module_name, extra_name
):
    monkeypatch.setitem(sys.modules, library_name, None)
    monkeypatch.delitem(sys.modules, f"dmrun.datasets.remote.{module_name}", raising=False)

    with pytest.raises(InputError, match=rf'pip install "dmrun\[{extra_name}\]"'):
        fetch_content(source.format(url=http_server.url))


def test_socket_guard_blocks_other_hosts():
    # These only raise the audit events, and use no socket.
    with guard_sockets() as blocked_hosts:
        sys.audit("socket.connect", None, ("127.0.0.1", 80))
        with pytest.raises(NetworkViolationError):
            sys.audit("socket.connect", None, ("other-host", 80))
        with pytest.raises(NetworkViolationError):
            sys.audit("socket.getaddrinfo", "other-name", 80, 0, 0, 0)
    assert blocked_hosts == ["other-host", "other-name"]
