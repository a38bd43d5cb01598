"""The policy of every download: revalidation, retries, checks, and the fallback to the cache."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from dmrun.datasets.remote.cache import CachedFile, DownloadCache
from dmrun.datasets.remote.errors import (
    IncompleteDownloadError,
    ServerFaultError,
    UnavailableError,
)
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.urls import redact_urls

OFFLINE_VARIABLE = "DMRUN_OFFLINE"
RETRY_DELAYS_SECONDS = (0.5, 2.0)
CHUNK_BYTES = 2**20
_HTML_PREFIX_BYTES = 512
_HTML_START_PATTERN = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|!--|(html|head|body|div|script)[\s>])",
    re.IGNORECASE,
)


class LimitedWriter:
    """Writes to `file`, and raises `InputError` as soon as the size limit is exceeded."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, chunk: bytes) -> int:
        """Append `chunk`, and return its length."""
        check_limit("uncompressed bytes", self._file.tell() + len(chunk))
        return self._file.write(chunk)


class RemoteContent(NamedTuple):
    """A server's response, whose body has not been read.

    Attributes
    ----------
    version : str or None
        An identifier that changes whenever the content does, if the server provides one.
    size : int or None
        The number of bytes that `copy_to` must write, if it is known.
    copy_to : callable
        Writes the body to its argument.
    """

    version: str | None
    size: int | None
    copy_to: Callable[[LimitedWriter], object]


# It receives the cached version, and yields None if the server confirms that this is current.
ContentOpener: TypeAlias = Callable[[str | None], AbstractContextManager[RemoteContent | None]]


class DownloadRequest(NamedTuple):
    """A file to fetch.

    Attributes
    ----------
    source_name : str
        The source that the user specified, for messages.
    key : str
        Identifies the file in the cache.
    file_name : str
        The name of the cached file.
    open_content : callable
        Sends the request.
    finalize : callable or None
        Validates the downloaded file, and may rewrite it, before it enters the cache.
    is_immutable : bool
        Whether `key` determines the content, so that a cached copy needs no revalidation.
    """

    source_name: str
    key: str
    file_name: str
    open_content: ContentOpener
    finalize: Callable[[Path], None] | None = None
    is_immutable: bool = False


def fetch_file(request: DownloadRequest, progress: Progress) -> Path:
    """Return a local copy of a remote file.

    Parameters
    ----------
    request : DownloadRequest
    progress : Progress
        Receives the stage, and a warning if the cached copy is used without revalidation.

    Returns
    -------
    Path
        A file in the cache.
    """
    cache = DownloadCache()
    cached_file = cache.find_file(request.key)
    if cached_file and request.is_immutable:
        return cached_file.path
    source_name = redact_urls(request.source_name)
    try:
        if os.environ.get(OFFLINE_VARIABLE, "0") not in ("", "0"):
            raise UnavailableError(f"{OFFLINE_VARIABLE} is set")
        progress.set_stage(f"Fetching {source_name}")
        return _download_with_retries(request, cache, cached_file)
    except IncompleteDownloadError as error:
        attempt_count = len(RETRY_DELAYS_SECONDS) + 1
        raise InputError(f"{error}, in {attempt_count} attempts. Try again later.") from None
    except UnavailableError as error:
        if cached_file is None:
            raise InputError(f"{error}, and there is no cached copy.") from None
        notice = Notice.warning(
            NoticeCode.REMOTE_COPY_USED,
            f"{error}; using the copy of {cached_file.download_time} UTC, which can be outdated",
            download_time=cached_file.download_time,
        )
        progress.report_notice(notice.add_source(source_name))
        return cached_file.path


def fetch_json(source_name: str, key: str, query: Callable[[], object], progress: Progress) -> str:
    """Return the result of the remote `query` as JSON text, which `fetch_file` caches."""

    @contextmanager
    def open_content(cached_version: str | None) -> Iterator[RemoteContent]:
        content = json.dumps(query()).encode()
        yield RemoteContent(None, len(content), lambda writer: writer.write(content))

    request = DownloadRequest(source_name, key, "metadata.json", open_content)
    return fetch_file(request, progress).read_text()


def _download_with_retries(
    request: DownloadRequest, cache: DownloadCache, cached_file: CachedFile | None
) -> Path:
    for delay_seconds in RETRY_DELAYS_SECONDS:
        try:
            return _attempt_download(request, cache, cached_file)
        except (ServerFaultError, IncompleteDownloadError):
            time.sleep(delay_seconds)
    return _attempt_download(request, cache, cached_file)


def _attempt_download(
    request: DownloadRequest, cache: DownloadCache, cached_file: CachedFile | None
) -> Path:
    """Return `cached_file` if its version is current, and otherwise a new download."""
    cached_version = cached_file.version if cached_file else None
    with request.open_content(cached_version) as content:
        if content is None or (cached_version and content.version == cached_version):
            assert cached_file is not None
            return cached_file.path
        check_limit("uncompressed bytes", content.size or 0)
        with cache.create_temporary_file() as path:
            with path.open("wb") as file:
                content.copy_to(LimitedWriter(file))
            if content.size not in (None, path.stat().st_size):
                raise IncompleteDownloadError
            _reject_html(path)
            if request.finalize:
                request.finalize(path)
            return cache.add_file(request.key, path, request.file_name, content.version)


def _reject_html(path: Path) -> None:
    # The Content-Type header is not used, because many servers label every file as HTML.
    with path.open("rb") as file:
        is_html = _HTML_START_PATTERN.match(file.read(_HTML_PREFIX_BYTES))
    if is_html:
        raise InputError(
            "the server returned an HTML page, such as a preview or a login form, instead of "
            "data. Use the URL of the raw file."
        )
