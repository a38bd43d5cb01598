"""Conversion of the values that Python callers pass to those of a sweep file, and to JSON."""

import datetime
import math
import os
from collections.abc import KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from dmrun.runner.plugins.object_reference import describe_object, is_plain_value


def convert_scalar(value: object) -> object:
    """Convert a NumPy scalar to Python's type, and return any other `value` unchanged."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def convert_sequence(value: Any) -> object:
    """Convert a tuple, range, set, array, Series or Index to a new list of the same items."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
        return list(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return value


def convert_value(value: object) -> Any:
    """Return a copy of `value` with lists, dicts, strings for paths, and Python's scalars."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {convert_scalar(key): convert_value(item) for key, item in value.items()}
    value = convert_sequence(convert_scalar(value))
    return list(map(convert_value, value)) if isinstance(value, list) else value


def convert_argument(value: object) -> Any:
    """Convert only the NumPy scalars in `value`, since custom code may require a tuple or array."""
    if type(value) is dict:
        return {convert_scalar(key): convert_argument(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(convert_argument, value))
    return convert_scalar(value)


def describe_as_json(value: object) -> object:
    """Return `value` with a description in place of everything that JSON cannot represent."""
    if isinstance(value, dict):
        return {str(key): describe_as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(describe_as_json, value))
    if isinstance(value, str | datetime.date) or (
        isinstance(value, float) and not math.isfinite(value)
    ):
        return str(value)
    return value if is_plain_value(value) else describe_object(value)
