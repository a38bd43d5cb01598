"""Static discovery of the modules and data files that a plugin names in imports and strings.

The body of ``fit``, a measure or a generator cannot be traced in advance, because it may crash or
hang.
"""

import ast
import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from dmrun.runner.plugins.code_bundle import is_bundle_path, is_library_path
from dmrun.runner.plugins.libraries import PACKAGE_NAME, get_installed_package_names
from dmrun.runner.plugins.source_analysis import (
    MAX_SEARCH_DEPTH,
    PathPatterns,
    count_parent_levels,
    extract_path_patterns,
    get_identifier,
    iterate_imported_names,
    parse_module_nodes,
)

DIRECTORY_LISTING_FUNCTIONS = {"glob", "iglob", "rglob", "iterdir", "listdir", "scandir", "walk"}
DYNAMIC_IMPORT_FUNCTIONS = {"import_module", "__import__"}
SYS_PATH_IDENTIFIERS = {"sys.path", "addsitedir"}
# A relative or absolute dotted name, which may end with a wildcard.
MODULE_NAME_PATTERN = re.compile(r"\.*\w[\w.]{0,99}\*?")
# An absolute path that has no wildcard, or none in its first two components.
ABSOLUTE_PATH_PATTERN = re.compile(r"/[^*/]+(/[^*/]+/|[^*]*$)")

# Maps an absolute path to whether the plugin refers to it by a relative path. Only those paths are
# bundled; the others must exist on every worker.
PathOrigins = dict[Path, bool]


class PluginDependencies:
    """The modules, data files and directories that a plugin uses.

    Parameters
    ----------
    working_directory : Path
        The base directory of relative paths.
    module_directory : Path
        The directory that contains the plugin's top-level module.
    string_arguments : iterable of (str, str)
        The parameter name and value of each string that the plugin receives.

    Attributes
    ----------
    module_nodes : dict of Path to list of ast.AST
        The syntax nodes of each module.
    import_roots : set of Path
        The directories from which the modules are imported.
    imported_package_names : set of str
        The top-level names that the modules may import, including their own.
    data_files, data_directories : dict of Path to bool
        For each path, whether the plugin refers to it by a relative path.
    """

    def __init__(
        self,
        working_directory: Path,
        module_directory: Path,
        string_arguments: Iterable[tuple[str, str]],
    ) -> None:
        self.working_directory = working_directory
        self.module_directory = module_directory
        self.module_nodes: dict[Path, list[ast.AST]] = {}
        self.import_roots: set[Path] = set()
        self.imported_package_names: set[str] = set()
        self.data_files: PathOrigins = {}
        self.data_directories: PathOrigins = {}
        self._string_arguments = set(string_arguments)

    def add_modules(self, module_paths: Iterable[Path]) -> None:
        """Add the modules at `module_paths`, and their transitive dependencies."""
        self._follow_imports(module_paths, [self.module_directory])
        analysed_paths = set(self.module_nodes)
        nodes = [node for module in self.module_nodes.values() for node in module]
        identifiers = set(map(get_identifier, nodes))
        patterns = extract_path_patterns(nodes, self._string_arguments)
        lists_directories = bool(identifiers & DIRECTORY_LISTING_FUNCTIONS)
        self._resolve_data_paths(patterns, lists_directories)

        local_roots = [self.module_directory]
        if identifiers & SYS_PATH_IDENTIFIERS:
            local_roots += [path for path in self.data_directories if not is_library_path(path)]
        dynamic_names = patterns.inputs if identifiers & DYNAMIC_IMPORT_FUNCTIONS else set()
        script_paths = [path for path in self.data_files if path.suffix == ".py"]
        self._follow_imports(script_paths, local_roots, dynamic_names)
        # Repeat until a fixed point, because the new modules may name more files.
        if self.module_nodes.keys() - analysed_paths:
            self.add_modules([])

    def is_data_file(self, path: Path) -> bool:
        """Return whether `path` is a file outside libraries, caches and result stores."""
        if not path.is_file() or is_library_path(path) or path.parts[1] in ("proc", "sys"):
            return False
        # Hashing a result store would change the plugin's id after every sweep.
        return not any(
            directory.name == "__pycache__" or (directory / "store.json").is_file()
            for directory in path.parents
            if not self.working_directory.is_relative_to(directory)
        )

    def _follow_imports(
        self,
        module_paths: Iterable[Path],
        local_roots: list[Path],
        dynamic_names: Iterable[str] = (),
    ) -> None:
        """Add `module_paths` and all transitive imports to `module_nodes`.

        `dynamic_names` are strings that any module may pass to ``import_module``.
        """
        module_names = set(filter(MODULE_NAME_PATTERN.fullmatch, dynamic_names))
        pending_paths = {*module_paths, *self.module_nodes}
        visited_paths: set[Path] = set()
        while pending_paths:
            visited_paths |= pending_paths
            imported_paths: set[Path] = set()
            absolute_names = {name for name in module_names if not name.startswith(".")}
            for path in pending_paths:
                if path not in self.module_nodes:
                    self.module_nodes[path] = parse_module_nodes(path)
                for name in {*iterate_imported_names(self.module_nodes[path]), *module_names}:
                    if name.startswith("."):
                        imported_paths |= _resolve_relative_import(name, path)
                    else:
                        absolute_names.add(name)
            for name in absolute_names:
                self.imported_package_names.add(name.split(".")[0])
                for root in _find_import_roots(name, local_roots):
                    self.import_roots.add(root)
                    imported_paths.update(_iterate_module_files(name, root))
            pending_paths = imported_paths - visited_paths

    def _resolve_data_paths(self, patterns: PathPatterns, lists_directories: bool) -> None:
        """Set `data_directories` and `data_files` to the existing paths that match `patterns`."""
        module_parents = [path.parent for path in self.module_nodes]
        base_directories = dict.fromkeys([self.working_directory, *module_parents], True)
        ancestor_directories = {
            ancestor: True
            for path, nodes in self.module_nodes.items()
            for ancestor in path.parents[: count_parent_levels(nodes)]
        }
        literals = {pattern for pattern in patterns.inputs if "*" not in pattern}
        named_directories = self._find_named_directories(
            literals, patterns.outputs, ancestor_directories | base_directories
        )
        directories = named_directories | ancestor_directories | base_directories

        # Include a directory's entire contents if the code lists directories, or if the directory
        # is an argument.
        argument_values = {value for _, value in self._string_arguments}
        listed_names = literals if lists_directories else literals & argument_values
        listed_directories = {
            path: is_relative
            for path, is_relative in _match_paths(listed_names, directories)
            if path in named_directories
        }
        literal_matches = list(_match_paths(literals, directories))
        input_matches = [
            *literal_matches,
            *_match_paths(patterns.inputs - literals, named_directories | base_directories),
            *_match_paths(["**"], listed_directories),
        ]
        output_paths = {path for path, _ in _match_paths(patterns.outputs, directories)}
        output_paths -= {path for path, _ in literal_matches}
        self.data_directories = directories
        # Sorting puts True last, so a file is bundled if any reference to it is relative.
        self.data_files = {
            path: is_relative
            for path, is_relative in sorted(input_matches)
            if path not in output_paths and self.is_data_file(path)
        }

    def _find_named_directories(
        self, input_literals: set[str], output_patterns: set[str], base_directories: PathOrigins
    ) -> PathOrigins:
        """Return the directories that the strings name, alone or joined to each other."""
        # The directories that the code writes to must also exist on a worker.
        output_parents = {pattern.rpartition("/")[0] for pattern in output_patterns}
        names = {
            name
            for name in input_literals | output_patterns | output_parents
            if re.search(r"\w", name) and "*" not in name
        }
        directories: PathOrigins = {}
        for _ in range(MAX_SEARCH_DEPTH):
            directories = {
                path: is_relative
                for path, is_relative in _match_paths(names, directories | base_directories)
                if self._is_data_directory(path)
            }
        return directories

    def _is_data_directory(self, path: Path) -> bool:
        # The project's ancestors and top-level directories such as /tmp contain unrelated files.
        is_top_level = not path.parts[2:]
        is_ancestor = self.working_directory.is_relative_to(path)
        return path.is_dir() and not is_top_level and not is_ancestor


