"""Resolution of dataset sources: paths, glob patterns, bundled names, URLs, pipes and sheets."""

import atexit
import functools
import glob
import os
import re
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from dmrun.datasets.remote.openml_task import OpenMLTask
from dmrun.datasets.remote.session import get_download_session
from dmrun.datasets.remote.sources import is_remote_source
from dmrun.utils.errors import suggest_name
from dmrun.utils.exceptions import InputError
from dmrun.utils.limits import check_limit

STDIN_PATH = "-"
BUNDLED_DATASET_PATHS = {
    path.stem: path for path in sorted((Path(__file__).parent / "bundled").glob("*.parquet"))
}
_SPOOL_CHUNK_BYTES = 2**24
# Excel creates a lock file with this prefix next to an open workbook.
_EXCEL_LOCK_PREFIX = "~$"
_CONTAINER_SUFFIX_PATTERN = re.compile(r"(?<=.)(\.(gz|bz2|xz|zst|zip|tar))+$")


def is_path(data: object) -> bool:
    """Return whether `data` is a string or a path-like object."""
    return isinstance(data, str | os.PathLike)


def split_sheet_path(path: Path) -> tuple[Path, str | None]:
    """Split a path such as ``book.xlsx#Sales`` into a file path and a sheet name.

    Parameters
    ----------
    path : Path
        A path with an optional ``#`` suffix. An existing path is never split.

    Returns
    -------
    file_path : Path
        The path without the suffix.
    sheet_name : str or None
        The text after ``#``, or None if `path` does not refer to a sheet.
    """
    if path.exists():
        return path, None
    for separator in re.finditer("(?<=.)#", path.name):
        file_path = path.parent / path.name[: separator.start()]
        if file_path.is_file():
            return file_path, path.name[separator.end() :]
    return path, None


def is_bundled_path(path: Path) -> bool:
    """Return whether `path` is the file of a bundled dataset."""
    return path.resolve() in map(Path.resolve, BUNDLED_DATASET_PATHS.values())


def resolve_dataset_path(name: str | os.PathLike[str], base_directory: Path = Path()) -> Path:
    """Resolve a dataset source to the path of a regular file.

    Parameters
    ----------
    name : str or path-like
        A path, a URL, an OpenML task, the name of a bundled dataset, or ``"-"`` for standard
        input. An existing file takes precedence over a bundled dataset.
    base_directory : Path, default=Path()
        The directory that a relative path starts from.

    Returns
    -------
    Path
        The path, including any sheet suffix. A pipe is copied to a temporary file, and a remote
        source to the download cache.
    """
    if is_remote_source(name):
        return get_download_session().fetch_source(name).path
    path = base_directory / Path(name).expanduser()
    if str(name) == STDIN_PATH:
        return _spool_pipe(None)
    if path.is_fifo():
        return _spool_pipe(path)
    if split_sheet_path(path)[0].is_file():
        return path
    if str(name) in BUNDLED_DATASET_PATHS:
        return BUNDLED_DATASET_PATHS[str(name)]
    if path.is_dir():
        raise InputError(
            f"the path is a directory. Specify a file, or a pattern such as {Path(name) / '*.csv'}."
        )
    if path.exists():
        raise InputError("the path is not a regular file. Save the data to a file first.")
    sibling_names = [
        str(Path(name).with_name(sibling.name))
        for sibling in path.parent.glob("*")
        if sibling.is_file()
    ]
    suggestion = suggest_name(str(name), [*BUNDLED_DATASET_PATHS, *sibling_names])
    raise InputError(f"no such file or bundled dataset. {suggestion}")


def find_openml_task(name: str | os.PathLike[str]) -> OpenMLTask | None:
    """Return the task of a source such as ``"openml:31"``, or None for any other source."""
    return get_download_session().fetch_source(name).task if is_remote_source(name) else None


@functools.cache
def _spool_pipe(pipe_path: Path | None) -> Path:
    """Copy `pipe_path` (None for stdin) to a temporary file, since a pipe can be read only once."""
    if pipe_path is None and sys.stdin.isatty():
        raise InputError("standard input is a terminal. Pipe data to it, or specify a file.")
    temporary_directory = tempfile.TemporaryDirectory(prefix="dmrun-")
    atexit.register(temporary_directory.cleanup)
    spool_path = Path(temporary_directory.name, "stdin")
    with (
        pipe_path.open("rb") if pipe_path else nullcontext(sys.stdin.buffer) as source,
        spool_path.open("wb") as destination,
    ):
        while chunk := source.read(_SPOOL_CHUNK_BYTES):
            destination.write(chunk)
            check_limit("uncompressed bytes", destination.tell())
    return spool_path


def expand_glob_pattern(pattern: str, base_directory: Path = Path()) -> list[str]:
    """List the files that match a glob pattern.

    Parameters
    ----------
    pattern : str
        A recursive glob pattern, or any other dataset source.
    base_directory : Path, default=Path()
        The directory that a relative pattern starts from.

    Returns
    -------
    list of str
        The sorted URLs, or paths relative to `base_directory`; ``[pattern]`` if `pattern` has no
        wildcard or is an existing path.
    """
    if is_remote_source(pattern):
        urls = get_download_session().expand_pattern(pattern)
        if not urls:
            raise InputError("no file matches. Check the pattern.")
        return urls
    if not glob.has_magic(pattern) or split_sheet_path(base_directory / pattern)[0].exists():
        return [pattern]
    expanded_pattern = str(Path(pattern).expanduser())
    matches = glob.glob(expanded_pattern, root_dir=base_directory, recursive=True)  # noqa: PTH207
    file_names = [
        name
        for name in sorted(matches)
        if _EXCEL_LOCK_PREFIX not in name and (base_directory / name).is_file()
    ]
    if not file_names:
        raise InputError(
            f"no file matches. Patterns are relative to the directory {base_directory.resolve()}."
        )
    return file_names


def get_dataset_name(path: str | os.PathLike[str]) -> str:
    """Return the file name of `path` without its extensions, followed by any sheet suffix.

    A remote source is named by its cached file, so it is fetched unless the session has it.
    """
    if str(path) == STDIN_PATH:
        return "stdin"
    if is_remote_source(path):
        path = resolve_dataset_path(path)
    file_path, sheet_name = split_sheet_path(Path(path))
    stem = Path(_CONTAINER_SUFFIX_PATTERN.sub("", file_path.name).removesuffix(".txt")).stem
    return f"{stem}#{sheet_name}" if sheet_name else stem
