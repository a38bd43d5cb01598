"""Python objects in the keys of a sweep that otherwise hold a path or an import path."""

import datetime
import functools
import inspect
import re
import textwrap
from collections.abc import Mapping
from typing import Any, Self

MAX_DESCRIPTION_LENGTH = 200
_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+")
_TOML_SCALAR_TYPES = (type(None), bool, int, float, str, datetime.date, datetime.datetime)


class ObjectReference(str):
    """A description that carries the object that it describes. A store keeps only the text.

    Parameters
    ----------
    description : str
        The text, which must be equal in every process.
    value : object
        The object.
    """

    value: Any

    def __new__(cls, description: str, value: object) -> Self:
        reference = super().__new__(cls, description)
        reference.value = value
        return reference

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class PluginReference(ObjectReference):
    """The value of ``import`` in a table that has Python objects.

    Attributes
    ----------
    value : object
        The custom object, or its import path.
    param_objects : dict of str to object
        The object for each description that replaces one in ``grid`` or ``search_space``.
    is_generator : bool
        Whether the plugin's id determines random seeds.
    """

    param_objects: Mapping[str, object] = {}
    is_generator: bool = False


def describe_object(value: object) -> str:
    """Return a short text for `value` that contains no address, such as ``<function gap>``."""
    if isinstance(value, functools.partial):
        return f"<partial {describe_object(value.func)}>"
    if inspect.isclass(value):
        return f"<class {value.__name__}>"
    if inspect.isroutine(value):
        return f"<function {getattr(value, '__name__', '').strip('<>')}>"
    if hasattr(value, "rvs") and hasattr(value, "dist"):
        frozen: Any = value
        arguments = [
            *map(str, frozen.args),
            *(f"{key}={item}" for key, item in frozen.kwds.items()),
        ]
        return f"<{frozen.dist.name}({', '.join(arguments)})>"
    # The order of a set's items depends on the process.
    text = str(sorted(map(repr, value))) if isinstance(value, set | frozenset) else repr(value)
    text = textwrap.shorten(_ADDRESS_PATTERN.sub("", text), MAX_DESCRIPTION_LENGTH)
    return f"<{text.removeprefix('<').removesuffix('>')}>"


def is_plain_value(value: object, *, allow_tuples: bool = False) -> bool:
    """Return whether `value` is None, or a scalar, list or table that a sweep file can contain."""
    if type(value) is dict and all(type(key) is str for key in value):
        value = list(value.values())
    if type(value) is list or (allow_tuples and type(value) is tuple):
        return all(is_plain_value(item, allow_tuples=allow_tuples) for item in value)
    return type(value) in _TOML_SCALAR_TYPES