def _match_paths(patterns: Iterable[str], directories: PathOrigins) -> Iterator[tuple[Path, bool]]:
    """Yield each path that matches `patterns` in `directories`, and whether it is relative.

    Only ``*`` is a wildcard. A pattern such as "/a" is also searched in `directories`, because the
    code may append it to another path.
    """
    for pattern in patterns:
        escaped_pattern = glob.escape(pattern).replace("[*]", "*")
        searches = [
            (escaped_pattern.lstrip("/"), directory, is_relative)
            for directory, is_relative in directories.items()
        ]
        if ABSOLUTE_PATH_PATTERN.match(pattern):
            searches.append((escaped_pattern, Path("/"), False))
        for glob_pattern, directory, is_relative in searches:
            for match in glob.iglob(glob_pattern, root_dir=directory, recursive=True):  # noqa: PTH207
                yield Path(os.path.normpath(directory / match)), is_relative


def _resolve_relative_import(name: str, importer_path: Path) -> set[Path]:
    """Return the files that the module at `importer_path` loads by the relative import `name`."""
    level = len(name) - len(name.lstrip("."))
    package_directory = importer_path.parents[min(level, len(importer_path.parents)) - 1]
    return {*package_directory.glob("__init__.py"), *_iterate_module_files(name, package_directory)}


def _find_import_roots(name: str, local_roots: list[Path]) -> list[Path]:
    """Return the `local_roots` that contain the module `name`, or else its ``sys.path`` entry.

    The list is empty for a library module.
    """
    top_level_name = name.split(".")[0]
    if top_level_name in sys.stdlib_module_names or top_level_name == PACKAGE_NAME:
        return []
    matching_roots = [root for root in local_roots if any(_iterate_module_files(name, root))]
    if matching_roots:
        return matching_roots
    entries = (Path(entry).resolve() for entry in sys.path if not is_bundle_path(entry))
    root = next((entry for entry in entries if any(_iterate_module_files(name, entry))), None)
    if root is None or is_library_path(root) or top_level_name in get_installed_package_names():
        return []
    return [root]


def _iterate_module_files(name: str, root: Path) -> Iterator[Path]:
    """Yield the files that importing `name` from `root` executes. `name` may contain wildcards."""
    components = [component for component in name.split(".") if component]
    for depth in range(1, len(components) + 1):
        stem = "/".join(components[:depth])
        for suffix in ("/__init__.py", *EXTENSION_SUFFIXES, ".py"):
            yield from root.glob(stem + suffix)
