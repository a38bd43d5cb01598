"""References to custom estimators, measures, generators, transforms and splitters.

Plugin code that is not an installed library is sent to the workers together with the data files
that it reads, so workers need no copy of either. Both are hashed into the result ids, with the
versions of the imported libraries, so changing any of them invalidates the plugin's results.
"""

import contextlib
import functools
import hashlib
import importlib.util
import operator
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dmrun.runner.ids import compute_digest
from dmrun.runner.plugins.code_bundle import (
    CodeBundle,
    get_top_level_names,
    is_library_path,
    unload_bundle_modules,
)
from dmrun.runner.plugins.libraries import PACKAGE_NAME, find_library_versions
from dmrun.runner.plugins.object_reference import PluginReference
from dmrun.runner.plugins.source_digest import compute_module_digests
from dmrun.runner.plugins.static_dependencies import PluginDependencies
from dmrun.runner.plugins.traced_dependencies import trace_dependencies
from dmrun.utils.errors import is_storage_full
from dmrun.utils.exceptions import InputError

# Every task includes its plugins' files, so they must be small relative to Ray's object store.
MAX_PLUGIN_DATA_BYTES = 20_000_000
# scikit-learn and `numpy.random.RandomState` accept only 32-bit seeds.
PLUGIN_SEED_MODULUS = 2**32
BYTES_PER_MEGABYTE = 1e6


