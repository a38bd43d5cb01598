"""A sweep that is given as a dict, with the keys of a sweep file."""

import json
import pprint
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError

from dmrun.runner.plugins.object_reference import ObjectReference, describe_object, is_plain_value
from dmrun.runner.sweep.dataset_entries import (
    convert_baseline_table,
    convert_column_options,
    convert_dataset_entries,
)
from dmrun.runner.sweep.plugin_entries import check_plain_params, convert_plugin_table
from dmrun.runner.sweep.python_values import convert_scalar, convert_value, describe_as_json
from dmrun.runner.sweep.spec import SweepSpec, format_validation_error
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import Interface, use_interface

SpecDict = Mapping[str, Any]
KeyPath = tuple[object, ...]

SPLITTER_KEYS = ("folds", "inner_folds")
DATASET_PARAM_KEYS = ("params", "grid", "cases")
TABLE_KEY_BY_SELECTION_KEY = {"classifiers": "classifier", "measures": "measure"}
TEXT_WIDTH = 100
# The planner refers to a table by its header in a sweep file, such as "[experiment.real]".
_HEADER_PATTERN = re.compile(
    r"\[(experiment|classifier|measure|generator|transform|test|figure|baseline|finding)\.([^\]]+)\]"
    r"|\[(meta|leaderboard)\]"
)


def parse_spec_dict(spec_dict: SpecDict) -> SweepSpec:
    """Validate a dict against the schema of a sweep file.

    Parameters
    ----------
    spec_dict : mapping
        The sweep. Neither it nor the objects in it are modified.

    Returns
    -------
    SweepSpec
        A key that holds a path or an import path in a file may hold an `ObjectReference`.

    Raises
    ------
    InputError
        If the dict is invalid. The message names the key.
    """
    document = _convert_sweep(spec_dict)
    try:
        spec = SweepSpec.model_validate(document)
    except ValidationError as error:
        message = format_validation_error(error, partial(_format_location, document))
        raise InputError(message) from error
    _restore_references(spec, document)
    return spec


def format_spec_json(spec: SweepSpec) -> str:
    """Return the JSON of a sweep from `parse_spec_dict`, with descriptions of its objects."""
    return json.dumps(_describe_spec(spec))


def format_spec_text(spec: SweepSpec) -> str:
    """Like `format_spec_json`, but as an indented Python literal."""
    return pprint.pformat(_describe_spec(spec), width=TEXT_WIDTH, sort_dicts=False)


@contextmanager
def use_python_spelling() -> Iterator[None]:
    """Spell the options and tables in this context's errors as those of a dict."""
    try:
        with use_interface(Interface.PYTHON):
            yield
    except InputError as error:
        message = _HEADER_PATTERN.sub(
            lambda match: _format_key_path(tuple(filter(None, match.groups()))), str(error)
        )
        raise InputError(message) from error.__cause__


def _describe_spec(spec: SweepSpec) -> object:
    return describe_as_json(spec.model_dump(by_alias=True, exclude_unset=True))


def _format_key_path(key_path: KeyPath) -> str:
    return "spec" + "".join(f"[{key!r}]" for key in key_path)


def _format_location(document: dict[str, Any], key_path: KeyPath) -> str:
    """Format a location in `document`, with the name of an in-memory dataset as its index."""
    match key_path:
        case ("experiment", str(name), "datasets", int(index), *keys):
            path = document["experiment"][name]["datasets"][index].get("path")
            if isinstance(path, ObjectReference):
                key_path = ("experiment", name, "datasets", str(path), *keys)
    return _format_key_path(key_path)


def _convert_sweep(spec_dict: SpecDict) -> dict[str, Any]:
    converters: dict[str, Callable[[object], object]] = {
        "classifier": convert_plugin_table,
        "measure": convert_plugin_table,
        "transform": convert_plugin_table,
        "generator": partial(convert_plugin_table, is_generator=True),
        "baseline": convert_baseline_table,
    }
    document: dict[str, Any] = {}
    for key, value in spec_dict.items():
        if key == "experiment" and isinstance(value, Mapping):
            document[key] = {
                convert_scalar(name): _convert_experiment(table, (key, name))
                for name, table in value.items()
            }
        elif key in converters and isinstance(value, Mapping):
            document[key] = {}
            for name, entry in value.items():
                with prefix_errors(_format_key_path((key, name))):
                    document[key][convert_scalar(name)] = converters[key](entry)
        elif key == "meta" and isinstance(value, Mapping) and value.get("estimator") is not None:
            with prefix_errors(_format_key_path((key, "estimator"))):
                estimator = convert_plugin_table(value["estimator"])
            document[key] = convert_value({**value, "estimator": None}) | {"estimator": estimator}
        else:
            with prefix_errors(_format_key_path((key,))):
                document[key] = _convert_option(key, value)
    return document


def _convert_experiment(table: object, key_path: KeyPath) -> object:
    if not isinstance(table, Mapping):
        return table
    experiment: dict[str, Any] = {}
    for key, value in table.items():
        with prefix_errors(_format_key_path((*key_path, key))):
            if key == "datasets":
                experiment[key] = convert_dataset_entries(value)
            elif key == "generator" and callable(value):
                raise _build_undeclared_error(value, "generator")
            elif key in (*SPLITTER_KEYS, *TABLE_KEY_BY_SELECTION_KEY):
                experiment[key] = _convert_option(key, value)
            else:
                experiment |= convert_column_options({key: value})
            if key in DATASET_PARAM_KEYS:
                check_plain_params(experiment[key], key)
    return experiment


def _convert_option(key: str, value: object) -> object:
    """Convert the `value` of a `key` that the top level and an experiment share."""
    is_splitter = isinstance(value, Mapping) or hasattr(value, "split") or callable(value)
    if key in SPLITTER_KEYS and is_splitter and not isinstance(value, str):
        return convert_plugin_table(value)
    converted_value = convert_value(value)
    if key in TABLE_KEY_BY_SELECTION_KEY and not is_plain_value(converted_value):
        raise _build_undeclared_error(value, TABLE_KEY_BY_SELECTION_KEY[key])
    return converted_value


def _build_undeclared_error(value: object, table_key: str) -> InputError:
    return InputError(
        f"expected names, but got {describe_object(value)}. Declare each object in "
        f"spec[{table_key!r}] = {{'name': object}}, and use its name here."
    )


def _restore_references(validated: object, original: object) -> None:
    """Put back each `ObjectReference` of `original`, which validation converted to a string."""
    if isinstance(validated, BaseModel) and isinstance(original, dict):
        for name, field in type(validated).model_fields.items():
            value = original.get(field.alias or name)
            if isinstance(value, ObjectReference):
                setattr(validated, name, value)
            else:
                _restore_references(getattr(validated, name), value)
    elif isinstance(validated, dict) and isinstance(original, dict):
        for key, item in validated.items():
            _restore_references(item, original.get(key))
    elif isinstance(validated, list) and isinstance(original, list):
        for item, original_item in zip(validated, original):
            _restore_references(item, original_item)
