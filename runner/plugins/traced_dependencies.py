"""Dynamic discovery of a plugin's modules and data files, by tracing its import.

Tracing finds dependencies that static analysis cannot, such as a file whose name is read from
another file.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from dmrun.runner.plugins.code_bundle import (
    BundleImportFinder,
    get_top_level_names,
    is_library_path,
)
from dmrun.runner.plugins.libraries import get_installed_package_names
from dmrun.runner.plugins.static_dependencies import PluginDependencies

# For each active trace, maps every opened file to whether it was first opened for reading.
_active_traces: list[dict[Path, bool]] = []


@contextlib.contextmanager
def trace_dependencies(dependencies: PluginDependencies) -> Iterator[None]:
    """Make a plugin importable from its original directory, and record the files that it uses.

    Parameters
    ----------
    dependencies : PluginDependencies
        The result of static analysis. On exit, it is updated with the modules that were imported
        and the files that were opened in this context.
    """
    _install_audit_hook()
    initial_module_names = set(sys.modules)
    opened_files: dict[Path, bool] = {}
    _active_traces.append(opened_files)
    try:
        with _enable_plugin_imports(dependencies), contextlib.chdir(dependencies.working_directory):
            yield
    finally:
        _active_traces.pop()
        module_paths = _unload_plugin_modules(set(sys.modules) - initial_module_names, dependencies)
    if module_paths - dependencies.module_nodes.keys():
        dependencies.add_modules(module_paths)
    _update_data_files(opened_files, dependencies)


@contextlib.contextmanager
def _enable_plugin_imports(dependencies: PluginDependencies) -> Iterator[None]:
    """Add the plugin's directory to ``sys.path``, and disable bytecode caching."""
    module_directory = dependencies.module_directory
    # The directory takes precedence only for the modules that static analysis found, so that a
    # user's unrelated statistics.py does not shadow the module that a library imports.
    placeholder_entry = module_directory / "<plugin modules>"
    module_names = get_top_level_names(dependencies.module_nodes, [module_directory])
    finder = BundleImportFinder(module_names, {placeholder_entry: module_directory})
    initial_entries = list(sys.path)
    initial_bytecode_flag = sys.dont_write_bytecode
    finder.install()
    sys.path[:] = [str(placeholder_entry), *initial_entries, str(module_directory)]
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        # Imported libraries stay loaded, and may need the entries that they added.
        library_entries = [
            entry for entry in sys.path if entry not in initial_entries and is_library_path(entry)
        ]
        sys.path[:] = initial_entries + library_entries
        sys.dont_write_bytecode = initial_bytecode_flag


def _unload_plugin_modules(module_names: set[str], dependencies: PluginDependencies) -> set[Path]:
    """Remove the plugin's modules among `module_names` from ``sys.modules``; return their paths."""
    module_paths = set()
    for name in module_names:
        spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
        # `multiprocessing` registers the main module under the alias "__mp_main__".
        if not spec or not spec.has_location or name == "__mp_main__":
            continue
        path = Path(os.path.normpath(dependencies.working_directory / spec.origin))
        if path in dependencies.module_nodes or not _is_library_module(name, path):
            module_paths.add(path)
            package_depth = name.count(".") + (path.stem == "__init__")
            dependencies.import_roots.add(path.parents[package_depth])
    top_level_names = get_top_level_names(
        {*module_paths, *dependencies.module_nodes}, dependencies.import_roots
    )
    for name in module_names:
        if name.split(".")[0] in top_level_names:
            del sys.modules[name]
    return module_paths


def _is_library_module(name: str, path: Path) -> bool:
    return is_library_path(path) or name.split(".")[0] in get_installed_package_names()


def _update_data_files(opened_files: dict[Path, bool], dependencies: PluginDependencies) -> None:
    """Add the inputs among `opened_files` to `dependencies`, and remove the outputs."""
    project_directories = {dependencies.working_directory, *dependencies.import_roots}
    for path, is_input in opened_files.items():
        if not is_input:
            dependencies.data_files.pop(path, None)
        elif dependencies.is_data_file(path):
            is_relative = any(map(path.is_relative_to, project_directories))
            dependencies.data_files.setdefault(path, is_relative)


@functools.cache
def _install_audit_hook() -> None:
    """Install the hook once for all traces, because an audit hook cannot be removed."""
    sys.addaudithook(_record_open_event)


def _record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _active_traces:
        return
    file, _, flags = arguments
    is_descriptor = isinstance(file, int)
    if not is_descriptor and _has_user_caller(sys._getframe().f_back):
        path = Path(os.path.normpath(Path.cwd() / os.fsdecode(file)))
        is_input = not flags & (os.O_WRONLY | os.O_CREAT)
        _active_traces[-1].setdefault(path, is_input)


def _has_user_caller(frame: FrameType | None) -> bool:
    """Return whether the stack has user code between `frame` and the innermost import.

    A file that a library reads during its own import, such as a font cache, is not plugin data.
    """
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        filename = frame.f_code.co_filename
        if not filename.startswith("<") and not is_library_path(filename):
            return True
        frame = frame.f_back
    return False
