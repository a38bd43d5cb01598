"""Digests and seeds that depend only on the inputs of a computation."""

import datetime
import hashlib
import json
import numbers

DIGEST_SIZE_BYTES = 8


def compute_digest(*values: object) -> str:
    """Hash a sequence of values.

    Parameters
    ----------
    *values : object
        None, booleans, numbers, strings, dates and times, and sequences and dicts of these. A dict
        is hashed with its keys, which must be strings, and regardless of their order.

    Returns
    -------
    str
        16 hexadecimal digits.

    Raises
    ------
    TypeError
        If a value has another type, whose text might not identify it.
    """
    return compute_text_digest(json.dumps(_convert_to_json(values), sort_keys=True))


def _convert_to_json(value: object) -> object:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, datetime.date | datetime.time):
        # The tag distinguishes a TOML date from a string with the same text.
        return {"<datetime>": value.isoformat()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _convert_to_json(item) for key, item in value.items()}
    raise TypeError(f"cannot hash {value!r} of type {type(value).__name__} into an id")


def compute_text_digest(text: str) -> str:
    """Return the BLAKE2b hash of `text`, as 16 hexadecimal digits."""
    return hashlib.blake2b(text.encode(), digest_size=DIGEST_SIZE_BYTES).hexdigest()


def derive_seed(digest: str) -> int:
    """Convert `digest` to a seed that fits a signed 64-bit integer."""
    return int(digest, 16) >> 1


def derive_file_seed(seed: int, repeat: int = 0) -> int:
    """Derive the seed of one repeat of a dataset that is read from a file.

    The result does not depend on the file's contents, so rescaling a feature changes neither the
    folds nor the error.

    Parameters
    ----------
    seed : int
        The seed that the user set.
    repeat : int, default=0
        The index of the repeat.

    Returns
    -------
    int
        A non-negative seed below ``2**63``.
    """
    return derive_seed(compute_digest(seed, repeat))