@dataclass(frozen=True)
class Plugin:
    """A reference to a custom object: its import path, or the object itself.

    Attributes
    ----------
    module_name : str
        The module to import.
    attribute_path : str
        The dotted name of the object in the module.
    settings : dict
        Keyword arguments for the object.
    grid : dict of str to list
        The hyperparameter grid of an estimator.
    in_memory_object : object
        The object itself, which only the current process can use, or None.
    file_digests : tuple of (str, str)
        The name and digest of each module and data file that the plugin uses.
    library_versions : dict of str to str
        The driver's version of each library that the plugin imports, directly or indirectly.
    bundle : CodeBundle or None
        The files to send to workers, or None if there are none.
    """

    module_name: str = ""
    attribute_path: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    in_memory_object: Any = None
    file_digests: tuple[tuple[str, str], ...] = ()
    library_versions: dict[str, str] = field(default_factory=dict)
    bundle: CodeBundle | None = None

    @functools.cached_property
    def id(self) -> str:
        """A digest of everything that determines the plugin's behaviour.

        For `in_memory_object`, it is the id of the result of `resolve_object`. If the object cannot
        be identified, the id is random, so that it matches no stored result.
        """
        if self.in_memory_object is not None:
            return self._compute_object_id()
        return compute_digest({"code": self.code_id, "libraries": self.library_versions})

    @functools.cached_property
    def code_id(self) -> str:
        """A digest of the import path, the arguments and the files, but not the libraries."""
        return compute_digest(
            {
                "module": self.module_name,
                "attribute": self.attribute_path,
                "settings": self.settings,
                "grid": self.grid,
                "files": self.file_digests,
            }
        )

    def load_object(self) -> Any:
        """Return the custom object, importing its module if necessary."""
        if self.in_memory_object is not None:
            return self.in_memory_object
        with self.bundle.activate_imports() if self.bundle else contextlib.nullcontext():
            module = importlib.import_module(self.module_name)
        return functools.reduce(getattr, self.attribute_path.split("."), module)

    def load_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the hyperparameters `params`, with objects in place of their descriptions."""
        return params

    def _compute_object_id(self) -> str:
        from dmrun.runner.plugins.object_plugin import compute_object_id

        try:
            return compute_object_id(self.in_memory_object, self.settings, self.grid)
        except (InputError, OSError):
            return compute_digest(uuid.uuid4().hex)


PluginCheck = Callable[[Plugin], None]


def merge_library_versions(plugins: Iterable[Plugin]) -> dict[str, str]:
    """Return the version of each library that any of `plugins` uses."""
    return dict(sorted(item for plugin in plugins for item in plugin.library_versions.items()))


def resolve_plugin(
    import_path: str,
    base_directory: Path,
    *,
    settings: dict[str, Any] | None = None,
    grid: dict[str, list[Any]] | None = None,
    call_params: Sequence[dict[str, Any]] = (),
    check: PluginCheck | None = None,
) -> Plugin:
    """Import a custom object, and collect the files that it depends on.

    Parameters
    ----------
    import_path : str
        ``module:name`` or ``module.name``, or a `PluginReference` to an object.
    base_directory : Path
        The first directory to search for the module, and the base of relative paths.
    settings : dict, optional
        Keyword arguments for the object.
    grid : dict of str to list, optional
        The hyperparameter grid of an estimator.
    call_params : sequence of dict, default=()
        Other keyword arguments that the object will receive. Like `settings`, they may name files.
    check : callable, optional
        A function that validates the plugin. The files that the plugin reads during this call are
        dependencies too.

    Returns
    -------
    Plugin

    Raises
    ------
    InputError
        If the object cannot be imported, or `check` rejects it.
    """
    if isinstance(import_path, PluginReference):
        from dmrun.runner.plugins.reference_resolution import resolve_reference

        options = {"settings": settings, "grid": grid, "call_params": call_params, "check": check}
        return resolve_reference(import_path, base_directory, **options)
    module_name, attribute_path = _parse_import_path(import_path)
    plugin = Plugin(module_name, attribute_path, settings=settings or {}, grid=grid or {})
    try:
        unload_bundle_modules()
        dependencies = _find_dependencies(plugin, base_directory, call_params, check)
        plugin = attach_dependencies(plugin, dependencies)
        # Import from the bundle now, to report errors that would otherwise occur on a worker.
        plugin.load_object()
    except InputError:
        raise
    except SystemExit as system_exit:
        raise InputError(
            f"cannot load {import_path!r}: the module called sys.exit({system_exit.code!r}). Move "
            'its script code under `if __name__ == "__main__":`.'
        ) from system_exit
    except Exception as error:
        if is_storage_full(error):
            raise
        raise InputError(f"cannot load {import_path!r}: {type(error).__name__}: {error}") from error
    return plugin


def _parse_import_path(import_path: str) -> tuple[str, str]:
    """Split `import_path` into a module name and an attribute path."""
    separator = ":" if ":" in import_path else "."
    module_path, _, attribute_path = import_path.rpartition(separator)
    module_name = module_path.removesuffix(".py").replace("/", ".")
    if not module_name or not attribute_path:
        raise InputError(
            f"invalid import path {import_path!r}. Use the format module:name, such as "
            "'sklearn.svm:LinearSVC'."
        )
    if module_name == "__main__":
        raise InputError(
            f"workers cannot import {import_path!r}. Move it to a .py file, and use that module."
        )
    return module_name, attribute_path


def _find_dependencies(
    plugin: Plugin,
    base_directory: Path,
    call_params: Sequence[dict[str, Any]],
    check: PluginCheck | None,
) -> PluginDependencies:
    """Analyse the source of `plugin`, and then trace its import and the call to `check`."""
    top_level_name = plugin.module_name.split(".")[0]
    module_directory = _find_module_directory(top_level_name, base_directory)
    string_arguments = iterate_string_arguments("", [plugin.settings, plugin.grid, call_params])
    dependencies = PluginDependencies(
        base_directory, module_directory or base_directory, string_arguments
    )
    import_context: contextlib.AbstractContextManager[None]
    if module_directory:
        package_paths = (module_directory / top_level_name).rglob("*.py")
        dependencies.add_modules([*package_paths, *module_directory.glob(f"{top_level_name}.py")])
        import_context = trace_dependencies(dependencies)
    else:
        # A library has no modules to bundle, but its arguments may name data files.
        dependencies.add_modules([])
        import_context = contextlib.chdir(base_directory)
    with import_context:
        imported_plugin = replace(plugin, in_memory_object=plugin.load_object())
        if check:
            check(imported_plugin)
    return dependencies


def _find_module_directory(top_level_name: str, base_directory: Path) -> Path | None:
    """Return the directory that contains the module `top_level_name`, or None for a library."""
    # Test this first, because `base_directory` may be a checkout, which contains dmrun/.
    if top_level_name == PACKAGE_NAME:
        return None
    is_local_module = (base_directory / f"{top_level_name}.py").is_file()
    if is_local_module or any((base_directory / top_level_name).glob("*.py")):
        if top_level_name in sys.stdlib_module_names:
            raise ImportError(
                f"{top_level_name!r} shadows a module of the standard library. Rename the file."
            )
        return base_directory
    spec = importlib.util.find_spec(top_level_name)
    if not (spec and spec.has_location and spec.origin) or is_library_path(spec.origin):
        return None
    origin = Path(spec.origin)
    return origin.parents[1] if origin.stem == "__init__" else origin.parent


def iterate_string_arguments(parameter_name: str, value: object) -> Iterator[tuple[str, str]]:
    """Yield each string nested in `value`, paired with its innermost parameter name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iterate_string_arguments(key, item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_string_arguments(parameter_name, item)
    elif isinstance(value, str):
        yield parameter_name, value


def attach_dependencies(plugin: Plugin, dependencies: PluginDependencies) -> Plugin:
    """Return `plugin` with the file digests, library versions and bundle of `dependencies`."""
    module_paths = set(dependencies.module_nodes)
    relative_paths = {path for path, is_relative in dependencies.data_files.items() if is_relative}
    bundled_data_paths = relative_paths - module_paths
    _check_data_size(plugin, bundled_data_paths)
    file_contents = {path: path.read_bytes() for path in sorted(module_paths | bundled_data_paths)}

    digests = compute_module_digests({str(path): file_contents[path] for path in module_paths})
    data_paths = dependencies.data_files.keys() - module_paths
    digests |= {str(path): _compute_file_digest(path) for path in data_paths}
    # Files outside the plugin's directory can have equal names, so their order identifies them.
    file_digests = [
        (_get_portable_name(path, dependencies.module_directory), digests[str(path)])
        for path in sorted(module_paths | data_paths)
    ]
    file_digests.sort(key=operator.itemgetter(0))

    package_names = {plugin.module_name.split(".")[0], *dependencies.imported_package_names}
    local_roots = {dependencies.module_directory, *dependencies.import_roots}
    library_names = package_names - get_top_level_names(module_paths, local_roots)
    return replace(
        plugin,
        file_digests=tuple(file_digests),
        library_versions=find_library_versions(library_names - sys.stdlib_module_names),
        bundle=_build_bundle(dependencies, file_contents) if file_contents else None,
    )


def _build_bundle(dependencies: PluginDependencies, file_contents: dict[Path, bytes]) -> CodeBundle:
    data_directories = sorted(
        directory for directory, is_relative in dependencies.data_directories.items() if is_relative
    )
    directories = (
        dependencies.working_directory,
        dependencies.module_directory,
        tuple(sorted(dependencies.import_roots)),
        tuple(data_directories),
    )
    # Unlike the plugin's id, the key covers comments, so that tracebacks have the right lines.
    checksums = {
        str(path): hashlib.sha256(contents).hexdigest() for path, contents in file_contents.items()
    }
    key = compute_digest({"directories": repr(directories), "files": checksums})
    return CodeBundle(key, file_contents, *directories)


def _get_portable_name(path: Path, module_directory: Path) -> str:
    """Name `path` without the project's location, so that moving the project changes no id."""
    if path.is_relative_to(module_directory):
        return path.relative_to(module_directory).as_posix()
    return path.name


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _check_data_size(plugin: Plugin, data_paths: set[Path]) -> None:
    file_sizes = {path: path.stat().st_size for path in data_paths}
    total_bytes = sum(file_sizes.values())
    if total_bytes > MAX_PLUGIN_DATA_BYTES:
        largest_path = max(file_sizes, key=file_sizes.__getitem__)
        raise InputError(
            f"the data files of {plugin.module_name or 'the object'!r} total "
            f"{total_bytes / BYTES_PER_MEGABYTE:,.1f} MB, which exceeds the limit of "
            f"{MAX_PLUGIN_DATA_BYTES / BYTES_PER_MEGABYTE:g} MB for files that are sent to "
            f"workers. The largest is {largest_path}. Open it by an absolute path on a file system "
            "that all workers share."
        )
