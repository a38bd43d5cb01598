"""The versions of the libraries that can change a computed value."""

import functools
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

NUMERIC_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba")


@functools.cache
def get_library_versions(other_names: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the version of Python, and of the installed `NUMERIC_LIBRARIES` and `other_names`."""
    versions = {"python": platform.python_version()}
    for name in (*NUMERIC_LIBRARIES, *other_names):
        if name not in versions:
            with suppress(PackageNotFoundError):
                versions[name] = version(name)
    return versions


def describe_version_differences(
    local_versions: dict[str, str], other_versions: dict[str, str]
) -> list[str]:
    """Return ``"NAME OTHER against LOCAL"`` for each library whose two versions differ."""
    return [
        f"{name} {other_versions[name]} against {local_version}"
        for name, local_version in local_versions.items()
        if other_versions.get(name, local_version) != local_version
    ]
