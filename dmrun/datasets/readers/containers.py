"""Extraction of a file from a compressed stream or an archive."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from dmrun.datasets.readers.size_limits import iterate_checked_chunks
from dmrun.utils.errors import build_unknown_name_error, format_list, is_storage_full
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit

SIGNATURE_BY_CONTAINER = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\0| {2}\0)",
}
_OPENER_BY_COMPRESSION: dict[str, Callable[[Path], Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda path: pa.input_stream(path, compression="zstd"),
}
# An xlsx or ods workbook is a zip archive with one of these members.
_WORKBOOK_MEMBER_NAMES = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
# zipfile raises RuntimeError for an encrypted member, and for an unsupported compression method.
_EXTRACTION_ERRORS = (
    *(EOFError, OSError, RuntimeError, UnicodeError),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


def detect_container(path: Path, signature: bytes) -> str | None:
    """Return the key in `SIGNATURE_BY_CONTAINER` for `path`, which starts with `signature`."""
    for container, pattern in SIGNATURE_BY_CONTAINER.items():
        if re.match(pattern, signature, re.DOTALL):
            return None if container == "zip" and _is_workbook(path) else container
    return None


def extract_file(path: Path, container: str, selector: str | None, destination: Path) -> str | None:
    """Copy the content of a container to a file, and stop as soon as it exceeds a size limit.

    Parameters
    ----------
    path : Path
        The compressed file or archive.
    container : str
        The output of `detect_container`.
    selector : str or None
        The text after ``#`` in the user's path. An archive of several files requires it.
    destination : Path
        The file to write.

    Returns
    -------
    str or None
        `selector` if it did not select a member of the archive, since it can then name a sheet.
    """
    try:
        with (
            _open_content(path, container, selector) as (stream, unused_selector),
            destination.open("wb") as file,
        ):
            file.writelines(iterate_checked_chunks(stream, check_cells=True))
    except _EXTRACTION_ERRORS as error:
        if is_storage_full(error):
            raise
        raise InputError(
            f"the {container} file is truncated, corrupt or encrypted ({error}). Copy it again, "
            "or extract it."
        ) from error
    return unused_selector


def _is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return not _WORKBOOK_MEMBER_NAMES.isdisjoint(archive.namelist())
    except _EXTRACTION_ERRORS as error:
        raise InputError(
            "the file is a truncated or corrupt workbook or zip archive. Copy it again."
        ) from error


@contextmanager
def _open_content(
    path: Path, container: str, selector: str | None
) -> Iterator[tuple[IO[bytes], str | None]]:
    """Yield the uncompressed stream, and `selector` unless it selected a member."""
    if container == "zip":
        with zipfile.ZipFile(path) as zip_archive:
            sizes = {info.filename: info.file_size for info in zip_archive.infolist()}
            name, selector = _select_member(path, sizes, selector)
            with zip_archive.open(name) as stream:
                yield stream, selector
    elif container == "tar":
        with tarfile.open(path, "r:") as tar_archive:
            sizes = {info.name: info.size for info in tar_archive if info.isfile()}
            name, selector = _select_member(path, sizes, selector)
            tar_stream = tar_archive.extractfile(name)
            assert tar_stream is not None
            yield tar_stream, selector
    else:
        with _OPENER_BY_COMPRESSION[container](path) as stream:
            yield stream, selector


def _select_member(
    path: Path, size_by_name: dict[str, int], selector: str | None
) -> tuple[str, str | None]:
    """Return the name of the member to read, and `selector` unless it selected that member."""
    # Directories are empty, and macOS adds hidden files of metadata.
    base_name_by_name = {
        name: PurePosixPath(name).name
        for name, size in size_by_name.items()
        if size and not PurePosixPath(name).name.startswith(".")
    }
    base_names = list(base_name_by_name.values())
    names = list(base_name_by_name)
    if not names:
        raise InputError("the archive contains no data.")
    if selector in base_names:
        names = [name for name in names if base_name_by_name[name] == selector]
        if len(names) > 1:
            raise InputError(
                f"the archive has {len(names)} files called {selector!r}. Extract one."
            )
        selector = None
    if len(names) > 1:
        if selector:
            raise build_unknown_name_error("file in the archive", selector, base_names)
        raise InputError(
            f"the archive has several files ({format_list(base_names)}). Select one with a path "
            f"such as {path.name}#{base_names[0]}."
        )
    check_limit("uncompressed bytes", size_by_name[names[0]])
    return names[0], selector
