"""Conversion of the dataset and baseline entries of a dict, which may be in-memory tables."""

from collections.abc import Mapping
from typing import Any

from dmrun.datasets.loading import unpack_data_pair
from dmrun.datasets.paths import is_path
from dmrun.runner.plugins.object_reference import ObjectReference
from dmrun.runner.sweep.python_values import convert_scalar, convert_sequence, convert_value
from dmrun.runner.sweep.spec import DatasetEntrySpec
from dmrun.utils.exceptions import InputError

# Each of these keys names a column or a file, and in a dict may instead hold the values.
DATA_KEYS = ("target", "group", "time", "split", "splits", "test", "families")


def convert_dataset_entries(datasets: object) -> list[object]:
    """Convert the value of ``datasets`` to a list of tables.

    Parameters
    ----------
    datasets : object
        What a sweep file accepts; a mapping from names to data; or a list of both. Data is a table,
        ``(X, y)``, a path, or a mapping with one of those as ``data`` and with column options.

    Returns
    -------
    list of dict
        The ``path`` of a named entry is an `ObjectReference` whose text is the name.
    """
    entries: list[object] = []
    items = datasets if hasattr(datasets, "shape") else convert_sequence(datasets)
    for item in items if isinstance(items, list) else [items]:
        if is_path(item):
            entries.append({"path": convert_value(item)})
        elif not isinstance(item, Mapping):
            raise InputError(
                f"expected a path or a dict of named datasets, but got type {type(item).__name__}. "
                "Use {'name': frame} or {'name': (X, y)}."
            )
        elif _is_file_entry(item):
            entries.append(convert_column_options(item))
        else:
            entries += [_convert_named_entry(name, entry) for name, entry in item.items()]
    return entries


def convert_baseline_table(entry: object) -> Any:
    """Convert a table of scores, a path, or a mapping with either as its ``data`` or ``path``."""
    options = dict(entry) if isinstance(entry, Mapping) else {"data": entry}
    data = _pop_data(options)
    if data is None:
        return convert_value(options)
    return {"path": _convert_data(data)} | convert_value(options)


def convert_column_options(table: Mapping[str, object]) -> dict[str, Any]:
    """Convert the values of `table`, and wrap those of `DATA_KEYS` that are in memory."""
    options = {
        key: _convert_data(value) if key in DATA_KEYS else convert_value(value)
        for key, value in table.items()
    }
    if isinstance(options.get("positive"), bool | float):
        options["positive"] = str(options["positive"])
    return options


def _is_file_entry(table: Mapping[Any, object]) -> bool:
    """Return whether `table` is one entry of a sweep file, as opposed to named datasets."""
    if is_path(table.get("path")):
        return True
    option_keys = table.keys() & DatasetEntrySpec.model_fields.keys()
    if "path" in table or any(isinstance(table[key], str | list) for key in option_keys):
        raise InputError(
            f"an entry with the key {min(option_keys)!r} requires a file as its `path`, or a name. "
            "Use {'name': {'data': frame, 'target': 'column'}}."
        )
    return False


def _convert_named_entry(name: object, entry: object) -> dict[str, Any]:
    name = convert_scalar(name)
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"the name of a dataset must be a non-empty string, but got {name!r}.")
    options = dict(entry) if isinstance(entry, Mapping) else {"data": entry}
    X, y = unpack_data_pair(_pop_data(options))
    if not hasattr(X, "__len__") and not hasattr(X, "collect") and not is_path(X):
        raise InputError(
            f"dataset {name!r} has no data. Use a DataFrame, (X, y), or a dict with either as its "
            "'data'."
        )
    if y is not None:
        if "target" in options:
            raise InputError(f"dataset {name!r} has both y and `target`. Remove one.")
        options["target"] = y
    return {"path": ObjectReference(name, X)} | convert_column_options(options)


def _pop_data(options: dict[str, object]) -> object:
    return options.pop("data") if "data" in options else options.pop("path", None)


def _convert_data(value: object) -> object:
    value = convert_scalar(value)
    if value is None or isinstance(value, int | float) or is_path(value):
        return convert_value(value)
    return ObjectReference(f"<{type(value).__name__}>", value)
