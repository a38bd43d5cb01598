"""The download cache: files under the hash of their content, and an entry for each source.

Each file and entry appears by an atomic rename, and a file's content never changes, so concurrent
processes need no lock.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dmrun.utils.atomic_files import open_replacement
from dmrun.utils.environment import get_user_cache_directory
from dmrun.utils.errors import build_write_error
from dmrun.utils.timestamps import get_utc_now

# A temporary file that has not been written for this long belongs to a killed process.
ABANDONED_FILE_SECONDS = 24 * 3600
_PRIVATE_DIRECTORY_MODE = 0o700


class CachedFile(NamedTuple):
    """A complete download.

    Attributes
    ----------
    path : Path
        The file, in a directory that is named by its SHA-256 hash.
    version : str or None
        The server's identifier of this content, such as an ETag, if it has one.
    download_time : str
        The date and time in UTC.
    """

    path: Path
    version: str | None
    download_time: str


class DownloadCache:
    """The directory ``dmrun/downloads`` in the user's cache directory.

    Attributes
    ----------
    directory : Path
        It is created on the first download, and only its owner can read it.
    """

    def __init__(self) -> None:
        self.directory = (get_user_cache_directory() / "downloads").resolve()

    def find_file(self, key: str) -> CachedFile | None:
        """Return the last download of `key`, or None if it is missing or corrupt."""
        try:
            entry = json.loads(self._get_entry_path(key).read_bytes())
            path = self.directory / "files" / entry["sha256"] / entry["file_name"]
            if compute_file_digest(path, "sha256") == entry["sha256"]:
                return CachedFile(path, entry["version"], entry["download_time"])
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    @contextmanager
    def create_temporary_file(self) -> Iterator[Path]:
        """Yield the path of an empty file, which is deleted unless it is passed to `add_file`."""
        path = self.directory / "unfinished" / secrets.token_hex(8)
        with self._translate_write_errors():
            self.directory.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            path.touch()
        for other_path in path.parent.iterdir():
            with suppress(OSError):
                if time.time() - other_path.stat().st_mtime > ABANDONED_FILE_SECONDS:
                    other_path.unlink()
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def add_file(self, key: str, temporary_path: Path, file_name: str, version: str | None) -> Path:
        """Move the complete download of `key` into the cache, and return its new path."""
        digest = compute_file_digest(temporary_path, "sha256")
        path = self.directory / "files" / digest / file_name
        entry_path = self._get_entry_path(key)
        entry = {
            "sha256": digest,
            "file_name": file_name,
            "version": version,
            "download_time": f"{get_utc_now():%Y-%m-%d %H:%M}",
        }
        with self._translate_write_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(path)
            entry_path.parent.mkdir(exist_ok=True)
            with open_replacement(entry_path, temporary_path, "w") as file:
                json.dump(entry, file)
        return path

    def _get_entry_path(self, key: str) -> Path:
        # Only a hash is stored, because a URL can contain credentials.
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        return self.directory / "entries" / f"{digest}.json"

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = "cannot be written; set XDG_CACHE_HOME to another directory"
            raise build_write_error(message, self.directory, error) from error


def compute_file_digest(path: Path, algorithm: str) -> str:
    """Return the hexadecimal hash of the file `path`, by the hashlib `algorithm`."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()
