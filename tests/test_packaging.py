"""The distributions contain the whole package, although some subpackages are symbolic links."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[1]
LINKED_PACKAGES = ("generators", "measures", "runner", "sweeps")


@pytest.mark.slow
def test_wheel_built_from_sdist_contains_every_package_file(tmp_path):
    source_directory = tmp_path / "source"
    ignore = shutil.ignore_patterns("__pycache__", ".*")
    for name in ("dmrun", *LINKED_PACKAGES):
        shutil.copytree(
            PROJECT_DIRECTORY / name, source_directory / name, symlinks=True, ignore=ignore
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT_DIRECTORY / name, source_directory)
    # This copy follows the links, and so has the layout of an installed package.
    expanded_directory = tmp_path / "expanded"
    shutil.copytree(source_directory / "dmrun", expanded_directory / "dmrun")
    expected_names = {
        path.relative_to(expanded_directory).as_posix()
        for path in expanded_directory.rglob("*")
        if path.is_file()
    }

    # By default, `build` makes an sdist and then builds the wheel from it.
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist"]
    subprocess.run([*command, source_directory], check=True, cwd=tmp_path)
    [wheel_path] = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel_names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert "dmrun/runner/store/sql/views.sql" in wheel_names
    assert wheel_names == expected_names
