"""Plugins that are Python objects: functions, classes and estimators from a notebook or script."""

import ast
import contextlib
import functools
import inspect
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dmrun.runner.ids import compute_digest
from dmrun.runner.plugins.object_graph import ObjectGraph
from dmrun.runner.plugins.object_pickling import is_importable, serialize_object
from dmrun.runner.plugins.object_source import (
    build_assignment_nodes,
    build_import_node,
    join_source_texts,
    list_function_nodes,
)
from dmrun.runner.plugins.plugin import (
    BYTES_PER_MEGABYTE,
    MAX_PLUGIN_DATA_BYTES,
    Plugin,
    PluginCheck,
    attach_dependencies,
    iterate_string_arguments,
)
from dmrun.runner.plugins.static_dependencies import PluginDependencies
from dmrun.utils.exceptions import InputError

# The file name under which the dependency analysis sees the functions of a directory.
_VIRTUAL_MODULE_NAME = "<functions>"


class _Contents(NamedTuple):
    """An object and its arguments, which are pickled together so that they share their classes."""

    source: Any
    settings: dict[str, Any]
    grid: dict[str, list[Any]]
    param_objects: dict[str, object]


@dataclass(frozen=True)
class ObjectPlugin(Plugin):
    """A copy of an object, which any process can load. Later changes to the original are ignored.

    Attributes
    ----------
    object_digest : str
        A digest of the object, `settings` and `grid`.
    serialized_contents : bytes
        Their pickle. Each job loads it, so no state persists from one dataset to the next.
    source_text : str or None
        The source of the user's functions and classes that the object uses, if any is available.
    variable_path : str
        The variable that held the original, as ``module:name``, or ``""`` if none did.
    """

    # The arguments may be objects, so `__getattr__` loads them from `serialized_contents`.
    settings: dict[str, Any] = field(init=False, repr=False)
    grid: dict[str, list[Any]] = field(init=False, repr=False)
    object_digest: str = ""
    serialized_contents: bytes = field(default=b"", repr=False)
    source_text: str | None = None
    variable_path: str = ""

    @functools.cached_property
    def code_id(self) -> str:
        """A digest of the object, its arguments and its files, but not the libraries."""
        return compute_digest({"object": self.object_digest, "files": self.file_digests})

    def load_object(self) -> Any:
        """Return the copy of the object."""
        with self.bundle.activate_imports() if self.bundle else contextlib.nullcontext():
            return self._contents.source

    def load_params(self, params: dict[str, Any]) -> dict[str, Any]:
        # Each estimator is cloned, because a trial sets its parameters and fits it.
        objects = self._contents.param_objects
        return {
            name: _remove_fitted_state(
                objects.get(value, value) if isinstance(value, str) else value
            )
            for name, value in params.items()
        }

    @functools.cached_property
    def _contents(self) -> _Contents:
        with self.bundle.activate_imports() if self.bundle else contextlib.nullcontext():
            return _Contents(*pickle.loads(self.serialized_contents))

    def __getattr__(self, name: str) -> Any:
        if name in ("settings", "grid"):
            return getattr(self._contents, name)
        raise AttributeError(name)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_contents"}


def resolve_object(
    source: object,
    base_directory: Path,
    *,
    settings: dict[str, Any] | None = None,
    grid: dict[str, list[Any]] | None = None,
    call_params: Sequence[dict[str, Any]] = (),
    check: PluginCheck | None = None,
    param_objects: Mapping[str, object] | None = None,
) -> ObjectPlugin:
    """Identify and copy an object, and collect the files that it depends on.

    Parameters
    ----------
    source : object
        A function, a class or an instance. It is not modified.
    base_directory, settings, grid, call_params, check
        As for `resolve_plugin`. The values in `settings` may be any objects.
    param_objects : mapping of str to object, optional
        The objects that `ObjectPlugin.load_params` substitutes for these strings.

    Returns
    -------
    ObjectPlugin

    Raises
    ------
    InputError
        If the object cannot be identified or sent to a worker, or `check` rejects it.
    """
    contents = _build_contents(source, settings or {}, grid or {}, param_objects or {})
    plugin, graph = _identify_contents(contents, base_directory, call_params)
    try:
        plugin = replace(
            plugin,
            serialized_contents=serialize_object(tuple(contents), graph.module_attributes),
            source_text=join_source_texts(graph.functions),
            variable_path=_find_variable_path(source),
        )
        # Load the copy now, to report errors that would otherwise occur on a worker.
        plugin.load_object()
    except Exception as error:
        raise InputError(
            f"cannot send the object to the workers ({type(error).__name__}: {error}). Move the "
            "code to a file and pass 'module:name'."
        ) from error
    _check_size(plugin)
    if check:
        check(plugin)
    return plugin


