"""Sweeps on one long-lived local Ray, because starting Ray takes longer than most tests.

A test of how Ray starts, or of how a sweep's processes exit, must use ``run_dmrun`` instead.
"""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

CORE_COUNT = 2


def run_shared_sweep(*arguments, cwd, expected_returncode=0):
    """Run ``dmrun sweep`` in the server process, and check how it exited.

    Parameters
    ----------
    *arguments : object
        The command-line arguments after ``sweep``, which are converted to strings.
    cwd : Path
        The working directory.
    expected_returncode : int, default=0
        The required exit status.

    Returns
    -------
    SimpleNamespace
        With the attributes ``returncode``, ``stdout`` and ``stderr``.
    """
    server = _get_server_process()
    print(json.dumps([str(cwd), *map(str, arguments)]), file=server.stdin, flush=True)
    response = SimpleNamespace(**json.loads(server.stdout.readline()))
    assert response.returncode == expected_returncode, response.stderr
    assert "Traceback" not in response.stderr
    return response


@functools.cache
def _get_server_process():
    """Start the server on first use. It exits when the test process closes its stdin."""
    command = [sys.executable, "-P", __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _serve_requests():
    from dmrun.runner.cluster.ray_backend import session

    with session.open_ray_session(None, CORE_COUNT) as scratch_directory:
        # The sweep command imports this name on each call, so it reuses the open session.
        session.open_ray_session = lambda *_: contextlib.nullcontext(scratch_directory)
        for line in sys.stdin:
            working_directory, *arguments = json.loads(line)
            os.chdir(working_directory)
            print(json.dumps(_run_sweep_command(arguments)), flush=True)


def _run_sweep_command(arguments):
    from dmrun.cli import main

    stdout = io.TextIOWrapper(io.BytesIO(), write_through=True)
    stderr = io.TextIOWrapper(io.BytesIO(), write_through=True)
    argv = ["dmrun", "sweep", *arguments]
    returncode = 0
    with mock.patch.multiple(sys, argv=argv, stdout=stdout, stderr=stderr):
        try:
            main()
        except SystemExit as system_exit:
            returncode = system_exit.code or 0
    return {
        "returncode": returncode,
        "stdout": stdout.buffer.getvalue().decode(),
        "stderr": stderr.buffer.getvalue().decode(),
    }


if __name__ == "__main__":
    _serve_requests()
