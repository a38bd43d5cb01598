"""A record of the custom code that the current user has named in a sweep, by plugin id.

A store may come from anyone, and importing a module already runs it. So a store supplies only a
plugin's id. The import path, settings and directory come from this registry, which is in the user's
cache directory and is written only when a sweep is planned.
"""

import contextlib
import json
import operator
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dmrun.runner.ids import compute_text_digest
from dmrun.runner.plugins.object_plugin import ObjectPlugin, resolve_object
from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.utils.atomic_files import open_atomic
from dmrun.utils.environment import get_user_cache_directory
from dmrun.utils.exceptions import InputError


class PluginRecord(NamedTuple):
    """How to load a plugin again.

    Attributes
    ----------
    module_name : str
        The module to import. It is empty for an object that was passed from Python.
    attribute_path : str
        The name of the object in that module, or else ``module:name`` of the variable that held it.
    settings : dict
        Keyword arguments for the object.
    directory : str
        The first directory to search for the module.
    """

    module_name: str
    attribute_path: str
    settings: dict[str, Any]
    directory: str

    def load_plugin(self) -> Plugin:
        """Load the current version of the code, or raise `InputError` if it is missing."""
        if not self.module_name:
            return resolve_object(
                _find_variable(self.attribute_path), Path.cwd(), settings=self.settings
            )
        if not Path(self.directory).is_dir():
            raise InputError(f"its directory {self.directory} no longer exists.")
        import_path = f"{self.module_name}:{self.attribute_path}"
        return resolve_plugin(import_path, Path(self.directory), settings=self.settings)


# The registry of this process, which also serves if the cache directory is not writable.
_records_by_id: dict[str, dict[str, PluginRecord]] = defaultdict(dict)
_objects_by_id: dict[str, Plugin] = {}


def register_plugin(plugin: Plugin, name: str, base_directory: Path) -> None:
    """Record that the user's sweep declares `plugin` as `name`, relative to `base_directory`."""
    attribute_path = plugin.attribute_path
    if isinstance(plugin, ObjectPlugin):
        _objects_by_id[plugin.id] = plugin
        object_name = getattr(plugin.load_object(), "__name__", "")
        variable_name = object_name if object_name.isidentifier() else name
        attribute_path = plugin.variable_path or f"__main__:{variable_name}"
    record = PluginRecord(plugin.module_name, attribute_path, plugin.settings, str(base_directory))
    _records_by_id[plugin.id][record.directory] = record
    path = _get_record_directory(plugin.id) / f"{compute_text_digest(record.directory)}.json"
    # TypeError: a setting is not JSON, so only this process can load the plugin again.
    with contextlib.suppress(OSError, InputError, TypeError):
        text = json.dumps(record._asdict())
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path, "w") as file:
            file.write(text)


def get_registered_object(plugin_id: str) -> Plugin | None:
    """Return the plugin `plugin_id` if this process passed it to a sweep as an object."""
    return _objects_by_id.get(plugin_id)


def list_plugin_records(plugin_id: str) -> list[PluginRecord]:
    """Return a record for each directory in which `plugin_id` was registered, the latest first."""
    records = [*reversed(_records_by_id[plugin_id].values()), *_read_records(plugin_id)]
    records_by_directory: dict[str, PluginRecord] = {}
    for record in records:
        records_by_directory.setdefault(record.directory, record)
    return list(records_by_directory.values())


def _find_variable(variable_path: str) -> object:
    """Return the value of ``module:name``, if the user has already imported that module."""
    module_name, _, name = variable_path.partition(":")
    try:
        return operator.attrgetter(name)(sys.modules[module_name])
    except (KeyError, AttributeError):
        display_name = variable_path.removeprefix("__main__:")
        raise InputError(f"{display_name!r} is not defined in this session.") from None


def _read_records(plugin_id: str) -> Iterator[PluginRecord]:
    with contextlib.suppress(OSError):
        paths = _get_record_directory(plugin_id).glob("*.json")
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            with contextlib.suppress(ValueError, TypeError):
                yield PluginRecord(**json.loads(path.read_text()))


def _get_record_directory(plugin_id: str) -> Path:
    # The id is read from a store, so it is hashed again and cannot be a path.
    return get_user_cache_directory() / "plugins" / compute_text_digest(plugin_id)
