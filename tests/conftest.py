import fcntl
import gc
import io
import os
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from dmrun.cli import GARBAGE_COLLECTION_THRESHOLDS, main
from dmrun.learning.numerics.kernel_cache import get_cache_directory
from dmrun.runner.cluster.ray_backend.local_cluster import MIN_TOKEN_AUTH_VERSION, get_ray_version
from dmrun.utils.environment import override_environment
from tests.support.helpers import run_dmrun

# Copies of the package, which tests make or upload to Ray, then use the same kernel cache.
os.environ.setdefault("NUMBA_CACHE_DIR", str(get_cache_directory()))
if get_ray_version() < MIN_TOKEN_AUTH_VERSION:
    os.environ["RAY_AUTH_MODE"] = "disabled"
# As in the command line: with the defaults, the collector rescans the imported libraries often.
gc.set_threshold(*GARBAGE_COLLECTION_THRESHOLDS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "quick_store" in item.fixturenames or item.get_closest_marker("extended"):
            item.add_marker(pytest.mark.slow)
    # These tests take longest, so they start first and no core is idle at the end.
    slowest_prefixes = ("tests/commands/test_sweep.py", "tests/test_docs.py", "tests/runner/")
    items.sort(key=lambda item: [not item.nodeid.startswith(name) for name in slowest_prefixes])


@pytest.fixture(scope="session", autouse=True)
def isolate_user_cache(tmp_path_factory):
    """Keep the plugin registry and the downloads out of the user's cache directory."""
    with override_environment({"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}):
        yield


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Return a function that runs a command in this process, in an empty directory.

    It checks the exit `status`. Its result has ``out``, ``err`` and ``frame()``, which parses
    ``out`` as CSV.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["dmrun", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err, frame=lambda: pd.read_csv(io.StringIO(out)))

    return run_command


@pytest.fixture(scope="session")
def quick_store(tmp_path_factory):
    """The store of the bundled quick sweep, run once on Ray. A test that writes must copy it."""
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent  # All xdist workers share the parent.
    sweep_directory = base_directory / "quick"
    sweep_directory.mkdir(exist_ok=True)
    with (sweep_directory / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (sweep_directory / "results" / "report.html").exists():
            run_dmrun("sweep", "quick", cwd=sweep_directory)
    return sweep_directory / "results"
