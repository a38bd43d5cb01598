"""Atomic file writes: a file appears complete under its name, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from dmrun.utils.errors import build_write_error


@contextmanager
def open_replacement(
    path: Path, temporary_path: Path, mode: str = "wb", **open_options: Any
) -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` if the context exits without an exception.

    Parameters
    ----------
    path : Path
        The file to create or replace. It is unchanged after an error or an interrupt.
    temporary_path : Path
        Where to write, on the same file system as `path`. It is always removed.
    mode : str, default="wb"
        The mode for `open`.
    **open_options
        Further arguments for `open`.
    """
    try:
        with temporary_path.open(mode, **open_options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def open_atomic(path: Path, mode: str = "wb", **open_options: Any) -> Iterator[IO[Any]]:
    """Open an output file that the user named, for an atomic write.

    Symbolic links are followed, and the permissions of an existing file are respected and
    preserved. The parameters are those of `open_replacement`.

    Raises
    ------
    InputError
        If `path` is not writable.
    OSError
        If the disk is full.
    """
    real_path = Path(os.path.realpath(path))
    temporary_path = real_path.with_name(f".{secrets.token_hex(8)}.unfinished")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open(mode, **open_options) as file:
                yield file
            return
        with open_replacement(real_path, temporary_path, mode, **open_options) as file:
            with suppress(FileNotFoundError):
                # A rename ignores the permissions of the file that it replaces, so check them.
                os.close(os.open(real_path, os.O_WRONLY))
                shutil.copymode(real_path, temporary_path)
            yield file
    except OSError as error:
        raise build_write_error("cannot be written", path, error) from error
