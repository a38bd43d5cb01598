"""The interface of an object store, and glob patterns on its keys."""

import glob
import re
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Protocol

from dmrun.datasets.remote.download import RemoteContent


class ObjectStore(Protocol):
    """A client of S3 or Google Cloud Storage."""

    def open_object(
        self, bucket: str, key: str, cached_version: str | None
    ) -> AbstractContextManager[RemoteContent | None]:
        """Request an object, as a `ContentOpener` does."""

    def list_keys(self, bucket: str, prefix: str, is_recursive: bool) -> list[str]:
        """List the keys with `prefix`; those with a later slash only if `is_recursive`."""


def find_matching_keys(store: ObjectStore, bucket: str, pattern: str) -> list[str]:
    """Return the sorted keys in `bucket` that match `pattern`, by the rules of a local glob."""
    prefix = re.split(r"[*?[]", pattern, maxsplit=1)[0]
    remainder = pattern.removeprefix(prefix)
    keys = store.list_keys(bucket, prefix, "/" in remainder or remainder == "**")
    if pattern in keys:
        return [pattern]
    pattern_segments = pattern.split("/")
    return sorted(
        key for key in keys if not key.endswith("/") and _is_match(key.split("/"), pattern_segments)
    )


def _is_match(segments: list[str], pattern_segments: list[str]) -> bool:
    if not segments or not pattern_segments:
        return not segments and not pattern_segments
    segment = segments[0]
    pattern = pattern_segments[0]
    is_hidden = segment.startswith(".") and glob.has_magic(pattern) and not pattern.startswith(".")
    if pattern != "**":
        is_segment_match = not is_hidden and fnmatchcase(segment, pattern)
        return is_segment_match and _is_match(segments[1:], pattern_segments[1:])
    # A final ``**`` matches every file below it.
    return _is_match(segments, pattern_segments[1:] or ["*"]) or (
        not is_hidden and _is_match(segments[1:], pattern_segments)
    )
