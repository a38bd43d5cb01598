"""The installed libraries that a plugin imports, and their versions."""

import functools
import importlib.util
import json
import os
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from dmrun.runner.ids import compute_digest
from dmrun.runner.plugins.source_digest import compute_module_digests

PACKAGE_NAME = "dmrun"
METADATA_SUFFIXES = (".dist-info", ".egg-info")


class _Distribution:
    """The cached metadata at `path`. `importlib.metadata` parses its files on every access."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._distribution = metadata.Distribution.at(path)

    @functools.cached_property
    def version(self) -> str:
        return self._distribution.version

    @functools.cached_property
    def package_names(self) -> set[str]:
        """The top-level import names that the distribution provides."""
        declared_names = self._distribution.read_text("top_level.txt")
        if declared_names:
            return set(declared_names.split())
        records = (self._distribution.read_text("RECORD") or "").splitlines()
        module_records = (record for record in records if ".py," in record or ".so," in record)
        return {record.partition("/")[0].partition(".")[0] for record in module_records}

    @functools.cached_property
    def required_names(self) -> list[str]:
        """The canonical names of the distributions that it requires on this platform."""
        names: list[str] = []
        for text in self._distribution.requires or ():
            with suppress(InvalidRequirement):
                requirement = Requirement(text)
                if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                    names.append(canonicalize_name(requirement.name))
        return names

    @functools.cached_property
    def origin(self) -> dict[str, Any]:
        """The repository or directory of an installation that is not from an index."""
        return json.loads(self._distribution.read_text("direct_url.json") or "{}")

    @property
    def is_editable(self) -> bool:
        return bool(self.origin.get("dir_info", {}).get("editable"))

    def compute_revision_suffix(self) -> str:
        """Return ``+`` and the commit or the source digest, or ``""`` for a released version."""
        if "vcs_info" in self.origin:
            return f"+{self.origin['vcs_info']['commit_id']}"
        if not self.is_editable:
            return ""
        sources: dict[str, bytes] = {}
        for package_name in filter(str.isidentifier, self.package_names):
            sources |= _read_package_sources(package_name)
        return f"+{compute_digest(compute_module_digests(sources))}"


def get_installed_package_names() -> set[str]:
    """Return the top-level names of the installed packages, including editable installs."""
    distributions = _find_distributions().values()
    return {PACKAGE_NAME}.union(*(distribution.package_names for distribution in distributions))


def is_installed_file(package_name: str, path: Path) -> bool:
    """Return whether the version of some library identifies `path`, a file of `package_name`."""
    for distribution in _find_distributions().values():
        if package_name not in distribution.package_names:
            continue
        # A user's own package can have the name of an installed one, such as "utils" or "tests".
        is_wheel = distribution.path.suffix == ".dist-info"
        if distribution.is_editable or (is_wheel and path.is_relative_to(distribution.path.parent)):
            return True
    return False


def find_library_versions(package_names: set[str]) -> dict[str, str]:
    """Find the versions of some packages and of everything that they require.

    Only metadata is read, so the result does not depend on which modules are already imported.

    Parameters
    ----------
    package_names : set of str
        Top-level import names. Those that no installed distribution provides are ignored.

    Returns
    -------
    dict of str to str
        The version of each distribution, sorted by name. An installation from a repository or an
        editable one has a suffix that identifies its code, which can change under one version.
    """
    if not package_names:
        return {}
    distributions = _find_distributions()
    pending_names = [
        name
        for name, distribution in distributions.items()
        if distribution.package_names & package_names
    ]
    versions: dict[str, str] = {}
    while pending_names:
        name = pending_names.pop()
        if name in versions or name not in distributions:
            continue
        versions[name] = distributions[name].version
        # dmrun versions its own computations, and most of its requirements compute nothing.
        if name != PACKAGE_NAME:
            versions[name] += distributions[name].compute_revision_suffix()
            pending_names += distributions[name].required_names
    return dict(sorted(versions.items()))


def _find_distributions() -> dict[str, _Distribution]:
    """Scan `sys.path` on each call, since a library may be installed while a notebook runs."""
    distributions: dict[str, _Distribution] = {}
    for directory in sys.path:
        with suppress(OSError), os.scandir(directory or ".") as entries:
            for entry in entries:
                if entry.name.endswith(METADATA_SUFFIXES):
                    name = canonicalize_name(entry.name.rpartition(".")[0].partition("-")[0])
                    distribution = _load_distribution(entry.path, entry.stat().st_mtime_ns)
                    distributions.setdefault(name, distribution)
    return distributions


@functools.cache
def _load_distribution(path: str, modification_time: int) -> _Distribution:
    return _Distribution(Path(path).absolute())


def _read_package_sources(package_name: str) -> dict[str, bytes]:
    """Return the Python files of a top-level package or module, without importing it."""
    spec = importlib.util.find_spec(package_name)
    if spec is None:
        return {}
    if spec.submodule_search_locations is None:
        return {Path(spec.origin).name: Path(spec.origin).read_bytes()} if spec.origin else {}
    return {
        path.relative_to(directory.parent).as_posix(): path.read_bytes()
        for directory in map(Path, spec.submodule_search_locations)
        for path in directory.rglob("*.py")
    }
