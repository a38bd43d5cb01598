"""dmrun's source files: a copy for upload to a cluster, and a digest to compare across nodes."""

import functools
import hashlib
import os
import shutil
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[2]


@functools.cache
def compute_source_digest() -> str:
    """Return the SHA-256 digest of the package's Python source files."""
    # A checkout links some subpackages, and `Path.rglob` does not follow symbolic links.
    paths = [
        Path(directory, name)
        for directory, _, names in os.walk(PACKAGE_DIRECTORY, followlinks=True)
        for name in names
        if name.endswith(".py")
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def copy_source_tree(output_directory: Path) -> Path:
    """Copy the package, without its Parquet files, into `output_directory`; return the copy."""
    ignore = shutil.ignore_patterns("__pycache__", "*.parquet")
    destination = output_directory / "dmrun"
    return shutil.copytree(PACKAGE_DIRECTORY, destination, ignore=ignore, dirs_exist_ok=True)
