"""The syntax of remote sources. This module imports no third-party library."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from dmrun.utils.exceptions import InputError

OPENML_SCHEME = "openml"
BUCKET_SCHEMES = ("s3", "gs")
HTTP_SCHEMES = ("https", "http")
MAX_FILE_NAME_BYTES = 200
# `pathlib.Path` collapses the two slashes after the scheme into one.
_SOURCE_PATTERN = re.compile(
    r"(openml):|(https?|s3|gs)://?|([a-z][a-z0-9+]+)://", re.IGNORECASE | re.ASCII
)
_UNSAFE_CHARACTER_PATTERN = re.compile(r"^\.|[/\\#\x00-\x1f]")


class RemoteSource(NamedTuple):
    """A parsed URL or OpenML task.

    Attributes
    ----------
    scheme : str
        In lower case.
    location : str
        The text after the scheme, without the fragment. It can contain credentials.
    selector : str or None
        The fragment, which selects a sheet or a member of an archive.
    """

    scheme: str
    location: str
    selector: str | None = None

    @property
    def url(self) -> str:
        """The URL without the fragment."""
        return f"{self.scheme}://{self.location}"

    @property
    def path_segments(self) -> list[str]:
        """The host or bucket and the segments of the path, as safe file names."""
        segments = self.location.split("/")
        if self.scheme in HTTP_SCHEMES:
            parts = urlsplit(self.url)
            segments = [parts.hostname or "", *map(unquote, parts.path.split("/"))]
        return [build_file_name(segment) for segment in segments if segment]


def is_remote_source(name: str | os.PathLike[str]) -> bool:
    """Return whether `name` is an OpenML task or a URL, even one with an unsupported scheme."""
    return _SOURCE_PATTERN.match(os.fspath(name)) is not None


def parse_remote_source(name: str | os.PathLike[str]) -> RemoteSource:
    """Validate a `name` for which `is_remote_source` is true, and split it."""
    match = _SOURCE_PATTERN.match(os.fspath(name))
    assert match is not None
    scheme = next(filter(None, match.groups())).lower()
    remainder = match.string[match.end() :]
    if scheme == OPENML_SCHEME:
        if not (remainder.isascii() and remainder.isdecimal()):
            raise InputError(
                f"the task id must be a number, as in openml:31, but got {remainder!r}."
            )
        return RemoteSource(scheme, str(int(remainder)))
    if scheme not in (*HTTP_SCHEMES, *BUCKET_SCHEMES):
        raise InputError(
            f"the scheme {scheme!r} is not supported. Use https, s3, gs, openml or a file path."
        )
    location, _, fragment = remainder.partition("#")
    # A fragment such as ``gid=0`` is a parameter for a browser.
    source = RemoteSource(scheme, location, None if "=" in fragment else fragment or None)
    if scheme in BUCKET_SCHEMES:
        _check_bucket_location(source)
    else:
        _check_http_location(source)
    return source


def build_file_name(text: str) -> str:
    """Convert `text`, which a server can choose, to the name of a file in one directory."""
    end_bytes = text.encode(errors="replace")[-MAX_FILE_NAME_BYTES:]
    return _UNSAFE_CHARACTER_PATTERN.sub("_", end_bytes.decode(errors="ignore"))


def _check_bucket_location(source: RemoteSource) -> None:
    bucket, _, key = source.location.partition("/")
    if ":" in bucket or "@" in bucket or "=" in key.partition("?")[2]:
        raise InputError(
            f"an {source.scheme} URL cannot contain credentials or parameters. Set the "
            "credentials in the environment, or use a signed https URL."
        )
    if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
        raise InputError(f"{bucket!r} is not the name of a bucket.")
    if not key or key.endswith("/"):
        pattern = f"{source.url.rstrip('/')}/*.csv"
        raise InputError(f"the URL is a directory. Specify a file, or a pattern such as {pattern}.")


def _check_http_location(source: RemoteSource) -> None:
    try:
        parts = urlsplit(source.url)
        # Reading the port validates it, and so does encoding the host name.
        is_valid = parts.port != 0 and bool((parts.hostname or "").encode("idna"))
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            "the URL has no valid host and port. Percent-encode any special character in a "
            "password."
        )
