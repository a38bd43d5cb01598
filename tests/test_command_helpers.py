"""Positive controls: the helpers that run commands must fail if stderr has a traceback."""

import io
import json
import sys
import traceback
from types import SimpleNamespace

import pytest

from tests.support import helpers, shared_ray


def test_run_dmrun_rejects_traceback(monkeypatch, tmp_path):
    monkeypatch.setattr(helpers, "DMRUN_COMMAND", [sys.executable, "-c"])
    helpers.run_dmrun("raise SystemExit('message')", cwd=tmp_path, expected_returncode=1)
    with pytest.raises(AssertionError):
        helpers.run_dmrun("raise OSError('message')", cwd=tmp_path, expected_returncode=1)


def test_run_shared_sweep_rejects_traceback(monkeypatch, tmp_path):
    def run_with_main(main):
        monkeypatch.setattr("dmrun.cli.main", main)
        response_text = json.dumps(shared_ray._run_sweep_command([]))
        server = SimpleNamespace(stdin=io.StringIO(), stdout=io.StringIO(response_text))
        monkeypatch.setattr(shared_ray, "_get_server_process", lambda: server)
        return shared_ray.run_shared_sweep(cwd=tmp_path)

    def print_traceback():
        try:
            raise OSError("message")
        except OSError:
            traceback.print_exc()

    assert run_with_main(lambda: print("message", file=sys.stderr)).stderr == "message\n"
    with pytest.raises(AssertionError):
        run_with_main(print_traceback)
