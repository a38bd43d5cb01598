"""Helpers that compose error messages and notices."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dmrun.utils.exceptions import InputError

MIN_SUGGESTION_SIMILARITY = 0.55
MAX_LISTED_CHOICE_COUNT = 15
# A full disk, an exceeded quota, and an exceeded limit on the size of a file.
_STORAGE_FULL_MESSAGES = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


def is_storage_full(error: BaseException) -> bool:
    """Return whether `error` reports a lack of disk space, which is not the fault of the input."""
    # DuckDB and Arrow put the system's message in their own, and may set no error number.
    return any(message in str(error) for message in _STORAGE_FULL_MESSAGES)


def build_write_error(message: str, path: object, error: OSError) -> OSError | InputError:
    """Return the error for a failed write to a `path` that the user chose.

    Parameters
    ----------
    message : str
        What failed, such as ``"cannot be written"``.
    path : object
        The file or directory.
    error : OSError
        The cause.

    Returns
    -------
    OSError or InputError
        An `OSError` if the disk is full, and otherwise an `InputError`.
    """
    description = f"{message} ({error.strerror or error})"
    if is_storage_full(error):
        return OSError(error.errno, description, str(path))
    return InputError(f"{path}: {description}.")


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Raise each `InputError` or read error in this context as an `InputError` naming `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except OSError as error:
        if is_storage_full(error):
            raise
        raise InputError(f"{source}: cannot be read ({error.strerror or error}).") from error


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or lists the choices."""
    names_by_lower_case = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(
        name.lower(), names_by_lower_case, n=1, cutoff=MIN_SUGGESTION_SIMILARITY
    )
    if matches:
        return f"Did you mean {names_by_lower_case[matches[0]]!r}?"
    choices = format_list(names_by_lower_case.values(), MAX_LISTED_CHOICE_COUNT)
    return f"Choose from: {choices or '(none)'}."


def build_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not among the `valid_names` of its `kind`."""
    return InputError(f"unknown {kind} {name!r}. {suggest_name(name, valid_names)}")


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` of `items` with commas, and count the remainder."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, such as ``"1,200 rows"``."""
    if count == 1:
        return f"1 {noun}"
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural_suffix}"


def format_bytes(byte_count: float) -> str:
    """Format a size in decimal units, such as ``"3.4 MB"``."""
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return format_count(round(byte_count), "byte")