def compute_object_id(source: object, settings: dict[str, Any], grid: dict[str, list[Any]]) -> str:
    """Return the id that `resolve_object` gives `source` in the working directory."""
    return _identify_contents(_build_contents(source, settings, grid, {}), Path.cwd(), ())[0].id


def _build_contents(
    source: object,
    settings: dict[str, Any],
    grid: dict[str, list[Any]],
    param_objects: Mapping[str, object],
) -> _Contents:
    return _Contents(
        _remove_fitted_state(source),
        dict(sorted(settings.items())),
        dict(sorted(grid.items())),
        dict(param_objects),
    )


def _identify_contents(
    contents: _Contents, base_directory: Path, call_params: Sequence[dict[str, Any]]
) -> tuple[ObjectPlugin, ObjectGraph]:
    """Return a plugin that has the id of `contents` but cannot be loaded, and their graph."""
    graph = ObjectGraph(tuple(contents))
    files = attach_dependencies(Plugin(), _find_dependencies(graph, base_directory, call_params))
    plugin = ObjectPlugin(
        file_digests=files.file_digests,
        library_versions=files.library_versions,
        bundle=files.bundle,
        object_digest=graph.digest,
    )
    return plugin, graph


def _find_variable_path(source: Any) -> str:
    if is_importable(source):
        return f"{source.__module__}:{source.__qualname__}"
    variables = getattr(sys.modules.get("__main__"), "__dict__", {})
    # IPython assigns each output to variables such as `_3`.
    names = (name for name, value in variables.items() if value is source and name[:1] != "_")
    return next((f"__main__:{name}" for name in names), "")


def _remove_fitted_state(source: object) -> object:
    """Clone an estimator or a sampler, as every use of it does, so that fitting changes no id."""
    is_estimator = hasattr(source, "get_params") and not inspect.isclass(source)
    if not is_estimator or callable(source):
        return source
    from sklearn.base import clone

    try:
        return clone(source)
    except Exception as error:
        raise InputError(f"cannot clone the estimator: {error}") from error


def _find_dependencies(
    graph: ObjectGraph, base_directory: Path, call_params: Sequence[dict[str, Any]]
) -> PluginDependencies:
    """Analyse the functions and variables of `graph` as if they were modules."""
    nodes: list[ast.AST] = list(map(build_import_node, graph.imported_modules))
    string_arguments = list(iterate_string_arguments("", call_params))
    for name, text, is_argument in graph.path_strings:
        if is_argument:
            string_arguments.append((name, text))
        # The functions that a script defines are in `graph`, so its other lines are irrelevant.
        elif name != "__file__":
            nodes += build_assignment_nodes(name, text)
    nodes_by_path = {base_directory / _VIRTUAL_MODULE_NAME: nodes}
    for function in graph.functions:
        file = function.__globals__.get("__file__")
        directory = Path(file).absolute().parent if file else base_directory
        function_nodes = nodes_by_path.setdefault(directory / _VIRTUAL_MODULE_NAME, [])
        function_nodes += list_function_nodes(function)

    dependencies = PluginDependencies(base_directory, base_directory, string_arguments)
    dependencies.module_nodes.update(nodes_by_path)
    dependencies.add_modules([])
    for path in nodes_by_path:
        del dependencies.module_nodes[path]
    return dependencies


def _check_size(plugin: ObjectPlugin) -> None:
    byte_count = len(plugin.serialized_contents)
    if byte_count > MAX_PLUGIN_DATA_BYTES:
        raise InputError(
            "the object and the variables that it uses total "
            f"{byte_count / BYTES_PER_MEGABYTE:,.1f} MB, which exceeds the limit of "
            f"{MAX_PLUGIN_DATA_BYTES / BYTES_PER_MEGABYTE:g} MB for data that is sent to workers. "
            "Save the large variable to a file that all workers share, and load it by its absolute "
            "path inside the function."
        )
