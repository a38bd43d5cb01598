"""Resolution of remote sources to local files, once for each command."""

import glob
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, TypeVar

from dmrun.datasets.remote.buckets import ObjectStore, find_matching_keys
from dmrun.datasets.remote.download import DownloadRequest, RemoteContent, fetch_file, fetch_json
from dmrun.datasets.remote.openml_task import OpenMLTask
from dmrun.datasets.remote.sources import (
    BUCKET_SCHEMES,
    OPENML_SCHEME,
    RemoteSource,
    build_file_name,
    parse_remote_source,
)
from dmrun.utils.exceptions import DataWarning, InputError
from dmrun.utils.notices import Notice
from dmrun.utils.progress import Progress

# In a bucket's URL, an unescaped ``#`` starts the name of a sheet.
ESCAPED_HASH = "%23"
# The variables that select another server, which has other buckets under the same names.
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE"),
    "gs": ("STORAGE_EMULATOR_HOST",),
}

_Result = TypeVar("_Result")


class RemoteFile(NamedTuple):
    """The cached copy of a remote source.

    Attributes
    ----------
    path : Path
        The file, with any sheet suffix.
    task : OpenMLTask or None
        The task whose data the file contains.
    """

    path: Path
    task: OpenMLTask | None = None


class DownloadSession:
    """Fetches each remote source at most once, so that a command reads one version of it.

    The methods import the optional libraries on first use.

    Parameters
    ----------
    progress : Progress
        Receives the stages, and the warnings about cached copies that were not revalidated.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._file_by_source: dict[RemoteSource, RemoteFile | InputError] = {}
        self._urls_by_pattern: dict[RemoteSource, list[str] | InputError] = {}
        self._store_by_scheme: dict[str, ObjectStore] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make `get_download_session` return this session, unless another one is active."""
        token = _active_session.set(_active_session.get() or self)
        try:
            yield
        finally:
            _active_session.reset(token)

    def fetch_source(self, name: str | os.PathLike[str]) -> RemoteFile:
        """Return the cached copy of the URL or OpenML task `name`."""
        source = parse_remote_source(name)
        file_source = source._replace(selector=None)
        path, task = _call_once(self._file_by_source, file_source, self._fetch_file)
        if source.selector:
            path = path.with_name(f"{path.name}#{build_file_name(source.selector)}")
        return RemoteFile(path, task)

    def fetch_splits(self, task: OpenMLTask) -> Path:
        """Return the fold table of the official splits of `task`."""
        from dmrun.datasets.remote.openml_client import fetch_task_splits

        return fetch_task_splits(task, self._progress)

    def expand_pattern(self, pattern: str) -> list[str]:
        """Return the sorted URLs that match `pattern`. Only s3 and gs URLs have wildcards."""
        source = parse_remote_source(pattern)
        if source.scheme not in BUCKET_SCHEMES or not glob.has_magic(source.location):
            return [pattern]
        urls = _call_once(self._urls_by_pattern, source._replace(selector=None), self._list_urls)
        return [f"{url}#{source.selector}" if source.selector else url for url in urls]

    def _list_urls(self, pattern: RemoteSource) -> list[str]:
        bucket, _, key_pattern = pattern.location.partition("/")
        listing = fetch_json(
            pattern.url,
            f"listing {_build_cache_key(pattern)}",
            lambda: find_matching_keys(self._get_store(pattern.scheme), bucket, key_pattern),
            self._progress,
        )
        keys = [key.replace("#", ESCAPED_HASH) for key in json.loads(listing)]
        return [f"{pattern.scheme}://{bucket}/{key}" for key in keys]

    def _fetch_file(self, source: RemoteSource) -> RemoteFile:
        if source.scheme == OPENML_SCHEME:
            from dmrun.datasets.remote.openml_client import fetch_task, fetch_task_data

            task = fetch_task(int(source.location), self._progress)
            return RemoteFile(fetch_task_data(task, self._progress), task)

        def open_content(version: str | None) -> AbstractContextManager[RemoteContent | None]:
            if source.scheme in BUCKET_SCHEMES:
                bucket, _, key = source.location.replace(ESCAPED_HASH, "#").partition("/")
                return self._get_store(source.scheme).open_object(bucket, key, version)
            from dmrun.datasets.remote.https import open_url

            return open_url(source.url, version)

        request = DownloadRequest(
            source.url, _build_cache_key(source), source.path_segments[-1], open_content
        )
        return RemoteFile(fetch_file(request, self._progress))

    def _get_store(self, scheme: str) -> ObjectStore:
        if scheme not in self._store_by_scheme:
            if scheme == "s3":
                from dmrun.datasets.remote.s3 import S3Store

                self._store_by_scheme[scheme] = S3Store()
            else:
                from dmrun.datasets.remote.gcs import GcsStore

                self._store_by_scheme[scheme] = GcsStore()
        return self._store_by_scheme[scheme]


class _WarningIssuer(Progress):
    """A listener for callers that have none, so that an outdated copy is never used silently."""

    def report_notice(self, notice: Notice) -> None:
        warnings.warn(DataWarning(notice), stacklevel=2)


_active_session: ContextVar[DownloadSession | None] = ContextVar("download_session", default=None)


def get_download_session() -> DownloadSession:
    """Return the active session, or a new one that issues its notices as `DataWarning`."""
    return _active_session.get() or DownloadSession(_WarningIssuer())


def use_download_session(progress: Progress | None = None) -> AbstractContextManager[None]:
    """Activate a new session that reports to `progress`, unless one is already active."""
    return DownloadSession(progress or _WarningIssuer()).activate()


def _call_once(
    results: dict[RemoteSource, _Result | InputError],
    source: RemoteSource,
    function: Callable[[RemoteSource], _Result],
) -> _Result:
    """Return or raise the outcome of ``function(source)``, which is memoized in `results`."""
    if source not in results:
        try:
            results[source] = function(source)
        except InputError as error:
            results[source] = error
    result = results[source]
    if isinstance(result, InputError):
        raise result
    return result


def _build_cache_key(source: RemoteSource) -> str:
    variables = _ENDPOINT_VARIABLES.get(source.scheme, ())
    return " ".join([source.url, *(os.environ.get(name, "") for name in variables)])
