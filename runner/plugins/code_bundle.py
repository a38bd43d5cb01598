"""The files that are sent to workers with a plugin, and their extraction on a worker.

A bundle is extracted under a temporary directory with each file's full original path. A path that
is relative to a module or to the working directory therefore resolves to the same file as before.
"""

import atexit
import contextlib
import importlib
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

BUNDLE_DIRECTORY_PREFIX = "dmrun-code-"
# Names a directory that the parent process removes, because a killed worker skips `atexit`.
SCRATCH_DIRECTORY_VARIABLE = "DMRUN_SCRATCH"
# Not resolved: in a checkout, dmrun/runner is a symbolic link to a directory outside the package.
_PACKAGE_DIRECTORY = Path(__file__).parents[2]


class _ExtractedBundle(NamedTuple):
    """The directory that holds a bundle's files, and the working directory for its code."""

    root_directory: Path
    working_directory: Path


_extracted_bundles: dict[str, _ExtractedBundle] = {}
# The entries that the active bundle's code added to `sys.path` during its import.
_added_sys_path_entries: set[str] = set()
_active_bundle_key: str | None = None
_is_directory_switching_enabled = False


@dataclass
class BundleImportFinder:
    """An import finder that replaces entries of ``sys.path`` for selected modules.

    Attributes
    ----------
    module_names : set of str
        The top-level modules that the finder handles.
    path_mapping : dict of Path to Path
        Maps an entry of ``sys.path`` to the directory to search instead.
    """

    module_names: set[str]
    path_mapping: dict[Path, Path]

    def install(self) -> None:
        """Insert the finder into ``sys.meta_path``, before the standard path finder."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find the module `name`, or return None if it is not in `module_names`."""
        if name not in self.module_names:
            return None
        search_path = [
            str(self.path_mapping.get(Path(os.path.normpath(entry)), entry)) for entry in sys.path
        ]
        return PathFinder.find_spec(name, search_path)


@dataclass(frozen=True)
class CodeBundle:
    """The modules and data files of a plugin. All paths are those on the driver's machine.

    Attributes
    ----------
    key : str
        A digest of the paths and contents, which identifies the bundle.
    file_contents : dict of Path to bytes
        The contents of each file.
    working_directory : Path
        The base directory of relative paths.
    module_directory : Path
        The directory that contains the plugin's top-level module.
    import_roots : tuple of Path
        The directories from which the modules are imported.
    data_directories : tuple of Path
        The directories that must exist after extraction, even if they are empty.
    """

    key: str
    file_contents: dict[Path, bytes]
    working_directory: Path
    module_directory: Path
    import_roots: tuple[Path, ...]
    data_directories: tuple[Path, ...]

    @contextlib.contextmanager
    def activate_imports(self) -> Iterator[None]:
        """Import from the extracted files, in this context and until another bundle is active."""
        if self.key not in _extracted_bundles:
            _extracted_bundles[self.key] = self._extract_files()
        root_directory, working_directory = _extracted_bundles[self.key]
        if _is_directory_switching_enabled:
            os.chdir(working_directory)
        if _active_bundle_key == self.key:
            yield
            return
        self._redirect_imports(root_directory)
        initial_entries = set(sys.path)
        try:
            with contextlib.chdir(working_directory):
                yield
        finally:
            new_entries = set(sys.path) - initial_entries
            _added_sys_path_entries.update(
                entry for entry in new_entries if not is_library_path(entry)
            )

    def _extract_files(self) -> _ExtractedBundle:
        scratch_directory = os.environ.get(SCRATCH_DIRECTORY_VARIABLE)
        if scratch_directory:
            Path(scratch_directory).mkdir(0o700, exist_ok=True)
        root = Path(tempfile.mkdtemp(prefix=BUNDLE_DIRECTORY_PREFIX, dir=scratch_directory))
        # The plugin may add a resolved path to `sys.path`, which `is_bundle_path` must recognize.
        root = root.resolve()
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        parent_directories = [path.parent for path in self.file_contents]
        for directory in (self.working_directory, *self.data_directories, *parent_directories):
            _rebase_path(directory, root).mkdir(parents=True, exist_ok=True)
        for path, contents in self.file_contents.items():
            _rebase_path(path, root).write_bytes(contents)
        # Keep the original working directory if possible, so that the plugin's output persists.
        if Path.cwd() == self.working_directory and self._matches_original_files():
            return _ExtractedBundle(root, self.working_directory)
        return _ExtractedBundle(root, _rebase_path(self.working_directory, root))

    def _matches_original_files(self) -> bool:
        return all(
            path.is_file() and path.read_bytes() == contents
            for path, contents in self.file_contents.items()
        )

    def _redirect_imports(self, root_directory: Path) -> None:
        global _active_bundle_key
        unload_bundle_modules()
        path_mapping = {root: _rebase_path(root, root_directory) for root in self.import_roots}
        sys.path.insert(0, str(_rebase_path(self.module_directory, root_directory)))
        sys.path.extend(map(str, path_mapping.values()))
        # The original modules may also be on `sys.path`, and may no longer match the plugin's id.
        module_names = get_top_level_names(self.file_contents, self.import_roots)
        BundleImportFinder(module_names, path_mapping).install()
        _active_bundle_key = self.key


