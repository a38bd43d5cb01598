"""Resolution of the ``import`` of a table that has Python objects."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dmrun.runner.plugins.code_bundle import unload_bundle_modules
from dmrun.runner.plugins.object_graph import ObjectGraph
from dmrun.runner.plugins.object_pickling import ModuleClassifier, is_importable
from dmrun.runner.plugins.object_plugin import resolve_object
from dmrun.runner.plugins.object_reference import PluginReference
from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.utils.exceptions import InputError

_MAIN_MODULE_NAMES = ("__main__", "__mp_main__")


def resolve_reference(reference: PluginReference, base_directory: Path, **options: Any) -> Plugin:
    """Resolve `reference` in `base_directory`, with the keyword `options` of `resolve_plugin`."""
    source = reference.value
    if isinstance(source, str):
        source = resolve_plugin(source, base_directory).load_object()
    elif reference.is_generator and _is_in_loaded_module(source):
        # The import path gives the generator the same seeds as in a sweep file.
        with suppress(InputError):
            return _resolve_unchanged_import(source, base_directory, options)
    return resolve_object(source, base_directory, param_objects=reference.param_objects, **options)


def _is_in_loaded_module(source: Any) -> bool:
    if not is_importable(source) or source.__module__ in _MAIN_MODULE_NAMES:
        return False
    # A module that starts the sweep during its import would do so again.
    spec = getattr(sys.modules[source.__module__], "__spec__", None)
    return not getattr(spec, "_initializing", False)


def _resolve_unchanged_import(source: Any, base_directory: Path, options: dict[str, Any]) -> Plugin:
    """Resolve the import path of `source`; raise `InputError` if its file now defines another."""
    digest = ObjectGraph(source).digest

    def check_unchanged(plugin: Plugin) -> None:
        if ObjectGraph(plugin.load_object()).digest != digest:
            raise InputError("the object differs from its definition in the file.")

    import_path = f"{source.__module__}:{source.__qualname__}"
    import_options: dict[str, Any] = options | {"check": check_unchanged}
    with _hide_local_modules():
        return resolve_plugin(import_path, base_directory, **import_options)


@contextmanager
def _hide_local_modules() -> Iterator[None]:
    """Import the user's modules from their files again in this context."""
    unload_bundle_modules()
    classifier = ModuleClassifier()
    local_modules = {
        name: module
        for name, module in list(sys.modules.items())
        if name not in _MAIN_MODULE_NAMES
        and getattr(module, "__dict__", {}).get("__file__")
        and classifier.is_local(module)
    }
    for name in local_modules:
        del sys.modules[name]
    try:
        yield
    finally:
        unload_bundle_modules()
        sys.modules.update(local_modules)
