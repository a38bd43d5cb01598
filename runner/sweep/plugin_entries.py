"""Conversion of the tables of a dict that declare custom code, which may be Python objects."""

import os
from collections.abc import Mapping
from typing import Any

from dmrun.runner.plugins.object_reference import PluginReference, describe_object, is_plain_value
from dmrun.runner.sweep.python_values import convert_argument, convert_sequence, convert_value
from dmrun.utils.exceptions import InputError

HYPERPARAMETER_KEYS = ("grid", "search_space")


def convert_plugin_table(entry: object, *, is_generator: bool = False) -> Any:
    """Convert the declaration of a classifier, measure, generator, transform or splitter.

    Parameters
    ----------
    entry : object
        An object, an import path, or a table whose ``import`` is either.
    is_generator : bool, default=False
        Whether ``settings`` are parameters of a generator, which are stored with its datasets.

    Returns
    -------
    dict
        A new table. Its ``import`` is a `PluginReference` if it has any object.
    """
    entries = dict(entry) if isinstance(entry, Mapping) else {"import": entry}
    source = entries.pop("import", None)
    if source is None:
        return convert_value(entries)

    param_objects: dict[str, object] = {}
    table = {}
    for key, value in entries.items():
        if key in HYPERPARAMETER_KEYS:
            table[key] = _convert_space(value, param_objects)
        elif key == "settings" and isinstance(value, Mapping) and not is_generator:
            table[key] = convert_argument(dict(value))
        else:
            table[key] = convert_value(value)
    if is_generator:
        check_plain_params(table.get("settings"), "settings")

    if isinstance(source, str | os.PathLike):
        source = os.fspath(source)
        if is_plain_value(table.get("settings")) and not param_objects:
            return {"import": source} | table
    elif is_plain_value(source, allow_tuples=True):
        raise InputError(
            f"expected a function, a class, an estimator or 'module:name', but got {source!r:.80}."
        )
    description = source if isinstance(source, str) else describe_object(source)
    reference = PluginReference(description, source)
    reference.param_objects = param_objects
    reference.is_generator = is_generator
    return {"import": reference} | table


def check_plain_params(params: object, key: str) -> None:
    """Raise `InputError` if `params`, the value of `key`, cannot be stored with a dataset."""
    for table in params if isinstance(params, list) else [params]:
        for name, value in table.items() if isinstance(table, dict) else ():
            if not is_plain_value(value):
                raise InputError(
                    f"{name}={value!r:.80} in `{key}` must consist of numbers, strings, booleans, "
                    "lists and dicts with string keys. Bind any other argument to its function "
                    "with functools.partial."
                )


def _convert_space(space: object, param_objects: dict[str, object]) -> object:
    """Convert a grid, a search space or a list of them, and move objects to `param_objects`."""
    if not isinstance(space, Mapping):
        tables = convert_sequence(space)
        if not isinstance(tables, list):
            return space
        return [_convert_space(table, param_objects) for table in tables]
    converted_space = {}
    for name, value in space.items():
        values = convert_sequence(value)
        if hasattr(value, "rvs"):
            converted_space[name] = value
        elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            converted_space[name] = _convert_space(value, param_objects)
        elif isinstance(values, list):
            converted_space[name] = [_extract_object(item, param_objects) for item in values]
        else:
            converted_space[name] = _extract_object(value, param_objects)
    return converted_space


def _extract_object(value: object, param_objects: dict[str, object]) -> object:
    """Return `value` if it can be stored, and otherwise its new key in `param_objects`."""
    value = convert_argument(value)
    if is_plain_value(value, allow_tuples=True):
        return value
    description = describe_object(value)
    key = description
    number = 1
    while param_objects.setdefault(key, value) is not value:
        number += 1
        key = f"{description} ({number})"
    return key