def enable_working_directory_switching() -> None:
    """Keep each bundle's working directory after its import. Call this only in a worker process."""
    global _is_directory_switching_enabled
    _is_directory_switching_enabled = True


def unload_bundle_modules() -> None:
    """Unload the modules of all bundles, because the next plugin may use the same module names."""
    global _active_bundle_key
    # A namespace package computes its locations from its parent, so find all before removing any.
    names = [name for name, module in list(sys.modules.items()) if _is_bundle_module(module)]
    for name in names:
        del sys.modules[name]
    sys.path[:] = [
        entry
        for entry in sys.path
        if not is_bundle_path(entry) and entry not in _added_sys_path_entries
    ]
    sys.meta_path[:] = [
        finder for finder in sys.meta_path if not isinstance(finder, BundleImportFinder)
    ]
    _added_sys_path_entries.clear()
    _active_bundle_key = None


def get_top_level_names(paths: Collection[Path], import_roots: Iterable[Path]) -> set[str]:
    """Return the top-level names under which `paths` are importable from `import_roots`."""
    relative_paths = (
        path.relative_to(root)
        for root in import_roots
        for path in paths
        if path.is_relative_to(root)
    )
    return {path.parts[0].split(".")[0] for path in relative_paths if path.suffix in (".py", ".so")}


def is_bundle_path(path: str | Path) -> bool:
    """Return whether `path` is inside a bundle that this process has extracted."""
    # The first test is only a fast rejection, since this runs for every loaded module.
    return BUNDLE_DIRECTORY_PREFIX in str(path) and any(
        Path(path).is_relative_to(bundle.root_directory) for bundle in _extracted_bundles.values()
    )


def _is_bundle_module(module: object) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if not isinstance(spec, ModuleSpec):
        return False
    if spec.origin:
        return is_bundle_path(spec.origin)
    # The lookup fails if the parent of a namespace package is no longer loaded.
    with contextlib.suppress(KeyError, AttributeError):
        return any(map(is_bundle_path, spec.submodule_search_locations or ()))
    return False


def is_library_path(path: str | Path) -> bool:
    """Return whether `path` is in the standard library, a site-packages directory or dmrun."""
    site_directories = [entry for entry in map(str, sys.path) if entry.endswith("-packages")]
    directories = [sysconfig.get_path("stdlib"), str(_PACKAGE_DIRECTORY), *site_directories]
    return any(map(Path(path).is_relative_to, directories))


def _rebase_path(path: Path, root_directory: Path) -> Path:
    return root_directory / path.relative_to(path.anchor)
