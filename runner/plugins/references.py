"""Custom code that the caller of a command names, as an object or as ``FILE:NAME``."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.runner.unit_names import parse_name_list
from dmrun.utils.exceptions import InputError


def iterate_named_entries(selection: object) -> Iterator[tuple[str | None, object]]:
    """Flatten `selection` into strings and objects, each after its name or None.

    A name is the key of a mapping, or the prefix of ``NAME=FILE:FUNCTION``.
    """
    if isinstance(selection, str):
        for item in parse_name_list(selection):
            name, _, reference = item.rpartition("=")
            yield name.strip() or None, reference.strip()
    elif isinstance(selection, Mapping):
        for key, value in selection.items():
            if not (isinstance(key, str) and key):
                raise InputError(f"a name must be a non-empty string, but got {key!r}.")
            yield key, value
    elif isinstance(selection, Iterable):
        for item in selection:
            yield from iterate_named_entries(item)
    else:
        yield None, selection


def load_reference(
    reference: object, settings: dict[str, Any] | None = None, module_name: str = ""
) -> Plugin:
    """Load an object, ``module:name`` or ``FILE:NAME``.

    Parameters
    ----------
    reference : object
        A module is searched for in the working directory first. A file may be anywhere.
    settings : dict, optional
        Keyword arguments for the object.
    module_name : str, optional
        The name under which to import a file, if its path ends with that name. By default, the
        name starts at the file's outermost package.

    Returns
    -------
    Plugin
    """
    if not isinstance(reference, str):
        return Plugin(in_memory_object=reference, settings=settings or {})
    location, _, attribute_path = reference.rpartition(":")
    if not (location.endswith(".py") or "/" in location):
        return resolve_plugin(reference, Path.cwd(), settings=settings)
    path = Path(f"{location.removesuffix('.py')}.py").expanduser().resolve()
    if not path.is_file():
        raise InputError(f"cannot load {reference!r}: no such file {path}.")
    parts = path.with_suffix("").parts if path.stem != "__init__" else path.parent.parts
    depth = module_name.count(".") + 1
    if ".".join(parts[-depth:]) != module_name:
        depth = 1
        while depth < len(parts) - 1 and Path(*parts[:-depth], "__init__.py").is_file():
            depth += 1
    import_path = f"{'.'.join(parts[-depth:])}:{attribute_path}"
    return resolve_plugin(import_path, Path(*parts[:-depth]), settings=settings)
